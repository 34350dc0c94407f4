package gateway

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/gateway/config"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
)

const loadRoute, unloadRoute = "POST " + openai.LoadAdapterRoute, "POST " + openai.UnloadAdapterRoute

// newAdapterFixture has replicas that say which adapter they were told to use.
func newAdapterFixture(t *testing.T, c Config) *fixture {
	f := newFixture(t, c)
	f.answer = func(app string, w http.ResponseWriter, r *http.Request) {
		ref, _ := openai.ParseAdapterRef(r.Header.Get(openai.AdapterHeader))
		openai.WriteJSON(w, http.StatusOK, fmt.Sprintf("(%s %s %s) %s", app, ref.Name, ref.Path, r.URL.Path))
	}
	return f
}

func (f *fixture) adapter(l hftest.LoRA) string { return hftest.WriteAdapter(f.t, f.model, l) }

func (f *fixture) base(name, prefix string, modules ...options.LoRAModule) config.App {
	app := f.app(name, prefix, name)
	app.Options.EnableLoRA, app.Options.LoRAModules = true, modules
	return app
}

// answers checks which app and which files answer for a model's name.
func (f *fixture) answers(model, app, path string) {
	f.t.Helper()
	f.expect(f.call("POST /v1/completions", fmt.Sprintf(`{"model": %q}`, model)), 200, fmt.Sprintf("(%s %s %s)", app, model, path))
}

func loading(name, path string, more ...string) string {
	return fmt.Sprintf(`{"lora_name": %q, "lora_path": %q%s}`, name, path, strings.Join(append([]string{""}, more...), ", "))
}

func TestAnAdaptersNameIsAModel(t *testing.T) {
	f := newAdapterFixture(t, Config{})
	sql := f.adapter(hftest.LoRA{})
	base := f.base("base", "/b", options.LoRAModule{Name: "sql/é", Path: sql})
	f.apply(base, f.app("plain", "/p"))
	for route, method := range forwarded {
		f.expect(f.call(method+" "+route+"?model=sql/é", `{"model": "sql/é"}`), 200, "(base sql/é "+sql+") "+route)
	}
	f.expect(f.call("GET /v1/models", ""), 200, `"id":"sql/é"`, fmt.Sprintf(`"root":%q,"parent":"base"`, sql))
	f.expect(f.call("GET /b/v1/models/sql/é", ""), 200, `"parent":"base"`)
	f.expect(f.call("POST /p/v1/completions", `{"model": "sql/é"}`), 404, "does not exist")
	f.expect(f.call("GET /admin/status", ""), 200, `"adapters":["sql/é"]`)
	f.expect(f.call("POST /admin/apps/sql/é/unload", ""), 404, "an adapter of base", openai.UnloadAdapterRoute)

	// A client can name no path, in the body or in the header.
	f.expect(f.call("POST /v1/completions", fmt.Sprintf(`{"model": %q}`, sql)), 404, "does not exist")
	f.expect(f.call("POST /v1/completions", `{"model": "base"}`, openai.AdapterHeader, openai.AdapterRef{Name: "x", Path: sql}.Header()), 200, "(base  )")
	f.expect(f.call("POST "+openai.PreloadRoute, `{"model": "base"}`), 404, "there is no route")

	if err := f.Apply(t.Context(), []config.App{base, f.app("sql/é", "")}); err == nil || !strings.Contains(err.Error(), "is a name of the app") {
		t.Errorf("an app with an adapter's name gives %v", err)
	}
}

func TestLoadAndUnloadAdapters(t *testing.T) {
	f := newAdapterFixture(t, Config{})
	first, second := f.adapter(hftest.LoRA{}), f.adapter(hftest.LoRA{Seed: 1})
	f.apply(f.app("plain", "/p"))
	f.expect(f.call(loadRoute, loading("a", first)), 400, "--enable-lora")
	base := f.base("base", "", options.LoRAModule{Name: "named", Path: first})
	f.apply(f.app("plain", "/p"), base)

	f.expect(f.call(loadRoute, loading("a", first)), 200, "Success: LoRA adapter 'a' added successfully.")
	if loads := f.status("base").Loads; loads != 0 {
		t.Errorf("naming an adapter loaded its base %d times", loads)
	}
	f.answers("a", "base", first)
	other := hftest.WriteAdapter(t, hftest.Write(t, hftest.Model{Layers: 2, Heads: 4}), hftest.LoRA{})
	const inPlace = `"load_inplace": true`
	for body, want := range map[string]string{
		loading("a", second):                                    "set load_inplace",
		loading("plain", second):                                "is a name of the app plain",
		loading("b", second, `"model": "plain"`):                "takes no adapters",
		loading("b", "s3://bucket/b"):                           "buckets",
		loading("b", ""):                                        "needs lora_name and lora_path",
		loading("b", filepath.Join(first, "absent")):            "there is no folder",
		loading("b", f.model):                                   "not a LoRA adapter",
		loading("a", other, inPlace):                            "doesn't fit",
		loading("a", f.adapter(hftest.LoRA{Rank: 17}), inPlace): "a greater --max-lora-rank",
		loading("a", f.adapter(hftest.LoRA{Config: map[string]any{"use_dora": true}}), inPlace): "use_dora",
		`{"lora_name": 1}`: "lora_name",
	} {
		f.expect(f.call(loadRoute, body), 400, want)
	}
	f.answers("a", "base", first)
	f.expect(f.call(loadRoute, loading("a", second, inPlace)), 200)
	f.answers("a", "base", second)

	// What was loaded outlasts a change of the app's settings, which bring back what they name.
	f.expect(f.call(unloadRoute, `{"lora_name": "named", "lora_int_id": 1}`), 200, "Success: LoRA adapter 'named' removed successfully.")
	f.expect(f.call("POST /v1/completions", `{"model": "named"}`), 404)
	f.expect(f.call(unloadRoute, `{"lora_name": "named"}`), 404, "no adapter named named")
	base.Options.MaxLoRAs = 3
	f.apply(base, f.base("twin", "/t"))
	f.answers("a", "base", second)
	f.answers("named", "base", first)

	f.expect(f.call(loadRoute, loading("b", first)), 400, "any of the apps base, twin")
	f.expect(f.call(loadRoute, loading("b", first, `"model": "base"`)), 200)
	f.expect(f.call("POST /t"+openai.LoadAdapterRoute, loading("c", first)), 200)
	f.answers("b", "base", first)
	f.answers("c", "twin", first)

	base.Model = hftest.Write(t, hftest.Model{Layers: 1, Heads: 4, Seed: 5})
	f.apply(base)
	f.expect(f.call("POST /v1/completions", `{"model": "a"}`), 404)
}

func TestAdapterRoutesAreGuardedButAGuestsAreItsOwn(t *testing.T) {
	f := newAdapterFixture(t, Config{AllowedOrigins: []string{"*"}})
	path := f.adapter(hftest.LoRA{})
	f.apply(f.base("base", "/b", options.LoRAModule{Name: "a", Path: path}), f.guest("guest", "/g"))
	for _, route := range []string{loadRoute, unloadRoute, "POST /b" + openai.LoadAdapterRoute} {
		body := loading("a", path, `"load_inplace": true`)
		f.expect(f.call(route, body, "Peer", "192.0.2.1:1"), 403, "only on localhost")
		f.expect(f.call(route, body, "X-Forwarded-For", "192.0.2.1"), 403, "only on localhost")
		f.expect(f.call(route, body, "Origin", "https://other.example", "Sec-Fetch-Site", "cross-site"), 403, "another site")
	}
	f.answers("a", "base", path)
	f.expect(f.call("GET "+openai.LoadAdapterRoute, ""), 405)
	f.expect(f.call("POST /g"+openai.LoadAdapterRoute, loading("x", "y"), "Peer", "192.0.2.1:1"), 200, "(guest  ) "+openai.LoadAdapterRoute)
	f.expect(f.call(loadRoute, loading("x", "y", `"model": "guest"`)), 200, "(guest  )")
	f.expect(f.call(unloadRoute, `{"lora_name": "x"}`), 200, "(guest  )")

	keyed := newAdapterFixture(t, Config{APIKeys: []string{"key"}})
	keyed.apply(keyed.base("base", ""))
	keyed.expect(keyed.call(loadRoute, loading("a", path)), 401)
	keyed.expect(keyed.call(loadRoute, loading("a", path), "Peer", "192.0.2.1:1", "Authorization", "Bearer key"), 200)
}

func TestServesFolderOfAdapters(t *testing.T) {
	f := newAdapterFixture(t, Config{})
	root := t.TempDir()
	folder := filepath.Join(root, "adapters")
	add := func(dir string, l hftest.LoRA) string {
		if l.Dir = filepath.Join(root, dir); os.MkdirAll(l.Dir, 0o700) != nil {
			t.Fatal("can't make", l.Dir)
		}
		return f.adapter(l)
	}
	for _, dir := range []string{".", "outside", "adapters", "adapters/.hidden", "adapters/deep/er"} {
		add(dir, hftest.LoRA{})
	}
	read := func(loraConfig string) (*config.File, error) {
		path := filepath.Join(root, "apps.yaml")
		text := fmt.Sprintf("applications:\n- args:\n    llm_configs:\n    - model_loading_config: {model_id: m, model_source: %q}\n      lora_config: %s\n", f.model, loraConfig)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return config.Read(path, f.config.Base)
	}
	for path, want := range map[string]string{"s3://bucket/adapters": "apps.yaml:5: dynamic_lora_loading_path names a bucket", root + "/absent": "not a folder"} {
		if _, err := read(fmt.Sprintf("{dynamic_lora_loading_path: %q}", path)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
	file, err := read(fmt.Sprintf("{dynamic_lora_loading_path: %q, max_num_adapters_per_replica: 16}", folder))
	if err != nil {
		t.Fatal(err)
	}
	f.apply(file.Apps...)

	f.answers("m:new", "m", add("adapters/new", hftest.LoRA{}))
	f.expect(f.call(unloadRoute, `{"lora_name": "m:new"}`), 400, "move its folder out of "+folder)
	add("adapters/wide", hftest.LoRA{Rank: 32})
	f.expect(f.call("POST /v1/completions", `{"model": "m:wide"}`), 400, "adapter m:wide", "rank 32")
	for _, id := range []string{"", ".", "..", "../outside", root + "/outside", "new/../../outside", `..\outside`, ".hidden", "deep", "deep/er", "new\u0000", "org/hub"} {
		body, _ := json.Marshal(map[string]string{"model": "m:" + id})
		f.expect(f.call("POST /v1/completions", string(body)), 404, "does not exist")
	}
	if list := f.call("GET /v1/models", "").Body.String(); strings.Count(list, `"parent":"m"`) != 2 || !strings.Contains(list, `"id":"m:new"`) {
		t.Errorf("the models are %s", list)
	}
}

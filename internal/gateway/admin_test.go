package gateway

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/gateway/config"
	"github.com/hotseat/hotseat/internal/openai"
)

func TestAnAppsLifeOverTheAdminAPI(t *testing.T) {
	f := newFixture(t, Config{})
	f.apply(f.app("first", "/first"))
	body := func(prefix, args string) string {
		return fmt.Sprintf(`{"route_prefix": %q, "runtime_env": {"env_vars": {"HF_TOKEN": "hush"}}, "args": {"model": %q%s}}`, prefix, f.model, args)
	}
	for _, step := range []struct {
		request, body string
		status        int
		want          string
	}{
		{"PUT /admin/apps/org/new", body("/new", `, "swap_space": 4`), 200, `"notes":["swap_space has no effect`},
		{"POST /admin/apps/org%2Fnew/load", "", 200, `"state":"ready"`},
		{"POST /new/generate", "{}", 200, "org/new /generate"},
		{"POST /admin/apps/org/new/resize", `{"tensor_parallel_size": 2}`, 200, `"tensor_parallel_size":2`},
		{"POST /admin/apps/org/new/resize", `{"tensor_parallel_size": 64}`, 409, "64"},
		{"POST /admin/apps/org/new/resize", `{"num_replicas": 2}`, 200, `"min_replicas":2`},
		{"POST /admin/apps/org/new/resize", `{"num_replicas": 0}`, 400, "each 1 or more"},
		{"POST /admin/apps/org/new/resize", `{"replicas": 2}`, 400, "num_replicas"},
		{"POST /admin/apps/org/new/resize", `{}`, 400, "either or both"},
		{"POST /admin/apps/org/new/unload", "", 200, `"state":"unloaded"`},
		{"POST /admin/apps/org/new/restart", "", 404, "there is no route"},
		{"GET /admin/status", "", 200, `"name":"fake:3"`},

		{"PUT /admin/apps/bad", body("/first", ""), 409, "app first is already at /first"},
		{"PUT /admin/apps/bad", body("/bad", `, "executable": "./program"`), 400, "only in the config file"},
		{"PUT /admin/apps/bad", body("/bad", `, "tensor_parallel_size": 64`), 400, "64"},
		{"POST /admin/apps/bad/load", "", 404, "the apps are [first, org/new]"},

		{"DELETE /admin/apps/org/new", "", 200, `{"removed":"org/new"}`},
		{"DELETE /admin/apps/org/new", "", 404, "no app named"},
		{"POST /new/generate", "{}", 404, "there is no route"},
	} {
		t.Log(step.request, step.body)
		w := f.call(step.request, step.body)
		f.expect(w, step.status, step.want)
		if strings.Contains(w.Body.String()+f.log.String(), "hush") {
			t.Fatal("a variable's value got out")
		}
	}
}

func TestApplyKeepsWhatWasPut(t *testing.T) {
	f := newFixture(t, Config{})
	f.apply(f.app("old", "/old"))
	if err := f.Put(t.Context(), f.app("put", "/put")); err != nil {
		t.Fatal(err)
	}
	f.apply(f.app("new", "/new"))

	missing := f.app("missing", "/missing")
	missing.Model += "/missing"
	for _, bad := range []config.App{missing, f.app("clash", "/put")} {
		if err := f.Apply(t.Context(), []config.App{bad}); err == nil {
			t.Errorf("%s was accepted", bad.Name)
		}
	}
	for prefix, status := range map[string]int{"/old": 404, "/put": 200, "/new": 200, "/missing": 404} {
		f.expect(f.call("POST "+prefix+"/generate", "{}"), status)
	}
}

func TestMetricsCoverEveryApp(t *testing.T) {
	f := newFixture(t, Config{})
	f.answer = func(app string, w http.ResponseWriter, r *http.Request) {
		switch {
		case app == "broken":
			w.WriteHeader(http.StatusInternalServerError)
		case r.URL.Path == "/stats":
			openai.WriteJSON(w, http.StatusOK, openai.Stats{Running: 3})
		default:
			fmt.Fprint(w, "# TYPE vllm:prompt_tokens_total counter\nvllm:prompt_tokens_total{engine=\"0\",model_name=\"m\"} 7\n")
		}
	}
	two := f.app("two", "")
	two.MinReplicas = 2
	f.apply(f.app("one", ""), two, f.app("broken", ""), f.app("unloaded", ""))
	for _, action := range []string{"one/load", "two/load", "broken/load", "one/unload", "one/load"} {
		f.expect(f.call("POST /admin/apps/"+action, ""), 200)
		f.expect(f.call("GET /metrics", ""), 200)
	}

	w := f.call("GET /metrics", "")
	f.expect(w, 200, `# TYPE vllm:prompt_tokens_total counter
vllm:prompt_tokens_total{app="one",engine="0",model_name="m"} 14
vllm:prompt_tokens_total{app="two",engine="0",model_name="m"} 7
vllm:prompt_tokens_total{app="two",engine="1",model_name="m"} 7
`, `hotseat_loads_total{app="one"} 2`, `hotseat_replicas{app="two"} 2`, `hotseat_loads_total{app="unloaded"} 0`, "hotseat_device_booked_bytes")
	for _, name := range []string{"hotseat_load_seconds", "hotseat_close_seconds"} {
		if series := name + `{app="one"} `; !strings.Contains(w.Body.String(), series) || strings.Contains(w.Body.String(), series+"0\n") {
			t.Errorf("%s is missing or zero", series)
		}
	}
	f.expect(f.call("GET /admin/stats", ""), 200, `{"one":[{"running":3,`)
}

func TestADeletedAppsRequestsHoldUpNoOtherChange(t *testing.T) {
	f := newFixture(t, Config{})
	finish := make(chan struct{})
	f.answer = streamThen("text/event-stream", func(http.ResponseWriter, *http.Request) { <-finish })
	open(t, f.apply(f.app("a", "")).listen()+"/v1/completions")
	deleted := make(chan *httptest.ResponseRecorder, 1)
	go func() { deleted <- f.call("DELETE /admin/apps/a", "") }()
	f.eventually("the removal to begin", func() bool { return f.status("a").Name == "" })

	f.apply(f.app("a", ""), f.app("b", ""))
	if !slices.ContainsFunc(f.config.Fleet.Status().Devices, func(d fleet.DeviceStatus) bool { return len(d.Holders) > 0 }) {
		t.Error("the change waited until the old replica had gone")
	}
	close(finish)
	f.expect(<-deleted, 200)
	f.expect(f.call("POST /admin/apps/a/load", ""), 200, `"state":"ready"`)
}

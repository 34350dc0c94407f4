//go:build linux

package scenarios

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
)

// withHub gives a sandbox whose Hub has a folder as hftest.HubModel, and whose cache is empty.
func withHub(t *testing.T, dir string) (*sandbox, *hftest.Hub) {
	s, hub := newSandbox(t), hftest.NewHub(t, dir)
	s.env = slices.Concat(s.env, hub.Env(t).Vars, []string{"HF_HUB_CACHE=" + t.TempDir(), "HF_HUB_OFFLINE=0", "HF_TOKEN=", "HUGGING_FACE_HUB_TOKEN="})
	return s, hub
}

func (s *sandbox) ls() (models []hf.Cached) {
	s.t.Helper()
	if err := json.Unmarshal([]byte(s.run("ls", "--json").succeeded("[").stdout), &models); err != nil {
		s.t.Fatal(err)
	}
	return models
}

// filesOf gives the names in a folder, and the sum of their sizes.
func filesOf(t *testing.T, dir string) (names []string, size int64) {
	names, _ = fs.Glob(os.DirFS(dir), "*")
	for _, name := range names {
		size += int64(len(readFile(t, dir, name)))
	}
	return names, size
}

func TestPullFetchesWhatDoesNotFitAndLsListsIt(t *testing.T) {
	t.Parallel()
	model := hftest.Write(t, hftest.Model{Layers: 1, Heads: 4, Shards: 2})
	wanted, size := filesOf(t, model)
	writeFile(t, filepath.Join(model, "optimizer.pt"), "not needed")
	s, hub := withHub(t, model)
	s.env = append(s.env, "HOTSEAT_DEVICES=cpu/1@1KiB")
	if models := s.ls(); len(models) != 0 {
		t.Errorf("an empty cache has %+v", models)
	}
	s.run("plan", hftest.HubModel).failed()
	s.run("ls").succeeded(hftest.HubModel, "once it is downloaded")

	pulled := s.run("pull", "test/absent", hftest.HubModel).failed("test/absent")
	dir := strings.TrimSpace(pulled.stdout)
	if got, _ := filesOf(t, dir); !slices.Equal(got, wanted) {
		t.Errorf("pull fetched %q, want %q", got, wanted)
	}
	hub.Requests()
	want := hf.Cached{Model: hftest.HubModel, Revision: filepath.Base(dir), Path: dir, Size: size, Format: "safetensors", DType: "bfloat16", Complete: true, Runs: true}
	if got := s.ls(); !slices.Equal(got, []hf.Cached{want}) {
		t.Errorf("ls gives %+v, want %+v", got, want)
	}
	s.run("ls").succeeded("safetensors bfloat16  yes")
	if asked := hub.Requests(); len(asked) > 0 {
		t.Errorf("ls asked the Hub for %q", asked)
	}
	s.run("pull", hftest.HubModel).succeeded(dir)
	if asked := hub.Requests(); len(asked) != 1 {
		t.Errorf("a second pull asked for %q", asked)
	}
	s.env = append(s.env, "HF_HUB_OFFLINE=1")
	s.run("run", hftest.HubModel, "a", "--devices", device, "--max-tokens", "1").succeeded()

	shard := filepath.Join(dir, wanted[slices.IndexFunc(wanted, func(name string) bool { return strings.HasSuffix(name, ".safetensors") })])
	writeFile(t, shard, "damaged")
	if got := s.ls()[0]; got.Runs || !strings.HasPrefix(got.Reason, filepath.Base(shard)) {
		t.Errorf("with a damaged shard, ls gives %+v", got)
	}
	if err := os.Remove(shard); err != nil {
		t.Fatal(err)
	}
	if got := s.ls()[0]; !got.Runs || got.Complete {
		t.Errorf("with a shard missing, ls gives %+v", got)
	}
}

func TestPullFetchesForAGuestWhatHotseatCannotRun(t *testing.T) {
	t.Parallel()
	model := hftest.Write(t, hftest.Model{Layers: 1, Heads: 4, Shards: 2})
	writeFile(t, filepath.Join(model, "config.json"), `{"model_type": "mpt", "quantization_config": {"quant_method": "hqq"}}`)
	wanted, _ := filesOf(t, model)
	writeFile(t, filepath.Join(model, "pytorch_model.bin"), "the same weights again")
	s, _ := withHub(t, model)
	pulled := s.run("pull", hftest.HubModel).succeeded()
	pulled.contains(pulled.stderr, []string{"warning: ", "hotseat serve test/model --engine vllm\n"})
	if got, _ := filesOf(t, strings.TrimSpace(pulled.stdout)); !slices.Equal(got, wanted) {
		t.Errorf("pull fetched %q, want %q", got, wanted)
	}
	s.run("ls").succeeded("safetensors hqq  no: the architecture mpt isn't supported")
}

func TestAnEmptyServerTakesModelsFromLoad(t *testing.T) {
	t.Parallel()
	s, _ := withHub(t, smallModel(t, 1))
	v := s.serve("--devices", sliced(2), "--max-model-len", "64", "--min-stay", "0", "--api-key", "secret").ready()
	v.expect("GET /health", "", 200)
	v.expect("POST /admin/load", `{"model": "test/model"}`, 401)
	v.admin("status").failed("API keys")
	v.key, s.env = "secret", append(s.env, "HOTSEAT_API_KEY=secret")
	v.expect("GET /v1/models", "", 200, `"data":[]`)
	if empty := v.admin("status").succeeded(); empty.stdout != "" || !strings.Contains(empty.stderr, "hotseat load") {
		t.Errorf("status printed %+v", empty)
	}

	for range 2 {
		v.admin("load", hftest.HubModel, "--num-gpus", "2").succeeded("test/model: ready on ")
	}
	if app := v.app(hftest.HubModel); app.Loads != 1 || app.MinReplicas != 0 || app.MaxModelLen != 64 || len(app.Replicas[0].Devices) != 2 {
		t.Errorf("the app is %+v", app)
	}
	v.admin("load", hftest.HubModel, "-tp", "1").failed("is taken by app test/model")

	// A relative path is the caller's, and the server has another directory.
	folder := smallModel(t, 2)
	load := in(filepath.Dir(folder), binary, "load", "./"+filepath.Base(folder), "--served-model-name", "mine", "too", "--max-model-len", "32", "--url", v.url.String())
	s.launch(load).wait().succeeded("mine: ready on ")
	v.answer("too", 2)
	v.admin("status").succeeded("APP", "unloaded", "evicted: mine took its devices", folder, "HELD BY")
	var status fleet.Status
	if err := json.Unmarshal([]byte(v.admin("status", "--json").succeeded().stdout), &status); err != nil || len(status.Apps) != 2 || status.Apps[1].MaxModelLen != 32 {
		t.Errorf("status --json gives %+v: %v", status, err)
	}
	v.admin("load", folder).succeeded("mine: ready on ")
	v.answer(hftest.HubModel, 2)
}

func TestLoadWaitsForTheAppsOfAServerThatIsStarting(t *testing.T) {
	t.Parallel()
	s, hub := withHub(t, smallModel(t, 1))
	slow := time.Now().Add(time.Second) // Until then the server can't read its model's config.
	hub.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		time.Sleep(time.Until(slow))
		next.ServeHTTP(w, r)
	})
	s.serve(hftest.HubModel, "--served-model-name", "chat", "--max-model-len", "64").admin("load", "chat").succeeded("chat: ready on ")
}

func TestAFailedLoadLeavesNothing(t *testing.T) {
	t.Parallel()
	s, _ := withHub(t, smallModel(t, 1))
	gate, broken := s.newGate(), smallModel(t, 2)
	writeFile(t, filepath.Join(broken, "tokenizer.json"), `{"model": {"type": "BPE"`)
	v := s.serve("--executable", gate.executable, "--max-model-len", "64").ready()
	wantEmpty := func() {
		t.Helper()
		s.eventually("the app's removal", func() bool { return len(v.status().Apps) == 0 && len(s.ps()) == 0 })
		v.expect("GET /v1/models", "", 200, `"data":[]`)
	}
	interrupted := s.start("load", hftest.HubModel, "--url", v.url.String())
	gate.arrivals(1)
	interrupted.signal(syscall.SIGINT)
	interrupted.wait().failed("stopped by signal")
	wantEmpty()

	gate.open()
	for want, args := range map[string][]string{
		"tokenizer.json":                 {broken},
		"test/absent":                    {"test/absent"},
		"tensor_parallel_size is 99":     {hftest.HubModel, "-tp", "99"},
		"can't choose a program to run":  {hftest.HubModel, "--engine", "vllm"},
		"executable can be set only in":  {hftest.HubModel, "--executable", gate.executable},
		"tokens_only: true is not suppo": {hftest.HubModel, "--tokens-only"},
	} {
		v.admin(append([]string{"load"}, args...)...).failed(want)
		if apps := v.status().Apps; len(apps) > 0 {
			t.Errorf("%q has left %+v", args, apps)
		}
	}
	wantEmpty()
	v.admin("load", hftest.HubModel).succeeded("ready")
}

func TestAConfigReloadKeepsALoadedModelUnlessItTakesItsName(t *testing.T) {
	t.Parallel()
	a, b := smallModel(t, 1), smallModel(t, 2)
	s, _ := withHub(t, a)
	config := filepath.Join(t.TempDir(), "apps.yaml")
	write := func(name string) {
		writeFile(t, config, fmt.Sprintf("applications: [{name: %s, args: {model: %q}}]", name, a))
	}
	write("first")
	v := s.serve(config, "--max-model-len", "64", "--devices", sliced(2)).ready()
	v.admin("load", "frist").failed(`no app named "frist"`, "[first]")
	v.admin("load", b, "--served-model-name", "extra").succeeded()
	before := v.app("extra").Replicas[0].PID

	write("second")
	v.signal(syscall.SIGHUP)
	s.eventually("the new config", func() bool { return v.app("second").State == fleet.Ready })
	if extra := v.app("extra"); extra.State != fleet.Ready || extra.Replicas[0].PID != before {
		t.Errorf("the loaded model is now %+v", extra)
	}
	write("extra")
	v.signal(syscall.SIGHUP)
	s.eventually("the config's app in its place", func() bool { return v.app("extra").Model == a && len(v.status().Apps) == 1 })
}

func TestALoadedModelDoesNotInheritAnotherModelsFlags(t *testing.T) {
	t.Parallel()
	v := newSandbox(t).serve(smallModel(t, 1), "--max-model-len", "64", "--devices", sliced(2)).ready()
	v.admin("load", hftest.Write(t, hftest.Model{Layers: 1, Heads: 4, MaxPositions: 128}), "--served-model-name", "new").succeeded()
	if app := v.app("new"); app.MaxModelLen != 128 || !strings.Contains(app.Replicas[0].Devices[0], ".") {
		t.Errorf("it should have its own context, on one of the server's slices: %+v", app)
	}
}

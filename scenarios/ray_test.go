//go:build linux

package scenarios

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/openai"
)

// Another program holds half of each node, so four ranks must span them both.
func TestRaySpansNodes(t *testing.T) {
	recurrent := hftest.RecurrentMixture()
	recurrent.Heads, recurrent.Config["linear_num_value_heads"] = 8, 8 // Enough for the five ranks that it asks for below.
	c, model := newCluster(t), hftest.Write(t, recurrent)
	want := c.serve(model, "--dtype=float32").ready().answer(model, 64)
	c.python("hog.py").await("holding")

	c.run("ps", onRay).succeeded("127.0.0.3", "127.0.0.4", "placement group training")
	c.run("plan", model, onRay, "--num-gpus=4").succeeded("127.0.0.3/gpu:3", "127.0.0.4/gpu:3")
	c.run("run", model, "Hi", onRay, "--num-gpus=5").failed("busy", "placement group training", "--wait")
	c.run("run", model, "Hi", onRay, "--num-gpus=5", "--wait=6s").failed("waiting", "5 GPUs within 6s", "placement group training")

	v := c.serve(model, onRay, "--dtype=float32", "--num-gpus=4").ready()
	if got := v.answer(model, 64); !slices.Equal(got, want) {
		t.Errorf("four ranks on two nodes gave %v, and one rank here gave %v", got, want)
	}
	devices := v.status().Apps[0].Replicas[0].Devices
	if len(members()) != 2 || strings.Count(fmt.Sprint(devices), "127.0.0.3/") != 2 || strings.Count(fmt.Sprint(devices), "127.0.0.4/") != 2 {
		t.Errorf("it runs on %v, as %v", devices, members())
	}
}

func TestRayQuantizesAndConstrainsAcrossNodes(t *testing.T) {
	c, model := newCluster(t), hftest.Write(t, hftest.Model{KVHeads: 4})
	flags := []string{model, "--dtype=float32", "--quantization=fp8", "--structured-outputs-config", `{"disable_any_whitespace": true}`}
	want := c.serve(flags...).ready().answer(model, 64)
	c.python("hog.py").await("holding")

	v := c.serve(append(flags, onRay, "--num-gpus=4")...).ready()
	if got := v.answer(model, 64); !slices.Equal(got, want) || len(members()) != 2 {
		t.Errorf("four ranks in %v gave %v, and one rank here gave %v", members(), got, want)
	}
	v.askConstrained(model)()
}

// A node reads one adapter from its folder, and downloads the other.
func TestRayAdaptsAcrossNodes(t *testing.T) {
	c, base := newCluster(t), hftest.Write(t, hftest.Model{KVHeads: 4})
	a, b := hftest.WriteAdapter(t, base, hftest.LoRA{Seed: 1}), hftest.WriteAdapter(t, base, hftest.LoRA{Seed: 2, Rank: 8})
	c.env = append(c.env, hftest.NewHub(t, b).Env(t).Vars...)
	flags := []string{base, "--served-model-name=base", "--dtype=float32", "--lora-modules", "a=" + a, "b=" + hftest.HubModel}
	here := c.serve(flags...).ready()
	want := map[string][]int{"base": here.answer("base", 12), "a": here.answer("a", 12), "b": here.answer("b", 12)}
	c.python("hog.py").await("holding")

	v := c.serve(append(flags, onRay, "--num-gpus=4")...).ready()
	v.gives("on two nodes", want)
	if len(members()) != 2 || slices.Equal(want["a"], want["b"]) {
		t.Errorf("it runs as %v, and gives %v", members(), want)
	}
	hftest.WriteAdapter(t, base, hftest.LoRA{Seed: 2, Rank: 8, Dir: a})
	v.expect("POST /v1/load_lora_adapter", loadAdapter("a", a), 200)
	want["a"] = want["b"]
	v.gives("once replaced", want)
}

func TestRayEmbedsAcrossNodes(t *testing.T) {
	c, model := newCluster(t), smallEmbedder(t)
	flags := []string{model, "--served-model-name=base", "--dtype=float32", "--lora-modules", "a=" + hftest.WriteAdapter(t, model, hftest.LoRA{Seed: 1})}
	embed := func(v *server, name string) []float32 {
		reply := v.expect("POST /v1/embeddings", fmt.Sprintf(`{"model": %q, "input": "Hello there"}`, name), 200)
		return decoded[openai.Pooled[openai.Embedding[[]float32]]](t, reply).Data[0].Embedding
	}
	here := c.serve(flags...).ready()
	c.python("hog.py").await("holding")

	v := c.serve(append(flags, onRay, "--num-gpus=3")...).ready()
	for _, name := range []string{"base", "a"} {
		near(t, name, embed(v, name), embed(here, name))
	}
	if len(members()) != 2 || slices.Equal(embed(v, "a"), embed(v, "base")) {
		t.Errorf("it runs as %v, and its adapter gives %v", members(), embed(v, "a"))
	}
}

// grant is the GPUs that Ray lets an app's process see.
func (v *server) grant(app string) (devices []string) {
	v.t.Helper()
	replica := v.app(app).Replicas[0]
	env, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", replica.PID))
	_, visible, _ := strings.Cut("\x00"+string(env), "\x00CUDA_VISIBLE_DEVICES=")
	visible, _, _ = strings.Cut(visible, "\x00")
	for id := range strings.SplitSeq(visible, ",") {
		devices = append(devices, replica.Node+"/gpu:"+id)
	}
	if !slices.Equal(devices, replica.Devices) {
		v.t.Errorf("%s can see %v, but its status has %v", app, devices, replica.Devices)
	}
	return devices
}

func distinct(devices ...[]string) int {
	return len(slices.Compact(slices.Sorted(slices.Values(slices.Concat(devices...)))))
}

// The Share promise, on a cluster. The nodes download the model, with a token that must show nowhere.
func TestRayShare(t *testing.T) {
	c, hub := newCluster(t), hftest.NewHub(t, hftest.Write(t, hftest.Model{Arch: "opt"}))
	var downloads atomic.Int64
	hub.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if !strings.HasPrefix(r.Header.Get("Authorization"), "Bearer secret-") {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if strings.HasSuffix(r.URL.Path, ".safetensors") {
			downloads.Add(1)
		}
		next.ServeHTTP(w, r)
	})
	env := hub.Env(t)
	c.env = append(c.env, env.Vars...)
	path := writeFile(t, filepath.Join(t.TempDir(), "apps.yaml"), rayConfig(hftest.HubModel, "num_replicas: 1", "first", "second"))
	c.run("plan", path, onRay).succeeded("127.0.0.3/gpu:3", "127.0.0.4/gpu:3")

	v := c.serve(path, onRay).ready()
	v.expect("POST /b/generate", generate, 200, v.expect("POST /a/generate", generate, 200, `"output_tokens":4`))
	if n := distinct(v.grant("first"), v.grant("second")); n != 8 || c.bookedGPUs() != 8 {
		t.Errorf("the apps are on %d different GPUs, and book %g", n, c.bookedGPUs())
	}
	c.run("ps", onRay, "--json").succeeded(`"app":"first"`, `"app":"second"`, `"gpus":4`)
	if here, _ := filepath.Glob(env.Get("HF_HOME") + "/hub/*/snapshots/*/*.safetensors"); len(here) > 0 || downloads.Load() == 0 {
		t.Errorf("the weights were downloaded %d times, and the client has %v", downloads.Load(), here)
	}

	public := c.get("/api/jobs/", new(any)) + c.get("/api/v0/actors?detail=1", new(any))
	for _, job := range c.jobs() {
		public += c.get("/api/jobs/"+job.ID+"/logs", new(any))
	}
	for _, member := range members() {
		for _, file := range []string{"cmdline", "environ"} {
			text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", member.pid, file))
			public += string(text)
		}
	}
	if strings.Contains(public, "secret-") {
		t.Errorf("a Hub token shows in:\n%s", public)
	}
}

func TestRayFractions(t *testing.T) {
	c, model := newCluster(t), smallModel(t, 1)
	config := "applications:\n"
	for name, ranks := range map[string]int{"left": 1, "right": 1, "pair": 2} {
		config += fmt.Sprintf("  - {name: %s, route_prefix: /%[1]s, args: {model: %q, tensor_parallel_size: %d, gpu_memory_utilization: 0.5}}\n", name, model, ranks)
	}
	v := c.serve(writeFile(t, filepath.Join(t.TempDir(), "apps.yaml"), config), onRay).ready()
	left, right, pair := v.grant("left"), v.grant("right"), v.grant("pair")
	if !slices.Equal(left, right) || distinct(pair) != 2 || distinct(left, pair) != 3 {
		t.Errorf("two halves are on %v and %v, and two ranks on %v", left, right, pair)
	}
	for _, app := range []string{"left", "right", "pair"} {
		v.answer(app, 2)
	}
}

// Slices book CPUs and memory, as any model does on a cluster with no GPUs.
func TestRayResizesUnderLoadWithoutGPUs(t *testing.T) {
	c, model := newCluster(t), smallModel(t, 1)
	v := c.serve(model, onRay, "--devices=cpu/2").ready()
	var finished atomic.Int64
	stop := v.streams(model, 2, &finished)
	v.admin("resize", v.status().Apps[0].Name, "-tp=3").succeeded()
	v.answer(model, 2)
	if broken, refused := stop(); len(broken)+len(refused) > 0 || finished.Load() == 0 {
		t.Errorf("of %d streams, these broke: %v; and these were refused: %v", finished.Load(), broken, refused)
	}
	if groups := c.groups(); len(members()) != 2 || c.bookedGPUs() != 0 || groups[0].Bundles[0].Resources["memory"] == 0 {
		t.Errorf("it runs as %v, and books %v", members(), groups)
	}
}

func TestRayRefusals(t *testing.T) {
	c, model := newCluster(t), hftest.Write(t, hftest.Model{Heads: 16})
	began := time.Now()
	c.run("run", model, "Hi", onRay, "--num-gpus=9").failed("needs 9 devices", "4 on node 127.0.0.3, 4 on node 127.0.0.4")
	t.Log("refused after", time.Since(began).Round(time.Millisecond))

	foreign := writeFile(t, filepath.Join(t.TempDir(), "hotseat"), "\x7fELF.............."+map[bool]string{true: "\xb7\x00", false: "\x3e\x00"}[runtime.GOARCH == "amd64"])
	c.run("run", model, "Hi", onRay, "--executable", foreign).failed("node 127.0.0.3 is linux/", "but the hotseat binary is for")
	c.env = append(c.env, "RAY_AUTH_TOKEN=another")
	c.run("run", model, "Hi", onRay).failed("refused the token")
}

func TestRayReload(t *testing.T) {
	c, model := newCluster(t), smallModel(t, 1)
	v := c.serve(model, onRay, "--num-gpus=2", "--served-model-name=m").ready()
	name := v.status().Apps[0].Name
	var loads, closes []float64
	for range 10 {
		v.answer("m", 2)
		v.admin("unload", name).succeeded()
		if !c.idle() {
			t.Fatalf("left after a close: jobs %v, groups %v, processes %v", c.jobs(), c.groups(), members())
		}
		loads, closes = append(loads, v.app(name).LoadSeconds), append(closes, v.app(name).CloseSeconds)
	}
	t.Logf("seconds to load: %.1f; to close: %.1f", loads, closes)
}

func TestRayOutlivesNoClient(t *testing.T) {
	c, model := newCluster(t), smallModel(t, 1)
	v := c.serve(model, onRay, "--num-gpus=4").ready()
	v.signal(syscall.SIGKILL)
	t.Log("killed while serving: free after", c.awaitIdle())

	waiting := c.start("run", hftest.Write(t, hftest.Model{Heads: 16}), "Hi", onRay, "--num-gpus=9", "--wait=1h")
	c.patiently("its place in Ray's queue", func() bool { return len(c.groups()) == 1 })
	waiting.signal(syscall.SIGKILL)
	t.Log("killed while waiting for GPUs: free after", c.awaitIdle())

	v = c.serve(model, onRay, "--step-timeout=5s").ready()
	v.signal(syscall.SIGSTOP)
	t.Log("frozen, with a step_timeout of 5s: free after", c.awaitIdle())
}

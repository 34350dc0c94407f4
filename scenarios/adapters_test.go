//go:build linux

package scenarios

import (
	"encoding/json"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/hftest"
)

func loadAdapter(name, path string) string {
	return fmt.Sprintf(`{"lora_name": %q, "lora_path": %q, "load_inplace": true}`, name, path)
}

// gives checks each model's greedy tokens.
func (v *server) gives(when string, want map[string][]int) {
	v.t.Helper()
	for model, tokens := range want {
		if got := v.answer(model, len(tokens)); !slices.Equal(got, tokens) {
			v.t.Errorf("%s, %s gives %v, want %v", when, model, got, tokens)
		}
	}
}

// An adapter is its base's on every route, and answers the same whatever becomes of the base's replicas.
func TestAdaptersOutliveTheirReplicas(t *testing.T) {
	t.Parallel()
	base := smallModel(t, 1)
	a, b := hftest.WriteAdapter(t, base, hftest.LoRA{Seed: 1}), hftest.WriteAdapter(t, base, hftest.LoRA{Seed: 2, Rank: 8})
	v := newSandbox(t).serve(base, "--served-model-name", "base", "--dtype", "float32", "--devices", sliced(4), "--max-model-len", "512",
		"--enable-lora", "--lora-modules", "a="+a, "--max-loras", "2").ready()
	v.expect("POST /v1/load_lora_adapter", loadAdapter("b", b), 200)
	want := map[string][]int{"base": v.answer("base", 12), "a": v.answer("a", 12), "b": v.answer("b", 12)}
	if slices.Equal(want["a"], want["base"]) || slices.Equal(want["a"], want["b"]) {
		t.Fatalf("the adapters change nothing: %v", want)
	}
	const chat = `"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2`
	for route, fields := range map[string]string{
		"/v1/completions": `"prompt": "Hi", "stream": true`, "/v1/chat/completions": chat, "/v1/messages": chat, "/v1/responses": `"input": "Hi", "max_output_tokens": 2`,
	} {
		v.expect("POST "+route, `{"model": "b", `+fields+`}`, 200, `"model":"b"`)
	}
	v.expect("GET /metrics", "", 200, "vllm:lora_requests_info{", `max_lora="2"`, `running_lora_adapters=""`)

	broken := hftest.WriteAdapter(t, base, hftest.LoRA{Edit: func(tensors []hftest.Tensor) []hftest.Tensor {
		tensors[0].Spread = float32(math.Inf(1))
		return tensors
	}})
	v.expect("POST /v1/load_lora_adapter", loadAdapter("b", broken), 400)
	v.gives("after a refusal", want)

	_ = syscall.Kill(v.app("base").Replicas[0].PID, syscall.SIGKILL)
	v.gives("after a crash", want)
	v.expect("POST /admin/apps/base/resize", `{"tensor_parallel_size": 2, "num_replicas": 2}`, 200)
	v.gives("on two replicas", want)

	// Files that change under a name are never served in silence.
	hftest.WriteAdapter(t, base, hftest.LoRA{Seed: 1, Dir: b})
	v.admin("unload", "base").succeeded()
	v.expect("POST /v1/completions", `{"model": "b", "prompt": "Hi"}`, 400, "adapter b have changed", "load_inplace")
	v.expect("POST /v1/load_lora_adapter", loadAdapter("b", b), 200)
	want["b"] = want["a"]
	v.gives("after a swap", want)
}

// An adapter is a model in every command, from a folder or the Hub, and several share their base.
func TestAdaptersBringTheirBase(t *testing.T) {
	t.Parallel()
	s, base := newSandbox(t), smallModel(t, 1)
	a, wide := hftest.WriteAdapter(t, base, hftest.LoRA{Seed: 1}), hftest.WriteAdapter(t, base, hftest.LoRA{Seed: 2, Rank: 40})
	s.env = append(s.env, hftest.NewHub(t, wide).Env(t).Vars...)
	s.run("pull", hftest.HubModel).succeeded("snapshots")
	s.run("ls").succeeded("lora of " + base + "  yes")
	s.run("plan", hftest.HubModel).succeeded("1 at a time, of a rank up to 48")
	s.run("plan", wide, "--max-lora-rank", "16").failed("rank 40, and the model takes up to 16", "--max-lora-rank")
	s.run("plan", hftest.WriteAdapter(t, base, hftest.LoRA{Base: "/absent/base"})).failed("/absent/base", "another copy", "--lora-modules NAME=")
	if out := s.run("plan", a, wide).succeeded("2 at a time").stdout; strings.Count(out, "WEIGHTS") != 1 {
		t.Errorf("two adapters of one base are planned as:\n%s", out)
	}

	flags := []string{"--dtype", "float32", "--max-model-len", "512"}
	v := s.serve(append([]string{a, hftest.HubModel}, flags...)...).ready()
	want := map[string][]int{base: v.answer(base, 12), a: v.answer(a, 12), hftest.HubModel: v.answer(hftest.HubModel, 12)}
	v.admin("load", a).succeeded()
	if apps := v.status().Apps; len(apps) != 1 || apps[0].Loads != 1 || slices.Equal(want[a], want[base]) || slices.Equal(want[a], want[hftest.HubModel]) {
		t.Fatalf("the apps are %+v, and give %v", apps, want)
	}
	v.admin("load", wide, "--served-model-name", "alone").succeeded()
	v.admin("load", base, "--served-model-name", "other", "--lora-modules", "x="+a, "--lora-modules", "y="+wide).succeeded()
	v.gives("once loaded", map[string][]int{"alone": want[hftest.HubModel], "other": want[base], "x": want[a], "y": want[hftest.HubModel]})
	v.signal(syscall.SIGTERM)
	v.wait()

	for model, args := range map[string][]string{a: nil, "named": {"--model", base, "--lora-modules", "named=" + a}} {
		request := greedy(model, 12)
		request.ReturnTokenIDs = true
		line, _ := json.Marshal(map[string]any{"custom_id": "1", "method": "POST", "url": "/v1/completions", "body": request})
		input := writeFile(t, filepath.Join(t.TempDir(), "in.jsonl"), string(line))
		s.run(slices.Concat([]string{"run-batch", "-i", input, "-o", "-"}, flags, args)...).
			succeeded(fmt.Sprintf(`"model":%q`, model), `"token_ids":`+strings.ReplaceAll(fmt.Sprint(want[a]), " ", ","))
	}
	s.awaitEmpty()
}

// Neither command may let the base answer in place of an adapter that the user meant.
func TestCommandsUseTheAdapterThatIsNamed(t *testing.T) {
	t.Parallel()
	s, base := newSandbox(t), smallModel(t, 1)
	a := hftest.WriteAdapter(t, base, hftest.LoRA{Seed: 1})
	run := func(model string, flags ...string) result {
		return s.run(append([]string{"run", model, "Hi", "--json", "--temperature=0", "--max-tokens=12", "--max-model-len=512"}, flags...)...)
	}
	if got, want := run(base, "--lora-modules", "a="+a).succeeded().stdout, run(a).succeeded().stdout; got != want {
		t.Errorf("the base with the adapter gives %s, and the adapter as a model gives %s", got, want)
	}
	run(base, "--lora-modules", "a="+a, "b="+a).failed("run answers with one")

	in, out := batchFiles(t, `{"custom_id": "1", "url": "/v1/completions", "body": {"model": "a", "prompt": "Hi"}}`)
	s.run("run-batch", "-i", in, "-o", out, "--model", base, "--enable-lora", "--max-model-len=512").failed("add --lora-modules a=PATH")
}

package remote_test

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/pool/child"
	"github.com/hotseat/hotseat/internal/pool/local"
	"github.com/hotseat/hotseat/internal/pool/remote"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/replica"
	"github.com/hotseat/hotseat/internal/replica/mesh"
	"github.com/hotseat/hotseat/internal/replica/wire"
)

var device = cmp.Or(os.Getenv("HOTSEAT_TEST_DEVICES"), "cpu")

func TestMain(m *testing.M) {
	replica.Main()
	m.Run()
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// planned puts a model's ranks on slices of the test device.
func planned(t *testing.T, model string, opts options.Options, vars ...string) pool.Spec {
	t.Helper()
	env := environ.Current().With("HOTSEAT_RUNTIME_DIR=" + t.TempDir()).With(vars...)
	opts.Devices, opts.MaxNumSeqs = device+"/4", 2
	if device == "cpu" {
		opts.DType = "float32"
	}
	spec := pool.Spec{App: "tiny", Model: model, Names: []string{"tiny"}, Options: opts, Env: env}
	spec.Manifest = must(hf.Open(t.Context(), opts.Source(model, env), nil))(t)
	spec.Plan = must(plan.Make(&spec.Manifest.Config, opts, must(local.New().Devices(t.Context(), opts, env, nil))(t)))(t)
	return spec
}

// launch stands in for a cluster, with a process on this machine for each node.
type launch struct {
	remote.Launch
	processes []*exec.Cmd
	inputs    []io.Closer
	released  chan struct{}
}

// newLaunch starts nodes a, b and so on, with these numbers of ranks.
func newLaunch(t *testing.T, ranks ...int) *launch {
	l := &launch{Launch: remote.Launch{Key: mesh.NewKey()}, released: make(chan struct{})}
	l.Exit = func() child.Exit { return child.Exit{Outcome: "was lost with its node"} }
	l.Release = sync.OnceFunc(func() {
		for _, process := range l.processes {
			_ = process.Process.Kill()
			_ = process.Wait()
		}
		close(l.released)
	})
	t.Cleanup(l.Release)
	next := 0
	for i, n := range ranks {
		member := mesh.Member{Node: string(rune('a' + i)), Ranks: plan.Span{Start: next, Len: n}}
		cmd := exec.Command(must(os.Executable())(t))
		cmd.Env = append(os.Environ(), wire.RoleVariable+"="+string(wire.Member), wire.OwnerVariable+"="+l.Key.Fingerprint(),
			wire.HostVariable+"=127.0.0.1", "HF_HOME="+t.TempDir(), "NCCL_HOSTID="+member.Node) // Or NCCL would refuse two ranks on one card.
		if index, ok := strings.CutPrefix(device, "cuda:"); ok && os.Getenv("CUDA_VISIBLE_DEVICES") == "" {
			cmd.Env = append(cmd.Env, "CUDA_VISIBLE_DEVICES="+index)
		}
		cmd.Stderr = os.Stderr
		input, output := must(cmd.StdinPipe())(t), bufio.NewReader(must(cmd.StdoutPipe())(t))
		must(0, cmd.Start())(t)
		l.processes, l.inputs = append(l.processes, cmd), append(l.inputs, input)
		must(0, json.Unmarshal(must(output.ReadBytes('\n'))(t), &member.Contact))(t)
		go func() { _, _ = io.Copy(io.Discard, output) }()
		l.Members, next = append(l.Members, member), next+n
	}
	return l
}

func (l *launch) start(t *testing.T, spec pool.Spec, report progress.Func) pool.Replica {
	t.Helper()
	r := must(remote.Start(t.Context(), spec, l.Launch, report))(t)
	t.Cleanup(r.Stop)
	return r
}

func request(t *testing.T, fields string, args ...any) (r openai.CompletionRequest) {
	must(0, json.Unmarshal(fmt.Appendf(nil, `{"temperature": 0, "ignore_eos": true, `+fields+`}`, args...), &r))(t)
	return r
}

// continued gives the greedy tokens after a prompt, and the logprobs of all but the prompt's first.
func continued(t *testing.T, r pool.Replica, prompt []int, tokens int) (ids []int, logprobs []float64) {
	t.Helper()
	reply := must(client.New(r).Post(t.Context(), "/v1/completions", must(json.Marshal(request(t,
		`"prompt": %s, "max_tokens": %d, "echo": true, "logprobs": 0, "return_token_ids": true`, must(json.Marshal(prompt))(t), tokens)))(t)))(t)
	var parsed struct {
		Choices []struct {
			IDs      []int `json:"token_ids"`
			Logprobs struct {
				Values []float64 `json:"token_logprobs"`
			}
		}
	}
	must(0, json.Unmarshal(reply, &parsed))(t)
	return parsed.Choices[0].IDs, parsed.Choices[0].Logprobs.Values[1:]
}

// With HOTSEAT_TEST_DEVICES=cuda:0, both processes use that card and sum over NCCL.
func TestTwoProcessesMatchOneRank(t *testing.T) {
	t.Parallel()
	const tokens = 40
	model := hftest.Write(t, hftest.Model{Hidden: 512, KVHeads: 4})
	prompt := make([]int, 300)
	for i := range prompt {
		prompt[i] = i * 37 % 251
	}
	one := must(local.New().Start(t.Context(), planned(t, model, options.Options{}), nil))(t)
	defer one.Stop()
	spec := planned(t, model, options.Options{TensorParallelSize: 2}, "NCCL_SOCKET_IFNAME=lo", "HOTSEAT_CUDA_COLLECTIVE=nccl")
	two := newLaunch(t, 1, 1).start(t, spec, nil)

	// One rank scores what the two chose, so that a near tie in 16 bits can't send them apart.
	ids, got := continued(t, two, prompt, tokens)
	_, want := continued(t, one, slices.Concat(prompt, ids), 0)
	if len(ids) != tokens || len(got) != len(prompt)+tokens-1 || len(want) != len(got) {
		t.Fatalf("%d tokens, with %d logprobs against %d", len(ids), len(got), len(want))
	}
	var mean, worst float64
	for i := range got {
		gap := math.Abs(got[i] - want[i])
		mean, worst = mean+gap/float64(len(got)), max(worst, gap)
	}
	t.Logf("in %s on %s, %d logprobs differ by %.2g on average and %.2g at most", spec.Plan.DType, device, len(got), mean, worst)
	allowed := 1e-4
	if device != "cpu" {
		allowed = 0.02 // A few roundings of a logit to bfloat16.
	} else if greedy, _ := continued(t, one, prompt, tokens); !slices.Equal(ids, greedy) {
		t.Errorf("two processes chose %v, and one rank %v", ids, greedy)
	}
	if !(mean < allowed && worst < 10*allowed) {
		t.Errorf("the logprobs differ by more than %g on average, or %g at most", allowed, 10*allowed)
	}

	// Without logprobs, GPUs trade only each one's best token. They must choose the same.
	plain := must(client.New(two).Post(t.Context(), "/v1/completions", must(json.Marshal(request(t,
		`"prompt": %s, "max_tokens": %d, "return_token_ids": true, "cache_salt": "anew"`, must(json.Marshal(prompt))(t), tokens)))(t)))(t)
	if want := `"token_ids":` + string(must(json.Marshal(ids))(t)); !strings.Contains(string(plain), want) {
		t.Errorf("without logprobs the reply is %s, want %s", plain, want)
	}
}

// Each node opens the model for itself, so the options, the formats and the cache's scales must all reach it.
func TestQuantizedModelsSpanMachines(t *testing.T) {
	onCPU(t)
	references := hftest.QuantizedReferences(t)
	for _, name := range []string{"cache-ct", "modelopt-mixed", "online-llama"} {
		t.Run(name, func(t *testing.T) {
			reference := references[slices.IndexFunc(references, func(r hftest.QuantizedReference) bool { return r.Name == name })]
			opts := options.Options{TensorParallelSize: 3, Quantization: reference.Quantization, KVCacheDType: reference.KVCacheDType}
			_, got := continued(t, newLaunch(t, 2, 1).start(t, planned(t, reference.Write(t), opts), nil), reference.Prompt, 0)
			want := reference.PromptLogprobs
			if opts.FP8Cache() {
				want = reference.FP8CacheLogprobs
			}
			var mean float64
			for i := range want {
				mean += math.Abs(got[i]-want[i]) / float64(len(want))
			}
			if !(mean < 2e-3) || len(got) != len(want) {
				t.Errorf("%d logprobs differ from transformers' %d by %g on average", len(got), len(want), mean)
			}
		})
	}
}

func TestOverridesReachEveryNode(t *testing.T) {
	onCPU(t)
	shape, own, prompt := hftest.Model{Layers: 1}, t.TempDir(), []int{3, 1, 4, 1, 5, 9, 2, 6}
	hftest.WriteJSON(t, own+"/generation_config.json", map[string]any{"max_new_tokens": 2})
	spec := planned(t, hftest.Write(t, shape), options.Options{TensorParallelSize: 2, HFOverrides: `{"rope_theta": 2}`, GenerationConfig: own})
	shape.Config = map[string]any{"rope_theta": 2}
	edited := must(local.New().Start(t.Context(), planned(t, hftest.Write(t, shape), options.Options{TensorParallelSize: 2}), nil))(t)
	defer edited.Stop()

	_, got := continued(t, newLaunch(t, 1, 1).start(t, spec, nil), prompt, 9)
	if _, want := continued(t, edited, prompt, 2); !slices.Equal(got, want) {
		t.Errorf("the logprobs are %v, but with an edited config they are %v", got, want)
	}
}

func onCPU(t *testing.T) {
	t.Parallel()
	if device != "cpu" {
		t.Skip("it is about processes, not devices")
	}
}

func mentions(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("%q is missing from the error: %v", text, err)
		}
	}
}

func (l *launch) checkReleased(t *testing.T) {
	t.Helper()
	select {
	case <-l.released:
	default:
		t.Error("the launch hasn't been released")
	}
}

func TestEveryNodeReportsProgress(t *testing.T) {
	onCPU(t)
	l, loaded := newLaunch(t, 1, 2, 1), map[string]bool{}
	var mu sync.Mutex
	r := l.start(t, planned(t, hftest.Write(t, hftest.Model{}), options.Options{TensorParallelSize: 4}), func(e progress.Event) {
		mu.Lock()
		defer mu.Unlock()
		if node, _, _ := strings.Cut(e.Text, ":"); e.Stage == progress.Loading {
			loaded[node] = true
		}
	})
	continued(t, r, []int{1, 2, 3}, 2)
	info := r.Info()
	r.Stop()
	l.checkReleased(t)
	if len(loaded) != 3 || info.Node != "a" || info.PID != l.processes[0].Process.Pid || len(info.Devices) != 4 || r.Err() != nil {
		t.Errorf("loads were reported by %v, it ran as %+v, and it ended with %v", loaded, info, r.Err())
	}
}

func TestAllFailAsOne(t *testing.T) {
	onCPU(t)
	for name, c := range map[string]struct {
		fault func(*launch)
		want  string
	}{
		"first killed":   {func(l *launch) { _ = l.processes[0].Process.Kill() }, "node a"},
		"second killed":  {func(l *launch) { _ = l.processes[1].Process.Kill() }, "on node b was lost with its node"},
		"launcher gone":  {func(l *launch) { l.inputs[1].Close() }, "node b"},
		"second stopped": {func(l *launch) { _ = l.processes[1].Process.Signal(syscall.SIGSTOP) }, "timeout"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newLaunch(t, 1, 1)
			r := l.start(t, planned(t, hftest.Write(t, hftest.Model{MaxPositions: 1 << 15}), options.Options{TensorParallelSize: 2, StepTimeout: 3 * time.Second}), nil)
			var err error
			fault := sync.OnceFunc(func() { c.fault(l) })
			for _, err = range client.New(r).CompleteStream(t.Context(), request(t, `"prompt": "Hi", "max_tokens": 30000`)) {
				fault()
			}
			<-r.Done()
			l.checkReleased(t)
			mentions(t, r.Err(), c.want)
			mentions(t, err, c.want)
		})
	}
}

// The fleet retries a request that fails with no response, but not one that is answered with an error.
func TestTheFirstNodeDoesNotAnswerForALostOne(t *testing.T) {
	onCPU(t)
	l := newLaunch(t, 1, 1)
	asked := make(chan struct{})
	l.Exit = func() child.Exit { <-asked; return child.Exit{Outcome: "was lost"} }
	r := l.start(t, planned(t, hftest.Write(t, hftest.Model{}), options.Options{TensorParallelSize: 2}), nil)
	_ = l.processes[1].Process.Kill()
	time.AfterFunc(200*time.Millisecond, func() { close(asked) })
	_, err := client.New(r).Complete(t.Context(), request(t, `"prompt": "Hi"`))
	if _, answered := errors.AsType[*openai.Error](err); answered {
		t.Errorf("it answered: %v", err)
	}
	mentions(t, err, "on node b was lost")
}

func TestAMissingFolderNamesTheNode(t *testing.T) {
	onCPU(t)
	l, spec := newLaunch(t, 1), planned(t, hftest.Write(t, hftest.Model{}), options.Options{})
	must(0, os.RemoveAll(spec.Model))(t)
	_, err := remote.Start(t.Context(), spec, l.Launch, nil)
	mentions(t, err, "on node a", "no folder "+spec.Model, "every node")
	l.checkReleased(t)
}

func TestAMemberLeavesAnOwnerThatFallsSilent(t *testing.T) {
	onCPU(t)
	l, spec := newLaunch(t, 1), planned(t, hftest.Write(t, hftest.Model{}), options.Options{})
	lifeline := must(l.Key.Dial(t.Context(), l.Members[0].Contact, mesh.Lifeline))(t)
	defer lifeline.Close()
	model := &wire.Model{Manifest: spec.Manifest, Plan: spec.Plan, Gang: &wire.Gang{Members: l.Members, Source: hf.Source{Model: spec.Model}}}
	must(0, json.NewEncoder(lifeline).Encode(wire.Order{Heartbeat: time.Second, OwnerTimeout: 100 * time.Millisecond, Model: model}))(t)
	mentions(t, l.processes[0].Wait(), "exit status 1")
}

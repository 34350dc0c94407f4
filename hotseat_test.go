package hotseat

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/openai"
)

// tiny is a model whose tokens are the bytes.
var tiny = hftest.Model{Heads: 4, Layers: 1, MaxPositions: 128}

// isolate gives a test leases of its own.
func isolate(t testing.TB) {
	t.Setenv("HOTSEAT_RUNTIME_DIR", t.TempDir())
	t.Setenv("HOTSEAT_DEVICES", "cpu")
}

func open(t testing.TB, model hftest.Model, opts Options) *LLM {
	t.Helper()
	opts.DType = "float32" // In which an output doesn't depend on its batch or its ranks.
	llm, err := Open(t.Context(), hftest.Write(t, model), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { llm.Close() })
	return llm
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func greedy(tokens int) SamplingParams {
	return SamplingParams{MaxTokens: tokens, Temperature: new(0.0)}
}

// join puts a stream's pieces together, and calls each after every one.
func join(stream iter.Seq2[Output, error], each func()) (whole Output, err error) {
	for piece, err := range stream {
		if err != nil {
			return whole, err
		}
		whole.Text += piece.Text
		whole.TokenIDs = append(whole.TokenIDs, piece.TokenIDs...)
		whole.PromptTokenIDs = append(whole.PromptTokenIDs, piece.PromptTokenIDs...)
		whole.FinishReason = piece.FinishReason
		each()
	}
	return whole, nil
}

func same(t *testing.T, what string, got, want Output) {
	t.Helper()
	if got.NumCachedTokens, want.NumCachedTokens = 0, 0; !reflect.DeepEqual(got, want) {
		t.Errorf("%s gives\n%+v, want\n%+v", what, got, want)
	}
}

func TestCalls(t *testing.T) {
	isolate(t)
	llm, ctx := open(t, tiny, Options{}), t.Context()
	hi := must(llm.Generate(ctx, []string{"Hi"}, greedy(12)))[0]
	if !slices.Equal(hi.PromptTokenIDs, []int{'H', 'i'}) || len(hi.TokenIDs) != 12 || hi.FinishReason != "length" {
		t.Fatalf("the output is %+v", hi)
	}

	t.Run("every way in gives the same", func(t *testing.T) {
		same(t, "GenerateFromTokens", must(llm.GenerateFromTokens(ctx, [][]int{must(llm.Tokenize(ctx, "Hi"))}, greedy(12)))[0], hi)
		same(t, "Stream", must(join(llm.Stream(ctx, "Hi", greedy(12)), func() {})), hi)
		same(t, "StreamFromTokens", must(join(llm.StreamFromTokens(ctx, hi.PromptTokenIDs, greedy(12)), func() {})), hi)

		messages := []Message{{Role: "user", Content: "Hi"}}
		chat := must(llm.Chat(ctx, messages, greedy(12)))[0]
		same(t, "ChatStream", must(join(llm.ChatStream(ctx, messages, greedy(12)), func() {})), chat)
		same(t, "a chat's prompt", must(llm.GenerateFromTokens(ctx, [][]int{chat.PromptTokenIDs}, greedy(12)))[0], chat)
		if prompt := must(llm.Detokenize(ctx, chat.PromptTokenIDs)); !strings.HasPrefix(prompt, "<s>") || !strings.Contains(prompt, "Hi") {
			t.Errorf("the chat's prompt is %q", prompt)
		}
	})

	t.Run("lengths", func(t *testing.T) {
		for maxTokens, want := range map[int]int{0: 16, Unlimited: llm.MaxModelLen() - 2, 1000: llm.MaxModelLen() - 2} {
			if got := len(must(llm.Generate(ctx, []string{"Hi"}, greedy(maxTokens)))[0].TokenIDs); got != want {
				t.Errorf("MaxTokens %d gives %d tokens, want %d", maxTokens, got, want)
			}
		}
		if outputs := must(llm.Generate(ctx, nil, SamplingParams{})); len(outputs) > 0 {
			t.Errorf("no prompts give %v", outputs)
		}
	})

	t.Run("sampling", func(t *testing.T) {
		params := SamplingParams{N: 3, Seed: new(int64(0)), IgnoreEOS: true}
		first, second := must(llm.Generate(ctx, []string{"a", "b"}, params)), must(llm.Generate(ctx, []string{"a", "b"}, params))
		for i, out := range first {
			same(t, "a seed", second[i], out)
			if out.Index != i%3 || out.PromptTokenIDs[0] != 'a'+i/3 {
				t.Errorf("output %d has the index %d and the prompt %v", i, out.Index, out.PromptTokenIDs)
			}
		}
		if len(first) != 6 || slices.Equal(first[0].TokenIDs, first[1].TokenIDs) {
			t.Errorf("an unset temperature gives %+v", first)
		}

		params = SamplingParams{LogitBias: map[int]float64{'x': 100}, Stop: []string{"xxx"}, IncludeStopStrInOutput: true}
		if out := must(llm.Generate(ctx, []string{"a"}, params))[0]; out.Text != "xxx" || out.StopString != "xxx" || out.FinishReason != "stop" {
			t.Errorf("a bias and a stop string give %+v", out)
		}
	})

	t.Run("each answer of a chat has the prompt, to itself", func(t *testing.T) {
		messages, params := []Message{{Role: "user", Content: "Hi"}}, SamplingParams{N: 2, MaxTokens: 8, IgnoreEOS: true}
		whole := must(llm.Chat(ctx, messages, params))
		if &whole[0].PromptTokenIDs[0] == &whole[1].PromptTokenIDs[0] {
			t.Error("two outputs share an array")
		}
		var streamed [2][]int
		for piece, err := range llm.ChatStream(ctx, messages, params) {
			streamed[piece.Index] = append(streamed[piece.Index], must(piece, err).PromptTokenIDs...)
		}
		if want := whole[1].PromptTokenIDs; !slices.Equal(streamed[0], want) || !slices.Equal(streamed[1], want) {
			t.Errorf("the prompts are %v, want %v", streamed, want)
		}
	})

	t.Run("a refusal counts prompts from the start of the call", func(t *testing.T) {
		prompts := append(slices.Repeat([]string{"a"}, 4), "") // With this N, a request holds three.
		_, err := llm.Generate(ctx, prompts, SamplingParams{N: 10_000})
		if refusal, ok := errors.AsType[*RequestError](err); !ok || refusal.Param != "prompt" || !strings.HasPrefix(refusal.Message, "prompt[4]: the prompt has no") {
			t.Errorf("got %#v", err)
		}
	})

	t.Run("logprobs", func(t *testing.T) {
		params := greedy(1)
		params.Logprobs, params.PromptLogprobs = new(2), new(0)
		generated := must(llm.Generate(ctx, []string{"Hi"}, params))[0].Logprobs[0]
		scored := must(llm.GenerateFromTokens(ctx, [][]int{{'H', 'i', hi.TokenIDs[0]}}, params))[0].PromptLogprobs
		if len(generated) != 2 || generated[0].Rank != 1 || scored[0] != nil || scored[2][0].TokenID != generated[0].TokenID ||
			math.Abs(scored[2][0].Logprob-generated[0].Logprob) > 1e-4 {
			t.Errorf("a token is generated with %+v, and scored with %+v", generated, scored)
		}
	})

	t.Run("many prompts come back in order", func(t *testing.T) {
		prompts := numbered(2048)
		outputs := must(llm.Generate(ctx, prompts, greedy(1)))
		if !slices.EqualFunc(prompts, outputs, func(prompt string, out Output) bool {
			return slices.EqualFunc([]byte(prompt), out.PromptTokenIDs, func(b byte, id int) bool { return int(b) == id })
		}) {
			t.Error("they don't")
		}
	})

	t.Run("bad calls leave it usable", func(t *testing.T) {
		for param, call := range map[string]func() ([]Output, error){
			"temperature": func() ([]Output, error) {
				return llm.Generate(ctx, []string{"a"}, SamplingParams{Temperature: new(-1.0)})
			},
			"max_tokens": func() ([]Output, error) { return llm.Generate(ctx, []string{"a"}, SamplingParams{MaxTokens: -2}) },
			"n":          func() ([]Output, error) { return llm.Generate(ctx, []string{"a"}, SamplingParams{N: -1}) },
			"prompt":     func() ([]Output, error) { return llm.GenerateFromTokens(ctx, [][]int{{1}, nil}, SamplingParams{}) },
			"messages":   func() ([]Output, error) { return llm.Chat(ctx, nil, SamplingParams{}) },
		} {
			_, err := call()
			if refusal, ok := errors.AsType[*RequestError](err); !ok || refusal.Param != param {
				t.Errorf("a bad %s gives %#v", param, err)
			}
		}
		for range llm.Stream(ctx, "Hi", greedy(Unlimited)) {
			break
		}
		brief, cancel := context.WithCancel(ctx)
		if _, err := join(llm.Stream(brief, "Hi", greedy(Unlimited)), cancel); !errors.Is(err, context.Canceled) {
			t.Errorf("a cancelled stream ends with %v", err)
		}
		same(t, "the next call", must(llm.Generate(ctx, []string{"Hi"}, greedy(12)))[0], hi)
	})

	t.Run("close", func(t *testing.T) {
		_, during := join(llm.Stream(ctx, "Hi", greedy(Unlimited)), func() { llm.Close() })
		_, after := llm.Generate(ctx, []string{"Hi"}, greedy(1))
		if !errors.Is(during, ErrClosed) || !errors.Is(after, ErrClosed) || !errors.Is(llm.Resize(ctx, Size{NumReplicas: 1}), ErrClosed) {
			t.Errorf("the errors are %v and %v", during, after)
		}
		if left := must(os.ReadDir(os.Getenv("HOTSEAT_RUNTIME_DIR"))); len(left) > 0 {
			t.Errorf("Close leaves %v", left)
		}
	})
}

func numbered(n int) []string {
	prompts := make([]string, n)
	for i := range prompts {
		prompts[i] = fmt.Sprint(i)
	}
	return prompts
}

func TestModelsTakeTurns(t *testing.T) {
	isolate(t)
	other, ctx := tiny, t.Context()
	other.Seed = 1
	starts := make(chan Progress, 10)
	opts := Options{Devices: "cpu/2", NumGPUs: 2, Progress: func(p Progress) {
		if p.Stage == "starting" {
			starts <- p
		}
	}}
	a := open(t, tiny, opts)
	wantA := must(a.Generate(ctx, []string{"Hi"}, greedy(50)))[0]
	b := open(t, other, opts)
	wantB := must(b.Generate(ctx, []string{"Hi"}, greedy(5)))[0]

	gotA := must(join(a.Stream(ctx, "Hi", greedy(50)), func() {
		same(t, "b, inside a's stream,", must(b.Generate(ctx, []string{"Hi"}, greedy(5)))[0], wantB)
	}))
	same(t, "a, back from an eviction,", gotA, wantA)
	if len(starts) != 4 {
		t.Errorf("there were %d starts, want 4", len(starts))
	}
}

func TestModelsThatStateNoShareStayLoaded(t *testing.T) {
	isolate(t)
	long, ctx := hftest.Model{Layers: 1, MaxPositions: 1 << 17}, t.Context()
	var starts atomic.Int32
	opts := Options{Devices: "cpu/1@32MiB", MaxModelLen: 1 << 14, Progress: func(p Progress) { // One full context takes half of the device.
		if p.Stage == "starting" {
			starts.Add(1)
		}
	}}
	a := open(t, long, opts)
	wantA := must(a.Generate(ctx, []string{"Hi"}, greedy(50)))[0]
	long.Seed = 1
	b := open(t, long, opts)
	wantB := must(b.Generate(ctx, []string{"Hi"}, greedy(5)))[0]

	gotA := must(join(a.Stream(ctx, "Hi", greedy(50)), func() {
		same(t, "b, inside a's stream,", must(b.Generate(ctx, []string{"Hi"}, greedy(5)))[0], wantB)
	}))
	same(t, "a, back from parking,", gotA, wantA)
	if starts.Load() != 2 {
		t.Errorf("there were %d starts, want 2", starts.Load())
	}
}

func TestResize(t *testing.T) {
	isolate(t)
	llm, ctx := open(t, tiny, Options{Devices: "cpu/2"}), t.Context()
	want := must(llm.Generate(ctx, []string{"Hi"}, greedy(20)))[0]
	for _, size := range []Size{{NumReplicas: 2}, {TensorParallelSize: 2, NumReplicas: 1}} {
		got := must(join(llm.Stream(ctx, "Hi", greedy(20)), sync.OnceFunc(func() { must(0, llm.Resize(ctx, size)) })))
		same(t, "a stream across a resize", got, want)
		replicas := theLibrary().Fleet.Peek(llm.model.App)
		if len(replicas) != size.NumReplicas || len(replicas[0].Info().Devices) != max(1, size.TensorParallelSize) {
			t.Errorf("%+v gives %d replicas, on %v", size, len(replicas), replicas[0].Info().Devices)
		}
	}
	if err := llm.Resize(ctx, Size{TensorParallelSize: 3}); !errors.Is(err, ErrNeverFits) {
		t.Errorf("3 ranks on 2 devices give %v", err)
	}
	same(t, "the old size", must(llm.Generate(ctx, []string{"Hi"}, greedy(20)))[0], want)
}

func TestResetPrefixCacheReachesEveryReplica(t *testing.T) {
	isolate(t)
	llm, ctx := open(t, tiny, Options{Devices: "cpu/2"}), t.Context()
	must(0, llm.Resize(ctx, Size{NumReplicas: 2}))
	request := openai.CompletionRequest{}
	must(0, openai.Unmarshal([]byte(`{"prompt": "The same words, which fill some blocks of the cache.", "max_tokens": 1}`), &request))
	hits := func() (each []int64) {
		for _, replica := range theLibrary().Fleet.Peek(llm.model.App) {
			must(client.New(replica).Complete(ctx, request))
			each = append(each, must(client.New(replica).Stats(ctx)).PrefixHits)
		}
		return each
	}
	hits()
	before := hits()
	must(0, llm.ResetPrefixCache(ctx))
	if after, again := hits(), hits(); len(before) != 2 || slices.Min(before) == 0 || !slices.Equal(after, before) || again[0] != 2*before[0] {
		t.Errorf("the replicas' hits are %v, then %v after a reset, and then %v", before, after, again)
	}
}

func TestReload(t *testing.T) {
	isolate(t)
	trained, ctx := tiny, t.Context()
	trained.Seed, trained.MaxPositions = 1, 64
	want := must(open(t, trained, Options{}).Generate(ctx, []string{"Hi"}, greedy(12)))[0]
	llm := open(t, tiny, Options{})
	before, dir := must(llm.Generate(ctx, []string{"Hi"}, greedy(12)))[0], llm.model.App

	must(0, os.WriteFile(filepath.Join(dir, "model.safetensors"), []byte("half a checkpoint"), 0o666))
	hftest.Refused(t, llm.Reload(ctx), "model.safetensors")
	same(t, "the old model", must(llm.Generate(ctx, []string{"Hi"}, greedy(12)))[0], before)

	must(0, os.RemoveAll(dir))
	must(0, os.Rename(hftest.Write(t, trained), dir))
	must(0, llm.Reload(ctx))
	same(t, "the new model", must(llm.Generate(ctx, []string{"Hi"}, greedy(12)))[0], want)
	if llm.Close(); llm.MaxModelLen() != 64 || !errors.Is(llm.Reload(ctx), ErrClosed) {
		t.Errorf("once it is closed, its context is %d and a reload gives %v", llm.MaxModelLen(), llm.Reload(ctx))
	}
}

func TestOpenRefuses(t *testing.T) {
	isolate(t)
	pinned := open(t, tiny, Options{GPUMemoryUtilization: 0.6, Pinned: true})
	model, ctx := hftest.Write(t, tiny), t.Context()

	_, err := Open(ctx, model, Options{GPUMemoryUtilization: 0.6})
	if busy, ok := errors.AsType[*BusyError](err); !ok || len(busy.Holders) != 1 || busy.Holders[0].Name != pinned.model.App || busy.Holders[0].PID == 0 {
		t.Errorf("beside a pinned model: %#v", err)
	}
	if _, err := Open(ctx, model, Options{Devices: "cpu/2@1MiB"}); !errors.Is(err, ErrNeverFits) {
		t.Errorf("on a small device: %v", err)
	}
	if _, err := Open(ctx, model, Options{DType: "int3"}); err == nil || !strings.Contains(err.Error(), "int3") {
		t.Errorf("with a bad option: %v", err)
	}
	if _, err := Open(ctx, model, Options{Devices: "cpu/2", TensorParallelSize: 3}); !strings.Contains(fmt.Sprint(err), `use Options.Devices = "cpu/3"`) {
		t.Errorf("with too few devices: %v", err)
	}
	if _, err := Open(ctx, model, Options{ChatTemplateKwargs: map[string]any{"tools": 1}}); !strings.Contains(fmt.Sprint(err), "can't set tools") {
		t.Errorf("with a variable that would be overwritten: %v", err)
	}
	waiting, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	_, err = Open(waiting, model, Options{GPUMemoryUtilization: 0.6, Wait: time.Hour, Progress: func(Progress) { cancel(errors.New("enough")) }})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled while it waits: %v", err)
	}
	if apps := theLibrary().Fleet.Status().Apps; len(apps) != 1 {
		t.Errorf("the refused models have left %+v", apps)
	}
}

// Options repeats the internal struct so that its fields show in the docs. This keeps the two in step.
func TestEveryOptionIsPassedOn(t *testing.T) {
	internal := reflect.TypeOf(Options{}.plainFields())
	for field := range internal.Fields() {
		switch field.Name {
		case "HFOverrides", "OverrideGenerationConfig", "Speculation":
			continue // These are maps, which TestOptionsByName passes on.
		case "LoRAModules", "LoRAFolder":
			continue // A server names adapters, and a program calls WithLoRA.
		case "Runner", "Convert", "PoolerConfig":
			continue // A model's files say how it pools, so these are left to EngineArgs.
		case "TrustRequestChatTemplate", "ReturnTokensAsTokenIDs", "DefaultChatTemplateKwargs", "Guest", "DisableAnyWhitespace", "DisableAdditionalProperties":
			continue // These are for a server alone. A program sets the last two in its SamplingParams.
		}
		var opts Options
		public := reflect.ValueOf(&opts).Elem().FieldByName(field.Name)
		switch {
		case !public.IsValid():
			t.Fatalf("Options lacks %s", field.Name)
		case public.CanInt():
			public.SetInt(7)
		case public.CanFloat():
			public.SetFloat(7)
		case public.Kind() == reflect.Bool:
			public.SetBool(true)
		default:
			public.SetString("7")
		}
		if !reflect.ValueOf(opts.plainFields()).FieldByName(field.Name).Equal(public) {
			t.Errorf("%s isn't passed on", field.Name)
		}
	}
}

func TestOptionsByName(t *testing.T) {
	var notes []string
	got, err := Options{
		Seed: 1, HFOverrides: map[string]any{"rope_theta": 7}, OverrideGenerationConfig: map[string]any{"top_k": 2},
		EngineArgs: map[string]any{"seed": 2, "block_size": 64}, SpeculativeConfig: map[string]any{"method": "ngram", "num_speculative_tokens": 3},
	}.internal(reportTo(func(p Progress) { notes = append(notes, p.Text) }))
	if err != nil || got.Seed != 2 || got.HFOverrides != `{"rope_theta":7}` || got.OverrideGenerationConfig != `{"top_k":2}` ||
		got.Speculation.DraftLen() != 3 || !slices.Equal(notes, []string{"block_size has no effect in hotseat"}) {
		t.Errorf("got %+v and %q, %v", got, notes, err)
	}
	_, err = Open(t.Context(), "m", Options{DType: "int3", EngineArgs: map[string]any{"headless": true, "sead": 1}})
	for _, want := range []string{"int3", "run one server", "did you mean seed?"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, without %q", err, want)
		}
	}
}

// BenchmarkGenerate has a model so small that the time is mostly that of the path to it.
func BenchmarkGenerate(b *testing.B) {
	isolate(b)
	llm := open(b, tiny, Options{})
	for _, n := range []int{1, 2048, 20000} {
		b.Run(fmt.Sprint(n, " prompts"), func(b *testing.B) {
			for prompts := numbered(n); b.Loop(); {
				must(llm.Generate(b.Context(), prompts, greedy(4)))
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*n), "µs/prompt")
		})
	}
}

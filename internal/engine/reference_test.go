package engine

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/hf/tokenizer"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
)

// Written by scripts/real_references.py.
//
//go:embed testdata/real.json
var realReferences []byte

func TestEveryArchitectureMatchesTransformers(t *testing.T) {
	for _, reference := range hftest.References(t) {
		t.Run(reference.Name, func(t *testing.T) {
			parallelOnCPU(t)
			checkReference(t, reference, 1, 2, 3)
		})
	}
}

func TestRealModelsMatchTransformers(t *testing.T) {
	hftest.Full(t)
	var references []struct {
		hftest.Reference
		Model, Text string
		Ranks       []int
	}
	must(t, json.Unmarshal(realReferences, &references))
	for _, reference := range references {
		t.Run(reference.Name, func(t *testing.T) {
			reference.Dir = hftest.Real(t, reference.Model)
			text, err := tokenizer.Load(reference.Dir)
			must(t, err)
			if got, err := text.Encode(reference.Text, true); err != nil || !slices.Equal(got, reference.Prompt) {
				t.Errorf("the prompt's ids are %v (%v), want %v", got, err, reference.Prompt)
			}
			checkReference(t, reference.Reference, reference.Ranks...)
		})
	}
}

// checkReference tries each type that the chosen device computes in, at each number of ranks.
// On the CPU, the 16-bit types take turns unless HOTSEAT_TEST_FULL is set.
func checkReference(t *testing.T, want hftest.Reference, rankCounts ...int) {
	manifest, on := open(t, hf.Source{Model: want.Dir}), chosenDevice(t)
	for _, ranks := range rankCounts {
		sitsOut := []dtype.Type{dtype.BFloat16, dtype.Float16}[ranks%2]
		for _, precision := range []dtype.Type{dtype.Float32, dtype.BFloat16, dtype.Float16} {
			if precision == dtype.Float32 && on.Kind == plan.CUDA {
				continue
			}
			if precision == sitsOut && on.Kind == plan.CPU && os.Getenv("HOTSEAT_TEST_FULL") != "1" {
				continue
			}
			t.Run(fmt.Sprintf("%v/%d", precision, ranks), func(t *testing.T) {
				e := startEngine(t, configure(t, manifest, on, options.Options{
					TensorParallelSize: ranks, DType: precision.String(), MaxModelLen: len(want.Prompt) + len(want.Greedy),
				}))
				if precision == dtype.Float32 {
					checkExact(t, e, want)
				} else {
					checkRounded(t, e, want, want.Error16[precision], manifest.Config.LongAfter())
				}
			})
		}
	}
}

func checkExact(t *testing.T, e *Engine, want hftest.Reference) {
	got := generate(t, e, Request{Prompt: want.Prompt, MaxTokens: len(want.Greedy), PromptLogprobs: new(0)})[0]
	worst, _ := deviation(t, got.PromptLogprobs, want.PromptLogprobs)
	t.Logf("the greatest logprob error is %.2g: %.0f%% of its bound", worst, 100*worst/2e-3)
	if worst > 2e-3 {
		t.Error("it should be at most 0.002")
	}
	if !slices.Equal(ids(got.Tokens), want.Greedy) {
		t.Errorf("greedy decoding gave\n%v, want\n%v", ids(got.Tokens), want.Greedy)
	}
}

// checkRounded bounds the error of prefill by transformers' own in the same type.
// In 16 bits a near tie may go either way, so decoding is held to prefill instead.
func checkRounded(t *testing.T, e *Engine, want hftest.Reference, theirs float64, longAfter int) {
	got := generate(t, e, Request{Prompt: want.Prompt, MaxTokens: min(len(want.Greedy), 16), PromptLogprobs: new(0), Logprobs: new(0)})[0]
	_, mean := deviation(t, got.PromptLogprobs, want.PromptLogprobs)
	t.Logf("the mean logprob error is %.2g, %.2f times transformers' own: %.0f%% of its bound", mean, mean/theirs, 50*mean/theirs)
	if mean > 2*theirs {
		t.Error("it should be at most twice")
	}

	whole := slices.Concat(want.Prompt, ids(got.Tokens))
	if len(want.Prompt) <= longAfter && longAfter < len(whole) {
		return // Prefill would rotate it all the long way.
	}
	scored := generate(t, e, Request{Prompt: whole, PromptLogprobs: new(0)})[0].PromptLogprobs
	if _, mean := deviation(t, got.Tokens, logprobs(scored[len(want.Prompt)-1:])); mean > 4*theirs { // Each side may be off by twice.
		t.Errorf("decoding and prefill differ by %.2g on average, %.2f times transformers' error", mean, mean/theirs)
	}
}

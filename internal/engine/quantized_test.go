package engine

import (
	"fmt"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
)

// A GPU rounds inputs to FP8 only in steps of more tokens than this.
const weightsOnlyTokens = 64

// A quantizedTrial is one way to run a checkpoint.
type quantizedTrial struct {
	precision dtype.Type
	ranks     int
	step      int // Tokens. Devices have other kernels for few of them than for many.
}

var quantizedTrials = []quantizedTrial{
	{dtype.Float32, 1, 128}, {dtype.Float32, 2, 128}, {dtype.Float32, 3, 128},
	{dtype.BFloat16, 1, 128}, {dtype.Float16, 2, 128}, {dtype.BFloat16, 3, 128},
	{dtype.Float16, 1, 5}, {dtype.BFloat16, 2, 27},
}

func TestQuantizedCheckpointsMatchTransformers(t *testing.T) {
	on := chosenDevice(t)
	for i, want := range hftest.QuantizedReferences(t) {
		if testing.Short() && i%4 != 0 { // Threads share the work in the same way in every format.
			continue
		}
		t.Run(want.Name, func(t *testing.T) {
			parallelOnCPU(t)
			manifest := open(t, hf.Source{Model: want.Write(t), Quantization: want.Quantization})
			for _, trial := range quantizedTrials {
				if trial.precision == dtype.Float32 && on.Kind == plan.CUDA {
					continue
				}
				name := fmt.Sprintf("%v,ranks=%d,step=%d", trial.precision, trial.ranks, trial.step)
				t.Run(name, func(t *testing.T) { trial.check(t, manifest, on, want) })
			}
		})
	}
}

func (trial quantizedTrial) check(t *testing.T, manifest *hf.Manifest, on plan.Device, want hftest.QuantizedReference) {
	opts := options.Options{
		TensorParallelSize: trial.ranks, DType: trial.precision.String(),
		MaxNumBatchedTokens: trial.step, MaxNumSeqs: 1, MaxModelLen: len(want.Prompt) + len(want.Greedy),
		Quantization: want.Quantization, KVCacheDType: want.KVCacheDType,
	}
	e := startEngine(t, configure(t, manifest, on, opts))

	if trial.precision != dtype.Float32 {
		theirs := want.Error16
		if on.Kind == plan.CUDA && trial.step > weightsOnlyTokens {
			theirs = want.ErrorFP8Inputs
		}
		checkRounded(t, e, want.Reference, theirs[trial.precision], manifest.Config.LongAfter())
	} else if want.FP8CacheLogprobs != nil {
		checkFP8Cache(t, e, want)
	} else {
		checkExact(t, e, want.Reference)
	}
}

// checkFP8Cache holds float32 to the simulation itself. It bounds the mean error and not the
// greatest, because a key or value that is all but halfway between two of FP8's may round either way.
func checkFP8Cache(t *testing.T, e *Engine, want hftest.QuantizedReference) {
	got := generate(t, e, Request{Prompt: want.Prompt, PromptLogprobs: new(0)})[0]
	_, mean := deviation(t, got.PromptLogprobs, want.FP8CacheLogprobs)
	t.Logf("the mean distance from the simulation is %.2g: %.0f%% of its bound", mean, 100*mean/2e-3)
	if mean > 2e-3 {
		t.Error("it should be at most 0.002")
	}
}

func TestDummyMixturesAreSoundAndTheSameAtAnyRankCount(t *testing.T) {
	mxfp4 := map[string]any{"quantization_config": map[string]string{"quant_method": "mxfp4"}}
	for _, m := range []hftest.Model{hftest.RecurrentMixture(), {Arch: "gpt_oss", Heads: 4, Experts: 4, Config: mxfp4}} {
		manifest := open(t, hf.Source{Model: hftest.Write(t, m), LoadFormat: "dummy"})
		request := Request{Prompt: []int{5, 6, 7}, MaxTokens: 20, Logprobs: new(0), Sampling: device.Sampling{Temperature: 1}}
		var replies [2][]Update
		for i := range replies {
			opts := options.Options{TensorParallelSize: i + 1, DType: "float32", MaxModelLen: 32}
			replies[i] = generate(t, startEngine(t, configure(t, manifest, host, opts)), request)
		}
		sameReplies(t, replies[1], replies[0], false)
		if values := logprobs(replies[0][0].Tokens); !(slices.Max(values)-slices.Min(values) > 1) {
			t.Errorf("the logprobs of %s are flat or not finite: %v", m.Arch, values)
		}
	}
}

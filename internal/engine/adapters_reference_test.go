package engine

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
)

func openAdapter(t testing.TB, dir string) *hf.Adapter {
	t.Helper()
	adapter, err := hf.OpenAdapter(t.Context(), hf.Source{Model: dir}, nil)
	must(t, err)
	return adapter
}

// startCounted starts an engine, and at the test's end requires it to have allocated just what was planned.
func startCounted(t *testing.T, config Config) *Engine {
	t.Helper()
	var group device.Group
	e, err := start(t.Context(), config, func(c device.Config) (_ device.Group, err error) {
		group, err = openDevice(c)
		return group, err
	})
	must(t, err)
	t.Cleanup(func() {
		must(t, e.Close())
		for i, rank := range group.Ranks() {
			for category := range device.Categories {
				if got, want := rank.Allocated(category), category.Planned(config.Plan.Ranks[i]); got != want {
					t.Errorf("rank %d allocated %d bytes of %s, but %d were planned", i, got, category, want)
				}
			}
		}
	})
	return e
}

// Each base runs all of its adapters in one batch, and beside them a request of its own if it generates.
func TestAdaptersMatchPeft(t *testing.T) {
	byBase := map[string][]hftest.AdapterReference{}
	for _, reference := range hftest.AdapterReferences(t) {
		byBase[reference.Base] = append(byBase[reference.Base], reference)
	}
	check := func(name, dir string, own ...hftest.AdapterReference) {
		if references := byBase[name]; references != nil {
			t.Run(name, func(t *testing.T) {
				parallelOnCPU(t)
				checkAdapters(t, open(t, hf.Source{Model: dir}), append(references, own...))
			})
		}
		delete(byBase, name)
	}
	for _, base := range hftest.References(t) {
		dir := base.Dir
		base.Dir = ""
		check(base.Name, dir, hftest.AdapterReference{Reference: base})
	}
	for _, base := range hftest.PooledReferences(t) {
		check("pooled/"+base.Name, base.Dir)
	}
	for name := range byBase {
		if os.Getenv("HOTSEAT_TEST_ADAPTERS") == "" {
			t.Errorf("there is no base %s", name)
		}
	}
}

func checkAdapters(t *testing.T, manifest *hf.Manifest, want []hftest.AdapterReference) {
	var requests []Request
	opts, on := options.Options{EnableLoRA: true, MaxLoRAs: len(want), MaxNumSeqs: len(want)}, chosenDevice(t)
	for _, w := range want {
		r := Request{Prompt: w.Prompt, MaxTokens: len(w.Greedy), PromptLogprobs: new(0), Logprobs: new(0)}
		if w.Cases != nil {
			r = Request{Prompt: w.Cases[0].Tokens, Pool: true}
		}
		if w.Dir != "" {
			r.Adapter = openAdapter(t, w.Dir)
			opts.MaxLoRARank = max(opts.MaxLoRARank, r.Adapter.Rank)
		}
		requests, opts.MaxModelLen = append(requests, r), max(opts.MaxModelLen, len(r.Prompt)+r.MaxTokens)
	}
	opts.MaxNumBatchedTokens = len(want) * opts.MaxModelLen
	for ranks := 1; ranks <= 3; ranks++ {
		for i, precision := range []dtype.Type{dtype.BFloat16, dtype.Float16, dtype.Float32} {
			sitsOut := on.Kind == plan.CPU && os.Getenv("HOTSEAT_TEST_FULL") != "1" && ranks != i+2
			if precision == dtype.Float32 && on.Kind == plan.CUDA || precision != dtype.Float32 && sitsOut {
				continue
			}
			t.Run(fmt.Sprintf("%v/%d", precision, ranks), func(t *testing.T) {
				opts.TensorParallelSize, opts.DType = ranks, precision.String()
				e := startCounted(t, configure(t, manifest, on, opts))
				for _, r := range requests { // Once they are all loaded, they start in the same step.
					generate(t, e, Request{Prompt: r.Prompt[:1], MaxTokens: 1, Pool: r.Pool, Adapter: r.Adapter})
				}
				before := e.Stats().Steps
				replies := generate(t, e, requests...)
				if steps := int(e.Stats().Steps - before); precision == dtype.Float32 && steps >= max(2*len(want[0].Greedy), 2) {
					t.Errorf("the requests took %d steps, so they didn't share a batch", steps)
				}
				for i, got := range replies {
					checkAgainstPeft(t, e, precision, requests[i], got, want[i])
				}
			})
		}
	}
}

func checkAgainstPeft(t *testing.T, e *Engine, precision dtype.Type, r Request, got Update, want hftest.AdapterReference) {
	var worst, mean float64
	if r.Pool {
		for i, c := range want.Cases {
			if r.Prompt = c.Tokens; i > 0 { // Only the first was in the batch.
				got = generate(t, e, r)[0]
			}
			caseWorst, caseMean := vectorError(t, got.Vector, c.Raw)
			worst, mean = max(worst, caseWorst), mean+caseMean/float64(len(want.Cases))
		}
	} else {
		worst, mean = deviation(t, got.PromptLogprobs, want.PromptLogprobs)
	}
	if precision == dtype.Float32 {
		t.Logf("%s: the greatest error is %.2g", want.Name, worst)
		if worst > 2e-3 || !slices.Equal(ids(got.Tokens), want.Greedy) {
			t.Errorf("%s: the greatest error is %.2g where 0.002 is allowed, and greedy decoding gave\n%v, want\n%v", want.Name, worst, ids(got.Tokens), want.Greedy)
		}
		return
	}
	theirs := want.Error16[precision]
	if t.Logf("%s: the mean error is %.2f times peft's own", want.Name, mean/theirs); mean > 2*theirs {
		t.Errorf("%s: it should be at most twice", want.Name)
	}
	if !r.Pool { // As in checkRounded, decoding is held to prefill.
		scored := generate(t, e, Request{Prompt: slices.Concat(r.Prompt, ids(got.Tokens)), PromptLogprobs: new(0), Adapter: r.Adapter})[0].PromptLogprobs
		if _, mean := deviation(t, got.Tokens, logprobs(scored[len(r.Prompt)-1:])); mean > 4*theirs {
			t.Errorf("%s: decoding and prefill differ by %.2f times peft's error", want.Name, mean/theirs)
		}
	}
}

package engine

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
)

// workload mixes every kind of request, on prompts that often begin alike. Some outrun the scheduler's headroom.
func workload() []Request {
	r := rand.New(rand.NewPCG(7, 7))
	random := func(n int) []int {
		tokens := make([]int, n)
		for i := range tokens {
			tokens[i] = r.IntN(256)
		}
		return tokens
	}
	shared := random(70)
	samplings := []device.Sampling{
		{},
		{Temperature: 1},
		{Temperature: 0.8, TopK: 20, TopP: 0.9, MinP: 0.02},
		{Temperature: 0.7, Repetition: 1.3, Frequency: 0.2, Presence: 0.5},
		{Repetition: 1.5, Bias: []device.Bias{{Token: 3, Value: 2}}},
	}
	requests := make([]Request, 15)
	for i := range requests {
		request := Request{
			Prompt: slices.Concat(shared[:r.IntN(len(shared))], random(1+r.IntN(20))), MaxTokens: r.IntN(30),
			Sampling: samplings[i%len(samplings)], Seed: new(r.Uint64()), Logprobs: new(r.IntN(3)),
		}
		switch {
		case i < 3:
			request.MaxTokens, request.Stop = 260, []int{math.MaxInt} // For all that the scheduler knows, they stop sooner.
		case i%2 == 0:
			request.Stop, request.MinTokens = random(30), r.IntN(6)
		}
		if i%4 == 3 {
			request.PromptLogprobs = new(r.IntN(3))
		}
		switch {
		case i%3 == 1:
			request.Constraint = &hashed{state: uint64(i)}
		case i%6 == 2:
			request.Allowed = random(100)
		}
		requests[i] = request
	}
	return requests
}

// sameReplies wants the same bits if exact, and otherwise the same tokens and nearly the same logprobs.
func sameReplies(t *testing.T, got, want []Update, exact bool) {
	t.Helper()
	for i, g := range got {
		w := want[i]
		if !slices.Equal(ids(g.Tokens), ids(w.Tokens)) || g.Finish != w.Finish {
			t.Fatalf("request %d gave\n%v (%d), want\n%v (%d)", i, ids(g.Tokens), g.Finish, ids(w.Tokens), w.Finish)
		}
		gotAll, wantAll := slices.Concat(g.PromptLogprobs, g.Tokens), slices.Concat(w.PromptLogprobs, w.Tokens)
		if worst, _ := deviation(t, gotAll, logprobs(wantAll)); worst > 1e-4 || exact && !reflect.DeepEqual(gotAll, wantAll) {
			t.Errorf("request %d has other logprobs, by up to %g", i, worst)
		}
	}
}

func TestRepliesDoNotDependOnHowTheyAreRun(t *testing.T) {
	longrope := map[string]any{
		"original_max_position_embeddings": 64,
		"rope_scaling": map[string]any{
			"type": "longrope", "short_factor": slices.Repeat([]float64{1}, 8), "long_factor": slices.Repeat([]float64{4}, 8),
		},
	}
	windows := map[string]any{"use_sliding_window": true, "sliding_window": 21, "max_window_layers": 1}
	gemma := map[string]any{
		"layer_types": []string{"sliding_attention", "full_attention", "sliding_attention", "full_attention"}, "sliding_window": 21,
		"global_head_dim": 32, "attention_k_eq_v": true, "num_global_key_value_heads": 1, "num_kv_shared_layers": 2,
		"hidden_size_per_layer_input": 16, "vocab_size_per_layer_input": hftest.Tokens, "final_logit_softcapping": 30,
		"enable_moe_block": true, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 16,
	}
	recurrent := hftest.RecurrentMixture()
	recurrent.MaxPositions = 512
	for name, model := range map[string]hftest.Model{
		"recurrent mixture": recurrent,
		"gemma":             {Arch: "gemma4_text", Layers: 4, Heads: 3, KVHeads: 1, FFN: 48, MaxPositions: 512, Config: gemma},
		"llama":             {Heads: 6, KVHeads: 2, Hidden: 48, MaxPositions: 512},
		"mixed windows":     {Arch: "qwen2", Layers: 3, Heads: 6, KVHeads: 2, Hidden: 48, MaxPositions: 512, Config: windows},
		"longrope":          {Arch: "phi3", Heads: 3, MaxPositions: 512, Config: longrope},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			compareConfigurations(t, open(t, hf.Source{Model: hftest.Write(t, model)}), "auto")
		})
	}
	t.Run("fp8-cache", func(t *testing.T) {
		t.Parallel()
		model := hftest.Model{Arch: "qwen2", Heads: 6, KVHeads: 2, Hidden: 48, MaxPositions: 512, Config: windows}
		compareConfigurations(t, open(t, hf.Source{Model: hftest.Write(t, model)}), "fp8")
	})
}

func compareConfigurations(t *testing.T, manifest *hf.Manifest, cacheType string) {
	alone := options.Options{KVCacheDType: cacheType, MaxNumSeqs: 1, DisablePrefixCaching: true}
	want := generate(t, startEngine(t, configure(t, manifest, host, alone)), workload()...)
	for i, request := range workload() {
		checkObeyed(t, request, want[i])
	}

	for name, run := range map[string]struct {
		options options.Options
		blocks  int // Few enough to force preemption.
		resized bool
	}{
		"batched":              {},
		"chunks of 7":          {options: options.Options{MaxNumBatchedTokens: 7}},
		"preempted":            {blocks: 30},
		"preempted, no prefix": {options: options.Options{MaxNumBatchedTokens: 33, DisablePrefixCaching: true}, blocks: 30},
		"2 ranks":              {options: options.Options{TensorParallelSize: 2}},
		"3 ranks, preempted":   {options: options.Options{TensorParallelSize: 3, MaxNumBatchedTokens: 20}, blocks: 30},
		"resized":              {options: options.Options{MaxNumSeqs: 8, MaxNumBatchedTokens: 64}, resized: true},

		"drafts":          {options: options.Options{MaxNumSeqs: 3, Speculation: eager}},
		"drafts, 2 ranks": {options: options.Options{TensorParallelSize: 2, MaxNumSeqs: 4, MaxNumBatchedTokens: 20, Speculation: eager}},
		"drafts, resized": {options: options.Options{MaxNumSeqs: 8, MaxNumBatchedTokens: 64, Speculation: eager}, resized: true},
	} {
		// Ranks sum in another order, and the last bit of a key can decide which way FP8 rounds it.
		if run.options.KVCacheDType = cacheType; run.options.FP8Cache() && run.options.TensorParallelSize > 1 {
			continue
		}
		t.Run(name, func(t *testing.T) {
			config := configure(t, manifest, host, run.options)
			for i, c := range config.Plan.Caches {
				if run.blocks > 0 && c.Window == 0 {
					config.Plan.Caches[i].Blocks = run.blocks
				}
			}
			config.newDrafter = oracleOf(workload(), want)
			launch := startEngine
			if run.resized {
				launch = startResizing
			}
			e := launch(t, config)
			sameReplies(t, generate(t, e, workload()...), want, len(config.Plan.Ranks) == 1)

			stats := e.Stats()
			if (stats.Preemptions > 0) != (run.blocks > 0 || run.resized) || (stats.PrefixHits == 0) != run.options.DisablePrefixCaching {
				t.Errorf("the run didn't test what it should: %+v", stats)
			}
			if run.options.Speculation == eager {
				checkDrafted(t, stats.Drafting)
			}
			if stats.Running+stats.Waiting+stats.UsedBlocks > 0 {
				t.Errorf("every request has ended, but %+v", stats)
			}
		})
	}
}

// The reference is an engine without the prefix cache.
func TestAConversationResumesFromItsSnapshots(t *testing.T) {
	manifest, on := open(t, hf.Source{Model: hftest.Write(t, hftest.RecurrentMixture())}), chosenDevice(t)
	opts := options.Options{DType: dtypesOn(on)[0], MaxNumSeqs: 4, MaxModelLen: 256}
	e := startEngine(t, configure(t, manifest, on, opts))
	opts.DisablePrefixCaching = true
	fresh := startEngine(t, configure(t, manifest, on, opts))
	ask := func(what string, cached int, r Request) []int {
		r.Logprobs, r.Sampling.Temperature, r.Seed = new(0), 1, new(uint64(1))
		got := generate(t, e, r)
		if got[0].CachedTokens != cached {
			t.Errorf("%s found %d tokens cached, want %d", what, got[0].CachedTokens, cached)
		}
		whole := slices.Concat(r.Prompt, ids(got[0].Tokens))
		if on.Kind == plan.CPU {
			sameReplies(t, got, generate(t, fresh, r), true)
			return whole
		}
		// A GPU rounds differently in other chunks, and a sample may then go another way.
		scored := generate(t, fresh, Request{Prompt: whole, PromptLogprobs: new(0)})[0].PromptLogprobs
		if _, mean := deviation(t, got[0].Tokens, logprobs(scored[len(r.Prompt)-1:])); mean > 0.05 {
			t.Errorf("%s has other logprobs, by %g on average", what, mean)
		}
		return whole
	}
	words := func(first, n int) []int { return prompt(first + n)[first:] }

	first := ask("the first turn", 0, Request{Prompt: words(0, 60), MaxTokens: 30})
	// A reply that a token stops is computed to its end, and one at its limit to all but its last token.
	second := ask("a turn after the limit", 89, Request{
		Prompt: slices.Concat(first, words(100, 20)), MinTokens: 20, MaxTokens: 60, Stop: words(0, 200),
	})
	ask("a turn after a stop token", len(second), Request{Prompt: slices.Concat(second, words(120, 10)), MaxTokens: 5})
	ask("a turn that rewrites the first prompt's end", 48, Request{Prompt: slices.Concat(first[:56], words(140, 30)), MaxTokens: 5})
	ask("the second use of a preamble", 0, Request{Prompt: slices.Concat(first[:40], words(170, 30)), MaxTokens: 5})
	ask("the third", 32, Request{Prompt: slices.Concat(first[:40], words(200, 30)), MaxTokens: 5})
	if with, without := e.Stats().Snapshots, fresh.Stats().Snapshots; with == 0 || without > 0 {
		t.Errorf("there are %d snapshots with the prefix cache, and %d without", with, without)
	}
}

func TestDummyWeightsAreSoundAndTheSameAtAnyRankCount(t *testing.T) {
	manifest := open(t, hf.Source{Model: hftest.Write(t, hftest.Model{Arch: "opt", Heads: 4}), LoadFormat: "dummy"})
	request := Request{Prompt: []int{5, 6, 7}, MaxTokens: 20, Logprobs: new(0), Sampling: device.Sampling{Temperature: 1}}
	one := generate(t, startEngine(t, configure(t, manifest, host, options.Options{})), request)
	three := generate(t, startEngine(t, configure(t, manifest, host, options.Options{TensorParallelSize: 3})), request)
	sameReplies(t, three, one, false)
	if values := logprobs(one[0].Tokens); slices.Max(values)-slices.Min(values) < 1 {
		t.Errorf("the logits are all but flat: %v", values)
	}
}

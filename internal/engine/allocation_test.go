package engine

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
)

// dtypesOn lists the types that a device computes in, the most exact first.
func dtypesOn(on plan.Device) []string {
	if on.Kind == plan.CUDA {
		return []string{"float16", "bfloat16"}
	}
	return []string{"float32", "bfloat16"}
}

func TestPlannedBytesAreAllocated(t *testing.T) {
	for _, reference := range hftest.References(t) {
		manifest := open(t, hf.Source{Model: reference.Dir})
		for ranks := 1; ranks <= 3; ranks++ {
			t.Run(fmt.Sprintf("%s/%d", reference.Name, ranks), func(t *testing.T) {
				parallelOnCPU(t)
				checkAllocation(t, manifest, ranks, reference.Prompt)
			})
		}
	}
	for i, reference := range hftest.QuantizedReferences(t) {
		t.Run(reference.Name, func(t *testing.T) {
			parallelOnCPU(t)
			checkAllocation(t, open(t, hf.Source{Model: reference.Write(t), Quantization: reference.Quantization}), 1+i%3, reference.Prompt[:16])
		})
	}
	for i, reference := range hftest.MTPReferences(t) {
		t.Run(reference.Name+"-mtp", func(t *testing.T) {
			parallelOnCPU(t)
			checkAllocation(t, open(t, hf.Source{Model: reference.Dir, MTP: true}), 1+i%3, reference.Prompt)
		})
	}
	for i, reference := range hftest.PooledReferences(t) {
		t.Run(reference.Name, func(t *testing.T) {
			parallelOnCPU(t)
			checkAllocation(t, open(t, hf.Source{Model: reference.Dir}), 1+i%3, reference.Cases[3].Tokens)
		})
	}
}

func checkAllocation(t *testing.T, manifest *hf.Manifest, ranks int, prompt []int) {
	on := chosenDevice(t)
	var speculation options.Speculation
	if manifest.Config.MTP != nil {
		speculation = byHead
	}
	config := configure(t, manifest, on, options.Options{
		TensorParallelSize: ranks, DType: dtypesOn(on)[ranks%2], MaxNumSeqs: 5, MaxNumBatchedTokens: 37,
		KVCacheDType: []string{"auto", "fp8"}[ranks/3], Speculation: speculation,
	})
	var group device.Group
	e, err := start(t.Context(), config, func(c device.Config) (_ device.Group, err error) {
		group, err = openDevice(c)
		return group, err
	})
	must(t, err)
	// Full steps of prefill, and then decoding, use all that a step can.
	generate(t, e, slices.Repeat([]Request{{Prompt: prompt, MaxTokens: 3, PromptLogprobs: new(0), Pool: manifest.Config.Headless}}, 5)...)
	must(t, e.Close())
	for i, rank := range group.Ranks() {
		for category := range device.Categories {
			if got, want := rank.Allocated(category), category.Planned(config.Plan.Ranks[i]); got != want || got == 0 {
				t.Errorf("rank %d allocated %d bytes of %s, but %d were planned", i, got, category, want)
			}
		}
	}
}

// The reference is the same model with a cache that keeps every position.
func TestSlidingWindowKeepsAFifthOfALongSequence(t *testing.T) {
	on, scale := chosenDevice(t), 8
	if os.Getenv("HOTSEAT_TEST_FULL") != "" {
		scale = 1
	}
	context, window, step := 32000/scale, 4096/scale, 2048/scale
	manifest := open(t, hf.Source{Model: hftest.Write(t, hftest.Model{
		Arch: "mistral", Heads: 2, KVHeads: 1, MaxPositions: context, Config: map[string]any{"sliding_window": window},
	})})
	long := distinct(1, context-40, 0)[0].Prompt
	run := func(change func(*Config)) (scored, continued Update) {
		config := configure(t, manifest, on, options.Options{DType: dtypesOn(on)[0], MaxNumSeqs: 1, MaxNumBatchedTokens: step})
		if held := config.Plan.Caches.Blocks() * 16; config.Plan.MaxModelLen != context || 5*held > context {
			t.Fatalf("the cache holds %d tokens, for a context of %d", held, config.Plan.MaxModelLen)
		}
		change(&config)
		e := startEngine(t, config)
		scored = generate(t, e, Request{Prompt: long[:len(long)-7], PromptLogprobs: new(0)})[0]
		continued = generate(t, e, Request{Prompt: long, MaxTokens: 40, Logprobs: new(0)})[0]
		must(t, e.Close())
		return scored, continued
	}
	wantScored, wantContinued := run(func(c *Config) {
		c.Plan.Caches = plan.Caches{{Blocks: context / 16}}
		c.Plan.Ranks[0].KV *= 6
	})
	for _, prefixCache := range []bool{true, false} {
		scored, continued := run(func(c *Config) { c.Options.DisablePrefixCaching = !prefixCache })
		if hit := continued.CachedTokens > context-100; hit != prefixCache {
			t.Errorf("with the prefix cache %t, %d tokens were cached", prefixCache, continued.CachedTokens)
		}
		sameReplies(t, []Update{scored}, []Update{wantScored}, true)
		if on.Kind == plan.CPU || prefixCache { // A GPU rounds differently in other chunks.
			sameReplies(t, []Update{continued}, []Update{wantContinued}, true)
		}
	}
}

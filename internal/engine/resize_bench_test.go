package engine

import (
	"errors"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
)

// attentionOnly plans a model with Llama-3-8B's attention and 28 GiB of cache, but hardly any weights.
func attentionOnly(b *testing.B) Config {
	on := chosenDevice(b)
	if on.Kind != plan.CUDA {
		b.Skip("set HOTSEAT_TEST_DEVICES=cuda:0")
	}
	model := hftest.Model{Layers: 32, Heads: 32, KVHeads: 8, Hidden: 64, FFN: 64, MaxPositions: 8192, Config: map[string]any{"head_dim": 128}}
	return configure(b, open(b, hf.Source{Model: hftest.Write(b, model)}), on, options.Options{
		DType: "bfloat16", MaxNumSeqs: 64, MaxNumBatchedTokens: 2048, KVCacheMemoryBytes: 28 * bytesize.GiB,
	})
}

// BenchmarkHandOver has two engines take turns with one cache's memory.
func BenchmarkHandOver(b *testing.B) {
	config := resizable(b, attentionOnly(b))
	largest, request := config.Plan.LargestSize(), Request{Prompt: prompt(32), MaxTokens: 1}
	config.Plan = config.Plan.Resized(plan.Parked)
	giver, taker := startEngine(b, config), startEngine(b, config)
	for _, e := range []*Engine{taker, giver} { // Each has run before, and the giver holds the memory.
		must(b, errors.Join(taker.Resize(plan.Parked), e.Resize(largest)))
		generate(b, e, request)
	}
	for name, first := range map[string]int{"whole": largest, "least-first": plan.LeastSize} {
		b.Run(name, func(b *testing.B) {
			spent := map[string]time.Duration{}
			timeCall := func(unit string, f func()) {
				began := time.Now()
				f()
				spent[unit] += time.Since(began)
			}
			for b.Loop() {
				timeCall("ms-to-park", func() { must(b, giver.Resize(plan.Parked)) })
				timeCall("ms-to-wake", func() { must(b, taker.Resize(first)) })
				timeCall("ms-to-token", func() { generate(b, taker, request) })
				timeCall("ms-to-grow", func() { must(b, taker.Resize(largest)) })
				giver, taker = taker, giver
			}
			for unit, total := range spent {
				b.ReportMetric(1000*total.Seconds()/float64(b.N), unit)
			}
		})
	}
}

// BenchmarkShelves decodes 64 long sequences from a cache that can be resized, and from one that can't.
func BenchmarkShelves(b *testing.B) {
	fixed, requests := attentionOnly(b), distinct(64, 2000, 100)
	for name, config := range map[string]Config{"fixed": fixed, "resizable": resizable(b, fixed)} {
		b.Run(name, func(b *testing.B) {
			e := startEngine(b, config)
			generate(b, e, requests...) // It fills the prefix cache, and captures the graphs.
			for b.Loop() {
				generate(b, e, requests...)
			}
		})
	}
}

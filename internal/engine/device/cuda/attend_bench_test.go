package cuda

import (
	"fmt"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/plan"
)

// BenchmarkAttend times one layer's attention, from the head norms to the merge.
func BenchmarkAttend(b *testing.B) {
	norm := arch.Norm{Kind: arch.RMSNorm, Epsilon: 1e-6}
	for _, layer := range []struct {
		name string
		arch.Attention
	}{
		{"llama-8b", arch.Attention{Heads: 32, KVHeads: 8, HeadDim: 128}},
		{"gpt-oss", arch.Attention{Heads: 64, KVHeads: 8, HeadDim: 64, Sinks: true}},
		{"gpt-oss-window", arch.Attention{Heads: 64, KVHeads: 8, HeadDim: 64, Sinks: true, Window: 128}},
		{"qwen3.5-27b", arch.Attention{Heads: 24, KVHeads: 4, HeadDim: 256, QKNorm: norm, Gated: true}},
		{"qwen3.5-35b", arch.Attention{Heads: 16, KVHeads: 2, HeadDim: 256, QKNorm: norm, Gated: true}},
		{"gemma2-9b", arch.Attention{Heads: 16, KVHeads: 8, HeadDim: 256, SoftCap: 50}},
		{"gemma4", arch.Attention{Heads: 16, KVHeads: 2, HeadDim: 512, QKNorm: norm, ValueNorm: true, KV: arch.KeyIsValue}},
		{"gemma4-window", arch.Attention{Heads: 16, KVHeads: 8, HeadDim: 256, QKNorm: norm, ValueNorm: true, Window: 1024}},
	} {
		for _, step := range []attendStep{
			{1, 256, 1, 0}, {1, 32768, 1, 0}, {16, 256, 1, 0}, {128, 2048, 1, 0}, {208, 1500, 1, 0}, {256, 192, 1, 0}, {1024, 192, 1, 0},
			{8, 2032, 1, 1936}, {32, 2032, 1, 1936}, {256, 2032, 1, 1936}, {512, 2032, 1, 1936}, {32, 1936, 64, 1936},
			{16, 0, 128, 0}, {4, 0, 512, 0}, {1, 0, 512, 0}, {1, 0, benchRows, 0}, {1, 2048, benchRows, 0}, {1, 16384, benchRows, 0},
		} {
			b.Run(fmt.Sprintf("%s/%v", layer.name, step), func(b *testing.B) { step.time(b, &layer.Attention) })
		}
	}
}

// attendLayers is enough to hide the host's part of a step.
const attendLayers = 12

// attendStep is sequences that each have so many tokens cached and so many new. They share the first of those cached.
type attendStep struct{ seqs, cached, fresh, shared int }

func (s attendStep) String() string {
	name := fmt.Sprintf("%dx%d+%d", s.seqs, s.cached, s.fresh)
	if s.shared > 0 {
		name += ",shared"
	}
	return name
}

func (s attendStep) batch() (batch *device.Batch, blocks int) {
	batch = &device.Batch{Tokens: make([]int, s.seqs*s.fresh)}
	for slot := range s.seqs {
		var table layout.BlockTable
		if slot > 0 {
			table.Blocks = slices.Clone(batch.Seqs[0].Tables[0].Blocks[:s.shared/layout.BlockSize])
		}
		for len(table.Blocks) < layout.BlocksFor(s.cached+s.fresh) {
			table.Blocks, blocks = append(table.Blocks, blocks), blocks+1
		}
		batch.Seqs = append(batch.Seqs, device.Seq{Slot: slot, Start: s.cached, Len: s.fresh, Tables: []layout.BlockTable{table}})
		batch.Outputs = append(batch.Outputs, device.Output{Row: (slot+1)*s.fresh - 1, Slot: slot})
	}
	return batch, blocks
}

func (s attendStep) time(b *testing.B, a *arch.Attention) {
	batch, blocks := s.batch()
	shape := layout.Cache{Layers: attendLayers, Heads: a.Heads, KVHeads: a.KVHeads, HeadDim: a.HeadDim, Window: a.Window, Variant: layout.VariantOf(a)}
	p := plan.Plan{MaxSeqs: s.seqs, Caches: plan.Caches{{Window: a.Window, Blocks: blocks}}}
	bench := newLayerBench(b, p, plan.Rank{KV: int64(blocks * rules.BlockBytes(shape))}, func(bench *layerBench) { bench.addAttention(b, shape, a) })

	seconds, seen := bench.timeSteps(b, batch)/attendLayers, 0
	for position := s.cached; position < s.cached+s.fresh; position++ {
		seen += s.seqs * (position + 1 - layout.Oldest(position, a.Window))
	}
	if b.ReportMetric(seconds*1e6, "µs/layer"); s.fresh == 1 {
		b.ReportMetric(float64(seen*a.KVHeads*2*a.HeadDim*narrowBytes)/seconds/1e9, "GB/s")
	} else {
		b.ReportMetric(float64(seen*a.Heads*4*a.HeadDim)/seconds/1e12, "TFLOP/s")
	}
}

// addAttention adds layers whose cache and inputs are noise.
func (p *layerBench) addAttention(b *testing.B, shape layout.Cache, a *arch.Attention) {
	attention := device.Attention{ValueNorm: a.ValueNorm, SoftCap: a.SoftCap, Gated: a.Gated, KV: a.KV}
	var err error
	attention.Cache, err = p.Cache(shape)
	must(b, err)
	p.fill(b, attention.Cache.(*cache).at, int(p.Plan.KV), noiseOf(arch.Plain))
	attention.Rotary, err = p.Rotary(layout.Rotary{HeadDim: a.HeadDim, Rotary: &arch.Rotary{InvFreq: slices.Repeat([]float32{0.01}, a.HeadDim/2), Scale: 1}})
	must(b, err)
	if a.QKNorm.Kind != arch.NoNorm {
		attention.QueryNorm = device.Norm{Kind: a.QKNorm.Kind, Epsilon: a.QKNorm.Epsilon, Weight: p.randomVector(b, a.HeadDim, arch.Plain)}
		attention.KeyNorm = attention.QueryNorm
	}
	if a.Sinks {
		attention.Sinks = p.randomVector(b, a.Heads, arch.Float32)
	}
	cols := 0
	for _, axis := range a.Projected() {
		cols += axis.Len()
	}
	qkv, out := p.randomBuffer(b, cols, layout.Narrow), p.randomBuffer(b, a.Heads*a.HeadDim, layout.Narrow)
	p.stages = append(p.stages, func(o *ops) {
		for attention.Layer = range attendLayers {
			o.Attend(out, qkv, attention)
		}
	})
}

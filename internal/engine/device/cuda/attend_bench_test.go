package cuda

import (
	"fmt"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/plan"
)

// BenchmarkAttend times one layer's attention, from the head norms to the merge.
func BenchmarkAttend(b *testing.B) {
	inventory := nvidia.Survey(environ.Current())
	if len(inventory.Cards) == 0 {
		b.Skip("there is no GPU")
	}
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
		for _, step := range []attendStep{{1, 256, 1}, {1, 32768, 1}, {16, 256, 1}, {128, 2048, 1}, {256, 192, 1}, {1024, 192, 1}, {1, 0, benchRows}} {
			b.Run(fmt.Sprintf("%s/%dx%d+%d", layer.name, step.seqs, step.cached, step.fresh), func(b *testing.B) {
				step.time(b, inventory.Cards[0].UUID, &layer.Attention)
			})
		}
	}
}

// attendLayers is enough to hide the host's part of a step.
const attendLayers = 12

// attendStep is sequences that each have so many tokens cached and so many new.
type attendStep struct{ seqs, cached, fresh int }

func (s attendStep) batch() (batch *device.Batch, blocks int) {
	batch = &device.Batch{Tokens: make([]int, s.seqs*s.fresh)}
	for slot := range s.seqs {
		var table layout.BlockTable
		for range layout.BlocksFor(s.cached + s.fresh) {
			table.Blocks, blocks = append(table.Blocks, blocks), blocks+1
		}
		batch.Seqs = append(batch.Seqs, device.Seq{Slot: slot, Start: s.cached, Len: s.fresh, Tables: []layout.BlockTable{table}})
		batch.Outputs = append(batch.Outputs, device.Output{Row: (slot+1)*s.fresh - 1, Slot: slot})
	}
	return batch, blocks
}

func (s attendStep) time(b *testing.B, card string, a *arch.Attention) {
	batch, blocks := s.batch()
	shape := layout.Cache{Layers: attendLayers, Heads: a.Heads, KVHeads: a.KVHeads, HeadDim: a.HeadDim, Window: a.Window, Variant: layout.VariantOf(a)}
	g, err := Open(device.Config{Env: environ.Current(), Local: plan.Span{Len: 1}, Plan: plan.Plan{
		DType: dtype.BFloat16, MaxSeqs: s.seqs, MaxTokens: benchRows, MaxOutputs: benchRows, Caches: plan.Caches{{Window: a.Window, Blocks: blocks}},
		Ranks: []plan.Rank{{
			Device:  plan.Device{Name: "cuda:0", Kind: plan.CUDA, Card: card},
			Weights: 1 << 20, Workspace: 1 << 30, KV: int64(blocks * rules.BlockBytes(shape)), Widths: layout.Widths{Vocab: 64},
		}},
	}})
	must(b, err)
	defer func() { must(b, g.Close()) }()
	forward := attendForward(b, g.Ranks()[0].(*rank), shape, a)
	must(b, g.Start(b.Context()))

	seconds, seen := timeSteps(b, g, batch, forward)/attendLayers, 0
	for position := s.cached; position < s.cached+s.fresh; position++ {
		seen += s.seqs * (position + 1 - layout.Oldest(position, a.Window))
	}
	if b.ReportMetric(seconds*1e6, "µs/layer"); s.fresh == 1 {
		b.ReportMetric(float64(seen*a.KVHeads*2*a.HeadDim*narrowBytes)/seconds/1e9, "GB/s")
	} else {
		b.ReportMetric(float64(seen*a.Heads*4*a.HeadDim)/seconds/1e12, "TFLOP/s")
	}
}

// timeSteps gives the seconds of a step. It keeps two in flight, as the engine does, so that those that only decode replay a graph back to back.
func timeSteps(b *testing.B, g device.Group, batch *device.Batch, forward func(int, device.Ops)) float64 {
	collect := func() {
		_, err := g.Collect(b.Context())
		must(b, err)
	}
	must(b, g.Submit(batch, forward))
	collect() // This one captures the graph.
	b.ResetTimer()
	for i := range b.N {
		if must(b, g.Submit(batch, forward)); i > 0 {
			collect()
		}
	}
	collect()
	b.StopTimer()
	return b.Elapsed().Seconds() / float64(b.N)
}

// attendForward allocates layers whose cache and inputs are noise, and gives the function that runs them.
func attendForward(b *testing.B, r *rank, shape layout.Cache, a *arch.Attention) func(int, device.Ops) {
	fill := func(at nvidia.Address, bytes int) {
		must(b, r.card.context.Do(func() error {
			for done := 0; done < bytes; done += device.StageBytes {
				r.card.stream.Write(at.Plus(done), noiseOf(arch.Plain)[:min(device.StageBytes, bytes-done)])
			}
			return r.card.stream.Err()
		}))
	}
	vector := func(cols int, values arch.Encoding) device.Matrix {
		m, err := r.Matrix(layout.Shape{Rows: 1, Cols: cols, Use: layout.Vector, Format: arch.Format{Values: values}})
		must(b, err)
		return m
	}
	attention := device.Attention{ValueNorm: a.ValueNorm, SoftCap: a.SoftCap, Gated: a.Gated, KV: a.KV}
	var err error
	attention.Cache, err = r.Cache(shape)
	must(b, err)
	fill(attention.Cache.(*cache).at, int(r.Plan.KV))
	attention.Rotary, err = r.Rotary(layout.Rotary{HeadDim: a.HeadDim, Rotary: &arch.Rotary{InvFreq: slices.Repeat([]float32{0.01}, a.HeadDim/2), Scale: 1}})
	must(b, err)
	if a.QKNorm.Kind != arch.NoNorm { // With an offset of 1, weights of zero serve.
		attention.QueryNorm = device.Norm{Kind: a.QKNorm.Kind, Epsilon: a.QKNorm.Epsilon, Offset: 1, Weight: vector(a.HeadDim, arch.Plain)}
		attention.KeyNorm = attention.QueryNorm
	}
	if a.Sinks {
		attention.Sinks = vector(a.Heads, arch.Float32)
	}
	cols := 0
	for _, axis := range a.Projected() {
		cols += axis.Len()
	}
	qkv, err := r.Buffer(layout.PerToken, cols, layout.Narrow)
	must(b, err)
	fill(qkv.(*buffer).at, benchRows*cols*narrowBytes)
	out, err := r.Buffer(layout.PerToken, a.Heads*a.HeadDim, layout.Narrow)
	must(b, err)
	return func(_ int, ops device.Ops) {
		for attention.Layer = range attendLayers {
			ops.Attend(out, qkv, attention)
		}
	}
}

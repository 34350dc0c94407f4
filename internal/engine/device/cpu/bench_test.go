package cpu

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
	"github.com/hotseat/hotseat/internal/engine/model"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/plan"
)

func llama(layers, hidden, ffn, heads, kvHeads, vocab int) *arch.Config {
	norm := arch.Norm{Kind: arch.RMSNorm, Epsilon: 1e-5}
	rotary := &arch.Rotary{InvFreq: slices.Repeat([]float32{0.01}, 32), Scale: 1}
	return &arch.Config{Hidden: hidden, EmbedDim: hidden, Vocab: vocab, FinalNorm: norm, TiedHead: true, Layers: arch.Stack{
		Depth: layers, Norm: norm,
		Attention: arch.Attention{Heads: heads, KVHeads: kvHeads, HeadDim: 64, Rotary: rotary},
		Dense:     arch.Dense{Width: ffn, Activation: arch.SiLU, Gated: true},
	}.Layers()}
}

var (
	int4  = arch.Format{Values: arch.Uint4, Group: 128}
	int8s = arch.Format{Values: arch.Uint8, Group: 128}
	fp8   = arch.Format{Values: arch.E4M3, RowScales: true}
	mxfp4 = arch.Format{Values: arch.E2M1, Group: 32, Scales: arch.E8M0}
	nvfp4 = arch.Format{Values: arch.E2M1, Group: 16, Scales: arch.E4M3, RowScales: true}
)

// quantize gives every linear layer a format, the head too.
func quantize(c *arch.Config, f arch.Format) *arch.Config {
	c.TiedHead, c.Head.Format = false, f
	for _, layer := range c.Layers {
		a, d := layer.Mixer.Attention, layer.FFN.Dense
		a.In.Format, a.Out.Format, d.In.Format, d.Out.Format = f, f, f, f
	}
	return c
}

// withExperts makes every FFN a mixture, with a shared expert as wide as the others.
func withExperts(c *arch.Config, count, chosen, width int) *arch.Config {
	for i := range c.Layers {
		ffn := &c.Layers[i].FFN
		ffn.Dense.Width = width
		ffn.Experts, ffn.Dense = &arch.Experts{Routing: arch.Routing{Count: count, Chosen: chosen}, Width: width, Activation: arch.SiLU, Shared: ffn.Dense}, nil
	}
	return c
}

// setup is a model, and the config of a device to run it on.
type setup struct {
	device.Config
	model *layout.Model
}

// configure plans a model in bfloat16, with room for 16 sequences and no limit on bytes.
func configure(c *arch.Config, ranks int) setup {
	m := layout.New(c)
	p := plan.Plan{DType: dtype.BFloat16, MaxModelLen: 4096, MaxSeqs: 16, MaxTokens: 512, MaxOutputs: 16, Caches: plan.Caches{{Blocks: 256}}}
	for rank := range ranks {
		widths := m.Footprint(layout.CPU{DType: p.DType}, layout.Shard{Rank: rank, Ranks: ranks}).Widths
		p.Ranks = append(p.Ranks, plan.Rank{Widths: widths, Weights: 1 << 40, KV: 1 << 40, Workspace: 1 << 40})
	}
	return setup{device.Config{Plan: p, Local: plan.Span{Len: ranks}, Env: environ.Current()}, m}
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// open gives a decoder whose weights and cache are noise, and its forward function.
func open(tb testing.TB, config setup) (device.Group, func(int, device.Ops)) {
	g, err := Open(config.Config)
	must(tb, err)
	tb.Cleanup(func() { must(tb, g.Close()) })
	noise := make([]byte, 1<<16)
	for i := range len(noise) / 2 {
		dtype.BFloat16.Put(noise, i, float32(rand.NormFloat64()/30))
	}
	fill := func(data []byte) {
		for chunk := range slices.Chunk(data, len(noise)) {
			copy(chunk, noise)
		}
	}
	var decoders []*model.Decoder
	for i, rank := range g.Ranks() {
		decoder, parts, err := model.New(config.model, config.Plan.Shard(config.Local.Start+i), rank)
		must(tb, err)
		decoders = append(decoders, decoder)
		for _, part := range parts {
			switch m := part.Matrix.(type) {
			case *vector:
				copy(m.data, slices.Repeat([]float32{1}, m.cols))
			case *matrix:
				fill(m.planes[arch.ValuePlane].data)
				clear(m.planes[arch.ScalePlane].data) // Untouched pages would all be the same page of zeros.
			}
		}
		fill(g.(*group).ranks[i].caches[0].data)
	}
	return g, func(rank int, ops device.Ops) { decoders[rank].Forward(ops) }
}

// newBatch gives sequences that each have so many tokens cached and so many new.
func newBatch(seqs, cached, fresh int) *device.Batch {
	b, block := new(device.Batch), 0
	for slot := range seqs {
		seq := device.Seq{Tables: make([]layout.BlockTable, 1), Slot: slot, Start: cached, Len: fresh}
		for ; len(seq.Tables[0].Blocks)*layout.BlockSize < cached+fresh; block++ {
			seq.Tables[0].Blocks = append(seq.Tables[0].Blocks, block)
		}
		for range fresh {
			b.Tokens = append(b.Tokens, len(b.Tokens))
		}
		b.Seqs = append(b.Seqs, seq)
		b.Outputs = append(b.Outputs, device.Output{Row: len(b.Tokens) - 1, Slot: slot, Sampling: device.Sampling{Repetition: 1, TopP: 1}})
	}
	return b
}

func runStep(tb testing.TB, g device.Group, batch *device.Batch, forward func(int, device.Ops)) []device.Result {
	must(tb, g.Submit(batch, forward))
	results, err := g.Collect(tb.Context())
	must(tb, err)
	return results
}

// fastest reports work per second at the loop's best, which a busy machine disturbs least.
func fastest(b *testing.B, work float64, unit string, do func()) {
	best := time.Hour
	for b.Loop() {
		start := time.Now()
		do()
		best = min(best, time.Since(start))
	}
	b.ReportMetric(work/best.Seconds(), unit)
}

func BenchmarkStep(b *testing.B) {
	billion := func() *arch.Config { return llama(16, 2048, 8192, 32, 8, 128256) }
	for _, m := range []struct {
		name   string
		config *arch.Config
	}{
		{"135M", llama(30, 576, 1536, 9, 3, 49152)}, {"1B", billion()},
		{"INT4", quantize(billion(), int4)}, {"INT8", quantize(billion(), int8s)}, {"FP8", quantize(billion(), fp8)},
		{"MXFP4", quantize(billion(), mxfp4)}, {"NVFP4", quantize(billion(), nvfp4)},
		{"experts", withExperts(llama(24, 1024, 512, 16, 8, 49152), 32, 8, 512)},
	} {
		b.Run(m.name, func(b *testing.B) {
			g, forward := open(b, configure(m.config, 1))
			step := func(name string, batch *device.Batch) {
				b.Run(name, func(b *testing.B) {
					fastest(b, float64(len(batch.Tokens)), "tokens/s", func() { runStep(b, g, batch, forward) })
				})
			}
			step("decode", newBatch(1, 64, 1))
			step("sixteen", newBatch(16, 64, 1))
			step("long", newBatch(1, 4000, 1))
			step("prefill", newBatch(1, 0, 512))
			step("late-prefill", newBatch(1, 3584, 512))
		})
	}
}

func BenchmarkBandwidth(b *testing.B) {
	team := newTeam(threads())
	defer team.stop()
	rate, err := bandwidth(team, kernel.Available()[0])
	must(b, err)
	b.ReportMetric(rate/1e9, "GB/s")
}

func BenchmarkPeak(b *testing.B) {
	for _, kernels := range kernel.Available() {
		b.Run(kernels.Name, func(b *testing.B) {
			best := 0.0
			for b.Loop() {
				best = max(best, peak(kernels.Multiplier(dtype.BFloat16)))
			}
			b.ReportMetric(best/1e9, "GFLOP/s")
		})
	}
}

func BenchmarkPut(b *testing.B) {
	const cols = 2048
	g, _ := open(b, tiny(1))
	uploader, err := g.Uploader()
	must(b, err)
	defer uploader.Close()
	for name, f := range map[string]arch.Format{"plain": {}, "INT4": int4, "FP8": fp8, "NVFP4": nvfp4} {
		for _, plane := range f.Planes()[:min(2, len(f.Planes()))] {
			b.Run(fmt.Sprint(name, "/plane", plane), func(b *testing.B) {
				tile := device.Tile{Plane: plane, Rows: device.StageBytes / 2 / cols, Cols: f.Cols(plane, cols), Stride: f.Cols(plane, cols)}
				dst, err := g.Ranks()[0].Matrix(layout.Shape{Rows: tile.Rows, Cols: cols, Format: f})
				must(b, err)
				tile.Data, _ = uploader.Stage()
				clear(tile.Data)
				bytes := tile.Rows * tile.Cols * f.Encoding(plane).Bits(dtype.BFloat16) / 8
				fastest(b, float64(bytes)/1e9, "GB/s", func() { must(b, uploader.Put(dst, 0, 0, tile)) })
			})
		}
	}
}

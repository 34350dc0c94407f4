package cuda

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/plan"
)

// BenchmarkProducts times the four products of a layer of Llama-3-8B, with any rounding of their inputs.
func BenchmarkProducts(b *testing.B) {
	for _, f := range []struct {
		name string
		arch.Format
	}{
		{"bfloat16", arch.Format{}},
		{"fp8", arch.Format{Values: arch.E4M3, RowScales: true, FP8Inputs: true}},
		{"fp8-blocks", arch.Format{Values: arch.E4M3, Group: 128, Scales: arch.Float32, FP8Inputs: true}},
		{"int4", arch.Format{Values: arch.Uint4, Group: 128}},
		{"int4-zeros", arch.Format{Values: arch.Uint4, Group: 128, Zeros: true}},
		{"mxfp4", arch.Format{Values: arch.E2M1, Group: 32, Scales: arch.E8M0}},
		{"nvfp4", arch.Format{Values: arch.E2M1, Group: 16, Scales: arch.E4M3, RowScales: true}},
	} {
		b.Run(f.name, func(b *testing.B) {
			bench := newProductBench(b, f.Format)
			for _, rows := range []int{1, 2, 4, 8, 16, 32, 64, 96, 128, 144, 192, 256, benchRows} {
				b.Run(fmt.Sprint(rows), func(b *testing.B) { bench.time(b, rows) })
			}
		})
	}
}

// BenchmarkExperts times a layer's mixture, from the norm of its input to the sum of its outputs. Every expert is as likely.
func BenchmarkExperts(b *testing.B) {
	for _, m := range []struct {
		name                                 string
		hidden, width, shared, count, chosen int
		arch.Format
	}{
		{"gpt-oss-20b", 2880, 2880, 0, 32, 4, arch.Format{Values: arch.E2M1, Group: 32, Scales: arch.E8M0}},
		{"qwen3.5-35b", 2048, 512, 512, 256, 8, arch.Format{Values: arch.E4M3, Group: 128, Scales: arch.Float32, FP8Inputs: true}},
		{"gemma4-26b", 2816, 704, 0, 128, 8, arch.Format{}},
	} {
		widths := layout.Widths{Residual: m.hidden, Gated: m.shared, Quantized: m.hidden, FP8Inputs: m.hidden}
		widths.Experts = layout.ExpertWidths{Count: m.count, Chosen: m.chosen, Inner: m.width, Shared: m.shared}
		b.Run(m.name, func(b *testing.B) {
			bench := newLayerBench(b, widths, func(bench *layerBench) {
				ffn := func(width, count int) (in, out device.Matrix) {
					return bench.randomMatrix(b, layout.Shape{Rows: 2 * width, Cols: m.hidden, Use: layout.Gated, Format: m.Format, Count: count}),
						bench.randomMatrix(b, layout.Shape{Rows: m.hidden, Cols: width, Format: m.Format, Count: count})
				}
				residual, x := bench.randomBuffer(b, m.hidden, layout.Wide), bench.randomBuffer(b, m.hidden, layout.Wide)
				logits := bench.randomBuffer(b, m.count, layout.Wide)
				for range benchLayers {
					mixture := device.Mixture{Routing: arch.Routing{Count: m.count, Chosen: m.chosen}, Activation: arch.SiLU}
					if mixture.In, mixture.Out = ffn(m.width, m.count); m.shared > 0 {
						mixture.SharedIn, mixture.SharedOut = ffn(m.shared, 0)
					}
					bench.stages = append(bench.stages, func(o *ops) { o.Experts(residual, x, logits, mixture, device.Addition{}) })
				}
			})
			for _, rows := range []int{1, 2, 4, 8, 16, 64, 256, 1024, benchRows} {
				b.Run(fmt.Sprint(rows), func(b *testing.B) { bench.time(b, rows) })
			}
		})
	}
}

const (
	benchRows   = 2048
	benchLayers = 4 // Together they are far larger than L2.
)

// layerBench is a rank that holds a few layers' matrices.
type layerBench struct {
	*rank
	uploader device.Uploader
	stages   []func(*ops)
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// newLayerBench has add allocate the matrices and list the stages.
func newLayerBench(b *testing.B, widths layout.Widths, add func(*layerBench)) *layerBench {
	inventory := nvidia.Survey(environ.Current())
	if len(inventory.Cards) == 0 {
		b.Skip("there is no GPU")
	}
	g, err := Open(device.Config{Env: environ.Current(), Local: plan.Span{Len: 1}, Plan: plan.Plan{
		DType: dtype.BFloat16, MaxSeqs: 1, MaxTokens: benchRows, MaxOutputs: 1,
		Ranks: []plan.Rank{{
			Device: plan.Device{Name: "cuda:0", Kind: plan.CUDA, Card: inventory.Cards[0].UUID}, Weights: 8 << 30, Workspace: 4 << 30, Widths: widths,
		}},
	}})
	must(b, err)
	b.Cleanup(func() { must(b, g.Close()) })
	bench := &layerBench{rank: g.Ranks()[0].(*rank)}
	bench.uploader, err = g.Uploader()
	must(b, err)
	add(bench)
	must(b, bench.uploader.Close())
	must(b, g.Start(b.Context()))
	bench.card.context.Seal(false)
	return bench
}

func newProductBench(b *testing.B, f arch.Format) *layerBench {
	const hidden, ffn, qkv = 4096, 14336, 6144
	return newLayerBench(b, layout.Widths{Residual: hidden, Inner: ffn, Gated: ffn, Quantized: ffn, FP8Inputs: ffn}, func(bench *layerBench) {
		bench.stages = make([]func(*ops), 4*benchLayers)
		for i, s := range []layout.Shape{{Rows: qkv, Cols: hidden}, {Rows: hidden, Cols: hidden}, {Rows: 2 * ffn, Cols: hidden, Use: layout.Gated}, {Rows: hidden, Cols: ffn}} {
			outputs, activation := s.Rows, arch.Identity
			if s.Format = f; s.Use == layout.Gated {
				outputs, activation = ffn, arch.SiLU
			}
			x, out := bench.randomBuffer(b, s.Cols, layout.Narrow), bench.randomBuffer(b, outputs, layout.Narrow)
			for layer := range benchLayers {
				p := device.Projection{Weight: bench.randomMatrix(b, s), Activation: activation}
				bench.stages[4*layer+i] = func(o *ops) { o.linear(out, input{at: x.at}, p) }
			}
		}
	})
}

// noise is numbers of an encoding, spread as a model's are. A card's power, and so its speed, depends on them.
var noise = map[arch.Encoding][]byte{}

func noiseOf(e arch.Encoding) []byte {
	if noise[e] == nil {
		data := make([]byte, device.StageBytes)
		nibble := func() byte { return byte(min(15, max(0, 8.5+2.7*rand.NormFloat64()))) }
		for i := range len(data) * 8 / max(8, e.Bits(dtype.BFloat16)) {
			switch x := float32(rand.NormFloat64()); e {
			case arch.Plain:
				dtype.BFloat16.Put(data, i, x)
			case arch.Float32:
				dtype.Float32.Put(data, i, x)
			case arch.E4M3:
				data[i] = dtype.ToE4M3(100 * x)
			case arch.E8M0, arch.Uint8:
				data[i] = 112 + nibble()
			default:
				data[i] = nibble() | nibble()<<4
			}
		}
		noise[e] = data
	}
	return noise[e]
}

func (p *layerBench) randomBuffer(b *testing.B, cols int, precision layout.Precision) *buffer {
	made, err := p.Buffer(layout.PerToken, cols, precision)
	must(b, err)
	x, noise := made.(*buffer), noiseOf(arch.Plain)
	if x.wide() {
		noise = noiseOf(arch.Float32)
	}
	must(b, p.card.context.Do(func() error {
		for at, bytes := 0, benchRows*x.stride*x.dtype.Size(); at < bytes; at += len(noise) {
			p.card.stream.Write(x.at.Plus(at), noise[:min(len(noise), bytes-at)])
		}
		return p.card.stream.Err()
	}))
	return x
}

func (p *layerBench) randomMatrix(b *testing.B, s layout.Shape) device.Matrix {
	m, err := p.Matrix(s)
	must(b, err)
	for _, plane := range s.Format.Planes() {
		stage, err := p.uploader.Stage()
		must(b, err)
		encoding, cols := s.Format.Encoding(plane), s.Format.Cols(plane, s.Cols)
		rows := copy(stage, noiseOf(encoding)) * 8 / encoding.Bits(dtype.BFloat16) / cols
		for index := range s.Copies() {
			for row := 0; row < s.Rows; row += rows {
				must(b, p.uploader.Put(m, row, 0, device.Tile{Index: index, Plane: plane, Data: stage, Rows: min(rows, s.Rows-row), Cols: cols, Stride: cols}))
			}
		}
	}
	return m
}

// time replays all the stages as one graph.
func (p *layerBench) time(b *testing.B, rows int) {
	c := p.card
	must(b, c.context.Do(func() error {
		c.shape.rows[layout.PerToken] = rows
		c.stream.Write(c.headers, bytesOf([]stepHeader{{tokens: int32(rows)}}))
		graph := c.stream.Capture(func() {
			c.stream.Overlap = false
			o := &ops{rank: p.rank, barrier: func(func()) bool { return true }}
			for _, stage := range p.stages {
				stage(o)
			}
			o.flushSum()
		})
		defer c.stream.Discard(graph)
		c.stream.Replay(graph)
		_ = c.stream.Wait() // The stream remembers its failure.
		b.ResetTimer()
		for range b.N {
			c.stream.Replay(graph)
		}
		defer b.StopTimer()
		return c.stream.Wait()
	}))
	b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*benchLayers), "µs/layer")
}

package cuda

import (
	"fmt"
	"testing"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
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
			bench := newLayerBench(b, plan.Plan{}, plan.Rank{Widths: widths}, func(bench *layerBench) {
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

const benchLayers = 4 // Together they are far larger than L2.

func newProductBench(b *testing.B, f arch.Format) *layerBench {
	const hidden, ffn, qkv = 4096, 14336, 6144
	widths := layout.Widths{Residual: hidden, Inner: ffn, Gated: ffn, Quantized: ffn, FP8Inputs: ffn}
	return newLayerBench(b, plan.Plan{}, plan.Rank{Widths: widths}, func(bench *layerBench) {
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

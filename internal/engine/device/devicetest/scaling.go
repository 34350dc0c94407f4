package devicetest

import (
	"math"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// These are the operations that scale the values of a row, by a constant, a norm or another row.

// onRanks gives a small model on one rank, and one of uneven sizes on two and on three.
func onRanks(vocab int) []shape {
	return []shape{
		{model: llama(256, 64, vocab), ranks: 1, tokens: fewBatchesTokens},
		{model: llama(51, 141, vocab+3), ranks: 2, tokens: fewBatchesTokens},
		{model: llama(70, 200, 101), ranks: 3, tokens: fewBatchesTokens},
	}
}

// inPlace makes a trial of an operation that changes a buffer. Each step has new inputs.
func (r *rig) inPlace(op string, b *buffer, tolerance float64, input func(rows int) tensor, want func(*device.Batch, tensor) tensor) trial {
	var x tensor
	return trial{
		set: func(batch *device.Batch) {
			x = input(rowsOf(batch, b.extent))
			r.write(b, x)
		},
		check: func(batch *device.Batch) { r.check(op, batch, b, want(batch, x), tolerance) },
	}
}

func (s suite) embedScale(t *testing.T) {
	s.each(t, onRanks(100), func(r *rig) {
		const scale = 50.596443 // Gemma's, at 2,560 columns. No 16-bit type holds it.
		all, embedding := r.whole(r.model.Hidden), r.normal(r.model.Vocab, r.model.Hidden, 0, 1, r.dtype)
		table, out := r.matrix(embedding, layout.Plain, r.vocabulary(), all), r.buffer(layout.PerToken, layout.Wide, all)
		r.issue(func(rank int, ops device.Ops) { ops.Embed(out.on[rank], table.on(rank), r.shares[rank], scale) })
		scaled := mapValues(embedding, func(v float64) float64 { return v * scale })
		embed := r.inPlace("Embed", out, wide, func(rows int) tensor { return notNumbers(rows, scaled.cols) }, func(batch *device.Batch, x tensor) tensor {
			return compute(x.rows, x.cols, func(i int, row []float32) { copy(row, scaled.row(batch.Tokens[i])) })
		})
		r.try([]trial{embed, r.readByProject(out, offsetNorm)}, r.fewBatches())
	})
}

func (s suite) normOffset(t *testing.T) {
	s.each(t, onRanks(64)[:2], func(r *rig) {
		r.model.Norm = offsetNorm
		norm, x := r.newNorm(offsetNorm, r.model.Hidden, 1), r.buffer(layout.PerToken, layout.Wide, r.whole(r.model.Hidden))
		r.issue(func(rank int, ops device.Ops) { // Using the weights twice must not add the offset twice.
			ops.Normalize(x.on[rank], norm.on(rank))
			ops.Normalize(x.on[rank], norm.on(rank))
		})
		r.try([]trial{
			r.inPlace("Normalize", x, wide, r.residual, func(_ *device.Batch, x tensor) tensor { return r.normalized(r.normalized(x, norm), norm) }),
			r.project(projection{name: "ffn", cols: r.ffn(), outputs: r.model.FFN, normed: true, gated: true, activation: arch.GELUTanh}),
			r.project(projection{name: "head", cols: r.vocabulary(), outputs: r.model.Vocab, normed: true, extent: layout.PerOutput, precision: layout.Wide}),
		}, r.fewBatches())
	})
}

func (s suite) rescale(t *testing.T) {
	s.each(t, onRanks(4200), func(r *rig) {
		logits := func(rows int) tensor {
			x := r.normal(rows, r.model.Vocab, 0, 40, dtype.Float32)
			if rows > 0 {
				copy(x.data, []float32{0, 1e-4, 5000, -5000}) // A careless tanh overflows on the last two.
			}
			return x
		}
		var trials []trial
		for _, c := range []struct{ scale, softCap float64 }{{0.125, 0}, {1, 30}, {0.5, 2}} {
			x := r.buffer(layout.PerOutput, layout.Wide, r.vocabulary())
			r.issue(func(rank int, ops device.Ops) { ops.Rescale(x.on[rank], float32(c.scale), float32(c.softCap)) })
			trials = append(trials, r.inPlace("Rescale", x, wide, logits, func(_ *device.Batch, x tensor) tensor {
				return mapValues(x, func(v float64) float64 {
					if c.softCap == 0 {
						return v * c.scale
					}
					return c.softCap * math.Tanh(v*c.scale/c.softCap)
				})
			}))
		}
		r.try(trials, slices.DeleteFunc(r.fewBatches(), func(b *device.Batch) bool { return len(b.Outputs) == maxSeqs }))
	})
}

// modulate takes the FFN's width for that of a layer's input. In the last layer, x has only the rows with an output.
func (s suite) modulate(t *testing.T) {
	s.each(t, onRanks(64), func(r *rig) {
		const layers = 3
		width := r.model.FFN
		all, norm := r.whole(layers*width), r.newNorm(rmsNorm, width, 1)
		projected, embedded := r.buffer(layout.PerToken, layout.Wide, all), r.buffer(layout.PerToken, layout.Wide, all)
		var p, e tensor
		trials := []trial{{
			set: func(batch *device.Batch) {
				p, e = r.normal(len(batch.Tokens), layers*width, 0.5, 3, dtype.Float32), r.normal(len(batch.Tokens), layers*width, 0, 1, dtype.Float32)
				r.write(projected, p)
				r.write(embedded, e)
			},
			check: func(batch *device.Batch) {
				r.check("Modulate, its projected input", batch, projected, p, 0)
				r.check("Modulate, its embedded input", batch, embedded, e, 0)
			},
		}}
		for layer, extent := range [layers]layout.Extent{layout.PerToken, layout.PerToken, layout.PerOutput} {
			x, span := r.buffer(extent, layout.Narrow, r.ffn()), layout.Span{Start: layer * width, Len: width}
			r.issue(func(rank int, ops device.Ops) {
				mine := r.plan.Shard(rank).Values(r.ffnAxis())
				ops.Modulate(x.on[rank], device.LayerInput{Projected: projected.on[rank], Embedded: embedded.on[rank], Layer: span, Cols: mine, Norm: norm.on(rank)})
			})
			gates := func(rows int) tensor { return r.normal(rows, width, 0, 1, r.dtype) }
			trials = append(trials, r.inPlace("Modulate", x, r.narrow(), gates, func(batch *device.Batch, x tensor) tensor {
				p, e := r.normalized(p.columns(all[0][span.Start:][:width]), norm), e.columns(all[0][span.Start:][:width])
				if extent == layout.PerOutput {
					p, e = outputRows(batch, p), outputRows(batch, e)
				}
				return compute(x.rows, width, func(i int, row []float32) {
					for j, v := range x.row(i) {
						row[j] = float32(float64(v) * (float64(p.row(i)[j]) + float64(e.row(i)[j])) / math.Sqrt2)
					}
				})
			}))
		}
		r.try(trials, r.fewBatches())
	})
}

// normalizeAcross has two KV heads, so that of three ranks, two hold the same keys.
func (s suite) normalizeAcross(t *testing.T) {
	s.each(t, onRanks(64), func(r *rig) {
		a := arch.Attention{Heads: 6, KVHeads: 2, HeadDim: 40}
		axes, x := [2]arch.Axis{a.QueryAxis(), a.KVAxis()}, r.buffer(layout.PerToken, layout.Narrow, r.qkv(a))
		sections := make([][2]device.Section, len(r.ranks))
		var weights [2]tensor
		for i, axis := range axes {
			weights[i] = r.normal(1, axis.Len(), 1, 0.2, r.dtype)
			parts := r.matrix(weights[i], layout.Vector, r.whole(1), r.deal(axis))
			for rank := range sections {
				shard := r.plan.Shard(rank)
				sections[rank][i] = device.Section{
					Cols:  layout.Span{Start: i * shard.Values(axes[0]).Len, Len: shard.Values(axis).Len},
					Norm:  device.Norm{Kind: arch.RMSNorm, Epsilon: rmsNorm.Epsilon, Weight: parts.on(rank)},
					Share: 1 / float32(axis.Len()*[2]int{1, shard.Holders(axes[1])}[i]),
				}
			}
		}
		r.issue(func(rank int, ops device.Ops) { ops.NormalizeAcross(x.on[rank], sections[rank]) })

		// Each head has a size of its own, so no rank's part tells it the whole. Some rows are so small that epsilon matters.
		input := func(rows int) tensor {
			x := r.normal(rows, qkvCols(a), 0, 1, dtype.Float32)
			for i, v := range x.data {
				x.data[i] = r.dtype.Round(v * float32(1+i/a.HeadDim%3) * []float32{1, 0.001, 200}[i/x.cols%3])
			}
			return x
		}
		r.try([]trial{r.inPlace("NormalizeAcross", x, r.narrow(), input, func(_ *device.Batch, x tensor) tensor {
			return compute(x.rows, x.cols, func(i int, row []float32) {
				copy(row, x.row(i))
				for _, weight := range weights {
					normalize(row[:weight.cols], row[:weight.cols], arch.RMSNorm, rmsNorm.Epsilon, weight, tensor{})
					row = row[weight.cols:]
				}
			})
		})}, r.fewBatches())
	})
}

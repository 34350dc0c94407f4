package devicetest

import (
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// rows tests the operations that treat a row at a time.
func (s suite) rows(t *testing.T) {
	s.each(t, []shape{
		{model: llama(sized(s, 96, 4096), 64, sized(s, 300, 2000)), ranks: 1},
		{model: llama(sized(s, 51, 1001), 64, 1003), ranks: 2},
		{model: opt(sized(s, 70, 770), 64, 101), ranks: 3},
		{model: opt(sized(s, 8, 9216), 64, 64), ranks: 1},
	}, testRows)
}

func testRows(r *rig) {
	const offset = 2
	hidden := r.model.Hidden
	all := r.whole(hidden)
	embedding := r.normal(r.model.Vocab, hidden, 0, 1, r.dtype)
	positions := r.normal(offset+r.plan.MaxModelLen, hidden, 0, 1, r.dtype)
	norm := r.newNorm(r.model.Norm, hidden, 1)

	embeddings := r.matrix(embedding, layout.Plain, r.vocabulary(), all)
	table := r.matrix(positions, layout.Plain, r.whole(positions.rows), all)
	embedded, placed := r.buffer(layout.PerToken, layout.Wide, all), r.buffer(layout.PerToken, layout.Wide, all)
	normalized, selected := r.buffer(layout.PerToken, layout.Wide, all), r.buffer(layout.PerOutput, layout.Wide, all)
	r.issue(func(rank int, ops device.Ops) {
		ops.Embed(embedded.on[rank], embeddings.on(rank), r.shares[rank], 1)
		ops.AddPositions(placed.on[rank], table.on(rank), offset)
		ops.Select(selected.on[rank], normalized.on[rank])
		ops.Normalize(normalized.on[rank], norm.on(rank))
	})
	r.ready()

	for _, batch := range r.batches() {
		batch.Tokens[0], batch.Tokens[len(batch.Tokens)-1] = 0, r.model.Vocab-1
		rows, x := len(batch.Tokens), r.residual(len(batch.Tokens))
		r.write(embedded, notNumbers(rows, hidden))
		r.write(placed, x)
		r.write(normalized, x)
		r.step(batch)

		var at []int
		for _, seq := range batch.Seqs {
			for i := range seq.Len {
				at = append(at, seq.Start+i)
			}
		}
		r.check("Embed", batch, embedded, compute(rows, hidden, func(i int, row []float32) {
			copy(row, embedding.row(batch.Tokens[i]))
		}), 0)
		r.check("AddPositions", batch, placed, compute(rows, hidden, func(i int, row []float32) {
			for j := range row {
				row[j] = x.row(i)[j] + positions.row(offset + at[i])[j]
			}
		}), 0)
		r.check("Select", batch, selected, outputRows(batch, x), 0)
		r.check("Normalize", batch, normalized, r.normalized(x, norm), wide)
	}
}

// residual gives rows that aren't centred, from so small that a norm's epsilon
// matters to so large that a float16 couldn't hold their squares.
func (r *rig) residual(rows int) tensor {
	x := r.normal(rows, r.model.Hidden, 0.5, 1, dtype.Float32)
	for i := range rows {
		scale := []float32{1, 0.003, 500}[r.random.IntN(3)]
		for j := range x.row(i) {
			x.row(i)[j] *= scale
		}
	}
	return x
}

// norm is a norm's weights, on the host and on the ranks. The zero value is none.
type norm struct {
	arch.Norm
	weight, bias    tensor
	weights, biases matrices
}

// newNorm gives a norm whose weights lie about a mean, once they have their offset.
func (r *rig) newNorm(spec arch.Norm, cols int, mean float64) (n norm) {
	if n.Norm = spec; spec.Kind == arch.NoNorm {
		return n
	}
	n.weight = r.normal(1, cols, mean-float64(spec.Offset), 0.2, r.dtype)
	if spec.Bias {
		n.bias = r.normal(1, cols, 0, 0.2, r.dtype)
	}
	n.weights, n.biases = r.vector(n.weight), r.vector(n.bias)
	return n
}

func (n norm) on(rank int) device.Norm {
	return device.Norm{Kind: n.Kind, Epsilon: n.Epsilon, Offset: n.Offset, Weight: n.weights.on(rank), Bias: n.biases.on(rank)}
}

func (r *rig) normalized(x tensor, n norm) tensor {
	if n.weights == nil {
		return x
	}
	weight := mapValues(n.weight, func(v float64) float64 { return v + float64(n.Offset) })
	return compute(x.rows, x.cols, func(i int, row []float32) {
		normalize(row, x.row(i), n.Kind, n.Epsilon, weight, n.bias)
	})
}

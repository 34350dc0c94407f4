package devicetest

import (
	"fmt"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// linear tests Project and Accumulate in each of the ways that a model uses them.
func (s suite) linear(t *testing.T) {
	shapes := []shape{
		{model: llama(sized(s, 64, 576), sized(s, 128, 1536), sized(s, 96, 4096)), ranks: 1},
		{model: llama(sized(s, 37, 1001), sized(s, 141, 1403), sized(s, 131, 3001)), ranks: 2},
		{model: opt(sized(s, 42, 328), sized(s, 50, 1000), sized(s, 70, 1002)), ranks: 3},
	}
	if s.large() && s.turn == 0 {
		shapes = append(shapes, shape{model: llama(4096, 14336, 1000), ranks: 1, tokens: maxSeqs})
	}
	s.each(t, shapes, testLinear)
}

// blocks tests the end of one block and the start of the next, which a device may do as one.
func (s suite) blocks(t *testing.T) {
	tokens, context := sized(s, 130, 4070), 4096
	s.each(t, []shape{
		{model: llama(sized(s, 70, 1100), sized(s, 90, 1200), 64), ranks: 1, tokens: tokens, context: context},
		{model: opt(sized(s, 42, 328), sized(s, 50, 200), 64), ranks: 1, tokens: tokens, context: context},
		{model: llama(sized(s, 64, 576), sized(s, 128, 700), 64), ranks: 2, tokens: tokens, context: context},
	}, testBlocks)
}

func testBlocks(r *rig) {
	m, most := r.model, r.plan.MaxTokens
	var trials []trial
	for _, p := range []projection{
		{name: "ffn", gated: m.Gated, activation: m.Activation},
		{name: "plain", biased: m.Norm.Bias},
	} {
		sum, accumulate := r.addTo(p.name, r.heads(m.Attention), m.Heads*m.HeadDim, r.residual(exampleRows), m.Norm.Bias)
		p.cols, p.outputs, p.normed, p.of = r.ffn(), m.FFN, true, sum
		trials = append(trials, accumulate, r.project(p))
	}
	r.try(trials, []*device.Batch{r.batch(3), r.batch(most / 10), r.batch(most)})
}

// trial is one operation under test: set gives it inputs, and check judges the step.
type trial struct{ set, check func(*device.Batch) }

func testLinear(r *rig) {
	m, biased := r.model, r.model.Hidden%64 != 0
	trials := []trial{
		r.project(projection{name: "qkv", cols: r.qkv(m.Attention), outputs: qkvCols(m.Attention), normed: true, biased: biased}),
		r.project(projection{name: "head", cols: r.vocabulary(), outputs: m.Vocab, normed: m.Gated, extent: layout.PerOutput, precision: layout.Wide}),
		r.project(projection{name: "ffn", cols: r.ffn(), outputs: m.FFN, normed: true, biased: biased, gated: m.Gated, activation: m.Activation}),
		r.accumulate("attention", r.heads(m.Attention), m.Heads*m.HeadDim, biased),
		r.accumulate("ffn", r.ffn(), m.FFN, !biased),
	}
	if biased { // The small and odd models try the rarer forms too.
		trials = append(trials,
			r.project(projection{name: "embedding", cols: r.whole(m.Hidden), outputs: m.Hidden, precision: layout.Wide}),
			r.project(projection{name: "GELU", cols: r.ffn(), outputs: m.FFN, biased: true, gated: m.Gated, activation: arch.GELU}),
			r.project(projection{name: "GELUTanh", cols: r.ffn(), outputs: m.FFN, normed: true, gated: m.Gated, activation: arch.GELUTanh}),
		)
	}
	r.try(trials, r.batches())
}

func (r *rig) try(trials []trial, batches []*device.Batch) {
	r.ready()
	for _, batch := range batches {
		for _, trial := range trials {
			trial.set(batch)
		}
		r.step(batch)
		for _, trial := range trials {
			trial.check(batch)
		}
	}
}

// examples is inputs with their right outputs. A batch takes a random run of
// them, over and over, so that the reference is computed only once.
type examples struct {
	x, want   tensor
	simulated tensor // The outputs if x is rounded to FP8, where it may be.
	first     int
}

// exampleRows is prime, so that no tile size sees the same rows in the same places.
const exampleRows = 23

// solve finds the outputs, given the input of the operation's product and each rank's columns of it.
func (e *examples) solve(r *rig, input tensor, cols spread, outputs func(input tensor) tensor) {
	if e.want = outputs(input); r.roundsInputs() {
		e.simulated = outputs(roundToFP8(input, cols))
	}
}

func (e *examples) rows(of tensor, n int) tensor {
	return compute(n, of.cols, func(i int, row []float32) { copy(row, of.row((e.first+i)%of.rows)) })
}

type projection struct {
	name                  string
	cols                  spread
	outputs               int
	normed, biased, gated bool
	activation            arch.Activation
	extent                layout.Extent
	precision             layout.Precision
	of                    *added // Its input, if that isn't given.
}

// added is a residual that the operation before has added to.
type added struct {
	*examples
	residual *buffer
}

func (r *rig) project(p projection) trial {
	hidden, rows, weightRows := r.model.Hidden, p.cols, p.outputs
	use, biasUse, tolerance := layout.Plain, layout.Vector, r.narrow()
	if p.gated { // Each factor's error is scaled by the other, which may be several times the typical.
		rows, weightRows, use, biasUse, tolerance = r.gateAndUp(), 2*p.outputs, layout.Gated, layout.GatedVector, 4*tolerance
	}
	var (
		norm norm
		bias tensor
		e    = examples{x: r.normal(exampleRows, hidden, 0, 1, dtype.Float32)}
	)
	if p.normed {
		norm, e.x = r.newNorm(r.model.Norm, hidden, 1), r.residual(exampleRows)
	}
	if p.of != nil {
		e.x = p.of.want
	}
	if p.biased {
		bias = r.normal(1, weightRows, 0, 0.5, r.dtype)
	}
	weight := r.newWeight(weightRows, hidden)
	e.solve(r, r.normalized(e.x, norm), r.whole(hidden), func(x tensor) tensor {
		sums := product(x, weight.tensor, bias)
		return compute(sums.rows, p.outputs, func(i int, row []float32) {
			for j := range row {
				if row[j] = float32(activate(p.activation, float64(sums.row(i)[j]))); p.gated {
					row[j] *= sums.row(i)[p.outputs+j]
				}
			}
		})
	})

	weights, biases := r.place(weight, use, rows, r.whole(hidden)), r.matrix(bias, biasUse, r.whole(1), rows)
	x, out := r.buffer(p.extent, layout.Wide, r.whole(hidden)), r.buffer(p.extent, p.precision, p.cols)
	if p.of != nil {
		x = p.of.residual
	}
	r.issue(func(rank int, ops device.Ops) {
		ops.Project(out.on[rank], x.on[rank], device.Projection{Norm: norm.on(rank), Weight: weights.on(rank), Bias: biases.on(rank), Activation: p.activation})
	})
	op := fmt.Sprintf("Project %s by [%d, %d]", p.name, weightRows, hidden)
	count := func(batch *device.Batch) int { return rowsOf(batch, p.extent) }
	return trial{
		set: func(batch *device.Batch) {
			if p.of != nil {
				e.first = p.of.first
			} else {
				e.first = r.random.IntN(exampleRows)
				r.write(x, e.rows(e.x, count(batch)))
			}
			r.write(out, notNumbers(count(batch), p.outputs))
		},
		check: func(batch *device.Batch) {
			r.checkProduct(op, batch, out, &e, count(batch), tolerance)
			if p.of == nil {
				r.check(op+", its input", batch, x, e.rows(e.x, count(batch)), 0)
			}
		},
	}
}

func (r *rig) accumulate(name string, cols spread, inputs int, biased bool) trial {
	_, t := r.addTo(name, cols, inputs, r.normal(exampleRows, r.model.Hidden, 0, 1, dtype.Float32), biased)
	return t
}

func (r *rig) addTo(name string, cols spread, inputs int, before tensor, biased bool) (*added, trial) {
	hidden := r.model.Hidden
	var bias tensor
	if biased {
		bias = r.normal(1, hidden, 0, 0.5, r.dtype)
	}
	weight := r.newWeight(hidden, inputs)
	e := examples{x: r.normal(exampleRows, inputs, 0, 1, r.dtype)}
	e.solve(r, e.x, cols, func(x tensor) tensor {
		sums := product(x, weight.tensor, bias)
		for i, v := range before.data {
			sums.data[i] += v
		}
		return sums
	})

	weights, biases := r.place(weight, layout.Plain, r.whole(hidden), cols), r.vector(bias)
	x, residual := r.buffer(layout.PerToken, layout.Narrow, cols), r.buffer(layout.PerToken, layout.Wide, r.whole(hidden))
	r.issue(func(rank int, ops device.Ops) {
		ops.Accumulate(residual.on[rank], x.on[rank], weights.on(rank), biases.on(rank), device.Addition{})
	})
	op := fmt.Sprintf("Accumulate %s by [%d, %d]", name, hidden, inputs)
	return &added{&e, residual}, trial{
		set: func(batch *device.Batch) {
			e.first = r.random.IntN(exampleRows)
			r.write(x, e.rows(e.x, len(batch.Tokens)))
			r.write(residual, e.rows(before, len(batch.Tokens)))
		},
		check: func(batch *device.Batch) {
			r.checkProduct(op, batch, residual, &e, len(batch.Tokens), r.narrow())
			r.checkAgreed(op, batch, residual)
		},
	}
}

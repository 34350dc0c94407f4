package devicetest

import (
	"cmp"
	"fmt"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

var (
	rmsNorm    = arch.Norm{Kind: arch.RMSNorm, Epsilon: 1e-5}
	offsetNorm = arch.Norm{Kind: arch.RMSNorm, Epsilon: 1e-6, Offset: 1}
)

// additionKind describes a device.Addition.
type additionKind struct {
	name          string
	replace       bool
	norm          arch.Norm
	scale, factor float32 // 0 for none.
}

var additionKinds = []additionKind{
	{name: "plain"},
	{name: "scale", scale: 0.22},
	{name: "norm", norm: rmsNorm},
	{name: "offset-norm", norm: offsetNorm},
	{name: "factor", factor: 0.7},
	{name: "replace", replace: true},
	{name: "replace-norm", replace: true, norm: rmsNorm},
	{name: "norm-scale-factor", norm: offsetNorm, scale: 1.5, factor: -0.6},
}

// addition is an additionKind with its weights.
type addition struct {
	additionKind
	norm    norm
	factors matrices
}

func (r *rig) newAddition(kind additionKind) addition {
	a := addition{additionKind: kind, norm: r.newNorm(kind.norm, r.model.Hidden, 1)}
	if kind.factor != 0 {
		a.factors = r.exact(tensor{1, 1, []float32{kind.factor}}, r.whole(1))
	}
	return a
}

func (a addition) on(rank int) device.Addition {
	return device.Addition{Replace: a.replace, Norm: a.norm.on(rank), Scale: a.scale, Factor: a.factors.on(rank)}
}

// residualFor gives examples of a residual to add to. One that is to be replaced holds no numbers.
func (r *rig) residualFor(a addition, deviation float64) tensor {
	if a.replace {
		return notNumbers(exampleRows, r.model.Hidden)
	}
	return r.normal(exampleRows, r.model.Hidden, 0, deviation, dtype.Float32)
}

// joined is what a residual becomes when y is added.
func (r *rig) joined(residual, y tensor, a addition) tensor {
	y = r.normalized(y, a.norm)
	return compute(y.rows, y.cols, func(i int, row []float32) {
		for j, v := range y.row(i) {
			sum := float64(cmp.Or(a.scale, 1)) * float64(v)
			if !a.replace {
				sum += float64(residual.row(i)[j])
			}
			row[j] = float32(sum * float64(cmp.Or(a.factor, 1)))
		}
	})
}

// additions tests Accumulate and Add with each kind of Addition, and before each kind of reader.
func (s suite) additions(t *testing.T) {
	for i, kind := range additionKinds {
		turn := i + s.turn
		c := shape{model: llama(sized(s, []int{64, 51}, []int{256, 331})[i/3%2], 200, 64), ranks: 1 + turn%3, tokens: fewBatchesTokens, adjust: roomFor(8 << 20)}
		t.Run(fmt.Sprintf("%s,ranks=%d", kind.name, c.ranks), func(t *testing.T) {
			r := s.newRig(t, c)
			a := r.newAddition(kind)
			var trials []trial
			for j, read := range readers {
				extent := layout.Extent((turn + j) % 2)
				summed, accumulate := r.accumulateWith(a, extent, j%2 == 0)
				trials = append(trials, accumulate, read(r, summed))
				added, add := r.addWith(a, extent)
				trials = append(trials, add, read(r, added))
			}
			r.try(trials, r.fewBatches())
		})
	}
}

func (r *rig) accumulateWith(a addition, extent layout.Extent, biased bool) (*buffer, trial) {
	m, all := r.model, r.whole(r.model.Hidden)
	var bias tensor
	if biased {
		bias = r.normal(1, m.Hidden, 0, 0.5, r.dtype)
	}
	weight, input := r.weights(m.Hidden, m.FFN), r.normal(exampleRows, m.FFN, 0, 2, r.dtype)
	weights, biases, x := r.matrix(weight, layout.Plain, all, r.ffn()), r.vector(bias), r.buffer(extent, layout.Narrow, r.ffn())
	residual := r.buffer(extent, layout.Wide, all)
	r.issue(func(rank int, ops device.Ops) {
		ops.Accumulate(residual.on[rank], x.on[rank], weights.on(rank), biases.on(rank), a.on(rank))
	})
	return residual, r.additionTrial("Accumulate", a, residual, x, input, product(input, weight, bias), r.narrow())
}

func (r *rig) addWith(a addition, extent layout.Extent) (*buffer, trial) {
	all, input := r.whole(r.model.Hidden), r.residual(exampleRows)
	residual, x := r.buffer(extent, layout.Wide, all), r.buffer(extent, layout.Wide, all)
	r.issue(func(rank int, ops device.Ops) { ops.Add(residual.on[rank], x.on[rank], a.on(rank)) })
	return residual, r.additionTrial("Add", a, residual, x, input, input, wide)
}

// additionTrial tests an operation that adds y to a residual, given that input in x.
func (r *rig) additionTrial(op string, a addition, residual, x *buffer, input, y tensor, tolerance float64) trial {
	before := r.residualFor(a, 1)
	e := examples{x: input, want: r.joined(before, y, a)}
	return trial{
		set: func(batch *device.Batch) {
			e.first = r.random.IntN(exampleRows)
			r.write(x, e.rows(e.x, rowsOf(batch, x.extent)))
			r.write(residual, e.rows(before, rowsOf(batch, x.extent)))
		},
		check: func(batch *device.Batch) {
			r.check(op, batch, residual, e.rows(e.want, rowsOf(batch, x.extent)), tolerance)
			r.check(op+", its input", batch, x, e.rows(e.x, rowsOf(batch, x.extent)), 0)
			r.checkAgreed(op, batch, residual)
		},
	}
}

// readers each issue an operation that reads a residual. A device may put off an addition, to do it
// as a part of the next operation. So each requires that it saw what the residual holds after the step.
var readers = []func(r *rig, residual *buffer) trial{
	func(r *rig, residual *buffer) trial { return r.readByProject(residual, rmsNorm) },
	func(r *rig, residual *buffer) trial { return r.readByProject(residual, offsetNorm) },
	func(r *rig, residual *buffer) trial { return r.readByProject(residual, arch.Norm{}) },
	(*rig).readByAdd,
	(*rig).readBySelect,
}

func (r *rig) readByProject(residual *buffer, spec arch.Norm) trial {
	const outputs = 24
	norm, weight, cols := r.newNorm(spec, r.model.Hidden, 1), r.weights(outputs, r.model.Hidden), r.whole(outputs)
	weights, out := r.matrix(weight, layout.Plain, cols, r.whole(weight.cols)), r.buffer(residual.extent, layout.Narrow, cols)
	r.issue(func(rank int, ops device.Ops) {
		ops.Project(out.on[rank], residual.on[rank], device.Projection{Norm: norm.on(rank), Weight: weights.on(rank)})
	})
	return r.readerTrial("Project", out, residual, r.narrow(), func(_ *device.Batch, x tensor) tensor {
		return product(r.normalized(x, norm), weight, tensor{})
	})
}

func (r *rig) readByAdd(residual *buffer) trial {
	a, out := r.newAddition(additionKind{replace: true, norm: rmsNorm}), r.buffer(residual.extent, layout.Wide, residual.cols)
	r.issue(func(rank int, ops device.Ops) { ops.Add(out.on[rank], residual.on[rank], a.on(rank)) })
	return r.readerTrial("Add", out, residual, wide, func(_ *device.Batch, x tensor) tensor { return r.normalized(x, a.norm) })
}

// readBySelect leaves a residual that has no row for each token to the end of the step.
func (r *rig) readBySelect(residual *buffer) trial {
	if residual.extent != layout.PerToken {
		return trial{func(*device.Batch) {}, func(*device.Batch) {}}
	}
	out := r.buffer(layout.PerOutput, layout.Wide, residual.cols)
	r.issue(func(rank int, ops device.Ops) { ops.Select(out.on[rank], residual.on[rank]) })
	return r.readerTrial("Select", out, residual, 0, outputRows)
}

// outputRows gives the rows of x that a batch's outputs name.
func outputRows(batch *device.Batch, x tensor) tensor {
	return compute(len(batch.Outputs), x.cols, func(i int, row []float32) { copy(row, x.row(batch.Outputs[i].Row)) })
}

func (r *rig) readerTrial(op string, out, residual *buffer, tolerance float64, want func(*device.Batch, tensor) tensor) trial {
	return trial{
		set: func(batch *device.Batch) { r.write(out, notNumbers(rowsOf(batch, out.extent), len(out.cols[0]))) },
		check: func(batch *device.Batch) {
			r.check(op+" after an addition", batch, out, want(batch, r.read(residual, 0, rowsOf(batch, residual.extent))), tolerance)
		},
	}
}

package cpu

import (
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
	"github.com/hotseat/hotseat/internal/hf/arch"
)

const (
	// weightsAhead is how far ahead of a product its weights are fetched: about
	// what one core can read in the time that memory takes to answer.
	weightsAhead = 4 << 10

	// bandRows is the most rows in a task: enough to make fetching a panel a small
	// part of its work, and few enough to stay in a core's second-level cache.
	bandRows = 132
)

var (
	noBias [kernel.Width]float32
	oneRun = []int{0}
)

func (r *rank) Project(out, x device.Buffer, p device.Projection) {
	dst, src := out.(*buffer), x.(*buffer)
	l := r.newLinear(dst, src, p.Weight.(*matrix))
	l.norm = r.newNorm(p.Norm, src.cols)
	l.bias = r.vectorData(p.Bias, l.weight.rows)
	l.out = dst.data
	switch p.Activation {
	case arch.SiLU:
		l.activate = r.kernels.SiLU
	case arch.ReLU:
		l.activate = r.kernels.ReLU
	case arch.GELU:
		l.activate = r.kernels.GELU
	case arch.GELUTanh:
		l.activate = r.kernels.GELUTanh
	}
}

func (r *rank) Accumulate(residual, x device.Buffer, weight, bias device.Matrix, _ device.Addition) {
	dst := residual.(*buffer)
	r.newLinear(dst, x.(*buffer), weight.(*matrix)).out = r.partial
	once := r.vectorData(bias, dst.cols)
	r.recordSum(dst, func(row, sum []float32) {
		if once != nil {
			r.kernels.Add(sum, once)
		}
		r.kernels.Add(row, sum)
	})
}

// linear is a product by a weight, in two phases. The first normalizes the rows
// and stages them in the type that the kernel takes. In the second, a task is a
// band of rows by kernel.Width columns of the output.
type linear struct {
	rank   *rank
	x      *buffer
	weight *matrix

	multiplier kernel.Multiplier

	// Each may be nil.
	norm     *norm
	bias     []float32
	activate func(x []float32)

	out       []float32
	outStride int
	stride    int // Of the staged rows, in bytes.
}

// newLinear records a product whose output has the shape of dst.
func (r *rank) newLinear(dst, x *buffer, weight *matrix) *linear {
	outputs := weight.rows
	if weight.gated {
		outputs /= 2
	}
	r.require(weight.cols == x.cols && outputs == dst.cols && x.extent == dst.extent,
		"a [%d, %d] weight from %d columns to %d", weight.rows, weight.cols, x.cols, dst.cols)

	l := &linear{rank: r, x: x, weight: weight, outStride: dst.stride, multiplier: r.kernels.Multiplier(weight.dtype)}
	if weight.format.Quantized() {
		var ok bool
		l.multiplier, ok = r.kernels.QuantizedMultiplier(weight.format, weight.dtype)
		r.require(ok && weight.cols%arch.PackedRun == 0, "no kernel multiplies by %d columns of %v", weight.cols, weight.format)
	}
	l.stride = r.rules.StagedStride(x.cols, l.multiplier.Operand.Size())
	r.require(r.plan.Batch().Rows(x.extent)*l.stride <= len(r.staged), "a product of %d columns, more than the plan's widths", x.cols)
	r.widest = max(r.widest, x.cols)
	r.record(r.eachRow(x.extent, l.stage), phase{tasks: l.tasks, do: l.multiply})
	return l
}

func (l *linear) stage(w *worker, i int) {
	r, x := l.rank, l.x.row(i)
	if l.norm != nil {
		l.norm.apply(w.row[:len(x)], x)
		x = w.row[:len(x)]
	}
	r.kernels.Stage(r.staged[i*l.stride:][:l.stride], x, &l.multiplier)
}

func (l *linear) tasks() int {
	return divideUp(l.rank.step.count(l.x.extent), bandRows) * (l.outStride / kernel.Width)
}

func (l *linear) multiply(w *worker, task int) {
	columns, all := l.outStride/kernel.Width, l.rank.step.count(l.x.extent)
	band, bands, column := task/columns, divideUp(all, bandRows), task%columns
	first := band * all / bands
	rows := (band+1)*all/bands - first
	out := l.out[first*l.outStride+column*kernel.Width:]
	if l.activate == nil && !l.weight.gated {
		l.product(w, out, l.outStride, column, first, rows)
		return
	}
	result := l.activated(w, column, first, rows)
	for i := range rows {
		copy(out[i*l.outStride:][:kernel.Width], result[i*kernel.Width:])
	}
}

// activated gives a task's output, [rows, kernel.Width], in the worker's memory.
func (l *linear) activated(w *worker, column, first, rows int) []float32 {
	result, panel := w.gate[:rows*kernel.Width], column
	if l.weight.gated {
		panel *= 2
	}
	l.product(w, result, kernel.Width, panel, first, rows)
	if l.activate != nil {
		l.activate(result)
	}
	if l.weight.gated {
		l.product(w, w.up, kernel.Width, panel+1, first, rows)
		l.rank.kernels.Multiply(result, result, w.up, 1)
	}
	return result
}

// product multiplies staged rows by one panel.
func (l *linear) product(w *worker, out []float32, outStride, panel, first, rows int) {
	planes := &l.weight.planes
	w.product = kernel.Product{
		Out: out, OutStride: outStride, Bias: &noBias,
		X: l.rank.staged[first*l.stride:], XStride: l.stride,
		W: planes[arch.ValuePlane].panel(panel), Runs: oneRun, Lines: l.weight.lines,
		Step: panelStep, Second: kernel.LineBytes, Ahead: weightsAhead, Room: &w.widenedWeights,
		Scales: planes[arch.ScalePlane].panel(panel), Zeros: planes[arch.ZeroPlane].panel(panel), RowScales: planes[arch.RowScalePlane].panel(panel),
	}
	if l.bias != nil {
		w.product.Bias = (*[kernel.Width]float32)(l.bias[panel*kernel.Width:])
	}
	l.multiplier.Multiply(&w.product, rows)
}

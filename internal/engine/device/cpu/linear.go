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
	r.project(out.(*buffer), x.(*buffer), p)
}

func (r *rank) Accumulate(residual, x device.Buffer, weight, bias device.Matrix, a device.Addition) {
	dst := residual.(*buffer)
	r.project(r.termOf(dst), x.(*buffer), device.Projection{Weight: weight})
	once, add := r.vectorData(bias, dst.cols), r.newAddition(a, dst.cols)
	r.recordSum(dst, func(row, sum []float32) {
		if once != nil {
			r.kernels.Add(sum, once)
		}
		add(row, sum)
	})
}

// termOf gives the rank's partial as a buffer of the shape of dst.
func (r *rank) termOf(dst *buffer) *buffer {
	return &buffer{extent: dst.extent, cols: dst.cols, stride: dst.stride, data: r.partial}
}

// project records a product in two phases. The first normalizes the rows and stages them in the type
// that the kernel takes. In the second, a task is a band of rows by kernel.Width columns of the output.
// An adapted weight has one more between them.
func (r *rank) project(dst, x *buffer, p device.Projection) *linear {
	l, norm := r.newLinear(p.Weight, p.Bias, p.Activation), r.newNorm(p.Norm, x.cols)
	r.require(l.weight.cols == x.cols && l.outputs == dst.cols && x.extent == dst.extent,
		"a [%d, %d] weight from %d columns to %d", l.weight.rows, l.weight.cols, x.cols, dst.cols)
	l.in, l.inStride = r.staged, r.rules.StagedStride(x.cols, l.multiplier.Operand.Size())
	l.out, l.outStride = dst.data, dst.stride
	r.require(r.plan.Batch().Rows(x.extent)*l.inStride <= len(r.staged), "a product of %d columns, more than the plan's widths", x.cols)
	r.widest = max(r.widest, x.cols)

	r.record(r.eachRow(x.extent, func(w *worker, i int) { l.stage(i, norm.of(w, x.row(i))) }))
	if l.weight.lora != nil {
		l.adaptation = r.newAdaptation(l.weight.lora, x.extent)
		r.record(l.adaptation.shrink())
	}
	r.record(phase{
		tasks: func() int { return divideUp(r.step.count(x.extent), bandRows) * l.columns() },
		do: func(w *worker, task int) {
			l.multiply(w, band{rows: r.step.count(x.extent)}.cut(task/l.columns()), task%l.columns())
		},
	})
	return l
}

// linear is a product by a weight, or by any of a stack of them, with its bias and its activation.
type linear struct {
	kernels    *kernel.Set
	weight     *matrix
	multiplier kernel.Multiplier
	outputs    int
	adaptation *adaptation // May be nil.

	bias     *vector // May be nil, and so may activate.
	activate func(x []float32)
	clamp    arch.Clamp // Unless it is zero, it replaces activate.

	in        []byte // The staged rows.
	inStride  int    // In bytes.
	out       []float32
	outStride int
}

// band is consecutive rows that are multiplied by one matrix.
type band struct {
	index       int // In the stack.
	first, rows int
}

// cut gives the ith of the fewest bands, of nearly equal size, that cover b with at most bandRows each.
func (b band) cut(i int) band {
	bands := divideUp(b.rows, bandRows)
	start, end := i*b.rows/bands, (i+1)*b.rows/bands
	return band{b.index, b.first + start, end - start}
}

// newLinear leaves the input and the output for its caller to set.
func (r *rank) newLinear(weight, bias device.Matrix, activation arch.Activation) *linear {
	m := weight.(*matrix)
	l := &linear{kernels: r.kernels, weight: m, multiplier: r.kernels.Multiplier(m.dtype), outputs: m.rows}
	if m.gated {
		l.outputs /= 2
	}
	if m.format.Quantized() {
		var ok bool
		l.multiplier, ok = r.kernels.QuantizedMultiplier(m.format, m.dtype)
		r.require(ok && m.cols%arch.PackedRun == 0, "no kernel multiplies by %d columns of %v", m.cols, m.format)
	}
	if bias != nil {
		l.bias = bias.(*vector)
		r.require(l.bias.cols == m.rows && l.bias.copies == m.copies, "%d biases of %d values for %d matrices of %d rows", l.bias.copies, l.bias.cols, m.copies, m.rows)
	}
	switch activation {
	case arch.SiLU:
		l.activate = r.kernels.SiLU
	case arch.ReLU:
		l.activate = r.kernels.ReLU
	case arch.GELU:
		l.activate = r.kernels.GELU
	case arch.GELUTanh:
		l.activate = r.kernels.GELUTanh
	}
	return l
}

// columns is how many tasks a band makes.
func (l *linear) columns() int { return divideUp(l.outputs, kernel.Width) }

func (l *linear) staged(row int) []byte { return l.in[row*l.inStride:][:l.inStride] }

func (l *linear) stage(row int, x []float32) {
	if l.adaptation != nil {
		l.adaptation.stage(row, x)
	}
	l.kernels.Stage(l.staged(row), x, &l.multiplier)
}

func (l *linear) output(row int) []float32 { return l.out[row*l.outStride:][:l.outputs] }

// multiply does one task.
func (l *linear) multiply(w *worker, b band, column int) {
	out := l.out[b.first*l.outStride+column*kernel.Width:]
	if l.activate == nil && !l.weight.gated {
		l.product(w, out, l.outStride, b, column)
		return
	}
	result := l.activated(w, b, column)
	for i := range b.rows {
		copy(out[i*l.outStride:][:kernel.Width], result[i*kernel.Width:])
	}
}

// activated gives a task's output, [rows, kernel.Width], in the worker's memory.
func (l *linear) activated(w *worker, b band, column int) []float32 {
	result := w.gate[:b.rows*kernel.Width]
	if l.weight.gated {
		l.product(w, result, kernel.Width, b, 2*column)
		l.product(w, w.up, kernel.Width, b, 2*column+1)
	} else {
		l.product(w, result, kernel.Width, b, column)
	}
	switch limit := l.clamp.Limit; {
	case l.clamp != arch.Clamp{}:
		for i, gate := range result {
			result[i], w.up[i] = min(gate, limit), min(max(w.up[i], -limit), limit)+1
		}
		l.kernels.Swish(result, l.clamp.Alpha)
	case l.activate != nil:
		l.activate(result)
	}
	if l.weight.gated {
		l.kernels.Multiply(result, result, w.up, 1)
	}
	return result
}

// product multiplies a band of staged rows by one panel.
func (l *linear) product(w *worker, out []float32, outStride int, b band, panel int) {
	of := func(p arch.Plane) []byte { return l.weight.planes[p].panel(b.index, panel) }
	w.product = kernel.Product{
		Out: out, OutStride: outStride, Bias: &noBias,
		X: l.in[b.first*l.inStride:], XStride: l.inStride,
		W: of(arch.ValuePlane), Runs: oneRun, Lines: l.weight.lines,
		Step: panelStep, Second: kernel.LineBytes, Ahead: weightsAhead, Room: &w.widenedWeights,
		Scales: of(arch.ScalePlane), Zeros: of(arch.ZeroPlane), RowScales: of(arch.RowScalePlane),
	}
	if l.bias != nil {
		w.product.Bias = (*[kernel.Width]float32)(l.bias.at(b.index)[panel*kernel.Width:])
	}
	if l.multiplier.Multiply(&w.product, b.rows); l.adaptation != nil {
		l.adaptation.expand(w, out, outStride, b, panel)
	}
}

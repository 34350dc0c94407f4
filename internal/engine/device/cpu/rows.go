package cpu

import (
	"math"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

func (r *rank) Embed(out device.Buffer, table device.Matrix, tokens layout.Span, _ float32) {
	dst, m := out.(*buffer), table.(*matrix)
	r.require(!m.format.Quantized(), "Embed: a quantized table")
	r.require(m.cols == dst.cols && m.rows >= tokens.Len, "Embed: a [%d, %d] table for %d tokens and %d columns", m.rows, m.cols, tokens.Len, dst.cols)
	r.record(r.eachRow(layout.PerToken, func(_ *worker, i int) {
		token, term := r.step.Tokens[i], r.partial[i*dst.stride:][:dst.cols]
		if token == device.Pending {
			token = r.slots.last[r.step.rows[i].seq.Slot]
		}
		if token -= tokens.Start; 0 <= token && token < tokens.Len {
			m.read(term, token)
		} else {
			clear(term)
		}
	}))
	r.recordSum(dst, func(row, sum []float32) { copy(row, sum) })
}

// recordSum adds up every rank's partial, which has the shape of dst, and gives
// use each row of the sum beside that of dst.
func (r *rank) recordSum(dst *buffer, use func(row, sum []float32)) {
	r.require(len(dst.data) <= len(r.partial), "a sum of %d columns, more than the plan's widths", dst.cols)
	r.widest = max(r.widest, dst.cols)
	p := r.eachRow(dst.extent, func(w *worker, i int) {
		sum := w.row[:dst.cols]
		copy(sum, r.parts[0][i*dst.stride:])
		for _, part := range r.parts[1:] {
			r.kernels.Add(sum, part[i*dst.stride:])
		}
		use(dst.row(i), sum)
	})
	p.share = func() []float32 { return r.partial[:r.step.count(dst.extent)*dst.stride] }
	r.record(p)
}

func (r *rank) AddPositions(x device.Buffer, table device.Matrix, offset int) {
	dst, m := x.(*buffer), table.(*matrix)
	r.require(!m.format.Quantized(), "AddPositions: a quantized table")
	r.require(m.cols == dst.cols && m.rows >= offset+r.plan.MaxModelLen,
		"AddPositions: a [%d, %d] table for %d positions and %d columns", m.rows, m.cols, offset+r.plan.MaxModelLen, dst.cols)
	r.widest = max(r.widest, dst.cols)
	r.record(r.eachRow(layout.PerToken, func(w *worker, i int) {
		m.read(w.row, r.step.rows[i].position+offset)
		r.kernels.Add(dst.row(i), w.row)
	}))
}

func (r *rank) Select(out, x device.Buffer) {
	dst, src := out.(*buffer), x.(*buffer)
	r.require(dst.cols == src.cols, "Select: from %d columns to %d", src.cols, dst.cols)
	r.record(r.eachRow(layout.PerOutput, func(_ *worker, i int) {
		copy(dst.row(i), src.row(r.step.Outputs[i].Row))
	}))
}

func (r *rank) Normalize(x device.Buffer, weights device.Norm) {
	dst := x.(*buffer)
	n := r.newNorm(weights, dst.cols)
	r.record(r.eachRow(dst.extent, func(_ *worker, i int) { n.apply(dst.row(i), dst.row(i)) }))
}

// norm is a device.Norm that is ready to apply.
type norm struct {
	kernels      *kernel.Set
	kind         arch.NormKind
	epsilon      float32
	weight, bias []float32
}

// newNorm gives nil if there is no weight.
func (r *rank) newNorm(n device.Norm, cols int) *norm {
	if n.Weight == nil {
		return nil
	}
	return &norm{r.kernels, n.Kind, n.Epsilon, r.vectorData(n.Weight, cols), r.vectorData(n.Bias, cols)}
}

// vectorData gives the data of a vector, or nil if there is none.
func (r *rank) vectorData(handle device.Matrix, cols int) []float32 {
	if handle == nil {
		return nil
	}
	v := handle.(*vector)
	r.require(v.cols == cols, "a vector of %d values for %d columns", v.cols, cols)
	return v.data
}

// apply sets out, which may be x, to the norm of x.
func (n *norm) apply(out, x []float32) {
	k, size := n.kernels, float32(len(x))
	if n.kind == arch.LayerNorm {
		k.Shift(out, x, -k.SumAbove(x, minusInfinity)/size)
		x = out
	}
	k.Multiply(out, x, n.weight, float32(1/math.Sqrt(float64(k.Squares(x)/size+n.epsilon))))
	if n.bias != nil {
		k.Add(out, n.bias)
	}
}

var minusInfinity = float32(math.Inf(-1))

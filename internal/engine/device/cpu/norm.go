package cpu

import (
	"math"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
	"github.com/hotseat/hotseat/internal/hf/arch"
)

func (r *rank) Normalize(x device.Buffer, weights device.Norm) {
	dst := x.(*buffer)
	n := r.newNorm(weights, dst.cols)
	r.record(r.eachRow(dst.extent, func(_ *worker, i int) { n.apply(dst.row(i), dst.row(i)) }))
}

// NormalizeAcross exchanges two numbers for each row: the rank's terms of the sections' mean squares.
func (r *rank) NormalizeAcross(x device.Buffer, sections [2]device.Section) {
	dst, n := x.(*buffer), len(sections)
	var norms []*norm
	for _, s := range sections {
		r.require(s.Cols.Start+s.Cols.Len <= dst.cols, "NormalizeAcross: columns %v of %d", s.Cols, dst.cols)
		norms = append(norms, r.newNorm(s.Norm, s.Cols.Len))
	}
	measure := r.eachRow(dst.extent, func(_ *worker, i int) {
		for j, s := range sections {
			r.partial[i*n+j] = s.Share * r.kernels.Squares(dst.row(i)[s.Cols.Start:][:s.Cols.Len])
		}
	})
	divide := r.eachRow(dst.extent, func(_ *worker, i int) {
		for j, s := range sections {
			var meanSquare float32
			for _, part := range r.parts {
				meanSquare += part[i*n+j]
			}
			values := dst.row(i)[s.Cols.Start:][:s.Cols.Len]
			norms[j].divide(values, values, meanSquare)
		}
	})
	divide.share = func() []float32 { return r.partial[:r.step.count(dst.extent)*n] }
	r.record(measure, divide)
}

// norm is a device.Norm that is ready to apply.
type norm struct {
	kernels      *kernel.Set
	kind         arch.NormKind
	epsilon      float32
	weight, bias []float32
}

// newNorm gives nil if there is no weight. It adds the offset to the weights themselves, once, so that no step has to.
func (r *rank) newNorm(n device.Norm, cols int) *norm {
	if n.Weight == nil {
		return nil
	}
	v := n.Weight.(*vector)
	if v.offset == 0 && n.Offset != 0 {
		r.kernels.Shift(v.data, v.data, n.Offset)
		v.offset = n.Offset
	}
	r.require(v.offset == n.Offset, "a norm's weights with offsets of both %g and %g", v.offset, n.Offset)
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

// of gives the norm of x in the worker's memory, or x itself if n is nil.
func (n *norm) of(w *worker, x []float32) []float32 {
	if n == nil {
		return x
	}
	n.apply(w.row[:len(x)], x)
	return w.row[:len(x)]
}

// apply sets out, which may be x, to the norm of x.
func (n *norm) apply(out, x []float32) {
	k, size := n.kernels, float32(len(x))
	if n.kind == arch.LayerNorm {
		k.Shift(out, x, -k.SumAbove(x, minusInfinity)/size)
		x = out
	}
	if n.divide(out, x, k.Squares(x)/size); n.bias != nil {
		k.Add(out, n.bias)
	}
}

// divide sets out to x times the weights, over the root of a mean square.
func (n *norm) divide(out, x []float32, meanSquare float32) {
	n.kernels.Multiply(out, x, n.weight, float32(1/math.Sqrt(float64(meanSquare+n.epsilon))))
}

var minusInfinity = float32(math.Inf(-1))

package cpu

import (
	"cmp"
	"math"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
)

func (r *rank) Embed(out device.Buffer, table device.Matrix, tokens layout.Span, scale float32) {
	dst, m := out.(*buffer), table.(*matrix)
	r.require(!m.format.Quantized(), "Embed: a quantized table")
	r.require(m.cols == dst.cols && m.rows >= tokens.Len, "Embed: a [%d, %d] table for %d tokens and %d columns", m.rows, m.cols, tokens.Len, dst.cols)
	r.require(m.lora == nil || m.lora.Table, "Embed: the slots of a linear layer")
	r.record(r.eachRow(layout.PerToken, func(w *worker, i int) {
		token, term := r.token(i), r.partial[i*dst.stride:][:dst.cols]
		if token -= tokens.Start; 0 <= token && token < tokens.Len {
			m.read(term, token)
			if adapter := r.step.rows[i].seq.Adapter; m.lora != nil && m.lora.changedBy(adapter) {
				r.addToEmbedding(w, term, m.lora, adapter, token)
			}
		} else {
			clear(term)
		}
	}))
	r.recordSum(dst, func(row, sum []float32) {
		copy(row, sum)
		r.kernels.Scale(row, scale)
	})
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

func (r *rank) Add(residual, x device.Buffer, a device.Addition) {
	dst, src := residual.(*buffer), x.(*buffer)
	r.require(dst.cols == src.cols && dst.extent == src.extent, "Add: from %d columns to %d", src.cols, dst.cols)
	r.widest = max(r.widest, dst.cols)
	add := r.newAddition(a, dst.cols)
	r.record(r.eachRow(dst.extent, func(w *worker, i int) { add(dst.row(i), w.row[:copy(w.row, src.row(i))]) }))
}

// newAddition gives a function that joins a row of a block's output, which it may overwrite, to the residual's.
func (r *rank) newAddition(a device.Addition, cols int) func(residual, y []float32) {
	norm, scale, factor := r.newNorm(a.Norm, cols), cmp.Or(a.Scale, 1), float32(1)
	if a.Factor != nil {
		factor = r.vectorData(a.Factor, 1)[0]
	}
	return func(residual, y []float32) {
		if norm != nil {
			norm.apply(y, y)
		}
		if a.Replace {
			clear(residual)
		}
		r.kernels.Mix(residual, y, factor, factor*scale)
	}
}

func (r *rank) Modulate(x device.Buffer, input device.LayerInput) {
	dst, projected, embedded := x.(*buffer), input.Projected.(*buffer), input.Embedded.(*buffer)
	layer, mine := input.Layer, input.Cols
	r.require(mine.Len == dst.cols && mine.Start+mine.Len <= layer.Len && layer.Start+layer.Len <= min(projected.cols, embedded.cols),
		"Modulate: columns %v of %v of %d, for %d", mine, layer, projected.cols, dst.cols)
	r.widest = max(r.widest, layer.Len)
	norm := r.newNorm(input.Norm, layer.Len)
	r.record(r.eachRow(dst.extent, func(w *worker, i int) {
		token, sum := i, w.row[:layer.Len]
		if dst.extent == layout.PerOutput {
			token = r.step.Outputs[i].Row
		}
		norm.apply(sum, projected.row(token)[layer.Start:][:layer.Len])
		r.kernels.Add(sum, embedded.row(token)[layer.Start:])
		r.kernels.Multiply(dst.row(i), dst.row(i), sum[mine.Start:], 1/math.Sqrt2)
	}))
}

// Rescale cuts rows into parts, so that all the threads share even one row of logits.
func (r *rank) Rescale(x device.Buffer, scale, softCap float32) {
	const partCols = 4096
	dst := x.(*buffer)
	parts := divideUp(dst.cols, partCols)
	r.widest = max(r.widest, partCols)
	r.record(phase{
		tasks: func() int { return r.step.count(dst.extent) * parts },
		do: func(w *worker, task int) {
			part := dst.row(task / parts)[task%parts*partCols:]
			part = part[:min(partCols, len(part))]
			if r.kernels.Scale(part, scale); softCap != 0 {
				r.kernels.SoftCap(part, w.row, softCap)
			}
		},
	})
}

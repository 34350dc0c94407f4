package cpu

import (
	"slices"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
	"github.com/hotseat/hotseat/internal/layout"
)

func (r *rank) AddTokenTypes(x device.Buffer, table device.Matrix) {
	dst, m := x.(*buffer), table.(*matrix)
	r.require(!m.format.Quantized() && m.cols == dst.cols, "AddTokenTypes: a table of %d columns of %v, for %d", m.cols, m.format, dst.cols)
	r.widest, r.tokenTypes = max(r.widest, dst.cols), m.rows
	r.record(r.eachRow(layout.PerToken, func(w *worker, i int) {
		m.read(w.row, r.step.TokenType(i))
		r.kernels.Add(dst.row(i), w.row)
	}))
}

// Average adds a sequence's rows in order, so its sum is the same bits however it was cut into chunks.
func (r *rank) Average(out, x device.Buffer) {
	dst, src, sums := out.(*buffer), x.(*buffer), kernel.View[float32](r.scratch[layout.Sums])
	r.require(dst.cols == src.cols && r.plan.MaxSeqs*src.stride <= len(sums), "Average: from %d columns to %d, with room for %d sums", src.cols, dst.cols, len(sums))
	sumOf := func(seq *device.Seq) []float32 { return sums[seq.Slot*src.stride:][:src.cols] }
	add := phase{
		tasks: func() int { return len(r.step.Seqs) },
		do: func(_ *worker, i int) {
			seq := &r.step.Seqs[i]
			if seq.Start == 0 {
				clear(sumOf(seq))
			}
			for row := range seq.Len {
				r.kernels.Add(sumOf(seq), src.row(r.step.firstRows[i]+row))
			}
		},
	}
	r.record(add, r.eachRow(layout.PerOutput, func(_ *worker, i int) {
		last := r.step.rows[r.step.Outputs[i].Row]
		copy(dst.row(i), sumOf(last.seq))
		r.kernels.Scale(dst.row(i), 1/float32(last.position+1))
	}))
}

func (r *rank) Emit(x device.Buffer) {
	src := x.(*buffer)
	r.require(src.extent == layout.PerOutput && src.cols == r.Plan.Widths.Pooled, "Emit: %d columns, where the plan has %d", src.cols, r.Plan.Widths.Pooled)
	r.record(r.firstRankOnly(r.eachRow(layout.PerOutput, func(_ *worker, i int) {
		result := &r.step.results[i]
		result.Vector = append(result.Vector[:0], src.row(i)...)
	})))
}

// hasTokenTypes reports whether the model's table has all of a batch's types.
func (g *group) hasTokenTypes(b *device.Batch) bool {
	return len(b.TokenTypes) == 0 || len(b.TokenTypes) == len(b.Tokens) && slices.Min(b.TokenTypes) >= 0 && slices.Max(b.TokenTypes) < g.tokenTypes
}

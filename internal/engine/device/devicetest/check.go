package devicetest

import (
	"fmt"
	"math"
	"slices"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
)

// A tolerance is a share of a value's magnitude plus its row's root mean square.
// The second term allows for a sum whose terms cancel.

// wide is the tolerance for float32 arithmetic, in sums of up to some thousands.
const wide = 1e-5

// narrow is the tolerance for a product of factors that were rounded to the dtype.
// One rounding's deviation is about 0.4 of the unit roundoff, so this is ten deviations.
func (r *rig) narrow() float64 {
	return map[dtype.Type]float64{dtype.BFloat16: 4 * 0x1p-8, dtype.Float16: 4 * 0x1p-11, dtype.Float32: wide}[r.dtype]
}

// maxReports bounds how often a case complains of one operation.
const maxReports = 4

func (r *rig) fail(op string, batch *device.Batch, format string, args ...any) {
	r.t.Helper()
	if r.failed[op]++; r.failed[op] <= maxReports {
		r.t.Errorf("%s, %s: %s", op, describe(batch), fmt.Sprintf(format, args...))
	}
}

func describe(batch *device.Batch) string {
	context := 0
	for _, seq := range batch.Seqs {
		context = max(context, seq.Start+seq.Len)
	}
	return fmt.Sprintf("%d tokens of %d sequences (the longest %d), %d outputs", len(batch.Tokens), len(batch.Seqs), context, len(batch.Outputs))
}

// check compares a buffer with want on every rank. A NaN in want is not compared.
func (r *rig) check(op string, batch *device.Batch, b *buffer, want tensor, tolerance float64) {
	r.t.Helper()
	for rank, cols := range b.cols {
		got := r.read(b, rank, want.rows)
		var (
			wrong, firstRow, lastRow int
			worst                    float64
			example                  string
		)
		for i := range want.rows {
			row := want.row(i)
			typical := math.Sqrt(dot(row, row) / float64(len(row)))
			for j, value := range got.row(i) {
				right := float64(row[cols[j]])
				off := math.Abs(float64(value)-right) / (typical + math.Abs(right))
				if math.IsNaN(right) || float64(value) == right || off <= tolerance {
					continue
				}
				if wrong++; wrong == 1 {
					firstRow = i
				}
				if lastRow = i; off > worst || math.IsNaN(off) && !math.IsNaN(worst) {
					worst, example = off, fmt.Sprintf("[%d, %d] is %g, want %g", i, j, value, right)
				}
			}
		}
		if wrong > 0 {
			r.fail(op, batch, "rank %d: %d of [%d, %d] values are wrong, in rows %d to %d; %s: off by %.2g where %.2g is allowed",
				rank, wrong, got.rows, got.cols, firstRow, lastRow, example, worst, tolerance)
		}
	}
}

// checkAgreed requires every rank to have the same bits in a buffer.
func (r *rig) checkAgreed(op string, batch *device.Batch, b *buffer) {
	r.t.Helper()
	first := r.read(b, 0, rowsOf(batch, b.extent))
	for rank := 1; rank < len(r.ranks); rank++ {
		if !sameBits(first.data, r.read(b, rank, first.rows).data) {
			r.fail(op, batch, "ranks 0 and %d have different bits", rank)
		}
	}
}

func sameBits(a, b []float32) bool {
	return slices.EqualFunc(a, b, func(a, b float32) bool { return math.Float32bits(a) == math.Float32bits(b) })
}

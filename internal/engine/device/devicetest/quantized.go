package devicetest

import (
	"math"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// quantizedFormats is every kind of format that a checkpoint reduces to.
var quantizedFormats = []struct {
	name string
	arch.Format
	fullSize bool // A GPU also tries it at the size of Llama-3-8B.
}{
	{"E4M3_row", arch.Format{Values: arch.E4M3, RowScales: true}, false},
	{"E4M3_row_inputs", arch.Format{Values: arch.E4M3, RowScales: true, FP8Inputs: true}, true},
	{"E4M3_g128", arch.Format{Values: arch.E4M3, Group: 128, Scales: arch.Float32}, false},
	{"E4M3_g128_inputs", arch.Format{Values: arch.E4M3, Group: 128, Scales: arch.Float32, FP8Inputs: true}, false},
	{"E4M3_g32", arch.Format{Values: arch.E4M3, Group: 32, Scales: arch.Float32}, false},
	{"E4M3_g32_inputs", arch.Format{Values: arch.E4M3, Group: 32, Scales: arch.Float32, FP8Inputs: true}, false},
	{"Uint4_row", arch.Format{Values: arch.Uint4, RowScales: true}, false},
	{"Uint4_g128", arch.Format{Values: arch.Uint4, Group: 128}, true},
	{"Uint4_g128_zeros", arch.Format{Values: arch.Uint4, Group: 128, Zeros: true}, false},
	{"Uint4_g64", arch.Format{Values: arch.Uint4, Group: 64}, false},
	{"Uint4_g64_zeros", arch.Format{Values: arch.Uint4, Group: 64, Zeros: true}, false},
	{"Uint4_g32", arch.Format{Values: arch.Uint4, Group: 32}, false},
	{"Uint4_g32_zeros", arch.Format{Values: arch.Uint4, Group: 32, Zeros: true}, false},
	{"Uint4_g16", arch.Format{Values: arch.Uint4, Group: 16}, false},
	{"Uint4_g16_zeros", arch.Format{Values: arch.Uint4, Group: 16, Zeros: true}, false},
	{"Uint8_row", arch.Format{Values: arch.Uint8, RowScales: true}, false},
	{"Uint8_g128_zeros", arch.Format{Values: arch.Uint8, Group: 128, Zeros: true}, false},
	{"E2M1_g32_E8M0", arch.Format{Values: arch.E2M1, Group: 32, Scales: arch.E8M0}, false},
	{"E2M1_g16_E4M3", arch.Format{Values: arch.E2M1, Group: 16, Scales: arch.E4M3, RowScales: true}, false},
}

// quantized tests Project and Accumulate with each format. To stay quick, a format has
// one shape in each dtype. Every shape but Llama's ends its rows with a short group.
func (s suite) quantized(t *testing.T) {
	for i, f := range quantizedFormats {
		turn := i + s.turn
		shapes := []shape{{model: llama(136, 296, 75), ranks: 1 + turn%3}}
		if s.large() {
			shapes = []shape{{model: llama(328, 424, 301), ranks: 2 + i/2%2}}
			if turn%2 == 0 {
				shapes = []shape{{model: llama(2184, 2312, 1001), ranks: 1}}
			}
			if f.fullSize && s.turn == 0 {
				shapes = append(shapes, shape{model: llama(4096, 14336, 1000), ranks: 1})
			}
		}
		for j := range shapes {
			shapes[j].model.Format, shapes[j].tokens, shapes[j].context = f.Format, sized(s, 0, 1100), sized(s, 0, 2048)
		}
		t.Run("quantized_"+f.name, func(t *testing.T) { s.each(t, shapes, testQuantized) })
	}
}

func testQuantized(r *rig) {
	m, small := r.model, r.model.Hidden < 1000
	trials := []trial{
		r.project(projection{name: "head", cols: r.vocabulary(), outputs: m.Vocab, normed: true, extent: layout.PerOutput, precision: layout.Wide}),
		r.project(projection{name: "qkv", cols: r.qkv(m.Attention), outputs: qkvCols(m.Attention), normed: true, biased: small}),
		r.project(projection{name: "ffn", cols: r.ffn(), outputs: m.FFN, normed: true, gated: true, activation: arch.SiLU}),
		r.accumulate("ffn", r.ffn(), m.FFN, small),
	}
	if small {
		trials = append(trials,
			r.project(projection{name: "ReLU", cols: r.ffn(), outputs: m.FFN, normed: true, biased: true, activation: arch.ReLU}),
			r.project(projection{name: "GELU", cols: r.ffn(), outputs: m.FFN, activation: arch.GELU}),
			r.project(projection{name: "GELUTanh", cols: r.ffn(), outputs: m.FFN, biased: true, gated: true, activation: arch.GELUTanh}),
		)
	}
	// The repeats at the end are for a device to replay.
	var batches []*device.Batch
	for _, tokens := range sized(r.suite, []int{1, 3, 19}, []int{1, 3, 8, 9, 16, 30, 64, 100, 129, 256, 300, 1100, 1, 1, 16, 16}) {
		lengths := slices.Repeat([]int{1}, min(tokens, maxSeqs))
		lengths[0] += tokens - len(lengths)
		batches = append(batches, r.batch(lengths...))
	}
	r.try(trials, batches)
}

// roundsInputs reports whether a device may round a product's input to FP8. In float32 it may not.
func (r *rig) roundsInputs() bool { return r.model.Format.FP8Inputs && r.dtype != dtype.Float32 }

// roundToFP8 rounds each rank's columns of each row to E4M3, scaled by the greatest of them.
func roundToFP8(x tensor, ranks spread) tensor {
	return compute(x.rows, x.cols, func(i int, row []float32) {
		for _, cols := range ranks {
			var scale float32
			for _, j := range cols {
				scale = max(scale, float32(math.Abs(float64(x.row(i)[j])))/dtype.MaxE4M3)
			}
			for _, j := range cols {
				row[j] = scale * dtype.FromE4M3(dtype.ToE4M3(x.row(i)[j]/scale))
			}
		}
	})
}

// checkProduct is check for the output of a product. If its input may have been rounded to FP8, each row's
// root mean square error may be twice that of the simulation, and the tolerance more.
func (r *rig) checkProduct(op string, batch *device.Batch, b *buffer, e *examples, rows int, tolerance float64) {
	r.t.Helper()
	want := e.rows(e.want, rows)
	if !r.roundsInputs() {
		r.check(op, batch, b, want, tolerance)
		return
	}
	got := newTensor(rows, want.cols)
	for rank, cols := range b.cols {
		part := r.read(b, rank, rows)
		parallel(rows, func(i int) {
			for j, col := range cols {
				got.row(i)[col] = part.row(i)[j]
			}
		})
	}
	var simulated [exampleRows]float64
	for i := range simulated {
		simulated[i] = relativeError(e.simulated.row(i), e.want.row(i))
	}
	for i := range rows {
		if off, most := relativeError(got.row(i), want.row(i)), 2*simulated[(e.first+i)%exampleRows]+tolerance; !(off <= most) {
			r.fail(op, batch, "row %d has a root mean square error of %.2g where %.2g is allowed", i, off, most)
		}
	}
	// One wrong value hardly moves that mean, so each is also held to ten of the simulation's deviations.
	r.check(op+", by value", batch, b, want, tolerance*(1+10*slices.Max(simulated[:])/r.narrow()))
}

// relativeError is the root mean square of the errors, as a share of want's.
func relativeError(got, want []float32) float64 {
	var squares float64
	for i, v := range got {
		squares += float64(v-want[i]) * float64(v-want[i])
	}
	return math.Sqrt(squares / dot(want, want))
}

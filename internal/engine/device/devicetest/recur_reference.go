package devicetest

import (
	"math"
	"slices"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

// deltaReference is a Delta layer, as the whole model has it.
type deltaReference struct {
	*arch.Delta
	taps, decayLog, decayBias tensor
	norm                      norm
}

// deltaState is what one layer remembers of a sequence.
type deltaState struct {
	inputs   [][]float32 // The latest tokens' rows of qkvz, oldest first.
	matrices []float64   // [ValueHeads, ValueDim, KeyDim]

	// For each value, the largest term of its output: what a token wrote and a later one erased is two terms that cancel.
	peaks []float64
}

func (d deltaReference) channels() int { return 2*d.KeyAxis().Len() + d.ValueAxis().Len() }

func (d deltaReference) zeroState() deltaState {
	values := d.ValueAxis().Len()
	return deltaState{slices.Repeat([][]float32{make([]float32, d.channels())}, d.Taps), make([]float64, values*d.KeyDim), make([]float64, values)}
}

func (s deltaState) clone() deltaState {
	return deltaState{slices.Clone(s.inputs), slices.Clone(s.matrices), slices.Clone(s.peaks)}
}

// apply takes a state through one token, and sets out to the token's output. sizes gets the size that each output
// would have if its terms didn't cancel. Rounding errors go by that, since the norm and the gate magnify them too.
func (d deltaReference) apply(out, sizes []float32, s *deltaState, qkvz, rates []float32) {
	s.inputs = append(s.inputs[1:], qkvz)
	x := make([]float64, d.channels())
	for channel := range x {
		for tap, input := range s.inputs {
			x[channel] += float64(input[channel]) * d.taps.at(channel*d.Taps+tap)
		}
		x[channel] = activate(arch.SiLU, x[channel])
	}
	queries, keys, values, gates := x, x[d.KeyAxis().Len():], x[2*d.KeyAxis().Len():], qkvz[len(x):]
	for head := range d.ValueHeads {
		at := head / (d.ValueHeads / d.KeyHeads) * d.KeyDim
		q, k := unitLength(queries[at:][:d.KeyDim]), unitLength(keys[at:][:d.KeyDim])
		write := 1 / (1 + math.Exp(-float64(rates[head])))
		decay := math.Exp(-math.Exp(d.decayLog.at(head)) * math.Log1p(math.Exp(float64(rates[d.ValueHeads+head])+d.decayBias.at(head))))
		first := head * d.ValueDim
		y, terms := out[first:][:d.ValueDim], sizes[first:][:d.ValueDim]
		for j := range y {
			column, recalled, read, squares := s.matrices[(first+j)*d.KeyDim:][:d.KeyDim], 0.0, 0.0, 0.0
			for i := range column {
				column[i] *= decay
				recalled += k[i] * column[i]
			}
			for i := range column {
				column[i] += k[i] * (values[first+j] - recalled) * write
				read, squares = read+q[i]*column[i], squares+column[i]*column[i]
			}
			read /= math.Sqrt(float64(d.KeyDim))
			// The last is what a query reads that has nothing to do with the keys.
			s.peaks[first+j] = max(decay*s.peaks[first+j], math.Abs(read), math.Sqrt(squares)/float64(d.KeyDim))
			y[j], terms[j] = float32(read), float32(s.peaks[first+j])
		}
		meanSquare, typical := dot(y, y)/float64(len(y)), math.Sqrt(dot(terms, terms)/float64(len(y)))
		for j := range y {
			gain := d.norm.weight.at(j) * activate(arch.SiLU, float64(gates[first+j])) / math.Sqrt(meanSquare+float64(d.norm.Epsilon))
			y[j], terms[j] = float32(gain*float64(y[j])), float32(math.Abs(gain)*(typical+float64(terms[j])))
		}
	}
}

func unitLength(x []float64) []float64 {
	squares := 1e-6
	for _, v := range x {
		squares += v * v
	}
	x = slices.Clone(x)
	for i := range x {
		x[i] /= math.Sqrt(squares)
	}
	return x
}

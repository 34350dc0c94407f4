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
}

func (d deltaReference) channels() int { return 2*d.KeyAxis().Len() + d.ValueAxis().Len() }

func (d deltaReference) zeroState() deltaState {
	return deltaState{slices.Repeat([][]float32{make([]float32, d.channels())}, d.Taps), make([]float64, d.ValueHeads*d.ValueDim*d.KeyDim)}
}

func (s deltaState) clone() deltaState {
	return deltaState{slices.Clone(s.inputs), slices.Clone(s.matrices)}
}

// apply takes a state through one token, and sets out to the token's output.
func (d deltaReference) apply(out []float32, s *deltaState, qkvz, rates []float32) {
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
		y := out[first:][:d.ValueDim]
		for j := range y {
			column, recalled, read := s.matrices[(first+j)*d.KeyDim:][:d.KeyDim], 0.0, 0.0
			for i := range column {
				column[i] *= decay
				recalled += k[i] * column[i]
			}
			for i := range column {
				column[i] += k[i] * (values[first+j] - recalled) * write
				read += q[i] * column[i]
			}
			y[j] = float32(read / math.Sqrt(float64(d.KeyDim)))
		}
		normalize(y, y, arch.RMSNorm, d.norm.Epsilon, d.norm.weight, tensor{})
		for j := range y {
			y[j] *= float32(activate(arch.SiLU, float64(gates[first+j])))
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

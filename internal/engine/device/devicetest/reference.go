package devicetest

import (
	"cmp"
	"math"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

// The references follow the definitions, in float64, and share no code with any device.

func dot(x, y []float32) (sum float64) {
	for i, v := range x {
		sum += float64(v) * float64(y[i])
	}
	return sum
}

// normalize sets out to the norm of x. bias may be empty.
func normalize(out, x []float32, kind arch.NormKind, epsilon float32, weight, bias tensor) {
	var mean, variance float64
	if kind == arch.LayerNorm {
		for _, v := range x {
			mean += float64(v) / float64(len(x))
		}
	}
	for _, v := range x {
		variance += (float64(v) - mean) * (float64(v) - mean) / float64(len(x))
	}
	for i, v := range x {
		out[i] = float32((float64(v)-mean)/math.Sqrt(variance+float64(epsilon))*float64(weight.data[i]) + bias.at(i))
	}
}

// at gives one of a vector's values, or 0 if it is empty.
func (x tensor) at(i int) float64 {
	if x.data == nil {
		return 0
	}
	return float64(x.data[i])
}

// product is x·weightᵀ + bias.
func product(x, weight, bias tensor) tensor {
	out := newTensor(x.rows, weight.rows)
	const band = 16 // Of the weight's rows, so that they stay in cache.
	parallel((weight.rows+band-1)/band, func(n int) {
		for i := range x.rows {
			for j := n * band; j < min((n+1)*band, weight.rows); j++ {
				out.row(i)[j] = float32(dot(x.row(i), weight.row(j)) + bias.at(j))
			}
		}
	})
	return out
}

func activate(activation arch.Activation, x float64) float64 {
	switch activation {
	case arch.SiLU:
		return x / (1 + math.Exp(-x))
	case arch.ReLU:
		return max(x, 0)
	case arch.GELU:
		return x / 2 * (1 + math.Erf(x/math.Sqrt2))
	case arch.GELUTanh:
		return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x)))
	}
	return x
}

func rotate(head []float32, rotary *arch.Rotary, long bool, position int) {
	frequencies := rotary.InvFreq
	if long {
		frequencies = rotary.LongInvFreq
	}
	for i, frequency := range frequencies {
		sin, cos := math.Sincos(float64(float32(position) * frequency))
		x, y, scale := float64(head[i]), float64(head[i+len(frequencies)]), float64(rotary.Scale)
		head[i], head[i+len(frequencies)] = float32(scale*(x*cos-y*sin)), float32(scale*(y*cos+x*sin))
	}
}

// attendTo sets out to one query's attention over the rows of past, in which its key and
// its value start at the given columns. sink is one more score, or -Inf.
func attendTo(out, query []float32, past [][]float32, key, value int, a *arch.Attention, sink float64) {
	scores, peak := make([]float64, len(past)), sink
	for i, row := range past {
		scores[i] = dot(query, row[key:]) * cmp.Or(float64(a.Scale), 1/math.Sqrt(float64(len(query))))
		if limit := float64(a.SoftCap); limit != 0 {
			scores[i] = limit * math.Tanh(scores[i]/limit)
		}
		peak = max(peak, scores[i])
	}
	sums, total := make([]float64, len(out)), math.Exp(sink-peak)
	for i, row := range past {
		weight := math.Exp(scores[i] - peak)
		total += weight
		for j, v := range row[value:][:len(sums)] {
			sums[j] += weight * float64(v)
		}
	}
	for j, sum := range sums {
		out[j] = float32(sum / total)
	}
}

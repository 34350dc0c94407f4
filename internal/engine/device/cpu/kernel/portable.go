package kernel

import (
	"math"

	"github.com/hotseat/hotseat/internal/dtype"
)

// portable is the kernels in plain Go: the reference for the others.
func portable() *Set {
	return &Set{
		Name: "portable",
		vectors: vectors{
			mix: mixGo, multiply: multiplyGo, shift: shiftGo, rotate: rotateGo,
			exp: expGo, swish: swishGo, gelu: geluGo, relu: reluGo,
			squares: squaresGo, maximum: maximumGo, sumAbove: sumAboveGo, countAbove: countAboveGo,
			toBFloat16: toBFloat16Go, toFloat16: toFloat16Go,
		},
		products: map[dtype.Type]Multiplier{
			dtype.Float32:  {Operand: dtype.Float32, tiles: []tile{productGo(1, addFloat32)}},
			dtype.Float16:  {Operand: dtype.Float32, tiles: []tile{productGo(2, addFloat16)}},
			dtype.BFloat16: {Operand: dtype.Float32, tiles: []tile{productGo(2, addBFloat16)}},
		},
		quantized: quantizedTilesGo(),
	}
}

// productGo makes a tile of one row, for lines that take so many inputs each.
func productGo(inputs int, add func(sums *[Lanes]float32, line []byte, x []float32)) tile {
	return func(p *Product, out []float32, operand []byte) {
		copy(out, p.Bias[:])
		x := View[float32](operand)
		for _, run := range p.Runs {
			for line := range p.Lines {
				at := run + line*p.Step
				add((*[Lanes]float32)(out), p.W[at:], x)
				add((*[Lanes]float32)(out[Lanes:]), p.W[at+p.Second:], x)
				x = x[inputs:]
			}
		}
	}
}

func addFloat32(sums *[Lanes]float32, line []byte, x []float32) {
	x0 := x[0]
	for lane, w := range (*[Lanes]float32)(View[float32](line)) {
		sums[lane] += w * x0
	}
}

func addFloat16(sums *[Lanes]float32, line []byte, x []float32) {
	w, x0, x1 := (*[2 * Lanes]uint16)(View[uint16](line)), x[0], x[1]
	for lane := range sums {
		sums[lane] = sums[lane] + dtype.FromFloat16(w[lane])*x0 + dtype.FromFloat16(w[Lanes+lane])*x1
	}
}

func addBFloat16(sums *[Lanes]float32, line []byte, x []float32) {
	x0, x1 := x[0], x[1]
	for lane, pair := range (*[Lanes]uint32)(View[uint32](line)) {
		sums[lane] = sums[lane] + dtype.FromBFloat16(uint16(pair))*x0 + dtype.FromBFloat16(uint16(pair>>16))*x1
	}
}

func mixGo(x, y []float32, a, b float32) {
	for i := range x {
		x[i] = a*x[i] + b*y[i]
	}
}

func multiplyGo(x, y, out []float32, a float32) {
	for i := range x {
		out[i] = a * x[i] * y[i]
	}
}

func shiftGo(x, out []float32, a float32) {
	for i := range x {
		out[i] = x[i] + a
	}
}

func rotateGo(x, y, cos, sin []float32) {
	for i := range x {
		x[i], y[i] = x[i]*cos[i]-y[i]*sin[i], y[i]*cos[i]+x[i]*sin[i]
	}
}

func expGo(x []float32, shift, scale float32) float32 {
	var sum float64
	for i := range x {
		x[i] = float32(math.Exp(float64((x[i] - shift) * scale)))
		sum += float64(x[i])
	}
	return float32(sum)
}

func swishGo(x []float32, a, b float32) {
	for i, v := range x {
		x[i] = v / float32(1+math.Exp(-float64(v*(a+b*v*v))))
	}
}

func geluGo(x []float32) {
	for i, v := range x {
		x[i] = v * float32(math.Erfc(-float64(v)/math.Sqrt2)/2)
	}
}

func reluGo(x []float32) {
	for i, v := range x {
		x[i] = max(v, 0)
	}
}

func squaresGo(x []float32) float32 {
	var sum float64
	for _, v := range x {
		sum += float64(v) * float64(v)
	}
	return float32(sum)
}

func maximumGo(x []float32) float32 {
	greatest := float32(math.Inf(-1))
	for _, v := range x {
		if v > greatest {
			greatest = v
		}
	}
	return greatest
}

func sumAboveGo(x []float32, threshold float32) float32 {
	var sum float64
	for _, v := range x {
		if v > threshold {
			sum += float64(v)
		}
	}
	return float32(sum)
}

func countAboveGo(x []float32, threshold float32) float32 {
	count := 0
	for _, v := range x {
		if v > threshold {
			count++
		}
	}
	return float32(count)
}

func toBFloat16Go(x []float32, out []byte) {
	for i, v := range x {
		dtype.BFloat16.Put(out, i, v)
	}
}

func toFloat16Go(x []float32, out []byte) {
	for i, v := range x {
		dtype.Float16.Put(out, i, v)
	}
}

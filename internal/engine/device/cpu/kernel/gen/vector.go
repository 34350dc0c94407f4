package main

import "math"

// vectorKernel is one of the fields of kernel.vectors.
type vectorKernel struct {
	name, signature string
	body            func(w *walk)
}

var vectorKernels = []vectorKernel{
	{"mix", "(x, y []float32, a, b float32)", func(w *walk) {
		a, b := w.argument("a"), w.argument("b")
		w.each(func() {
			x := w.with(multiply, w.get("x"), a)
			w.multiplyAdd(x, w.get("y"), b)
			w.put("x", x)
		}, "y")
	}},
	{"multiply", "(x, y, out []float32, a float32)", func(w *walk) {
		a := w.argument("a")
		w.each(func() { w.put("out", w.with(multiply, w.with(multiply, w.get("x"), a), w.get("y"))) }, "y", "out")
	}},
	{"shift", "(x, out []float32, a float32)", func(w *walk) {
		a := w.argument("a")
		w.each(func() { w.put("out", w.with(add, w.get("x"), a)) }, "out")
	}},
	{"rotate", "(x, y, cos, sin []float32)", func(w *walk) {
		w.each(func() {
			x, y, cos, sin := w.get("x"), w.get("y"), w.get("cos"), w.get("sin")
			w.put("x", w.with(subtract, w.with(multiply, w.clone(x), cos), w.with(multiply, w.clone(y), sin)))
			w.multiplyAdd(w.with(multiply, y, cos), x, sin)
			w.put("y", y)
		}, "y", "cos", "sin")
	}},
	{"exp", "(x []float32, shift, scale float32) float32", func(w *walk) {
		shift, scale := w.argument("shift"), w.argument("scale")
		w.reduce(add, 0, func() *vector {
			e := w.exp(w.with(multiply, w.with(subtract, w.get("x"), shift), scale))
			w.put("x", e)
			return e
		})
	}},
	{"swish", "(x []float32, a, b float32)", func(w *walk) {
		minusA, minusB := w.with(subtract, w.zero(), w.argument("a")), w.with(subtract, w.zero(), w.argument("b"))
		w.each(func() {
			x, u := w.get("x"), w.clone(minusA)
			w.multiplyAdd(u, w.with(multiply, w.clone(x), minusB), x)
			w.put("x", w.with(divide, x, w.with(add, w.exp(w.with(multiply, u, x)), w.number(1))))
		})
	}},
	{"gelu", "(x []float32)", func(w *walk) { w.each(func() { w.put("x", w.gelu(w.get("x"))) }) }},
	{"relu", "(x []float32)", func(w *walk) { w.each(func() { w.put("x", w.with(atLeast, w.get("x"), w.zero())) }) }},
	{"squares", "(x []float32) float32", func(w *walk) {
		w.reduce(add, 0, func() *vector {
			x := w.get("x")
			return w.with(multiply, x, x)
		})
	}},
	{"maximum", "(x []float32) float32", func(w *walk) {
		w.reduce(maxNumber, math.Inf(-1), func() *vector { return w.get("x") })
	}},
	{"sumAbove", "(x []float32, threshold float32) float32", func(w *walk) {
		threshold := w.argument("threshold")
		w.reduce(add, 0, func() *vector {
			x := w.get("x")
			return w.above(x, x, threshold)
		})
	}},
	{"countAbove", "(x []float32, threshold float32) float32", func(w *walk) {
		threshold, one := w.argument("threshold"), w.number(1)
		w.reduce(add, 0, func() *vector { return w.above(one, w.get("x"), threshold) })
	}},
	{"peak", "(x []float32) float32", func(w *walk) {
		magnitude := w.constant(0x7fffffff)
		w.reduce(maxNumber, 0, func() *vector { return w.with(and, w.get("x"), magnitude) })
	}},
	{"toInt16For4Bits", rounding, func(w *walk) { w.toInt16(0, 4, 1, 5, 2, 6, 3, 7) }},
	{"toInt16For8Bits", rounding, func(w *walk) { w.toInt16(0, 2, 1, 3, 4, 6, 5, 7) }},
	{"toFloat16", narrowing, func(w *walk) { w.narrow(w.storeFloat16) }},
}

var toBFloat16 = vectorKernel{"toBFloat16", narrowing, func(w *walk) { w.narrow(w.machine.(bfloat16Machine).storeBFloat16) }}

const (
	narrowing = "(x []float32, out []byte)"
	rounding  = "(x []float32, out []byte, scale float32) float32"
)

// toInt16 rounds x·scale, stores every 8 in an order, and returns their sum.
func (w *walk) toInt16(order ...byte) {
	var bytes [16]byte
	for i := range bytes {
		bytes[i] = 2*order[i/2] + byte(i%2)
	}
	scale, rounder, table := w.argument("scale"), w.number(0x1.8p23), w.table(bytes)
	var rounded []*vector
	w.halfWidth = true
	w.reduce(add, 0, func() *vector {
		x := w.with(subtract, w.with(add, w.with(multiply, w.get("x"), scale), rounder), rounder)
		if rounded = append(rounded, w.clone(x)); len(rounded)*w.lanes() == stripLanes {
			w.storeInt16(address{w.at("out").base, 0}, rounded, table)
		}
		return x
	}, "out")
}

// exp overwrites x. It splits x into n·ln 2 + r, takes exp(r) from its Taylor
// series, and builds 2ⁿ from its bits. At the lower clamp those bits are 0.
func (w *walk) exp(x *vector) *vector {
	const (
		// Adding this rounds to an integer, and leaves n's biased exponent in the low bits.
		rounder = 0x1.8p23 + 127
		// The high part of ln 2 has few enough bits for its product with n to be exact.
		ln2High = 0x1.63p-1
	)
	w.with(atMost, w.with(atLeast, x, w.number(-88)), w.number(88))
	power := w.number(rounder)
	w.multiplyAdd(power, x, w.number(math.Log2E))
	n := w.with(subtract, w.clone(power), w.number(rounder))
	w.multiplyAdd(x, n, w.number(-ln2High))
	w.multiplyAdd(x, n, w.number(ln2High-math.Ln2))
	w.shiftLeft(power, 23)
	return w.with(multiply, w.polynomial(x, 1.0/5040, 1.0/720, 1.0/120, 1.0/24, 1.0/6, 1.0/2, 1, 1), power)
}

// gelu overwrites x. It is max(x, 0) - |x|·erfc(|x|/√2)/2, with the erfc of
// Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7.
func (w *walk) gelu(x *vector) *vector {
	size := w.with(and, w.clone(x), w.constant(0x7fffffff))
	t := w.with(divide, w.number(1), w.polynomial(size, 0.3275911/math.Sqrt2, 1))
	erfc := w.polynomial(t, 1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0)
	minusHalf := w.with(multiply, w.number(-0.5), size)
	w.apply(multiply, erfc, w.exp(w.with(multiply, size, minusHalf)))
	w.multiplyAdd(w.with(atLeast, x, w.zero()), erfc, minusHalf)
	return x
}

// polynomial takes the coefficients from the highest power down.
func (w *walk) polynomial(x *vector, coefficients ...float64) *vector {
	sum := w.number(coefficients[0])
	for _, c := range coefficients[1:] {
		next := w.number(c)
		w.multiplyAdd(next, sum, x)
		sum = next
	}
	return sum
}

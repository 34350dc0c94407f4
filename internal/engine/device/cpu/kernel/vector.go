package kernel

import (
	"math"
	"unsafe"

	"github.com/hotseat/hotseat/internal/dtype"
)

// vectors is one instruction set's element-wise kernels. The first slice gives
// the length, which for assembly is a multiple of Lanes: Set's methods finish
// what is left over in Go.
type vectors struct {
	mix        func(x, y []float32, a, b float32)
	multiply   func(x, y, out []float32, a float32)
	shift      func(x, out []float32, a float32)
	rotate     func(x, y, cos, sin []float32)
	exp        func(x []float32, shift, scale float32) float32
	swish      func(x []float32, a, b float32)
	gelu       func(x []float32)
	relu       func(x []float32)
	squares    func(x []float32) float32
	maximum    func(x []float32) float32
	sumAbove   func(x []float32, threshold float32) float32
	countAbove func(x []float32, threshold float32) float32
	peak       func(x []float32) float32
	toBFloat16 func(x []float32, out []byte)
	toFloat16  func(x []float32, out []byte)

	toInt16For4Bits, toInt16For8Bits func(x []float32, out []byte, scale float32) float32
}

// whole is the length of the part of x that assembly takes.
func whole(x []float32) int { return len(x) &^ (Lanes - 1) }

// Mix sets x to a·x + b·y.
func (s *Set) Mix(x, y []float32, a, b float32) {
	n := whole(x)
	s.mix(x[:n], y[:n], a, b)
	mixGo(x[n:], y[n:], a, b)
}

// Add adds y to x.
func (s *Set) Add(x, y []float32) { s.Mix(x, y, 1, 1) }

// Scale multiplies x by a.
func (s *Set) Scale(x []float32, a float32) { s.Mix(x, x, a, 0) }

// Multiply sets out to a·x·y.
func (s *Set) Multiply(out, x, y []float32, a float32) {
	n := whole(x)
	s.multiply(x[:n], y[:n], out[:n], a)
	multiplyGo(x[n:], y[n:], out[n:], a)
}

// Shift sets out to x + a.
func (s *Set) Shift(out, x []float32, a float32) {
	n := whole(x)
	s.shift(x[:n], out[:n], a)
	shiftGo(x[n:], out[n:], a)
}

// Rotate turns each point (x, y) by its angle.
func (s *Set) Rotate(x, y, cos, sin []float32) {
	n := whole(x)
	s.rotate(x[:n], y[:n], cos[:n], sin[:n])
	rotateGo(x[n:], y[n:], cos[n:], sin[n:])
}

// Exp sets x to exp((x - shift)·scale), which is exactly 0 at -Inf, and gives
// the sum. Adding or removing Lanes such zeros at either end doesn't change it.
func (s *Set) Exp(x []float32, shift, scale float32) float32 {
	n := whole(x)
	return s.exp(x[:n], shift, scale) + expGo(x[n:], shift, scale)
}

// SiLU sets x to x·sigmoid(x).
func (s *Set) SiLU(x []float32) { s.swishAll(x, 1, 0) }

// Swish sets x to x·sigmoid(a·x).
func (s *Set) Swish(x []float32, a float32) { s.swishAll(x, a, 0) }

// SoftCap sets x to limit·tanh(x/limit), and overwrites as much of room. With e = exp(-2|u|), which
// can't overflow, tanh|u| is (1-e)/(1+e).
func (s *Set) SoftCap(x, room []float32, limit float32) {
	const sign = 1 << 31
	room = room[:len(x)]
	for i, v := range x {
		room[i] = math.Float32frombits(math.Float32bits(v) | sign)
	}
	s.Exp(room, 0, 2/limit)
	for i, e := range room {
		x[i] = math.Float32frombits(math.Float32bits(limit*(1-e)/(1+e)) | math.Float32bits(x[i])&sign)
	}
}

// GELUTanh sets x to GPT-2's GELU, in which (1 + tanh(u))/2 is sigmoid(2u).
func (s *Set) GELUTanh(x []float32) {
	const a = 2 * math.Sqrt2 / math.SqrtPi
	s.swishAll(x, a, a*0.044715)
}

// swishAll sets x to x·sigmoid(a·x + b·x³).
func (s *Set) swishAll(x []float32, a, b float32) {
	n := whole(x)
	s.swish(x[:n], a, b)
	swishGo(x[n:], a, b)
}

// GELU sets x to x·Φ(x).
func (s *Set) GELU(x []float32) {
	n := whole(x)
	s.gelu(x[:n])
	geluGo(x[n:])
}

// ReLU sets x to max(x, 0).
func (s *Set) ReLU(x []float32) {
	n := whole(x)
	s.relu(x[:n])
	reluGo(x[n:])
}

// Squares is the sum of x².
func (s *Set) Squares(x []float32) float32 {
	n := whole(x)
	return s.squares(x[:n]) + squaresGo(x[n:])
}

// Max is the greatest of x that is a number, or -Inf if none is.
func (s *Set) Max(x []float32) float32 {
	n := whole(x)
	return max(s.maximum(x[:n]), maximumGo(x[n:]))
}

// SumAbove is the sum of the values greater than threshold.
func (s *Set) SumAbove(x []float32, threshold float32) float32 {
	n := whole(x)
	return s.sumAbove(x[:n], threshold) + sumAboveGo(x[n:], threshold)
}

// CountAbove is how many values are greater than threshold. It is exact up to 2²⁴.
func (s *Set) CountAbove(x []float32, threshold float32) int {
	n := whole(x)
	return int(s.countAbove(x[:n], threshold) + countAboveGo(x[n:], threshold))
}

// Encode rounds x to a type, and gives the part of out that it wrote.
func (s *Set) Encode(out []byte, x []float32, t dtype.Type) []byte {
	n := whole(x)
	out = out[:len(x)*t.Size()]
	switch t {
	case dtype.BFloat16:
		s.toBFloat16(x[:n], out)
		toBFloat16Go(x[n:], out[2*n:])
	case dtype.Float16:
		s.toFloat16(x[:n], out)
		toFloat16Go(x[n:], out[2*n:])
	default:
		copy(View[float32](out), x)
	}
	return out
}

// View gives the same memory as numbers of another type.
func View[To, From byte | uint16 | uint32 | float32](x []From) []To {
	n := len(x) * int(unsafe.Sizeof(From(0))) / int(unsafe.Sizeof(To(0)))
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*To)(unsafe.Pointer(&x[0])), n)
}

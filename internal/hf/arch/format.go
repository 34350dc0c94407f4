package arch

import "github.com/hotseat/hotseat/internal/dtype"

// Format is how a device is given a matrix. Every quantized checkpoint reduces to one:
//
//	weight[n, k] = (value[n, k] - zero[n, k/Group]) * scale[n, k/Group] * rowScale[n]
//
// A format lacks the factors that it has no use for. An integer without a zero point
// is centred on half of its range. The zero Format is plain values of the plan's dtype,
// and a vector that can't afford rounding to that has values of Float32.
type Format struct {
	Values Encoding

	// Group is how many of a row's values share a scale and a zero point: 16, 32, 64 or 128, or 0 if there are none.
	// A checkpoint's taller or wider blocks have their scale repeated, so ranks may divide rows anywhere.
	Group  int
	Scales Encoding // Plain for integers, Float32 for E4M3, and E4M3 or E8M0 for E2M1.
	Zeros  bool     // Only integers with a Group may have them.

	// RowScales is set if there is no Group, and in NVFP4. A tensor's one scale is
	// repeated for each row, so tensors that are joined in a matrix keep their own.
	RowScales bool

	// FP8Inputs, for E4M3 values, lets a device round each row of the input to E4M3 too, scaled by its own greatest value.
	FP8Inputs bool
}

// Encoding is how one number is stored. Two numbers of four bits share a byte, the first in its low half.
type Encoding uint8

// The encodings.
const (
	Plain   Encoding = iota // The plan's dtype.
	Float32                 // Whatever the plan's dtype.
	E4M3                    // FP8, up to 448.
	E8M0                    // 2 to the power of a byte, less 127.
	E2M1                    // FP4: a sign, and then 0, 0.5, 1, 1.5, 2, 3, 4 or 6.
	Uint8
	Uint4
)

// Bits is the size of a number, in a plan of dtype t.
func (e Encoding) Bits(t dtype.Type) int {
	return [...]int{Plain: 8 * t.Size(), Float32: 32, E4M3: 8, E8M0: 8, E2M1: 4, Uint8: 8, Uint4: 4}[e]
}

// Plane is one of the factors of a Format. Each is a rectangle of numbers, with a row for each of the matrix's.
type Plane uint8

// The planes.
const (
	ValuePlane Plane = iota
	ScalePlane
	ZeroPlane
	RowScalePlane
)

// PackedRun is how many quantized values always stay together. It divides a quantized
// matrix's columns, and the start and length of every part of a row.
const PackedRun = 8

// Quantized reports whether the values are narrower than any dtype.
func (f Format) Quantized() bool { return f.Values > Float32 }

// Planes lists the planes that the format has.
func (f Format) Planes() []Plane {
	planes := []Plane{ValuePlane}
	if f.Group > 0 {
		planes = append(planes, ScalePlane)
	}
	if f.Zeros {
		planes = append(planes, ZeroPlane)
	}
	if f.RowScales {
		planes = append(planes, RowScalePlane)
	}
	return planes
}

// Encoding says how a plane's numbers are stored.
func (f Format) Encoding(p Plane) Encoding {
	return [...]Encoding{ValuePlane: f.Values, ScalePlane: f.Scales, ZeroPlane: Uint8, RowScalePlane: Float32}[p]
}

// Cols gives a plane's columns, for a matrix of so many. A row's last group may be short.
func (f Format) Cols(p Plane, cols int) int {
	switch p {
	case ValuePlane:
		return cols
	case RowScalePlane:
		return 1
	}
	return (cols + f.Group - 1) / f.Group
}

// run is the least part of a row that a rank may have.
func (f Format) run() int {
	if !f.Quantized() {
		return 1
	}
	return max(f.Group, PackedRun)
}

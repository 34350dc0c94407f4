package devicetest

import (
	"math"
	"math/rand/v2"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf/arch"
)

// weight is a matrix in some format. The embedded tensor is what its planes decode to.
type weight struct {
	tensor
	format arch.Format
	planes map[arch.Plane]tensor // A number of 8 bits or fewer is held as its code, and any other as its value.
}

func plain(x tensor) weight {
	return weight{tensor: x, planes: map[arch.Plane]tensor{arch.ValuePlane: x}}
}

// newWeight gives random weights in the model's format. They keep a product's outputs about the size of its inputs.
func (r *rig) newWeight(rows, cols int) weight {
	f := r.model.Format
	if !f.Quantized() {
		return plain(r.weights(rows, cols))
	}
	w := weight{format: f, planes: map[arch.Plane]tensor{}}
	fill := func(p arch.Plane, number func(*rand.Rand) float32) {
		w.planes[p] = r.draw(rows, f.Cols(p, cols), number)
	}
	fill(arch.ValuePlane, randomCode(f.Values))
	typical := map[arch.Encoding]float64{arch.E4M3: 128, arch.E2M1: 3, arch.Uint8: 74, arch.Uint4: 4.6}[f.Values]
	if f.Zeros {
		fill(arch.ZeroPlane, randomCode(f.Values))
		typical *= math.Sqrt2
	}
	scale := 1 / typical / math.Sqrt(float64(cols)) // What the scales must come to.
	if f.RowScales {
		groupScale := 1.0
		if f.Group > 0 {
			groupScale = 256
		}
		fill(arch.RowScalePlane, r.randomScale(arch.Float32, scale/groupScale))
		scale = groupScale
	}
	if f.Group > 0 {
		fill(arch.ScalePlane, r.randomScale(f.Scales, scale))
	}
	w.tensor = compute(rows, cols, w.decode)
	return w
}

// randomCode draws every code of an encoding but those of NaN.
func randomCode(e arch.Encoding) func(*rand.Rand) float32 {
	codes := 1 << e.Bits(dtype.Float32)
	return func(random *rand.Rand) float32 {
		code := random.IntN(codes)
		if e == arch.E4M3 && code&0x7f == 0x7f {
			code--
		}
		if e == arch.E4M3 && random.IntN(4) > 0 { // Most of a real checkpoint's are among the greatest exponents.
			code = code&0x8f | 0x60
		}
		return float32(code)
	}
}

// randomScale draws scales of about a size.
func (r *rig) randomScale(e arch.Encoding, size float64) func(*rand.Rand) float32 {
	return func(random *rand.Rand) float32 {
		scale := size * (0.5 + random.Float64())
		switch e {
		case arch.Plain: // Some quantizers give a scale the sign of its group's greatest weight.
			return r.dtype.Round(float32(math.Copysign(scale, random.Float64()-0.25)))
		case arch.E4M3:
			if random.IntN(16) == 0 { // A group of zeros, or nearly: its scale may be subnormal.
				return float32(random.IntN(16))
			}
			return float32(dtype.ToE4M3(float32(scale)))
		case arch.E8M0:
			return float32(127 + math.Round(math.Log2(scale)))
		}
		return float32(scale)
	}
}

// decode follows the formula of arch.Format, for row n.
func (w weight) decode(n int, row []float32) {
	f, values, scales, zeros := w.format, w.planes[arch.ValuePlane], w.planes[arch.ScalePlane], w.planes[arch.ZeroPlane]
	zero, scale, rowScale := map[arch.Encoding]float64{arch.Uint8: 128, arch.Uint4: 8}[f.Values], 1.0, 1.0
	if f.RowScales {
		rowScale = float64(w.planes[arch.RowScalePlane].row(n)[0])
	}
	for k, code := range values.row(n) {
		if f.Group > 0 && k%f.Group == 0 {
			if scale = valueOf(f.Scales, scales.row(n)[k/f.Group]); f.Zeros {
				zero = float64(zeros.row(n)[k/f.Group])
			}
		}
		row[k] = float32((valueOf(f.Values, code) - zero) * scale * rowScale)
	}
}

func valueOf(e arch.Encoding, number float32) float64 {
	switch e {
	case arch.E4M3:
		number = dtype.FromE4M3(uint8(number))
	case arch.E2M1:
		number = dtype.FromE2M1(uint8(number))
	case arch.E8M0:
		number = dtype.FromE8M0(uint8(number))
	}
	return float64(number)
}

// encode stores a plane's number as the ith of data. The first of a byte's two must come first.
func (r *rig) encode(e arch.Encoding, data []byte, i int, number float32) {
	switch {
	case e == arch.Plain:
		r.dtype.Put(data, i, number)
	case e == arch.Float32:
		dtype.Float32.Put(data, i, number)
	case e.Bits(r.dtype) == 8:
		data[i] = uint8(number)
	case i%2 == 0:
		data[i/2] = uint8(number)
	default:
		data[i/2] |= uint8(number) << 4
	}
}

package loader

import (
	"math"
	"sync"
	"unsafe"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/fault"
)

// as reads bytes as values, in place. Checkpoints are little-endian, as are all the hosts we run on.
func as[T uint16 | uint32 | uint64 | float32](data []byte) []T {
	count := uintptr(len(data)) / unsafe.Sizeof(T(0))
	if count == 0 {
		return nil // Even a pointer to one value would reach past the bytes.
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), count)
}

// pack copies v's values from src, which begins with the first, to dst, row after row.
func pack[T uint16 | float32](dst, src []T, v view) {
	rowStride, colStride := int(v.RowStride), int(v.ColStride)
	if colStride == 1 {
		for row := range v.Rows {
			copy(dst[row*v.Cols:][:v.Cols], src[row*rowStride:])
		}
		return
	}
	// A few columns at a time, so that a transposition finds their cache lines again on the next row.
	const band = 16
	for col := 0; col < v.Cols; col += band {
		width := min(band, v.Cols-col)
		for row := range v.Rows {
			out, in := dst[row*v.Cols+col:][:width], src[row*rowStride+col*colStride:]
			for i := range out {
				out[i] = in[i*colStride]
			}
		}
	}
}

// convert fills dst with the values of src, rounded to another type.
func convert(dst []byte, to dtype.Type, src []byte, from dtype.Type) error {
	switch {
	case from == dtype.BFloat16 && to == dtype.Float32:
		widen(as[float32](dst), as[uint16](src))
	case from == dtype.Float32 && to == dtype.BFloat16:
		out := as[uint16](dst)
		for i, x := range as[float32](src)[:len(out)] {
			out[i] = dtype.ToBFloat16(x)
		}
	case from == dtype.Float32 && to == dtype.Float16:
		halve(as[uint16](dst), as[float32](src))
	case from == dtype.Float16 && to == dtype.Float32:
		lookUp(as[float32](dst), as[uint16](src), float16ToFloat32())
	case from == dtype.Float16 && to == dtype.BFloat16:
		lookUp(as[uint16](dst), as[uint16](src), float16ToBFloat16())
	case from == dtype.BFloat16 && to == dtype.Float16:
		lookUp(as[uint16](dst), as[uint16](src), bfloat16ToFloat16())
	}
	if to == dtype.Float16 {
		return checkRange(as[uint16](dst), src, from)
	}
	return nil
}

func widen(dst []float32, src []uint16) {
	for i, x := range src[:len(dst)] {
		dst[i] = dtype.FromBFloat16(x)
	}
}

// halve is dtype.ToFloat16 with the case of a normal half, which nearly every weight is, in line.
func halve(dst []uint16, src []float32) {
	const least, beyond = (127 - 14) << 23, (127 + 16) << 23
	for i, x := range src[:len(dst)] {
		bits := math.Float32bits(x)
		if above := bits&0x7fffffff - least; above < beyond-least {
			dst[i] = uint16(bits>>16&0x8000 | (above+1<<23+0xfff+above>>13&1)>>13)
		} else {
			dst[i] = dtype.ToFloat16(x)
		}
	}
}

// checkRange refuses a finite value that became an infinite half. The model would only produce garbage.
func checkRange(halves []uint16, src []byte, from dtype.Type) error {
	for i, half := range halves {
		if half&0x7fff != 0x7c00 {
			continue
		}
		if x := from.Get(src, i); !math.IsInf(float64(x), 0) {
			return fault.Errorf("a weight of %g is beyond float16's greatest value, 65504: use %s", x, fault.Setting("dtype", "bfloat16"))
		}
	}
	return nil
}

// A 16-bit value has few enough forms to convert by table.
var (
	float16ToFloat32  = table(dtype.FromFloat16)
	float16ToBFloat16 = table(func(x uint16) uint16 { return dtype.ToBFloat16(dtype.FromFloat16(x)) })
	bfloat16ToFloat16 = table(func(x uint16) uint16 { return dtype.ToFloat16(dtype.FromBFloat16(x)) })
)

// table gives a function that tabulates f when first called.
func table[T any](f func(uint16) T) func() *[1 << 16]T {
	return sync.OnceValue(func() *[1 << 16]T {
		values := new([1 << 16]T)
		for x := range values {
			values[x] = f(uint16(x))
		}
		return values
	})
}

func lookUp[T any](dst []T, src []uint16, values *[1 << 16]T) {
	_ = values[0] // It isn't nil.
	for src = src[:len(dst)]; len(dst) >= 8 && len(src) >= 8; dst, src = dst[8:], src[8:] {
		dst[0], dst[1], dst[2], dst[3] = values[src[0]], values[src[1]], values[src[2]], values[src[3]]
		dst[4], dst[5], dst[6], dst[7] = values[src[4]], values[src[5]], values[src[6]], values[src[7]]
	}
	for i, x := range src {
		dst[i] = values[x]
	}
}

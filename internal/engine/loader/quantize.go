package loader

import (
	"math"
	"slices"
	"sync"

	"github.com/hotseat/hotseat/internal/dtype"
)

// quantize rounds a slab's window of floats to FP8, and sends the values and their scales.
// A scale comes from a whole row or group, whichever part of it the rank has, so ranks don't change the model.
func (w *worker) quantize(s slab) error {
	rows, cols, size := s.rows(), s.cols(), s.from.Size()
	scales := s.scales()
	stage, err := w.reserve(rows * (cols + 4*scales.cols()))
	if err != nil {
		return err
	}
	values, factors := stage[:rows*cols], stage[rows*cols:]

	// Each run of span floats shares a scale, and the runs start pitch apart. The window takes floats [from, from+kept) of every run.
	var floats []byte
	var span, pitch, from, kept int
	if s.Transposed {
		floats, span, pitch, from, kept = scratch(&w.packed, rows*cols*size), s.format.Group, s.format.Group, 0, s.format.Group
		view{DType: s.from, Rows: rows, Cols: cols, RowStride: int64(s.step), ColStride: int64(s.Length)}.pack(floats, s.at(s.top, s.left))
	} else {
		floats, span, pitch, from, kept = s.at(s.top, 0), s.Length, s.step*s.Length, s.left, cols
	}
	for i := range as[float32](factors) {
		in := floats[i*pitch*size:][:span*size]
		as[float32](factors)[i] = toFP8(values[i*kept:][:kept], in[from*size:], s.from, greatest(in, s.from))
	}

	if err := w.putWindow(s, values, cols); err != nil {
		return err
	}
	return w.putWindow(scales, factors, scales.cols())
}

// scales gives the window of the plane of scales that goes with a window of values.
func (s slab) scales() slab {
	s.packedPart = new(*s.packedPart)
	s.Plane = s.format.Planes()[1]
	s.whole, s.window = s.whole.of(s.format, s.Plane), s.of(s.format, s.Plane)
	return s
}

// greatest gives the greatest magnitude among floats, whose count is a multiple of arch.PackedRun.
// Magnitudes are ordered as their bits are, so one addition tests a word of them against the greatest so far.
func greatest(floats []byte, t dtype.Type) float32 {
	bits := 8 * t.Size()
	magnitude := uint64(1)<<(bits-1) - 1
	lanes := math.MaxUint64 / (2*magnitude + 1) // A one in each lane.
	mask, most := lanes*magnitude, uint64(0)
	room := mask // What each lane can gain before it carries into its sign.
	for words := as[uint64](floats); len(words) > 0; {
		for len(words) > 4 && ((words[0]&mask+room)|(words[1]&mask+room)|(words[2]&mask+room)|(words[3]&mask+room))&^mask == 0 {
			words = words[4:]
		}
		n := min(len(words), 4)
		for _, word := range words[:n] {
			for ; word != 0; word >>= bits {
				most = max(most, word&magnitude)
			}
		}
		words, room = words[n:], mask-lanes*most
	}
	return t.Get([]byte{byte(most), byte(most >> 8), byte(most >> 16), byte(most >> 24)}, 0)
}

// toFP8 fills dst with floats divided by the scale that brings most to FP8's greatest value, and gives that scale.
func toFP8(dst, floats []byte, t dtype.Type, most float32) (scale float32) {
	const leastNormal = 0x1p-126
	scale = max(most/dtype.MaxE4M3, leastNormal)
	switch {
	case t == dtype.BFloat16 && most > 0x1p-100 && most <= math.MaxFloat32:
		bits := dtype.ToBFloat16(most)
		lookUp(dst, as[uint16](floats), (*[1 << 16]byte)(quotients[bits%bfloat16Fractions]()[0x7fff-bits:]))
	case t == dtype.Float32:
		divide(dst, as[float32](floats), scale)
	default:
		var wide [256]float32
		for out := range slices.Chunk(dst, len(wide)) {
			if t == dtype.Float16 {
				lookUp(wide[:len(out)], as[uint16](floats), float16ToFloat32())
			} else {
				widen(wide[:len(out)], as[uint16](floats))
			}
			divide(out, wide[:], scale)
			floats = floats[2*len(out):]
		}
	}
	return scale
}

// divide is dtype.ToE4M3 of each quotient, with the case of a normal result, which nearly every weight has, in line.
func divide(dst []byte, src []float32, scale float32) {
	const least, beyond = (127 - 6) << 23, (127+8)<<23 | 6<<20
	for i, x := range src[:len(dst)] {
		bits := math.Float32bits(x / scale)
		if above := bits&0x7fffffff - least; above < beyond-least {
			dst[i] = byte(bits>>24&0x80 | (above+1<<23+0x7ffff+above>>20&1)>>20)
		} else {
			dst[i] = dtype.ToE4M3(math.Float32frombits(bits))
		}
	}
}

const bfloat16Fractions = 1 << 7

// quotients has what divide makes of every bfloat16, for each fraction that a row's greatest magnitude can have.
// Doubling a whole row changes no result, and adds the same to the bits of each float. So a table is indexed
// by a float's bits less the greatest's, plus 0x7fff. Only its few pages of results other than zero are ever written.
var quotients = func() (tables [bfloat16Fractions]func() []byte) {
	for fraction := range uint16(len(tables)) {
		tables[fraction] = sync.OnceValue(func() []byte {
			const one, octaves = 0x3f80, 20 // Smaller floats round to zero.
			table, most := make([]byte, 0x7fff+1<<16), one+fraction
			scale := dtype.FromBFloat16(most) / dtype.MaxE4M3
			for below := range uint16(octaves * bfloat16Fractions) {
				value := dtype.ToE4M3(dtype.FromBFloat16(most-below) / scale)
				table[0x7fff-below], table[0xffff-below] = value, value|0x80
			}
			return table
		})
	}
	return tables
}()

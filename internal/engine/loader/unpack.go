package loader

import (
	"slices"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/quant"
)

// expand is unpack, but unpacks only once the rows that a tall block of scales makes the same.
func (w *worker) expand(tile []byte, s slab) error {
	if s.Tall == 1 {
		return w.unpack(tile, &s)
	}
	rowBytes := len(tile) / s.rows()
	for bottom := s.bottom; s.top < bottom; {
		alike := min(s.firstRow(s.storedRow(s.top)+1), bottom) - s.top
		s.bottom = s.top + 1
		if err := w.unpack(tile[:rowBytes], &s); err != nil {
			return err
		}
		if err := w.checkScales(&s, s.tile(tile, s.cols())); err != nil {
			return err
		}
		for n := rowBytes; n < alike*rowBytes; n *= 2 {
			copy(tile[n:alike*rowBytes], tile[:n])
		}
		tile, s.top = tile[alike*rowBytes:], s.top+alike
	}
	return nil
}

// unpack fills a tile with a slab's window, row after row. Values are nearly all of a checkpoint,
// so they move a word at a time. Scales and zero points move one by one, in any order and with repeats.
func (w *worker) unpack(tile []byte, s *slab) error {
	switch {
	case s.Interlocked() && s.Code == quant.Shuffled:
		transposeNibbles(tile, s)
	case s.Interlocked():
		transposeWords(tile, s)
	case s.Plane == arch.ValuePlane && !s.Transposed:
		copyRows(tile, s)
	case s.Code == quant.Float || s.Code == quant.Reciprocal:
		return w.gatherFloats(tile, s)
	case s.Code == quant.Exponent:
		exponents := scratch(&w.packed, s.rows()*s.cols())
		gather(exponents, s.data, w.indices.set(s))
		for i, x := range exponents {
			as[float32](tile)[i] = dtype.FromE8M0(x)
		}
	case s.Code == quant.Signed:
		gather(tile, s.data, w.indices.set(s))
		for i := range tile { // Zero points are stored as int8 even if the values have four bits.
			tile[i] += 1 << (s.format.Values.Bits(w.dtype) - 1)
		}
	case s.Plane == arch.ZeroPlane:
		gatherFields(tile, s, w.indices.set(s))
	default:
		gather(tile, s.data, w.indices.set(s))
	}
	return nil
}

func copyRows(tile []byte, s *slab) {
	row := s.top
	for out := range slices.Chunk(tile, len(tile)/s.rows()) {
		if in := s.at(row, s.left); s.Code == quant.Signed {
			flipSigns(out, in)
		} else {
			copy(out, in)
		}
		row++
	}
}

// flipSigns adds 128 to signed bytes, whose count is a multiple of arch.PackedRun.
func flipSigns(dst, src []byte) {
	words := as[uint64](dst)
	for i, word := range as[uint64](src)[:len(words)] {
		words[i] = word ^ 0x8080808080808080
	}
}

// indices has the rowIndex of each of a window's rows, and the colIndex of each of its columns.
type indices struct{ rows, cols []int }

func (x *indices) set(s *slab) *indices {
	x.rows, x.cols = x.rows[:0], x.cols[:0]
	for row := s.top; row < s.bottom; row++ {
		x.rows = append(x.rows, s.rowIndex(row))
	}
	for col := s.left; col < s.right; col++ {
		x.cols = append(x.cols, s.colIndex(col))
	}
	return x
}

// gatherRows is how many rows are gathered together, a column at a time. Whichever
// way the stored lines run, the cache lines of so many rows stay in the first cache.
const gatherRows = 32

func gather[T any](dst, src []T, x *indices) {
	width := len(x.cols)
	for rows := range slices.Chunk(x.rows, gatherRows) {
		for col, across := range x.cols {
			for _, down := range rows {
				dst[col] = src[down+across]
				col += width
			}
		}
		dst = dst[len(rows)*width:]
	}
}

// gatherFields gives a byte to each of the numbers that are packed in words.
func gatherFields(dst []byte, s *slab, x *indices) {
	words, width, bits, mask := as[uint32](s.data), len(x.cols), uint(s.Bits), uint32(1)<<s.Bits-1
	var ones uint32
	if s.Code == quant.LessOne {
		// A zero point of 0 wrapped around, and borrowed from its neighbour. One addition undoes both.
		ones = ^uint32(0) / mask
	}
	for rows := range slices.Chunk(x.rows, gatherRows) {
		for col, across := range x.cols {
			for _, down := range rows {
				bit := uint(down+across) * bits
				dst[col] = byte((words[bit/32] + ones) >> (bit % 32) & mask)
				col += width
			}
		}
		dst = dst[len(rows)*width:]
	}
}

func (w *worker) gatherFloats(tile []byte, s *slab) (err error) {
	to, stored := s.floatType(w.dtype), tile
	if s.from != to {
		stored = scratch(&w.packed, s.rows()*s.cols()*s.from.Size())
	}
	if s.from == dtype.Float32 {
		gather(as[float32](stored), as[float32](s.data), w.indices.set(s))
	} else {
		gather(as[uint16](stored), as[uint16](s.data), w.indices.set(s))
	}
	if s.from != to {
		err = convert(tile, to, stored, s.from)
	}
	if s.Code == quant.Reciprocal {
		scales := as[float32](tile)
		for i, x := range scales {
			scales[i] = 1 / x
		}
	}
	return err
}

package loader

import (
	"encoding/binary"
	"slices"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/quant"
)

// unpack fills a tile with a slab's window, row after row. Values are nearly all of a checkpoint,
// so they move a word at a time. Scales and zero points move one by one, in any order and with repeats.
func (w *worker) unpack(tile []byte, s *slab) error {
	switch {
	case s.Plane == arch.ValuePlane && s.Code == quant.Shuffled:
		transposeNibbles(tile, s)
	case s.Plane == arch.ValuePlane && s.Transposed:
		transposeWords(tile, s)
	case s.Plane == arch.ValuePlane:
		copyRows(tile, s)
	case s.Code == quant.Float || s.Code == quant.Reciprocal:
		return w.gatherFloats(tile, s)
	case s.Plane == arch.ZeroPlane && s.Code != quant.Signed:
		gatherFields(tile, s, w.columns(s))
	default:
		gather(tile, s.data, s, w.columns(s))
		if s.Code == quant.Signed {
			flipSigns(tile, tile)
		}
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

// flipSigns adds 128 to signed bytes.
func flipSigns(dst, src []byte) {
	words, from := as[uint64](dst), as[uint64](src)
	for i, word := range from[:len(words)] {
		words[i] = word ^ 0x8080808080808080
	}
	for i := 8 * len(words); i < len(dst); i++ {
		dst[i] = src[i] ^ 0x80
	}
}

// columns gives the colIndex of each of a window's columns.
func (w *worker) columns(s *slab) []int {
	w.indices = w.indices[:0]
	for col := s.left; col < s.right; col++ {
		w.indices = append(w.indices, s.colIndex(col))
	}
	return w.indices
}

func gather[T any](dst, src []T, s *slab, columns []int) {
	for row := range s.rows() {
		out, in := dst[row*len(columns):][:len(columns)], src[s.rowIndex(s.top+row):]
		for i, at := range columns {
			out[i] = in[at]
		}
	}
}

// gatherFields gives a byte to each of the numbers that are packed in words.
func gatherFields(dst []byte, s *slab, columns []int) {
	bits, mask := uint(s.Bits), uint32(1)<<s.Bits-1
	var ones uint32
	if s.Code == quant.LessOne {
		// A zero point of 0 wrapped around, and borrowed from its neighbour. One addition undoes both.
		ones = ^uint32(0) / mask
	}
	for row := range s.rows() {
		out, first := dst[row*len(columns):][:len(columns)], s.rowIndex(s.top+row)
		for i, at := range columns {
			bit := uint(first+at) * bits
			out[i] = byte((binary.LittleEndian.Uint32(s.data[bit/32*4:]) + ones) >> (bit % 32) & mask)
		}
	}
}

func (w *worker) gatherFloats(tile []byte, s *slab) (err error) {
	to, stored := s.floatType(w.dtype), tile
	if s.from != to {
		stored = scratch(&w.packed, s.rows()*s.cols()*s.from.Size())
	}
	if s.from == dtype.Float32 {
		gather(as[float32](stored), as[float32](s.data), s, w.columns(s))
	} else {
		gather(as[uint16](stored), as[uint16](s.data), s, w.columns(s))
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

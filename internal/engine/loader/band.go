package loader

import (
	"slices"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/layout"
)

// bandBytes is the size of a band in float32, unless one row is longer. A worker's buffers then stay in its core's cache.
const bandBytes = device.StageBytes / 8

// bandReader is one worker's buffers, for reading a few rows of a weight as float32 whatever its strides.
type bandReader struct {
	stored, packed []byte
	values, spare  []byte // Of float32.
}

func resized(buffer *[]byte, n int) []byte {
	*buffer = slices.Grow((*buffer)[:0], n)[:n]
	return *buffer
}

// read gives some rows, one after another. They are valid until the next call.
func (r *bandReader) read(from source, w hf.Weight, rows layout.Span) ([]float32, error) {
	if rows.Len == 0 {
		return nil, nil
	}
	size := w.DType.Size()
	packed := resized(&r.packed, rows.Len*w.Cols*size)
	for row, end := rows.Start, rows.Start+rows.Len; row < end; {
		run, stored := w, row
		if run.Rows = end - row; w.Run > 0 {
			run.Rows, stored = min(run.Rows, w.Run-row%w.Run), row/w.Run*w.Period+row%w.Run
		}
		run.Offset += int64(stored) * w.RowStride * int64(size)
		if err := r.gather(packed[(row-rows.Start)*w.Cols*size:], w.Cols, from, run); err != nil {
			return nil, err
		}
		row += run.Rows
	}
	values := resized(&r.values, rows.Len*w.Cols*4)
	if w.DType == dtype.Float32 {
		copy(values, packed)
	} else if err := convert(values, dtype.Float32, packed, w.DType); err != nil {
		return nil, err
	}
	return as[float32](values), nil
}

// gather copies a weight's values to dst, whose rows are pitch values apart. One that is
// spread too widely to read at once, as a band of a transposed matrix is, goes in halves.
func (r *bandReader) gather(dst []byte, pitch int, from source, w hf.Weight) error {
	size := w.DType.Size()
	down, across := int64(w.Rows-1)*w.RowStride, int64(w.Cols-1)*w.ColStride
	if w.ColStride == 1 && (w.Rows == 1 || w.RowStride == int64(w.Cols) && pitch == w.Cols) {
		return from.read(dst[:w.Rows*w.Cols*size], w.Offset)
	}
	if bytes := (down + across + 1) * int64(size); bytes <= bandBytes {
		stored := resized(&r.stored, int(bytes))
		if err := from.read(stored, w.Offset); err != nil {
			return err
		}
		if size == 2 {
			pick(as[uint16](dst), pitch, as[uint16](stored), w)
		} else {
			pick(as[uint32](dst), pitch, as[uint32](stored), w)
		}
		return nil
	}
	first, second, skip := w, w, 0
	if down > across {
		first.Rows, second.Rows = w.Rows/2, w.Rows-w.Rows/2
		second.Offset, skip = w.Offset+int64(first.Rows*size)*w.RowStride, first.Rows*pitch
	} else {
		first.Cols, second.Cols = w.Cols/2, w.Cols-w.Cols/2
		second.Offset, skip = w.Offset+int64(first.Cols*size)*w.ColStride, first.Cols
	}
	if err := r.gather(dst, pitch, from, first); err != nil {
		return err
	}
	return r.gather(dst[skip*size:], pitch, from, second)
}

func pick[T uint16 | uint32](dst []T, pitch int, src []T, w hf.Weight) {
	for row := range w.Rows {
		out, in := dst[row*pitch:][:w.Cols], src[row*int(w.RowStride):]
		for col := range out {
			out[col] = in[col*int(w.ColStride)]
		}
	}
}

package loader

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/model"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/arch"
)

// A view is a rectangle of values in a file, and where they are to go.
type view struct {
	// These are as in hf.Weight.
	File                 int
	Offset               int64
	DType                dtype.Type
	Rows, Cols           int
	RowStride, ColStride int64

	size            int64 // Of a value, in bytes.
	matrix          device.Matrix
	index, row, col int  // The index is that of a stack's matrix.
	exact           bool // The device takes float32, whatever the plan's dtype.

	packed *packedPart // If set, each value is a band of a quantized matrix's stored plane, and row counts those.
}

// crop gives the rows × cols values of v that begin at (row, col).
func (v view) crop(row, col, rows, cols int) view {
	v.Offset += (int64(row)*v.RowStride + int64(col)*v.ColStride) * v.size
	v.row, v.col, v.Rows, v.Cols = v.row+row, v.col+col, rows, cols
	return v
}

// end is the offset just past the last value.
func (v view) end() int64 {
	return v.Offset + (int64(v.Rows-1)*v.RowStride+int64(v.Cols-1)*v.ColStride+1)*v.size
}

// transposed reports whether the file holds v column by column.
func (v view) transposed() bool { return v.Cols > 1 && v.Rows > 1 && v.ColStride > v.RowStride }

// lines describes v as the file holds it: count rows or columns, pitch bytes
// apart, each of length values that are step bytes apart.
func (v view) lines() (count, length int, pitch, step int64) {
	if v.transposed() {
		return v.Cols, v.Rows, v.ColStride * v.size, v.RowStride * v.size
	}
	return v.Rows, v.Cols, v.RowStride * v.size, v.ColStride * v.size
}

// tileType is the type that a device takes v's values in, in a plan of dtype t.
func (v view) tileType(t dtype.Type) dtype.Type {
	if v.exact {
		return dtype.Float32
	}
	return t
}

// isTile reports whether a device can take v's bytes as they are.
func (v view) isTile(t dtype.Type) bool {
	if v.packed != nil {
		return v.packed.isTile(t)
	}
	return v.DType == v.tileType(t) && v.ColStride == 1 && v.RowStride >= int64(v.Cols)
}

// within yields rectangles that together are v's values in bytes [start, end):
// as a rule the rest of one line, some whole lines, and the start of another.
func (v view) within(start, end int64) iter.Seq[view] {
	return func(yield func(view) bool) {
		count, length, pitch, step := v.lines()
		start, end, reach := start-v.Offset, end-v.Offset, int64(length-1)*step
		last, lastWhole := below(end, pitch, count), below(end-reach, pitch, count)
		for line, lines := below(start-reach, pitch, count), 0; line < last; line += lines {
			at := int64(line) * pitch
			from, to := below(start-at, step, length), below(end-at, step, length)
			if lines = 1; to-from == length {
				lines = lastWhole - line
			}
			rect := v.crop(line, from, lines, to-from)
			if v.transposed() {
				rect = v.crop(from, line, to-from, lines)
			}
			if from < to && !yield(rect) {
				return
			}
		}
	}
}

// below counts how many of the first n multiples of step, from 0, are less than limit.
func below(limit, step int64, n int) int {
	switch {
	case limit <= 0:
		return 0
	case step == 0:
		return n
	}
	return int(min((limit-1)/step+1, int64(n)))
}

// locate finds the parts in the files, and gives them in file order.
func locate(parts []model.Part, weights []hf.Weight, limit int64) ([]view, error) {
	byParam := make(map[arch.Param][]hf.Weight, len(weights))
	for _, w := range weights {
		byParam[w.Param] = append(byParam[w.Param], w)
	}
	views := make([]view, 0, 2*len(parts))
	for _, part := range parts {
		stack := part.Param
		stack.Expert = 0
		planes, ok := byParam[stack]
		if !ok {
			return nil, fmt.Errorf("the manifest has no weight for %+v", part.Param)
		}
		for _, w := range planes {
			for w, part := range turns(w.Expert(part.Param.Expert), part) {
				if w.Packed() {
					views = append(views, packedView(w, part, limit))
				} else {
					views = append(views, plainView(w, part))
				}
			}
		}
	}
	slices.SortFunc(views, func(a, b view) int {
		if a.File != b.File {
			return cmp.Compare(a.File, b.File)
		}
		return cmp.Compare(a.Offset, b.Offset)
	})
	return views, nil
}

// turns divides a part whose rows take turns with other parameters' into parts whose rows are evenly spaced.
// Each comes with a weight that finds them: by its strides, or if it is packed, every Period rows from its First.
func turns(w hf.Weight, part model.Part) iter.Seq2[hf.Weight, model.Part] {
	return func(yield func(hf.Weight, model.Part) bool) {
		span, at, stride := &part.Rows, &part.Row, &w.RowStride
		if w.Rows == 1 {
			span, at, stride = &part.Cols, &part.Col, &w.ColStride
		}
		// Numbers that share a word with those of other rows are unpacked only from successive rows.
		if w.Run == 0 || w.Run == 1 && !w.Packing.Interlocked() {
			*stride *= int64(max(w.Period, 1))
			yield(w, part)
			return
		}
		for end := span.Start + span.Len; span.Start < end; span.Start, *at = span.Start+span.Len, *at+span.Len {
			turn, shifted := span.Start/w.Run, w
			span.Len = min((turn+1)*w.Run, end) - span.Start
			others := turn * (w.Period - w.Run)
			if shifted.Period = 0; w.Packed() {
				shifted.Packing.First += others
			} else {
				shifted.Offset += int64(others) * *stride * int64(w.DType.Size())
			}
			if !yield(shifted, part) {
				return
			}
		}
	}
}

func plainView(w hf.Weight, part model.Part) view {
	v := view{File: w.File, Offset: w.Offset, DType: w.DType, RowStride: w.RowStride, ColStride: w.ColStride, size: int64(w.DType.Size())}
	v = v.crop(part.Rows.Start, part.Cols.Start, part.Rows.Len, part.Cols.Len)
	v.matrix, v.index, v.row, v.col, v.exact = part.Matrix, part.Index, part.Row, part.Col, part.Format.Values == arch.Float32
	if part.Rows.Len == 1 {
		v.RowStride = int64(part.Cols.Len) * w.ColStride // Checkpoints give a lone row any stride.
	}
	return v
}

// A piece is one read: bytes [start, end) of a file, and the views that reach into them.
type piece struct {
	file       int
	start, end int64
	views      []view
}

// whole reports whether the piece has all of each of its views. It then shares none with another piece.
func (p piece) whole() bool {
	return !slices.ContainsFunc(p.views, func(v view) bool { return v.Offset < p.start || v.end() > p.end })
}

// isTile reports whether a device can take the piece as it lies in the file.
func (p piece) isTile(t dtype.Type) bool {
	return p.end-p.start <= device.StageBytes && !slices.ContainsFunc(p.views, func(v view) bool { return !v.isTile(t) })
}

// cut covers views, which are in file order, with pieces of at most limit bytes, or of one
// value if that is larger. Bytes that several views share, or that lie between the values of
// one, are read once. Those outside every view aren't read.
func cut(views []view, limit int64) []piece {
	var pieces []piece
	for len(views) > 0 {
		// A run of views that touch, and whose values line up so that no cut splits one.
		first, end, n := views[0], views[0].end(), 1
		for ; n < len(views); n++ {
			v := views[n]
			if v.File != first.File || v.Offset > end || v.DType != first.DType || v.size != first.size || (v.Offset-first.Offset)%v.size != 0 {
				break
			}
			end = max(end, v.end())
		}
		pieces = cutRun(pieces, views[:n], end, limit)
		views = views[n:]
	}
	return pieces
}

// merge joins neighbouring pieces that fit in one read, and that take the same way to the devices in a
// plan of dtype t. Without that, each expert's few scales would be a read of their own.
func merge(pieces []piece, limit int64, t dtype.Type) []piece {
	const (
		gap       = 64  // Bytes. Scales of the inputs, which aren't loaded, lie among those of the weights.
		mostViews = 256 // Scales grow as they are loaded, so workers must share them.
	)
	merged := pieces[:0]
	var last *piece // The latest, if it is whole.
	var lastIsTile bool
	for _, p := range pieces {
		whole, isTile := p.whole(), p.isTile(t)
		near := last != nil && p.file == last.file && last.end <= p.start && p.start <= last.end+gap && (p.start-last.start)%4 == 0
		if near && whole && isTile == lastIsTile && p.end-last.start <= limit && len(last.views)+len(p.views) <= mostViews {
			last.end, last.views = p.end, last.views[:len(last.views)+len(p.views)] // Whole pieces' views follow each other.
			continue
		}
		if merged, last, lastIsTile = append(merged, p), nil, isTile; whole {
			last = &merged[len(merged)-1]
		}
	}
	return merged
}

func cutRun(pieces []piece, run []view, end, limit int64) []piece {
	size := run[0].size
	limit = max(limit/size, 1) * size
	for start := run[0].Offset; start < end; {
		for run[0].end() <= start {
			run = run[1:]
		}
		p := piece{file: run[0].File, start: start, end: min(start+limit, end)}
		n := 1
		for n < len(run) && run[n].Offset < p.end {
			n++
		}
		// Ending between lines makes one copy of what would be three.
		if i := slices.IndexFunc(run[:n], func(v view) bool { return v.end() > p.end }); i >= 0 {
			if _, _, pitch, _ := run[i].lines(); 0 < pitch && pitch <= limit/2 {
				p.end -= (p.end - run[i].Offset) % pitch
			}
		}
		p.views = run[:n]
		pieces, start = append(pieces, p), p.end
	}
	return pieces
}

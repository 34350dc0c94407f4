package loader

import (
	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/model"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/quant"
)

// A packedPart is a rank's part of one stored plane of a quantized matrix.
//
// Packed numbers can't be cut at any byte: a tile needs runs of arch.PackedRun values that may lie in as many
// lines, and a row's scale needs the whole row. So the stored tensor is read in bands of whole lines. Its view is a
// column of those bands, each of which counts as a single value, and the rank's numbers are picked from each piece.
type packedPart struct {
	quant.Packing
	param  arch.Param
	format arch.Format
	from   dtype.Type // Of stored floats.
	band   int        // The lines in a band.

	// A window's row r is row r*step+phase of the whole stored tensor. The step is 1 unless the rows of two parameters alternate.
	step, phase int

	whole  window // What the rank needs of the plane.
	matrix device.Matrix
	index  int // Of a stack's matrix.
	toRow  int // The row of the matrix that the window's first becomes.
}

// storedRow gives the stored tensor's row of numbers for a window's row.
func (p *packedPart) storedRow(row int) int { return (row*p.step + p.phase) / p.Tall }

// firstRow gives the first of a window's rows whose storedRow is at least that one.
func (p *packedPart) firstRow(stored int) int { return (stored*p.Tall - p.phase + p.step - 1) / p.step }

// A window is rows [top, bottom) and columns [left, right) of a plane.
type window struct{ top, bottom, left, right int }

func (w window) rows() int { return w.bottom - w.top }
func (w window) cols() int { return w.right - w.left }

// of gives the window of a plane that covers a window of values.
func (w window) of(f arch.Format, plane arch.Plane) window {
	if plane == arch.RowScalePlane {
		return window{w.top, w.bottom, 0, 1}
	}
	return window{w.top, w.bottom, f.Cols(plane, w.left), f.Cols(plane, w.right)}
}

// packedView gives the bands that hold a part's share of a stored plane.
func packedView(w hf.Weight, part model.Part, limit int64) view {
	p := &packedPart{Packing: w.Packing, param: w.Param, format: part.Format, from: w.DType, matrix: part.Matrix, index: part.Index, toRow: part.Row}
	p.step = max(w.Period, 1)
	p.phase = p.First % p.step
	top := p.First/p.step + part.Rows.Start
	p.whole = window{top, top + part.Rows.Len, part.Cols.Start, part.Cols.Start + part.Cols.Len}.of(p.format, p.Plane)
	p.band = p.bandLines(limit)

	first, last := p.storedRow(p.whole.top)/p.band, p.storedRow(p.whole.bottom-1)/p.band
	if p.Transposed {
		first, last = p.whole.left/p.Wide/p.band, (p.whole.right-1)/p.Wide/p.band
	}
	bands := view{File: w.File, Offset: w.Offset, RowStride: 1, ColStride: 1, size: p.Bytes(p.band), packed: p}
	return bands.crop(first, 0, last-first+1, 1)
}

// bandLines gives the fewest lines that make tiles by themselves. Where lines become
// columns it gives more if they fit in a piece, so that a tile's rows fill cache lines.
func (p *packedPart) bandLines(limit int64) int {
	switch {
	case p.Plane != arch.ValuePlane || !p.Transposed:
		return p.Weave
	case p.Code == quant.Float:
		return p.format.Group
	}
	const enough = 128
	lines := arch.PackedRun
	for lines < enough && p.Lines%(2*lines) == 0 && p.Bytes(2*lines) <= limit {
		lines *= 2
	}
	return lines
}

// isTile reports whether a device can take the stored numbers as they are.
func (p *packedPart) isTile(t dtype.Type) bool {
	asStored := p.Code == quant.Verbatim && p.Bits == p.bits(t) || p.Code == quant.Float && p.Plane != arch.ValuePlane && p.from == p.floatType(t)
	return asStored && !p.Transposed && p.Weave == 1 && p.Tall == 1 && p.Wide == 1
}

// bits is the size of the plane's numbers on a device.
func (p *packedPart) bits(t dtype.Type) int { return p.format.Encoding(p.Plane).Bits(t) }

// floatType is the type of a plane of floats on a device.
func (p *packedPart) floatType(t dtype.Type) dtype.Type {
	if p.format.Encoding(p.Plane) == arch.Plain {
		return t
	}
	return dtype.Float32
}

// A slab is some bands of a stored plane, in memory, and the window of them that a rank needs.
type slab struct {
	*packedPart
	window
	data []byte
	line int // The first line in data.
}

func newSlab(bands view, data []byte) slab {
	p := bands.packed
	s := slab{packedPart: p, window: p.whole, data: data, line: bands.row * p.band}
	if end := s.line + bands.Rows*p.band; p.Transposed {
		s.left, s.right = max(s.left, s.line*p.Wide), min(s.right, end*p.Wide)
	} else {
		s.top, s.bottom = max(s.top, p.firstRow(s.line)), min(s.bottom, p.firstRow(end))
	}
	return s
}

// rowIndex and colIndex add up to the index in data of the plane's number at (row, col).
func (s *slab) rowIndex(row int) int {
	if s.Transposed {
		return s.Index(0, s.storedRow(row))
	}
	return s.Index(s.storedRow(row)-s.line, 0)
}

func (s *slab) colIndex(col int) int {
	if s.Transposed {
		return s.Index(col/s.Wide-s.line, 0)
	}
	return s.Index(0, col/s.Wide)
}

// at gives the data from the byte that holds a number onwards.
func (s *slab) at(row, col int) []byte { return s.data[(s.rowIndex(row)+s.colIndex(col))*s.Bits/8:] }

// putSlab sends a slab's window, as it lies in the stage.
func (w *worker) putSlab(s slab) error {
	if s.rows() == 0 { // Its lines are another parameter's.
		return nil
	}
	stride := s.step * s.Length
	return w.putWindow(s, s.at(s.top, s.left)[:((s.rows()-1)*stride+s.cols())*s.Bits/8], stride)
}

func (w *worker) putWindow(s slab, data []byte, stride int) error {
	tile := s.tile(data, stride)
	if s.Tall == 1 { // Otherwise expand has checked each row before it repeated it.
		if err := w.checkScales(&s, tile); err != nil {
			return err
		}
	}
	return w.uploader.Put(s.matrix, s.toRow+s.top-s.whole.top, s.left-s.whole.left, tile)
}

func (s *slab) tile(data []byte, stride int) device.Tile {
	return device.Tile{Index: s.index, Plane: s.Plane, Data: data, Rows: s.rows(), Cols: s.cols(), Stride: stride}
}

func (w *worker) checkScales(s *slab, tile device.Tile) error {
	if scales := s.Plane == arch.ScalePlane || s.Plane == arch.RowScalePlane; scales && !finite(tile, s.format.Encoding(s.Plane), w.dtype) {
		return scaleError{s.param}
	}
	return nil
}

// rewriteSlab makes tiles of a slab that is outside the stage, and sends them.
func (w *worker) rewriteSlab(s slab) error {
	rowBytes := s.cols() * s.bits(w.dtype) / 8
	// Half of a stage leaves room for the scales of values that are quantized here.
	most := max(device.StageBytes/rowBytes/2, 1)
	for bottom := s.bottom; s.top < bottom; s.top = s.bottom {
		s.bottom = min(s.top+most, bottom)
		if s.Plane == arch.ValuePlane && s.Code == quant.Float {
			if err := w.quantize(s); err != nil {
				return err
			}
			continue
		}
		tile, err := w.reserve(s.rows() * rowBytes)
		if err == nil {
			err = w.expand(tile, s)
		}
		if err == nil {
			err = w.putWindow(s, tile, s.cols())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

package loader

import (
	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
)

// A worker moves one piece at a time from a file to the ranks.
type worker struct {
	uploader device.Uploader
	dtype    dtype.Type
	stage    []byte // What is left of the latest.

	// Made on first need, for values that a device can't take as they are.
	raw, packed []byte
	indices     indices
}

// buffer gives the memory to read a piece into.
func (w *worker) buffer(p piece) ([]byte, error) {
	if p.isTile(w.dtype) {
		return w.reserve(int(p.end - p.start))
	}
	return scratch(&w.raw, int(p.end-p.start)), nil
}

// scatter sends each value of a piece, now in its buffer, to all that want it.
func (w *worker) scatter(p piece, data []byte) error {
	send := w.rewrite
	if p.isTile(w.dtype) {
		send = w.put
	}
	for _, v := range p.views {
		for rect := range v.within(p.start, p.end) {
			if err := send(rect, data[rect.Offset-p.start:rect.end()-p.start]); err != nil {
				return err
			}
		}
	}
	return nil
}

// reserve gives n bytes of a stage.
func (w *worker) reserve(n int) (data []byte, err error) {
	if n > len(w.stage) {
		if w.stage, err = w.uploader.Stage(); err != nil {
			return nil, err
		}
	}
	const align = 16 // What follows a tile of bytes may be wider numbers.
	data, w.stage = w.stage[:n], w.stage[min((n+align-1)/align*align, len(w.stage)):]
	return data, nil
}

// put sends a tile, whose bytes are in the stage.
func (w *worker) put(v view, data []byte) error {
	if v.packed != nil {
		return w.putSlab(newSlab(v, data))
	}
	return w.uploader.Put(v.matrix, v.row, v.col, device.Tile{Index: v.index, Data: data, Rows: v.Rows, Cols: v.Cols, Stride: int(v.RowStride)})
}

// rewrite makes tiles of any view, whose bytes are outside the stage, and sends them.
func (w *worker) rewrite(v view, data []byte) error {
	if v.packed != nil {
		return w.rewriteSlab(newSlab(v, data))
	}
	most := device.StageBytes / max(v.tileType(w.dtype).Size(), v.DType.Size())
	cols := min(v.Cols, most)
	rows := most / cols
	for row := 0; row < v.Rows; row += rows {
		for col := 0; col < v.Cols; col += cols {
			rect := v.crop(row, col, min(rows, v.Rows-row), min(cols, v.Cols-col))
			if err := w.rewriteTile(rect, data[rect.Offset-v.Offset:]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *worker) rewriteTile(v view, data []byte) error {
	to := v.tileType(w.dtype)
	tile, err := w.reserve(v.Rows * v.Cols * to.Size())
	if err != nil {
		return err
	}
	switch {
	case v.DType == to:
		v.pack(tile, data)
	case v.ColStride == 1 && v.RowStride == int64(v.Cols):
		err = convert(tile, to, data, v.DType)
	default:
		v.pack(scratch(&w.packed, v.Rows*v.Cols*v.DType.Size()), data)
		err = convert(tile, to, w.packed, v.DType)
	}
	if err != nil {
		return err
	}
	v.RowStride = int64(v.Cols)
	return w.put(v, tile)
}

func (v view) pack(dst, src []byte) {
	if v.DType == dtype.Float32 {
		pack(as[float32](dst), as[float32](src), v)
	} else {
		pack(as[uint16](dst), as[uint16](src), v)
	}
}

// scratch gives n bytes of a buffer. Only the bands of a very wide matrix outgrow its first size.
func scratch(buffer *[]byte, n int) []byte {
	if len(*buffer) < n {
		*buffer = make([]byte, max(n, device.StageBytes))
	}
	return (*buffer)[:n]
}

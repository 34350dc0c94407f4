package loader

import (
	"bytes"
	"errors"
	"io"
	"math"
	"sync"
	"time"
	"unsafe"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/model"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/layout"
)

// A matrix is NaN until it is filled.
type matrix struct {
	cols   int
	values []float32
}

func newMatrix(rows, cols int) *matrix {
	m := &matrix{cols: cols, values: make([]float32, rows*cols)}
	for i := range m.values {
		m.values[i] = float32(math.NaN())
	}
	return m
}

// whole gives a part that is all of a weight.
func whole(w hf.Weight, m device.Matrix) model.Part {
	return model.Part{Part: layout.Part{Param: w.Param, Rows: layout.Span{Len: w.Rows}, Cols: layout.Span{Len: w.Cols}}, Matrix: m}
}

// A filler is a matrix that keeps what it is sent.
type filler interface {
	fill(row, col int, tile device.Tile, t dtype.Type) error
}

// uploader holds the loader to device.Uploader's terms. Like a GPU, it copies as late as it may.
type uploader struct {
	dtype  dtype.Type
	stage  []byte
	copies []func() error
}

func uploaders(t dtype.Type) func() (device.Uploader, error) {
	return func() (device.Uploader, error) { return &uploader{dtype: t}, nil }
}

var stages = sync.Pool{New: func() any { return new([device.StageBytes]byte) }}

func (u *uploader) Stage() ([]byte, error) {
	err := u.Close()
	u.stage = stages.Get().(*[device.StageBytes]byte)[:]
	return u.stage, err
}

func (u *uploader) Put(dst device.Matrix, row, col int, tile device.Tile) error {
	if !inside(tile.Data, u.stage) || tile.Stride < tile.Cols {
		return errors.New("a tile is outside the stage, or its rows overlap")
	}
	if m, ok := dst.(filler); ok {
		u.copies = append(u.copies, func() error { return m.fill(row, col, tile, u.dtype) })
	}
	return nil
}

func (u *uploader) Flush() error { return nil }

func (u *uploader) Close() (err error) {
	for _, run := range u.copies {
		err = errors.Join(err, run())
	}
	if u.stage != nil {
		stages.Put((*[device.StageBytes]byte)(u.stage))
	}
	u.stage, u.copies = nil, nil
	return err
}

func (m *matrix) fill(row, col int, tile device.Tile, t dtype.Type) error {
	return m.fillFrom(row, col, tile, t.Get)
}

func (m *matrix) fillFrom(row, col int, tile device.Tile, get func(data []byte, i int) float32) error {
	for r := range tile.Rows {
		out := m.values[(row+r)*m.cols:][:m.cols][col : col+tile.Cols]
		for c, old := range out {
			if !math.IsNaN(float64(old)) {
				return errors.New("a value was sent twice")
			}
			out[c] = get(tile.Data, r*tile.Stride+c)
		}
	}
	return nil
}

func inside(part, all []byte) bool {
	offset := uintptr(unsafe.Pointer(unsafe.SliceData(part))) - uintptr(unsafe.Pointer(unsafe.SliceData(all)))
	return offset < uintptr(len(all)) && int(offset)+len(part) <= len(all)
}

// readerFunc is a file.
type readerFunc func(data []byte, offset int64) (int, error)

func (f readerFunc) ReadAt(data []byte, offset int64) (int, error) { return f(data, offset) }

// A countedFile knows how often each of its bytes was read.
type countedFile struct {
	data  []byte
	mu    sync.Mutex
	reads []uint8
}

func (f *countedFile) ReadAt(data []byte, offset int64) (int, error) {
	n, err := bytes.NewReader(f.data).ReadAt(data, offset)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.reads == nil {
		f.reads = make([]uint8, len(f.data))
	}
	for i := range n {
		f.reads[int(offset)+i]++
	}
	return n, err
}

// newLoader gives a loader of files named a, b and so on.
func newLoader(t dtype.Type, weights []hf.Weight, files ...io.ReaderAt) *Loader {
	l := &Loader{config: Config{DType: t, StallTimeout: time.Minute}, weights: weights, limit: device.StageBytes}
	for i, file := range files {
		l.sources = append(l.sources, source{name: "/model/" + string(rune('a'+i)), open: func() (io.ReaderAt, error) { return file, nil }})
	}
	return l
}

package loader

import (
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"sync"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/arch"
)

// A source is a file of weights, opened on first need.
type source struct {
	name string
	open func() (io.ReaderAt, error)
}

func fileSource(file hf.File) source {
	return source{name: file.Path, open: sync.OnceValues(func() (io.ReaderAt, error) { return os.Open(file.Path) })}
}

func (s source) read(data []byte, offset int64) error {
	file, err := s.open()
	if err != nil {
		return err
	}
	n, err := file.ReadAt(data, offset)
	switch {
	case n == len(data):
		return nil
	case errors.Is(err, io.EOF):
		return fmt.Errorf("it has no byte %d, so it was cut short after its header was read: restore it and load again", offset+int64(n))
	}
	return err
}

func (s source) close() {
	if file, err := s.open(); err == nil {
		if closer, ok := file.(io.Closer); ok {
			closer.Close()
		}
	}
}

// dummy lays a model out over two made-up files: ones for the norms' weights,
// and noise for the rest. So dummy weights take the path that real ones do, and
// are the same at any number of ranks.
func dummy(c *arch.Config, t dtype.Type) ([]source, []hf.Weight) {
	const noise, ones = 0, 1
	random := rand.New(rand.NewPCG(1, 2))
	bound := float32(math.Sqrt(3 / float64(c.Hidden))) // A projection then keeps its input's scale.
	sources := []source{
		noise: cycleSource(t, 262139, func() float32 { return bound * (2*random.Float32() - 1) }), // A prime, so that rows differ.
		ones:  cycleSource(t, 1024, func() float32 { return 1 }),
	}

	var weights []hf.Weight
	var ends [2]int64
	for _, tensor := range c.Tensors() {
		w := hf.Weight{Param: tensor.Param, File: noise, DType: t, Rows: tensor.Rows.Len(), Cols: tensor.Cols.Len(), ColStride: 1}
		if tensor.Vector && !tensor.Bias {
			w.File = ones
		}
		w.Offset, w.RowStride = ends[w.File], int64(w.Cols)
		ends[w.File] += int64(w.Rows) * int64(w.Cols) * int64(t.Size())
		weights = append(weights, w)
	}
	return sources, weights
}

func cycleSource(t dtype.Type, period int, next func() float32) source {
	return source{name: "dummy weights", open: sync.OnceValues(func() (io.ReaderAt, error) {
		values := make(cycle, period*t.Size())
		for i := range period {
			t.Put(values, i, next())
		}
		return values, nil
	})}
}

// A cycle is an endless file that repeats its bytes.
type cycle []byte

func (c cycle) ReadAt(data []byte, offset int64) (int, error) {
	n := copy(data, c[offset%int64(len(c)):])
	for n < len(data) {
		n += copy(data[n:], c)
	}
	return n, nil
}

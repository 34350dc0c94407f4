package loader

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/hotseat/hotseat/internal/hf"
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

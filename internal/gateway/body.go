package gateway

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/hotseat/hotseat/internal/openai"
)

const (
	// maxHeapBody is the largest body that is kept on Go's heap.
	maxHeapBody = 64 << 10
	// readSize is the most of a body that is read before it is charged.
	readSize = 64 << 10
)

// body is a request's body, held until the request ends so that it can be sent again.
//
// A large one is kept in a mapping of its own, where it costs only the pages that
// have arrived, is never copied to grow, and is given back the moment that it is
// released. On the heap, growth and garbage would more than double it.
//
// The handler owns it, and must call release. A transport may still be reading
// then, so its readers hold mu, and fail once the data has gone.
type body struct {
	charge charge
	mapped bool

	mu   sync.RWMutex
	data []byte
}

// hold reads a request's body. A large one is charged as it arrives, so that a client can't book that room by only stating a length.
func (g *Gateway) hold(r *http.Request, from io.Reader) (*body, error) {
	b := &body{charge: charge{total: &g.held}}
	if err := b.fill(r, from); err != nil {
		b.release()
		return nil, err
	}
	return b, nil
}

func (b *body) fill(r *http.Request, from io.Reader) error {
	if r.ContentLength > openai.MaxBodyBytes {
		return openai.TooLarge()
	}
	if err := b.charge.add(headCost(r)); err != nil {
		return err
	}
	for {
		if len(b.data) == cap(b.data) {
			if err := b.grow(int(r.ContentLength)); err != nil {
				return err
			}
		}
		n, err := from.Read(b.data[len(b.data):min(len(b.data)+readSize, cap(b.data))])
		if b.data = b.data[:len(b.data)+n]; b.mapped {
			if err := b.charge.add(n); err != nil {
				return err
			}
		}
		switch {
		case b.mapped && len(b.data) == cap(b.data):
			return openai.TooLarge()
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return openai.Invalid("", "reading the request: %v", err)
		}
	}
}

// grow makes room for the stated length, and a byte more so that the end can be read.
// A body that states none grows on the heap, and then takes room for the longest allowed.
func (b *body) grow(stated int) error {
	size := stated + 1
	if stated < len(b.data) {
		if size = max(4*len(b.data), 4<<10); size > maxHeapBody {
			size = openai.MaxBodyBytes + 1
		}
	}
	former := heapFactor * cap(b.data)
	if size <= maxHeapBody {
		b.data = append(make([]byte, 0, size), b.data...)
		return b.charge.add(heapFactor*size - former)
	}
	mapping, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return openai.Errorf(http.StatusServiceUnavailable, "the server has no memory for the request: %v", err)
	}
	avoidHugePages(mapping)
	b.data, b.mapped = append(mapping[:0], b.data...), true
	return b.charge.add(len(b.data) - former)
}

func (b *body) release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.mapped {
		_ = unix.Munmap(b.data[:cap(b.data)]) // It fails only for memory that isn't a mapping.
	}
	b.data, b.mapped = nil, false
	b.charge.refund()
}

// attach makes b the body of a request to a replica.
func (b *body) attach(request *http.Request) {
	data, mapped := b.data, b.mapped
	if len(data) == 0 {
		return
	}
	request.ContentLength = int64(len(data))
	request.GetBody = func() (io.ReadCloser, error) {
		if mapped {
			return io.NopCloser(io.NewSectionReader(b, 0, int64(len(data)))), nil
		}
		return io.NopCloser(bytes.NewReader(data)), nil // net/http knows this type, and sends it with the headers.
	}
	request.Body, _ = request.GetBody()
}

// ReadAt is for the transport's goroutines.
func (b *body) ReadAt(p []byte, offset int64) (int, error) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if b.data == nil {
		return 0, http.ErrBodyReadAfterClose
	}
	return bytes.NewReader(b.data).ReadAt(p, offset)
}

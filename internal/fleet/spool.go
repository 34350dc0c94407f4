package fleet

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
)

// spool is a response's body. It passes the replica's bytes straight on until
// that replica is being drained, and from then on reads ahead into
// memory. So a swap waits for the model to finish and never for the reader,
// who may be slow, or may be the caller that is waiting for the swap.
type spool struct {
	source  io.ReadCloser
	release func()      // Runs once, when the source has ended or is closed.
	unwatch func() bool // Cancels the reading ahead, unless it has begun.
	ahead   sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond
	reading bool // A goroutine is in source.Read.
	buffer  bytes.Buffer
	err     error // How the source ended.
}

// newSpool waits for the first byte. If the source fails before it, nothing is released.
func newSpool(draining context.Context, source io.ReadCloser, release func()) (*spool, error) {
	s := &spool{source: source, release: sync.OnceFunc(release)}
	s.changed.L = &s.mu
	first := make([]byte, 1024)
	var n int
	for n == 0 && s.err == nil {
		n, s.err = source.Read(first)
	}
	if n == 0 && !errors.Is(s.err, io.EOF) {
		source.Close()
		return nil, s.err
	}
	s.buffer = *bytes.NewBuffer(first[:n])
	if s.err != nil {
		s.release()
	}
	s.ahead.Add(1)
	s.unwatch = context.AfterFunc(draining, s.readAhead)
	return s, nil
}

func (s *spool) Read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.reading && s.buffer.Len() == 0 && s.err == nil {
		s.changed.Wait()
	}
	switch {
	case s.buffer.Len() > 0:
		return s.buffer.Read(p)
	case s.err != nil:
		return 0, s.err
	}
	n := s.pull(p)
	return n, s.err
}

// pull reads the source once. It is called with the lock held, and unlocks it during the read.
func (s *spool) pull(p []byte) int {
	s.reading = true
	s.mu.Unlock()
	n, err := s.source.Read(p)
	if err != nil {
		s.release()
	}
	s.mu.Lock()
	s.reading = false
	if s.err == nil {
		s.err = err
	}
	s.changed.Broadcast()
	return n
}

func (s *spool) readAhead() {
	defer s.ahead.Done()
	chunk := make([]byte, 32<<10)
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.err == nil {
		if s.reading {
			s.changed.Wait()
		} else {
			s.buffer.Write(chunk[:s.pull(chunk)])
		}
	}
}

func (s *spool) Close() error {
	s.mu.Lock()
	s.err = http.ErrBodyReadAfterClose
	s.changed.Broadcast()
	s.mu.Unlock()

	err := s.source.Close() // Closing the source ends a Read that is under way.
	if s.unwatch() {
		s.ahead.Done()
	}
	s.ahead.Wait()
	s.release()
	return err
}

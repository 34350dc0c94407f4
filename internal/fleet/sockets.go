package fleet

import (
	"context"
	"math"
	"syscall"
)

// sockets keeps the requests that are on replicas within the process's limit on
// open files, since each takes a socket. Further requests wait for their turn.
type sockets chan struct{}

// newSockets allows a third of the limit. A server's clients may take half, and the
// rest is for idle connections and for the files of models that are loading.
func newSockets() sockets { return make(sockets, max(OpenFileLimit()/3, 1)) }

// OpenFileLimit is how many descriptors this process may have.
func OpenFileLimit() int {
	limit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // Go has raised it to the hard limit.
	return int(min(limit.Cur, math.MaxInt32))
}

// take waits for a socket, which the caller must give back.
func (s sockets) take(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s sockets) give() { <-s }

// readAheadFrom gives the context at whose end a reply on a replica should be read into memory.
// Once half of the sockets are taken, that is at once. Otherwise readers who pause could hold
// them all, and a reader who calls a model inside its loop would wait for itself.
func (s sockets) readAheadFrom(awaited context.Context) context.Context {
	if 2*len(s) <= cap(s) {
		return awaited
	}
	now, cancel := context.WithCancel(awaited)
	cancel()
	return now
}

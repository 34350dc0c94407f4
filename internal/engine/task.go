package engine

import (
	"context"
	"time"

	"github.com/hotseat/hotseat/internal/stall"
)

// A task is a call on a goroutine of its own. A driver, a disk or another
// machine can block for ever, so whatever touches one runs where it can be left behind.
type task struct {
	done chan struct{}
	err  error // Valid once done is closed.
}

func spawn(call func() error) *task {
	t := &task{done: make(chan struct{})}
	go func() {
		defer close(t.done)
		t.err = call()
	}()
	return t
}

// wait gives the call's error, or the cause of ctx if that ends first.
func (t *task) wait(ctx context.Context) error {
	select {
	case <-t.done:
		return t.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (t *task) endsWithin(limit time.Duration) bool { return stall.Wait(t.done, limit) }

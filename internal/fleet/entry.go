package fleet

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// entry is what the fleet keeps of an app beside the state machine, from when it is added until it is removed.
type entry struct {
	ctx     context.Context // The parent of its workers' contexts.
	cancel  context.CancelFunc
	workers sync.WaitGroup
	*reporter
	reloading *semaphore.Weighted // Held by the one reload that may be under way.

	// The fleet's lock guards these.
	given               App  // The app as it was last applied or put, without any later resize.
	fromApply           bool // The app came from Apply, and divides the memory with the others that did.
	loadTime, closeTime time.Duration
	nextSerial          uint64 // For the first choice of its next request. It outlives any replica.
	adapters            adapterTable
}

func (f *Fleet) newEntry(r *reporter) *entry {
	e := &entry{reporter: r, reloading: semaphore.NewWeighted(1)}
	e.ctx, e.cancel = context.WithCancel(f.ctx)
	return e
}

// spawn runs work on a goroutine that both Remove and Close wait for.
func (f *Fleet) spawn(e *entry, work func()) {
	e.workers.Add(1)
	f.workers.Go(func() {
		defer e.workers.Done()
		work()
	})
}

package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/fleet/seating"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/progress"
)

// The fleet's own errors. It also passes on the errors of plans, downloads and replicas.
var (
	ErrClosed    = errors.New("hotseat is shutting down")
	ErrInvalid   = fault.BadApp
	ErrNoApp     = seating.ErrNoApp
	ErrQueueFull = seating.ErrQueueFull
	ErrConflict  = seating.ErrConflict
)

// Fleet runs apps on pools. It is safe for concurrent use.
//
// mu guards the state machine and the maps, and is never held across I/O or a
// callback. Whatever may block runs in a worker goroutine, which reports back through
// update. A fleet with no apps has no goroutines.
type Fleet struct {
	config  Config
	log     *slog.Logger
	ctx     context.Context // The parent of every worker's context. A caller's context ends only that caller's wait.
	cancel  context.CancelFunc
	workers sync.WaitGroup
	observe Observer // It is set before there is any app.

	fallbacksNeeded sync.Map // From a list of devices to the index of the linkAttempt that worked on them.
	sockets         sockets

	mu       sync.Mutex
	state    *seating.State
	entries  map[string]*entry
	running  map[seating.ID]*worker
	tickets  map[seating.ID]func(ticketResult)
	timer    *time.Timer
	wakeAt   time.Time // When the timer goes off, if it is set.
	closed   bool
	requests int           // How many requests have been accepted and haven't finished.
	drained  chan struct{} // Closed when the fleet is closed and has no requests left.

	rangesByName map[string]uint64 // For each served name, how many ranges of serial numbers its apps have taken.
}

// ticketResult is how a ticket ends. A request that wasn't refused gets the worker of its replica.
type ticketResult struct {
	worker *worker
	err    error
}

// New makes a fleet with no apps.
func New(config Config) *Fleet {
	f := &Fleet{
		config:  config,
		sockets: newSockets(),
		observe: func(string, pool.Replica) func(context.Context) { return func(context.Context) {} },
		log:     cmp.Or(config.Log, slog.New(slog.DiscardHandler)),
		state:   seating.New(seating.Config{Owner: strings.ToLower(rand.Text()[:10]), MinStay: config.MinStay, MaxWait: config.MaxWait}),
		entries: map[string]*entry{},
		running: map[seating.ID]*worker{},
		tickets: map[seating.ID]func(ticketResult){},
		drained: make(chan struct{}),

		rangesByName: map[string]uint64{},
	}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	return f
}

// update runs an event under the lock, and then carries out what the state machine decides.
func (f *Fleet) update(event func()) {
	defer crashOnPanic()
	f.mu.Lock()
	now := time.Now()
	f.state.SetTime(now)
	event()
	actions, wake := f.state.Decide()
	var announcements []func()
	for _, action := range actions {
		if announce := f.perform(action); announce != nil {
			announcements = append(announcements, announce)
		}
	}
	// A timer that fires too early does no harm, so most requests leave the timer alone.
	if !wake.IsZero() && (f.wakeAt.IsZero() || wake.Before(f.wakeAt)) {
		f.stopTimer()
		f.wakeAt, f.timer = wake, time.AfterFunc(wake.Sub(now), func() { f.update(f.stopTimer) })
	}
	f.mu.Unlock()

	for _, announce := range announcements {
		announce()
	}
}

// crashOnPanic makes a panic end the process. An HTTP server would recover it,
// and leave the lock held and every request waiting for good.
func crashOnPanic() {
	if cause := recover(); cause != nil {
		report := fmt.Sprintf("%v\n%s", cause, debug.Stack())
		go func() { panic(report) }()
		select {}
	}
}

func (f *Fleet) stopTimer() {
	if f.timer != nil {
		f.timer.Stop()
	}
	f.wakeAt, f.timer = time.Time{}, nil
}

// perform carries out an action without blocking. Logging and reporting may block,
// so it returns them as a function for update to call without the lock.
func (f *Fleet) perform(a seating.Action) (announce func()) {
	e := f.entries[a.App]
	switch a.Verb {
	case seating.Grant, seating.Finish:
		if end := f.tickets[a.Ticket]; end != nil {
			delete(f.tickets, a.Ticket)
			end(ticketResult{f.running[a.Worker], a.Err})
		}
	case seating.Survey:
		f.spawn(e, func() { f.resurvey(e, a.Model.(*version)) })
	case seating.Fetch:
		f.startFetch(e, a)
	case seating.Check:
		f.startCheck(e, a)
	case seating.Start:
		f.startReplica(e, a)
	case seating.Resize:
		f.startResize(a)
	case seating.Pause:
		f.running[a.Worker].nextTurn()
	case seating.Warm:
		f.startSpare(a)
	case seating.Drain:
		f.running[a.Worker].drain()
		return func() { f.log.Info("unloading", "app", a.App, "reason", a.Text) }
	case seating.Stop:
		f.running[a.Worker].vacate.Store(a.Vacate)
		f.running[a.Worker].stop()
	case seating.Explain:
		return func() { e.report(progress.Event{Stage: progress.Waiting, Text: a.Text}) }
	case seating.Fail:
		return func() { f.log.Error("failed", "app", a.App, "error", a.Err) }
	}
	return nil
}

// await runs a command that issues a ticket, and waits for the ticket's end.
// If ctx ends first, the work that the command began goes on.
func (f *Fleet) await(ctx context.Context, command func() (seating.ID, error)) error {
	done := make(chan error, 1)
	f.update(func() {
		if f.closed {
			done <- ErrClosed
		} else if ticket, err := command(); err != nil {
			done <- err
		} else {
			f.tickets[ticket] = func(o ticketResult) { done <- o.err }
		}
	})
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Load returns once an app's pinned replicas are ready, or one replica if it has
// none pinned. The load belongs to the fleet, and goes on if ctx ends.
func (f *Fleet) Load(ctx context.Context, name string) error {
	return f.await(ctx, func() (seating.ID, error) { return f.state.Load(name), nil })
}

// Unload lets an app's replicas finish their requests, and returns once their
// devices are free. Pinned or not, it loads again on its next request or Load.
func (f *Fleet) Unload(ctx context.Context, name string) error {
	return f.await(ctx, func() (seating.ID, error) { return f.state.Unload(name), nil })
}

// Remove refuses an app's queue, and lets the requests on its replicas run
// until they finish or ctx ends. Either way, its devices are free when it returns.
func (f *Fleet) Remove(ctx context.Context, name string) error { return f.Dismiss(name)(ctx) }

// Dismiss is the part of Remove that doesn't block, and frees the app's name at once.
// The function that it returns does the rest, and must be called exactly once.
func (f *Fleet) Dismiss(name string) (wait func(context.Context) error) {
	var e *entry
	done := make(chan error, 1)
	f.update(func() { e = f.remove(name, ErrNoApp, func(err error) { done <- err }) })
	return func(ctx context.Context) error {
		if e != nil {
			defer context.AfterFunc(ctx, e.cancel)()
			defer e.workers.Wait()
		}
		return <-done
	}
}

// remove takes an app out, and calls gone, under the lock, once its replicas have ended.
func (f *Fleet) remove(name string, cause error, gone func(error)) *entry {
	e := f.entries[name]
	delete(f.entries, name)
	f.tickets[f.state.Remove(name, cause)] = func(o ticketResult) {
		if e != nil {
			e.cancel()
		}
		gone(o.err)
	}
	return e
}

// Drain refuses all new work, and returns once the requests already accepted
// are over, queued ones included, or else when ctx ends. Close comes next.
func (f *Fleet) Drain(ctx context.Context) error {
	f.update(f.refuseNewWork)
	select {
	case <-f.drained:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (f *Fleet) refuseNewWork() {
	if !f.closed && f.requests == 0 {
		close(f.drained)
	}
	f.closed = true
}

// Close ends every replica and request at once, and returns when all devices are free.
func (f *Fleet) Close() {
	f.update(func() {
		f.refuseNewWork()
		f.stopTimer()
		for name := range f.entries {
			f.remove(name, ErrClosed, func(error) {})
		}
	})
	f.cancel()
	f.workers.Wait()
}

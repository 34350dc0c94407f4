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
	"github.com/hotseat/hotseat/internal/progress"
)

// A fleet's own errors. Plans, downloads and replicas fail with theirs.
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
// callback. All that may block runs in a worker, which reports back through
// update. A fleet with no apps has no goroutines.
type Fleet struct {
	config  Config
	log     *slog.Logger
	ctx     context.Context // Of all workers. A caller's context only ever ends its own wait.
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu       sync.Mutex
	state    *seating.State
	entries  map[string]*entry
	jobs     map[seating.ID]*job
	tickets  map[seating.ID]func(outcome)
	timer    *time.Timer
	alarm    time.Time // When the timer goes off, if it is set.
	closed   bool
	requests int           // Accepted, and not yet over.
	drained  chan struct{} // Closed once closed is set and requests is 0.
}

// outcome is how a ticket ends: with a replica for a request, and otherwise with or without an error.
type outcome struct {
	job *job
	err error
}

// New makes a fleet with no apps.
func New(config Config) *Fleet {
	f := &Fleet{
		config:  config,
		log:     cmp.Or(config.Log, slog.New(slog.DiscardHandler)),
		state:   seating.New(seating.Config{Owner: strings.ToLower(rand.Text()[:10]), MinStay: config.MinStay, MaxWait: config.MaxWait}),
		entries: map[string]*entry{},
		jobs:    map[seating.ID]*job{},
		tickets: map[seating.ID]func(outcome){},
		drained: make(chan struct{}),
	}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	return f
}

// update runs an event under the lock, and then does what follows from it.
func (f *Fleet) update(event func()) {
	defer crashOnPanic()
	f.mu.Lock()
	now := time.Now()
	f.state.At(now)
	event()
	actions, wake := f.state.Decide()
	var announcements []func()
	for _, action := range actions {
		if announce := f.perform(action); announce != nil {
			announcements = append(announcements, announce)
		}
	}
	// An alarm that is too early does no harm, so most requests leave the timer alone.
	if !wake.IsZero() && (f.alarm.IsZero() || wake.Before(f.alarm)) {
		f.silence()
		f.alarm, f.timer = wake, time.AfterFunc(wake.Sub(now), func() { f.update(f.silence) })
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

func (f *Fleet) silence() {
	if f.timer != nil {
		f.timer.Stop()
	}
	f.alarm, f.timer = time.Time{}, nil
}

// perform carries out an action without blocking. What it has to tell the log
// or the app's owner, it returns, to be run without the lock.
func (f *Fleet) perform(a seating.Action) (announce func()) {
	e := f.entries[a.App]
	switch a.Verb {
	case seating.Grant, seating.Finish:
		if end := f.tickets[a.Ticket]; end != nil {
			delete(f.tickets, a.Ticket)
			end(outcome{f.jobs[a.Job], a.Err})
		}
	case seating.Survey:
		f.spawn(e, func() { f.resurvey(e, a.Model.(*build)) })
	case seating.Fetch:
		f.startFetch(e, a)
	case seating.Start:
		f.startReplica(e, a)
	case seating.Drain:
		f.jobs[a.Job].drain()
		return func() { f.log.Info("unloading", "app", a.App, "reason", a.Text) }
	case seating.Stop:
		f.jobs[a.Job].stop()
	case seating.Explain:
		return func() { e.report(progress.Event{Stage: progress.Waiting, Text: a.Text}) }
	case seating.Fail:
		return func() { f.log.Error("failed", "app", a.App, "error", a.Err) }
	}
	return nil
}

// await runs a command that issues a ticket, and waits for the ticket's end.
// If ctx ends first, what the command began goes on.
func (f *Fleet) await(ctx context.Context, command func() (seating.ID, error)) error {
	done := make(chan error, 1)
	f.update(func() {
		if f.closed {
			done <- ErrClosed
		} else if ticket, err := command(); err != nil {
			done <- err
		} else {
			f.tickets[ticket] = func(o outcome) { done <- o.err }
		}
	})
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Load returns once an app is ready: with its pinned replicas, or else with
// one. The load belongs to the fleet, and goes on if ctx ends.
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

// Dismiss is the part of Remove that doesn't block, and frees the app's name. It gives the rest, to be called once.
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
	f.tickets[f.state.Remove(name, cause)] = func(o outcome) {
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
	f.update(f.shut)
	select {
	case <-f.drained:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (f *Fleet) shut() {
	if !f.closed && f.requests == 0 {
		close(f.drained)
	}
	f.closed = true
}

// Close ends every replica and request at once, and returns when all devices are free.
func (f *Fleet) Close() {
	f.update(func() {
		f.shut()
		f.silence()
		for name := range f.entries {
			f.remove(name, ErrClosed, func(error) {})
		}
	})
	f.cancel()
	f.workers.Wait()
}

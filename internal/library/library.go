// Package library is what the Go library and Python's broker have in common. It
// opens, names and closes a program's models, splits the calls that are too large
// for one request, and says what an error means.
package library

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/fleet"
)

// Library is the models of one program. They are apps of one fleet, which is how
// they take turns. It is safe for concurrent use.
type Library struct {
	Fleet *fleet.Fleet
	names sync.Map // The apps' names that are in use.
}

// New makes a library with no models.
func New(config fleet.Config) *Library { return &Library{Fleet: fleet.New(config)} }

// ErrClosed is the error of a call on a model that is closed, or that is closed during the call.
var ErrClosed = fault.Closed.Errorf("the model is closed")

// Model is one of a library's models. It is safe for concurrent use. Its client
// and its fleet should be used only inside Call.
type Model struct {
	App    string // What errors and `hotseat ps` call it.
	Client *client.Client
	Fleet  *fleet.Fleet

	open        context.Context // Done once Close is called.
	close       func()
	serials     atomic.Uint64 // How many sequences have been given a serial number.
	maxModelLen atomic.Int64  // As the fleet last gave it.
}

// Add gives a model that isn't loaded yet, but that can already be closed. Its
// app has the model's own name, numbered if that is taken.
func (l *Library) Add(name string) *Model {
	app := name
	for n := 2; ; n++ {
		if _, taken := l.names.LoadOrStore(app, true); !taken {
			break
		}
		app = fmt.Sprintf("%s#%d", name, n)
	}
	open, cancel := context.WithCancel(context.Background())
	m := &Model{App: app, Client: client.New(l.Fleet.Transport(app)), Fleet: l.Fleet, open: open}
	m.close = sync.OnceFunc(func() {
		m.MaxModelLen() // The fleet is about to forget it.
		cancel()
		_ = l.Fleet.Remove(open, app) // It fails only if Open never got as far as adding the app.
		l.names.Delete(app)
	})
	return m
}

// Open loads the model as app describes it, and returns once it can answer.
// After an error the model is closed, and nothing of it is left running.
func (m *Model) Open(ctx context.Context, app fleet.App) error {
	app.Name = m.App
	err := m.Fleet.Put(ctx, app)
	if err == nil {
		err = m.Fleet.Load(ctx, m.App)
	}
	if err != nil {
		m.Close()
	}
	return err
}

// Close fails the calls under way, and returns once the model's devices are free.
// A second caller waits for that too.
func (m *Model) Close() { m.close() }

// Call runs work under a context that ends with ctx or with Close. If either has
// ended when work fails, the error is ctx's or ErrClosed.
func (m *Model) Call(ctx context.Context, work func(context.Context) error) error {
	err := cmp.Or(ctx.Err(), m.open.Err())
	if err == nil {
		// This context descends from open, so that it has ended before another model can take this one's name.
		both, cancel := context.WithCancel(m.open)
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		err = work(both)
	}
	switch {
	case err == nil:
		return nil
	case m.open.Err() != nil:
		return ErrClosed
	}
	return cmp.Or(ctx.Err(), err)
}

// MaxModelLen is the longest context in tokens. It follows a reload, and keeps its last value once the model is closed.
func (m *Model) MaxModelLen() int {
	// After Close, the app's name may be another model's.
	if _, plan := m.Fleet.Describe(m.App); m.open.Err() == nil && plan.MaxModelLen > 0 {
		m.maxModelLen.Store(int64(plan.MaxModelLen))
	}
	return int(m.maxModelLen.Load())
}

// ResetPrefixCache empties the prefix cache of every replica.
func (m *Model) ResetPrefixCache(ctx context.Context) error {
	_, err := m.Fleet.ResetPrefixCache(ctx, m.App, nil) // Only a guest engine can refuse.
	return err
}

// TakeSerials numbers the next n sequences, and gives the first number. Take them
// in the order of the program's calls, and its samples are the same in every run.
// See openai.SerialHeader.
func (m *Model) TakeSerials(n int) (first uint64) {
	count := uint64(max(n, 0))
	return m.serials.Add(count) - count
}

package fleet

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/hotseat/hotseat/internal/fleet/seating"
	"github.com/hotseat/hotseat/internal/stall"
)

// exitGrace is how long a failed request waits to see whether its replica has died.
const exitGrace = 5 * time.Second

// Transport sends requests to an app, whatever their URL's host. It queues each
// until a replica is ready for it, and holds that replica until the response's
// body ends or is closed.
//
// A response is returned with the first byte of its body. If the replica dies
// before then, the request is sent once more, to another.
func (f *Fleet) Transport(name string) http.RoundTripper { return transport{f, name} }

type transport struct {
	fleet *Fleet
	app   string
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	request, err := replayable(t.numbered(request)) // A second try draws what the first would have.
	if err != nil {
		return nil, err
	}
	if request.Body != nil {
		defer request.Body.Close() // Each try gets a body of its own from GetBody.
	}
	ctx := request.Context()
	first, err := t.acquire(request, false)
	if err != nil {
		return nil, err
	}
	response, err := t.send(first, request)
	if err == nil {
		return response, nil
	}
	if !first.diesSoon(ctx) {
		t.fleet.release(first)
		return nil, err
	}

	second, errRetry := t.acquire(request, true)
	t.fleet.release(first) // An earlier release could let Drain return between the two tries.
	if errRetry != nil {
		return nil, fmt.Errorf("%w; and no other replica could take the request: %w", err, errRetry)
	}
	if response, err = t.send(second, request); err != nil {
		t.fleet.release(second)
	}
	return response, err
}

// acquire waits for a replica that can run a request's adapter. The
// replicas that a change to the app is replacing may not, so then it waits for the change.
func (t transport) acquire(request *http.Request, retry bool) (grant, error) {
	ctx := request.Context()
	for waited := false; ; waited = true {
		granted, err := t.fleet.acquire(ctx, t.app, runsModel(request), retry || waited)
		if err != nil {
			return grant{}, err
		}
		if err = granted.adapters.takes(adapterOf(ctx)); err == nil {
			return granted, nil
		}
		t.fleet.release(granted)
		if waited {
			return grant{}, err
		}
		if err := t.fleet.Load(ctx, t.app); err != nil {
			return grant{}, err
		}
	}
}

// grant is one request's hold on a replica.
type grant struct {
	*worker
	usesCache bool
	awaited   context.Context // Done once another replica waits for the request to end.
}

// replayable gives a request whose GetBody is set, if it has a body.
func replayable(request *http.Request) (*http.Request, error) {
	if request.Body == nil || request.Body == http.NoBody || request.GetBody != nil {
		return request, nil
	}
	data, err := io.ReadAll(request.Body)
	if err != nil {
		request.Body.Close()
		return nil, err
	}
	held := *request
	held.ContentLength = int64(len(data))
	held.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	return &held, nil
}

// send tries a request on a replica. If it succeeds, the response's body releases the replica.
func (t transport) send(w grant, request *http.Request) (response *http.Response, err error) {
	sockets := t.fleet.sockets
	if err := sockets.take(request.Context()); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			sockets.give()
		}
	}()
	readAhead, try := sockets.readAheadFrom(w.awaited), *request
	try.Header = w.adapters.header(request)
	if request.GetBody != nil {
		if try.Body, err = request.GetBody(); err != nil {
			return nil, err
		}
	}
	if response, err = w.replica.RoundTrip(&try); err != nil {
		return nil, err
	}
	release := func() {
		sockets.give()
		t.fleet.release(w)
	}
	if response.Body, err = newSpool(readAhead, response.Body, release); err != nil {
		return nil, err
	}
	return response, nil
}

// diesSoon reports whether a replica exits within exitGrace, which means that its death is why a request failed.
func (w *worker) diesSoon(ctx context.Context) bool {
	grace, cancel := stall.WithTimeout(ctx, exitGrace)
	defer cancel()
	select {
	case <-w.ended:
		return ctx.Err() == nil
	case <-grace.Done():
		return false
	}
}

// acquire waits for a replica, which the caller must release. A retry
// has been accepted once already, so neither a full queue nor a Drain turns it away.
func (f *Fleet) acquire(ctx context.Context, app string, usesCache, retry bool) (grant, error) {
	if ctx.Err() != nil {
		return grant{}, context.Cause(ctx)
	}
	var ticket seating.ID
	var granted grant
	done := make(chan error, 1)
	f.update(func() {
		if f.closed && (!retry || f.entries[app] == nil) {
			done <- ErrClosed
			return
		}
		f.requests++
		if usesCache {
			ticket = f.state.Enqueue(app, retry)
		} else {
			ticket = f.state.EnqueueCacheless(app, retry)
		}
		f.tickets[ticket] = func(o ticketResult) {
			if o.err != nil {
				f.requestFinished()
			} else {
				granted = grant{o.worker, usesCache, o.worker.turn}
			}
			done <- o.err
		}
	})
	select {
	case err := <-done:
		return granted, err
	case <-ctx.Done():
	}

	f.update(func() {
		if end := f.tickets[ticket]; end != nil {
			delete(f.tickets, ticket)
			f.state.Cancel(ticket)
			end(ticketResult{err: context.Cause(ctx)})
		}
	})
	if <-done == nil {
		f.release(granted)
	}
	return grant{}, context.Cause(ctx)
}

func (f *Fleet) release(g grant) {
	f.update(func() {
		if g.usesCache {
			f.state.RequestDone(g.id)
		} else {
			f.state.CachelessDone(g.id)
		}
		f.requestFinished()
	})
}

func (f *Fleet) requestFinished() {
	if f.requests--; f.requests == 0 && f.closed {
		close(f.drained)
	}
}

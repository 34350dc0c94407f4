package child

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hotseat/hotseat/internal/stall"
)

// reapGrace is how long a broken request waits to learn whether the child has died, and why.
const reapGrace = 5 * time.Second

// RoundTrip sends a request to the child, whatever the URL's scheme and host.
// If the child ends meanwhile, the request or its body fails with the cause.
func (p *Process) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, url := request.Context(), *request.URL
	url.Scheme, url.Host = "http", "replica"
	request = request.WithContext(ctx) // A RoundTripper may not change the caller's request, so this is a copy.
	request.URL = &url

	response, err := p.transport.RoundTrip(request)
	if err != nil {
		return nil, p.withCause(ctx, err)
	}
	response.Body = &body{ReadCloser: response.Body, withCause: func(err error) error { return p.withCause(ctx, err) }}
	return response, nil
}

// withCause replaces a connection's error with the child's, if the child has ended.
func (p *Process) withCause(ctx context.Context, err error) error {
	grace, cancel := stall.WithTimeout(ctx, reapGrace)
	defer cancel()
	select {
	case <-p.ending:
		select {
		case <-p.done:
		case <-ctx.Done():
		}
		if ctx.Err() == nil {
			return p.cause()
		}
	case <-grace.Done():
	}
	return err
}

// cause says why a child has ended. Unlike Err, it is never nil.
func (p *Process) cause() error {
	if p.err == nil {
		return fmt.Errorf("%s was stopped", p.config.Label)
	}
	return p.err
}

type body struct {
	io.ReadCloser
	withCause func(error) error
	closed    atomic.Bool
}

func (b *body) Read(data []byte) (int, error) {
	n, err := b.ReadCloser.Read(data)
	if err != nil && !errors.Is(err, io.EOF) && !b.closed.Load() {
		err = b.withCause(err)
	}
	return n, err
}

func (b *body) Close() error {
	b.closed.Store(true)
	return b.ReadCloser.Close()
}

// dialer keeps the open connections to a child, so that none outlives it.
// net/http would close them too, but in its own time.
type dialer struct {
	connect func(context.Context) (net.Conn, error)

	dialing sync.RWMutex // Held for reading by each dial, so that close can wait for them.
	open    sync.Map     // The keys are of type net.Conn.
}

func (d *dialer) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	d.dialing.RLock()
	defer d.dialing.RUnlock()
	conn, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	t := &tracked{Conn: conn}
	t.close = sync.OnceValue(func() error {
		defer d.open.Delete(t)
		return conn.Close()
	})
	d.open.Store(t, nil)
	return t, nil
}

func (d *dialer) close() {
	d.dialing.Lock()
	defer d.dialing.Unlock()
	for conn := range d.open.Range {
		conn.(net.Conn).Close()
	}
}

// tracked is a connection whose every Close waits for the descriptor to go. A
// plain one's second Close returns at once, even while the first is under way.
type tracked struct {
	net.Conn
	close func() error
}

func (t *tracked) Close() error { return t.close() }

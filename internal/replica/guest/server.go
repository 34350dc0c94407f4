package guest

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hotseat/hotseat/internal/anthropic"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/stall"
)

const (
	healthPath = "/health"

	// startPoll is how often a guest that is starting is asked whether it is ready.
	startPoll = 25 * time.Millisecond

	// aliveTimeout is how long a guest that has dropped a request gets to show that it still runs.
	aliveTimeout = 2 * time.Second
)

// server is the guest's HTTP API, as a handler.
type server struct {
	port  int
	key   string
	model string // The one name that the guest is sure to know.

	address   string
	transport *http.Transport
	proxy     httputil.ReverseProxy
}

// newServer picks a port that is free now, for the guest to listen on.
func newServer(model string) (*server, error) {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("finding a port for the guest engine: %w", err)
	}
	defer listener.Close()
	s := &server{port: listener.Addr().(*net.TCPAddr).Port, address: listener.Addr().String(), key: rand.Text(), model: model}

	// A guest may close an idle connection just as a request takes it, and a POST can't be sent twice.
	s.transport = &http.Transport{DisableKeepAlives: true, DisableCompression: true}
	s.proxy = httputil.ReverseProxy{
		Rewrite:        func(r *httputil.ProxyRequest) { s.redirect(r.Out) },
		ModifyResponse: s.hideAddress,
		Transport:      s.transport,
		FlushInterval:  -1,
		ErrorHandler:   s.dropped,
		ErrorLog:       log.New(io.Discard, "", 0), // The replica's output must hold only what the guest prints.
	}
	return s, nil
}

func (s *server) redirect(r *http.Request) {
	r.URL.Scheme, r.URL.Host, r.Host = "http", s.address, ""
	r.Header.Set("Authorization", "Bearer "+s.key)
}

// hideAddress turns a redirect to the guest's own port, which no client can use, into a path.
func (s *server) hideAddress(r *http.Response) error {
	if path, ok := strings.CutPrefix(r.Header.Get("Location"), "http://"+s.address+"/"); ok {
		r.Header.Set("Location", "/"+path)
	}
	return nil
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body) // The gateway has bounded it.
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	body = rename(r, body, s.model)
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	s.proxy.ServeHTTP(w, r)
}

// dropped handles a request that got no reply. If the guest has died, it breaks the
// owner's connection too, so that the owner reports the cause and tries another replica.
func (s *server) dropped(w http.ResponseWriter, r *http.Request, err error) {
	if s.check(r.Context(), aliveTimeout) != nil {
		panic(http.ErrAbortHandler)
	}
	failure := openai.Errorf(http.StatusBadGateway, "the guest engine dropped the request: %v", err)
	openai.WriteJSON(w, failure.Status, anthropic.ErrorBodyFor(r.URL.Path, failure))
}

// check asks whether the guest is healthy. A server with no health route is healthy if it answers at all.
func (s *server) check(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := stall.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, healthPath, nil)
	if err != nil {
		return err
	}
	s.redirect(request)
	response, err := s.transport.RoundTrip(request)
	switch {
	case ctx.Err() != nil && err != nil:
		return fmt.Errorf("GET %s got no answer", healthPath)
	case err != nil:
		return err
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body) // Some servers print a trace if their client leaves early.
	if response.StatusCode >= http.StatusInternalServerError {
		return fmt.Errorf("GET %s answered %s", healthPath, response.Status)
	}
	return nil
}

// await returns once the guest is healthy, or with the error of its health check once stalled is done.
func (s *server) await(stalled context.Context, timeout time.Duration) error {
	err := s.check(stalled, timeout)
	for err != nil && stalled.Err() == nil {
		time.Sleep(startPoll)
		// A check that the deadline cuts short says less than the one before it.
		if next := s.check(stalled, timeout); next == nil || stalled.Err() == nil {
			err = next
		}
	}
	return err
}

// watch checks the guest at an interval, and returns once it has been unhealthy for the whole of timeout.
func (s *server) watch(every, timeout time.Duration) error {
	var expired atomic.Bool
	timer := stall.AfterFunc(timeout, func() { expired.Store(true) })
	defer timer.Stop()
	for ; ; time.Sleep(every) {
		if err := s.check(context.Background(), timeout/2); err == nil {
			timer.Reset()
			expired.Store(false)
		} else if expired.Load() {
			return err
		}
	}
}

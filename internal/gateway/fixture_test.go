package gateway

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/gateway/config"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/progress"
)

// fixture is a gateway and a real fleet, on a pool whose replicas are handlers
// in this process, each behind a Unix socket as a real one is.
type fixture struct {
	*Gateway
	t       testing.TB
	model   string       // A model's folder.
	sockets string       // The folder of the replicas' sockets, which outlasts the fleet.
	starts  atomic.Int32 // Numbers the sockets.
	log     transcript

	// Set these before any app starts.
	answer func(app string, w http.ResponseWriter, r *http.Request)
	loads  chan error
	others []plan.Holder // Other programs, on every device.
}

func newFixture(t testing.TB, c Config) *fixture {
	sockets, err := os.MkdirTemp("", "gateway") //nolint:usetesting // t.TempDir's path can be too long for a socket.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(sockets) })
	f := &fixture{t: t, model: hftest.Write(t, hftest.Model{Layers: 1, Heads: 4}), sockets: sockets, answer: echo}
	c.Log = slog.New(slog.NewTextHandler(&f.log, nil))
	c.Fleet = fleet.New(fleet.Config{Log: c.Log, Pool: func(options.Options) pool.Pool { return fakePool{f} }})
	t.Cleanup(c.Fleet.Close)
	f.Gateway = New(c)
	return f
}

// holdLoads stops each load a quarter of the way, until its outcome is sent.
func (f *fixture) holdLoads() chan<- error {
	f.loads = make(chan error, 1)
	return f.loads
}

// echo says which app got a request, at which route, and with which key and id.
func echo(app string, w http.ResponseWriter, r *http.Request) {
	openai.WriteJSON(w, http.StatusOK, strings.TrimSpace(app+" "+r.URL.Path+" "+r.Header.Get("Authorization")+r.Header.Get("X-Request-Id")))
}

// app is one that loads on demand.
func (f *fixture) app(name, prefix string, names ...string) config.App {
	return config.App{Prefix: prefix, App: fleet.App{Name: name, Model: f.model, Names: names}}
}

func (f *fixture) apply(apps ...config.App) *fixture {
	f.t.Helper()
	if err := f.Apply(f.t.Context(), apps); err != nil {
		f.t.Fatal(err)
	}
	return f
}

// call makes a request, such as "GET /health", from this machine. Headers are names and values in turn.
func (f *fixture) call(request, body string, headers ...string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(request, " ")
	r := httptest.NewRequestWithContext(f.t.Context(), method, "http://localhost:8000"+path, strings.NewReader(body))
	r.RemoteAddr = "127.0.0.1:50000"
	for i := 0; i < len(headers); i += 2 {
		switch name, value := headers[i], headers[i+1]; name {
		case "Host":
			r.Host = value
		case "Peer":
			r.RemoteAddr = value
		default:
			r.Header.Set(name, value)
		}
	}
	w := httptest.NewRecorder()
	f.ServeHTTP(w, r)
	return w
}

// expect checks a reply's status, and that its body holds each of the texts.
func (f *fixture) expect(w *httptest.ResponseRecorder, status int, texts ...string) {
	f.t.Helper()
	if w.Code != status {
		f.t.Errorf("got status %d, want %d: %s", w.Code, status, w.Body)
	}
	for _, text := range texts {
		if !strings.Contains(w.Body.String(), text) {
			f.t.Errorf("%q is missing from: %s", text, w.Body)
		}
	}
}

// listen serves the gateway on a port, and gives its URL.
func (f *fixture) listen() string {
	server := httptest.NewServer(f)
	f.t.Cleanup(server.Close)
	return server.URL
}

func (f *fixture) eventually(what string, happened func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(time.Minute); !happened(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("waited a minute for %s", what)
		}
	}
}

func (f *fixture) status(app string) fleet.AppStatus { return f.changed(app, nil).AppStatus }

type fakePool struct{ *fixture }

func (p fakePool) Devices(context.Context, options.Options, environ.Env, progress.Func) (devices []plan.Device, _ error) {
	for i := range 4 {
		devices = append(devices, plan.Device{Name: fmt.Sprint("fake:", i), Kind: plan.CPU, Usable: 1 << 30, Holders: p.others})
	}
	return devices, nil
}

func (p fakePool) Start(ctx context.Context, spec pool.Spec, report progress.Func) (pool.Replica, error) {
	if p.loads != nil {
		report(progress.Event{Stage: progress.Loading, Done: 1 << 30, Total: 4 << 30})
		select {
		case err := <-p.loads:
			if err != nil {
				return nil, err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	// A load may still be under way as its test ends, so nothing here registers a cleanup.
	path := filepath.Join(p.sockets, fmt.Sprint(p.starts.Add(1)))
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	r := &fakeReplica{done: make(chan struct{}), Transport: &http.Transport{
		DialContext:        func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", path) },
		DisableCompression: true,
	}}
	for _, rank := range spec.Plan.Ranks {
		r.info.Devices = append(r.info.Devices, rank.Device.Name)
	}
	r.server.Handler = http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body) // Until then, net/http doesn't notice a hang-up.
		request.Body = io.NopCloser(bytes.NewReader(body))
		p.answer(spec.App, w, request)
	})
	go func() {
		defer close(r.done)
		_ = r.server.Serve(listener)
	}()
	return r, nil
}

type fakeReplica struct {
	*http.Transport
	server http.Server
	info   pool.Info
	done   chan struct{}
}

func (r *fakeReplica) Info() pool.Info       { return r.info }
func (r *fakeReplica) Done() <-chan struct{} { return r.done }
func (r *fakeReplica) Err() error            { return nil }

func (r *fakeReplica) Resize(context.Context, int) error { return nil }

func (r *fakeReplica) Stop() {
	r.server.Close()
	<-r.done
}

// transcript is a log that can be read while it is written.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(b []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(b)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

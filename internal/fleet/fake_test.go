package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/progress"
)

// What the fake pool's work takes, as on an H100 with an 8B model.
const (
	surveyTime = 100 * time.Millisecond
	startTime  = 900 * time.Millisecond
	stopTime   = 200 * time.Millisecond
	resizeTime = 5 * time.Millisecond
	tokenTime  = 10 * time.Millisecond
)

// fakePool has devices of 64 MiB. Its replicas answer with a line for each byte
// of the request: the app's name and its number of ranks.
type fakePool struct {
	t        testing.TB
	devices  int
	gpus     bool                  // Its devices are GPUs of 2 GiB instead.
	gpuBytes int64                 // Or of this size.
	refuse   func(pool.Spec) error // Makes starts fail.
	noRoom   atomic.Bool           // Makes caches fail to grow.

	mu       sync.Mutex
	running  []*fakeReplica
	surveys  int
	launched []pool.Spec
}

func newFleet(t testing.TB, config Config, devices int) (*Fleet, *fakePool) {
	p := &fakePool{t: t, devices: devices, refuse: func(pool.Spec) error { return nil }}
	config.Pool = func(options.Options) pool.Pool { return p }
	f := New(config)
	t.Cleanup(func() {
		f.Close()
		if n := len(p.replicas()); n > 0 {
			t.Errorf("%d replicas outlive the fleet", n)
		}
	})
	return f, p
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (p *fakePool) replicas() []*fakeReplica {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.running)
}

func (p *fakePool) list() (devices []plan.Device) {
	for i := range p.devices {
		d := plan.Device{Name: fmt.Sprint("cpu:", i), Kind: plan.CPU, Usable: 64 << 20}
		if p.gpus {
			d = plan.Device{Name: fmt.Sprint("cuda:", i), Kind: plan.CUDA, Usable: cmp.Or(p.gpuBytes, 2<<30)}
		}
		for _, r := range p.running {
			if bytes := r.booked.Booked(d.Name); bytes > 0 {
				d.Holders = append(d.Holders, plan.Holder{ID: r.spec.ID, App: r.spec.App, Bytes: bytes})
			}
		}
		devices = append(devices, d)
	}
	return devices
}

func (p *fakePool) Devices(ctx context.Context, _ options.Options, _ environ.Env, _ progress.Func) ([]plan.Device, error) {
	err := sleep(ctx, surveyTime)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.surveys++
	return p.list(), err
}

func (p *fakePool) Start(ctx context.Context, spec pool.Spec, report progress.Func) (pool.Replica, error) {
	r := &fakeReplica{pool: p, spec: spec, booked: spec.Plan, done: make(chan struct{})}
	r.life, r.kill = context.WithCancelCause(context.Background())
	p.mu.Lock()
	for _, d := range p.list() {
		if spec.Plan.Booked(d.Name) > d.Free() {
			p.t.Errorf("%s overbooks %s", spec.App, d.Name)
		}
	}
	p.running, p.launched = append(p.running, r), append(p.launched, spec)
	p.mu.Unlock()

	report.Report(progress.Event{Stage: progress.Loading, Done: 1, Total: 2})
	if err := errors.Join(sleep(ctx, startTime), p.refuse(spec)); err != nil {
		r.end(err)
		return nil, err
	}
	return r, nil
}

type fakeReplica struct {
	pool   *fakePool
	spec   pool.Spec
	booked plan.Plan // The pool's lock guards it.
	life   context.Context
	kill   context.CancelCauseFunc
	done   chan struct{}
	once   sync.Once
}

var errStopped = errors.New("the replica was stopped")

func (r *fakeReplica) end(cause error) {
	r.once.Do(func() {
		r.kill(cause)
		r.pool.mu.Lock()
		defer r.pool.mu.Unlock()
		r.pool.running = slices.DeleteFunc(r.pool.running, func(other *fakeReplica) bool { return other == r })
		close(r.done)
	})
}

func (r *fakeReplica) Resize(ctx context.Context, size int) error {
	book := func(size int) {
		r.pool.mu.Lock()
		defer r.pool.mu.Unlock()
		r.booked = r.booked.Resized(size)
		for _, d := range r.pool.list() {
			if d.Holders = append(d.Holders, plan.Holder{Bytes: -1}); d.Free() == 0 {
				r.pool.t.Errorf("%s overbooks %s as it grows", r.spec.App, d.Name)
			}
		}
	}
	if size > r.booked.Size && r.pool.noRoom.Load() {
		return errors.Join(sleep(ctx, resizeTime), errors.New("the device is out of memory"))
	}
	book(max(size, r.booked.Size))
	defer book(size)
	return sleep(ctx, resizeTime)
}

func (r *fakeReplica) Stop() {
	r.kill(errStopped)
	time.Sleep(stopTime)
	r.end(errStopped)
}

func (r *fakeReplica) Done() <-chan struct{} { return r.done }
func (r *fakeReplica) Err() error            { return context.Cause(r.life) }

func (r *fakeReplica) Info() pool.Info {
	info := pool.Info{PID: 42}
	for _, rank := range r.spec.Plan.Ranks {
		info.Devices = append(info.Devices, rank.Device.Name)
	}
	return info
}

// RoundTrip sends its headers at once, and buffers nothing: a reader that pauses holds up the reply.
func (r *fakeReplica) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Body == nil {
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	}
	prompt, _ := io.ReadAll(request.Body)
	body, w := io.Pipe()
	go func() {
		defer w.Close()
		defer context.AfterFunc(request.Context(), func() { w.CloseWithError(request.Context().Err()) })()
		defer context.AfterFunc(r.life, func() { w.CloseWithError(r.Err()) })()
		for range prompt {
			time.Sleep(tokenTime)
			if _, err := fmt.Fprintf(w, "%s/%d\n", r.spec.App, len(r.spec.Plan.Ranks)); err != nil {
				return
			}
		}
	}()
	return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
}

// open sends a request for some tokens. Its body can be read only once.
func open(ctx context.Context, f *Fleet, app string, tokens int) (io.ReadCloser, error) {
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://app/", io.MultiReader(strings.NewReader(strings.Repeat(".", tokens))))
	response, err := f.Transport(app).RoundTrip(request)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// ask gives a whole reply.
func ask(ctx context.Context, f *Fleet, app string, tokens int) (string, error) {
	body, err := open(ctx, f, app, tokens)
	if err != nil {
		return "", err
	}
	defer body.Close()
	reply, err := io.ReadAll(body)
	return string(reply), err
}

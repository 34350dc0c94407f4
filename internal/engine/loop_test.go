package engine

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/plan"
)

const stepTime = 10 * time.Millisecond

// A fake is a device that computes nothing: every token is 0. Its hooks may be nil.
type fake struct {
	onSubmit  func()
	onCollect func(context.Context) error
	onResize  func(size int) error

	advanced func()
	flying   [2]*device.Batch
	steps    int // Submitted.
	done     int // Collected.
	starved  int // Steps that ended with none queued behind them.
	results  [1024]device.Result
	masks    [1024 * 8]uint32
	masked   int // Steps that were given masks.
	closed   atomic.Bool
}

// timed gives a fake whose steps take stepTime.
func timed() *fake {
	return &fake{onCollect: func(context.Context) error {
		time.Sleep(stepTime)
		return nil
	}}
}

func (f *fake) Ranks() []device.Rank               { return []device.Rank{nowhere{}} }
func (f *fake) Uploader() (device.Uploader, error) { return nowhere{}, nil }

func (f *fake) Start(context.Context) error { return nil }

func (f *fake) Resize(size int) error {
	if f.steps > f.done {
		return device.ErrBusy
	}
	return f.onResize(size)
}

func (f *fake) Close() error {
	f.closed.Store(true)
	return nil
}

func (f *fake) Submit(batch *device.Batch, _ func(int, device.Ops)) error {
	if f.onSubmit != nil {
		f.onSubmit()
	}
	f.flying[f.steps%2] = batch
	f.steps++
	return nil
}

func (f *fake) Masks() []uint32 { return f.masks[:] }

func (f *fake) ApplyMasks() error {
	f.masked++
	return nil
}

func (f *fake) Collect(ctx context.Context) (results []device.Result, err error) {
	if f.onCollect != nil {
		err = f.onCollect(ctx)
	}
	results = f.results[:len(f.flying[f.done%2].Outputs)]
	if f.done++; f.done == f.steps {
		f.starved++
	}
	return results, err
}

type nowhere struct{}

func (nowhere) Matrix(layout.Shape) (device.Matrix, error)                         { return 0, nil }
func (nowhere) Buffer(layout.Extent, int, layout.Precision) (device.Buffer, error) { return 0, nil }
func (nowhere) Adapt(device.Matrix, layout.LoRA) (device.Adapted, error) {
	return device.Adapted{}, nil
}
func (nowhere) Cache(layout.Cache) (device.Cache, error)       { return 0, nil }
func (nowhere) Rotary(layout.Rotary) (device.Rotary, error)    { return 0, nil }
func (nowhere) States(layout.State) (device.States, error)     { return nil, nil }
func (nowhere) Predict(device.Predictor)                       {}
func (nowhere) Allocated(device.Category) int64                { return 0 }
func (nowhere) Stage() ([]byte, error)                         { return make([]byte, device.StageBytes), nil }
func (nowhere) Put(device.Matrix, int, int, device.Tile) error { return nil }
func (nowhere) Flush() error                                   { return nil }
func (nowhere) Close() error                                   { return nil }

// fakeConfig has the limits that an 8B model gets on an H100.
func fakeConfig() Config {
	return Config{
		Manifest: &hf.Manifest{Config: arch.Config{Hidden: 2, EmbedDim: 2, Vocab: 256}},
		Plan: plan.Plan{
			DType: dtype.BFloat16, MaxModelLen: 8192, MaxSeqs: 1024, MaxTokens: 2048, MaxOutputs: 1024,
			Caches: plan.Caches{{Blocks: 28000}}, Ranks: make([]plan.Rank, 1),
		},
	}
}

func (f *fake) start(t testing.TB) *Engine { return f.startWith(t, fakeConfig()) }

func (f *fake) startWith(t testing.TB, config Config) *Engine {
	e, err := start(t.Context(), config, func(config device.Config) (device.Group, error) {
		f.advanced = config.Advanced
		return f, nil
	})
	must(t, err)
	t.Cleanup(func() { e.Close() })
	return e
}

func submit(t testing.TB, e *Engine, maxTokens int) *Stream {
	streams, err := e.Submit(Request{Prompt: prompt(20), MaxTokens: maxTokens})
	must(t, err)
	return streams[0]
}

func TestAShortRequestDoesNotWaitForALongList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := timed().start(t)
		_, err := e.Submit(distinct(5000, 4, 20)...)
		must(t, err)
		time.Sleep(stepTime)
		_, err = readAll(t, submit(t, e, 1))
		must(t, err)
		if waiting := e.Stats().Waiting; waiting < 2500 {
			t.Errorf("only %d of the list were still waiting when the short request ended", waiting)
		}
	})
}

// distinct gives requests that share no prefix.
func distinct(n, promptLen, maxTokens int) []Request {
	requests := make([]Request, n)
	for i := range requests {
		requests[i] = Request{Prompt: prompt(promptLen), MaxTokens: maxTokens, CacheSalt: fmt.Sprint(i)}
	}
	return requests
}

func TestDeviceAlwaysHasTheNextStep(t *testing.T) {
	f := &fake{}
	generate(t, f.start(t), distinct(2048, 128, 128)...)
	if f.starved != 1 {
		t.Errorf("%d of %d steps had none behind them, and only the last should", f.starved, f.steps)
	}
	if f.masked > 0 {
		t.Errorf("%d steps waited for masks, though no request has a constraint", f.masked)
	}
}

func TestTokensPileUpForASlowReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stream := submit(t, timed().start(t), 1000)
		time.Sleep(time.Hour)
		for _, want := range []int{1000, 0} {
			if update, err := stream.Next(t.Context()); err != nil || len(update.Tokens) != want || update.Finish != Length {
				t.Errorf("got %d tokens, finish %d and %v; want %d", len(update.Tokens), update.Finish, err, want)
			}
		}
	})
}

func TestCancelFreesTheCacheWithinAStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := timed().start(t)
		streams, err := e.Submit(distinct(1100, 5, 1000)...) // Some must wait.
		must(t, err)
		time.Sleep(3*stepTime + stepTime/2)
		for _, stream := range streams[1:] {
			stream.Cancel()
		}
		time.Sleep(stepTime)
		if stats := e.Stats(); stats.Running != 1 || stats.Waiting != 0 || stats.UsedBlocks != 1 {
			t.Errorf("a step later: %+v", stats)
		}
		if got, err := readAll(t, streams[1]); len(got.Tokens) != 3 || !errors.Is(err, ErrCanceled) {
			t.Errorf("a canceled request gave %d tokens and %v", len(got.Tokens), err)
		}
		if got, err := readAll(t, streams[0]); len(got.Tokens) != 1000 || err != nil {
			t.Errorf("its neighbour gave %d tokens and %v", len(got.Tokens), err)
		}
		if synctest.Wait(); len(e.inbox.open) > 0 {
			t.Errorf("%d streams are still held", len(e.inbox.open))
		}
	})
}

func TestEveryEndReachesEveryCaller(t *testing.T) {
	var unstick chan struct{}
	for want, f := range map[string]*fake{
		"rank 2 fell off the bus": {onCollect: func(context.Context) error { return errors.New("rank 2 fell off the bus") }},
		"rank 1 is silent: a step made no progress for 1m0s": {onCollect: func(ctx context.Context) error {
			<-ctx.Done()
			return fmt.Errorf("rank 1 is silent: %w", context.Cause(ctx))
		}},
		"for 1m0s (--step-timeout): the process of rank 0 is stuck": {onSubmit: func() { <-unstick }},
	} {
		synctest.Test(t, func(t *testing.T) {
			unstick = make(chan struct{})
			e := f.start(t)
			time.Sleep(time.Hour) // Being idle is no stall.
			must(t, e.Err())

			_, streamErr := readAll(t, submit(t, e, 10))
			<-e.Done()
			_, submitErr := e.Submit(Request{Prompt: prompt(1)})
			for _, err := range []error{streamErr, submitErr, e.Err()} {
				if err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("got %v, want …%s…", err, want)
				}
			}
			if err := e.Close(); (err != nil) != (f.onSubmit != nil) || f.closed.Load() != (err == nil) {
				t.Errorf("Close gave %v; closed: %t", err, f.closed.Load())
			}
			close(unstick)
		})
	}
}

// On a CPU, a large model's prefill can take minutes.
func TestASlowStepThatAdvancesIsNoStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fake{}
		f.onCollect = func(context.Context) error {
			for range 10 {
				time.Sleep(50 * time.Second)
				f.advanced()
			}
			return nil
		}
		e := f.start(t)
		_, err := readAll(t, submit(t, e, 3))
		time.Sleep(time.Hour)
		must(t, errors.Join(err, e.Err()))
	})
}

func TestCloseFailsRunningRequestsAfterTheirTokens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := timed()
		e := f.start(t)
		stream := submit(t, e, 1000)
		time.Sleep(5 * stepTime)
		must(t, e.Close())
		if got, err := readAll(t, stream); len(got.Tokens) < 5 || !errors.Is(err, ErrClosed) || !f.closed.Load() {
			t.Errorf("got %d tokens and %v; closed: %t", len(got.Tokens), err, f.closed.Load())
		}
	})
}

func TestStartCanBeCanceledWhileADriverHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, began := &fake{}, time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := start(ctx, fakeConfig(), func(device.Config) (device.Group, error) {
			time.Sleep(time.Hour)
			return f, nil
		})
		if took := time.Since(began); !errors.Is(err, context.DeadlineExceeded) || took > time.Second+grace {
			t.Errorf("after %v: %v", took, err)
		}
		if time.Sleep(time.Hour); !f.closed.Load() {
			t.Error("the device that opened late was never closed")
		}
	})
}

// BenchmarkHost measures all that the host does, submitting included, for each step of two large loads.
func BenchmarkHost(b *testing.B) {
	for _, load := range [][2]int{{2048, 128}, {256, 2048}} {
		b.Run(fmt.Sprintf("%dx%d", load[0], load[1]), func(b *testing.B) {
			requests, steps := distinct(load[0], load[1], 128), 0
			b.ReportAllocs()
			for b.Loop() {
				f := &fake{}
				e := f.start(b)
				generate(b, e, requests...)
				must(b, e.Close())
				steps += f.steps
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(steps), "µs/step")
			b.ReportMetric(float64(steps/b.N), "steps/op")
		})
	}
}

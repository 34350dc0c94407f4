package engine

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
)

// resizable gives a config whose cache can be resized, and starts at its largest.
func resizable(t testing.TB, config Config) Config {
	t.Helper()
	var err error
	config.Plan, err = plan.Resizable(config.Plan, &config.Manifest.Config, config.Options)
	must(t, err)
	return config
}

// watched is a device that tells of each step that it is given.
type watched struct {
	device.Group
	onSubmit func()
}

func (w watched) Submit(batch *device.Batch, forward func(int, device.Ops)) error {
	w.onSubmit()
	return w.Group.Submit(batch, forward)
}

// startResizing starts an engine whose cache takes a random size every few steps, and is often parked just before.
func startResizing(t testing.TB, config Config) (e *Engine) {
	t.Helper()
	r, steps := rand.New(rand.NewPCG(1, 2)), 0
	e, err := start(t.Context(), resizable(t, config), func(c device.Config) (device.Group, error) {
		group, err := openDevice(c)
		return watched{group, func() {
			if steps++; steps%23 == 0 {
				e.inbox.addResize(resize{r.IntN(2) * r.IntN(e.sizes), make(chan error, 1)})
				e.inbox.addResize(resize{1 + r.IntN(e.sizes-1), make(chan error, 1)})
			}
		}}, err
	})
	must(t, err)
	t.Cleanup(func() { must(t, e.Close()) })
	return e
}

// The reference is a cache that can't be resized, which on a GPU is laid out differently too.
func TestAWokenModelGivesTheSameTokens(t *testing.T) {
	on := chosenDevice(t)
	windows := map[string]any{"use_sliding_window": true, "sliding_window": 21, "max_window_layers": 1}
	for name, model := range map[string]hftest.Model{
		"recurrent": hftest.RecurrentMixture(),
		"windows":   {Arch: "qwen2", Layers: 4, Heads: 3, KVHeads: 3, Hidden: 48, Config: windows},
	} {
		manifest := open(t, hf.Source{Model: hftest.Write(t, model)})
		for _, ranks := range []int{1, 3} {
			t.Run(fmt.Sprint(name, "/", ranks), func(t *testing.T) {
				config := configure(t, manifest, on, options.Options{
					DType: dtypesOn(on)[0], TensorParallelSize: ranks, MaxModelLen: 80, MaxNumSeqs: 16, DisablePrefixCaching: true,
				})
				request := Request{Prompt: prompt(60), MaxTokens: 8, Logprobs: new(1)}
				want := generate(t, startEngine(t, config), request)

				config = resizable(t, config)
				config.Plan = config.Plan.Resized(plan.Parked)
				e := startEngine(t, config)
				for _, size := range []int{plan.LeastSize, config.Plan.LargestSize()} {
					streams, err := e.Submit(request)
					must(t, err)
					must(t, e.Resize(size))
					got, err := readAll(t, streams[0])
					must(t, err)
					sameReplies(t, []Update{got}, want, true)
					must(t, e.Resize(plan.Parked))
				}
			})
		}
	}
}

// Three adapters take turns in one slot, so the cache shrinks, and at last the model is evicted, while one is loading.
func TestAdaptersLoadWhileTheCacheIsResized(t *testing.T) {
	manifest := tiny(t)
	requests := withEach(someAdapters(t, manifest))
	config := configure(t, manifest, host, options.Options{TensorParallelSize: 2, MaxModelLen: 64, MaxNumSeqs: 8, EnableLoRA: true, MaxLoRARank: 20})
	want := generate(t, startEngine(t, config), requests...)

	e := startEngine(t, resizable(t, config))
	streams, err := e.Submit(requests...)
	must(t, err)
	for i, stream := range streams {
		must(t, errors.Join(e.Resize(plan.Parked), e.Resize(1+i%(e.sizes-1))))
		got, err := readAll(t, stream)
		must(t, err)
		sameReplies(t, []Update{got}, want[i:], true)
	}

	streams, err = e.Submit(requests[1:]...)
	must(t, errors.Join(err, e.Resize(plan.LeastSize), e.Vacate()))
	if _, err := readAll(t, streams[len(streams)-1]); err != nil && !errors.Is(err, ErrVacated) {
		t.Errorf("a request of an evicted model gave %v", err)
	}
}

// startSized starts a fake whose cache has 10 sizes: so many times 512 blocks, which is one context.
func (f *fake) startSized(t *testing.T, size int) *Engine {
	config := fakeConfig()
	for i := range 10 {
		config.Plan.Sizes = append(config.Plan.Sizes, plan.CacheSize{Blocks: []int{512 * i}})
	}
	config.Plan.Caches[0].Blocks, config.Plan.Size = 512*9, size
	return f.startWith(t, config)
}

func TestAParkedEngineAsksForWhatItsRequestsNeed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := timed()
		f.onResize = func(int) error { return nil }
		e := f.startSized(t, plan.Parked)
		expect := func(want ...int) {
			t.Helper()
			synctest.Wait()
			var got []int
			if len(e.Demand()) > 0 {
				got = append(got, <-e.Demand())
			}
			if !slices.Equal(got, want) {
				t.Errorf("the demand is %v, want %v", got, want)
			}
		}
		expect()
		short := submit(t, e, 3)
		expect(1)
		long, err := e.Submit(distinct(7, 8000, 192)...) // A context each.
		must(t, err)
		expect(8)
		if time.Sleep(time.Hour); e.Stats().Waiting != 8 || e.Stats().Blocks != 0 || e.Err() != nil {
			t.Fatalf("after an hour parked: %+v, %v", e.Stats(), e.Err())
		}

		long[0].Cancel()
		expect() // From 8 to 7 isn't worth telling.
		for _, stream := range long[1:] {
			stream.Cancel()
		}
		expect(1)
		must(t, e.Resize(2))
		if blocks := e.Stats().Blocks; blocks != 1024 {
			t.Errorf("the cache has %d blocks, want 1024", blocks)
		}
		_, err = readAll(t, short)
		must(t, err)
		expect(0)
	})
}

func TestResizeErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, broken := timed(), errors.New("the card has gone")
		f.onResize = func(size int) error { return map[int]error{2: device.ErrNoMemory, 3: broken}[size] }
		e := f.startSized(t, plan.LeastSize)
		stream := submit(t, e, 50)
		time.Sleep(5 * stepTime)
		if err := e.Resize(10); err == nil || !strings.Contains(err.Error(), "no size 10") {
			t.Errorf("a size that the plan lacks gives %v", err)
		}
		if err := e.Resize(2); !errors.Is(err, device.ErrNoMemory) || e.Stats().Blocks != 512 {
			t.Errorf("a full device gives %v, and leaves %d blocks", err, e.Stats().Blocks)
		}
		if reply, err := readAll(t, stream); err != nil || len(reply.Tokens) != 50 {
			t.Errorf("the running request got %d tokens, and %v", len(reply.Tokens), err)
		}
		if err := e.Resize(3); !errors.Is(err, broken) || !errors.Is(e.Err(), broken) {
			t.Errorf("a broken device gives %v, and the engine's error is %v", err, e.Err())
		}
	})
}

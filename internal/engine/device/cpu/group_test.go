package cpu

import (
	"context"
	"errors"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/plan"
)

func tiny(ranks int) setup { return configure(llama(2, 64, 128, 4, 2, 600), ranks) }

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestStepAllocatesNothing(t *testing.T) {
	t.Run("plain", func(t *testing.T) { testStepAllocatesNothing(t, tiny(2)) })
	t.Run("quantized", func(t *testing.T) { testStepAllocatesNothing(t, configure(quantize(tiny(1).model.Config, int4), 1)) })
	t.Run("experts", func(t *testing.T) {
		testStepAllocatesNothing(t, configure(withExperts(tiny(1).model.Config, 6, 2, 32), 2))
	})
}

func testStepAllocatesNothing(t *testing.T, config setup) {
	g, forward := open(t, config)
	batch := newBatch(3, 300, 1)
	batch.Outputs[1].Logprobs, batch.Outputs[1].Top = true, device.MaxTop
	batch.Outputs[2].Sampling = device.Sampling{Repetition: 1.1, Temperature: 1, TopK: 40, TopP: 0.9, Draw: 0.5}
	for range inFlight + 1 {
		runStep(t, g, batch, forward)
	}
	if n := testing.AllocsPerRun(20, func() { runStep(t, g, batch, forward) }); n > 0 {
		t.Errorf("a step makes %g allocations", n)
	}
}

func TestAStepReportsItsProgress(t *testing.T) {
	config, reports := tiny(1), 0
	config.Advanced = func() { reports++ }
	g, forward := open(t, config)
	runStep(t, g, newBatch(1, 0, 1), forward)
	if reports < len(config.model.Layers) {
		t.Errorf("%d reports for %d layers", reports, len(config.model.Layers))
	}
}

func TestCloseUnmapsEverything(t *testing.T) {
	g, forward := open(t, tiny(2))
	batch := newBatch(1, 0, 512)
	must(t, g.Submit(batch, forward))
	must(t, g.Submit(batch, forward))
	wantError(t, g.Submit(batch, forward), "2 steps are already uncollected")
	must(t, g.Close())
	if n := len(g.(*group).memory.slabs); n > 0 {
		t.Errorf("%d slabs are still mapped", n)
	}
	wantError(t, g.Submit(batch, forward), "closed")
}

type silentPeers chan struct{}

func (p silentPeers) Exchange([]byte) ([][]byte, error) {
	<-p
	return nil, errors.New("hung up")
}

func TestCollectNamesTheSilentRanks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, peers := tiny(4), make(silentPeers)
		defer close(peers)
		config.Local, config.Peers = plan.Span{Start: 1, Len: 2}, peers
		g, forward := open(t, config)
		must(t, g.Submit(newBatch(1, 0, 9), forward))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := g.Collect(ctx)
		wantError(t, err, "rank 0, rank 3 did not finish the step: context deadline exceeded")
		must(t, g.Close())
	})
}

func TestBadBatchesAreRefused(t *testing.T) {
	g, forward := open(t, tiny(1))
	for want, spoil := range map[string]func(*device.Batch){
		"a token is 600, outside -1 to 599":          func(b *device.Batch) { b.Tokens[1] = 600 },
		"a block is 256, outside 0 to 255":           func(b *device.Batch) { b.Seqs[0].Tables[0].Blocks[0] = 256 },
		"a sequence's end is 22, outside":            func(b *device.Batch) { b.Seqs[0].Tables[0].Blocks = b.Seqs[0].Tables[0].Blocks[:1] },
		"a sequence's end is 4097, outside":          func(b *device.Batch) { b.Seqs[0].Start, b.Seqs[0].Tables[0].Blocks = 4095, make([]int, 300) },
		"the sum of the sequences' lengths is 2":     func(b *device.Batch) { b.Tokens = append(b.Tokens, 0) },
		"a table's first block is 1, outside 0 to 0": func(b *device.Batch) { b.Seqs[0].Tables[0].First = 1 },
		"the number of block tables is 0":            func(b *device.Batch) { b.Seqs[0].Tables = nil },
		"an output's row is 2":                       func(b *device.Batch) { b.Outputs[0].Row = 2 },
		"a biased token is -1":                       func(b *device.Batch) { b.Outputs[0].Sampling.Bias = []device.Bias{{Token: -1}} },
	} {
		batch := newBatch(1, 20, 2)
		spoil(batch)
		wantError(t, g.Submit(batch, forward), want)
	}
}

func TestMismatchedShapesAreRefused(t *testing.T) {
	g, _ := open(t, tiny(1))
	weight, _ := g.Ranks()[0].Matrix(layout.Shape{Rows: 64, Cols: 128})
	x, _ := g.Ranks()[0].Buffer(layout.PerToken, 64, layout.Wide)
	err := g.Submit(newBatch(1, 0, 1), func(_ int, ops device.Ops) { ops.Project(x, x, device.Projection{Weight: weight}) })
	wantError(t, err, "rank 0: a [64, 128] weight from 64 columns to 64")

	uploader, err := g.Uploader()
	must(t, err)
	defer uploader.Close()
	wantError(t, uploader.Put(weight, 0, 0, device.Tile{Index: 1, Rows: 1, Cols: 1}), "a stack of 1 has no matrix 1")
	wantError(t, uploader.Put(weight, 60, 0, device.Tile{Rows: 5, Cols: 1}), "outside its [64, 128] matrix")
}

func TestQuantizedMisuseIsRefused(t *testing.T) {
	g, _ := open(t, tiny(1))
	rank := g.Ranks()[0]
	weight, _ := rank.Matrix(layout.Shape{Rows: 64, Cols: 136, Format: int4})
	uploader, err := g.Uploader()
	must(t, err)
	defer uploader.Close()
	wantError(t, uploader.Put(weight, 0, 0, device.Tile{Plane: arch.ZeroPlane, Rows: 1, Cols: 1}), "has no plane")
	wantError(t, uploader.Put(weight, 0, 1, device.Tile{Plane: arch.ScalePlane, Rows: 1, Cols: 2}), "outside its [64, 2] matrix")
	wantError(t, uploader.Put(weight, 0, 4, device.Tile{Rows: 1, Cols: 8, Stride: 8}), "splits a run of 8")

	odd, _ := rank.Matrix(layout.Shape{Rows: 64, Cols: 64, Format: arch.Format{Values: arch.Uint4, Group: 32, Scales: arch.E8M0}})
	x, _ := rank.Buffer(layout.PerToken, 64, layout.Wide)
	err = g.Submit(newBatch(1, 0, 1), func(_ int, ops device.Ops) { ops.Project(x, x, device.Projection{Weight: odd}) })
	wantError(t, err, "no kernel multiplies")
}

// A model whose activations overflow must spoil only its own request.
func TestLogitsThatAreNotNumbersStillGiveAToken(t *testing.T) {
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	for _, set := range kernel.Available() {
		for _, pattern := range [][]float32{{nan}, {inf}, {-inf}, {nan, 1}, {1, nan}, {1, inf}} {
			for _, s := range []device.Sampling{{}, {Temperature: 1, TopP: 1}, {Temperature: 1e-45, TopK: 3, TopP: 0.5, MinP: 0.1, Draw: 0.9}} {
				logits := slices.Repeat(pattern, 700)
				token, _ := choose(set, slices.Clone(logits), &s)
				result := device.Result{Token: token}
				if result.Token < 0 || result.Token >= len(logits) {
					t.Fatalf("%s, logits %v, %+v: token %d", set.Name, pattern, s, result.Token)
				}
				if describe(set, &result, logits, 5, device.LogprobsMode{}); len(result.Top) != 5 {
					t.Errorf("%s, logits %v: %d alternatives, want 5", set.Name, pattern, len(result.Top))
				}
			}
		}
	}
}

func TestDescribe(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	if got, want := Describe(environ.Env{}.With(isaVariable+"=portable")), "portable kernels, 1 thread"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	config := tiny(1)
	config.Env = config.Env.With(isaVariable + "=sse9")
	_, err := Open(config.Config)
	wantError(t, err, `HOTSEAT_CPU_ISA: this processor has no instruction set "sse9": use one of `)
}

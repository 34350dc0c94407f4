package loader

import (
	"bytes"
	"io"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/model"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/layout"
)

func TestBandsAreReadWhateverTheStrides(t *testing.T) {
	stored := make([]float32, 400_000)
	for i := range stored {
		stored[i] = float32(i)
	}
	data := make([]byte, 4*len(stored))
	copy(as[float32](data), stored)
	file := source{open: func() (io.ReaderAt, error) { return bytes.NewReader(data), nil }}
	for name, w := range map[string]hf.Weight{
		"plain":                 {Cols: 7, RowStride: 7, ColStride: 1},
		"taking turns":          {Cols: 7, RowStride: 7, ColStride: 1, Run: 4, Period: 12},
		"transposed":            {Cols: 7, RowStride: 1, ColStride: 50},
		"transposed and spread": {Cols: 7, RowStride: 1, ColStride: 50_000},
		"spread":                {Cols: 7, RowStride: 9_000, ColStride: 2},
	} {
		var want []float32
		for row := 3; row < 33; row++ {
			at := row
			if w.Run > 0 {
				at = row/w.Run*w.Period + row%w.Run
			}
			for col := range w.Cols {
				want = append(want, stored[2+at*int(w.RowStride)+col*int(w.ColStride)])
			}
		}
		w.DType, w.Offset = dtype.Float32, 8
		var r bandReader
		if got, err := r.read(file, w, layout.Span{Start: 3, Len: 30}); err != nil || !slices.Equal(got, want) || cap(r.stored) > 2*bandBytes {
			t.Errorf("%s: got %v (%v) with a buffer of %d, want %v", name, got, err, cap(r.stored), want)
		}
	}
}

// hungFile gives zeros, once it is closed.
type hungFile chan struct{}

func (f hungFile) ReadAt(data []byte, _ int64) (int, error) {
	<-f
	clear(data)
	return len(data), nil
}

type stageCounter struct {
	discard
	stages *atomic.Int64
}

func (c stageCounter) Stage() ([]byte, error) {
	c.stages.Add(1)
	return c.discard.Stage()
}

func TestAStalledAdapterIsNamedAndKeepsNoOtherFromLoading(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	manifest, err := hf.Open(t.Context(), hf.Source{Model: hftest.Write(t, hftest.Model{Heads: 2, Layers: 1})}, nil)
	check(err)
	adapter, err := hf.OpenAdapter(t.Context(), hf.Source{Model: hftest.WriteAdapter(t, manifest.Dir, hftest.LoRA{})}, nil)
	check(err)
	binding, err := adapter.Bind(&manifest.Config, 16)
	check(err)
	laidOut, stages := layout.New(&manifest.Config), new(atomic.Int64)
	laidOut.Slots = layout.Slots{Count: 1, Rank: 16}
	slots, err := NewSlots(dtype.Float32, []*model.Decoder{{}}, func() (device.Uploader, error) { return stageCounter{make(discard, device.StageBytes), stages}, nil })
	check(err)

	hung, a := make(hungFile), NewAdapters(AdapterConfig{Manifest: manifest, Model: laidOut, Slots: slots, StallTimeout: 10 * time.Millisecond})
	a.source = func(f hf.File) source { return source{f.Path, func() (io.ReaderAt, error) { return hung, nil }} }
	for range loadsAtOnce + 1 {
		hftest.Refused(t, a.Load(t.Context(), 0, binding, false), adapter.File.Path, "made no progress", "--load-stall-timeout")
	}
	a.source, a.StallTimeout = fileSource, time.Minute
	check(a.Load(t.Context(), 0, binding, false))

	before := stages.Load()
	close(hung)
	if time.Sleep(20 * time.Millisecond); stages.Load() != before {
		t.Error("a read that ended late was written to the slot")
	}
	check(slots.Close())
}

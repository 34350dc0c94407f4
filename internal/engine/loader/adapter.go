package loader

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/stall"
)

// loadsAtOnce bounds the memory of loads, and still lets others pass one whose storage is slow.
const loadsAtOnce = 4

// AdapterConfig says which model's adapters to load.
type AdapterConfig struct {
	Manifest     *hf.Manifest
	Model        *layout.Model
	Slots        *Slots
	StallTimeout time.Duration
	Forward      func(*Band) error // If not nil, it sends each band to the other machines. Calls may be concurrent.
}

// Adapters loads LoRA adapters into slots. Loads into different slots may be concurrent.
type Adapters struct {
	AdapterConfig
	tensors []arch.Tensor         // Those that adapters can change.
	written []map[arch.Param]bool // For each slot, the tensors whose A and B may not be zeros.
	turns   chan struct{}         // Each running load has put a token in it.
	source  func(hf.File) source
}

// NewAdapters gives a loader for slots that hold zeros.
func NewAdapters(config AdapterConfig) *Adapters {
	a := &Adapters{AdapterConfig: config, turns: make(chan struct{}, loadsAtOnce), source: fileSource}
	for _, matrix := range config.Model.Adaptable() {
		a.tensors = append(a.tensors, matrix.Tensors...)
	}
	for range config.Model.Slots.Count {
		a.written = append(a.written, map[arch.Param]bool{})
	}
	return a
}

// Describe gives what a step needs to know of an adapter, but for its slot.
func (a *Adapters) Describe(b *hf.Binding) device.Adapter {
	described := device.Adapter{Rank: layout.PaddedLoRARank(b.Rank)}
	for param := range b.Pairs {
		described.Kinds |= a.Slots.ranks[0][param].Kind
	}
	return described
}

// Load fills a slot that no step uses. With checkCopies, it also compares the adapter's Copies with the base's weights.
// A fault in the adapter's values is a fault.BadModel. It returns as soon as it fails, stalls or ctx
// ends, even if a read never does, and writes nothing afterwards.
func (a *Adapters) Load(ctx context.Context, slot int, b *hf.Binding, checkCopies bool) error {
	select {
	case a.turns <- struct{}{}:
		defer func() { <-a.turns }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	l := &adapterLoad{Adapters: a, binding: b, slot: slot, file: a.source(b.File)}
	if checkCopies {
		l.planChecks()
	}
	for i := range a.tensors {
		l.planWrites(&a.tensors[i])
	}
	if err := l.run(ctx); err != nil {
		return fmt.Errorf("loading the adapter %s: %w", b.Name, err)
	}
	for param := range a.written[slot] {
		_, a.written[slot][param] = b.Pairs[param]
	}
	return nil
}

// adapterLoad is one call of Load: a list of jobs, and the workers that share it out.
type adapterLoad struct {
	*Adapters
	binding *hf.Binding
	slot    int
	file    source
	bases   []source // Of the base's weights that are compared.

	jobs    []func(context.Context, *bandReader) error
	writing sync.RWMutex // Each write holds it for reading.
}

func (l *adapterLoad) run(ctx context.Context) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	watchdog := stall.AfterFunc(l.StallTimeout, func() {
		fail(fault.Errorf("reading %s made no progress for %v: check its disk or mount, or raise %s", l.file.name, l.StallTimeout, fault.Option("load_stall_timeout")))
	})
	defer watchdog.Stop()
	ended := make(chan error, 1)
	go func() { ended <- l.work(ctx, watchdog) }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		l.writing.Lock() // The writes that have begun end first, and later ones find ctx ended.
		defer l.writing.Unlock()
		return context.Cause(ctx)
	}
}

// work does all that touches storage.
func (l *adapterLoad) work(ctx context.Context, watchdog *stall.Timer) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(cap(l.Slots.idle), len(l.jobs)) {
		workers.Go(func() {
			var r bandReader
			for i := int(next.Add(1)) - 1; i < len(l.jobs) && ctx.Err() == nil; i = int(next.Add(1)) - 1 {
				if err := l.jobs[i](ctx, &r); err != nil {
					fail(err)
				} else if ctx.Err() == nil {
					watchdog.Reset()
				}
			}
		})
	}
	workers.Wait()
	for _, s := range append(l.bases, l.file) {
		s.close()
	}
	// A file that has changed explains any other fault, and what was read of it may mix two versions.
	if err := l.binding.Verify(); err != nil {
		return err
	}
	return context.Cause(ctx)
}

// planWrites adds the jobs that give a tensor the adapter's A and B, or else zeros.
func (l *adapterLoad) planWrites(t *arch.Tensor) {
	pair, changed := l.binding.Pairs[t.Param]
	if !changed && !l.written[l.slot][t.Param] {
		return
	}
	l.written[l.slot][t.Param] = true
	rank := l.Model.Slots.Rank
	a := Band{Slot: l.slot, Param: t.Param, Rows: rank, Cols: t.Cols.Len()}
	b := Band{Slot: l.slot, Param: t.Param, Rows: t.Rows.Len(), Cols: rank, IsB: true}
	if t.IsTable() {
		a.Rows, a.Cols, b.Rows = t.Rows.Len(), rank, t.Cols.Len()
	} else if changed {
		a.Rows = layout.PaddedLoRARank(l.binding.Rank)
	}
	l.planBands(a, pair.A, 1)
	l.planBands(b, pair.B, pair.Scale)
}

// planBands cuts all of an A or a B into jobs. Whatever lies beyond the stored weight is zeros.
func (l *adapterLoad) planBands(whole Band, w hf.Weight, scale float32) {
	most := max(bandBytes/4/whole.Cols, 1)
	for band := whole; band.Row < whole.Rows; band.Row += band.Rows {
		band.Rows = min(most, whole.Rows-band.Row)
		stored := layout.Span{Start: band.Row, Len: max(min(band.Rows, w.Rows-band.Row), 0)}
		job := band
		l.jobs = append(l.jobs, func(ctx context.Context, r *bandReader) error {
			values, err := r.read(l.file, w, stored)
			if err != nil {
				return err
			}
			return l.write(ctx, job, values, w.Cols, scale)
		})
	}
}

// write puts a band in the slot. values is its first rows and columns.
func (l *adapterLoad) write(ctx context.Context, band Band, values []float32, cols int, scale float32) error {
	t := l.Slots.dtype
	if err := scaleFinite(values, scale, t); err != nil {
		return fault.BadModel.Errorf("its change to %s %w", l.Model.TensorName(band.Param), err)
	}
	l.writing.RLock()
	defer l.writing.RUnlock()
	return l.Slots.write(ctx, &band, func(stage []byte) error {
		if len(values) < band.Rows*band.Cols {
			clear(stage)
		}
		if cols == band.Cols {
			cols = len(values) // The rows follow each other on both sides.
		}
		for row := 0; row*cols < len(values); row++ {
			narrow(stage[row*band.Cols*t.Size():], t, values[row*cols:][:cols])
		}
		if l.Forward == nil {
			return nil
		}
		if len(values) > 0 {
			band.Data = stage
		}
		return l.Forward(&band)
	})
}

// scaleFinite multiplies values by scale, unless one of them would not be finite in a dtype.
func scaleFinite(values []float32, scale float32, t dtype.Type) error {
	var greatest uint32 // The bits of magnitudes order as the magnitudes do, and NaN comes last.
	for i, v := range values {
		values[i] = v * scale
		greatest = max(greatest, math.Float32bits(values[i])&^(1<<31))
	}
	switch x := math.Float32frombits(greatest); {
	case t.Round(x) <= math.MaxFloat32:
		return nil
	case x <= math.MaxFloat32 && t == dtype.Float16:
		return fault.Errorf("has a value of %g, beyond float16's greatest, 65504: use %s", x, fault.Setting("dtype", "bfloat16"))
	}
	return fault.Errorf("has a value that is NaN or infinite, so its training diverged or its file is damaged")
}

// narrow rounds values to a dtype that they are known to fit.
func narrow(dst []byte, t dtype.Type, values []float32) {
	switch dst = dst[:len(values)*t.Size()]; t {
	case dtype.BFloat16:
		out := as[uint16](dst)
		for i, x := range values[:len(out)] {
			out[i] = dtype.ToBFloat16(x)
		}
	case dtype.Float16:
		halve(as[uint16](dst), values)
	default:
		copy(as[float32](dst), values)
	}
}

// planChecks adds the jobs that compare the adapter's copies of the base's weights with those. Quantized or made-up ones can't be.
func (l *adapterLoad) planChecks() {
	for _, theirs := range l.binding.Copies {
		for _, ours := range l.Manifest.Weights {
			if ours.Param != theirs.Param || ours.Packed() {
				continue
			}
			base, most := l.source(l.Manifest.Files[ours.File]), max(bandBytes/4/ours.Cols, 1)
			l.bases = append(l.bases, base)
			for row := 0; row < ours.Rows; row += most {
				l.jobs = append(l.jobs, func(_ context.Context, r *bandReader) error {
					return l.compare(r, base, ours, theirs, layout.Span{Start: row, Len: min(most, ours.Rows-row)})
				})
			}
		}
	}
}

// compare allows for a base that was rounded to either 16-bit type for training.
func (l *adapterLoad) compare(r *bandReader, base source, ours, theirs hf.Weight, rows layout.Span) error {
	want, err := r.read(base, ours, rows)
	if err != nil {
		return fmt.Errorf("comparing it with %s: %w", base.name, err)
	}
	r.values, r.spare = r.spare, r.values
	got, err := r.read(l.file, theirs, rows)
	for i, x := range got {
		if x != want[i] && x != dtype.BFloat16.Round(want[i]) && x != dtype.Float16.Round(want[i]) {
			return fault.BadModel.Errorf("its copy of %s differs from the base's, first in row %d: it was trained on another base, or with those weights changed, so merge it into its own base instead",
				l.Model.TensorName(ours.Param), rows.Start+i/ours.Cols)
		}
	}
	return err
}

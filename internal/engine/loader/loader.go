// Package loader fills the ranks' matrices from a checkpoint. It reads each
// byte once, in file order, in large pieces, and scatters each piece to all the
// ranks that want some of it. Its memory is a few pieces, whatever the model's size.
package loader

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/model"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/stall"
)

const reportEvery = 100 * time.Millisecond

// Config says what to load.
type Config struct {
	Manifest     *hf.Manifest // Without Weights, they are made up.
	DType        dtype.Type
	StallTimeout time.Duration
	Report       progress.Func
}

// Loader is one load. One goroutine calls Fill, at most once, and then Close.
type Loader struct {
	config  Config
	sources []source
	weights []hf.Weight
	limit   int64          // The most bytes in a piece.
	busy    sync.WaitGroup // Every goroutine that it starts.

	watchdog *stall.Timer // Runs from the latest finished piece.
}

// Open starts to open the files, which can overlap with opening the devices. Fill reports any failure.
func Open(config Config) *Loader {
	l := &Loader{config: config, weights: config.Manifest.Weights, limit: device.StageBytes}
	for _, file := range config.Manifest.Files {
		l.sources = append(l.sources, fileSource(file))
	}
	if len(l.weights) == 0 {
		l.sources, l.weights = dummy(&config.Manifest.Config, config.DType)
	}
	sources := l.sources
	l.busy.Go(func() {
		for _, s := range sources {
			_, _ = s.open()
		}
	})
	return l
}

// Fill loads the parts, through uploaders that it makes and closes. It returns
// as soon as it fails, stalls or ctx ends, even if a read never does.
func (l *Loader) Fill(ctx context.Context, parts []model.Part, uploader func() (device.Uploader, error)) error {
	views, err := locate(parts, l.weights, l.limit)
	if err != nil {
		return err
	}
	pieces := merge(cut(views, l.limit), l.limit, l.config.DType)
	// Staging memory takes time to pin, so a worker must be worth it. A few hide latency on any host.
	q := newQueue(pieces, min(device.MaxUploaders, max(runtime.GOMAXPROCS(0), 4), 1+len(pieces)/8))

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	l.watchdog = stall.AfterFunc(l.config.StallTimeout, func() {
		first, _ := q.progress()
		fail(fault.Errorf("loading %s made no progress for %v, at byte %d: check its disk or mount, or raise %s",
			l.sources[first.file].name, l.config.StallTimeout, first.start, fault.Option("load_stall_timeout")))
	})
	defer l.watchdog.Stop()
	ended := make(chan struct{})
	l.busy.Go(func() {
		defer close(ended)
		var workers sync.WaitGroup
		defer workers.Wait()
		for range q.workers {
			up, err := uploader()
			if err != nil {
				fail(err)
				return
			}
			workers.Go(func() {
				if err := l.work(ctx, q, &worker{uploader: up, dtype: l.config.DType}); err != nil {
					fail(err)
				}
				if err := up.Close(); err != nil {
					fail(err)
				}
			})
		}
	})
	return l.watch(ctx, q, ended)
}

// Close waits for the reads that a failed Fill left, and closes the files.
// Until it returns, they may write to the uploaders' memory.
func (l *Loader) Close() {
	l.busy.Wait()
	for _, s := range l.sources {
		s.close()
	}
}

func (l *Loader) work(ctx context.Context, q *queue, w *worker) error {
	for ctx.Err() == nil {
		i, ok := q.take()
		if !ok {
			break
		}
		p := q.pieces[i]
		data, err := w.buffer(p)
		began := time.Now()
		if err == nil {
			err = l.sources[p.file].read(data, p.start)
		}
		q.read(time.Since(began))
		if err == nil {
			err = w.scatter(p, data)
		}
		if bad, ok := errors.AsType[scaleError](err); ok {
			err = fault.BadModel.Errorf("in %s, %w: the checkpoint is damaged", l.config.Manifest.Config.TensorName(bad.param), err)
		}
		if err != nil {
			return fmt.Errorf("loading %s: %w", l.sources[p.file].name, err)
		}
		q.finish(i)
		l.watchdog.Reset()
	}
	return nil
}

// watch reports progress until the workers or ctx have ended.
func (l *Loader) watch(ctx context.Context, q *queue, ended <-chan struct{}) error {
	var total int64
	for _, p := range q.pieces {
		total += p.end - p.start
	}
	tick := time.NewTicker(reportEvery)
	defer tick.Stop()
	for last := false; ; {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		first, done := q.progress()
		name := l.sources[first.file].name
		l.config.Report.Report(progress.Event{Stage: progress.Loading, Text: filepath.Base(name), Done: done, Total: total})
		if last {
			return nil
		}
		select {
		case <-ended:
			last = true
		case <-ctx.Done():
		case <-tick.C:
		}
	}
}

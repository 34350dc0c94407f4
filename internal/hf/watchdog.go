package hf

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf/folder"
	"github.com/hotseat/hotseat/internal/hf/hub"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/stall"
)

// watchdog notices storage that has stopped answering.
type watchdog struct {
	timeout time.Duration
	stalled context.CancelCauseFunc
}

// reading starts the clock on one access to a path. Calling done stops it.
func (w watchdog) reading(path string) (done func() bool) {
	return stall.AfterFunc(w.timeout, func() {
		w.stalled(stallError{fault.Errorf("reading %s made no progress for %s: check its storage, or raise %s", path, w.timeout, fault.Option("load_stall_timeout"))})
	}).Stop
}

// stallError is the error of storage that has stopped answering.
type stallError struct{ error }

func (e stallError) Unwrap() error { return e.error }

// mayPass reports whether err is a fault of the Hub, the storage or the process, and so says nothing against the model.
func mayPass(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errors.As(err, new(hub.FetchError)) || errors.As(err, new(stallError)) ||
		errno.Temporary() || slices.Contains([]syscall.Errno{syscall.EIO, syscall.ESTALE, syscall.ENOTCONN, syscall.ENOMEM}, errno)
}

// watchedFile is a file of weights whose every read is watched, and fails once the work is cancelled.
type watchedFile struct {
	*os.File
	ctx   context.Context
	watch watchdog
}

func (w watchdog) open(ctx context.Context, path string) (watchedFile, Stamp, error) {
	defer w.reading(path)()
	file, info, err := folder.Open(path)
	return watchedFile{file, ctx, w}, newStamp(path, info), err
}

func (f watchedFile) ReadAt(p []byte, offset int64) (int, error) {
	if err := f.ctx.Err(); err != nil {
		return 0, err
	}
	defer f.watch.reading(f.Name())()
	return f.File.ReadAt(p, offset)
}

// run does the work on a goroutine of its own. A read from a hung filesystem
// can't be interrupted, so on a stall that goroutine is left to end when the read does.
func run(ctx context.Context, source Source, report progress.Func, work func(*opener, context.Context) error) (*Manifest, error) {
	source.StallTimeout = cmp.Or(source.StallTimeout, time.Minute)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	o := &opener{source: source, report: report, watch: watchdog{source.StallTimeout, cancel}}
	done := make(chan error, 1)
	go func() {
		err := work(o, ctx)
		if o.hub != nil {
			o.hub.Close()
		}
		done <- err
	}()
	select {
	case err := <-done:
		if err != nil {
			return nil, cmp.Or(context.Cause(ctx), adviseGuest(source, err))
		}
		return &o.manifest, nil
	case <-ctx.Done():
		select { // Let a download put down its files and locks.
		case <-done:
		case <-time.After(500 * time.Millisecond):
		}
		return nil, context.Cause(ctx)
	}
}

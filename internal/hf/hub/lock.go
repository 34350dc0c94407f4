package hub

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/stall"
)

// lock takes huggingface_hub's lock on the blob. It waits for as long as the
// holder's download advances, and shows that download's progress.
func (d *download) lock(ctx context.Context, path string) (unlock func(), err error) {
	if unlock, err = d.tryLock(path); unlock != nil || err != nil {
		return unlock, err
	}
	client := d.snapshot.client
	what := "waiting for another program to download " + d.name
	client.report.Report(progress.Event{Stage: progress.Note, Text: what})
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := stall.AfterFunc(client.stall, func() { cancel(client.stalled(fmt.Sprintf("%s (it holds %s)", what, path))) })
	defer timer.Stop()
	for seen, advances := int64(0), int64(0); unlock == nil && err == nil; {
		if size := d.snapshot.arrived(d.blob); size != seen {
			d.meter.set(d.name, min(size, d.blob.Size))
			client.advances.Add(1)
			seen = size
		}
		// The holder may be busy with another file that we wait for, so progress on any counts.
		if now := client.advances.Load(); now != advances {
			timer.Reset()
			advances = now
		}
		// A blocking flock couldn't be cancelled.
		if err = pause(ctx, 50*time.Millisecond); err == nil {
			unlock, err = d.tryLock(path)
		}
	}
	return unlock, err
}

// tryLock gives nil if another holds the lock.
func (d *download) tryLock(path string) (unlock func(), err error) {
	const mode = 0o664 // Whatever the umask: a group may share the cache.
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, mode)
	if err != nil {
		return nil, err
	}
	_ = file.Chmod(mode) // Only its owner can, and has.
	unlock = func() {
		_ = unix.Flock(int(file.Fd()), unix.LOCK_UN) // A child between fork and exec shares the descriptor.
		file.Close()
	}
	err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	// A holder may remove the file as it lets go, and a lock on that one excludes nobody.
	held, _ := file.Stat()
	named, _ := os.Stat(path)
	if errors.Is(err, unix.EWOULDBLOCK) || !os.SameFile(held, named) {
		unlock()
		return nil, nil
	}
	d.unlocked = err != nil
	return unlock, nil
}

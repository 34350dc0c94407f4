package lease

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hotseat/hotseat/internal/plan"
)

// A spare's lease yields to any other. Whoever needs its bytes leaves a notice in the folder, and waits for
// the lease to end. That works between users too, who can't signal each other's processes.
const (
	noticeSuffix = ".yield"
	yieldTimeout = 5 * time.Second // Only a suspended owner takes this long.
	yieldPoll    = 5 * time.Millisecond
)

// ErrReleased is Rebook's error for a lease that has ended.
var ErrReleased = errors.New("the lease has been released")

// Rebook replaces all that a lease says and holds, in one step. It books as Take does, and after an error nothing has changed.
func (l *Lease) Rebook(ctx context.Context, record Record, p plan.Plan) error {
	l.mu.Lock()
	former := l.record
	l.mu.Unlock()
	return l.folder.book(ctx, &former, record, p, func(record Record) error {
		if record.PID = former.PID; record.ID == former.ID {
			record.Since = former.Since
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.released {
			return ErrReleased
		}
		l.setRecord(record)
		l.rewrite()
		return nil
	})
}

// Wanted is closed once another booking needs the bytes of a spare's lease.
func (l *Lease) Wanted() <-chan struct{} { return l.wanted }

// heedNotice closes wanted if there is a notice for this lease. Only the lease's own goroutine calls it.
func (l *Lease) heedNotice() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.record.Spare || l.noticed {
		return
	}
	if _, err := os.Lstat(l.folder.noticeFor(l.record)); err == nil {
		l.noticed = true
		close(l.wanted)
	}
}

// noticeFor gives the path of the notice that asks a spare to go. Another program chose the ID, so it can't be part of a path.
func (f Folder) noticeFor(spare Record) string {
	return filepath.Join(string(f), fmt.Sprintf("%.12x%s", sha256.Sum256([]byte(spare.ID)), noticeSuffix))
}

// book waits until no spare is in a plan's way. With the folder locked, it then calls write with
// the completed record. The former lease, if there is one, is the one that the record replaces.
func (f Folder) book(ctx context.Context, former *Record, record Record, p plan.Plan, write func(Record) error) error {
	notices := map[string]bool{}
	defer func() {
		for notice := range notices {
			os.Remove(notice)
		}
	}()
	for began := time.Now(); ; time.Sleep(yieldPoll) {
		spares, err := f.tryBook(ctx, former, record, p, write)
		if len(spares) == 0 || record.Spare || time.Since(began) > yieldTimeout {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		for _, spare := range spares {
			if file, err := os.OpenFile(f.noticeFor(spare), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644); err == nil {
				notices[file.Name()] = true
				file.Close()
			}
		}
	}
}

// tryBook is one attempt of book's. If only spares leave too little room, it lists them beside its error.
func (f Folder) tryBook(ctx context.Context, former *Record, record Record, p plan.Plan, write func(Record) error) (spares []Record, err error) {
	if err := f.Check(); err != nil {
		return nil, err
	}
	dir, err := f.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock(dir)
	others, err := f.read(dir)
	if err != nil {
		return nil, err
	}
	if others = f.withRemoved(others); former != nil {
		others = slices.DeleteFunc(others, former.sameLease)
	}
	record.describe(p)
	devices := p.Devices()
	for i, d := range devices {
		foreign := d.Unbooked() - d.Free() // The plan's survey saw this much in use without a booking.
		devices[i].Holders = Holders(d, others, 0)
		b := bookingOf(p, d)
		spares = append(spares, sparesInTheWay(devices[i], max(b.Bytes, b.Planned+foreign), others)...)
	}
	switch {
	case slices.ContainsFunc(devices, func(d plan.Device) bool { return p.Booked(d.Name) > d.Unbooked() }):
		return nil, plan.Busy("another program booked them first", devices)
	case len(spares) > 0:
		return spares, plan.Busy("a spare process holds them, and its program hasn't ended it", devices)
	}
	record.PID, record.OwnerPID, record.UID, record.Since = os.Getpid(), os.Getpid(), os.Getuid(), time.Now()
	return nil, write(record)
}

// sparesInTheWay lists the spares on a device, unless so many bytes fit beside them.
func sparesInTheWay(d plan.Device, bytes int64, records []Record) (spares []Record) {
	room := d.Unbooked()
	for _, h := range d.Holders {
		if h.Spare {
			room -= h.Bytes
			spares = append(spares, records[slices.IndexFunc(records, func(r Record) bool { return r.ID == h.ID })])
		}
	}
	if bytes <= room {
		return nil
	}
	return spares
}

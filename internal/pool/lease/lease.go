// Package lease lets the programs on a machine book device memory and see each
// other's bookings, with no daemon. A lease is a file that counts only while it
// is locked, and the kernel unlocks it when its holders are gone, so none is
// ever stale.
//
// The folder is shared between users, as /tmp is. Whatever is read from it is
// untrusted: sizes are bounded, values are checked and links are never followed.
package lease

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/plan"
)

const (
	// defaultFolder ignores TMPDIR, which differs between the users who must meet here.
	defaultFolder = "/tmp/hotseat"

	suffix      = ".lease"
	lockTimeout = 10 * time.Second
)

// Folder is where a machine's leases are.
type Folder string

// In gives the folder that an environment names.
func In(env environ.Env) Folder {
	return Folder(env.Abs(cmp.Or(env.Get("HOTSEAT_RUNTIME_DIR"), defaultFolder)))
}

// List gives the leases that are held, oldest first.
func (f Folder) List(ctx context.Context) ([]Record, error) {
	dir, err := f.lock(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer unlock(dir)
	return f.read(dir)
}

// Take books a plan's devices, all or none, under the ID, App and Model of
// record. If others' leases leave too little, the error is a *plan.BusyError.
func (f Folder) Take(ctx context.Context, record Record, p plan.Plan) (*Lease, error) {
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
	devices := p.Devices()
	for i, d := range devices {
		devices[i].Holders = Holders(d, others, 0)
		record.Devices = append(record.Devices, Booking{d.Name, d.Card, d.Slice.Index, d.Usable, p.Booked(d.Name)})
	}
	if slices.ContainsFunc(devices, func(d plan.Device) bool { return p.Booked(d.Name) > d.Unbooked() }) {
		return nil, plan.Busy("another program booked them first", devices)
	}
	record.PID, record.OwnerPID, record.UID, record.Since = os.Getpid(), os.Getpid(), os.Getuid(), time.Now()
	return f.write(record)
}

// Lease is a booking that this process holds.
type Lease struct{ file *os.File }

// File is the locked file. A child that inherits it holds the lease too.
func (l *Lease) File() *os.File { return l.file }

// SetPID names the process that uses the devices. It appends, so a reader never sees half a record.
func (l *Lease) SetPID(pid int) {
	fmt.Fprintf(l.file, "{\"pid\": %d}\n", pid)
}

// Release ends the lease for everyone who has its file.
func (l *Lease) Release() {
	os.Remove(l.file.Name())
	unlock(l.file)
}

// unlock unlocks a file before it closes it. Otherwise a child of another goroutine, between its
// fork and its exec, would keep the lock through its copy of the descriptor.
func unlock(file *os.File) {
	_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN)
	file.Close()
}

func tryLock(file *os.File, how int) error { return syscall.Flock(int(file.Fd()), how|syscall.LOCK_NB) }

func (f Folder) unusable(err error) error {
	return fmt.Errorf("the folder for device leases can't be used: %w (HOTSEAT_RUNTIME_DIR moves it)", err)
}

// Check makes the folder if it is missing, and reports whether a lease could be put in it.
func (f Folder) Check() error {
	if err := f.create(); err != nil {
		return f.unusable(err)
	}
	if err := unix.Access(string(f), unix.R_OK|unix.W_OK|unix.X_OK); err != nil {
		return f.unusable(&fs.PathError{Op: "write to", Path: string(f), Err: err})
	}
	return nil
}

// create makes a missing folder one in which anyone may add a file, and remove only their own.
func (f Folder) create() error {
	if err := os.MkdirAll(filepath.Dir(string(f)), 0o755); err != nil {
		return err
	}
	const mode = 0o777 | fs.ModeSticky
	if err := os.Mkdir(string(f), mode); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return os.Chmod(string(f), mode) // The umask narrowed it.
}

// lock opens the folder and locks it, so that looking and booking are one step.
func (f Folder) lock(ctx context.Context) (*os.File, error) {
	flags := os.O_RDONLY | syscall.O_DIRECTORY
	if f == defaultFolder {
		flags |= syscall.O_NOFOLLOW // Anyone could have put a link there.
	}
	dir, err := os.OpenFile(string(f), flags, 0)
	if err != nil {
		return nil, f.unusable(err)
	}
	// A blocking lock couldn't be cancelled, and others hold this one for microseconds.
	deadline := time.Now().Add(lockTimeout)
	for pause := 50 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		switch err = tryLock(dir, syscall.LOCK_EX); {
		case err == nil:
			return dir, nil
		case ctx.Err() != nil:
			err = ctx.Err()
		case !errors.Is(err, syscall.EWOULDBLOCK):
			err = f.unusable(&fs.PathError{Op: "lock", Path: string(f), Err: err})
		case time.Now().After(deadline):
			err = f.unusable(fmt.Errorf("another program, perhaps a suspended one, has kept %s locked for %s", f, lockTimeout))
		default:
			time.Sleep(pause)
			continue
		}
		dir.Close()
		return nil, err
	}
}

func (f Folder) write(record Record) (*Lease, error) {
	file, err := os.OpenFile(filepath.Join(string(f), rand.Text()+suffix), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, f.unusable(err)
	}
	l := &Lease{file}
	if err := cmp.Or(tryLock(file, syscall.LOCK_EX), json.NewEncoder(file).Encode(record), file.Chmod(0o644)); err != nil {
		l.Release()
		return nil, f.unusable(err)
	}
	return l, nil
}

func (f Folder) read(dir *os.File) ([]Record, error) {
	entries, err := dir.ReadDir(-1)
	if err != nil {
		return nil, f.unusable(err)
	}
	var records []Record
	for _, entry := range entries {
		if !entry.Type().IsRegular() || !strings.HasSuffix(entry.Name(), suffix) {
			continue
		}
		file, err := os.OpenFile(filepath.Join(string(f), entry.Name()), os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
		if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
			return nil, f.unusable(err) // To skip it would be to book its memory twice.
		} else if err != nil {
			continue // It was just released, or is no lease.
		}
		if tryLock(file, syscall.LOCK_SH) == nil {
			os.Remove(file.Name()) // All its holders were killed. Another user's stays, and is harmless.
		} else if record, ok := decode(file); ok {
			records = append(records, record)
		}
		file.Close()
	}
	slices.SortFunc(records, func(a, b Record) int { return a.Since.Compare(b.Since) })
	return records, nil
}

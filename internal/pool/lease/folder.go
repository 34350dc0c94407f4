// Package lease lets the programs on a machine book device memory and see each
// other's bookings, with no daemon. A lease is a file that counts only while it
// is locked, and the kernel unlocks it when its holders are gone, so none is
// ever stale.
//
// A file may be removed while it is held, by a user or by a cleaner of /tmp. Its
// owner then writes it again, and until then others find it through its replica.
//
// The folder is shared between users, as /tmp is. Whatever is read from it is
// untrusted: sizes are bounded, values are checked and links are never followed.
package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/stall"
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
	records, err := f.ListFiles(ctx)
	if err != nil {
		return nil, err
	}
	return f.withRemoved(records), nil
}

// ListFiles is a quicker List that misses any lease whose file has been removed and not yet restored.
func (f Folder) ListFiles(ctx context.Context) (records []Record, err error) {
	dir, err := f.lock(ctx)
	if err == nil {
		defer unlock(dir)
		records, err = f.read(dir)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return records, err
}

// Take books a plan's devices, all or none, under the ID, App, Model and Spare of record. Unless it is for a spare,
// it first has any spare that is in the way ended. If others' leases leave too little, the error is a *plan.BusyError.
func (f Folder) Take(ctx context.Context, record Record, p plan.Plan) (l *Lease, err error) {
	write := func(record Record) (err error) {
		l, err = f.newLease(record)
		return err
	}
	if err = f.book(ctx, nil, record, p, write); errors.Is(err, fs.ErrNotExist) { // The folder was removed just after it was made.
		err = f.book(ctx, nil, record, p, write)
	}
	return l, err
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
	limit, cancel := stall.WithTimeout(context.Background(), lockTimeout)
	defer cancel()
	for pause := 50 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		switch err = tryLock(dir, syscall.LOCK_EX); {
		case err == nil:
			return dir, nil
		case ctx.Err() != nil:
			err = ctx.Err()
		case !errors.Is(err, syscall.EWOULDBLOCK):
			err = f.unusable(&fs.PathError{Op: "lock", Path: string(f), Err: err})
		case limit.Err() != nil:
			err = f.unusable(fmt.Errorf("another program, perhaps a suspended one, has kept %s locked for %s", f, lockTimeout))
		default:
			time.Sleep(pause)
			continue
		}
		dir.Close()
		return nil, err
	}
}

// write makes a locked lease file that holds these contents. It needs the folder locked,
// or a reader could find the file before it is locked, and remove it.
func (f Folder) write(path string, contents []byte) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, f.unusable(err)
	}
	errLock := tryLock(file, syscall.LOCK_EX)
	_, err = file.Write(contents)
	if err := cmp.Or(errLock, err, file.Chmod(0o644)); err != nil {
		os.Remove(path)
		unlock(file)
		return nil, f.unusable(err)
	}
	return file, nil
}

// read gives the records of the held leases in the open folder dir, and removes the files of ended ones.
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
		if !isHeld(file) {
			os.Remove(file.Name()) // All its holders were killed. Another user's stays, and is harmless.
		} else if record, ok := decode(file); ok {
			records = append(records, record)
		}
		file.Close()
	}
	return records, nil
}

func isHeld(file *os.File) bool { return tryLock(file, syscall.LOCK_SH) != nil }

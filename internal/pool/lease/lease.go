package lease

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// restoreEvery is how often a lease checks that its file is still in the folder.
const restoreEvery = 200 * time.Millisecond

// Lease is a booking that this process holds. One goroutine, which Release waits for,
// writes its file again whenever that is removed, replaced or emptied.
type Lease struct {
	folder    Folder
	inherited *os.File // The first file, which the replica holds too.
	stop      context.CancelFunc
	restorer  sync.WaitGroup
	wanted    chan struct{}

	mu       sync.Mutex // Guards the rest.
	record   Record
	released bool
	noticed  bool // Whether wanted is closed.
	contents []byte
	outdated bool     // The file has older contents.
	file     *os.File // The file that was last written to the folder.
}

// newLease writes a record to a new file. It needs the folder locked.
func (f Folder) newLease(record Record) (*Lease, error) {
	contents, err := json.Marshal(record)
	if err != nil {
		return nil, err
	}
	contents = append(contents, '\n')
	file, err := f.write(filepath.Join(string(f), rand.Text()+suffix), contents)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	l := &Lease{folder: f, inherited: file, stop: stop, wanted: make(chan struct{}), record: record, contents: contents, file: file}
	l.restorer.Go(func() { l.keepRestoring(ctx) })
	return l, nil
}

// File is the locked file. A child that inherits it holds the lease too.
func (l *Lease) File() *os.File { return l.inherited }

// SetPID names the process that uses the devices. It appends, so a reader never sees half a record.
func (l *Lease) SetPID(pid int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.record.PID = pid
	line := fmt.Appendf(nil, "{\"pid\": %d}\n", pid)
	l.writeAt(line, len(l.contents))
	l.contents = append(l.contents, line...)
}

// Release ends the lease for everyone who has its file.
func (l *Lease) Release() {
	l.stop()
	l.restorer.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.released = true
	os.Remove(l.file.Name())
	if l.noticed {
		os.Remove(l.folder.noticeFor(l.record)) // Whoever left it may have been killed.
	}
	l.replaceFile(l.inherited)
	unlock(l.inherited)
}

// replaceFile lets go of any restored file, and takes another. It needs mu held.
func (l *Lease) replaceFile(file *os.File) {
	if l.file != l.inherited {
		unlock(l.file)
	}
	l.file = file
}

func (l *Lease) keepRestoring(ctx context.Context) {
	ticker := time.NewTicker(restoreEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			l.heedNotice()
			if !l.intact() {
				_ = l.restore(ctx) // The next tick tries again.
			}
		}
	}
}

// intact reports whether the lease's path still leads to the whole of its locked file.
func (l *Lease) intact() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	found, errFound := os.Lstat(l.file.Name())
	held, errHeld := l.file.Stat()
	return !l.outdated && errFound == nil && errHeld == nil && os.SameFile(found, held) && found.Size() == int64(len(l.contents))
}

// restore writes the file again under the same name, which is the one that the replica
// removes if this process dies. It doesn't check for room, since the memory is already in use.
func (l *Lease) restore(ctx context.Context) error {
	if err := l.folder.Check(); err != nil {
		return err
	}
	dir, err := l.folder.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock(dir)
	l.mu.Lock()
	defer l.mu.Unlock()
	os.Remove(l.file.Name()) // What is there may be an unlocked copy.
	file, err := l.folder.write(l.file.Name(), l.contents)
	if err == nil {
		l.replaceFile(file)
		l.outdated = false
		l.rewrite()
	}
	return err
}

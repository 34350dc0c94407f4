package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/progress"
)

const filesAtOnce = 4

// Fetch makes sure that the named files are in Dir. What arrives before a failure is kept for the next call.
func (s *Snapshot) Fetch(ctx context.Context, names []string) error {
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return exists(filepath.Join(s.Dir(), name)) })
	if len(names) == 0 {
		return nil
	}
	if s.client.offline {
		return fmt.Errorf("%s of %s is missing from the cache at %s, or is a dangling link there, and HF_HUB_OFFLINE forbids a download", names[0], s.id, s.Dir())
	}
	if s.tree == nil {
		err := s.client.retry(ctx, "looking up "+s.id, func(ctx context.Context, _ func(int64)) (err error) {
			s.tree, err = s.loadTree(ctx, s.Commit)
			return err
		})
		if err != nil {
			return err
		}
	}
	m, err := s.measure(names)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(filesAtOnce)
	for _, name := range names {
		group.Go(func() error { return s.fetch(ctx, name, m) })
	}
	switch err := group.Wait(); {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return s.diskFull(err)
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return fault.Errorf("can't write to the Hub cache (%w): set HF_HOME or pass %s", err, fault.Option("download_dir"))
	default:
		return err
	}
}

func (s *Snapshot) diskFull(cause error) error {
	return fault.Errorf("the disk is full under %s (%w): make room and try again, which resumes, or pass %s", s.client.cache, cause, fault.Option("download_dir"))
}

// measure refuses at once a download that can't finish.
func (s *Snapshot) measure(names []string) (*meter, error) {
	m := &meter{report: s.client.report, files: map[string]int64{}}
	for _, name := range names {
		b, listed := s.tree[name]
		if !listed {
			return nil, fmt.Errorf("%s has no file %s at commit %s", s.id, name, s.Commit)
		}
		if !b.known() {
			return nil, s.gated()
		}
		m.files[name] = min(s.arrived(b), b.Size)
		m.done += m.files[name]
		m.total += b.Size
	}
	var disk unix.Statfs_t
	// Some network filesystems report no size at all.
	if unix.Statfs(s.path(), &disk) == nil && disk.Blocks > 0 {
		if free, need := float64(disk.Bavail)*float64(disk.Bsize), float64(m.total-m.done); free < need {
			return nil, s.diskFull(fmt.Errorf("%s needs %.2f GB more, and %.2f GB is free", s.id, need/1e9, free/1e9))
		}
	}
	return m, nil
}

// arrived is how much of a blob anyone has downloaded. Each program's partial file starts with the blob's name.
func (s *Snapshot) arrived(b blob) (size int64) {
	blobs := os.DirFS(s.path("blobs"))
	names, _ := fs.Glob(blobs, b.id()+"*")
	for _, name := range names {
		if info, err := fs.Stat(blobs, name); err == nil {
			size = max(size, info.Size())
		}
	}
	return size
}

func (s *Snapshot) fetch(ctx context.Context, name string, m *meter) error {
	b := s.tree[name]
	d := &download{snapshot: s, name: name, blob: b, path: s.path("blobs", b.id()), meter: m}
	link := filepath.Join(s.Dir(), name)
	lock := filepath.Join(s.client.cache, ".locks", s.entry(), b.id()+".lock")
	for _, path := range []string{d.path, link, lock} {
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
	}
	unlock, err := d.lock(ctx, lock)
	if err != nil {
		return err
	}
	defer unlock()
	if exists(link) { // The lock's last holder did it all.
		m.set(name, b.Size)
		return nil
	}
	if !exists(d.path) {
		if err := d.run(ctx); err != nil {
			return err
		}
	}
	m.set(name, b.Size)
	return place(d.path, link)
}

// place links a blob into a snapshot or, on a filesystem without links, moves it there.
func place(blob, link string) error {
	target, err := filepath.Rel(filepath.Dir(link), blob)
	if err != nil {
		return err
	}
	if exists(link) { // It dangled until now.
		return nil
	}
	_ = os.Remove(link)
	err = os.Symlink(target, link)
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EPERM) {
		return os.Rename(blob, link)
	}
	return err
}

// exists follows links, so a dangling one is downloaded again.
func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// meter sums the progress of the files of one Fetch. Any goroutine may call set.
type meter struct {
	report progress.Func

	mu          sync.Mutex
	files       map[string]int64
	done, total int64
	reported    time.Time
}

func (m *meter) set(name string, done int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.done += done - m.files[name]
	m.files[name] = done
	if m.done == m.total || time.Since(m.reported) > 100*time.Millisecond {
		m.reported = time.Now()
		m.report.Report(progress.Event{Stage: progress.Downloading, Text: name, Done: m.done, Total: m.total})
	}
}

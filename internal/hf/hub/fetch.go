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

// Fetch makes sure that the named files are in Dir. What arrives before a failure is kept for the next call.
func (s *Snapshot) Fetch(ctx context.Context, names []string) error {
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return exists(filepath.Join(s.Dir(), name)) })
	if len(names) == 0 {
		return nil
	}
	if s.client.offline {
		return fmt.Errorf("%s of %s is missing from the cache at %s, or is a dangling link there, and HF_HUB_OFFLINE forbids a download", names[0], s.id, s.Dir())
	}
	return fetchError(s.fetchAll(ctx, names))
}

func (s *Snapshot) fetchAll(ctx context.Context, names []string) error {
	if s.tree == nil {
		err := s.client.retry(ctx, "looking up "+s.id, s.client.lookupTimeout, func(a *attempt) (err error) {
			s.tree, err = s.loadTree(a, s.Commit)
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
	s.client.tagCache()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(connections)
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

// tagCache tells backup programs to skip the cache, by the Cache Directory Tagging Specification.
func (c *Client) tagCache() {
	if path := filepath.Join(c.cache, "CACHEDIR.TAG"); !exists(path) {
		_ = os.WriteFile(path, []byte("Signature: 8a477f597d28d172789f06886806bc55\n"), 0o666) // The cache works without it.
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
			return nil, missing{fmt.Errorf("%s has no file %s at commit %s", s.id, name, s.Commit)}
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
	isNew := !exists(d.path)
	if isNew {
		if err := d.run(ctx); err != nil {
			return err
		}
	}
	m.set(name, b.Size)
	if isNew && s.client.noLinks { // An older blob must stay, since other snapshots link to it.
		return os.Rename(d.path, link)
	}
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

// meter sums the progress of the files of one Fetch. Any goroutine may call its methods.
type meter struct {
	report progress.Func

	mu          sync.Mutex
	files       map[string]int64
	done, total int64
	reported    time.Time
}

func (m *meter) set(name string, done int64) {
	m.update(name, func(int64) int64 { return done })
}

// raise is set for the workers of one file, whose reports may come out of order.
func (m *meter) raise(name string, done int64) {
	m.update(name, func(before int64) int64 { return max(before, done) })
}

func (m *meter) update(name string, change func(before int64) int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	done := change(m.files[name])
	m.done += done - m.files[name]
	m.files[name] = done
	if m.done == m.total || time.Since(m.reported) > 100*time.Millisecond {
		m.reported = time.Now()
		m.report.Report(progress.Event{Stage: progress.Downloading, Text: name, Done: m.done, Total: m.total})
	}
}

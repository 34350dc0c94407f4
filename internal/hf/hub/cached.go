package hub

import (
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"
)

// entryPrefix starts the name of each model's folder in the cache.
const entryPrefix = "models--"

// Cached lists the ids of the models that the cache has any part of.
func (c *Client) Cached() (ids []string) {
	entries, _ := os.ReadDir(c.cache) // A cache that can't be read has none.
	for _, entry := range entries {
		if name, ok := strings.CutPrefix(entry.Name(), entryPrefix); ok {
			ids = append(ids, strings.ReplaceAll(name, "--", "/"))
		}
	}
	return ids
}

// Entry is what the cache has of one model.
type Entry struct {
	Commit string // The one that main names or, if that has no folder, the one that was changed last. It is "" if there is none.
	Dir    string // That commit's folder.
	Size   int64  // The bytes of all its commits' files, whole or not.
}

// Entry looks a model up in the cache alone. Whatever is unreadable there counts as absent.
func (c *Client) Entry(id string) (e Entry) {
	s := &Snapshot{client: c, id: id, revision: "main"}
	if s.Commit = s.readRef(); s.Commit == "" || !exists(s.Dir()) {
		s.Commit = newest(s.path("snapshots"))
	}
	if s.Commit != "" {
		e.Commit, e.Dir = s.Commit, s.Dir()
	}
	// A snapshot holds links, which have no size, unless its filesystem has none.
	for _, part := range []string{"blobs", "snapshots"} {
		_ = fs.WalkDir(os.DirFS(s.path(part)), ".", func(_ string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				e.Size += sizeOnDisk(entry)
			}
			return nil
		})
	}
	return e
}

// sizeOnDisk leaves out the holes of a file that is being downloaded in pieces.
func sizeOnDisk(entry fs.DirEntry) int64 {
	info, err := entry.Info()
	if err != nil {
		return 0
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && strings.HasSuffix(entry.Name(), piecesEnding) {
		return min(info.Size(), stat.Blocks*512)
	}
	return info.Size()
}

// newest names the folder in dir that was changed last, or is "".
func newest(dir string) (name string) {
	entries, _ := os.ReadDir(dir)
	var latest time.Time
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && entry.IsDir() && !info.ModTime().Before(latest) {
			name, latest = entry.Name(), info.ModTime()
		}
	}
	return name
}

package lease

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/hotseat/hotseat/internal/replica/wire"
)

// withRemoved adds to the records of a folder's files those of its removed files that
// are still held, and sorts them all by age.
//
// A replica keeps its lease open at a known descriptor, which Linux lets the same user
// open through /proc. That covers the moment before an owner restores a file, and the
// owners that never will: frozen ones, and those of older versions.
func (f Folder) withRemoved(records []Record) []Record {
	folder := f.resolved()
	for _, pid := range processIDs() {
		link := fmt.Sprintf("/proc/%s/fd/%d", pid, wire.LeaseFD)
		target, _ := os.Readlink(link)
		if filepath.Dir(target) != folder || !strings.HasSuffix(target, suffix+" (deleted)") {
			continue
		}
		file, err := os.OpenFile(link, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			continue // The process has just exited.
		}
		if record, ok := decode(file); ok && isHeld(file) && !slices.ContainsFunc(records, record.sameLease) {
			records = append(records, record)
		}
		file.Close()
	}
	slices.SortFunc(records, func(a, b Record) int { return a.Since.Compare(b.Since) })
	return records
}

// sameLease reports whether two records are of one lease, whose file may have been restored.
func (r Record) sameLease(other Record) bool { return r.ID == other.ID && r.Since.Equal(other.Since) }

// resolved gives the folder's path as the kernel reports it, with no links in it. The folder need not exist.
func (f Folder) resolved() string {
	path, rest := string(f), ""
	for path != filepath.Dir(path) {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			return filepath.Join(resolved, rest)
		}
		path, rest = filepath.Dir(path), filepath.Join(filepath.Base(path), rest)
	}
	return filepath.Join(path, rest)
}

// processIDs lists the machine's processes. It is empty where there is no /proc.
func processIDs() []string {
	proc, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer proc.Close()
	names, _ := proc.Readdirnames(-1)
	return slices.DeleteFunc(names, func(name string) bool { return name[0] < '0' || name[0] > '9' })
}

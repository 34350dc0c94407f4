package lease

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/replica/wire"
)

func TestADamagedLeaseComesBack(t *testing.T) {
	for name, damage := range map[string]func(folder, file string) error{
		"the file is removed":   func(_, file string) error { return os.Remove(file) },
		"the file is emptied":   func(_, file string) error { return os.Truncate(file, 0) },
		"the folder is removed": func(folder, _ string) error { return os.RemoveAll(folder) },
		"its parent is removed": func(folder, _ string) error { return os.RemoveAll(filepath.Dir(folder)) },
		"the folder is replaced by a copy": func(folder, _ string) error {
			moved := filepath.Join(t.TempDir(), "moved")
			return errors.Join(os.Rename(folder, moved), os.CopyFS(folder, os.DirFS(moved)))
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := Folder(filepath.Join(t.TempDir(), "run", "hotseat"))
			l := take(t, f, "app", quarters(270, 0))
			l.SetPID(42)
			for range 2 {
				if err := damage(string(f), l.File().Name()); err != nil {
					t.Fatal(err)
				}
				time.Sleep(restoreEvery)
				synctest.Wait()
				if records, err := f.ListFiles(t.Context()); len(records) != 1 || records[0].App != "app" || records[0].PID != 42 {
					t.Errorf("after %s, the leases are %+v, %v", name, records, err)
				}
			}
			l.Release()
			time.Sleep(time.Minute)
			if left, _ := os.ReadDir(string(f)); len(left) > 0 {
				t.Errorf("after %s and a release, the folder holds %v", name, left)
			}
		})
	}
}

// The owner here never restores its file, as one of an older version doesn't.
func TestARemovedLeaseIsFoundThroughItsReplica(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs /proc")
	}
	link := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(t.TempDir(), link); err != nil {
		t.Fatal(err)
	}
	f := Folder(filepath.Join(link, "hotseat"))
	l := take(t, f, "app", quarters(270, 0))
	l.stop()
	replica := exec.CommandContext(t.Context(), "sleep", "600")
	replica.ExtraFiles = append(make([]*os.File, wire.LeaseFD-3), l.File())
	if err := errors.Join(replica.Start(), os.RemoveAll(string(f))); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = replica.Wait() })

	wantHeld(t, f, 1)
	wantHeld(t, Folder(t.TempDir()), 0)
	_, err := f.Take(t.Context(), Record{}, quarters(270, 0))
	if _, busy := errors.AsType[*plan.BusyError](err); !busy {
		t.Errorf("booking the same device gives %v", err)
	}

	if err := l.restore(t.Context()); err != nil {
		t.Fatal(err)
	}
	wantHeld(t, f, 1)
	l.Release()
	wantHeld(t, f, 0)
}

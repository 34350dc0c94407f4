package lease

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/hotseat/hotseat/internal/plan"
)

const cardBytes = 1200

// slice is one of count parts of a card, each of that size.
func slice(index, count int, size int64) plan.Device {
	return plan.Device{
		Name: fmt.Sprint("cuda:0.", index), Card: "GPU-a", Usable: size,
		Slice: plan.Slice{Index: index, Count: count, Whole: cardBytes},
	}
}

func quarters(bytes int64, indices ...int) (p plan.Plan) {
	for _, i := range indices {
		p.Ranks = append(p.Ranks, plan.Rank{Device: slice(i, 4, cardBytes/4), Booked: bytes})
	}
	return p
}

func take(t *testing.T, f Folder, app string, p plan.Plan) *Lease {
	t.Helper()
	l, err := f.Take(t.Context(), Record{ID: app, App: app}, p)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Release)
	return l
}

func wantHeld(t *testing.T, f Folder, n int) []Record {
	t.Helper()
	records, err := f.List(t.Context())
	if err != nil || len(records) != n {
		t.Fatalf("the leases are %+v, %v; want %d", records, err, n)
	}
	return records
}

func TestAllOrNone(t *testing.T) {
	f := Folder(t.TempDir())
	first := take(t, f, "first", quarters(270, 0, 1, 2))
	first.SetPID(42)

	_, err := f.Take(t.Context(), Record{}, quarters(270, 2, 3))
	if _, busy := errors.AsType[*plan.BusyError](err); !busy || !strings.Contains(err.Error(), "first (pid 42)") {
		t.Errorf("the error is %v, want one that names the holder", err)
	}
	take(t, f, "whole", quarters(300, 3))
	take(t, f, "rest", quarters(30, 0, 1, 2))
	first.Release()
	take(t, f, "second", quarters(270, 0, 1, 2))
	wantHeld(t, f, 3)
}

func TestRivalsNeverOverbook(t *testing.T) {
	f := Folder(t.TempDir())
	var won atomic.Int32
	var rivals sync.WaitGroup
	for range 30 {
		rivals.Go(func() {
			if l, err := f.Take(t.Context(), Record{}, quarters(100, 0, 1)); err == nil {
				won.Add(1)
				t.Cleanup(l.Release)
			}
		})
	}
	if rivals.Wait(); won.Load() != 3 {
		t.Errorf("%d took a third of the same devices", won.Load())
	}
}

func TestALeaseLastsAsLongAsAnyHolder(t *testing.T) {
	f := Folder(t.TempDir())
	inherit := func(l *Lease) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), "sleep", "600")
		cmd.ExtraFiles = []*os.File{l.File()}
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = cmd.Wait() })
		return cmd
	}

	released := take(t, f, "released", quarters(1, 0))
	inherit(released)
	released.Release()
	wantHeld(t, f, 0)

	orphaned := take(t, f, "orphaned", quarters(1, 0))
	replica := inherit(orphaned)
	orphaned.stop()
	orphaned.File().Close() // As the owner's death would.
	wantHeld(t, f, 1)
	_ = replica.Process.Kill()
	_ = replica.Wait()
	wantHeld(t, f, 0)
	if left, _ := os.ReadDir(string(f)); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestTheFolderIsSafeToShare(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	f := Folder(filepath.Join(t.TempDir(), strings.Repeat("long", 50)))
	wantHeld(t, f, 0)
	l := take(t, f, "wipes\x1b[2J", quarters(1, 0))
	for path, want := range map[string]fs.FileMode{string(f): fs.ModeDir | fs.ModeSticky | 0o777, l.File().Name(): 0o644} {
		if info, err := os.Stat(path); err != nil || info.Mode() != want {
			t.Errorf("%s: %v, %v; want mode %v", path, info, err, want)
		}
	}

	in := func(name string) string { return filepath.Join(string(f), name) }
	err := errors.Join(syscall.Mkfifo(in("pipe.lease"), 0o666), os.Symlink(l.File().Name(), in("link.lease")),
		os.Mkdir(in("folder.lease"), 0o777), os.WriteFile(in("notes.txt"), nil, 0o666))
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{"", "{", "[1]", `{"devices": [{"bytes": -5, "size": 9}]}`} {
		garbled := take(t, f, "garbled", quarters(1, 0))
		if err := os.WriteFile(garbled.File().Name(), []byte(text), 0); err != nil {
			t.Fatal(err)
		}
	}
	if app := wantHeld(t, f, 1)[0].App; app != "wipes?[2J" {
		t.Errorf("the app is %q", app)
	}
	if _, err := os.Stat(in("notes.txt")); err != nil {
		t.Errorf("a file that is no lease was swept: %v", err)
	}
}

func TestAnUnusableFolder(t *testing.T) {
	if _, err := Folder(os.DevNull).Take(t.Context(), Record{}, quarters(1, 0)); err == nil || !strings.Contains(err.Error(), "HOTSEAT_RUNTIME_DIR") {
		t.Errorf("the error is %v", err)
	}

	f := Folder(t.TempDir())
	dir, err := f.lock(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer unlock(dir)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := f.List(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("waiting for a locked folder gave %v", err)
	}
}

func TestOtherCutsOfACard(t *testing.T) {
	whole := plan.Device{Card: "GPU-a", Usable: cardBytes}
	for _, test := range []struct {
		name     string
		booked   Booking
		seenFrom plan.Device
		free     int64
	}{
		{"the same slice", Booking{Card: "GPU-a", Slice: 1, Size: 600, Bytes: 500}, slice(1, 2, 600), 100},
		{"its neighbour", Booking{Card: "GPU-a", Slice: 1, Size: 600, Bytes: 500}, slice(0, 2, 600), 600},
		{"a slice, from the whole", Booking{Card: "GPU-a", Slice: 1, Size: 600, Bytes: 500}, whole, 700},
		{"the whole, from a slice", Booking{Card: "GPU-a", Size: 1200, Bytes: 600}, slice(2, 4, 300), 150},
		{"room beside small slices", Booking{Card: "GPU-a", Size: 1200, Bytes: 800}, slice(0, 4, 100), 100},
		{"too little room there", Booking{Card: "GPU-a", Size: 1200, Bytes: 1000}, slice(0, 4, 100), 50},
		{"another card", Booking{Card: "GPU-b", Size: 1200, Bytes: 600}, whole, 1200},
	} {
		d := test.seenFrom
		if d.Holders = Holders(d, []Record{{Devices: []Booking{test.booked}}}, 0); d.Free() != test.free {
			t.Errorf("%s: %d bytes are free, want %d", test.name, d.Free(), test.free)
		}
	}
}

// Programs that each cut the card their own way, and book only what they see free, never overbook it.
func TestNoMixOfCutsOverbooks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var records []Record
		for range 12 {
			count := rapid.IntRange(1, 6).Draw(t, "count")
			size := rapid.SampledFrom([]int64{cardBytes / int64(count), 100, 200}).Draw(t, "size")
			var record Record
			for index := range count {
				d := slice(index, count, size)
				d.Holders = Holders(d, records, 0)
				bytes := d.Unbooked() * rapid.Int64Range(0, 2).Draw(t, "halves") / 2
				record.Devices = append(record.Devices, Booking{Card: d.Card, Slice: index, Size: size, Bytes: bytes})
			}
			if records = append(records, record); Booked(records, "GPU-a") > cardBytes {
				t.Fatalf("%d bytes of %d are booked: %+v", Booked(records, "GPU-a"), cardBytes, records)
			}
		}
	})
}

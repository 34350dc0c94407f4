package lease

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/plan"
)

// withCache is a plan of 100 bytes of weights on the first quarter of a card, and a cache of 0, 5 or 150 bytes.
func withCache(size int) plan.Plan {
	p := quarters(100, 0)
	p.Ranks[0].Weights = 100
	p.Sizes = []plan.CacheSize{{Bytes: []int64{0}}, {Bytes: []int64{5}}, {Bytes: []int64{150}}}
	return p.Resized(size)
}

// readAsReleased reads a folder as the versions without parking do: with the folder locked,
// the first MiB of each file, and each value over the last. It gives each lease's bytes by its pid.
func readAsReleased(t *testing.T, f Folder) map[int]int64 {
	dir, err := os.Open(string(f))
	if err != nil || syscall.Flock(int(dir.Fd()), syscall.LOCK_EX) != nil {
		t.Error("the folder can't be locked", err)
		return nil
	}
	defer dir.Close()
	booked := map[int]int64{}
	paths, _ := filepath.Glob(filepath.Join(string(f), "*.lease"))
	for _, path := range paths {
		var record struct {
			PID     int
			Devices []struct{ Bytes, Planned int64 }
		}
		file, _ := os.Open(path)
		decoder := json.NewDecoder(io.LimitReader(file, 1<<20))
		for err = nil; err == nil; {
			err = decoder.Decode(&record)
		}
		if file.Close(); !errors.Is(err, io.EOF) || len(record.Devices) != 1 || record.Devices[0].Planned != record.Devices[0].Bytes {
			t.Errorf("a lease reads as %+v: %v", record, err)
			continue
		}
		booked[record.PID] = record.Devices[0].Bytes
	}
	return booked
}

// Two leases hand a cache back and forth, while an older program looks on.
func TestOlderVersionsReadAResizedLease(t *testing.T) {
	f := Folder(t.TempDir())
	leases := []*Lease{take(t, f, "a", withCache(0)), take(t, f, "b", withCache(0))}
	for i, l := range leases {
		l.SetPID(1 + i)
	}
	var reader sync.WaitGroup
	var done atomic.Bool
	defer reader.Wait()
	defer done.Store(true)
	reader.Go(func() {
		for ; !done.Load(); time.Sleep(200 * time.Microsecond) {
			if booked := readAsReleased(t, f); len(booked) != 2 || booked[1]+booked[2] > 205 || min(booked[1], booked[2]) < 100 {
				t.Errorf("an older program sees %v", booked)
			}
		}
	})

	for turn := range 30 {
		l, record := leases[turn%2], Record{ID: []string{"a", "b"}[turn%2]}
		if err := l.Rebook(t.Context(), record, withCache(1)); err != nil {
			t.Fatal(err)
		}
		if _, busy := errors.AsType[*plan.BusyError](l.Rebook(t.Context(), record, withCache(2))); !busy {
			t.Fatal("a lease grew by more than its device had")
		}
		if booked := readAsReleased(t, f); booked[1+turn%2] != 105 {
			t.Fatalf("after growing to 105 bytes, an older program sees %v", booked)
		}
		l.Shrink(t.Context(), withCache(plan.Parked))
	}
	for i, record := range wantHeld(t, f, 2) {
		info, err := leases[i].File().Stat()
		if err != nil || info.Size() > 400 || !record.Parked || record.Devices[0].Bytes != 100 || record.Devices[0].KVCache != 0 {
			t.Errorf("a parked lease is %+v, in the file %+v: %v", record, info, err)
		}
	}
}

func TestALeaseShrinksOnceItsFolderIsUnlocked(t *testing.T) {
	f := Folder(t.TempDir())
	l := take(t, f, "a", withCache(2))
	dir, err := f.lock(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	l.Shrink(ctx, withCache(1))
	unlock(dir)
	for deadline := time.Now().Add(10 * time.Second); wantHeld(t, f, 1)[0].Devices[0].Bytes != 105; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the lease never shrank")
		}
	}
}

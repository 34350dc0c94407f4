package cpu

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
)

// arena is zeroed memory outside the Go heap, where the collector neither scans
// it nor counts it towards its next cycle. A page costs nothing until it is
// touched. It is safe for concurrent use.
type arena struct {
	mu    sync.Mutex
	slabs [][]byte
	free  []byte // The rest of the latest slab.
}

// slabBytes is large enough for nearly all of a slab to be in whole huge pages.
const slabBytes = 256 << 20

// An arena is mapped with this protection and these flags.
const (
	readWrite = unix.PROT_READ | unix.PROT_WRITE
	anonymous = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE
)

// allocate gives memory that starts on a cache line.
func (a *arena) allocate(bytes int) ([]byte, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	size := roundUp(bytes, kernel.LineBytes)
	if size > len(a.free) {
		slab, err := unix.Mmap(-1, 0, max(size, slabBytes), readWrite, anonymous)
		if err != nil {
			return nil, fmt.Errorf("mapping %d bytes of host memory: %w", max(size, slabBytes), err)
		}
		wantHugePages(slab)
		a.slabs, a.free = append(a.slabs, slab), slab
	}
	memory := a.free[:bytes:bytes]
	a.free = a.free[size:]
	return memory, nil
}

// discard gives the system back the whole pages within some of an arena's memory. It maps
// fresh ones over them, since outside Linux madvise may leave them where they are.
func discard(memory []byte) error {
	page, start := unix.Getpagesize(), int(uintptr(unsafe.Pointer(unsafe.SliceData(memory))))
	from, to := roundUp(start, page)-start, (start+len(memory))/page*page-start
	if from >= to {
		return nil
	}
	if _, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&memory[from]), uintptr(to-from), readWrite, anonymous|unix.MAP_FIXED); err != nil {
		return fmt.Errorf("giving back %d bytes of host memory: %w", to-from, err)
	}
	wantHugePages(memory[from:to])
	return nil
}

// release unmaps everything that was allocated.
func (a *arena) release() (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, slab := range a.slabs {
		err = errors.Join(err, unix.Munmap(slab))
	}
	a.slabs, a.free = nil, nil
	return err
}

func divideUp(n, by int) int { return (n + by - 1) / by }

func roundUp(n, to int) int { return divideUp(n, to) * to }

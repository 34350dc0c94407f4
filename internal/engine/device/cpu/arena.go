package cpu

import (
	"errors"
	"fmt"
	"sync"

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

// allocate gives memory that starts on a cache line.
func (a *arena) allocate(bytes int) ([]byte, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	size := roundUp(bytes, kernel.LineBytes)
	if size > len(a.free) {
		slab, err := unix.Mmap(-1, 0, max(size, slabBytes), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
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

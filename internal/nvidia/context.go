package nvidia

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"
)

// Context owns memory, streams and kernels on one card. The methods of those,
// and its own other than Do and Close, must be called inside Do.
//
// Only a Reservation frees anything while a model runs, and nothing is made or freed while the context is sealed.
type Context struct {
	gpu      GPU
	lib      *library
	handle   uintptr
	private  bool
	owned    sync.Map // From each handle to the name of the function that frees it.
	reserved sync.Map // Its keys are each *Reservation.
	sealed   atomic.Bool
}

// Context opens the card's primary context, which is the one that NCCL uses,
// or else a private one.
func (g GPU) Context(private bool) (*Context, error) {
	c := &Context{gpu: g, lib: g.lib, private: private}
	if !private {
		return c, g.lib.call("cuDevicePrimaryCtxRetain", uintptr(unsafe.Pointer(&c.handle)), uintptr(g.handle))
	}
	return c, g.lib.call("cuCtxCreate_v2", uintptr(unsafe.Pointer(&c.handle)), 0, uintptr(g.handle))
}

// GPU gives the context's card.
func (c *Context) GPU() GPU { return c.gpu }

// Do runs f on a thread whose current context this is. Calls must not nest.
func (c *Context) Do(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := c.lib.call("cuCtxSetCurrent", c.handle); err != nil {
		return err
	}
	return f()
}

// own takes charge of a handle, unless making it failed.
func (c *Context) own(handle uintptr, free string, err error) error {
	if err == nil {
		c.owned.Store(handle, free)
	}
	return err
}

// Seal sets whether the context refuses to allocate, load or instantiate anything.
//
// The driver may make such a call wait for any card of the process, and hold a lock
// meanwhile. If that card is in a collective, waiting for a launch that needs the lock,
// neither ever ends. So a model seals its contexts while it serves, even on one card,
// and a call that could deadlock on several fails at once everywhere.
func (c *Context) Seal(sealed bool) { c.sealed.Store(sealed) }

// Sealed reports what Seal last set.
func (c *Context) Sealed() bool { return c.sealed.Load() }

// create is a call that makes or frees something, which a sealed context refuses.
//
//go:uintptrescapes
func (c *Context) create(name string, args ...uintptr) error {
	if c.Sealed() {
		return fmt.Errorf("%s was called while the model is serving, which could deadlock several cards", name)
	}
	return c.lib.call(name, args...)
}

// Close frees all that the context made. It does so piece by piece, because
// cuBLAS and NCCL keep a primary context alive.
func (c *Context) Close() error {
	c.Seal(false)
	err := c.Do(func() (err error) {
		err = c.FreeMemory()
		for handle, free := range c.owned.Range {
			err = cmp.Or(err, c.lib.call(free.(string), handle.(uintptr))) // After a fault, all fail alike.
		}
		return err
	})
	if c.private {
		return errors.Join(err, c.lib.call("cuCtxDestroy_v2", c.handle))
	}
	return errors.Join(err, c.lib.call("cuDevicePrimaryCtxRelease_v2", uintptr(c.gpu.handle)))
}

// FreeMemory frees all that the context has allocated or reserved on the card, once its streams are idle. Nothing may use that again.
func (c *Context) FreeMemory() (err error) {
	for r := range c.reserved.Range {
		c.reserved.Delete(r)
		err = cmp.Or(err, r.(*Reservation).free())
	}
	for handle, free := range c.owned.Range {
		if free == freeMemory {
			c.owned.Delete(handle)
			err = cmp.Or(err, c.lib.call(freeMemory, handle.(uintptr)))
		}
	}
	return err
}

const freeMemory = "cuMemFree_v2"

// Address is where something is in the one address space of the cards and of pinned memory.
type Address uintptr

// Plus gives the address that many bytes on.
func (a Address) Plus(bytes int) Address { return a + Address(bytes) }

// AddressOf gives the address of pinned memory.
func AddressOf(pinned []byte) Address { return Address(unsafe.Pointer(unsafe.SliceData(pinned))) }

// Alloc allocates memory on the card.
func (c *Context) Alloc(bytes int) (Address, error) {
	var address Address
	err := c.create("cuMemAlloc_v2", uintptr(unsafe.Pointer(&address)), uintptr(bytes))
	return address, c.own(uintptr(address), freeMemory, err)
}

// Pin allocates host memory that any card can copy quickly, or use directly.
func (c *Context) Pin(bytes int) ([]byte, error) {
	const portable, mapped = 1, 2
	var address uintptr
	if err := c.create("cuMemHostAlloc", uintptr(unsafe.Pointer(&address)), uintptr(bytes), portable|mapped); err != nil {
		return nil, err
	}
	return unsafe.Slice(foreign(address), bytes), c.own(address, "cuMemFreeHost", nil)
}

// Module is loaded code.
type Module struct {
	lib    *library
	handle uintptr
}

// Load loads a cubin, or PTX that ends in a zero byte.
func (c *Context) Load(image []byte) (*Module, error) {
	m := &Module{lib: c.lib}
	err := c.create("cuModuleLoadData", uintptr(unsafe.Pointer(&m.handle)), uintptr(unsafe.Pointer(&image[0])))
	return m, c.own(m.handle, "cuModuleUnload", err)
}

// Kernel is a function that a stream can launch.
type Kernel struct {
	name        string
	handle      uintptr
	sharedBytes int
}

// KernelName identifies a kernel to another process, which can load it from the disk's cache.
type KernelName struct{ Image, Name string }

// Kernel finds a kernel, which will be launched with that much dynamic shared memory.
func (m *Module) Kernel(name string, sharedBytes int) (*Kernel, error) {
	const maxDynamicShared = 8
	k := &Kernel{name: name, sharedBytes: sharedBytes}
	err := m.lib.call("cuModuleGetFunction", uintptr(unsafe.Pointer(&k.handle)), m.handle, uintptr(unsafe.Pointer(cString(name))))
	if err == nil && sharedBytes > 0 {
		err = m.lib.call("cuFuncSetAttribute", k.handle, maxDynamicShared, uintptr(sharedBytes))
	}
	if err != nil {
		return nil, fmt.Errorf("kernel %s: %w", name, err)
	}
	return k, nil
}

// PreferShared says what percentage of a multiprocessor's L1 should be shared memory while a kernel runs.
func (m *Module) PreferShared(k *Kernel, percent int) error {
	const preferredCarveout = 9
	return m.lib.call("cuFuncSetAttribute", k.handle, preferredCarveout, uintptr(percent))
}

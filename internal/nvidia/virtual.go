package nvidia

import (
	"cmp"
	"errors"
	"unsafe"
)

// IsOutOfMemory reports whether an error of the driver says that the card has no room.
func IsOutOfMemory(err error) bool {
	failed, ok := errors.AsType[*callError](err)
	return ok && failed.code == errorOutOfMemory
}

// Reservation is a range of addresses with memory behind only its start. That part grows and shrinks
// at its end, and nothing in it moves, so graphs and tensor maps that point into it stay valid.
type Reservation struct {
	At Address

	context       *Context
	granule       int // The driver maps only multiples of this, which is 2 MiB.
	bytes, mapped int
}

// These are the driver's CUmemLocation, CUmemAllocationProp and CUmemAccessDesc.
type (
	memoryLocation   struct{ kind, id int32 }
	memoryProperties struct {
		kind, handleKinds int32
		location          memoryLocation
		_                 [2]uint64
	}
	memoryAccess struct {
		location memoryLocation
		flags    int32
	}
)

func (c *Context) memoryProperties() memoryProperties {
	const pinned, onDevice = 1, 1
	return memoryProperties{kind: pinned, location: memoryLocation{onDevice, c.gpu.handle}}
}

// Reserve takes addresses for so many bytes, and no memory. The card must have VirtualMemory.
func (c *Context) Reserve(bytes int) (*Reservation, error) {
	const minimum = 0
	r, properties := &Reservation{context: c}, c.memoryProperties()
	err := c.lib.call("cuMemGetAllocationGranularity", uintptr(unsafe.Pointer(&r.granule)), uintptr(unsafe.Pointer(&properties)), minimum)
	if err != nil {
		return nil, err
	}
	r.bytes = r.rounded(bytes)
	if err := c.create("cuMemAddressReserve", uintptr(unsafe.Pointer(&r.At)), uintptr(r.bytes), 0, 0, 0); err != nil {
		return nil, err
	}
	c.reserved.Store(r, nil)
	return r, nil
}

func (r *Reservation) rounded(bytes int) int { return (bytes + r.granule - 1) / r.granule * r.granule }

// Resize leaves memory behind as many bytes as the last of ends, which rise from 0. New memory isn't cleared.
// The driver frees only whole allocations, so there is one up to each end, and a later call
// can shrink only to one of those. After an error, a call with the earlier ends undoes this one.
func (r *Reservation) Resize(ends []int) error {
	c, from, to := r.context, r.mapped, r.rounded(ends[len(ends)-1])
	if to <= from {
		return r.shrink(to)
	}
	for _, end := range ends {
		if end = r.rounded(end); end > r.mapped {
			if err := r.extend(end); err != nil {
				return err
			}
		}
	}
	const readWrite = 3
	access := memoryAccess{c.memoryProperties().location, readWrite}
	return c.create("cuMemSetAccess", uintptr(r.At.Plus(from)), uintptr(to-from), uintptr(unsafe.Pointer(&access)), 1)
}

// extend maps one more allocation. Its handle is released at once, so that unmapping it frees it.
func (r *Reservation) extend(end int) error {
	var handle uintptr
	c, bytes, properties := r.context, uintptr(end-r.mapped), r.context.memoryProperties()
	if err := c.create("cuMemCreate", uintptr(unsafe.Pointer(&handle)), bytes, uintptr(unsafe.Pointer(&properties)), 0); err != nil {
		return err
	}
	err := c.lib.call("cuMemMap", uintptr(r.At.Plus(r.mapped)), bytes, 0, handle, 0)
	if err == nil {
		r.mapped = end
	}
	return cmp.Or(err, c.lib.call("cuMemRelease", handle))
}

func (r *Reservation) shrink(end int) error {
	if end == r.mapped {
		return nil
	}
	err := r.context.create("cuMemUnmap", uintptr(r.At.Plus(end)), uintptr(r.mapped-end))
	if err == nil {
		r.mapped = end
	}
	return err
}

func (r *Reservation) free() error {
	return cmp.Or(r.shrink(0), r.context.lib.call("cuMemAddressFree", uintptr(r.At), uintptr(r.bytes)))
}

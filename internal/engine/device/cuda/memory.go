package cuda

import (
	"fmt"
	"unsafe"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

const narrowBytes = layout.NarrowBytes

// rules gives the bytes of everything that a rank allocates.
var rules layout.CUDA

func ceilDiv(n, d int) int { return (n + d - 1) / d }
func roundUp(n, d int) int { return ceilDiv(n, d) * d }

// arena is all the memory that the plan gives a card's ranks, taken in one allocation, but for a KV cache that can be resized.
type arena struct {
	base nvidia.Address
	used int
}

func (c *card) allocArena() (err error) {
	if c.group.settings.guard {
		return nil
	}
	var bytes int64
	for _, r := range c.ranks {
		if bytes += r.Plan.Weights + r.Plan.Workspace; !c.group.resizes() {
			bytes += r.Plan.KV
		}
	}
	if c.memory.base, err = c.context.Alloc(int(bytes)); err != nil {
		return fmt.Errorf("can't allocate the planned %s, so another program may have taken memory since: %w", bytesize.Format(bytes), err)
	}
	return nil
}

// take gives uninitialized memory, which the ranks' budgets have been charged for.
func (c *card) take(bytes int) nvidia.Address {
	if c.group.settings.guard && bytes > 0 {
		at, err := c.context.Alloc(bytes)
		c.stream.Fail(err)
		return at
	}
	c.memory.used += bytes
	return c.memory.base.Plus(c.memory.used - bytes)
}

func (c *card) takeZeroed(bytes int) nvidia.Address {
	at := c.take(bytes)
	c.stream.Zero(at, bytes)
	c.stream.Mark(c.zeroed)
	return at
}

// allocScratch takes each region of scratch space. A card's ranks pool theirs.
func (c *card) allocScratch() error {
	for _, r := range c.ranks {
		for i, bytes := range rules.Scratch(r.Plan.Widths, c.group.config.Plan.Batch()) {
			if err := r.Charge(device.Workspace, bytes); err != nil {
				return err
			}
			c.scratch[i].Bytes += bytes
		}
	}
	for i := range layout.Regions {
		take := c.take
		switch i {
		case layout.Histories, layout.LastTokens, layout.Predictions, layout.WarmUp, layout.Arrivals, layout.Routes: // These may be read before they are written.
			take = c.takeZeroed
		}
		c.scratch[i].At = take(c.scratch[i].Bytes)
	}
	return nil
}

// scratchFor gives a region for an operation that needs so many bytes. If it is too small, the stream fails.
func (c *card) scratchFor(i layout.Region, bytes int) nvidia.Address {
	if bytes > c.scratch[i].Bytes {
		c.stream.Fail(fmt.Errorf("an operation needs %d bytes of the scratch region %q, and the plan's widths give it %d", bytes, i, c.scratch[i].Bytes))
	}
	return c.scratch[i].At
}

func bytesOf[T any](values []T) []byte {
	var one T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(one)))
}

// byValue makes a kernel's argument of a struct.
func byValue[T any](value T) []byte { return bytesOf([]T{value}) }

// flag is a bool as a kernel's struct holds it.
func flag(b bool) int32 {
	if b {
		return 1
	}
	return 0
}

// rank is a device.Rank.
type rank struct {
	device.Budget
	card     *card
	index    int // In the group.
	onCard   int // Its index among the card's ranks.
	rotaries []*rotary

	predictor *device.Predictor // Nil if the model has none.

	// The arguments of Sample, which are the same in every step.
	logits *buffer
	shares []layout.Span
}

// allocate charges the rank's budget, and then calls take with the card's context current.
func (r *rank) allocate(category device.Category, bytes int, take func(int) nvidia.Address) (at nvidia.Address, err error) {
	if err = r.Charge(category, bytes); err == nil {
		err = r.card.context.Do(func() error {
			at = take(bytes)
			return r.card.stream.Err()
		})
	}
	return at, r.card.annotate(err)
}

// buffer is [capacity, stride] values.
type buffer struct {
	at                     nvidia.Address
	extent                 layout.Extent
	capacity, cols, stride int
	dtype                  dtype.Type

	// parts, if not nil, says that the buffer's reader can add up several terms. A product that is
	// split then writes each split's sums below the last's, in place of joining them, and their number here.
	parts *int
}

func (b *buffer) wide() bool { return b.dtype == dtype.Float32 }

func (r *rank) Buffer(extent layout.Extent, cols int, precision layout.Precision) (_ device.Buffer, err error) {
	p := &r.card.group.config.Plan
	b := &buffer{extent: extent, capacity: p.Batch().Rows(extent), cols: cols, stride: layout.Padded(cols), dtype: p.DType}
	if precision == layout.Wide {
		b.dtype = dtype.Float32
	}
	b.at, err = r.allocate(device.Workspace, rules.BufferBytes(b.capacity, cols, precision), r.card.takeZeroed)
	return b, err
}

package cuda

import (
	"errors"
	"fmt"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/plan"
)

// resizable is one rank's memory for a cache group, or for its states, in a plan that has Sizes.
type resizable struct {
	*nvidia.Reservation
	bytes []int // At each of the Sizes.
}

func (r resizable) resize(size int) error { return r.Resize(r.bytes[:size+1]) }

func (g *group) resizes() bool { return len(g.config.Plan.Sizes) > 0 }

// allocateKV allocates so many bytes for a cache group or for the states. If the plan has Sizes, it reserves only
// addresses for them, and maps as many as bytesAt gives for the size to start with, while the weights load.
func (r *rank) allocateKV(bytes int, bytesAt func(plan.CacheSize) int) (nvidia.Address, error) {
	c, p := r.card, &r.card.group.config.Plan
	if !c.group.resizes() {
		return r.allocate(device.KV, bytes, c.take)
	}
	if !c.gpu.VirtualMemory {
		return 0, c.annotate(errors.New("the driver has no virtual memory on this card, which a KV cache needs to be parked: set gpu_memory_utilization"))
	}
	var memory resizable
	for _, size := range p.Sizes {
		memory.bytes = append(memory.bytes, bytesAt(size))
	}
	_, err := r.allocate(device.KV, bytes, func(bytes int) nvidia.Address {
		var err error
		memory.Reservation, err = c.context.Reserve(bytes)
		c.stream.Fail(err)
		return 0
	})
	if err != nil {
		return 0, err
	}
	c.resizables = append(c.resizables, memory)
	c.loading.Go(func() error {
		return c.explainShortage(p.Size, c.context.Do(func() error { return memory.resize(p.Size) }))
	})
	return memory.At, nil
}

// Resize goes back to the old size on every card if one of them has no room for the new.
func (g *group) Resize(size int) error {
	if len(g.running) > 0 {
		return device.ErrBusy
	}
	failures := g.resizeCards(size)
	if failures == nil {
		g.size = size
		return nil
	}
	if errors.Is(failures, device.ErrNoMemory) {
		if err := g.resizeCards(g.size); err != nil {
			return err
		}
	}
	return failures
}

func (g *group) resizeCards(size int) error {
	return g.eachCard(func(c *card) error {
		var failure error
		err := c.context.Do(func() error {
			_ = c.stream.Wait() // A predictor's last pass outlasts its step. The stream remembers a failure.
			c.whileIdle(func() {
				for i := 0; i < len(c.resizables) && failure == nil; i++ {
					failure = c.resizables[i].resize(size)
				}
			})
			return c.stream.Err()
		})
		if err != nil {
			g.abort(c.annotate(err))
			return err
		}
		return c.explainShortage(size, failure)
	})
}

// explainShortage turns the driver's want of memory for a size into a device.ErrNoMemory.
func (c *card) explainShortage(size int, err error) error {
	if !nvidia.IsOutOfMemory(err) {
		return err
	}
	config, bytes := &c.group.config, int64(0)
	for _, r := range c.ranks {
		bytes += config.Plan.Sizes[size].Bytes[config.Local.Start+r.index]
	}
	return fmt.Errorf("%w for a KV cache of %s, so another program may have taken it since: %w", device.ErrNoMemory, bytesize.Format(bytes), err)
}

// shelfOf gives how many of a cache group's blocks lie together, with all of their layers: the most that make
// every size a whole number of shelves. A size is then the start of the memory, and a layer's blocks still lie in long runs.
func shelfOf(p *plan.Plan, group int) int {
	shelf := p.Caches[group].Blocks
	for _, size := range p.Sizes {
		for rest := size.Blocks[group]; rest > 0; {
			shelf, rest = rest, shelf%rest
		}
	}
	return shelf
}

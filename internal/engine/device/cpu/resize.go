package cpu

import (
	"errors"
	"slices"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
)

// Resize has nothing to take, since the largest size is mapped and a page costs nothing until it is touched.
func (g *group) Resize(index int) (err error) {
	switch {
	case g.closed.Load():
		return errClosed
	case g.submitted > g.collected:
		return device.ErrBusy
	}
	size := g.plan.Sizes[index]
	for _, r := range g.ranks {
		for _, c := range r.caches {
			kept := min(roundUp(size.Blocks[c.Group], shelfBlocks), c.blocks)
			err = errors.Join(err, discard(c.data[kept*r.rules.BlockBytes(c.Cache):]))
		}
		if s := r.states; s != nil {
			err = errors.Join(err, discard(kernel.View[byte](s.data)[size.States*r.rules.StateBytes(s.State):]))
		}
	}

	// Each step is checked against the plan, so one that uses what has gone is refused.
	g.plan.Caches, g.plan.States = slices.Clone(g.plan.Caches), size.States
	for group, blocks := range size.Blocks {
		g.plan.Caches[group].Blocks = blocks
	}
	return err
}

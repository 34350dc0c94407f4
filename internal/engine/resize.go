package engine

import (
	"errors"
	"fmt"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/plan"
)

// A resize is a call of Resize, on its way to the loop.
type resize struct {
	size int
	done chan error // With room for the answer.
}

// Resize gives the KV cache another of the plan's Sizes, and returns once the devices have given back or taken the
// memory. It waits only for the steps in flight. No request is lost: those that no longer fit wait, as all do
// at plan.Parked. After an error the cache has the size that it had, or else the engine has ended.
func (e *Engine) Resize(size int) error {
	if size < 0 || size >= e.sizes {
		return fmt.Errorf("the KV cache can take %d sizes, so it has no size %d", e.sizes, size)
	}
	order := resize{size, make(chan error, 1)}
	e.inbox.addResize(order)
	select {
	case err := <-order.done:
		return err
	case <-e.done:
		return e.Err()
	}
}

// Demand gives the least of the plan's Sizes that would hold the running and waiting requests, whenever
// that rises, or falls by a quarter. A reader that is slow gets only the latest.
func (e *Engine) Demand() <-chan int { return e.demand }

// sizer is the loop's part in resizing.
type sizer struct {
	plan    plan.Plan
	orders  []resize // No step is planned until they have been carried out.
	blocks  []int    // Room for the scheduler's demand.
	posted  int      // The latest demand.
	demands chan int
}

func newSizer(p plan.Plan) sizer {
	return sizer{plan: p, blocks: make([]int, len(p.Caches)), demands: make(chan int, 1)}
}

// resize carries out the orders, while no step is in flight. An error means that the ranks have failed.
func (l *loop) resize() error {
	for _, order := range l.sizer.orders {
		err := l.ranks.resize(order.size)
		if err == nil {
			size := l.sizer.plan.Sizes[order.size]
			l.scheduler.Resize(size.Blocks, size.States)
			l.postStats()
		} else if !errors.Is(err, device.ErrNoMemory) {
			return err
		}
		order.done <- err
	}
	l.sizer.orders = nil
	return nil
}

// postDemand publishes the demand if it has changed materially. Small falls
// are left out, so that a load near the edge of a size doesn't flap.
func (l *loop) postDemand() {
	s, demand := &l.sizer, plan.Parked
	if len(s.plan.Sizes) > 0 && len(l.states) > 0 {
		states := l.scheduler.Demand(s.blocks)
		demand = max(s.plan.SizeFor(s.blocks, states), plan.LeastSize)
	}
	if demand == s.posted || demand < s.posted && 4*demand > 3*s.posted {
		return
	}
	select {
	case <-s.demands:
	default:
	}
	s.posted = demand
	s.demands <- demand
}

func (r *ranks) resize(size int) error {
	r.watchdog.Reset()
	defer r.watchdog.Stop()
	return r.group.Resize(size)
}

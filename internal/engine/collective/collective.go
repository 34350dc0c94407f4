// Package collective shares float32 values among the ranks of a model through
// host memory: directly within a process, and over device.Peers beyond it.
// Every rank sees every part and adds them in rank order, so all get the same
// bits, however the ranks are spread over machines.
package collective

import (
	"context"
	"fmt"
	"sync"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/plan"
)

// Group is this process's end of a model's collectives. Either each local rank
// has a goroutine that calls Sum and Gather, all in the same order, or one
// goroutine calls Exchange for them all. Anyone may call Abort.
type Group struct {
	local plan.Span
	peers device.Peers

	failed context.Context // Ends, with the cause, at the first failure.
	fail   context.CancelCauseFunc

	mu      sync.Mutex
	arrived int
	release chan struct{} // Closed when the last rank arrives at the barrier.

	// Between barriers, each rank has its own element of offered and sums.
	offered [][]float32
	sums    [][]float32

	// Only the caller of Exchange writes these.
	parts   [][]float32 // Of the whole world.
	message []byte
}

// New joins the local ranks to the rest of the world's. peers is nil if they are all of it.
func New(local plan.Span, world int, peers device.Peers) *Group {
	g := &Group{
		local:   local,
		peers:   peers,
		release: make(chan struct{}),
		offered: make([][]float32, local.Len),
		sums:    make([][]float32, local.Len),
		parts:   make([][]float32, world),
	}
	g.failed, g.fail = context.WithCancelCause(context.Background())
	if peers == nil && local.Len != world {
		g.fail(fmt.Errorf("this process drives %d of %d ranks, and has no peers to reach the others", local.Len, world))
	}
	return g
}

// Abort makes every call, waiting or yet to come, fail with the first cause given.
func (g *Group) Abort(cause error) { g.fail(cause) }

// Sum replaces x with the sum of every rank's x.
func (g *Group) Sum(localRank int, x []float32) error {
	sum := g.sums[localRank]
	err := g.Gather(localRank, x, func(parts [][]float32) {
		sum = append(sum[:0], parts[0]...)
		for rank, part := range parts[1:] {
			if len(part) != len(sum) {
				g.fail(fmt.Errorf("rank %d has %d values to sum, but rank 0 has %d", rank+1, len(part), len(sum)))
				return
			}
			for i, value := range part {
				sum[i] += value
			}
		}
	})
	if err != nil {
		return err
	}
	g.sums[localRank] = sum
	copy(x, sum)
	return nil
}

// Gather calls use with every rank's values, in rank order. They may differ in
// length, and use must neither change nor keep them.
func (g *Group) Gather(localRank int, mine []float32, use func(parts [][]float32)) error {
	g.offered[localRank] = mine
	// A failed exchange aborts the group, so the barrier reports it to all.
	if err := g.barrier(func() { _, _ = g.Exchange(g.offered) }); err != nil {
		return err
	}
	use(g.parts)
	return g.Barrier()
}

// Barrier waits for all the local ranks.
func (g *Group) Barrier() error { return g.barrier(func() {}) }

// barrier waits for all the local ranks. The last to arrive runs last while the others wait.
func (g *Group) barrier(last func()) error {
	g.mu.Lock()
	release := g.release
	g.arrived++
	complete := g.arrived == g.local.Len && g.failed.Err() == nil
	if complete {
		g.arrived, g.release = 0, make(chan struct{})
	}
	g.mu.Unlock()

	if complete {
		last()
		close(release)
	}
	select {
	case <-release:
	case <-g.failed.Done():
	}
	return context.Cause(g.failed)
}

// Exchange takes the values of all the local ranks at once, and gives every
// rank's, in rank order. They are valid until the next call.
func (g *Group) Exchange(local [][]float32) ([][]float32, error) {
	if g.peers != nil && g.failed.Err() == nil {
		if err := g.exchangeRemote(local); err != nil {
			g.fail(fmt.Errorf("exchanging with the other machines: %w", err))
		}
	}
	if err := context.Cause(g.failed); err != nil {
		return nil, err
	}
	copy(g.parts[g.local.Start:], local)
	return g.parts, nil
}

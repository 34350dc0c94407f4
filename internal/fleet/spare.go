package fleet

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hotseat/hotseat/internal/fleet/seating"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/progress"
)

// exitDelay is how long a replica that has vacated its devices lives on. An exit holds the driver's locks for a
// tenth of a second, so it waits until the next replica has allocated its memory and is only copying weights.
const exitDelay = 50 * time.Millisecond

// handover is how a spare passes from its own worker to a replica's.
type handover struct {
	claimed chan struct{}   // Closed when a replica is to have the spare.
	spare   chan pool.Spare // Gives the spare then, or is closed if it has ended.
}

// takesSpare reports whether the version's replicas can start from a spare.
func (v *version) takesSpare() bool {
	if v == nil {
		return false
	}
	_, warms := v.pool.(pool.Warmer)
	return warms && v.app.Options.Guest == nil
}

// startSpare runs a spare until it ends or a replica claims it. It belongs to no app, and its end is no app's failure.
func (f *Fleet) startSpare(a seating.Action) {
	v := a.Model.(*version)
	w := &worker{id: a.Worker, handover: &handover{make(chan struct{}), make(chan pool.Spare, 1)}}
	w.ctx, w.stop = context.WithCancel(f.ctx)
	f.running[w.id] = w
	spec := pool.Spec{ID: f.state.HolderID(w.id), Options: v.options(), Env: v.app.Env, Plan: a.Plan}
	kernels := f.kernelsNeeded(v.deviceSet)
	f.workers.Go(func() {
		defer w.stop()
		defer close(w.handover.spare)
		_, attempts, first := f.linkAttemptsFor(spec)
		spec.Env = attempts[first].env
		spare, err := v.pool.(pool.Warmer).Warm(w.ctx, spec, kernels)
		if err == nil {
			f.update(func() { f.state.SpareStarted(w.id, spare.PID()) })
			select {
			case <-w.handover.claimed:
				w.handover.spare <- spare
				return
			case <-spare.Done():
			case <-w.ctx.Done():
			}
			spare.Stop()
		}
		f.update(func() {
			delete(f.running, w.id)
			f.state.SpareExited(w.id)
		})
	})
}

// kernelsNeeded lists the kernels that the last replicas of the apps on a device set have loaded.
func (f *Fleet) kernelsNeeded(deviceSet string) (kernels []nvidia.KernelName) {
	seen := map[nvidia.KernelName]bool{}
	for _, app := range f.state.Apps() {
		if v := app.Spec.Model.(*version); v.deviceSet == deviceSet {
			kernels = append(kernels, v.kernels...)
		}
	}
	return slices.DeleteFunc(kernels, func(k nvidia.KernelName) (repeated bool) {
		repeated, seen[k] = seen[k], true
		return repeated
	})
}

// claimSpare gives the pool that a replica starts on: the spare's worker stands in front of it, unless that is 0.
// The function that it returns must be called once the start is over, and ends a spare that went unused.
func (f *Fleet) claimSpare(id seating.ID, on pool.Pool) (pool.Pool, func()) {
	w := f.running[id]
	if w == nil {
		return on, func() {}
	}
	delete(f.running, id)
	close(w.handover.claimed)
	return warmPool{on, w.handover.spare}, func() {
		if spare := <-w.handover.spare; spare != nil {
			spare.Stop()
		}
	}
}

// warmPool is a pool whose first start uses a spare if it can.
type warmPool struct {
	pool.Pool
	spare <-chan pool.Spare
}

func (p warmPool) Start(ctx context.Context, spec pool.Spec, report progress.Func) (pool.Replica, error) {
	if spare := <-p.spare; spare != nil {
		if replica, err := spare.Assign(ctx, spec, report); !errors.Is(err, pool.ErrNoSpare) {
			return replica, err
		}
	}
	return p.Pool.Start(ctx, spec, report)
}

// vacate has a replica that is about to be stopped give back its memory first, if it can.
func (f *Fleet) vacate(ctx context.Context, w *worker, replica pool.Replica) {
	if vacater, ok := replica.(pool.Vacater); !ok || vacater.Vacate(ctx) != nil {
		return
	}
	f.update(func() { f.state.Vacated(w.id) })
	select {
	case <-time.After(exitDelay):
	case <-ctx.Done():
	}
}

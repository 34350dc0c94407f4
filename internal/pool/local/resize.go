package local

import (
	"cmp"
	"context"
	"fmt"

	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/stall"
)

// Resize implements pool.Replica. Memory is booked before it is taken, and stays booked until it has been given back.
func (r *replica) Resize(ctx context.Context, size int) error {
	spec := r.spec
	spec.Plan = spec.Plan.Resized(size)
	if size > r.size {
		if err := r.held.Rebook(ctx, recordOf(spec), spec.Plan); err != nil {
			return err
		}
	}
	before, err := r.size, r.resizeInTime(size)
	if err == nil {
		r.size = size
	}
	if r.size < max(before, size) {
		r.held.Shrink(ctx, spec.Plan.Resized(r.size))
	}
	return err
}

// resizeInTime ends a replica that doesn't answer. The grace lets its own error about a stuck step come first.
func (r *replica) resizeInTime(size int) error {
	timeout := cmp.Or(r.spec.Options.StepTimeout, options.DefaultTimeout)
	defer stall.AfterFunc(timeout+stallGrace, func() {
		r.Abort(fmt.Errorf("the replica of %s (pid %d) didn't resize its KV cache within %s, and was ended (see step_timeout)", r.spec.App, r.PID(), timeout))
	}).Stop()
	return r.Process.Resize(size)
}

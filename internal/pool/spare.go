package pool

import (
	"context"
	"errors"

	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/progress"
)

// Warmer is a Pool that can start a replica's process before its model is known.
type Warmer interface {
	// Warm books a bare plan, and returns at once with a process that goes on to ready that plan's cards and these kernels.
	// Of the spec, only ID, Env, Plan and the executable count. If the devices have no room, the error is a *plan.BusyError.
	Warm(ctx context.Context, spec Spec, kernels []nvidia.KernelName) (Spare, error)
}

// Spare is a replica's process that has no model yet. It ends by itself if any other booking needs its bytes.
type Spare interface {
	// Assign is Pool.Start in this process, and may be called once. After an error or a cancellation nothing is left.
	Assign(ctx context.Context, spec Spec, report progress.Func) (Replica, error)

	PID() int
	// Done is closed when the process has ended, and its devices are free.
	Done() <-chan struct{}
	// Stop ends the process at once, and returns when Done is closed.
	Stop()
}

// ErrNoSpare is Assign's error if the spare had ended, or was started for other cards or another environment. A Start may well succeed.
var ErrNoSpare = errors.New("the spare process can't take this model")

// Vacater is a Replica that can give back most of its memory sooner than it can exit.
type Vacater interface {
	// Vacate ends the model, and lowers the booking to the bare plan. It must not overlap
	// a Resize. Whether or not it fails, the replica answers no more, and Stop comes next.
	Vacate(ctx context.Context) error
}

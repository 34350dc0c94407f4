// Package pool is where replicas run: on this machine or on a Ray cluster.
package pool

import (
	"context"
	"net/http"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/replica/wire"
)

// Pool books devices and starts replicas on them. It is safe for concurrent use.
type Pool interface {
	// Devices lists the devices that these options and this environment allow,
	// in order of preference, with every program's bookings on them.
	Devices(ctx context.Context, opts options.Options, env environ.Env, report progress.Func) ([]plan.Device, error)

	// Start books the plan's devices, all or none, and returns once the replica
	// can answer. If another program booked them first it fails at once, with a
	// *plan.BusyError. After an error or a cancellation nothing is left.
	Start(ctx context.Context, spec Spec, report progress.Func) (Replica, error)
}

// Spec is all that a replica is told.
type Spec struct {
	ID       string   // The ID of the replica's plan.Holders, which is unique on the pool.
	App      string   // The name that bookings and errors use.
	Model    string   // The folder or Hub id, as the user gave it.
	Names    []string // The model names that requests may use. Replies carry the first.
	Engine   wire.Engine
	Manifest *hf.Manifest // Only the built-in engine has one.
	Options  options.Options
	Env      environ.Env
	Plan     plan.Plan

	// Demand is told the least of the plan's Sizes that holds the replica's requests, as that changes. It must not block.
	Demand func(size int)
}

// Order gives what the replica's process is told of its model. The Hub token is left out:
// only a process on another machine downloads, and it gets the token in its wire.Gang.
func (s Spec) Order() *wire.Model {
	s.Options.HFToken = ""
	return &wire.Model{Name: s.Model, Names: s.Names, Engine: s.Engine, Manifest: s.Manifest, Options: s.Options, Plan: s.Plan}
}

// Replica is a running model.
type Replica interface {
	// RoundTrip sends a request to the replica's HTTP API, whatever the URL's
	// host. If the replica ends meanwhile, the request or its body fails with
	// the cause.
	http.RoundTripper

	// Info says where the replica really runs.
	Info() Info

	// Resize gives the KV cache another of its plan's Sizes, and changes the booking to match. After an
	// error the cache has the size that it had, or the replica has ended. Calls must not overlap.
	Resize(ctx context.Context, size int) error

	// Done is closed when the replica has ended, for any reason, and its devices are free.
	Done() <-chan struct{}

	// Err says why the replica ended. It is nil before Done, and after Stop.
	Err() error

	// Stop ends the replica at once, and returns when Done is closed. It may be called again.
	Stop()
}

// Info is where a replica runs, as the replica itself reports it.
type Info struct {
	PID     int
	Node    string
	Devices []string // One for each rank.

	Kernels []nvidia.KernelName // Those that it has loaded, for a later Warm.
}

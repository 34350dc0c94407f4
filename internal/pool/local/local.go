// Package local is the pool of this machine's devices. It books them with
// leases, and runs each replica as a child process.
package local

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/pool/child"
	"github.com/hotseat/hotseat/internal/pool/lease"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/replica/wire"
)

// Pool is a pool.Pool. It keeps no state besides the lease files.
type Pool struct {
	// Survey and Memory look at the machine. Tests replace them to make one up.
	Survey func(context.Context, options.Options, environ.Env) (nvidia.Inventory, error)
	Memory func() (Memory, error)
}

// New gives the pool of the real machine.
func New() *Pool { return &Pool{Survey: survey, Memory: hostMemory} }

// stallGrace lets a replica's own error about a stalled load, which names the file, arrive before the owner's deadline.
const stallGrace = time.Second

// Start implements pool.Pool.
func (*Pool) Start(ctx context.Context, spec pool.Spec, report progress.Func) (pool.Replica, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	held, err := lease.In(spec.Env).Take(ctx, recordOf(spec), spec.Plan)
	if err != nil {
		return nil, err
	}
	announce(spec.Plan, report)
	process, err := spawn(childConfig(spec, held, report), held)
	if err != nil {
		return nil, err
	}
	return awaitReady(ctx, process, held, spec)
}

func recordOf(spec pool.Spec) lease.Record {
	return lease.Record{ID: spec.ID, App: spec.App, Model: spec.Model}
}

func announce(p plan.Plan, report progress.Func) {
	report.Report(progress.Event{Stage: progress.Starting, Text: rankDevices(p)})
	if cards := cardsOf(p); len(cards) > 1 {
		report.Report(progress.Event{Stage: progress.Note, Text: fmt.Sprintf("%s: the cards are %s", rankDevices(p), strings.Join(cards, ", "))})
	}
}

func childConfig(spec pool.Spec, held *lease.Lease, report progress.Func) child.Config {
	return child.Config{
		Role:         wire.Replica,
		Label:        fmt.Sprintf("the replica of %s [%s]", spec.App, rankDevices(spec.Plan)),
		Executable:   spec.Options.Executable,
		Env:          spec.Env.With(visibleDevices + "=" + strings.Join(cardsOf(spec.Plan), ",")),
		Model:        spec.Order(),
		Report:       report,
		Demand:       spec.Demand,
		StartTimeout: cmp.Or(spec.Options.LoadStallTimeout, options.DefaultTimeout) + stallGrace,
		RunTimeout:   cmp.Or(spec.Options.StepTimeout, options.DefaultTimeout),
		Lease:        held.File(),
		HasKeeper:    spec.Engine.HasKeeper(),
		Reaped:       held.Release,
	}
}

// spawn starts the process that holds a lease, or else releases the lease.
func spawn(config child.Config, held *lease.Lease) (*child.Process, error) {
	process, err := child.Start(config)
	if err != nil {
		held.Release()
		return nil, err
	}
	held.SetPID(process.PID())
	return process, nil
}

func awaitReady(ctx context.Context, process *child.Process, held *lease.Lease, spec pool.Spec) (pool.Replica, error) {
	ready, err := process.Ready(ctx)
	if err != nil {
		return nil, err
	}
	info := pool.Info{PID: process.PID(), Devices: ready.Devices, Kernels: ready.Kernels}
	return &replica{Process: process, info: info, held: held, spec: spec, size: spec.Plan.Size}, nil
}

type replica struct {
	*child.Process
	info pool.Info
	held *lease.Lease
	spec pool.Spec
	size int // That of its KV cache now.
}

func (r *replica) Info() pool.Info { return r.info }

// rankDevices says where each rank is, such as "rank 0 on cuda:1, rank 1 on cuda:0".
func rankDevices(p plan.Plan) string {
	if len(p.Ranks) > 1 && len(p.Devices()) == 1 {
		return fmt.Sprintf("ranks 0 to %d on %s", len(p.Ranks)-1, p.Ranks[0].Device.Name)
	}
	var rankDevices []string
	for i, r := range p.Ranks {
		rankDevices = append(rankDevices, fmt.Sprintf("rank %d on %s", i, r.Device.Name))
	}
	return strings.Join(rankDevices, ", ")
}

// cardsOf lists the plan's cards in rank order. The replica can see no others.
func cardsOf(p plan.Plan) (cards []string) {
	for _, r := range p.Ranks {
		if r.Device.Card != "" && !slices.Contains(cards, r.Device.Card) {
			cards = append(cards, r.Device.Card)
		}
	}
	return cards
}

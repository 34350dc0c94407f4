// Package cpu runs a model on the host's processor.
//
// The first step records each rank's operations as a program of phases, and
// every step replays the programs in lockstep: one team of threads shares out
// the tasks of all the ranks' first phases, then of their second, and so on. So
// ranks never wait for each other, any number of them runs well on any number
// of cores, and a step allocates nothing.
//
// In float32, a token's results are the same bits whatever else is in the
// batch, however its sequence was cut into chunks, and wherever its blocks lie.
package cpu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hotseat/hotseat/internal/cgroup"
	"github.com/hotseat/hotseat/internal/engine/collective"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/plan"
)

// isaVariable names an instruction set to use instead of the fastest.
const isaVariable = "HOTSEAT_CPU_ISA"

// inFlight is how many steps may be uncollected.
const inFlight = 2

var errClosed = errors.New("the CPU device is closed")

// group is a device.Group. Its caller owns it until the first Submit. From then
// on the leader goroutine owns the ranks and the workers, and a step belongs to
// whoever last received it from a channel.
type group struct {
	plan     plan.Plan
	rules    layout.CPU
	kernels  *kernel.Set
	world    *collective.Group
	ranks    []*rank
	memory   arena
	logprobs device.LogprobsMode
	advanced func() // May be nil.

	executor
	leader     sync.WaitGroup
	closed     atomic.Bool
	exchanging atomic.Bool // The leader is waiting for other machines.

	// The caller's alone.
	steps                [inFlight + 1]step // One more, whose results the caller may still be reading.
	submitted, collected int
	masksDue             bool // The latest step is waiting for ApplyMasks.
	queued, finished     chan *step
	masksReady           chan struct{}
}

// Open prepares the local ranks of a plan. It touches no memory.
func Open(config device.Config) (device.Group, error) {
	kernels, err := chooseKernels(config.Env)
	if err != nil {
		return nil, err
	}
	local, world := config.Local, len(config.Plan.Ranks)
	if local.Start < 0 || local.Len < 1 || local.Start+local.Len > world {
		return nil, fmt.Errorf("a plan of %d ranks has no ranks %d to %d", world, local.Start, local.Start+local.Len-1)
	}
	g := &group{
		plan:     config.Plan,
		rules:    layout.CPU{DType: config.Plan.DType},
		kernels:  kernels,
		world:    collective.New(local, world, config.Peers),
		logprobs: config.Logprobs,
		advanced: config.Advanced,
		queued:   make(chan *step, inFlight),
		finished: make(chan *step, inFlight),

		masksReady: make(chan struct{}, 1),
	}
	for i := local.Start; i < local.Start+local.Len; i++ {
		r := &rank{group: g, index: i, Budget: config.Budget(i)}
		if err := r.allocScratch(); err != nil {
			return nil, errors.Join(err, g.memory.release())
		}
		g.ranks = append(g.ranks, r)
	}
	g.slots = newSlots(g.ranks[0].scratch[layout.Histories], g.plan.MaxSeqs+g.plan.MaxGuesses, g.vocab())
	return g, nil
}

// Describe says which instruction set Open would use, and how many threads.
func Describe(env environ.Env) string {
	kernels, err := chooseKernels(env)
	if err != nil {
		return err.Error()
	}
	if n := threads(); n > 1 {
		return fmt.Sprintf("%s kernels, %d threads", kernels.Name, n)
	}
	return kernels.Name + " kernels, 1 thread"
}

func chooseKernels(env environ.Env) (*kernel.Set, error) {
	kernels, err := kernel.Choose(env.Get(isaVariable))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", isaVariable, err)
	}
	return kernels, nil
}

// threads is the least of what the affinity mask, GOMAXPROCS and the cgroups' quotas allow.
func threads() int { return min(runtime.NumCPU(), runtime.GOMAXPROCS(0), cgroup.CPUs(os.DirFS("/"))) }

func (g *group) vocab() int { return g.ranks[0].Plan.Widths.Vocab }

func (g *group) Ranks() []device.Rank {
	ranks := make([]device.Rank, len(g.ranks))
	for i, r := range g.ranks {
		ranks[i] = r
	}
	return ranks
}

// Start has nothing to wait for, since the kernels are part of the program.
func (g *group) Start(context.Context) error {
	if len(g.plan.Sizes) == 0 {
		return nil
	}
	return g.Resize(g.plan.Size)
}

func (g *group) Submit(batch *device.Batch, forward func(rank int, ops device.Ops)) error {
	switch {
	case g.closed.Load():
		return errClosed
	case g.submitted-g.collected == inFlight:
		return fmt.Errorf("%d steps are already uncollected", inFlight)
	case g.masksDue:
		return device.ErrMasksDue
	}
	s := &g.steps[g.submitted%len(g.steps)]
	if err := s.prepare(batch, g.vocab(), &g.plan); err != nil {
		return fmt.Errorf("a step that the plan doesn't allow: %w", err)
	}
	if g.workers == nil {
		if err := g.compile(forward); err != nil {
			return err
		}
		g.leader.Go(g.lead)
	}
	if !g.hasTokenTypes(batch) {
		return fmt.Errorf("a step has %d token types for %d tokens, or one outside the model's %d", len(batch.TokenTypes), len(batch.Tokens), g.tokenTypes)
	}
	g.submitted++
	g.masksDue = len(s.masked) > 0
	g.queued <- s
	return nil
}

func (g *group) Masks() []uint32 { return kernel.View[uint32](g.ranks[0].scratch[layout.Masks]) }

func (g *group) ApplyMasks() error {
	switch {
	case g.closed.Load():
		return errClosed
	case !g.masksDue || g.submitted-g.collected > 1:
		return device.ErrMasksNotDue
	}
	g.masksDue = false
	g.masksReady <- struct{}{}
	return nil
}

func (g *group) Collect(ctx context.Context) ([]device.Result, error) {
	if g.collected == g.submitted {
		return nil, errors.New("there is no step to collect")
	}
	if g.masksDue && g.submitted-g.collected == 1 {
		return nil, device.ErrMasksDue
	}
	select {
	case s := <-g.finished:
		g.collected++
		return s.results, s.err
	case <-ctx.Done():
		return nil, fmt.Errorf("%s did not finish the step: %w", g.unfinished(), context.Cause(ctx))
	}
}

// unfinished names the ranks that the running step is waiting for.
func (g *group) unfinished() string {
	remote, names := g.exchanging.Load() && len(g.ranks) < len(g.plan.Ranks), ""
	for i := range g.plan.Ranks {
		if local := slices.ContainsFunc(g.ranks, func(r *rank) bool { return r.index == i }); local != remote {
			names += fmt.Sprintf(", rank %d", i)
		}
	}
	return names[len(", "):]
}

// Close abandons a running step at the end of its current phase.
func (g *group) Close() error {
	if g.closed.Swap(true) {
		return nil
	}
	g.world.Abort(errClosed)
	close(g.queued)
	close(g.masksReady)
	g.leader.Wait()
	return g.memory.release()
}

package local

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/pool/child"
	"github.com/hotseat/hotseat/internal/pool/lease"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/replica/wire"
)

// spareTimeout is how long a spare may be silent. It is also the most that a frozen one can delay a start.
const spareTimeout = 4 * time.Second

// spare is a pool.Spare. One goroutine, which Stop and Assign wait for, ends it if its lease is wanted.
type spare struct {
	*child.Process
	config child.Config
	held   *lease.Lease

	stopYielding context.CancelFunc
	yielding     sync.WaitGroup
}

// Warm implements pool.Warmer.
func (*Pool) Warm(ctx context.Context, spec pool.Spec, kernels []nvidia.KernelName) (pool.Spare, error) {
	held, err := lease.In(spec.Env).Take(ctx, lease.Record{ID: spec.ID, App: plan.SpareApp, Spare: true}, spec.Plan)
	if err != nil {
		return nil, err
	}
	s := &spare{config: childConfig(spec, held, nil), held: held}
	s.config.Label, s.config.RunTimeout = "the spare process", spareTimeout
	s.config.Model, s.config.Spare = nil, &wire.Spare{Cards: cardsOf(spec.Plan), Kernels: kernels}
	if s.Process, err = spawn(s.config, held); err != nil {
		return nil, err
	}
	ctx, s.stopYielding = context.WithCancel(context.WithoutCancel(ctx))
	s.yielding.Go(func() {
		select {
		case <-held.Wanted():
			s.Process.Stop()
		case <-s.Done():
		case <-ctx.Done():
		}
	})
	return s, nil
}

func (s *spare) Stop() {
	s.Process.Stop()
	s.stopYielding()
	s.yielding.Wait()
}

func (s *spare) Assign(ctx context.Context, spec pool.Spec, report progress.Func) (pool.Replica, error) {
	s.stopYielding()
	s.yielding.Wait()
	config := childConfig(spec, s.held, report)
	if !s.suits(config) {
		s.Stop()
		return nil, pool.ErrNoSpare
	}
	if err := s.held.Rebook(ctx, recordOf(spec), spec.Plan); err != nil {
		s.Stop()
		if errors.Is(err, lease.ErrReleased) {
			err = pool.ErrNoSpare
		}
		return nil, err
	}
	announce(spec.Plan, report)
	s.Process.Assign(config)
	replica, err := awaitReady(ctx, s.Process, s.held, spec)
	if errors.Is(err, child.ErrSpareLost) {
		err = pool.ErrNoSpare
	}
	return replica, err
}

// vacateTimeout is about twice what an exit takes, which is then the quicker way.
const vacateTimeout = 300 * time.Millisecond

// Vacate implements pool.Vacater.
func (r *replica) Vacate(ctx context.Context) error {
	defer time.AfterFunc(vacateTimeout, r.Stop).Stop()
	if err := r.Process.Resize(wire.Vacate); err != nil {
		return err
	}
	r.held.Shrink(ctx, r.spec.Plan.Bare())
	return nil
}

// suits reports whether a cold start would spawn the same process. The environment names the cards too.
func (s *spare) suits(c child.Config) bool {
	return !c.HasKeeper && c.Executable == s.config.Executable && c.Env.Dir == s.config.Env.Dir && slices.Equal(c.Env.Vars, s.config.Env.Vars)
}

package fleet

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hotseat/hotseat/internal/fleet/seating"
)

// never is a delay that doesn't run out.
const never = 100 * 365 * 24 * time.Hour

// Resize changes an app's number of ranks, of replicas or both; 0 leaves one as
// it is. New replicas start before the old ones stop where there is room, and
// otherwise requests queue during the swap. It returns when the old ones have
// gone. If the new size doesn't fit or fails to load, the old one serves on.
func (f *Fleet) Resize(ctx context.Context, name string, ranks, replicas int) error {
	if ranks < 0 || replicas < 0 || replicas > maxReplicas || ranks == 0 && replicas == 0 {
		return ErrInvalid.Errorf("a resize needs a tensor_parallel_size above 0, a num_replicas from 1 to %d, or both", maxReplicas)
	}
	f.mu.Lock()
	spec, ok := f.state.Spec(name)
	e := f.entries[name]
	f.mu.Unlock()
	if !ok {
		return fmt.Errorf("%w: %q", ErrNoApp, name)
	}
	s := spec.Model.(*version).survey(ctx, e.report) // Nodes may have joined since the last survey.
	if s.err != nil {
		return s.err
	}
	return f.await(ctx, func() (seating.ID, error) {
		if now, _ := f.state.Spec(name); now.Model != spec.Model {
			return 0, fmt.Errorf("%w: %s has just been changed; try again", ErrConflict, name)
		}
		s.reportTo(f.state)
		return f.resize(name, ranks, replicas)
	})
}

func (f *Fleet) resize(name string, ranks, replicas int) (seating.ID, error) {
	if f.state.RollingOut(name) {
		return 0, fmt.Errorf("%w: %s is still being changed; try again when that is done", ErrConflict, name)
	}
	old, _ := f.state.Spec(name)
	spec, v := old, old.Model.(*version)
	if ranks != 0 && ranks != v.options().Ranks() {
		v = v.clone()
		v.ranks, spec.Model = ranks, v
	}
	if replicas != 0 {
		spec.Initial, spec.Max, spec.DownscaleDelay = replicas, replicas, never
		if spec.Min > 0 {
			spec.Min = replicas
		}
	}

	specs := append([]seating.AppSpec{{Name: name, Spec: spec}}, f.onDemandPeers(name)...)
	allocations, err := f.state.Arrange(specs, nil)
	if spec.Model == old.Model && spec.Initial > old.Initial && (err != nil || spec.Min == 0 && allocations[0].Limit != old.Limit) {
		// The present replicas leave too little room for more, so smaller ones replace them.
		spec.Model = v.clone()
		specs[0].Spec = spec
		allocations, err = f.state.Arrange(specs, nil)
	}
	if err != nil {
		return 0, omitAppName(len(specs), err)
	}
	for i, peer := range specs[1:] {
		f.state.SetAllocation(peer.Name, allocations[1+i])
	}
	spec.Allocation = allocations[0]
	return f.state.Resize(name, spec), nil
}

// onDemandPeers lists the on-demand apps that an app was planned with, for which it must go on leaving room.
func (f *Fleet) onDemandPeers(of string) (specs []seating.AppSpec) {
	for _, name := range slices.Sorted(maps.Keys(f.entries)) {
		if spec, _ := f.state.Spec(name); name != of && spec.Min == 0 && f.entries[name].fromApply && f.entries[of].fromApply {
			specs = append(specs, seating.AppSpec{Name: name, Spec: spec})
		}
	}
	return specs
}

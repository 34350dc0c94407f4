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
		s.reportTo(f.state)
		return f.resize(name, spec.Model.(*version), ranks, replicas)
	})
}

func (f *Fleet) resize(name string, v *version, ranks, replicas int) (seating.ID, error) {
	old, err := f.specToChange(name, v)
	if err != nil {
		return 0, err
	}
	spec := old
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

	arranged, err := f.arrangeWithPeers(name, spec)
	if spec.Model == old.Model && spec.Initial > old.Initial && (err != nil || spec.Min == 0 && arranged.allocations[0].Limit != old.Limit) {
		// The present replicas leave too little room for more, so smaller ones replace them.
		spec.Model = v.clone()
		arranged, err = f.arrangeWithPeers(name, spec)
	}
	if err != nil {
		return 0, err
	}
	spec.Allocation = arranged.commit(f.state)
	return f.state.Resize(name, spec), nil
}

// specToChange gives an app's spec, unless another change has replaced the version v or is still rolling out.
func (f *Fleet) specToChange(name string, v *version) (seating.Spec, error) {
	spec, _ := f.state.Spec(name)
	switch {
	case spec.Model != v:
		return spec, fmt.Errorf("%w: %s has just been changed; try again", ErrConflict, name)
	case f.state.RollingOut(name):
		return spec, fmt.Errorf("%w: %s is still being changed; try again when that is done", ErrConflict, name)
	}
	return spec, nil
}

// arrangement is new allocations for one app, which comes first, and for its peers.
type arrangement struct {
	specs       []seating.AppSpec
	allocations []seating.Allocation
}

// arrangeWithPeers arranges a changed app together with its peers: the on-demand apps
// that it was applied with, for which it must go on leaving room.
func (f *Fleet) arrangeWithPeers(name string, spec seating.Spec) (arrangement, error) {
	specs := []seating.AppSpec{{Name: name, Spec: spec}}
	for _, peer := range slices.Sorted(maps.Keys(f.entries)) {
		if spec, _ := f.state.Spec(peer); peer != name && spec.Min == 0 && f.entries[peer].fromApply && f.entries[name].fromApply {
			specs = append(specs, seating.AppSpec{Name: peer, Spec: spec})
		}
	}
	allocations, err := f.state.Arrange(specs, nil)
	return arrangement{specs, allocations}, omitAppName(len(specs), err)
}

// commit gives the peers their allocations, and returns that of the changed app.
func (a arrangement) commit(state *seating.State) seating.Allocation {
	for i := 1; i < len(a.specs); i++ {
		state.SetAllocation(a.specs[i].Name, a.allocations[i])
	}
	return a.allocations[0]
}

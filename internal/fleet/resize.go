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
	s := spec.Model.(*build).survey(ctx, e.report) // Nodes may have joined.
	if s.err != nil {
		return s.err
	}
	return f.await(ctx, func() (seating.ID, error) {
		if now, _ := f.state.Spec(name); now.Model != spec.Model {
			return 0, fmt.Errorf("%w: %s has just been changed; try again", ErrConflict, name)
		}
		s.tell(f.state)
		return f.resize(name, ranks, replicas)
	})
}

func (f *Fleet) resize(name string, ranks, replicas int) (seating.ID, error) {
	if f.state.Changing(name) {
		return 0, fmt.Errorf("%w: %s is still being changed; try again when that is done", ErrConflict, name)
	}
	old, _ := f.state.Spec(name)
	spec, b := old, old.Model.(*build)
	if ranks != 0 && ranks != b.options().Ranks() {
		b = b.clone()
		b.ranks, spec.Model = ranks, b
	}
	if replicas != 0 {
		spec.Initial, spec.Max, spec.DownscaleDelay = replicas, replicas, never
		if spec.Min > 0 {
			spec.Min = replicas
		}
	}

	parties := append([]seating.Party{{Name: name, Spec: spec}}, f.companions(name)...)
	shares, err := f.state.Arrange(parties, nil)
	if spec.Model == old.Model && spec.Initial > old.Initial && (err != nil || spec.Min == 0 && shares[0].Limit != old.Limit) {
		// The replicas that it has take too much to leave room for more.
		spec.Model = b.clone()
		parties[0].Spec = spec
		shares, err = f.state.Arrange(parties, nil)
	}
	if err != nil {
		return 0, blame(len(parties), err)
	}
	for i, companion := range parties[1:] {
		f.state.SetShare(companion.Name, shares[1+i])
	}
	spec.Share = shares[0]
	return f.state.Resize(name, spec), nil
}

// companions lists the apps that load on demand and that an app was planned with. It must go on leaving room for them.
func (f *Fleet) companions(of string) (parties []seating.Party) {
	for _, name := range slices.Sorted(maps.Keys(f.entries)) {
		if spec, _ := f.state.Spec(name); name != of && spec.Min == 0 && f.entries[name].together && f.entries[of].together {
			parties = append(parties, seating.Party{Name: name, Spec: spec})
		}
	}
	return parties
}

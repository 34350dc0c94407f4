package seating

import (
	"math"
	"time"
)

// trend is how long the load has called for another number of replicas than the target.
type autoscaler struct {
	short time.Time   // Since when it has called for more, without a break. Zero if it doesn't.
	spare []time.Time // For each replica that it doesn't call for, since when; oldest first.
}

// scale moves an app's target after its load.
func (s *State) autoscale(a *app) {
	if a.target == 0 || a.count((*replica).ready) < a.required() || a.rollout != nil {
		a.autoscaler = autoscaler{}
		return
	}
	demand := len(a.queue)
	for _, r := range a.replicas {
		demand += r.ongoing
	}
	if demand == 0 && a.spec.Min == 0 && a.spec.IdleDelay > 0 && len(a.loads) == 0 && s.due(a.lastUsed.Add(a.spec.IdleDelay)) {
		a.target = 0
		return
	}

	t := &a.autoscaler
	wish := max(1, a.spec.Min, int(min(float64(a.spec.Max), math.Ceil(float64(demand)/a.spec.TargetOngoing))))
	if wish > a.target {
		if t.spare = nil; t.short.IsZero() {
			t.short = s.now
		}
		if s.due(t.short.Add(a.spec.UpscaleDelay)) {
			a.target, *t = wish, autoscaler{}
		}
		return
	}
	for len(t.spare) < a.target-wish {
		t.spare = append(t.spare, s.now)
	}
	t.short, t.spare = time.Time{}, t.spare[:a.target-wish]
	for len(t.spare) > 0 && s.due(t.spare[0].Add(a.spec.DownscaleDelay)) {
		a.target, t.spare = a.target-1, t.spare[1:]
	}
}

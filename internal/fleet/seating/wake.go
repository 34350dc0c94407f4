package seating

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/plan"
)

// need is memory that must come out of the caches before something can go on: one full
// context for a replica whose requests wait, or the claim of a replica that is to start.
type need struct {
	turn  ID // Needs are met in the order of their turns.
	bytes room

	app     *app // It is nil if no caller waits for the need, which then makes no replica pause.
	since   time.Time
	replica *replica // It is nil for a claim.
}

// needs lists the claims and the replicas that must wake, in order.
func (s *State) needs() []need {
	needs := slices.Clone(s.cacheClaims)
	for _, a := range s.apps {
		// An open replica can still have a queue, if cacheless requests fill it. That queue is a need whether or not the
		// replica is paused. Otherwise pausing the replica would create the need, and meeting it would lift the pause, without end.
		met := func(r *replica) bool { return r.open() && len(a.queue) == 0 || r.serving() && r.running() }
		if len(a.queue)+len(a.loads) == 0 || a.count(met) > 0 {
			continue
		}
		oldest, waits := a.oldestForCache()
		if !waits && len(a.loads) > 0 {
			oldest, waits = a.loads[0], true
		}
		if r := a.nextToWake(); waits && r != nil {
			needs = append(needs, need{oldest.ticket, cacheBytes(r.plan, plan.LeastSize), a, oldest.arrived, r})
		}
	}
	slices.SortStableFunc(needs, func(x, y need) int { return cmp.Compare(x.turn, y.turn) })
	return needs
}

// nextToWake picks the serving replica that has the most cache, and then the newest.
func (a *app) nextToWake() (best *replica) {
	for _, r := range a.replicas {
		if r.serving() && r.resizable() && (best == nil || r.cache.target >= best.cache.target) {
			best = r
		}
	}
	return best
}

// stranded reports whether a replica is parked with no neighbour's cache to take its own back from.
// Nothing books the room that it would wake in, so another program could take that.
func (s *State) stranded(r *replica) bool {
	if !r.serving() || r.awake() {
		return false
	}
	for other := range s.resizable() {
		if other != r && other.cache.target > plan.Parked && shareDevices(r.plan, other.plan) {
			return false
		}
	}
	return true
}

// keepRoomToWake makes the last step of a division. These replicas count as long idle, so that they take no more.
func (d *division) keepRoomToWake() {
	for _, r := range d.replicas {
		if c := &r.cache; d.sizes[r] == plan.Parked && d.stranded(r) {
			d.raise(r, plan.LeastSize)
			c.unasked, c.usedAt, c.wokeAt = d.sizes[r] > plan.Parked, time.Time{}, time.Time{}
		}
	}
}

// meet gives the needs their memory, in order. One that doesn't fit holds up all later ones on its devices.
func (d *division) meet(needs []need) {
	for _, n := range needs {
		behind := false
		for key := range n.bytes {
			_, blocked := d.blocked[key]
			behind = behind || blocked
		}
		if !behind && d.left.holds(n.bytes) {
			if d.left.take(n.bytes); n.replica != nil {
				d.sizes[n.replica] = plan.LeastSize
			}
			continue
		}
		if n.app == nil {
			continue
		}
		maps.Copy(d.blocked, n.bytes)
		if behind {
			d.explain(n, "waiting for its turn at the KV cache")
		} else if holders, enough := d.inTheWay(n); enough {
			d.takeTurnFrom(holders, n)
		} else {
			d.stuck = append(d.stuck, n)
		}
	}
}

func (d *division) explain(n need, reason string) {
	if n.replica != nil {
		d.reasons[n.replica] = reason
	} else if n.app.reason == "" {
		d.State.explain(n.app, reason)
	}
}

// inTheWay picks running replicas that would make room for a need by parking, those that woke first before the others.
func (d *division) inTheWay(n need) (holders []*replica, enough bool) {
	byTurn := slices.SortedStableFunc(slices.Values(d.replicas), func(x, y *replica) int {
		return cmp.Or(int(y.phase-x.phase), x.cache.lastWake-y.cache.lastWake)
	})
	left := maps.Clone(d.left)
	for _, r := range byTurn {
		if r.running() && r.app.parks() && left.shortOf(n.bytes).touches(r.plan) {
			holders = append(holders, r)
			left.resize(r.plan, plan.LeastSize, plan.Parked)
		}
	}
	return holders, left.holds(n.bytes)
}

// takeTurnFrom pauses the holders once all have had their turns, which last as long as they would before an eviction.
// Their idle neighbours pause too, or one of those could take the place of each that has finished.
func (d *division) takeTurnFrom(holders []*replica, n need) {
	var names []string
	over := true
	for _, r := range holders {
		names = append(names, r.app.name)
		end := r.cache.wokeAt.Add(d.config.MinStay)
		if d.config.MaxWait > 0 {
			end = earlier(end, n.since.Add(d.config.MaxWait/2))
		}
		oldest, waits := r.app.oldestForCache()
		owesRequests := waits && oldest.ticket < n.turn
		over = over && (r.leaving() || !owesRequests && d.due(end))
	}
	d.explain(n, "waiting for "+strings.Join(slices.Compact(names), " and ")+" to give up KV cache")
	for _, r := range d.replicas {
		if over && (slices.Contains(holders, r) || d.sizes[r] == plan.Parked && n.bytes.touches(r.plan)) {
			d.paused[r] = true
		}
	}
}

// unstick handles a need that no parking would make room for, and reports whether it has drained a replica.
// Loads and exits that are under way may yet leave room. If other programs have taken it, the replica that can't
// wake is replaced, so that the rules for a new one apply: it evicts others, waits, or fails with their names.
func (s *State) unstick(n need) bool {
	inv := s.inventory(n.app)
	if n.replica == nil {
		s.due(inv.ended.Add(freshFor)) // The app then surveys its devices, and plans again.
		return false
	}
	var floors []booking
	for _, b := range s.bookings(nil) {
		if b.replica == n.replica {
			floors = append(floors, b.resized(plan.Parked))
		} else if b.replica != nil && b.replica.staying() {
			floors = append(floors, b.floor())
		}
	}
	switch {
	case s.freeBeside(floors).holds(n.bytes):
		return false
	case inv.began.Before(n.since) || inv.began.Before(s.lastExit) && s.now.Sub(n.since) < settleWithin:
		s.survey(n.app)
		return false
	}
	s.drain(n.replica, "there is no room for its KV cache")
	return true
}

package seating

import (
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/hotseat/hotseat/internal/plan"
)

const (
	// activeFor is how long after its last request a replica keeps its part of the caches, unless a neighbour wakes.
	activeFor = 5 * time.Second
	// holdFor is how long a cache that has grown is safe from its neighbours' demand. It bounds how often memory changes hands.
	holdFor = time.Second
)

// division is one sharing out of the memory that the caches can have. It gives that, in this order, to:
//
//  1. One full context for each replica that is running requests or is pinned.
//  2. The needs, oldest first.
//  3. One full context for each other active replica.
//  4. The running replicas' demands, in equal parts if they don't all fit.
//  5. The spare, if models are taking turns.
//  6. Other programs, as far as they have freed it since a replica started.
//  7. The active replicas, in equal parts, as far as they can use it.
//  8. The others, as far as they have it now, most recently used first.
//  9. One full context for each stranded replica.
type division struct {
	*State
	replicas  []*replica // Those that are loaded, and whose caches can be resized.
	sizes     map[*replica]int
	left      room // What has yet to be given out.
	forSpare  room
	forOthers room

	blocked room // The devices on which a need waits.
	paused  map[*replica]bool
	reasons map[*replica]string
	stuck   []need // Those that no parking would make room for.
}

// resizable yields the replicas whose caches can be resized, now or once they have loaded.
func (s *State) resizable() iter.Seq[*replica] {
	return func(yield func(*replica) bool) {
		for _, a := range s.apps {
			for _, r := range a.replicas {
				if r.resizable() && !yield(r) {
					return
				}
			}
		}
	}
}

// shareCaches resizes the caches, and reports whether that has changed what the apps can do.
//
// A caller waits for each need, so the first round moves only the memory that the needs take.
// The rest is shared out in a later call, while the requests already run.
func (s *State) shareCaches() bool {
	needs := s.needs()
	if len(needs) == 0 && !s.cachesUnsettled() {
		return false
	}
	free := s.free()
	d := s.divideCaches(free, needs)
	if len(needs) > 0 {
		least := d.copy()
		least.share(func(r *replica) int { return r.cache.target })
		if slices.ContainsFunc(d.replicas, func(r *replica) bool { return least.sizes[r] != r.cache.target || r.parked() && r.resizing() }) {
			return least.carryOut(free)
		}
	}
	d.share(s.largestSize)
	if len(needs) == 0 {
		d.keepRoomToWake()
	}
	d.lookForMore()
	return d.carryOut(free)
}

// cachesUnsettled reports whether any replica is paused or stranded, is in use and could have more cache, or may have the spare's room.
func (s *State) cachesUnsettled() bool {
	for r := range s.resizable() {
		inUse := r.running() || s.now.Sub(r.cache.wokeAt) < activeFor || r.wantedAwake()
		if s.spare.cramped || r.cache.paused || r.cache.reason != "" || s.stranded(r) || inUse && r.cache.target < r.plan.LargestSize() {
			return true
		}
	}
	return false
}

// wantedAwake reports whether a replica is parked although its app is pinned, or has more requests than open replicas.
func (r *replica) wantedAwake() bool {
	if !r.serving() || r.awake() {
		return false
	}
	load := 0
	if _, waits := r.app.oldestForCache(); waits {
		load = len(r.app.queue)
	}
	for _, sibling := range r.app.replicas {
		load += sibling.cache.users
	}
	return !r.app.parks() || load > r.app.count((*replica).open)
}

// divideCaches makes the first two steps of a division.
func (s *State) divideCaches(free room, needs []need) *division {
	d := &division{State: s, sizes: map[*replica]int{}, left: maps.Clone(free), blocked: room{}, paused: map[*replica]bool{}, reasons: map[*replica]string{}}
	for r := range s.resizable() {
		if r.phase == Starting {
			continue
		}
		if d.replicas = append(d.replicas, r); r.running() || !r.app.parks() && r.cache.target > plan.Parked {
			d.sizes[r] = plan.LeastSize
		}
		d.left.resize(r.plan, r.plan.Size, d.sizes[r])
	}
	slices.SortStableFunc(d.replicas, func(x, y *replica) int { return y.cache.lastUse - x.cache.lastUse })
	d.forOthers = s.freedByOthers(d.replicas, free)
	d.meet(needs)
	return d
}

func (d *division) copy() *division {
	other := *d
	other.sizes, other.left = maps.Clone(d.sizes), maps.Clone(d.left)
	return &other
}

// share makes the remaining steps of a division, in which no cache gets more than its limit.
func (d *division) share(limit func(*replica) int) {
	active := slices.DeleteFunc(slices.Clone(d.replicas), func(r *replica) bool { return !d.active(r) })
	for _, r := range active {
		d.raise(r, min(plan.LeastSize, limit(r)))
	}
	active = slices.DeleteFunc(active, func(r *replica) bool { return d.sizes[r] == plan.Parked })
	for _, r := range active {
		if r.cache.target > r.cache.size || !d.due(r.cache.grewAt.Add(holdFor)) {
			d.raise(r, r.cache.target)
		}
	}
	running := slices.DeleteFunc(slices.Clone(active), func(r *replica) bool { return !r.running() })
	d.raiseEvenly(running, func(r *replica) int { return min(r.cache.demand, limit(r)) })
	if bytes := booked(d.spare.plan); d.left.holds(bytes) {
		d.left.take(bytes)
		d.forSpare = bytes
	}
	d.left.take(d.forOthers)
	d.raiseEvenly(active, limit)
	for _, r := range d.replicas {
		d.raise(r, r.cache.target)
	}
}

// active reports whether a replica has a right to a part of the caches.
func (d *division) active(r *replica) bool {
	_, waits := r.app.oldestForCache()
	switch {
	case r.running():
		return true
	case !r.serving():
		return false
	case !r.awake():
		return d.sizes[r] > plan.Parked || r.wantedAwake() && !d.blocked.touches(r.plan)
	case waits:
		return true
	}
	wokeSince := func(other *replica) bool {
		return other.app != r.app && other.cache.lastWake > r.cache.lastUse && shareDevices(r.plan, other.plan)
	}
	return !slices.ContainsFunc(d.replicas, wokeSince) && !d.due(r.cache.usedAt.Add(activeFor))
}

// raise gives a cache as much as there is room for, up to a size.
func (d *division) raise(r *replica, size int) {
	for d.sizes[r] < size && d.left.grow(r.plan, d.sizes[r], d.sizes[r]+1) {
		d.sizes[r]++
	}
}

// raiseEvenly raises the smallest of some caches by a step, again and again, until each has reached its goal or has no more room.
func (d *division) raiseEvenly(replicas []*replica, goal func(*replica) int) {
	replicas = slices.Clone(replicas)
	for len(replicas) > 0 {
		smallest := 0
		for i, r := range replicas {
			if d.smaller(r, replicas[smallest]) {
				smallest = i
			}
		}
		r := replicas[smallest]
		before := d.sizes[r]
		if d.raise(r, min(before+1, goal(r))); d.sizes[r] == before {
			replicas = slices.Delete(replicas, smallest, smallest+1)
		}
	}
}

// smaller compares two caches by their bytes on a device. The older replica wins a tie, so that an odd step stays where it is.
func (d *division) smaller(x, y *replica) bool {
	bytes := func(r *replica) int64 { return r.plan.CacheBytes(d.sizes[r], r.plan.Ranks[0].Device.Name) }
	return bytes(x) < bytes(y) || bytes(x) == bytes(y) && x.id < y.id
}

// lookForMore surveys again where a running replica may be short of memory that other programs no longer hold.
func (d *division) lookForMore() {
	for _, r := range d.replicas {
		if !r.running() || r.leaving() || d.sizes[r] == r.plan.LargestSize() {
			continue
		}
		inv := d.inventory(r.app)
		others := slices.ContainsFunc(inv.devices, func(device plan.Device) bool {
			return bytesOn(r.plan, device) > 0 && slices.ContainsFunc(device.Holders, func(h plan.Holder) bool { return !d.Ours(h) })
		})
		if others && (inv.began.Before(d.lastExit) || r.cache.demand > d.sizes[r] && d.due(inv.ended.Add(recheckEvery))) {
			d.survey(r.app)
		}
	}
}

// carryOut shrinks the caches that are too large, and grows those whose memory is already free.
// It reports whether a replica has been drained or may take requests again.
func (d *division) carryOut(free room) (changed bool) {
	free.take(d.forSpare)
	for _, r := range d.replicas {
		c, size := &r.cache, d.sizes[r]
		paused := d.paused[r] || size == plan.Parked && r.awake()
		if paused && !c.paused && r.running() {
			d.emit(Action{Verb: Pause, App: r.app.name, Worker: r.id})
		}
		changed, c.paused = changed || c.paused && !paused, paused
		if reason := d.reasons[r]; reason != c.reason {
			if c.reason = reason; reason != "" {
				d.emit(Action{Verb: Explain, App: r.app.name, Text: reason})
			}
		}
		if size != c.size && !r.resizing() && d.due(c.failedAt.Add(minBackoff)) && (size < c.size || free.grow(r.plan, c.size, size)) {
			d.resize(r, size)
		}
	}
	for _, n := range d.stuck {
		changed = d.unstick(n) || changed
	}
	return changed
}

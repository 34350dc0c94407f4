package seating

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/hotseat/hotseat/internal/plan"
)

// idleAfter is how long a replica must go without a request to count as idle. It spans the
// gap between one client's requests, which would otherwise cost a swap each, and it is
// too short to notice beside a load.
const idleAfter = 50 * time.Millisecond

// choice is where a replica would go, and the replicas that must exit first.
type choice struct {
	plan    plan.Plan
	victims []*replica
}

var errCramped = errors.New("there is room only for a smaller KV cache")

// choose finds room for one more replica of an app. It keeps out of other apps' reservations if it can.
func (p *pass) choose(a *app, required bool) (choice, error) {
	if err := p.inventory(a).err; err != nil {
		return choice{}, err
	}
	candidates := p.candidates(a, required)
	c, err := p.chooseAmong(a, candidates, required)
	if reserved := p.reservedByOthers(a); err == nil && len(reserved) > 0 {
		avoiding := pass{p.State, p.ahead, append(reserved, p.claims...)}
		if elsewhere, err := avoiding.chooseAmong(a, candidates, required); err == nil {
			c = elsewhere
		}
	}
	if err == nil && !required && c.plan.Cramped {
		err = errCramped
	}
	return c, err
}

// chooseAmong prefers the devices that are reserved for the app. It goes elsewhere
// if those devices are suspect, or if only they would take an eviction.
func (p *pass) chooseAmong(a *app, candidates []candidate, required bool) (choice, error) {
	devices := p.inventory(a).devices
	c, err := p.pickVictims(a, devices, candidates, required)
	if unused := a.unusedReservations(); len(unused) > 0 {
		trusted := slices.DeleteFunc(devicesOf(unused[0].plan, devices), func(d plan.Device) bool { return d.Suspect })
		reserved, errReserved := p.pickVictims(a, trusted, candidates, required)
		if errReserved == nil && (err != nil || len(reserved.victims) == 0 || len(c.victims) > 0) {
			return reserved, nil
		}
	}
	return c, err
}

// pickVictims takes candidates in order until the app fits, and goes on through the
// idle ones while its KV cache is cramped. It then puts back each victim whose memory
// turned out not to be needed.
//
// A required replica whose cache can be resized evicts nobody for a larger one, since
// it can grow later. It only waits for those that are going anyway, if its batch is cramped too.
func (p *pass) pickVictims(a *app, devices []plan.Device, candidates []candidate, required bool) (choice, error) {
	planWithout := func(victims []*replica) (plan.Plan, error) {
		placed, err := p.planBeside(a, devices, p.floors(victims, required))
		if required && len(placed.Sizes) > 0 {
			placed.Cramped = placed.SmallerBatch
		}
		return placed, err
	}
	var victims []*replica
	best, err := planWithout(nil)
	for _, c := range candidates {
		if err == nil && (!best.Cramped || c.cost > idle || c.cost == idle && required && len(best.Sizes) > 0) {
			break
		}
		victims = append(victims, c.replica)
		best, err = planWithout(victims)
	}
	if err != nil {
		return choice{}, err
	}
	for i := len(victims) - 1; i >= 0; i-- {
		fewer := slices.Delete(slices.Clone(victims), i, i+1)
		q, err := planWithout(fewer)
		growsLater := required && len(q.Sizes) > 0 && victims[i].staying() && victims[i].app != a
		if err == nil && (growsLater || !q.Cramped || best.Cramped && !q.CachesLess(best)) {
			victims, best = fewer, q
		}
	}
	return choice{plan: best, victims: victims}, nil
}

// evictionCost ranks replicas by what is lost when they are evicted, cheapest first.
type evictionCost int

const (
	alreadyLeaving evictionCost = iota
	superseded                  // The new replica is its replacement.
	idle
	redundant // The replica is busy, but its app has another.
	busy
	protected // The replica is loading, or has yet to take the requests that it was loaded for.
)

// candidate is a replica that could be evicted.
type candidate struct {
	*replica
	cost      evictionCost
	evictable time.Time // When it may be evicted. The time is zero if that depends on an event.
}

// candidates lists the replicas that could make room for an app, cheapest first and
// then least recently used. A replica that only autoscaling wants may evict just
// those that have been idle for some seconds.
func (p *pass) candidates(a *app, required bool) (all []candidate) {
	for _, owner := range p.apps {
		kept := 0
		for _, r := range owner.replicas {
			if r.current() {
				if kept++; owner == a || kept <= owner.spec.Min {
					continue
				}
			}
			c := p.asCandidate(a, r)
			if c.cost == busy && kept > 1 {
				c.cost = redundant
			}
			if required || c.cost == alreadyLeaving || c.cost == idle && p.longIdle(r) {
				all = append(all, c)
			}
		}
	}
	slices.SortStableFunc(all, func(x, y candidate) int {
		return cmp.Or(int(x.cost-y.cost), x.evictable.Compare(y.evictable), x.lastUsed.Compare(y.lastUsed))
	})
	return all
}

func (s *State) longIdle(r *replica) bool {
	return r.phase != Starting && r.ongoing == 0 && s.now.Sub(r.lastUsed) >= max(s.config.MinStay, recheckEvery)
}

// asCandidate says what it would cost to evict the replica r for the app a, and when that is allowed.
func (p *pass) asCandidate(a *app, r *replica) candidate {
	owesRequests := len(r.app.queue) > 0 && r.app.queue[0].ticket <= r.loadedFor
	if oldest, waits := r.app.oldestForCache(); waits && !r.open() && oldest.ticket < a.pendingID {
		owesRequests = true // It is about to wake for a request that came first.
	}
	switch {
	case r.leaving():
		return candidate{r, alreadyLeaving, p.now}
	case r.app == a && a.count((*replica).current) > a.count((*replica).ready):
		return candidate{r, superseded, time.Time{}} // A rollout replaces one replica at a time, so that the others serve on.
	case r.app == a:
		return candidate{r, superseded, p.now}
	case r.phase == Starting || owesRequests || slices.Contains(p.ahead, r.app):
		return candidate{r, protected, time.Time{}}
	}

	c := candidate{r, busy, r.readyAt.Add(p.config.MinStay)}
	if r.ongoing == 0 && len(r.app.queue) == 0 {
		c.cost, c.evictable = idle, earlier(c.evictable, r.lastUsed.Add(idleAfter))
	}
	if p.config.MaxWait > 0 && a.pendingID != 0 {
		oldest := a.pendingSince
		if len(a.queue) > 0 {
			oldest = earlier(oldest, a.queue[0].arrived)
		}
		c.evictable = earlier(c.evictable, oldest.Add(p.config.MaxWait/2))
	}
	if c.evictable.Before(p.now) {
		c.evictable = p.now
	}
	return c
}

// evict drains an app's victims all at once, when every one of them is evictable and the
// app's own files have passed a check. It reports whether it drained any.
func (p *pass) evict(a *app, victims []*replica) bool {
	victims = slices.DeleteFunc(slices.Clone(victims), (*replica).leaving)
	for _, r := range victims {
		if c := p.asCandidate(a, r); c.evictable.IsZero() || !p.due(c.evictable) {
			return false
		}
	}
	if len(victims) == 0 || !p.check(a) {
		return false
	}
	for _, r := range victims {
		if r.app == a {
			p.drain(r, "its replacement needs the devices")
			continue
		}
		p.drain(r, a.name+" needs the devices")
		r.app.evictedBy, r.app.err = a.name, nil // The app was serving, so an earlier failure isn't why it stops.
		r.app.counts.Evictions++
		r.app.acceptLoss()
	}
	return true
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

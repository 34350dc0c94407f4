package seating

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/plan"
)

const (
	// pollEvery is how often an app with a Wait checks whether other programs have freed their devices.
	pollEvery = 250 * time.Millisecond
	// recheckEvery is how often an app that found no room, and that no caller waits for, looks again.
	recheckEvery = 5 * time.Second
	// settleWithin bounds the wait for a survey that overlaps no exit of this fleet's replicas.
	settleWithin = 10 * time.Second
	// checkValidFor is how long a check of an app's files allows evictions for it.
	checkValidFor = 10 * time.Second
)

// priority orders the pending list, lowest first: pinned replicas, rollouts, first replicas, and then autoscaling.
func (a *app) priority() int {
	switch have := a.count((*replica).current); {
	case have < a.spec.Min:
		return 0
	case a.rollout != nil:
		return 1
	case have < a.required():
		return 2
	}
	return 3
}

// pass is one walk of the scheduler through the pending list.
type pass struct {
	*State
	ahead  []*app    // The earlier apps that still lack required replicas. No later app may evict them.
	claims []booking // The memory that is being freed for the earlier apps.
}

// schedule walks the pending list until it starts, evicts or fails something, and reports whether it did.
func (s *State) schedule() bool {
	var pending []*app
	for _, a := range s.apps {
		if a.count((*replica).current) < a.target || a.rollout != nil {
			pending = append(pending, a)
		}
	}
	slices.SortStableFunc(pending, func(a, b *app) int {
		return cmp.Or(a.priority()-b.priority(), int(a.pendingID-b.pendingID))
	})
	p := pass{State: s}
	s.cacheClaims = nil
	for _, a := range pending {
		have := a.count((*replica).current)
		if have < a.target && s.due(a.retryAt) && s.due(a.recheckAt) && p.scheduleOne(a, have < a.required()) {
			return true
		}
		if have < a.required() || a.rollout != nil {
			p.ahead = append(p.ahead, a)
		}
	}
	return false
}

// scheduleOne takes the next step towards one more replica of an app, and reports whether that changed anything.
func (p *pass) scheduleOne(a *app, required bool) bool {
	if a.fetching != 0 && a.reason == "" {
		return false // The app had room when its fetch began, and looks again when the fetch ends.
	}
	c, err := p.choose(a, required)
	if err != nil {
		return p.noRoom(a, required, err)
	}
	if !p.fetch(a) {
		return false // Nothing is evicted for a model that may take an hour to download.
	}

	// A start needs a recent survey. Evictions don't wait for one unless other programs held
	// memory in the last survey, since those programs may have freed it and made the evictions needless.
	surveyed := p.fresh(a) && (!c.plan.Cramped || p.settled(a))
	if !surveyed {
		p.survey(a)
	}
	claim := p.claimOf(a, c, required)
	if len(c.victims) == 0 && (surveyed || p.startsUnsurveyed(a, c.plan)) {
		if started, ok := p.planToStart(c.plan, claim); ok {
			p.start(a, started, c.plan.Size)
			return true
		}
	}
	if (surveyed || !p.othersBooked(p.inventory(a))) && p.evict(a, c.victims) {
		return true
	}
	p.claims = append(p.claims, booking{id: "claim " + a.name, app: a.name, plan: c.plan, parks: a.parks()})
	if len(claim.bytes) > 0 && !slices.ContainsFunc(c.victims, (*replica).staying) {
		p.cacheClaims = append(p.cacheClaims, claim)
	}
	if required && len(c.victims) > 0 && a.checking == 0 {
		p.explain(a, waitingFor(a, c.victims))
	}
	return false
}

// settled reports whether the last survey can be believed when it shows too little room.
// A survey that overlaps a replica's exit may count that replica's memory as another program's.
func (s *State) settled(a *app) bool {
	return !s.inventory(a).began.Before(s.lastExit) || s.now.Sub(a.pendingSince) >= settleWithin
}

// noRoom handles an app that no eviction would make room for, and reports whether it has failed the app.
func (p *pass) noRoom(a *app, required bool, err error) bool {
	if required && len(p.claims) > 0 {
		unclaimed := pass{State: p.State}
		if _, err = unclaimed.choose(a, required); err == nil {
			p.explain(a, "waiting for its turn, after "+p.claims[0].app)
			return false
		}
	}
	inv := p.inventory(a)
	switch {
	case !p.fresh(a) || required && (inv.began.Before(a.pendingSince) || !p.settled(a)):
		p.survey(a)
	case !required:
		a.recheckAt = p.now.Add(recheckEvery)
		p.due(a.recheckAt)
	case !p.due(a.pendingSince.Add(a.spec.Wait)):
		reason := err.Error()
		if busy, ok := errors.AsType[*plan.BusyError](err); ok {
			reason = busy.Situation()
		}
		p.explain(a, reason)
		p.fetch(a)
		if p.due(inv.ended.Add(pollEvery)) {
			p.survey(a)
		}
	default:
		a.recheckAt = p.now.Add(recheckEvery)
		p.fail(a, err)
		return true
	}
	return false
}

// fetch reports whether an app's files have been fetched, and starts to fetch them if not.
func (s *State) fetch(a *app) bool {
	if a.fetched != a.spec.Model && a.fetching == 0 {
		a.fetching = s.newID()
		s.emit(Action{Verb: Fetch, App: a.name, Worker: a.fetching, Model: a.spec.Model})
	}
	return a.fetched == a.spec.Model
}

// check reports whether an app's files have just passed a check, and starts one if not.
func (s *State) check(a *app) bool {
	passed := s.now.Before(a.checkedAt.Add(checkValidFor))
	if !passed && a.checking == 0 {
		a.checking = s.newID()
		s.emit(Action{Verb: Check, App: a.name, Worker: a.checking, Model: a.spec.Model})
	}
	return passed
}

func (s *State) start(a *app, p plan.Plan, plannedSize int) {
	r := &replica{id: s.newID(), app: a, model: a.spec.Model, plan: p, cache: kvCache{size: p.Size, target: p.Size, planned: plannedSize}}
	r.holder, r.unsurveyed, r.cache.othersHeld = s.HolderID(r.id), !s.fresh(a), s.heldByOthers(p)
	a.replicas, a.reason, a.evictedBy = append(a.replicas, r), "", ""
	s.stopFileWork(a)
	a.updateReservations()
	s.emit(Action{Verb: Start, App: a.name, Worker: r.id, Model: r.model, Plan: r.plan, Spare: s.takeSpare(a, p)})
}

func (s *State) explain(a *app, reason string) {
	if reason != a.reason {
		a.reason = reason
		s.emit(Action{Verb: Explain, App: a.name, Text: reason})
	}
}

func waitingFor(a *app, victims []*replica) string {
	var names []string
	for _, r := range victims {
		name := r.app.name
		if r.app == a {
			name = "its previous replica"
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return "waiting for " + strings.Join(names, " and ") + " to make room"
}

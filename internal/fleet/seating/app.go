package seating

import (
	"cmp"
	"slices"
	"time"

	"github.com/hotseat/hotseat/internal/plan"
)

type app struct {
	name    string
	spec    Spec
	removed bool
	rollout *rollout

	target     int // How many replicas it should have: 0 while it is unloaded, and otherwise within the spec's bounds.
	replicas   []*replica
	queue      []request
	loads      []request // The tickets that succeed when the app is ready.
	lastUsed   time.Time
	autoscaler autoscaler

	fetched   Model     // The last model whose files were fetched.
	fetching  ID        // The worker that is fetching its files, if there is one.
	checking  ID        // The worker that is checking its files before an eviction, if there is one.
	checkedAt time.Time // When such a check last passed. Each replica's start needs a new one.

	// An app is pending from when it lacks a required replica until that replica is ready.
	pendingID    ID // Orders the pending apps by age. It is 0 for an app that isn't pending.
	pendingSince time.Time
	reason       string // Why the app is waiting.

	err            error     // The last failure, until a load succeeds.
	failuresInARow int       // Sets the length of the back-off.
	lostRaces      int       // How many starts in a row found that another program had just booked the devices.
	retryAt        time.Time // When the back-off after a failure ends.
	recheckAt      time.Time // When to look again for room, after finding none.

	evictedBy string // The app that last evicted one of its replicas, until it starts another or is unloaded.
	counts    Counts
}

// rollout is a change to a running app. If the new replicas fail to load, the change is rolled back.
type rollout struct {
	previous  Spec
	goal      int  // The rollout has succeeded once this many replicas of the new model are ready.
	ticket    ID   // The command that waits for the rollout, if there is one.
	filesGone bool // The previous model can't be loaded again, so only its running replicas are worth a rollback.
}

type request struct {
	ticket    ID
	arrived   time.Time
	cacheless bool // A parked replica can answer it.
}

// Phase is how far a replica is through its life.
type Phase int

// The phases, in order. A replica may skip any of them.
const (
	Starting Phase = iota
	Serving
	Draining
	Stopping
	exited
)

type replica struct {
	id     ID
	holder string // The ID of its bookings.
	pid    int
	app    *app
	model  Model
	plan   plan.Plan // It has the size of cache that is booked.
	phase  Phase
	cache  kvCache

	unsurveyed bool // It started on an old survey.
	vacated    bool // It is stopping, and holds only its bare plan.

	ongoing     int
	readyAt     time.Time
	lastUsed    time.Time
	lastGranted ID // The last request that it was given.
	loadedFor   ID // Requests with tickets up to this one were queued before the replica was ready.
}

func (r *replica) leaving() bool    { return r.phase >= Draining }
func (r *replica) staying() bool    { return !r.leaving() }
func (r *replica) serving() bool    { return r.phase == Serving }
func (r *replica) outdated() bool   { return r.model != r.app.spec.Model }
func (r *replica) current() bool    { return r.staying() && !r.outdated() }
func (r *replica) superseded() bool { return r.staying() && r.outdated() }
func (r *replica) ready() bool      { return r.serving() && !r.outdated() }

// count gives the number of an app's replicas that meet a condition.
func (a *app) count(is func(*replica) bool) (n int) {
	for _, r := range a.replicas {
		if is(r) {
			n++
		}
	}
	return n
}

// required is how many replicas an app can't do without. It may evict busy apps for
// these, but not for the further ones that autoscaling asks for.
func (a *app) required() int {
	switch {
	case a.target == 0:
		return 0
	case a.rollout != nil:
		return a.rollout.goal
	}
	return max(1, a.spec.Min)
}

// activate makes an unloaded app want its initial replicas.
func (a *app) activate() {
	if a.target == 0 {
		a.target = a.spec.Initial
	}
}

// acceptLoss lowers an app's target after it has lost a replica. A pinned replica is
// still replaced, and queued requests activate the app again.
func (a *app) acceptLoss() {
	if a.target > 0 && a.rollout == nil {
		a.target = max(a.spec.Min, min(a.target, a.count((*replica).current)))
	}
}

// reconcile makes the decisions about one app that don't depend on the other apps.
func (s *State) reconcile(a *app) {
	if len(a.queue) > 0 || len(a.loads) > 0 {
		a.activate()
	}
	s.autoscale(a)
	s.drainUnwanted(a)
	s.finishIfReady(a)
	s.dispatch(a)
	for _, r := range a.replicas {
		if r.phase == Draining && r.ongoing == 0 {
			s.stop(r)
		}
	}

	switch satisfied := a.count((*replica).ready) >= a.required(); {
	case satisfied:
		a.pendingID, a.reason = 0, ""
	case a.pendingID == 0:
		a.pendingID, a.pendingSince = s.newID(), s.now
	}
}

// dispatch gives each queued request, oldest first, to the replica with the fewest ongoing
// requests. Those that need no cache go ahead of any that wait for one.
func (s *State) dispatch(a *app) {
	for len(a.queue) > 0 {
		next, r := 0, a.leastLoaded((*replica).open)
		if r == nil {
			if r = a.leastLoaded((*replica).serving); r == nil {
				return
			}
			if next = slices.IndexFunc(a.queue, func(q request) bool { return q.cacheless }); next < 0 {
				return
			}
		}
		granted := a.queue[next]
		copy(a.queue[1:], a.queue[:next])
		a.queue = a.queue[1:]
		r.ongoing++
		r.lastGranted, r.lastUsed = granted.ticket, s.now
		if !granted.cacheless {
			r.cache.users++
			s.useCache(r)
		}
		s.emit(Action{Verb: Grant, App: a.name, Ticket: granted.ticket, Worker: r.id})
	}
}

// leastLoaded picks, among the replicas that meet a condition, the one to give a request. It is nil if none has room.
func (a *app) leastLoaded(is func(*replica) bool) (best *replica) {
	for _, r := range a.replicas {
		hasRoom := is(r) && (a.spec.MaxOngoing == 0 || r.ongoing < a.spec.MaxOngoing)
		if hasRoom && (best == nil || cmp.Or(r.ongoing-best.ongoing, int(r.lastGranted-best.lastGranted)) < 0) {
			best = r
		}
	}
	return best
}

// drainUnwanted drains the replicas beyond an app's target, and those of an older model.
// During a rollout, each of the latter serves on until a new one is ready to replace it.
func (s *State) drainUnwanted(a *app) {
	for a.count((*replica).current) > a.target {
		s.drain(a.leastBusy((*replica).current), "it is no longer needed")
	}
	for r := a.leastBusy((*replica).superseded); r != nil; r = a.leastBusy((*replica).superseded) {
		if r.serving() && a.rollout != nil && a.count((*replica).serving) <= a.target {
			break
		}
		s.drain(r, "it is being replaced")
	}
}

// leastBusy picks, among the replicas that meet a condition, the one that costs least to lose. It is nil if there is none.
func (a *app) leastBusy(is func(*replica) bool) (best *replica) {
	for _, r := range slices.Backward(a.replicas) {
		if is(r) && (best == nil || cmp.Or(int(r.phase-best.phase), r.ongoing-best.ongoing) < 0) {
			best = r
		}
	}
	return best
}

// finishIfReady completes an app's loads and its rollout once its required replicas are ready.
func (s *State) finishIfReady(a *app) {
	if len(a.loads) == 0 && a.rollout == nil || a.count((*replica).ready) < a.required() {
		return
	}
	if a.rollout == nil && a.count(func(r *replica) bool { return r.ready() && r.awake() }) == 0 {
		return // A load wakes a parked app.
	}
	for _, load := range a.loads {
		s.finish(load.ticket, nil)
	}
	a.loads, a.lastUsed = nil, s.now
	if done := a.rollout; done != nil {
		a.rollout = nil
		s.drainUnwanted(a)
		if done.ticket != 0 {
			s.awaitExits(done.ticket, a)
		}
	}
}

func (s *State) drain(r *replica, why string) {
	r.phase = Draining
	s.emit(Action{Verb: Drain, App: r.app.name, Worker: r.id, Text: why})
}

func (s *State) stop(r *replica) {
	r.phase = Stopping
	s.emit(Action{Verb: Stop, App: r.app.name, Worker: r.id, Vacate: s.vacates(r)})
}

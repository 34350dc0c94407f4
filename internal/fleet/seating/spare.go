package seating

import (
	"slices"
	"time"

	"github.com/hotseat/hotseat/internal/plan"
)

// While models take turns, the fleet keeps one spare: a replica's process that has its contexts and kernels, and no
// model yet. No decision about where a model fits counts its booking. If it is in the way, it is stopped.

const (
	// warmAfter is how long a new replica has the driver to itself, for its first tokens, before the next spare starts.
	warmAfter = 100 * time.Millisecond
	// After a spare has ended by itself, the pause before the next doubles from minSparePause to maxSparePause.
	minSparePause = time.Second
	maxSparePause = time.Minute
)

// spare is what is known of the spare, whether or not there is a process.
type spare struct {
	model   Model     // The model that is expected to load next, or nil if that has to be worked out again.
	plan    plan.Plan // What a spare books. The caches leave room for it for as long as models take turns.
	cramped bool      // One would start now, but has no room.

	id       ID // Its worker, or 0 if there is none.
	pid      int
	stopping bool

	pause   time.Duration
	retryAt time.Time
}

// running reports whether there is a spare that a replica could take.
func (sp *spare) running() bool { return sp.id != 0 && !sp.stopping }

// suits reports whether a replica of the app that follows this plan could take the spare.
func (sp *spare) suits(a *app, p plan.Plan) bool {
	return sp.running() && a.spec.TakesSpare && a.spec.Model.DeviceSet() == sp.model.DeviceSet() && p.SameCards(sp.plan)
}

// nextToLoad gives the evicted app that has gone longest without use, if it could take a spare and some app is still loaded.
func (s *State) nextToLoad() (next *app) {
	loaded := false
	for _, a := range s.apps {
		loaded = loaded || a.target > 0
		if a.evictedBy != "" && a.spec.TakesSpare && (next == nil || a.lastUsed.Before(next.lastUsed)) {
			next = a
		}
	}
	if !loaded {
		return nil
	}
	return next
}

// tendSpare starts a spare if one is wanted and has room, and stops one that
// is no longer wanted or is in the way. It reports whether the caches have yet to hear that it needs room.
func (s *State) tendSpare() bool {
	sp, next := &s.spare, s.nextToLoad()
	wasCramped := sp.cramped
	switch sp.cramped = false; {
	case next == nil:
		if s.stopSpare(); sp.id == 0 {
			*sp = spare{}
		}
	case sp.id != 0:
		if !s.spareFits() {
			s.stopSpare()
		}
	case s.quiet() && s.due(sp.retryAt) && s.expect(next):
		if sp.cramped = !s.spareFits(); !sp.cramped {
			sp.id = s.newID()
			s.emit(Action{Verb: Warm, Worker: sp.id, Model: sp.model, Plan: sp.plan})
		}
	}
	return sp.cramped && !wasCramped
}

// expect works out where an app would go if it were asked for now, and reports whether it would go anywhere.
func (s *State) expect(a *app) bool {
	sp := &s.spare
	if sp.model != a.spec.Model {
		c, err := (&pass{State: s}).choose(a, true)
		if err != nil {
			return false
		}
		sp.model, sp.plan = a.spec.Model, c.plan.Bare()
	}
	return true
}

func (s *State) spareFits() bool {
	sp := &s.spare
	devices := make([]plan.Device, len(sp.plan.Ranks))
	for i, rank := range sp.plan.Ranks {
		devices[i] = s.lastSeen(rank.Device)
	}
	return !slices.ContainsFunc(s.withBookings(devices, s.bookings(nil)), func(d plan.Device) bool { return bytesOn(sp.plan, d) > d.Free() })
}

// quiet reports whether a spare's start would slow no replica's, and would take no memory that is being freed for one.
func (s *State) quiet() bool {
	var latest time.Time
	for _, a := range s.apps {
		for _, r := range a.replicas {
			if !r.serving() {
				return false
			}
			if r.readyAt.After(latest) {
				latest = r.readyAt
			}
		}
	}
	return s.due(latest.Add(warmAfter))
}

func (s *State) stopSpare() {
	if sp := &s.spare; sp.running() {
		sp.stopping = true
		s.emit(Action{Verb: Stop, Worker: sp.id})
	}
}

// takeSpare gives the worker of the spare, if it suits a replica that is starting. Any
// other spare is stopped. Either way the next is for whichever model is then expected.
func (s *State) takeSpare(a *app, p plan.Plan) (worker ID) {
	if s.spare.suits(a, p) {
		worker, s.spare = s.spare.id, spare{plan: s.spare.plan}
		return worker
	}
	s.stopSpare()
	s.spare.model = nil
	return 0
}

// startsUnsurveyed reports whether a replica may start on an old survey, since a new one would take a good part of the time that
// the spare saves. If others have taken the memory since, its lease or its allocation fails, and it starts again
// after a survey. On the host no allocation would fail, and a survey takes no time.
func (s *State) startsUnsurveyed(a *app, p plan.Plan) bool {
	return s.spare.suits(a, p) && !s.inventory(a).stale && !p.Cramped && p.Ranks[0].Device.Kind != plan.CPU
}

// SpareStarted reports the process of a Warm.
func (s *State) SpareStarted(worker ID, pid int) {
	if s.spare.id == worker {
		s.spare.pid = pid
	}
}

// SpareExited reports that the process of a Warm has gone or never started, and that its devices are free.
func (s *State) SpareExited(worker ID) {
	sp := &s.spare
	if sp.id != worker {
		return // A replica has just been given it, and starts cold.
	}
	if !sp.stopping {
		sp.pause = min(max(2*sp.pause, minSparePause), maxSparePause)
		sp.retryAt = s.now.Add(sp.pause)
	}
	sp.id, sp.pid, sp.stopping, sp.model, s.lastExit = 0, 0, false, nil, s.now
}

// withSpare adds the spare's booking, if there is one, to others. One that is in
// the way is left out: its room already belongs to a replica, whose lease waits for its exit.
func (s *State) withSpare(bookings []booking) []booking {
	if sp := &s.spare; sp.id != 0 && s.spareFits() {
		return append(bookings, booking{id: s.HolderID(sp.id), app: plan.SpareApp, pid: sp.pid, plan: sp.plan})
	}
	return bookings
}

// vacates reports whether an evicted replica should free its memory before it exits. A spare
// can then load while the process ends, which takes a third as long as a load. A replica
// on several cards only exits, since a card can't safely free memory while it is linked to others.
func (s *State) vacates(r *replica) bool {
	return r.app.evictedBy != "" && r.app.spec.TakesSpare && !r.readyAt.IsZero() && !r.resizing() &&
		s.spare.running() && len(s.spare.plan.Ranks) == 1 && r.plan.SameCards(s.spare.plan)
}

// Vacated reports that a replica which is stopping holds only its bare plan from now on.
func (s *State) Vacated(id ID) { s.replica(id).vacated = true }

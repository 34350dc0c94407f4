package seating

import (
	"errors"
	"slices"
	"time"

	"github.com/hotseat/hotseat/internal/plan"
)

const (
	// A first failure is retried at once. After that, the back-off doubles from minBackoff to maxBackoff.
	minBackoff = 500 * time.Millisecond
	maxBackoff = 15 * time.Second
	// stableAfter is how long a replica must serve before its app's earlier failures are forgotten.
	stableAfter = 10 * time.Second
	// maxLostRaces is how many times in a row a start is planned again after another program has booked its devices first.
	maxLostRaces = 3
)

func (s *State) replica(id ID) *replica {
	for _, a := range s.apps {
		for _, r := range a.replicas {
			if r.id == id {
				return r
			}
		}
	}
	return nil
}

// Fetched reports the end of a Fetch.
func (s *State) Fetched(worker ID, err error) {
	i := slices.IndexFunc(s.apps, func(a *app) bool { return a.fetching == worker })
	if i < 0 {
		return // The fetch was stopped.
	}
	a := s.apps[i]
	a.fetching = 0
	if err != nil {
		s.backOff(a)
		s.fail(a, err)
		return
	}
	a.fetched = a.spec.Model
	clear(s.inventory(a).plans) // The weights may have corrected the config that these plans were made from.
}

// Checked reports the end of a Check.
func (s *State) Checked(worker ID, err error) {
	i := slices.IndexFunc(s.apps, func(a *app) bool { return a.checking == worker })
	if i < 0 {
		return // The check was stopped.
	}
	a := s.apps[i]
	if a.checking = 0; err == nil {
		a.checkedAt = s.now
		return
	}
	s.backOff(a)
	s.fail(a, err)
}

// Ready reports that a replica can answer requests.
func (s *State) Ready(id ID, pid int) {
	r := s.replica(id)
	if r.phase != Starting {
		return // The replica is already being stopped.
	}
	r.phase, r.readyAt, r.lastUsed, r.loadedFor = Serving, s.now, s.now, s.lastID
	r.pid = pid
	a := r.app
	a.lastUsed, a.err, a.lostRaces = s.now, nil, 0
	a.counts.Loads++
	s.cacheReady(r)
}

// RequestDone reports the end of a request that was granted to a replica.
func (s *State) RequestDone(id ID) {
	if r := s.replica(id); r != nil {
		r.cache.users--
		s.useCache(r)
		s.endRequest(r)
	}
}

func (s *State) endRequest(r *replica) {
	r.ongoing--
	r.lastUsed, r.app.lastUsed = s.now, s.now
}

// Exited reports that a replica has gone or never started, and that its devices
// are free. The error says why, unless the replica was told to stop.
func (s *State) Exited(id ID, err error) {
	r := s.replica(id)
	a, was, wanted := r.app, r.phase, r.current()
	a.replicas = slices.DeleteFunc(a.replicas, func(other *replica) bool { return other == r })
	r.phase, s.lastExit = exited, s.now
	a.updateReservations()
	for _, other := range s.apps {
		other.recheckAt = time.Time{}
	}
	// A replica that was stable, or that served until it was told to stop, resets the back-off.
	if !r.readyAt.IsZero() && (err == nil || s.now.Sub(r.readyAt) >= stableAfter) {
		a.failuresInARow = 0
	}
	if !wanted {
		return
	}
	s.inventory(a).stale = true // Whatever ended the replica may have changed the devices too.

	if _, lostRace := errors.AsType[*plan.BusyError](err); (lostRace || r.unsurveyed) && was == Starting {
		if a.lostRaces++; a.lostRaces <= maxLostRaces || s.now.Before(a.pendingSince.Add(a.spec.Wait)) {
			a.retryAt = s.now.Add(time.Duration(min(a.lostRaces-1, maxLostRaces)) * minBackoff / 5)
			return
		}
	}
	s.backOff(a)
	a.fetched = nil // If the files caused the failure, the next try says so without starting a replica.
	if was == Starting || a.rollout != nil {
		s.fail(a, err)
		return
	}
	// The model has loaded before, so its queued requests wait for another replica.
	s.recordFailure(a, err)
	a.acceptLoss()
}

func (s *State) backOff(a *app) {
	if a.failuresInARow++; a.failuresInARow > 1 {
		a.retryAt = s.now.Add(min(maxBackoff, minBackoff<<min(a.failuresInARow-2, 8)))
	}
}

func (s *State) recordFailure(a *app, err error) {
	a.err = err
	a.counts.Failures++
	s.emit(Action{Verb: Fail, App: a.name, Err: err})
}

// fail ends an app's attempt to get a replica, and refuses the tickets that waited for it.
func (s *State) fail(a *app, err error) {
	a.pendingID, a.reason, a.lostRaces, a.checkedAt = 0, "", 0, time.Time{}
	rolledBack := s.abortLoads(a, err)
	s.recordFailure(a, err)
	if rolledBack {
		return
	}
	a.acceptLoss()
	if a.count((*replica).staying) == 0 {
		s.refuseQueue(a, err)
	}
}

// abortLoads refuses an app's loads, and ends any rollout. It reports whether the app has gone back to its previous spec.
func (s *State) abortLoads(a *app, cause error) (rolledBack bool) {
	for _, load := range a.loads {
		s.finish(load.ticket, cause)
	}
	aborted := a.rollout
	a.loads, a.rollout = nil, nil
	if aborted == nil {
		return false
	}
	if aborted.ticket != 0 {
		s.finish(aborted.ticket, cause)
	}
	if aborted.filesGone && a.count((*replica).superseded) == 0 {
		return false
	}
	s.setSpec(a, aborted.previous)
	return true
}

func (s *State) refuseQueue(a *app, cause error) {
	for _, r := range a.queue {
		s.finish(r.ticket, cause)
	}
	a.queue = nil
}

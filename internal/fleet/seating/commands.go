package seating

import (
	"fmt"
	"slices"
	"time"
)

func (s *State) find(name string) *app { return s.byName[name] }

// newTicket issues a ticket for an app. If there is no such app, the ticket is refused at once and the app is nil.
func (s *State) newTicket(name string) (ID, *app) {
	ticket, a := s.newID(), s.find(name)
	if a == nil {
		s.finish(ticket, fmt.Errorf("%w: %q", ErrNoApp, name))
	}
	return ticket, a
}

// Spec gives an app's spec, which is the last one set unless that was rolled back.
func (s *State) Spec(name string) (Spec, bool) {
	if a := s.find(name); a != nil {
		return a.spec, true
	}
	return Spec{}, false
}

// Set adds an app or changes it. Giving another model to an app that is serving begins a rollout.
func (s *State) Set(name string, spec Spec) {
	a := s.find(name)
	if a == nil {
		a = &app{name: name}
		s.apps, s.byName[name] = append(s.apps, a), a
	}
	if a.rollout == nil && spec.Model != a.spec.Model && a.count((*replica).serving) > 0 {
		a.rollout = &rollout{previous: a.spec}
	}
	if a.rollout != nil {
		a.rollout.goal = max(1, spec.Min)
	}
	s.setSpec(a, spec)
}

// SetAllocation changes where an app's future replicas go. Its running replicas stay as they are.
func (s *State) SetAllocation(name string, allocation Allocation) {
	if a := s.find(name); a != nil {
		a.spec.Allocation = allocation
	}
}

// RollingOut reports whether a change to an app has yet to succeed or fail.
func (s *State) RollingOut(name string) bool {
	a := s.find(name)
	return a != nil && a.rollout != nil
}

// Resize rolls out a spec at once, with spec.Initial replicas, even if the app is unloaded. The app
// must not be RollingOut. The ticket succeeds when the new replicas are ready and the old ones have exited.
func (s *State) Resize(name string, spec Spec) ID {
	ticket, a := s.newTicket(name)
	if a != nil {
		a.rollout = &rollout{previous: a.spec, goal: spec.Initial, ticket: ticket}
		s.setSpec(a, spec)
		a.target = spec.Initial
	}
	return ticket
}

// Reload rolls out a spec in place of the replicas that an app has, and leaves an unloaded app
// unloaded. The app must not be RollingOut. The ticket succeeds when the old replicas have exited.
// If the old model's files are gone, a failure rolls back only while one of its replicas still serves.
func (s *State) Reload(name string, spec Spec, filesGone bool) ID {
	ticket, a := s.newTicket(name)
	switch {
	case a == nil:
	case a.target == 0:
		s.setSpec(a, spec)
		a.target = 0
		s.awaitExits(ticket, a)
	default:
		goal := max(1, spec.Min, min(spec.Initial, a.target, a.count((*replica).serving)))
		a.rollout = &rollout{previous: a.spec, goal: goal, ticket: ticket, filesGone: filesGone}
		s.setSpec(a, spec)
	}
	return ticket
}

// setSpec gives an app a spec, and forgets the failures and back-offs of the previous one.
func (s *State) setSpec(a *app, spec Spec) {
	if spec.Model != a.spec.Model {
		s.stopFileWork(a)
	}
	a.spec, a.autoscaler = spec, autoscaler{}
	a.err, a.failuresInARow, a.retryAt, a.recheckAt = nil, 0, time.Time{}, time.Time{}
	if a.target > 0 {
		a.target = max(spec.Min, min(a.target, spec.Max))
	} else if spec.Min > 0 {
		a.activate()
	}
}

// stopFileWork stops any fetch or check of an app's files, and forgets the last check.
func (s *State) stopFileWork(a *app) {
	for _, worker := range []ID{a.fetching, a.checking} {
		if worker != 0 {
			s.emit(Action{Verb: Stop, App: a.name, Worker: worker})
		}
	}
	a.fetching, a.checking, a.checkedAt = 0, 0, time.Time{}
}

// Load asks for an app's required replicas, and skips any back-off. The ticket succeeds when they are ready, and one is awake.
func (s *State) Load(name string) ID {
	ticket, a := s.newTicket(name)
	if a != nil {
		a.loads = append(a.loads, request{ticket: ticket, arrived: s.now})
		a.retryAt, a.recheckAt = time.Time{}, time.Time{}
	}
	return ticket
}

// Unload drains and stops an app's replicas, even pinned ones, until its next
// request or Load. The ticket succeeds when they have exited.
func (s *State) Unload(name string) ID {
	ticket, a := s.newTicket(name)
	if a != nil {
		s.unload(a, ticket, fmt.Errorf("%w: %s was unloaded before it was ready", ErrConflict, name))
	}
	return ticket
}

// Remove unloads an app and forgets it. Its queued requests are refused with the cause.
func (s *State) Remove(name string, cause error) ID {
	ticket, a := s.newTicket(name)
	if a != nil {
		s.unload(a, ticket, cause)
		s.refuseQueue(a, cause)
		a.removed = true
		delete(s.byName, name)
	}
	return ticket
}

func (s *State) unload(a *app, ticket ID, cause error) {
	s.abortLoads(a, cause)
	s.stopFileWork(a)
	a.target, a.pendingID, a.err, a.evictedBy = 0, 0, nil, ""
	s.drainUnwanted(a)
	s.awaitExits(ticket, a)
}

// Enqueue queues a request, whose ticket ends in a Grant or in a refusal. A retry
// was accepted once and then lost its replica, so even a full queue takes it.
func (s *State) Enqueue(name string, retry bool) ID { return s.enqueue(name, retry, false) }

func (s *State) enqueue(name string, retry, cacheless bool) ID {
	ticket, a := s.newTicket(name)
	switch {
	case a == nil:
	case !retry && a.spec.MaxQueued > 0 && len(a.queue) >= a.spec.MaxQueued:
		s.finish(ticket, fmt.Errorf("%w: %s has reached its max_queued_requests of %d; try again later", ErrQueueFull, name, a.spec.MaxQueued))
	default:
		a.queue = append(a.queue, request{ticket, s.now, cacheless})
		if a.count((*replica).serving) == 0 {
			a.recheckAt = time.Time{}
		}
	}
	return ticket
}

// Cancel takes a request out of its queue. A load that the request caused goes on, so that a retry can join it.
func (s *State) Cancel(ticket ID) {
	for _, a := range s.apps {
		a.queue = slices.DeleteFunc(a.queue, func(r request) bool { return r.ticket == ticket })
	}
}

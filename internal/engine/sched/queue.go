package sched

import "container/list"

// queue is the waiting sequences, in the order in which they may start: by turn, and within a turn by arrival.
type queue struct {
	list.List                        // Of *Seq.
	lastOf    map[turn]*list.Element // Each turn's last, so that a newcomer needn't pass a long list one by one.
	current   int                    // The latest round from which a sequence has started.
}

// A turn is one round at one priority. A preempted sequence is in round 0, ahead of all the others of its priority.
type turn struct{ priority, round int }

func turnOf(e *list.Element) turn { return e.Value.(*Seq).turn() }

func (q *Seq) turn() turn { return turn{q.Priority, q.round} }

func (t turn) before(other turn) bool {
	return t.priority < other.priority || t.priority == other.priority && t.round < other.round
}

// add queues one request's sequences, which share a priority: so many in each round, beginning with the next.
func (w *queue) add(request []*Seq, perRound int) {
	var ahead *list.Element
	for i, q := range request {
		q.round = w.current + 1 + i/perRound
		w.insert(q, w.lastBefore(turn{q.Priority, q.round + 1}, ahead))
		w.lastOf[q.turn()], ahead = q.queued, q.queued
	}
}

// addFirst puts a preempted sequence at the front of those of its priority.
func (w *queue) addFirst(q *Seq) {
	q.round = 0
	if w.insert(q, w.lastBefore(q.turn(), nil)); w.lastOf[q.turn()] == nil {
		w.lastOf[q.turn()] = q.queued
	}
}

// lastBefore gives the last element of the turns before t, or nil if there is none. It is no earlier than from.
func (w *queue) lastBefore(t turn, from *list.Element) *list.Element {
	if last := w.Back(); last != nil && turnOf(last).before(t) {
		return last
	}
	for next := w.after(from); next != nil && turnOf(next).before(t); next = w.after(from) {
		from = w.lastOf[turnOf(next)]
	}
	return from
}

// insert puts a sequence behind an element, or at the front if that is nil.
func (w *queue) insert(q *Seq, ahead *list.Element) {
	if ahead == nil {
		q.queued = w.PushFront(q)
	} else {
		q.queued = w.InsertAfter(q, ahead)
	}
}

func (w *queue) remove(q *Seq) {
	if t, prev := q.turn(), q.queued.Prev(); w.lastOf[t] == q.queued {
		if w.lastOf[t] = prev; prev == nil || turnOf(prev) != t {
			delete(w.lastOf, t)
		}
	}
	w.Remove(q.queued)
}

// after gives the element that follows e, or the first if e is nil.
func (w *queue) after(e *list.Element) *list.Element {
	if e == nil {
		return w.Front()
	}
	return e.Next()
}

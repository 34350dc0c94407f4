package sched

import "container/list"

// queue is the waiting sequences, in the order in which they may start: by round, and
// within a round by arrival. A preempted sequence is in round 0, ahead of all the others.
type queue struct {
	list.List                       // Of *Seq.
	lastOf    map[int]*list.Element // Each round's last, so that a newcomer needn't pass a long list one by one.
	current   int                   // The latest round from which a sequence has started.
}

// add queues one request's sequences: so many in each round, beginning with the next.
func (w *queue) add(request []*Seq, perRound int) {
	var before *list.Element
	for i, q := range request {
		q.round = w.current + 1 + i/perRound
		for next := w.after(before); next != nil && roundOf(next) <= q.round; next = w.after(before) {
			before = w.lastOf[roundOf(next)]
		}
		if before == nil {
			q.queued = w.PushFront(q)
		} else {
			q.queued = w.InsertAfter(q, before)
		}
		w.lastOf[q.round], before = q.queued, q.queued
	}
}

// addFirst puts a preempted sequence at the front.
func (w *queue) addFirst(q *Seq) {
	if q.round, q.queued = 0, w.PushFront(q); w.lastOf[0] == nil {
		w.lastOf[0] = q.queued
	}
}

func (w *queue) remove(q *Seq) {
	if prev := q.queued.Prev(); w.lastOf[q.round] == q.queued {
		if w.lastOf[q.round] = prev; prev == nil || roundOf(prev) != q.round {
			delete(w.lastOf, q.round)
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

func roundOf(e *list.Element) int { return e.Value.(*Seq).round }

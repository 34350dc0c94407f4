package sched

import "slices"

// Priority orders both the queue and the running sequences, ahead of their age. So the most urgent
// start first and get a step's tokens first, and a full cache takes its blocks from the least urgent.
// Where all sequences have the same priority, nothing in this file has any effect.

// addRunning puts a sequence behind all the running ones that are at least as urgent.
func (s *Scheduler) addRunning(q *Seq) {
	i := len(s.running)
	for i > 0 && s.running[i-1].Priority > q.Priority {
		i--
	}
	s.running = slices.Insert(s.running, i, q)
}

// makeWay preempts the least urgent sequences, if they are all that keeps the first waiting one from starting.
// It must come before any chunk is planned, since a sequence in the step can't give up its blocks.
func (s *Scheduler) makeWay() {
	if s.waiting.Len() == 0 || len(s.running) == 0 {
		return
	}
	q := s.waiting.Front().Value.(*Seq)
	if q.Priority >= s.running[len(s.running)-1].Priority || q.pending > 0 || !s.makeWayForAdapter(q) {
		return
	}
	s.pace = pacer{} // An urgent sequence doesn't wait for the sake of throughput.
	staying := s.mostBeside(q)
	if staying < len(s.running) && s.running[staying].Priority <= q.Priority {
		return // It must wait for one of its equals to end in any case.
	}
	for len(s.running) > staying {
		s.preemptLast()
	}
}

// mostBeside counts the first running sequences that would leave a slot and room for a waiting one, if the others left.
func (s *Scheduler) mostBeside(q *Seq) int {
	s.lookUp(q, s.cachedPrefix(q).start)
	s.future.empty(s.running)
	for i, other := range s.running {
		if s.future.add(other); i+1 == s.mostSeqs || !s.future.fits(q) {
			return i
		}
	}
	return len(s.running)
}

// preemptLast sends the least urgent running sequence, and the youngest of its equals, back to the queue.
func (s *Scheduler) preemptLast() {
	s.restart(len(s.running) - 1)
	s.totals.Preemptions++
}

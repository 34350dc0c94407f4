package sched

import "slices"

// admit starts waiting sequences, in order, while there is room. One whose next
// block or snapshot is being filled by another keeps its place and waits for that, so that
// the choices of one request, or a batch with one preamble, compute it once.
func (s *Scheduler) admit() {
	if s.waiting.Len() == 0 || len(s.running) == 0 {
		s.pace = pacer{}
	}
	if s.waiting.Len() == 0 || len(s.running) >= s.mostSeqs || !s.pace.due(0) {
		return
	}
	s.future.reset(s.running)
	s.adapters.scan++
	passed, paced := 0, false
	for next := s.waiting.Front(); next != nil && len(s.slots) > passed && s.tokens > 0 && s.outputs > 0 && s.pace.due(0); {
		q := next.Value.(*Seq)
		next = next.Next()
		if q.pending > 0 {
			return // Its latest token went with its slot, so wait for Record.
		}
		if !s.adapterAllows(q) {
			continue
		}
		if s.states != nil && s.states.free == 0 {
			return // The snapshots that this step reads and writes hold all the spare states.
		}
		if s.config.Whole && q.target() > s.tokens {
			return
		}
		found := s.cachedPrefix(q)
		if s.awaits(q, found) {
			passed++
			continue
		}
		if s.lookUp(q, found.start); !s.future.fits(q) {
			return
		}
		if !paced {
			paced, s.pace.spacing = true, s.spacing(q)
		}
		s.pace.wait += s.pace.spacing
		from := s.start(q, found)
		chunk := s.nextChunk(q)
		chunk.First, chunk.State.From = true, from
		s.commit(chunk)
		s.future.add(q)
	}
}

// start gives a waiting sequence a slot, a state, and the blocks that lookUp found for it. It returns the state to start from.
func (s *Scheduler) start(q *Seq, found hit) (from int) {
	s.waiting.remove(q)
	s.addRunning(q)
	s.adapters.start(q)
	s.waiting.current = max(s.waiting.current, q.round)
	last := len(s.slots) - 1
	q.state, q.slot, s.slots = running, s.slots[last], s.slots[:last]
	for group, c := range s.caches {
		table := &q.tables[group]
		for _, id := range table.Blocks {
			c.hold(id)
		}
		if table.End() > q.published {
			c.withdraw(table.Block(q.computed)) // It is a snapshot's unfilled last block, which this sequence goes on to fill.
		}
		table.Blocks = slices.Grow(table.Blocks, s.future.size(q, group, 0)-len(table.Blocks))
	}
	if s.config.PrefixCache && q.restarts == 0 {
		q.cached = q.computed
		s.totals.PrefixQueries += int64(q.prompt)
		s.totals.PrefixHits += int64(q.cached)
	}
	if s.states == nil {
		return 0
	}
	return s.giveState(q, found)
}

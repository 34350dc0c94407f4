package sched

import "slices"

// Resize leaves the scheduler only the first so many blocks of each group, and the first so many states,
// up to what its Config has. They must hold the longest sequence, or else be none at all, and then every
// sequence waits. Whoever holds one that goes is preempted, and the prefix cache loses what was in them.
//
// It may be called when Plan may. The steps that have been planned still use the old size.
func (s *Scheduler) Resize(blocks []int, states int) {
	s.tidy()
	for i, q := range slices.Backward(s.running) { // So that they queue in the order in which they ran.
		if !q.liesWithin(blocks) || s.states != nil && q.own >= states {
			s.restart(i)
			s.totals.Preemptions++
		}
	}
	s.mostSeqs = s.config.MaxSeqs
	for group, c := range s.caches {
		if c.resize(blocks[group]); c.size == 0 {
			s.mostSeqs = 0
		}
	}
	if s.states != nil {
		s.states.resize(states)
		s.mostSeqs = min(s.mostSeqs, states)
	}
}

// liesWithin reports whether a running sequence holds only blocks among the first so many of each group.
func (q *Seq) liesWithin(blocks []int) bool {
	for group, table := range q.tables {
		if slices.ContainsFunc(table.Blocks, func(id int) bool { return id >= blocks[group] }) {
			return false
		}
	}
	return true
}

// resize has the cache itself hold the blocks from size on, so that nobody takes them. They must have no other user.
func (c *cache) resize(size int) {
	for id := size; id < c.size; id++ {
		c.hold(id)
		c.withdraw(id)
	}
	for id := size - 1; id >= c.size; id-- { // The lowest will be taken first, since they are the last to go.
		c.release(id)
	}
	c.size = size
}

// Demand sets the blocks of each group, and gives the states, that would let a full batch of
// the running and waiting sequences run until they are expected to end.
func (s *Scheduler) Demand(blocks []int) (states int) {
	clear(blocks)
	seqs := 0
	add := func(q *Seq) {
		seqs++
		for group := range blocks {
			blocks[group] += s.future.peak(q, group)
		}
	}
	for _, q := range s.running {
		if q.state == running {
			add(q)
		}
	}
	for e := s.waiting.Front(); e != nil && seqs < s.config.MaxSeqs; e = e.Next() {
		add(e.Value.(*Seq))
	}
	if s.states == nil {
		return 0
	}
	if states = seqs + min(seqs*s.config.DraftLen, s.config.MaxGuesses); s.config.PrefixCache {
		states += (seqs + 7) / 8 // As a plan does, leave some for snapshots.
	}
	return states
}

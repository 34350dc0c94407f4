package sched

import "github.com/hotseat/hotseat/internal/layout"

// A recurrent model sums up a sequence's tokens in a state, which can't be wound back. So its KV blocks
// are of use only up to a position at which the state was kept: a snapshot. States are pooled as blocks
// are. Each running sequence owns one, and the free ones hold the snapshots, by the digest of their tokens.
//
// A state is as large as thousands of tokens' keys and values, so there are snapshots in only three places:
//
//  1. Near the end of a prompt, for the request's other choices and the conversation's next turn.
//  2. Where a prompt parts from the cached blocks, if no snapshot is near: the end of a shared preamble.
//  3. Where a sequence stops running. That is its own state, so nothing is copied.
//
// The first two are at the ends of blocks, and any number of sequences may start from them. The third
// is usually inside a block, called its tail. The one sequence that goes on to fill the tail takes both over.
const (
	// promptMargin is how many of a prompt's last tokens its snapshot leaves out, at least.
	// They open the reply, and a chat template may write them differently once that is history.
	promptMargin = 8

	// leastGain is how many tokens a snapshot of the second or third kind must save, beyond the one before it.
	leastGain = 2 * layout.BlockSize
)

// A snapshot is a state that the step being planned writes.
type snapshot struct {
	state    int
	position int
	digest   digest
}

// promptSnapshot is the position of the snapshot near the end of the prompt, or 0 if that is too short for one.
func (q *Seq) promptSnapshot() int {
	return max(q.prompt-promptMargin, 0) / layout.BlockSize * layout.BlockSize
}

// hasSnapshot reports whether the state at a position of a sequence is cached.
func (s *Scheduler) hasSnapshot(q *Seq, position int) bool {
	return position > 0 && s.states.has(q.digestAt(position))
}

// awaitsSnapshot reports whether this step writes a snapshot that a waiting sequence could start later from.
func (s *Scheduler) awaitsSnapshot(q *Seq, start int) bool {
	for _, w := range s.writing {
		if w.position > start && w.position <= q.reusable() && w.digest == q.digestAt(w.position) {
			return true
		}
	}
	return false
}

// giveState gives a sequence that is starting a state of its own, of which one must
// be free. It returns the state that its first chunk reads.
func (s *Scheduler) giveState(q *Seq, found hit) (from int) {
	q.kept, q.fork = 0, min(found.blocks*layout.BlockSize, q.promptSnapshot())
	if q.fork < q.computed+leastGain {
		q.fork = 0
	}
	if q.computed == 0 {
		q.own = s.states.take()
		return q.own
	}
	from = s.states.index[q.digestAt(q.computed)]
	if s.states.hold(from); q.computed%layout.BlockSize != 0 || s.states.free == 0 {
		s.states.withdraw(from)
		q.own = from
		return from
	}
	q.own, q.kept, s.reading = s.states.take(), q.computed, append(s.reading, from)
	return from
}

// nextSnapshot gives the position of the snapshot that a chunk up to end should take, or 0.
// A chunk takes only one, so it also gives where the chunk must end to leave the other to the next.
func (s *Scheduler) nextSnapshot(q *Seq, end int) (position, cut int) {
	if s.states == nil || !s.shares(q) || s.states.free == 0 {
		return 0, end
	}
	for _, at := range [...]int{q.fork, q.promptSnapshot()} {
		if at <= max(q.computed, position) || at > end || s.hasSnapshot(q, at) {
			continue
		}
		if position > 0 {
			return position, at - 1
		}
		position = at
	}
	return position, end
}

// takeSnapshot gives a free state for a chunk to write a snapshot to.
func (s *Scheduler) takeSnapshot(q *Seq, position int) (state int) {
	state, q.kept = s.states.take(), position
	s.writing = append(s.writing, snapshot{state, position, q.digestAt(position)})
	return state
}

// releaseSnapshots frees the snapshots that the planned step reads and writes, and lets later steps find the new ones.
func (s *Scheduler) releaseSnapshots() {
	for _, w := range s.writing {
		s.states.publish(w.state, w.digest)
		s.states.release(w.state)
	}
	for _, state := range s.reading {
		s.states.release(state)
	}
	s.writing, s.reading = s.writing[:0], s.reading[:0]
}

// leaveState frees the state of a sequence that stops running, as a snapshot if that is worth it.
func (s *Scheduler) leaveState(q *Seq) {
	kept := s.hasSnapshot(q, q.kept)
	if s.shares(q) && q.canName(q.computed) && (!kept || q.computed >= q.kept+leastGain) {
		name := q.digestAt(q.computed)
		s.states.publish(q.own, name)
		if q.computed%layout.BlockSize != 0 {
			for group, c := range s.caches {
				c.publish(q.tables[group].Block(q.computed), name)
			}
		}
	}
	s.states.release(q.own)

	// The next turn can come only now, so the prompt's snapshot counts as just used.
	if kept {
		state := s.states.index[q.digestAt(q.kept)]
		s.states.hold(state)
		s.states.release(state)
	}
}

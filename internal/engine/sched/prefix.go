package sched

import (
	"slices"

	"github.com/hotseat/hotseat/internal/layout"
)

// A hit is what the prefix cache has of a sequence.
type hit struct {
	blocks int // The most leading blocks whose keys and values are cached.
	start  int // The position that it can start from: the end of those or, for a recurrent model, a snapshot.
}

// cachedPrefix finds the longest prefix of a sequence that need not be computed.
// Each group must have the blocks that the next token reads: all of them
// under full attention, but only the last few under a window.
func (s *Scheduler) cachedPrefix(q *Seq) (found hit) {
	if !s.config.PrefixCache {
		return hit{}
	}
	reusable := q.reusable() / layout.BlockSize
	usableFrom := 0 // A prefix shorter than this would read a block that is missing.
	for i := 0; i < reusable && usableFrom <= reusable; i++ {
		for _, c := range s.caches {
			if c.has(q.digest(i)) {
				continue
			}
			if c.window == 0 {
				usableFrom = reusable + 1
			}
			usableFrom = max(usableFrom, i+1+layout.BlocksFor(c.window-1)) // By then, block i has left the window.
		}
		if i+1 < usableFrom {
			continue
		}
		if found.blocks = i + 1; s.states == nil || s.states.has(q.digest(i)) {
			found.start = found.blocks * layout.BlockSize
		}
	}
	if s.states != nil {
		found.start = max(found.start, s.cachedTail(q, found.blocks))
	}
	return found
}

// cachedTail gives the last position inside one of a sequence's blocks that has a snapshot and its tail, or 0.
func (s *Scheduler) cachedTail(q *Seq, block int) int {
	first := block * layout.BlockSize
	for position := min(first+layout.BlockSize-1, q.reusable()); position > first; position-- {
		name := q.digestAt(position)
		if s.states.has(name) && !slices.ContainsFunc(s.caches, func(c *cache) bool { return !c.has(name) }) {
			return position
		}
	}
	return 0
}

// awaits reports whether this step computes more of a waiting sequence's prefix than the cache has.
func (s *Scheduler) awaits(q *Seq, found hit) bool {
	return len(s.filling) > 0 && found.blocks < q.reusable()/layout.BlockSize && s.filling[q.digest(found.blocks)] ||
		s.awaitsSnapshot(q, found.start)
}

// lookUp readies a waiting sequence to start after its cached prefix. It holds none of the blocks yet.
func (s *Scheduler) lookUp(q *Seq, start int) {
	q.computed, q.published, q.private = start, start/layout.BlockSize, false
	if q.tables == nil {
		q.tables, q.borrowed = make([]layout.BlockTable, len(s.caches)), make([]int, len(s.caches))
	}
	for group, c := range s.caches {
		table := layout.BlockTable{First: c.firstBlock(q.computed), Blocks: q.tables[group].Blocks[:0]}
		q.borrowed[group] = 0
		for table.End() < layout.BlocksFor(start) {
			id := c.index[q.digestAt(min((table.End()+1)*layout.BlockSize, start))]
			if table.Blocks = append(table.Blocks, id); c.blocks[id].users > 0 {
				q.borrowed[group]++
			}
		}
		q.tables[group] = table
	}
}

// publish offers other sequences the blocks that are full, and whose tokens are all known.
func (s *Scheduler) publish(q *Seq) {
	for ; s.canPublish(q); q.published++ {
		for group, c := range s.caches {
			if table := &q.tables[group]; q.published >= table.First { // A block that waited for its next token may have left a window.
				c.publish(table.Block(q.published*layout.BlockSize), q.digest(q.published))
			}
		}
	}
}

func (s *Scheduler) canPublish(q *Seq) bool {
	return s.shares(q) && q.published < min(q.computed, len(q.Tokens)-q.lookahead)/layout.BlockSize
}

// shares reports whether a running sequence's blocks and states may join the prefix cache.
func (s *Scheduler) shares(q *Seq) bool { return s.config.PrefixCache && !q.private }

// ResetPrefixCache keeps any sequence from finding what has been computed so far. The running
// sequences go on with the blocks and states that they hold, but offer others nothing more.
func (s *Scheduler) ResetPrefixCache() {
	for _, c := range s.caches {
		c.forget()
	}
	if s.states != nil {
		s.states.forget()
	}
	for _, q := range s.running {
		q.private = true
	}
}

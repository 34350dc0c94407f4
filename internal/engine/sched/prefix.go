package sched

import "github.com/hotseat/hotseat/internal/layout"

// cachedPrefix gives the most leading blocks of a sequence that need not be
// computed. Each group must have those that the next token reads: all of them
// under full attention, but only the last few under a window.
func (s *Scheduler) cachedPrefix(q *Seq) (blocks int) {
	if !s.config.PrefixCache {
		return 0
	}
	reusable := q.reusable()
	usableFrom := 0 // A prefix shorter than this would read a block that is missing.
	for i := 0; i < reusable && usableFrom <= reusable; i++ {
		for _, c := range s.caches {
			if _, ok := c.index[q.digest(i)]; ok {
				continue
			}
			if c.window == 0 {
				return blocks
			}
			usableFrom = max(usableFrom, i+1+layout.BlocksFor(c.window-1)) // By then, block i has left the window.
		}
		if i+1 >= usableFrom {
			blocks = i + 1
		}
	}
	return blocks
}

// lookUp readies a waiting sequence to start after its cached prefix. It holds none of the blocks yet.
func (s *Scheduler) lookUp(q *Seq, prefix int) {
	q.computed, q.published = prefix*layout.BlockSize, prefix
	if q.tables == nil {
		q.tables, q.borrowed = make([]layout.BlockTable, len(s.caches)), make([]int, len(s.caches))
	}
	for group, c := range s.caches {
		table := layout.BlockTable{First: c.firstBlock(q.computed), Blocks: q.tables[group].Blocks[:0]}
		q.borrowed[group] = 0
		for table.End() < prefix {
			id := c.index[q.digest(table.End())]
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
			c.publish(q.tables[group].Block(q.published*layout.BlockSize), q.digest(q.published))
		}
	}
}

func (s *Scheduler) canPublish(q *Seq) bool {
	return s.config.PrefixCache && q.published < min(q.computed, len(q.Tokens))/layout.BlockSize
}

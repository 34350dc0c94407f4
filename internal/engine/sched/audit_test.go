package sched

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hotseat/hotseat/internal/layout"
)

// audit accounts for every block, state and slot.
func (s *Scheduler) audit() error {
	slots := slices.Clone(s.slots)
	for _, q := range s.running {
		if q.state != running {
			continue
		}
		slots = append(slots, q.slot)
	}
	slices.Sort(slots)
	if len(slots) != s.config.MaxSeqs || len(slices.Compact(slots)) != s.config.MaxSeqs {
		return fmt.Errorf("the slots, free and held, are %v", slots)
	}
	if !slices.IsSortedFunc(s.running, func(a, b *Seq) int { return a.Priority - b.Priority }) {
		return errors.New("the running sequences are out of order")
	}
	for e := s.waiting.Front(); e != nil; e = e.Next() {
		if q := e.Value.(*Seq); q.state != waiting {
			return fmt.Errorf("sequence %d is queued in state %d", q.ID, q.state)
		}
		last := e.Next() == nil || turnOf(e).before(turnOf(e.Next()))
		if !last && turnOf(e.Next()) != turnOf(e) || last != (s.waiting.lastOf[turnOf(e)] == e) {
			return fmt.Errorf("turn %v is out of order, or its end is lost", turnOf(e))
		}
	}
	for group := range s.caches {
		if err := s.auditGroup(group); err != nil {
			return fmt.Errorf("cache group %d: %w", group, err)
		}
	}
	return s.auditStates()
}

// auditStates checks that between steps only the running sequences hold states: one each, and those of a draft.
func (s *Scheduler) auditStates() error {
	if s.states == nil {
		return nil
	}
	users := make([]int, s.config.States)
	for _, q := range s.running {
		if q.state != running {
			continue
		}
		for _, state := range append([]int{q.own}, q.guessStates...) {
			if users[state]++; users[state] > 1 || s.states.blocks[state].digest != (digest{}) {
				return fmt.Errorf("state %d is sequence %d's, and also another's or a snapshot", state, q.ID)
			}
		}
	}
	if err := s.states.audit(users); err != nil {
		return fmt.Errorf("the states: %w", err)
	}
	return nil
}

func (s *Scheduler) auditGroup(group int) error {
	users := make([]int, s.config.Caches[group].Blocks)
	for _, q := range s.running {
		if q.state != running {
			continue
		}
		table := q.tables[group]
		if least := layout.BlocksFor(q.computed); table.End() < least || table.End() > least && !q.drafted {
			return fmt.Errorf("sequence %d has blocks up to %d for %d positions", q.ID, table.End(), q.computed)
		}
		for _, id := range table.Blocks {
			users[id]++
		}
	}
	return s.caches[group].audit(users)
}

func (c *cache) audit(users []int) error {
	free := c.freeOrder()
	if len(free) != c.free {
		return fmt.Errorf("%d blocks are counted free, but %d are in the ring", c.free, len(free))
	}
	inRing := make([]bool, len(users))
	for _, id := range free {
		inRing[id] = true
	}
	published := 0
	for id, b := range c.blocks[:c.head()] {
		if id >= c.size {
			if users[id] > 0 || b.digest != (digest{}) {
				return fmt.Errorf("block %d is past the size of %d, but is in use or can be found", id, c.size)
			}
			users[id] = 1 // The cache itself.
		}
		if b.users != users[id] || inRing[id] != (b.users == 0) {
			return fmt.Errorf("block %d counts %d users and has %d; free: %t", id, b.users, users[id], inRing[id])
		}
		if b.digest != (digest{}) {
			if published++; c.index[b.digest] != id {
				return fmt.Errorf("block %d's digest finds block %d", id, c.index[b.digest])
			}
		}
	}
	if published != len(c.index) {
		return fmt.Errorf("%d blocks are published, but the index has %d", published, len(c.index))
	}
	return nil
}

func (c *cache) freeOrder() (ids []int) {
	for id := c.blocks[c.head()].next; id != c.head() && len(ids) < len(c.blocks); id = c.blocks[id].next {
		ids = append(ids, id)
	}
	return ids
}

package sched

import "slices"

// A sequence with a LoRA adapter starts only once that is loaded in one of the adapter slots. Until then
// it keeps its place in the queue, and later sequences pass it.
//
// An adapter takes the least recently used slot that no running sequence uses. If there is none, it
// has a busy one drained: later sequences can't start there, so nobody waits for ever. The exception is the
// drained adapter's own turn: up to a batch of the sequences that were already waiting when it got its slot.
// Without turns, a list that alternates between many adapters would run one sequence for each load.

// adapter is one that a slot holds, or that a sequence needs.
type adapter struct {
	name   string
	slot   int // Or noSlot.
	loaded bool

	seqs, running int
	lastUse       int // The clock when one of its sequences last started or stopped running.
	lastStart     int

	turnBegan, turnLeft int // The clock when it got its slot, and how many more sequences that turn may start.
	blockedIn, drainIn  int // The latest scan of the queue in which it found no slot, or was chosen to be drained.
}

const noSlot = -1

// adapterPool is the adapter slots.
type adapterPool struct {
	slots  []*adapter // Nil where one is empty.
	byName map[string]*adapter
	loads  []Load
	clock  int // It counts events, only to order them.
	scan   int
}

// Load asks the scheduler's owner to put a waiting sequence's adapter in a slot, and then to call Loaded.
// The step before the latest may still use the slot's old adapter.
type Load struct {
	Slot int
	Seq  *Seq
}

// TakeLoads gives the loads that the latest Plan asked for. They are valid until the next.
func (s *Scheduler) TakeLoads() []Load {
	loads := s.adapters.loads
	s.adapters.loads = loads[:0]
	return loads
}

// Loaded ends a Load. If that failed, the slot is empty, and any sequence that still needs the adapter asks for another.
func (s *Scheduler) Loaded(slot int, ok bool) {
	if ok {
		s.adapters.slots[slot].loaded = true
		s.totals.AdapterLoads++
	} else {
		s.adapters.evict(slot)
	}
}

// AdapterSlot is the slot of a sequence's adapter, for a chunk of the latest Plan.
func (q *Seq) AdapterSlot() int { return q.adapter.slot }

func (p *adapterPool) tick() int {
	p.clock++
	return p.clock
}

func (p *adapterPool) add(q *Seq) {
	if q.Adapter == "" {
		return
	}
	if p.byName[q.Adapter] == nil {
		p.byName[q.Adapter] = &adapter{name: q.Adapter, slot: noSlot}
	}
	q.adapter, q.arrived = p.byName[q.Adapter], p.tick()
	q.adapter.seqs++
}

func (p *adapterPool) start(q *Seq) {
	if a := q.adapter; a != nil {
		a.running, a.turnLeft = a.running+1, a.turnLeft-1
		a.lastUse, a.lastStart = p.tick(), p.clock
	}
}

func (p *adapterPool) stop(q *Seq) {
	if a := q.adapter; a != nil {
		a.running, a.lastUse = a.running-1, p.tick()
	}
}

func (p *adapterPool) end(q *Seq) {
	if a := q.adapter; a != nil && q.state != ended {
		a.seqs--
		p.forgetIfUnused(a)
	}
}

func (p *adapterPool) evict(slot int) {
	if a := p.slots[slot]; a != nil {
		p.slots[slot], a.slot, a.loaded = nil, noSlot, false
		p.forgetIfUnused(a)
	}
}

func (p *adapterPool) forgetIfUnused(a *adapter) {
	if a.seqs == 0 && a.slot == noSlot {
		delete(p.byName, a.name)
	}
}

// adapterAllows reports whether a waiting sequence's adapter lets it start, and otherwise sees to it that it will.
// A scan of the queue asks for each sequence in order.
func (s *Scheduler) adapterAllows(q *Seq) bool {
	p, a := &s.adapters, q.adapter
	switch {
	case a == nil:
		return true
	case a.slot != noSlot:
		return a.loaded && (a.drainIn != p.scan || q.arrived < a.turnBegan && a.turnLeft > 0)
	case a.blockedIn != p.scan && !s.claimAdapterSlot(q):
		a.blockedIn = p.scan
		p.drainOne()
	}
	return false
}

// claimAdapterSlot gives a sequence's adapter an empty slot, or else the least recently used idle one.
func (s *Scheduler) claimAdapterSlot(q *Seq) bool {
	p, a := &s.adapters, q.adapter
	slot := slices.Index(p.slots, nil)
	if slot < 0 {
		idle := p.least(func(a *adapter) (int, bool) { return a.lastUse, a.loaded && a.running == 0 })
		if idle == nil {
			return false
		}
		slot = idle.slot
		p.evict(slot)
	}
	p.slots[slot], a.slot = a, slot
	a.turnBegan, a.turnLeft, a.lastUse, a.lastStart = p.tick(), s.config.MaxSeqs, p.clock, p.clock
	p.loads = append(p.loads, Load{slot, q})
	return true
}

// drainOne chooses the slot in which no sequence has started for longest. Draining keeps it so, and each scan then makes the same choice.
func (p *adapterPool) drainOne() {
	if a := p.least(func(a *adapter) (int, bool) { return a.lastStart, a.loaded && a.drainIn != p.scan }); a != nil {
		a.drainIn = p.scan
	}
}

// least gives the adapter with the least key among the eligible ones in the slots, which must all be full, or nil.
func (p *adapterPool) least(key func(*adapter) (value int, eligible bool)) (best *adapter) {
	var least int
	for _, a := range p.slots {
		if value, eligible := key(a); eligible && (best == nil || value < least) {
			best, least = a, value
		}
	}
	return best
}

// makeWayForAdapter finds a slot for the adapter of an urgent sequence, if need be by preempting all the
// sequences of an adapter that has only less urgent ones. It reports whether the adapter is loaded.
func (s *Scheduler) makeWayForAdapter(q *Seq) bool {
	if a := q.adapter; a == nil || a.slot != noSlot || s.claimAdapterSlot(q) {
		return a == nil || a.loaded
	}
	victim := s.adapters.least(func(a *adapter) (int, bool) {
		first := slices.IndexFunc(s.running, func(other *Seq) bool { return other.adapter == a })
		return a.running, first >= 0 && q.Priority < s.running[first].Priority
	})
	if victim == nil {
		return false
	}
	for i := len(s.running) - 1; victim.running > 0; i-- {
		if s.running[i].adapter == victim {
			s.restart(i)
			s.totals.Preemptions++
		}
	}
	s.claimAdapterSlot(q)
	return false
}

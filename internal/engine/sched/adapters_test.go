package sched

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/plan"
)

type pendingLoad struct {
	slot, stepsLeft int
	name            string
}

// loadAdapters checks that each chunk finds its adapter in its slot, and moves the loads on. A load spoils
// its slot at once, and takes as many steps as its adapter's name has letters.
func (s *simulation) loadAdapters(chunks []Chunk) error {
	s.loading = slices.DeleteFunc(s.loading, func(l pendingLoad) bool { return l.stepsLeft == 0 })
	for _, l := range s.TakeLoads() {
		s.inSlots[l.Slot], s.loading = "", append(s.loading, pendingLoad{l.Slot, len(l.Seq.Adapter), l.Seq.Adapter})
	}
	for _, c := range chunks {
		if q := c.Seq; q.Adapter != "" && s.inSlots[q.AdapterSlot()] != q.Adapter {
			return fmt.Errorf("sequence %d needs the adapter %q, but its slot has %q", q.ID, q.Adapter, s.inSlots[q.AdapterSlot()])
		}
	}
	for i := range s.loading {
		l := &s.loading[i]
		if l.stepsLeft--; l.stepsLeft == 0 {
			s.inSlots[l.slot] = l.name
			s.Loaded(l.slot, true)
		}
	}
	return nil
}

func withAdapters(slots, maxSeqs int) *simulation {
	return newSimulation(Config{Caches: plan.Caches{{Blocks: 400}}, MaxSeqs: maxSeqs, MaxTokens: 256, MaxOutputs: 256, Adapters: slots, PrefixCache: true})
}

func (s *simulation) ask(adapter string, replyLen, priority int) *Seq {
	q := &Seq{Tokens: []int{1, 2, 3}, Limit: 3 + replyLen, Adapter: adapter, Priority: priority}
	s.Add(q)
	return q
}

// runUntil steps until done, or until nothing is left if done is nil, and gives the number of steps.
func (s *simulation) runUntil(t *testing.T, done func() bool) (steps int) {
	t.Helper()
	for busy := true; done == nil && busy || done != nil && !done(); steps++ {
		var err error
		if busy, err = s.step(); err != nil || steps > 10000 {
			t.Fatalf("after %d steps: %v", steps, err)
		}
	}
	return steps
}

func TestAdaptersLeaveByLastUse(t *testing.T) {
	s := withAdapters(2, 8)
	for _, name := range []string{"a", "bb", "a", "ccc", "a"} {
		s.ask(name, 2, 0)
		s.runUntil(t, nil)
	}
	if loads := s.Stats().AdapterLoads; loads != 3 || !slices.Equal(s.inSlots, []string{"a", "ccc"}) {
		t.Errorf("after %d loads the slots hold %q, want 3 loads, with ccc in the place of bb", loads, s.inSlots)
	}
}

func TestABusyAdapterStarvesNoOther(t *testing.T) {
	s := withAdapters(2, 64)
	busy := func() { s.ask("a", 10, 0); s.ask("bb", 10, 0) }
	s.runUntil(t, func() bool {
		busy()
		return s.steps == 30
	})
	late, base := s.ask("ccc", 2, 0), s.ask("", 2, 0)
	steps := s.runUntil(t, func() bool {
		busy()
		return late.AdapterSlot() != noSlot
	})
	if steps > 10+1 || base.state != ended {
		t.Errorf("it waited %d steps for a slot, more than one reply, or kept the base waiting", steps)
	}
	if waiting := s.Stats().Waiting; waiting > steps+5 {
		t.Errorf("%d sequences wait, so both slots were drained", waiting)
	}
}

func TestAListOfManyAdaptersRunsInTurns(t *testing.T) {
	s := withAdapters(2, 16)
	for i := range 80 {
		s.ask(strings.Repeat("a", 1+i%10), 5, 0)
	}
	if s.runUntil(t, nil); s.Stats().AdapterLoads != 10 || s.largest < 8 {
		t.Errorf("there were %d loads of 10 adapters, and the largest batch had %d", s.Stats().AdapterLoads, s.largest)
	}

	// A turn is at most one batch, however long its adapter's list.
	s = withAdapters(1, 4)
	s.ask("a", 5, 0)
	late := s.ask("bb", 5, 0)
	for range 100 {
		s.ask("a", 5, 0)
	}
	if steps := s.runUntil(t, func() bool { return late.state != waiting }); steps > 1+5+2+2 {
		t.Errorf("the second adapter waited %d steps", steps)
	}
}

func TestAnUrgentAdapterPreemptsForItsSlot(t *testing.T) {
	s := withAdapters(1, 8)
	slow := s.ask("a", 100, 5)
	s.runUntil(t, func() bool { return len(slow.Tokens) > 5 })
	urgent := s.ask("bb", 3, 0)
	if steps := s.runUntil(t, func() bool { return urgent.state == ended }); steps > 8 || s.Stats().Preemptions != 1 {
		t.Errorf("it took %d steps and %d preemptions", steps, s.Stats().Preemptions)
	}
	if s.runUntil(t, nil); len(slow.Tokens) != slow.Limit {
		t.Errorf("the preempted sequence ended with %d tokens", len(slow.Tokens))
	}
}

// The simulation's keys and states depend on the adapter, so it notices a prefix that crosses from one to another.
func TestRandomWorkloadsWithAdapters(t *testing.T) {
	for seed := range uint64(60) {
		r := rand.New(rand.NewPCG(seed, 0))
		config := Config{
			Caches: plan.Caches{{Blocks: 7 + r.IntN(30)}}, MaxSeqs: 1 + r.IntN(6), MaxTokens: 8 + r.IntN(60), MaxOutputs: 8, Adapters: 1 + r.IntN(3), PrefixCache: true,
		}
		config.States = r.IntN(2) * (config.MaxSeqs + 3)
		s, seqs := newSimulation(config), []*Seq(nil)
		for range 100 {
			if r.IntN(4) == 0 {
				q := &Seq{ID: len(seqs), Tokens: make([]int, 1+r.IntN(70)), Adapter: strings.Repeat("a", r.IntN(5)), Priority: r.IntN(1 + int(seed%3))}
				q.Limit, seqs = len(q.Tokens)+1+r.IntN(30), append(seqs, q)
				s.Add(q)
			}
			if r.IntN(25) == 0 && seqs != nil {
				s.end(seqs[r.IntN(len(seqs))])
			}
			if _, err := s.step(); err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
		}
		s.runUntil(t, nil)
		if i := slices.IndexFunc(seqs, func(q *Seq) bool { return !s.over[q] && len(q.Tokens) != q.Limit }); i >= 0 {
			t.Fatalf("seed %d: sequence %d was left unfinished", seed, i)
		}
		if known := len(s.adapters.byName); known > config.Adapters {
			t.Fatalf("seed %d: %d adapters are remembered, with %d slots", seed, known, config.Adapters)
		}
	}
}

package sched

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/plan"
)

// A simulation runs plans, one step late, on a device whose cache holds for
// each position a hash of all that a real model's keys would depend on. So it
// notices any block that is read before it is filled, or after it is overwritten.
// A state is such a hash too, which each chunk carries on from whatever it finds there.
type simulation struct {
	*Scheduler
	kv      [][][layout.BlockSize]uint64 // By group and block.
	held    []uint64                     // By state.
	latest  []int                        // Each slot's last sampled token.
	scored  map[*Seq]int
	over    map[*Seq]bool
	flying  []sample
	stop    int // A token that ends a sequence.
	steps   int
	tokens  int // Computed in all.
	largest int // The most chunks in a step.

	inSlots []string // The adapter that each slot holds.
	loading []pendingLoad

	guesser  *rand.Rand // If not nil, sequences are offered drafts.
	accepted int

	copied, tails int // How many sequences have started from a snapshot that they left in place, and from inside a block.
}

type sample struct {
	seq   *Seq
	token int
}

func newSimulation(config Config) *simulation {
	s := &simulation{
		Scheduler: New(config), stop: -1,
		latest: make([]int, config.MaxSeqs), held: make([]uint64, config.States),
		inSlots: make([]string, config.Adapters),
		scored:  map[*Seq]int{}, over: map[*Seq]bool{},
	}
	for _, c := range config.Caches {
		s.kv = append(s.kv, make([][layout.BlockSize]uint64, c.Blocks))
	}
	return s
}

func key(before uint64, token int) uint64 {
	x := (before + uint64(token) + 1) * 0x9e3779b97f4a7c15
	return x ^ x>>29
}

func firstKey(q *Seq, long bool) uint64 {
	first := uint64(len(q.Salt) + len(q.Adapter)<<32)
	if long {
		return key(first, 1000)
	}
	return first
}

// step reports whether there was anything to do.
func (s *simulation) step() (bool, error) {
	s.offerAtRandom()
	chunks := s.Plan()
	if err := errors.Join(s.checkBudgets(chunks), s.checkStates(chunks)); err != nil {
		return false, err
	}
	if err := s.loadAdapters(chunks); err != nil {
		return false, err
	}
	var samples []sample
	drafted := false
	for _, c := range slices.Backward(chunks) { // Any order must do.
		last, err := s.compute(c)
		if err != nil {
			return false, fmt.Errorf("step %d, sequence %d: %w", s.steps, c.Seq.ID, err)
		}
		if c.Sample {
			s.latest[c.Slot] = int(last % 64)
			samples = append(samples, sample{c.Seq, s.latest[c.Slot]})
		}
		if c.Guesses > 0 {
			samples, drafted = append(samples, s.verify(c, last)...), true
		}
	}
	if drafted {
		s.flying, samples = append(s.flying, samples...), nil
	}
	for _, f := range s.flying {
		if s.over[f.seq] {
			continue
		}
		if s.Record(f.seq, f.token); f.token == s.stop {
			s.end(f.seq)
		}
	}
	busy := len(chunks)+len(s.flying)+len(s.loading) > 0
	s.flying, s.steps, s.largest = samples, s.steps+min(len(chunks), 1), max(s.largest, len(chunks))
	return busy, s.audit()
}

// resize wipes the blocks and states that go, as a device may.
func (s *simulation) resize(blocks []int, states int) {
	s.Resize(blocks, states)
	for group, kv := range s.kv {
		clear(kv[blocks[group]:])
	}
	clear(s.held[states:])
}

// resizeAtRandom parks the cache, if it may, or else gives it some size that holds the longest sequence.
func (s *simulation) resizeAtRandom(r *rand.Rand, longest int, mayPark bool) {
	blocks, states := make([]int, len(s.kv)), 0
	if !mayPark || r.IntN(3) > 0 {
		for group, c := range s.config.Caches {
			least := min(layout.BlocksFor(longest), layout.WindowBlocks(c.Window, s.config.MaxTokens))
			blocks[group] = least + r.IntN(c.Blocks-least+1)
		}
		states = min(1+r.IntN(s.config.States+1), s.config.States)
	}
	s.resize(blocks, states)
}

func (s *simulation) end(q *Seq) {
	s.over[q] = true
	s.End(q)
}

func (s *simulation) checkBudgets(chunks []Chunk) error {
	tokens, outputs, slots := 0, 0, map[int]bool{}
	for _, c := range chunks {
		tokens, outputs, slots[c.Slot] = tokens+c.Len+c.Guesses, outputs+c.Scores.Len+c.Guesses, true
		if c.Sample {
			outputs++
		}
	}
	s.tokens += tokens
	if tokens > s.config.MaxTokens || outputs > s.config.MaxOutputs || len(slots) < len(chunks) {
		return fmt.Errorf("a step has %d tokens, %d outputs, and %d chunks in %d slots", tokens, outputs, len(chunks), len(slots))
	}
	return nil
}

// checkStates wants no state that a chunk writes to be touched by another.
func (s *simulation) checkStates(chunks []Chunk) error {
	if s.states == nil {
		return nil
	}
	writes, reads := make([]int, len(s.held)), make([]int, len(s.held))
	for _, c := range chunks {
		if writes[c.State.To]++; c.State.From != c.State.To {
			reads[c.State.From]++
		}
		if c.State.SnapshotAfter > 0 {
			writes[c.State.Snapshot]++
		}
		for _, state := range c.GuessStates {
			writes[state]++
		}
		if c.State.SnapshotAfter > c.Len {
			return fmt.Errorf("a chunk of %d tokens takes a snapshot after %d", c.Len, c.State.SnapshotAfter)
		}
	}
	for state := range writes {
		if writes[state]+min(reads[state], 1) > 1 {
			return fmt.Errorf("a step writes state %d %d times, and %d others read it", state, writes[state], reads[state])
		}
	}
	return nil
}

// recur takes a chunk's tokens through its state, and gives the result.
func (s *simulation) recur(c Chunk, tokens []int) uint64 {
	state := firstKey(c.Seq, c.Long)
	if c.Start > 0 {
		state = s.held[c.State.From]
	}
	for i, token := range tokens {
		if state = key(state, token); i+1 == c.State.SnapshotAfter {
			s.held[c.State.Snapshot] = state
		}
	}
	if c.State.From != c.State.To {
		s.copied++
	}
	if c.First && c.Start%layout.BlockSize != 0 {
		s.tails++
	}
	s.held[c.State.To] = state
	return state
}

func (s *simulation) compute(c Chunk) (last uint64, err error) {
	q, end := c.Seq, c.Start+c.Len
	tokens := q.Tokens
	if c.Start == len(tokens) && !c.First {
		tokens = append(slices.Clip(tokens), s.latest[c.Slot])
	}
	if c.Len < 1 || end > len(tokens) {
		return 0, fmt.Errorf("chunk [%d,%d) of %d tokens", c.Start, end, len(tokens))
	}
	if want := s.config.LongAfter > 0 && len(tokens) > s.config.LongAfter; c.Long != want {
		return 0, fmt.Errorf("long is %t with %d tokens", c.Long, len(tokens))
	}
	if c.Scores.Len > 0 && (c.Scores.Start != s.scored[q] || c.Scores.Start < c.Start || c.Scores.Start+c.Scores.Len > end) {
		return 0, fmt.Errorf("chunk [%d,%d) scores %v, after %d scores", c.Start, end, c.Scores, s.scored[q])
	}
	s.scored[q] += c.Scores.Len

	last = firstKey(q, c.Long)
	for position, token := range tokens[:end] {
		last = key(last, token)
		for group, table := range c.Tables {
			if window := s.config.Caches[group].Window; window > 0 && position <= c.Start-window {
				continue
			}
			if cell := &s.kv[group][table.Block(position)][position%layout.BlockSize]; position >= c.Start {
				*cell = last
			} else if *cell != last {
				return 0, fmt.Errorf("position %d of group %d holds another's key", position, group)
			}
		}
	}
	if s.states != nil && s.recur(c, tokens[c.Start:end]) != last {
		return 0, fmt.Errorf("state %d isn't that of position %d", c.State.From, c.Start)
	}
	return last, nil
}

func (s *simulation) drain(t *testing.T) {
	t.Helper()
	for busy := true; busy; {
		var err error
		if busy, err = s.step(); err != nil {
			t.Fatal(err)
		}
	}
	if stats := s.Stats(); stats.Running+stats.Waiting+stats.UsedBlocks > 0 {
		t.Fatalf("nothing is planned, but work is left: %+v", stats)
	}
}

// alone gives the tokens of a sequence that shares nothing and is never interrupted.
func (s *simulation) alone(q *Seq) []int {
	tokens := slices.Clone(q.Tokens[:q.prompt])
	for len(tokens) < q.Limit && (len(tokens) == q.prompt || tokens[len(tokens)-1] != s.stop) {
		last := firstKey(q, s.config.LongAfter > 0 && len(tokens) > s.config.LongAfter)
		for _, token := range tokens {
			last = key(last, token)
		}
		tokens = append(tokens, int(last%64))
	}
	return tokens
}

func TestRandomWorkloads(t *testing.T) {
	var preemptions, hits int64
	var copied, tails int
	for seed := range uint64(1000) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := runRandomWorkload(t, rand.New(rand.NewPCG(seed, 0)), seed%2 == 1, 1+int(seed/800)*2, false)
			preemptions, hits = preemptions+s.Stats().Preemptions, hits+s.Stats().PrefixHits
			copied, tails = copied+s.copied, tails+s.tails
		})
	}
	if preemptions == 0 || hits == 0 || copied == 0 || tails == 0 {
		t.Errorf("the workloads are too easy: %d preemptions, %d prefix hits, %d starts from snapshots and %d from tails", preemptions, hits, copied, tails)
	}
}

func TestRandomWorkloadsWhileResizing(t *testing.T) {
	for seed := range uint64(160) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			runRandomWorkload(t, rand.New(rand.NewPCG(seed, 1)), seed%2 == 1, 1+int(seed/120)*2, true)
		})
	}
}

func runRandomWorkload(t *testing.T, r *rand.Rand, recurrent bool, priorities int, resizing bool, changes ...func(*simulation)) *simulation {
	config := Config{
		MaxSeqs: 1 + r.IntN(6), MaxTokens: 1 + r.IntN(70),
		MixedPrefill: r.IntN(2) * r.IntN(20), Headroom: r.IntN(2) * r.IntN(32), PrefixCache: r.IntN(4) > 0, LongAfter: r.IntN(2) * r.IntN(80),
	}
	config.MaxOutputs = config.MaxSeqs + r.IntN(20)
	config.ShortPrefill = config.MaxOutputs % 3 * config.MaxTokens / 5
	config.Lookahead = config.MaxTokens%4 == 0
	longest := 120 + r.IntN(2)*100
	for _, windowed := range [][]bool{{false}, {true}, {false, true}, {true, true, false}}[r.IntN(4)] {
		c := plan.Cache{Blocks: 2 + r.IntN(14)}
		if windowed { // Often no more than the least that a plan gives it.
			c.Window = 1 + r.IntN(50)
			c.Blocks = layout.WindowBlocks(c.Window, config.MaxTokens) + r.IntN(2)*r.IntN(10)
		} else {
			longest = min(longest, c.Blocks*layout.BlockSize)
		}
		config.Caches = append(config.Caches, c)
	}
	if recurrent { // Often with few states to spare, or none.
		config.States = config.MaxSeqs + r.IntN(3) + r.IntN(2)*r.IntN(20)
	}
	s := newSimulation(config)
	s.stop = 0
	for _, change := range changes {
		change(s)
	}

	var seqs []*Seq
	canceled := map[*Seq]bool{}
	for len(seqs) < 20 {
		switch action := r.IntN(20); {
		case action < 5:
			before := len(seqs)
			for range 1 + r.IntN(2)*r.IntN(5) {
				seqs = append(seqs, randomSeq(r, seqs, longest))
			}
			for _, q := range seqs[before:] {
				q.Priority = -before % priorities
			}
			s.Add(seqs[before:]...)
		case action == 5 && len(seqs) > 0:
			q := seqs[r.IntN(len(seqs))]
			canceled[q] = true
			s.end(q)
		case action == 6 && r.IntN(4) == 0:
			s.ResetPrefixCache()
		case resizing && action > 16:
			s.resizeAtRandom(r, longest, true)
		default:
			if _, err := s.step(); err != nil {
				t.Fatal(err)
			}
		}
	}
	if resizing {
		s.resizeAtRandom(r, longest, false)
	}
	s.drain(t)

	for _, q := range seqs {
		want := s.alone(q)
		if canceled[q] {
			want = want[:len(q.Tokens)]
		} else if q.Score && s.scored[q] != q.prompt-1 {
			t.Errorf("sequence %d got %d scores for %d tokens", q.ID, s.scored[q], q.prompt)
		}
		if !slices.Equal(q.Tokens, want) {
			t.Errorf("sequence %d is %v, but alone is %v", q.ID, q.Tokens, want)
		}
	}
	return s
}

// randomSeq makes a sequence that often begins as an earlier one does.
func randomSeq(r *rand.Rand, earlier []*Seq, most int) *Seq {
	q := &Seq{ID: len(earlier), Score: r.IntN(4) == 0, Certain: len(earlier)%3 == 0, Salt: []string{"", "", "x"}[r.IntN(3)]}
	prompt := 2 + r.IntN(most-2)
	if len(earlier) > 0 && r.IntN(3) > 0 {
		q.Tokens = slices.Clone(earlier[r.IntN(len(earlier))].Tokens)
	}
	q.Tokens = append(q.Tokens, count(r.IntN(3), prompt)...)[:prompt]
	if q.Limit = prompt + 1 + r.IntN(most-prompt); q.Score && r.IntN(2) == 0 {
		q.Limit = prompt
	}
	return q
}

// Package sched chooses what each step computes: continuous batching over a
// paged KV cache, with chunked prefill, prefix caching and preemption. It holds
// only integers.
//
// The cache is in groups of layers, each with blocks of its own, and a sequence
// has a block table for each. A group with a sliding window frees the blocks that have left it.
// A sequence of a recurrent model has a state too, and the prefix cache keeps snapshots of those.
//
// A sequence has a computed length and a target length, so prefill and decode
// are one case. Both count what has been planned, not what has run, which lets
// a step be planned while the one before it is in flight. That is sound because
// a device runs steps in order: a block or a slot given up after one step may go
// to the very next, and a block that one step fills may be read by the very next.
// The same holds for states.
package sched

import (
	"container/list"
	"slices"

	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/plan"
)

// Config is what a scheduler has to share out.
type Config struct {
	Caches     plan.Caches
	States     int // At least MaxSeqs for a recurrent model, and otherwise 0. Resize may leave fewer.
	MaxSeqs    int
	MaxTokens  int // In one step.
	MaxOutputs int // Scores and samples in one step.
	MaxGuesses int // Drafted tokens in one step.
	DraftLen   int // The most of those that are offered to one sequence.
	Adapters   int // Slots for LoRA adapters.

	// MixedPrefill, if not 0, is the most prompt tokens in a step in which a sequence decodes.
	MixedPrefill int

	// ShortPrefill, if not 0, is such a limit too, but only while few sequences decode and the prompts wouldn't fill a step.
	ShortPrefill int

	// Headroom is how many more tokens every running sequence must have room for
	// before another starts, however soon it is expected to end.
	Headroom int

	// Whole says that no sequence may be cut into chunks, as under two-way attention. Each must then fit in MaxTokens.
	Whole bool

	// Lookahead says that what is cached for a position depends on the token after it too, as it does in an MTP head.
	// A block is then named by that token as well, so it is shared only once that is known.
	Lookahead bool

	PrefixCache bool
	LongAfter   int // A longer sequence is rotated differently at all positions. 0 if none is.
}

// Chunk is one sequence's part in a step: positions [Start, Start+Len). A
// position past the end of Seq.Tokens holds the token that the step before samples.
type Chunk struct {
	Seq        *Seq
	Slot       int
	Start, Len int
	Tables     []layout.BlockTable // For each cache group.
	State      layout.StateUse     // Only for a recurrent model.
	Long       bool

	First  bool        // The slot was another's until now.
	Scores layout.Span // The positions that score the token after them.
	Sample bool        // The last position samples a token, to be given to Record.

	// So many more positions hold a draft, and each samples too. Tables cover them, and a recurrent model has a state for each.
	Guesses     int
	GuessStates []int
}

// Stats is a scheduler's present load, and its totals so far.
type Stats struct {
	Running, Waiting   int // Sequences.
	UsedBlocks, Blocks int // Of the fullest cache group, at its present size.
	Snapshots          int // States that the prefix cache holds.

	Preemptions               int64
	AdapterLoads              int64
	PrefixQueries, PrefixHits int64 // Prompt tokens looked for in the cache, and found.
}

// Scheduler serves requests by priority and then in order of arrival, but large ones take turns with the rest. One goroutine owns it.
type Scheduler struct {
	config  Config
	caches  []*cache // By group.
	states  *cache   // Nil unless the model is recurrent.
	slots   []int    // The free ones.
	running []*Seq   // The most urgent first, and then the oldest. Plan drops any that no longer run.
	waiting queue
	future  forecast
	pace    pacer
	totals  Stats

	adapters adapterPool
	offers   []*Seq // Those that have a draft for the next step.

	mostSeqs int // How many can run at the cache's present size.

	// The step being planned, and what is left of its budgets.
	step            []Chunk
	tokens, outputs int
	filling         map[digest]bool // The first block that each of its chunks will publish.
	reading         []int           // The snapshots that its chunks start from.
	writing         []snapshot
}

// New gives a scheduler with an empty cache.
func New(config Config) *Scheduler {
	s := &Scheduler{config: config, mostSeqs: config.MaxSeqs, waiting: queue{lastOf: map[turn]*list.Element{}}, filling: map[digest]bool{}}
	for _, c := range config.Caches {
		s.caches = append(s.caches, newCache(c.Blocks, c.Window))
	}
	if config.States > 0 {
		s.states = newCache(config.States, 0)
	}
	s.adapters = adapterPool{slots: make([]*adapter, config.Adapters), byName: map[string]*adapter{}}
	s.future = forecast{period: min(config.Headroom, longestPeriod), headroom: config.Headroom, maxChunk: config.MaxTokens, caches: s.caches, groups: make([]demand, len(s.caches))}
	for slot := config.MaxSeqs - 1; slot >= 0; slot-- {
		s.slots = append(s.slots, slot)
	}
	return s
}

// Add queues the sequences of one request. They share a priority, and each must need a score or a token.
//
// Requests take turns in rounds, beginning with the next one. A turn is a quarter
// of a batch, so a small request stays whole, and a long list keeps nobody waiting for all of it.
func (s *Scheduler) Add(request ...*Seq) {
	for _, q := range request {
		q.prompt = len(q.Tokens)
		q.long = s.isLong(q)
		if s.config.Lookahead {
			q.lookahead = 1
		}
		s.adapters.add(q)
	}
	s.waiting.add(request, max(s.config.MaxSeqs/4, 1))
}

// Record gives a sequence the oldest of the tokens that its chunks sampled. Of a draft's, it takes only those after accepted guesses.
func (s *Scheduler) Record(q *Seq, token int) {
	if q.Tokens = append(q.Tokens, token); q.pending > 0 {
		q.pending--
	} else {
		s.acceptGuess(q)
	}
}

// End takes a sequence out, whatever it is doing. One that reaches its limit ends by itself.
func (s *Scheduler) End(q *Seq) {
	switch q.state {
	case waiting:
		s.waiting.remove(q)
	case running:
		s.vacate(q)
		s.future.learn(q)
	}
	s.adapters.end(q)
	q.state = ended
}

// Stats reports on the scheduler.
func (s *Scheduler) Stats() Stats {
	stats := s.totals
	stats.Running, stats.Waiting = s.config.MaxSeqs-len(s.slots), s.waiting.Len()
	for _, c := range s.caches {
		if used := c.size - c.free; used*stats.Blocks >= stats.UsedBlocks*c.size {
			stats.UsedBlocks, stats.Blocks = used, c.size
		}
	}
	if s.states != nil {
		stats.Snapshots = len(s.states.index)
	}
	return stats
}

// Plan chooses the next step, which is valid until the next call. Every step
// but the latest must have been recorded. If that one has too, the new step is
// empty only when every sequence that is left waits for a Load, or the cache has been resized to nothing.
func (s *Scheduler) Plan() []Chunk {
	clear(s.step)
	clear(s.filling)
	s.step, s.tokens, s.outputs = s.step[:0], s.config.MaxTokens, s.config.MaxOutputs
	s.tidy()
	s.pace.tick()
	s.makeWay()
	decoding := 0
	for _, q := range s.running {
		if q.decoding() {
			decoding++
		}
	}
	s.tokens = decoding + s.prefillBudget(decoding)
	s.advance()
	s.admit()
	s.addDrafts()

	// Only now, since a step's chunks run in no order: none may read or take over another's blocks or states.
	s.releaseSnapshots()
	for i := range s.step {
		q := s.step[i].Seq
		// A state is named by all of its tokens, and the last of those may not be known until the next call.
		if s.publish(q); s.states == nil || q.computed <= len(q.Tokens) {
			s.endAtLimit(q)
		}
	}
	return s.step
}

// tidy takes from the running sequences what they no longer need, and drops those that have ended.
func (s *Scheduler) tidy() {
	for _, q := range s.running {
		s.endAtLimit(q)
	}
	s.running = slices.DeleteFunc(s.running, func(q *Seq) bool { return q.state != running })
	for _, q := range s.running {
		s.dropDraft(q)
		s.slide(q)
	}
}

// endAtLimit ends a sequence that needs no more steps.
func (s *Scheduler) endAtLimit(q *Seq) {
	if q.computed == q.Limit-1 {
		s.End(q)
	}
}

// advance gives each running sequence its next chunk, and takes the blocks for
// that from the last if it must.
func (s *Scheduler) advance() {
	for i := 0; i < len(s.running) && s.tokens > 0 && s.outputs > 0; {
		q := s.running[i]
		if s.isLong(q) != q.long {
			s.restart(i)
			continue
		}
		chunk := s.nextChunk(q)
		if !s.hasBlocksFor(chunk) {
			s.preemptLast()
			continue
		}
		s.commit(chunk)
		i++
	}
}

// slide frees the blocks that have left a running sequence's windows. They stay in the prefix cache until they are taken.
func (s *Scheduler) slide(q *Seq) {
	for group, c := range s.caches {
		for table := &q.tables[group]; table.First < c.firstBlock(q.computed); {
			s.publish(q)
			c.release(table.Blocks[0])
			table.First, table.Blocks = table.First+1, table.Blocks[1:]
			q.borrowed[group] = max(q.borrowed[group]-1, 0)
		}
	}
}

// hasBlocksFor reports whether every group has enough free blocks for a chunk.
func (s *Scheduler) hasBlocksFor(chunk Chunk) bool {
	for group, c := range s.caches {
		if layout.BlocksFor(chunk.Start+chunk.Len)-chunk.Seq.tables[group].End() > c.free {
			return false
		}
	}
	return true
}

// nextChunk gives as much of a sequence as the budgets allow. Neither may be spent.
func (s *Scheduler) nextChunk(q *Seq) Chunk {
	end := min(q.target(), q.computed+s.tokens)
	if q.unscored() > 0 {
		end = min(end, q.scored+s.outputs)
	}
	snapshotAt, end := s.nextSnapshot(q, end)
	return Chunk{
		Seq: q, Slot: q.slot, Start: q.computed, Len: end - q.computed, Long: q.long,
		State:  layout.StateUse{From: q.own, To: q.own, SnapshotAfter: max(snapshotAt-q.computed, 0)},
		Scores: layout.Span{Start: q.scored, Len: min(max(end-q.scored, 0), q.unscored())}, Sample: end == q.length(),
	}
}

// commit adds a chunk to the step. There must be blocks for it.
func (s *Scheduler) commit(chunk Chunk) {
	q := chunk.Seq
	q.computed += chunk.Len
	q.scored += chunk.Scores.Len
	s.tokens -= chunk.Len
	s.outputs -= chunk.Scores.Len
	if chunk.Sample {
		q.pending++
		s.outputs--
	}
	s.growTables(q, q.computed)
	if s.canPublish(q) {
		s.filling[q.digest(q.published)] = true
	}
	if after := chunk.State.SnapshotAfter; after > 0 {
		chunk.State.Snapshot = s.takeSnapshot(q, chunk.Start+after)
	}
	chunk.Tables = q.tables
	s.step = append(s.step, chunk)
}

// growTables gives a running sequence the blocks for so many positions.
func (s *Scheduler) growTables(q *Seq, positions int) {
	for group, c := range s.caches {
		for table := &q.tables[group]; table.End() < layout.BlocksFor(positions); {
			table.Blocks = append(table.Blocks, c.take())
		}
	}
}

// restart sends running[i] to the front of the queue, to be computed again
// from whatever is still cached by then.
func (s *Scheduler) restart(i int) {
	q := s.running[i]
	s.running = slices.Delete(s.running, i, i+1)
	s.vacate(q)
	q.state = waiting
	s.waiting.addFirst(q)
	q.restarts++
	if s.isLong(q) != q.long {
		q.long, q.digests = true, nil
	}
}

// vacate frees a running sequence's slot, state and blocks. The last blocks are the
// first to be overwritten, since they are of no use without those before them.
func (s *Scheduler) vacate(q *Seq) {
	s.dropDraft(q)
	if s.publish(q); s.states != nil {
		s.leaveState(q)
	}
	for group, c := range s.caches {
		for _, id := range slices.Backward(q.tables[group].Blocks) {
			c.release(id)
		}
	}
	q.tables = nil
	s.adapters.stop(q)
	s.slots = append(s.slots, q.slot)
}

func (s *Scheduler) isLong(q *Seq) bool {
	return s.config.LongAfter > 0 && q.length() > s.config.LongAfter
}

package sched

import (
	"container/list"

	"github.com/hotseat/hotseat/internal/layout"
)

// Seq is one sequence. Its owner sets the exported fields before Add, and only reads them afterwards.
type Seq struct {
	ID     int
	Tokens []int  // The prompt, then each recorded token. It only grows, so a slice of it stays true.
	Limit  int    // The length at which it ends. It must fit an empty cache.
	Score  bool   // Each token of the prompt but the first needs a score.
	Salt   string // Sequences share blocks only if they share this.

	// Adapter names one version of its LoRA adapter, or is empty. Sequences share blocks only if they share this too.
	Adapter string

	Priority int  // The lowest goes first.
	Certain  bool // No token can end it before Limit.
	Fresh    bool // Every position's output is needed, so it can't start from the prefix cache.

	state    state
	prompt   int // The prompt's length.
	pending  int // Tokens that planned steps sample, and that aren't recorded yet.
	scored   int // Scores planned so far. They survive preemption.
	cached   int // Tokens found in the cache when it first started.
	restarts int

	adapter *adapter // Nil if it has none.
	arrived int      // By the adapters' clock.

	// While it waits, these are its place in the queue.
	round  int
	queued *list.Element

	// While it runs, it has a slot, and a block table for each cache group. Steps in flight
	// hold slices of a table's blocks, so those are only appended to, cut from the front, or dropped. A draft's go once its step is over.
	slot      int
	tables    []layout.BlockTable
	borrowed  []int // For each group, the blocks that were in use by others when it started.
	computed  int   // Positions that planned steps put in the cache.
	published int   // Blocks offered to other sequences.
	private   bool  // The prefix cache has been reset since it started, so it offers no more.

	// These are for a recurrent model.
	own  int // Its state, while it runs.
	fork int // Where its prompt parts from the cached blocks, if it should take a snapshot there. Otherwise 0.
	kept int // The position of the latest snapshot that it took or started from, or 0.

	// These are for speculation.
	offered     int   // Guesses, for the next step.
	drafted     bool  // Its latest chunk has some.
	guessStates []int // The states of those that aren't accepted yet.

	long      bool     // It is past Config.LongAfter.
	lookahead int      // How many tokens after a block are part of its name.
	digests   []digest // Of its first blocks, under that rotation.
}

type state uint8

const (
	waiting state = iota
	running
	ended // It needs no more steps, though its last may still be in flight.
)

// Cached is how many tokens of the prompt were found in the prefix cache.
func (q *Seq) Cached() int { return q.cached }

// length counts the pending tokens too.
func (q *Seq) length() int { return len(q.Tokens) + q.pending }

// target is the number of positions to compute before the next token can be
// sampled. Nothing follows the last token, so its position never is computed.
func (q *Seq) target() int { return min(q.length(), q.Limit-1) }

// decoding reports whether a running sequence has only its latest token to compute.
func (q *Seq) decoding() bool { return q.computed >= q.prompt && q.target()-q.computed == 1 }

// unscored is the number of scores still to plan.
func (q *Seq) unscored() int {
	if !q.Score {
		return 0
	}
	return q.prompt - 1 - q.scored
}

// reusable is the number of leading positions that need not be computed if they
// are cached: those before the first whose logits are wanted.
func (q *Seq) reusable() int {
	if q.Fresh {
		return 0
	}
	if q.unscored() > 0 {
		return q.scored
	}
	return q.target() - 1
}

// digest names block i, whose tokens must all be known.
func (q *Seq) digest(i int) digest {
	for n := len(q.digests); n <= i; n++ {
		before := q.digestAt(n * layout.BlockSize)
		q.digests = append(q.digests, before.extend(q.Tokens[n*layout.BlockSize:][:layout.BlockSize+q.lookahead]))
	}
	return q.digests[i]
}

// canName reports whether all the tokens that digestAt needs are known.
func (q *Seq) canName(position int) bool {
	return max(position, position/layout.BlockSize*layout.BlockSize+q.lookahead) <= len(q.Tokens)
}

// digestAt names the tokens before a position. Inside a block it doesn't look ahead, since a reply's next turn is the
// one to go on from there, and its next token can't be known. One entry of an MTP head may then be off, which only drafts can tell.
func (q *Seq) digestAt(position int) digest {
	switch tail := position % layout.BlockSize; {
	case position == 0:
		return root(q.Salt, q.Adapter, q.long)
	case tail == 0:
		return q.digest(position/layout.BlockSize - 1)
	default:
		return q.digestAt(position - tail).extend(q.Tokens[position-tail : position])
	}
}

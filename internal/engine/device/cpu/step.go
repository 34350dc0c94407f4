package cpu

import (
	"fmt"
	"slices"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/plan"
)

// step is a batch on its way through the device. Its slices are reused.
type step struct {
	*device.Batch
	rows    []row   // One for each of Tokens.
	pieces  []piece // The same tokens, cut at the ends of blocks.
	masked  []int   // The outputs that are, in order.
	results []device.Result
	err     error

	firstRows []int // Where each of Seqs starts in Tokens.

	adapterRuns [layout.PerOutput + 1][]adapterRun // By extent.
}

// row is a token's place in its sequence.
type row struct {
	seq      *device.Seq
	position int
}

// piece is the new tokens of one sequence that go in one cache block.
type piece struct {
	row         // The first one's.
	first, size int
}

// count is how many rows an extent has in this step.
func (s *step) count(extent layout.Extent) int {
	if extent == layout.PerOutput {
		return len(s.Outputs)
	}
	return len(s.Tokens)
}

func (s *step) prepare(batch *device.Batch, vocab int, p *plan.Plan) error {
	if err := check(batch, vocab, p); err != nil {
		return err
	}
	s.lay(batch, p)
	return nil
}

// lay finds each token's place in a batch that is known to be sound.
func (s *step) lay(batch *device.Batch, p *plan.Plan) {
	s.Batch, s.rows, s.pieces, s.firstRows = batch, s.rows[:0], s.pieces[:0], s.firstRows[:0]
	for i := range batch.Seqs {
		seq := &batch.Seqs[i]
		s.firstRows = append(s.firstRows, len(s.rows))
		for position := seq.Start; position < seq.Start+seq.Len; position++ {
			if position == seq.Start || position%layout.BlockSize == 0 {
				s.pieces = append(s.pieces, piece{row: row{seq, position}, first: len(s.rows)})
			}
			s.pieces[len(s.pieces)-1].size++
			s.rows = append(s.rows, row{seq, position})
		}
	}
	if p.Slots.Count > 0 {
		s.findAdapterRuns()
	}
	s.masked = s.masked[:0]
	for i := range batch.Outputs {
		if batch.Outputs[i].Masked {
			s.masked = append(s.masked, i)
		}
	}
	s.results = slices.Grow(s.results[:0], len(batch.Outputs))[:len(batch.Outputs)]
}

// check refuses a batch that would lead the kernels outside their memory.
func check(b *device.Batch, vocab int, p *plan.Plan) (err error) {
	within := func(what string, n, low, high int) {
		if err == nil && (n < low || n > high) {
			err = fmt.Errorf("%s is %d, outside %d to %d", what, n, low, high)
		}
	}
	indexes := func(what string, ids []int, limit int) {
		for _, id := range ids {
			within(what, id, 0, limit-1)
		}
	}
	within("the number of tokens", len(b.Tokens), 0, p.MaxTokens)
	within("the number of outputs", len(b.Outputs), 0, p.MaxOutputs)
	within("the number of masks", b.Masked(), 0, p.MaxSeqs)
	for _, token := range b.Tokens {
		within("a token", token, device.Pending, vocab-1)
	}
	tokens := 0
	for i := range b.Seqs {
		seq := &b.Seqs[i]
		if err == nil && seq.Draft.Len != 0 {
			err = checkDraft(b, seq, tokens, p.MaxSeqs+p.MaxGuesses, p.States)
		}
		tokens += seq.Len
		within("a next token", seq.Next, 0, vocab-1)
		within("a slot", seq.Slot, 0, p.MaxSeqs-1)
		within("a sequence's end", seq.Start+seq.Len, seq.Start, p.MaxModelLen)
		within("a sequence's start", seq.Start, 0, p.MaxModelLen-1)
		within("the number of block tables", len(seq.Tables), len(p.Caches), len(p.Caches))
		for group, table := range seq.Tables[:min(len(seq.Tables), len(p.Caches))] {
			within("a table's first block", table.First, 0, layout.Oldest(seq.Start, p.Caches[group].Window)/layout.BlockSize)
			within("a sequence's end", seq.Start+seq.Len, 0, table.End()*layout.BlockSize)
			indexes("a block", table.Blocks, p.Caches[group].Blocks)
		}
		if adapter := seq.Adapter; adapter.Rank != 0 {
			within("an adapter's slot", adapter.Slot, 0, p.Slots.Count-1)
			within("an adapter's rank", adapter.Rank, layout.PaddedLoRARank(max(adapter.Rank, 1)), p.Slots.Rank)
		}
		if use := seq.State; p.States > 0 {
			within("the tokens before a snapshot", use.SnapshotAfter, 0, seq.Len)
			if within("a state to write", use.To, 0, p.States-1); seq.Start > 0 {
				within("a state to read", use.From, 0, p.States-1)
			}
			if use.SnapshotAfter > 0 {
				within("a snapshot", use.Snapshot, 0, p.States-1)
			}
		}
	}
	within("the sum of the sequences' lengths", tokens, len(b.Tokens), len(b.Tokens))
	for _, h := range b.Histories {
		within("a history's slot", h.Slot, 0, p.MaxSeqs-1)
		indexes("a token of a history", h.Prompt, vocab)
		indexes("a token of a history", h.Output, vocab)
	}
	for _, out := range b.Outputs {
		within("an output's row", out.Row, 0, len(b.Tokens)-1)
		within("the number of alternatives", out.Top, 0, device.MaxTop)
		if out.Score {
			within("a token to score", out.Target, 0, vocab-1)
			continue
		}
		within("an output's slot", out.Slot, 0, p.MaxSeqs+p.MaxGuesses-1)
		if out.Sampling.Penalized() {
			within("a penalized output's slot", out.Slot, 0, p.MaxSeqs-1)
		}
		for _, bias := range out.Sampling.Bias {
			within("a biased token", bias.Token, 0, vocab-1)
		}
	}
	return err
}

package device

import "github.com/hotseat/hotseat/internal/layout"

// Predictor is a rank's part of a head that drafts, such as arch.MTP. A device that has one runs
// short passes of it on both sides of a step's forward pass, and keeps one row of its output for each slot.
//
//  1. Before, if the batch has a DraftVocab, it makes the guesses: see Batch.GuessPass. Each is the likeliest token by
//     its sequence's kept row. The head then advances over the guess, with that row for a hidden state, and its output is kept.
//  2. After, the head advances over all of the step's rows, each with the token that follows it. That fills its layer
//     of the cache from the model's own hidden states. The output at each sequence's last sample that stands is kept.
//
// So a sequence can be drafted for once it has sampled in its slot, and no guess ever visits the host. The passes use no adapter.
type Predictor struct {
	// Advance runs the head from Hidden and the pass's tokens to Output. It is called as Submit's forward is.
	Advance func(Ops)

	// Both are Wide, of the plan's Widths.Predicted, and the same on every rank. Hidden has a row
	// for each token, and the forward pass leaves its own there. Output has one for each output.
	Hidden, Output Buffer

	// Head makes Logits of Output, for Tokens, which is the rank's share of the vocabulary.
	Head   Matrix
	Logits Buffer
	Tokens layout.Span
}

// Candidates is how many of the rank's tokens are among the vocabulary's first so many.
func (p *Predictor) Candidates(vocab int) int { return min(max(vocab-p.Tokens.Start, 0), p.Tokens.Len) }

// GuessPasses is how many passes make the batch's guesses.
func (b *Batch) GuessPasses() (passes int) {
	for i := 0; i < len(b.Seqs) && b.DraftVocab > 0; i++ {
		passes = max(passes, b.Seqs[i].Draft.Len)
	}
	return passes
}

// GuessPass fills the pass that makes guess n of each draft that has one. It has a Pending token in that
// guess's slot, and an output in the sequence's. The head pairs a token with the position before it.
func (b *Batch) GuessPass(n int, pass *Batch) {
	pass.Tokens, pass.Seqs, pass.Outputs = pass.Tokens[:0], pass.Seqs[:0], pass.Outputs[:0]
	for i := range b.Seqs {
		if seq := &b.Seqs[i]; n < seq.Draft.Len {
			pass.Outputs = append(pass.Outputs, Output{Row: len(pass.Tokens), Slot: seq.Slot})
			pass.Tokens = append(pass.Tokens, Pending)
			pass.Seqs = append(pass.Seqs, Seq{Slot: seq.Draft.Slot + n, Start: seq.Start + n, Len: 1, LongRotary: seq.LongRotary, Tables: seq.Tables})
		}
	}
}

// AppendFollowing appends the token that follows each of the batch's. Where an output samples that token, it means nothing.
func (b *Batch) AppendFollowing(following []int) []int {
	row := 0
	for i := range b.Seqs {
		if seq := &b.Seqs[i]; seq.Len > 0 {
			following = append(append(following, b.Tokens[row+1:row+seq.Len]...), seq.Next)
			row += seq.Len
		}
	}
	return following
}

// Continues reports whether output i is followed by that of a guess in the same draft.
func (b *Batch) Continues(i int) bool {
	return i+1 < len(b.Outputs) && !b.Outputs[i+1].Score && b.Outputs[i+1].Slot == b.Outputs[i].Slot
}

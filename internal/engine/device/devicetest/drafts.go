package devicetest

import (
	"fmt"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
)

// drafts tests what each operation that remembers anything does with guesses, and that the rejected ones leave no trace.
func (s suite) drafts(t *testing.T) {
	for _, c := range pendingShapes {
		c.guesses = maxGuesses
		t.Run(fmt.Sprint("Sample,ranks=", c.ranks), func(t *testing.T) { testAcceptance(s.newRig(t, c)) })
	}
	t.Run("Attend", func(t *testing.T) {
		s.newAttention(t, attentionCase{heads: 9, kvHeads: 3, dim: 64, rotated: 64, window: 21, ranks: 1, guesses: maxGuesses}, 512).drafts()
	})
	for _, c := range slices.Concat(deltaCases[1:2], sized(s, hostDeltaCases, largeDeltaCases[:1])) {
		c.guesses = maxGuesses
		t.Run(fmt.Sprint("Recur,dim=", c.keyDim), func(t *testing.T) { s.newRecurrence(t, c).drafts() })
	}
}

// addDraft is add for a sequence of which all but the first token are guesses.
func (r *rig) addDraft(batch *device.Batch, seq device.Seq) {
	seq.Draft.Len, seq.Draft.Slot = seq.Len-1, maxSeqs
	for i := range batch.Seqs {
		seq.Draft.Slot += batch.Seqs[i].Draft.Len
	}
	batch.Seqs = append(batch.Seqs, seq)
	for range seq.Len {
		batch.Outputs = append(batch.Outputs, device.Output{Row: len(batch.Tokens), Slot: seq.Slot, Sampling: greedy})
		batch.Tokens = append(batch.Tokens, r.random.IntN(r.model.Vocab))
	}
}

// drafts goes on from any place in each draft, beside decoded tokens and a prompt, and across blocks and the window.
func (a *attention) drafts() {
	seqs := []*sequence{{}, {slot: 1}, {slot: 2}, {slot: 3}}
	a.advance(seqs, 1, 13, 80, 30)
	for step := range 9 {
		lengths := []int{1 + a.random.IntN(6), 6, 1 + step%2*17, 1 + step%4/3*20}
		for _, seq := range seqs[:3] {
			seq.drafts = true
		}
		a.advance(seqs, lengths...)
		for i, seq := range seqs[:3] {
			kept := len(seq.past[0]) - a.random.IntN(lengths[i])
			seq.past = [2][][]float32{seq.past[0][:kept], seq.past[1][:kept]}
		}
	}
}

// drafts does the same with states. One sequence's first draft starts from a state that it leaves as it is.
func (r *recurrence) drafts() {
	seqs := r.newSequences(4)
	r.advance(seqs, 1, 2, 19, 5)
	for step := range 8 {
		chunks := []chunk{{of: seqs[3], length: 1 + step%4/3*20}}
		for i, length := range []int{1 + r.random.IntN(4), 7, 2} {
			seqs[i].outcomes = make([]recurrent, length)
			chunks = append(chunks, chunk{of: seqs[i], length: length, moves: step == 0 && i == 1})
		}
		r.run(chunks...)
		for _, seq := range seqs[:3] {
			outcomes, kept := seq.outcomes, (step+len(seq.outcomes)-1)%len(seq.outcomes)
			*seq = outcomes[kept]
			for _, dropped := range slices.Delete(outcomes, kept, kept+1) {
				r.free = append(r.free, dropped.state)
			}
		}
	}
	r.advance(seqs, 1, 1, 9, 1)
}

// addOutcomes adds a sequence with a draft to a batch, and gives each of its outcomes a state.
func (r *recurrence) addOutcomes(batch *device.Batch, seq device.Seq, outcomes []recurrent) {
	outcomes[0] = recurrent{state: seq.State.To, length: seq.Start + 1}
	for i := 1; i < seq.Len; i++ {
		outcomes[i] = recurrent{state: r.takeState(), length: seq.Start + 1 + i}
		seq.Draft.States = append(seq.Draft.States, outcomes[i].state)
	}
	r.addDraft(batch, seq)
}

// A guessed is a sequence whose next token is known: its last one's successor or, with
// penalties, the best of a few tokens whose biases and penalties are far beyond any logit.
type guessed struct {
	sampling  device.Sampling
	successor []int
	last      int
	counts    [4]int // Of the biased tokens, which are the lowest.
}

func (g *guessed) advance() {
	if g.last = g.successor[g.last]; !g.sampling.Penalized() {
		return
	}
	score := func(token int) float32 {
		return g.sampling.Bias[token].Value - g.sampling.Frequency*float32(g.counts[token])
	}
	g.last = 0
	for token := range g.counts {
		if score(token) > score(g.last) {
			g.last = token
		}
	}
	g.counts[g.last]++
}

func testAcceptance(r *rig) {
	successor := r.issueSuccessors()
	seqs, first := make([]guessed, 6), r.batch(slices.Repeat([]int{1}, 6)...)
	for slot := range seqs {
		g := &seqs[slot]
		if *g = (guessed{sampling: greedy, successor: successor, last: first.Tokens[slot]}); slot%2 == 1 {
			g.sampling.Frequency, first.Histories = 2500, append(first.Histories, device.History{Slot: slot})
			for token := range g.counts {
				g.sampling.Bias = append(g.sampling.Bias, device.Bias{Token: token, Value: 1e6 + 1000*float32(token)})
			}
		}
		first.Outputs[slot].Sampling = g.sampling
		g.advance()
	}
	r.step(first)

	for step := range 24 {
		batch, before := new(device.Batch), new(device.Batch)
		var want []int
		for _, slot := range r.random.Perm(len(seqs))[:[]int{1, 3, 6}[step%3]] {
			want = append(want, r.guess(batch, before, slot, &seqs[slot])...)
		}
		var masks []device.Mask
		if extra := (device.Seq{Slot: len(seqs), Len: 1 + step%8/4*9}); step%4 == 3 { // A masked token or prompt shares the step.
			r.add(batch, extra)
			batch.Outputs[len(want)].Masked, want, masks = true, append(want, step), append(masks, r.maskOf(step))
		}
		// Where there are pending guesses, the step that samples them is still in flight.
		if len(before.Seqs) > 0 {
			r.submit(before)
		}
		if r.submit(batch); len(before.Seqs) > 0 {
			r.collect(before)
		}
		r.applyMasks(masks)
		for i, result := range r.collect(batch) {
			if result.Token != want[i] {
				r.fail("Drafts", batch, "step %d, output %d: token %d, want %d", step, i, result.Token, want[i])
			}
		}
	}
}

// guess adds a sequence with a draft to a batch, takes it past the guesses that are right, and gives the tokens
// of its results. Some guesses are left for an earlier batch to sample.
func (r *rig) guess(batch, before *device.Batch, slot int, g *guessed) (want []int) {
	row, output := len(batch.Tokens), len(batch.Outputs)
	r.addDraft(batch, device.Seq{Slot: slot, Len: 1 + r.random.IntN(6)})
	seq, ahead, accepted := &batch.Seqs[len(batch.Seqs)-1], *g, true
	for i := range seq.Len {
		token := ahead.last
		if i > 0 && r.random.IntN(5) == 0 {
			token, accepted = max(token-1, 1-token), false // Later guesses are right for the true text, and are rejected all the same.
		}
		if r.random.IntN(3) == 0 {
			if i > 0 {
				r.add(before, device.Seq{Slot: maxSeqs - 1 - len(before.Seqs), Len: 1})
				out := &before.Outputs[len(before.Outputs)-1]
				out.Slot, out.Sampling.Bias = seq.SlotAt(i), []device.Bias{{Token: token, Value: 1e6}}
			}
			token = device.Pending
		}
		batch.Tokens[row+i], batch.Outputs[output+i].Sampling, batch.Outputs[output+i].Logprobs = token, g.sampling, slot%3 == 0
		if ahead.advance(); accepted {
			*g, want = ahead, append(want, ahead.last)
		} else {
			want = append(want, device.Rejected)
		}
	}
	return want
}

// issueSuccessors makes a whole program whose greedy token says what it was fed, and gives each token's successor.
// The head's row for a token's successor is that token's embedding, which is nearly orthogonal to all the others.
func (r *rig) issueSuccessors() []int {
	m := r.model
	embedding, head, successor := r.normal(m.Vocab, m.Hidden, 0, 1, r.dtype), newTensor(m.Vocab, m.Hidden), r.random.Perm(m.Vocab)
	for token, next := range successor {
		copy(head.row(next), embedding.row(token))
	}
	r.issueHead(r.issueEmbed(embedding), r.matrix(head, layout.Plain, r.vocabulary(), r.whole(m.Hidden)))
	r.ready()
	return successor
}

package devicetest

import (
	"fmt"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/plan"
)

// predictor tests Join, and the passes that a device makes of a device.Predictor.
func (s suite) predictor(t *testing.T) {
	for _, c := range []shape{{model: llama(256, 512, 301), ranks: 1}, {model: llama(250, 500, 301), ranks: 3}} { // The FFN's columns are the joined ones.
		c.guesses, c.adjust = maxGuesses, func(p *plan.Plan, _ layout.Rules) {
			for rank := range p.Ranks {
				p.Ranks[rank].Widths.Predicted = c.model.Hidden
			}
		}
		t.Run(fmt.Sprint("ranks=", c.ranks), func(t *testing.T) { newPrediction(s.newRig(t, c)).test() })
	}
}

// A prediction is the program of issueSuccessors, with a head that gives its token's embedding and a little of its
// hidden state. So each guess is right if the right token is a candidate, and the results show what the head was given.
type prediction struct {
	*rig
	successor      []int
	embedding, in  tensor
	joined, hidden *buffer
	last           [12]int // Each slot's latest token.
}

func newPrediction(r *rig) *prediction {
	m, all := r.model, r.whole(r.model.Hidden)
	p := &prediction{rig: r, successor: r.random.Perm(m.Vocab), embedding: r.normal(m.Vocab, m.Hidden, 0, 1, r.dtype), in: newTensor(m.Hidden, 2*m.Hidden)}
	head := newTensor(m.Vocab, m.Hidden)
	for token, next := range p.successor {
		copy(head.row(next), p.embedding.row(token))
	}
	for i := range m.Hidden {
		p.in.row(i)[i], p.in.row(i)[m.Hidden+i] = 1, 0.25
	}
	heads, table, in := r.matrix(head, layout.Plain, r.vocabulary(), all), r.matrix(p.embedding, layout.Plain, r.vocabulary(), all), r.matrix(p.in, layout.Plain, all, r.ffn())
	embedded, output := r.buffer(layout.PerToken, layout.Wide, all), r.buffer(layout.PerOutput, layout.Wide, all)
	p.hidden, p.joined = r.issueEmbed(p.embedding), r.buffer(layout.PerToken, layout.Narrow, r.ffn())
	r.issueHead(p.hidden, heads)
	for i, rank := range r.ranks {
		hidden, joined := p.hidden.on[i], p.joined.on[i]
		advance := func(ops device.Ops) {
			ops.Embed(embedded.on[i], table.on(i), r.shares[i], 1)
			ops.Join(joined, embedded.on[i], hidden, r.plan.Shard(i).Values(r.ffnAxis()))
			ops.Accumulate(hidden, joined, in.on(i), nil, device.Addition{Replace: true})
			ops.Select(output.on[i], hidden)
		}
		rank.Predict(device.Predictor{Advance: advance, Hidden: hidden, Output: output.on[i], Head: heads.on(i), Logits: r.logits.on[i], Tokens: r.shares[i]})
	}
	r.ready()
	return p
}

func (p *prediction) test() {
	first := p.batch(slices.Repeat([]int{2}, len(p.last))...)
	for slot, result := range p.step(first) {
		p.last[slot] = result.Token
	}
	for step := range 18 {
		batch := &device.Batch{DraftVocab: []int{p.model.Vocab, 250, 100}[step/3%3]} // The last leaves two of three ranks no candidate.
		var want, fed, following []int                                               // Where a row follows a wrong guess, each has Rejected.
		for _, slot := range p.random.Perm(len(p.last))[:[]int{1, 3, 10}[step%3]] {
			p.addDraft(batch, device.Seq{Slot: slot, Start: 2, Len: 1 + p.random.IntN(4)})
			for i, stands := 0, true; i < batch.Seqs[len(batch.Seqs)-1].Len; i++ {
				batch.Tokens[len(fed)], stands = device.Pending, stands && (i == 0 || p.last[slot] < batch.DraftVocab)
				if fed, want = append(fed, device.Rejected), append(want, device.Rejected); stands {
					fed[len(fed)-1], p.last[slot] = p.last[slot], p.successor[p.last[slot]]
					want[len(want)-1] = p.last[slot]
				}
			}
		}
		following = slices.Clone(want)
		var masks []device.Mask
		if step%2 == 1 { // The step also has a masked token, or a chunk that doesn't end its prompt.
			p.add(batch, device.Seq{Slot: len(p.last), Len: 1 + step%4/2*6, Next: step})
			chunk := batch.Tokens[len(fed):]
			if fed, following = append(fed, chunk...), append(append(following, chunk[1:]...), step); len(chunk) > 1 {
				batch.Outputs = batch.Outputs[:len(want)]
			} else {
				batch.Outputs[len(want)].Masked, want, masks = true, append(want, step), append(masks, p.maskOf(step))
			}
		}
		for i, result := range p.step(batch, masks...) {
			if result.Token != want[i] {
				p.fail("Predictor", batch, "step %d, output %d: token %d, want %d", step, i, result.Token, want[i])
			}
		}
		p.checkJoined(batch, fed, following)
	}
	p.testForced()
}

// checkJoined wants the last pass to have paired each row's hidden state with the token that follows it.
func (p *prediction) checkJoined(batch *device.Batch, fed, following []int) {
	want := notNumbers(len(fed), 2*p.model.Hidden)
	for i, token := range fed {
		if token != device.Rejected {
			copy(want.row(i), slices.Concat(p.embedding.row(following[i]), p.embedding.row(token)))
		}
	}
	p.check("Join", batch, p.joined, want, 0)
}

// testForced has right guesses rejected, and wrong ones accepted.
func (p *prediction) testForced() {
	for step := range 6 {
		batch, forced := &device.Batch{DraftVocab: []int{p.model.Vocab, 1}[step%2]}, 1+step/2
		p.addDraft(batch, device.Seq{Start: 2, Len: 4, Draft: device.Draft{Forced: forced}})
		batch.Tokens = slices.Repeat([]int{device.Pending}, 4)
		for i, result := range p.step(batch) {
			if stands := result.Token != device.Rejected; stands != (i < forced) {
				p.fail("Forced", batch, "output %d has the token %d, where %d should stand", i, result.Token, forced)
			}
		}
	}
}

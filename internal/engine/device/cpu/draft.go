package cpu

import (
	"errors"
	"slices"

	"github.com/hotseat/hotseat/internal/engine/device"
)

// verify answers output i. If that is the first of a draft's, it goes on through the others for as long as
// the guesses hold. Taking them in turn keeps the history right, and spares sampling those that are rejected.
func (g *group) verify(w *worker, i int) {
	first := g.step.Outputs[i].Row
	seq := g.step.rows[first].seq
	if seq.Draft.Len > 0 && g.step.rows[first].position > seq.Start {
		return
	}
	g.answer(w, i)
	for n := 1; n <= seq.Draft.Len; n++ {
		if seq.Draft.Accepts(n-1, g.step.results[i+n-1].Token == g.token(first+n)) {
			g.answer(w, i+n)
		} else {
			g.step.results[i+n].Token = device.Rejected
		}
	}
}

// token gives the token in one of the step's rows.
func (g *group) token(row int) int {
	if token := g.step.Tokens[row]; token != device.Pending {
		return token
	}
	at := g.step.rows[row]
	return g.slots.last[at.seq.SlotAt(at.position-at.seq.Start)]
}

// checkDraft is the part of check for a sequence with a draft, whose tokens start at a row.
func checkDraft(b *device.Batch, seq *device.Seq, row, slots, states int) error {
	d := &seq.Draft
	first := slices.IndexFunc(b.Outputs, func(out device.Output) bool { return out.Row == row })
	fits := seq.Len == 1+d.Len && d.Slot >= 0 && d.Slot+d.Len <= slots && first >= 0 && first+seq.Len <= len(b.Outputs)
	for i := 0; fits && i < seq.Len; i++ {
		fits = b.Outputs[first+i].Row == row+i
	}
	if states > 0 {
		fits = fits && len(d.States) == d.Len && !slices.ContainsFunc(d.States, func(state int) bool { return state < 0 || state >= states })
	}
	if !fits {
		return errors.New("a draft needs one sure token, an output for each token, and slots and states that the plan has")
	}
	return nil
}

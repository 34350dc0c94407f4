package cuda

import (
	"slices"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// To attention and to the sampling kernels, each token of a draft is a sequence that decodes. So a step with
// drafts replays the same graphs as any other. Each guess samples for its own slot, all at once.
// One kernel before the step readies those slots, and one after it gives each sequence what was accepted.

// draftKernels is those two.
type draftKernels struct{ open, accept *nvidia.Kernel }

func (k *draftKernels) modules(variant) []module {
	return []module{{"drafts.cu", 0, named{"openDrafts": &k.open, "acceptDrafts": &k.accept}}}
}

// stepGuess is drafts.cu's Guess. The card fills in its token.
type stepGuess struct{ output, owner, place, _, forced int32 }

// drafting is a step's drafts as the kernels take them. It reuses its memory from step to step.
type drafting struct {
	guesses []stepGuess
	at      nvidia.Address // Where the guesses are on the card.
	seqs    []device.Seq
}

// encode lists the guesses, and gives their outputs their own slots. It returns the sequences as attention sees them.
func (d *drafting) encode(batch *device.Batch, outputs []stepOutput) []device.Seq {
	d.guesses, d.seqs = d.guesses[:0], d.seqs[:0]
	if !slices.ContainsFunc(batch.Seqs, func(seq device.Seq) bool { return seq.Draft.Len > 0 }) {
		return batch.Seqs
	}
	row := 0
	for i := range batch.Seqs {
		seq := &batch.Seqs[i]
		part := *seq
		part.Len, part.Draft = seq.Len-seq.Draft.Len, device.Draft{}
		d.seqs, row = append(d.seqs, part), row+part.Len
		for place := range seq.Draft.Len {
			output := slices.IndexFunc(outputs, func(o stepOutput) bool { return int(o.row) == row })
			outputs[output].slot = int32(seq.Draft.Slot + place)
			d.guesses = append(d.guesses, stepGuess{output: int32(output), owner: int32(seq.Slot), place: int32(place), forced: int32(seq.Draft.Forced)})
			part.Start++
			d.seqs, row = append(d.seqs, part), row+1
		}
	}
	return d.seqs
}

func (c *card) openDrafts() {
	if n := len(c.encoder.drafting.guesses); n > 0 {
		c.launchOnGuesses(c.drafts.open, nvidia.Grid{X: n, Threads: sampleThreads})
	}
}

func (c *card) acceptDrafts() {
	if n := len(c.encoder.drafting.guesses); n > 0 {
		c.launchOnGuesses(c.drafts.accept, nvidia.Grid{X: ceilDiv(n, warp), Threads: warp})
	}
}

func (c *card) launchOnGuesses(k *nvidia.Kernel, grid nvidia.Grid) {
	d := &c.encoder.drafting
	c.stream.Overlap = false // What comes before is a copy or a graph, which can't release it early.
	c.launch(k, grid, d.at, len(d.guesses), c.scratch[layout.Histories].At, layout.Padded(c.vocab()), c.scratch[layout.LastTokens].At)
}

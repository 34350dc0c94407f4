package cuda

import (
	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// Each pass of a device.Predictor is queued as a small step of its own, with a graph of its own. So a draft of any
// length needs only a few graphs, and the model's are launched while the guesses are made. The pass that follows a
// step comes after that step's event, and keeps the card busy while the host collects the results and plans the next.

// predictorKernels is those of predictor.cu.
type predictorKernels struct{ join, follow, keep, recall, nominate, elect *nvidia.Kernel }

func (k *predictorKernels) modules(variant) []module {
	return []module{{"predictor.cu", 0, named{
		"join": &k.join, "follow": &k.follow, "keep": &k.keep, "recall": &k.recall, "nominate": &k.nominate, "elect": &k.elect,
	}}}
}

// A pass says what the predictor does with a batch. With the zero value, the model runs instead.
type pass struct {
	vocab    int // If not 0, it guesses among so many tokens.
	advances bool
}

// sequel is predictor.cu's Sequel.
type sequel struct{ token, output, slot, continues int32 }

// following is the tokens after a step's, as the kernels take them. It reuses its memory from step to step.
type following struct {
	tokens  []int
	sequels []sequel
	at      nvidia.Address // Where those are on the card.
}

func (f *following) encode(batch *device.Batch) {
	f.tokens, f.sequels = batch.AppendFollowing(f.tokens[:0]), f.sequels[:0]
	for _, token := range f.tokens {
		f.sequels = append(f.sequels, sequel{token: int32(token), output: -1})
	}
	for i := range batch.Outputs {
		if out := &batch.Outputs[i]; !out.Score {
			f.sequels[out.Row] = sequel{output: int32(i), slot: int32(out.Slot), continues: flag(batch.Continues(i))}
		}
	}
}

func (r *rank) Predict(p device.Predictor) {
	r.predictor, r.card.predicting = &p, kernelsOf[predictorKernels](r.card, r.card.variant)
}

// enqueueGuesses queues the passes that come before a step.
func (c *card) enqueueGuesses(s *step) {
	for n, passes := 0, s.batch.GuessPasses(); n < passes && c.predicting != nil; n++ {
		s.batch.GuessPass(n, &c.guessPass)
		if c.copyInput(s, &c.guessPass, pass{vocab: s.batch.DraftVocab, advances: n+1 < passes}) {
			c.run(s)
		}
	}
}

// enqueueFollowing queues the pass that comes after a step has sampled. It reuses the step's input.
func (c *card) enqueueFollowing(s *step) {
	if c.predicting == nil {
		return
	}
	c.shape.pass, c.shape.lora = pass{advances: true}, [2]loraShape{}
	if c.prepare(s); c.stream.Err() == nil {
		c.stream.Overlap = false
		c.launch(c.predicting.follow, nvidia.Grid{X: ceilDiv(len(c.encoder.tokens), warp), Threads: warp}, c.encoder.following.at)
		c.run(s)
	}
}

// predict issues one of the rank's passes.
func (o *ops) predict(what pass) {
	c, p := o.card, o.predictor
	output := p.Output.(*buffer)
	bytes := rules.BufferBytes(c.group.config.Plan.MaxSeqs, output.cols, layout.Wide)
	kept, grid := c.scratchFor(layout.Predictions, len(c.ranks)*bytes).Plus(o.onCard*bytes), rowCopyGrid(o.rows(output), output.stride)
	if what.vocab > 0 {
		c.launch(c.predicting.recall, grid, kept, p.Hidden.(*buffer).at, output.at, output.stride)
		o.guess(p.Candidates(what.vocab))
	}
	if what.advances {
		o.launchAngles()
		p.Advance(o)
		o.flushSum()
		c.launch(c.predicting.keep, grid, kept, output.at, output.stride)
	}
}

// guess makes each row's token the likeliest of all the ranks' candidates, of which this one has so many.
func (o *ops) guess(candidates int) {
	c, p := o.card, o.predictor
	head, logits := *p.Head.(*matrix), *p.Logits.(*buffer)
	if head.kernels == nil { // A tiled matrix's planes can't be cut short.
		head.rows, logits.stride = layout.Padded(candidates), layout.Padded(candidates)
	}
	if candidates > 0 {
		o.Project(&logits, p.Output, device.Projection{Weight: &head})
	}
	rows, ranks := o.rows(&logits), len(c.group.config.Plan.Ranks)
	pairs := roundUp(ranks, 4) // Sums take eight values at a time.
	nominees := o.shareTerms(buffer{extent: logits.extent, capacity: logits.capacity, stride: 2 * pairs, dtype: dtype.Float32}, func(term *buffer) {
		c.launch(c.predicting.nominate, nvidia.Grid{X: rows, Threads: sampleThreads},
			term.at, pairs, c.group.config.Local.Start+o.index, logits.at, logits.stride, p.Tokens.Start, candidates)
	})
	if o.onCard == 0 { // A card's ranks share their slots.
		c.launch(c.predicting.elect, nvidia.Grid{X: ceilDiv(rows, warp), Threads: warp},
			nominees.at, nominees.count, nominees.stride/2, pairs, ranks, c.scratch[layout.LastTokens].At)
	}
}

func (o *ops) Join(out, left, right device.Buffer, cols layout.Span) {
	o.flushSum()
	to, first := out.(*buffer), left.(*buffer)
	o.card.launch(o.card.predicting.join, rowCopyGrid(o.rows(to), cols.Len),
		to.at, to.stride, first.at, right.(*buffer).at, first.stride, first.cols, cols.Start, cols.Len)
}

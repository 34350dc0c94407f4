package cpu

import (
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
	"github.com/hotseat/hotseat/internal/layout"
)

// predictor is a rank's device.Predictor.
type predictor struct {
	device.Predictor
	head *linear // Its outputs are cut down to each step's candidates.
}

// passes is what the leader needs to run the ranks' predictors.
type passes struct {
	guess, advance layout.Span // Their phases, which follow the forward pass's.
	pass           step
	batch          device.Batch // The pass's.
}

func (r *rank) Predict(p device.Predictor) { r.predictor = &predictor{Predictor: p} }

func (r *rank) Join(out, left, right device.Buffer, cols layout.Span) {
	dst, first, second := out.(*buffer), left.(*buffer), right.(*buffer)
	r.require(dst.cols == cols.Len && cols.Start+cols.Len <= first.cols+second.cols, "Join: columns %v of %d and %d, for %d", cols, first.cols, second.cols, dst.cols)
	r.record(r.eachRow(dst.extent, func(_ *worker, i int) {
		n := copy(dst.row(i), first.row(i)[min(cols.Start, first.cols):])
		copy(dst.row(i)[n:], second.row(i)[max(cols.Start-first.cols, 0):])
	}))
}

// recordPasses adds the predictor's two programs to the rank's.
func (r *rank) recordPasses() {
	hidden, output := r.predictor.Hidden.(*buffer), r.predictor.Output.(*buffer)
	kept := &buffer{cols: output.cols, stride: output.stride, data: kernel.View[float32](r.scratch[layout.Predictions])}
	r.require(r.plan.MaxSeqs*kept.stride <= len(kept.data), "a predictor of %d columns, more than the plan's widths", kept.cols)

	r.guess.Start = len(r.program)
	r.record(r.eachRow(layout.PerOutput, func(_ *worker, i int) {
		row := kept.row(r.step.Outputs[i].Slot)
		copy(hidden.row(i), row)
		copy(output.row(i), row)
	}))
	r.recordGuess(output)

	r.guess.Len, r.advance.Start = len(r.program)-r.guess.Start, len(r.program)
	r.recordAngles()
	r.predictor.Advance(r)
	r.record(r.eachRow(layout.PerOutput, func(_ *worker, i int) { copy(kept.row(r.step.Outputs[i].Slot), output.row(i)) }))
	r.advance.Len = len(r.program) - r.advance.Start
}

// recordGuess has each rank nominate its likeliest candidate, as a logit and an id, and makes the best of those each row's token.
func (r *rank) recordGuess(output *buffer) {
	p, logits := r.predictor, r.predictor.Logits.(*buffer)
	p.head = r.project(logits, output, device.Projection{Weight: p.Head})
	r.record(r.eachRow(layout.PerOutput, func(_ *worker, i int) {
		var room [1]device.Candidate
		r.partial[2*i], r.partial[2*i+1] = minusInfinity, 0
		for _, best := range likeliest(r.kernels, room[:0], logits.row(i)[:p.head.outputs], 1) {
			r.partial[2*i], r.partial[2*i+1] = best.Logprob, float32(p.Tokens.Start+best.Token)
		}
	}))
	elect := r.eachRow(layout.PerOutput, func(_ *worker, i int) {
		best := r.parts[0]
		for _, part := range r.parts[1:] {
			if part[2*i] > best[2*i] {
				best = part
			}
		}
		r.slots.last[r.step.Seqs[i].Slot] = int(best[2*i+1])
	})
	elect.share = func() []float32 { return r.partial[:2*len(r.step.Outputs)] }
	r.record(r.firstRankOnly(elect))
}

// predictAround runs a step's forward pass between the predictor's passes.
func (g *group) predictAround(s *step, run func(*step, layout.Span) error) error {
	for _, r := range g.ranks {
		r.predictor.head.outputs = r.predictor.Candidates(s.DraftVocab)
	}
	for n, passes := 0, s.GuessPasses(); n < passes; n++ {
		phases := g.guess
		if n+1 < passes {
			phases.Len += g.advance.Len
		}
		s.GuessPass(n, &g.batch)
		g.pass.lay(&g.batch, &g.plan)
		if err := run(&g.pass, phases); err != nil {
			return err
		}
	}
	if err := run(s, layout.Span{Len: g.guess.Start}); err != nil {
		return err
	}
	g.follow(s)
	return run(&g.pass, g.advance)
}

// follow makes the pass over a step that has sampled. Its outputs are the rows to keep.
func (g *group) follow(s *step) {
	b := &g.batch
	b.Tokens, b.Seqs, b.Outputs = s.AppendFollowing(b.Tokens[:0]), append(b.Seqs[:0], s.Seqs...), b.Outputs[:0]
	for i := range b.Seqs {
		b.Seqs[i].Adapter = device.Adapter{}
	}
	for i := range s.Outputs {
		out, token := &s.Outputs[i], s.results[i].Token
		if out.Score {
			continue
		}
		b.Tokens[out.Row] = max(token, 0)
		if token != device.Rejected && (!s.Continues(i) || s.results[i+1].Token == device.Rejected) {
			b.Outputs = append(b.Outputs, device.Output{Row: out.Row, Slot: out.Slot})
		}
	}
	g.pass.lay(b, &g.plan)
}

package engine

import (
	"context"
	"math/bits"
	"time"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/sched"
	"github.com/hotseat/hotseat/internal/layout"
)

// The loop keeps the device one step ahead of the host: it submits step n+1,
// and only then collects step n. All of the host's work is thus done while the
// device runs. The price is that a stop token or a cancellation is seen a step
// late, so one more token is computed, and dropped.
//
// A mask depends on the token before it. So a step with masked outputs is submitted
// all the same, and gets its masks after step n is collected, while its forward pass runs.
//
// What follows a draft depends on how much of it is accepted. So a step with guesses is submitted
// ahead like any other, but is collected before the next is planned.
//
// One goroutine owns the loop.
type loop struct {
	ranks      *ranks
	scheduler  *sched.Scheduler
	masker     masker
	sizer      sizer
	speculator speculator
	loads      adapterLoads
	inbox      *inbox
	states     map[int]*requestState // By id: those that aren't over.
	totals     Stats
	news       []news
}

// A step is a batch, and whom its results are for. The loop refills the same two in turn.
type step struct {
	batch  device.Batch
	owners []*requestState     // One for each output.
	tables []layout.BlockTable // The batch's own copies, since the scheduler changes its tables while this step runs.

	guesses int // If it has any, the next step can't be planned without its results.
}

// news is what a step gave a request: a token, unless it wanted a vector or only scores.
type news struct {
	state  *requestState
	token  device.Result
	vector []float32
	finish Finish
}

// run steps until the ranks fail or ctx ends.
func (l *loop) run(ctx context.Context) error {
	next, flying := new(step), new(step)
	for ctx.Err() == nil {
		l.readInbox()
		l.endLoads()
		if err := l.plan(next, flying.empty()); err != nil {
			return err
		}
		l.startLoads(ctx, flying)
		l.postStats()
		l.postDemand()
		if next.empty() && flying.empty() {
			select {
			case <-l.inbox.wake:
			case <-ctx.Done():
			}
			continue
		}
		if !next.empty() {
			if err := l.ranks.submit(&next.batch); err != nil {
				return err
			}
		}
		if !flying.empty() {
			if err := l.collect(ctx, flying); err != nil {
				return err
			}
		}
		if next.batch.Masked() > 0 {
			if err := l.applyMasks(next); err != nil {
				return err
			}
		}
		if next.guesses > 0 {
			if err := l.collect(ctx, next); err != nil {
				return err
			}
			l.fill(next, nil)
		}
		next, flying = flying, next
	}
	return context.Cause(ctx)
}

// collect waits for the oldest step in flight, and gives its results to its requests.
func (l *loop) collect(ctx context.Context, s *step) error {
	results, err := l.ranks.collect(ctx)
	if err != nil {
		return err
	}
	l.record(s, results)
	l.postStats() // First, so that whoever has seen a request end finds it counted.
	l.deliver()
	return nil
}

// plan fills the next step. The cache is resized only while the devices
// are idle, so an order to do that leaves the step empty until they are.
func (l *loop) plan(next *step, idle bool) error {
	if l.sizer.orders = append(l.sizer.orders, l.inbox.takeResizes()...); len(l.sizer.orders) > 0 && !idle {
		l.fill(next, nil)
		return nil
	}
	if err := l.resize(); err != nil {
		return err
	}
	unknown := 1
	if idle {
		unknown = 0
	}
	l.speculator.offer(l.scheduler, unknown)
	l.fill(next, l.scheduler.Plan())
	l.speculator.watch(next)
	return nil
}

func (s *step) empty() bool { return len(s.batch.Seqs) == 0 }

func (l *loop) readInbox() {
	added, canceled, reset := l.inbox.take()
	if reset {
		l.scheduler.ResetPrefixCache()
	}
	for _, together := range added {
		var seqs []*sched.Seq
		for _, state := range together {
			if state.needsSteps() {
				l.states[state.seq.ID], seqs = state, append(seqs, &state.seq)
			} else {
				state.stream.push(Length)
				l.inbox.forget(state.seq.ID)
			}
		}
		l.scheduler.Add(seqs...)
	}
	for _, id := range canceled {
		if state := l.states[id]; state != nil {
			l.end(state)
			l.inbox.forget(id)
		}
	}
}

// fill makes a step of the scheduler's chunks.
func (l *loop) fill(s *step, chunks []sched.Chunk) {
	clear(s.owners)
	s.owners, s.tables, s.guesses = s.owners[:0], s.tables[:0], 0
	b := &s.batch
	b.Tokens, b.Seqs, b.Outputs, b.Histories = b.Tokens[:0], b.Seqs[:0], b.Outputs[:0], b.Histories[:0]
	b.TokenTypes, b.DraftVocab = b.TokenTypes[:0], 0
	for i := range chunks {
		c := &chunks[i]
		state, known, end := l.states[c.Seq.ID], c.Seq.Tokens, c.Start+c.Len
		toRow := len(b.Tokens) - c.Start

		s.tables = append(s.tables, c.Tables...)
		b.Seqs = append(b.Seqs, device.Seq{
			Slot: c.Slot, Start: c.Start, Len: c.Len, LongRotary: c.Long, Tables: s.tables[len(s.tables)-len(c.Tables):], State: c.State,
			Adapter: state.adapterOnDevice(),
		})
		if end < len(known) {
			b.Seqs[len(b.Seqs)-1].Next = known[end]
		}
		if state.tokenTypes != nil {
			b.TokenTypes = append(padTypes(b.TokenTypes, len(b.Tokens)), state.tokenTypes[c.Start:end]...)
		}
		if c.Start == len(known) {
			b.Tokens = append(b.Tokens, device.Pending)
		} else {
			b.Tokens = append(b.Tokens, known[c.Start:end]...)
		}
		if state.started.IsZero() {
			state.started = time.Now()
		}
		if c.First && state.sample.Sampling.Penalized() {
			b.Histories = append(b.Histories, device.History{Slot: c.Slot, Prompt: known[:state.prompt], Output: known[state.prompt:]})
		}
		for position := c.Scores.Start; position < c.Scores.Start+c.Scores.Len; position++ {
			b.Outputs, s.owners = append(b.Outputs, state.scoreAt(position+1, position+toRow)), append(s.owners, state)
		}
		if c.Sample && state.pooling != "" {
			b.Outputs, s.owners = append(b.Outputs, state.poolAt(end-1+toRow, c.Slot)), append(s.owners, state)
		} else if c.Sample {
			b.Outputs, s.owners = append(b.Outputs, state.sampleAt(end, end-1+toRow, c.Slot)), append(s.owners, state)
		}
		if c.Guesses > 0 {
			l.speculator.addDraft(s, c, state)
		}
	}
	if len(b.TokenTypes) > 0 {
		b.TokenTypes = padTypes(b.TokenTypes, len(b.Tokens))
	}
}

// record gives a step's results to its requests, and notes the news for their streams.
func (l *loop) record(s *step, results []device.Result) {
	l.totals.Steps++
	l.totals.StepTokens += int64(len(s.batch.Tokens))
	l.totals.StepSizes[bits.Len32(uint32(len(s.batch.Tokens)-1))]++
	if s.guesses > 0 {
		l.totals.Drafting.count(&s.batch, results)
	}
	for i, state := range s.owners {
		if state.over || results[i].Token == device.Rejected {
			continue
		}
		result := results[i]
		if state.pooling != "" {
			l.recordVector(state, result.Vector)
			continue
		}
		result.Top, result.Vector = append([]device.Candidate(nil), result.Top...), nil // The device will reuse its own.
		n := news{state: state, finish: Length}
		if s.batch.Outputs[i].Score {
			if state.scores = append(state.scores, result); len(state.scores) < state.seq.Limit-1 {
				continue // More scores or a token are to come.
			}
		} else {
			l.scheduler.Record(&state.seq, result.Token)
			l.totals.GeneratedTokens++
			n.token, n.finish = result, state.finish()
		}
		if len(state.seq.Tokens) <= state.prompt+1 {
			l.totals.PromptTokens += int64(state.prompt)
			state.stream.begin(state.started, state.seq.Cached(), state.scores)
			state.scores = nil
		}
		if n.finish != Unfinished {
			if state.sample.Masked {
				if err := state.constrain(nil); err != nil {
					l.fail(state, err)
					continue
				}
			}
			l.end(state)
		}
		l.news = append(l.news, n)
	}
}

// applyMasks lets a step sample, and ends the requests whose constraints have failed.
func (l *loop) applyMasks(s *step) error {
	if err := l.ranks.applyMasks(func(room []uint32) []uint32 { return l.masker.compute(s, room) }); err != nil {
		return err
	}
	for _, row := range l.masker.rows {
		if row.err != nil {
			l.fail(row.state, row.err)
		}
	}
	return nil
}

// fail ends one request with an error.
func (l *loop) fail(state *requestState, err error) {
	l.end(state)
	l.postStats()
	state.stream.fail(err)
	l.inbox.forget(state.seq.ID)
}

func (l *loop) deliver() {
	for _, n := range l.news {
		if n.finish == Pooled {
			n.state.stream.pushVector(n.vector)
		} else if n.state.seq.Limit > n.state.prompt {
			n.state.stream.push(n.finish, n.token)
		} else {
			n.state.stream.push(n.finish)
		}
		if n.finish != Unfinished {
			l.inbox.forget(n.state.seq.ID)
		}
	}
	clear(l.news)
	l.news = l.news[:0]
}

func (l *loop) end(state *requestState) {
	state.over = true
	l.scheduler.End(&state.seq)
	delete(l.states, state.seq.ID)
}

func (l *loop) postStats() {
	l.totals.Stats = l.scheduler.Stats()
	l.inbox.post(l.totals)
}

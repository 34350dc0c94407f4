package sched

import "github.com/hotseat/hotseat/internal/layout"

// A decoding sequence's chunk may go on with a draft: guesses at the tokens after it. A draft takes only what
// the rest of the step has left over, so it never delays or preempts a sequence. Its positions
// count as computed only as Record accepts them, so nothing is ever published or slid past a wrong guess.
//
// Where a sequence goes on after a draft isn't known before the step has run. So a step
// with guesses is the one kind that must be recorded before the next call of Plan or Resize.

// Offer asks the next Plan to give a sequence up to so many guesses, if it decodes in that step.
func (s *Scheduler) Offer(q *Seq, guesses int) {
	q.offered, s.offers = guesses, append(s.offers, q)
}

// addDrafts gives the step's chunks the guesses that have been offered and that fit, and ends all offers.
func (s *Scheduler) addDrafts() {
	if len(s.offers) == 0 {
		return
	}
	left := min(s.config.MaxGuesses, s.tokens, s.outputs)
	for i := range s.step {
		c := &s.step[i]
		if c.Seq.offered > 0 && c.Len == 1 && c.Sample && c.State.SnapshotAfter == 0 {
			c.Guesses = s.roomForGuesses(c.Seq, min(c.Seq.offered, left))
			c.GuessStates = s.takeDraft(c.Seq, c.Guesses)
			left -= c.Guesses
		}
	}
	for _, q := range s.offers {
		q.offered = 0
	}
	clear(s.offers)
	s.offers = s.offers[:0]
}

// roomForGuesses gives how many of so many guesses can follow a sequence's computed positions.
func (s *Scheduler) roomForGuesses(q *Seq, guesses int) int {
	end := min(q.computed+guesses, q.Limit-1)
	if s.config.LongAfter > 0 && !q.long {
		end = min(end, s.config.LongAfter)
	}
	for group, c := range s.caches {
		end = min(end, (q.tables[group].End()+c.free)*layout.BlockSize)
	}
	if s.states != nil {
		end = min(end, q.computed+s.states.free)
	}
	return end - q.computed
}

// takeDraft gives a sequence the blocks for so many guesses and, if the model is recurrent, a state for each.
func (s *Scheduler) takeDraft(q *Seq, guesses int) (states []int) {
	q.drafted = guesses > 0
	s.growTables(q, q.computed+guesses)
	for i := 0; i < guesses && s.states != nil; i++ {
		q.guessStates = append(q.guessStates, s.states.take())
	}
	return q.guessStates
}

// acceptGuess moves a sequence past its next guess, which has proved to be its latest token.
func (s *Scheduler) acceptGuess(q *Seq) {
	if q.computed++; s.states != nil {
		s.states.release(q.own)
		q.own, q.guessStates = q.guessStates[0], q.guessStates[1:]
	}
}

// dropDraft frees the blocks and states of a sequence's guesses that weren't accepted.
func (s *Scheduler) dropDraft(q *Seq) {
	if !q.drafted {
		return
	}
	for _, state := range q.guessStates {
		s.states.release(state)
	}
	q.drafted, q.guessStates = false, nil
	for group, c := range s.caches {
		for table := &q.tables[group]; table.End() > layout.BlocksFor(q.computed); {
			last := len(table.Blocks) - 1
			c.release(table.Blocks[last])
			table.Blocks = table.Blocks[:last]
		}
	}
}

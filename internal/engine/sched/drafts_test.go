package sched

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/hotseat/hotseat/internal/layout"
)

// offerAtRandom offers drafts to any running sequence, whether or not it decodes.
func (s *simulation) offerAtRandom() {
	for _, q := range s.running {
		if s.guesser != nil && s.guesser.IntN(3) == 0 {
			s.Offer(q, 1+s.guesser.IntN(20))
		}
	}
}

// verify computes a chunk's guesses, of which the first few are right, and gives the samples after those.
// A wrong one leaves a key and a state that no true text has.
func (s *simulation) verify(c Chunk, last uint64) (samples []sample) {
	right := s.guesser.IntN(c.Guesses + 1)
	for i := range c.Guesses {
		guess, position := int(last%64), c.Start+1+i
		if i >= right || !c.Long && position == s.config.LongAfter {
			guess = 64
		}
		last = key(last, guess)
		for group, table := range c.Tables {
			s.kv[group][table.Block(position)][position%layout.BlockSize] = last
		}
		if s.states != nil {
			s.held[c.GuessStates[i]] = last
		}
		if i < right {
			s.latest[c.Slot], s.accepted = int(last%64), s.accepted+1
			samples = append(samples, sample{c.Seq, s.latest[c.Slot]})
		}
	}
	return samples
}

func TestRandomWorkloadsWithDrafts(t *testing.T) {
	accepted, preemptions := 0, int64(0)
	for seed := range uint64(200) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 2))
			s := runRandomWorkload(t, r, seed%2 == 1, 1+int(seed/160)*2, seed%8 < 2, func(s *simulation) {
				s.guesser, s.config.MaxGuesses = r, 1+r.IntN(24)
			})
			accepted, preemptions = accepted+s.accepted, preemptions+s.Stats().Preemptions
		})
	}
	if accepted == 0 || preemptions == 0 {
		t.Errorf("the workloads are too easy: %d guesses accepted, and %d preemptions", accepted, preemptions)
	}
}

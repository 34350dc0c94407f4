package engine

import (
	"math"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/sched"
	"github.com/hotseat/hotseat/internal/options"
)

// A drafter guesses one sequence's next tokens.
type drafter interface {
	// propose fills as much of draft as it can, and gives that part. The guesses follow
	// tokens and then so many unknown ones, which steps in flight are sampling.
	propose(tokens []int, unknown int, draft []int) []int

	// odds is the chance that a guess is right if all before it are. Those at the unknown tokens count too.
	odds(ahead int) float64
}

// A hitRate is the share of the latest guesses that were right.
type hitRate float64

func (r *hitRate) observe(hit bool) {
	const weight = 1. / 8
	if *r *= 1 - weight; hit {
		*r += weight
	}
}

// DraftStats is the totals of speculative decoding.
type DraftStats struct {
	Longest         int // The most guesses that a draft may have, or 0 without speculation.
	Drafts, Guesses int64
	Accepted        [options.MaxDraft]int64 // By place in the draft.
}

// A speculator chooses the guesses that are worth their rows. The loop owns it.
//
// A draw depends only on its seed and position, so a step samples after each guess exactly the token that plain
// decoding would, and keeps those up to the first wrong guess. The choice of guesses thus changes only the speed.
type speculator struct {
	newDrafter func() drafter // Nil without speculation.
	draftLen   int
	firstSlot  int // Of the guesses' slots.
	maxSeqs    int // A larger batch drafts nothing.
	evenRows   int // See plan.Kind.EvenRows.

	synthetic options.Synthetic
	draw      float64 // The latest, for synthetic acceptance.

	decoding []*requestState // Those that the latest step sampled for.
}

// waitCost is the share of a step that the device idles for when the host can't plan ahead, generously.
const waitCost = 0.2

func newSpeculator(config Config) speculator {
	p, s := &config.Plan, config.Options.Speculation
	// A plan that was made far from the weights may count on a head that they lack.
	if p.MaxGuesses == 0 || s.Method == options.MTP && config.Manifest.Config.MTP == nil {
		return speculator{}
	}
	if s.Method == options.MTP {
		config.newDrafter = func() drafter { return newMTP(config.Manifest.Config.Vocab) }
	} else if config.newDrafter == nil {
		config.newDrafter = func() drafter { return newNGram(s.Lookup()) }
	}
	return speculator{
		newDrafter: config.newDrafter, synthetic: s.Synthetic,
		draftLen: s.DraftLen(), firstSlot: p.MaxSeqs, maxSeqs: p.MaxGuesses, evenRows: p.Ranks[0].Device.Kind.EvenRows(),
	}
}

// watch notes the requests that may decode in the step after this one.
func (s *speculator) watch(step *step) {
	clear(s.decoding)
	if s.decoding = s.decoding[:0]; s.newDrafter == nil || len(step.batch.Seqs) > s.maxSeqs {
		return
	}
	for i, state := range step.owners {
		if out := &step.batch.Outputs[i]; !out.Score && (i+1 == len(step.owners) || step.owners[i+1] != state) {
			s.decoding = append(s.decoding, state)
		}
	}
}

// offer gives the scheduler the drafts that should pay. So many of each sequence's tokens are unknown yet.
//
// A step of n sequences takes about evenRows+n rows' time for n tokens. A guess adds a row, so it
// pays if its chance is above n/(evenRows+n). All of them together must also pay for the wait.
func (s *speculator) offer(scheduler *sched.Scheduler, unknown int) {
	n, gain := float64(len(s.decoding)), 0.0
	price := max(n/(float64(s.evenRows)+n), 0.1)
	for _, state := range s.decoding {
		gain += s.draft(state, unknown, price)
	}
	for _, state := range s.decoding {
		if gain <= waitCost*n {
			state.draft = state.draft[:0]
		} else if len(state.draft) > 0 {
			scheduler.Offer(&state.seq, len(state.draft))
		}
	}
}

// draft gives a request the guesses whose chances are above a price, and returns by how much in all.
// A constrained request gets none, since a mask for a guess would take its constraint where it can't come back from.
func (s *speculator) draft(state *requestState, unknown int, price float64) (gain float64) {
	if state.draft = state.draft[:0]; state.over || state.sample.Masked || state.pooling != "" {
		return 0
	}
	if state.drafter == nil {
		state.drafter, state.draft = s.newDrafter(), make([]int, 0, s.draftLen)
	}
	guesses, chance := state.drafter.propose(state.seq.Tokens, unknown, state.draft[:s.draftLen]), 1.0
	if s.synthetic.On { // A benchmark pays for the whole draft, even for guesses that it will never accept.
		state.draft = guesses
		return float64(len(guesses))
	}
	for ahead := range unknown + len(guesses) {
		if chance *= state.drafter.odds(ahead); chance <= price {
			break
		}
		if ahead >= unknown {
			state.draft, gain = guesses[:ahead-unknown+1], gain+chance-price
		}
	}
	return gain
}

// addDraft adds a chunk's guesses to a step that ends with its sure token.
func (s *speculator) addDraft(step *step, c *sched.Chunk, state *requestState) {
	b := &step.batch
	seq := &b.Seqs[len(b.Seqs)-1]
	seq.Len, seq.Draft = seq.Len+c.Guesses, device.Draft{Len: c.Guesses, Slot: s.firstSlot + step.guesses, States: c.GuessStates}
	for i, guess := range state.draft[:c.Guesses] {
		b.Outputs, step.owners = append(b.Outputs, state.sampleAt(c.Start+2+i, len(b.Tokens), c.Slot)), append(step.owners, state)
		b.Tokens = append(b.Tokens, guess)
	}
	if s.synthetic.On {
		seq.Draft.Forced = s.forced(c.Guesses)
	}
	if head, ok := state.drafter.(*mtp); ok {
		head.length, head.guesses = c.Start+2, c.Guesses
		text := state.seq.Tokens
		if s.synthetic.On { // Its nonsense says nothing of the tokens that a text uses.
			text = nil
		}
		b.DraftVocab = max(b.DraftVocab, draftVocab(text, head.vocab))
	}
	step.guesses += c.Guesses
}

// forced draws how many tokens a draft of so many guesses is to give under synthetic acceptance.
// Steps of the golden ratio cover [0, 1) evenly, so even a short benchmark gets the mean that it asked for.
func (s *speculator) forced(guesses int) int {
	_, s.draw = math.Modf(s.draw + math.Phi)
	accepted := 0
	for accepted < guesses && s.draw < s.synthetic.Rate(accepted) {
		accepted++
	}
	return 1 + accepted
}

// count adds a step's drafts to the totals.
func (t *DraftStats) count(b *device.Batch, results []device.Result) {
	row, output := 0, 0
	for i := range b.Seqs {
		seq := &b.Seqs[i]
		if row += seq.Len; seq.Draft.Len == 0 {
			continue
		}
		for b.Outputs[output].Row != row-seq.Draft.Len {
			output++
		}
		t.Drafts, t.Guesses = t.Drafts+1, t.Guesses+int64(seq.Draft.Len)
		for place, result := range results[output:][:seq.Draft.Len] {
			if result.Token != device.Rejected {
				t.Accepted[place]++
			}
		}
	}
}

package engine

import "github.com/hotseat/hotseat/internal/engine/device"

// An mtp drafts for one sequence with the model's own head. The device makes the guesses, in the
// step that checks them, so all that is left here is to know their odds. See device.Predictor.
type mtp struct {
	vocab   int
	hits    hitRate
	unknown int // As of the latest proposal. The head will know those tokens by the time that it guesses.

	// The latest draft that a step took: the sequence's length after its sure token, and how many guesses followed.
	length, guesses int
}

// A head's guesses can't be scored unless a step tries them. So the odds of a sequence that isn't
// drafting drift back to these, and it tries again after some tens of tokens.
const (
	usualOdds = 0.75
	oddsDrift = 1. / 128
)

func newMTP(vocab int) *mtp { return &mtp{vocab: vocab, hits: usualOdds} }

func (m *mtp) propose(tokens []int, unknown int, draft []int) []int {
	if m.guesses == 0 {
		m.hits += oddsDrift * (usualOdds - m.hits)
	}
	for i := 0; i < m.guesses && m.length+i <= len(tokens); i++ { // Those after the first wrong one say nothing.
		m.hits.observe(m.length+i < len(tokens))
	}
	m.unknown, m.guesses = unknown, 0
	for i := range draft {
		draft[i] = device.Pending
	}
	return draft
}

func (m *mtp) odds(ahead int) float64 {
	if ahead < m.unknown {
		return 1
	}
	return float64(m.hits)
}

// Most of a guess's time goes on reading the output head. Tokenizers number the commonest tokens first,
// so a guess reads only the head's first rows: a power of two of them, chosen to suit the text.
const (
	leastDraftVocab = 1 << 15
	recentTokens    = 128
	wholeHeadCost   = 0.2 // About the share of a step's time that drafting from the whole vocabulary adds.
)

// draftVocab gives how many of the vocabulary's first tokens to guess among, after these. Each recent token that is left out stands for a wrong guess.
func draftVocab(tokens []int, vocab int) int {
	recent := tokens[max(len(tokens)-recentTokens, 0):]
	best, leastLoss := vocab, wholeHeadCost
	for size := leastDraftVocab; size < vocab; size *= 2 {
		missed := 0
		for _, token := range recent {
			if token >= size {
				missed++
			}
		}
		if loss := float64(missed)/float64(max(len(recent), 1)) + wholeHeadCost*float64(size)/float64(vocab); loss < leastLoss {
			best, leastLoss = size, loss
		}
	}
	return best
}

package engine

import (
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/options"
)

var eager = options.Speculation{Method: options.NGram, Tokens: 5, LookupMin: 1, LookupMax: 3}

// An oracle drafts from sequences that are known already, since a random model's text seldom
// repeats. About one guess in five is wrong, and it always claims to be sure.
type oracle [][]int

func oracleOf(requests []Request, replies []Update) func() drafter {
	var o oracle
	for i := range requests {
		o = append(o, slices.Concat(requests[i].Prompt, ids(replies[i].Tokens)))
	}
	return func() drafter { return o }
}

func (oracle) odds(int) float64 { return 1 }

func (o oracle) propose(tokens []int, unknown int, draft []int) []int {
	known := slices.IndexFunc(o, func(whole []int) bool { return len(whole) >= len(tokens) && slices.Equal(whole[:len(tokens)], tokens) })
	if known < 0 || len(tokens)%7 == 0 { // Steps without a draft then overlap with those that have one.
		return nil
	}
	for i := range draft {
		position := len(tokens) + unknown + i
		if draft[i] = o[known][position%len(o[known])]; mix(uint64(len(tokens)), position)%5 == 0 {
			draft[i] ^= 1
		}
	}
	return draft
}

// checkDrafted wants some drafts to have been accepted whole, and some to have failed at each place.
func checkDrafted(t *testing.T, s DraftStats) {
	t.Helper()
	reached := append([]int64{s.Drafts}, s.Accepted[:eager.Tokens+1]...)
	for place := range eager.Tokens + 1 {
		if reached[place] <= reached[place+1] {
			t.Fatalf("the run didn't test drafts as it should: %+v", s)
		}
	}
}

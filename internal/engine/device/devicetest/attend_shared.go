package devicetest

import (
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/layout"
)

// sharedCases have each kind of kernel that may read a prefix once for several sequences, and enough
// KV heads that a large card finds that worthwhile. Their windows hold the shortest prefix, and not the others.
var sharedCases = []struct {
	name string
	attentionCase
}{
	{"128", attentionCase{heads: 8, kvHeads: 2, dim: 128, ranks: 1, rotated: 128, window: 300}},
	{"all-128", attentionCase{heads: 10, kvHeads: 2, dim: 128, ranks: 1, rotated: 128, window: 300, qkNorm: true, variant: everything}},
	{"64,fp8-cache", attentionCase{heads: 11, kvHeads: 11, dim: 64, ranks: 2, rotated: 64, window: 300, fp8Cache: true}},
	{"all-256", attentionCase{heads: 3, kvHeads: 1, dim: 256, ranks: 1, rotated: 64, window: 300, qkNorm: true, variant: everything}},
	{"all-512,fp8-cache", attentionCase{heads: 2, kvHeads: 1, dim: 512, ranks: 1, rotated: 128, window: 300, qkNorm: true, fp8Cache: true, variant: everything}},
}

func (s suite) attendShared(t *testing.T) {
	for i, c := range sharedCases[:sized(s, 1, len(sharedCases))] {
		if i%len(s.DTypes) == s.turn {
			t.Run("shared="+c.name, func(t *testing.T) { s.newAttention(t, c.attentionCase, sized(s, 256, 2048)).serveShared() })
		}
	}
}

// serveShared decodes sequences that continue two prompts from several points, so that prefixes lie within prefixes.
func (a *attention) serveShared() {
	seqs := make([]*sequence, sized(a.suite, 8, 60))
	for i, slot := range a.random.Perm(a.plan.MaxSeqs)[:len(seqs)] {
		seqs[i] = &sequence{slot: slot}
	}
	pages := a.plan.MaxModelLen/layout.BlockSize - 4
	a.prefill(seqs[0], pages*layout.BlockSize+5)
	a.prefill(seqs[1], 9*layout.BlockSize)
	for i, seq := range seqs[3:] { // The third shares nothing.
		switch {
		case i%3 == 0:
			seq.continues(seqs[1], 9)
		case i%6 == 1:
			seq.continues(seqs[0], pages/2)
		default:
			seq.continues(seqs[0], pages)
		}
	}
	ones := slices.Repeat([]int{1}, len(seqs))
	a.advance(seqs, ones...)
	a.advance(seqs, slices.Concat([]int{1, 1, 40, 1, 20}, ones[5:])...)
	a.advance(seqs, ones...)
	a.advance(seqs[1:], ones[1:]...)
}

// continues gives a new sequence the first pages of another, as the prefix cache does.
func (s *sequence) continues(other *sequence, pages int) {
	for group := range s.blocks {
		s.blocks[group], s.past[group] = slices.Clone(other.blocks[group][:pages]), slices.Clone(other.past[group][:pages*layout.BlockSize])
	}
}

// prefill adds so many tokens to a sequence, in the fewest steps.
func (a *attention) prefill(seq *sequence, tokens int) {
	for ; tokens > 0; tokens -= a.plan.MaxTokens {
		a.advance([]*sequence{seq}, min(tokens, a.plan.MaxTokens))
	}
}

package devicetest

import (
	"math"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

// variant is how a case departs from Llama's attention.
type variant struct {
	sharpness                           float64 // The scores' scale, as a multiple of the usual one.
	softCap, normOffset, queryGain      float32
	sinks, gated, valueNorm, keyIsValue bool
	stillPairs                          int  // How many of the last rotary pairs have a frequency of 0.
	lends                               bool // A later layer borrows the keys and values.
}

func (v variant) vary(a *arch.Attention) {
	a.Scale, a.SoftCap = float32(v.sharpness/math.Sqrt(float64(a.HeadDim))), v.softCap
	a.Sinks, a.Gated, a.ValueNorm, a.QKNorm.Offset = v.sinks, v.gated, v.valueNorm, v.normOffset
	if v.keyIsValue {
		a.KV = arch.KeyIsValue
	}
	if r := a.Rotary; r != nil {
		r.QueryGain, r.GainPeriod = v.queryGain, 24
		clear(r.InvFreq[len(r.InvFreq)-v.stillPairs:])
	}
}

// everything has all the variants at once. No model does.
var everything = variant{
	sharpness: 1.3, softCap: 6, normOffset: 1, queryGain: 0.1, sinks: true, gated: true, valueNorm: true, keyIsValue: true, lends: true,
}

// gemma4 has the two kinds of layer of that family.
var gemma4 = attentionCase{
	heads: 4, kvHeads: 2, dim: 256, ranks: 1, rotated: 256, window: 40, qkNorm: true, variant: variant{sharpness: 0.8, valueNorm: true, lends: true},
	first: &attentionCase{
		heads: 8, kvHeads: 1, dim: 512, rotated: 512, qkNorm: true, variant: variant{sharpness: 1.2, valueNorm: true, keyIsValue: true, stillPairs: 192},
	},
}

var variantCases = []struct {
	name string
	attentionCase
}{
	{"scale", attentionCase{heads: 2, kvHeads: 1, dim: 64, ranks: 1, rotated: 64, window: 20, variant: variant{sharpness: 0.3}}},
	{"sinks", attentionCase{heads: 16, kvHeads: 2, dim: 64, ranks: 3, rotated: 64, window: 32, variant: variant{sinks: true}}},
	{"query-gain", attentionCase{heads: 2, kvHeads: 1, dim: 128, ranks: 1, rotated: 128, window: 50, variant: variant{queryGain: 0.2}}},
	{"soft-cap", attentionCase{heads: 2, kvHeads: 1, dim: 256, ranks: 1, rotated: 256, window: 35, variant: variant{softCap: 4}}},
	{"gates", attentionCase{heads: 6, kvHeads: 1, dim: 256, ranks: 2, rotated: 64, window: 70, qkNorm: true, variant: variant{gated: true, normOffset: 1}}},
	{"norm-offset", attentionCase{heads: 2, kvHeads: 2, dim: 64, ranks: 1, rotated: 16, window: 9, qkNorm: true, variant: variant{normOffset: 1}}},
	{"gemma4", gemma4},
	{"wide-heads", attentionCase{heads: 2, kvHeads: 2, dim: 320, ranks: 1, rotated: 80, window: 21}},
	{"all-64", attentionCase{heads: 20, kvHeads: 1, dim: 64, ranks: 1, rotated: 32, window: 33, qkNorm: true, variant: everything}},
	{"all-80", attentionCase{heads: 3, kvHeads: 3, dim: 80, ranks: 2, rotated: 80, window: 16, qkNorm: true, variant: everything}},
	{"all-128", attentionCase{heads: 4, kvHeads: 2, dim: 128, ranks: 1, rotated: 128, window: 100, qkNorm: true, variant: everything}},
	{"all-512", attentionCase{heads: 3, kvHeads: 1, dim: 512, ranks: 1, rotated: 128, window: 37, qkNorm: true, variant: everything}},
}

// attendVariants runs each case with both kinds of cache, which take turns at the dtypes.
func (s suite) attendVariants(t *testing.T) {
	for i, c := range variantCases {
		context := 176
		if !s.large() && c.heads*c.dim < 256 { // The CPU joins spans of 512 positions, which only small cases can afford to cross.
			context = 600
		}
		for j, name := range []string{c.name, c.name + ",fp8-cache"} {
			if c.fp8Cache = j == 1; (i+j)%len(s.DTypes) == s.turn {
				t.Run("variant="+name, func(t *testing.T) { s.newAttention(t, c.attentionCase, context).serveBriefly() })
			}
		}
	}
	if s.large() && s.turn == 0 {
		t.Run("gemma4 at length", func(t *testing.T) { s.newAttention(t, gemma4, 4608).serve() })
	}
}

// serveBriefly takes every path once: prompts, chunks beside decoding, and decoding whole and in parts, for long enough to replay.
func (a *attention) serveBriefly() {
	seqs := []*sequence{{slot: 3}, {slot: 0}, {slot: 7}}
	a.advance(seqs, 18, 1, 3)
	for left, room := a.plan.MaxModelLen-40, 70; left > 0; left -= room {
		a.advance(seqs, 1, 1, min(left, room))
	}
	a.advance(seqs, 5, 1, 1)
	for range 3 {
		a.advance(seqs, 1, 1, 1)
	}
	a.advance(seqs[2:], 1)
}

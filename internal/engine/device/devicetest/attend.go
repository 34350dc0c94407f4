package devicetest

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

type attentionCase struct {
	guesses int // The plan's room for them.

	heads, kvHeads, dim, ranks int
	rotated                    int            // How many of a head's elements turn.
	window                     int            // The second layer's. The first has none.
	first                      *attentionCase // The first layer's heads and rotation, if they differ.
	long, qkNorm, fp8Cache     bool
	twoWay                     bool
	everyType                  bool // Otherwise it runs in one dtype, to spare compiling.
	variant
}

var attentionCases = []attentionCase{
	{heads: 9, kvHeads: 3, dim: 64, ranks: 2, rotated: 64, window: 100, everyType: true},
	{heads: 5, kvHeads: 5, dim: 80, ranks: 3, window: 16},
	{heads: 8, kvHeads: 2, dim: 128, ranks: 1, rotated: 128, window: 300, qkNorm: true, everyType: true},
	{heads: 7, kvHeads: 1, dim: 96, ranks: 1, rotated: 72, window: 37, long: true},
	{heads: 2, kvHeads: 2, dim: 16, ranks: 1, rotated: 4, window: 1, qkNorm: true},
	{heads: 7, kvHeads: 1, dim: 64, ranks: 2, rotated: 32, window: 257, long: true},
	{heads: 20, kvHeads: 1, dim: 64, ranks: 1, rotated: 64, window: 33},
	{heads: 2, kvHeads: 1, dim: 256, ranks: 1, rotated: 256, window: 64},
	{heads: 36, kvHeads: 9, dim: 128, ranks: 1, rotated: 128, window: 50, qkNorm: true},
	{heads: 8, kvHeads: 4, dim: 128, ranks: 3, rotated: 128, window: 90, qkNorm: true, first: &attentionCase{heads: 8, kvHeads: 1, dim: 256, rotated: 64}},
	// With so many KV heads, a GPU's decode tasks are longer than the pages that they start with.
	{heads: 16, kvHeads: 16, dim: 96, ranks: 1, rotated: 96, window: 70},
}

// hostAttentionCases have heads that only the CPU takes.
var hostAttentionCases = []attentionCase{
	{heads: 4, kvHeads: 2, dim: 8, ranks: 1, rotated: 8, window: 5, everyType: true},
	{heads: 2, kvHeads: 1, dim: 21, ranks: 1, rotated: 10, window: 40, everyType: true},
	{heads: 2, kvHeads: 1, dim: 21, ranks: 1, rotated: 10, window: 40, everyType: true, fp8Cache: true},
}

func (s suite) attend(t *testing.T) {
	for i, c := range slices.Concat(attentionCases, fp8CacheCases, sized(s, hostAttentionCases, nil)) {
		if testing.Short() && i%4 != 0 { // The race detector makes the references twenty times as slow.
			continue
		}
		if c.everyType || i%len(s.DTypes) == s.turn {
			name := c.String()
			if c.fp8Cache {
				name += ",fp8-cache"
			}
			t.Run(name, func(t *testing.T) { s.newAttention(t, c, sized(s, 640, 4608)).serve() })
		}
	}
	t.Run("after a sequence that overflowed", func(t *testing.T) { s.newAttention(t, attentionCases[0], 640).reuseBlocks() })
	s.attendVariants(t)
	s.attendShared(t)
	s.attendTwoWay(t)
}

func (c attentionCase) String() string {
	return fmt.Sprintf("heads=%d,kv=%d,dim=%d,ranks=%d", c.heads, c.kvHeads, c.dim, c.ranks)
}

func (c attentionCase) layer() arch.Attention {
	a := arch.Attention{Heads: c.heads, KVHeads: c.kvHeads, HeadDim: c.dim, Window: c.window, TwoWay: c.twoWay}
	if c.rotated > 0 {
		a.Rotary = newRotary(c.rotated, c.long)
	}
	if c.fp8Cache {
		a.CacheScales = cacheScales(c.kvHeads, c.window)
	}
	if c.qkNorm {
		a.QKNorm = arch.Norm{Kind: arch.RMSNorm, Epsilon: 1e-5}
	}
	c.vary(&a)
	return a
}

func newRotary(rotated int, long bool) *arch.Rotary {
	rotary := &arch.Rotary{Scale: 1}
	for i := range rotated / 2 {
		frequency := float32(math.Pow(10000, -2*float64(i)/float64(rotated)))
		rotary.InvFreq = append(rotary.InvFreq, frequency)
		if long {
			rotary.Scale, rotary.LongAfter, rotary.LongInvFreq = 1.19, 100, append(rotary.LongInvFreq, frequency/float32(2+i))
		}
	}
	return rotary
}

// attention is a rig whose program is the attention of two layers, each in a cache group of its own.
type attention struct {
	*rig
	groups [2]attentionGroup
}

type attentionGroup struct {
	*attentionLayer
	borrower *attentionLayer // A later layer that reads the same cache, or nil.
	free     []int           // Blocks.
}

// layers lists those that use the group's cache, in order.
func (g *attentionGroup) layers() []*attentionLayer {
	if g.borrower == nil {
		return []*attentionLayer{g.attentionLayer}
	}
	return []*attentionLayer{g.attentionLayer, g.borrower}
}

// sequence is the reference's cache: for each group, each position's keys and then its values.
type sequence struct {
	slot   int
	drafts bool // All but the first of its new tokens are guesses.
	long   bool
	blocks [2][]int
	past   [2][][]float32
}

func (s suite) newAttention(t *testing.T, c attentionCase, context int) *attention {
	cases := []*attentionCase{cmp.Or(c.first, &c), &c}
	layers := []arch.Attention{cases[0].layer(), c.layer()}
	layers[0].Window = 0
	if c.fp8Cache && c.first != nil {
		layers[0].CacheScales = cacheScales(layers[0].KVHeads, 0)
	}
	m := llama(64, 64, 64)
	m.Attention = layers[0]
	limits := shape{model: m, layers: layers, ranks: c.ranks, fp8Cache: c.fp8Cache, context: context, blocks: 3*context/layout.BlockSize + 8*maxSeqs}
	if c.twoWay {
		limits.tokens = context
	}
	limits.guesses = c.guesses
	r := s.newRig(t, limits)
	a := &attention{rig: r}
	for group, layer := range layers {
		g, attentions := &a.groups[group], r.attentions(group)
		g.free, g.attentionLayer = r.random.Perm(r.plan.Caches[group].Blocks), r.issueAttention(layer, attentions)
		if cases[group].lends {
			layer.KV = arch.BorrowedKV
			g.borrower = r.issueAttention(layer, attentions)
		}
	}
	r.ready()
	return a
}

// attentions allocates a layer's cache and rotation on each rank.
func (r *rig) attentions(group int) []device.Attention {
	attentions, layer := make([]device.Attention, len(r.ranks)), r.layers[group]
	for i, rank := range r.ranks {
		a := &attentions[i]
		var err error
		a.Cache, err = rank.Cache(r.cacheOn(i, group))
		r.must(err)
		if a.Layer = 1; layer.Rotary != nil {
			a.Rotary, err = rank.Rotary(layout.Rotary{Rotary: layer.Rotary, HeadDim: layer.HeadDim})
			r.must(err)
		}
	}
	return attentions
}

// serve runs the kinds of step that a scheduler makes.
func (a *attention) serve() {
	seqs := make([]*sequence, sized(a.suite, 17, maxSeqs))
	for i, slot := range a.random.Perm(a.plan.MaxSeqs)[:len(seqs)] {
		seqs[i] = &sequence{slot: slot, long: a.model.Rotary != nil && a.model.Rotary.LongInvFreq != nil && i%3 != 2}
	}
	// Prompts of every small length, by themselves and beside others.
	a.advance(seqs[2:3], 1)
	a.advance(seqs[3:8], 2, 15, 16, 17, 33)
	for rest := seqs[8:]; len(rest) > 0; rest = rest[min(9, len(rest)):] {
		a.advance(rest[:min(9, len(rest))], 5, 1, 9, 31, 8, 12, 3, 14, 7)
	}
	// A long prompt in chunks, while others decode.
	long, room := seqs[0], a.plan.MaxTokens-2
	for left := a.plan.MaxModelLen - 100; left > 0; left -= room {
		a.advance([]*sequence{seqs[2], long, seqs[3]}, 1, min(left, room), 1)
	}
	// One that finds half of that prompt cached.
	for group := range a.groups {
		shared := len(long.past[group]) / layout.BlockSize / 2
		seqs[1].blocks[group], seqs[1].past[group] = slices.Clone(long.blocks[group][:shared]), slices.Clone(long.past[group][:shared*layout.BlockSize])
	}
	a.advance(seqs[1:2], 19)
	// Decoding, long enough to replay and to cross into new blocks.
	for _, n := range a.rowCounts() {
		for range sized(a.suite, 2, 4) {
			if n <= len(seqs) {
				a.advance(seqs[:n], slices.Repeat([]int{1}, n)...)
			}
		}
	}
	a.advance(seqs[2:3], 1)
	a.advance(seqs[:4], 3, 1, 40, 1)
}

// reuseBlocks gives sequences the blocks of one whose keys and values weren't numbers.
func (a *attention) reuseBlocks() {
	const blocks = 8
	batch := new(device.Batch)
	seq := device.Seq{Len: blocks * layout.BlockSize}
	for _, g := range a.groups {
		seq.Tables = append(seq.Tables, layout.BlockTable{Blocks: g.free[:blocks]})
		a.write(g.in, notNumbers(seq.Len, qkvCols(g.Attention)))
	}
	a.add(batch, seq)
	a.step(batch)

	seqs := []*sequence{{}, {slot: 1}, {slot: 2}}
	a.advance(seqs, 1, 16, 21)
	a.advance(seqs, 1, 1, 1)
}

// advance runs one step, in which each sequence has so many new tokens.
func (a *attention) advance(seqs []*sequence, lengths ...int) {
	batch := new(device.Batch)
	for i, seq := range seqs {
		next := device.Seq{Slot: seq.slot, LongRotary: seq.long, Start: len(seq.past[0]), Len: lengths[i]}
		for group := range a.groups {
			next.Tables = append(next.Tables, a.groups[group].table(&seq.blocks[group], next))
		}
		if seq.drafts {
			a.addDraft(batch, next)
		} else {
			a.add(batch, next)
		}
	}
	inputs := map[*attentionLayer]tensor{}
	for _, g := range a.groups {
		for _, l := range g.layers() {
			// Scores spread this widely let a few positions dominate, so a wrong one shows in any context.
			inputs[l] = a.normal(len(batch.Tokens), qkvCols(l.Attention), 0, 1.5, a.dtype)
			if a.plan.FP8Cache && l != g.borrower {
				a.avoidTies(l, inputs[l], batch)
			}
			a.write(l.in, inputs[l])
			a.write(l.out, notNumbers(len(batch.Tokens), l.Heads*l.HeadDim))
		}
	}
	a.step(batch)

	for group, g := range a.groups {
		var tokens []attending
		for i, seq := range seqs {
			for past := &seq.past[group]; len(*past) < batch.Seqs[i].Start+lengths[i]; tokens = append(tokens, attending{*past, seq.long}) {
				*past = append(*past, a.cached(g.attentionLayer, inputs[g.attentionLayer].row(len(tokens)), len(*past), seq.long))
			}
			for j := len(tokens) - lengths[i]; g.TwoWay && j < len(tokens); j++ {
				tokens[j].past = seq.past[group]
			}
		}
		for _, l := range g.layers() {
			// An error in a score is an error of the same share in a weight, and scores are several units.
			a.check(l.String(), batch, l.out, a.reference(l, inputs[l], tokens), 4*a.narrow())
		}
	}
}

// table gives a sequence blocks for its new tokens. Like a scheduler's, it lacks those that have left the window.
func (g *attentionGroup) table(blocks *[]int, seq device.Seq) layout.BlockTable {
	for len(*blocks)*layout.BlockSize < seq.Start+seq.Len {
		*blocks, g.free = append(*blocks, g.free[0]), g.free[1:]
	}
	first := 0
	if g.Window > 0 {
		first = max(0, seq.Start-g.Window+1) / layout.BlockSize
	}
	return layout.BlockTable{First: first, Blocks: (*blocks)[first:]}
}

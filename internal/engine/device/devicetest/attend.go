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
	heads, kvHeads, dim, ranks int
	rotated                    int            // How many of a head's elements turn.
	window                     int            // The second layer's. The first has none.
	first                      *attentionCase // The first layer's heads and rotation, if they differ.
	long, qkNorm, fp8Cache     bool
	everyType                  bool // Otherwise it runs in one dtype, to spare compiling.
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
		if c.everyType || i%len(s.DTypes) == s.turn {
			name := fmt.Sprintf("heads=%d,kv=%d,dim=%d,ranks=%d", c.heads, c.kvHeads, c.dim, c.ranks)
			if c.fp8Cache {
				name += ",fp8-cache"
			}
			t.Run(name, func(t *testing.T) { s.newAttention(t, c).serve() })
		}
	}
	t.Run("after a sequence that overflowed", func(t *testing.T) { s.newAttention(t, attentionCases[0]).reuseBlocks() })
}

func (c attentionCase) layer() arch.Attention {
	a := arch.Attention{Heads: c.heads, KVHeads: c.kvHeads, HeadDim: c.dim, Window: c.window}
	if c.rotated > 0 {
		a.Rotary = newRotary(c.rotated, c.long)
	}
	if c.fp8Cache {
		a.CacheScales = cacheScales(c.kvHeads, c.window)
	}
	if c.qkNorm {
		a.QKNorm = arch.Norm{Kind: arch.RMSNorm, Epsilon: 1e-5}
	}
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
	arch.Attention
	in, out            *buffer
	queryNorm, keyNorm norm
	free               []int // Blocks.
}

// sequence is the reference's cache: for each group, each position's qkv, normalized and rotated.
type sequence struct {
	slot   int
	long   bool
	blocks [2][]int
	past   [2][][]float32
}

func (s suite) newAttention(t *testing.T, c attentionCase) *attention {
	context, layers := sized(s, 640, 4608), []arch.Attention{cmp.Or(c.first, &c).layer(), c.layer()}
	layers[0].Window = 0
	m := llama(64, 64, 64)
	m.Attention = layers[0]
	r := s.newRig(t, shape{model: m, layers: layers, ranks: c.ranks, fp8Cache: c.fp8Cache, context: context, blocks: 3*context/layout.BlockSize + 8*maxSeqs})
	a := &attention{rig: r}
	for group, layer := range layers {
		g, attentions := &a.groups[group], r.attentions(group)
		*g = attentionGroup{
			Attention: layer, free: r.random.Perm(r.plan.Caches[group].Blocks),
			in: r.buffer(layout.PerToken, layout.Narrow, r.qkv(layer)), out: r.buffer(layout.PerToken, layout.Narrow, r.heads(layer)),
			queryNorm: r.newNorm(layer.QKNorm, layer.HeadDim, 1.5), keyNorm: r.newNorm(layer.QKNorm, layer.HeadDim, 1.5),
		}
		r.issue(func(rank int, ops device.Ops) {
			attention := attentions[rank]
			attention.QueryNorm, attention.KeyNorm = g.queryNorm.on(rank), g.keyNorm.on(rank)
			ops.Attend(g.out.on[rank], g.in.on[rank], attention)
		})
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
		a.add(batch, next)
	}
	var qkv [len(a.groups)]tensor
	for group, g := range a.groups {
		// Scores spread this widely let a few positions dominate, so a wrong one shows in any context.
		qkv[group] = a.normal(len(batch.Tokens), qkvCols(g.Attention), 0, 1.5, a.dtype)
		if a.plan.FP8Cache {
			a.avoidTies(&g, qkv[group], batch)
		}
		a.write(g.in, qkv[group])
		a.write(g.out, notNumbers(len(batch.Tokens), g.Heads*g.HeadDim))
	}
	a.step(batch)

	for group, g := range a.groups {
		var contexts [][][]float32 // For each token, the sequence up to it.
		for i, seq := range seqs {
			for past := &seq.past[group]; len(*past) < batch.Seqs[i].Start+lengths[i]; contexts = append(contexts, *past) {
				*past = append(*past, a.prepare(&g, qkv[group].row(len(contexts)), len(*past), seq.long))
			}
		}
		// An error in a score is an error of the same share in a weight, and scores are several units.
		a.check(fmt.Sprintf("Attend with window %d", g.Window), batch, g.out, a.reference(g.Attention, contexts), 4*a.narrow())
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

// prepare normalizes and rotates the queries and keys of a token, and rounds all of its heads as a device does.
func (a *attention) prepare(g *attentionGroup, qkv []float32, position int, long bool) []float32 {
	for h := range g.Heads + 2*g.KVHeads {
		head, round := qkv[h*g.HeadDim:][:g.HeadDim], a.dtype.Round // The tensor cores take only the dtype.
		switch kvHead := h - g.Heads; {
		case kvHead < 0:
			g.turn(head, g.queryNorm, position, long)
		case kvHead < g.KVHeads:
			if g.turn(head, g.keyNorm, position, long); a.plan.FP8Cache {
				round = throughFP8(g.CacheScales[kvHead].Key)
			}
		case a.plan.FP8Cache:
			round = throughFP8(g.CacheScales[kvHead-g.KVHeads].Value)
		}
		for i, x := range head {
			head[i] = round(x)
		}
	}
	return qkv
}

// turn normalizes and rotates a query or a key.
func (g *attentionGroup) turn(head []float32, n norm, position int, long bool) {
	if n.Kind != arch.NoNorm {
		normalize(head, head, n.Kind, n.Epsilon, n.weight, n.bias)
	}
	if g.Rotary != nil {
		rotate(head, g.Rotary, long, position)
	}
}

// reference attends for each token. To save time it leaves out most rows of a
// large step that have a long context, at a stride that no tile size shares.
func (a *attention) reference(m arch.Attention, contexts [][][]float32) tensor {
	want := notNumbers(len(contexts), m.Heads*m.HeadDim)
	parallel(want.rows*m.Heads, func(n int) {
		i, h := n/m.Heads, n%m.Heads
		past := contexts[i]
		query := past[len(past)-1][h*m.HeadDim:][:m.HeadDim]
		if m.Window > 0 {
			past = past[max(0, len(past)-m.Window):]
		}
		if len(past) > sized(a.suite, 50, 400) && want.rows > 64 && i%11 != 0 && i != want.rows-1 {
			return
		}
		key := (m.Heads + h/(m.Heads/m.KVHeads)) * m.HeadDim
		attendTo(want.row(i)[h*m.HeadDim:][:m.HeadDim], query, past, key, key+m.KVHeads*m.HeadDim)
	})
	return want
}

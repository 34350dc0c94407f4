package devicetest

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/plan"
)

type attentionCase struct {
	heads, kvHeads, dim, ranks int
	rotated                    int // How many of a head's elements turn.
	window                     int // The second layer's. The first has none.
	long, qkNorm               bool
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
}

// hostAttentionCases have heads that only the CPU takes.
var hostAttentionCases = []attentionCase{
	{heads: 4, kvHeads: 2, dim: 8, ranks: 1, rotated: 8, window: 5, everyType: true},
	{heads: 2, kvHeads: 1, dim: 21, ranks: 1, rotated: 10, window: 40, everyType: true},
}

func (s suite) attend(t *testing.T) {
	for i, c := range slices.Concat(attentionCases, sized(s, hostAttentionCases, nil)) {
		if c.everyType || i%len(s.DTypes) == s.turn {
			name := fmt.Sprintf("heads=%d,kv=%d,dim=%d,ranks=%d", c.heads, c.kvHeads, c.dim, c.ranks)
			t.Run(name, func(t *testing.T) { s.newAttention(t, c).serve() })
		}
	}
	t.Run("after a sequence that overflowed", func(t *testing.T) { s.newAttention(t, attentionCases[0]).reuseBlocks() })
}

func (c attentionCase) model() arch.Config {
	m := llama(64, 64, 64)
	if c.rotated == 0 {
		m = opt(64, 64, 64)
	} else {
		m.Rotary = newRotary(c.rotated, c.long)
	}
	m.Layers, m.Windows = 2, []int{0, c.window}
	m.Heads, m.KVHeads, m.HeadDim, m.QKNorm = c.heads, c.kvHeads, c.dim, c.qkNorm
	return m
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

// attention is a rig whose program is two layers' attention over the same qkv.
type attention struct {
	*rig
	in, out            [2]*buffer
	queryNorm, keyNorm tensor
	free               []int // Blocks.
}

// sequence is the reference's cache: each position's qkv, normalized and rotated.
type sequence struct {
	device.Seq
	past [][]float32
}

func (s suite) newAttention(t *testing.T, c attentionCase) *attention {
	context := sized(s, 640, 4608)
	r := s.newRig(t, shape{model: c.model(), ranks: c.ranks, context: context, blocks: 3*context/plan.BlockSize + 8*maxSeqs})
	a := &attention{rig: r, free: r.random.Perm(r.plan.Blocks)}
	if c.qkNorm {
		a.queryNorm, a.keyNorm = r.normal(1, c.dim, 1.5, 0.2, r.dtype), r.normal(1, c.dim, 1.5, 0.2, r.dtype)
	}
	queryNorms, keyNorms := r.vector(a.queryNorm), r.vector(a.keyNorm)
	for layer, window := range r.model.Windows {
		a.in[layer], a.out[layer] = r.buffer(device.PerToken, device.Narrow, r.qkv()), r.buffer(device.PerToken, device.Narrow, r.heads())
		caches := r.caches()
		r.issue(func(rank int, ops device.Ops) {
			ops.Attend(a.out[layer].on[rank], a.in[layer].on[rank],
				device.Attention{Cache: caches[rank], Window: window, QueryNorm: queryNorms.on(rank), KeyNorm: keyNorms.on(rank)})
		})
	}
	r.ready()
	return a
}

func (r *rig) caches() (caches []device.Cache) {
	for _, rank := range r.ranks {
		cache, err := rank.Cache()
		r.must(err)
		caches = append(caches, cache)
	}
	return caches
}

// serve runs the kinds of step that a scheduler makes.
func (a *attention) serve() {
	seqs := make([]*sequence, sized(a.suite, 17, maxSeqs))
	for i, slot := range a.random.Perm(a.plan.MaxSeqs)[:len(seqs)] {
		seqs[i] = &sequence{Seq: device.Seq{Slot: slot, LongRotary: a.model.Rotary != nil && a.model.Rotary.LongInvFreq != nil && i%3 != 2}}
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
	shared := len(long.past) / plan.BlockSize / 2
	seqs[1].Blocks, seqs[1].past = slices.Clone(long.Blocks[:shared]), slices.Clone(long.past[:shared*plan.BlockSize])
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
	a.add(batch, device.Seq{Len: blocks * plan.BlockSize, Blocks: a.free[:blocks]})
	for _, in := range a.in {
		a.write(in, notNumbers(len(batch.Tokens), a.qkvCols()))
	}
	a.step(batch)

	seqs := []*sequence{{}, {Seq: device.Seq{Slot: 1}}, {Seq: device.Seq{Slot: 2}}}
	a.advance(seqs, 1, 16, 21)
	a.advance(seqs, 1, 1, 1)
}

// advance runs one step, in which each sequence has so many new tokens.
func (a *attention) advance(seqs []*sequence, lengths ...int) {
	batch := new(device.Batch)
	for i, seq := range seqs {
		seq.Start, seq.Len = len(seq.past), lengths[i]
		for len(seq.Blocks)*plan.BlockSize < seq.Start+seq.Len {
			seq.Blocks, a.free = append(seq.Blocks, a.free[0]), a.free[1:]
		}
		a.add(batch, seq.Seq)
	}
	// Scores spread this widely let a few positions dominate, so a wrong one shows in any context.
	qkv := a.normal(len(batch.Tokens), a.qkvCols(), 0, 1.5, a.dtype)
	for layer := range a.in {
		a.write(a.in[layer], qkv)
		a.write(a.out[layer], notNumbers(qkv.rows, a.model.Heads*a.model.HeadDim))
	}
	a.step(batch)

	var contexts [][][]float32 // For each token, the sequence up to it.
	for _, seq := range seqs {
		for range seq.Len {
			seq.past = append(seq.past, a.prepare(qkv.row(len(contexts)), seq))
			contexts = append(contexts, seq.past)
		}
	}
	for layer, window := range a.model.Windows {
		// An error in a score is an error of the same share in a weight, and scores are several units.
		a.check(fmt.Sprintf("Attend with window %d", window), batch, a.out[layer], a.reference(contexts, window), 4*a.narrow())
	}
}

// prepare normalizes and rotates the queries and keys of a sequence's next token.
func (a *attention) prepare(qkv []float32, seq *sequence) []float32 {
	m := a.model
	for h := range m.Heads + m.KVHeads {
		head, weight := qkv[h*m.HeadDim:][:m.HeadDim], a.queryNorm
		if h >= m.Heads {
			weight = a.keyNorm
		}
		if m.QKNorm {
			normalize(head, head, arch.RMSNorm, m.NormEps, weight, tensor{})
		}
		if m.Rotary != nil {
			rotate(head, m.Rotary, seq.LongRotary, len(seq.past))
		}
		for i, x := range head { // The cache and the tensor cores take only the dtype.
			head[i] = a.dtype.Round(x)
		}
	}
	return qkv
}

// reference attends for each token. To save time it leaves out most rows of a
// large step that have a long context, at a stride that no tile size shares.
func (a *attention) reference(contexts [][][]float32, window int) tensor {
	m := a.model
	want := notNumbers(len(contexts), m.Heads*m.HeadDim)
	parallel(want.rows*m.Heads, func(n int) {
		i, h := n/m.Heads, n%m.Heads
		past := contexts[i]
		query := past[len(past)-1][h*m.HeadDim:][:m.HeadDim]
		if window > 0 {
			past = past[max(0, len(past)-window):]
		}
		if len(past) > sized(a.suite, 50, 400) && want.rows > 64 && i%11 != 0 && i != want.rows-1 {
			return
		}
		key := (m.Heads + h/(m.Heads/m.KVHeads)) * m.HeadDim
		attendTo(want.row(i)[h*m.HeadDim:][:m.HeadDim], query, past, key, key+m.KVHeads*m.HeadDim)
	})
	return want
}

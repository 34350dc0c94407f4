package devicetest

import (
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// pending tests Pending tokens, with two steps in flight.
func (s suite) pending(t *testing.T) {
	s.each(t, pendingShapes, func(r *rig) { testPending(r, false) })
}

// pendingMasks does so with masks in most steps, which come as the engine gives them: after the step before is collected.
func (s suite) pendingMasks(t *testing.T) {
	s.each(t, pendingShapes, func(r *rig) { testPending(r, true) })
}

var pendingShapes = []shape{{model: llama(256, 64, 301), ranks: 1}, {model: llama(256, 64, 301), ranks: 3}}

func testPending(r *rig, masked bool) {
	m, successor := r.model, r.issueSuccessors()
	last := slices.Repeat([]int{device.Pending}, r.plan.MaxSeqs) // What each slot will have sampled.
	var ahead func()
	for step := range 40 {
		lengths := slices.Repeat([]int{1}, []int{1, 5, 9, 33, maxSeqs}[step/8])
		if step%4 == 3 && len(lengths) < maxSeqs {
			lengths[0] = 6
		}
		// Slots come in any order, and some sit a step out.
		batch, slots := r.batch(lengths...), r.random.Perm(min(len(lengths)+1, maxSeqs))
		var want []int
		var masks []device.Mask
		for i := range batch.Seqs {
			slot, out := slots[i], &batch.Outputs[i]
			batch.Seqs[i].Slot, out.Slot = slot, slot
			fed := batch.Tokens[out.Row]
			if lengths[i] == 1 && last[slot] != device.Pending && r.random.IntN(5) > 0 {
				fed, batch.Tokens[out.Row] = last[slot], device.Pending
			}
			last[slot] = successor[fed]
			if out.Masked = masked && step%5 != 2 && r.random.IntN(3) > 0; out.Masked {
				// Half of the masks force another token, and half leave the logits to choose.
				allowed := []int{r.random.IntN(m.Vocab), last[slot]}[:1+r.random.IntN(2)]
				last[slot], masks = allowed[len(allowed)-1], append(masks, r.maskOf(allowed...))
			}
			want = append(want, last[slot])
		}
		r.submit(batch)
		if ahead != nil {
			ahead()
		}
		r.applyMasks(masks)
		ahead = func() {
			for i, result := range r.collect(batch) {
				if result.Token != want[i] {
					r.fail("Pending", batch, "step %d, output %d, fed %d: token %d, want %d", step, i, batch.Tokens[batch.Outputs[i].Row], result.Token, want[i])
				}
			}
		}
	}
	ahead()
}

// issueEmbed starts the program as a model does, and gives the residual.
func (r *rig) issueEmbed(embedding tensor) *buffer {
	all := r.whole(r.model.Hidden)
	table, residual := r.matrix(embedding, layout.Plain, r.vocabulary(), all), r.buffer(layout.PerToken, layout.Wide, all)
	r.issue(func(rank int, ops device.Ops) { ops.Embed(residual.on[rank], table.on(rank), r.shares[rank], 1) })
	return residual
}

// issueHead ends the program as a model does.
func (r *rig) issueHead(residual *buffer, head matrices) {
	selected := r.buffer(layout.PerOutput, layout.Wide, r.whole(r.model.Hidden))
	r.logits = r.buffer(layout.PerOutput, layout.Wide, r.vocabulary())
	r.issue(func(rank int, ops device.Ops) {
		ops.Select(selected.on[rank], residual.on[rank])
		ops.Project(r.logits.on[rank], selected.on[rank], device.Projection{Weight: head.on(rank)})
	})
}

// issueLayer adds one of a Llama's layers.
func (r *rig) issueLayer(residual *buffer, group int) {
	m, all := r.model, r.whole(r.model.Hidden)
	norm, attentions := r.newNorm(m.Norm, m.Hidden, 1), r.attentions(group)
	toQKV := r.place(r.newWeight(qkvCols(m.Attention), m.Hidden), layout.Plain, r.qkv(m.Attention), all)
	fromHeads := r.place(r.newWeight(m.Hidden, m.Heads*m.HeadDim), layout.Plain, all, r.heads(m.Attention))
	up := r.place(r.newWeight(2*m.FFN, m.Hidden), layout.Gated, r.gateAndUp(), all)
	down := r.place(r.newWeight(m.Hidden, m.FFN), layout.Plain, all, r.ffn())
	qkv, heads, ffn := r.buffer(layout.PerToken, layout.Narrow, r.qkv(m.Attention)), r.buffer(layout.PerToken, layout.Narrow, r.heads(m.Attention)), r.buffer(layout.PerToken, layout.Narrow, r.ffn())
	r.issue(func(rank int, ops device.Ops) {
		x := residual.on[rank]
		ops.Project(qkv.on[rank], x, device.Projection{Norm: norm.on(rank), Weight: toQKV.on(rank)})
		ops.Attend(heads.on[rank], qkv.on[rank], attentions[rank])
		ops.Accumulate(x, heads.on[rank], fromHeads.on(rank), nil, device.Addition{})
		ops.Project(ffn.on[rank], x, device.Projection{Norm: norm.on(rank), Weight: up.on(rank), Activation: m.Activation})
		ops.Accumulate(x, ffn.on[rank], down.on(rank), nil, device.Addition{})
	})
}

// invariance tests that a token's results are the same bits whatever its batch, its chunk and its blocks.
func (s suite) invariance(t *testing.T) {
	m := llama(40, 70, 100)
	m.Attention = arch.Attention{Heads: 4, KVHeads: 2, HeadDim: 24, Rotary: newRotary(24, false)}
	layers := []arch.Attention{m.Attention, m.Attention}
	layers[1].Window = 270
	quantized := m
	quantized.FFN, quantized.Format = 72, arch.Format{Values: arch.Uint4, Group: 16, Zeros: true}
	s.each(t, []shape{
		{model: m, layers: layers, ranks: 1, context: 560, blocks: 64},
		{model: m, layers: layers, ranks: 3, context: 560, blocks: 64},
		{model: quantized, layers: layers, ranks: 2, context: 560, blocks: 64},
	}, testInvariance)
}

func testInvariance(r *rig) {
	m := r.model
	residual := r.issueEmbed(r.normal(m.Vocab, m.Hidden, 0, 1, r.dtype))
	for group := range r.layers {
		r.issueLayer(residual, group)
	}
	r.issueHead(residual, r.matrix(r.weights(m.Vocab, m.Hidden), layout.Plain, r.vocabulary(), r.whole(m.Hidden)))
	r.ready()

	tokens := r.batch(r.plan.MaxModelLen).Tokens
	// score feeds the tokens in chunks, each after up to so many of another sequence's.
	score := func(chunk func() int, others int) (values []float32) {
		blocks := r.random.Perm(r.plan.Caches[0].Blocks)
		tables := func(blocks []int) []layout.BlockTable {
			return slices.Repeat([]layout.BlockTable{{Blocks: blocks}}, len(r.layers))
		}
		for start := 0; start < len(tokens); {
			batch, n := new(device.Batch), min(chunk(), len(tokens)-start)
			if others > 0 {
				r.add(batch, device.Seq{Slot: 1, Len: 1 + r.random.IntN(others), Tables: tables(blocks[len(tokens)/layout.BlockSize:])})
			}
			first, outputs := len(batch.Tokens), len(batch.Outputs)
			batch.Seqs = append(batch.Seqs, device.Seq{Start: start, Len: n, Tables: tables(blocks[:len(tokens)/layout.BlockSize])})
			batch.Tokens = append(batch.Tokens, tokens[start:start+n]...)
			for i := range n {
				batch.Outputs = append(batch.Outputs, device.Output{Row: first + i, Score: true, Target: tokens[start+i], Logprobs: true})
			}
			results := r.step(batch)[outputs:]
			rows := r.read(residual, 0, first+n).slice(first, n)
			for i, result := range results {
				values = append(append(values, rows.row(i)...), result.Logprob)
			}
			start += n
		}
		return values
	}
	want := score(func() int { return r.plan.MaxTokens }, 0)
	for name, got := range map[string][]float32{
		"a token at a time":              score(func() int { return 1 }, 0),
		"in odd chunks beside another's": score(func() int { return 1 + r.random.IntN(40) }, 90),
	} {
		for i := 0; i < len(want); i += m.Hidden + 1 {
			if !sameBits(got[i:][:m.Hidden+1], want[i:][:m.Hidden+1]) {
				r.t.Errorf("%s, position %d has other bits than in the largest chunks", name, i/(m.Hidden+1))
				break
			}
		}
	}
}

package devicetest

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/plan"
)

// rig is one open group, and the program that a test builds on it.
type rig struct {
	suite
	t      *testing.T
	random *rand.Rand
	model  model
	layers []arch.Attention
	mode   device.LogprobsMode
	plan   plan.Plan
	group  device.Group
	ranks  []device.Rank
	shares []layout.Span // Each rank's, of the vocabulary.

	uploads []upload // Those still to be made, before the first step.
	program []func(rank int, ops device.Ops)
	logits  *buffer // The program ends by sampling them.
	failed  map[string]int
}

const (
	maxSeqs     = 130
	maxGuesses  = 40
	stepTimeout = 2 * time.Minute // Enough for an emulator, or to compile kernels.
)

var greedy = device.Sampling{Repetition: 1, TopP: 1}

func (s suite) newRig(t *testing.T, c shape) *rig {
	t.Helper()
	r := &rig{suite: s, t: t, random: rand.New(rand.NewPCG(1, 2)), model: c.model, layers: c.layers, mode: c.logprobs, failed: map[string]int{}}
	r.plan = plan.Plan{
		DType:       s.dtype,
		FP8Cache:    c.fp8Cache,
		MaxModelLen: cmp.Or(c.context, 512),
		MaxSeqs:     maxSeqs,
		MaxTokens:   cmp.Or(c.tokens, max(maxSeqs, slices.Max(s.rowCounts()))),
		MaxGuesses:  c.guesses,
		Ranks:       make([]plan.Rank, c.ranks),
	}
	r.plan.MaxOutputs = min(r.plan.MaxTokens, 2*maxSeqs)
	for _, a := range c.layers {
		r.plan.Caches = append(r.plan.Caches, plan.Cache{Window: a.Window, Blocks: cmp.Or(c.blocks, 32)})
	}
	for rank := range c.ranks {
		r.plan.Ranks[rank] = r.book(rank)
		r.shares = append(r.shares, r.plan.Shard(rank).Values(columns(r.model.Vocab)))
	}
	if c.adjust != nil {
		c.adjust(&r.plan, r.rules())
	}
	var err error
	r.group, err = s.open(device.Config{Plan: r.plan, Local: plan.Span{Len: c.ranks}, Logprobs: c.logprobs, Env: s.Env})
	r.must(err)
	t.Cleanup(func() {
		if err := r.group.Close(); err != nil {
			t.Errorf("Close: %v", err)
		}
	})
	if r.ranks = r.group.Ranks(); len(r.ranks) != c.ranks {
		t.Fatalf("the group has %d ranks, want %d", len(r.ranks), c.ranks)
	}
	return r
}

func (s suite) rules() layout.Rules {
	return map[plan.Kind]layout.Rules{plan.CPU: layout.CPU{DType: s.dtype}, plan.CUDA: layout.CUDA{}}[s.Kind]
}

// book leaves room for several of each of the model's matrices and buffers.
func (r *rig) book(index int) plan.Rank {
	m, p := r.model, r.plan
	wide := m.Hidden + 2*m.FFN + 3*m.Heads*m.HeadDim + 256
	rank := plan.Rank{
		Device:  r.Device,
		Widths:  layout.Widths{Residual: m.Hidden, Inner: max(m.FFN, m.Heads*m.HeadDim), Gated: m.FFN, Vocab: m.Vocab, Logits: m.Vocab, Ranks: len(p.Ranks)},
		Weights: int64(4 * (m.Hidden + 64) * (4*wide + 2*m.Vocab + 2*p.MaxModelLen)),
	}
	if m.Format.Quantized() {
		rank.Widths.Quantized = max(m.Hidden, m.FFN)
	}
	if m.Format.FP8Inputs {
		rank.Widths.FP8Inputs = rank.Widths.Quantized
	}
	rank.Workspace = int64(4*(16*p.MaxTokens*wide+4*p.MaxOutputs*(m.Vocab+64)) + 160<<20)
	for group, c := range p.Caches {
		rank.KV += int64(c.Blocks * r.rules().BlockBytes(r.cacheOn(index, group)))
	}
	rank.Booked = rank.Weights + rank.Workspace + rank.KV
	return rank
}

// roomFor adds bytes of weights and of workspace to every rank's plan.
func roomFor(bytes int) func(*plan.Plan, layout.Rules) {
	return func(p *plan.Plan, _ layout.Rules) {
		for i := range p.Ranks {
			rank := &p.Ranks[i]
			rank.Weights, rank.Workspace, rank.Booked = rank.Weights+int64(bytes), rank.Workspace+int64(bytes), rank.Booked+2*int64(bytes)
		}
	}
}

// cacheOn gives a rank's part of a cache group. It has two layers, of which the tests use the second.
func (r *rig) cacheOn(rank, group int) layout.Cache {
	a, shard := &r.layers[group], r.plan.Shard(rank)
	c := layout.Cache{
		Group: group, Layers: 2, Window: a.Window, TwoWay: a.TwoWay, Variant: layout.VariantOf(a),
		Heads: shard.Units(a.QueryAxis()).Len, KVHeads: shard.Units(a.KVAxis()).Len, HeadDim: a.HeadDim,
	}
	if c.FP8 = r.plan.FP8Cache; c.FP8 {
		c.Scales = slices.Concat(make([]arch.CacheScale, c.KVHeads), a.CacheScales[shard.Units(a.KVAxis()).Start:][:c.KVHeads])
	}
	return c
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// issue adds to the program.
func (r *rig) issue(op func(rank int, ops device.Ops)) { r.program = append(r.program, op) }

func (r *rig) forward(rank int, ops device.Ops) {
	for _, op := range r.program {
		op(rank, ops)
	}
	ops.Sample(r.logits.on[rank], r.shares)
}

// ready ends the building of the program.
func (r *rig) ready() {
	r.t.Helper()
	if r.logits == nil {
		r.logits = r.buffer(layout.PerOutput, layout.Wide, r.vocabulary())
		r.write(r.logits, newTensor(r.plan.MaxOutputs, r.model.Vocab))
	}
	r.upload()
	r.must(r.group.Start(r.t.Context()))
}

func (r *rig) submit(batch *device.Batch) {
	r.t.Helper()
	r.must(r.group.Submit(batch, r.forward))
}

func (r *rig) collect(batch *device.Batch) []device.Result {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), stepTimeout)
	defer cancel()
	results, err := r.group.Collect(ctx)
	if err != nil {
		r.t.Fatalf("%s: %v", describe(batch), err)
	}
	if len(results) != len(batch.Outputs) {
		r.t.Fatalf("%s: %d results for %d outputs", describe(batch), len(results), len(batch.Outputs))
	}
	return results
}

// applyMasks gives the latest step its masks, if it has any.
func (r *rig) applyMasks(masks []device.Mask) {
	r.t.Helper()
	if len(masks) > 0 {
		copy(r.group.Masks(), slices.Concat(masks...))
		r.must(r.group.ApplyMasks())
	}
}

func (r *rig) step(batch *device.Batch, masks ...device.Mask) []device.Result {
	r.t.Helper()
	r.submit(batch)
	r.applyMasks(masks)
	return r.collect(batch)
}

// batches gives steps for a program without attention. Each number of rows
// comes as prefill, and as decode often enough for a device to replay it.
func (r *rig) batches() (batches []*device.Batch) {
	for _, rows := range r.rowCounts() {
		if rows > r.plan.MaxTokens {
			continue
		}
		batches = append(batches, r.batch((rows+1)/2, rows/2))
		for range sized(r.suite, 1, 3) {
			if rows <= r.plan.MaxSeqs {
				batches = append(batches, r.batch(slices.Repeat([]int{1}, rows)...))
			}
		}
	}
	unsampled := r.batch(3)
	unsampled.Outputs = nil
	return append(batches, unsampled, r.batch(1))
}

// fewBatches is batches for a program with many variants: one row, a few, tens and hundreds. The first two
// come often enough for a device to replay them, and one step has no outputs.
func (r *rig) fewBatches() (batches []*device.Batch) {
	for _, size := range [][2]int{{1, 1}, {5, 5}, {37, 18}, {fewBatchesTokens, maxSeqs}} {
		tokens, lengths := size[0], slices.Repeat([]int{1}, size[1])
		lengths[0] += tokens - len(lengths)
		if batches = append(batches, r.batch(lengths...)); tokens == len(lengths) {
			batches = append(batches, r.batch(lengths...), r.batch(lengths...))
		}
	}
	unsampled := r.batch(3)
	unsampled.Outputs = nil
	return append(batches, unsampled, r.batch(1))
}

// fewBatchesTokens is the most tokens in one of fewBatches.
const fewBatchesTokens = 290

// batch makes sequences of these lengths at random positions, with random
// tokens, and samples after each. They have no blocks.
func (r *rig) batch(lengths ...int) *device.Batch {
	batch := new(device.Batch)
	for slot, n := range lengths {
		if n > 0 {
			r.add(batch, device.Seq{Slot: slot, Start: r.random.IntN(r.plan.MaxModelLen - n + 1), Len: n})
		}
	}
	return batch
}

// add puts a sequence in a batch, with random tokens and an output after the last.
func (r *rig) add(batch *device.Batch, seq device.Seq) {
	batch.Seqs = append(batch.Seqs, seq)
	for range seq.Len {
		batch.Tokens = append(batch.Tokens, r.random.IntN(r.model.Vocab))
	}
	batch.Outputs = append(batch.Outputs, device.Output{Row: len(batch.Tokens) - 1, Slot: seq.Slot, Sampling: greedy})
}

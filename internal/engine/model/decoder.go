// Package model is the one decoder that every architecture reduces to, as one
// rank sees it: its handles to what package layout lists, and the operations of a step.
package model

import (
	"cmp"
	"math"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// Decoder is one rank's share of a model: a step's operations, in order, each bound to its weights and buffers.
type Decoder struct {
	stages []stage
	Slots  map[arch.Param]Slots // For each tensor that adapters can change.
}

// A stage issues a few of those operations.
type stage func(device.Ops)

// Forward issues one step's operations, which are the same for every batch.
func (d *Decoder) Forward(ops device.Ops) {
	for _, issue := range d.stages {
		issue(ops)
	}
}

// builder writes a Decoder.
type builder struct {
	Decoder
	handles
	model *layout.Model
	shard layout.Shard
}

// New allocates a shard of a model on a rank. The decoder is ready once all the parts are filled.
func New(m *layout.Model, shard layout.Shard, rank device.Rank) (*Decoder, []Part, error) {
	h, parts, err := allocate(m, shard, rank)
	if err != nil {
		return nil, nil, err
	}
	b := builder{handles: h, model: m, shard: shard}
	if m.TiedHead {
		b.matrices[arch.Param{Role: arch.Head}] = b.matrix(arch.Embedding, 0)
	}
	if b.Slots, err = b.adapt(m, shard, rank); err != nil {
		return nil, nil, err
	}
	b.embed()
	for i := range m.Depth() {
		b.layer(i)
	}
	if m.MTP != nil {
		b.handOver()
		rank.Predict(b.predictor())
	}
	finalNorm := b.norm(m.FinalNorm, arch.FinalNorm, 0)
	if m.Pooling != nil {
		b.pool()
		finalNorm = device.Norm{}
	}
	if !m.Headless {
		b.head(finalNorm)
	}
	return &b.Decoder, parts, nil
}

func (b *builder) then(stages ...stage) { b.stages = append(b.stages, stages...) }

func (b *builder) residual(extent layout.Extent) device.Buffer {
	return b.buffers[b.model.Residual(extent)]
}

// embed fills the residual from the tokens.
func (b *builder) embed() {
	m, x := b.model, b.residual(layout.PerToken)
	lookUp := func(out device.Buffer, role arch.Role, scale float32) {
		table, vocab := b.matrix(role, 0), b.shard.Values(m.VocabAxis())
		b.then(func(ops device.Ops) { ops.Embed(out, table, vocab, scale) })
	}
	if embedded := b.buffers[m.Embedded(layout.PerToken)]; embedded == nil {
		lookUp(x, arch.Embedding, cmp.Or(m.EmbedScale, 1))
	} else {
		lookUp(embedded, arch.Embedding, cmp.Or(m.EmbedScale, 1))
		b.then(project(x, embedded, b.projection(arch.ProjectIn, 0, device.Norm{})))
	}
	if positions := b.matrix(arch.Positions, 0); positions != nil {
		b.then(func(ops device.Ops) { ops.AddPositions(x, positions, m.PositionOffset) })
	}
	if types := b.matrix(arch.TokenTypes, 0); types != nil {
		b.then(func(ops device.Ops) { ops.AddTokenTypes(x, types) })
	}
	if norm := b.norm(m.EmbeddingNorm, arch.EmbeddingNorm, 0); norm.Weight != nil {
		b.then(func(ops device.Ops) { ops.Normalize(x, norm) })
	}
	if width := m.LayerInputs.Width; width > 0 {
		b.then(project(b.buffers[m.ProjectedInputs()], x, b.projection(arch.InputProjection, 0, device.Norm{})))
		lookUp(b.buffers[m.EmbeddedInputs()], arch.InputEmbedding, float32(math.Sqrt(float64(width))))
	}
}

// layer runs a layer's blocks on the residual.
func (b *builder) layer(i int) {
	spec, blocks := &b.model.Layers[i], b.model.Blocks[i]
	extent := blocks[1].Extent
	x, scale := b.residual(extent), b.matrix(arch.LayerScale, i)
	// The layer's scale goes with its last addition.
	var ffnScale device.Matrix
	if spec.Input == nil {
		ffnScale = scale
	}

	mixer, ffn := b.block(&blocks[0], arch.MixerNorm, arch.MixerOutNorm, extent), b.block(&blocks[1], arch.FFNNorm, arch.FFNOutNorm, extent)
	if spec.FFN.Parallel {
		b.then(mixer.read, ffn.read, mixer.addTo(x, nil))
	} else {
		b.then(mixer.read, mixer.addTo(x, nil), ffn.read)
	}
	if spec.Beside == nil {
		b.then(ffn.addTo(x, ffnScale))
	} else {
		joint, beside := b.buffers[b.model.Joint(extent)], b.block(&blocks[2], arch.BesideNorm, arch.BesideOutNorm, extent)
		both := device.Addition{Norm: b.norm(spec.JointNorm, arch.JointNorm, i), Factor: ffnScale}
		ffn.addition.Replace = true
		b.then(ffn.addTo(joint, nil), beside.read, beside.addTo(joint, nil), func(ops device.Ops) { ops.Add(x, joint, both) })
	}
	if spec.Input != nil {
		input := b.block(&blocks[len(blocks)-1], arch.InputNorm, arch.InputOutNorm, extent)
		b.then(input.read, input.addTo(x, scale))
	}
}

// head turns the residual of each output into a token.
func (b *builder) head(norm device.Norm) {
	m, x, logits := b.model, b.residual(layout.PerOutput), b.buffers[b.model.Logits()]
	head := b.projection(arch.Head, 0, norm)
	if projected := b.buffers[m.Embedded(layout.PerOutput)]; projected != nil { // The final norm then comes before the projection out.
		b.then(project(projected, x, b.projection(arch.ProjectOut, 0, head.Norm)))
		x, head.Norm = projected, device.Norm{}
	}
	b.then(project(logits, x, head))
	if scale := cmp.Or(m.LogitScale, 1); scale != 1 || m.LogitCap != 0 {
		b.then(func(ops device.Ops) { ops.Rescale(logits, scale, m.LogitCap) })
	}
	shares := make([]layout.Span, b.shard.Ranks)
	for rank := range shares {
		shares[rank] = layout.Shard{Rank: rank, Ranks: len(shares)}.Values(m.VocabAxis())
	}
	b.then(func(ops device.Ops) { ops.Sample(logits, shares) })
}

func project(out, x device.Buffer, p device.Projection) stage {
	return func(ops device.Ops) { ops.Project(out, x, p) }
}

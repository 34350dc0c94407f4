package model

import (
	"cmp"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// handOver ends the model's own layers where an MTP head follows them. The head reads every token's normalized
// output, so the last layer couldn't leave out the rows without an output. A pooling by the mean does all this itself.
func (b *builder) handOver() {
	tokens, outputs := b.residual(layout.PerToken), b.residual(layout.PerOutput)
	if norm := b.norm(b.model.FinalNorm, arch.FinalNorm, 0); !b.model.Averages() {
		b.then(func(ops device.Ops) {
			ops.Select(outputs, tokens)
			ops.Normalize(tokens, norm)
		})
	}
}

// predictor gives the MTP head. It runs between the model's forward passes, so it borrows their buffers.
func (b *builder) predictor() device.Predictor {
	m, layer := b.model, b.model.Depth()
	hidden, output := b.residual(layout.PerToken), b.residual(layout.PerOutput)
	embedded, joined := b.buffers[m.MTPEmbedded()], b.buffers[m.MTPInput()]
	table, vocab, cols := b.matrix(arch.Embedding, 0), b.shard.Values(m.VocabAxis()), b.shard.Values(m.MTPAxis())
	norm := func(role arch.Role) device.Norm { return b.norm(m.MTP.Norm, role, layer) }
	embeddingNorm, hiddenNorm, outputNorm, in := norm(arch.MTPEmbeddingNorm), norm(arch.MTPHiddenNorm), norm(arch.MTPNorm), b.matrix(arch.MTPIn, layer)

	head := builder{handles: b.handles, model: m, shard: b.shard}
	head.then(func(ops device.Ops) {
		ops.Embed(embedded, table, vocab, cmp.Or(m.EmbedScale, 1))
		ops.Normalize(embedded, embeddingNorm)
		ops.Normalize(hidden, hiddenNorm)
		ops.Join(joined, embedded, hidden, cols)
		ops.Accumulate(hidden, joined, in, nil, device.Addition{Replace: true})
	})
	head.layer(layer)
	head.then(func(ops device.Ops) { ops.Normalize(output, outputNorm) })
	return device.Predictor{
		Advance: head.Forward, Hidden: hidden, Output: output,
		Head: b.matrix(arch.Head, 0), Logits: b.buffers[m.Logits()], Tokens: vocab,
	}
}

package model

import (
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// New allocates a shard of a model on a rank. The decoder is ready once all the parts are filled.
func New(m *layout.Model, shard layout.Shard, rank device.Rank) (*Decoder, []Part, error) {
	h, parts, err := allocate(m, shard, rank)
	if err != nil {
		return nil, nil, err
	}
	d := &Decoder{
		vocab:          shard.Values(m.VocabAxis()),
		embedding:      h.matrices[arch.Param{Role: arch.Embedding}],
		projectIn:      h.projection(arch.ProjectIn, 0, device.Norm{}),
		positions:      h.matrices[arch.Param{Role: arch.Positions}],
		positionOffset: m.PositionOffset,
		head:           h.projection(arch.Head, 0, h.norm(m.FinalNorm, arch.FinalNorm, 0)),
		logits:         h.buffers[m.Logits()],
	}
	for other := range shard.Ranks {
		d.shares = append(d.shares, layout.Shard{Rank: other, Ranks: shard.Ranks}.Values(m.VocabAxis()))
	}
	for _, extent := range []layout.Extent{layout.PerToken, layout.PerOutput} {
		d.residual[extent], d.embedded[extent] = h.buffers[m.Residual(extent)], h.buffers[m.Embedded(extent)]
	}
	if m.TiedHead {
		d.head.Weight = d.embedding
	}
	if m.EmbedDim != m.Hidden { // The final norm then comes before the projection out.
		d.projectOut, d.head.Norm = h.projection(arch.ProjectOut, 0, d.head.Norm), device.Norm{}
	}
	for i := range m.Blocks {
		d.blocks = append(d.blocks, h.block(&m.Blocks[i]))
	}
	return d, parts, nil
}

func (h handles) block(spec *layout.Block) block {
	b := block{inner: h.buffers[spec.Inner]}
	if spec.LastMixer {
		b.selected = h.buffers[spec.Inner.Selected()]
	}
	preNorm := h.norm(spec.Norm, spec.NormRole, spec.Layer)
	if spec.PostNorm {
		b.postNorm, preNorm = preNorm, device.Norm{}
	}
	switch {
	case spec.Attention != nil:
		h.attention(&b, spec, preNorm)
	case spec.Dense != nil:
		h.dense(&b, spec, preNorm)
	}
	return b
}

// attention gives a block the body and the output projection of an arch.Attention.
func (h handles) attention(b *block, spec *layout.Block, preNorm device.Norm) {
	in, qkv, heads := h.projection(arch.Query, spec.Layer, preNorm), h.buffers[spec.QKV], b.inner
	attention := device.Attention{
		Cache:     h.caches[spec.Cache],
		Layer:     spec.CacheLayer,
		QueryNorm: h.norm(spec.Attention.QKNorm, arch.QueryNorm, spec.Layer),
		KeyNorm:   h.norm(spec.Attention.QKNorm, arch.KeyNorm, spec.Layer),
	}
	if spec.Rotary >= 0 {
		attention.Rotary = h.rotaries[spec.Rotary]
	}
	b.body = func(ops device.Ops, residual device.Buffer) {
		ops.Project(qkv, residual, in)
		ops.Attend(heads, qkv, attention)
	}
	b.out, b.outBias = h.linear(arch.AttentionOut, spec.Layer)
}

// dense gives a block the body and the output projection of an arch.Dense.
func (h handles) dense(b *block, spec *layout.Block, preNorm device.Norm) {
	first := arch.Up
	if spec.Dense.Gated {
		first = arch.Gate
	}
	in, activated := h.projection(first, spec.Layer, preNorm), b.inner
	in.Activation = spec.Dense.Activation
	b.body = func(ops device.Ops, residual device.Buffer) { ops.Project(activated, residual, in) }
	b.out, b.outBias = h.linear(arch.Down, spec.Layer)
}

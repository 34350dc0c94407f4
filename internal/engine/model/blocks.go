package model

import (
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// block is an arch.Block on a rank, in two halves.
type block struct {
	// read does all that a rank can by itself, from the residual.
	read stage
	// sum finishes the block's output together with the other ranks, and adds it to a buffer.
	sum func(ops device.Ops, to device.Buffer, a device.Addition)

	addition device.Addition
	postNorm device.Norm
}

// addTo gives the block's second half. factor is as in device.Addition.
func (k block) addTo(residual device.Buffer, factor device.Matrix) stage {
	k.addition.Factor = factor
	return func(ops device.Ops) {
		if k.sum(ops, residual, k.addition); k.postNorm.Weight != nil {
			ops.Normalize(residual, k.postNorm)
		}
	}
}

// block binds a block whose norms have those roles, and whose output is wanted for the rows of an extent.
func (b *builder) block(spec *layout.Block, norm, outNorm arch.Role, wanted layout.Extent) block {
	k := block{addition: device.Addition{Norm: b.norm(spec.OutNorm, outNorm, spec.Layer), Scale: spec.Scale}}
	preNorm := b.norm(spec.Norm, norm, spec.Layer)
	if spec.PostNorm {
		k.postNorm, preNorm = preNorm, device.Norm{}
	}
	var out arch.Role
	switch {
	case spec.Attention != nil:
		k.read, out = b.attention(spec, preNorm), arch.AttentionOut
	case spec.Delta != nil:
		k.read, out = b.delta(spec, preNorm), arch.DeltaOut
	case spec.Dense != nil:
		k.read, out = b.dense(spec, preNorm), arch.Down
	case spec.LayerInput != nil:
		k.read, out = b.layerInput(spec, preNorm), arch.InputDown
	case spec.Experts != nil:
		b.experts(&k, spec, preNorm)
		return k
	}

	inner := b.buffers[spec.Inner]
	if wanted != spec.Extent {
		read, all, selected := k.read, inner, b.buffers[spec.Inner.Selected()]
		tokens, outputs := b.residual(spec.Extent), b.residual(wanted)
		inner, k.read = selected, func(ops device.Ops) {
			read(ops)
			ops.Select(outputs, tokens)
			ops.Select(selected, all)
		}
	}
	weight, bias := b.linear(out, spec.Layer)
	k.sum = func(ops device.Ops, to device.Buffer, a device.Addition) { ops.Accumulate(to, inner, weight, bias, a) }
	return k
}

func (b *builder) attention(spec *layout.Block, preNorm device.Norm) stage {
	a, x, qkv, heads := spec.Attention, b.residual(spec.Extent), b.buffers[spec.Projected], b.buffers[spec.Inner]
	in := b.projection(arch.Query, spec.Layer, preNorm)
	attention := device.Attention{
		Cache: b.caches[spec.Cache], Layer: spec.CacheLayer, QueryNorm: b.norm(a.QKNorm, arch.QueryNorm, spec.Layer),
		ValueNorm: a.ValueNorm, Scale: a.Scale, SoftCap: a.SoftCap, Sinks: b.matrix(arch.Sinks, spec.Layer), Gated: a.Gated, KV: a.KV,
	}
	if a.KV != arch.BorrowedKV {
		attention.KeyNorm = b.norm(a.QKNorm, arch.KeyNorm, spec.Layer)
	}
	if spec.Rotary >= 0 {
		attention.Rotary = b.rotaries[spec.Rotary]
	}
	var sections [2]device.Section
	if a.WholeQKNorm {
		queries, keys := a.QueryAxis(), a.KVAxis()
		first := layout.Span{Len: b.shard.Values(queries).Len}
		second := layout.Span{Start: first.Len, Len: b.shard.Values(keys).Len}
		sections[0] = device.Section{Cols: first, Norm: attention.QueryNorm, Share: 1 / float32(queries.Len())}
		sections[1] = device.Section{Cols: second, Norm: attention.KeyNorm, Share: 1 / float32(keys.Len()*b.shard.Holders(keys))}
		attention.QueryNorm, attention.KeyNorm = device.Norm{}, device.Norm{}
	}
	return func(ops device.Ops) {
		if ops.Project(qkv, x, in); a.WholeQKNorm {
			ops.NormalizeAcross(qkv, sections)
		}
		ops.Attend(heads, qkv, attention)
	}
}

func (b *builder) delta(spec *layout.Block, preNorm device.Norm) stage {
	x, qkvz, rates, heads := b.residual(spec.Extent), b.buffers[spec.Projected], b.buffers[spec.Rates], b.buffers[spec.Inner]
	toQKVZ, toRates := b.projection(arch.DeltaQuery, spec.Layer, preNorm), b.projection(arch.WriteRate, spec.Layer, preNorm)
	recurrence := device.Recurrence{
		States: b.states, Layer: spec.CacheLayer, Taps: b.matrix(arch.QueryTaps, spec.Layer),
		DecayLog: b.matrix(arch.DecayLog, spec.Layer), DecayBias: b.matrix(arch.DecayBias, spec.Layer),
		Norm: b.norm(spec.Delta.Norm, arch.DeltaNorm, spec.Layer),
	}
	return func(ops device.Ops) {
		ops.Project(qkvz, x, toQKVZ)
		ops.Project(rates, x, toRates) // It is so small that a GPU can run it beside the first.
		ops.Recur(heads, qkvz, rates, recurrence)
	}
}

func (b *builder) dense(spec *layout.Block, preNorm device.Norm) stage {
	first := arch.Up
	if spec.Dense.Gated {
		first = arch.Gate
	}
	in := b.projection(first, spec.Layer, preNorm)
	in.Activation = spec.Dense.Activation
	return project(b.buffers[spec.Inner], b.residual(spec.Extent), in)
}

func (b *builder) layerInput(spec *layout.Block, preNorm device.Norm) stage {
	m, x, gate := b.model, b.residual(spec.Extent), b.buffers[spec.Inner]
	in := b.projection(arch.InputGate, spec.Layer, preNorm)
	in.Activation = spec.LayerInput.Activation
	input := device.LayerInput{
		Projected: b.buffers[m.ProjectedInputs()], Embedded: b.buffers[m.EmbeddedInputs()],
		Layer: layout.Span{Start: spec.Layer * m.LayerInputs.Width, Len: m.LayerInputs.Width}, Cols: b.shard.Values(spec.LayerInput.Axis()),
		Norm: b.norm(m.LayerInputs.Norm, arch.InputProjectionNorm, 0),
	}
	input.Norm.Epsilon *= float32(m.Hidden) // That is all that dividing the norm's input by √Hidden changes.
	return func(ops device.Ops) {
		ops.Project(gate, x, in)
		ops.Modulate(gate, input)
	}
}

// experts gives a block both halves of a mixture. The first is only its router.
func (b *builder) experts(k *block, spec *layout.Block, preNorm device.Norm) {
	e, layer, x, logits := spec.Experts, spec.Layer, b.residual(spec.Extent), b.buffers[spec.Projected]
	router := b.projection(arch.Router, layer, preNorm)
	if e.RouterNorm.Kind != arch.NoNorm {
		router.Norm = b.norm(e.RouterNorm, arch.RouterNorm, layer)
	}
	m := device.Mixture{
		Routing: e.Routing, SelectionBias: b.matrix(arch.SelectionBias, layer), ExpertScales: b.matrix(arch.ExpertScales, layer),
		Norm: preNorm, First: b.shard.Units(e.StackAxis()).Start, Activation: e.Activation, Clamp: e.Clamp,
		SharedIn: b.matrix(arch.SharedGate, layer), SharedOut: b.matrix(arch.SharedDown, layer), SharedGate: e.SharedGate,
	}
	m.In, m.InBias = b.linear(arch.ExpertGate, layer)
	if m.Out, m.OutBias = b.linear(arch.ExpertDown, layer); b.shard.Values(e.Axis()).Start > 0 {
		m.OutBias = nil
	}
	k.read = project(logits, x, router)
	k.sum = func(ops device.Ops, to device.Buffer, a device.Addition) { ops.Experts(to, x, logits, m, a) }
}

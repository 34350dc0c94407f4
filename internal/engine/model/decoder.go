// Package model is the one decoder that every architecture reduces to, as one
// rank sees it: its handles to what package layout lists, and the operations of a step.
package model

import (
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
)

// Decoder is one rank's share of a model. Whatever its architecture lacks is nil.
type Decoder struct {
	vocab  layout.Span   // This rank's share,
	shares []layout.Span // and every rank's.

	embedding      device.Matrix
	projectIn      device.Projection
	positions      device.Matrix
	positionOffset int
	blocks         []block
	projectOut     device.Projection
	head           device.Projection

	residual [2]device.Buffer // [rows, Hidden], by layout.Extent.
	embedded [2]device.Buffer // [rows, EmbedDim], likewise.
	logits   device.Buffer    // [outputs, vocab]
}

// block is an arch.Block on a rank.
type block struct {
	// body is all that differs between kinds of block: it fills inner from the residual.
	body  func(ops device.Ops, residual device.Buffer)
	inner device.Buffer
	// selected, in the last mixer only, takes the rows of inner that have an output.
	selected device.Buffer

	out, outBias device.Matrix
	postNorm     device.Norm
}

// Forward issues one step's operations, which are the same for every batch.
func (d *Decoder) Forward(ops device.Ops) {
	x := d.residual[layout.PerToken]
	if embedded := d.embedded[layout.PerToken]; embedded == nil {
		ops.Embed(x, d.embedding, d.vocab)
	} else {
		ops.Embed(embedded, d.embedding, d.vocab)
		ops.Project(x, embedded, d.projectIn)
	}
	if d.positions != nil {
		ops.AddPositions(x, d.positions, d.positionOffset)
	}

	for i := range d.blocks {
		b := &d.blocks[i]
		b.body(ops, x)
		inner := b.inner
		if b.selected != nil {
			ops.Select(d.residual[layout.PerOutput], x)
			ops.Select(b.selected, inner)
			x, inner = d.residual[layout.PerOutput], b.selected
		}
		ops.Accumulate(x, inner, b.out, b.outBias)
		if b.postNorm.Weight != nil {
			ops.Normalize(x, b.postNorm)
		}
	}

	if projected := d.embedded[layout.PerOutput]; projected != nil {
		ops.Project(projected, x, d.projectOut)
		x = projected
	}
	ops.Project(d.logits, x, d.head)
	ops.Sample(d.logits, d.shares)
}

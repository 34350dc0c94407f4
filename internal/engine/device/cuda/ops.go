package cuda

import (
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// ops is one rank's device.Ops for one step.
type ops struct {
	*rank
	// barrier waits until every rank of the card has called it. One of their functions then runs.
	barrier func(collective func()) bool
	sums    int // How many there have been.
	pending pendingSum
	normed  normed
}

func (o *ops) rows(b *buffer) int { return o.card.shape.rows[b.extent] }

// rowGrid has a block for each row, and a thread for up to that many of its values.
func (o *ops) rowGrid(b *buffer, perThread int) nvidia.Grid {
	return nvidia.Grid{X: o.rows(b), Threads: min(roundUp(ceilDiv(b.stride, perThread), warp), 1024)}
}

func (o *ops) Embed(out device.Buffer, table device.Matrix, tokens layout.Span, scale float32) {
	c, to := o.card, out.(*buffer)
	o.sum(pendingSum{to: to, Addition: device.Addition{Replace: true, Scale: scale}}, func(term *buffer) {
		c.launch(c.embed, o.rowGrid(to, 8), term.at, addressOf(table), to.stride, tokens.Start, tokens.Len, c.scratch[layout.LastTokens].At)
		if m := table.(*matrix); c.adapts(m, to.extent) {
			c.adaptEmbedding(term, m, tokens)
		}
	})
}

func (o *ops) Accumulate(residual, x device.Buffer, weight, bias device.Matrix, a device.Addition) {
	c, to, m := o.card, residual.(*buffer), weight.(*matrix)
	rows, alone := o.rows(to), len(c.ranks) == 1 && c.allReducer == nil
	c.noteProduct(m)
	if alone && rows > maxReplayedRows && plain(a) && !a.Replace {
		// With no other term to wait for, the product can add its own, and the next norm moves half as much.
		if o.flushSum(); m.kernels != nil {
			o.quantizedLinear(to, input{at: x.(*buffer).at}, device.Projection{Weight: weight}, addToWide)
		} else {
			c.multiply(nvidia.Product{Out: to.at, OutType: to.dtype, X: x.(*buffer).at, Rows: rows, Add: true}, m)
		}
		if c.adapts(m, to.extent) {
			c.expand(to, to.at, c.shrink(x.(*buffer).at, m, to.extent), device.Projection{Weight: m})
		}
		if bias != nil {
			o.pending = pendingSum{to: to, bias: addressOf(bias)}
		}
		return
	}
	parts := 1
	o.sum(pendingSum{to: to, bias: addressOf(bias), Addition: a}, func(term *buffer) {
		if alone && !c.adapts(m, to.extent) {
			term.parts = &parts // The next norm adds them as it would several ranks' terms.
		}
		o.linear(term, input{at: x.(*buffer).at}, device.Projection{Weight: weight})
	})
	if parts > 1 {
		o.pending.count, o.pending.stride = parts, rows*to.stride
	}
}

func (o *ops) Add(residual, x device.Buffer, a device.Addition) {
	o.flushSum()
	o.pending = pendingSum{to: residual.(*buffer), wideTerm: x.(*buffer).at, Addition: a}
}

func (o *ops) AddPositions(x device.Buffer, table device.Matrix, offset int) {
	o.flushSum()
	b := x.(*buffer)
	o.card.launch(o.card.addPositions, o.rowGrid(b, 8), b.at, addressOf(table), b.stride, offset)
}

func (o *ops) Rescale(x device.Buffer, scale, softCap float32) {
	o.flushSum()
	b := x.(*buffer)
	o.card.launch(o.card.rescale, rowCopyGrid(o.rows(b), b.stride), int(b.extent), b.at, b.stride, scale, softCap)
}

func (o *ops) Project(out, x device.Buffer, p device.Projection) {
	from := x.(*buffer)
	in := o.narrowInput(from)
	o.card.noteProduct(p.Weight.(*matrix))
	if weight := p.Weight.(*matrix); weight.roundsInput(o.rows(from)) && !o.card.adapts(weight, from.extent) {
		in = o.card.fp8Input(o.rows(from), weight)
	}
	o.prepareInput(from, p.Norm, in)
	o.linear(out.(*buffer), in, p)
}

// linear is Project for an input that needs no norm.
func (o *ops) linear(out *buffer, in input, p device.Projection) {
	c, x, weight, rows := o.card, in.at, p.Weight.(*matrix), o.rows(out)
	up := layout.Padded(weight.half)
	if rows == 0 {
		return
	}
	if c.adapts(weight, out.extent) {
		o.adaptedLinear(out, in, p)
		return
	}
	if weight.kernels != nil {
		o.quantizedLinear(out, in, p, writingOf(out))
		return
	}
	if rows <= skinnyRows {
		c.launchSkinny(c.skinny, weight.strips(), skinnyWarps, x,
			int(out.extent), out.at, out.wide(), out.stride, x, weight.at, weight.stride, up, addressOf(p.Bias), int(p.Activation),
			byValue(c.readAheadAfter(weight, rows, weight.strips())))
		return
	}
	if c.inRows != nil && outrunsCuBLAS(weight, rows, out.parts == nil) {
		size := weight.productSize(rows, false)
		chosen, splits := chooseInRows(c.inRows.tilings, size, c.gpu.Multiprocessors)
		c.launchSplit(c.inRows, chosen, splits, size, newProduct(out, in, p, writingOf(out)), out, weight)
		return
	}
	usual := c.productRows(rows)
	// A pair of its blocks takes two tiles of rows, so it loses to cuBLAS if much of the last pair is empty.
	if pair := 2 * swigluTile; c.swiglu != nil && up > 0 && p.Activation == arch.SiLU && p.Bias == nil && usual > maxReplayedRows && 8*usual >= 7*roundUp(usual, pair) {
		c.launch(c.swiglu, nvidia.Grid{X: c.gpu.Multiprocessors &^ 1, Threads: swigluThreads}, int(out.extent), out.at, out.stride,
			c.stream.Tiles(x, rows, weight.stride, swigluTile), c.stream.Tiles(weight.at, weight.rows, weight.stride, swigluTile), weight.stride)
		return
	}
	product := out.at
	if up > 0 {
		product = c.scratchFor(layout.Product, out.capacity*weight.rows*out.dtype.Size())
	}
	c.multiply(nvidia.Product{Out: product, OutType: out.dtype, X: x, Rows: min(usual, out.capacity)}, weight)
	if up > 0 || p.Bias != nil || p.Activation != arch.Identity {
		c.launch(c.finish, rowCopyGrid(rows, out.stride),
			int(out.extent), out.at, out.wide(), out.stride, product, up, addressOf(p.Bias), int(p.Activation))
	}
}

// launchSkinny queues a product for a few rows of x. If the kernel ahead is another of the same x, the two run side by side.
func (c *card) launchSkinny(k *nvidia.Kernel, strips, warps int, x nvidia.Address, args ...any) {
	c.launch(k, nvidia.Grid{X: strips, Threads: warps * warp}, append(args, x == c.skinnyInput)...)
	c.skinnyInput = x
}

func (o *ops) Select(out, x device.Buffer) {
	o.flushSum()
	from := *x.(*buffer)
	from.stride = from.stride * from.dtype.Size() / 4 // Narrow values go as pairs.
	from.cols = from.stride
	o.card.copyRows(out.(*buffer).at, from.stride, &from, o.card.shape.rows[layout.PerOutput])
}

// rowCopyGrid has a thread for each eight values of each row.
func rowCopyGrid(rows, cols int) nvidia.Grid {
	const threads, perThread = 256, 8
	return nvidia.Grid{X: rows, Y: ceilDiv(cols, threads*perThread), Threads: threads}
}

// copyRows fills the first rows of out: each from its output's token if x has a row for each token, and otherwise from its own row of x.
func (c *card) copyRows(out nvidia.Address, stride int, x *buffer, rows int) {
	c.launch(c.copyOutputs, rowCopyGrid(rows, x.cols), out, stride, x.at, x.stride, x.cols, x.extent == layout.PerToken)
}

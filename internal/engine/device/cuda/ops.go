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
}

// pendingSum is a sum over ranks that has yet to be added to a buffer. It waits because
// the next operation is nearly always a norm of that buffer, and one kernel does both.
type pendingSum struct {
	to          *buffer
	replace     bool
	terms, bias nvidia.Address
	count       int
}

func (o *ops) rows(b *buffer) int { return o.card.shape.rows[b.extent] }

// rowGrid has a block for each row, and a thread for up to that many of its values.
func (o *ops) rowGrid(b *buffer, perThread int) nvidia.Grid {
	return nvidia.Grid{X: o.rows(b), Threads: min(roundUp(ceilDiv(b.stride, perThread), warp), 1024)}
}

func (o *ops) Embed(out device.Buffer, table device.Matrix, tokens layout.Span, _ float32) {
	c, to := o.card, out.(*buffer)
	o.sum(pendingSum{to: to, replace: true}, func(term nvidia.Address) {
		c.launch(c.embed, o.rowGrid(to, 8), term, addressOf(table), to.stride, tokens.Start, tokens.Len, c.scratch[layout.LastTokens].At)
	})
}

func (o *ops) Accumulate(residual, x device.Buffer, weight, bias device.Matrix, _ device.Addition) {
	c, to := o.card, residual.(*buffer)
	if rows, m := o.rows(to), weight.(*matrix); len(c.ranks) == 1 && c.allReducer == nil && rows > maxReplayedRows {
		// With no other term to wait for, the product can add its own, and the next norm moves half as much.
		if o.flushSum(); m.kernels != nil {
			o.quantizedLinear(to, input{at: x.(*buffer).at}, device.Projection{Weight: weight}, addToWide)
		} else {
			c.multiply(nvidia.Product{Out: to.at, OutType: to.dtype, X: x.(*buffer).at, Rows: rows, Add: true}, m)
		}
		if bias != nil {
			o.pending = pendingSum{to: to, bias: addressOf(bias)}
		}
		return
	}
	o.sum(pendingSum{to: to, bias: addressOf(bias)}, func(at nvidia.Address) {
		term := *to
		term.at, term.dtype = at, c.group.config.Plan.DType
		o.linear(&term, input{at: x.(*buffer).at}, device.Projection{Weight: weight})
	})
}

// sum has this rank write its term, and leaves the sum of every rank's pending.
func (o *ops) sum(d pendingSum, write func(term nvidia.Address)) {
	o.flushSum()
	if o.rows(d.to) == 0 {
		return
	}
	c, values := o.card, d.to.capacity*d.to.stride
	d.count = len(c.ranks)
	// A rank may write its next term before another has read the last, so sums alternate between the region's halves.
	d.terms = c.scratchFor(layout.Terms, 2*d.count*values*narrowBytes).Plus(o.sums % 2 * c.scratch[layout.Terms].Bytes / 2)
	o.sums++
	write(d.terms.Plus(o.onCard * values * narrowBytes))
	o.barrier(func() {
		if c.allReducer == nil {
			return
		}
		used := o.rows(d.to) * d.to.stride
		if len(c.ranks) > 1 {
			c.launchSum(d.terms, false, d.terms, false, len(c.ranks), values, used)
		}
		c.allReducer.sum(d.terms, used, c.group.config.Plan.DType)
	})
	if o.pending = d; c.allReducer != nil {
		o.pending.count = 1
	}
}

func (c *card) launchSum(out nvidia.Address, outWide bool, terms nvidia.Address, termsWide bool, count, stride, values int) {
	const threads = 256
	c.stream.Launch(c.sumTerms, nvidia.Grid{X: ceilDiv(values, 8*threads), Threads: threads}, out, outWide, terms, termsWide, count, stride, values)
}

// flushSum adds the pending sum, if there is one, by itself.
func (o *ops) flushSum() {
	if o.pending.to != nil {
		o.addNorm(o.pending.to, device.Norm{}, input{})
	}
}

// input is where a product's x is. It is narrow, or FP8 if its rows have scales.
type input struct{ at, scales nvidia.Address }

// addNorm adds any pending sum, and writes the norm of x to out, or else in place.
func (o *ops) addNorm(x *buffer, norm device.Norm, out input) {
	if o.pending.to != x {
		o.flushSum()
	}
	c, d := o.card, o.pending
	o.pending = pendingSum{}
	if d.to == nil && norm.Weight != nil && out.at != 0 {
		c.launch(c.normalize, o.rowGrid(x, 16), int(x.extent), x.at, x.cols, x.stride,
			addressOf(norm.Weight), addressOf(norm.Bias), norm.Kind == arch.LayerNorm, norm.Epsilon, out.at, out.scales)
		return
	}
	c.launch(c.addNorm, o.rowGrid(x, 16), int(x.extent), x.at, x.cols, x.stride, d.replace, d.terms, d.count, x.capacity*x.stride, d.bias,
		addressOf(norm.Weight), addressOf(norm.Bias), norm.Kind == arch.LayerNorm, norm.Epsilon, out.at, out.scales)
}

func (o *ops) AddPositions(x device.Buffer, table device.Matrix, offset int) {
	o.flushSum()
	b := x.(*buffer)
	o.card.launch(o.card.addPositions, o.rowGrid(b, 8), b.at, addressOf(table), b.stride, offset)
}

func (o *ops) Normalize(x device.Buffer, norm device.Norm) { o.addNorm(x.(*buffer), norm, input{}) }

func (o *ops) Project(out, x device.Buffer, p device.Projection) {
	from := x.(*buffer)
	normed := input{at: o.card.scratchFor(layout.Input, from.capacity*from.stride*narrowBytes)}
	if weight := p.Weight.(*matrix); weight.roundsInput(o.rows(from)) {
		normed = o.card.fp8Input(o.rows(from), weight)
	}
	o.addNorm(from, p.Norm, normed)
	o.linear(out.(*buffer), normed, p)
}

// linear is Project for an input that needs no norm.
func (o *ops) linear(out *buffer, in input, p device.Projection) {
	c, x, weight, rows := o.card, in.at, p.Weight.(*matrix), o.rows(out)
	up := layout.Padded(weight.half)
	if rows == 0 {
		return
	}
	if weight.kernels != nil {
		o.quantizedLinear(out, in, p, writingOf(out))
		return
	}
	if rows <= skinnyRows {
		c.launch(c.skinny, nvidia.Grid{X: weight.rows / 16, Threads: skinnyThreads},
			int(out.extent), out.at, out.wide(), out.stride, x, weight.at, weight.stride, up, addressOf(p.Bias), int(p.Activation))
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
		const threads = 256
		c.launch(c.finish, nvidia.Grid{X: rows, Y: ceilDiv(out.stride, 8*threads), Threads: threads},
			int(out.extent), out.at, out.wide(), out.stride, product, up, addressOf(p.Bias), int(p.Activation))
	}
}

func (o *ops) Select(out, x device.Buffer) {
	o.flushSum()
	from := *x.(*buffer)
	from.stride = from.stride * from.dtype.Size() / 4 // Narrow values go as pairs.
	from.cols = from.stride
	o.card.copyRows(out.(*buffer).at, from.stride, &from, o.card.shape.rows[layout.PerOutput])
}

// rowCopyGrid is the grid of a kernel that copies float32 rows.
func rowCopyGrid(rows, cols int) nvidia.Grid {
	const threads, perThread = 256, 8
	return nvidia.Grid{X: rows, Y: ceilDiv(cols, threads*perThread), Threads: threads}
}

// copyRows fills the first rows of out: each from its output's token if x has a row for each token, and otherwise from its own row of x.
func (c *card) copyRows(out nvidia.Address, stride int, x *buffer, rows int) {
	c.launch(c.copyOutputs, rowCopyGrid(rows, x.cols), out, stride, x.at, x.stride, x.cols, x.extent == layout.PerToken)
}

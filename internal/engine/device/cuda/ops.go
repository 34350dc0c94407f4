package cuda

import (
	"math/bits"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// ops is one rank's device.Ops for one step.
type ops struct {
	*rank
	// meet waits until every rank of the card has called it. One of their functions then runs.
	meet func(collective func()) bool
	sums int // How many there have been.
	debt debt
}

// debt is a sum over ranks that a buffer has yet to take in. It waits because
// the next operation is nearly always a norm of that buffer, and one kernel does both.
type debt struct {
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

func (o *ops) Embed(out device.Buffer, table device.Matrix) {
	c, to, ids := o.card, out.(*buffer), o.plan.Shard.Vocab
	o.sum(debt{to: to, replace: true}, func(term nvidia.Address) {
		c.launch(c.embed, o.rowGrid(to, 8), term, addressOf(table), to.stride, ids.Start, ids.Len, c.scratch.lastSampled)
	})
}

func (o *ops) Accumulate(residual, x device.Buffer, weight, bias device.Matrix) {
	c, to := o.card, residual.(*buffer)
	if rows := o.rows(to); len(c.ranks) == 1 && c.line == nil && rows > maxReplayedRows {
		// With no other term to wait for, cuBLAS can add its own, and the next norm moves half as much.
		o.settleDebt()
		c.multiply(nvidia.Product{Out: to.at, OutType: to.dtype, X: x.(*buffer).at, Rows: rows, Add: true}, weight.(*matrix))
		if bias != nil {
			o.debt = debt{to: to, bias: addressOf(bias)}
		}
		return
	}
	o.sum(debt{to: to, bias: addressOf(bias)}, func(at nvidia.Address) {
		term := *to
		term.at, term.dtype = at, c.group.config.Plan.DType
		o.linear(&term, x.(*buffer).at, device.Projection{Weight: weight})
	})
}

// sum has this rank write its term, and leaves the sum of every rank's as a debt.
func (o *ops) sum(d debt, write func(term nvidia.Address)) {
	o.settleDebt()
	if o.rows(d.to) == 0 {
		return
	}
	c, values := o.card, d.to.capacity*d.to.stride
	d.count = len(c.ranks)
	d.terms = c.fit(&c.scratch.terms[o.sums%2], d.count*values*narrowBytes)
	o.sums++
	write(d.terms.Plus(o.seat * values * narrowBytes))
	o.meet(func() {
		if c.line == nil {
			return
		}
		used := o.rows(d.to) * d.to.stride
		if len(c.ranks) > 1 {
			c.launchFold(d.terms, false, d.terms, false, len(c.ranks), values, used)
		}
		c.line.sum(d.terms, used, c.group.config.Plan.DType)
	})
	if o.debt = d; c.line != nil {
		o.debt.count = 1
	}
}

func (c *card) launchFold(out nvidia.Address, outWide bool, terms nvidia.Address, termsWide bool, count, stride, values int) {
	const threads = 256
	c.stream.Launch(c.fold, nvidia.Grid{X: ceilDiv(values, 8*threads), Threads: threads}, out, outWide, terms, termsWide, count, stride, values)
}

func (o *ops) settleDebt() {
	if o.debt.to != nil {
		o.settle(o.debt.to, device.Norm{}, 0)
	}
}

// settle pays any debt, and writes the norm of x to out, or else in place.
func (o *ops) settle(x *buffer, norm device.Norm, out nvidia.Address) {
	if o.debt.to != x {
		o.settleDebt()
	}
	c, model, d := o.card, o.card.group.config.Model, o.debt
	o.debt = debt{}
	if d.to == nil && norm.Weight != nil && out != 0 {
		c.launch(c.normalize, o.rowGrid(x, 16), int(x.extent), x.at, x.cols, x.stride,
			addressOf(norm.Weight), addressOf(norm.Bias), model.Norm == arch.LayerNorm, model.NormEps, out)
		return
	}
	c.launch(c.settle, o.rowGrid(x, 16), int(x.extent), x.at, x.cols, x.stride, d.replace, d.terms, d.count, x.capacity*x.stride, d.bias,
		addressOf(norm.Weight), addressOf(norm.Bias), model.Norm == arch.LayerNorm, model.NormEps, out, out == 0)
}

func (o *ops) AddPositions(x device.Buffer, table device.Matrix, offset int) {
	o.settleDebt()
	b := x.(*buffer)
	o.card.launch(o.card.addPositions, o.rowGrid(b, 8), b.at, addressOf(table), b.stride, offset)
}

func (o *ops) Normalize(x device.Buffer, norm device.Norm) { o.settle(x.(*buffer), norm, 0) }

func (o *ops) Project(out, x device.Buffer, p device.Projection) {
	from := x.(*buffer)
	normed := o.card.fit(&o.card.scratch.normed, from.capacity*from.stride*narrowBytes)
	o.settle(from, p.Norm, normed)
	o.linear(out.(*buffer), normed, p)
}

// linear is Project for an x that is narrow and needs no norm.
func (o *ops) linear(out *buffer, x nvidia.Address, p device.Projection) {
	c, weight, rows := o.card, p.Weight.(*matrix), o.rows(out)
	up := padded(weight.half)
	if rows == 0 {
		return
	}
	if rows <= skinnyRows {
		c.launch(c.skinny, nvidia.Grid{X: weight.rows / 16, Threads: skinnyThreads},
			int(out.extent), out.at, out.wide(), out.stride, x, weight.at, weight.stride, up, addressOf(p.Bias), int(p.Activation))
		return
	}
	// A pair of its blocks takes two tiles of rows, so it loses to cuBLAS if much of the last pair is empty.
	if pair := 2 * swigluTile; c.swiglu != nil && up > 0 && p.Activation == arch.SiLU && p.Bias == nil && rows > maxReplayedRows && 8*rows >= 7*roundUp(rows, pair) {
		c.launch(c.swiglu, nvidia.Grid{X: c.gpu.Multiprocessors &^ 1, Threads: swigluThreads}, int(out.extent), out.at, out.stride,
			c.stream.Tiles(x, rows, weight.stride, swigluTile), c.stream.Tiles(weight.at, weight.rows, weight.stride, swigluTile), weight.stride)
		return
	}
	product := out.at
	if up > 0 {
		product = c.fit(&c.scratch.product, out.capacity*weight.rows*out.dtype.Size())
	}
	c.multiply(nvidia.Product{Out: product, OutType: out.dtype, X: x, Rows: min(usualRows(rows), out.capacity)}, weight)
	if up > 0 || p.Bias != nil || p.Activation != arch.Identity {
		const threads = 256
		c.launch(c.finish, nvidia.Grid{X: rows, Y: ceilDiv(out.stride, 8*threads), Threads: threads},
			int(out.extent), out.at, out.wide(), out.stride, product, up, addressOf(p.Bias), int(p.Activation))
	}
}

// usualRows rounds a small count up to one of a few. Reading the weights takes the
// same time either way, and cuBLAS stalls the card to load a kernel for each new size.
func usualRows(rows int) int {
	if rows > maxReplayedRows {
		return rows
	}
	return min(1<<bits.Len(uint(rows-1)), roundUp(rows, 64))
}

// multiply has cuBLAS make a product with these weights.
func (c *card) multiply(p nvidia.Product, weight *matrix) {
	multiplier, err := c.multiplier()
	if err != nil {
		c.stream.Fail(err)
		return
	}
	p.Weight, p.N, p.K, p.Type = weight.at, weight.rows, weight.stride, c.group.config.Plan.DType
	multiplier.Multiply(c.stream, p)
}

func (o *ops) Select(out, x device.Buffer) {
	o.settleDebt()
	from := *x.(*buffer)
	from.stride = from.stride * from.dtype.Size() / 4 // Narrow values go as pairs.
	from.cols = from.stride
	o.copyOutputs(out.(*buffer).at, from.stride, &from)
}

func (o *ops) copyOutputs(out nvidia.Address, stride int, x *buffer) {
	const threads, perThread = 256, 8
	c := o.card
	c.launch(c.copyOutputs, nvidia.Grid{X: c.shape.rows[device.PerOutput], Y: ceilDiv(x.cols, threads*perThread), Threads: threads},
		out, stride, x.at, x.stride, x.cols, x.extent == device.PerToken)
}

// Sample puts the ranks' logits side by side, and each card samples from them all.
func (o *ops) Sample(logits device.Buffer) {
	o.settleDebt()
	c, mine := o.card, logits.(*buffer)
	vocab, rows, all := c.group.config.Model.Vocab, o.rows(mine), mine.at
	if rows == 0 {
		return
	}
	if len(c.group.config.Plan.Ranks) > 1 {
		all = c.fit(&c.scratch.logits, mine.capacity*padded(vocab)*4)
		if c.line != nil && o.seat == 0 {
			c.stream.Zero(all, rows*padded(vocab)*4) // So that a sum gathers the other cards' columns.
			c.stream.Overlap = false
		}
		o.copyOutputs(all.Plus(o.plan.Shard.Vocab.Start*4), padded(vocab), mine)
	}
	o.meet(func() {
		if c.line != nil {
			c.line.sum(all, rows*padded(vocab), dtype.Float32)
		}
		c.launch(c.sample, nvidia.Grid{X: rows, Threads: sampleThreads}, all, padded(vocab), vocab, c.scratch.histories, c.scratch.lastSampled)
	})
}

package cuda

import (
	"cmp"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// pendingSum is a sum over ranks that has yet to be added to a buffer. It waits because
// the next operation is nearly always a norm of that buffer, and one kernel does both.
type pendingSum struct {
	to *buffer
	terms
	bias, wideTerm nvidia.Address
	device.Addition
}

// terms is count buffers, stride values apart, which are still to be added together.
type terms struct {
	at            nvidia.Address
	count, stride int
}

// plain reports whether an addition neither normalizes nor scales.
func plain(a device.Addition) bool {
	return a.Norm.Weight == nil && cmp.Or(a.Scale, 1) == 1 && a.Factor == nil
}

// sum has this rank write its narrow term, and leaves the sum of every rank's pending.
func (o *ops) sum(d pendingSum, write func(term *buffer)) {
	if o.flushSum(); o.rows(d.to) > 0 {
		term := *d.to
		term.dtype = o.card.group.config.Plan.DType
		d.terms = o.shareTerms(term, write)
		o.pending = d
	}
}

// shareTerms has this rank write a term like the given buffer, and waits for every other rank's.
// Those of other cards come already added, and those of this card's slices are left for the next kernel to add.
func (o *ops) shareTerms(term buffer, write func(term *buffer)) terms {
	c, all := o.card, terms{count: len(o.card.ranks), stride: term.capacity * term.stride}
	bytes := all.stride * term.dtype.Size()
	// A rank may write its next term before another has read the last, so sums alternate between the region's halves.
	all.at = c.scratchFor(layout.Terms, 2*all.count*bytes).Plus(o.sums % 2 * c.scratch[layout.Terms].Bytes / 2)
	o.sums++
	term.at = all.at.Plus(o.onCard * bytes)
	write(&term)
	o.barrier(func() {
		if c.allReducer == nil {
			return
		}
		used, wide := o.rows(&term)*term.stride, term.wide()
		if all.count > 1 {
			c.launchSum(all.at, wide, all.at, wide, all.count, all.stride, used)
		}
		c.allReducer.sum(all.at, used, term.dtype)
	})
	if c.allReducer != nil {
		all.count = 1
	}
	return all
}

func (c *card) launchSum(out nvidia.Address, outWide bool, terms nvidia.Address, termsWide bool, count, stride, values int) {
	const threads = 256
	c.stream.Launch(c.sumTerms, nvidia.Grid{X: ceilDiv(values, 8*threads), Threads: threads}, out, outWide, terms, termsWide, count, stride, values)
}

// flushSum adds the pending sum, if there is one, by itself. Whatever changes a wide buffer begins with it.
func (o *ops) flushSum() {
	if o.normed = (normed{}); o.pending.to != nil {
		o.addNorm(o.pending.to, device.Norm{}, input{})
	}
}

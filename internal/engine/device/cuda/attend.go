package cuda

import (
	"cmp"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// attention is attention.cuh's Attention.
type attention struct {
	out, qkv, cache, parts                    nvidia.Address
	outStride, stride, group, kvHeads, window int32
}

// groupSize is how many of the rank's query heads share a KV head.
func (r *rank) groupSize() int { return r.plan.Shard.Heads.Len / r.plan.Shard.KVHeads.Len }

func (c *card) launchAngles() {
	if model := c.group.config.Model; model.Rotary != nil {
		c.launch(c.angles, nvidia.Grid{X: c.shape.rows[device.PerToken], Threads: model.HeadDim},
			c.scratch.angles, c.scratch.invFreq, len(model.Rotary.InvFreq), model.Rotary.Scale)
	}
}

func (o *ops) Attend(out, qkv device.Buffer, a device.Attention) {
	o.settleDebt()
	c, to, from := o.card, out.(*buffer), qkv.(*buffer)
	o.rotate(from, a)

	heads, kvHeads, group := o.plan.Shard.Heads.Len, o.plan.Shard.KVHeads.Len, o.groupSize()
	layer := bytesOf([]attention{{
		out: to.at, qkv: from.at, cache: a.Cache.(nvidia.Address), parts: c.scratch.parts,
		outStride: int32(to.stride), stride: int32(from.stride),
		group: int32(group), kvHeads: int32(kvHeads), window: int32(cmp.Or(a.Window, 1<<30)),
	}})
	prefills := c.shape.prefills * kvHeads * ceilDiv(group, prefillRows(c.group.config.Model.HeadDim))
	decodes := c.shape.decodes * kvHeads * ceilDiv(group, decodeHeads)
	if prefills > 0 {
		c.launch(c.prefill, nvidia.Grid{X: prefills + ceilDiv(decodes, prefillWarps), Threads: prefillWarps * warp}, layer)
	} else {
		c.launch(c.decode, nvidia.Grid{X: decodes, Threads: warp}, layer)
	}
	c.launch(c.merge, nvidia.Grid{X: min(c.shape.merges*heads, 4*c.gpu.Multiprocessors), Threads: mergeThreads}, layer)
}

// rotate readies the queries, and adds the keys and values to the cache.
func (o *ops) rotate(qkv *buffer, a device.Attention) {
	c, model := o.card, o.card.group.config.Model
	heads, kvHeads, pairs := o.plan.Shard.Heads.Len, o.plan.Shard.KVHeads.Len, 0
	if model.Rotary != nil {
		pairs = len(model.Rotary.InvFreq)
	}
	grid := nvidia.Grid{X: o.rows(qkv), Y: ceilDiv(heads+2*kvHeads, rotateThreads/(model.HeadDim/8)), Threads: rotateThreads}
	if grid.X > maxReplayedRows { // The card is full anyway, and longer blocks keep more loads in flight.
		grid.Y = ceilDiv(grid.Y, rotateRuns)
	}
	c.launch(c.rotate, grid, qkv.at, qkv.stride, heads, kvHeads, a.Cache.(nvidia.Address),
		addressOf(a.QueryNorm), addressOf(a.KeyNorm), model.NormEps, c.scratch.angles, pairs)
}

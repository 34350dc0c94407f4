package cuda

import (
	"cmp"
	"math"
	"slices"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/plan"
)

// cache is a cache group's keys and values: [shelf][layer][block], with each block as paging.cuh lays out a page.
// A cache that can't be resized is one shelf.
type cache struct {
	layout.Cache
	*attentionKernels
	*rotaryKernels
	at, scales nvidia.Address
	bytes      int // At its largest.
	layerBytes int // On one shelf.
}

// Cache doesn't clear the memory, since attention reads no position before it is written.
func (r *rank) Cache(shape layout.Cache) (_ device.Cache, err error) {
	if err := rules.Check(r.Plan.Widths, shape); err != nil {
		return nil, err
	}
	c, p, blockBytes := r.card, &r.card.group.config.Plan, rules.BlockBytes(shape)
	limits := limitsFor(shape, c.gpu)
	limits.Shelves = shelves{Blocks: shelfOf(p, shape.Group), Layers: shape.Layers}
	v := c.variant
	v.twoWay = shape.TwoWay
	v = v.attending(shape.HeadDim, shape.FP8, shape.Variant)
	if v.hasLongPrefill() {
		limits.LongTokens = longRows / (shape.Heads / shape.KVHeads)
	}
	c.group.limits[shape.Group].tighten(limits)
	kv := &cache{Cache: shape, attentionKernels: kernelsOf[attentionKernels](c, v), rotaryKernels: kernelsOf[rotaryKernels](c, v)}
	kv.bytes, kv.layerBytes = p.Caches[shape.Group].Blocks*blockBytes, limits.Shelves.Blocks*blockBytes/shape.Layers
	kv.at, err = r.allocateKV(kv.bytes, func(size plan.CacheSize) int { return size.Blocks[shape.Group] * blockBytes })
	if err != nil || !shape.FP8 {
		return kv, err
	}
	kv.scales, err = r.allocate(device.Workspace, shape.ScalesBytes(), func(bytes int) nvidia.Address {
		at := c.take(bytes)
		c.stream.Write(at, bytesOf(shape.Scales))
		return at
	})
	return kv, err
}

// layerScales is where the scales of a layer's KV heads are. Only the kernels for an FP8 cache read them.
func (kv *cache) layerScales(layer int) nvidia.Address {
	return kv.scales.Plus(len(bytesOf(kv.Scales)) / kv.Layers * layer)
}

// rotary is a rotation's frequencies, and its angles in the current step.
type rotary struct {
	layout.Rotary
	kernels         *rotaryKernels
	angles, invFreq nvidia.Address
}

func (r *rank) Rotary(rotation layout.Rotary) (_ device.Rotary, err error) {
	c, tokens := r.card, r.card.group.config.Plan.MaxTokens
	v := c.variant.attending(rotation.HeadDim, c.group.config.Plan.FP8Cache, layout.BasicAttention) // The angles are the same in all.
	made := &rotary{Rotary: rotation, kernels: kernelsOf[rotaryKernels](c, v)}
	r.rotaries = append(r.rotaries, made)
	made.angles, err = r.allocate(device.Workspace, rules.RotaryBytes(rotation, tokens), func(bytes int) nvidia.Address {
		at := c.take(bytes)
		made.invFreq = at.Plus(rules.AnglesBytes(rotation, tokens))
		c.stream.Write(made.invFreq, bytesOf(slices.Concat(rotation.InvFreq, rotation.LongInvFreq)))
		return at
	})
	return made, err
}

// launchAngles starts a step by working out each token's rotations, once for all layers.
func (o *ops) launchAngles() {
	for _, r := range o.rotaries {
		o.card.launch(r.kernels.angles, nvidia.Grid{X: o.card.shape.rows[layout.PerToken], Threads: r.HeadDim},
			r.angles, r.invFreq, len(r.InvFreq), len(r.LongInvFreq), r.Scale)
	}
}

// attention is attention.cuh's Attention.
type attention struct {
	out, qkv, cache, parts                    nvidia.Address
	outStride, stride, group, kvHeads, window int32
	scales, gates, sinks                      nvidia.Address
	sharpness, softCap                        float32
}

func (o *ops) Attend(out, qkv device.Buffer, a device.Attention) {
	o.flushSum()
	c, to, from, kv := o.card, out.(*buffer), qkv.(*buffer), a.Cache.(*cache)
	paging, layerCache, group := c.headers.Plus(pagingOffset(kv.Group)), kv.at.Plus(a.Layer*kv.layerBytes), kv.Heads/kv.KVHeads
	o.rotate(from, paging, layerCache, a)

	root := float32(math.Sqrt(float64(kv.HeadDim)))
	args := attention{
		out: to.at, qkv: from.at, cache: layerCache, parts: c.scratch[layout.Partials].At,
		outStride: int32(to.stride), stride: int32(from.stride),
		group: int32(group), kvHeads: int32(kv.KVHeads), window: int32(cmp.Or(kv.Window, 1<<30)),
		scales: kv.layerScales(a.Layer), sinks: addressOf(a.Sinks), sharpness: cmp.Or(a.Scale*root, 1), softCap: a.SoftCap * root,
	}
	if a.Gated {
		args.gates = from.at.Plus((kv.Heads + a.KV.Projections()*kv.KVHeads) * kv.HeadDim * narrowBytes)
	}
	layer, tasks, s := bytesOf([]attention{args}), c.encoder.tasks(kv.Group, c.shape), attentionShapeOf(kv.HeadDim, kv.FP8)
	prefills := tasks.prefills * kv.KVHeads * ceilDiv(group, s.rows)
	decodes := tasks.decodes * kv.KVHeads * ceilDiv(group, decodeHeads)
	if tasks.longs > 0 {
		rows := c.stream.Tiles(layerCache, (kv.bytes-a.Layer*kv.layerBytes)/(kv.HeadDim*narrowBytes), kv.HeadDim, layout.BlockSize)
		c.launchWith(paging, kv.prefillLong, nvidia.Grid{X: tasks.longs * kv.KVHeads, Threads: longThreads}, layer, rows)
	}
	if prefills > 0 {
		c.launchWith(paging, kv.prefill, nvidia.Grid{X: prefills + ceilDiv(decodes, s.peers), Threads: prefillWarps * warp}, layer)
	} else {
		c.launchWith(paging, kv.decode, nvidia.Grid{X: decodes, Threads: s.slices * warp}, layer)
	}
	c.launchWith(paging, kv.merge, nvidia.Grid{X: min(tasks.merges*kv.Heads, 4*c.gpu.Multiprocessors), Threads: mergeThreads}, layer)
}

// rotateExtras is rotary.cu's Extras.
type rotateExtras struct {
	normOffset, queryGain float32
	gainPeriod            int32
	valueNorm, keyIsValue bool
}

// rotate readies the queries, and adds the keys and values to a layer's cache.
func (o *ops) rotate(qkv *buffer, paging, layerCache nvidia.Address, a device.Attention) {
	kv, angles, pairs := a.Cache.(*cache), nvidia.Address(0), 0
	extras := rotateExtras{normOffset: a.QueryNorm.Offset, valueNorm: a.ValueNorm, keyIsValue: a.KV == arch.KeyIsValue}
	if r, rotates := a.Rotary.(*rotary); rotates {
		angles, pairs = r.angles, len(r.InvFreq)
		extras.queryGain, extras.gainPeriod = r.QueryGain, int32(r.GainPeriod)
	}
	kvHeads := kv.KVHeads
	if a.KV == arch.BorrowedKV {
		kvHeads = 0
	}
	grid := nvidia.Grid{X: o.rows(qkv), Y: ceilDiv(kv.Heads+2*kvHeads, rotateThreads/(kv.HeadDim/8)), Threads: rotateThreads}
	if grid.X > maxReplayedRows { // The card is full anyway, and longer blocks keep more loads in flight.
		grid.Y = ceilDiv(grid.Y, rotateRuns)
	}
	o.card.launch(kv.rotate, grid, paging, qkv.at, qkv.stride, kv.Heads, kvHeads, layerCache,
		addressOf(a.QueryNorm.Weight), addressOf(a.KeyNorm.Weight), a.QueryNorm.Epsilon, angles, pairs, kv.layerScales(a.Layer),
		bytesOf([]rotateExtras{extras}))
}

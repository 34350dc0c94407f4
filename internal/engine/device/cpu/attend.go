package cpu

import (
	"cmp"
	"math"
	"slices"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// attention is one rank's attention in one layer, in three phases: store the new
// keys and values, attend, and finish whatever was split.
//
// A task is the queries of one piece that share a KV head. When a step has too
// few to keep the team busy, as one long sequence does, each is split into its
// spans. They are merged in the same order either way, to the same bits.
type attention struct {
	*rank
	out, qkv   *buffer
	cache      layerCache
	multiplier kernel.Multiplier // For the cache, whose type may not be the weights'.
	queries    int               // For each KV head.

	// Each of these is nil if the layer has none.
	rotary                        *rotary
	queryNorm, keyNorm, valueNorm *norm
	sinks                         []float32

	kv        arch.KVSource
	firstGate int     // Among the heads of qkv, or 0 if there are no gates.
	scale     float32 // Of the scores. It is applied in the exponent, where it costs nothing.
	softCap   float32 // Of the scores before they are scaled, or 0.

	// If the current step's tasks are split, each has room for this many spans'
	// results, of this many values, in the rank's staged memory.
	spans, spanFloats int
}

// splitBelow is the number of tasks a thread below which they are split.
const splitBelow = 8

func (r *rank) Attend(out, qkv device.Buffer, a device.Attention) {
	c := a.Cache.(*cache)
	l := &attention{
		rank: r, out: out.(*buffer), qkv: qkv.(*buffer), cache: layerCache{c, a.Layer}, multiplier: r.kernels.Multiplier(c.dtype),
		queryNorm: r.newNorm(a.QueryNorm, c.HeadDim), keyNorm: r.newNorm(a.KeyNorm, c.HeadDim),
		queries: c.Heads / c.KVHeads, sinks: r.vectorData(a.Sinks, c.Heads), kv: a.KV,
		scale: cmp.Or(a.Scale, float32(1/math.Sqrt(float64(c.HeadDim)))),
	}
	l.softCap = a.SoftCap / l.scale
	l.rotary, _ = a.Rotary.(*rotary)
	if a.ValueNorm && l.queryNorm != nil {
		l.valueNorm = new(*l.queryNorm)
		l.valueNorm.weight = slices.Repeat([]float32{1}, c.HeadDim)
	}
	heads := c.Heads + a.KV.Projections()*c.KVHeads
	if a.Gated {
		l.firstGate, heads = heads, heads+c.Heads
	}
	r.require(l.qkv.cols == heads*c.HeadDim && l.out.cols == c.Heads*c.HeadDim,
		"Attend: from %d columns to %d, with %d query and %d KV heads of %d", l.qkv.cols, l.out.cols, c.Heads, c.KVHeads, c.HeadDim)
	r.require(a.Layer < c.Layers, "Attend: layer %d of a cache of %d", a.Layer, c.Layers)
	r.record(
		phase{tasks: func() int { return len(r.step.pieces) }, do: l.store},
		phase{tasks: l.split, do: l.attend},
		phase{tasks: func() int { return min(l.spans, 1) * l.tasks() }, do: l.finish},
	)
}

// head gives one of the heads in a row of a buffer.
func (l *attention) head(b *buffer, row, head int) []float32 {
	return b.row(row)[head*l.cache.HeadDim:][:l.cache.HeadDim]
}

// store prepares a piece's queries, and puts its keys and values in the cache.
func (l *attention) store(w *worker, task int) {
	p := l.step.pieces[task]
	for i := range p.size {
		l.prepareQueries(p.first+i, p.position+i)
		if l.kv != arch.BorrowedKV {
			l.storeKV(w, p.first+i, l.table(p).Block(p.position), (p.position+i)%layout.BlockSize)
		}
	}
}

func (l *attention) prepareQueries(row, position int) {
	gain := l.rotary.gain(position)
	for h := range l.cache.Heads {
		query := l.head(l.qkv, row, h)
		l.rotate(query, l.queryNorm, row)
		if factor := gain * l.cache.factors(h/l.queries).Key; factor != 1 {
			l.kernels.Scale(query, factor)
		}
	}
}

// storeKV puts a token's keys and values at a position of a block.
func (l *attention) storeKV(w *worker, row, block, position int) {
	heads, kvHeads := l.cache.Heads, l.cache.KVHeads
	for h := range kvHeads {
		key, value := l.head(l.qkv, row, heads+h), w.spare[:l.cache.HeadDim]
		if l.kv == arch.KeyIsValue {
			copy(value, key)
		} else {
			value = l.head(l.qkv, row, heads+kvHeads+h)
		}
		if l.rotate(key, l.keyNorm, row); l.valueNorm != nil {
			l.valueNorm.apply(value, value)
		}
		if l.cache.FP8 {
			l.cache.setFP8(h, block, position, key, value)
			continue
		}
		l.cache.setKey(h, block, position, l.kernels.Encode(w.encoded, key, l.plan.DType))
		l.cache.setValue(h, block, position, l.kernels.Encode(w.encoded, value, l.plan.DType))
	}
}

// rotate normalizes and rotates a query or a key, as far as the model does either.
func (l *attention) rotate(head []float32, n *norm, row int) {
	if n != nil {
		n.apply(head, head)
	}
	if l.rotary != nil {
		half, angles := len(l.rotary.InvFreq), l.rotary.angles.row(row)
		l.kernels.Rotate(head[:half], head[half:], angles[:half], angles[half:])
	}
}

func (l *attention) tasks() int { return len(l.step.pieces) * l.cache.KVHeads }

// split decides whether to split the step's tasks, and gives how many that makes.
func (l *attention) split() int {
	l.spans = 0
	tasks := l.tasks()
	if len(l.workers) == 1 || tasks*len(l.ranks) >= splitBelow*len(l.workers) {
		return tasks
	}
	spans, tokens := 0, 0
	for _, p := range l.step.pieces {
		first, end := l.spansOf(p)
		spans, tokens = max(spans, end-first), max(tokens, p.size)
	}
	l.spanFloats = tokens * l.queries * resultStride(l.cache.HeadDim)
	if spans < 2 || 4*tasks*spans*l.spanFloats > len(l.staged) {
		return tasks
	}
	l.spans = spans
	return tasks * spans
}

// spansOf gives the range of spans that a piece's tokens see.
func (l *attention) spansOf(p piece) (first, end int) {
	return l.oldest(p.position) / spanPositions, l.newest(p, p.position)/spanPositions + 1
}

// oldest is the first position that a token sees.
func (l *attention) oldest(position int) int { return layout.Oldest(position, l.cache.Window) }

// newest is the last position that one of a piece's tokens sees.
func (l *attention) newest(p piece, position int) int {
	if l.cache.TwoWay {
		return p.seq.Start + p.seq.Len - 1
	}
	return position
}

// table gives the blocks of a piece's sequence.
func (l *attention) table(p piece) layout.BlockTable { return p.seq.Tables[l.cache.Group] }

// locate gives a task's piece and KV head. A head's tasks are consecutive, so a
// thread keeps to the keys and values that it has just read.
func (l *attention) locate(task int) (p piece, kvHead int) {
	return l.step.pieces[task%len(l.step.pieces)], task / len(l.step.pieces)
}

// saved is where a split task keeps the results of its nth span.
func (l *attention) saved(task, n int) []float32 {
	return kernel.View[float32](l.staged)[(task*l.spans+n)*l.spanFloats:][:l.spanFloats]
}

func (l *attention) attend(w *worker, task int) {
	if l.spans > 0 {
		task, n := task/l.spans, task%l.spans
		p, kvHead := l.locate(task)
		if first, end := l.spansOf(p); first+n < end {
			l.stageQueries(w, p, kvHead)
			l.attendSpan(w, l.saved(task, n), p, kvHead, first+n)
		}
		return
	}
	p, kvHead := l.locate(task)
	l.stageQueries(w, p, kvHead)
	l.merge(w, p, kvHead, func(span int) []float32 {
		l.attendSpan(w, w.results, p, kvHead, span)
		return w.results
	})
}

func (l *attention) finish(w *worker, task int) {
	p, kvHead := l.locate(task)
	first, _ := l.spansOf(p)
	l.merge(w, p, kvHead, func(span int) []float32 { return l.saved(task, span-first) })
}

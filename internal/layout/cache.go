package layout

import (
	"math"
	"slices"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

// BlockSize is the number of positions in one block of the KV cache.
const BlockSize = 16

// CacheGroup is the attention layers that have the same heads and window. Each
// group has blocks of its own, and one of its blocks holds all of its layers.
type CacheGroup struct {
	Heads, KVHeads arch.Axis
	Window         int // As in arch.Attention.
	Layers         int

	// A TwoWay group's sequences are whole in one step, so nothing is read again, and all its layers take turns in the room of one.
	TwoWay bool

	Variant Variant // The greatest of its layers', and of those that borrow from them.
}

// Variant says how far attention goes beyond Llama's, so that a device can prepare kernels that do no more. Each includes those before it.
type Variant uint8

// The variants.
const (
	BasicAttention    Variant = iota // At most a window, a rotation and QK norms without an offset.
	ExtendedAttention                // Anything but a soft cap, which alone adds work for every score.
	CappedAttention
)

// VariantOf gives the least variant that can run a layer.
func VariantOf(a *arch.Attention) Variant {
	switch {
	case a.SoftCap != 0:
		return CappedAttention
	case a.Scale != 0, a.Sinks, a.Gated, a.KV != arch.OwnKV, a.ValueNorm, a.QKNorm.Offset != 0, a.Rotary != nil && a.Rotary.QueryGain != 0:
		return ExtendedAttention
	}
	return BasicAttention
}

// Cache is one rank's part of a cache group.
type Cache struct {
	Group                   int // An index into Model.Caches, and into a sequence's block tables.
	Layers                  int
	Heads, KVHeads, HeadDim int
	Window                  int
	TwoWay                  bool
	Variant                 Variant

	// FP8 is set if the cache holds E4M3, not the plan's dtype. It then has Scales, which are [Layers, KVHeads].
	FP8    bool
	Scales []arch.CacheScale
}

// ScalesBytes is the size of the cache's scales, which count as workspace on every device.
func (c Cache) ScalesBytes() int { return roundUp(8*len(c.Scales), addressAlign) }

// ValueBytes is the size of one element of a key or a value, in a plan whose dtype has that size.
func (c Cache) ValueBytes(plain int) int {
	if c.FP8 {
		return 1
	}
	return plain
}

// Cache gives a rank's part of a cache group.
func (m *Model) Cache(group int, s Shard) Cache {
	g := m.Caches[group]
	c := Cache{
		Group: group, Layers: g.Layers, Window: g.Window, TwoWay: g.TwoWay, Variant: g.Variant,
		Heads: s.Units(g.Heads).Len, KVHeads: s.Units(g.KVHeads).Len, HeadDim: g.Heads.Width,
	}
	if c.FP8 = m.FP8Cache; c.FP8 {
		c.Scales = m.cacheScales(group, s.Units(g.KVHeads))
	}
	return c
}

// cacheScales gives the scales of some KV heads, for each of a group's layers. They are 1 where the checkpoint has none.
func (m *Model) cacheScales(group int, kvHeads Span) []arch.CacheScale {
	scales := slices.Repeat([]arch.CacheScale{{Key: 1, Value: 1}}, m.Caches[group].Layers*kvHeads.Len)
	for _, layer := range m.Blocks {
		if b := &layer[0]; b.Attention != nil && b.Cache == group && b.Attention.CacheScales != nil {
			copy(scales[b.CacheLayer*kvHeads.Len:], b.Attention.CacheScales[kvHeads.Start:][:kvHeads.Len])
		}
	}
	return scales
}

// BlockTable says where a sequence's keys and values are in one cache group.
// Position p is in Blocks[p/BlockSize-First]. The blocks before First have left the window.
type BlockTable struct {
	First  int
	Blocks []int
}

// Block gives the block that holds a position.
func (t BlockTable) Block(position int) int { return t.Blocks[position/BlockSize-t.First] }

// End is one past the last of the sequence's blocks, counting those that have left the window.
func (t BlockTable) End() int { return t.First + len(t.Blocks) }

// BlocksFor gives the number of blocks that hold so many positions.
func BlocksFor(positions int) int { return ceilDiv(positions, BlockSize) }

// Oldest gives the first position that a token sees through a window.
func Oldest(position, window int) int {
	if window == 0 {
		return 0
	}
	return max(0, position+1-window)
}

// WindowBlocks gives the most blocks that a sequence needs at once, however long
// it is, to compute a chunk of so many tokens. Without a window there is no bound.
func WindowBlocks(window, chunk int) int {
	if window == 0 {
		return math.MaxInt32
	}
	return 1 + BlocksFor(window+chunk-2) // At worst the oldest position is the last of its block.
}

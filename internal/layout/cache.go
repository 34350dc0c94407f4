package layout

import (
	"math"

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
}

// Cache is one rank's part of a cache group.
type Cache struct {
	Group                   int // An index into Model.Caches, and into a sequence's block tables.
	Layers                  int
	Heads, KVHeads, HeadDim int
	Window                  int
}

// Cache gives a rank's part of a cache group.
func (m *Model) Cache(group int, s Shard) Cache {
	g := m.Caches[group]
	return Cache{
		Group: group, Layers: g.Layers, Window: g.Window,
		Heads: s.Units(g.Heads).Len, KVHeads: s.Units(g.KVHeads).Len, HeadDim: g.Heads.Width,
	}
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

package cpu

import (
	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
	"github.com/hotseat/hotseat/internal/layout"
)

// A block's positions are a strip's lanes.
var _ [layout.BlockSize]struct{} = [kernel.Lanes]struct{}{}

// cache is a cache group's keys and values, laid out so that the product kernel
// multiplies by them where they lie. A block of keys is one strip, with a lane
// for each position. A block of values is a strip for every kernel.Lanes
// dimensions, with an input for each position.
//
// Its memory is [shelf][layer][KV head][keys, values][block]. So a head's
// neighbouring blocks are read in one stream, and yet the first few blocks of
// everything lie together: the cache can have huge pages, which a long context
// needs, and still cost only as much as is used.
type cache struct {
	layout.Cache
	dtype     dtype.Type // As the product kernel is given it.
	data      []byte
	blocks    int
	headBytes int // One head's keys, or its values, in one block.
}

// layerCache is one layer's part of a cache.
type layerCache struct {
	*cache
	layer int
}

const shelfBlocks = layout.CPUShelf

// The two halves of a cache.
const (
	keys = iota
	values
)

func (r *rank) Cache(shape layout.Cache) (_ device.Cache, err error) {
	c := &cache{Cache: shape, dtype: r.cacheType(), blocks: r.plan.Caches[shape.Group].Blocks, headBytes: r.rules.HeadBytes(shape)}
	if c.data, err = r.allocate(device.KV, c.blocks*r.rules.BlockBytes(shape)); err != nil {
		return nil, err
	}
	// The scales stay where the shape has them.
	if err := r.Charge(device.Workspace, shape.ScalesBytes()); err != nil {
		return nil, err
	}
	r.caches = append(r.caches, c)
	return c, nil
}

// offset finds a head's block of keys or values in data.
func (c layerCache) offset(half, head, block int) int {
	before := block / shelfBlocks * shelfBlocks
	onShelf := min(shelfBlocks, c.blocks-before)
	return (before*c.Layers*c.KVHeads*2 + ((c.layer*c.KVHeads+head)*2+half)*onShelf + block - before) * c.headBytes
}

// valueStripBytes is the size of one of a block's strips of values.
func (c *cache) valueStripBytes() int {
	return kernel.Lines(c.dtype, layout.BlockSize) * kernel.LineBytes
}

func (c layerCache) setKey(head, block, position int, key []byte) {
	strip := kernel.Strip{Type: c.dtype, Data: c.data[c.offset(keys, head, block):], Step: kernel.LineBytes}
	strip.SetLane(position, 0, key)
}

// setValue clears the block when it writes its first position. Attention gives
// the positions not yet written a weight of 0, which wouldn't cancel a NaN left
// there by another sequence.
func (c layerCache) setValue(head, block, position int, value []byte) {
	data := c.data[c.offset(values, head, block):][:c.headBytes]
	if position == 0 {
		clear(data)
	}
	for ; len(value) > 0; data = data[c.valueStripBytes():] {
		n := min(len(value), kernel.Lanes*c.dtype.Size())
		kernel.Strip{Type: c.dtype, Data: data, Step: kernel.LineBytes}.SetInput(position, value[:n])
		value = value[n:]
	}
}

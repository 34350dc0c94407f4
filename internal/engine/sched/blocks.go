package sched

import (
	"crypto/sha256"
	"encoding/binary"
	"strconv"

	"github.com/hotseat/hotseat/internal/layout"
)

// A digest names a block by its tokens and all the tokens before it. It
// is cryptographic because a collision would answer one user from another's prompt.
type digest [sha256.Size]byte

// root gives the digest that a sequence's first block follows.
func root(salt, adapter string, longRotary bool) digest {
	kind := "short:"
	if longRotary {
		kind = "long:"
	}
	return sha256.Sum256([]byte(kind + strconv.Quote(adapter) + salt))
}

// extend gives the digest of the block of tokens that follows d. The block need not be full, and may have the next one's first token too.
func (d digest) extend(tokens []int) digest {
	var text [1 + sha256.Size + 4*(layout.BlockSize+1)]byte // The leading zero sets it apart from any root's.
	copy(text[1:], d[:])
	for i, token := range tokens {
		binary.LittleEndian.PutUint32(text[1+sha256.Size+4*i:], uint32(token))
	}
	return sha256.Sum256(text[:1+sha256.Size+4*len(tokens)])
}

// cache counts the users of each block of one cache group. A block with none is
// free, but can be found by its digest until it is taken again. States are pooled in one too.
type cache struct {
	window int // As in layout.CacheGroup.

	// The free blocks form a ring, in the order in which they will be taken.
	// Its head is one more element, after the real blocks.
	blocks []block
	size   int // How many of them have memory. The cache itself holds the others.
	free   int
	index  map[digest]int
}

type block struct {
	users      int
	prev, next int
	digest     digest // Zero unless it is in the index.
}

func newCache(size, window int) *cache {
	c := &cache{window: window, blocks: make([]block, size+1), size: size, free: size, index: map[digest]int{}}
	for i := range c.blocks {
		c.blocks[i].prev, c.blocks[i].next = (i+size)%(size+1), (i+1)%(size+1)
	}
	return c
}

func (c *cache) head() int { return len(c.blocks) - 1 }

// take gives a free block to fill. There must be one.
func (c *cache) take() int {
	id := c.blocks[c.head()].next
	c.hold(id)
	c.withdraw(id)
	return id
}

// withdraw keeps a block that is held from being found, since it will be written to.
func (c *cache) withdraw(id int) {
	if b := &c.blocks[id]; b.digest != (digest{}) {
		delete(c.index, b.digest)
		b.digest = digest{}
	}
}

// forget keeps every block from being found. Those in use stay their users'.
func (c *cache) forget() {
	for _, id := range c.index {
		c.blocks[id].digest = digest{}
	}
	clear(c.index)
}

// hold adds a user to a block.
func (c *cache) hold(id int) {
	b := &c.blocks[id]
	if b.users++; b.users == 1 {
		c.blocks[b.prev].next, c.blocks[b.next].prev = b.next, b.prev
		c.free--
	}
}

// release takes a user from a block. Once free, it is the first to be taken if
// it holds nothing that could be found, and otherwise the last.
func (c *cache) release(id int) {
	b := &c.blocks[id]
	if b.users--; b.users > 0 {
		return
	}
	b.prev = c.head()
	if b.digest != (digest{}) {
		b.prev = c.blocks[c.head()].prev
	}
	b.next = c.blocks[b.prev].next
	c.blocks[b.prev].next, c.blocks[b.next].prev = id, id
	c.free++
}

// publish lets a block that is held be found, unless its twin is in use. A free twin gives
// way, since it might soon be taken, and then the blocks after this one would be of no use.
func (c *cache) publish(id int, d digest) {
	if twin, ok := c.index[d]; ok {
		if c.blocks[twin].users > 0 {
			return
		}
		c.hold(twin)
		c.withdraw(twin)
		c.release(twin)
	}
	c.index[d], c.blocks[id].digest = id, d
}

func (c *cache) has(d digest) bool {
	_, ok := c.index[d]
	return ok
}

// firstBlock gives the first of a sequence's blocks that the token at a position reads.
func (c *cache) firstBlock(position int) int {
	return layout.Oldest(position, c.window) / layout.BlockSize
}

package plan

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sort"
	"strings"

	"github.com/hotseat/hotseat/internal/layout"
)

// Cache is the size of one of the model's cache groups.
type Cache struct {
	Window int // As in layout.CacheGroup.
	Blocks int
}

// Caches is a KV cache: an element for each of layout.Model.Caches.
type Caches []Cache

// Blocks counts the blocks of all the groups, to compare two plans of one model.
func (caches Caches) Blocks() (blocks int) {
	for _, c := range caches {
		blocks += c.Blocks
	}
	return blocks
}

// String says how many tokens the cache holds.
func (caches Caches) String() string {
	var groups []string
	for _, c := range caches {
		text := fmt.Sprintf("%d tokens", c.Blocks*layout.BlockSize)
		if c.Window > 0 {
			text += fmt.Sprintf(" (sliding window of %d)", c.Window)
		} else if len(caches) > 1 {
			text += " (full attention)"
		}
		groups = append(groups, text)
	}
	return strings.Join(groups, " and ")
}

// cacheSize is all that counts as a rank's KV: the blocks of each group, and the states.
type cacheSize struct {
	Caches Caches
	States int
}

func (p Plan) cacheSize() cacheSize { return cacheSize{p.Caches, p.States} }

func (s cacheSize) String() string {
	if s.States == 0 {
		return s.Caches.String()
	}
	states := fmt.Sprintf("%d states", s.States)
	if s.States == 1 {
		states = "1 state"
	}
	return strings.TrimPrefix(s.Caches.String()+" and "+states, " and ")
}

// Cache says how many tokens and states the KV cache holds, at its present size.
func (p Plan) Cache() string {
	size := p.cacheSize()
	if len(p.Sizes) > 0 {
		size = cacheSize{slices.Clone(p.Caches), p.Sizes[p.Size].States}
		for group, blocks := range p.Sizes[p.Size].Blocks {
			size.Caches[group].Blocks = blocks
		}
	}
	return size.String()
}

// CachesLess reports whether p has fewer blocks or fewer states than another plan of the same model.
func (p Plan) CachesLess(other Plan) bool {
	return p.Caches.Blocks() < other.Caches.Blocks() || p.States < other.States
}

// cacheRange is the sizes that a KV cache may have. Its groups grow together, each from the blocks
// that one sequence needs to the most that a batch could use, and the states grow with them.
type cacheRange struct{ least, most cacheSize }

// batchRange is the sizes that suit a batch, whatever size the options state.
func (p planner) batchRange(b layout.Batch, context int) (r cacheRange) {
	whole := layout.BlocksFor(context)
	for _, group := range p.model.Caches {
		// One sequence at a time is in prefill. Each of the others needs only its window, but
		// where no other group could use the room, the prefix cache keeps what has left that.
		prefilling, other := layout.WindowBlocks(group.Window, b.Tokens), layout.WindowBlocks(group.Window, 1)
		if len(p.model.Caches) == 1 && !p.opts.DisablePrefixCaching {
			other = whole
		}
		r.least.Caches = append(r.least.Caches, Cache{group.Window, min(whole, prefilling)})
		r.most.Caches = append(r.most.Caches, Cache{group.Window, min(b.Seqs*whole, (b.Seqs-1)*other+prefilling, math.MaxInt32)})
		if p.model.Headless {
			most := &r.most.Caches[len(r.most.Caches)-1]
			most.Blocks = min(most.Blocks, pooledBlocks(b, context))
		}
	}
	if r.least.States, r.most.States = p.statesFor(b.Seqs); p.recurrent() { // Each guess borrows a state. There is always room for one draft.
		r.least.States += min(b.Guesses, p.opts.Speculation.DraftLen())
		r.most.States += b.Guesses
	}
	return r
}

func (p planner) cacheRange(b layout.Batch, context int) cacheRange {
	r := p.batchRange(b, context)
	if p.opts.KVCacheMemoryBytes == 0 {
		return r
	}
	// A stated size is all spent. What no batch could use goes to the largest groups, for the prefix cache.
	largest := r.most.Caches.largest()
	for i, c := range r.most.Caches {
		if c.Blocks == largest {
			r.most.Caches[i].Blocks = max(int(p.opts.KVCacheMemoryBytes/p.footprints[0].BlockBytes(i)), r.least.Caches[i].Blocks)
		}
	}
	stated := r.largest(func(size cacheSize) bool { return !p.overStated(size) })
	return cacheRange{stated, stated}
}

// largest is the blocks of the group that has the most.
func (caches Caches) largest() (blocks int) {
	for _, c := range caches {
		blocks = max(blocks, c.Blocks)
	}
	return blocks
}

// at gives the size in the range that is nearest to so many blocks in each group.
func (r cacheRange) at(blocks int) cacheSize {
	size := cacheSize{slices.Clone(r.least.Caches), min(max(blocks/blocksPerState, r.least.States), r.most.States)}
	for i, least := range r.least.Caches {
		size.Caches[i].Blocks = min(max(blocks, least.Blocks), r.most.Caches[i].Blocks)
	}
	return size
}

// largest gives the largest size in the range that fits, or else the least.
func (r cacheRange) largest(fits func(cacheSize) bool) cacheSize {
	most := max(r.most.Caches.largest(), r.most.States*blocksPerState)
	return r.at(sort.Search(most, func(blocks int) bool { return !fits(r.at(blocks + 1)) }))
}

// bytes is the size of some ranks' parts together.
func (s cacheSize) bytes(ranks []layout.Footprint) (bytes int64) {
	for i := range ranks {
		bytes += int64(s.States) * ranks[i].StateBytes()
		for group, c := range s.Caches {
			bytes += int64(c.Blocks) * ranks[i].BlockBytes(group)
		}
	}
	return bytes
}

// mostCacheBytes is the size of the largest rank's part of a cache.
func (p planner) mostCacheBytes(size cacheSize) (bytes int64) {
	for i := range p.footprints {
		bytes = max(bytes, size.bytes(p.footprints[i:i+1]))
	}
	return bytes
}

// overStated reports whether a cache is larger than kv_cache_memory_bytes allows.
func (p planner) overStated(size cacheSize) bool {
	return p.opts.KVCacheMemoryBytes > 0 && p.mostCacheBytes(size)+p.setAside > p.opts.KVCacheMemoryBytes
}

// mixesCaches reports whether only a part of the KV cache, that of full attention, can hold a long context.
func (p planner) mixesCaches() bool {
	full := func(g layout.CacheGroup) bool { return g.Window == 0 }
	sliding := func(g layout.CacheGroup) bool { return g.Window > 0 }
	return slices.ContainsFunc(p.model.Caches, full) && (p.recurrent() || slices.ContainsFunc(p.model.Caches, sliding))
}

// batchShare is the bytes that a batch's windows and states should have on a rank, beyond the least
// that they can run in. They should have as many as one context's full attention, if they can use them.
// But a window gets no more tokens than the context has, so that it never makes that shorter than full attention would.
func (p planner) batchShare(b layout.Batch, context int) int64 {
	const modestBatch = 64 // Room for more isn't worth a shorter context, unless it was asked for.
	b.Seqs = cmp.Or(p.opts.MaxNumSeqs, min(b.Seqs, modestBatch))
	r := p.batchRange(b, context)
	r.least.States, _ = p.statesFor(max(p.opts.MaxNumSeqs, 1))
	for i, c := range r.most.Caches {
		r.most.Caches[i].Blocks = min(c.Blocks, layout.BlocksFor(context))
	}
	least, most := p.mostCacheBytes(r.least.withoutFull()), p.mostCacheBytes(r.most.withoutFull())
	return max(min(p.mostCacheBytes(r.least)-least, most)-least, 0)
}

// withoutFull leaves the sliding windows and the states.
func (s cacheSize) withoutFull() cacheSize {
	s.Caches = slices.Clone(s.Caches)
	for i, c := range s.Caches {
		if c.Window == 0 {
			s.Caches[i].Blocks = 0
		}
	}
	return s
}

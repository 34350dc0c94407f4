package plan

import (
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

// cacheRange is the sizes that a KV cache may have. Its groups grow together,
// each from the blocks that one sequence needs to the most that a batch could use.
type cacheRange struct{ least, most Caches }

func (p planner) cacheRange(b layout.Batch, context int) (r cacheRange) {
	whole := layout.BlocksFor(context)
	for _, group := range p.model.Caches {
		// One sequence at a time is in prefill. Each of the others needs only its window, but
		// where no other group could use the room, the prefix cache keeps what has left that.
		prefilling, other := layout.WindowBlocks(group.Window, b.Tokens), layout.WindowBlocks(group.Window, 1)
		if len(p.model.Caches) == 1 && !p.opts.DisablePrefixCaching {
			other = whole
		}
		r.least = append(r.least, Cache{group.Window, min(whole, prefilling)})
		r.most = append(r.most, Cache{group.Window, min(b.Seqs*whole, (b.Seqs-1)*other+prefilling, math.MaxInt32)})
	}
	if p.opts.KVCacheMemoryBytes == 0 {
		return r
	}
	// A stated size is all spent. What no batch could use goes to the largest groups, for the prefix cache.
	largest := slices.MaxFunc(r.most, func(a, b Cache) int { return a.Blocks - b.Blocks }).Blocks
	for i := range r.most {
		if r.most[i].Blocks == largest {
			r.most[i].Blocks = max(int(p.opts.KVCacheMemoryBytes/p.footprints[0].BlockBytes(i)), r.least[i].Blocks)
		}
	}
	stated := r.largest(func(caches Caches) bool { return p.mostCacheBytes(caches) <= p.opts.KVCacheMemoryBytes })
	return cacheRange{stated, stated}
}

// largest gives the largest cache in the range that fits, or else the least.
func (r cacheRange) largest(fits func(Caches) bool) Caches {
	caches := slices.Clone(r.least)
	growTo := func(blocks int) Caches {
		for i := range caches {
			caches[i].Blocks = min(max(blocks, r.least[i].Blocks), r.most[i].Blocks)
		}
		return caches
	}
	return growTo(sort.Search(r.most.Blocks(), func(blocks int) bool { return !fits(growTo(blocks + 1)) }))
}

// cacheBytes is the size of a rank's part of a cache.
func cacheBytes(rank *layout.Footprint, caches Caches) (bytes int64) {
	for group, c := range caches {
		bytes += int64(c.Blocks) * rank.BlockBytes(group)
	}
	return bytes
}

// mostCacheBytes is the size of the largest rank's part of a cache.
func (p planner) mostCacheBytes(caches Caches) (bytes int64) {
	for i := range p.footprints {
		bytes = max(bytes, cacheBytes(&p.footprints[i], caches))
	}
	return bytes
}

// overStated reports whether a cache is larger than kv_cache_memory_bytes allows.
func (p planner) overStated(caches Caches) bool {
	return p.opts.KVCacheMemoryBytes > 0 && p.mostCacheBytes(caches) > p.opts.KVCacheMemoryBytes
}

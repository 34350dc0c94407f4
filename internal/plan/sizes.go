package plan

import (
	"slices"

	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/options"
)

// These index Plan.Sizes.
const (
	Parked    = 0 // The replica has no KV cache, so its requests wait.
	LeastSize = 1 // The cache holds one full context.
)

// sizeSteps is the most steps from no cache to the largest. On a card each is an allocation
// of its own, so more steps would share memory more finely, but take longer to cross.
const sizeSteps = 32

// CacheSize is one of the sizes that a running replica's KV cache can take.
type CacheSize struct {
	Blocks []int   // For each cache group.
	States int     `json:",omitempty"`
	Bytes  []int64 // For each rank.
}

// Resizable gives a plan that Make gave for this model and these options, with the Sizes that
// its cache can take, and starting at the largest. It needs no more memory than before.
// A plan on a device whose memory is Fixed comes back as it is, with no Sizes.
func Resizable(plan Plan, model *arch.Config, opts options.Options) (Plan, error) {
	if slices.ContainsFunc(plan.Ranks, func(r Rank) bool { return r.Device.Fixed }) {
		return plan, nil
	}
	p, err := newPlanner(model, opts, plan.Devices())
	if err == nil {
		p, err = p.withRanks(len(plan.Ranks))
	}
	if err != nil {
		return Plan{}, err
	}

	least := p.batchRange(plan.Batch(), plan.MaxModelLen).least
	least.States = min(plan.States, 2) // One sequence has its own state, and a snapshot.
	plan.Sizes = []CacheSize{p.measure(cacheSize{Caches: make(Caches, len(plan.Caches))})}
	var size cacheSize
	for step := range sizeSteps + 1 {
		size = cacheSize{slices.Clone(plan.Caches), max(ceilDiv(plan.States*step, sizeSteps), least.States)}
		for group, c := range plan.Caches {
			size.Caches[group].Blocks = p.blocksAt(step, least.Caches[group].Blocks, c.Blocks)
		}
		if next := p.measure(size); !slices.Equal(next.Bytes, plan.Sizes[len(plan.Sizes)-1].Bytes) {
			plan.Sizes = append(plan.Sizes, next)
		}
	}
	plan.Caches = size.Caches
	return plan.Resized(plan.LargestSize()), nil
}

// blocksAt gives a group's blocks at one of the steps from least to most. A device
// keeps blocks on shelves, and can give back only whole ones.
func (p planner) blocksAt(step, least, most int) int {
	shelf := layout.CPUShelf
	if p.kind == CUDA {
		// A card's shelves are all alike, so a few blocks may be left over. They mustn't be any of the least.
		shelves := min(sizeSteps, most)
		for shelves > 1 && most-most%shelves < least {
			shelves--
		}
		shelf, most = most/shelves, most-most%shelves
	}
	return min(ceilDiv(max(most*step/sizeSteps, least), shelf)*shelf, most)
}

func (p planner) measure(size cacheSize) CacheSize {
	measured := CacheSize{States: size.States}
	for _, c := range size.Caches {
		measured.Blocks = append(measured.Blocks, c.Blocks)
	}
	for i := range p.footprints {
		measured.Bytes = append(measured.Bytes, size.bytes(p.footprints[i:i+1]))
	}
	return measured
}

func ceilDiv(n, d int) int { return (n + d - 1) / d }

// LargestSize is the index of the last of Sizes, or -1 if the cache can't be resized.
func (p Plan) LargestSize() int { return len(p.Sizes) - 1 }

// Resized gives the plan with its cache at one of its Sizes, and each rank's KV and booking to match.
func (p Plan) Resized(size int) Plan {
	p.Size, p.Ranks = size, slices.Clone(p.Ranks)
	for i, bytes := range p.Sizes[size].Bytes {
		r := &p.Ranks[i]
		r.KV, r.Booked = bytes, r.Booked+bytes-r.KV
	}
	return p
}

// CacheBytes is what the cache takes on the named device at one of its Sizes.
func (p Plan) CacheBytes(size int, device string) (bytes int64) {
	for i, r := range p.Ranks {
		bytes += onlyIf(r.Device.Name == device, p.Sizes[size].Bytes[i])
	}
	return bytes
}

// SizeFor gives the least of Sizes that has so many blocks in each group and so many states, or else the largest.
func (p Plan) SizeFor(blocks []int, states int) int {
	for i, size := range p.Sizes {
		holds := size.States >= states
		for group := range blocks {
			holds = holds && size.Blocks[group] >= blocks[group]
		}
		if holds {
			return i
		}
	}
	return p.LargestSize()
}

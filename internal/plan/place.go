package plan

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/layout"
)

const (
	// defaultShare is the most of a device that a model takes unless it is told more.
	defaultShare = 0.9

	// The host has other uses, so there a KV cache larger than one context stops
	// at an eighth of its memory, or at this.
	hostCache = 4 * bytesize.GiB
)

// groups lists the sets of devices to look for seats in, best first: each node
// that has enough, then all nodes together, with each one's devices adjacent.
// Sets without suspect devices come before all of those.
func groups(devices []Device, ranks int) (sets [][]Device) {
	if suspect := func(d Device) bool { return d.Suspect }; slices.ContainsFunc(devices, suspect) {
		sets = groups(slices.DeleteFunc(slices.Clone(devices), suspect), ranks)
	}
	nodes := byNode(devices)
	for _, node := range nodes {
		if len(node) >= ranks || node[0].isHost() {
			sets = append(sets, node)
		}
	}
	if len(nodes) > 1 && len(devices) >= ranks {
		sets = append(sets, slices.Concat(nodes...))
	}
	return sets
}

func byNode(devices []Device) (nodes [][]Device) {
	for _, d := range devices {
		i := slices.IndexFunc(nodes, func(node []Device) bool { return node[0].Node == d.Node })
		if i < 0 {
			i, nodes = len(nodes), append(nodes, nil)
		}
		nodes[i] = append(nodes[i], d)
	}
	return nodes
}

// seat picks a device for each rank, keeping the group's order. Among devices
// that can hold any rank, shares pack into the first, so that whole devices stay
// free, and other models spread to the emptiest, where their cache is largest.
func (p planner) seat(group []Device, b layout.Batch, context int) []Device {
	if len(group) < p.ranks {
		return slices.Repeat(group[:1], p.ranks)
	}
	if len(group) == p.ranks {
		return group
	}
	var need int64
	for _, r := range p.place(group[:p.ranks], b, context, p.cacheRange(b, context).least) {
		need = max(need, r.Used())
	}
	packs := p.opts.Share() > 0
	best := slices.Clone(group)
	slices.SortStableFunc(best, func(a, b Device) int {
		return cmp.Or(
			cmp.Compare(min(p.room(b), need), min(p.room(a), need)),
			cmp.Compare(onlyIf(!packs, a.Usable-a.Free()), onlyIf(!packs, b.Usable-b.Free())))
	})
	return slices.DeleteFunc(slices.Clone(group), func(d Device) bool {
		return !slices.ContainsFunc(best[:p.ranks], func(chosen Device) bool { return chosen.Name == d.Name })
	})
}

// place gives the ranks on their seats, with a KV cache of the given size.
func (p planner) place(seats []Device, b layout.Batch, context int, size cacheSize) []Rank {
	severalCards := slices.ContainsFunc(seats, func(d Device) bool {
		return d.Card != seats[0].Card || d.Node != seats[0].Node
	})
	ranks := make([]Rank, p.ranks)
	for i := range ranks {
		f := &p.footprints[i]
		ranks[i] = Rank{
			Device:    seats[i],
			Widths:    f.Widths,
			Weights:   f.Weights,
			Workspace: f.Workspace(b),
			KV:        size.bytes(p.footprints[i : i+1]),
			Overhead:  p.rules().Overhead(b, context, len(size.Caches), severalCards),
		}
	}
	return ranks
}

// fill plans on the seats, and grows the KV cache into the room that is left.
// roomy means that the batch takes at most a fifth of what it and the cache share.
func (p planner) fill(seats []Device, b layout.Batch, context int) (plan Plan, roomy, fits bool) {
	sizes := p.cacheRange(b, context)
	if p.overStated(sizes.least) {
		return Plan{}, false, false
	}
	ranks := p.place(seats, b, context, sizes.least)
	roomy = true
	for ranks, here := range p.eachDevice(ranks) {
		load, activations := sum(ranks), int64(0)
		for i, r := range ranks {
			activations += r.Workspace - here[i].Workspace(layout.Batch{})
		}
		d := load.Device
		spare := p.room(d) - load.Used()
		if spare < p.setAside*int64(len(ranks)) {
			return Plan{}, false, false
		}
		if p.booking(d) == 0 {
			spare = min(spare, p.limit-load.Used())
		}
		roomy = roomy && spare >= 0 && 4*activations <= spare+load.KV
		var exempt int64 // A long context mustn't use up the limit, where it would leave the windows or the states nothing.
		if p.mixesCaches() {
			exempt = load.KV - sizes.least.withoutFull().bytes(here)
		}
		room := exempt + min(load.KV+spare-exempt, p.cacheLimit(d))
		sizes.most = sizes.largest(func(size cacheSize) bool { return size.bytes(here) <= room })
	}
	plan = Plan{
		DType: p.dtype, FP8Cache: p.model.FP8Cache, MaxModelLen: context, MaxSeqs: b.Seqs, MaxTokens: b.Tokens, MaxOutputs: b.Outputs,
		Slots: p.model.Slots, MaxGuesses: b.Guesses,
		Caches: sizes.most.Caches, States: sizes.most.States, Ranks: ranks,
	}
	p.book(plan)
	return plan, roomy, true
}

// cacheLimit is the most that a KV cache grows to on d, however much room there is.
func (p planner) cacheLimit(d Device) int64 {
	if p.booking(d) == 0 && d.isHost() && p.opts.KVCacheMemoryBytes == 0 {
		return min(d.Usable/8, hostCache)
	}
	return math.MaxInt64
}

// book sets each rank's final bytes. What a device's stated booking has over goes to its first rank.
func (p planner) book(plan Plan) {
	for i := range plan.Ranks {
		r := &plan.Ranks[i]
		r.KV = plan.cacheSize().bytes(p.footprints[i : i+1])
		r.Booked = r.Used()
	}
	for _, ranks := range byDevice(plan.Ranks) {
		d := ranks[0].Device
		ranks[0].Booked += max(p.reservation(d)-plan.Booked(d.Name), 0)
	}
}

// byDevice cuts ranks into the runs that share a device: all of them, or one each.
func byDevice(ranks []Rank) [][]Rank {
	if ranks[0].Device.Name == ranks[len(ranks)-1].Device.Name {
		return [][]Rank{ranks}
	}
	return slices.Collect(slices.Chunk(ranks, 1))
}

// eachDevice gives each device's ranks, with their footprints.
func (p planner) eachDevice(ranks []Rank) iter.Seq2[[]Rank, []layout.Footprint] {
	return func(yield func([]Rank, []layout.Footprint) bool) {
		for i, run := range byDevice(ranks) {
			if !yield(run, p.footprints[i:][:len(run)]) {
				return
			}
		}
	}
}

// sum gives the load of ranks that share a device, as one rank.
func sum(ranks []Rank) Rank {
	load := Rank{Device: ranks[0].Device}
	for _, r := range ranks {
		load.Weights, load.KV = load.Weights+r.Weights, load.KV+r.KV
		load.Workspace, load.Overhead = load.Workspace+r.Workspace, load.Overhead+r.Overhead
	}
	return load
}

// booking is what the options say to book on d, or 0 to book what is used.
func (p planner) booking(d Device) int64 { return portion(d, p.opts.Share()) }

// reservation is the least that the model books on d, however little it uses.
func (p planner) reservation(d Device) int64 { return max(p.booking(d), onlyIf(p.ranks > 1, d.Apart)) }

// allowance is the most that the model may use on d when d is empty.
func (p planner) allowance(d Device) int64 {
	share := p.opts.Share()
	switch {
	case p.opts.NumGPUs >= 1 && p.opts.GPUMemoryUtilization > 0:
		share = p.opts.GPUMemoryUtilization
	case p.opts.NumGPUs >= 1 || share == 0:
		share = defaultShare
		if p.opts.KVCacheMemoryBytes > 0 {
			share = 1
		}
	}
	return portion(d, share)
}

// room is the most that the model may use on d now.
func (p planner) room(d Device) int64 {
	if p.reservation(d) > d.Unbooked() {
		return 0
	}
	return min(p.allowance(d), d.Free())
}

// portion rounds down, so that shares which add up to 1 always fit together.
func portion(d Device, share float64) int64 { return int64(math.Floor(share * float64(d.Usable))) }

func onlyIf(needed bool, bytes int64) int64 {
	if needed {
		return bytes
	}
	return 0
}

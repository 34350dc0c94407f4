package plan

import (
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/options"
)

// MakeShared is MakeWithin for a model that shares its devices' memory as it runs. The plan books no more than MakeWithin's,
// but its Sizes go on up to what the empty devices would hold. A model that states a share, or has no cache, gets no Sizes.
func MakeShared(model *arch.Config, opts options.Options, devices []Device, bytesPerDevice int64) (Plan, error) {
	within, err := MakeWithin(model, opts, devices, bytesPerDevice)
	if err != nil || opts.Share() > 0 || within.Ranks[0].KV == 0 {
		return within, err
	}
	var seats []Device
	var booked, usable int64
	for _, r := range within.Ranks {
		seats, booked, usable = append(seats, r.Device), max(booked, within.Booked(r.Device.Name)), max(usable, r.Device.Usable)
	}
	if booked > bytesPerDevice || !within.Cramped && bytesPerDevice >= usable {
		return Resizable(within, model, opts) // It was asked for the least that it can run in, or it has the most already.
	}
	p, _ := newPlanner(model, opts, devices) // MakeWithin has made this same planner.
	p, _ = p.withRanks(len(within.Ranks))

	// A larger cache grows in larger steps, and the first step must fit now. If it doesn't, a smaller cache's may.
	for _, part := range []int64{1, 4, 16} {
		p.limit = booked + (usable-booked)/part
		grown, _, fits := p.fill(Emptied(seats), within.Batch(), within.MaxModelLen)
		if !fits || !within.CachesLess(grown) {
			break
		}
		shared, err := Resizable(within.withCacheOf(grown), model, opts)
		if err != nil {
			return Plan{}, err
		}
		for size := shared.LargestSize(); size >= LeastSize; size-- {
			if sized := shared.Resized(size); sized.booksWithin(within) {
				return sized, nil
			}
		}
	}
	return Resizable(within, model, opts)
}

// withCacheOf gives p with the cache of another plan for the same batch and devices, and without any note on its own.
func (p Plan) withCacheOf(other Plan) Plan {
	p.Notes = slices.DeleteFunc(slices.Clone(p.Notes), func(note string) bool { return strings.HasPrefix(note, smallerCacheNote) })
	p.Caches, p.States, p.Ranks = other.Caches, other.States, slices.Clone(p.Ranks)
	for i, r := range other.Ranks {
		p.Ranks[i].KV, p.Ranks[i].Booked = r.KV, r.Booked
	}
	return p
}

func (p Plan) booksWithin(other Plan) bool {
	return !slices.ContainsFunc(p.Ranks, func(r Rank) bool { return p.Booked(r.Device.Name) > other.Booked(r.Device.Name) })
}

package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/options"
)

// Guest is Make for a guest engine. Nothing is known of its size, so it books the
// share that the options state, or else whole devices, on one machine. What it
// may use of each is that rank's Overhead.
func Guest(opts options.Options, devices []Device) (Plan, error) {
	if err := opts.Validate(); err != nil {
		return Plan{}, err
	}
	if opts.Ranks() == options.Auto {
		return Plan{}, fault.OptionErrorf("tensor_parallel_size", "tensor_parallel_size is auto, but hotseat doesn't know a guest engine's size: give a number")
	}
	plan := Plan{MaxModelLen: max(opts.MaxModelLen, 0)}
	if opts.Share() == 0 {
		opts.NumGPUs = float64(opts.Ranks())
		plan.Notes = []string{"a guest engine books whole devices, unless gpu_memory_utilization gives it a share"}
	}
	p := planner{ranks: opts.Ranks(), opts: opts}

	if p.guestDevices(Emptied(devices)) == nil {
		return Plan{}, fault.NeverFits.Errorf(
			"tensor_parallel_size is %d, but a guest engine runs on one machine, and none has that many devices (there are %d in all)", p.ranks, len(devices))
	}
	chosen := p.guestDevices(devices)
	if chosen == nil {
		return Plan{}, Busy(fmt.Sprintf("a guest engine with tensor_parallel_size %d books %s on each of its devices (see gpu_memory_utilization)",
			p.ranks, bytesize.Format(p.reservation(devices[0]))), devices)
	}
	for i, d := range chosen {
		rank := Rank{Device: d}
		if i == 0 || !d.isHost() { // The host is booked once, for all of its ranks.
			rank.Overhead, rank.Booked = min(p.allowance(d), d.Free()), p.reservation(d)
		}
		plan.Ranks = append(plan.Ranks, rank)
	}
	return plan, nil
}

// guestDevices gives a device for each rank: the first that will do, so that shares pack. It is nil if there are too few.
func (p planner) guestDevices(devices []Device) []Device {
	open := slices.DeleteFunc(slices.Clone(devices), func(d Device) bool {
		// Other programs always use some of the host, and the kernel makes room there.
		crowded := d.Kind == CUDA && d.Free() < min(p.allowance(d), portion(d, defaultShare))
		return crowded || p.reservation(d) > d.Unbooked()
	})
	for _, group := range groups(open, p.ranks) {
		switch {
		case group[0].Node != group[len(group)-1].Node:
		case group[0].isHost():
			return slices.Repeat(group[:1], p.ranks)
		default:
			return group[:p.ranks]
		}
	}
	return nil
}

// GuestShare is the part of a whole card that a guest engine may use, on each of the plan's cards.
func (p Plan) GuestShare() float64 {
	share := 1.0
	for _, ranks := range byDevice(p.Ranks) {
		d := ranks[0].Device
		share = min(share, float64(ranks[0].Overhead)/float64(cmp.Or(d.Slice.Whole, d.Usable)))
	}
	return share
}

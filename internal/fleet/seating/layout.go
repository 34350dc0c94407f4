package seating

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/hotseat/hotseat/internal/plan"
)

// layout is a set of replicas that an arranger has placed side by side. Layouts that are
// extended from the same one share memory, so only the latest of them may be used.
type layout struct {
	placements []placement
	booked     map[deviceKey]int64 // The sum of the placements' least bytes on each device.
}

// placement is one replica in a layout.
type placement struct {
	app   int
	least plan.Plan // The replica in the least memory that it can run in.
	most  plan.Plan // What the replica would take if it had those devices to itself.
}

func (ar *arranger) inventoryFor(app int) *inventory {
	return ar.inventoryOf(ar.specs[app].Spec.Model.DeviceSet())
}

// surveyed gives an app's devices with the fixed bookings and some more on them.
func (ar *arranger) surveyed(app int, more []booking) []plan.Device {
	devices := ar.inventoryFor(app).devices
	if ar.ignoreOthers {
		devices = plan.Emptied(devices)
	}
	return ar.withBookings(devices, slices.Concat(ar.fixed, more))
}

// base gives an app's devices with only the fixed bookings on them. Each device has two holders,
// the sum of its bookings and the sum of its foreign use, so a plan's cost doesn't grow with their number.
func (ar *arranger) base(app int) []plan.Device {
	deviceSet := ar.specs[app].Spec.Model.DeviceSet()
	devices, ok := ar.baseDevices[deviceSet]
	if !ok {
		devices = ar.surveyed(app, nil)
		for i, d := range devices {
			devices[i].Holders = []plan.Holder{{Bytes: d.Usable - d.Unbooked()}, {Bytes: d.Unbooked() - d.Free(), Foreign: true}}
		}
		ar.baseDevices[deviceSet] = devices
	}
	return devices
}

// devices gives an app's devices with the fixed bookings and a layout on them.
func (ar *arranger) devices(app int, l layout) []plan.Device {
	devices := slices.Clone(ar.base(app))
	for i, d := range devices {
		devices[i].Holders = append(slices.Clip(d.Holders), plan.Holder{Bytes: l.booked[keyOf(d)]})
	}
	return devices
}

// place plans one replica of an app in its least memory.
func (ar *arranger) place(app int, devices []plan.Device) (plan.Plan, error) {
	model := ar.specs[app].Spec.Model
	least, err := model.Plan(devices, leastLimit)
	for k := 1; ar.pack && err == nil && k < len(devices); k++ {
		if packed, err := model.Plan(devices[:k], leastLimit); err == nil {
			return packed, nil
		}
	}
	return least, err
}

// add extends a layout with n replicas of an app. After an error the layout has those that did fit.
func (ar *arranger) add(l layout, app, n int) (layout, error) {
	booked := map[deviceKey]int64{}
	maps.Copy(booked, l.booked)
	l.booked = booked
	for range n {
		least, err := ar.place(app, ar.devices(app, l))
		if err != nil {
			return l, err
		}
		l.placements = append(l.placements, placement{app, least, replan(ar.specs[app].Spec.Model, least, 0)})
		for _, rank := range least.Ranks {
			l.booked[keyOf(rank.Device)] += rank.Booked
		}
	}
	return l, nil
}

// mayFit reports whether as many devices as an app uses each have room for the smallest of its ranks.
func (ar *arranger) mayFit(l layout, app int) bool {
	ranks := ar.least[app].Ranks
	booked, used := ranks[0].Booked, ranks[0].Used()
	needed := 1
	for i := 1; i < len(ranks) && ranks[i].Device.Name != ranks[0].Device.Name; i++ {
		booked, used, needed = min(booked, ranks[i].Booked), min(used, ranks[i].Used()), needed+1
	}
	for _, d := range ar.base(app) {
		if taken := l.booked[keyOf(d)]; booked <= d.Unbooked()-taken && used <= d.Free()-taken {
			needed--
		}
	}
	return needed <= 0
}

// refusal explains err, the failure of one more replica of an app to fit beside a layout.
// The error knows only sums of bookings, so refusal plans again with every holder named.
func (ar *arranger) refusal(l layout, app int, err error) error {
	var bookings []booking
	for i, p := range l.placements {
		bookings = append(bookings, booking{id: fmt.Sprint("placement ", i), app: ar.specs[p.app].Name, plan: p.least})
	}
	name := ar.specs[app].Name
	_, errNamed := ar.place(app, ar.surveyed(app, bookings))
	err = cmp.Or(errNamed, err)
	// If all the holders are the fleet's own, the config is at odds with itself, and no waiting would help.
	busy, ok := errors.AsType[*plan.BusyError](err)
	if ok && (len(bookings) > 0 || len(ar.specs) > 1) && (ar.ignoreOthers || !ar.othersBooked(ar.inventoryFor(app))) {
		err = crowdedError{busy, name}
	}
	return &AppError{name, err}
}

// replan plans a replica again on the same devices, emptied, under another limit.
func replan(model Model, least plan.Plan, limit int64) plan.Plan {
	if p, err := model.Plan(plan.Emptied(least.Devices()), limit); err == nil {
		return p
	}
	return least
}

// divide shares out each device's spare memory among the replicas of a layout, and lowers their apps' limits to suit.
func (ar *arranger) divide(l layout, allocations []Allocation) {
	type division struct {
		wants       []int64 // How much more than its least each replica on the device could use.
		share       int64
		done, short bool
	}
	divisions := map[deviceKey]*division{}
	for _, p := range l.placements {
		for _, d := range p.least.Devices() {
			if divisions[keyOf(d)] == nil {
				divisions[keyOf(d)] = &division{}
			}
			div := divisions[keyOf(d)]
			div.wants = append(div.wants, bytesOn(p.most, d)-bytesOn(p.least, d))
		}
	}
	for _, p := range l.placements {
		for _, d := range devicesOf(p.least, ar.base(p.app)) {
			div := divisions[keyOf(d)]
			if !div.done {
				div.share, div.short = fairShare(max(d.Free()-l.booked[keyOf(d)], 0), div.wants)
				div.done = true
			}
			// An on-demand app with a device to itself needs no limit: it takes what is free when it loads.
			contested := len(div.wants) > 1 ||
				ar.specs[p.app].Spec.Min > 0 && slices.ContainsFunc(ar.fixed, func(b booking) bool { return bytesOn(b.plan, d) > 0 })
			if div.short && contested {
				allocations[p.app].tighten(bytesOn(p.least, d) + div.share)
			}
		}
	}
}

// fairShare divides a supply by max-min fairness: all get the same share, and what one
// doesn't want goes to the rest. It reports whether the supply is short of all the wants.
func fairShare(supply int64, wants []int64) (share int64, short bool) {
	slices.Sort(wants)
	for i, want := range wants {
		if share = supply / int64(len(wants)-i); want > share {
			return share, true
		}
		supply -= want
	}
	return 0, false
}

package seating

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/hotseat/hotseat/internal/plan"
)

// Share is an app's part of an arrangement.
type Allocation struct {
	// Limit is the most that a replica books on a device, so that the apps
	// arranged with it fit too, whichever starts first. Zero is no limit.
	Limit int64
	// Homes has a place for each pinned replica. Together with the other apps'
	// homes they are known to fit, which replicas placed one by one might not.
	Reservations []plan.Plan
	// Example is where an app that has no home could go, beside the pinned replicas.
	Example plan.Plan
}

// Party is an app to be arranged. Its site must have been surveyed.
type AppSpec struct {
	Name string
	Spec Spec
}

// leastLimit makes a model book no more than it needs to run.
const leastLimit = 1

// Arrange plans apps together, and gives a Share for each. It changes nothing.
// All pinned replicas must fit at once, and each app that loads on demand must
// fit beside them. Pinned replicas that already have a place keep it, unless
// their app is getting another model or is among those dropped.
func (s *State) Arrange(specs []AppSpec, dropped []string) ([]Allocation, error) {
	f := arranger{State: s, specs: specs, held: make([][]plan.Plan, len(specs))}
	for _, a := range s.apps {
		i := slices.IndexFunc(specs, func(p AppSpec) bool { return p.Name == a.name })
		if a.removed || slices.Contains(dropped, a.name) || i >= 0 && specs[i].Spec.Model != a.spec.Model {
			continue
		}
		pinned := a.pinnedBookings()
		if i >= 0 {
			pinned = pinned[:min(len(pinned), specs[i].Spec.Min)]
			for _, b := range pinned {
				f.held[i] = append(f.held[i], b.plan)
			}
		}
		f.fixed = append(f.fixed, pinned...)
	}

	allocations, err := f.arrange()
	refused, ok := errors.AsType[*AppError](err)
	if !ok {
		return allocations, err
	}
	// Other programs may have left by the time that it needs the room.
	spec := specs[slices.IndexFunc(specs, func(p AppSpec) bool { return p.Name == refused.App })].Spec
	if spec.Min > 0 && spec.Wait == 0 {
		return nil, err
	}
	f.alone = true
	if len(specs) == 1 && spec.Wait > 0 && s.find(refused.App) == nil {
		f.fixed = nil // So may the pinned models that a library's new one waits for.
	}
	return f.arrange()
}

// floor is one attempt at an arrangement.
type arranger struct {
	*State
	specs []AppSpec
	held  [][]plan.Plan // By party, the places that it keeps.
	fixed []booking     // All the places that are kept.
	alone bool          // Other programs are left out.
	pack  bool          // Each replica takes the first devices that it fits on, not the emptiest.
}

// seat is a replica in its least room.
type placement struct {
	booking
	app  int
	most booking // What it would take with its devices to itself.
}

// arrange spreads the replicas, which gives each the most memory. If that
// leaves no room for a large one, it packs them instead.
func (f arranger) arrange() ([]Allocation, error) {
	allocations, err := f.try()
	if err != nil {
		f.pack = true
		if allocations, errPacked := f.try(); errPacked == nil {
			return allocations, nil
		}
	}
	return allocations, err
}

func (f arranger) try() ([]Allocation, error) {
	order, err := f.largestFirst()
	if err != nil {
		return nil, err
	}
	var pinned []placement
	var onDemand []int
	for _, i := range order {
		spec := f.specs[i].Spec
		if spec.Min == 0 {
			onDemand = append(onDemand, i)
		} else if pinned, err = f.add(pinned, i, spec.Min-len(f.held[i])); err != nil {
			return nil, err
		}
	}

	allocations := make([]Allocation, len(f.specs))
	f.divide(pinned, allocations)
	// Visitors, which load on demand, form a sitting if they fit together, and each is in at least one.
	// An app's limit suits all of its sittings.
	grouped := make([]bool, len(f.specs))
	for _, first := range onDemand {
		if grouped[first] {
			continue
		}
		group, err := f.add(pinned, first, f.specs[first].Spec.Initial)
		if err != nil {
			return nil, err
		}
		for _, i := range onDemand {
			if i == first {
				continue
			}
			if larger, err := f.add(group, i, f.specs[i].Spec.Initial); err == nil {
				group, grouped[i] = larger, true
			}
		}
		f.divide(group, allocations)
	}
	f.reserve(pinned, allocations)
	for _, i := range onDemand {
		alone, _ := f.add(pinned, i, 1) // It has fitted in a sitting.
		allocations[i].Example = grown(f.specs[i].Spec.Model, alone[len(pinned)].plan, allocations[i].Limit)
	}
	return allocations, nil
}

// largestFirst orders the parties so that the small ones fill the gaps.
func (f arranger) largestFirst() ([]int, error) {
	order, sizes := make([]int, len(f.specs)), make([]int64, len(f.specs))
	for i, app := range f.specs {
		p, err := app.Spec.Model.Plan(plan.Emptied(f.devices(i, nil)), leastLimit)
		if err != nil {
			return nil, &AppError{app.Name, err}
		}
		order[i] = i
		for _, d := range p.Devices() {
			sizes[i] = max(sizes[i], p.Booked(d.Name))
		}
		sizes[i] *= int64(len(p.Devices()))
	}
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(sizes[j], sizes[i]) })
	return order, nil
}

func (f arranger) inventoryFor(app int) *inventory {
	return f.inventoryOf(f.specs[app].Spec.Model.DeviceSet())
}

// devices gives a party's devices with the fixed places and these seats taken.
func (f arranger) devices(app int, placements []placement) []plan.Device {
	devices := f.inventoryFor(app).devices
	if f.alone {
		devices = plan.Emptied(devices)
	}
	bookings := slices.Clone(f.fixed)
	for _, s := range placements {
		bookings = append(bookings, s.booking)
	}
	return f.withBookings(devices, bookings)
}

// add gives a copy of seats with n more, for one party.
func (f arranger) add(placements []placement, app, n int) ([]placement, error) {
	name, model := f.specs[app].Name, f.specs[app].Spec.Model
	for range n {
		devices := f.devices(app, placements)
		least, err := model.Plan(devices, leastLimit)
		for k := 1; f.pack && err == nil && k < len(devices); k++ {
			if packed, err := model.Plan(devices[:k], leastLimit); err == nil {
				least = packed
				break
			}
		}
		if err != nil {
			return nil, &AppError{name, f.diagnose(err, app, len(placements))}
		}
		placements = append(slices.Clip(placements), placement{
			booking: booking{id: fmt.Sprint("seat ", len(placements)), app: name, plan: least},
			app:     app,
			most:    booking{plan: grown(model, least, 0)},
		})
	}
	return placements, nil
}

// diagnose tells apart a config that is at odds with itself, which no waiting would mend.
func (f arranger) diagnose(err error, app, placements int) error {
	busy, ok := errors.AsType[*plan.BusyError](err)
	if ok && (placements > 0 || len(f.specs) > 1) && (f.alone || !f.othersBooked(f.inventoryFor(app))) {
		return crowdedError{busy, f.specs[app].Name}
	}
	return err
}

// grown plans a replica again on the same devices, under another limit.
func grown(model Model, least plan.Plan, limit int64) plan.Plan {
	if p, err := model.Plan(plan.Emptied(least.Devices()), limit); err == nil {
		return p
	}
	return least
}

// divide shares out each device's spare memory among seats that are taken at
// the same time, lowering their limits to suit. All get the same number of
// bytes more, and what one can't use goes to the rest.
func (f arranger) divide(placements []placement, allocations []Allocation) {
	for _, s := range placements {
		for _, d := range devicesOf(s.plan, f.devices(s.app, placements)) {
			var wants []int64
			for _, other := range placements {
				if least := other.bytesOn(d); least > 0 {
					wants = append(wants, other.most.bytesOn(d)-least)
				}
			}
			// A visitor that is alone needs no limit: it takes what there is when it loads.
			contested := len(wants) > 1 || f.specs[s.app].Spec.Min > 0 && slices.ContainsFunc(f.fixed, func(b booking) bool { return b.bytesOn(d) > 0 })
			if level, short := fairShare(d.Free(), wants); short && contested {
				allocations[s.app].tighten(s.bytesOn(d) + level)
			}
		}
	}
}

// waterLevel gives the most that each can have of a supply, if it falls short of their appetites.
func fairShare(supply int64, wants []int64) (level int64, short bool) {
	slices.Sort(wants)
	for i, want := range wants {
		if level = supply / int64(len(wants)-i); want > level {
			return level, true
		}
		supply -= want
	}
	return 0, false
}

func (s *Allocation) tighten(limit int64) {
	if limit > 0 {
		s.Limit = min(cmp.Or(s.Limit, math.MaxInt64), limit)
	}
}

// house gives the pinned replicas their homes, now that their limits are known.
func (f arranger) reserve(pinned []placement, allocations []Allocation) {
	for i, app := range f.specs {
		if allocations[i].Reservations = slices.Clone(f.held[i]); len(f.held[i]) > 0 {
			allocations[i].tighten(f.find(app.Name).spec.Limit)
		}
	}
	for _, s := range pinned {
		allocation := &allocations[s.app]
		allocation.Reservations = append(allocation.Reservations, grown(f.specs[s.app].Spec.Model, s.plan, allocation.Limit))
	}
}

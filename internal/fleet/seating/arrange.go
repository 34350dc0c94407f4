package seating

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/hotseat/hotseat/internal/plan"
)

// Allocation is an app's part of an arrangement.
type Allocation struct {
	// Limit is the most that a replica books on a device, so that the apps
	// arranged with it fit too, whichever starts first. Zero is no limit. A cache that can be resized only starts within it.
	Limit int64
	// Reservations has a plan for each pinned replica. All the apps' reservations
	// are known to fit together, which replicas that are placed one by one might not.
	Reservations []plan.Plan
	// Example is where an on-demand app could go, beside the pinned replicas.
	Example plan.Plan
}

// tighten lowers the Limit to a new one, unless that is higher or is 0.
func (a *Allocation) tighten(limit int64) {
	if limit > 0 {
		a.Limit = min(cmp.Or(a.Limit, math.MaxInt64), limit)
	}
}

// AppSpec is an app to be arranged. Its device set must have been surveyed.
type AppSpec struct {
	Name string
	Spec Spec
}

const (
	// leastLimit is the limit that makes a model book no more than it needs to run.
	leastLimit = 1
	// maxSpareTries bounds, for one group, both the apps that are tried again after joining an earlier
	// group and the apps that are tried in vain. It keeps the planner's work linear in the number of apps.
	maxSpareTries = 8
)

// Arrange plans apps together, and gives an Allocation for each. It changes nothing.
// All pinned replicas must fit at once, and each app that loads on demand must fit
// beside them. A pinned replica that is running or reserved stays where it is,
// unless its app is getting another model or is among those dropped.
func (s *State) Arrange(specs []AppSpec, dropped []string) ([]Allocation, error) {
	ar := arranger{State: s, specs: specs, kept: make([][]plan.Plan, len(specs))}
	const isDropped = -1
	index := map[string]int{}
	for i, app := range specs {
		index[app.Name] = i
	}
	for _, name := range dropped {
		index[name] = isDropped
	}
	for _, a := range s.apps {
		i, listed := index[a.name]
		if a.removed || listed && (i == isDropped || specs[i].Spec.Model != a.spec.Model) {
			continue
		}
		pinned := a.pinnedBookings()
		if listed {
			pinned = pinned[:min(len(pinned), specs[i].Spec.Min)]
			for _, b := range pinned {
				ar.kept[i] = append(ar.kept[i], b.plan)
			}
		}
		for _, b := range pinned {
			ar.fixed = append(ar.fixed, b.floor())
		}
	}

	allocations, err := ar.arrange()
	refused, ok := errors.AsType[*AppError](err)
	if !ok {
		return allocations, err
	}
	// An app that loads on demand, or that may wait, is accepted if it would fit once other programs have left.
	spec := specs[index[refused.App]].Spec
	if spec.Min > 0 && spec.Wait == 0 {
		return nil, err
	}
	ar.ignoreOthers = true
	if len(specs) == 1 && spec.Wait > 0 && s.find(refused.App) == nil {
		ar.fixed = nil // A library's new model may also wait for the program to close its own pinned models.
	}
	return ar.arrange()
}

// arranger makes one attempt at an arrangement. It refers to an app by its index in specs.
type arranger struct {
	*State
	specs        []AppSpec
	kept         [][]plan.Plan // For each app, the plans of its pinned replicas that stay where they are.
	fixed        []booking     // The floors of all the fleet's pinned replicas that stay where they are.
	ignoreOthers bool          // Other programs' memory counts as free.
	pack         bool          // Each replica takes the first devices that it fits on, not the emptiest.

	baseDevices map[string][]plan.Device // By device set, the devices with the fixed bookings on them.
	least       []plan.Plan              // For each app, its smallest plan on empty devices.
}

// arrange spreads the replicas, which gives each the most memory. If that
// leaves no room for a large one, it packs them instead.
func (ar arranger) arrange() ([]Allocation, error) {
	ar.baseDevices = map[string][]plan.Device{}
	order, err := ar.largestFirst()
	if err != nil {
		return nil, err
	}
	allocations, err := ar.try(order)
	if err != nil {
		ar.pack = true
		if allocations, errPacked := ar.try(order); errPacked == nil {
			return allocations, nil
		}
	}
	return allocations, err
}

// largestFirst finds each app's smallest plan, and orders the apps so that the small ones fill the gaps.
func (ar *arranger) largestFirst() ([]int, error) {
	order, sizes := make([]int, len(ar.specs)), make([]int64, len(ar.specs))
	ar.least = make([]plan.Plan, len(ar.specs))
	for i, app := range ar.specs {
		p, err := app.Spec.Model.Plan(plan.Emptied(ar.inventoryFor(i).devices), leastLimit)
		if err != nil {
			return nil, &AppError{app.Name, err}
		}
		order[i], ar.least[i] = i, p
		for _, d := range p.Devices() {
			sizes[i] = max(sizes[i], p.Booked(d.Name))
		}
		sizes[i] *= int64(len(p.Devices()))
	}
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(sizes[j], sizes[i]) })
	return order, nil
}

// try arranges the apps in an order:
//
//  1. It places all the pinned replicas, each in its least memory.
//  2. It sorts the on-demand apps into groups that fit beside those, with each app in at least one group.
//  3. It divides the spare memory within each group. An app gets the lowest limit of all its groups.
func (ar *arranger) try(order []int) ([]Allocation, error) {
	var pinned layout
	var onDemand []int
	for _, i := range order {
		var err error
		if spec := ar.specs[i].Spec; spec.Min == 0 {
			onDemand = append(onDemand, i)
		} else if pinned, err = ar.add(pinned, i, spec.Min-len(ar.kept[i])); err != nil {
			return nil, ar.refusal(pinned, i, err)
		}
	}

	allocations := make([]Allocation, len(ar.specs))
	ar.divide(pinned, allocations)
	grouped := make([]bool, len(ar.specs))
	for _, first := range onDemand {
		if grouped[first] {
			continue
		}
		group, err := ar.add(pinned, first, ar.specs[first].Spec.Initial)
		if err != nil {
			return nil, ar.refusal(group, first, err)
		}
		ar.divide(ar.fillGroup(group, first, onDemand, grouped), allocations)
	}

	ar.reserve(pinned, allocations)
	for _, i := range onDemand {
		least, _ := ar.place(i, ar.devices(i, pinned)) // The app has fitted in a group, so it fits here.
		allocations[i].Example = replan(ar.specs[i].Spec.Model, least, allocations[i].Limit)
	}
	return allocations, nil
}

// fillGroup adds to the group of the app first each other on-demand app that still fits, and marks those as grouped.
func (ar *arranger) fillGroup(group layout, first int, onDemand []int, grouped []bool) layout {
	repeats, failures := 0, 0
	for _, i := range onDemand {
		// A refusal costs the planner far more than a plan, so after the first a rough test spares it most others.
		if i == first || grouped[i] && repeats == maxSpareTries || failures > 0 && !ar.mayFit(group, i) {
			continue
		}
		if grouped[i] {
			repeats++
		}
		if larger, err := ar.add(group, i, ar.specs[i].Spec.Initial); err == nil {
			group, grouped[i] = larger, true
		} else if failures++; failures == maxSpareTries {
			break
		}
	}
	return group
}

// reserve gives the pinned replicas their reservations, once their limits are known.
func (ar *arranger) reserve(pinned layout, allocations []Allocation) {
	for i, app := range ar.specs {
		if allocations[i].Reservations = slices.Clone(ar.kept[i]); len(ar.kept[i]) > 0 {
			allocations[i].tighten(ar.find(app.Name).spec.Limit)
		}
	}
	for _, p := range pinned.placements {
		allocation := &allocations[p.app]
		allocation.Reservations = append(allocation.Reservations, replan(ar.specs[p.app].Spec.Model, p.least, allocation.Limit))
	}
}

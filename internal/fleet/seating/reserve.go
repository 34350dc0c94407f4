package seating

import (
	"fmt"
	"slices"

	"github.com/hotseat/hotseat/internal/plan"
)

// Each pinned replica has a reservation, which is a plan that fits beside all the other
// reservations. A reservation is unused while its replica downloads, restarts or is unloaded.
// Apps that load on demand may run in an unused reservation, since they can be evicted from it.

// pinnedBookings lists what an app's pinned replicas hold, and what is reserved for the missing ones.
func (a *app) pinnedBookings() (bookings []booking) {
	for _, r := range a.replicas {
		if r.current() && len(bookings) < a.spec.Min {
			bookings = append(bookings, r.booking())
		}
	}
	return append(bookings, a.unusedReservations()...)
}

// unusedReservations lists the reservations of the pinned replicas that an app lacks.
func (a *app) unusedReservations() (unused []booking) {
	missing := a.spec.Min - a.count((*replica).current)
	if missing <= 0 {
		return nil
	}
	for i, reserved := range a.spec.Reservations {
		unused = append(unused, booking{id: fmt.Sprint("reservation ", i, " of ", a.name), app: a.name, plan: reserved})
	}
	for _, r := range a.replicas {
		i := slices.IndexFunc(unused, func(b booking) bool { return sameDevices(b.plan, r.plan) })
		if i >= 0 && r.current() {
			unused = slices.Delete(unused, i, i+1)
		}
	}
	return unused[:min(len(unused), missing)]
}

// updateReservations moves an app's reservations to where its replicas really run.
func (a *app) updateReservations() {
	var reservations []plan.Plan
	for _, b := range a.pinnedBookings() {
		reservations = append(reservations, b.plan)
	}
	a.spec.Reservations = reservations
}

// reservedByOthers lists the unused reservations that a pinned app keeps out of if it can.
// An app that has a claim in this pass is left out, since the claim already covers its replica.
func (p *pass) reservedByOthers(a *app) (reserved []booking) {
	for _, other := range p.apps {
		claimed := slices.ContainsFunc(p.claims, func(claim booking) bool { return claim.app == other.name })
		if a.spec.Min > 0 && other != a && !other.removed && !claimed {
			reserved = append(reserved, other.unusedReservations()...)
		}
	}
	return reserved
}

func sameDevices(p, q plan.Plan) bool {
	return slices.EqualFunc(p.Ranks, q.Ranks, func(x, y plan.Rank) bool { return keyOf(x.Device) == keyOf(y.Device) })
}

// devicesOf picks out the devices that a plan uses.
func devicesOf(p plan.Plan, devices []plan.Device) []plan.Device {
	return slices.DeleteFunc(slices.Clone(devices), func(d plan.Device) bool { return bytesOn(p, d) == 0 })
}

package seating

import (
	"maps"
	"math"
	"slices"

	"github.com/hotseat/hotseat/internal/plan"
)

// A new replica is planned beside its neighbours' floors, which is what they would hold with their
// caches given up. So a cache never costs an eviction. The replica then claims its memory, and
// starts as soon as the caches have shrunk by that much.

// floor gives a booking with as little of its cache as it can be left.
func (b booking) floor() booking {
	if b.parks {
		return b.resized(plan.Parked)
	}
	return b.resized(plan.LeastSize)
}

func (b booking) resized(size int) booking {
	if !b.fixed && len(b.plan.Sizes) > 0 && b.plan.Size != size {
		b.plan = b.plan.Resized(size)
	}
	return b
}

// bytesToWake is what a booking needs on a device, beyond what it has, to hold one full context.
func (b booking) bytesToWake(d plan.Device) int64 {
	return max(bytesOn(b.resized(plan.LeastSize).plan, d)-bytesOn(b.plan, d), 0)
}

// floors lists the floors of the claims and of all replicas but the victims. A replica
// that only autoscaling wants leaves those that are in use the caches that they were planned with.
func (p *pass) floors(victims []*replica, required bool) []booking {
	all := append(p.bookings(victims), p.claims...)
	for i, b := range all {
		if r := b.replica; !required && r != nil && !p.longIdle(r) {
			all[i] = b.resized(r.cache.planned)
		} else {
			all[i] = b.floor()
		}
	}
	return all
}

// planBeside places a replica of an app where each parked neighbour could still wake, if all the others parked.
func (s *State) planBeside(a *app, devices []plan.Device, floors []booking) (plan.Plan, error) {
	placed, err := s.plan(a, devices, floors)
	if err != nil || s.leavesRoom(a, placed, devices, floors) {
		return placed, err
	}
	roomier := slices.Clone(floors)
	for _, d := range devices {
		if i, bytes := hardestToWake(floors, d); bytes > 0 {
			roomier[i] = floors[i].resized(plan.LeastSize)
		}
	}
	if placed, err = s.plan(a, devices, roomier); err == nil && !s.leavesRoom(a, placed, devices, floors) {
		return plan.Plan{}, plan.Busy("the model would leave its neighbours no room for their KV caches", s.withBookings(devices, roomier))
	}
	return placed, err
}

// hardestToWake finds the booking that needs the most bytes to wake on a device.
func hardestToWake(bookings []booking, d plan.Device) (index int, bytes int64) {
	for i, b := range bookings {
		if n := b.bytesToWake(d); n > bytes {
			index, bytes = i, n
		}
	}
	return index, bytes
}

func (s *State) leavesRoom(a *app, placed plan.Plan, devices []plan.Device, floors []booking) bool {
	resizable := slices.DeleteFunc(slices.Clone(floors), func(b booking) bool { return b.fixed || len(b.plan.Sizes) == 0 })
	if len(resizable) == 0 {
		return true
	}
	own := booking{plan: placed, parks: a.parks()}.floor()
	for _, d := range s.withBookings(devicesOf(placed, devices), floors) {
		_, toWake := hardestToWake(resizable, d)
		shared := slices.ContainsFunc(resizable, func(b booking) bool { return bytesOn(b.plan, d) > 0 })
		if shared && bytesOn(own.plan, d)+toWake > d.Free() {
			return false
		}
	}
	return true
}

// lastTurn is the turn of a need that nobody waits for.
const lastTurn = ID(math.MaxInt)

// claimOf gives the memory that a replica needs from its neighbours' caches before it can start. Its victims free the rest.
func (p *pass) claimOf(a *app, c choice, required bool) need {
	claim := need{turn: lastTurn, bytes: booked(booking{plan: c.plan}.resized(plan.LeastSize).plan)}
	if required {
		claim.turn, claim.app, claim.since = a.pendingID, a, a.pendingSince
	}
	if n := len(p.cacheClaims); n > 0 { // The pending list's order holds here too, or two claims could wait for each other.
		claim.turn = max(claim.turn, p.cacheClaims[n-1].turn)
	}
	for _, r := range c.victims {
		claim.bytes.take(booked(r.booking().resized(plan.Parked).plan))
	}
	shared := room{}
	for r := range p.resizable() {
		maps.Copy(shared, booked(r.plan))
	}
	maps.DeleteFunc(claim.bytes, func(key deviceKey, bytes int64) bool { return bytes <= 0 || shared[key] == 0 })
	return claim
}

// planToStart gives a plan with the cache that it can start with now, or reports that its neighbours' must shrink first.
// A cache can't shrink while its replica loads, so it leaves room for the parked neighbours to wake, and for the next spare.
func (p *pass) planToStart(planned plan.Plan, claim need) (_ plan.Plan, ok bool) {
	if len(claim.bytes) == 0 {
		return planned, true
	}
	free := p.free()
	for _, n := range p.needs() {
		if n.turn <= claim.turn && (n.replica == nil || n.replica.plan.Size == plan.Parked) {
			free.take(n.bytes)
		}
	}
	if !free.holds(claim.bytes) || len(planned.Sizes) == 0 {
		return planned, free.holds(claim.bytes)
	}
	for r := range p.resizable() {
		if r.parked() {
			free.resize(r.plan, plan.Parked, plan.LeastSize)
		}
	}
	free.take(booked(p.spare.plan))
	for planned.Size > plan.LeastSize {
		bytes := booked(planned)
		if maps.DeleteFunc(bytes, func(key deviceKey, _ int64) bool { return claim.bytes[key] == 0 }); free.holds(bytes) {
			break
		}
		planned = planned.Resized(planned.Size - 1)
	}
	return planned, true
}

package seating

import (
	"maps"
	"slices"

	"github.com/hotseat/hotseat/internal/plan"
)

// room is a number of bytes on each of some devices.
type room map[deviceKey]int64

// free gives the bytes that nobody holds on each device that a replica is on.
func (s *State) free() room { return s.freeBeside(s.bookings(nil)) }

// freeBeside is free, as it would be if this fleet held exactly these bookings. Of each device it takes the
// latest survey. A device that none lists counts as having no other holder, since its lease will tell.
func (s *State) freeBeside(bookings []booking) room {
	var devices []plan.Device
	for _, b := range bookings {
		for _, rank := range b.plan.Ranks {
			if !slices.ContainsFunc(devices, func(d plan.Device) bool { return keyOf(d) == keyOf(rank.Device) }) {
				devices = append(devices, s.lastSeen(rank.Device))
			}
		}
	}
	free := room{}
	for _, d := range s.withBookings(devices, bookings) {
		free[keyOf(d)] = d.Free()
	}
	return free
}

func (s *State) lastSeen(device plan.Device) plan.Device {
	var latest *inventory
	device.Holders = nil
	for _, deviceSet := range slices.Sorted(maps.Keys(s.inventories)) {
		inv := s.inventories[deviceSet]
		if latest != nil && !inv.began.After(latest.began) {
			continue
		}
		if i := slices.IndexFunc(inv.devices, func(d plan.Device) bool { return keyOf(d) == keyOf(device) }); i >= 0 {
			latest, device = inv, inv.devices[i]
		}
	}
	return device
}

// heldByOthers gives what other programs were last seen to hold of a plan's devices, apart from their spares.
func (s *State) heldByOthers(p plan.Plan) room {
	held := room{}
	for _, d := range p.Devices() {
		for _, h := range s.lastSeen(d).Holders {
			if !s.Ours(h) && !h.Spare {
				held[keyOf(d)] += h.Bytes
			}
		}
	}
	return held
}

// freedByOthers gives the part of the free memory that other programs held when one of these replicas started.
// They may be between two loads, and couldn't ask for it back from a cache that had grown into it.
func (s *State) freedByOthers(replicas []*replica, free room) room {
	freed := room{}
	for _, r := range replicas {
		if len(r.cache.othersHeld) == 0 {
			continue
		}
		now := s.heldByOthers(r.plan)
		for key, then := range r.cache.othersHeld {
			freed[key] = max(freed[key], min(then-now[key], free[key]))
		}
	}
	return freed
}

// booked gives what a plan books.
func booked(p plan.Plan) room {
	bytes := room{}
	for _, rank := range p.Ranks {
		bytes[keyOf(rank.Device)] += rank.Booked
	}
	return bytes
}

// cacheBytes gives what a plan's cache takes at one of its sizes.
func cacheBytes(p plan.Plan, size int) room {
	bytes := room{}
	bytes.resize(p, size, plan.Parked)
	return bytes
}

// resize accounts for a plan's cache going from one size to another, and reports whether there was room for that.
func (m room) resize(p plan.Plan, from, to int) (fits bool) {
	fits = true
	for i := range p.Ranks {
		key := keyOf(p.Ranks[i].Device)
		m[key] -= p.Sizes[to].Bytes[i] - p.Sizes[from].Bytes[i]
		fits = fits && m[key] >= 0
	}
	return fits
}

// grow is resize, but it changes nothing unless there is room.
func (m room) grow(p plan.Plan, from, to int) bool {
	fits := m.resize(p, from, to)
	if !fits {
		m.resize(p, to, from)
	}
	return fits
}

func (m room) take(bytes room) {
	for key, n := range bytes {
		m[key] -= n
	}
}

func (m room) holds(bytes room) bool { return len(m.shortOf(bytes)) == 0 }

// shortOf gives the bytes that are missing, on the devices where any are.
func (m room) shortOf(bytes room) room {
	short := maps.Clone(bytes)
	short.take(m)
	maps.DeleteFunc(short, func(key deviceKey, n int64) bool { return n <= 0 || bytes[key] <= 0 })
	return short
}

// touches reports whether a plan uses any of the devices.
func (m room) touches(p plan.Plan) bool {
	return slices.ContainsFunc(p.Ranks, func(rank plan.Rank) bool { _, ok := m[keyOf(rank.Device)]; return ok })
}

func shareDevices(p, q plan.Plan) bool {
	return slices.ContainsFunc(q.Ranks, func(rank plan.Rank) bool { return bytesOn(p, rank.Device) > 0 })
}

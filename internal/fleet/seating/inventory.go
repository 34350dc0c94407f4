package seating

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/plan"
)

// freshFor is how long a survey stays recent enough to start a replica on.
const freshFor = 2 * time.Second

// inventory is the last survey of a device set. What it says of other programs' bookings
// grows old. What it says of this fleet's is corrected from the fleet's own records, so
// a swap never has to wait for a new survey.
type inventory struct {
	devices      []plan.Device
	err          error
	began, ended time.Time
	stale        bool // There has been no survey, or a replica has failed since.
	surveying    bool // A new survey is under way.

	// plans caches the planner's results. While apps are pending, every request would otherwise repeat the same plans.
	plans map[planKey]planResult
}

type planKey struct {
	model    Model
	limit    int64
	bookings string // The names of the devices, and then what is booked on them.
}

type planResult struct {
	plan plan.Plan
	err  error
}

// plan places a replica of an app on some of the devices, beside these bookings.
func (s *State) plan(a *app, devices []plan.Device, bookings []booking) (plan.Plan, error) {
	encoded := make([]byte, 0, 512)
	for _, d := range devices {
		encoded = append(append(encoded, d.Name...), 0)
	}
	for _, b := range bookings {
		encoded = append(encoded, b.id...)
		for _, r := range b.plan.Ranks {
			encoded = binary.BigEndian.AppendUint64(append(encoded, r.Device.Name...), uint64(r.Booked))
		}
	}
	inv, key := s.inventory(a), planKey{a.spec.Model, a.spec.Limit, string(encoded)}
	result, ok := inv.plans[key]
	if !ok {
		result.plan, result.err = key.model.Plan(s.withBookings(devices, bookings), key.limit)
		inv.plans[key] = result
	}
	return result.plan, result.err
}

func (s *State) inventory(a *app) *inventory { return s.inventoryOf(a.spec.Model.DeviceSet()) }

func (s *State) inventoryOf(deviceSet string) *inventory {
	if s.inventories[deviceSet] == nil {
		s.inventories[deviceSet] = &inventory{stale: true, plans: map[planKey]planResult{}}
	}
	return s.inventories[deviceSet]
}

func (s *State) forgetInventories() {
	maps.DeleteFunc(s.inventories, func(deviceSet string, _ *inventory) bool {
		return !slices.ContainsFunc(s.apps, func(a *app) bool { return a.spec.Model.DeviceSet() == deviceSet })
	})
}

// Surveyed reports the devices of a device set, as found by a survey that began at the
// given time. The owner may also report a survey that no action asked for.
func (s *State) Surveyed(deviceSet string, began time.Time, devices []plan.Device, err error) {
	inv := s.inventoryOf(deviceSet)
	inv.surveying = false
	if !began.Before(inv.began) {
		*inv = inventory{devices: devices, err: err, began: began, ended: s.now, plans: map[planKey]planResult{}}
	}
}

// SurveyCancelled reports that a Survey was cut short because its app was removed. Any other app that needs one asks again.
func (s *State) SurveyCancelled(deviceSet string) { s.inventoryOf(deviceSet).surveying = false }

// Refresh asks for new surveys in place of those that are some seconds old.
func (s *State) Refresh() {
	for _, a := range s.apps {
		if !a.removed && s.now.Sub(s.inventory(a).ended) >= recheckEvery {
			s.survey(a)
		}
	}
}

func (s *State) fresh(a *app) bool {
	inv := s.inventory(a)
	return !inv.stale && s.now.Sub(inv.ended) < freshFor
}

func (s *State) survey(a *app) {
	if inv := s.inventory(a); !inv.surveying {
		inv.surveying = true
		s.emit(Action{Verb: Survey, App: a.name, Model: a.spec.Model})
	}
}

// Ours reports whether a holder is one of this fleet's replicas, running or not.
func (s *State) Ours(h plan.Holder) bool { return strings.HasPrefix(h.ID, s.config.Owner+"-") }

// othersBooked reports whether a survey found bookings by other hotseat programs.
func (s *State) othersBooked(inv *inventory) bool {
	return slices.ContainsFunc(inv.devices, func(d plan.Device) bool {
		return slices.ContainsFunc(d.Holders, func(h plan.Holder) bool { return !s.Ours(h) && !h.Foreign })
	})
}

// booking is the memory that a replica holds, or is going to hold.
type booking struct {
	id, app string
	pid     int // It is 0 until the replica is ready.
	plan    plan.Plan

	replica *replica // It is nil for a claim or a reservation.
	parks   bool     // Its cache may be given up, and not only shrunk.
	fixed   bool     // Its replica is stopping, so its cache keeps its size.
}

func (r *replica) booking() booking {
	b := booking{id: r.holder, app: r.app.name, pid: r.pid, plan: r.plan, replica: r, parks: r.app.parks(), fixed: r.phase >= Stopping}
	if r.vacated {
		b.plan = b.plan.Bare()
	}
	return b
}

// bytesOn gives the bytes that a plan books on one device, which several ranks may share.
func bytesOn(p plan.Plan, d plan.Device) (bytes int64) {
	for _, rank := range p.Ranks {
		if keyOf(rank.Device) == keyOf(d) {
			bytes += rank.Booked
		}
	}
	return bytes
}

// deviceKey identifies a device across device sets, which may call one card by different names.
type deviceKey struct {
	node, name   string
	index, count int
}

func keyOf(d plan.Device) deviceKey {
	return deviceKey{d.Node, cmp.Or(d.Card, d.Name), d.Slice.Index, d.Slice.Count}
}

// bookings lists the bookings of all replicas except the given ones.
func (s *State) bookings(except []*replica) (all []booking) {
	for _, a := range s.apps {
		for _, r := range a.replicas {
			if !slices.Contains(except, r) {
				all = append(all, r.booking())
			}
		}
	}
	return all
}

// withBookings gives surveyed devices as they would be if this fleet held exactly these
// bookings. A booking that the survey saw keeps the survey's bytes, since only the pool
// knows how a booking on a slice counts against the whole card. The exceptions are those that may
// have changed since: that of a replica whose cache can be resized, or that has vacated its devices.
func (s *State) withBookings(devices []plan.Device, bookings []booking) []plan.Device {
	devices = slices.Clone(devices)
	for i, d := range devices {
		holders := slices.DeleteFunc(slices.Clone(d.Holders), func(h plan.Holder) bool {
			return s.Ours(h) && !slices.ContainsFunc(bookings, func(b booking) bool { return b.id == h.ID })
		})
		for _, b := range bookings {
			if seen := slices.IndexFunc(holders, func(h plan.Holder) bool { return h.ID == b.id }); seen >= 0 {
				holders[seen].PID = cmp.Or(b.pid, holders[seen].PID)
				if len(b.plan.Sizes) > 0 || b.replica != nil && b.replica.vacated {
					holders[seen].Bytes = cmp.Or(bytesOn(b.plan, d), holders[seen].Bytes)
				}
			} else if bytes := bytesOn(b.plan, d); bytes > 0 {
				holders = append(holders, plan.Holder{ID: b.id, App: b.app, PID: b.pid, Bytes: bytes})
			}
		}
		devices[i].Holders = holders
	}
	return devices
}

package seating

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/plan"
)

var epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// toy is a Model with round numbers: on each of the emptiest devices it needs
// least bytes, and can use up to most.
type toy struct {
	ranks       int
	least, most int64
	weights     int64 // If it is set, the rest is a KV cache that can be resized.
}

func (*toy) DeviceSet() string { return "here" }

func (m *toy) Plan(devices []plan.Device, limit int64) (plan.Plan, error) {
	if len(devices) < m.ranks || devices[0].Usable < m.least {
		return plan.Plan{}, fault.NeverFits
	}
	best := slices.Clone(devices)
	slices.SortStableFunc(best, func(a, b plan.Device) int { return cmp.Compare(b.Free(), a.Free()) })
	best = best[:m.ranks]
	wanted := max(m.least, min(m.most, cmp.Or(limit, m.most)))
	bytes := min(wanted, best[m.ranks-1].Free())
	if bytes < m.least {
		return plan.Plan{}, plan.Busy(fmt.Sprint("it needs ", m.least), devices)
	}
	p := plan.Plan{Caches: plan.Caches{{Blocks: int(bytes)}}, Cramped: bytes < wanted}
	slices.SortFunc(best, func(a, b plan.Device) int { return cmp.Compare(a.Name, b.Name) })
	for _, d := range best {
		p.Ranks = append(p.Ranks, plan.Rank{Device: d, Overhead: min(toyOverhead, cmp.Or(m.weights, m.least)), Booked: bytes})
	}
	if m.weights > 0 {
		return m.resizable(p, bytes), nil
	}
	return p, nil
}

// resizable gives a plan sizes in steps of 5 bytes, and the largest of them that books no more than it did.
func (m *toy) resizable(p plan.Plan, bytes int64) plan.Plan {
	for i := range p.Ranks {
		p.Ranks[i].KV = bytes - m.weights
	}
	size := plan.LeastSize
	p.Sizes = []plan.CacheSize{{Bytes: make([]int64, m.ranks)}}
	for total := m.least; total <= m.most; total += 5 {
		if total <= bytes {
			size = len(p.Sizes)
		}
		p.Sizes = append(p.Sizes, plan.CacheSize{Bytes: slices.Repeat([]int64{total - m.weights}, m.ranks)})
	}
	return p.Resized(size)
}

// machine is what is really booked, whatever the State believes.
type machine struct {
	devices int
	leases  map[string]booking
}

const deviceSize, toyOverhead = 100, 2

func newMachine(devices int) *machine { return &machine{devices, map[string]booking{}} }

func device(i int) plan.Device {
	name := fmt.Sprint("d", i)
	return plan.Device{Name: name, Card: name, Usable: deviceSize}
}

func (m *machine) survey() (devices []plan.Device) {
	ids := slices.Sorted(maps.Keys(m.leases))
	for i := range m.devices {
		d := device(i)
		for _, id := range ids {
			if bytes := bytesOn(m.leases[id].plan, d); bytes > 0 {
				d.Holders = append(d.Holders, plan.Holder{ID: id, App: m.leases[id].app, Bytes: bytes, Spare: m.leases[id].app == plan.SpareApp})
			}
		}
		devices = append(devices, d)
	}
	return devices
}

// take books all of a plan or none of it.
func (m *machine) take(b booking) error {
	devices := m.survey()
	if len(devicesOf(b.plan, devices)) < len(b.plan.Ranks) {
		return errors.New("a device has vanished")
	}
	for _, d := range devices {
		if bytesOn(b.plan, d) > d.Free() {
			return plan.Busy("it was beaten to "+d.Name, devices)
		}
	}
	m.leases[b.id] = b
	return nil
}

// rebook changes a booking, unless it would grow by more than there is room for.
func (m *machine) rebook(id string, p plan.Plan) error {
	before := m.leases[id]
	after := before
	if after.plan = p; p.Size <= before.plan.Size {
		m.leases[id] = after
		return nil
	}
	delete(m.leases, id)
	err := m.take(after)
	if err != nil {
		m.leases[id] = before
	}
	return err
}

// foreignBooking is another program's booking on one device.
func foreignBooking(i int, bytes int64) booking {
	return booking{id: fmt.Sprint("stranger", i), app: "stranger", plan: plan.Plan{Ranks: []plan.Rank{{Device: device(i), Booked: bytes}}}}
}

// apply does what the fleet does with a whole new set of apps.
func apply(s *State, m *machine, specs []AppSpec) (removals []ID, err error) {
	var dropped []string
	for _, a := range s.Apps() {
		if !slices.ContainsFunc(specs, func(p AppSpec) bool { return p.Name == a.Name }) {
			dropped = append(dropped, a.Name)
		}
	}
	s.Surveyed("here", s.now, m.survey(), nil)
	allocations, err := s.Arrange(specs, dropped)
	if err != nil {
		return nil, err
	}
	for _, name := range dropped {
		removals = append(removals, s.Remove(name, ErrNoApp))
	}
	for i, p := range specs {
		p.Spec.Allocation = allocations[i]
		s.Set(p.Name, p.Spec)
	}
	return removals, nil
}

// resize does what the fleet does with a new size for one app.
func resize(s *State, name string, ranks, replicas int) (ID, error) {
	spec, ok := s.Spec(name)
	if !ok || s.RollingOut(name) {
		return 0, ErrConflict
	}
	if model := *spec.Model.(*toy); ranks != 0 {
		model.ranks = ranks
		spec.Model = &model
	}
	if replicas != 0 {
		spec.Min, spec.Initial, spec.Max = min(spec.Min, 1)*replicas, replicas, replicas
	}
	allocations, err := s.Arrange([]AppSpec{{name, spec}}, nil)
	if err != nil {
		return 0, err
	}
	spec.Allocation = allocations[0]
	return s.Resize(name, spec), nil
}

// reload does what the fleet does with new weights for an app that isn't rolling out.
func reload(s *State, name string, filesGone bool) ID {
	spec, _ := s.Spec(name)
	spec.Model = new(*spec.Model.(*toy))
	return s.Reload(name, spec, filesGone)
}

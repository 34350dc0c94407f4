package seating

import (
	"errors"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/plan"
)

// TestBusyModelsDontThrash keeps three models busy on one device for two minutes, while their demands change with every request.
func TestBusyModelsDontThrash(t *testing.T) {
	const length = 2 * time.Minute
	totals := map[string]int{}
	w := newWorld(t, *firstSeed, totals)
	w.state, w.machine = New(Config{Owner: "us", MinStay: 5 * time.Second, MaxWait: 30 * time.Second}), newMachine(1)
	var specs []AppSpec
	for _, name := range appNames[:3] {
		specs = append(specs, AppSpec{name, Spec{Model: &toy{ranks: 1, weights: 15, least: 20, most: 90}, Initial: 1, Max: 1, TargetOngoing: 2}})
	}
	w.after(0, func() { w.apply(specs) })
	var client func(app string)
	client = func(app string) {
		if w.now.Before(epoch.Add(length)) {
			w.after(w.upTo(500*time.Millisecond), func() { w.request(app, func() { client(app) }) })
		}
	}
	for _, app := range specs {
		client(app.Name)
	}
	w.after(length/2, func() { clear(totals); w.longestWait = 0 })
	w.run(2 * length)
	w.checkSettled()
	t.Log(totals)
	if most := len(specs) * int(length/2/holdFor); totals["parkings"]+totals["evictions"] > 0 || w.longestWait > 0 || totals["growths"] > most {
		t.Errorf("once all had loaded, there were %v and a request waited %v; want no parking, eviction or wait, and at most %d growths", totals, w.longestWait, most)
	}
}

// resizeCache books before it grows a cache, and gives memory back only after it has shrunk one, as a pool does.
func (w *world) resizeCache(a Action, p *process) {
	w.require(p != nil && p.ready && !p.resizing, "replica %d is resized, but it is %+v", a.Worker, p)
	w.require(a.Plan.Size > plan.Parked || p.users == 0, "replica %d is parked with %d requests", a.Worker, p.users)
	before, wasAwake := p.plan, p.awake
	p.resizing, p.awake = true, p.awake && a.Plan.Size > plan.Parked
	var err error
	if a.Plan.Size > before.Size {
		p.plan = a.Plan
		w.checkBookings(a)
		err = w.machine.rebook(p.id, a.Plan)
		w.totals["growths"]++
	}
	if w.fault(15) {
		err = errors.New("the device is out of memory")
	}
	w.after(w.takes(50*time.Millisecond), func() {
		switch p.plan, p.resizing = a.Plan, false; {
		case err != nil:
			p.plan, p.awake = before, wasAwake
			w.totals["failed resizes"]++
		case a.Plan.Size == plan.Parked:
			w.totals["parkings"]++
		case !wasAwake:
			p.awake = true
			w.totals["wakes"]++
		}
		if w.replicas[a.Worker] != nil {
			_ = w.machine.rebook(p.id, p.plan) // It books no more than it did.
		}
		w.state.Resized(a.Worker, err)
	})
}

// useCache begins a request that needs a replica's cache, and gives the function that ends it.
func (w *world) useCache(worker ID, p *process) (done func(ID)) {
	w.require(p.awake, "a request goes to replica %d, which has no cache", worker)
	report := func() {
		if len(p.plan.Sizes) > 0 {
			w.state.Demanded(worker, min(p.users, 1)*(1+w.IntN(p.plan.LargestSize())))
		}
	}
	p.users++
	w.after(time.Millisecond, report)
	return func(ID) {
		p.users--
		report()
		w.state.RequestDone(worker)
	}
}

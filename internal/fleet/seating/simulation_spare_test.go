package seating

import (
	"time"

	"github.com/hotseat/hotseat/internal/plan"
)

// spareProcess is the world's view of the spare.
type spareProcess struct {
	worker   ID
	plan     plan.Plan
	stopping bool
}

// warm starts a spare, which may fail at once or die later.
func (w *world) warm(a Action) {
	w.require(w.spare == nil, "spare %d starts beside another", a.Worker)
	for id, p := range w.replicas {
		w.require(p.ready, "spare %d starts while replica %d loads", a.Worker, id)
	}
	w.spare = &spareProcess{worker: a.Worker, plan: a.Plan}
	w.totals["spares"]++
	if w.fault(15) || w.machine.take(booking{id: w.state.HolderID(a.Worker), app: plan.SpareApp, plan: a.Plan}) != nil {
		w.after(w.upTo(time.Millisecond), func() { w.endSpare(a.Worker) })
		return
	}
	w.after(w.upTo(time.Millisecond), func() { w.state.SpareStarted(a.Worker, 1) })
	if w.fault(5) {
		w.after(w.upTo(5*time.Second), func() { w.endSpare(a.Worker) })
	}
}

func (w *world) endSpare(worker ID) {
	if w.spare != nil && w.spare.worker == worker {
		w.spare = nil
		delete(w.machine.leases, w.state.HolderID(worker))
		w.state.SpareExited(worker)
	}
}

// stopSpare carries out a Stop, if it is the spare's.
func (w *world) stopSpare(a Action) {
	if w.spare != nil && w.spare.worker == a.Worker {
		w.spare.stopping = true
		w.after(w.takes(200*time.Millisecond), func() { w.endSpare(a.Worker) })
	}
}

// assignSpare turns the spare into the replica of a Start that takes it.
func (w *world) assignSpare(a Action) {
	if a.Spare == 0 {
		return
	}
	sp := w.spare
	w.require(sp != nil && sp.worker == a.Spare && !sp.stopping && a.Plan.SameCards(sp.plan), "replica %d takes spare %d, but that is %+v", a.Worker, a.Spare, sp)
	w.spare = nil
	delete(w.machine.leases, w.state.HolderID(a.Spare))
	w.totals["warm starts"]++
}

// vacate has a replica that is stopping give back all but its bare plan, unless it exits first.
func (w *world) vacate(a Action, p *process) {
	w.require(p.ready && !p.resizing, "replica %d is to vacate, but it is %+v", a.Worker, p)
	w.after(w.upTo(50*time.Millisecond), func() {
		if w.replicas[a.Worker] != nil {
			p.plan = p.plan.Bare()
			w.machine.leases[p.id] = p.booking
			w.state.Vacated(a.Worker)
			w.totals["vacated"]++
		}
	})
}

// checkSpare follows each Decide. A spare that is in the way of the fleet's replicas, or that has outlived
// them, must have been told to stop. One in another program's way is ended, as a pool would have it.
func (w *world) checkSpare() {
	sp := w.spare
	if sp == nil {
		return
	}
	w.checkShownBookings()
	if sp.stopping {
		return
	}
	wanted := false
	for _, app := range w.state.Apps() {
		wanted = wanted || app.Wanted
	}
	w.require(wanted, "spare %d stays although no app is loaded", sp.worker)
	for _, r := range sp.plan.Ranks {
		own, all := r.Booked, int64(0)
		for _, p := range w.replicas {
			own += bytesOn(p.plan, r.Device)
		}
		for _, b := range w.machine.leases {
			all += bytesOn(b.plan, r.Device)
		}
		w.require(own <= deviceSize, "spare %d overbooks %s, with %d", sp.worker, r.Device.Name, own)
		if all > deviceSize {
			w.after(0, func() { w.endSpare(sp.worker) })
		}
	}
}

// checkShownBookings wants the fleet's own bookings to fit each device as the status shows them, even while a spare is leaving.
func (w *world) checkShownBookings() {
	for _, d := range w.state.Devices() {
		var own int64
		for _, h := range d.Holders {
			if w.state.Ours(h) {
				own += h.Bytes
			}
		}
		w.require(own <= deviceSize, "the status overbooks %s: %+v", d.Name, d.Holders)
	}
}

package seating

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sort"
	"strings"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/plan"
)

var (
	histories = flag.Int("histories", map[bool]int{false: 300, true: 5000}[os.Getenv("HOTSEAT_TEST_FULL") == "1"], "how many histories to simulate")
	firstSeed = flag.Int("seed", 0, "the seed of the first history")
)

// TestSimulation runs random histories of requests, crashes, slow and failed
// loads, other programs, vanishing devices, resizes, reloads and config changes.
// In two of three, some or all of the models share their caches.
func TestSimulation(t *testing.T) {
	totals := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*histories; seed++ {
		w := newWorld(t, seed, totals)
		w.state = New(Config{Owner: "us", MinStay: w.maybe(5 * time.Second), MaxWait: w.maybe(30 * time.Second)})
		w.machine, w.faulty = newMachine(1+w.IntN(4)), true
		w.sharing = seed % 3
		w.after(0, w.reconfigure)
		for range 60 {
			w.after(w.upTo(time.Minute), w.randomEvent)
		}
		w.after(time.Minute, w.heal)
		w.run(20 * time.Minute)
		w.checkSettled()
	}
	t.Log(totals)
	for _, kind := range []string{
		"served", "refused", "evictions", "crashes", "races", "resized", "reloaded", "applied", "parkings", "wakes", "failed resizes", "warm starts", "vacated",
	} {
		if totals[kind] < *histories/20 {
			t.Errorf("only %d %s in %d histories: the simulation has stopped reaching them", totals[kind], kind, *histories)
		}
	}
}

// TestMaxWait has 32 clients pick at random among six models with room for
// two. Two more never let A or B go idle, and the stay is an hour, so only
// MaxWait can get every request its turn. In some runs more models' weights fit, and they take turns at the cache too.
func TestMaxWait(t *testing.T) {
	const maxWait = 30 * time.Second
	var longest time.Duration
	totals := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+max(2, *histories/1000); seed++ {
		w := newWorld(t, seed, totals)
		w.state, w.machine = New(Config{Owner: "us", MinStay: time.Hour, MaxWait: maxWait}), newMachine(1+seed%2)
		var specs []AppSpec
		for _, name := range appNames {
			model := &toy{ranks: 1, least: int64(40 + seed%2*20), most: 90, weights: []int64{0, 12, 25}[seed%3]}
			specs = append(specs, AppSpec{name, Spec{Model: model, Initial: 1, Max: 1, TargetOngoing: 2, TakesSpare: true}})
		}
		w.after(0, func() { w.apply(specs) })
		left := 2500
		var client func(apps []string)
		client = func(apps []string) {
			if left--; left >= 0 {
				w.request(apps[w.IntN(len(apps))], func() { client(apps) })
			}
		}
		for _, apps := range append(slices.Repeat([][]string{appNames}, 32), appNames[:1], appNames[1:2]) {
			w.after(time.Millisecond, func() { client(apps) })
		}
		w.run(24 * time.Hour)
		w.checkSettled()
		longest = max(longest, w.longestWait)
	}
	t.Log(totals, "longest wait:", longest)
	if totals["refused"] > 0 || longest > maxWait {
		t.Errorf("%d requests were refused, and the longest wait was %v; want none, and at most %v", totals["refused"], longest, maxWait)
	}
}

var appNames = []string{"A", "B", "C", "D", "E", "F"}

// world plays the owner of a State, its clients and its machine, on a clock of
// its own. It checks each action as it comes.
type world struct {
	*rand.Rand
	t       *testing.T
	seed    int
	totals  map[string]int
	state   *State
	machine *machine
	faulty  bool
	sharing int // Of two new models, so many have caches that can be resized.

	now     time.Time
	wake    time.Time
	agenda  []event // Soonest first.
	history []stamped

	config      []AppSpec
	before      []AppReport   // As they were before the last Decide, which may have undone a change.
	tickets     map[ID]ticket // Those that haven't ended.
	replicas    map[ID]*process
	spare       *spareProcess
	longestWait time.Duration
}

type event struct {
	at time.Time
	do func()
}

type stamped struct {
	at time.Time
	Action
}

type ticket struct {
	kind, app string
	at        time.Time
	then      func()
	cacheless bool
}

type process struct {
	booking
	ready, closed   bool
	ongoing, users  int // All of its requests, and those that need its cache.
	awake, resizing bool
}

func newWorld(t *testing.T, seed int, totals map[string]int) *world {
	return &world{
		Rand: rand.New(rand.NewPCG(uint64(seed), 0)), t: t, seed: seed, totals: totals,
		now: epoch, tickets: map[ID]ticket{}, replicas: map[ID]*process{},
	}
}

func (w *world) require(ok bool, format string, args ...any) {
	if ok {
		return
	}
	var story strings.Builder
	for _, a := range w.history[max(0, len(w.history)-60):] {
		fmt.Fprintln(&story, a.at.Sub(epoch), a.Verb, a.App, "ticket", a.Ticket, "worker", a.Worker, "size", a.Plan.Size, a.Text, a.Err)
	}
	w.t.Fatalf("with -seed %d, at %v: %s\n%s", w.seed, w.now.Sub(epoch), fmt.Sprintf(format, args...), &story)
}

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(1 + w.Int64N(int64(d))) }

// maybe is 0 half of the time, and otherwise up to d.
func (w *world) maybe(d time.Duration) time.Duration { return time.Duration(w.IntN(2)) * w.upTo(d) }

// mishap comes true once in n times, until the world heals.
func (w *world) fault(n int) bool { return w.faulty && w.IntN(n) == 0 }

// takes is how long some work takes: up to d, and now and then far longer.
func (w *world) takes(d time.Duration) time.Duration {
	if w.fault(15) {
		d *= 20
	}
	return w.upTo(d)
}

func (w *world) after(d time.Duration, do func()) {
	at := w.now.Add(d)
	w.agenda = slices.Insert(w.agenda, sort.Search(len(w.agenda), func(i int) bool { return w.agenda[i].at.After(at) }), event{at, do})
}

// run goes on until nothing more happens, or until the time is up.
func (w *world) run(limit time.Duration) {
	for end := w.now.Add(limit); w.now.Before(end); {
		next := event{w.wake, func() {}}
		if len(w.agenda) > 0 && (w.wake.IsZero() || !w.wake.Before(w.agenda[0].at)) {
			next, w.agenda = w.agenda[0], w.agenda[1:]
		} else if w.wake.IsZero() {
			return
		}
		w.now = next.at
		w.state.SetTime(w.now)
		next.do()

		w.before = w.state.Apps()
		var actions []Action
		actions, w.wake = w.state.Decide()
		w.require(w.wake.IsZero() || w.wake.After(w.now), "it asks to wake in the past")
		for _, a := range actions {
			w.history = append(w.history, stamped{w.now, a})
			w.perform(a)
		}
		w.checkSpare()
	}
}

func (w *world) perform(a Action) {
	p := w.replicas[a.Worker]
	switch a.Verb {
	case Survey:
		w.survey()
	case Fetch:
		var err error
		if w.fault(20) {
			err = errors.New("the download failed")
		}
		w.after(w.takes(time.Second), func() { w.state.Fetched(a.Worker, err) })
	case Check:
		var err error
		if w.fault(20) {
			err = errors.New("the files are broken")
		}
		w.after(w.takes(20*time.Millisecond), func() { w.state.Checked(a.Worker, err) })
	case Start:
		w.assignSpare(a)
		w.start(a)
	case Warm:
		w.warm(a)
	case Resize:
		w.resizeCache(a, p)
	case Drain:
		p.closed = true
		if evictor, ok := strings.CutSuffix(a.Text, " needs the devices"); ok && len(evictor) == 1 {
			w.totals["evictions"]++
		}
	case Stop:
		if w.stopSpare(a); a.Vacate {
			w.vacate(a, p)
		}
		if p != nil {
			w.require(p.ongoing == 0, "replica %d is stopped with %d requests", a.Worker, p.ongoing)
			w.after(w.takes(200*time.Millisecond), func() { w.end(a.Worker, nil) })
		}
	case Grant:
		w.grant(a, p)
	case Finish:
		ticket := w.close(a.Ticket)
		if a.Err == nil {
			w.require(ticket.kind != "request", "request %d is over, neither served nor refused", a.Ticket)
			w.totals[ticket.kind]++
		} else if ticket.kind == "request" {
			w.totals["refused"]++
		}
	}
}

func (w *world) close(id ID) ticket {
	ticket, open := w.tickets[id]
	w.require(open, "ticket %d ends twice", id)
	delete(w.tickets, id)
	return ticket
}

// survey looks at the machine at some time between its beginning and its end.
func (w *world) survey() {
	began := w.now
	w.after(w.takes(50*time.Millisecond), func() {
		devices, err := w.machine.survey(), error(nil)
		if w.fault(30) {
			devices, err = nil, errors.New("the survey failed")
		}
		w.after(w.takes(50*time.Millisecond), func() { w.state.Surveyed("here", began, devices, err) })
	})
}

func (w *world) start(a Action) {
	p := &process{booking: booking{id: w.state.HolderID(a.Worker), app: a.App, plan: a.Plan}, awake: len(a.Plan.Sizes) == 0 || a.Plan.Size > plan.Parked}
	w.replicas[a.Worker] = p
	w.checkBookings(a)
	if err := w.machine.take(p.booking); err != nil {
		w.totals["races"]++
		w.after(w.upTo(time.Millisecond), func() { w.end(a.Worker, err) })
		return
	}
	w.after(w.takes(1500*time.Millisecond), func() {
		if w.fault(15) {
			w.end(a.Worker, errors.New("the load failed"))
		} else if w.replicas[a.Worker] != nil {
			p.ready = true
			w.state.Ready(a.Worker, 0)
		}
	})
}

func (w *world) checkBookings(a Action) {
	for _, r := range a.Plan.Ranks {
		var booked int64
		for _, other := range w.replicas {
			booked += bytesOn(other.plan, r.Device)
		}
		w.require(booked <= deviceSize, "replica %d overbooks %s, with %d", a.Worker, r.Device.Name, booked)
	}
}

func (w *world) end(worker ID, err error) {
	if p := w.replicas[worker]; p != nil {
		delete(w.replicas, worker)
		delete(w.machine.leases, p.id)
		w.state.Exited(worker, err)
	}
}

func (w *world) grant(a Action, p *process) {
	ticket := w.close(a.Ticket)
	spec, _ := w.state.Spec(a.App)
	w.require(p != nil && p.ready && !p.closed && p.app == ticket.app, "a request for %s goes to replica %d, which is %+v", ticket.app, a.Worker, p)
	earlier := w.before[slices.IndexFunc(w.before, func(r AppReport) bool { return r.Name == a.App })].Spec
	allows := func(spec Spec) bool { return spec.MaxOngoing == 0 || p.ongoing < spec.MaxOngoing }
	w.require(allows(spec) || allows(earlier), "replica %d is given too many requests", a.Worker)
	w.totals["served"]++
	w.longestWait = max(w.longestWait, w.now.Sub(ticket.at))
	p.ongoing++
	done := w.state.CachelessDone
	if !ticket.cacheless {
		done = w.useCache(a.Worker, p)
	}
	w.after(w.takes(time.Second), func() {
		p.ongoing--
		done(a.Worker)
		ticket.then()
	})
}

func (w *world) request(app string, then func()) ID {
	id := w.state.Enqueue(app, false)
	w.tickets[id] = ticket{kind: "request", app: app, at: w.now, then: then}
	return id
}

func (w *world) apply(specs []AppSpec) {
	removals, err := apply(w.state, w.machine, specs)
	if err != nil {
		return
	}
	w.config = specs
	w.totals["applied"]++
	for _, id := range removals {
		w.tickets[id] = ticket{kind: "removed"}
	}
}

// checkSettled checks the end of a history, and then that removing every app leaves nothing.
func (w *world) checkSettled() {
	w.require(len(w.tickets) == 0, "these never end: %v", w.tickets)
	for _, a := range w.state.apps {
		ready := a.count((*replica).ready)
		w.require(ready == len(a.replicas) && a.rollout == nil, "%s never comes to rest: %+v", a.name, a.report())
		// A pinned app can lose its place for good only to another that took it while
		// a device was missing, or while a change that then failed had given it up.
		_, shutOut := errors.AsType[*plan.BusyError](a.err)
		if shutOut = shutOut || a.reason != ""; a.target > 0 && ready < a.spec.Min {
			w.require(shutOut, "%s has %d of its %d pinned replicas: %+v", a.name, ready, a.spec.Min, a.report())
			w.totals["shut out"]++
		}
	}
	w.after(0, func() { w.apply(nil) })
	w.run(time.Minute)
	left := len(w.tickets) + len(w.replicas) + len(w.machine.leases) + len(w.state.apps) + len(w.state.inventories) + len(w.state.exitWaits)
	w.require(left == 0 && w.spare == nil && w.wake.IsZero(), "something is left: %+v", w.state)
}

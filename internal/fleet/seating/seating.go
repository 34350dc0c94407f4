// Package seating decides which replicas run on which devices, and which request
// goes to which replica. It is a state machine with no I/O, no goroutines and no
// clock: its owner sets the time, reports events, and carries out the actions that
// Decide returns. The same history always gives the same actions.
//
// Three rules make every request end:
//
//   - Apps that need a replica wait in one pending list, and memory that is being
//     freed for one of them is never given to a later one.
//   - A replica can't be evicted before it has taken every request that was queued
//     when it became ready, so every load makes progress.
//   - Every other protection of a replica that isn't pinned expires with time.
//
// Replicas whose plans have Sizes share what their weights leave of a device, and
// one that is left no KV cache is parked. The same rules hold for their turns at that memory.
package seating

import (
	"fmt"
	"slices"
	"time"

	"github.com/hotseat/hotseat/internal/plan"
)

// Model is what an app's replicas run. Replicas of equal Models are interchangeable.
type Model interface {
	// Plan places one replica on some of the devices. Unless the model states a share
	// of its own, it books at most limit bytes on each. A limit of 0 is no limit.
	Plan(devices []plan.Device, limit int64) (plan.Plan, error)
	// DeviceSet names the set of devices that the model may use. Models that give
	// the same name share one survey.
	DeviceSet() string
}

// Spec is the desired state of an app.
type Spec struct {
	Model Model
	Allocation

	Min, Initial, Max     int // Numbers of replicas, with Min <= Initial <= Max and Initial >= 1.
	MaxOngoing, MaxQueued int // Requests on one replica and in the queue. Zero is no limit.
	TargetOngoing         float64

	LookBack                     time.Duration // The period that autoscaling averages the load over. Zero follows the present load.
	UpscaleDelay, DownscaleDelay time.Duration
	IdleDelay                    time.Duration // How long an idle app stays loaded. Zero is until it is evicted.
	Wait                         time.Duration // How long to wait for devices that no eviction can free.

	TakesSpare bool // Its replicas can start from a spare.
}

// ID names a ticket or a worker. A ticket is a request or a command that a caller waits
// for, and a worker is a fetch, a check or a replica. IDs rise with time, and 0 means none.
type ID int

// Verb is a kind of action.
type Verb string

// The verbs. The owner answers a Survey with Surveyed or SurveyCancelled, a Fetch with
// Fetched, a Check with Checked, a Start with Ready (unless it fails) and then Exited, a
// Resize with Resized, and a Grant with RequestDone. It answers a Warm with SpareStarted
// (unless it fails), and then with SpareExited unless a Start has taken the spare.
const (
	Survey  Verb = "survey"  // List the devices in Model's device set.
	Fetch   Verb = "fetch"   // Start Worker, to download Model's files.
	Check   Verb = "check"   // Start Worker, to check that Model's files would still load. An eviction waits for it.
	Start   Verb = "start"   // Start Worker, as a replica of Model that follows Plan.
	Resize  Verb = "resize"  // Give the KV cache of the replica Worker the size that Plan has.
	Pause   Verb = "pause"   // The replica Worker takes no more requests for now, and another waits for those that it has to end.
	Warm    Verb = "warm"    // Start Worker, as a spare that books Plan, for models like Model. It has no App.
	Drain   Verb = "drain"   // The replica Worker takes no more requests, and Text says why.
	Stop    Verb = "stop"    // End Worker now.
	Grant   Verb = "grant"   // Send Ticket's request to the replica Worker.
	Finish  Verb = "finish"  // Ticket has succeeded, or has been refused with Err.
	Explain Verb = "explain" // App has to wait, and Text says why.
	Fail    Verb = "fail"    // App couldn't load or has lost a replica, and Err says why.
)

// Action is something for the owner to do.
type Action struct {
	Verb   Verb
	App    string
	Ticket ID
	Worker ID
	Model  Model
	Plan   plan.Plan
	Text   string
	Err    error

	Spare  ID   // The spare that a Start is to use, if any.
	Vacate bool // The replica of a Stop is to free its memory before it exits, and Vacated is to say when it has.
}

// Config is the rules that all apps share. Package fleet's Config explains the durations.
type Config struct {
	Owner            string // Begins each replica's holder ID, so it must be unique among the programs on a pool.
	MinStay, MaxWait time.Duration
}

// State is all that is known of a fleet. It is not safe for concurrent use.
type State struct {
	config Config
	now    time.Time
	lastID ID

	apps        []*app                // Oldest first. A removed app stays until its replicas have exited.
	byName      map[string]*app       // The apps that haven't been removed.
	inventories map[string]*inventory // By device set.
	exitWaits   []exitWait
	lastExit    time.Time // When a replica last gave back its devices.
	cacheClaims []need    // What the pending apps need of the caches, as the last walk of their list found.
	cacheEvents int       // Counts the uses and the wakes of all caches.
	spare       spare

	actions []Action  // Those decided since the last Decide returned.
	wake    time.Time // The earliest future deadline that the current Decide has looked at.
}

// New gives the state of a fleet with no apps.
func New(config Config) *State {
	return &State{config: config, byName: map[string]*app{}, inventories: map[string]*inventory{}}
}

// SetTime sets the time of the events and the decisions that follow.
func (s *State) SetTime(now time.Time) { s.now = now }

// Decide returns what to do about all that has happened since it was last called.
// It must be called again at the time wake even if nothing happens, unless wake is zero.
func (s *State) Decide() (actions []Action, wake time.Time) {
	for again := true; again; again = s.schedule() || s.shareCaches() || s.tendSpare() {
		s.wake = time.Time{}
		for _, a := range s.apps {
			s.reconcile(a)
		}
	}
	s.cleanUp()
	actions, s.actions = s.actions, nil
	return actions, s.wake
}

// HolderID is the ID under which a replica books its devices.
func (s *State) HolderID(replica ID) string { return fmt.Sprintf("%s-%d", s.config.Owner, replica) }

func (s *State) newID() ID {
	s.lastID++
	return s.lastID
}

func (s *State) emit(action Action) { s.actions = append(s.actions, action) }

func (s *State) finish(ticket ID, err error) { s.emit(Action{Verb: Finish, Ticket: ticket, Err: err}) }

// due reports whether the time t has come. If it hasn't, due asks for a Decide at t.
func (s *State) due(t time.Time) bool {
	if !s.now.Before(t) {
		return true
	}
	if s.wake.IsZero() || t.Before(s.wake) {
		s.wake = t
	}
	return false
}

// exitWait is a ticket that succeeds once some replicas have exited.
type exitWait struct {
	ticket   ID
	replicas []*replica
}

// awaitExits makes a ticket wait for those of an app's replicas that are leaving now.
func (s *State) awaitExits(ticket ID, a *app) {
	s.exitWaits = append(s.exitWaits, exitWait{ticket, slices.DeleteFunc(slices.Clone(a.replicas), (*replica).staying)})
}

// cleanUp finishes the tickets whose replicas have all exited, with any spare that goes too, and forgets removed apps and unused inventories.
func (s *State) cleanUp() {
	s.exitWaits = slices.DeleteFunc(s.exitWaits, func(w exitWait) bool {
		done := !s.spare.stopping && !slices.ContainsFunc(w.replicas, func(r *replica) bool { return r.phase != exited })
		if done {
			s.finish(w.ticket, nil)
		}
		return done
	})
	s.apps = slices.DeleteFunc(s.apps, func(a *app) bool { return a.removed && len(a.replicas) == 0 })
	s.forgetInventories()
}

package seating

import (
	"cmp"
	"slices"

	"github.com/hotseat/hotseat/internal/plan"
)

// Counts is an app's history.
type Counts struct{ Loads, Evictions, Parkings, Failures int }

// AppReport is a snapshot of an app.
type AppReport struct {
	Name     string
	Spec     Spec
	Replicas []ReplicaReport
	Queued   int
	Counts   Counts

	Wanted   bool   // The app is loaded, or is trying to load.
	Fetching bool   // Its files are being downloaded.
	Reason   string // Why it waits, if it does.
	Err      error  // Its last failure, unless a load has succeeded since.

	EvictedBy string // The app that last evicted one of its replicas, unless it has started another since.
}

// Serving reports whether any of the app's replicas takes requests.
func (r AppReport) Serving() bool {
	return slices.ContainsFunc(r.Replicas, func(r ReplicaReport) bool { return r.Phase == Serving })
}

// ReplicaReport is a snapshot of a replica.
type ReplicaReport struct {
	Worker  ID
	Phase   Phase
	Plan    plan.Plan // It has the size of cache that is booked.
	Ongoing int
	Parked  bool
}

// App reports on one app, if there is such an app.
func (s *State) App(name string) (AppReport, bool) {
	if a := s.find(name); a != nil {
		return a.report(), true
	}
	return AppReport{}, false
}

// Apps reports on every app, oldest first.
func (s *State) Apps() (reports []AppReport) {
	for _, a := range s.apps {
		if !a.removed {
			reports = append(reports, a.report())
		}
	}
	return reports
}

func (a *app) report() AppReport {
	report := AppReport{
		Name: a.name, Spec: a.spec, Queued: len(a.queue), Counts: a.counts,
		Wanted: a.target > 0, Fetching: a.fetching != 0, Reason: a.reason, Err: a.err, EvictedBy: a.evictedBy,
	}
	for _, r := range a.replicas {
		report.Replicas = append(report.Replicas, ReplicaReport{r.id, r.phase, r.plan, r.ongoing, r.parked()})
		report.Reason = cmp.Or(report.Reason, r.cache.reason)
	}
	return report
}

// Devices lists every device that an app may use, with this fleet's bookings as
// they are now and other programs' as they were last seen.
func (s *State) Devices() (all []plan.Device) {
	seen := map[deviceKey]bool{}
	for _, a := range s.apps {
		for _, d := range s.inventory(a).devices {
			if !seen[keyOf(d)] {
				all, seen[keyOf(d)] = append(all, d), true
			}
		}
	}
	return s.withBookings(all, s.withSpare(s.bookings(nil)))
}

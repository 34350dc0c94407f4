package fleet

import (
	"cmp"
	"context"
	"slices"

	"github.com/hotseat/hotseat/internal/fleet/seating"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool"
)

// Status gives a snapshot of the fleet, and never waits for a pool. Other programs' bookings
// come from the last survey. If that is old, Status starts another for the next call to use.
func (f *Fleet) Status() Status {
	status := Status{Devices: []DeviceStatus{}, Apps: []AppStatus{}}
	f.update(func() {
		f.state.Refresh()
		for _, report := range f.state.Apps() {
			status.Apps = append(status.Apps, f.appStatus(report))
		}
		for _, d := range f.state.Devices() {
			status.Devices = append(status.Devices, f.deviceStatus(d))
		}
	})
	return status
}

func (f *Fleet) deviceStatus(d plan.Device) DeviceStatus {
	status := DeviceStatus{Name: d.Name, Kind: string(d.Kind), Node: d.Node, Usable: d.Usable, Holders: []HolderStatus{}}
	for _, h := range d.Holders {
		if !h.Foreign || d.ForeignUse == 0 {
			status.Holders = append(status.Holders, HolderStatus{App: h.App, PID: h.PID, Bytes: h.Bytes, Foreign: !f.state.Ours(h)})
			status.Used += h.Bytes
		}
	}
	if bytes := min(d.ForeignUse, d.Usable-status.Used); bytes > 0 { // A replica may have started since the survey.
		status.Holders = append(status.Holders, HolderStatus{App: plan.ForeignApp, Bytes: bytes, Foreign: true})
		status.Used += bytes
	}
	status.Used = min(status.Used, d.Usable)
	status.Free = d.Usable - status.Used
	return status
}

func (f *Fleet) appStatus(report seating.AppReport) AppStatus {
	e, v := f.entries[report.Name], report.Spec.Model.(*version)
	app := AppStatus{
		Name: report.Name, Model: v.app.Model, Replicas: []ReplicaStatus{},
		MinReplicas: report.Spec.Min, MaxReplicas: report.Spec.Max, MaxModelLen: v.soloPlan.MaxModelLen, Queued: report.Queued,
		Loads: report.Counts.Loads, Evictions: report.Counts.Evictions, Parkings: report.Counts.Parkings, Failures: report.Counts.Failures,
		LoadSeconds: e.loadTime.Seconds(), CloseSeconds: e.closeTime.Seconds(),
	}
	has := map[State]bool{Loading: report.Fetching}
	for _, r := range report.Replicas {
		replica := f.replicaStatus(r)
		app.Replicas, app.Ongoing, has[replica.State] = append(app.Replicas, replica), app.Ongoing+r.Ongoing, true
	}
	if has[Loading] {
		app.Progress = e.last()
	}

	app.Reason = report.Reason
	if app.Reason == "" && report.Err != nil {
		app.Reason = report.Err.Error()
	}
	switch {
	case slices.ContainsFunc(app.Replicas, func(r ReplicaStatus) bool { return r.State == Ready && !r.Parked }):
		app.State = Ready
	case has[Ready]:
		app.State = Parked
	case has[Loading]:
		app.State, app.Reason = Loading, cmp.Or(app.Reason, "loading "+app.Model)
	case report.Reason == "" && report.Err != nil:
		app.State = Failed
	case report.Wanted:
		app.State, app.Reason = Waiting, cmp.Or(app.Reason, "looking for room")
	case has[Draining]:
		app.State = Draining
	default:
		app.State = Unloaded
	}
	if report.EvictedBy != "" && (app.State == Draining || app.State == Unloaded) {
		app.EvictedBy, app.Reason = report.EvictedBy, "evicted: "+report.EvictedBy+" took its devices"
	}
	return app
}

func (f *Fleet) replicaStatus(r seating.ReplicaReport) ReplicaStatus {
	status := ReplicaStatus{ID: f.state.HolderID(r.Worker), State: Draining, TensorParallelSize: len(r.Plan.Ranks), Ongoing: r.Ongoing, KVCacheBytes: kvBytes(r.Plan)}
	switch r.Phase {
	case seating.Starting:
		status.State = Loading
	case seating.Serving:
		status.State, status.Parked = Ready, r.Parked
	}
	if replica := f.running[r.Worker].replica; replica != nil {
		info := replica.Info()
		status.PID, status.Node, status.Devices = info.PID, info.Node, info.Devices
		return status
	}
	status.Node = r.Plan.Ranks[0].Device.Node
	for _, rank := range r.Plan.Ranks {
		status.Devices = append(status.Devices, rank.Device.Name)
	}
	return status
}

// Describe gives an app's manifest, which is nil for a guest engine or an unknown app, and a plan.
// The plan is that of a serving replica, or else that of one replica on empty devices.
func (f *Fleet) Describe(name string) (*hf.Manifest, plan.Plan) {
	f.mu.Lock()
	defer f.mu.Unlock()
	report, ok := f.state.App(name)
	if !ok {
		return nil, plan.Plan{}
	}
	v := report.Spec.Model.(*version)
	for _, r := range slices.Backward(report.Replicas) {
		if r.Phase == seating.Serving {
			return v.engine.manifest(), r.Plan
		}
	}
	return v.engine.manifest(), v.soloPlan
}

// An Observer is told of each replica before it takes requests, by the value that Peek gives for it. The
// fleet calls ending once, and waits for it: after the replica's last request and before its stop, or
// else after its death. The context is already done if the replica can't answer, or is to stop at once.
type Observer func(app string, replica pool.Replica) (ending func(context.Context))

// Observe sets the fleet's one Observer. It must be called before the fleet has any app.
func (f *Fleet) Observe(observer Observer) { f.observe = observer }

// Peek lists the replicas that take an app's requests now. It loads nothing, and
// a request sent to them directly neither counts as use nor delays their eviction.
// Two calls give equal values for the same replica.
func (f *Fleet) Peek(name string) (replicas []pool.Replica) {
	f.mu.Lock()
	defer f.mu.Unlock()
	report, _ := f.state.App(name)
	for _, r := range report.Replicas {
		if r.Phase == seating.Serving {
			replicas = append(replicas, f.running[r.Worker].replica)
		}
	}
	return replicas
}

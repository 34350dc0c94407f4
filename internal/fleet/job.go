package fleet

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/fleet/seating"
	"github.com/hotseat/hotseat/internal/pool"
)

// job is a worker that the state machine can stop: a fetch, or a replica from its start to its end.
type job struct {
	id   seating.ID
	ctx  context.Context
	stop context.CancelFunc

	// The rest is a replica's.
	draining context.Context // Done once somebody waits for it to leave.
	drain    context.CancelFunc
	replica  pool.Replica  // Set, under the fleet's lock, once it is ready.
	ended    chan struct{} // Closed once the state machine knows that it has gone.
}

// handle lets Peek's replicas be compared, whatever type their pool gives them.
type handle struct{ pool.Replica }

func (f *Fleet) newJob(e *entry, id seating.ID) *job {
	j := &job{id: id}
	j.ctx, j.stop = context.WithCancel(e.ctx)
	f.jobs[id] = j
	return j
}

func (f *Fleet) resurvey(e *entry, b *build) {
	s := b.survey(e.ctx, e.report)
	f.update(func() {
		if e.ctx.Err() != nil {
			f.state.NotSurveyed(s.site)
		} else {
			s.tell(f.state)
		}
	})
}

func (f *Fleet) startFetch(e *entry, a seating.Action) {
	j, b := f.newJob(e, a.Job), a.Model.(*build)
	described := b.engine
	f.spawn(e, func() {
		defer j.stop()
		fetched, err := described.fetch(j.ctx, e.report)
		f.update(func() {
			if err == nil && fetched != described { // The weights may correct the config, or the folder may have been edited.
				err = b.fix(fetched, b.devices)
			}
			delete(f.jobs, j.id)
			f.state.Fetched(j.id, err)
		})
	})
}

func (f *Fleet) startReplica(e *entry, a seating.Action) {
	j, b := f.newJob(e, a.Job), a.Model.(*build)
	j.draining, j.drain = context.WithCancel(context.Background())
	j.ended = make(chan struct{})
	engine := b.engine
	spec := pool.Spec{
		ID: f.state.HolderID(j.id), App: a.App, Model: b.app.Model, Names: b.app.Names,
		Engine: b.engine.kind(), Manifest: b.engine.manifest(), Options: b.options(), Env: b.app.Env, Plan: a.Plan,
	}
	f.spawn(e, func() {
		defer close(j.ended)
		defer j.drain()
		defer j.stop()
		err := engine.verify()
		if err == nil {
			err = f.runReplica(e, j, b.pool, spec)
		}
		f.update(func() {
			delete(f.jobs, j.id)
			f.state.Ended(j.id, err)
		})
	})
}

// runReplica returns once the replica's devices are free, with the reason unless it was stopped.
func (f *Fleet) runReplica(e *entry, j *job, p pool.Pool, spec pool.Spec) error {
	e.notes(spec.Plan.Notes)
	began := time.Now()
	replica, err := p.Start(j.ctx, spec, e.report)
	if err != nil {
		return err
	}
	took, info := time.Since(began), replica.Info()
	f.update(func() {
		j.replica, e.loadTime = &handle{replica}, took
		f.state.Ready(j.id, info.PID)
	})
	f.log.Info("ready", "app", spec.App, "devices", strings.Join(info.Devices, ","), "pid", info.PID, "took", took.Round(time.Millisecond))

	select {
	case <-replica.Done():
		return cmp.Or(replica.Err(), errors.New("the replica exited"))
	case <-j.ctx.Done():
	}
	began = time.Now()
	replica.Stop()
	f.mu.Lock()
	defer f.mu.Unlock()
	e.closeTime = time.Since(began)
	return nil
}

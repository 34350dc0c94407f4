package fleet

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hotseat/hotseat/internal/fleet/seating"
	"github.com/hotseat/hotseat/internal/pool"
)

// worker is a goroutine that the state machine can stop. It runs a fetch, a check, a spare, or a replica from its start to its exit.
type worker struct {
	id    seating.ID
	entry *entry
	ctx   context.Context
	stop  context.CancelFunc

	handover *handover // Only a spare's worker has one.

	// Only a replica's worker has the remaining fields.
	vacate   atomic.Bool     // Once it is stopped, it is to free its memory before it exits.
	draining context.Context // Done once the replica is being drained.
	drain    context.CancelFunc
	turn     context.Context // Done once another replica waits for its present requests. The fleet's lock guards it.
	endTurn  context.CancelFunc
	replica  pool.Replica  // Set under the fleet's lock when the replica is ready.
	adapters *adapterSet   // Of its version.
	ended    chan struct{} // Closed once the state machine knows that the replica has exited.
}

// comparableReplica lets Peek's replicas be compared, whatever type their pool gives them.
type comparableReplica struct{ pool.Replica }

func (f *Fleet) newWorker(e *entry, id seating.ID) *worker {
	w := &worker{id: id, entry: e}
	w.ctx, w.stop = context.WithCancel(e.ctx)
	f.running[id] = w
	return w
}

func (f *Fleet) resurvey(e *entry, v *version) {
	s := v.survey(e.ctx, e.report)
	f.update(func() {
		if e.ctx.Err() != nil {
			f.state.SurveyCancelled(s.deviceSet)
		} else {
			s.reportTo(f.state)
		}
	})
}

func (f *Fleet) startFetch(e *entry, a seating.Action) {
	w, v := f.newWorker(e, a.Worker), a.Model.(*version)
	described := v.engine
	f.spawn(e, func() {
		defer w.stop()
		fetched, err := described.fetch(w.ctx, e.report)
		f.update(func() {
			if err == nil && fetched != described { // The weights may correct the config, or the folder may have been edited.
				err = v.fixContext(fetched, v.devices)
			}
			delete(f.running, w.id)
			f.state.Fetched(w.id, err)
		})
	})
}

func (f *Fleet) startCheck(e *entry, a seating.Action) {
	w, v := f.newWorker(e, a.Worker), a.Model.(*version)
	engine, checked := v.engine, v.checked
	f.spawn(e, func() {
		defer w.stop()
		err := engine.verify()
		if err == nil && !checked {
			if err = engine.check(); errors.Is(err, errChatTemplate) {
				err = nil
			}
		}
		f.update(func() {
			v.checked = v.checked || err == nil
			delete(f.running, w.id)
			f.state.Checked(w.id, err)
		})
	})
}

func (f *Fleet) startReplica(e *entry, a seating.Action) {
	w, v := f.newWorker(e, a.Worker), a.Model.(*version)
	w.draining, w.drain = context.WithCancel(context.Background())
	w.turn, w.endTurn = context.WithCancel(w.draining)
	w.ended = make(chan struct{})
	engine := v.engine
	spec := pool.Spec{
		ID: f.state.HolderID(w.id), App: a.App, Model: v.app.Model, Names: v.app.Names,
		Engine: v.engine.kind(), Manifest: v.engine.manifest(), Options: v.options(), Env: v.app.Env, Plan: a.Plan,
		Demand: func(size int) { f.update(func() { f.state.Demanded(w.id, size) }) },
	}
	w.adapters = engine.adapters()
	spec.Model, spec.Options = w.adapters.apply(spec.Model, spec.Options)
	on, endSpare := f.claimSpare(a.Spare, v.pool)
	f.spawn(e, func() {
		defer close(w.ended)
		defer w.drain()
		defer w.stop()
		err := f.runReplica(e, w, v, engine, on, spec)
		endSpare()
		f.update(func() {
			delete(f.running, w.id)
			f.state.Exited(w.id, err)
		})
	})
}

// runReplica returns once the replica's devices are free, and says why it exited unless it was stopped.
func (f *Fleet) runReplica(e *entry, w *worker, v *version, engine engine, on pool.Pool, spec pool.Spec) error {
	e.notes(spec.Plan.Notes)
	began := time.Now()
	if err := engine.verify(); err != nil {
		return err
	}
	replica, err := f.startLinked(w.ctx, on, spec, e.report)
	if err != nil {
		return err
	}
	if err := engine.verify(); err != nil { // A checkpoint that was overwritten during the load has left a mix of two models.
		replica.Stop()
		return err
	}
	took, info := time.Since(began), replica.Info()
	peeked := &comparableReplica{replica}
	ending := f.observe(spec.App, peeked)
	f.update(func() {
		w.replica, e.loadTime, v.checked, v.kernels = peeked, took, true, info.Kernels
		f.state.Ready(w.id, info.PID)
	})
	facts := []any{"app", spec.App, "devices", strings.Join(info.Devices, ","), "pid", info.PID, "took", took.Round(time.Millisecond)}
	if spec.Plan.Quantization != "" {
		facts = append(facts, "quantization", spec.Plan.Quantization)
	}
	f.log.Info("ready", facts...)

	select {
	case <-replica.Done():
		w.stop()
		ending(w.ctx)
		return cmp.Or(replica.Err(), errors.New("the replica exited"))
	case <-w.ctx.Done():
	}
	began = time.Now()
	ending(e.ctx)
	if w.vacate.Load() {
		f.vacate(e.ctx, w, replica)
	}
	replica.Stop()
	f.mu.Lock()
	defer f.mu.Unlock()
	e.closeTime = time.Since(began)
	return nil
}

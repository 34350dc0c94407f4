package fleet

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/hotseat/hotseat/internal/fleet/seating"
)

// Reload gives an app its model's files as they are now, or the commit that its Hub
// branch names now. The files are downloaded and checked first, so broken ones change
// nothing. The replicas are then replaced as in a Resize, and Reload returns when the old
// ones have gone. An unloaded app stays unloaded. If ctx ends, the reload goes on.
func (f *Fleet) Reload(ctx context.Context, name string) error {
	return f.reloadIf(ctx, name, func(*reload) bool { return true })
}

// ReloadIfChanged is Reload for an app whose files have changed, and leaves any other
// alone. If askHub is set, a Hub branch that has moved counts as a change too.
func (f *Fleet) ReloadIfChanged(ctx context.Context, name string, askHub bool) error {
	return f.reloadIf(ctx, name, func(r *reload) bool {
		return r.changed || askHub && r.next.engine.moved(r.entry.ctx)
	})
}

// LoadLatest is Load as a user's explicit command. If the app has no replica
// and its files have changed, it takes them as they are, where Load would fail.
func (f *Fleet) LoadLatest(ctx context.Context, name string) error {
	err := f.reloadIf(ctx, name, func(r *reload) bool { return !r.serving && r.changed })
	if err != nil {
		return err
	}
	return f.Load(ctx, name)
}

// reload is one attempt to replace an app's version with one made from the present files.
type reload struct {
	name    string
	entry   *entry
	old     *version
	next    *version // It begins as a copy of old, which can be read without the fleet's lock.
	serving bool     // The app had a ready replica when the reload began.
	changed bool     // The old version's files have changed.
}

// reloadIf waits for the app's earlier reloads to end, and then reloads it if needed says so.
func (f *Fleet) reloadIf(ctx context.Context, name string, needed func(*reload) bool) error {
	f.mu.Lock()
	e := f.entries[name]
	f.mu.Unlock()
	if e == nil {
		return f.absent(name)
	}
	if err := e.reloading.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	done := make(chan error, 1)
	started := f.spawnReload(name, e, func(r *reload) {
		defer e.reloading.Release(1)
		if r.changed = r.next.engine.verify() != nil; needed(r) {
			done <- f.reload(r)
		}
		close(done)
	})
	if !started {
		e.reloading.Release(1)
		return f.absent(name)
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// spawnReload runs work on a worker of the app, and reports false if the app or the fleet has gone.
func (f *Fleet) spawnReload(name string, e *entry, work func(*reload)) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed || f.entries[name] != e {
		return false
	}
	report, _ := f.state.App(name)
	old := report.Spec.Model.(*version)
	r := &reload{name: name, entry: e, old: old, next: old.clone(), serving: report.Serving()}
	f.spawn(e, func() { work(r) })
	return true
}

// absent gives the error for a command whose app is gone, or whose whole fleet is.
func (f *Fleet) absent(name string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return ErrClosed
	}
	return fmt.Errorf("%w: %q", ErrNoApp, name)
}

func (f *Fleet) reload(r *reload) error {
	ctx := r.entry.ctx
	f.log.Info("reloading", "app", r.name)
	s, err := r.prepare(ctx)
	if err == nil {
		err = f.await(ctx, func() (seating.ID, error) {
			s.reportTo(f.state)
			return f.commitReload(r)
		})
	}
	switch {
	case err == nil:
		f.log.Info("reloaded", "app", r.name)
	case ctx.Err() != nil:
		return f.absent(r.name)
	default:
		f.log.Error("reload failed", "app", r.name, "error", err)
	}
	return err
}

// prepare makes the next version from the files as they are now, and checks all that can be checked without devices.
func (r *reload) prepare(ctx context.Context) (survey, error) {
	report := r.entry.report
	s := r.next.survey(ctx, report)
	if s.err != nil {
		return s, s.err
	}
	described, err := describe(ctx, r.next.app, report)
	if err == nil {
		err = r.next.fixContext(described, s.devices) // A model that can never fit is refused before its download.
	}
	if err != nil {
		return s, err
	}
	fetched, err := described.fetch(ctx, report)
	if err == nil {
		err = fetched.check()
	}
	// A model loads without its chat template, but one that is serving chats must not lose them.
	if err != nil && (r.serving || !errors.Is(err, errChatTemplate)) {
		return s, err
	}
	return s, r.next.fixContext(fetched, s.devices)
}

// commitReload begins the rollout of a prepared version. It needs the lock held.
func (f *Fleet) commitReload(r *reload) (seating.ID, error) {
	spec, err := f.specToChange(r.name, r.old)
	if err != nil {
		return 0, err
	}
	spec.Model, r.next.checked = r.next, true
	// New weights of the same shape fit where the old ones did. Any other model is arranged again.
	if !reflect.DeepEqual(r.next.soloPlan, r.old.soloPlan) {
		arranged, err := f.arrangeWithPeers(r.name, spec)
		if err != nil {
			return 0, err
		}
		spec.Allocation = arranged.commit(f.state)
	}
	return f.state.Reload(r.name, spec, r.changed), nil
}

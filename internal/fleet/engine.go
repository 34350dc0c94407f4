package fleet

import (
	"context"

	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/replica/wire"
)

// An engine is what runs an app's model, together with all that is known of that
// model outside its replicas. An engine never changes: fetch returns another one.
type engine interface {
	// kind tells a replica how to run the model.
	kind() wire.Engine
	// manifest is nil for an engine whose model hotseat doesn't read.
	manifest() *hf.Manifest
	// plan places one replica. Unless opts state a share, it books at most limit bytes on a device.
	plan(opts options.Options, devices []plan.Device, limit int64) (plan.Plan, error)
	// fetch downloads and validates the model's files, or only verifies them if that has been done.
	fetch(ctx context.Context, report progress.Func) (engine, error)
	// verify returns an error if the model's files have changed since they were read.
	verify() error
}

// describe chooses an app's kind of engine, and reads enough of its model to plan with.
func describe(ctx context.Context, app App, report progress.Func) (engine, error) {
	if app.Options.Guest != nil {
		return guestEngine{}, nil
	}
	source := app.Options.Source(app.Model, app.Env)
	files, err := hf.Describe(ctx, source, report)
	if err != nil {
		return nil, err
	}
	source.Commit = files.Revision // A Hub branch may move before the weights are fetched.
	// The nodes of a Ray cluster download a Hub model for themselves.
	return &builtinEngine{source: source, files: files, fetched: app.Options.OnRay() && files.Revision != ""}, nil
}

// builtinEngine is hotseat's own engine.
type builtinEngine struct {
	source  hf.Source
	files   *hf.Manifest // It comes from hf.Describe at first, and from hf.Open after a fetch.
	fetched bool         // Nothing is left to download on this machine.
}

func (*builtinEngine) kind() wire.Engine        { return wire.Builtin }
func (e *builtinEngine) manifest() *hf.Manifest { return e.files }
func (e *builtinEngine) verify() error          { return e.files.Verify() }

func (e *builtinEngine) plan(opts options.Options, devices []plan.Device, limit int64) (plan.Plan, error) {
	return plan.MakeWithin(&e.files.Config, opts, devices, limit)
}

func (e *builtinEngine) fetch(ctx context.Context, report progress.Func) (engine, error) {
	if e.fetched {
		return e, e.verify()
	}
	files, err := hf.Open(ctx, e.source, report)
	return &builtinEngine{source: e.source, files: files, fetched: true}, err
}

// guestEngine is another program. It finds its own model, so hotseat has no files to fetch or verify.
type guestEngine struct{}

func (guestEngine) kind() wire.Engine      { return wire.Guest }
func (guestEngine) manifest() *hf.Manifest { return nil }
func (guestEngine) verify() error          { return nil }

func (guestEngine) plan(opts options.Options, devices []plan.Device, _ int64) (plan.Plan, error) {
	return plan.Guest(opts, devices)
}

func (e guestEngine) fetch(context.Context, progress.Func) (engine, error) { return e, nil }

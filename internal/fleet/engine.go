package fleet

import (
	"cmp"
	"context"
	"errors"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/chat"
	"github.com/hotseat/hotseat/internal/hf/folder"
	"github.com/hotseat/hotseat/internal/hf/tokenizer"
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
	// adapters is nil for an engine that hotseat gives no LoRA adapters.
	adapters() *adapterSet
	// plan places one replica. Unless opts state a share, it books at most limit bytes on a device.
	plan(opts options.Options, devices []plan.Device, limit int64) (plan.Plan, error)
	// fetch downloads and validates the model's files, or only verifies them if that has been done.
	fetch(ctx context.Context, report progress.Func) (engine, error)
	// verify returns an error if the model's files have changed since they were read.
	verify() error
	// moved reports whether the model's Hub branch names another commit than it did, or one of its adapters has changed.
	moved(ctx context.Context) bool
	// check reads the fetched files that only a replica would otherwise read. That is too
	// slow for every start, so it is done only when a running replica is at stake.
	check() error
}

// errChatTemplate marks a fault in a model's own chat template. A replica starts in spite of one, and fails only chats.
var errChatTemplate = errors.New("the model couldn't answer chats")

// describe chooses an app's kind of engine, and reads enough of its model to plan with.
func describe(ctx context.Context, app App, report progress.Func) (engine, error) {
	if app.Options.Guest != nil {
		return guestEngine{}, nil
	}
	files, lora, err := describeBase(ctx, app, report)
	if err != nil {
		return nil, err
	}
	app.Model, app.Options = lora.apply(app.Model, app.Options)
	// The nodes of a Ray cluster download a Hub model for themselves.
	return newBuiltinEngine(app, files, lora, app.Options.OnRay() && files.Revision != ""), nil
}

// builtinEngine is hotseat's own engine.
type builtinEngine struct {
	app     App
	files   *hf.Manifest // It comes from hf.Describe at first, and from hf.Open after a fetch.
	lora    *adapterSet
	fetched bool // Nothing is left to download on this machine.
}

func newBuiltinEngine(app App, files *hf.Manifest, lora *adapterSet, fetched bool) *builtinEngine {
	if path := app.Options.ChatTemplateFile(app.Env); path != "" {
		files.Watch(path)
	}
	return &builtinEngine{app, files, lora, fetched}
}

func (*builtinEngine) kind() wire.Engine        { return wire.Builtin }
func (e *builtinEngine) manifest() *hf.Manifest { return e.files }
func (e *builtinEngine) adapters() *adapterSet  { return e.lora }
func (e *builtinEngine) source() hf.Source      { return e.app.Options.Source(e.app.Model, e.app.Env) }

func (e *builtinEngine) plan(opts options.Options, devices []plan.Device, limit int64) (plan.Plan, error) {
	_, opts = e.lora.apply(e.app.Model, opts)
	if opts.OnRay() { // Ray's bookings can't be resized.
		return plan.MakeWithin(&e.files.Config, opts, devices, limit)
	}
	return plan.MakeShared(&e.files.Config, opts, devices, limit)
}

func (e *builtinEngine) fetch(ctx context.Context, report progress.Func) (engine, error) {
	if e.fetched {
		return e, e.verify()
	}
	source := e.source()
	source.Commit = e.files.Revision // A Hub branch may have moved since the model was planned.
	files, err := hf.Open(ctx, source, report)
	if err != nil {
		return nil, err
	}
	return newBuiltinEngine(e.app, files, e.lora, true), nil
}

func (e *builtinEngine) verify() error {
	if err := cmp.Or(e.files.Verify(), e.lora.verify()); err != nil {
		return fault.BadModel.Errorf("%w: use %s to take the files as they are now", err, fault.Command("reload", e.app.Name))
	}
	return nil
}

func (e *builtinEngine) moved(ctx context.Context) bool {
	if e.lora.moved(ctx) {
		return true
	}
	if e.files.Revision == "" {
		return false
	}
	now, err := hf.Describe(ctx, e.source(), nil)
	return err != nil || now.Revision != e.files.Revision // A reload meets the same error, and reports it.
}

// check parses the tokenizer and the chat template. The config and the weights' headers were validated by fetch.
func (e *builtinEngine) check() error {
	dir := e.files.TokenizerDir
	if dir == "" {
		return nil // The model runs without a tokenizer, or its files are only on a cluster's nodes.
	}
	tokens, err := tokenizer.Load(dir)
	if err != nil {
		return fault.BadModel.Mark(err)
	}
	override := []byte(e.app.Options.ChatTemplate)
	if path := e.app.Options.ChatTemplateFile(e.app.Env); path != "" {
		if override, err = folder.Read(path); err != nil {
			return fault.OptionErrorf("chat_template", "chat_template: %w", err)
		}
	}
	if _, err = chat.Load(dir, string(override), tokens.Special()); err != nil && len(override) == 0 {
		return fault.BadModel.Errorf("%w: %w", errChatTemplate, err)
	}
	return fault.BadOption.Mark(err)
}

// guestEngine is another program. It finds its own model, so hotseat has no files to fetch or verify.
type guestEngine struct{}

func (guestEngine) kind() wire.Engine          { return wire.Guest }
func (guestEngine) manifest() *hf.Manifest     { return nil }
func (guestEngine) adapters() *adapterSet      { return nil }
func (guestEngine) verify() error              { return nil }
func (guestEngine) check() error               { return nil }
func (guestEngine) moved(context.Context) bool { return false }

func (guestEngine) plan(opts options.Options, devices []plan.Device, _ int64) (plan.Plan, error) {
	return plan.Guest(opts, devices)
}

func (e guestEngine) fetch(context.Context, progress.Func) (engine, error) { return e, nil }

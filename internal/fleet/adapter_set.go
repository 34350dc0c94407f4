package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/hub"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/progress"
)

// adapter is one version of a LoRA adapter, under a name. It never changes.
type adapter struct {
	options.LoRAModule
	base   string // The model that it was opened for.
	source hf.Source
	files  *hf.Adapter
	header string // The openai.AdapterHeader of its requests.
}

// openAdapter reads an adapter of an app's model, downloading it if it is the Hub's.
func openAdapter(ctx context.Context, app App, module options.LoRAModule, revision string, report progress.Func) (*adapter, error) {
	a := &adapter{LoRAModule: module, base: app.Model, source: app.Options.Source(module.Path, app.Env)}
	a.source.Revision = revision
	files, err := hf.OpenAdapter(ctx, a.source, report)
	if err != nil {
		return nil, a.blame(err)
	}
	ref := openai.AdapterRef{Name: module.Name, Path: files.Dir, Fingerprint: files.Fingerprint}
	if app.Options.OnRay() && files.Revision != "" { // A node downloads it for itself.
		ref.Path, ref.Commit = module.Path, files.Revision
		ref.Token, _ = hub.Token(app.Options.HFToken, app.Env) // The download has reported any fault in it.
	}
	a.files, a.header = files, ref.Header()
	return a, nil
}

// blame says which adapter an error is about, unless its path, which the error has, is its name.
func (a *adapter) blame(err error) error {
	if err == nil || a.Name == a.Path {
		return err
	}
	return fmt.Errorf("adapter %s: %w", a.Name, err)
}

// adapterSet is the adapters that an app's settings name, and the base that they and any others must fit.
// It is nil for an app without LoRA, and never changes: a reload makes another.
type adapterSet struct {
	base    App // The app as its replicas run it: its model is no adapter, and its options fit the set.
	config  arch.Config
	own     *adapter // The app's model, if that is an adapter. It answers the requests that name no other.
	modules []*adapter
}

// describeBase describes an app's model or, if that is an adapter, the adapter's base. It opens and checks the app's adapters.
func describeBase(ctx context.Context, app App, report progress.Func) (*hf.Manifest, *adapterSet, error) {
	set := &adapterSet{base: app}
	files, err := hf.Describe(ctx, app.Options.Source(app.Model, app.Env), report)
	if errors.Is(err, hf.ErrIsAdapter) {
		files, err = set.bringBase(ctx, report)
	}
	if slots, _ := app.Options.LoRALimits(); err != nil || slots == 0 && set.own == nil {
		return files, nil, err
	}
	set.config = files.Config
	if err := set.openModules(ctx, report); err != nil {
		return nil, nil, err
	}
	all, rank := set.all(), 0
	for _, a := range all {
		rank = max(rank, a.files.Rank)
	}
	set.base.Options = set.base.Options.FitAdapters(len(all), rank)
	var faults []error
	for _, a := range all {
		faults = append(faults, set.check(a))
	}
	return files, set, errors.Join(faults...)
}

// bringBase opens the app's model as an adapter, and describes the model that it was trained on.
func (s *adapterSet) bringBase(ctx context.Context, report progress.Func) (_ *hf.Manifest, err error) {
	app := &s.base
	name := app.Model
	if len(app.Names) > 0 {
		name = app.Names[0]
	}
	if s.own, err = openAdapter(ctx, *app, options.LoRAModule{Name: name, Path: app.Model}, app.Options.Revision, report); err != nil {
		return nil, err
	}
	advice := fmt.Sprintf("name the base as the model, and give it this adapter with --lora-modules NAME=%s or, in a program, a LoRARequest", app.Model)
	if s.own.files.Base == "" {
		return nil, fault.BadModel.Errorf("the adapter %s doesn't say which model it is for: %s", app.Model, advice)
	}
	app.Model, app.Options.Revision = s.own.files.Base, s.own.files.BaseRevision
	files, err := hf.Describe(ctx, app.Options.Source(app.Model, app.Env), report)
	if errors.Is(err, fault.BadModel) {
		return nil, fmt.Errorf("the base of the adapter %s can't be used: %w. To use another copy of it, such as the unquantized one, %s", s.own.Path, err, advice)
	}
	return files, err
}

func (s *adapterSet) openModules(ctx context.Context, report progress.Func) error {
	modules := s.base.Options.LoRAModules
	s.modules = make([]*adapter, len(modules))
	faults := make([]error, len(modules))
	var group errgroup.Group
	group.SetLimit(8)
	for i, module := range modules {
		group.Go(func() error {
			if faults[i] = s.checkName(module.Name); faults[i] == nil {
				s.modules[i], faults[i] = openAdapter(ctx, s.base, module, "", report)
			}
			return nil
		})
	}
	return cmp.Or(group.Wait(), context.Cause(ctx), errors.Join(faults...))
}

func (s *adapterSet) checkName(name string) error {
	if name == s.base.Name || slices.Contains(s.base.Names, name) {
		return fault.OptionErrorf("lora_modules", "%s is a name of the model itself: give the adapter another", name)
	}
	return nil
}

// check refuses an adapter that doesn't fit the base, or its slots.
func (s *adapterSet) check(a *adapter) error {
	_, rank := s.base.Options.LoRALimits()
	return a.blame(a.files.Check(&s.config, rank))
}

// takes refuses a request's adapter unless this set's replicas can run it. While an app
// is being changed, they may belong to another version of the app than the adapter does.
func (s *adapterSet) takes(a *adapter) error {
	switch {
	case a == nil:
		return nil
	case s == nil:
		return errNoLoRA
	case a.base != s.base.Model:
		return openai.Invalid("model", "the adapter %s is for %s, but its app now runs %s", a.Name, a.base, s.base.Model)
	}
	if _, rank := s.base.Options.LoRALimits(); a.files.Rank > rank {
		return refuseAdapter("model", s.check(a))
	}
	return nil
}

// open opens one more adapter, and checks it.
func (s *adapterSet) open(ctx context.Context, module options.LoRAModule, report progress.Func) (*adapter, error) {
	a, err := openAdapter(ctx, s.base, module, "", report)
	if err != nil {
		return nil, err
	}
	return a, s.check(a)
}

func (s *adapterSet) all() []*adapter {
	if s.own == nil {
		return s.modules
	}
	return append([]*adapter{s.own}, s.modules...)
}

// apply gives the model and the options that a replica runs with, in place of the app's own.
func (s *adapterSet) apply(model string, opts options.Options) (string, options.Options) {
	if s == nil {
		return model, opts
	}
	fitted := s.base.Options
	opts.Revision, opts.EnableLoRA, opts.MaxLoRAs, opts.MaxLoRARank = fitted.Revision, true, fitted.MaxLoRAs, fitted.MaxLoRARank
	opts.LoRAModules = nil // Each request brings its own.
	return s.base.Model, opts
}

// verify returns an error if the app's model is an adapter whose files have changed. Any other adapter fails only its own requests.
func (s *adapterSet) verify() error {
	if s == nil || s.own == nil {
		return nil
	}
	return s.own.files.Verify()
}

// moved reports whether opening the adapters again would give other files.
func (s *adapterSet) moved(ctx context.Context) bool {
	return s != nil && slices.ContainsFunc(s.all(), func(a *adapter) bool {
		now, err := hf.OpenAdapter(ctx, a.source, nil)
		return err != nil || now.Fingerprint != a.files.Fingerprint
	})
}

// DescribeModel reads enough of an app's model to plan with, as a fleet would. It gives the options that a replica would have.
func DescribeModel(ctx context.Context, app App, report progress.Func) (*hf.Manifest, options.Options, error) {
	files, set, err := describeBase(ctx, app, report)
	_, opts := set.apply(app.Model, app.Options)
	return files, opts, err
}

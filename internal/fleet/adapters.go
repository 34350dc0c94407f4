package fleet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf/folder"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
)

// This file keeps the names of each app's LoRA adapters. A replica keeps none: every request tells it
// which files answer. So an adapter outlives any swap or crash, and reaches every replica on any machine.

// adapterTable is the adapters that an app's requests can choose. The fleet's lock guards it.
type adapterTable struct {
	set      *adapterSet // Of the version that the table last followed.
	named    []*adapter  // The set's modules and those that were loaded since, less those that were unloaded.
	aside    []*adapter  // Those that were loaded for the version that is being replaced, and that this one can't have.
	followed map[options.LoRAModule]*followedAdapter
}

// followedAdapter is one that requests choose by its path, and that is opened again whenever its files change.
type followedAdapter struct {
	opening *semaphore.Weighted // It guards latest.
	latest  *adapter
}

// follow brings the table in line with the app's present version. The adapters that were loaded stay while
// the base does. Until a change of base is final they are only set aside, since it may yet be rolled back.
func (t *adapterTable) follow(set *adapterSet, final bool) {
	if set != t.set {
		loaded := slices.DeleteFunc(t.named, func(a *adapter) bool { return slices.Contains(t.set.modules, a) })
		loaded = append(loaded, t.aside...)
		*t = adapterTable{set: set, followed: map[options.LoRAModule]*followedAdapter{}}
		if set != nil {
			t.named = slices.Clone(set.modules)
		}
		for _, a := range loaded {
			if set != nil && a.base == set.base.Model && t.index(a.Name) < 0 {
				t.named = append(t.named, a)
			} else {
				t.aside = append(t.aside, a)
			}
		}
	}
	if final {
		t.aside = nil
	}
}

func (t *adapterTable) index(name string) int {
	return slices.IndexFunc(t.named, func(a *adapter) bool { return a.Name == name })
}

var errNoLoRA = openai.Invalid("model", "the model takes no adapters: load it with %s", fault.Option("enable_lora"))

// withTable calls use under the lock, with the adapters of an app that takes them.
func (f *Fleet) withTable(app string, use func(*entry, *adapterTable) error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	spec, ok := f.state.Spec(app)
	if !ok {
		return ErrNoApp
	}
	e := f.entries[app]
	if e.adapters.follow(spec.Model.(*version).engine.adapters(), !f.state.RollingOut(app)); e.adapters.set == nil {
		return errNoLoRA
	}
	return use(e, &e.adapters)
}

// TakesAdapters reports whether an app has LoRA enabled.
func (f *Fleet) TakesAdapters(app string) bool {
	return f.withTable(app, func(*entry, *adapterTable) error { return nil }) == nil
}

// Adapters lists the adapters that an app's requests can name.
func (f *Fleet) Adapters(app string) (modules []options.LoRAModule) {
	var set *adapterSet
	_ = f.withTable(app, func(_ *entry, t *adapterTable) error { // An app that takes no adapters has none.
		for _, a := range t.named {
			modules = append(modules, a.LoRAModule)
		}
		set = t.set
		return nil
	})
	if set == nil || set.base.Options.LoRAFolder == "" {
		return modules
	}
	entries, _ := os.ReadDir(set.base.Options.LoRAFolder) // A folder that has gone holds no adapters.
	for _, entry := range entries[:min(len(entries), options.MaxAdapters)] {
		if module, ok := set.inFolder(set.base.Names[0] + ":" + entry.Name()); ok {
			modules = append(modules, module)
		}
	}
	return modules
}

// inFolder finds the adapter that Ray Serve calls MODEL:ID. A client chooses the name, so ID must be one visible entry of the folder.
func (s *adapterSet) inFolder(name string) (options.LoRAModule, bool) {
	for _, parent := range s.base.Names {
		id, ok := strings.CutPrefix(name, parent+":")
		if !ok || s.base.Options.LoRAFolder == "" || id == "" || id[0] == '.' || strings.ContainsAny(id, `/\`) {
			continue
		}
		module := options.LoRAModule{Name: name, Path: filepath.Join(s.base.Options.LoRAFolder, id), Parent: parent}
		if _, err := os.Stat(filepath.Join(module.Path, "adapter_config.json")); err == nil && module.Validate() == nil {
			return module, true
		}
	}
	return options.LoRAModule{}, false
}

// find gives an app's adapter of this name, and its files unless it is one of the folder's.
func (f *Fleet) find(app, name string) (module options.LoRAModule, opened *adapter, ok bool) {
	var set *adapterSet
	err := f.withTable(app, func(_ *entry, t *adapterTable) error {
		if i := t.index(name); i >= 0 {
			opened = t.named[i]
		}
		set = t.set
		return nil
	})
	switch {
	case err != nil:
		return module, nil, false
	case opened != nil:
		return opened.LoRAModule, opened, true
	}
	module, ok = set.inFolder(name)
	return module, nil, ok
}

// FindAdapter gives the adapter of an app that has this name.
func (f *Fleet) FindAdapter(app, name string) (options.LoRAModule, bool) {
	module, _, ok := f.find(app, name)
	return module, ok
}

func noAdapter(name string) error {
	return openai.Errorf(http.StatusNotFound, "there is no adapter named %.200s", name).About("model")
}

type adapterKey struct{}

// adapterOf gives the adapter that a request's context has chosen, or nil.
func adapterOf(ctx context.Context) *adapter {
	a, _ := ctx.Value(adapterKey{}).(*adapter)
	return a
}

// WithAdapter gives the context for requests that the app's adapter of this name is to answer.
func (f *Fleet) WithAdapter(ctx context.Context, app, name string) (context.Context, error) {
	switch module, opened, ok := f.find(app, name); {
	case !ok:
		return nil, noAdapter(name)
	case opened == nil:
		return f.WithAdapterAt(ctx, app, module, false)
	default:
		return context.WithValue(ctx, adapterKey{}, opened), nil
	}
}

// WithAdapterAt is WithAdapter for any path, which must not come from the network. It takes a folder's
// files as they are now. If a trainer has deleted the folder, the values that are on the devices still serve.
// With fresh set, it takes no earlier files, and asks the Hub again.
func (f *Fleet) WithAdapterAt(ctx context.Context, app string, module options.LoRAModule, fresh bool) (context.Context, error) {
	if err := module.Validate(); err != nil {
		return nil, openai.Invalid("lora_request", "%v", err)
	}
	var followed *followedAdapter
	var open func() (*adapter, error)
	err := f.withTable(app, func(e *entry, t *adapterTable) error {
		if followed = t.followed[module]; followed == nil {
			if len(t.followed) >= options.MaxAdapters {
				clear(t.followed)
			}
			followed = &followedAdapter{opening: semaphore.NewWeighted(1)}
			t.followed[module] = followed
		}
		set := t.set
		open = func() (*adapter, error) { return set.open(ctx, module, e.report) }
		return nil
	})
	if err != nil {
		return nil, err
	}
	if err := followed.opening.Acquire(ctx, 1); err != nil {
		return nil, context.Cause(ctx)
	}
	defer followed.opening.Release(1)
	if followed.latest == nil || fresh || followed.latest.files.Verify() != nil {
		switch now, err := open(); {
		case err == nil:
			followed.latest = now
		case followed.latest == nil || fresh || folder.Exists(followed.latest.files.Dir):
			return nil, refuseAdapter("model", err)
		}
	}
	return context.WithValue(ctx, adapterKey{}, followed.latest), nil
}

// refuseAdapter blames a request's field for a fault in the adapter that it names.
func refuseAdapter(param string, err error) error {
	if errors.Is(err, fault.BadModel) || errors.Is(err, fault.BadOption) {
		return openai.Invalid(param, "%v", err)
	}
	return err
}

// LoadAdapter gives an adapter a name. If the app has a replica, the adapter is loaded there first, which checks its
// values. With replace set, it may take the place of another, whose requests finish as they began.
func (f *Fleet) LoadAdapter(ctx context.Context, app string, module options.LoRAModule, replace bool) error {
	var open func() (*adapter, error)
	hasRoom := func(t *adapterTable) error {
		switch taken := t.index(module.Name) >= 0; {
		case taken && !replace:
			return openai.Invalid("lora_name", "there is already an adapter named %s: set load_inplace to replace it", module.Name)
		case !taken && len(t.named) >= options.MaxAdapters:
			return openai.Invalid("lora_name", "%s has %d adapters, which is the limit: unload one", app, len(t.named))
		}
		return refuseAdapter("lora_name", t.set.checkName(module.Name))
	}
	err := f.withTable(app, func(e *entry, t *adapterTable) error {
		set := t.set
		open = func() (*adapter, error) { return set.open(ctx, module, e.report) }
		return hasRoom(t)
	})
	if err != nil {
		return err
	}
	a, err := open()
	if err == nil && len(f.Peek(app)) > 0 {
		err = f.PreloadAdapter(context.WithValue(ctx, adapterKey{}, a), app)
	}
	if err != nil {
		return refuseAdapter("lora_path", err)
	}
	return f.withTable(app, func(_ *entry, t *adapterTable) error {
		err := cmp.Or(t.set.takes(a), hasRoom(t))
		if i := t.index(a.Name); err == nil && i >= 0 {
			t.named[i] = a
		} else if err == nil {
			t.named = append(t.named, a)
		}
		return err
	})
}

// PreloadAdapter has a replica load the context's adapter now, and not for its first request.
func (f *Fleet) PreloadAdapter(ctx context.Context, app string) error {
	// Serial numbers that it took would change the draws of later requests.
	_, err := client.New(f.Transport(app)).Post(client.WithSerial(ctx, 0), openai.PreloadRoute, []byte("{}"))
	return err
}

// UnloadAdapter takes an adapter's name away. Its requests finish, and its slot goes to the next adapter that needs one.
func (f *Fleet) UnloadAdapter(app, name string) error {
	if module, opened, ok := f.find(app, name); ok && opened == nil {
		return openai.Invalid("lora_name", "the adapter %s comes from lora_config: to remove it, move its folder out of %s", name, filepath.Dir(module.Path))
	}
	return f.withTable(app, func(_ *entry, t *adapterTable) error {
		i := t.index(name)
		if i < 0 {
			return noAdapter(name)
		}
		t.named = slices.Delete(t.named, i, i+1)
		return nil
	})
}

// header gives a request's header as a replica must have it, with the adapter of the request's context or else the set's own.
func (s *adapterSet) header(request *http.Request) http.Header {
	a := adapterOf(request.Context())
	if s != nil {
		a = cmp.Or(a, s.own)
	}
	if a == nil {
		return request.Header
	}
	header := http.Header{}
	maps.Copy(header, request.Header)
	header.Set(openai.AdapterHeader, a.header)
	return header
}

package main

import (
	"context"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/hotseat/hotseat/internal/gateway/config"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/options"
)

// baseModel is the model whose weights an app needs.
type baseModel struct {
	name, revision string
	adapted        bool // The app's own model is an adapter of it.
}

// shareBases joins the apps of a command line that need the same base: its adapters, and the base itself.
// They become one app of the base, in which each adapter keeps its name.
func shareBases(ctx context.Context, apps []config.App) []config.App {
	// A revision would be each adapter's own, and a guest reads its model for itself.
	if apps[0].Options.Revision != "" || apps[0].Options.Guest != nil {
		return apps
	}
	bases := findBases(ctx, apps)
	type identity struct{ place, revision string }
	var order []identity
	members := map[identity][]int{}
	for i, base := range bases {
		id := identity{base.name, base.revision}
		if folder, err := filepath.EvalSymlinks(apps[i].Env.Abs(base.name)); err == nil {
			id.place = folder
		}
		if members[id] == nil {
			order = append(order, id)
		}
		members[id] = append(members[id], i)
	}

	var joined []config.App
	for _, id := range order {
		adapters := slices.DeleteFunc(slices.Clone(members[id]), func(i int) bool { return !bases[i].adapted })
		plain := slices.DeleteFunc(members[id], func(i int) bool { return bases[i].adapted })
		first := len(joined)
		for _, i := range plain {
			joined = append(joined, apps[i])
		}
		if len(plain) == 0 {
			if joined = append(joined, apps[adapters[0]]); len(adapters) == 1 {
				continue
			}
			becomeBase(&joined[first], bases[adapters[0]])
		}
		for _, i := range adapters {
			modules := &joined[first].Options.LoRAModules
			*modules = append(*modules, options.LoRAModule{Name: apps[i].Name, Path: apps[i].Model})
		}
	}
	if len(joined) == 1 { // As with one model, nothing takes turns with it.
		joined[0].MinReplicas = 1
	}
	return joined
}

func becomeBase(app *config.App, base baseModel) {
	app.Name, app.Model, app.Options.Revision = base.name, base.name, base.revision
	if base.revision != "" {
		app.Name += "@" + base.revision
	}
	app.Names = []string{app.Name}
}

// findBases takes a model that can't be read for its own base. Its app reports the fault.
func findBases(ctx context.Context, apps []config.App) []baseModel {
	bases := make([]baseModel, len(apps))
	var group errgroup.Group
	group.SetLimit(16)
	for i, app := range apps {
		group.Go(func() error {
			bases[i] = baseModel{name: app.Model}
			adapter, err := hf.DescribeAdapter(ctx, app.Options.Source(app.Model, app.Env), nil)
			if err == nil && adapter != nil && adapter.Base != "" {
				bases[i] = baseModel{adapter.Base, adapter.BaseRevision, true}
			}
			return nil
		})
	}
	_ = group.Wait() // None of them fails.
	return bases
}

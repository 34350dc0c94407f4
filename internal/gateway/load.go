package gateway

import (
	"context"
	"net/http"
	"reflect"
	"slices"

	"github.com/hotseat/hotseat/internal/gateway/config"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/stall"
)

// maxAdded is how many added apps a server may have and still take a new model, since every change plans them all.
const maxAdded = 1024

// loadModel adds a model as an app, and loads it. Unlike a PUT it replaces nothing, and unless the app becomes
// ready it leaves nothing behind. An app that an equal request has added is only loaded, so a script may repeat it.
func (g *Gateway) loadModel(r *http.Request, body []byte) (any, error) {
	ctx := r.Context()
	app, notes, err := config.ParseModel(body, g.config.LoadBase)
	if err != nil {
		return nil, openai.Invalid("", "%v", err)
	}
	if _, err := g.table(ctx); err != nil { // The server's own apps come first.
		return nil, err
	}
	isNew, err := g.add(ctx, app)
	if err != nil {
		return nil, refusal(err, http.StatusBadRequest)
	}
	if err := g.config.Fleet.LoadLatest(ctx, app.Name); err != nil {
		if isNew {
			g.withdraw(context.WithoutCancel(ctx), app)
		}
		return nil, refusal(err, http.StatusConflict)
	}
	return g.changed(app.Name, notes), nil
}

// add puts an app unless there is one of its name, and reports whether it did.
func (g *Gateway) add(ctx context.Context, app config.App) (bool, error) {
	g.changing.Lock()
	defer g.changing.Unlock()
	if g.hasAdded(app) {
		return false, nil
	}
	if len(g.added) >= maxAdded {
		return false, openai.Errorf(http.StatusConflict,
			"%d apps have been added to this server, and the limit is %d: remove one with DELETE /admin/apps/NAME", len(g.added), maxAdded)
	}
	// An app that shared a name would take some of the other's requests.
	root := g.routes.Load().groups[""]
	for _, name := range app.Names {
		if slices.Contains(root.names, name) {
			return false, openai.Errorf(http.StatusConflict, "the name %.200q is taken by app %.200s, which has other settings: "+
				"load that app with no flags, resize it, or give the new one another --served-model-name", name, root.byName[name][0].Name)
		}
	}
	return true, g.put(ctx, app)
}

// hasAdded needs changing held.
func (g *Gateway) hasAdded(app config.App) bool {
	return slices.ContainsFunc(g.added, func(other config.App) bool { return reflect.DeepEqual(other, app) })
}

// withdraw removes an app that add has put, unless another change has replaced it since.
func (g *Gateway) withdraw(ctx context.Context, app config.App) {
	wait := func(context.Context) error { return nil }
	g.changing.Lock()
	if g.hasAdded(app) {
		wait = g.dismiss(app.Name)
	}
	g.changing.Unlock()
	ctx, cancel := stall.WithTimeout(ctx, removalGrace)
	defer cancel()
	_ = wait(ctx) // The load's error is the one to report.
}

// Package gateway puts a fleet's apps behind one port: it routes requests by
// prefix and by model, guards them, and serves the health, metrics and admin
// routes and the status page. A Gateway is only an http.Handler, so it works on
// any listener; Serve runs one with a server's timeouts.
package gateway

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/fleet/ledger"
	"github.com/hotseat/hotseat/internal/gateway/config"
	"github.com/hotseat/hotseat/internal/gateway/ui"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/progress"
)

// Config is how a gateway behaves. Only Fleet is required.
type Config struct {
	Fleet    *fleet.Fleet // Its apps are changed only through the gateway.
	Base     fleet.App    // What an app from the admin API starts as.
	LoadBase fleet.App    // The same, for a model that /admin/load adds.
	Log      *slog.Logger
	Report   func(app string) progress.Func // Gives each app its Report.
	Version  string

	DroppedLines func() int64 // Counts the lines that Log has lost, for the metrics.

	APIKeys        []string      // A request needs one of them, if there are any.
	AllowedOrigins []string      // Other sites whose pages may use the models, or *.
	RootPath       string        // A prefix that a proxy in front may leave on paths.
	RequestTimeout time.Duration // Bounds each request to a model, queueing included. Zero doesn't.
	NoAccessLog    bool          // Leaves out the line for each request that a model answers.
}

// Gateway is the handler. Requests read an immutable table of routes, and take no
// lock here. Changes hold changing, tell the fleet, and then publish a new table.
type Gateway struct {
	config  Config
	own     *http.ServeMux // The routes that no prefix applies to.
	ledger  *ledger.Ledger
	created int64

	routes  atomic.Pointer[table] // Nil until started is closed.
	held    atomic.Int64          // The bytes that count toward maxHeld.
	exposed atomic.Bool           // Serve has a listener that other machines can reach.

	changing sync.Mutex
	applied  []config.App  // Those of the last Apply.
	added    []config.App  // Those that Put has added since, under other names.
	started  chan struct{} // Closed by the first change.
}

// New makes a gateway. Requests for models wait until its first Apply or Put, so
// a server can listen before it has looked at any model.
func New(c Config) *Gateway {
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	g := &Gateway{config: c, own: http.NewServeMux(), created: time.Now().Unix(), started: make(chan struct{})}
	g.ledger = ledger.New(c.Fleet)
	g.own.Handle("GET /metrics", &metrics{fleet: c.Fleet, ledger: g.ledger, log: c.Log, droppedLines: c.DroppedLines})
	g.own.HandleFunc("GET /version", g.version)
	g.own.Handle("GET /ui", ui.Handler())
	g.own.Handle("GET /ui/", ui.Handler())
	g.own.Handle("/admin/", g.admin())
	g.own.HandleFunc("/", g.serveApps)
	return g
}

func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	setID(w, r.Header.Get(idHeader))
	if root := g.config.RootPath; root != "" && strings.HasPrefix(r.URL.Path, root+"/") {
		http.StripPrefix(root, g.own).ServeHTTP(w, r)
		return
	}
	g.own.ServeHTTP(w, r)
}

// Apply replaces the apps of the last Apply, touching only those that changed.
// Apps that were Put under other names stay. After an error nothing has changed.
func (g *Gateway) Apply(ctx context.Context, apps []config.App) error {
	g.changing.Lock()
	defer g.changing.Unlock()
	added := g.added
	for _, app := range apps {
		added = without(added, app.Name)
	}
	for _, app := range apps {
		if err := clash(app, added); err != nil {
			return err
		}
	}
	if err := checkAdapterNames(slices.Concat(apps, added)); err != nil {
		return err
	}
	var wanted []fleet.App
	for _, app := range slices.Concat(apps, added) {
		wanted = append(wanted, g.reporting(app))
	}
	if err := g.config.Fleet.Apply(ctx, wanted); err != nil {
		return err
	}
	g.publish(slices.Clone(apps), added)
	return nil
}

// Put adds an app, or replaces the one of that name.
func (g *Gateway) Put(ctx context.Context, app config.App) error {
	g.changing.Lock()
	defer g.changing.Unlock()
	return g.put(ctx, app)
}

// put needs changing held.
func (g *Gateway) put(ctx context.Context, app config.App) error {
	if err := clash(app, slices.Concat(g.applied, g.added)); err != nil {
		return err
	}
	if err := checkAdapterNames(append(without(slices.Concat(g.applied, g.added), app.Name), app)); err != nil {
		return err
	}
	if err := g.config.Fleet.Put(ctx, g.reporting(app)); err != nil {
		return err
	}
	g.publish(without(g.applied, app.Name), append(without(g.added, app.Name), app))
	return nil
}

// Remove takes an app away, and returns when its devices are free. The requests
// on its replicas run until they finish or ctx ends, and hold up no other change.
func (g *Gateway) Remove(ctx context.Context, name string) error {
	g.changing.Lock()
	wait := g.dismiss(name)
	g.changing.Unlock()
	return wait(ctx)
}

// dismiss needs changing held.
func (g *Gateway) dismiss(name string) (wait func(context.Context) error) {
	g.publish(without(g.applied, name), without(g.added, name))
	return g.config.Fleet.Dismiss(name)
}

// clash refuses an app whose prefix another has.
func clash(app config.App, others []config.App) error {
	for _, other := range others {
		if app.Prefix != "" && other.Prefix == app.Prefix && other.Name != app.Name {
			return openai.Errorf(http.StatusConflict, "app %s is already at %s: give %s another route_prefix", other.Name, app.Prefix, app.Name)
		}
	}
	return nil
}

func (g *Gateway) reporting(app config.App) fleet.App {
	if g.config.Report != nil {
		app.Report = g.config.Report(app.Name)
	}
	return app.App
}

// publish needs changing held.
func (g *Gateway) publish(applied, added []config.App) {
	g.applied, g.added = applied, added
	next := newTable(slices.Concat(applied, added), g.config.Fleet)
	if previous := g.routes.Load(); previous != nil {
		next.inherit(previous)
	}
	g.ledger.Keep(func(app string) bool { return next.groups[""].named(app) != nil })
	if g.routes.Swap(next) == nil {
		close(g.started)
	}
}

func without(apps []config.App, name string) []config.App {
	return slices.DeleteFunc(slices.Clone(apps), func(app config.App) bool { return app.Name == name })
}

// table gives the routes, once there are any.
func (g *Gateway) table(ctx context.Context) (*table, error) {
	if t := g.routes.Load(); t != nil {
		return t, nil
	}
	select {
	case <-g.started:
		return g.routes.Load(), nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// serveApps answers the routes that exist at the root and under each prefix.
func (g *Gateway) serveApps(w http.ResponseWriter, r *http.Request) {
	prefix, route := splitRoute(r.URL.Path)
	switch {
	case route == openai.ResetRoute:
		g.resetPrefixCache(w, r, prefix)
	case !g.allowOrigin(w, r):
	case r.URL.Path == "/":
		w.Header().Set("Location", "ui") // Relative, so that it holds behind a proxy.
		w.WriteHeader(http.StatusFound)
	case route == "/health" || route == "/ping":
		g.health(w, prefix)
	case route == "/version":
		g.version(w, r)
	case g.allowKey(w, r):
		if err := g.serveGroup(w, r, prefix, route); err != nil {
			g.refuse(w, r, err)
		}
	}
}

func (g *Gateway) serveGroup(w http.ResponseWriter, r *http.Request, prefix, route string) error {
	t, err := g.table(r.Context())
	if err != nil {
		return err
	}
	apps := t.groups[prefix]
	if apps == nil || route == "" {
		return g.offerToGuests(w, r, t, noRoute(r))
	}
	if id, ok := strings.CutPrefix(route, "/v1/models"); ok {
		return g.models(newPeer(w), r, apps, strings.TrimPrefix(id, "/"))
	}
	if route == openai.LoadAdapterRoute || route == openai.UnloadAdapterRoute {
		return g.changeAdapters(w, r, t, apps, route)
	}
	if err := needMethod(w, r, forwarded[route]); err != nil {
		return g.offerToGuests(w, r, t, err)
	}
	return g.proxy(w, r, apps, route)
}

func (g *Gateway) version(w http.ResponseWriter, _ *http.Request) {
	openai.WriteJSON(w, http.StatusOK, map[string]string{"version": g.config.Version})
}

package gateway

import (
	"math"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/hotseat/hotseat/internal/anthropic"
	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/gateway/config"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/openai/responses"
)

// forwarded are the routes that a replica answers, and the method of each.
var forwarded = withPooling(map[string]string{
	"/v1/completions":      http.MethodPost,
	"/v1/chat/completions": http.MethodPost,
	responses.Route:        http.MethodPost,
	anthropic.Route:        http.MethodPost,
	anthropic.CountRoute:   http.MethodPost,
	"/tokenize":            http.MethodPost,
	"/detokenize":          http.MethodPost,
	"/generate":            http.MethodPost,
	"/tokenizer_info":      http.MethodGet,
})

func withPooling(methods map[string]string) map[string]string {
	for _, route := range openai.PoolingRoutes {
		methods[route] = http.MethodPost
	}
	return methods
}

// splitRoute cuts a path into a prefix and a route that exists under every
// prefix. The route is "" if there is none. Cutting from the end lets prefixes nest.
// Of two routes, such as /score and /v1/score, the longer wins.
func splitRoute(path string) (prefix, route string) {
	// A model's id has slashes of its own.
	if i := strings.Index(path, "/v1/models/"); i >= 0 {
		return path[:i], path[i:]
	}
	prefix = path
	for i := len(path); i > 0; {
		i = max(strings.LastIndexByte(path[:i], '/'), 0)
		switch end := path[i:]; {
		case forwarded[end] != "", end == "/v1/models", end == "/health", end == "/ping", end == "/version", end == openai.ResetRoute,
			end == openai.LoadAdapterRoute, end == openai.UnloadAdapterRoute:
			prefix, route = path[:i], end
		}
	}
	return prefix, route
}

func noRoute(r *http.Request) error {
	advice := ""
	switch prefix, route := splitRoute(r.URL.Path); {
	case anthropic.IsRoute(route) && strings.HasSuffix(prefix, "/v1"):
		advice = ": an Anthropic client's base URL must not end in /v1"
	case route != "":
	case strings.Contains(r.URL.Path, responses.Route+"/"):
		advice = ": " + responses.Stateless
	case slices.Contains([]string{"completions", "embeddings", "models", "responses"}, path.Base(r.URL.Path)):
		advice = ": an OpenAI client's base URL must end in /v1"
	}
	return openai.Errorf(http.StatusNotFound, "there is no route %s %.200s%s", r.Method, r.URL.Path, advice)
}

// table is the routes of one set of apps.
type table struct {
	groups map[string]*group // By prefix. The root's, "", has every app.
}

// group is the apps under one prefix.
type group struct {
	apps   []*target
	names  []string             // Those that /v1/models lists, in order.
	byName map[string][]*target // Those, and each model's folder or id; "" is for a request that names none.
	guests *group               // Those of the apps that are guests, or nil if none is.
	turn   atomic.Uint32        // Rotates the choice between apps that are equally busy.
}

// target is an app that requests can go to.
type target struct {
	config.App
	transport http.RoundTripper
	ongoing   atomic.Int32 // Queued requests included.

	// Once an app is given another model, the former one serves until that has loaded, and
	// on if it fails to. kept is the names that suit both, or nil if no former one can be running.
	kept atomic.Pointer[[]string]
}

// inherit notes which names the apps had in the table that t replaces.
func (t *table) inherit(previous *table) {
	for _, app := range t.groups[""].apps {
		was := previous.groups[""].named(app.Name)
		if was == nil {
			continue
		}
		app.kept.Store(was.kept.Load())
		if was.Model != app.Model {
			app.kept.Store(new(slices.DeleteFunc(append([]string{"", was.Name, was.Model}, was.Names...), was.isNew)))
		}
	}
}

// isNew reports whether a request by this name must not go to a former model of the app.
func (t *target) isNew(name string) bool {
	kept := t.kept.Load()
	return kept != nil && !slices.Contains(*kept, name)
}

func newTable(apps []config.App, f *fleet.Fleet) *table {
	members := map[string][]*target{"": nil}
	for _, app := range apps {
		t := &target{App: app, transport: f.Transport(app.Name)}
		if len(t.Names) == 0 {
			t.Names = []string{t.Model}
		}
		members[""] = append(members[""], t)
		if app.Prefix != "" {
			members[app.Prefix] = append(members[app.Prefix], t)
		}
	}
	t := &table{groups: map[string]*group{}}
	for prefix, apps := range members {
		t.groups[prefix] = newGroup(apps)
		if guests := slices.DeleteFunc(slices.Clone(apps), func(app *target) bool { return !app.isGuest() }); len(guests) > 0 {
			t.groups[prefix].guests = newGroup(guests)
		}
	}
	return t
}

// newGroup gives each name its apps. Apps that serve under one name share it, but
// an app's own name beats that, and a model's folder or id comes last.
func newGroup(apps []*target) *group {
	g := &group{apps: apps, byName: map[string][]*target{}}
	for _, app := range apps {
		g.byName[app.Model] = append(g.byName[app.Model], app)
	}
	served := map[string][]*target{}
	for _, app := range apps {
		for _, name := range app.Names {
			served[name] = append(served[name], app)
			g.byName[name] = served[name]
		}
	}
	for _, app := range apps {
		if !slices.Contains(app.Names, app.Name) {
			g.byName[app.Name] = []*target{app}
		}
		for _, name := range append(slices.Clip(app.Names), app.Name) {
			if !slices.Contains(g.names, name) {
				g.names = append(g.names, name)
			}
		}
	}

	// A request need not name a model if only one could be meant: the group's
	// only one or, at the root, the only one that has no prefix of its own.
	unprefixed := slices.DeleteFunc(slices.Clone(apps), func(app *target) bool { return app.Prefix != "" })
	for _, candidates := range [][]*target{apps, unprefixed} {
		if len(candidates) > 0 && !slices.ContainsFunc(candidates, func(app *target) bool { return app.Model != candidates[0].Model }) {
			g.byName[""] = candidates
		}
	}
	return g
}

// find gives the apps that serve a model, at least one.
func (g *group) find(model string) ([]*target, error) {
	if apps := g.byName[model]; apps != nil {
		return apps, nil
	}
	choices := "none is being served"
	if len(g.names) > 0 {
		choices = "choose one of " + strings.Join(g.names, ", ")
	}
	if model == "" {
		return nil, openai.Invalid("model", "the request names no model: %s", choices)
	}
	return nil, openai.Errorf(http.StatusNotFound, "The model `%.200s` does not exist: %s", model, choices).About("model")
}

// pick chooses the app with the fewest requests for each running replica. If
// none is running it takes the first, so that a burst of requests loads only one.
func (g *group) pick(apps []*target, replicas func(app string) int) *target {
	if len(apps) == 1 {
		return apps[0]
	}
	best, least := apps[0], math.Inf(1)
	start := int(g.turn.Add(1) % uint32(len(apps)))
	for i := range apps {
		app := apps[(start+i)%len(apps)]
		if n := replicas(app.Name); n > 0 {
			if load := float64(app.ongoing.Load()) / float64(n); load < least {
				best, least = app, load
			}
		}
	}
	return best
}

// named gives the app of this name, or nil.
func (g *group) named(name string) *target {
	if i := slices.IndexFunc(g.apps, func(app *target) bool { return app.Name == name }); i >= 0 {
		return g.apps[i]
	}
	return nil
}

package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/gateway/config"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/stall"
)

// removalGrace is how long the requests on a deleted app have to finish.
const removalGrace = time.Minute

// Size is the body of a resize. Either field may be left out.
type Size struct {
	Ranks    *int `json:"tensor_parallel_size,omitempty"`
	Replicas *int `json:"num_replicas,omitempty"`
}

// Change is the reply to a request that changed an app: the app as it now is.
type Change struct {
	fleet.AppStatus
	Notes []string `json:"notes,omitempty"` // Settings that have no effect.
}

// admin is the routes under /admin/. A name may have slashes, as a Hub id does, escaped or not.
func (g *Gateway) admin() http.Handler {
	mux := http.NewServeMux()
	handle := func(pattern string, answer func(*http.Request, []byte) (any, error)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			var reply any
			peer := newPeer(w)
			body, err := peer.readBody(r)
			if err == nil {
				reply, err = answer(r, body)
			}
			if err != nil {
				g.refuse(w, r, err)
				return
			}
			if r.Method != http.MethodGet {
				g.config.Log.Info("admin request", "method", r.Method, "path", r.URL.Path, "client", r.RemoteAddr)
			}
			w.Header().Set("Cache-Control", "no-store")
			openai.WriteJSON(peer, http.StatusOK, reply)
		})
	}
	handle("GET /admin/status", func(*http.Request, []byte) (any, error) { return g.status(), nil })
	handle("GET /admin/stats", func(r *http.Request, _ []byte) (any, error) { return g.stats(r.Context()), nil })
	handle("POST /admin/load", g.loadModel)
	handle("PUT /admin/apps/{name...}", g.putApp)
	handle("DELETE /admin/apps/{name...}", g.deleteApp)
	handle("POST /admin/apps/{action...}", g.act)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if g.allowAdmin(w, r) {
			mux.ServeHTTP(w, r)
		}
	})
}

// status is the fleet's, with each app's adapters.
func (g *Gateway) status() fleet.Status {
	status := g.config.Fleet.Status()
	for i := range status.Apps {
		app := &status.Apps[i]
		for _, adapter := range g.config.Fleet.Adapters(app.Name) {
			app.Adapters = append(app.Adapters, adapter.Name)
		}
	}
	return status
}

func (g *Gateway) putApp(r *http.Request, body []byte) (any, error) {
	name := r.PathValue("name")
	if name == "" {
		return nil, noRoute(r)
	}
	app, notes, err := config.ParseApp(name, body, g.config.Base)
	if err != nil {
		return nil, openai.Invalid("", "%v", err)
	}
	if err := g.Put(r.Context(), app); err != nil {
		return nil, refusal(err, http.StatusBadRequest)
	}
	return g.changed(name, notes), nil
}

func (g *Gateway) deleteApp(r *http.Request, _ []byte) (any, error) {
	name, err := g.appName(r, r.PathValue("name"))
	if err != nil {
		return nil, err
	}
	// Its requests get their time even if this caller doesn't wait.
	ctx, cancel := stall.WithTimeout(context.WithoutCancel(r.Context()), removalGrace)
	defer cancel()
	return map[string]string{"removed": name}, g.Remove(ctx, name)
}

// act loads, unloads, reloads or resizes an app.
func (g *Gateway) act(r *http.Request, body []byte) (any, error) {
	name, action := path.Split(r.PathValue("action"))
	name, err := g.appName(r, strings.TrimSuffix(name, "/"))
	if err != nil {
		return nil, err
	}
	switch action {
	case "load":
		err = g.config.Fleet.LoadLatest(r.Context(), name)
	case "reload":
		err = g.config.Fleet.Reload(r.Context(), name)
	case "unload":
		err = g.config.Fleet.Unload(r.Context(), name)
	case "resize":
		var ranks, replicas int
		if ranks, replicas, err = parseSize(body); err == nil {
			err = g.config.Fleet.Resize(r.Context(), name, ranks, replicas)
		}
	default:
		err = noRoute(r)
	}
	if err != nil {
		return nil, refusal(err, http.StatusConflict)
	}
	return g.changed(name, nil), nil
}

// appName checks that there is an app of this name, and lists the others if not.
func (g *Gateway) appName(r *http.Request, name string) (string, error) {
	t, err := g.table(r.Context())
	if err != nil {
		return "", err
	}
	if t.groups[""].named(name) != nil {
		return name, nil
	}
	if holders := g.holders(t.groups[""], name); holders != nil {
		return "", openai.Errorf(http.StatusNotFound, "%.200q is no app, but an adapter of %s: name that, or use %s or %s",
			name, namesOf(holders), openai.LoadAdapterRoute, openai.UnloadAdapterRoute)
	}
	return "", openai.Errorf(http.StatusNotFound, "there is no app named %.200q: the apps are [%s]", name, namesOf(t.groups[""].apps))
}

// parseSize gives 0 for a count that is to stay as it is.
func parseSize(body []byte) (ranks, replicas int, err error) {
	var size Size
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	valid := decoder.Decode(&size) == nil && size != Size{}
	count := func(n *int) int {
		if n == nil {
			return 0
		}
		valid = valid && *n > 0
		return *n
	}
	if ranks, replicas = count(size.Ranks), count(size.Replicas); !valid {
		return 0, 0, openai.Invalid("", `a resize takes {"tensor_parallel_size": N, "num_replicas": N}, either or both, each 1 or more`)
	}
	return ranks, replicas, nil
}

// refusal gives the fleet's refusal of a change its status: 409 for want of room, or else usual.
func refusal(err error, usual int) error {
	_, known := errors.AsType[*openai.Error](err)
	_, busy := errors.AsType[*plan.BusyError](err)
	switch {
	case known, errors.Is(err, fleet.ErrClosed), errors.Is(err, fleet.ErrNoApp):
		return err
	case errors.Is(err, fleet.ErrInvalid):
		return openai.Invalid("", "%v", err)
	case busy:
		return openai.Errorf(http.StatusConflict, "%v", err)
	}
	return openai.Errorf(usual, "%v", err)
}

func (g *Gateway) changed(name string, notes []string) Change {
	change := Change{Notes: notes}
	for _, app := range g.config.Fleet.Status().Apps {
		if app.Name == name {
			change.AppStatus = app
		}
	}
	return change
}

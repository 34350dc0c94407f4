package gateway

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/gateway/config"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
)

// findModel is find for a name that may also be a LoRA adapter's. A model's own names come first.
func (g *Gateway) findModel(apps *group, name string) (_ []*target, isAdapter bool, _ error) {
	if serving := apps.byName[name]; serving != nil {
		return serving, false, nil
	}
	holders := g.holders(apps, name)
	switch {
	case holders == nil:
		_, err := apps.find(name)
		if slices.ContainsFunc(apps.apps, g.takesAdapters) {
			err = fmt.Errorf("%w, or an adapter that /v1/models lists", err)
		}
		return nil, false, err
	case slices.ContainsFunc(holders, func(app *target) bool { return app.Model != holders[0].Model }):
		return nil, false, openai.Invalid("model", "the apps %s each have an adapter named %s: send the request under the route_prefix of one", namesOf(holders), name)
	}
	return holders, true, nil
}

func (g *Gateway) takesAdapters(app *target) bool { return g.config.Fleet.TakesAdapters(app.Name) }

// holders lists the apps that have an adapter of this name.
func (g *Gateway) holders(apps *group, name string) (holders []*target) {
	for _, app := range apps.apps {
		if _, ok := g.config.Fleet.FindAdapter(app.Name, name); ok {
			holders = append(holders, app)
		}
	}
	return holders
}

func namesOf(apps []*target) string {
	var names []string
	for _, app := range apps {
		names = append(names, app.Name)
	}
	return strings.Join(names, ", ")
}

// checkAdapterNames refuses an adapter that no request could reach, because a model has its name.
func checkAdapterNames(apps []config.App) error {
	owners := map[string]string{}
	for _, app := range apps {
		for _, name := range append([]string{app.Name, app.Model}, app.Names...) {
			owners[name] = app.Name
		}
	}
	for _, app := range apps {
		for _, module := range app.Options.LoRAModules {
			if owner, taken := owners[module.Name]; taken && app.Options.Guest == nil {
				return nameTaken(module.Name, owner)
			}
		}
	}
	return nil
}

func nameTaken(adapter, app string) error {
	return openai.Invalid("lora_name", "%s is a name of the app %s: give the adapter another", adapter, app)
}

// changeAdapters answers vLLM's routes that load and unload an adapter. They name paths on this
// machine, so they are guarded as the admin routes are. A guest answers its own, as it does any other.
func (g *Gateway) changeAdapters(w http.ResponseWriter, r *http.Request, t *table, apps *group, route string) error {
	bases := slices.DeleteFunc(slices.Clone(apps.apps), func(app *target) bool { return !g.takesAdapters(app) })
	noLoRA := openai.Invalid("model", "no model here takes adapters: load one with %s", fault.Option("enable_lora"))
	if len(bases) == 0 && apps.guests != nil {
		return g.offerToGuests(w, r, t, noLoRA)
	}
	peer := newPeer(w)
	body, err := peer.readBody(r)
	if err != nil {
		return err
	}
	var request openai.AdapterRequest
	malformed := openai.Unmarshal(body, &request)
	request.Model = cmp.Or(r.URL.Query().Get("model"), request.Model)
	if route == openai.UnloadAdapterRoute {
		bases = g.holders(apps, request.Name)
	}
	if apps.guests != nil && (slices.ContainsFunc(apps.byName[request.Model], (*target).isGuest) && request.Model != "" || len(bases) == 0) {
		r.Body = io.NopCloser(bytes.NewReader(body))
		return g.offerToGuests(w, r, t, noLoRA)
	}

	if !g.allowAdmin(w, r) {
		return nil
	}
	if err := cmp.Or(needMethod(w, r, http.MethodPost), malformed); err != nil {
		return err
	}
	var done string
	switch {
	case route == openai.UnloadAdapterRoute:
		done, err = "removed", g.unloadAdapter(apps, bases, request)
	case len(bases) == 0:
		err = noLoRA
	default:
		done, err = "added", g.loadAdapter(r, t, apps, bases, request)
	}
	if err != nil {
		return err
	}
	g.config.Log.Info("admin request", "method", r.Method, "path", r.URL.Path, "client", r.RemoteAddr, "adapter", request.Name)
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = fmt.Fprintf(peer, "Success: LoRA adapter '%s' %s successfully.", request.Name, done) // Clients look for vLLM's words.
	return nil
}

// baseFor chooses the one app of these that a request means.
func baseFor(apps *group, candidates []*target, model string) (*target, error) {
	if model != "" {
		named, err := apps.find(model)
		if err != nil {
			return nil, err
		}
		if app := apps.named(model); app != nil {
			return app, nil
		}
		candidates = named
	}
	if len(candidates) > 1 {
		return nil, openai.Invalid("model", "the request could be for any of the apps %s: name one in model, or use its route_prefix", namesOf(candidates))
	}
	return candidates[0], nil
}

func (g *Gateway) loadAdapter(r *http.Request, t *table, apps *group, bases []*target, request openai.AdapterRequest) error {
	if request.Name == "" || request.Path == "" {
		return openai.Invalid("", "the request needs lora_name and lora_path")
	}
	module := options.LoRAModule{Name: request.Name, Path: request.Path}
	if err := module.Validate(); err != nil {
		return openai.Invalid("", "%v", err)
	}
	if owners := t.groups[""].byName[module.Name]; owners != nil {
		return nameTaken(module.Name, owners[0].Name)
	}
	if holders := g.holders(apps, module.Name); holders != nil {
		bases = holders // The request can only be meant to replace that adapter.
	}
	base, err := baseFor(apps, bases, request.Model)
	if err != nil {
		return err
	}
	return g.config.Fleet.LoadAdapter(r.Context(), base.Name, module, request.InPlace)
}

func (g *Gateway) unloadAdapter(apps *group, holders []*target, request openai.AdapterRequest) error {
	switch {
	case request.Name == "":
		return openai.Invalid("lora_name", "the request needs lora_name")
	case holders == nil:
		return openai.Errorf(http.StatusNotFound, "there is no adapter named %.200s", request.Name).About("lora_name")
	}
	base, err := baseFor(apps, holders, request.Model)
	if err != nil {
		return err
	}
	return g.config.Fleet.UnloadAdapter(base.Name, request.Name)
}

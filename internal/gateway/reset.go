package gateway

import (
	"errors"
	"net/http"

	"github.com/hotseat/hotseat/internal/openai"
)

// resetPrefixCache answers vLLM's route for all the apps under a prefix. It
// slows everyone's next requests, so it is guarded as the admin routes are.
func (g *Gateway) resetPrefixCache(w http.ResponseWriter, r *http.Request, prefix string) {
	if !g.allowAdmin(w, r) {
		return
	}
	reply, err := g.resetApps(w, r, prefix)
	if err != nil {
		g.refuse(w, r, err)
		return
	}
	g.config.Log.Info("admin request", "method", r.Method, "path", r.URL.Path, "client", r.RemoteAddr)
	openai.WriteJSON(w, http.StatusOK, reply)
}

// resetApps goes on past an app that fails, so that one guest without the route spoils it for no other.
func (g *Gateway) resetApps(w http.ResponseWriter, r *http.Request, prefix string) (openai.Reset, error) {
	t, err := g.table(r.Context())
	if err != nil {
		return openai.Reset{}, err
	}
	if t.groups[prefix] == nil {
		return openai.Reset{}, noRoute(r)
	}
	if err := needMethod(w, r, http.MethodPost); err != nil {
		return openai.Reset{}, err
	}
	reply := openai.Reset{Success: true}
	var failures []error
	for _, app := range t.groups[prefix].apps {
		done, err := g.config.Fleet.ResetPrefixCache(r.Context(), app.Name, r.URL.Query())
		reply.Success, failures = reply.Success && done, append(failures, err)
	}
	if err := errors.Join(failures...); err != nil {
		return openai.Reset{}, openai.Errorf(http.StatusBadGateway, "%v", err)
	}
	return reply, nil
}

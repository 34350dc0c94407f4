package gateway

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/progress"
)

// unready is the body of a failed health check.
type unready struct {
	Reason string       `json:"reason"`
	Apps   []unreadyApp `json:"apps"`
}

type unreadyApp struct {
	Name     string          `json:"name"`
	State    fleet.State     `json:"state"`
	Reason   string          `json:"reason"`
	Progress *progress.Event `json:"progress,omitempty"`
}

// health is an empty 200 once every pinned app under the prefix is ready. An app
// that loads on demand counts only under its own prefix, and only if it has
// failed. A check loads nothing, and keeps nothing loaded.
func (g *Gateway) health(w http.ResponseWriter, prefix string) {
	reply := unready{Reason: "reading the models' configs", Apps: []unreadyApp{}}
	if t := g.routes.Load(); t != nil {
		group := t.groups[prefix]
		if group == nil {
			openai.WriteError(w, openai.Errorf(http.StatusNotFound, "no app is at %.200s", prefix))
			return
		}
		var reasons []string
		for _, app := range g.config.Fleet.Status().Apps {
			counts := app.MinReplicas > 0 || prefix != "" && app.State == fleet.Failed
			if counts && app.State != fleet.Ready && app.State != fleet.Parked && group.named(app.Name) != nil {
				reply.Apps = append(reply.Apps, unreadyApp{app.Name, app.State, app.Reason, app.Progress})
				reasons = append(reasons, describe(app))
			}
		}
		if len(reasons) == 0 {
			return
		}
		reply.Reason = strings.Join(reasons, "; ")
	}
	w.Header().Set("Retry-After", retryAfter)
	openai.WriteJSON(w, http.StatusServiceUnavailable, reply)
}

// describe says what an app that isn't ready is doing.
func describe(app fleet.AppStatus) string {
	if p := app.Progress; p != nil && p.Total > 0 && app.State == fleet.Loading {
		return fmt.Sprintf("%s: %s, %s of %s", app.Name, p.Stage, bytesize.Format(p.Done), bytesize.Format(p.Total))
	}
	return strings.TrimSuffix(fmt.Sprintf("%s: %s, %s", app.Name, app.State, app.Reason), ", ")
}

package gateway

import (
	"context"
	"errors"
	"net/http"

	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/openai"
)

// statusHungUp is what the log shows for a client that left, as nginx does.
const statusHungUp = 499

func needMethod(w http.ResponseWriter, r *http.Request, method string) error {
	if r.Method == method {
		return nil
	}
	w.Header().Set("Allow", method)
	return openai.Errorf(http.StatusMethodNotAllowed, "%.200s takes %s, not %s", r.URL.Path, method, r.Method)
}

// failure gives an error its status. What has none of its own, such as a failed
// load or a replica's death, is a 503, since the fleet will try again.
func failure(err error) *openai.Error {
	if _, known := errors.AsType[*openai.Error](err); known {
		return openai.AsError(err)
	}
	status := http.StatusServiceUnavailable
	switch {
	case errors.Is(err, fleet.ErrNoApp):
		status = http.StatusNotFound
	case errors.Is(err, context.Canceled):
		status = statusHungUp
	}
	return openai.Errorf(status, "%v", err)
}

// refuse answers a request that reached no app.
func (g *Gateway) refuse(w http.ResponseWriter, r *http.Request, err error) {
	_, route := splitRoute(r.URL.Path)
	f := failure(err)
	g.logRefusal(w, r, f)
	newPeer(w).fail(route, f)
}

package gateway

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/openai"
)

// This file passes on the requests that the gateway has no route for, since a guest engine may have one. They
// keep their method, query, headers and body, and wait in the app's queue like any other.

var (
	// ownSegments begin the paths that never go to a guest, under any prefix. The last are what a
	// browser or a crawler asks for unbidden, which must not cost a model its devices.
	ownSegments = []string{"", "admin", "metrics", "ui", "favicon.ico", "robots.txt", ".well-known"}

	// hopHeaders describe one connection, and not the message.
	hopHeaders = []string{"Connection", "Keep-Alive", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade", "Expect"}

	// privateHeaders are a client's credentials, which are the gateway's to check, and its choice of compression, which would hide a stream's lines.
	privateHeaders = []string{"Authorization", "Proxy-Authorization", "X-Api-Key", "Cookie", "Accept-Encoding"}
)

// offerToGuests has a guest answer a request. If none is meant, it returns the gateway's own refusal.
func (g *Gateway) offerToGuests(w http.ResponseWriter, r *http.Request, t *table, refusal error) error {
	prefix, route := t.cutPrefix(r.URL.Path)
	apps := t.groups[prefix]
	if first, _, _ := strings.Cut(strings.TrimPrefix(route, "/"), "/"); apps.guests == nil || slices.Contains(ownSegments, first) {
		return refusal
	}
	switch {
	case crossOrigin(r) && w.Header().Get("Access-Control-Allow-Origin") == "": // Even a GET may load a guest, or change it.
		return openai.Errorf(http.StatusForbidden, "another site's pages may not use a guest's routes: add their origin to --allowed-origins")
	case strings.EqualFold(r.Header.Get("Upgrade"), "websocket"):
		return openai.Errorf(http.StatusNotImplemented, "a WebSocket can't be passed on to a guest engine")
	}

	peer := newPeer(w)
	body, err := g.hold(r, peer.reader(r))
	if err != nil {
		return err
	}
	defer body.release()
	model := guestModelOf(r, body.data)
	if meant := apps.byName[model]; meant != nil && !slices.ContainsFunc(meant, (*target).isGuest) {
		return refusal
	}
	candidates, err := apps.guests.find(model)
	if err != nil {
		return err
	}
	w.Header().Del("Allow") // It came with the refusal.
	app := apps.guests.pick(candidates, g.replicas)
	g.carryOut(&exchange{peer: peer, request: r, app: app, model: model, route: route, verbatim: true, began: time.Now()}, body)
	return nil
}

func (t *target) isGuest() bool { return t.Options.Guest != nil }

// cutPrefix cuts a path after the longest prefix that an app has, which may be the root.
func (t *table) cutPrefix(urlPath string) (prefix, route string) {
	for known := range t.groups {
		if len(known) > len(prefix) && strings.HasPrefix(urlPath+"/", known+"/") {
			prefix = known
		}
	}
	return prefix, urlPath[len(prefix):]
}

// guestModelOf gives the model that a request names in its query, its form or its JSON, or else "".
func guestModelOf(r *http.Request, body []byte) string {
	if model := r.URL.Query().Get("model"); model != "" {
		return model
	}
	if start, end, ok := openai.FormField(r.Header.Get("Content-Type"), body, "model"); ok {
		return string(body[start:min(end, start+maxName)])
	}
	if !bytes.HasPrefix(trimSpace(body), []byte("{")) {
		return ""
	}
	model, _ := stringField(body, "model") // A model that isn't a string names none.
	return model
}

// prefix is the part of the request's path that comes before its route.
func (x *exchange) prefix() string { return strings.TrimSuffix(x.request.URL.Path, x.route) }

// copyRequest gives a request to a replica the client's query and headers, and its escapes in the path.
func (x *exchange) copyRequest(to *http.Request) {
	from := x.request
	to.URL.RawPath = strings.TrimPrefix(from.URL.EscapedPath(), (&url.URL{Path: x.prefix()}).EscapedPath())
	to.URL.RawQuery = from.URL.RawQuery
	copyHeaders(to.Header, from.Header, func(name string) bool { return slices.Contains(privateHeaders, name) })
}

// copyHeaders copies those of a message's headers that are neither private nor hotseat's own.
func copyHeaders(to, from http.Header, private func(name string) bool) {
	for name, values := range from {
		if !private(name) && !slices.Contains(hopHeaders, name) && name != idHeader && !strings.HasPrefix(name, "Hotseat-") {
			to[name] = values
		}
	}
}

// answerVerbatim passes on a guest's reply as it comes, whatever it holds.
func (x *exchange) answerVerbatim(response *http.Response, root string) error {
	vary := x.Header().Values("Vary")
	copyHeaders(x.Header(), response.Header, func(name string) bool { return strings.HasPrefix(name, "Access-Control-") })
	if vary != nil {
		x.Header()["Vary"] = slices.Concat(vary, response.Header.Values("Vary"))
	}
	if location := response.Header.Get("Location"); path.IsAbs(location) && !strings.HasPrefix(location, "//") {
		x.Header().Set("Location", (&url.URL{Path: root + x.prefix()}).EscapedPath()+location)
	}
	if strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream") && response.StatusCode == http.StatusOK {
		x.Header().Del("Content-Length") // An error may be added to it.
		return x.answer(response)
	}

	x.Header().Set("X-Accel-Buffering", "no")
	x.WriteHeader(response.StatusCode)
	x.status, x.begun = response.StatusCode, true
	for part := make([]byte, 32<<10); ; {
		n, err := response.Body.Read(part)
		if x.failure == nil {
			x.noteReply(response, part[:n])
		}
		if n > 0 {
			if err := x.send(part[:n]); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			x.broken = true
			return err
		}
	}
}

package gateway

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/anthropic"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/openai/responses"
)

// Each allow method reports whether a request may go on, and answers it if not.

// allowKey wants one of the API keys, if there are any: as a bearer token, or in the header that Anthropic's clients use.
func (g *Gateway) allowKey(w http.ResponseWriter, r *http.Request) bool {
	if len(g.config.APIKeys) == 0 {
		return true
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if key := r.Header.Get("X-Api-Key"); g.isKey(token) && strings.EqualFold(scheme, "Bearer") || key != "" && g.isKey(key) {
		return true
	}
	refusal := openai.Errorf(http.StatusUnauthorized, "the request has none of the API keys")
	w.Header().Set("WWW-Authenticate", "Bearer")
	if _, route := splitRoute(r.URL.Path); route == responses.Route || anthropic.IsRoute(route) {
		g.refuse(w, r, refusal)
		return false
	}
	g.logRefusal(w, r, refusal)
	openai.WriteJSON(w, http.StatusUnauthorized, map[string]string{"error": "Unauthorized"}) // vLLM's shape.
	return false
}

// isKey compares hashes, so that the time tells nothing of a key, even its length.
func (g *Gateway) isKey(text string) bool {
	given, matches := sha256.Sum256([]byte(text)), 0
	for _, key := range g.config.APIKeys {
		wanted := sha256.Sum256([]byte(key))
		matches |= subtle.ConstantTimeCompare(given[:], wanted[:])
	}
	return matches == 1
}

// allowOrigin lets in pages of the allowed origins, and answers their preflights.
// Other sites' pages could not read a reply, but they could still keep the models
// busy, so they may only GET.
func (g *Gateway) allowOrigin(w http.ResponseWriter, r *http.Request) bool {
	origin := r.Header.Get("Origin")
	if len(g.config.AllowedOrigins) > 0 {
		w.Header().Set("Vary", "Origin")
	}
	if origin == "" {
		return true
	}
	if !slices.Contains(g.config.AllowedOrigins, origin) && !slices.Contains(g.config.AllowedOrigins, "*") {
		if !g.rebound(r) && (r.Method == http.MethodGet || !crossOrigin(r)) {
			return true
		}
		g.refuse(w, r, openai.Errorf(http.StatusForbidden, "pages from %.200s may not use this server: add that origin to --allowed-origins", origin))
		return false
	}
	w.Header().Set("Access-Control-Allow-Origin", origin)
	if r.Method != http.MethodOptions {
		w.Header().Set("Access-Control-Expose-Headers", "Retry-After, "+idHeader)
		return true
	}
	w.Header().Set("Access-Control-Allow-Methods", "GET, POST, PUT, PATCH, DELETE") // The last three are for guests' routes.
	w.Header().Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	w.Header().Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
	return false
}

// rebound reports whether a page's request reached a server that only its loopback
// address protects, under a name that isn't local. A site that points its own name
// at 127.0.0.1 is same-origin to the browser, and can forge any forwarding header.
func (g *Gateway) rebound(r *http.Request) bool {
	return len(g.config.APIKeys) == 0 && !g.exposed.Load() && isLoopback(r.RemoteAddr) && !isLoopback(r.Host)
}

// allowAdmin wants the API key if there is one, and otherwise a caller on this
// machine. No other site's page is let in, whatever the allowed origins are.
func (g *Gateway) allowAdmin(w http.ResponseWriter, r *http.Request) bool {
	switch {
	case crossOrigin(r):
		g.refuse(w, r, openai.Errorf(http.StatusForbidden, "admin routes refuse requests from another site's pages"))
	case len(g.config.APIKeys) > 0:
		return g.allowKey(w, r)
	case !fromThisMachine(r):
		g.refuse(w, r, openai.Errorf(http.StatusForbidden,
			"without --api-key, admin routes answer only on localhost: call them from the server itself, or set a key"))
	default:
		return true
	}
	return false
}

// crossOrigin reports whether a browser sent the request for another origin's page.
func crossOrigin(r *http.Request) bool {
	unsafe := *r
	unsafe.Method = http.MethodPost // The standard check passes every GET.
	return new(http.CrossOriginProtection).Check(&unsafe) != nil
}

// fromThisMachine reports whether both the peer and the name that it used are
// local. A site can point its own name at 127.0.0.1, and a proxy on this machine
// makes every peer local; the one shows in Host and the other in its headers.
func fromThisMachine(r *http.Request) bool {
	for _, header := range []string{"Forwarded", "X-Forwarded-For", "X-Real-Ip"} {
		if r.Header.Get(header) != "" {
			return false
		}
	}
	return isLoopback(r.RemoteAddr) && isLoopback(r.Host)
}

func isLoopback(hostport string) bool {
	host := (&url.URL{Host: hostport}).Hostname()
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

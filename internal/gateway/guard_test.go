package gateway

import (
	"strings"
	"testing"
)

const (
	elsewhere = "192.0.2.1:50000" // Only ever a field of a request in memory.
	site      = "https://site.example"
)

func TestAPIKeys(t *testing.T) {
	f := newFixture(t, Config{APIKeys: []string{"key-one", "key-two"}})
	f.apply(f.app("a", "/a"))
	for _, request := range []string{
		"POST /v1/completions", "POST /a/generate", "POST /tokenize", "GET /v1/models", "GET /a/v1/models/a",
		"GET /admin/status", "GET /admin/stats", "POST /admin/apps/a/load",
	} {
		for _, wrong := range []string{"", "Bearer ", "Bearer key-on", "key-one", "Basic key-one"} {
			f.expect(f.call(request, "{}", "Authorization", wrong), 401, `{"error":"Unauthorized"}`)
		}
		f.expect(f.call(request, "{}", "Authorization", "bearer key-two", "Peer", elsewhere, "Host", "gpus.example"), 200)
	}
	for _, open := range []string{"/health", "/a/health", "/version", "/metrics", "/ui"} {
		f.expect(f.call("GET "+open, ""), 200)
	}

	reply := f.call("POST /v1/completions", `{"prompt": "private words"}`, "Authorization", "Bearer key-one")
	f.expect(reply, 200, `"a /v1/completions"`) // So the replica saw no key.
	f.expect(f.call("POST /v1/completions", `private words`, "Authorization", "Bearer key-one"), 200)
	f.expect(f.call("POST /v1/completions", `{"model": "private words"}`, "Authorization", "Bearer key-one"), 404)
	log := f.log.String()
	if strings.Contains(log, "key-") || strings.Contains(log, "private") || !strings.Contains(log, "app=a route=/v1/completions status=200") {
		t.Errorf("the log is:\n%s", log)
	}
}

func TestAdminWithoutAKeyIsLocal(t *testing.T) {
	f := newFixture(t, Config{AllowedOrigins: []string{"*"}})
	f.apply(f.app("a", ""))
	for status, cases := range map[int][][]string{
		200: {
			{}, {"Host", "127.0.0.1"}, {"Host", "[::1]:8000", "Peer", "[::1]:50000"},
			{"Origin", "http://localhost:8000"}, {"Sec-Fetch-Site", "same-origin"}, {"Sec-Fetch-Site", "none"},
		},
		403: {
			{"Peer", elsewhere}, {"Host", "site.example:8000"}, {"Host", "localhost.site.example"}, {"X-Forwarded-For", "192.0.2.1"},
			{"Origin", site}, {"Origin", "http://localhost:3000"}, {"Origin", "null"}, {"Sec-Fetch-Site", "same-site"},
		},
	} {
		for _, headers := range cases {
			for _, request := range []string{"GET /admin/status", "POST /admin/apps/a/unload", "POST /reset_prefix_cache"} {
				if w := f.call(request, "", headers...); w.Code != status || w.Header().Get("Access-Control-Allow-Origin") != "" {
					t.Errorf("%s with %q: got %d and %v, want %d", request, headers, w.Code, w.Header(), status)
				}
			}
		}
	}
}

func TestAKeyDoesNotOpenAdminToOtherSites(t *testing.T) {
	f := newFixture(t, Config{APIKeys: []string{"key"}, AllowedOrigins: []string{site}}).apply()
	f.expect(f.call("GET /admin/status", "", "Authorization", "Bearer key", "Origin", site), 403)
}

func TestCORS(t *testing.T) {
	f := newFixture(t, Config{APIKeys: []string{"key"}, AllowedOrigins: []string{site}})
	f.apply(f.app("a", ""))
	for _, c := range []struct {
		request, origin string
		status          int
		allowed         string
	}{
		{"OPTIONS /v1/completions", site, 204, site},
		{"POST /v1/completions", site, 200, site},
		{"POST /v1/completions", "http://localhost:8000", 200, ""},
		{"OPTIONS /v1/completions", "https://other.example", 403, ""},
		{"POST /v1/completions", "https://other.example", 403, ""},
		{"GET /v1/models", "https://other.example", 200, ""},
	} {
		headers := []string{"Origin", c.origin, "Access-Control-Request-Headers", "authorization"}
		if c.status != 204 { // A preflight has no key.
			headers = append(headers, "Authorization", "Bearer key")
		}
		w := f.call(c.request, "{}", headers...)
		if allowed := w.Header().Get("Access-Control-Allow-Origin"); w.Code != c.status || allowed != c.allowed {
			t.Errorf("%+v: got %d and %q", c, w.Code, allowed)
		}
		if c.status == 204 && w.Header().Get("Access-Control-Allow-Headers") != "authorization" {
			t.Errorf("the preflight's headers are %v", w.Header())
		}
	}
}

// The page of a site that has pointed its own name at 127.0.0.1 sends that name as both Host and Origin.
func TestAKeylessLoopbackServerRefusesAForeignPage(t *testing.T) {
	const origin = "http://site.example:8000"
	page := []string{"Host", "site.example:8000", "Origin", origin}
	for name, c := range map[string]struct {
		config  Config
		exposed bool
		headers []string
		status  int
	}{
		"the page":                     {headers: page, status: 403},
		"that says it is same-origin":  {headers: append(page, "Sec-Fetch-Site", "same-origin"), status: 403},
		"that poses as a proxy":        {headers: append(page, "X-Forwarded-For", "192.0.2.1"), status: 403},
		"that is allowed":              {config: Config{AllowedOrigins: []string{origin}}, headers: page, status: 200},
		"with a key":                   {config: Config{APIKeys: []string{"key"}}, headers: append(page, "Authorization", "Bearer key"), status: 200},
		"on a server for the network":  {exposed: true, headers: page, status: 200},
		"the server's own page":        {headers: []string{"Origin", "http://localhost:8000"}, status: 200},
		"another client, with a proxy": {headers: []string{"Host", "site.example", "X-Forwarded-For", "192.0.2.1"}, status: 200},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, c.config)
			f.exposed.Store(c.exposed)
			f.apply(f.app("a", "/a"))
			for _, request := range []string{"POST /v1/chat/completions", "POST /a/generate", "GET /tokenizer_info", "GET /v1/models"} {
				f.expect(f.call(request, "{}", c.headers...), c.status)
			}
		})
	}
}

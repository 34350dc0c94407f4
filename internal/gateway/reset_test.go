package gateway

import (
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/hotseat/hotseat/internal/openai"
)

func TestAResetReachesEveryRunningReplicaUnderItsPrefix(t *testing.T) {
	f := newFixture(t, Config{APIKeys: []string{"key"}})
	key := []string{"Authorization", "Bearer key"}
	var mu sync.Mutex
	var reached []string
	f.answer = func(app string, w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != openai.ResetRoute {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		switch reached = append(reached, app); app {
		case "broken":
			w.WriteHeader(http.StatusNotFound)
		case "guest":
			openai.WriteJSON(w, http.StatusOK, openai.Reset{Success: r.URL.Query().Has("reset_running_requests")})
		}
	}
	two := f.app("two", "/two")
	two.MinReplicas = 2
	f.apply(f.app("broken", ""), two, f.app("guest", "/guest"), f.app("unloaded", ""))
	reset := func(path string, status int, text string, want ...string) {
		t.Helper()
		f.expect(f.call("POST "+path, "", key...), status, text)
		mu.Lock()
		defer mu.Unlock()
		if !slices.Equal(reached, want) {
			t.Errorf("%s reached %q, want %q", path, reached, want)
		}
		reached = nil
	}

	f.expect(f.call("POST /admin/apps/two/load", "", key...), 200)
	f.expect(f.call("POST /reset_prefix_cache", ""), 401)
	f.expect(f.call("GET /reset_prefix_cache", "", key...), 405)
	reset("/reset_prefix_cache", 200, `{"success":true}`, "two", "two")
	reset("/nowhere/reset_prefix_cache", 404, "there is no route")

	f.expect(f.call("POST /admin/apps/guest/load", "", key...), 200)
	reset("/guest/reset_prefix_cache", 200, `{"success":false}`, "guest")
	reset("/guest/reset_prefix_cache?reset_running_requests=true", 200, `{"success":true}`, "guest")

	f.expect(f.call("POST /admin/apps/broken/load", "", key...), 200)
	reset("/reset_prefix_cache", 502, "the prefix cache of broken", "broken", "two", "two", "guest")
}

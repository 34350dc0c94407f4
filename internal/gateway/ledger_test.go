package gateway

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// countRequests makes each replica count its own requests from zero, as a real one does.
func (f *fixture) countRequests() {
	var counts sync.Map // By the replica's server.
	f.answer = func(app string, w http.ResponseWriter, r *http.Request) {
		stored, _ := counts.LoadOrStore(r.Context().Value(http.ServerContextKey), new(atomic.Int64))
		count := stored.(*atomic.Int64)
		if r.URL.Path != "/metrics" {
			count.Add(1)
			return
		}
		n := count.Load()
		fmt.Fprintf(w, `# HELP requests_total As %s words it.
# TYPE requests_total counter
requests_total{engine="0"} %d
# TYPE wait histogram
wait_bucket{le="1"} %[2]d
wait_bucket{le="+Inf"} %[2]d
wait_sum %v
wait_count %[2]d
# TYPE vllm:num_requests_running gauge
vllm:num_requests_running 5
# TYPE start_time gauge
start_time 99
`, app, n, 0.1*float64(n))
	}
}

// series gives the value of each line of /metrics that matches a pattern.
func (f *fixture) series(pattern string) map[string]float64 {
	values := map[string]float64{}
	for _, line := range regexp.MustCompile(`(?m)^(`+pattern+`\S*) (\S+)$`).FindAllStringSubmatch(f.call("GET /metrics", "").Body.String(), -1) {
		values[line[1]], _ = strconv.ParseFloat(line[len(line)-1], 64)
	}
	return values
}

func TestCountsSurviveEveryChangeOfReplicas(t *testing.T) {
	f, random := newFixture(t, Config{}), rand.New(rand.NewPCG(1, 2))
	f.countRequests()
	f.apply(f.app("a", ""), f.app("b", ""))

	// A scraper watches throughout, and no series may fall or vanish.
	var scraper sync.WaitGroup
	var over atomic.Bool
	scraper.Go(func() {
		for before := map[string]float64{}; !over.Load(); {
			now := f.series(`(?:requests_total|wait_)`)
			for name, value := range before {
				if later, ok := now[name]; !ok || later < value {
					t.Errorf("%s was %v, and then %v (present: %t)", name, value, later, ok)
				}
			}
			before = now
		}
	})
	sent := map[string]float64{}
	for range 40 {
		app := []string{"a", "b"}[random.IntN(2)]
		for range 1 + random.IntN(3) {
			f.expect(f.call("POST /v1/completions", `{"model": "`+app+`"}`), 200)
			sent[app]++
		}
		action := []string{"unload", "reload", "resize"}[random.IntN(3)]
		f.expect(f.call("POST /admin/apps/"+app+"/"+action, fmt.Sprintf(`{"num_replicas": %d}`, 1+random.IntN(2))), 200)
	}
	over.Store(true)
	scraper.Wait()

	for app, want := range sent {
		for _, name := range []string{"requests_total", "wait_count", "wait_bucket"} {
			var total float64
			all := f.series(name + `\{app="` + app + `",engine="\d+"(?:,le="1")?\}`)
			for _, value := range all {
				total += value
			}
			if total != want || len(all) > 4 {
				t.Errorf("%s got %v requests, and has %v", app, want, all)
			}
		}
	}
}

func TestOnlyCountsOutliveAReplicaOrItsSilence(t *testing.T) {
	f := newFixture(t, Config{})
	f.countRequests()
	var frozen atomic.Bool
	answer := f.answer
	f.answer = func(app string, w http.ResponseWriter, r *http.Request) {
		if frozen.Load() {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		answer(app, w, r)
	}
	want := func(when string, values map[string]float64) {
		t.Helper()
		got := map[string]float64{}
		for name, value := range f.series(`(?:requests_total|vllm:|start_time)`) {
			got[strings.TrimSuffix(name, `{app="a",engine="0"}`)] = value
		}
		if !maps.Equal(got, values) {
			t.Errorf("%s: got %v, want %v", when, got, values)
		}
	}
	f.apply(f.app("a", "")).expect(f.call("POST /v1/completions", "{}"), 200)
	want("running", map[string]float64{"requests_total": 1, "vllm:num_requests_running": 5, "start_time": 99})
	frozen.Store(true)
	want("silent", map[string]float64{"requests_total": 1})
	f.expect(f.call("POST /admin/apps/a/unload", ""), 200)
	want("unloaded", map[string]float64{"requests_total": 1, "vllm:num_requests_running": 0})
	f.expect(f.call("DELETE /admin/apps/a", ""), 200)
	want("removed", nil)
}

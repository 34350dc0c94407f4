//go:build linux

package scenarios

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/fleet"
)

// shareOneDevice serves three apps that state no share. Their weights fit on the device together, and each one's cache could fill it.
func shareOneDevice(t *testing.T, flags ...string) (*server, []string) {
	apps, config := []string{"a", "b", "c"}, "applications:\n"
	for seed, app := range apps {
		config += fmt.Sprintf("  - {name: %s, args: {model: %q}, deployments: [{name: d, autoscaling_config: {min_replicas: 0}}]}\n",
			app, cmp.Or(*swapModel, smallModel(t, int64(seed))))
	}
	if *swapModel == "" {
		size, context := "@4GiB", "131072" // The three CUDA contexts take most of that.
		if device == "cpu" {
			size, context = "@32MiB", "4096"
		}
		flags = append(flags, "--devices", sliced(1)+size, "--max-model-len", context)
	}
	return newSandbox(t).serve(append(flags, writeFile(t, filepath.Join(t.TempDir(), "apps.yaml"), config))...).ready(), apps
}

func (v *server) cacheBytes(app string) int64 { return v.app(app).Replicas[0].KVCacheBytes }

// awaitTurn waits until an app has all of the cache memory.
func (v *server) awaitTurn(app string) {
	v.t.Helper()
	v.sandbox.eventually("the other apps' parking", func() bool {
		status := v.status()
		return status.Devices[0].Free < status.Devices[0].Usable/5 &&
			!slices.ContainsFunc(status.Apps, func(other fleet.AppStatus) bool { return other.Name != app && other.State == fleet.Ready })
	})
}

// Three apps take turns, and none is loaded twice. Each gives the tokens that it gave before it was
// first parked, and at the end the device has all its memory back. With -swaps.model it is a benchmark.
func TestSwapsOfParkedModels(t *testing.T) {
	before := settledGPUMemory()
	v, apps := shareOneDevice(t)
	var voices [][]int
	for _, app := range apps {
		voices = append(voices, v.answer(app, 32))
		v.awaitTurn(app)
	}

	var waits, replies []time.Duration
	caches := map[string][]int64{}
	for i := range max(*swapCount, len(apps)) {
		app, want, asked := apps[i%3], voices[i%3], time.Now()
		finish := v.stream(app, len(want))
		waits = append(waits, time.Since(asked).Round(100*time.Microsecond))
		if got, err := finish(); err != nil || !slices.Equal(got, want) {
			t.Fatalf("swap %d gave %v, want %v: %v", i+1, got, want, err)
		}
		replies, caches[app] = append(replies, time.Since(asked).Round(time.Millisecond)), append(caches[app], v.cacheBytes(app))
		v.awaitTurn(app)
	}
	slices.Sort(waits)
	slices.Sort(replies)
	t.Logf("%d swaps; from request to first token, the best took %v, the median %v and the worst %v; the median reply of 32 tokens took %v",
		len(waits), waits[0], waits[len(waits)/2], waits[len(waits)-1], replies[len(replies)/2])
	for _, name := range apps {
		t.Logf("as its replies ended, %s had from %s to %s of KV cache", name, bytesize.Format(slices.Min(caches[name])), bytesize.Format(slices.Max(caches[name])))
		if app := v.app(name); app.Loads != 1 || app.Evictions+app.Failures > 0 || app.Parkings == 0 {
			t.Errorf("want one load, some parkings, and no eviction or failure, but the app is %+v", app)
		}
	}

	for _, app := range apps {
		v.expect("POST /admin/apps/"+app+"/unload", "", 200)
	}
	if after := gpuMemory(); after != before {
		t.Errorf("the GPU's used memory began at %q and ended at %q", before, after)
	} else if after != "" {
		t.Logf("the GPU's used memory began and ended at %s", strings.TrimSpace(after))
	}
	v.signal(syscall.SIGTERM)
	v.wait().succeeded()
	v.sandbox.awaitEmpty()
}

func TestAParkedModelIsShownAndLeftAlone(t *testing.T) {
	t.Parallel()
	v, _ := shareOneDevice(t)
	v.answer("a", 1)
	v.answer("b", 1)
	v.awaitTurn("b")

	v.expect("POST /tokenize", `{"model": "a", "prompt": "Hello"}`, 200)
	v.expect("GET /health", "", 200)
	v.expect("GET /v1/models", "", 200)
	v.expect("POST /reset_prefix_cache", "", 200)
	v.expect("GET /metrics", "", 200, `hotseat_kv_cache_bytes{app="a"} 0`, `hotseat_parkings_total{app="a"} 1`, `hotseat_replicas{app="a"} 1`)
	size := bytesize.Format(v.cacheBytes("b"))
	v.admin("status").succeeded("parked", size)
	v.sandbox.run("ps").succeeded("parked", size)
	if a := v.app("a"); a.State != fleet.Parked || !a.Replicas[0].Parked || a.Replicas[0].State != fleet.Ready || a.Parkings != 1 {
		t.Errorf("after requests that need no cache, the parked app is %+v", a)
	}
}

// A stream goes on through the shrinking of its cache, and says what it would have said alone.
func TestBusyModelsShareTheCache(t *testing.T) {
	t.Parallel()
	v, _ := shareOneDevice(t)
	want := v.answer("a", 1000)
	alone, voice := v.cacheBytes("a"), v.answer("b", 4)
	v.awaitTurn("b")

	stop := v.keepBusy("b", 1, func(got []int) {
		if !slices.Equal(got, voice) {
			t.Errorf("b gave %v, want %v", got, voice)
		}
	})
	v.sandbox.eventually("equal parts", func() bool {
		if got := v.answer("a", len(want)); !slices.Equal(got, want) {
			t.Fatal("a's reply has changed")
		}
		return min(v.cacheBytes("a"), v.cacheBytes("b")) > alone/3
	})
	stop()
	var booked int64
	for _, b := range v.sandbox.ps() {
		booked += b.Devices[0].Bytes
	}
	if status := v.status(); booked > status.Devices[0].Usable || v.app("a").Loads+v.app("b").Loads != 2 {
		t.Errorf("%d bytes are booked, and the status is %+v", booked, status)
	}
}

func TestAReplicaThatWontGiveUpItsCacheIsEnded(t *testing.T) {
	t.Parallel()
	v, _ := shareOneDevice(t, "--step-timeout", "2s")
	want := v.answer("a", 4)
	frozen := v.signalReplica("a", syscall.SIGSTOP)
	v.answer("b", 1)
	if a := v.app("a"); v.sandbox.owns(frozen) || a.Failures != 1 || !strings.Contains(a.Reason, "step_timeout") {
		t.Errorf("once another model has its memory, the frozen app is %+v", a)
	}
	if got := v.answer("a", 4); !slices.Equal(got, want) {
		t.Errorf("loaded again, a gave %v, want %v", got, want)
	}
}

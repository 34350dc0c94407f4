//go:build linux

package scenarios

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/nvidia/nvidiatest"
	"github.com/hotseat/hotseat/internal/plan"
)

// serveInTurns serves so many apps of one model on demand, named from "a" on. A share of 0 states none.
func (s *sandbox) serveInTurns(model string, apps int, share float64, args ...string) *server {
	text, stated := "applications:\n", ""
	if share > 0 {
		stated = fmt.Sprint(", gpu_memory_utilization: ", share)
	}
	for i := range apps {
		text += fmt.Sprintf("  - {name: %c, args: {model: %q%s}, deployments: [{name: d, autoscaling_config: {min_replicas: 0}}]}\n", 'a'+i, model, stated)
	}
	config := writeFile(s.t, filepath.Join(s.t.TempDir(), "apps.yaml"), text)
	return s.serve(append([]string{config, "--min-stay", "0"}, args...)...).ready()
}

// sparePID gives the process of the spare that the status shows, or 0.
func (v *server) sparePID() int {
	for _, d := range v.status().Devices {
		if i := slices.IndexFunc(d.Holders, func(h fleet.HolderStatus) bool { return h.App == plan.SpareApp }); i >= 0 {
			return d.Holders[i].PID
		}
	}
	return 0
}

// awaitSpare waits for a spare other than the former one.
func (v *server) awaitSpare(former int) (pid int) {
	v.t.Helper()
	v.sandbox.eventually("a new spare", func() bool {
		pid = v.sparePID()
		return pid != 0 && pid != former
	})
	return pid
}

func TestSpare(t *testing.T) {
	t.Parallel()
	const devices = "cpu/1@256MiB"
	s, model := newSandbox(t), hftest.Write(t, hftest.Model{})
	v := s.serveInTurns(model, 2, 0.75, "--devices", devices)
	want := v.answer("a", 4)
	swap := func(app string, process int) {
		t.Helper()
		if got := v.answer(app, len(want)); !slices.Equal(got, want) {
			t.Errorf("%s gave %v, want %v", app, got, want)
		}
		if got := v.app(app); process != 0 && got.Replicas[0].PID != process || got.Failures > 0 {
			t.Errorf("%s is %+v, want it in process %d with no failure", app, got, process)
		}
	}

	time.Sleep(300 * time.Millisecond)
	if held := s.ps(); len(held) != 1 {
		t.Errorf("a lone model needs no spare, but the bookings are %+v", held)
	}
	swap("b", 0)
	spare := v.awaitSpare(0)
	s.run("ps").succeeded(plan.SpareApp, fmt.Sprint(spare))
	v.admin("status").succeeded(plan.SpareApp)
	swap("a", spare)

	spare = v.awaitSpare(spare)
	_ = syscall.Kill(spare, syscall.SIGKILL)
	spare = v.awaitSpare(spare)
	swap("b", spare)

	// Another program needs all that b leaves.
	spare = v.awaitSpare(spare)
	s.run("run", model, "Hello", "--max-tokens", "1", "--devices", devices, "--gpu-memory-utilization", "0.25").succeeded()
	if s.owns(spare) {
		t.Error("the spare outlived a booking that needed its bytes")
	}

	v.awaitSpare(spare)
	v.expect("POST /admin/apps/b/unload", "", 200)
	if held := s.ps(); len(held) > 0 || v.hasChildren() {
		t.Errorf("once the last model is unloaded, the bookings are %+v and the processes %v", held, s.processes())
	}

	swap("b", 0)
	v.awaitSpare(0)
	v.signal(syscall.SIGKILL)
	s.awaitEmpty()
}

// A start from a spare makes no cuBLAS handle, pins no staging memory and loads no kernel.
func TestSpareOnCards(t *testing.T) {
	t.Parallel()
	counts := []int{1}
	if os.Getenv("HOTSEAT_TEST_FULL") == "1" {
		counts = append(counts, 2)
	}
	for _, cards := range counts {
		t.Run(fmt.Sprint(cards), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, nvidiatest.Config{Cards: cards})
			v := r.serveInTurns(r.modelArgs()[0], 2, 0.6, "-tp", fmt.Sprint(cards), "--kv-cache-memory-bytes", "256MiB")
			v.answer("a", 2)
			r.Readied()
			v.answer("b", 2)
			evicted := v.app("b").Replicas[0].PID
			cold := r.Readied()[evicted]

			spare := v.awaitSpare(0)
			var ahead []string
			r.eventually("the spare's kernels", func() bool {
				ahead = append(ahead, r.Readied()[spare]...)
				return count(ahead, "module") >= count(cold, "module") && count(ahead, "cuBLAS") == cards
			})
			if count(ahead, "stages") == 0 {
				t.Errorf("the spare pinned no staging memory: %q", ahead)
			}
			v.answer("a", 2)
			if late, pid := r.Readied()[spare], v.app("a").Replicas[0].PID; pid != spare || len(late) > 0 {
				t.Errorf("a runs in process %d, and the spare %d had yet to make %q", pid, spare, late)
			}
			if freed := r.Freed()[evicted]; (freed >= 256<<20) != (cards == 1) {
				t.Errorf("the evicted replica freed %d bytes; it should free its cache before it exits on one card, and only there", freed)
			}
		})
	}
}

func count(all []string, one string) int {
	return len(slices.DeleteFunc(slices.Clone(all), func(s string) bool { return s != one }))
}

var (
	loadCount = flag.Int("loads", 0, "how many loads TestLoadsInTurn times; it is skipped without this")
	loadModel = flag.String("loads.model", "", "the model's `folder`; the default is a tiny one")
	loadApps  = flag.Int("loads.apps", 5, "how many apps take turns, which must be more than fit")
	loadShare = flag.Float64("loads.share", 0, "the gpu_memory_utilization of each app; 0 states none")
	loadPause = flag.Duration("loads.pause", time.Second, "the time between a reply and the next request")
)

// TestLoadsInTurn is a benchmark of requests for a model that must be loaded, and evicts another.
func TestLoadsInTurn(t *testing.T) {
	if *loadCount == 0 {
		t.Skip("give -loads a number")
	}
	before, s := settledGPUMemory(), newSandbox(t)
	v := s.serveInTurns(cmp.Or(*loadModel, hftest.Write(t, hftest.Model{})), *loadApps, *loadShare, "--log-format", "json")
	name := func(turn int) string { return string(rune('a' + turn%*loadApps)) }
	want := v.answer(name(0), 4)
	for turn := 1; turn < *loadApps; turn++ {
		v.answer(name(turn), len(want))
	}

	var total, room, load, token []time.Duration
	warm := 0
	for turn := range *loadCount {
		time.Sleep(*loadPause)
		app, spare := name(turn), s.spareBooking()
		seen, asked := len(v.stderr.String()), time.Now()
		finish := v.stream(app, len(want))
		answered := time.Now()
		if got, err := finish(); err != nil || !slices.Equal(got, want) {
			t.Fatalf("load %d gave %v, want %v: %v", turn+1, got, want, err)
		}
		ready := v.readyLine(seen)
		if ready.PID == spare {
			warm++
		}
		total, room = append(total, answered.Sub(asked)), append(room, ready.Time.Sub(asked)-ready.Took)
		load, token = append(load, ready.Took), append(token, answered.Sub(ready.Time))
	}
	t.Logf("%d loads, %d of them in a spare; the best, the median and the worst took", *loadCount, warm)
	for _, part := range []struct {
		name  string
		times []time.Duration
	}{{"request to first token", total}, {"  making room", room}, {"  loading", load}, {"  first token", token}} {
		slices.Sort(part.times)
		t.Logf("%-22s %.3f  %.3f  %.3f s", part.name, part.times[0].Seconds(), part.times[len(part.times)/2].Seconds(), part.times[len(part.times)-1].Seconds())
	}

	for turn := range *loadApps {
		v.expect("POST /admin/apps/"+name(turn)+"/unload", "", 200)
	}
	if after := gpuMemory(); after != before {
		t.Errorf("the GPU's used memory began at %q and ended at %q", before, after)
	} else if after != "" {
		t.Logf("the GPU's used memory began and ended at %s", strings.TrimSpace(after))
	}
}

// spareBooking gives the process of the spare that ps shows, or 0. Unlike a call for the status, it starts no survey.
func (s *sandbox) spareBooking() int {
	held := s.ps()
	if i := slices.IndexFunc(held, func(b booking) bool { return b.App == plan.SpareApp }); i >= 0 {
		return held[i].PID
	}
	return 0
}

// readyLine waits for the first line of a JSON log, past the bytes that have been seen, which says that a replica is ready.
func (v *server) readyLine(seen int) (line struct {
	Msg  string
	Time time.Time
	Took time.Duration
	PID  int
}) {
	v.sandbox.eventually("a load, which each request needs unless all the apps fit", func() bool {
		for text := range strings.Lines(v.stderr.String()[seen:]) {
			if json.Unmarshal([]byte(text), &line) == nil && line.Msg == "ready" {
				return true
			}
		}
		return false
	})
	return line
}

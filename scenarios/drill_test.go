//go:build linux

package scenarios

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/fleet"
)

var (
	drillLength = flag.Duration("drill", 0, "how long TestDrill runs; it is skipped without this")
	drillSeed   = flag.Uint64("drill.seed", 1, "the seed of TestDrill's requests and faults")
)

const (
	// drillDeadline is how long any request or command has. It spans several
	// silences and the longest back-off, since faults may follow one another.
	drillDeadline = time.Minute
	// silence is the drill's step_timeout and load_stall_timeout.
	silence = 5 * time.Second
	// longestFreeze is the longest that every process is stopped at once.
	longestFreeze = silence + 2*time.Second
	// memorySlack is how far the server's memory may rise. The collector alone moves it by a few MiB.
	memorySlack = 8 << 20

	clockFormat = "15:04:05.000"
)

// The apps share 4 devices. All but the last two are always there: one comes and
// goes with the config file, and the other by the admin API. Each takes all or
// most of its devices, except the two that park, which state no share.
var (
	residents = []string{"pinned", "scaled", "narrow", "wide", "parks", "parks-too"}
	drillApps = append(slices.Clip(residents), "listed", "visitor")
)

// drill is a server under load and under every fault at once. Each client and
// each fault is a goroutine that repeats one act, with a random source of its
// own. So a seed fixes what each does, but not how they interleave.
type drill struct {
	*server
	config string
	models map[string]*drillModel // By app. The map never changes.

	pipe        *logPipe
	watchingLog sync.Mutex   // Held by a fault that waits for a line, or that makes the server drop some.
	thawed      atomic.Int64 // When every process was last woken, in Unix nanoseconds.
	samples     sync.Map     // When each unseeded sample was asked for.

	ctx    context.Context // Done when it is time to stop. Acts under way then finish.
	stop   context.CancelFunc
	actors sync.WaitGroup
	cast   uint64 // How many actors there are.

	mu        sync.Mutex
	signalled map[blow]time.Time
	tally     map[string]int
	longest   time.Duration // Of all requests.
	memory    []int64       // The server's, about once a second.
}

func TestDrill(t *testing.T) {
	if *drillLength == 0 {
		t.Skip("give -drill a duration, or run make drill")
	}
	s, temporary := newSandbox(t), t.TempDir()
	s.env = append(s.env, "TMPDIR="+temporary)
	d := newDrill(s)
	startAdapters := d.prepareAdapters()
	descriptors := d.settle(-1)

	d.ctx, d.stop = context.WithTimeout(t.Context(), *drillLength)
	defer d.stop()
	for _, app := range drillApps {
		for range 2 {
			d.repeat("", time.Second, func(r *rand.Rand) error { return d.ask(r, app) })
		}
	}
	for range 2 {
		d.repeat("", time.Second/2, d.sample)
	}
	d.repeat("", time.Second, d.watch)
	for _, fault := range d.faults() {
		d.repeat(fault.name, fault.every, fault.cause)
	}
	startAdapters()
	d.actors.Wait()
	defer d.report()
	if t.Failed() {
		return
	}

	d.awaitCalm()
	for _, app := range residents {
		d.checkBrokenReload(app)
	}
	d.settle(descriptors)
	for _, app := range d.status().Apps {
		d.tally["parkings"] += app.Parkings
	}
	t.Logf("at rest, the server had %d descriptors before and after", descriptors)
	d.checkMemory()
	d.signal(syscall.SIGTERM)
	if log := d.wait().succeeded().stderr; strings.Contains(log, "panic") || strings.Contains(log, "DATA RACE") {
		t.Error("the server's log has a panic or a race")
	}
	s.awaitEmpty()
	if left, _ := os.ReadDir(temporary); len(left) > 0 {
		t.Errorf("temporary files are left: %v", left)
	}
}

func newDrill(s *sandbox) *drill {
	d := &drill{
		config: filepath.Join(s.t.TempDir(), "apps.yaml"), models: map[string]*drillModel{},
		signalled: map[blow]time.Time{}, tally: map[string]int{},
	}
	for i, app := range drillApps {
		d.models[app] = newDrillModel(s, int64(i))
	}
	writeFile(s.t, d.config, d.configText(residents, ""))
	// With --wait, a request outlasts the second program in the rare moment that it gets the devices.
	p, pipe := s.startOnPipe("serve", d.config, "--port", "0", "--wait", "30s", "--devices", drillDevices(), "--max-model-len", "1024", "--min-stay", "0.5", "--max-wait", "4",
		"--step-timeout", silence.String(), "--load-stall-timeout", silence.String(), "--disable-access-log")
	d.server, d.pipe = listening(p).ready(), pipe
	return d
}

// parkingDevices is where the apps that park run. On the CPU it is a fifth device, which one tiny model's cache can fill.
func parkingDevices() string {
	if device == "cpu" {
		return "cpu/1@20MiB"
	}
	return drillDevices()
}

// drillDevices gives 4 devices. On the CPU they leave room for a fifth.
func drillDevices() string {
	if device == "cpu" {
		return sliced(4) + "@64MiB"
	}
	return sliced(4)
}

// configText lists some apps. One may be altered, so that its replicas have to be replaced.
func (d *drill) configText(apps []string, altered string) string {
	text := "applications:\n"
	for _, app := range apps {
		text += "  - " + d.appText(app, app == altered) + "\n"
	}
	return text
}

func (d *drill) appText(app string, altered bool) string {
	least, most, ranks, seqs := 0, 1, 1, 16
	switch app {
	case "pinned":
		least = 1
	case "scaled":
		most = 2
	case "wide":
		ranks = 2
	}
	share := fmt.Sprintf(`"num_gpus": %d`, ranks)
	if ranks == 1 && app != "pinned" {
		share = `"num_gpus": 0.9` // The rest of the device has room for a spare.
	}
	if strings.HasPrefix(app, "parks") {
		share, seqs = fmt.Sprintf(`"devices": %q`, parkingDevices()), 256
	}
	if slices.Contains(adaptedApps, app) {
		share += `, "enable_lora": true`
	}
	if altered {
		seqs -= 8
	}
	return fmt.Sprintf(`{"name": %q, "args": {"model": %q, %s, "max_num_seqs": %d}, "deployments": [{"name": "d", "autoscaling_config": `+
		`{"min_replicas": %d, "max_replicas": %d, "target_ongoing_requests": 1, "look_back_period_s": 1, "upscale_delay_s": 0, "downscale_delay_s": 2}}]}`,
		app, d.models[app].dir, share, seqs, least, most)
}

// repeat starts an actor, which pauses for the given time on average. The first error ends the drill.
func (d *drill) repeat(name string, pause time.Duration, act func(*rand.Rand) error) {
	d.cast++
	r := rand.New(rand.NewPCG(*drillSeed, d.cast))
	d.actors.Go(func() {
		for d.pause(r, 2*pause) {
			d.check(act(r))
			if name != "" {
				d.count("fault: " + name)
			}
		}
	})
}

func (d *drill) check(err error) {
	if err != nil {
		d.t.Errorf("%s: %v", time.Now().Format(clockFormat), err)
		d.stop()
	}
}

// pause waits for a random time up to a limit, and says whether the drill goes on.
func (d *drill) pause(r *rand.Rand, limit time.Duration) bool {
	select {
	case <-time.After(time.Duration(r.Int64N(int64(limit)))):
	case <-d.ctx.Done():
	}
	return d.ctx.Err() == nil
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func (d *drill) count(what string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tally[what]++
}

// awaitCalm waits until the server has dealt with the last faults: no replica is frozen or still loading.
func (d *drill) awaitCalm() {
	d.sandbox.eventually("the end of the last faults", func() bool {
		for _, app := range d.status().Apps {
			for _, replica := range app.Replicas {
				if replica.State == fleet.Loading || !d.sandbox.owns(replica.PID) || procStatus(replica.PID, "State") == "T" {
					return false
				}
			}
		}
		return true
	})
}

// settle checks that every app answers, and then unloads them all. The server must
// be left with no child, lease or request, and with so many descriptors, unless that
// is negative. It gives their number.
func (d *drill) settle(descriptors int) int {
	for _, app := range residents {
		if got := d.answer(app, voiceLength); !d.models[app].said(got, time.Now()) {
			d.t.Errorf("with no fault under way, %s gave %v", app, got)
		}
	}
	for _, app := range d.status().Apps {
		d.expect("POST /admin/apps/"+app.Name+"/unload", "", 200)
	}
	d.sandbox.eventually("the end of every replica and request", func() bool {
		for _, app := range d.status().Apps {
			if len(app.Replicas)+app.Queued > 0 {
				return false
			}
		}
		return true
	})
	if leases, _ := os.ReadDir(d.sandbox.dir); len(leases) > 0 || d.hasChildren() {
		d.t.Errorf("with no app loaded, the leases are %v and the processes %v", leases, d.sandbox.processes())
	}

	var open []os.DirEntry
	steady := 0
	d.sandbox.eventually(fmt.Sprintf("the server's descriptors to come to rest (it began with %d)", descriptors), func() bool {
		d.transport.CloseIdleConnections()
		last := len(open)
		if open, _ = os.ReadDir(fmt.Sprintf("/proc/%d/fd", d.pid())); len(open) != last {
			steady = 0
		}
		steady++
		return steady > 50 && (descriptors < 0 || len(open) == descriptors)
	})
	return len(open)
}

// hasChildren counts those that have ended and haven't been reaped, too.
func (p *process) hasChildren() bool {
	return slices.ContainsFunc(allProcesses(), func(pid int) bool { return procStatus(pid, "PPid") == strconv.Itoa(p.pid()) })
}

// procStatus gives the first word of a field of a process's status, or "".
func procStatus(pid int, field string) (word string) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(text), "\n"+field+":")
	_, _ = fmt.Sscan(rest, &word)
	return word
}

// checkMemory compares the last fifth of the run with the second. The first is for warming up.
func (d *drill) checkMemory() {
	var medians []string
	var fifths []int64
	for i := range 5 {
		samples := slices.Sorted(slices.Values(d.memory[i*len(d.memory)/5 : (i+1)*len(d.memory)/5]))
		if len(samples) == 0 {
			d.t.Log("the drill was too short to judge the server's memory")
			return
		}
		fifths = append(fifths, samples[len(samples)/2])
		medians = append(medians, bytesize.Format(fifths[i]))
	}
	d.t.Logf("the server's median memory in each fifth of the run: %s", strings.Join(medians, ", "))
	if fifths[4] > fifths[1]+memorySlack {
		d.t.Error("the server's memory isn't flat")
	}
}

func (d *drill) report() {
	text := fmt.Sprintf("seed %d; at least %d replicas became ready; the longest request took %v",
		*drillSeed, strings.Count(d.stderr.String(), "msg=ready"), d.longest.Round(time.Millisecond))
	for _, what := range slices.Sorted(maps.Keys(d.tally)) {
		text += fmt.Sprintf("\n%7d  %s", d.tally[what], what)
	}
	d.t.Log(text)
}

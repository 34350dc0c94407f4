package ray

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/pool/child"
	"github.com/hotseat/hotseat/internal/replica/mesh"
	"github.com/hotseat/hotseat/internal/replica/wire"
	"github.com/hotseat/hotseat/internal/stall"
)

const (
	pollEvery = 200 * time.Millisecond // Ray has no way to wait for a job.

	// A job that its owner has yet to connect to ends if its lease isn't renewed for leaseTerm.
	renewEvery = time.Second
	leaseTerm  = 10 * time.Second

	fateTimeout    = 5 * time.Second
	releaseTimeout = 30 * time.Second

	// stopSeconds is what Ray allows the shim between SIGTERM and SIGKILL: enough to reap the processes.
	stopSeconds = "8"

	// entrypoint runs the shim with the first Python that exists.
	entrypoint = `for p in "$HOTSEAT_RAY_PYTHON" python python3; do command -v "$p" >/dev/null && exec "$p" shim.py; done; echo "no python on PATH"; exit 1`
)

// order is what the shim is told. Anyone who can list jobs can read it, so it holds no secret.
type order struct {
	Name      string            `json:"name"`
	Bundles   []resources       `json:"bundles"`
	Machine   string            `json:"machine"`
	Variables map[string]string `json:"variables"` // For the processes.
	Lease     string            `json:"lease"`

	LeaseSeconds    float64 `json:"lease_seconds"`
	WaitSeconds     float64 `json:"wait_seconds"`     // For the bundles.
	PatienceSeconds float64 `json:"patience_seconds"` // For an actor.
}

// news is all that the shim has said.
type news struct {
	Nodes []grant // Once every process is listening.

	Ended    string // Why it gave up, if it has.
	Unplaced bool   // It never had its devices.
	Output   string // Of the process whose end was the reason.

	Silent []string // The ids of the nodes that didn't answer when it ended.
}

// grant is what Ray gave on one node, and how to reach the process there.
type grant struct {
	mesh.Contact
	Node, IP string
	Bundles  []int
	GPUs     []string
}

type jobState struct {
	Status    string `json:"status"`
	Message   string `json:"message"`
	ErrorType string `json:"error_type"`
}

func (s jobState) over() bool { return s.Status != "PENDING" && s.Status != "RUNNING" }

// job is one replica's Ray job.
type job struct {
	*dashboard
	spec pool.Spec
	key  mesh.Key
}

func (j *job) name() string  { return jobName(j.spec.ID) }
func (j *job) path() string  { return "/api/jobs/" + j.name() }
func (j *job) lease() string { return packageName("lease_" + j.spec.ID) }

// run submits the job, and waits until its processes are listening.
func (j *job) run(ctx context.Context, program program, bundles []resources, wait time.Duration) ([]grant, error) {
	ports := j.spec.Env.Get("HOTSEAT_RAY_PORTS")
	if _, _, err := mesh.ParsePorts(ports); err != nil {
		return nil, fmt.Errorf("HOTSEAT_RAY_PORTS: %w", err)
	}
	patience := max(j.spec.Options.LoadStallTimeout, j.spec.Options.StepTimeout, options.DefaultTimeout)
	told, _ := json.Marshal(order{
		Name: groupName(j.spec.ID, j.spec.App), Bundles: bundles, Machine: program.machine, Lease: packageURI(j.lease()),
		Variables:    map[string]string{wire.RoleVariable: string(wire.Member), wire.OwnerVariable: j.key.Fingerprint(), wire.PortsVariable: ports},
		LeaseSeconds: leaseTerm.Seconds(), WaitSeconds: wait.Seconds(), PatienceSeconds: patience.Seconds(),
	})
	variables := map[string]string{"HOTSEAT_JOB": string(told), "RAY_JOB_STOP_WAIT_TIME_S": stopSeconds}
	if python := j.spec.Env.Get("HOTSEAT_RAY_PYTHON"); python != "" {
		variables["HOTSEAT_RAY_PYTHON"] = python
	}
	submission, _ := json.Marshal(map[string]any{
		"submission_id": j.name(),
		"entrypoint":    entrypoint,
		// A job that asks for nothing is routed to the head through a random node, which may be frozen.
		"entrypoint_resources": resources{head: 1.0 / grains},
		"metadata":             map[string]string{"hotseat_app": j.spec.App, "hotseat_model": j.spec.Model},
		"runtime_env":          map[string]any{"working_dir": packageURI(program.name), "env_vars": variables},
	})
	// It isn't cancelled, or release might look for a job that is still on its way.
	if err := j.call(context.WithoutCancel(ctx), http.MethodPost, "/api/jobs/", submission, nil); err != nil {
		return nil, err
	}

	limit := wait + 2*patience // One for the driver to start, and one for the actors.
	ctx, cancel := stall.WithTimeoutCause(ctx, limit, fmt.Errorf("the Ray job %s didn't start its processes within %s", j.name(), limit))
	defer cancel()
	heard, state, err := j.await(ctx, func(n news) bool { return n.Nodes != nil })
	switch {
	case err != nil:
		return nil, err
	case heard.Unplaced:
		return nil, setback{heard.Ended}
	case state.ErrorType == "JOB_SUPERVISOR_ACTOR_DIED": // It follows a node's death, until Ray has noticed.
		return nil, setback{"the job's supervisor died"}
	case heard.Ended != "" || state.over():
		fate := j.fateOf(heard, state)
		return nil, fmt.Errorf("the replica of %s %s", j.spec.App, strings.TrimSpace(fate.Outcome+"\n"+fate.Output))
	}
	return heard.Nodes, nil
}

// await polls until the shim has said enough or given up, or the job is over.
func (j *job) await(ctx context.Context, enough func(news) bool) (heard news, state jobState, err error) {
	for {
		// The state comes first, so that a job that is over has a complete log.
		if err := j.call(ctx, http.MethodGet, j.path(), nil, &state); err != nil {
			return heard, state, err
		}
		var reply struct{ Logs string }
		if state.Status != "PENDING" {
			err = j.call(ctx, http.MethodGet, j.path()+"/logs", nil, &reply)
		}
		for line := range strings.Lines(reply.Logs) {
			if event, ok := strings.CutPrefix(line, "hotseat: "); ok {
				_ = json.Unmarshal([]byte(event), &heard) // A line that is half written will be read again.
			}
		}
		if state.over() || heard.Ended != "" || enough(heard) {
			return heard, state, nil
		}
		if !pause(ctx, pollEvery) {
			return heard, state, cmp.Or(err, context.Cause(ctx))
		}
	}
}

// pause reports whether ctx outlasted it.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// fate says why a process of the job has been lost.
func (j *job) fate() child.Exit {
	ctx, cancel := stall.WithTimeout(context.Background(), fateTimeout)
	defer cancel()
	heard, state, _ := j.await(ctx, func(news) bool { return false })
	return j.fateOf(heard, state)
}

func (j *job) fateOf(heard news, state jobState) child.Exit {
	switch {
	case heard.Ended != "":
		return child.Exit{Outcome: fmt.Sprintf("has ended, since %s (Ray job %s)", heard.Ended, j.name()), Output: heard.Output}
	case state.Status == "STOPPED":
		return child.Exit{Outcome: fmt.Sprintf("has ended, since Ray job %s was stopped", j.name())}
	case state.Status == "FAILED":
		if heard.Nodes != nil { // It had started, so the log that follows the first line says nothing of why.
			state.Message, _, _ = strings.Cut(state.Message, ", last available logs")
		}
		return child.Exit{Outcome: fmt.Sprintf("has ended, since Ray job %s failed", j.name()), Output: state.Message}
	}
	return child.Exit{Outcome: fmt.Sprintf("was lost: its node may have died, or the network failed (Ray job %s)", j.name())}
}

// renewLease shows the shim that its owner is alive, until stop is called. Of
// all that the REST API can write, a package is the one thing that a job can read.
func (j *job) renewLease(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for count := 0; pause(ctx, renewEvery); count++ {
			_ = j.call(ctx, http.MethodPut, packagePath(j.lease()), fmt.Append(nil, count), nil) // If they all fail, the shim says so.
		}
	})
	return func() {
		cancel()
		renewing.Wait()
	}
}

// release ends the job, and returns once its placement group is gone. If the
// dashboard can't be asked, the job still ends by itself, for want of an owner.
// It gives the ids of the nodes that seem frozen.
func (j *job) release() (silent []string) {
	ctx, cancel := stall.WithTimeout(context.Background(), releaseTimeout)
	defer cancel()
	for {
		var state jobState
		if j.call(ctx, http.MethodGet, j.path(), nil, &state) != nil {
			return nil
		}
		if !state.over() {
			_ = j.call(ctx, http.MethodPost, j.path()+"/stop", nil, nil) // Again each time: a job that is starting can miss it.
		} else if groups, _ := j.groups(ctx); !slices.ContainsFunc(groups, func(g placementGroup) bool { return g.Name == groupName(j.spec.ID, j.spec.App) }) {
			heard, _, _ := j.await(ctx, func(news) bool { return true })
			return heard.Silent
		}
		if !pause(ctx, pollEvery) {
			return nil
		}
	}
}

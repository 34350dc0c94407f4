// Package fleet keeps the replicas that are running in line with the apps that
// are wanted: it starts, evicts, resizes and restarts them, and queues requests
// meanwhile. The server and the libraries share it.
//
// Every decision is made by package seating, which does no I/O. This package
// tells it what happened, and carries out what it decides.
package fleet

import (
	"cmp"
	"fmt"
	"log/slog"
	"reflect"
	"time"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/fleet/seating"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/progress"
)

// A server's defaults for Config.MinStay and Config.MaxWait. A library leaves both at zero.
const (
	DefaultMinStay = 5 * time.Second
	DefaultMaxWait = 30 * time.Second
)

// Config is what all of a fleet's apps share.
type Config struct {
	// Pool gives the pool that an app with these options runs on.
	Pool func(options.Options) pool.Pool
	// Log gets a line for each start, stop and failure. Nil discards them.
	Log *slog.Logger

	// MinStay is how long a replica that is in use keeps its devices, once it
	// is ready, although another app waits for them.
	MinStay time.Duration
	// MaxWait is the longest that a request should wait for its app's turn.
	// After half of it, MinStay stops protecting the replicas in the way, which leaves
	// the other half for draining and loading. Zero leaves MinStay in force.
	MaxWait time.Duration
}

// App is a model to serve, and how.
type App struct {
	Name    string
	Model   string   // A folder or a Hub id.
	Names   []string // The model names that requests may use. The default is Model.
	Options options.Options
	Env     environ.Env

	// MinReplicas above 0 pins the app: that many start at once, and are never
	// evicted. At 0 it loads on demand. Options.Pinned means at least 1.
	MinReplicas int
	// MaxReplicas bounds autoscaling. The default is MinReplicas, or 1.
	MaxReplicas int
	// InitialReplicas is how many a load starts with, within those bounds.
	InitialReplicas int

	MaxOngoing int // Requests on one replica; further ones queue. Zero is no limit.
	MaxQueued  int // Requests in the queue; further ones get ErrQueueFull. Zero is no limit.

	TargetOngoing  float64       // Requests for each replica that autoscaling aims at. The default is 2.
	LookBack       time.Duration // The period that autoscaling averages the load over. Zero follows the present load.
	UpscaleDelay   time.Duration // How long the load must stay higher before replicas are added.
	DownscaleDelay time.Duration // How long it must stay lower before they are removed.
	IdleDelay      time.Duration // How long an unpinned app stays without a request. Zero is until it is evicted.

	// Report is told of downloads, waits, loads and notes, for every load of the app.
	Report progress.Func
}

// withDefaults checks an app, and fills in its defaults.
func (a App) withDefaults() (App, error) {
	if len(a.Names) == 0 {
		a.Names = []string{a.Model}
	}
	if a.Options.Pinned {
		a.MinReplicas = cmp.Or(a.MinReplicas, 1)
	}
	a.MaxReplicas = cmp.Or(a.MaxReplicas, a.MinReplicas, 1)
	a.TargetOngoing = cmp.Or(a.TargetOngoing, 2)
	if err := a.Options.Validate(); err != nil {
		return a, err
	}
	a.multiplyReplicas()
	switch {
	case a.Name == "" || a.Model == "":
		return a, fmt.Errorf("%w: it needs a name and a model", ErrInvalid)
	case a.MinReplicas < 0 || a.MinReplicas > a.MaxReplicas || a.MinReplicas > maxReplicas:
		return a, fmt.Errorf("%w: min_replicas is %d, and must be from 0 to max_replicas, which is %d, and at most %d", ErrInvalid, a.MinReplicas, a.MaxReplicas, maxReplicas)
	case min(a.MaxOngoing, a.MaxQueued) < 0 || !(a.TargetOngoing > 0) || min(a.LookBack, a.UpscaleDelay, a.DownscaleDelay, a.IdleDelay) < 0:
		return a, fmt.Errorf("%w: its request limits and delays can't be negative", ErrInvalid)
	}
	a.InitialReplicas = max(1, a.MinReplicas, min(a.InitialReplicas, a.MaxReplicas, maxReplicas))
	return a, nil
}

// multiplyReplicas runs data_parallel_size replicas in place of each that the app asks for. The option is
// then spent, so that a change of it alone leaves the present replicas running.
func (a *App) multiplyReplicas() {
	if copies := a.Options.DataParallelSize; copies > 1 {
		if a.MaxReplicas == 1 { // The app doesn't scale, so a light load must not cost it any.
			a.DownscaleDelay = never
		}
		a.MinReplicas, a.MaxReplicas, a.InitialReplicas = a.MinReplicas*copies, a.MaxReplicas*copies, max(a.InitialReplicas, 1)*copies
	}
	a.Options.DataParallelSize = 0
}

// maxReplicas bounds the work of planning one app, which is done under the lock.
const maxReplicas = 1024

func (a App) spec(v *version) seating.Spec {
	return seating.Spec{
		Model: v, Min: a.MinReplicas, Initial: a.InitialReplicas, Max: a.MaxReplicas,
		MaxOngoing: a.MaxOngoing, MaxQueued: a.MaxQueued, TargetOngoing: a.TargetOngoing,
		LookBack: a.LookBack, UpscaleDelay: a.UpscaleDelay, DownscaleDelay: a.DownscaleDelay, IdleDelay: a.IdleDelay, Wait: a.Options.Wait,
		TakesSpare: v.takesSpare(),
	}
}

func sameApp(a, b App) bool {
	return sameReplicas(a, b) && reflect.DeepEqual(a.spec(nil), b.spec(nil))
}

package fleet

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/fleet/seating"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/progress"
)

// build is the seating.Model: all that an app's replicas have in common. Its
// revision, files and context length are fixed once, so a model that comes back
// is the same model. To change anything, an app gets another build.
type build struct {
	app   App // Only the fields that sameReplicas compares count.
	pool  pool.Pool
	site  string
	ranks int // Set by a resize, in place of the app's.

	// Guarded by the fleet's lock, once an app has the build.
	engine  engine
	devices []plan.Device // The empty ones that it was first planned on.
	alone   plan.Plan     // That plan, which fixes the context length.
}

func (f *Fleet) newBuild(app App) *build {
	o := app.Options
	site := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %v %q", o.Devices, o.DistributedExecutorBackend, o.RayAddress, o.Executable, o.NumGPUs, app.Env))
	b := &build{app: app, pool: f.config.Pool(o), site: string(site[:])}
	if o.OnRay() && o.Wait > 0 { // Then the pool also lists the devices that this app would wait for.
		b.site += fmt.Sprint(o.Ranks(), o.Share())
	}
	return b
}

// sameReplicas says whether one app's replicas would do for the other.
func sameReplicas(a, b App) bool {
	return a.Model == b.Model && slices.Equal(a.Names, b.Names) && reflect.DeepEqual(a.Options, b.Options) &&
		a.Env.Dir == b.Env.Dir && slices.Equal(a.Env.Vars, b.Env.Vars)
}

func (b *build) Site() string { return b.site }

func (b *build) Plan(devices []plan.Device, limit int64) (plan.Plan, error) {
	// Where the devices are auto, a GPU that fails leaves the CPU in the list. The model would be far slower there, and not the same.
	if len(devices) > 0 && !hasGPU(devices) && hasGPU(b.alone.Devices()) {
		return plan.Plan{}, fault.NeverFits.Errorf("the model was opened on a GPU, and none can be used now: hotseat doctor says why")
	}
	return b.engine.plan(b.options(), devices, cmp.Or(limit, math.MaxInt64))
}

func hasGPU(devices []plan.Device) bool {
	return slices.ContainsFunc(devices, func(d plan.Device) bool { return d.Kind == plan.CUDA })
}

// fix chooses the context length: the longest that the empty devices could hold, unless one is stated.
func (b *build) fix(e engine, devices []plan.Device) error {
	devices = plan.Emptied(devices)
	alone, err := e.plan(b.app.Options, devices, math.MaxInt64)
	if err == nil {
		b.engine, b.devices, b.alone = e, devices, alone
	}
	return err
}

// options gives the app's options, as resized and with the context length fixed.
func (b *build) options() options.Options {
	opts := b.app.Options
	opts.MaxModelLen = cmp.Or(b.alone.MaxModelLen, opts.MaxModelLen)
	if b.ranks != 0 {
		opts.TensorParallelSize = b.ranks
		if opts.NumGPUs >= 1 {
			opts.NumGPUs = float64(b.ranks)
		}
	}
	return opts
}

// clone gives the same model as another build, whose replicas will replace this one's.
func (b *build) clone() *build {
	next := *b
	return &next
}

// survey is one listing of a site's devices.
type survey struct {
	site    string
	began   time.Time
	devices []plan.Device
	err     error
}

func (b *build) survey(ctx context.Context, report progress.Func) survey {
	s := survey{site: b.site, began: time.Now()}
	s.devices, s.err = b.pool.Devices(ctx, b.app.Options, b.app.Env, report)
	return s
}

func (s survey) tell(state *seating.State) { state.Surveyed(s.site, s.began, s.devices, s.err) }

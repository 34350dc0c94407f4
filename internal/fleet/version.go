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
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/progress"
)

// version is all that an app's replicas have in common, and implements seating.Model.
// Its Hub commit, files and context length are fixed once, so a model that returns from
// an eviction is the same model. To change any of them, an app gets another version.
type version struct {
	app       App // Only the fields that sameReplicas compares count.
	pool      pool.Pool
	deviceSet string
	ranks     int // The tensor-parallel size that a resize has set, or 0 for the app's own.

	// Once an app has the version, the fleet's lock guards these.
	engine   engine
	devices  []plan.Device // The empty devices that the model was first planned on.
	soloPlan plan.Plan     // The plan of one replica on those devices, which sets the context length.
	checked  bool          // The engine's check has passed, or a replica has become ready.

	kernels []nvidia.KernelName // Those that its last replica loaded.
}

func (f *Fleet) newVersion(app App) *version {
	o := app.Options
	deviceSet := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %v %q", o.Devices, o.DistributedExecutorBackend, o.RayAddress, o.Executable, o.NumGPUs, app.Env))
	v := &version{app: app, pool: f.config.Pool(o), deviceSet: string(deviceSet[:])}
	if o.OnRay() && o.Wait > 0 { // The Ray pool then also lists devices that its autoscaler could add for this app.
		v.deviceSet += fmt.Sprint(o.Ranks(), o.Share())
	}
	return v
}

// sameReplicas reports whether one app's replicas could serve the other app.
func sameReplicas(a, b App) bool {
	return a.Model == b.Model && slices.Equal(a.Names, b.Names) && reflect.DeepEqual(a.Options, b.Options) &&
		a.Env.Dir == b.Env.Dir && slices.Equal(a.Env.Vars, b.Env.Vars)
}

func (v *version) DeviceSet() string { return v.deviceSet }

func (v *version) Plan(devices []plan.Device, limit int64) (plan.Plan, error) {
	if err := v.keepsItsGPU(devices); err != nil {
		return plan.Plan{}, err
	}
	return v.engine.plan(v.options(), devices, cmp.Or(limit, math.MaxInt64))
}

// keepsItsGPU refuses to move a model from a GPU to the CPU, where it would be far slower and
// would answer differently. With devices auto, the pool lists the CPU when no GPU works.
func (v *version) keepsItsGPU(devices []plan.Device) error {
	isGPU := func(d plan.Device) bool { return d.Kind == plan.CUDA }
	if len(devices) > 0 && !slices.ContainsFunc(devices, isGPU) && slices.ContainsFunc(v.soloPlan.Devices(), isGPU) {
		return fault.NeverFits.Errorf("the model was opened on a GPU, and none can be used now: hotseat doctor says why")
	}
	return nil
}

// fixContext takes an engine, and sets the context length for good: the stated one, or else the longest that the empty devices hold.
func (v *version) fixContext(e engine, devices []plan.Device) error {
	if err := v.keepsItsGPU(devices); err != nil {
		return err
	}
	devices = plan.Emptied(devices)
	soloPlan, err := e.plan(v.app.Options, devices, math.MaxInt64)
	if err != nil && v.ranks != 0 { // A reloaded model may fit only on the ranks that a resize has given the app.
		soloPlan, err = e.plan(v.resized(), devices, math.MaxInt64)
	}
	if err == nil {
		v.engine, v.devices, v.soloPlan = e, devices, soloPlan
	}
	return err
}

// options gives the options that the version's replicas run with.
func (v *version) options() options.Options {
	opts := v.resized()
	opts.MaxModelLen = cmp.Or(v.soloPlan.MaxModelLen, opts.MaxModelLen)
	return opts
}

// resized gives the app's options, with the ranks of any resize.
func (v *version) resized() options.Options {
	opts := v.app.Options
	if v.ranks != 0 {
		opts.TensorParallelSize = v.ranks
		if opts.NumGPUs >= 1 {
			opts.NumGPUs = float64(v.ranks)
		}
	}
	return opts
}

// clone gives a new version of the same model. Giving it to the app replaces the app's replicas.
func (v *version) clone() *version {
	next := *v
	return &next
}

// survey is one listing of the devices in a device set.
type survey struct {
	deviceSet string
	began     time.Time
	devices   []plan.Device
	err       error
}

func (v *version) survey(ctx context.Context, report progress.Func) survey {
	s := survey{deviceSet: v.deviceSet, began: time.Now()}
	s.devices, s.err = v.pool.Devices(ctx, v.app.Options, v.app.Env, report)
	return s
}

func (s survey) reportTo(state *seating.State) {
	state.Surveyed(s.deviceSet, s.began, s.devices, s.err)
}

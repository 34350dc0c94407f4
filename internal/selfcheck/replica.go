package selfcheck

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/stall"
)

// appName is what errors and `hotseat ps` call the check's models.
const appName = "doctor"

// exitLimit is how long a killed replica may take to exit. One that is stuck inside the driver never does.
const exitLimit = 10 * time.Second

// ranks is where a model runs: a device for each rank. Only the plain CPU can appear twice.
type ranks []plan.Device

func (r ranks) names() (names []string) {
	for _, d := range r {
		names = append(names, d.Name)
	}
	return slices.Compact(names)
}

func (r ranks) String() string {
	names := r.names()
	if len(r) == 1 {
		return names[0] + " alone"
	}
	return fmt.Sprintf("%d ranks on %s", len(r), strings.Join(names, ", "))
}

// restricted is a pool that offers only some of another's devices. The devices option can't name a single slice.
type restricted struct {
	pool.Pool
	names []string
}

func (r restricted) Devices(ctx context.Context, opts options.Options, env environ.Env, report progress.Func) ([]plan.Device, error) {
	devices, err := r.Pool.Devices(ctx, opts, env, report)
	return slices.DeleteFunc(devices, func(d plan.Device) bool { return !slices.Contains(r.names, d.Name) }), err
}

// watched is a pool that says why each of its replicas has exited.
type watched struct {
	pool.Pool
	exited func(cause error)
}

func (w watched) Start(ctx context.Context, spec pool.Spec, report progress.Func) (pool.Replica, error) {
	replica, err := w.Pool.Start(ctx, spec, report)
	if err == nil {
		go func() {
			<-replica.Done()
			w.exited(replica.Err())
		}()
	}
	return replica, err
}

// with loads a model as any command would, lets work use it, and removes every trace of it.
// An error says where the model ran, and if ctx has ended it says why.
func (c *checker) with(ctx context.Context, model shape, on ranks, work func(context.Context, *client.Client) error) error {
	dir, err := os.MkdirTemp("", "hotseat-doctor-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := model.write(dir); err != nil {
		return err
	}

	opts := model.options(len(on))
	opts.Devices = c.Devices
	if on[0].Name == host.Name {
		opts.Devices = host.Name
	}
	// NCCL's self-test may take a whole step timeout, and reports no progress meanwhile.
	opts.StepTimeout, opts.LoadStallTimeout = c.stepLimit(), c.stepLimit()*4/3
	// A replica's death ends the work. The fleet would start another and retry, which hides a card that fails now and then.
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	models := fleet.New(fleet.Config{Pool: func(options.Options) pool.Pool { return watched{restricted{c.Pool, on.names()}, abort} }})
	defer c.close(models, on)

	err = models.Put(ctx, fleet.App{Name: appName, Model: dir, Options: opts, Env: c.Env, Report: func(e progress.Event) { c.record(on, e) }})
	if err == nil {
		err = models.Load(ctx, appName)
	}
	if err == nil {
		err = work(ctx, client.New(models.Transport(appName)))
	}
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return &failure{on, err}
}

// close ends a fleet's replica, and leaves behind one that the kernel can't end.
func (c *checker) close(models *fleet.Fleet, on ranks) {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		models.Close()
	}()
	if !stall.Wait(closed, exitLimit) {
		c.record(on, progress.Event{Stage: progress.Warning, Text: fmt.Sprintf("its process was killed, but hadn't exited %s later", exitLimit)})
	}
}

// failure is what went wrong with a model on some devices.
type failure struct {
	on  ranks
	err error
}

func (f *failure) Error() string { return fmt.Sprintf("%s: %v", f.on, f.err) }
func (f *failure) Unwrap() error { return f.err }

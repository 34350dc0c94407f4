// Package replica is the child process: it loads the model that its owner
// names, serves its HTTP API, and ends with its owner.
package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/hotseat/hotseat/internal/engine"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/replica/api"
	"github.com/hotseat/hotseat/internal/replica/guest"
	"github.com/hotseat/hotseat/internal/replica/wire"
)

// Main returns at once, unless this process was started as a child of hotseat.
// Then it does the child's work and never returns. Any program that starts
// replicas must call it before anything else; package hotseat does, in its init.
func Main() {
	role := wire.Role(os.Getenv(wire.RoleVariable))
	switch role {
	case "":
		return
	case wire.Keeper:
		guest.RunKeeper()
	}
	_ = os.WriteFile("/proc/self/comm", []byte("hotseat-"+role), 0) // Otherwise top would call the process "exe".
	wire.Serve(func(owner *wire.Owner) error {
		switch role {
		case wire.Replica, wire.Member:
			return run(owner, role)
		case wire.Survey:
			owner.Ready(wire.Ready{Inventory: nvidia.Survey(environ.Current())})
			return nil
		}
		return fmt.Errorf("this hotseat binary has no role %q: use a newer one", role)
	})
}

// run serves the owner's model with its kind of engine, and returns only when that has failed.
func run(owner *wire.Owner, role wire.Role) error {
	// A cold start is a spare that has its model at once, and so has nothing to ready ahead of it.
	spare := cmp.Or(owner.Order.Spare, &wire.Spare{})
	stock, warmed := engine.Warm(environ.Current(), spare.Cards, spare.Kernels)
	if err := owner.AwaitModel(warmed); err != nil {
		return err
	}
	switch {
	case owner.Order.Model.Engine == wire.Guest:
		return guest.Serve(owner)
	case role == wire.Member:
		return runMember(owner)
	}
	defer showNCCLDebug(owner.Report)()
	config := engineConfig(owner, environ.Current())
	config.Stock = stock
	return serve(owner, config)
}

func engineConfig(owner *wire.Owner, env environ.Env) engine.Config {
	model := owner.Order.Model
	return engine.Config{Manifest: model.Manifest, Plan: model.Plan, Options: model.Options, Env: env, Report: owner.Report}
}

// serve returns only when the model has failed or been vacated. It closes nothing, since the process then exits.
func serve(owner *wire.Owner, run engine.Config) error {
	model := owner.Order.Model
	config := api.Config{Manifest: run.Manifest, Plan: run.Plan, Model: model.Name, Names: model.Names}
	config.Slots, _ = run.Options.LoRALimits()
	config.AdapterSource, config.OwnerIsRemote = run.Options.Source("", run.Env), model.Gang != nil

	loading, ctx := errgroup.WithContext(context.Background())
	loading.Go(func() (err error) {
		config.Engine, err = engine.Start(ctx, run)
		return err
	})
	loading.Go(func() (err error) {
		config.Text, err = api.LoadText(run.Manifest, run.Options, run.Env)
		return err
	})
	if err := loading.Wait(); err != nil {
		return err
	}

	served := make(chan error, 1)
	go func() { served <- http.Serve(owner.Door, api.New(config)) }()
	ready := wire.Ready{Kernels: run.Stock.Kernels()}
	for _, rank := range model.Plan.Ranks {
		ready.Devices = append(ready.Devices, rank.Device.Name)
	}
	owner.Ready(ready)
	go owner.ServeResizes(func(size int) error {
		if size == wire.Vacate {
			return config.Engine.Vacate()
		}
		return config.Engine.Resize(size)
	})
	go func() {
		for size := range config.Engine.Demand() {
			owner.ReportDemand(size)
		}
	}()

	select {
	case err := <-served:
		return err
	case <-config.Engine.Done():
		if err := config.Engine.Err(); !errors.Is(err, engine.ErrVacated) {
			return err
		}
		return nil
	}
}

// Package guest is a replica whose engine is another program: an
// OpenAI-compatible server on a loopback port.
//
//	owner ── replica ── keeper ── the guest, and all that it starts
//
// The replica passes requests on and watches the guest's health. Its owner ends
// it with SIGKILL, like any other, so it can't clean up; the keeper does that.
// Both adopt orphans, so no descendant escapes by detaching, and whichever
// outlives the other kills them all. The keeper holds the lease and the
// replica's output open until the last has gone, which is what the owner waits for.
package guest

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"time"

	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/replica/wire"
	"github.com/hotseat/hotseat/internal/stall"
)

// Serve runs the guest of the owner's model, and returns only when that has failed.
func Serve(owner *wire.Owner) error {
	model := owner.Order.Model
	if gang := model.Gang; gang != nil && len(gang.Members) > 1 { // A booking that waited for new nodes may land on several.
		return fmt.Errorf("a guest engine runs on one machine, but the cluster gave its %d devices on %d", len(model.Plan.Ranks), len(gang.Members))
	}
	server, err := newServer(model.Names[0])
	if err != nil {
		return err
	}
	// Each line that the guest prints while it starts is progress, and gives it its whole timeout again.
	stalled, expire := context.WithCancel(context.Background())
	defer expire()
	timer := stall.AfterFunc(startTimeout(model), expire)
	defer timer.Stop()
	output, err := newOutput(model.Options.Guest.LogFile, func(e progress.Event) {
		timer.Reset()
		owner.Report(e)
	})
	if err != nil {
		return err
	}
	command := fillPlaceholders(model.Options.Guest.Command, server.port, model.Plan)
	ended, err := startKeeper(command, environment(model, server.key), owner.TakeLease(), output)
	if err != nil {
		return fmt.Errorf("starting the guest engine's keeper: %w", err)
	}

	failed := make(chan string, 2)
	go func() { failed <- ended() }()
	go func() { failed <- serveWhileHealthy(stalled, owner, server, output) }()
	outcome := <-failed
	return fmt.Errorf("the guest engine of %s (%s) %s%s", model.Names[0], filepath.Base(command[0]), outcome, output.end())
}

func startTimeout(model *wire.Model) time.Duration {
	return cmp.Or(model.Options.LoadStallTimeout, options.DefaultTimeout)
}

// serveWhileHealthy waits for a guest to start, serves it until it misses a deadline, and says which deadline that was.
func serveWhileHealthy(stalled context.Context, owner *wire.Owner, server *server, output *output) (outcome string) {
	model := owner.Order.Model
	if err := server.await(stalled, startTimeout(model)); err != nil {
		return fmt.Sprintf("made no progress for %s while starting, and was ended (see load_stall_timeout): %v", startTimeout(model), err)
	}
	output.started.Store(true)
	go http.Serve(owner.Door, server) //nolint:errcheck // The door closes only when the owner has gone.
	var ready wire.Ready
	for _, rank := range model.Plan.Ranks {
		ready.Devices = append(ready.Devices, rank.Device.Name)
	}
	owner.Ready(ready)

	step := cmp.Or(model.Options.StepTimeout, options.DefaultTimeout)
	return fmt.Sprintf("failed its health check for %s, and was ended (see step_timeout): %v", step, server.watch(owner.Order.Heartbeat, step))
}

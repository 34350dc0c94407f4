package engine

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu"
	"github.com/hotseat/hotseat/internal/engine/device/cuda"
	"github.com/hotseat/hotseat/internal/engine/loader"
	"github.com/hotseat/hotseat/internal/engine/model"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/stall"
)

const (
	// grace is how long a call that was told to stop may take to do so, before it is left behind.
	grace        = time.Second
	closeTimeout = 5 * time.Second
)

func openDevice(config device.Config) (device.Group, error) {
	if config.Plan.Ranks[config.Local.Start].Device.Kind == plan.CUDA {
		return cuda.Open(config)
	}
	return cpu.Open(config)
}

// ranks is a loaded model on this process's devices, with a deadline on each
// call to them. One goroutine at a time uses it.
type ranks struct {
	local     plan.Span
	group     device.Group
	forward   func(rank int, ops device.Ops)
	followers *gob.Encoder // Nil if there are none. It is safe for concurrent use.

	// These are nil if the model has no slots for adapters. Loads use them beside the steps.
	slots    *loader.Slots
	adapters *loader.Adapters
	loading  sync.WaitGroup

	timeout  time.Duration
	watchdog *stall.Timer // Runs during each call, from the latest progress. drive sets what it does.
	work     *task        // What drive runs.
	vacating bool         // The process exits after close.
}

// load opens the devices and fills them, waits for the replica's other processes to have done the same, and then connects them.
func load(ctx context.Context, config Config, open func(device.Config) (device.Group, error)) (*ranks, error) {
	r := &ranks{
		timeout: cmp.Or(config.Options.StepTimeout, options.DefaultTimeout),
		local:   cmp.Or(config.Local, plan.Span{Len: len(config.Plan.Ranks)}),
	}
	if config.Followers != nil {
		r.followers = gob.NewEncoder(config.Followers)
	}
	weights := loader.Open(loader.Config{
		Manifest: config.Manifest, DType: config.Plan.DType, Report: config.Report,
		StallTimeout: cmp.Or(config.Options.LoadStallTimeout, options.DefaultTimeout),
	})

	filling := spawn(func() error { return r.fill(ctx, config, open, weights) })
	err := filling.wait(ctx)
	spawn(func() error {
		<-filling.done
		weights.Close() // First, since a late read writes to the group's memory.
		if err != nil && r.group != nil {
			return r.closeDevices()
		}
		return nil
	}).endsWithin(grace)
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (r *ranks) fill(ctx context.Context, config Config, open func(device.Config) (device.Group, error), weights *loader.Loader) error {
	group, err := open(device.Config{
		Plan: config.Plan, Local: r.local, Peers: config.Peers,
		Logprobs: device.LogprobsMode{Processed: config.Options.ProcessedLogprobs(), Logits: config.Options.GivesLogits()},
		Eager:    config.Options.EnforceEager, Env: config.Env, Report: config.Report,
		LoadTimeout: cmp.Or(config.Options.LoadStallTimeout, options.DefaultTimeout), StepTimeout: r.timeout,
		Advanced: func() { r.watchdog.Reset() },
	})
	if err != nil {
		return err
	}
	r.group = group

	described := config.Manifest.Config
	described.EmbedScale = config.Plan.DType.Round(described.EmbedScale) // As transformers rounds Gemma's.
	laidOut := layout.New(&described)
	laidOut.FP8Cache, laidOut.Slots = config.Plan.FP8Cache, config.Plan.Slots
	var decoders []*model.Decoder
	var parts []model.Part
	for i, rank := range group.Ranks() {
		decoder, its, err := model.New(laidOut, config.Plan.Shard(r.local.Start+i), rank)
		if err != nil {
			return fmt.Errorf("allocating rank %d: %w", r.local.Start+i, err)
		}
		decoders, parts = append(decoders, decoder), append(parts, its...)
	}
	r.forward = func(rank int, ops device.Ops) { decoders[rank].Forward(ops) }

	if err := weights.Fill(ctx, parts, group.Uploader); err != nil {
		return err
	}
	if laidOut.Slots.Count > 0 {
		if err := r.openSlots(config, laidOut, decoders); err != nil {
			return err
		}
	}
	if config.Peers != nil {
		config.Report.Report(progress.Event{Stage: progress.Starting, Text: "waiting for the other machines to load"})
		if _, err := config.Peers.Exchange(nil); err != nil {
			return fmt.Errorf("waiting for the other machines to load: %w", err)
		}
	}
	return group.Start(ctx)
}

// openSlots readies the loading of adapters. Only the first process reads them, and sends the others their values.
func (r *ranks) openSlots(config Config, laidOut *layout.Model, decoders []*model.Decoder) (err error) {
	if r.slots, err = loader.NewSlots(config.Plan.DType, decoders, r.group.Uploader); err != nil {
		return err
	}
	adapters := loader.AdapterConfig{
		Manifest: config.Manifest, Model: laidOut, Slots: r.slots, StallTimeout: cmp.Or(config.Options.LoadStallTimeout, options.DefaultTimeout),
	}
	if r.followers != nil {
		adapters.Forward = func(band *loader.Band) error { return r.lead(order{Band: band}) }
	}
	r.adapters = loader.NewAdapters(adapters)
	return nil
}

// drive runs work, which submits and collects, until it returns, ctx ends or a
// call passes its deadline, and says which.
func (r *ranks) drive(ctx context.Context, work func(context.Context) error) error {
	late := fault.Errorf("a step made no progress for %v (%s)", r.timeout, fault.Option("step_timeout"))
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	r.watchdog = stall.AfterFunc(r.timeout, func() { cancel(late) })
	r.watchdog.Stop()

	r.work = spawn(func() error { return work(ctx) })
	if err := r.work.wait(ctx); ctx.Err() == nil {
		return err
	}
	cause := context.Cause(ctx)
	switch {
	case !r.work.endsWithin(grace):
		return fmt.Errorf("%w: the process of %s is stuck in a call to a device, a constraint or another machine", cause, r.name())
	case !errors.Is(cause, late):
		return cause
	case errors.Is(r.work.err, late):
		return r.work.err // It names the ranks.
	}
	return errors.Join(late, r.work.err)
}

// close frees the devices, after drive. If they are stuck, only the end of the process can.
func (r *ranks) close() error {
	closing := spawn(func() error {
		<-r.work.done
		r.loading.Wait()
		return r.closeDevices()
	})
	if !closing.endsWithin(closeTimeout) {
		return fmt.Errorf("the devices of %s didn't close within %v", r.name(), closeTimeout)
	}
	return closing.err
}

func (r *ranks) closeDevices() (err error) {
	if r.slots != nil {
		err = r.slots.Close()
	}
	if group, ok := r.group.(device.Vacater); ok && r.vacating {
		return errors.Join(err, group.Vacate())
	}
	return errors.Join(err, r.group.Close())
}

func (r *ranks) submit(batch *device.Batch) error {
	r.watchdog.Reset()
	defer r.watchdog.Stop()
	if err := r.lead(order{Submit: batch}); err != nil {
		return err
	}
	return r.group.Submit(batch, r.forward)
}

// applyMasks has write fill the devices' room for masks, and return the part that it used. Then the latest step samples.
func (r *ranks) applyMasks(write func(room []uint32) []uint32) error {
	r.watchdog.Reset()
	defer r.watchdog.Stop()
	if err := r.lead(order{Masks: bytesOf(write(r.group.Masks()))}); err != nil {
		return err
	}
	return r.group.ApplyMasks()
}

func (r *ranks) collect(ctx context.Context) ([]device.Result, error) {
	r.watchdog.Reset()
	defer r.watchdog.Stop()
	if err := r.lead(order{}); err != nil {
		return nil, err
	}
	return r.group.Collect(ctx)
}

func (r *ranks) name() string {
	if r.local.Len == 1 {
		return fmt.Sprintf("rank %d", r.local.Start)
	}
	return fmt.Sprintf("ranks %d to %d", r.local.Start, r.local.Start+r.local.Len-1)
}

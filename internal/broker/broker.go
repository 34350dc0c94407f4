// Package broker is the Go half of the Python package: one child process that
// holds all the models of one interpreter, in one library.Library.
//
// The owner hands it connections through a wire.Door. Each carries any number of
// calls at once, as lines of JSON, and closing it cancels them. That lets Python
// do without a reader thread or a lock, which a finalizer, a signal or a fork
// could catch in the wrong state. Bodies pass to and from the replica as they are.
package broker

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/fleet/ledger"
	"github.com/hotseat/hotseat/internal/library"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/progress"
)

// Serve answers the door until it closes or ctx ends. It returns once every model's devices are free.
func Serve(ctx context.Context, door net.Listener, config fleet.Config) {
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { door.Close() })
	b := &broker{library: library.New(config)}
	b.ledger = ledger.New(b.library.Fleet)
	var connections sync.WaitGroup
	for {
		socket, err := door.Accept()
		if err != nil {
			break
		}
		connections.Go(func() { b.serveConnection(ctx, socket) })
	}
	cancel()
	b.library.Fleet.Close()
	connections.Wait()
}

type broker struct {
	library *library.Library
	ledger  *ledger.Ledger
	models  sync.Map // Of *model, by handle, from the start of an open to the end of a close.
}

// model is one that the owner has a handle on.
type model struct {
	*library.Model
	lastCaller atomic.Pointer[connection] // It hears of the model's loads.
	reloading  *semaphore.Weighted        // Held until a reload has ended, even if its caller has left.
}

// find gives the model with a handle, or nil.
func (b *broker) find(handle int) *model {
	found, _ := b.models.Load(handle)
	m, _ := found.(*model)
	return m
}

// run carries out a call.
func (b *broker) run(ctx context.Context, c *activeCall) error {
	m := b.find(c.Handle)
	switch {
	case c.Op == "open":
		return b.open(ctx, c)
	case c.Op == "options":
		c.emit(options.Describe(), 0)
		return nil
	case c.Op == "close":
		if m != nil {
			m.Close()
			b.models.Delete(c.Handle)
		}
		return nil
	case m == nil:
		return library.ErrClosed
	case c.Op == "metrics":
		return m.Call(ctx, func(ctx context.Context) error { return b.metrics(ctx, m, c) })
	}
	m.lastCaller.Store(c.from)
	return m.Call(ctx, func(ctx context.Context) error { return m.answer(ctx, c) })
}

func (m *model) answer(ctx context.Context, c *activeCall) (err error) {
	if lora := c.LoRA; lora != nil {
		if ctx, err = m.Fleet.WithAdapterAt(ctx, m.App, options.LoRAModule{Name: cmp.Or(lora.Name, lora.Path), Path: lora.Path}, lora.Fresh); err != nil {
			return err
		}
	}
	switch c.Op {
	case "preload":
		return m.Fleet.PreloadAdapter(ctx, m.App)
	case "load":
		return m.Fleet.Load(ctx, m.App)
	case "unload":
		return m.Fleet.Unload(ctx, m.App)
	case "resize":
		var size struct{ Ranks, Replicas int }
		if err := json.Unmarshal(c.Body, &size); err != nil {
			return fault.BadOption.Errorf("a size must be a whole number: %w", err)
		}
		return m.Fleet.Resize(ctx, m.App, size.Ranks, size.Replicas)
	case "reload":
		return m.reload(ctx, c)
	case "reset":
		return m.ResetPrefixCache(ctx)
	case "info":
		if err := m.reloading.Acquire(ctx, 1); err != nil { // Python keeps the result, so it must not be about to change.
			return err
		}
		defer m.reloading.Release(1)
		info, err := m.Client.TokenizerInfo(ctx)
		if err == nil {
			c.emit(info, 0)
		}
		return err
	case "post":
		data, err := m.Client.Post(ctx, c.Path, c.Body)
		if err == nil {
			c.emit(data, 0)
		}
		return err
	case "pool":
		return m.pool(ctx, c)
	case "stream":
		return library.Locate(m.stream(ctx, c), c.Start, c.Start+max(len(c.Prompts), 1), c.Total)
	}
	return fmt.Errorf("unknown operation %q", c.Op)
}

// reload takes the model's files as they are now. It goes on if ctx ends, until the model is closed.
func (m *model) reload(ctx context.Context, c *activeCall) error {
	if err := m.reloading.Acquire(ctx, 1); err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() {
		defer m.reloading.Release(1)
		done <- m.Call(context.Background(), func(ctx context.Context) error { return m.Fleet.Reload(ctx, m.App) })
	}()
	select {
	case err := <-done:
		if err == nil {
			m.describe(c)
		}
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// stream passes on the chunks of one request or, if the call has prompts, of as many as they need.
func (m *model) stream(ctx context.Context, c *activeCall) error {
	relay := func(ctx context.Context, body json.RawMessage, offset int) error {
		for chunk, err := range m.Client.PostStream(ctx, c.Path, body) {
			if err != nil {
				return err
			}
			c.emit(chunk, offset)
		}
		return nil
	}
	if len(c.Prompts) == 0 {
		return relay(client.WithSerial(ctx, c.serial), c.Body, 0)
	}
	batch := library.Batch{Request: new(openai.CompletionRequest), Serial: c.serial}
	if err := openai.Unmarshal(c.Body, batch.Request); err != nil {
		return err
	}
	for _, prompt := range c.Prompts {
		batch.Sizes = append(batch.Sizes, len(prompt))
	}
	return m.Run(ctx, batch, func(ctx context.Context, start, end int) error {
		return relay(ctx, withList(c.Body, "prompt", c.Prompts[start:end]), start)
	})
}

// pool passes on the replies of as many requests as the call's inputs need.
func (m *model) pool(ctx context.Context, c *activeCall) error {
	var sizes []int
	for _, list := range c.Lists {
		if sizes == nil {
			sizes = make([]int, len(list))
		}
		if len(list) != len(sizes) {
			return errors.New("the lists of a call differ in length")
		}
		for i, entry := range list {
			sizes[i] += len(entry)
		}
	}
	err := m.RunInputs(ctx, sizes, func(ctx context.Context, start, end int) error {
		body := c.Body
		for name, list := range c.Lists {
			body = withList(body, name, list[start:end])
		}
		data, err := m.Client.Post(ctx, c.Path, body)
		if err == nil {
			c.emit(data, start)
		}
		return err
	})
	return library.Locate(err, c.Start, c.Start+len(sizes), c.Total)
}

// withList adds a field to a JSON object that has other fields.
func withList(body json.RawMessage, name string, entries []json.RawMessage) json.RawMessage {
	request := fmt.Appendf(nil, `{%q:[`, name)
	for i, entry := range entries {
		if i > 0 {
			request = append(request, ',')
		}
		request = append(request, entry...)
	}
	return append(append(request, "],"...), body[1:]...)
}

// open loads a model. After an error, nothing of it is left.
func (b *broker) open(ctx context.Context, c *activeCall) error {
	app, err := parseApp(c.Body, c.from.report)
	if err != nil {
		return err
	}
	m := &model{Model: b.library.Add(app.Model), reloading: semaphore.NewWeighted(1)}
	b.forgetClosed(m)
	m.lastCaller.Store(c.from)
	app.Report = func(e progress.Event) { m.lastCaller.Load().report(e) }
	b.models.Store(c.Handle, m)
	if err := m.Open(ctx, app); err != nil {
		b.models.Delete(c.Handle)
		return fmt.Errorf("opening %s: %w", app.Model, err)
	}
	m.describe(c)
	return nil
}

// describe gives the result of an open or a reload.
func (m *model) describe(c *activeCall) { c.emit(map[string]int{"max_model_len": m.MaxModelLen()}, 0) }

func parseApp(body json.RawMessage, report progress.Func) (fleet.App, error) {
	var o opening
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber() // A seed may have 64 bits.
	if err := decoder.Decode(&o); err != nil {
		return fleet.App{}, fault.BadOption.Mark(err)
	}
	if o.Protocol != protocol {
		return fleet.App{}, fmt.Errorf("the Python package speaks protocol %d and the hotseat binary %d: "+
			"reinstall the package, or unset HOTSEAT_EXECUTABLE", o.Protocol, protocol)
	}
	opts := options.Options{TrustRequestChatTemplate: true} // Requests come only from the owner.
	if err := errors.Join(opts.SetAll(o.Options, report), opts.Validate()); err != nil {
		return fleet.App{}, err
	}
	if len(opts.LoRAModules) > 0 {
		report.Report(progress.Event{Stage: progress.Note, Text: "lora_modules only makes room for its adapters: a call uses one if it has a lora_request"})
	}
	return fleet.App{Model: o.Model, Options: opts, Env: environ.Env{Vars: o.Env, Dir: o.Dir}}, nil
}

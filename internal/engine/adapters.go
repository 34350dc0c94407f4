package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/loader"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf"
)

// knownAdapters is how many adapters an engine remembers having checked. It is more than the most slots.
const knownAdapters = 512

// adapter is one version of a LoRA adapter that fits the engine's model.
type adapter struct {
	*hf.Binding
	onDevice device.Adapter // But for its slot.

	// These are what loading it has shown of its values, which its fingerprint makes true for good.
	sound   atomic.Bool
	refusal atomic.Pointer[RequestError]
}

// adapterIndex checks each adapter against the model once. It is safe for concurrent use.
type adapterIndex struct {
	loader  *loader.Adapters // Nil if the model has no slots.
	maxRank int

	mu    sync.Mutex
	known map[string]*adapter // By fingerprint.
}

// find gives the engine's record of a request's adapter, or nil for none. Its error is a *RequestError.
func (x *adapterIndex) find(given *hf.Adapter) (*adapter, error) {
	switch {
	case given == nil:
		return nil, nil
	case x.loader == nil:
		return nil, refuse("model", "the adapter %s can't be used, since its base was started without %s", given.Name, fault.Option("enable_lora"))
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	a := x.known[given.Fingerprint]
	if a == nil {
		binding, err := given.Bind(x.loader.Model.Config, x.maxRank)
		if err != nil {
			return nil, refuse("model", "%v", err)
		}
		for fingerprint := range x.known {
			if len(x.known) < knownAdapters {
				break
			}
			delete(x.known, fingerprint) // Any will do: forgetting one costs only another check.
		}
		a = &adapter{Binding: binding, onDevice: x.loader.Describe(binding)}
		x.known[given.Fingerprint] = a
	}
	if refusal := a.refusal.Load(); refusal != nil {
		return nil, refusal
	}
	return a, nil
}

// adapterLoad is one adapter on its way into a slot.
type adapterLoad struct {
	adapter *adapter
	slot    int
	err     error
}

// adapterLoads is the loop's loads. Each runs on a goroutine of its own, so no step waits for one.
type adapterLoads struct {
	due   []adapterLoad    // Those whose slots a step in flight still uses.
	ended chan adapterLoad // It has room for every slot.
}

// startLoads starts the loads that the scheduler has asked for, as soon as the step in flight is done with their slots.
func (l *loop) startLoads(ctx context.Context, flying *step) {
	for _, load := range l.scheduler.TakeLoads() {
		l.loads.due = append(l.loads.due, adapterLoad{adapter: l.states[load.Seq.ID].adapter, slot: load.Slot})
	}
	l.loads.due = slices.DeleteFunc(l.loads.due, func(load adapterLoad) bool {
		if slices.ContainsFunc(flying.batch.Seqs, func(seq device.Seq) bool { return seq.Adapter.Rank > 0 && seq.Adapter.Slot == load.slot }) {
			return false
		}
		l.ranks.loading.Go(func() {
			load.err = l.ranks.adapters.Load(ctx, load.slot, load.adapter.Binding, !load.adapter.sound.Load())
			l.loads.ended <- load
			signal(l.inbox.wake)
		})
		return true
	})
}

// endLoads tells the scheduler of the loads that have ended. One that failed takes its adapter's requests with it, and no others.
func (l *loop) endLoads() {
	for len(l.loads.ended) > 0 {
		load := <-l.loads.ended
		if l.scheduler.Loaded(load.slot, load.err == nil); load.err == nil {
			load.adapter.sound.Store(true)
			continue
		}
		if errors.Is(load.err, fault.BadModel) {
			refusal := &RequestError{Param: "model", Message: load.err.Error()}
			load.adapter.refusal.Store(refusal)
			load.err = refusal
		}
		for _, state := range l.states {
			if state.seq.Adapter == load.adapter.Fingerprint {
				l.fail(state, load.err)
			}
		}
	}
}

// useAdapter gives a request its adapter, if it has one.
func (state *requestState) useAdapter(a *adapter) {
	if a != nil {
		state.adapter, state.seq.Adapter = a, a.Fingerprint
	}
}

// adapterOnDevice is for a chunk of the scheduler's latest plan.
func (state *requestState) adapterOnDevice() (a device.Adapter) {
	if state.adapter != nil {
		a = state.adapter.onDevice
		a.Slot = state.seq.AdapterSlot()
	}
	return a
}

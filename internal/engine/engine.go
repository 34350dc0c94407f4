package engine

import (
	"context"
	"errors"
	"io"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/sched"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/progress"
)

// headroom is the scheduler's, in tokens. It spreads the cost of starting a
// sequence again over about this many steps, and idles 8 blocks for each.
const headroom = 128

// ErrClosed is why an engine ended if Close ended it.
var ErrClosed = errors.New("the engine is closed")

// ErrVacated is why an engine ended if Vacate ended it.
var ErrVacated = errors.New("the model has been evicted")

// Config says what to run, and where.
type Config struct {
	Manifest *hf.Manifest
	Plan     plan.Plan
	Options  options.Options
	Env      environ.Env
	Report   progress.Func
	Stock    *Stock // What has been readied before the model was known, or nil.

	// The rest is for a replica that spans machines. The process with rank 0
	// calls Start, and each of the others calls Follow.

	// Local is which of the plan's ranks this process drives. The zero value is all.
	Local plan.Span
	Peers device.Peers
	// Followers, for Start only, copies its bytes to every Follow. It is written
	// to while Peers is in use, so neither may wait for the other.
	Followers io.Writer

	newDrafter func() drafter // Tests put their own in place of the options' method.
}

// Stats is an engine's present load, and its totals so far.
type Stats struct {
	sched.Stats
	Steps           int64
	StepTokens      int64     // Computed in all of them.
	StepSizes       [33]int64 // Element i counts the steps of up to 2^i tokens, and more than half that.
	PromptTokens    int64     // Of the requests that have had their first update.
	GeneratedTokens int64
	Drafting        DraftStats
}

// Engine is a running model. It is safe for concurrent use: callers touch only
// the inbox and their streams, and the loop's goroutine owns the rest.
type Engine struct {
	limits     Limits
	pooling    *arch.Pooling
	seed       uint64
	byPriority bool
	adapters   adapterIndex
	inbox      inbox
	sizes      int // How many the KV cache can take.
	demand     <-chan int

	stop context.CancelCauseFunc
	done chan struct{} // Closed when no request will progress again.
	life *task         // Ends when the devices are closed, too.
}

// Start loads a model and starts to serve requests. ctx bounds only the loading.
func Start(ctx context.Context, config Config) (*Engine, error) {
	return start(ctx, config, config.Stock.open)
}

func start(ctx context.Context, config Config, open func(device.Config) (device.Group, error)) (*Engine, error) {
	if config.Peers != nil && len(config.Plan.Sizes) > 0 {
		return nil, errors.New("the KV cache of a replica that spans machines can't be resized")
	}
	r, err := load(ctx, config, open)
	if err != nil {
		return nil, err
	}
	e := &Engine{
		limits:     LimitsOf(&config.Manifest.Config, config.Plan.MaxModelLen),
		pooling:    config.Manifest.Config.Pooling,
		seed:       uint64(config.Options.Seed),
		byPriority: config.Options.SchedulingPolicy == "priority",
		inbox:      inbox{wake: make(chan struct{}, 1), open: map[int]*Stream{}},
		done:       make(chan struct{}),
	}
	l := &loop{masker: masker{vocab: e.limits.Vocab}, ranks: r, scheduler: newScheduler(config), inbox: &e.inbox, states: map[int]*requestState{}}
	l.sizer, l.speculator = newSizer(config.Plan), newSpeculator(config)
	l.totals.Drafting.Longest = l.speculator.draftLen
	e.sizes, e.demand = len(config.Plan.Sizes), l.sizer.demands
	_, maxRank := config.Options.LoRALimits()
	e.adapters = adapterIndex{loader: r.adapters, maxRank: min(maxRank, config.Plan.Slots.Rank), known: map[string]*adapter{}}
	l.loads.ended = make(chan adapterLoad, config.Plan.Slots.Count)
	l.postStats()

	ctx, e.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	e.life = spawn(func() error {
		e.inbox.shut(r.drive(ctx, l.run))
		close(e.done)
		r.vacating = errors.Is(context.Cause(ctx), ErrVacated)
		return r.close()
	})
	return e, nil
}

func newScheduler(config Config) *sched.Scheduler {
	p, model := config.Plan, &config.Manifest.Config
	reusesPrefixes := !model.Headless || model.Pooling.Kind == arch.LastToken && !model.TwoWay()
	s := sched.New(sched.Config{
		Caches: p.Caches, States: p.States, MaxSeqs: p.MaxSeqs, MaxTokens: p.MaxTokens, MaxOutputs: p.MaxOutputs,
		MixedPrefill: p.MixedPrefill, ShortPrefill: p.ShortPrefill,
		Adapters: p.Slots.Count, Headroom: headroom, Whole: model.TwoWay(), LongAfter: model.LongAfter(),
		MaxGuesses: p.MaxGuesses, DraftLen: config.Options.Speculation.DraftLen(),
		Lookahead:   model.MTP != nil,
		PrefixCache: !config.Options.DisablePrefixCaching && reusesPrefixes,
	})
	if len(p.Sizes) > 0 {
		s.Resize(p.Sizes[p.Size].Blocks, p.Sizes[p.Size].States)
	}
	return s
}

// Submit queues requests, all or none, and gives a stream for each. Together they
// take turns with those of other calls. It keeps none of their memory. The error for a bad one is a *RequestError.
func (e *Engine) Submit(requests ...Request) ([]*Stream, error) {
	states, streams := make([]*requestState, len(requests)), make([]*Stream, len(requests))
	shared := new(maskTime)
	for i := range requests {
		if err := e.limits.Check(&requests[i]); err != nil {
			return nil, err
		}
		adapter, err := e.adapters.find(requests[i].Adapter)
		if err != nil {
			return nil, err
		}
		if requests[i].Pool {
			states[i] = newPooledState(&requests[i], e.limits, e.pooling.Kind)
		} else {
			states[i] = newRequestState(&requests[i], e.limits.Vocab, e.limits.Context)
		}
		states[i].useAdapter(adapter)
		streams[i] = &Stream{engine: e, wake: make(chan struct{}, 1)}
		states[i].stream, states[i].maskTime = streams[i], shared
		if e.byPriority {
			states[i].seq.Priority = requests[0].Priority
		}
	}
	err := e.inbox.add(states, func(i, id int) {
		states[i].seq.ID, streams[i].id, states[i].seed = id, id, mix(e.seed, id)
		if seed := requests[i].Seed; seed != nil {
			states[i].seed = *seed
		} else if serial := requests[i].Serial; serial != nil {
			states[i].seed = mix(e.seed, int(*serial))
		}
	})
	if err != nil {
		return nil, err
	}
	return streams, nil
}

// ResetPrefixCache keeps the requests that are submitted after it from reusing what
// has been computed so far. It doesn't disturb those that are running.
func (e *Engine) ResetPrefixCache() { e.inbox.resetPrefixCache() }

// Stats reports on the engine.
func (e *Engine) Stats() Stats {
	e.inbox.mu.Lock()
	defer e.inbox.mu.Unlock()
	return e.inbox.stats
}

// Done is closed when the engine has ended, by Close or by a failure.
func (e *Engine) Done() <-chan struct{} { return e.done }

// Err says why the engine ended, or is nil if it hasn't.
func (e *Engine) Err() error {
	e.inbox.mu.Lock()
	defer e.inbox.mu.Unlock()
	return e.inbox.err
}

// Close fails the unfinished requests with ErrClosed, and frees the devices.
func (e *Engine) Close() error {
	e.stop(ErrClosed)
	<-e.life.done
	return e.life.err
}

// Vacate is a quicker Close, for a process that is about to exit. It leaves the plan's Overhead for the exit to free.
func (e *Engine) Vacate() error {
	e.stop(ErrVacated)
	<-e.life.done
	return e.life.err
}

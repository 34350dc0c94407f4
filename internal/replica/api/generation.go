package api

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hotseat/hotseat/internal/openai"
)

// generation is a request that the engine has accepted.
//
// A goroutine for each choice follows its sequence, decodes it and publishes
// what it has gained. None of them writes to the client, so a stop string
// frees a sequence however slowly the reply is read, and a slow reader gets
// fewer, larger chunks. The handler takes the deltas, and must call close.
type generation struct {
	*generationSpec
	server   *server
	header   http.Header // The request's.
	prompts  []prompt
	siblings []siblings // By prompt.
	arrived  time.Time
	release  func() // Gives back its part of the budget.

	ctx       context.Context // Ends with the request, or with the first sequence that fails.
	cancel    context.CancelCauseFunc
	followers sync.WaitGroup
	wake      chan struct{} // Holds a signal if changed may have grown.
	unsent    atomic.Int64  // The sizes of the deltas that wait to be sent. See hold.

	mu      sync.Mutex
	pending []*delta // By choice; nil if it has nothing new.
	changed []*delta // The same deltas, in the order that they came.

	// The handler's own account of what it has taken.
	unfinished int
	usage      openai.Usage
}

// start checks a request against the model and submits it, all or none.
func (s *server) start(r *http.Request, spec *generationSpec) (*generation, error) {
	ctx, arrived := r.Context(), time.Now()
	defer endIntake(ctx)
	if err := s.supports(taskGenerate); err != nil {
		return nil, err
	}
	// The engine accepts a stop token that the model lacks, but from a client it is a mistake.
	if err := s.limits.CheckIDs("stop_token_ids", spec.StopTokenIDs...); err != nil {
		return nil, asHTTP(err)
	}
	if err := s.text.needTokenizer("stop"); err != nil && len(spec.Stop) > 0 {
		return nil, err
	}
	var err error
	if spec.adapter, err = s.adapters.of(r); err != nil {
		return nil, err
	}
	prompts, err := s.tokenizeAll(ctx, spec)
	if err != nil {
		return nil, err
	}
	intakeOf(ctx).strings.release() // A long chat must not wait while this request waits for others' replies.
	if err := s.constrain(ctx, spec); err != nil {
		return nil, err
	}
	release, err := s.admit(ctx, spec, prompts)
	if err != nil {
		return nil, err
	}
	sequences, err := s.engine.Submit(requests(spec, r.Header, s.request(spec), prompts)...)
	if err != nil {
		release()
		return nil, asHTTP(err)
	}

	g := &generation{
		generationSpec: spec, server: s, header: r.Header, prompts: prompts, arrived: arrived, release: release,
		wake:       make(chan struct{}, 1),
		pending:    make([]*delta, len(sequences)),
		siblings:   make([]siblings, len(prompts)),
		unfinished: len(sequences),
	}
	for _, p := range prompts {
		g.usage.PromptTokens += len(p.ids)
	}
	g.ctx, g.cancel = context.WithCancelCause(ctx)
	for index, seq := range sequences {
		g.followers.Go(func() { g.follow(index, seq) })
	}
	return g, nil
}

// close cancels whatever still runs, waits for the followers, and gives back its part of the budget.
func (g *generation) close() {
	g.cancel(nil)
	g.followers.Wait()
	g.release()
}

// promptOf gives the prompt that a choice continues.
func (g *generation) promptOf(index int) prompt { return g.prompts[index/g.Choices()] }

// follow decodes one choice's sequence until it ends, and publishes each delta when it is due.
func (g *generation) follow(index int, seq sequence) {
	defer seq.Cancel()
	p := g.promptOf(index)
	watch := g.server.metrics.watch(g.arrived, p, g.Choices(), g.adapter)
	watch.siblings = &g.siblings[index/g.Choices()]
	var decoder *decoder // It is made on need, since most of a large request's sequences are waiting.
	d, held := &delta{index: index, size: p.replyBytes, first: true}, 0
	for {
		update, err := seq.Next(g.ctx)
		if err != nil {
			watch.fail(g.ctx.Err() != nil)
			g.cancel(asHTTP(err))
			return
		}
		if decoder == nil {
			decoder, watch.started = g.newDecoder(p), update.Started
			defer decoder.close()
			d.cached, d.promptScores = update.CachedTokens, update.PromptLogprobs
		}
		earlier := len(d.ids)
		decoder.decode(d, update)
		watch.advance(len(d.ids)-earlier, d.finish)
		countTokens(g.ctx, 0, len(d.ids)-earlier)

		// A stream's choices that still run aren't counted, since the KV cache bounds them.
		due, finished := decoder.due(d), d.finish != ""
		if due || !g.Stream {
			g.hold(d.size - held)
			held = d.size
		}
		if due {
			if g.publish(d); finished {
				return
			}
			d, held = &delta{index: index}, 0
		}
	}
}

// publish hands d over to the handler, by itself or as part of one that still waits.
func (g *generation) publish(d *delta) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if waiting := g.pending[d.index]; waiting != nil {
		waiting.merge(d)
		return
	}
	g.pending[d.index], g.changed = d, append(g.changed, d)
	select {
	case g.wake <- struct{}{}:
	default:
	}
}

// next waits for news, and takes it all. It may be called while unfinished isn't 0.
func (g *generation) next() ([]*delta, error) {
	select {
	case <-g.wake:
		return g.take(), nil
	case <-g.ctx.Done():
		return nil, context.Cause(g.ctx)
	}
}

// all waits for the end, and gives each choice as one delta, in order.
func (g *generation) all() ([]*delta, error) {
	g.followers.Wait()
	if err := context.Cause(g.ctx); err != nil {
		return nil, err
	}
	deltas := g.take()
	slices.SortFunc(deltas, func(a, b *delta) int { return a.index - b.index })
	return deltas, nil
}

func (g *generation) take() []*delta {
	g.mu.Lock()
	defer g.mu.Unlock()
	deltas := g.changed
	g.changed = nil
	for _, d := range deltas {
		g.pending[d.index] = nil
		g.usage.CompletionTokens += len(d.ids)
		if d.first && d.index%g.Choices() == 0 {
			g.usage.PromptTokensDetails.CachedTokens += d.cached
		}
		if d.finish != "" {
			g.unfinished--
		}
	}
	g.usage.TotalTokens = g.usage.PromptTokens + g.usage.CompletionTokens
	return deltas
}

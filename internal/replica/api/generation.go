package api

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hotseat/hotseat/internal/engine"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/tokenizer"
	"github.com/hotseat/hotseat/internal/openai"
)

// generation is a job that the engine has accepted.
//
// A goroutine for each choice follows its sequence, decodes it and adds to the
// choice's pending delta. None of them writes to the client, so a stop string
// frees a sequence however slowly the reply is read, and a slow reader gets
// fewer, larger chunks. The handler takes the deltas, and must call close.
type generation struct {
	*job
	server  *server
	header  http.Header // The request's.
	prompts []prompt
	arrived time.Time

	ctx       context.Context // Ends with the request, or with the first sequence that fails.
	cancel    context.CancelCauseFunc
	followers sync.WaitGroup
	wake      chan struct{} // Holds a signal if changed may have grown.

	mu      sync.Mutex
	pending []*delta // By choice; nil if it has nothing new.
	changed []*delta // Those that are due to be sent, in the order that they became so.

	// The handler's own account of what it has taken.
	unfinished int
	usage      openai.Usage
}

// delta is what one choice has gained since the handler last looked.
type delta struct {
	index int

	// Only a choice's first delta has these.
	first        bool
	cached       int
	promptScores []device.Result

	tokens []device.Result
	pieces []string // The text that each of tokens released, and then what was held back until the end.
	finish openai.FinishReason
	reason openai.StopReason
}

func (d *delta) text() string { return strings.Join(d.pieces, "") }

// start checks a job against the model and submits it, all or none.
func (s *server) start(r *http.Request, j *job) (*generation, error) {
	ctx, arrived := r.Context(), time.Now()
	defer endIntake(ctx)
	if err := s.limits.CheckIDs("stop_token_ids", j.StopTokenIDs...); err != nil { // The engine would only never meet them.
		return nil, asHTTP(err)
	}
	prompts, err := s.tokenizeAll(ctx, j)
	if err != nil {
		return nil, err
	}
	var usage openai.Usage
	for _, p := range prompts {
		usage.PromptTokens += len(p.ids)
	}
	if held := usage.PromptTokens + len(prompts)*len(j.AllowedTokenIDs); held*j.Choices() > openai.MaxPromptTokens {
		return nil, openai.Invalid("n", "%d prompt and allowed tokens with n = %d make more than %d: split the request",
			held, j.Choices(), openai.MaxPromptTokens)
	}
	sequences, err := s.engine.Submit(requests(j, r.Header, s.request(j), prompts)...)
	if err != nil {
		return nil, asHTTP(err)
	}

	g := &generation{
		job: j, server: s, header: r.Header, prompts: prompts, arrived: arrived, usage: usage,
		wake:       make(chan struct{}, 1),
		pending:    make([]*delta, len(sequences)),
		unfinished: len(sequences),
	}
	g.ctx, g.cancel = context.WithCancelCause(ctx)
	for index, seq := range sequences {
		g.followers.Go(func() { g.follow(index, seq) })
	}
	return g, nil
}

// close cancels whatever still runs, and waits for the followers.
func (g *generation) close() {
	g.cancel(nil)
	g.followers.Wait()
}

// promptOf gives the prompt that a choice continues.
func (g *generation) promptOf(index int) prompt { return g.prompts[index/g.Choices()] }

func (g *generation) follow(index int, seq sequence) {
	defer seq.Cancel()
	p := g.promptOf(index)
	watch := g.server.metrics.watch(g.arrived, p, g.Choices())
	var decoder *tokenizer.Stream // Made on need, since most of a large request's sequences are waiting.
	for first := true; ; first = false {
		update, err := seq.Next(g.ctx)
		if err != nil {
			watch.fail(g.ctx.Err() != nil)
			g.cancel(err)
			return
		}
		if first {
			decoder, watch.started = g.newDecoder(p), update.Started
		}
		d := g.decode(decoder, update)
		d.index, d.first = index, first
		finished := d.finish != ""
		watch.advance(len(d.tokens), d.finish)
		countTokens(g.ctx, 0, len(d.tokens))
		g.publish(d)
		if finished {
			return
		}
	}
}

func (g *generation) newDecoder(p prompt) *tokenizer.Stream {
	return g.server.text.tokenizer.NewStream(p.ids, tokenizer.StreamOptions{
		Stop:        g.Stop,
		IncludeStop: g.IncludeStopStrInOutput,
		SkipSpecial: orDefault(g.SkipSpecialTokens, true),
		MinTokens:   g.MinTokens,
	})
}

// decode turns an update into text. It drops the tokens that the engine
// sampled after a stop string, so a reply doesn't depend on how far ahead that ran.
func (g *generation) decode(decoder *tokenizer.Stream, update engine.Update) *delta {
	d := &delta{cached: update.CachedTokens, promptScores: update.PromptLogprobs, tokens: update.Tokens}
	for i, token := range update.Tokens {
		var piece string
		stops := update.Finish == engine.Stopped && i == len(update.Tokens)-1
		if !stops || g.IncludeStopStrInOutput {
			piece, d.reason.Text = decoder.Add(token.Token)
		}
		d.pieces = append(d.pieces, piece)
		if stops && slices.Contains(g.StopTokenIDs, token.Token) {
			d.reason.Token = &token.Token
		}
		if stops || d.reason.Text != "" {
			d.tokens, d.finish = update.Tokens[:i+1], openai.FinishStop
			break
		}
	}
	if d.finish == "" && update.Finish != engine.Unfinished {
		d.finish = openai.FinishLength
	}
	if d.finish != "" && d.reason.Text == "" {
		d.pieces = append(d.pieces, decoder.Flush())
	}
	return d
}

// publish hands d over to the handler, by itself or as part of one that still waits.
func (g *generation) publish(d *delta) {
	g.mu.Lock()
	defer g.mu.Unlock()
	waiting := g.pending[d.index]
	if waiting != nil {
		waiting.tokens = append(waiting.tokens, d.tokens...)
		waiting.pieces = append(waiting.pieces, d.pieces...)
		waiting.finish, waiting.reason = d.finish, d.reason
	} else {
		d.tokens = slices.Clip(d.tokens) // The array is the engine's.
		g.pending[d.index] = d
	}
	due := waiting == nil
	if g.StreamOptions != nil && g.StreamOptions.FinalOnly {
		due = d.finish != ""
	}
	if !due {
		return
	}
	g.changed = append(g.changed, g.pending[d.index])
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
		g.usage.CompletionTokens += len(d.tokens)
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

package api

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/hotseat/hotseat/internal/engine"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/openai"
)

// prompt is a tokenized prompt that fits the context.
type prompt struct {
	ids        []int
	text       string // As it was given. Empty if it came as ids, or was truncated.
	framed     bool   // The ids have the special tokens that the tokenizer adds around text.
	maxTokens  int    // How many tokens may follow it.
	replyBytes int    // The size of each of its choices before anything is generated.
}

func (s *server) tokenizeAll(ctx context.Context, spec *generationSpec) ([]prompt, error) {
	return inParallel(ctx, len(spec.prompts), func(i int) (prompt, error) {
		p, err := s.prepare(spec, spec.prompts[i])
		countTokens(ctx, len(p.ids), 0)
		return p, err
	})
}

// inParallel prepares a request's prompts on every core. Of several faults it reports the first.
func inParallel[Prompt any](ctx context.Context, count int, prepare func(i int) (Prompt, error)) ([]Prompt, error) {
	prompts, errs := make([]Prompt, count), make([]error, count)
	var (
		taken   atomic.Int64
		workers sync.WaitGroup
	)
	work := func() {
		for i := int(taken.Add(1)) - 1; i < len(prompts) && ctx.Err() == nil; i = int(taken.Add(1)) - 1 {
			if prompts[i], errs[i] = prepare(i); errs[i] != nil { // Every earlier prompt has been taken, and the later ones can't matter.
				taken.Store(int64(len(prompts)))
			}
		}
	}
	for range min(len(prompts), runtime.GOMAXPROCS(0)) - 1 {
		workers.Go(work)
	}
	work()
	workers.Wait()

	for i, err := range errs {
		if err != nil && len(prompts) > 1 {
			return nil, fault.AtPrompt(i, err)
		}
	}
	return prompts, cmp.Or(errs[0], ctx.Err())
}

func (s *server) prepare(spec *generationSpec, given openai.Prompt) (p prompt, err error) {
	p = prompt{ids: given.IDs, text: given.Text}
	if p.ids == nil {
		p.framed = orDefault(spec.AddSpecialTokens, !spec.templated)
		if p.ids, err = s.text.tokenizer.Encode(p.text, p.framed); err != nil {
			return p, openai.Invalid("prompt", "%v", err)
		}
	}
	if spec.TruncatePromptTokens != nil {
		p = s.truncate(spec, p)
	}
	p.replyBytes = s.promptBytes(spec, given, p.ids)
	p.maxTokens, err = s.room(spec, p.ids)
	return p, err
}

func (s *server) truncate(spec *generationSpec, p prompt) prompt {
	keep := *spec.TruncatePromptTokens
	if keep == -1 {
		keep = max(1, s.limits.Context-orDefault(spec.MaxTokens.Tokens, 1))
	}
	switch {
	case len(p.ids) <= keep:
		return p
	case spec.TruncationSide == "right":
		return prompt{ids: p.ids[:keep]}
	}
	return prompt{ids: p.ids[len(p.ids)-keep:]}
}

// room gives how many tokens may follow a prompt. A limit that the request chose
// must fit, while a default one gives way to the context.
func (s *server) room(spec *generationSpec, prompt []int) (int, error) {
	wanted := orDefault(spec.MaxTokens.Or(spec.defaultLimit).Tokens, s.limits.Context)
	wanted = min(wanted, orDefault(s.defaults.TokenCap, wanted))
	room, err := s.limits.Room(prompt, wanted, spec.MaxTokens.Tokens == nil || spec.ClipMaxTokens)
	if err == nil && spec.MinTokens > wanted {
		err = openai.Invalid("min_tokens", "min_tokens is %d, but max_tokens is only %d", spec.MinTokens, wanted)
	}
	return room, asHTTP(err)
}

// asHTTP makes the engine's refusal of a request a 400. Any other error stays as it is.
func asHTTP(err error) error {
	if refusal, ok := errors.AsType[*engine.RequestError](err); ok {
		return openai.Invalid(refusal.Param, "%v", err)
	}
	if errors.Is(err, hf.ErrAdapterChanged) {
		return openai.Invalid("model", "%v: %s", err, adviceOnChange)
	}
	if _, ok := errors.AsType[*engine.ConstraintError](err); ok {
		return openai.Invalid("", "%v", err)
	}
	return err
}

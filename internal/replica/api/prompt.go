package api

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/openai"
)

// prompt is a tokenized prompt that fits the context.
type prompt struct {
	ids       []int
	text      string // As it was given. Empty if it came as ids, or was truncated.
	maxTokens int    // How many tokens may follow it.
}

// tokenizeAll prepares a job's prompts on every core. Of several faults it reports the first.
func (s *server) tokenizeAll(ctx context.Context, j *job) ([]prompt, error) {
	prompts, errs := make([]prompt, len(j.prompts)), make([]error, len(j.prompts))
	var (
		taken   atomic.Int64
		workers sync.WaitGroup
	)
	work := func() {
		for i := int(taken.Add(1)) - 1; i < len(prompts) && ctx.Err() == nil; i = int(taken.Add(1)) - 1 {
			prompts[i], errs[i] = s.prepare(j, j.prompts[i])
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

func (s *server) prepare(j *job, given openai.Prompt) (p prompt, err error) {
	p = prompt{ids: given.IDs, text: given.Text}
	if p.ids == nil {
		if p.ids, err = s.text.tokenizer.Encode(p.text, orDefault(j.AddSpecialTokens, !j.templated)); err != nil {
			return p, openai.Invalid("prompt", "%v", err)
		}
	}
	if len(p.ids) == 0 {
		return p, openai.Invalid("prompt", "the prompt has no tokens, and the model needs at least one to continue from")
	}
	if err := s.checkIDs("prompt", p.ids...); err != nil {
		return p, err
	}
	if j.TruncatePromptTokens != nil {
		p = s.truncate(j, p)
	}
	p.maxTokens, err = s.room(j, len(p.ids))
	return p, err
}

func (s *server) truncate(j *job, p prompt) prompt {
	keep := *j.TruncatePromptTokens
	if keep == -1 {
		keep = max(1, s.context-orDefault(j.MaxTokens.Tokens, 1))
	}
	switch {
	case len(p.ids) <= keep:
		return p
	case j.TruncationSide == "right":
		return prompt{ids: p.ids[:keep]}
	}
	return prompt{ids: p.ids[len(p.ids)-keep:]}
}

// room gives how many tokens may follow a prompt of this length. A limit that
// the request chose must fit; a default one gives way to the context.
func (s *server) room(j *job, length int) (int, error) {
	left := s.context - length
	wanted := orDefault(j.MaxTokens.Or(j.defaultLimit).Tokens, s.context)
	switch {
	case left < min(wanted, 1):
		return 0, s.tooLong("prompt", "the prompt has %d tokens, which leaves no room for a reply: shorten it", length)
	case wanted > left && j.MaxTokens.Tokens != nil && !j.ClipMaxTokens:
		return 0, s.tooLong("max_tokens", "the prompt has %d tokens and max_tokens is %d: shorten it, or ask for at most %d", length, wanted, left)
	case j.MinTokens > wanted:
		return 0, openai.Invalid("min_tokens", "min_tokens is %d, but max_tokens is only %d", j.MinTokens, wanted)
	}
	return min(wanted, left), nil
}

// tooLong opens with OpenAI's words, since clients look for them to know when to trim a history.
func (s *server) tooLong(param, format string, args ...any) error {
	return openai.Invalid(param, "This model's maximum context length is %d tokens, but %s", s.context, fmt.Sprintf(format, args...))
}

func (s *server) checkIDs(param string, ids ...int) error {
	for _, id := range ids {
		if id < 0 || id >= s.vocab {
			return openai.Invalid(param, "%s has the token id %d, but the model's ids are 0 to %d", param, id, s.vocab-1)
		}
	}
	return nil
}

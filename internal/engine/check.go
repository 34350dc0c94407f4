package engine

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
)

// Limits is what a model can take. Its methods are the only checks of a request's
// tokens. Their errors are *RequestErrors, in words for whoever sent the request.
type Limits struct {
	Vocab   int // The model's, which may be larger than its tokenizer's.
	Context int // The most tokens in a prompt and its reply together.

	Headless, Pools bool // It can't generate, and it can pool.
	TokenTypes      int  // As in arch.Config.
}

// LimitsOf gives the limits of a model that is planned with that context.
func LimitsOf(model *arch.Config, context int) Limits {
	return Limits{Vocab: model.Vocab, Context: context, Headless: model.Headless, Pools: model.Pooling != nil, TokenTypes: model.TokenTypes}
}

// Check refuses whatever could fail, or stay for ever, in a batch that others share.
func (l Limits) Check(r *Request) error {
	if r.Pool {
		return l.checkPooled(r)
	}
	if l.Headless {
		return refuse("model", "this model embeds or scores text, and can't generate any")
	}
	if r.MaxTokens < 0 || r.MinTokens < 0 {
		return refuse("max_tokens", "max_tokens is %d and min_tokens is %d, but neither can be negative", r.MaxTokens, r.MinTokens)
	}
	if _, err := l.Room(r.Prompt, r.MaxTokens, true); err != nil {
		return err
	}
	for _, top := range []*int{r.Logprobs, r.PromptLogprobs} {
		if top != nil && (*top < 0 || *top > device.MaxTop) {
			return refuse("logprobs", "logprobs can list from 0 to %d alternatives, not %d", device.MaxTop, *top)
		}
	}
	return cmp.Or(l.CheckIDs("allowed_token_ids", r.Allowed...), checkSampling(&r.Sampling), l.checkBias(r))
}

func (l Limits) checkPooled(r *Request) error {
	switch {
	case !l.Pools:
		return refuse("model", "this model generates text, and has no pooling to embed or score any with")
	case len(r.Prompt) == 0:
		return refuse("input", "the input has no tokens, and the model needs at least one")
	case len(r.Prompt) > l.Context:
		return refuse("input", "This model's maximum context length is %d tokens, but the input has %d tokens: shorten it, or set truncate_prompt_tokens", l.Context, len(r.Prompt))
	case r.TokenTypes != nil && len(r.TokenTypes) != len(r.Prompt):
		return refuse("token_type_ids", "there are %d token types for %d tokens", len(r.TokenTypes), len(r.Prompt))
	}
	for _, id := range r.TokenTypes {
		if l.TokenTypes > 1 && (id < 0 || id >= l.TokenTypes) {
			return refuse("token_type_ids", "a token has the type %d, but the model's types are 0 to %d", id, l.TokenTypes-1)
		}
	}
	return l.CheckIDs("input", r.Prompt...)
}

// Room checks a prompt, and gives how many tokens may follow it: maxTokens or,
// if clip is set and they don't fit, the rest of the context.
func (l Limits) Room(prompt []int, maxTokens int, clip bool) (int, error) {
	// These are OpenAI's words, which clients look for to know when to trim a history.
	const tooLong = "This model's maximum context length is %d tokens, but the prompt has %d tokens"
	if err := l.CheckIDs("prompt", prompt...); err != nil {
		return 0, err
	}
	left := l.Context - len(prompt)
	switch {
	case len(prompt) == 0:
		return 0, refuse("prompt", "the prompt has no tokens, and the model needs at least one to continue from")
	case left < min(maxTokens, 1):
		return 0, refuse("prompt", tooLong+", which leaves no room for a reply: shorten it", l.Context, len(prompt))
	case left < maxTokens && !clip:
		return 0, refuse("max_tokens", tooLong+" and max_tokens is %d: shorten it, or ask for at most %d", l.Context, len(prompt), maxTokens, left)
	}
	return min(maxTokens, left), nil
}

// CheckIDs refuses token ids that the model lacks. param is the field that they came from.
func (l Limits) CheckIDs(param string, ids ...int) error {
	for _, id := range ids {
		if id < 0 || id >= l.Vocab {
			return refuse(param, "%s has the token id %d, but the model's ids are 0 to %d", param, id, l.Vocab-1)
		}
	}
	return nil
}

func refuse(param, format string, args ...any) error {
	return &RequestError{Param: param, Message: fmt.Sprintf(format, args...)}
}

func checkSampling(s *device.Sampling) error {
	const most = math.MaxFloat32
	for _, field := range []struct {
		name               string
		value, least, most float32
	}{
		{"temperature", s.Temperature, 0, most},
		{"repetition_penalty", s.Repetition, 0, most},
		{"frequency_penalty", s.Frequency, -most, most},
		{"presence_penalty", s.Presence, -most, most},
		{"min_p", s.MinP, 0, 1},
		{"top_p", s.TopP, 0, 1},
		{"top_k", float32(s.TopK), 0, most},
	} {
		if inRange := field.least <= field.value && field.value <= field.most; !inRange { // NaN is in none.
			return refuse(field.name, "%s is %g, but must be from %g to %g", field.name, field.value, field.least, field.most)
		}
	}
	return nil
}

func (l Limits) checkBias(r *Request) error {
	seen := make(map[int]bool, len(r.Sampling.Bias))
	for _, bias := range r.Sampling.Bias {
		if err := l.CheckIDs("logit_bias", bias.Token); err != nil {
			return err
		}
		switch {
		case seen[bias.Token]:
			return refuse("logit_bias", "logit_bias has token id %d twice", bias.Token)
		case math.IsNaN(float64(bias.Value)) || math.IsInf(float64(bias.Value), 1):
			return refuse("logit_bias", "logit_bias for token id %d is %g: give a finite number", bias.Token, bias.Value)
		}
		seen[bias.Token] = true
	}
	forbidden := map[int]bool{}
	for _, bias := range r.earlyBias(l.Vocab) {
		if math.IsInf(float64(bias.Value), -1) {
			forbidden[bias.Token] = true
		}
	}
	free := func(token int) bool { return !forbidden[token] }
	if len(forbidden) == l.Vocab || len(r.Allowed) > 0 && !slices.ContainsFunc(r.Allowed, free) {
		return refuse("", "no token is left to sample: allow one that isn't a stop token, or drop min_tokens")
	}
	return nil
}

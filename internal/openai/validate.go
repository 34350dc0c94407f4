package openai

import (
	"bytes"
	"math"
	"slices"
	"strconv"
	"strings"
)

// The limits of one request, all well above real use. checkShape enforces those on lists.
const (
	MaxBodyBytes    = 256 << 20
	MaxDepth        = 64      // Of JSON nesting.
	MaxValues       = 1 << 20 // In all of its JSON, but for prompts and token ids.
	MaxIDs          = 1 << 24 // In any one list.
	MaxMessages     = 1 << 16
	MaxParts        = 1 << 16 // Content parts and tool calls, in all messages. Each costs as much as a message.
	MaxAllowed      = 1 << 20 // Entries in allowed_token_ids. No tokenizer has more tokens.
	MaxLabelBytes   = 4096    // Of request_id, and of cache_salt. Each choice repeats them.
	MaxN            = 16384   // Choices for each prompt.
	MaxChoices      = 1 << 17 // Prompts times n.
	MaxPromptTokens = 1 << 27 // In all prompts together, each with Params.ListedTokens, times n.
	MaxStops        = 256     // Stop strings.
	MaxStopBytes    = 16384   // In all of them together.
	MaxTokenList    = 1024    // Entries in logit_bias, and in stop_token_ids.
	MaxBadWords     = 1024    // Entries in bad_words.
	MaxBadWordBytes = 16384   // In all of them together.
	MaxChoiceTexts  = 1 << 16 // Entries in structured_outputs.choice.
	MaxChoiceBytes  = 1 << 20 // In all of them together.
	MaxTopLogprobs  = 20      // Alternatives at each position.
)

// unsupported holds the fields that would change the output and aren't built.
// They are parsed only to be refused by name.
type unsupported struct {
	BestOf *int `json:"best_of,omitempty"`

	Audio               Present `json:"audio,omitempty"`
	Functions           Present `json:"functions,omitempty"`
	LogitsProcessors    Present `json:"logits_processors,omitempty"`
	LogprobTokenIDs     Present `json:"logprob_token_ids,omitempty"`
	PromptEmbeds        Present `json:"prompt_embeds,omitempty"`
	RepetitionDetection Present `json:"repetition_detection,omitempty"`
	Suffix              Present `json:"suffix,omitempty"`
	UseBeamSearch       Present `json:"use_beam_search,omitempty"`
}

// Present is whether a field asks for anything. Clients often send empty ones.
type Present bool

// UnmarshalJSON takes a value of any type.
func (p *Present) UnmarshalJSON(data []byte) error {
	*p = Present(!isEmpty(data))
	return nil
}

func isEmpty(data []byte) bool {
	switch string(data) {
	case "", "null", "false", `""`:
		return true
	}
	return (data[0] == '[' || data[0] == '{') && len(bytes.TrimSpace(data[1:])) == 1
}

// Choices is n, or its default.
func (p *Params) Choices() int {
	if p.N == nil {
		return 1
	}
	return *p.N
}

// Validate checks all that doesn't depend on the model.
func (r *CompletionRequest) Validate() error {
	var c checker
	c.that(len(r.Prompt) > 0, "prompt", "prompt is missing or is an empty list")
	within(&c, "logprobs", r.Logprobs, 0, MaxTopLogprobs)
	c.that(!bool(r.ThinkingTokenBudget), "thinking_token_budget", "thinking_token_budget is not supported for a plain prompt: send messages to /v1/chat/completions")
	c.params(&r.Params, r.MaxTokens.Tokens)
	c.that(len(r.Prompt)*r.Choices() <= MaxChoices, "prompt",
		"%d prompts with n = %d make more than %d choices: split the request", len(r.Prompt), r.Choices(), MaxChoices)
	return c.err
}

// Validate checks all that doesn't depend on the model.
func (r *ChatRequest) Validate() error {
	c := checker{err: r.Conversation.Validate()}
	within(&c, "top_logprobs", &r.TopLogprobs, 0, MaxTopLogprobs)
	c.that(r.Logprobs || r.TopLogprobs == 0, "top_logprobs", "top_logprobs needs logprobs to be true")
	within(&c, "max_completion_tokens", r.MaxCompletionTokens, 0, math.MaxInt32)
	c.toolsAndReasoning(r)
	c.params(&r.Params, r.Limit().Tokens)
	return c.err
}

// Limit is max_completion_tokens, or else max_tokens, its older name.
func (r *ChatRequest) Limit() Limit {
	if r.MaxCompletionTokens != nil {
		return AtMost(*r.MaxCompletionTokens)
	}
	return r.MaxTokens
}

// Validate checks all that doesn't depend on the template.
func (v *Conversation) Validate() error {
	var c checker
	c.that(len(v.Messages) > 0, "messages", "messages is missing or is an empty list")
	c.that(valuesInCalls(v.Messages) <= MaxValues, "messages", "the arguments of tool_calls have too many values: the limit is %d", MaxValues)
	c.that(!v.ContinueFinalMessage || v.AddGenerationPrompt == nil || !*v.AddGenerationPrompt,
		"continue_final_message", "continue_final_message and add_generation_prompt can't both be true")
	c.that(slices.Contains([]string{"", "auto", "string", "openai"}, v.ContentFormat), "chat_template_content_format",
		"chat_template_content_format must be auto, string or openai, not %.20q", v.ContentFormat)
	for _, name := range []string{"messages", "chat_template"} {
		c.that(isNull(v.ChatTemplateKwargs[name]), "chat_template_kwargs", "chat_template_kwargs can't hold %s: it is a field of the request itself", name)
	}
	return c.err
}

// HasTools reports whether Tools is more than null or an empty list.
func (v *Conversation) HasTools() bool { return !isEmpty(v.Tools) }

// checker keeps the first of a run of checks that fails.
type checker struct{ err error }

func (c *checker) that(ok bool, param, format string, args ...any) {
	if !ok && c.err == nil {
		c.err = Invalid(param, format, args...)
	}
}

func within[T int | float64](c *checker, param string, value *T, low, high T) {
	if value != nil {
		c.that(*value >= low && *value <= high, param, "%s must be from %v to %v, not %v", param, low, high, *value)
	}
}

func (c *checker) params(p *Params, maxTokens *int) {
	within(c, "n", p.N, 1, MaxN)
	within(c, "max_tokens", maxTokens, 0, math.MaxInt32)
	within(c, "min_tokens", &p.MinTokens, 0, math.MaxInt32)
	within(c, "prompt_logprobs", p.PromptLogprobs, 0, MaxTopLogprobs)
	within(c, "output_logprobs", p.OutputLogprobs, 0, MaxTopLogprobs)
	c.truncation(p.TruncatePromptTokens, p.TruncationSide)
	c.that(p.Stream || p.StreamOptions == nil, "stream_options", "stream_options needs stream to be true")
	c.labels(p.RequestID, p.CacheSalt)
	c.sampling(p)
	c.stops(p)
	c.format(p)
	c.unsupported(p)
}

// oneOf allows a field to be absent too.
func (c *checker) oneOf(param, value string, choices ...string) {
	last := len(choices) - 1
	c.that(value == "" || slices.Contains(choices, value), param,
		"%s must be %s or %s, not %.20q", param, strings.Join(choices[:last], ", "), choices[last], value)
}

func (c *checker) truncation(keep *int, side string) {
	if keep != nil {
		c.that(*keep >= 1 || *keep == -1, "truncate_prompt_tokens",
			"truncate_prompt_tokens must be at least 1, or -1 for as many as fit, not %d", *keep)
	}
	c.oneOf("truncation_side", side, "left", "right")
}

func (c *checker) labels(requestID, cacheSalt string) {
	c.that(len(requestID) <= MaxLabelBytes, "request_id", "request_id has %d bytes, and the limit is %d", len(requestID), MaxLabelBytes)
	c.that(len(cacheSalt) <= MaxLabelBytes, "cache_salt", "cache_salt has %d bytes, and the limit is %d", len(cacheSalt), MaxLabelBytes)
}

func (c *checker) sampling(p *Params) {
	within(c, "temperature", p.Temperature, 0, 2)
	within(c, "top_p", p.TopP, 0, 1)
	c.that(p.TopP == nil || *p.TopP > 0, "top_p", "top_p must be above 0; for the likeliest token alone, set temperature to 0")
	within(c, "top_k", p.TopK, -1, math.MaxInt32)
	within(c, "min_p", p.MinP, 0, 1)
	within(c, "frequency_penalty", p.FrequencyPenalty, -2, 2)
	within(c, "presence_penalty", p.PresencePenalty, -2, 2)
	within(c, "repetition_penalty", p.RepetitionPenalty, 1e-6, 1e6) // So that a float32 logit stays finite.
	c.that(p.Choices() == 1 || p.Temperature == nil || *p.Temperature > 0, "n",
		"n must be 1 at temperature 0, where all %d choices would be the same", p.Choices())
	c.that(p.AllowedTokenIDs == nil || len(p.AllowedTokenIDs) > 0, "allowed_token_ids", "allowed_token_ids is empty: give at least one id, or null to allow all")

	for key := range p.LogitBias {
		id, err := strconv.Atoi(key)
		c.that(err == nil && strconv.Itoa(id) == key, "logit_bias", "the keys of logit_bias must be token ids, not %.20q", key)
	}
}

func (c *checker) stops(p *Params) {
	size := 0
	for _, stop := range p.Stop {
		c.that(stop != "", "stop", "stop can't hold an empty string")
		size += len(stop)
	}
	c.that(size <= MaxStopBytes, "stop", "stop has %d bytes in all, and the limit is %d", size, MaxStopBytes)

	size = 0
	for _, word := range p.BadWords {
		c.that(strings.TrimSpace(word) != "", "bad_words", "bad_words can't hold an empty or blank string")
		size += len(word)
	}
	c.that(size <= MaxBadWordBytes, "bad_words", "bad_words has %d bytes in all, and the limit is %d", size, MaxBadWordBytes)
}

func (c *checker) unsupported(p *Params) {
	c.that(!bool(p.Functions), "functions", "functions is not supported: give them as tools, which replaced it")
	for _, field := range []struct {
		name  string
		asked Present
	}{
		{"best_of", Present(p.BestOf != nil && *p.BestOf != 1 && *p.BestOf != p.Choices())},
		{"audio", p.Audio},
		{"logits_processors", p.LogitsProcessors},
		{"logprob_token_ids", p.LogprobTokenIDs},
		{"prompt_embeds", p.PromptEmbeds},
		{"repetition_detection", p.RepetitionDetection},
		{"suffix", p.Suffix},
		{"use_beam_search", p.UseBeamSearch},
	} {
		if field.asked {
			c.that(false, field.name, "%s is not supported, and ignoring it would change the output: leave it out", field.name)
		}
	}
}

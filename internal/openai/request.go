// Package openai is the wire format of the OpenAI API as vLLM extends it: the
// requests, replies and errors, their limits, and every check that needs no
// model. Null means absent and zero is a value, so optional fields are pointers.
package openai

import "encoding/json"

// SerialHeader numbers a request's choices: the first has the header's value, and the
// others count up from it. A choice without a seed draws from the random stream of
// the engine's seed and that number. A model's owner sets the header, and never
// gives a number twice, so the draws don't depend on which replica makes them.
const SerialHeader = "Hotseat-Serial"

// DefaultCompletionTokens is OpenAI's default max_tokens for a completion.
const DefaultCompletionTokens = 16

// Params is what completions and chat requests have in common. A nil sampling
// field takes the model's generation_config.json, and then the neutral value.
type Params struct {
	Model     string `json:"model,omitempty"`
	RequestID string `json:"request_id,omitempty"`
	N         *int   `json:"n,omitempty"`
	Priority  int    `json:"priority,omitempty"` // The lowest goes first, under the scheduling policy of that name.

	MaxTokens Limit `json:"max_tokens,omitzero"`
	MinTokens int   `json:"min_tokens,omitempty"`

	Temperature       *float64           `json:"temperature,omitempty"`
	TopP              *float64           `json:"top_p,omitempty"`
	TopK              *int               `json:"top_k,omitempty"` // 0 and -1 keep every token.
	MinP              *float64           `json:"min_p,omitempty"`
	RepetitionPenalty *float64           `json:"repetition_penalty,omitempty"`
	FrequencyPenalty  *float64           `json:"frequency_penalty,omitempty"`
	PresencePenalty   *float64           `json:"presence_penalty,omitempty"`
	LogitBias         map[string]float64 `json:"logit_bias,omitempty"` // By token id, in decimal.
	AllowedTokenIDs   IDs                `json:"allowed_token_ids,omitempty"`
	Seed              *int64             `json:"seed,omitempty"` // -1 is no seed.

	// At most one of these restricts the reply to a format. Params.Format gives it, whatever its spelling.
	ResponseFormat    *ResponseFormat    `json:"response_format,omitempty"`
	StructuredOutputs *StructuredOutputs `json:"structured_outputs,omitempty"`
	guided

	BadWords Strings `json:"bad_words,omitempty"`

	Stop                   Strings `json:"stop,omitempty"`
	StopTokenIDs           IDs     `json:"stop_token_ids,omitempty"`
	IgnoreEOS              bool    `json:"ignore_eos,omitempty"`
	IncludeStopStrInOutput bool    `json:"include_stop_str_in_output,omitempty"`
	SkipSpecialTokens      *bool   `json:"skip_special_tokens,omitempty"` // True by default.

	AddSpecialTokens     *bool  `json:"add_special_tokens,omitempty"`     // By default true, but false in chat.
	TruncatePromptTokens *int   `json:"truncate_prompt_tokens,omitempty"` // -1 keeps as many as fit.
	TruncationSide       string `json:"truncation_side,omitempty"`        // The end that is cut: left, or right.
	CacheSalt            string `json:"cache_salt,omitempty"`

	Stream                 bool           `json:"stream,omitempty"`
	StreamOptions          *StreamOptions `json:"stream_options,omitempty"`
	Echo                   bool           `json:"echo,omitempty"`
	PromptLogprobs         *int           `json:"prompt_logprobs,omitempty"`
	ReturnTokenIDs         bool           `json:"return_token_ids,omitempty"`
	ReturnTokensAsTokenIDs *bool          `json:"return_tokens_as_token_ids,omitempty"` // By default, as the option of that name says.

	// The last two are hotseat's own. With them a library can do over HTTP what
	// vLLM's does in its own process.

	// OutputLogprobs is PromptLogprobs for the generated tokens.
	OutputLogprobs *int `json:"output_logprobs,omitempty"`
	// ClipMaxTokens lets the end of the context cut a reply short. Without it, a
	// max_tokens that doesn't fit after the prompt is an error.
	ClipMaxTokens bool `json:"clip_max_tokens,omitempty"`

	unsupported
}

// StreamOptions says what the chunks of a stream hold.
type StreamOptions struct {
	IncludeUsage         bool `json:"include_usage,omitempty"`          // In a last chunk without choices.
	ContinuousUsageStats bool `json:"continuous_usage_stats,omitempty"` // With IncludeUsage, in every chunk.
	FinalOnly            bool `json:"final_only,omitempty"`             // Each choice comes whole, once it ends. This is hotseat's own.
}

// CompletionRequest is the body of POST /v1/completions. Its prompts run as one batch.
type CompletionRequest struct {
	Prompt   Prompts `json:"prompt"`
	Logprobs *int    `json:"logprobs,omitempty"`
	Params

	ThinkingTokenBudget Present `json:"thinking_token_budget,omitempty"` // Parsed only to be refused: it belongs to chat.
}

// ChatRequest is the body of POST /v1/chat/completions.
type ChatRequest struct {
	Conversation
	MaxCompletionTokens *int `json:"max_completion_tokens,omitempty"` // Wins over MaxTokens.
	Logprobs            bool `json:"logprobs,omitempty"`
	TopLogprobs         int  `json:"top_logprobs,omitempty"`
	ReturnPromptText    bool `json:"return_prompt_text,omitempty"`

	ToolChoice          ToolChoice `json:"tool_choice,omitzero"`
	ParallelToolCalls   *bool      `json:"parallel_tool_calls,omitempty"`   // True by default.
	IncludeReasoning    *bool      `json:"include_reasoning,omitempty"`     // True by default.
	ThinkingTokenBudget *int       `json:"thinking_token_budget,omitempty"` // -1 is no limit.

	Params
}

// Conversation is what a chat template turns into a prompt.
type Conversation struct {
	Messages             []Message                  `json:"messages,omitempty"`
	AddGenerationPrompt  *bool                      `json:"add_generation_prompt,omitempty"` // True by default.
	ContinueFinalMessage bool                       `json:"continue_final_message,omitempty"`
	Tools                json.RawMessage            `json:"tools,omitempty"` // A list of Tool, kept as written for the template.
	Documents            json.RawMessage            `json:"documents,omitempty"`
	ReasoningEffort      string                     `json:"reasoning_effort,omitempty"`
	ChatTemplate         string                     `json:"chat_template,omitempty"`
	ChatTemplateKwargs   map[string]json.RawMessage `json:"chat_template_kwargs,omitempty"`
	// ContentFormat takes the place of the model's option. It is hotseat's own, for Python's chat.
	ContentFormat string `json:"chat_template_content_format,omitempty"`
}

// TokenizeRequest is the body of POST /tokenize. It has a prompt or messages.
type TokenizeRequest struct {
	Model  string  `json:"model,omitempty"`
	Prompt *string `json:"prompt,omitempty"`
	Conversation
	AddSpecialTokens *bool `json:"add_special_tokens,omitempty"` // By default true for a prompt, false for messages.
	ReturnTokenStrs  bool  `json:"return_token_strs,omitempty"`
	ReturnPromptText bool  `json:"return_prompt_text,omitempty"`
}

// DetokenizeRequest is the body of POST /detokenize.
type DetokenizeRequest struct {
	Model             string `json:"model,omitempty"`
	Tokens            IDs    `json:"tokens"`
	SkipSpecialTokens bool   `json:"skip_special_tokens,omitempty"`
}

// GenerateRequest is the body of POST /generate, the route of ray_vllm_inference.
type GenerateRequest struct {
	Prompt      string    `json:"prompt,omitempty"` // Wins over Messages.
	Messages    []Message `json:"messages,omitempty"`
	Stream      bool      `json:"stream,omitempty"`
	MaxTokens   Limit     `json:"max_tokens,omitzero"`
	Temperature *float64  `json:"temperature,omitempty"`
	IgnoreEOS   bool      `json:"ignore_eos,omitempty"`
}

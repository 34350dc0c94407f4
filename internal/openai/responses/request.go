// Package responses is the wire format of OpenAI's Responses API, without stored state. It turns a
// request into a chat request, and the events of that chat's one choice into a response and its stream.
package responses

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"

	"github.com/hotseat/hotseat/internal/openai"
)

// Route is where a Request is posted.
const Route = "/v1/responses"

// Stateless says what to do in place of anything that needs a stored response.
const Stateless = "hotseat stores no responses, so send the whole conversation in input"

// Request is the body of POST /v1/responses.
type Request struct {
	Input             input           `json:"input"`
	Instructions      *string         `json:"instructions"`
	MaxOutputTokens   *int            `json:"max_output_tokens"`
	Tools             json.RawMessage `json:"tools"`
	ToolChoice        json.RawMessage `json:"tool_choice"`
	ParallelToolCalls *bool           `json:"parallel_tool_calls"`
	Text              textConfig      `json:"text"`
	Reasoning         reasoningConfig `json:"reasoning"`
	IncludeReasoning  *bool           `json:"include_reasoning"`
	Include           []string        `json:"include"`
	TopLogprobs       int             `json:"top_logprobs"`
	Truncation        string          `json:"truncation"`
	Metadata          json.RawMessage `json:"metadata"`
	openai.Extensions

	// These are parsed only to be refused by name.
	PreviousResponseID openai.Present `json:"previous_response_id"`
	Conversation       openai.Present `json:"conversation"`
	Prompt             openai.Present `json:"prompt"`
	Background         openai.Present `json:"background"`

	tools toolbox // Chat fills it.
}

type textConfig struct {
	Format textFormat `json:"format"`
}

type textFormat struct {
	Type string `json:"type"`
	openai.JSONSchema
}

type reasoningConfig struct {
	Effort string `json:"effort,omitempty"`
}

// Chat gives the chat request that means the same. The caller must still validate that.
func (r *Request) Chat() (*openai.ChatRequest, error) {
	chat, err := r.NewChat()
	if err = cmp.Or(err, r.check()); err != nil {
		return nil, err
	}
	if r.MaxOutputTokens != nil {
		chat.MaxTokens = openai.AtMost(*r.MaxOutputTokens)
	}
	chat.ReasoningEffort, chat.IncludeReasoning, chat.ParallelToolCalls = r.Reasoning.Effort, r.IncludeReasoning, r.ParallelToolCalls
	if slices.Contains(r.Include, "message.output_text.logprobs") {
		chat.Logprobs, chat.TopLogprobs = true, r.TopLogprobs
	}
	if r.tools, err = readTools(r.Tools); err != nil {
		return nil, err
	}
	chat.SetTools(r.tools.functions)
	if chat.ToolChoice, err = readToolChoice(r.ToolChoice); err != nil {
		return nil, err
	}
	if chat.Messages, err = r.messages(); err != nil {
		return nil, err
	}
	return chat, r.Text.Format.apply(chat)
}

func (r *Request) check() error {
	switch {
	case bool(r.PreviousResponseID):
		return openai.Invalid("previous_response_id", "previous_response_id is not supported: %s", Stateless)
	case bool(r.Conversation):
		return openai.Invalid("conversation", "conversation is not supported: %s", Stateless)
	case bool(r.Prompt):
		return openai.Invalid("prompt", "prompt is not supported: hotseat stores no prompts, so send the text in instructions or input")
	case bool(r.Background):
		return openai.Invalid("background", "background is not supported: hotseat stores no responses, so wait for the reply or stream it")
	case r.Truncation != "" && r.Truncation != "disabled" && r.Truncation != "auto":
		return openai.Invalid("truncation", "truncation must be auto or disabled, not %.20q", r.Truncation)
	case r.MaxOutputTokens != nil && (*r.MaxOutputTokens < 0 || *r.MaxOutputTokens > math.MaxInt32):
		return openai.Invalid("max_output_tokens", "max_output_tokens must be from 0 to %d, not %d", math.MaxInt32, *r.MaxOutputTokens)
	case len(r.Input) == 0:
		return openai.Invalid("input", "input is missing or is an empty list")
	}
	return nil
}

func (f textFormat) apply(chat *openai.ChatRequest) error {
	switch f.Type {
	case "", "text":
	case "json_object":
		chat.ResponseFormat = &openai.ResponseFormat{Type: f.Type}
	case "json_schema":
		if f.Schema == nil {
			return openai.Invalid("text.format", "text.format of type json_schema needs a schema")
		}
		chat.ResponseFormat = &openai.ResponseFormat{Type: f.Type, JSONSchema: &f.JSONSchema}
	default:
		return openai.Invalid("text.format", "the type of text.format must be text, json_object or json_schema, not %.40q", f.Type)
	}
	return nil
}

// fields gives this API's name for each field of a chat request that it names otherwise.
var fields = map[string]string{"messages": "input", "prompt": "input", "max_tokens": "max_output_tokens", "response_format": "text.format"}

// Blame gives an error of the chat request, made to name the field of this API that caused it.
func Blame(err error) error { return openai.RenameField(err, fields) }

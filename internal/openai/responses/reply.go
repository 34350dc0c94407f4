package responses

import (
	"cmp"
	"encoding/json"
	"net/http"

	"github.com/hotseat/hotseat/internal/openai"
)

// The states of a response, and of an item.
const (
	inProgress = "in_progress"
	completed  = "completed"
	incomplete = "incomplete"
	failed     = "failed"
)

// response answers a Request. A stream has it in its first and last events.
type response struct {
	identity
	Status            string             `json:"status"`
	Error             *failure           `json:"error"`
	IncompleteDetails *incompleteDetails `json:"incomplete_details"`
	Output            []*item            `json:"output"`
	Usage             *usage             `json:"usage"`
	*settings
}

type identity struct {
	ID        string `json:"id"`
	Object    string `json:"object"`
	CreatedAt int64  `json:"created_at"`
	Model     string `json:"model"`
}

// settings is the part of a response that repeats its request.
type settings struct {
	Instructions      *string         `json:"instructions"`
	MaxOutputTokens   *int            `json:"max_output_tokens"`
	Tools             json.RawMessage `json:"tools"`
	ToolChoice        json.RawMessage `json:"tool_choice"`
	ParallelToolCalls bool            `json:"parallel_tool_calls"`
	Text              textConfig      `json:"text"`
	Reasoning         reasoningConfig `json:"reasoning"`
	Temperature       *float64        `json:"temperature"`
	TopP              *float64        `json:"top_p"`
	Metadata          json.RawMessage `json:"metadata"`
	Truncation        string          `json:"truncation"` // Always "disabled": a prompt that doesn't fit is refused.
	Store             bool            `json:"store"`      // Always false.
}

func (r *Request) newResponse(head openai.Head) response {
	or := func(given json.RawMessage, fallback string) json.RawMessage {
		if given == nil || string(given) == "null" {
			return json.RawMessage(fallback)
		}
		return given
	}
	text := r.Text
	text.Format.Type = cmp.Or(text.Format.Type, "text")
	return response{
		identity: identity{ID: "resp_" + head.ID, Object: "response", CreatedAt: head.Created, Model: head.Model},
		Status:   inProgress, Output: []*item{},
		settings: &settings{
			Instructions: r.Instructions, MaxOutputTokens: r.MaxOutputTokens, Text: text, Reasoning: r.Reasoning,
			Tools: or(r.Tools, "[]"), ToolChoice: or(r.ToolChoice, `"auto"`), ParallelToolCalls: r.ParallelToolCalls == nil || *r.ParallelToolCalls,
			Temperature: r.Temperature, TopP: r.TopP, Metadata: or(r.Metadata, "{}"), Truncation: "disabled",
		},
	}
}

type incompleteDetails struct {
	Reason string `json:"reason"`
}

type usage struct {
	InputTokens        int `json:"input_tokens"`
	InputTokensDetails struct {
		CachedTokens     int `json:"cached_tokens"`
		CacheWriteTokens int `json:"cache_write_tokens"` // Always 0: it counts what a request pays to store.
	} `json:"input_tokens_details"`
	OutputTokens        int `json:"output_tokens"`
	OutputTokensDetails struct {
		ReasoningTokens int `json:"reasoning_tokens"`
	} `json:"output_tokens_details"`
	TotalTokens int `json:"total_tokens"`
}

// item is an entry of a response's output: reasoning, a message, or a call.
type item struct {
	Type   string `json:"type"`
	ID     string `json:"id"`
	Status string `json:"status"`

	Role    string `json:"role,omitempty"`
	Content []part `json:"content,omitzero"`
	Summary []part `json:"summary,omitzero"` // Always empty, since reasoning comes whole in Content.

	CallID    string  `json:"call_id,omitempty"`
	Namespace string  `json:"namespace,omitempty"`
	Name      string  `json:"name,omitempty"`
	Arguments *string `json:"arguments,omitempty"` // Of a function call.
	Input     *string `json:"input,omitempty"`     // Of a custom tool's call.
}

// part is the text of a message, or of reasoning.
type part struct {
	Type        string             `json:"type"`
	Text        string             `json:"text"`
	Annotations []struct{}         `json:"annotations,omitzero"`
	Logprobs    []openai.ChatToken `json:"logprobs,omitzero"`
}

// event has the fields of every event of a stream but an error.
type event struct {
	Type           string    `json:"type"`
	SequenceNumber int       `json:"sequence_number"`
	Response       *response `json:"response,omitempty"`

	OutputIndex  *int   `json:"output_index,omitempty"`
	Item         *item  `json:"item,omitempty"`
	ItemID       string `json:"item_id,omitempty"`
	ContentIndex *int   `json:"content_index,omitempty"`
	Part         *part  `json:"part,omitempty"`

	Delta     string             `json:"delta,omitempty"`
	Text      *string            `json:"text,omitempty"`
	Logprobs  []openai.ChatToken `json:"logprobs,omitzero"`
	Name      string             `json:"name,omitempty"`
	Arguments *string            `json:"arguments,omitempty"`
	Input     *string            `json:"input,omitempty"`
}

type failure struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// errorEvent is the event "error", which says why a stream ends early.
type errorEvent struct {
	Type           string `json:"type"`
	SequenceNumber int    `json:"sequence_number"`
	failure
	Param *string       `json:"param"`
	Error *openai.Error `json:"error"` // OpenAI's clients raise an exception only for an event that has this.
}

// newErrorEvent makes the error that follows this many events.
func newErrorEvent(err *openai.Error, events int) errorEvent {
	code := "server_error"
	if err.Status == http.StatusBadRequest {
		code = "invalid_prompt"
	}
	return errorEvent{Type: "error", SequenceNumber: events, failure: failure{code, err.Message}, Param: err.Param, Error: err}
}

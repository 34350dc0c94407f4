package openai

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
)

// This file is what the Responses and Messages APIs have in common, as translations of a chat request.

// Extensions are the fields of a chat request that the other APIs take under the same names.
type Extensions struct {
	Params
	ChatTemplateKwargs  map[string]json.RawMessage `json:"chat_template_kwargs,omitempty"`
	ThinkingTokenBudget *int                       `json:"thinking_token_budget,omitempty"`
}

// NewChat begins a chat request with these fields, less those that ask for what only a chat's reply has a place for.
// The end of the context may cut the reply short, since agents send one large limit whatever the model is.
func (e *Extensions) NewChat() (*ChatRequest, error) {
	if e.Choices() != 1 {
		return nil, Invalid("n", "n must be 1, since this API's reply has one choice: use /v1/chat/completions for %d", e.Choices())
	}
	chat := &ChatRequest{Params: e.Params, ThinkingTokenBudget: e.ThinkingTokenBudget}
	chat.ChatTemplateKwargs, chat.ClipMaxTokens = e.ChatTemplateKwargs, true
	chat.StreamOptions, chat.Echo, chat.ReturnTokenIDs, chat.PromptLogprobs, chat.OutputLogprobs = nil, false, false, nil, nil
	return chat, nil
}

// SetTools gives a conversation these functions. One without parameters gets an empty schema, since templates look inside it.
func (v *Conversation) SetTools(functions []Function) {
	var tools []Tool
	for _, f := range functions {
		if isNull(f.Parameters) {
			f.Parameters = json.RawMessage(noParameters)
		}
		tools = append(tools, Tool{Type: "function", Function: f})
	}
	if tools != nil {
		v.Tools = mustMarshal(tools) // The schemas have been parsed as JSON before.
	}
}

// RenameField gives an error of a chat request with the field at fault renamed, if names has
// another name for it. The name changes in the message too, if the message begins with it.
func RenameField(err error, names map[string]string) error {
	failure, ok := errors.AsType[*Error](err)
	if !ok || failure.Param == nil || names[*failure.Param] == "" {
		return err
	}
	name := names[*failure.Param]
	renamed := AsError(err).About(name)
	if rest, found := strings.CutPrefix(renamed.Message, *failure.Param); found && strings.IndexAny(rest, " :") == 0 {
		renamed.Message = name + rest
	}
	return renamed
}

// Parts is a list of content parts, or a string, which stands for a list of one text.
type Parts[Part any] []Part

// UnmarshalJSON reads either form.
func (p *Parts[Part]) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		data = bytes.Join([][]byte{[]byte(`[{"type": "text", "text": `), data, []byte(`}]`)}, nil)
	}
	return json.Unmarshal(data, (*[]Part)(p))
}

// Emit sends an event of a stream under its name. It has encoded the event by the time that it returns.
type Emit func(name string, event any)

// Ending is how a chat's one choice ended.
type Ending struct {
	Finish          FinishReason // FinishToolCalls even for a call that the request named.
	Stop            string       // The stop string that ended it, if one did.
	Usage           Usage
	ReasoningTokens int // Among the completion's tokens.
}

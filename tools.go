package hotseat

import (
	"encoding/json"

	"github.com/hotseat/hotseat/internal/openai"
)

// Tool is a function that the model may call in a chat.
type Tool struct {
	Name        string
	Description string
	// Parameters is the JSON Schema of the arguments, which are an object.
	Parameters json.RawMessage
	// Strict constrains the model to arguments that satisfy Parameters.
	Strict bool
}

// ToolCall is the model's call of a [Tool]. Answer it with a [Turn] whose role is "tool".
type ToolCall struct {
	ID   string
	Name string
	// Arguments is the text of a JSON object. It may be invalid if the
	// output was cut off, or if the model erred and the tool isn't strict.
	Arguments string
}

// Turn gives a whole output as the assistant's turn, to go on with the chat.
func (o Output) Turn() Turn {
	return Turn{Role: openai.RoleAssistant, Content: o.Text, Reasoning: o.Reasoning, ToolCalls: o.ToolCalls}
}

func (t Turn) wire() openai.Message {
	extra := map[string]json.RawMessage{}
	add := func(key string, value any) { extra[key], _ = json.Marshal(value) } // Strings always encode.
	if t.Reasoning != "" {
		add("reasoning", t.Reasoning)
	}
	if t.ToolCallID != "" {
		add("tool_call_id", t.ToolCallID)
	}
	if len(t.ToolCalls) > 0 {
		calls := make([]openai.ToolCall, len(t.ToolCalls))
		for i, c := range t.ToolCalls {
			calls[i] = openai.ToolCall{ID: c.ID, Type: "function", Function: openai.FunctionCall{Name: c.Name, Arguments: c.Arguments}}
		}
		add("tool_calls", calls)
	}
	return openai.Message{Role: t.Role, Content: t.Content, Extra: extra}
}

// offerTools puts the tools, and the choice among them, into a request.
func (s SamplingParams) offerTools(request *openai.ChatRequest) (err error) {
	switch mode := openai.ToolMode(s.ToolChoice); mode {
	case "", openai.ToolsAuto, openai.ToolsNone, openai.ToolsRequired:
		request.ToolChoice.Mode = mode
	default:
		request.ToolChoice = openai.ToolChoice{Mode: openai.ToolsRequired, Name: s.ToolChoice}
	}
	if len(s.Tools) == 0 {
		return nil
	}
	tools := make([]openai.Tool, len(s.Tools))
	for i, t := range s.Tools {
		if len(t.Parameters) > 0 && !json.Valid(t.Parameters) {
			return openai.Invalid("tools", "the parameters of the tool %.80q are not JSON", t.Name)
		}
		tools[i] = openai.Tool{Type: "function", Function: openai.Function(t)}
	}
	request.ParallelToolCalls = new(!s.SingleToolCall)
	request.Tools, err = json.Marshal(tools)
	return err
}

// gather adds to a choice's calls. A piece without a name continues the last call.
func (r *chatReader) gather(choice int, pieces []openai.ToolCall) {
	for _, piece := range pieces {
		if r.calls == nil {
			r.calls = map[int][]ToolCall{}
		}
		calls := r.calls[choice]
		if piece.Function.Name != "" || calls == nil {
			calls = append(calls, ToolCall{ID: piece.ID, Name: piece.Function.Name})
		}
		calls[len(calls)-1].Arguments += piece.Function.Arguments
		r.calls[choice] = calls
	}
}

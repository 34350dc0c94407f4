package openai

import (
	"encoding/json"
	"slices"
	"strings"
)

// The roles of a chat's messages.
const (
	RoleSystem    = "system"
	RoleDeveloper = "developer"
	RoleUser      = "user"
	RoleAssistant = "assistant"
	RoleTool      = "tool"
)

// History gathers a chat's messages from an API that has separate items for what the assistant
// thought, said and called. A run of those becomes one message, as chat templates expect.
type History struct {
	messages []Message
	names    map[string]string // The function of each call so far, by the call's id.

	// The assistant's message that is still open.
	open            bool
	reasoning, text []string
	calls           []ToolCall
}

// Say adds a text in any role.
func (h *History) Say(role, text string) {
	if role != RoleAssistant {
		h.add(Message{Role: role, Content: text})
	} else if h.open = true; text != "" {
		h.text = append(h.text, text)
	}
}

// Think adds the assistant's reasoning.
func (h *History) Think(text string) {
	if text != "" {
		h.open, h.reasoning = true, append(h.reasoning, text)
	}
}

// Call adds the assistant's call of a function, whose arguments are the text of a JSON object.
func (h *History) Call(id, name, arguments string) {
	if h.names == nil {
		h.names = map[string]string{}
	}
	h.names[id] = name
	h.open, h.calls = true, append(h.calls, ToolCall{ID: id, Type: "function", Function: FunctionCall{Name: name, Arguments: arguments}})
}

// Result adds what a call gave. It has the function's name too, which some templates print.
func (h *History) Result(id, text string) {
	fields := map[string]json.RawMessage{"tool_call_id": mustMarshal(id)}
	if name := h.names[id]; name != "" && len(name) <= MaxToolNameBytes { // Any number of results may repeat it.
		fields["name"] = mustMarshal(name)
	}
	h.add(Message{Role: RoleTool, Content: text, Extra: fields})
}

// Messages gives the chat so far.
func (h *History) Messages() []Message {
	h.closeAssistant()
	return h.messages
}

func (h *History) add(m Message) { h.messages = append(h.Messages(), m) }

func (h *History) closeAssistant() {
	if !h.open {
		return
	}
	m := Message{Role: RoleAssistant, Content: strings.Join(h.text, "\n"), Extra: map[string]json.RawMessage{}}
	if h.reasoning != nil {
		m.Extra["reasoning"] = mustMarshal(strings.Join(h.reasoning, "\n"))
	}
	if h.calls != nil {
		m.Extra["tool_calls"], _ = withArgumentObjects(mustMarshal(h.calls)) // It fails only for a list of another shape.
	}
	*h = History{messages: append(h.messages, m), names: h.names}
}

// mustMarshal encodes a value that can't fail to encode, such as one made of strings.
func mustMarshal(v any) json.RawMessage {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return data
}

// MergeInstructions makes all system and developer messages one system message at the start,
// which is the only place where many templates take one. It reports whether that changed anything.
func (v *Conversation) MergeInstructions() bool {
	instructs := func(m Message) bool { return m.Role == RoleSystem || m.Role == RoleDeveloper }
	if len(v.Messages) == 0 || !slices.ContainsFunc(v.Messages[1:], instructs) {
		return false
	}
	var texts []string
	merged := []Message{{Role: RoleSystem}}
	for _, m := range v.Messages {
		if instructs(m) {
			texts = append(texts, m.Content)
		} else {
			merged = append(merged, m)
		}
	}
	merged[0].Content, v.Messages = strings.Join(texts, "\n\n"), merged
	return true
}

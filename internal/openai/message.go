package openai

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Message is one turn of a chat.
type Message struct {
	Role    string
	Content string                     // Parts are joined by newlines, as in vLLM.
	Parts   []Part                     // Nil if the content was a string.
	Extra   map[string]json.RawMessage // Whatever else a template may read, such as name or tool_calls.
}

// Part is a piece of a message's content, as a template sees it: a text or a
// reference to a tool, with any fields of the client's own.
type Part map[string]json.RawMessage

// MarshalJSON writes one object, with the role and the content first.
func (m Message) MarshalJSON() ([]byte, error) {
	head := struct {
		Role    string `json:"role"`
		Content any    `json:"content"`
	}{m.Role, m.Content}
	if m.Parts != nil {
		head.Content = m.Parts
	}
	return withFields(head, m.Extra)
}

// MarshalJSON writes one object, with the type first.
func (p Part) MarshalJSON() ([]byte, error) {
	rest := maps.Clone(p)
	delete(rest, "type")
	return withFields(map[string]json.RawMessage{"type": p["type"]}, rest)
}

// withFields writes an object that has fields, followed by more. Templates print them in that order.
func withFields(object any, more map[string]json.RawMessage) ([]byte, error) {
	head, err := json.Marshal(object)
	if err != nil || len(more) == 0 {
		return head, err
	}
	tail, err := json.Marshal(more)
	if err != nil {
		return nil, err
	}
	head[len(head)-1] = ','
	return append(head, tail[1:]...), nil
}

// UnmarshalJSON reads a message whose content is a string, null or a list of parts.
func (m *Message) UnmarshalJSON(data []byte) (err error) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(data, &fields) != nil || json.Unmarshal(fields["role"], &m.Role) != nil || m.Role == "" {
		return Invalid("messages", `each message must be an object with a role, such as {"role": "user", "content": "Hello"}`)
	}
	content, given := fields["content"]
	if m.Role == "user" && !given && len(fields) > 1 { // Its words are under a key that no template reads.
		return Invalid("messages", `a user's message has no content: write it as {"role": "user", "content": "Hello"}`)
	}
	if refusal := fields["refusal"]; m.Role == "assistant" && isEmpty(content) && !isEmpty(refusal) {
		content = refusal
	}
	if err = m.readContent(content); err != nil {
		return Invalid("messages", "the content of a message with the role %.30q %v", m.Role, err)
	}
	// Templates test for a key with "in", so a null must be absent, and so must an empty list of calls.
	maps.DeleteFunc(fields, func(key string, value json.RawMessage) bool {
		return key == "role" || key == "content" || isNull(value) || key == "tool_calls" && isEmpty(value)
	})
	if calls, ok := fields["tool_calls"]; ok {
		if fields["tool_calls"], err = withArgumentObjects(calls); err != nil {
			return err
		}
	}
	if len(fields) > 0 {
		m.Extra = fields
	}
	return nil
}

func (m *Message) readContent(content json.RawMessage) error {
	var items []json.RawMessage
	switch {
	case isNull(content):
	case json.Unmarshal(content, &m.Content) == nil:
		return nil
	case json.Unmarshal(content, &items) != nil:
		return errNoParts
	}
	m.Parts = make([]Part, len(items))
	var lines []string
	for i, item := range items {
		part, text, err := readPart(item)
		if err != nil {
			return err
		}
		if m.Parts[i] = part; text != "" {
			lines = append(lines, text)
		}
	}
	m.Content = strings.Join(lines, "\n")
	return nil
}

var errNoParts = errors.New(`must be a string or a list of parts, such as [{"type": "text", "text": "Hello"}]`)

// readPart reads a part or, as vLLM does, a bare string. Every kind of part that holds words becomes a text part.
func readPart(data json.RawMessage) (part Part, text string, err error) {
	var kind string
	if data[0] == '"' {
		part, kind = Part{"text": data}, "text"
	} else if json.Unmarshal(data, &part) != nil || json.Unmarshal(part["type"], &kind) != nil {
		for _, key := range slices.Sorted(maps.Keys(part)) { // vLLM takes a medium with no type, as in {"image_url": "..."}.
			if err := RefuseMedia(key); err != nil {
				return nil, "", fmt.Errorf("can't be used: %w", err)
			}
		}
		return nil, "", errNoParts
	}
	if err := RefuseMedia(kind); err != nil {
		return nil, "", fmt.Errorf("can't be used: %w", err)
	}
	key := kind
	switch kind {
	case "text", "thinking", "refusal":
	case "input_text", "output_text":
		key = "text"
	case "tool_reference":
		key = "name"
	default:
		return nil, "", fmt.Errorf("has a part of type %.30q, and only text parts are supported", kind)
	}
	words := part[key]
	if isNull(words) || json.Unmarshal(words, &text) != nil {
		return nil, "", fmt.Errorf("has a %s part without %s, which must be a string", kind, key)
	}
	if key != "name" {
		delete(part, key)
		part["type"], part["text"] = json.RawMessage(`"text"`), words
	}
	return part, text, nil
}

// withArgumentObjects unquotes the arguments of earlier tool calls. The API has
// them as a string of JSON, and templates expect the object.
func withArgumentObjects(toolCalls json.RawMessage) (json.RawMessage, error) {
	malformed := Invalid("messages", `tool_calls must be a list of calls to functions, such as [{"type": "function", "function": {"name": "add", "arguments": "{}"}}]`)
	var calls []map[string]json.RawMessage
	if json.Unmarshal(toolCalls, &calls) != nil {
		return nil, malformed
	}
	for _, call := range calls {
		if call["function"] == nil && call["name"] != nil { // Some templates take a call without its wrapper.
			continue
		}
		var function struct {
			Name      json.RawMessage `json:"name,omitempty"`
			Arguments json.RawMessage `json:"arguments"`
		}
		if isNull(call["function"]) || json.Unmarshal(call["function"], &function) != nil {
			return nil, malformed
		}
		var quoted string
		if !isNull(function.Arguments) && json.Unmarshal(function.Arguments, &quoted) != nil {
			continue
		}
		if function.Arguments = json.RawMessage(strings.TrimSpace(quoted)); isNull(function.Arguments) {
			function.Arguments = json.RawMessage("{}")
		}
		if unquoted, err := json.Marshal(function); err == nil && checkShape(unquoted) == nil { // What isn't JSON stays a string.
			call["function"] = unquoted
		}
	}
	return json.Marshal(calls)
}

// valuesInCalls is at least the number of values in the messages' tool calls.
// Their arguments came as strings, whose insides checkShape doesn't count.
func valuesInCalls(messages []Message) (values int) {
	for _, m := range messages {
		for _, mark := range []byte("{[,") {
			values += bytes.Count(m.Extra["tool_calls"], []byte{mark})
		}
	}
	return values
}

package turn

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strconv"
	"strings"
)

// A ToolCall is a whole call, as a conversation holds it.
type ToolCall struct {
	ID, Name  string
	Arguments json.RawMessage // A JSON object.
}

// Writable reports whether Write and a grammar can use the format. They can't use nil, or a response template alone.
func (f *CallFormat) Writable() bool { return f != nil && len(f.markups) > 0 }

// Write gives calls as the model would write them. It serves a chat template that can't.
func (f *CallFormat) Write(calls ...ToolCall) string { return f.markups[0].write(calls) }

func (m *markup) write(calls []ToolCall) string {
	written := make([]string, len(calls))
	for i, call := range calls {
		written[i] = m.callPattern.fill(func(s slot) string {
			switch s {
			case nameSlot:
				return call.Name
			case idSlot:
				return call.ID[strings.LastIndex(call.ID, ":")+1:]
			case jsonSlot:
				return spaced(call.Arguments)
			case objectSlot:
				return m.objectHead(call.Name) + spaced(call.Arguments) + "}"
			default:
				return m.writeEach(call.Arguments)
			}
		})
	}
	return m.open + strings.Join(written, m.between) + m.close
}

// objectHead gives an $object up to its arguments.
func (m *markup) objectHead(name string) string {
	return `{"name": ` + string(appendString(nil, name)) + `, "` + cmp.Or(m.argumentsKey, "arguments") + `": `
}

func (m *markup) writeEach(arguments json.RawMessage) string {
	var written []string
	for _, member := range members(arguments) {
		text, isString := unquote(member.value)
		written = append(written, m.argumentPattern.fill(func(s slot) string {
			switch {
			case s == keySlot:
				return member.key
			case s == isStringSlot:
				return strconv.FormatBool(isString)
			case isString && (s == textSlot || m.quote != ""):
				return m.quote + text + m.quote
			}
			return spaced(member.value)
		}))
	}
	return strings.Join(written, m.comma)
}

// fill gives the pattern's text, with what value gives in each slot.
func (p pattern) fill(value func(slot) string) string {
	var text strings.Builder
	for _, step := range p {
		if text.WriteString(step.text); step.slot != "" {
			text.WriteString(value(step.slot))
		}
	}
	return text.String()
}

// spaced gives JSON with a space after each comma and colon, as chat templates write it.
func spaced(value json.RawMessage) string {
	if text, ok := parseLiteral(string(value), ""); ok {
		return string(text)
	}
	return string(value)
}

// unquote gives the text of a JSON string, and reports whether value is one.
func unquote(value json.RawMessage) (text string, ok bool) {
	ok = bytes.HasPrefix(value, []byte(`"`)) && json.Unmarshal(value, &text) == nil
	return text, ok
}

// A member is a key of a JSON object, and its value.
type member struct {
	key   string
	value json.RawMessage
}

// members gives an object's members in the order in which they were written. Any other value has none.
func members(object json.RawMessage) (all []member) {
	decoder := json.NewDecoder(bytes.NewReader(object))
	if opening, _ := decoder.Token(); opening != json.Delim('{') {
		return nil
	}
	for decoder.More() {
		token, _ := decoder.Token()
		key, ok := token.(string)
		var value json.RawMessage
		if !ok || decoder.Decode(&value) != nil {
			return nil
		}
		all = append(all, member{key, value})
	}
	return all
}

// objectOf is the inverse of members.
func objectOf(all []member) json.RawMessage {
	object := []byte("{")
	for i, m := range all {
		if i > 0 {
			object = append(object, ", "...)
		}
		object = append(append(appendString(object, m.key), ": "...), m.value...)
	}
	return append(object, '}')
}

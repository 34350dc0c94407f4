package openai

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
)

// The API allows a tool with no description or no parameters, and an earlier call whose arguments
// are broken, as those of a reply may be. Many chat templates fail on these. This file fills such gaps.

// noParameters is the schema of a function that takes nothing.
const noParameters = `{"type": "object", "properties": {}}`

// WrapArguments gives an object that holds a call's broken arguments, under a key that no tool takes.
func WrapArguments(text string) json.RawMessage {
	return mustMarshal(map[string]string{"INVALID_JSON": text})
}

// FillGaps gives each tool a description and parameters with properties and printable defaults, and each earlier
// call an object of arguments. It reports whether that changed anything. Copies of v keep what they had.
func (v *Conversation) FillGaps() (changed bool) {
	if tools, filled := editFunctions(v.Tools, fillTool); filled {
		v.Tools, changed = tools, true
	}
	v.Messages = slices.Clone(v.Messages)
	for i, m := range v.Messages {
		if calls, filled := editFunctions(m.Extra["tool_calls"], fillCall); filled {
			v.Messages[i].Extra, changed = maps.Clone(m.Extra), true
			v.Messages[i].Extra["tool_calls"] = calls
		}
	}
	return changed
}

type object = map[string]json.RawMessage

// editFunctions applies edit to the function of each entry in a list of tools or calls, and reports whether any changed.
func editFunctions(list json.RawMessage, edit func(function object) bool) (_ json.RawMessage, changed bool) {
	var entries []object
	if json.Unmarshal(list, &entries) != nil {
		return nil, false
	}
	for _, entry := range entries {
		var function object
		if json.Unmarshal(entry["function"], &function) == nil && function != nil && edit(function) {
			entry["function"], changed = mustMarshal(function), true
		}
	}
	return mustMarshal(entries), changed
}

func fillTool(function object) (changed bool) {
	if isNull(function["description"]) {
		function["description"], changed = json.RawMessage(`""`), true
	}
	var schema object
	switch _ = json.Unmarshal(function["parameters"], &schema); {
	case len(schema) == 0:
		function["parameters"], changed = json.RawMessage(noParameters), true
	case schema["properties"] == nil:
		schema["properties"] = json.RawMessage("{}")
		function["parameters"], changed = mustMarshal(schema), true
	default:
		if quoted := quoteDefaults(schema["properties"]); !bytes.Equal(quoted, schema["properties"]) {
			schema["properties"] = quoted
			function["parameters"], changed = mustMarshal(schema), true
		}
	}
	return changed
}

// quoteDefaults makes a string of the default of each property that lists its choices, since gpt-oss's
// template adds that to a string. The properties keep their order, which the prompt shows.
func quoteDefaults(properties json.RawMessage) (quoted json.RawMessage) {
	decoder, done := json.NewDecoder(bytes.NewReader(properties)), 0
	for opening, _ := decoder.Token(); opening == json.Delim('{') && decoder.More(); {
		var raw json.RawMessage
		var property object
		if _, err := decoder.Token(); err != nil || decoder.Decode(&raw) != nil {
			break
		}
		_ = json.Unmarshal(raw, &property) // A schema may be just true.
		if value := property["default"]; value != nil && value[0] != '"' && (property["enum"] != nil || property["oneOf"] != nil) {
			property["default"] = mustMarshal(string(value))
			end := int(decoder.InputOffset())
			quoted, done = append(append(quoted, properties[done:end-len(raw)]...), mustMarshal(property)...), end
		}
	}
	return append(quoted, properties[done:]...)
}

func fillCall(function object) bool {
	arguments := function["arguments"]
	if len(arguments) > 0 && arguments[0] == '{' {
		return false
	}
	function["arguments"] = WrapArguments(unquoted(arguments))
	return true
}

package api

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/hotseat/hotseat/internal/openai"
)

// A client sends earlier calls back in any form that the API allows. This file reshapes them for a
// template that takes fewer forms, as those of gpt-oss and Gemma 4 do.

// wordsIntoReasoning moves the words that come with a call to the end of its reasoning.
func wordsIntoReasoning(messages []openai.Message) []openai.Message {
	messages = slices.Clone(messages)
	for i, m := range messages {
		if m.Extra["tool_calls"] == nil || m.Content == "" {
			continue
		}
		var reasoning string
		for _, key := range []string{"thinking", "reasoning_content", "reasoning"} { // The last that it has counts, as in package chat.
			_ = json.Unmarshal(m.Extra[key], &reasoning)
		}
		messages[i] = openai.Message{Role: m.Role, Extra: maps.Clone(m.Extra)}
		messages[i].Extra["reasoning"], _ = json.Marshal(withText(m, "\n\n", reasoning, m.Content).Content) // A string always encodes.
	}
	return messages
}

// oneCallEach gives each call a message of its own, which its result follows. Such a template
// takes a result for that of the latest call, so results are found by their ids, and otherwise in order.
func oneCallEach(messages []openai.Message) (written []openai.Message) {
	for len(messages) > 0 {
		m, end := messages[0], 1
		var calls []json.RawMessage
		if json.Unmarshal(m.Extra["tool_calls"], &calls) != nil || len(calls) < 2 {
			written, messages = append(written, m), messages[1:]
			continue
		}
		for end < len(messages) && messages[end].Role == openai.RoleTool {
			end++
		}
		for i, results := range resultsOf(calls, messages[1:end]) {
			if m.Extra = maps.Clone(m.Extra); i > 0 { // The words and the reasoning go with the first.
				m = openai.Message{Role: m.Role, Extra: map[string]json.RawMessage{}}
			}
			m.Extra["tool_calls"], _ = json.Marshal(calls[i : i+1]) // It was JSON before.
			written = append(append(written, m), results...)
		}
		messages = messages[end:]
	}
	return written
}

// resultsOf gives each call's results.
func resultsOf(calls []json.RawMessage, results []openai.Message) [][]openai.Message {
	byID := map[string][]int{}
	for i, call := range calls {
		var fields struct{ ID string }
		_ = json.Unmarshal(call, &fields) // A call may have no id.
		byID[fields.ID] = append(byID[fields.ID], i)
	}
	each := make([][]openai.Message, len(calls))
	for i, result := range results {
		var id string
		_ = json.Unmarshal(result.Extra["tool_call_id"], &id)
		call := min(i, len(calls)-1)
		if named := byID[id]; len(named) == 1 {
			call = named[0]
		}
		each[call] = append(each[call], result)
	}
	return each
}

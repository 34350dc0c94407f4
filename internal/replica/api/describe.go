package api

import (
	"bytes"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/turn"
)

// Many chat templates know nothing of tools, or only of some part of their use. This file writes
// what such a template would leave out into ordinary messages, as Hermes's template does.

// renderChat gives the prompt of a chat request.
func (t *Text) renderChat(request *openai.ChatRequest) (string, error) {
	c := request.Conversation
	offers := c.HasTools() && request.ToolChoice.Mode != openai.ToolsNone
	if request.ToolChoice.Mode == openai.ToolsNone && t.options.ExcludeToolsWhenToolChoiceNone {
		c.Tools = nil
	}
	if !offers && countCalls(c.Messages) == 0 {
		return t.render(&c)
	}
	m, err := t.markupFor(&c)
	if err != nil {
		return "", err
	}
	if !m.calls.Writable() {
		return t.render(&c)
	}
	if offers && (!m.ShowsTools || m.Assumed(m.calls)) {
		c.Messages, c.Tools = m.instruct(c.Messages, m.describe(c.Tools)), nil
	}
	if m.MisplacesWords {
		c.Messages = wordsIntoReasoning(c.Messages)
	}
	if m.OneCall {
		c.Messages = oneCallEach(c.Messages)
	}
	prompt, err := t.render(&c)
	if err == nil || m.ShowsCalls {
		return prompt, err
	}
	// A template that shows tools may well have a place for their results.
	if c.Messages = m.writeCalls(c.Messages); m.ShowsTools {
		if prompt, err := t.render(&c); err == nil {
			return prompt, nil
		}
	}
	c.Messages = writeResults(c.Messages)
	return t.render(&c)
}

// describe tells the model what tools it has, and how to call them.
func (m *markup) describe(tools json.RawMessage) string {
	var list []json.RawMessage
	_ = json.Unmarshal(tools, &list) // Validate has read it.
	text := bytes.NewBufferString("You can call these functions:\n<tools>\n")
	for _, tool := range list {
		_ = json.Compact(text, unescaped(tool))
		text.WriteByte('\n')
	}
	return text.String() + "</tools>\n\nTo call one, write its name and its arguments in this form:\n" + m.calls.Write(exampleCall(list[0]))
}

var jsonString = regexp.MustCompile(`"(?:\\.|[^"\\])*"`)

// unescaped gives JSON without the escapes that it doesn't need, as a template's tojson does. Encoders
// differ in whether they write é or \u00e9, which must not change a prompt.
func unescaped(data json.RawMessage) json.RawMessage {
	if !bytes.ContainsRune(data, '\\') {
		return data
	}
	return jsonString.ReplaceAllFunc(data, func(quoted []byte) []byte {
		var text string
		var plain bytes.Buffer
		_ = json.Unmarshal(quoted, &text) // All of data has been parsed before.
		_ = openai.NewEncoder(&plain).Encode(text)
		return bytes.TrimSpace(plain.Bytes())
	})
}

// exampleCall gives a call of a tool with its first required argument. A small model would copy names that were made up.
func exampleCall(tool json.RawMessage) turn.ToolCall {
	var t struct {
		Function struct {
			Name       string
			Parameters struct{ Required []string }
		}
	}
	_ = json.Unmarshal(tool, &t) // A schema of another shape gives no argument.
	arguments := map[string]string{}
	if required := t.Function.Parameters.Required; len(required) > 0 {
		arguments[required[0]] = "value"
	}
	encoded, _ := json.Marshal(arguments) // Strings always encode.
	return turn.ToolCall{ID: "0", Name: t.Function.Name, Arguments: unescaped(encoded)}
}

// instruct adds instructions to the system message or, if the template takes none, puts them before the first message's words.
func (m *markup) instruct(messages []openai.Message, instructions string) []openai.Message {
	first := messages[0]
	switch {
	case first.Role == openai.RoleSystem || first.Role == openai.RoleDeveloper:
		first = withText(first, "\n\n", first.Content, instructions)
	case m.ShowsSystem:
		return slices.Concat([]openai.Message{{Role: openai.RoleSystem, Content: instructions}}, messages)
	default:
		first = withText(first, "\n\n", instructions, first.Content)
	}
	return slices.Concat([]openai.Message{first}, messages[1:])
}

// writeCalls moves each assistant's calls into its content.
func (m *markup) writeCalls(messages []openai.Message) []openai.Message {
	messages = slices.Clone(messages)
	for i, message := range messages {
		if calls := callsIn(message); calls != nil {
			for j := range calls {
				calls[j].Arguments = unescaped(calls[j].Arguments)
			}
			messages[i] = withText(message, "\n", message.Content, m.calls.Write(calls...))
			messages[i].Extra = maps.Clone(message.Extra)
			delete(messages[i].Extra, "tool_calls")
		}
	}
	return messages
}

// writeResults turns each run of results into one message of the user's, since many templates demand that roles alternate.
func writeResults(messages []openai.Message) (written []openai.Message) {
	var run []string
	for i, message := range messages {
		switch {
		case message.Role == openai.RoleTool:
			run = append(run, "<tool_response>\n"+message.Content+"\n</tool_response>")
		case message.Role == openai.RoleUser && run != nil:
			run = append(run, message.Content)
		default:
			written = append(written, message)
		}
		if run != nil && (i+1 == len(messages) || messages[i+1].Role != openai.RoleTool && messages[i+1].Role != openai.RoleUser) {
			written, run = append(written, openai.Message{Role: openai.RoleUser, Content: strings.Join(run, "\n")}), nil
		}
	}
	return written
}

// withText gives a message whose content is those of the texts that aren't empty.
func withText(message openai.Message, separator string, texts ...string) openai.Message {
	message.Content, message.Parts = strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), separator), nil
	return message
}

// callsIn gives a message's calls.
func callsIn(message openai.Message) (calls []turn.ToolCall) {
	var list []struct {
		turn.ToolCall // Some templates take a call without its wrapper.
		Function      *turn.ToolCall
	}
	_ = json.Unmarshal(message.Extra["tool_calls"], &list) // The message has checked their shape, and most have none.
	for _, item := range list {
		if item.Function != nil {
			item.Name, item.Arguments = item.Function.Name, item.Function.Arguments
		}
		calls = append(calls, item.ToolCall)
	}
	return calls
}

func countCalls(messages []openai.Message) (count int) {
	for _, message := range messages {
		if message.Extra["tool_calls"] != nil {
			count += len(callsIn(message))
		}
	}
	return count
}

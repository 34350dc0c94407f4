package anthropic

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/openai/openaitest"
)

func translate(body string) (*openai.ChatRequest, error) {
	var request Request
	if err := openai.Unmarshal([]byte(body), &request); err != nil {
		return nil, err
	}
	chat, err := request.Chat()
	if err != nil {
		return nil, err
	}
	return chat, chat.Validate()
}

// sameChat checks that a request means what a client would send to /v1/chat/completions.
func sameChat(t *testing.T, body, chatBody string) {
	t.Helper()
	got, err := translate(body)
	if err != nil {
		t.Fatalf("%s: %v", body, err)
	}
	openaitest.SameChat(t, got, chatBody)
}

const hello = `"messages": [{"role": "user", "content": "hi"}]`

// agentTurn has what a coding agent sends in the middle of its work.
const agentTurn = `{
	"model": "m", "max_tokens": 32000, "stream": true, "metadata": {"user_id": "u"}, "stop_sequences": ["END"],
	"thinking": {"type": "enabled", "budget_tokens": 1024}, "output_config": {"effort": "high"},
	"context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
	"system": [{"type": "text", "text": "x-anthropic-billing-header: cch=1"}, {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
	"tools": [{"name": "Read", "description": "Reads", "input_schema": {"type": "object"}, "strict": true, "cache_control": {"type": "ephemeral"}}],
	"messages": [
		{"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
		{"role": "assistant", "content": [
			{"type": "redacted_thinking", "data": "x"}, {"type": "thinking", "thinking": "Look.", "signature": "s"}, {"type": "text", "text": "On it."},
			{"type": "tool_use", "id": "1", "name": "Read", "input": {"z": 1}}, {"type": "tool_use", "id": "2", "name": "Read", "input": {}}]},
		{"role": "user", "content": [
			{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "ok"}]},
			{"type": "tool_result", "tool_use_id": "2", "content": "no file", "is_error": true}, {"type": "text", "text": "Go on."}]},
		{"role": "system", "content": "Hurry."}]}`

func TestAnAgentsTurnBecomesAChat(t *testing.T) {
	sameChat(t, agentTurn, `{
		"model": "m", "max_tokens": 32000, "stream": true, "stop": "END", "reasoning_effort": "high",
		"thinking_token_budget": 1024, "include_reasoning": true, "chat_template_kwargs": {"enable_thinking": true},
		"tools": [{"type": "function", "function": {"name": "Read", "description": "Reads", "parameters": {"type": "object"}, "strict": true}}],
		"messages": [
			{"role": "system", "content": "Be brief."},
			{"role": "user", "content": "a\nb"},
			{"role": "assistant", "content": "On it.", "reasoning": "Look.", "tool_calls": [
				{"id": "1", "type": "function", "function": {"name": "Read", "arguments": "{\"z\": 1}"}},
				{"id": "2", "type": "function", "function": {"name": "Read", "arguments": "{}"}}]},
			{"role": "tool", "tool_call_id": "1", "name": "Read", "content": "ok"},
			{"role": "tool", "tool_call_id": "2", "name": "Read", "content": "Error: no file"},
			{"role": "user", "content": "Go on."},
			{"role": "system", "content": "Hurry."}]}`)
}

func TestFieldsBecomeAChats(t *testing.T) {
	const (
		tools     = `"tools": [{"name": "f", "input_schema": {}}], `
		chatTools = `"tools": [{"type": "function", "function": {"name": "f", "parameters": {}}}], `
	)
	for fields, want := range map[string]string{
		`"thinking": {"type": "disabled"}`:                                             `"include_reasoning": true, "chat_template_kwargs": {"enable_thinking": false}`,
		`"thinking": {"type": "adaptive", "display": "omitted"}`:                       `"include_reasoning": false, "chat_template_kwargs": {"enable_thinking": true}`,
		tools + `"tool_choice": {"type": "any", "disable_parallel_tool_use": true}`:    chatTools + `"tool_choice": "required", "parallel_tool_calls": false`,
		tools + `"tool_choice": {"type": "tool", "name": "f"}`:                         chatTools + `"tool_choice": {"type": "function", "function": {"name": "f"}}, "parallel_tool_calls": true`,
		`"output_format": {"type": "json_schema", "schema": {"type": "null"}}`:         `"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "null"}}}`,
		`"top_k": 3, "system": null, "tools": [], "mcp_servers": [], "thinking": null`: `"top_k": 3`,
	} {
		sameChat(t, `{`+hello+`, `+fields+`}`, `{`+hello+`, `+want+`}`)
	}
}

func TestAFinalAssistantMessageIsContinued(t *testing.T) {
	const messages = `"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "Well,"}]`
	sameChat(t, `{`+messages+`}`, `{`+messages+`, "continue_final_message": true}`)
}

var refusals = map[string]string{
	`"messages": []`: "empty list",
	`"messages": [{"role": "tool", "content": "a"}]`:                                                          `messages[0]: the role must be`,
	`"messages": [{"role": "user", "content": 7}]`:                                                            "expected a list",
	`"messages": [{"role": "user", "content": [{"type": "image", "source": {}}]}]`:                            `"image"`,
	`"messages": [{"role": "user", "content": [{"type": "tool_result", "content": [{"type": "document"}]}]}]`: `"document"`,
	`"messages": [{"role": "user", "content": [{"type": "tool_result", "content": 7}]}]`:                      "a string or a list",
	`"messages": [{"role": "assistant", "content": [{"type": "web_search_tool_result", "content": {}}]}]`:     `"web_search_tool_result"`,
	`"system": [{"type": "image"}]`:                                                                           `"image"`,
	`"tools": [{"type": "web_search_20250305", "name": "web_search"}]`:                                        `"web_search_20250305"`,
	`"tool_choice": {"type": "tool"}`:                                                                         "with a name",
	`"tool_choice": {"type": "any"}`:                                                                          "no tools",
	`"thinking": {"type": "on"}`:                                                                              `"on"`,
	`"thinking": {"type": "enabled", "budget_tokens": -1}`:                                                    "not -1",
	`"output_config": {"format": {"type": "xml"}}`:                                                            "json_schema",
	`"mcp_servers": [{"name": "a"}]`:                                                                          "runs no tools",
	`"max_tokens": -1`:                                                                                        "not -1",
	`"stop_sequences": [` + strings.Repeat(`"a",`, openai.MaxStops) + `"a"]`:                                  "the limit is 256",
}

func TestWhatCannotBeDoneIsRefusedByName(t *testing.T) {
	for field, words := range refusals {
		body := `{` + field + `}`
		if !strings.HasPrefix(field, `"messages"`) {
			body = `{` + hello + `, ` + field + `}`
		}
		_, err := translate(body)
		if err == nil {
			t.Errorf("%s was accepted", field)
			continue
		}
		// This API's errors have no param, so the message must name the field.
		got, name := NewErrorBody(openai.AsError(err)).Error, strings.Split(field, `"`)[1]
		if got.Type != "invalid_request_error" || !strings.Contains(got.Message, name) || !strings.Contains(got.Message, words) {
			t.Errorf("%.200s: got %+v, want a refusal of %s with %q", field, got, name, words)
		}
	}
}

func FuzzRequest(f *testing.F) {
	f.Add(agentTurn)
	f.Add(`{` + hello + `, "output_format": {"type": "json_schema", "schema": {}}}`)
	for field := range refusals {
		f.Add(`{` + hello + `, ` + field + `}`)
	}
	f.Fuzz(func(t *testing.T, body string) {
		chat, err := translate(body)
		if err != nil && openai.AsError(err).Status != http.StatusBadRequest {
			t.Errorf("%v is not a 400", err)
		}
		if _, unwritable := json.Marshal(chat); err == nil && unwritable != nil {
			t.Error(unwritable)
		}
	})
}

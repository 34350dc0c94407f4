package responses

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
	return chat, Blame(chat.Validate())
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

// agentTurn has what a coding agent sends in the middle of its work.
const agentTurn = `{
	"model": "m", "instructions": "Be brief.", "store": false, "stream": true, "include": ["reasoning.encrypted_content"],
	"prompt_cache_key": "k", "reasoning": {"effort": "low", "summary": "auto"}, "text": {"verbosity": "low"}, "truncation": "auto",
	"stream_options": {"include_obfuscation": false}, "parallel_tool_calls": false, "tool_choice": "auto", "max_output_tokens": 9,
	"tools": [
		{"type": "function", "name": "shell", "description": "Runs", "strict": false, "parameters": {"type": "object"}},
		{"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}},
		{"type": "namespace", "name": "crm", "tools": [{"type": "function", "name": "find", "strict": true}]}],
	"input": [
		{"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "a"}, {"type": "input_text", "text": "b"}]},
		{"role": "user", "content": "Fix it."},
		{"type": "reasoning", "id": "rs_1", "summary": [], "content": [{"type": "reasoning_text", "text": "Look."}], "encrypted_content": null},
		{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "On it.", "annotations": []}]},
		{"type": "function_call", "call_id": "1", "namespace": "crm", "name": "find", "arguments": "{\"z\": 1}"},
		{"type": "custom_tool_call", "call_id": "2", "name": "patch", "input": "+x"},
		{"type": "function_call_output", "call_id": "1", "output": "none"},
		{"type": "custom_tool_call_output", "call_id": "2", "output": [{"type": "input_text", "text": "done"}]}]}`

func TestAnAgentsTurnBecomesAChat(t *testing.T) {
	sameChat(t, agentTurn, `{
		"model": "m", "stream": true, "reasoning_effort": "low", "parallel_tool_calls": false, "tool_choice": "auto", "max_tokens": 9,
		"tools": [
			{"type": "function", "function": {"name": "shell", "description": "Runs", "parameters": {"type": "object"}}},
			{"type": "function", "function": {"name": "patch", "strict": true, "parameters": {"type": "object", "required": ["input"], "additionalProperties": false,
				"properties": {"input": {"type": "string", "description": "It must follow this lark grammar:\nstart: /.+/", "pattern": "^(?:(?:.+))$"}}}}},
			{"type": "function", "function": {"name": "crm__find", "strict": true, "parameters": {"type": "object", "properties": {}}}}],
		"messages": [
			{"role": "system", "content": "Be brief."},
			{"role": "developer", "content": "a\nb"},
			{"role": "user", "content": "Fix it."},
			{"role": "assistant", "content": "On it.", "reasoning": "Look.", "tool_calls": [
				{"id": "1", "type": "function", "function": {"name": "crm__find", "arguments": "{\"z\": 1}"}},
				{"id": "2", "type": "function", "function": {"name": "patch", "arguments": "{\"input\": \"+x\"}"}}]},
			{"role": "tool", "tool_call_id": "1", "name": "crm__find", "content": "none"},
			{"role": "tool", "tool_call_id": "2", "name": "patch", "content": "done"}]}`)
}

func TestFieldsBecomeAChats(t *testing.T) {
	const (
		tools     = `"tools": [{"type": "function", "name": "f", "parameters": {}}], `
		chatTools = `"tools": [{"type": "function", "function": {"name": "f", "parameters": {}}}], `
		chatF     = `{"type": "function", "function": {"name": "f"}}`
	)
	for fields, want := range map[string]string{
		`"top_k": 3, "seed": 1, "stop": "x", "echo": true`:               `"top_k": 3, "seed": 1, "stop": "x"`,
		`"include": ["message.output_text.logprobs"], "top_logprobs": 2`: `"logprobs": true, "top_logprobs": 2`,
		tools + `"tool_choice": {"type": "function", "name": "f"}`:       chatTools + `"tool_choice": ` + chatF,
		tools + `"tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "f"}]}`: chatTools +
			`"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [` + chatF + `]}}`,
		`"text": {"format": {"type": "json_schema", "name": "a", "schema": {"type": "null"}}}`:                                   `"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "null"}}}`,
		`"previous_response_id": null, "background": false, "tools": null, "tool_choice": null, "text": null, "reasoning": null`: `"n": null`,
	} {
		sameChat(t, `{"input": "hi", `+fields+`}`, `{"messages": [{"role": "user", "content": "hi"}], `+want+`}`)
	}
}

var refusals = map[string]string{
	`"input": []`:  "empty list",
	`"input": 3`:   "expected a list",
	`"input": [7]`: "input[0]: a message must be an object",
	`"input": [{"role": "user", "content": 7}]`:                                           "input[0]: content",
	`"input": [{"role": "user", "content": [{"type": "input_image", "image_url": "x"}]}]`: `"input_image"`,
	`"input": [{"type": "function_call_output", "output": [{"type": "input_file"}]}]`:     `"input_file"`,
	`"input": [{"type": "tool_search_call", "arguments": {}}]`:                            `"tool_search_call"`,
	`"input": [{"type": "item_reference", "id": "x"}]`:                                    "stores no responses",
	`"previous_response_id": "resp_1"`:                                                    "stores no responses",
	`"conversation": {"id": "c"}`:                                                         "stores no responses",
	`"background": true`:                                                                  "stores no responses",
	`"prompt": {"id": "p"}`:                                                               "stores no prompts",
	`"tools": [{"type": "web_search"}]`:                                                   `"web_search"`,
	`"tools": [{"type": "function"}]`:                                                     "has no name",
	`"tools": {}`:                                                                         "a list",
	`"tool_choice": {"type": "file_search"}`:                                              "file_search",
	`"tool_choice": "required"`:                                                           "no tools",
	`"max_output_tokens": -1`:                                                             "not -1",
	`"truncation": "left"`:                                                                `"left"`,
	`"n": 2`:                                                                              "one choice",
}

func TestWhatCannotBeDoneIsRefusedByName(t *testing.T) {
	check := func(field, words string) {
		_, err := translate(`{"input": "hi", ` + field + `}`)
		if err == nil {
			t.Errorf("%.200s was accepted", field)
			return
		}
		failure, param := openai.AsError(err), strings.Split(field, `"`)[1]
		if failure.Status != http.StatusBadRequest || failure.Param == nil || *failure.Param != param || !strings.Contains(failure.Message, words) {
			t.Errorf("%.200s: got %+v, want a 400 about %s with %q", field, failure, param, words)
		}
	}
	for field, words := range refusals {
		check(field, words)
	}
	check(`"input": [`+strings.Repeat("{},", openai.MaxMessages)+`{}]`, "the limit is 65536")
	check(`"input": [{"content": [`+strings.Repeat("{},", openai.MaxParts)+`{}]}]`, "the limit is 65536")
	check(`"tools": [`+strings.Repeat(`{"type": "custom", "name": "a"},`, openai.MaxTools)+`{"type": "custom", "name": "b"}]`, "the limit is 1024")
}

func FuzzRequest(f *testing.F) {
	f.Add(agentTurn)
	f.Add(`{"input": "hi", "text": {"format": {"type": "json_schema", "name": "a", "schema": {}}}}`)
	for field := range refusals {
		f.Add(`{"input": "hi", ` + field + `}`)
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

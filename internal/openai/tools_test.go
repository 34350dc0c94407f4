package openai

import (
	"slices"
	"strings"
	"testing"
)

const twoTools = `"messages": [{"role": "user"}], "tools": [
	{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}, "strict": true}},
	{"type": "function", "function": {"name": "now", "parameters": null}}]`

func TestToolChoiceSelectsWhatIsCallable(t *testing.T) {
	for choice, want := range map[string][]string{
		`null`:       {"add", "now"},
		`"auto"`:     {"add", "now"},
		`"required"`: {"add", "now"},
		`"none"`:     nil,
		`{"type": "function", "function": {"name": "now"}}`:                                                                          {"now"},
		`{"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [{"type": "function", "function": {"name": "add"}}]}}`: {"add"},
	} {
		var request ChatRequest
		if err := parse(`{`+twoTools+`, "tool_choice": `+choice+`}`, &request); err != nil {
			t.Fatalf("%s: %v", choice, err)
		}
		functions, _ := request.Callable()
		var got []string
		for _, f := range functions {
			got = append(got, f.Name)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", choice, got, want)
		}
		roundTrip(t, ChatRequest{ToolChoice: request.ToolChoice})
	}
}

func TestBadToolsAreRefusedByName(t *testing.T) {
	const add = `{"function": {"name": "add"}}`
	for field, words := range map[string]string{
		`"tools": {"name": "add"}`:                                                                 "a list of functions",
		`"tools": [{"type": "web_search"}]`:                                                        `"web_search"`,
		`"tools": [` + add + `, ` + add + `]`:                                                      `two tools have the name "add"`,
		`"tools": [{"function": {"name": "add", "parameters": []}}]`:                               "JSON Schema",
		`"tools": [{"function": {"name": "` + strings.Repeat("a", MaxToolNameBytes+1) + `"}}]`:     "the limit is 256",
		`"tools": [` + strings.Repeat(add+",", MaxTools) + add + `]`:                               "the limit is 1024",
		`"tool_choice": "any"`:                                                                     `not "any"`,
		`"tool_choice": 3`:                                                                         "not 3",
		`"tool_choice": "required"`:                                                                "no tools",
		`"tool_choice": {"type": "function", "function": {"name": "sub"}}, "tools": [` + add + `]`: `"sub"`,
		`"thinking_token_budget": -2`:                                                              "not -2",
	} {
		body := `{"messages": [{"role": "user"}], ` + field + `}`
		checkRefusal(t, body, parse(body, new(ChatRequest)), strings.Split(field, `"`)[1], words)
	}
}

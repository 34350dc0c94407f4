package api

import (
	"strconv"
	"testing"

	"github.com/hotseat/hotseat/internal/options"
)

// prompts checks the prompt that each request's fields give, in a chat and in /tokenize.
func (s site) prompts(cases map[string]string) {
	s.t.Helper()
	for fields, prompt := range cases {
		for _, route := range []string{chats, "/tokenize"} {
			s.expect(route, `{"return_prompt_text": true, `+fields+`}`, `{"prompt_text": `+strconv.Quote(prompt)+`}`)
		}
	}
}

func TestReasoningEffortSwitchesThinking(t *testing.T) {
	withTemplate(t, `{{ enable_thinking }}/{{ reasoning_effort }}`, options.Options{}).prompts(map[string]string{
		hello:                                  "/",
		hello + `, "reasoning_effort": "none"`: "False/none",
		hello + `, "reasoning_effort": "low"`:  "True/low",
		hello + `, "reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": true}`:   "True/none",
		hello + `, "reasoning_effort": "low", "chat_template_kwargs": {"reasoning_effort": "high"}`: "True/low",
		hello + `, "chat_template_kwargs": {"reasoning_effort": "high"}`:                            "/high",
	})
}

func TestEveryKindOfWordsReachesTheTemplate(t *testing.T) {
	said := func(fields string) string { return `"messages": [{"role": "assistant", ` + fields + `}]` }
	const parts = `"content": [{"type": "thinking", "thinking": "hm", "mine": 1}, "", {"type": "refusal", "refusal": "no"}]`
	withTemplate(t, `={{ messages[0].content }}`, options.Options{}).prompts(map[string]string{
		said(parts):                              "=hm\nno",
		said(`"content": null, "refusal": "no"`): "=no",
		said(`"content": "a", "refusal": null`):  "=a",
		said(`"content": [{"type": "output_text", "text": "a"}, {"type": "tool_reference", "name": "b"}]`): "=a\nb",
	})
	withTemplate(t, `={{ messages[0].content }}`, options.Options{ChatTemplateContentFormat: "openai"}).prompts(map[string]string{
		said(`"content": [{"type": "thinking", "thinking": "hm", "mine": 1}]`): "=[{'type': 'text', 'mine': 1, 'text': 'hm'}]",
		said(`"content": null`): "=[]",
		hello:                   "=[{'type': 'text', 'text': 'hi'}]",
		hello + `, "chat_template_content_format": "string"`: "=hi",
	})
}

func TestEarlierToolCalls(t *testing.T) {
	called := func(calls string) string { return `"messages": [{"role": "assistant", "tool_calls": ` + calls + `}]` }
	s := withTemplate(t, `{{ "tool_calls" in messages[0] and messages[0].tool_calls[0].function.arguments }} {{ tools }}`, options.Options{})
	s.prompts(map[string]string{
		called(`[]`):                                       "False None",
		called(`[{"function": {"name": "f"}}]`):            "{} None",
		called(`[{"function": {"arguments": "null"}}]`):    "{} None",
		called(`[{"function": {"arguments": {"a": 1}}}]`):  "{'a': 1} None",
		called(`[{"function": {"arguments": "{broken"}}]`): "{broken None",
		hello + `, "chat_template_kwargs": {"tools": [1]}`: "False [1]",
	})
	for _, calls := range []string{`"f"`, `[null]`, `[{"type": "custom", "custom": {}}]`} {
		s.refuse(chats, `{`+called(calls)+`}`, "messages", "calls to functions")
	}
}

func TestWhatWouldVanishIsRefused(t *testing.T) {
	s := withTemplate(t, `{% for m in messages if m.role in ["system", "user"] %}{{ m.role }}={{ m.content }};{% endfor %}`, options.Options{})
	s.prompts(map[string]string{`"messages": [{"role": "developer", "content": "RULE"}, {"role": "user", "content": "q"}]`: "system=RULE;user=q;"})
	s.refuse(chats, `{"messages": [{"role": "function", "content": "4"}]}`, "messages", `leaves out a message with the role "function"`)
	s.refuse(chats, `{"messages": [{"role": "user", "text": "q"}]}`, "messages", "has no content")
	s.refuse(chats, `{"messages": [{"role": "assistant", "function_call": {"name": "f"}}]}`, "messages", "leaves out the assistant's tool calls")
	s.refuse(chats, `{`+hello+`, "documents": [{"text": "d"}]}`, "messages", "leaves out the documents")
	s.refuse(chats, `{`+hello+`, "chat_template_kwargs": {"chat_template": "x"}}`, "chat_template_kwargs", "can't hold chat_template")
	s.refuse(chats, `{`+hello+`, "chat_template_content_format": "list"}`, "chat_template_content_format", "auto, string or openai")
}

package api

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
)

// agentTemplate shows reasoning and calls as Qwen3's does, and takes a system message only at the start.
const agentTemplate = `{{ tools | tojson if tools }}{% for m in messages %}
{%- if m.role == "system" and not loop.first %}{{ raise_exception("The system message must come first") }}{% endif %}
{{- m.role }}: {% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}
{%- for c in m.tool_calls %}{{ "<tool_call>\n" }}{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}{{ "\n</tool_call>" }}{% endfor %};
{%- endfor %}{% if add_generation_prompt %}assistant:{% endif %}`

// The scripted agent's turn, in its parts.
const (
	thought  = "<think>\nhm é\n</think>"
	remark   = "\n\nOn it.\n"
	addCall  = "<tool_call>\n{\"name\": \"add\", \"arguments\": {\"a\": 1}}\n</tool_call>"
	noteCall = "\n<tool_call>\n{\"name\": \"note\", \"arguments\": {\"input\": \"x\\ny\"}}\n</tool_call>"
	fullTurn = thought + remark + addCall + noteCall

	chatTools = `"tools": [{"type": "function", "function": {"name": "add"}}, {"type": "function", "function": {"name": "note"}}]`
)

// agent serves a model with agentTemplate.
func agent(t *testing.T, p *parrot, opts options.Options) site {
	dir := tinyModel(t)
	editJSON(t, filepath.Join(dir, "tokenizer_config.json"), func(config map[string]any) { config["chat_template"] = agentTemplate })
	cfg := configFor(t, dir, opts)
	cfg.Plan.MaxModelLen = 1024
	return site{t, newServer(cfg, p).routes()}
}

var splitting = options.Options{ReasoningParser: "qwen3"}

func TestChatGivesReasoningAndCalls(t *testing.T) {
	s := agent(t, saying(fullTurn, hftest.EOS), splitting)
	s.expect(chats, `{`+hello+`, `+chatTools+`}`, `{"choices": [{"finish_reason": "tool_calls", "message": {
		"role": "assistant", "reasoning": "hm é", "content": "On it.", "tool_calls": [
			{"type": "function", "function": {"name": "add", "arguments": "{\"a\": 1}"}},
			{"type": "function", "function": {"name": "note", "arguments": "{\"input\": \"x\\ny\"}"}}]}}]}`)
	agent(t, saying(addCall, hftest.EOS), splitting).expect(chats, `{`+hello+`, `+chatTools+`}`, `{"choices": [{"message": {"content": null}}]}`)
}

func TestOnlyCallsThatTheModelChoseAndFinishedGiveToolCalls(t *testing.T) {
	s := agent(t, saying(addCall+noteCall, hftest.EOS), splitting)
	for fields, want := range map[string]string{
		`"tool_choice": "required"`:                                        "tool_calls",
		`"tool_choice": {"type": "function", "function": {"name": "add"}}`: "stop",
		`"max_tokens": 50`:                                                 "length",
		`"stop": "note"`:                                                   "stop",
	} {
		s.expect(chats, `{`+hello+`, `+chatTools+`, `+fields+`}`, `{"choices": [{"finish_reason": "`+want+`"}]}`)
	}
}

func TestChunksWithCallsJoinToThePlainReply(t *testing.T) {
	for _, pace := range []int{1, 7, 1000} {
		for _, fields := range []string{`"n": 3, "logprobs": true`, `"stop": "\"input"`, `"max_tokens": 12`} {
			p := saying(fullTurn, hftest.EOS)
			p.pace = pace
			s, body := agent(t, p, splitting), `{`+hello+`, `+chatTools+`, `+fields
			var plain openai.ChatCompletion
			must(t, json.Unmarshal(s.send(chats, body+`}`).Body.Bytes(), &plain))
			joined := joinChunks(t, s.events(chats, body+`, "stream": true}`), len(plain.Choices))
			for i, want := range plain.Choices {
				equal(t, fmt.Sprint(fields, " at pace ", pace), summary(joined[i]), summary(want))
			}
		}
	}
}

// joinChunks adds up a stream as OpenAI's clients do, and checks that only a call's first chunk introduces it.
func joinChunks(t *testing.T, events []string, n int) []openai.ChatChoice {
	choices := make([]openai.ChatChoice, n)
	for i := range choices {
		choices[i].Message, choices[i].Logprobs = &openai.Answer{}, &openai.ChatLogprobs{}
	}
	for _, event := range events[:len(events)-1] {
		var chunk openai.ChatCompletion
		must(t, json.Unmarshal([]byte(event), &chunk))
		next := chunk.Choices[0]
		c := &choices[next.Index]
		m := c.Message
		c.FinishReason, m.Content, m.Reasoning = next.FinishReason, new(m.Text()+next.Delta.Text()), m.Reasoning+next.Delta.Reasoning
		if next.Logprobs != nil {
			c.Logprobs.Content = append(c.Logprobs.Content, next.Logprobs.Content...)
		}
		for _, call := range next.Delta.ToolCalls {
			first := *call.Index == len(m.ToolCalls)
			equal(t, "a call's id, type and name", []bool{strings.HasPrefix(call.ID, "chatcmpl-tool-"), call.Type == "function", call.Function.Name != ""}, []bool{first, first, first})
			if first {
				m.ToolCalls = append(m.ToolCalls, call)
			} else {
				m.ToolCalls[*call.Index].Function.Arguments += call.Function.Arguments
			}
		}
	}
	return choices
}

// summary is all of a choice but its calls' ids, which are random.
func summary(c openai.ChatChoice) string {
	text := fmt.Sprintf("%s %q %q %v", c.FinishReason, c.Message.Reasoning, c.Message.Text(), orDefault(c.Logprobs, openai.ChatLogprobs{}))
	for _, call := range c.Message.ToolCalls {
		text += fmt.Sprint(call.Function)
	}
	return text
}

package api

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/anthropic"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/openai/responses"
	"github.com/hotseat/hotseat/internal/options"
)

// family is a model's markup, with a short template that writes it, and takes no more than the model's own does.
type family struct {
	architecture, template string
	specials               []string // Its tokenizer's eos_token is the first.

	// A turn is think and then answer with a text in it, or else think and any of calls. Each has its end token.
	think, answer string
	calls         []string // Of add, with a = 1. A grammar allows the first.
}

var (
	gptOSS = family{
		architecture: "GptOssForCausalLM",
		specials:     []string{"<|return|>", "<|call|>", "<|end|>", "<|start|>", "<|channel|>", "<|message|>", "<|constrain|>"},
		template: `{{ strftime_now("%Y") }} {{ reasoning_effort | default("medium") }}{% for t in tools or [] %} {{ t.function.name + t.function.description }}{% endfor %}
{%- set ns = namespace(called=none) %}{% for m in messages %}{% if m.tool_calls %}{% set ns.called = m.tool_calls[0].function %}
{{- raise_exception("Give content or thinking") if m.content and m.thinking }}
{%- if m.content or m.thinking %}<|channel|>analysis<|message|>{{ m.content or m.thinking }}<|end|>{% endif %}
{{- " to=functions." + ns.called.name }}<|channel|>commentary json<|message|>{{ ns.called.arguments | tojson }}<|call|>
{%- elif m.role == "tool" %}<|start|>{{ ns.called.name }}:{{ m.content }}<|end|>
{%- elif loop.first or m.role not in ["system", "developer"] %}<|start|>{{ m.content }}<|end|>{% endif %}{% endfor %}<|start|>assistant`,
		think:  "<|channel|>analysis<|message|>hm<|end|><|start|>assistant",
		answer: "<|channel|>final<|message|>%s<|return|>",
		calls: []string{
			`<|channel|>commentary to=functions.add <|constrain|>json<|message|>{"a": 1}<|call|>`,
			`<|channel|>commentary to=functions.add<|constrain|>json<|message|>{"a": 1}<|call|>`,
			`<|channel|>commentary to=functions.add<|channel|>commentary json<|message|>{"a": 1}<|call|>`,
			`<|channel|>analysis to=functions.add code<|message|>{"a": 1}<|call|>`,
			` to=functions.add<|channel|>commentary <|constrain|>json<|message|>{"a": 1}<|call|>`,
		},
	}
	families = []family{gptOSS, {
		architecture: "Gemma4ForConditionalGeneration",
		specials:     []string{"<eos>", "<turn|>", "<|tool_response>", "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", `<|"|>`},
		template: withCalls(`{{ "<|channel>thought\n" }}{{ m.reasoning }}<channel|>`,
			`<|tool_call>call:{{ f.name }}{{ "{" + k }}:<|"|>{{ v }}<|"|>}<tool_call|>`, "model:"),
		think: "<|channel>thought\nhm\n<channel|>", answer: "%s<turn|>", calls: []string{"<|tool_call>call:add{a:1}<tool_call|><|tool_response>"},
	}, {
		architecture: "Qwen3_5ForConditionalGeneration", specials: []string{"<|im_end|>"},
		template: withCalls("", "<tool_call>\n<function={{ f.name }}>\n<parameter={{ k }}>\n{{ v }}\n</parameter>\n</function>\n</tool_call>", `{{ "<think>\n" }}`),
		think:    "hm\n</think>\n\n", answer: "%s<|im_end|>",
		calls: []string{"<tool_call>\n<function=add>\n<parameter=a>\n1\n</parameter>\n</function>\n</tool_call><|im_end|>"},
	}, {
		architecture: "Glm4MoeForCausalLM", specials: []string{"<|user|>"},
		template: withCalls("<think>{{ m.reasoning }}</think>", "<tool_call>{{ f.name }}\n<arg_key>{{ k }}</arg_key>\n<arg_value>{{ v }}</arg_value>\n</tool_call>", "assistant:"),
		think:    "\n<think>hm</think>\n", answer: "%s<|user|>",
		calls: []string{"<tool_call>add\n<arg_key>a</arg_key>\n<arg_value>1</arg_value>\n</tool_call><|user|>"},
	}, {
		architecture: "GraniteMoeForCausalLM", specials: []string{"<|end_of_text|>", "<|tool_call|>"},
		template: `Use <|tool_call|> and a list [] of {{ tools | tojson }}{% for m in messages %}{{ m.content }};{% endfor %}`,
		answer:   "%s<|end_of_text|>", calls: []string{`<|tool_call|>[{"name": "add", "arguments": {"a": 1}}]<|end_of_text|>`},
	}}
)

// withCalls makes a template that writes a message's reasoning and calls as given. There f is the function, and k and v its argument.
func withCalls(reasoning, call, opening string) string {
	return `{{ tools | tojson if tools }}{% for m in messages %}{% if m.reasoning %}` + reasoning + `{% endif %}{{ m.content }}{% for c in m.tool_calls %}` +
		`{% set f = c.function %}{% set k, v = f.arguments | items | first %}` + call + `{% endfor %};{% endfor %}` + opening
}

// member is one of a family, being served. It says whatever it is last told to.
type member struct {
	site
	*parrot
	text *Text
}

// serve gives a model with no options. Its configs list no end token but those given.
func (f family) serve(t *testing.T, eos ...string) member {
	dir := tinyModel(t)
	editJSON(t, filepath.Join(dir, "tokenizer.json"), func(file map[string]any) {
		for i, text := range f.specials {
			file["added_tokens"] = append(file["added_tokens"].([]any), map[string]any{"id": hftest.Tokens + i, "content": text, "special": true})
		}
	})
	editJSON(t, filepath.Join(dir, "tokenizer_config.json"), func(config map[string]any) {
		config["chat_template"], config["eos_token"] = f.template, f.specials[0]
	})
	cfg, p := configFor(t, dir, options.Options{}), &parrot{}
	cfg.Manifest.Config.Name, cfg.Manifest.Generation, cfg.Plan.MaxModelLen = f.architecture, hf.Generation{}, 8192
	for _, token := range eos {
		cfg.Manifest.Generation.EOS = append(cfg.Manifest.Generation.EOS, hftest.Tokens+slices.Index(f.specials, token))
	}
	var err error
	cfg.Text, err = LoadText(cfg.Manifest, options.Options{}, environ.Env{})
	must(t, err)
	return member{site{t, newServer(cfg, p).routes()}, p, cfg.Text}
}

// say makes the model say a turn, and then more, in case nothing stops it. It gives the turn's tokens.
func (s member) say(turn string) []int {
	tokens, err := s.text.tokenizer.Encode(turn, false)
	must(s.t, err)
	s.says = append(slices.Clone(tokens), ids(strings.Repeat("!", 300))...)
	return tokens
}

const (
	addSchema = `{"type": "object", "properties": {"a": {"type": "integer"}}}`
	chatAdd   = hello + `, "max_tokens": 300, "tools": [{"type": "function", "function": {"name": "add", "parameters": ` + addSchema + `}}]`
)

// eachAPI has, for each route, a request that offers add, and the pattern of a reply in that API's words.
var eachAPI = []struct{ route, fields, reasoning, answer, call string }{
	{chats, chatAdd, `"reasoning":"hm"`, `"content":"Yes"`, `"finish_reason":"tool_calls"`},
	{
		responses.Route, `"input": "hi", "max_output_tokens": 300, "tools": [{"type": "function", "name": "add", "parameters": ` + addSchema + `}]`,
		`"type":"reasoning_text","text":"hm"`, `"type":"output_text","text":"Yes"`, `"arguments":"{\"a\": 1}"`,
	},
	{
		anthropic.Route, hello + `, "max_tokens": 300, "tools": [{"name": "add", "input_schema": ` + addSchema + `}]`,
		`"thinking":"hm"`, `"text":"Yes"`, `"stop_reason":"tool_use"`,
	},
}

func TestEachFamilysTurnsAreReadWithNoFlag(t *testing.T) {
	for _, f := range families {
		t.Run(f.architecture, func(t *testing.T) {
			s := f.serve(t)
			s.pace = 1000 // A stream then has each text in one piece.
			for i, ending := range append([]string{fmt.Sprintf(f.answer, "Yes")}, f.calls...) {
				s.say(f.think + ending)
				for _, api := range eachAPI {
					wanted := []string{api.answer}
					if i > 0 {
						wanted = []string{api.call, `"name":"add"`}
					}
					if f.think != "" {
						wanted = append(wanted, api.reasoning)
					}
					for _, stream := range []bool{false, true} {
						reply := s.send(api.route, fmt.Sprintf(`{"stream": %t, %s}`, stream, api.fields)).Body.String()
						if strings.ContainsAny(reply, "<|!") || slices.ContainsFunc(wanted, func(part string) bool { return !strings.Contains(reply, part) }) {
							t.Errorf("%q gives %s, want %s and no markup", ending, reply, wanted)
						}
					}
				}
			}
			s.pace = 1
			events := s.events(chats, `{"stream": true, `+chatAdd+`}`)
			equal(t, "the arguments, a token at a time", joinField(t, events, "arguments"), `{"a": 1}`)
			equal(t, "the content beside them", joinField(t, events, "content"), "")
		})
	}
}

func TestEachFamilysConstraintsBeginAfterItsReasoning(t *testing.T) {
	const object = `"response_format": {"type": "json_object"}`
	for _, f := range families {
		t.Run(f.architecture, func(t *testing.T) {
			s := f.serve(t)
			for _, c := range []struct {
				fields, ending string
				allowed        bool
			}{
				{hello + ", " + object, fmt.Sprintf(f.answer, `{"b": 2}`), true},
				{hello + ", " + object, fmt.Sprintf(f.answer, "Yes"), false},
				{chatAdd + ", " + object, f.calls[0], true},
				{chatAdd + `, "tool_choice": "required"`, f.calls[0], true},
				{chatAdd + `, "tool_choice": "required"`, fmt.Sprintf(f.answer, `{"b": 2}`), false},
			} {
				tokens, want := s.say(f.think+c.ending), `{}`
				if c.allowed && c.ending != f.calls[0] {
					want = `{"choices": [{"message": {"content": "{\"b\": 2}"}}]}`
				}
				s.expect(chats, `{`+c.fields+`}`, want)
				equal(t, c.fields+" allows "+c.ending, s.allows(tokens), c.allowed)
			}
		})
	}
}

func TestHarmonyGoesOnAfterTheEndOfAMessage(t *testing.T) {
	s := gptOSS.serve(t, "<|end|>")
	s.say(gptOSS.think + "<|channel|>commentary<|message|>On it.<|end|><|start|>assistant" + gptOSS.calls[0])
	s.expect(chats, `{`+chatAdd+`}`, `{"choices": [{"message": {"reasoning": "hm", "content": "On it.", "tool_calls": [{"function": {"name": "add"}}]}}]}`)
}

// prompts requires a chat request to have a prompt.
func (s member) prompts(fields, want string) {
	s.t.Helper()
	s.say("")
	quoted, _ := json.Marshal(want)
	s.expect(chats, `{"max_tokens": 1, "return_prompt_text": true, `+fields+`}`, `{"prompt_text": `+string(quoted)+`}`)
}

func TestHarmonyTakesAnyHistory(t *testing.T) {
	const (
		calls = `"tool_calls": [{"id": "1", "function": {"name": "add", "arguments": "{}"}}, {"id": "2", "function": {"name": "note", "arguments": "{}"}}]`
		want  = "<|start|>hi<|end|><|channel|>analysis<|message|>%s<|end|> to=functions.add<|channel|>commentary json<|message|>{}<|call|><|start|>add:A<|end|>" +
			" to=functions.note<|channel|>commentary json<|message|>{}<|call|><|start|>note:N<|end|><|start|>assistant"
	)
	s, head := gptOSS.serve(t), time.Now().Format("2006")+" medium"
	s.prompts(`"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "On it.", "reasoning": "hm", `+calls+`},
		{"role": "tool", "tool_call_id": "2", "content": "N"}, {"role": "tool", "tool_call_id": "1", "content": "A"}]`, head+fmt.Sprintf(want, "hm\n\nOn it."))
	s.prompts(`"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "On it.", `+calls+`},
		{"role": "tool", "content": "A"}, {"role": "tool", "content": "N"}]`, head+fmt.Sprintf(want, "On it."))
	s.prompts(`"messages": [{"role": "system", "content": "a"}, {"role": "developer", "content": "b"}]`, head+"<|start|>a\n\nb<|end|><|start|>assistant")
}

func TestWordsThatWouldFollowAResultJoinTheReasoning(t *testing.T) {
	f := family{specials: []string{"<eos>"}, template: `{{ tools if tools }}{% for m in messages if m.role != "tool" %}({{ m.reasoning }}){% for c in m.tool_calls %}` +
		`<tool_call>{{ c.function | tojson }}</tool_call>{{ messages[-1].content if messages[-1].role == "tool" }}{% endfor %}{{ m.content }}{% endfor %}`}
	f.serve(t).prompts(`"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "On it.", "tool_calls": [{"function": {"name": "add"}}]},
		{"role": "tool", "content": "A"}]`, `()hi(On it.)<tool_call>{"name": "add", "arguments": {}}</tool_call>A`)
}

func TestAnEffortBecomesTheNearestThatTheModelHas(t *testing.T) {
	harmony, fussy := gptOSS, gptOSS
	harmony.template = `{# <|channel|>analysis<|message|> #}{{ reasoning_effort }}`
	fussy.template = `{{ raise_exception("No") if reasoning_effort not in ["low", "medium", "xhigh"] }}{{ reasoning_effort }} {{ enable_thinking }}`
	s := harmony.serve(t)
	for asked, want := range map[string]string{"none": "low", "minimal": "low", "medium": "medium", "max": "high", "other": "other"} {
		s.prompts(hello+`, "reasoning_effort": "`+asked+`"`, want)
	}
	s = fussy.serve(t)
	for asked, want := range map[string]string{"none": "low False", "low": "low True", "high": "xhigh True", "max": "xhigh True"} {
		s.prompts(hello+`, "reasoning_effort": "`+asked+`"`, want)
	}
}

func TestMediaAreRefusedByName(t *testing.T) {
	s := scripted(t, saying("", hftest.EOS))
	user := func(part string) string { return `[{"role": "user", "content": [` + part + `]}]}` }
	for _, c := range [][3]string{
		{chats, `{"messages": ` + user(`{"type": "image_url", "image_url": {"url": "x"}}`), `"image_url\" is an image`},
		{chats, `{"messages": ` + user(`{"type": "input_audio", "input_audio": {}}`), `"input_audio\" is audio`},
		{chats, `{"messages": ` + user(`{"video_url": "x"}`), `"video_url\" is a video`},
		{"/tokenize", `{"messages": ` + user(`{"type": "image"}`), `"image\" is an image`},
		{responses.Route, `{"input": ` + user(`{"type": "input_image", "image_url": "x"}`), `"input_image\" is an image`},
		{responses.Route, `{"input": [{"type": "function_call_output", "output": [{"type": "input_image"}]}]}`, `"input_image\" is an image`},
		{anthropic.Route, `{"max_tokens": 1, "messages": ` + user(`{"type": "image", "source": {}}`), `"image\" is an image`},
		{anthropic.CountRoute, `{"messages": ` + user(`{"type": "tool_result", "content": [{"type": "image"}]}`), `"image\" is an image`},
	} {
		if reply := s.send(c[0], c[1]); reply.Code != 400 || !strings.Contains(reply.Body.String(), c[2]+", and the model runs as text only") {
			t.Errorf("%s %s: got %d %s", c[0], c[1], reply.Code, reply.Body)
		}
	}
}

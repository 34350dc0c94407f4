package api

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/anthropic"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/openai/responses"
	"github.com/hotseat/hotseat/internal/options"
)

// The special tokens that withMarkers adds.
const (
	callsToken = hftest.Tokens + iota
	argumentsToken
	otherToken
)

// withMarkers serves a model whose tokenizer has Mistral's special tokens, and whose config has more keys.
func withMarkers(t *testing.T, p *parrot, opts options.Options, keys map[string]any) site {
	dir := tinyModel(t)
	editJSON(t, filepath.Join(dir, "tokenizer.json"), func(file map[string]any) {
		for i, text := range []string{"[TOOL_CALLS]", "[ARGS]", "[INST]"} {
			file["added_tokens"] = append(file["added_tokens"].([]any), map[string]any{"id": callsToken + i, "content": text, "special": true})
		}
	})
	editJSON(t, filepath.Join(dir, "tokenizer_config.json"), func(config map[string]any) {
		for key, value := range keys {
			config[key] = value
		}
	})
	cfg := configFor(t, dir, opts)
	cfg.Plan.MaxModelLen = 1024
	return site{t, newServer(cfg, p).routes()}
}

func TestOnlyAFormatsOwnSpecialTokensReachItsParser(t *testing.T) {
	p := &parrot{says: slices.Concat(ids("Hi"), []int{otherToken, callsToken}, ids("add"), []int{argumentsToken}, ids("{}"), []int{hftest.EOS})}
	s := withMarkers(t, p, options.Options{ToolCallParser: "mistral"}, nil)
	s.expect(chats, `{`+hello+`, `+chatTools+`}`, `{"choices": [{"message": {"content": "Hi", "tool_calls": [{"function": {"name": "add", "arguments": "{}"}}]}}]}`)
	s.expect(chats, `{`+hello+`, `+chatTools+`, "tool_choice": "none"}`, `{"choices": [{"message": {"content": "Hiadd{}"}}]}`)

	s.send(chats, `{`+hello+`, `+chatTools+`, "tool_choice": "required"}`)
	equal(t, "the special tokens are allowed", p.allows(p.says[3:]), true)
	s.send(chats, `{`+hello+`, `+chatTools+`, "tool_choice": "required"}`)
	equal(t, "their spellings are allowed", p.allows(append(ids("[TOOL_CALLS]add[ARGS]{}"), hftest.EOS)), false)
}

// allows reports whether the latest request's constraint lets it say these tokens.
func (p *parrot) allows(tokens []int) bool {
	c := p.requests[len(p.requests)-1].Constraint
	return c == nil || !slices.ContainsFunc(tokens, func(id int) bool {
		mask := slices.Repeat([]uint32{1<<32 - 1}, testVocab/32+1)
		c.Restrict(mask)
		return mask[id/32]>>(id%32)&1 == 0 || c.Advance(id) != nil
	})
}

func TestWhatEachRequestAllows(t *testing.T) {
	const (
		tools = `"tools": [{"type": "function", "function": {"name": "note"}},
			{"type": "function", "function": {"name": "add", "strict": %v, "parameters": {"properties": {"a": {"const": 1}}}}}]`
		yes      = `"response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": {"const": "yes"}}}`
		onlyNote = `"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [{"type": "function", "function": {"name": "note"}}]}}`
	)
	wrongCall, unknownCall := strings.Replace(addCall, "1", "2", 1), strings.Replace(addCall, "add", "sub", 1)
	replies := []string{"Hi", `"yes"`, addCall, wrongCall, unknownCall, addCall + noteCall, noteCall, "Hi" + addCall, thought + addCall, thought + `"yes"`}
	loose, strict := fmt.Sprintf(tools, false), fmt.Sprintf(tools, true)
	for _, c := range []struct {
		opts         options.Options
		fields, want string // want has a letter for each of replies that is allowed.
	}{
		{splitting, loose, "abcdefghij"},
		{splitting, strict, "abc..fghij"},
		{splitting, strict + `, "tool_choice": "none"`, "abcdefghij"},
		{splitting, strict + `, "parallel_tool_calls": false`, "abc...ghij"},
		{splitting, loose + `, "tool_choice": "required"`, "..cd.fg.i."},
		{splitting, strict + `, "tool_choice": {"type": "function", "function": {"name": "add"}}`, "..c.....i."},
		{splitting, loose + `, ` + onlyNote, "......g..."},
		{splitting, yes, ".b.......j"},
		{splitting, strict + `, ` + yes, ".bc..fg.ij"},
		{splitting, strict + `, "tool_choice": "required", ` + yes, "..c..fg.i."},
		{splitting, strict + `, "tool_choice": "none", ` + yes, ".b.......j"},
		{splitting, `"thinking_token_budget": 2`, "abcdefgh.."},
		{splitting, `"thinking_token_budget": 20, ` + yes, ".b.......j"},
		{options.Options{}, yes, ".b........"},
		{options.Options{}, loose + `, "tool_choice": "required"`, "..cd.fg..."},
		{options.Options{ToolStrictLevel: "function"}, loose, "abcd.fghij"},
		{options.Options{ToolStrictLevel: "parameter"}, loose, "abc....hij"}, // A strict tool without parameters takes no arguments.
	} {
		p := saying("", hftest.EOS)
		s, got := agent(t, p, c.opts), []byte("abcdefghij")
		for i, reply := range replies {
			if s.expect(chats, `{`+hello+`, `+c.fields+`}`, `{}`); !p.allows(append(ids(reply), hftest.EOS)) {
				got[i] = '.'
			}
		}
		equal(t, c.fields, string(got), c.want)
	}
}

func TestReasoningStaysInAChatsContentUnlessItIsAskedFor(t *testing.T) {
	p, whole := saying(thought+"Yes", hftest.EOS), `{"choices": [{"message": {"content": "<think>\nhm é\n</think>Yes"}}]}`
	split := `{"choices": [{"message": {"content": "Yes", "reasoning": "hm é"}}]}`
	s := agent(t, p, options.Options{})
	s.expect(chats, `{`+hello+`}`, whole)
	s.expect(chats, `{`+hello+`, `+chatTools+`, "include_reasoning": false}`, whole)
	s.expect(chats, `{`+hello+`, "thinking_token_budget": 99}`, split)
	s = agent(t, p, options.Options{ReasoningParser: "auto"})
	s.expect(chats, `{`+hello+`}`, split)
	if reply := s.send(chats, `{`+hello+`, "include_reasoning": false}`).Body.String(); strings.Contains(reply, "hm é") || !strings.Contains(reply, `"Yes"`) {
		t.Errorf("without its reasoning the reply is %s", reply)
	}
}

func TestWhatATemplateLeavesOutIsWrittenIntoMessages(t *testing.T) {
	const (
		each     = `{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}`
		noSystem = `{{ raise_exception("No") if messages[0].role == "system" }}` + each
		tools    = `, "tools": [{"function": {"name": "add", "parameters": {"required": ["a"]}}}]`
		history  = `"messages": [{"role": "user", "content": "hi"},
			{"role": "assistant", "content": "Hm.", "tool_calls": [{"id": "a", "function": {"name": "add", "arguments": "{\"a\":1}"}}]},
			{"role": "tool", "content": "2"}, {"role": "tool", "content": "3"}, {"role": "user", "content": "So?"}]`
		described = "You can call these functions:\n<tools>\n" + `{"function":{"name":"add","parameters":{"required":["a"]}}}` + "\n</tools>\n\nTo call one, write its name and its arguments in this form:\n" +
			"<tool_call>\n" + `{"name": "add", "arguments": {"a": "value"}}` + "\n</tool_call>"
	)
	for _, c := range []struct {
		opts         options.Options
		fields, want string
	}{
		{options.Options{ChatTemplate: each}, hello + tools, "system: " + described + ";user: hi;"},
		{options.Options{ChatTemplate: each}, `"messages": [{"role": "system", "content": "Be kind."}]` + tools, "system: Be kind.\n\n" + described + ";"},
		{options.Options{ChatTemplate: noSystem}, hello + tools, "user: " + described + "\n\nhi;"},
		{options.Options{ChatTemplate: each}, hello + tools + `, "tool_choice": "none"`, "user: hi;"},
		{options.Options{ChatTemplate: each}, history, "user: hi;assistant: Hm.\n" + addCall + ";user: <tool_response>\n2\n</tool_response>\n<tool_response>\n3\n</tool_response>\nSo?;"},
		{
			options.Options{ChatTemplate: `{{ tools[0].function.name if tools }} <|tool_call|> [];` + each}, history + tools,
			`add <|tool_call|> [];user: hi;assistant: Hm.` + "\n" + `<|tool_call|>[{"name": "add", "arguments": {"a": 1}}];tool: 2;tool: 3;user: So?;`,
		},
		{options.Options{ChatTemplate: `{{ tools is none }}`, ExcludeToolsWhenToolChoiceNone: true}, hello + tools + `, "tool_choice": "none"`, "True"},
		{
			options.Options{ChatTemplate: `{{ a }} {{ b }} {{ enable_thinking }}`, DefaultChatTemplateKwargs: `{"a": 1, "b": 1, "enable_thinking": false}`},
			hello + `, "chat_template_kwargs": {"b": 2}, "reasoning_effort": "low"`, "1 2 True",
		},
	} {
		want, _ := json.Marshal(c.want)
		agent(t, saying("", hftest.EOS), c.opts).expect(chats, `{`+c.fields+`, "return_prompt_text": true}`, `{"prompt_text": `+string(want)+`}`)
	}
}

func TestHowAClientEscapesJSONDoesNotChangeAPrompt(t *testing.T) {
	p := saying("", hftest.EOS)
	s := agent(t, p, options.Options{ChatTemplate: `{% for m in messages %}{{ m.content }};{% endfor %}`})
	for _, text := range []string{`é</\"`, `\u00e9\u003c\/\u0022`} {
		s.expect(anthropic.Route, `{"tools": [{"name": "add", "input_schema": {"required": ["`+text+`"]}}], "messages": [
			{"role": "assistant", "content": [{"type": "tool_use", "name": "add", "input": {"a": "`+text+`"}}]}, {"role": "user", "content": "hi"}]}`, `{}`)
		var prompt []byte
		for _, id := range p.requests[len(p.requests)-1].Prompt {
			prompt = append(prompt, byte(id))
		}
		equal(t, "the plain spellings in "+string(prompt), strings.Count(string(prompt), `"é</\""`), 3) // In the tool, the example and the call.
	}
}

func TestGapsAreFilledOnlyForATemplateThatFailsOnThem(t *testing.T) {
	const (
		calls   = `{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}{% set a = c.function.arguments %}`
		lenient = `{{ tools[0].function | tojson }};` + calls + `{{ a | tojson }}{% endfor %}{% endfor %}`
		fussy   = `{% set f = tools[0].function %}{{ f.name + ":" + f.description }}{{ f.parameters.properties | tojson }};` +
			calls + `{% for k, v in a.items() %}{{ k }}={{ v }}{% endfor %}{% endfor %}{% endfor %}`
	)
	for _, c := range [][4]string{
		{lenient, ``, `{\"a\"`, `{"name": "add"};"{\"a\""`},
		{
			`{% for k, p in tools[0].function.parameters.properties.items() %}{{ k + "=" + p.default if p.enum else p.default + 1 }};{% endfor %}` + calls + `{{ a }}{% endfor %}{% endfor %}`,
			`, "parameters": {"properties": {"z": {"enum": [1], "default": 1}, "n": {"default": 1}, "a": {"enum": ["x"], "default": null}}}`, `{}`, `z=1;2;a=null;{}`,
		},
		{fussy, ``, `{\"a\": 1}`, `add:{};a=1`},
		{fussy, `, "description": null, "parameters": {"type": "object"}`, `{\"a\"`, `add:{};INVALID_JSON={"a"`},
		{fussy, `, "description": "Adds", "parameters": {"properties": {"z": {}, "a": {}}}`, `[1]`, `add:Adds{"z": {}, "a": {}};INVALID_JSON=[1]`},
	} {
		want, _ := json.Marshal(c[3])
		agent(t, saying("", hftest.EOS), options.Options{ChatTemplate: c[0]}).expect(chats, `{"tools": [{"function": {"name": "add"`+c[1]+`}}], "tool_choice": "none",
			"messages": [{"role": "assistant", "tool_calls": [{"function": {"name": "add", "arguments": "`+c[2]+`"}}]}], "return_prompt_text": true}`, `{"prompt_text": `+string(want)+`}`)
	}
}

func TestAnUnknownFormatNeedsAResponseTemplate(t *testing.T) {
	keys := map[string]any{"chat_template": `{{ tools }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}DO {{ c }}{% endfor %}{% endfor %}<bot>`}
	p, body := saying("DO add", append([]int{argumentsToken}, append(ids("{}"), hftest.EOS)...)...), `{`+hello+`, `+chatTools
	withMarkers(t, p, options.Options{}, keys).refuse(chats, body+`}`, "tools", "recognize", "--tool-call-parser")

	keys["response_template"] = json.RawMessage(`{"start_anchor": "<bot>", "fields": {"content": {}, "tool_calls": {
		"open_pattern": "DO (?P<name>\\w+)\\[ARGS\\]", "content": "json", "transform": {"function": {"name": "{name}", "arguments": "{content}"}}}}}`)
	for _, parser := range []string{"", "hf"} {
		s := withMarkers(t, p, options.Options{ToolCallParser: parser}, keys)
		s.expect(chats, body+`}`, `{"choices": [{"message": {"tool_calls": [{"function": {"name": "add", "arguments": "{}"}}]}}]}`)
		s.refuse(chats, body+`, "tool_choice": "required"}`, "tools", "not constrain")
	}

	cfg := configFor(t, tinyModel(t), options.Options{})
	if _, err := LoadText(cfg.Manifest, options.Options{ReasoningParser: "hf"}, environ.Env{}); err == nil || !strings.Contains(err.Error(), "has none") {
		t.Errorf("hf without a response_template gives %v", err)
	}
}

func TestARefusedResponseTemplateMattersOnlyToItsParser(t *testing.T) {
	keys := map[string]any{
		"chat_template":     `{{ tools }}{% for m in messages %}{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}{% endfor %}`,
		"response_template": json.RawMessage(`{"start_anchor": "<bot>", "fields": {"thinking": {"open_pattern": "(?=.*?</think>)"}}}`),
	}
	p, body := saying(addCall, hftest.EOS), `{`+hello+`, `+chatTools+`}`
	withMarkers(t, p, options.Options{}, keys).expect(chats, body, `{"choices": [{"message": {"tool_calls": [{"function": {"name": "add"}}]}}]}`)

	keys["chat_template"] = `{{ tools }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}DO {{ c }}{% endfor %}{% endfor %}`
	s := withMarkers(t, p, options.Options{}, keys)
	s.expect(responses.Route, `{"input": "hi"}`, `{"status": "completed"}`)
	s.refuse(chats, body, "tools", "recognize")
}

func TestToolsThatCantBeServedAreRefused(t *testing.T) {
	s := agent(t, saying("", hftest.EOS), options.Options{})
	tool := func(fields string) string {
		return `{` + hello + `, "tools": [{"type": "function", "function": {"name": "add", ` + fields + `}}]}`
	}
	s.refuse(chats, tool(`"strict": true, "parameters": {"properties": {"a": {"uniqueItems": true}}}`), "tools", `"add"`, "uniqueItems")
	s.refuse(chats, tool(`"description": "`+strings.Repeat("a", openai.MaxToolBytes)+`"`), "tools", "the limit is 4 MiB")
}

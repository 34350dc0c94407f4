package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
)

// conversation writes messages from roles and their contents, which are JSON, in turn.
func conversation(pairs ...string) json.RawMessage {
	var messages []string
	for i := 0; i < len(pairs); i += 2 {
		messages = append(messages, fmt.Sprintf(`{"role": %q, "content": %s}`, pairs[i], pairs[i+1]))
	}
	return json.RawMessage("[" + strings.Join(messages, ",") + "]")
}

func each(body string) string { return "{% for m in messages %}" + body + "{% endfor %}" }

const twoParts = `[{"type": "text", "text": "a"}, {"type": "text", "text": ""}, {"type": "text", "text": "b"}]`

var (
	threeRoles = each("{% if m.role in ['system', 'user', 'assistant'] %}{{ m.role }}={{ m.content }};{% endif %}")
	onlyParts  = each("{% for p in m.content | selectattr('type', 'equalto', 'text') %}{{ p.text }}|{% endfor %}")
	eitherForm = each("{% if m.content is string %}({{ m.content }}){% else %}{% for p in m.content %}[{{ p.text }}]{% endfor %}{% endif %}")
)

// The prompts follow from vLLM's renderers/hf.py and renderers/chat_utils, but where vLLM loses text.
func TestMessagesAreFittedToTheTemplate(t *testing.T) {
	for name, c := range map[string]struct {
		template, format string
		messages         json.RawMessage
		want             string
	}{
		"developer":             {threeRoles, "", conversation("developer", `"RULE"`, "user", `"q"`), "system=RULE;user=q;"},
		"developer is merged":   {threeRoles, "", conversation("system", twoParts, "user", `"q"`, "developer", `"RULE"`, "system", `""`), "system=a\nb\n\nRULE;user=q;"},
		"systems alone are not": {threeRoles, "", conversation("user", `"q"`, "system", `"s"`), "user=q;system=s;"},
		"developer is known":    {each("{{ m.role == 'developer' }} {{ m.content }}"), "", conversation("developer", `"RULE"`), "True RULE"},
		"merged into parts":     {onlyParts, "", conversation("system", `"s"`, "developer", `"d"`), "s\n\nd|"},

		"parts into a string":     {threeRoles, "auto", conversation("user", twoParts, "assistant", "[]"), "user=a\nb;assistant=;"},
		"a string into parts":     {onlyParts, "auto", conversation("user", `"hello"`, "assistant", "[]"), "hello|"},
		"either gets parts":       {eitherForm, "", conversation("user", `"q"`, "assistant", twoParts), "[q][a][][b]"},
		"a tool's text is one":    {eitherForm, "", conversation("tool", twoParts), "(a\nb)"},
		"unless it would be lost": {onlyParts, "", conversation("tool", `"42"`), "42|"},
		"a system's text is one":  {"{{ messages[0].content }}" + strings.Replace(eitherForm, "messages", "messages[1:]", 1), "", conversation("system", twoParts, "user", `"q"`), "a\nb[q]"},
		"no words beside a call":  {eitherForm + "{{ messages[0].tool_calls }}", "", json.RawMessage(`[{"content": "", "tool_calls": [1]}]`), "()[1]"},
		"parts without a loop":    {each("{{ m.content[0].text }}"), "", conversation("user", `"hello"`), "hello"},
		"string by choice":        {eitherForm, "string", conversation("user", twoParts), "(a\nb)"},
		"parts by choice":         {each("{{ m.content | tojson }}"), "openai", conversation("user", `"q"`), `[{"type": "text", "text": "q"}]`},
		"a tool's name":           {each("{{ m.content }}"), "", conversation("tool", `[{"type": "tool_reference", "name": "clock"}]`), "clock"},

		"reasoning":                   {each("{{ m.reasoning }}{{ m.reasoning_content }}{{ m.thinking }}"), "", json.RawMessage(`[{"reasoning_content": "a"}, {"reasoning_content": "a", "reasoning": "b"}]`), "aaabbb"},
		"changed text is still shown": {each("{{ m.content | upper | tojson }}"), "", conversation("system", `"a\n"`), `"A\n"`},
		"reasoning may be cut out":    {each("{{ m.content.split('</think>')[-1].split('<think>')[0] }};"), "", conversation("assistant", `"<think>a</think>b"`, "assistant", `"<think>c"`), "b;;"},
		"blank text can't be lost":    {threeRoles, "", conversation("tool", `" "`, "user", `"q"`), "user=q;"},
		"a template of no texts":      {each("{{ m.role }}"), "", conversation("system", `"s"`), "system"},
	} {
		if got, err := render(c.template, Input{Messages: c.messages, ContentFormat: c.format}); got != c.want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}

func TestAMessageThatTheTemplateLeavesOutIsRefused(t *testing.T) {
	firstSystem := each("{% if m.role != 'system' or loop.first %}{{ m.content }}{% endif %}")
	firstPart := each("{% for p in m.content %}{% if m.role == 'user' or loop.first %}{{ p.text }}{% endif %}{% endfor %}")
	for _, c := range []struct {
		template string
		messages json.RawMessage
		role     string
	}{
		{threeRoles, conversation("human", `"q"`), "human"},
		{threeRoles, conversation("user", `"4"`, "tool", `"4"`), "tool"},
		{read(t, "styles/zephyr.jinja"), conversation("system", `"s"`, "user", `"q"`, "tool", `"4"`), "tool"},
		{read(t, "styles/phi3.jinja"), conversation("User", `"q"`), "User"},
		{firstSystem, conversation("system", `"s"`, "user", `"q"`, "system", `"s"`), "system"},
		{firstPart, conversation("system", twoParts), "system"},
		{each("{{ m.content[0].text }}"), conversation("user", twoParts), "user"},
		{"{{ messages[-1].content }}", conversation("user", `"a"`, "user", `"b"`), "user"},
		{each("{% if m.role == 'user' %}{{ m.content }}{% endif %}"), conversation("user", `"q"`, "assistant", `"a"`), "assistant"},
	} {
		got, err := render(c.template, Input{Messages: c.messages})
		if _, ok := errors.AsType[*Error](err); !ok || !strings.Contains(err.Error(), fmt.Sprintf("leaves out a message with the role %q", c.role)) {
			t.Errorf("%s: got %q, %v", c.messages, got, err)
		}
	}
}

func TestDocumentsAndCallsThatTheTemplateIgnoresAreRefused(t *testing.T) {
	called := Input{Messages: json.RawMessage(`[{"role": "assistant", "content": "I'll look.", "tool_calls": [{"function": {"name": "f", "arguments": {}}}]}]`)}
	cited := Input{Messages: hello, Kwargs: json.RawMessage(`{"documents": [{"text": "d"}]}`)}
	for lost, c := range map[string]struct {
		in              Input
		template, shown string
	}{
		"the assistant's tool calls": {called, read(t, "styles/llama3.2.jinja"), `"name": "f"`},
		"the documents":              {cited, "{% for d in documents or [] %}<{{ d.text }}>{% endfor %}" + threeRoles, "<d>"},
	} {
		if got, err := render(threeRoles, c.in); err == nil || !strings.Contains(err.Error(), "leaves out "+lost) {
			t.Errorf("%s: got %q, %v", lost, got, err)
		}
		if got, err := render(c.template, c.in); err != nil || !strings.Contains(got, c.shown) {
			t.Errorf("%s, with a template for them: got %q, %v", lost, got, err)
		}
	}
}

// Some real templates look at every later message from each one.
func TestALongConversationIsWithinTheLimit(t *testing.T) {
	var pairs []string
	for range 400 {
		pairs = append(pairs, "user", `"`+strings.Repeat("word ", 200)+`"`)
	}
	const lookAhead = "{% for later in messages[loop.index:] %}{% if later.role == 'tool' %}!{% endif %}{% endfor %}"
	template := "{% set ns = namespace(out='') %}" + each(lookAhead+"{% set ns.out = ns.out + m.content|trim %}") + "{{ ns.out }}"
	if got, err := render(template, Input{Messages: conversation(pairs...)}); err != nil || len(got) != 400*999 {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
}

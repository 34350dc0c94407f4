package turn

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/chat"
)

var templates = flag.String("templates", "", "a folder of real chat templates, named *.jinja, whose calls must parse back")

func load(t *testing.T, source string) *chat.Template {
	t.Helper()
	template, err := chat.Load("", source, map[string]string{"bos_token": "<s>", "eos_token": "</s>"})
	if err != nil {
		t.Fatal(err)
	}
	return template
}

// withCalls makes a template that writes each call as given. There f is the function, and k and v are its first argument.
func withCalls(call string) string {
	return `{{ tools | tojson }}{% for m in messages %}[{{ m.role }}]` + "\n\n" + `{{ m.content }}{% for c in m.tool_calls %}{% set f = c.function %}` +
		`{% set k = f.arguments | list | first %}{% set v = f.arguments[k] %}` + call + `{% endfor %}[end]{% endfor %}`
}

func TestTheFormatIsReadFromTheTemplate(t *testing.T) {
	const plain = `{% for m in messages %}{{ m.content }}{% endfor %}`
	for _, c := range []struct{ source, calls, written, reasoning string }{
		{withCalls(`<tool_call>{{ f | tojson }}</tool_call>`) + "<think>", "hermes", "<tool_call>\n{", "qwen3"},
		{withCalls(`<tool_call>{{ f.name }}<arg_key>{{ k }}</arg_key><arg_value>{{ v }}</arg_value></tool_call>`), "glm45", "<tool_call>probe_tool<arg_key>", ""},
		{withCalls(`[TOOL_CALLS] [{{ f | tojson }}]`) + "{# [THINK] #}", "mistral", "[TOOL_CALLS][{", "mistral"},
		{withCalls(`[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}[ARGS]{{ f.arguments | tojson }}`), "mistral", "[TOOL_CALLS]probe_tool[CALL_ID]", ""},
		{withCalls(`{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }} }`), "llama3_json", `{"name"`, ""},
		{withCalls(` to=functions.{{ f.name }}<|channel|>commentary json<|message|>{{ f.arguments | tojson }}`), "openai", "<|channel|>commentary to=", ""},
		{withCalls(`CALL {{ f.name }} WITH {{ v }}`), "", "", ""},
		{`Reply with <|tool_call|> and a list: {{ tools | tojson }}` + plain, "granite", "<|tool_call|>[", ""},
		{plain, "hermes", "<tool_call>", ""},
	} {
		var calls, written, reasoning string
		survey := NewSurvey(load(t, c.source))
		if f := survey.Calls(); f != nil {
			calls, written = f.Name(), f.Write(probe)
		}
		if f := survey.Reasoning(); f != nil {
			reasoning = f.Name()
		}
		if calls != c.calls || !strings.HasPrefix(written, c.written) || reasoning != c.reasoning {
			t.Errorf("%s\nhas the formats %q and %q, and writes %q", c.source, calls, reasoning, written)
		}
	}
}

// TestRealTemplates has each template write a turn, and parses that with the formats that the template shows.
func TestRealTemplates(t *testing.T) {
	if *templates == "" {
		t.Skip("needs -templates")
	}
	paths, _ := filepath.Glob(filepath.Join(*templates, "*.jinja"))
	if paths == nil {
		t.Fatal("the folder has no templates")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			source, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			template := load(t, string(source))
			survey := NewSurvey(template)
			s := &Syntax{Calls: survey.Calls(), Reasoning: survey.Reasoning(), Tools: realTools}
			switch {
			case s.Calls == nil:
				t.Skip("it writes calls in a format that no row reads")
			case !survey.ShowsCalls:
				t.Skipf("it writes no calls, and gets %s", s.Calls.Name())
			}
			t.Logf("its format is %s", s.Calls.Name())
			checkRoundTrip(t, template, s)
		})
	}
}

var realTools = []Tool{{Name: "find", Parameters: json.RawMessage(`{"type": "object", "required": ["city"], "properties": {
	"city": {"type": "string", "description": "A"}, "code": {"type": "string", "description": "B"}, "days": {"type": "integer", "description": "C"},
	"exact": {"type": "boolean", "description": "D"}, "near": {"type": "object", "description": "E", "properties": {}},
	"tags": {"type": "array", "description": "F", "items": {"type": "string"}}}}`)}}

func checkRoundTrip(t *testing.T, template *chat.Template, s *Syntax) {
	t.Helper()
	arguments := []string{
		`{"city": "Köln <b> & {x},\n  two", "code": "007", "days": -3, "exact": true, "near": {"at": {"x": 1.5}}, "tags": ["a b", "c"]}`,
		`{"city": "12"}`,
	}
	if s.Calls.markups[0].single {
		arguments = arguments[:1]
	}
	var calls, want []string
	for i, a := range arguments {
		calls = append(calls, `{"id": "`+s.Calls.newID("find", i)+`", "type": "function", "function": {"name": "find", "arguments": `+a+`}}`)
		want = append(want, "find "+a)
	}
	rendered, err := template.Render(chat.Input{
		Tools:  json.RawMessage(`[{"type": "function", "function": {"name": "find", "description": "Finds.", "parameters": ` + string(realTools[0].Parameters) + `}}]`),
		Kwargs: json.RawMessage(`{"enable_thinking": true}`),
		Messages: json.RawMessage(`[{"role": "user", "content": "QUESTION"},
			{"role": "assistant", "content": "", "reasoning": "THOUGHT", "tool_calls": [` + strings.Join(calls, ", ") + `]}]`),
	})
	if err != nil {
		t.Fatal(err)
	}
	// The reply begins with the reasoning, or else with the calls. It ends with the template's end of a turn, which is content here.
	_, reply, _ := strings.Cut(rendered, "QUESTION")
	thinks := s.Reasoning != nil && strings.Contains(reply, "THOUGHT")
	if thinks {
		reply = reply[strings.Index(reply, s.Reasoning.open[0]):]
	} else if s.Calls.markups[0].bare() {
		reply = reply[strings.IndexAny(reply, "{["):]
	}
	got := parseEveryWay(t, s, reply)
	if !slices.Equal(normal(got.Calls), normal(want)) || thinks && (got.Reasoning != "THOUGHT" || len(got.Content) > 32) {
		t.Errorf("%q gives\n%q", reply, got)
	}
}

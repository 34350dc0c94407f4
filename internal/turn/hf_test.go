package turn

import (
	"encoding/json"
	"flag"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
)

var responseCases = flag.String("response-cases", "testdata", "the folder of response templates and of what scripts/response_fixtures.py made of their replies")

type responseCase struct {
	Template json.RawMessage
	Prompt   string
	Replies  []string

	name   string
	syntax *Syntax
	want   []message
}

func readResponseCases(t testing.TB) (cases []responseCase) {
	t.Helper()
	var given struct {
		Tools []Tool
		Cases json.RawMessage
	}
	var want map[string][]message
	for name, into := range map[string]any{"response_templates.json": &given, "response_messages.json": &want} {
		data, err := os.ReadFile(*responseCases + "/" + name)
		if err != nil || json.Unmarshal(data, into) != nil {
			t.Fatalf("%s can't be read: %v", name, err)
		}
	}
	for _, m := range members(given.Cases) {
		c := responseCase{name: m.key, want: want[m.key]}
		err := json.Unmarshal(m.value, &c)
		c.syntax = &Syntax{Tools: given.Tools, Prompt: c.Prompt}
		if err == nil {
			c.syntax.Calls, c.syntax.Reasoning, err = FromResponseTemplate(c.Template, &Survey{})
		}
		if err != nil {
			t.Fatalf("%s: %v", m.key, err)
		}
		cases = append(cases, c)
	}
	return cases
}

func TestResponseTemplatesParseAsInTransformers(t *testing.T) {
	for _, c := range readResponseCases(t) {
		for i, reply := range c.Replies {
			got, want := parseEveryWay(t, c.syntax, reply), c.want[i]
			if got.Calls, want.Calls = normal(got.Calls), normal(want.Calls); !reflect.DeepEqual(got, want) {
				t.Errorf("%s: %q gives\n%q, want\n%q", c.name, reply, got, want)
			}
		}
	}
}

// Here transformers raises an error, or passes on half of a call.
func TestAMalformedRegionIsContent(t *testing.T) {
	cases := readResponseCases(t)
	for _, reply := range []string{"<do>{oops}</do>", `<do>{"tool": "now", "with": 1}</do>`, `<do>{"with": {}}</do>`, `<do>{"tool": "no`} {
		check(t, cases[0].syntax, reply, message{Content: reply})
	}
	check(t, cases[1].syntax, "A</why><do find><city>B</>", message{Reasoning: "A", Content: "<do find><city>B</>"})
}

func TestWhatAResponseTemplateCantDoIsRefusedByName(t *testing.T) {
	for fields, words := range map[string]string{
		`"thinking": {"open_pattern": "(?=a)"}`:                          "open_pattern has a look-ahead",
		`"thinking": {"open": "a", "close_pattern": "(a)\\1"}`:           "close_pattern is not supported",
		`"thinking": {"close": "a"}`:                                     "only content may lack open",
		`"thinking": {"open": ""}`:                                       "none of them empty",
		`"score": {"open": "a"}`:                                         `"score"`,
		`"content": {"content": "int"}`:                                  "only for tool_calls",
		`"content": {"colour": 1}`:                                       `"colour"`,
		`"tool_calls": {"open": "a", "content": "yaml"}`:                 `"yaml"`,
		`"tool_calls": {"open": "a", "content": "xml-inline"}`:           "tag_pattern must have",
		`"tool_calls": {"open": "a", "open_pattern": "a"}`:               "both open and open_pattern",
		`"content": {}}, "version": 2, "defaults": {"role": "assistant"`: "version is 2",
		`"tool_calls": {"open": "a", "content": "json", "content_args": {"string_delims": [["<", ">"]]}}`: "string_delims",
	} {
		_, _, err := FromResponseTemplate([]byte(`{"start_anchor": "a", "fields": {`+fields+`}}`), &Survey{})
		if err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s: got %v, want %q", fields, err, words)
		}
	}
}

func FuzzResponseTemplate(f *testing.F) {
	for _, c := range readResponseCases(f) {
		for _, reply := range c.Replies {
			f.Add([]byte(c.Template), c.Prompt, reply, uint8(0))
		}
	}
	f.Fuzz(func(t *testing.T, template []byte, prompt, reply string, size uint8) {
		calls, reasoning, err := FromResponseTemplate(template, &Survey{})
		if err != nil {
			return
		}
		got := checkPieces(t, &Syntax{Calls: calls, Reasoning: reasoning, Tools: testTools, Prompt: prompt}, reply, int(size)+1)
		if slices.ContainsFunc(got.Calls, func(call string) bool { return !strings.HasSuffix(call, "}") }) {
			t.Errorf("a call isn't whole: %q", got.Calls)
		}
	})
}

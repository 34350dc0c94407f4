package turn

import (
	"encoding/json"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const findCall = `find {"city": "Köln \"7\"", "days": 2}`

// samples has a reply for each spelling. All make the same calls, or the first of them.
var samples = []struct {
	format, reply string
	calls         int
}{
	{"hermes", "<tool_call>\n{\"name\": \"find\", \"arguments\": {\"city\": \"Köln \\\"7\\\"\", \"days\": 2}}\n</tool_call>\n<tool_call>\n{\"name\": \"now\", \"arguments\": {}}\n</tool_call>", 2},
	{"hermes", `<tool_call>{"arguments": {"city": "Köln \"7\"", "days": 2}, "name": "find"}</tool_call><tool_call>{"name":"now"}`, 2},
	{"hermes", `<tool_call>{"name": "find", "arguments": "{\"city\": \"Köln \\\"7\\\"\", \"days\": 2}"}</tool_call>`, 1},
	{"longcat", `<longcat_tool_call>{"name": "find", "arguments": {"city": "Köln \"7\"", "days": 2}}</longcat_tool_call>`, 1},
	{"internlm", "<|action_start|><|plugin|>\n" + `{"name": "find", "parameters": {"city": "Köln \"7\"", "days": 2}}<|action_end|>`, 1},
	{"granite", `<|tool_call|>[{"name": "find", "arguments": {"city": "Köln \"7\"", "days": 2}}, {"name": "now", "arguments": {}}]`, 2},
	{"granite", `<tool_call> [{"name": "find", "arguments": {"city": "Köln \"7\"", "days": 2}}]`, 1},
	{"nemotron_json", `<TOOLCALL>[{"name": "find", "arguments": {"city": "Köln \"7\"", "days": 2}}]</TOOLCALL>`, 1},
	{"phi4_mini_json", `functools[{"name": "find", "arguments": {"city": "Köln \"7\"", "days": 2}}]`, 1},
	{"mistral", `[TOOL_CALLS]find[ARGS]{"city": "Köln \"7\"", "days": 2}[TOOL_CALLS]now{}`, 2},
	{"mistral", `[TOOL_CALLS]find[CALL_ID]a1B2c3D4e[ARGS]{"city": "Köln \"7\"", "days": 2}`, 1},
	{"mistral", `[TOOL_CALLS] [{"name": "find", "arguments": {"city": "Köln \"7\"", "days": 2}, "id": "a1B2c3D4e"}, {"name": "now", "arguments": {}}]`, 2},
	{"kimi_k2", `<|tool_calls_section_begin|><|tool_call_begin|>functions.find:0<|tool_call_argument_begin|>{"city": "Köln \"7\"", "days": 2}<|tool_call_end|>` +
		` <|tool_call_begin|> functions.now:1 <|tool_call_argument_begin|> {} <|tool_call_end|><|tool_calls_section_end|>`, 2},
	{"deepseek_v3", "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>find\n```json\n" + `{"city": "Köln \"7\"", "days": 2}` + "\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>", 1},
	{"deepseek_v31", `<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>find<｜tool▁sep｜>{"city": "Köln \"7\"", "days": 2}<｜tool▁call▁end｜><｜tool▁calls▁end｜>`, 1},
	{"openai", `<|channel|>commentary to=functions.find <|constrain|>json<|message|>{"city": "Köln \"7\"", "days": 2}`, 1},
	{"openai", `<|channel|>analysis to=functions.find code<|message|>{"city": "Köln \"7\"", "days": 2}`, 1},
	{"openai", ` to=functions.find<|channel|>commentary json<|message|>{"city": "Köln \"7\"", "days": 2}`, 1},
	{"qwen3_coder", "<tool_call>\n<function=find>\n<parameter=city>\nKöln \"7\"\n</parameter>\n<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=now>\n</function>\n</tool_call>", 2},
	{"qwen3_xml", `<function=find><parameter=city>Köln "7"</parameter><parameter=days> 2 </parameter></function>`, 1},
	{"mimo", "<tool_call>\n<function=find>\n<parameter=city>Köln \"7\"</parameter>\n<parameter=days>2</parameter>\n</function>\n</tool_call>", 1},
	{"seed_oss", "<seed:tool_call>\n<function=find>\n<parameter=city>Köln \"7\"</parameter>\n<parameter=days>2</parameter>\n</function>\n</seed:tool_call>", 1},
	{"glm45", "<tool_call>find\n<arg_key>city</arg_key>\n<arg_value>Köln \"7\"</arg_value>\n<arg_key>days</arg_key>\n<arg_value>2</arg_value>\n</tool_call>\n<tool_call>now\n</tool_call>", 2},
	{"glm47", `<tool_call>find<arg_key>city</arg_key><arg_value>Köln "7"</arg_value><arg_key>days</arg_key><arg_value>2</arg_value></tool_call><tool_call>now</tool_call>`, 2},
	{"hy_v3", `<tool_calls><tool_call>find<tool_sep><arg_key>city</arg_key><arg_value>Köln "7"</arg_value><arg_key>days</arg_key><arg_value>2</arg_value></tool_call></tool_calls>`, 1},
	{"minimax_m2", `<minimax:tool_call><invoke name="find"><parameter name="city">Köln "7"</parameter><parameter name="days">2</parameter></invoke><invoke name="now"></invoke></minimax:tool_call>`, 2},
	{"deepseek_v32", `<｜DSML｜function_calls><｜DSML｜invoke name="find"><｜DSML｜parameter name="city" string="true">Köln "7"</｜DSML｜parameter>` +
		`<｜DSML｜parameter name="days" string="false">2</｜DSML｜parameter></｜DSML｜invoke></｜DSML｜function_calls>`, 1},
	{"deepseek_v4", `<｜DSML｜tool_calls><｜DSML｜invoke name="find"><｜DSML｜parameter name="city" string="true">Köln "7"</｜DSML｜parameter>` +
		`<｜DSML｜parameter name="days" string="false">2</｜DSML｜parameter></｜DSML｜invoke></｜DSML｜tool_calls>`, 1},
	{"deepseek_v41", `<｜DSML｜ calls><｜DSML｜ invoke name="find"><｜DSML｜ parameter name="city" string="true">Köln "7"</｜DSML｜ parameter>` +
		`<｜DSML｜ parameter name="days" string="false">2</｜DSML｜ parameter></｜DSML｜ invoke></｜DSML｜ calls>`, 1},
	{"gemma4", `<|tool_call>call:find{city:<|"|>Köln "7"<|"|>,days:2}<tool_call|><|tool_call>call:now{}<tool_call|>`, 2},
	{"lfm2", `<|tool_call_start|>[find(city='Köln "7"', days=2), now()]<|tool_call_end|>`, 2},
	{"olmo3", `<function_calls>find(city="Köln \"7\"", days=2)` + "\nnow()</function_calls>", 2},
	{"llama3_json", `{"name": "find", "parameters": {"city": "Köln \"7\"", "days": 2}}; {"name": "now", "parameters": {}}`, 2},
	{"llama3_json", `<|python_tag|>{"type": "function", "name": "find", "parameters": {"city": "Köln \"7\"", "days": 2}}`, 1},
	{"pythonic", `[find(city="Köln \"7\"", days=2,), now()]`, 2},
}

func TestEveryFormatReadsItsCallsHoweverTheyAreCut(t *testing.T) {
	untested := slices.Clone(callFormats)
	for _, sample := range samples {
		s := syntaxOf(sample.format, "qwen3")
		untested = slices.DeleteFunc(untested, func(f *CallFormat) bool { return f == s.Calls })
		want := message{Reasoning: "Hm, <b>?", Calls: []string{findCall, "now {}"}[:sample.calls]}
		reply := "<think>\nHm, <b>?\n</think>\n\n"
		if !s.Calls.markups[0].bare() {
			want.Content, reply = "On it [1].", reply+"On it [1].\n"
		}
		if got := parseEveryWay(t, s, reply+sample.reply+"\n"); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %q gives\n%q, want\n%q", sample.format, sample.reply, got, want)
		}
	}
	for _, f := range untested {
		t.Errorf("%s has no sample", f.Name())
	}
}

// awkward has a value of every type, and strings that look like markup or like another type.
const awkward = `{"city": " 12\n\\n <b>'é😀'\t{\"a\": [}\n", "days": -3, "exact": true, "tags": [1.5e3, null, "x y", []], ` +
	`"near": {"a b": {"c": false}}, "note": null, "unit": "1"}`

func TestEverySpellingReadsWhatItWrites(t *testing.T) {
	for _, f := range callFormats {
		for _, m := range f.markups {
			reply := m.write([]ToolCall{{ID: "abcdefghi", Name: "find", Arguments: []byte(awkward)}})
			if !m.writable() {
				continue
			}
			got := parseEveryWay(t, &Syntax{Calls: f, Tools: testTools}, reply)
			if want := (message{Calls: []string{"find " + awkward}}); !reflect.DeepEqual(got, want) {
				t.Errorf("%s: %q gives\n%q, want\n%q", f.Name(), reply, got, want)
			}
		}
	}
}

// A client must never be given arguments that look whole and aren't.
func TestACallThatIsCutOffNeverLooksWhole(t *testing.T) {
	for _, sample := range samples {
		for cut := range len(sample.reply) {
			got := parse(t, syntaxOf(sample.format, ""), sample.reply[:cut])
			switch {
			case got.Calls == nil && got.Content != sample.reply[:cut]:
				t.Fatalf("%s: %q gives no call, and the content %q", sample.format, sample.reply[:cut], got.Content)
			case got.Calls != nil && got.Calls[0] != findCall && json.Valid([]byte(strings.TrimPrefix(got.Calls[0], "find "))):
				t.Fatalf("%s: %q gives the call %q", sample.format, sample.reply[:cut], got.Calls[0])
			}
		}
	}
}

func TestCallIDsHaveTheShapeThatTheTemplateNeeds(t *testing.T) {
	for format, shape := range map[string]string{
		"hermes": `^chatcmpl-tool-\w{20,}$`, "mistral": `^[a-zA-Z0-9]{9}$`, "kimi_k2": `^functions\.now:[34]$`,
	} {
		s := syntaxOf(format, "")
		s.PriorCalls = 3
		p, call := s.NewParser(), ToolCall{ID: "0", Name: "now", Arguments: []byte("{}")}
		events := append(p.Feed(s.Calls.Write(call, call)), p.Finish()...)
		first, second := events[0].ID, events[2].ID
		if valid := regexp.MustCompile(shape).MatchString; first == second || !valid(first) || !valid(second) {
			t.Errorf("%s gives the ids %q and %q", format, first, second)
		}
	}
}

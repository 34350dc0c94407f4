package turn

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

func check(t *testing.T, s *Syntax, reply string, want message) {
	t.Helper()
	if got := parseEveryWay(t, s, reply); !reflect.DeepEqual(got, want) {
		t.Errorf("%q gives\n%q, want\n%q", reply, got, want)
	}
}

func TestEveryReasoningFormat(t *testing.T) {
	for format, reply := range map[string]string{
		"qwen3":         "\n<think>\nA\n\nB\n</think>\n\nC <think>D",
		"glm45":         "<think>A\n\nB</think>C <think>D",
		"nemotron_v3":   "<think>A\n\nB</think>C <think>D",
		"deepseek_r1":   "A\n\nB</think>C <think>D",
		"step5":         "<think>\nA\n\nB</think>C <think>D",
		"gemma4":        "<|channel>thought\nA\n\nB\n<channel|>C <think>D",
		"mistral":       "[THINK]A\n\nB[/THINK]C <think>D",
		"seed_oss":      "<seed:think>A\n\nB</seed:think>C <think>D",
		"minimax_m3":    "<mm:think>A\n\nB</mm:think>C <think>D",
		"hy_v3":         "<think:opensource>A\n\nB</think:opensource>C <think>D",
		"granite":       "Here's my thought process:\nA\n\nB\nHere is my response: C <think>D",
		"openai_gptoss": "<|channel|>analysis<|message|>A\n\nB<|end|><|start|>assistant<|channel|>final<|message|>C <think>D<|return|>",
	} {
		check(t, syntaxOf("", format), reply, message{Reasoning: "A\n\nB", Content: "C <think>D"})
	}
}

func TestThePromptSetsTheFirstState(t *testing.T) {
	for _, c := range []struct {
		format, prompt, prefill string
		want                    message
	}{
		{"qwen3", "assistant\n", "", message{Content: " A</think>B"}},
		{"qwen3", "assistant\n<think>\n", "", message{Reasoning: "A", Content: "B"}},
		{"qwen3", "user\nWhat is <think>?\nassistant\n", "", message{Content: " A</think>B"}},
		{"qwen3", "assistant\n<think>\nSo", "<think>\nSo", message{Reasoning: " A", Content: "B"}},
		{"qwen3", "assistant\n<think>\nSo", "So ", message{Reasoning: " A", Content: "B"}},
		{"qwen3", "assistant\n<think>X</think>So", "<think>X</think>So", message{Content: " A</think>B"}},
		{"deepseek_r1", "assistant\n", "", message{Reasoning: "A", Content: "B"}},
		{"deepseek_r1", "assistant\n<think>\n\n</think>\n\n", "", message{Content: "A</think>B"}},
	} {
		s := syntaxOf("", c.format)
		s.Prompt, s.Prefill = c.prompt, c.prefill
		check(t, s, " A</think>B", c.want)
	}
}

func TestHarmonyHasAPreambleBeforeItsCall(t *testing.T) {
	check(t, syntaxOf("openai", "openai_gptoss"),
		"<|channel|>analysis<|message|>A<|end|><|start|>assistant<|channel|>commentary<|message|>B<|end|>"+
			"<|start|>assistant<|channel|>commentary to=functions.now <|constrain|>json<|message|>{}<|call|>",
		message{Reasoning: "A", Content: "B", Calls: []string{"now {}"}})
}

// vLLM joins them so too.
func TestHarmonysMessagesOfOneKindAreLines(t *testing.T) {
	const next, analysis, preamble, final = "<|end|><|start|>assistant", "<|channel|>analysis<|message|>", "<|channel|>commentary<|message|>", "<|channel|>final<|message|>"
	for reply, want := range map[string]message{
		analysis + "A" + next + preamble + "B" + next + final + "C":                           {Reasoning: "A", Content: "B\nC"},
		analysis + "A" + next + preamble + "B\n" + next + analysis + "C" + next + final + "D": {Reasoning: "A\nC", Content: "B\nD"},
		analysis + "A" + next + analysis + "B" + next + final + "C<|return|>":                 {Reasoning: "A\nB", Content: "C"},
		preamble + next + final + "A" + next + final:                                          {Content: "A"},
	} {
		check(t, syntaxOf("openai", "openai_gptoss"), reply, want)
	}
}

func TestACallEndsTheReasoningButItsMarkerAloneDoesNot(t *testing.T) {
	check(t, syntaxOf("qwen3_coder", "qwen3"), "<think>Use <tool_call> tags.\n<tool_call><function=now></function></tool_call>",
		message{Reasoning: "Use <tool_call> tags.", Calls: []string{"now {}"}})
}

func TestWhatIsNoCallIsContentToTheByte(t *testing.T) {
	for format, replies := range map[string][]string{
		"hermes": {
			"  a < b <tool_cal \n", "<tool_call>", "<tool_call>\nnot JSON\n</tool_call>", `<tool_call>{"arguments": {"a": 1}}</tool_call>`,
			`<tool_call>{"name": 3}</tool_call>`, `<tool_call>{"name": "now", "arguments": [1]}</tool_call>`, `<tool_call>{'name': 'now'}</tool_call>`,
		},
		"llama3_json": {`{"name": "Ada", "parameters": {}}`, `{"age": 3, "name": "now"}`, `Write {"name": "now", "parameters": {}}`, "<|python_tag|>print(1)"},
		"pythonic":    {"[1, 2]", "[see(below)]", "[now(1)]"},
		"glm47":       {"The <tool_call> tag opens a call.", "<tool_call>" + strings.Repeat("a", maxWord+1) + "</tool_call>"},
		"mistral":     {"[TOOL_CALLS] no", "[TOOL_CALLS][]"},
		"openai":      {"<|channel|>analysis to=python<|message|>1+1"},
	} {
		for _, reply := range replies {
			check(t, syntaxOf(format, ""), reply, message{Content: reply})
		}
	}
}

func TestACallThatGoesWrongAfterItsName(t *testing.T) {
	for _, c := range []struct{ format, reply, call, content string }{
		{"hermes", `<tool_call>{"name": "find", "arguments": {"city": 'A'}}</tool_call>`, `find {"city": 'A'}`, ""},
		{"hermes", "<tool_call>{\"name\": \"find\", \"arguments\": {\"city\": \"A\nB\"}</tool_call>", `find {"city": "A\nB"}`, ""},
		{"hermes", `<tool_call>{"name": "find", "arguments": {"tags": [1</tool_call> Done.`, `find {"tags": [1`, "</tool_call> Done."},
		{"hermes", `<tool_call>{"name": "other", "arguments": {}, oops}</tool_call>`, `other {}`, "oops}</tool_call>"},
		{"hermes", `<tool_call>? <tool_call>{"name": "now"}</tool_call>`, `now {}`, "<tool_call>?"},
		{"qwen3_coder", "<tool_call><function=find><parameter=city>A</parameter>oops</function>", `find {"city": "A"`, "oops</function>"},
		{"qwen3_coder", "<tool_call><function=find><parameter=tags>[1, 2", `find {"tags": `, "[1, 2"},
		{"gemma4", "<|tool_call>call:find{tags:[1,oops]}<tool_call|>", `find {"tags": [1, `, "oops]}<tool_call|>"},
		{"granite", `<|tool_call|>[{"name": "now"}, {"oops": 1}]`, `now {}`, `, {"oops": 1}]`},
	} {
		check(t, syntaxOf(c.format, ""), c.reply, message{Content: c.content, Calls: []string{c.call}})
	}
}

func TestPlainTextIsTypedByTheSchema(t *testing.T) {
	for _, c := range [][3]string{
		{"city", "12", `"12"`}, {"city", "null", `"null"`}, {"city", "\n a\n", `"\n a\n"`},
		{"days", "12", "12"}, {"days", "soon", `"soon"`}, {"days", "true", `"true"`},
		{"exact", "True", "true"}, {"tags", `['a\'\x41\d', None]`, `["a'\u0041\\d", null]`}, {"near", "[]", `"[]"`},
		{"note", "None", "null"}, {"note", "12", `"12"`}, {"note", `"a"`, `"\"a\""`}, {"unit", "2", `"2"`},
		{"tags", `["</parameter>"]`, `["</parameter>"]`}, {"unknown", "12", "12"}, {"unknown", "a b", `"a b"`},
		{"tags", strings.Repeat("[", 65) + strings.Repeat("]", 65), `"` + strings.Repeat("[", 65) + strings.Repeat("]", 65) + `"`},
	} {
		reply := "<tool_call>\n<function=find>\n<parameter=" + c[0] + ">\n" + c[1] + "\n</parameter>\n</function>\n</tool_call>"
		check(t, syntaxOf("qwen3_coder", ""), reply, message{Calls: []string{`find {"` + c[0] + `": ` + c[2] + "}"}})
	}
}

func TestOnlyWhatIsInDoubtIsHeldBack(t *testing.T) {
	for _, c := range []struct {
		format, reply string
		want          message
	}{
		{"hermes", "<think>So </thi", message{Reasoning: "So"}},
		{"hermes", "Yes <tool_", message{Content: "Yes"}},
		{"hermes", "Yes <tool_x", message{Content: "Yes <tool_x"}},
		{"hermes", `<tool_call>{"name": "find", "arguments": {"city": "Kö`, message{Calls: []string{`find {"city": "Kö`}}},
		{"qwen3_coder", "<tool_call><function=find><parameter=city>\nKö\n</para", message{Calls: []string{`find {"city": "Kö`}}},
		{"qwen3_coder", "<tool_call><function=find><parameter=days>\n12", message{Calls: []string{`find {"days": `}}},
		{"gemma4", `<|tool_call>call:find{city:<|"|>Kö<|`, message{Calls: []string{`find {"city": "Kö`}}},
		{"llama3_json", `{"answer": "Ye`, message{Content: `{"answer": "Ye`}},
	} {
		var got message
		p := syntaxOf(c.format, "qwen3").NewParser()
		got.add(t, p.Feed(c.reply))
		if p.Close(); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%q has given\n%q, want\n%q", c.reply, got, c.want)
		}
	}
}

func TestASyntaxCanDropOrIgnoreParts(t *testing.T) {
	const call = `<tool_call>{"name": "now", "arguments": {}}</tool_call>`
	s := syntaxOf("hermes", "qwen3")
	s.SingleCall, s.HideReasoning, s.ConstrainedAnswer = true, true, true
	check(t, s, "<think>A</think>"+call+call, message{Calls: []string{"now {}"}})
	check(t, s, "B"+call, message{Content: "B" + call})
	check(t, &Syntax{}, " <think>A</think>"+call+"\n", message{Content: " <think>A</think>" + call + "\n"})
}

// Each of these replies has 256 KiB, so a parser that looked through the rest at each marker would take minutes.
func TestTimeIsLinear(t *testing.T) {
	for _, c := range [][3]string{
		{"hermes", "", `<tool_call>{"arguments": [`}, {"hermes", "", `<tool_call>{"name": "now", "arguments": {}, "x": ["`},
		{"hermes", "<tool_call>", " "}, {"mistral", "", `[TOOL_CALLS][{"a": "`}, {"openai", "", "<|channel|>"},
		{"qwen3_coder", "<function=find><parameter=city>", "\n</paramete"}, {"gemma4", "", "<|tool_call>call:find{a:[["},
	} {
		p, start := syntaxOf(c[0], "qwen3").NewParser(), time.Now()
		p.Feed(c[1])
		for range 256 << 10 / len(c[2]) {
			p.Feed(c[2])
		}
		if p.Finish(); time.Since(start) > 10*time.Second {
			t.Errorf("%q took %v", c, time.Since(start))
		}
	}
}

func FuzzParser(f *testing.F) {
	for _, sample := range samples {
		for i, format := range callFormats {
			if format == CallFormatNamed(sample.format) {
				f.Add(uint8(i), uint8(i), uint8(3), "<think>a</think>b "+sample.reply)
				f.Add(uint8(i), uint8(255), uint8(1), sample.reply)
			}
		}
	}
	f.Fuzz(func(t *testing.T, calls, reasoning, size uint8, reply string) {
		s := &Syntax{Calls: callFormats[int(calls)%len(callFormats)], Tools: testTools}
		if int(reasoning) < 2*len(reasoningFormats) {
			s.Reasoning = reasoningFormats[int(reasoning)%len(reasoningFormats)]
		}
		whole := checkPieces(t, s, reply, int(size)+1)
		if s.Reasoning == nil && whole.Calls == nil && whole.Content != reply {
			t.Errorf("there is no call, but the content is %q", whole.Content)
		}
	})
}

// checkPieces demands that pieces of one size give what the whole gives.
func checkPieces(t *testing.T, s *Syntax, reply string, size int) message {
	t.Helper()
	var pieces []string
	for at := 0; at < len(reply); at += size {
		pieces = append(pieces, reply[at:min(at+size, len(reply))])
	}
	whole := parse(t, s, reply)
	if cut := parse(t, s, pieces...); !reflect.DeepEqual(cut, whole) {
		t.Errorf("in pieces it gives\n%q, and whole\n%q", cut, whole)
	}
	return whole
}

func TestAClosingMarkerThatIsCutOffIsNotContent(t *testing.T) {
	for format, ending := range map[string]string{
		"hermes": "\n</tool_call>", "qwen3_coder": "\n</tool_call>", "nemotron_json": "]</TOOLCALL>", "kimi_k2": "<|tool_call_end|><|tool_calls_section_end|>",
	} {
		s := &Syntax{Calls: CallFormatNamed(format)}
		whole := s.Calls.Write(ToolCall{ID: "0", Name: "now", Arguments: []byte(`{}`)})
		for missing := range len(ending) {
			check(t, s, whole[:len(whole)-missing], message{Calls: []string{"now {}"}})
		}
	}
}

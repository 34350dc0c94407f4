package turn

import (
	"encoding/json"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/grammar"
)

// A toyModel has a token for each byte, an end token, and one for each tag of a syntax.
type toyModel struct {
	tokens   []string
	specials map[string]int // The tags, if they are special tokens.
}

const toyEnd = 256

var tags = regexp.MustCompile(`<[^<>\s$]+>|\[/?[A-Z_]+\]`)

func newToyModel(s *Syntax, special bool) *toyModel {
	m := &toyModel{specials: map[string]int{}}
	for b := range 256 {
		m.tokens = append(m.tokens, string([]byte{byte(b)}))
	}
	m.tokens = append(m.tokens, "")
	for _, tag := range slices.Compact(slices.Sorted(slices.Values(tags.FindAllString(s.Markup(), -1)))) {
		if special {
			m.specials[tag] = len(m.tokens)
		}
		m.tokens = append(m.tokens, tag)
	}
	return m
}

func (m *toyModel) Bytes(id int) []byte { return []byte(m.tokens[id]) }

func (m *toyModel) Encode(text string, _ bool) (ids []int, _ error) {
	for text != "" {
		id := int(text[0])
		if i := slices.IndexFunc(m.tokens[toyEnd+1:], func(tag string) bool { return strings.HasPrefix(text, tag) }); i >= 0 {
			id = toyEnd + 1 + i
		}
		ids, text = append(ids, id), text[len(m.tokens[id]):]
	}
	return ids, nil
}

func (m *toyModel) compile(t *testing.T, s *Syntax, d Demand) (*grammar.Grammar, error) {
	d.Specials = m.specials
	expr, err := s.Grammar(d)
	if err != nil {
		return nil, err
	}
	token := func(id int) ([]byte, bool) { return m.Bytes(id), m.specials[m.tokens[id]] > 0 }
	return grammar.Compile(t.Context(), expr, grammar.NewVocabulary(len(m.tokens), token, []int{toyEnd}))
}

func (m *toyModel) allows(t *testing.T, s *Syntax, d Demand, reply string) bool {
	t.Helper()
	g, err := m.compile(t, s, d)
	if err != nil {
		t.Fatal(err)
	}
	ids, _ := m.Encode(reply, false)
	matcher := g.Start()
	return !slices.ContainsFunc(append(ids, toyEnd), func(id int) bool { return matcher.Advance(id) != nil })
}

type constraint interface {
	Restrict(mask []uint32)
	Advance(token int) error
}

// babble samples a reply at random, with a liking for tags and for the tokens that end things. It reports whether the reply ended.
func (m *toyModel) babble(t *testing.T, random *rand.Rand, constraints ...constraint) (reply string, ended bool) {
	t.Helper()
	for range 1500 {
		mask := slices.Repeat([]uint32{1<<32 - 1}, len(m.tokens)/32+1)
		for _, c := range constraints {
			c.Restrict(mask)
		}
		choice, total := -1, 0
		for id, text := range m.tokens {
			weight := 1
			if id >= toyEnd || strings.Contains(`"}]),`, text) {
				weight = 30
			}
			if mask[id/32]>>(id%32)&1 == 1 {
				if total += weight; random.IntN(total) < weight {
					choice = id
				}
			}
		}
		for _, c := range constraints {
			if choice < 0 || c.Advance(choice) != nil {
				t.Fatalf("nothing can follow %q", reply)
			}
		}
		if reply += m.tokens[choice]; choice == toyEnd {
			return reply, true
		}
	}
	return reply, false
}

var strictTools = []Tool{
	{Name: "book", Strict: true, Parameters: json.RawMessage(`{"required": ["seats", "code"], "$defs": {"Seats": {"type": "integer", "minimum": 1, "maximum": 9}},
		"properties": {"note": {"type": ["string", "null"]}, "seats": {"$ref": "#/$defs/Seats"}, "code": {"type": "string", "pattern": "^[0-9]{2}$"},
		"stops": {"type": "array", "maxItems": 2, "items": {"type": "object", "required": ["at"], "additionalProperties": false, "properties": {"at": {"enum": ["a", "b"]}}}}}}`)},
	{Name: "now", Strict: true},
}

// validBooking checks a call against strictTools by hand.
func validBooking(call string) bool {
	var booking struct {
		Note  *string
		Seats int
		Code  string
		Stops []struct{ At string }
	}
	arguments, found := strings.CutPrefix(call, "book ")
	return call == "now {}" || strings.Join(strings.Fields(call), "") == "now{}" || found && json.Unmarshal([]byte(arguments), &booking) == nil &&
		booking.Seats >= 1 && booking.Seats <= 9 && len(booking.Code) == 2 && strings.Trim(booking.Code, "0123456789") == "" && len(booking.Stops) <= 2 &&
		!slices.ContainsFunc(booking.Stops, func(stop struct{ At string }) bool { return stop.At != "a" && stop.At != "b" })
}

func reasoningOf(f *CallFormat) *ReasoningFormat {
	if f.reasoning != nil {
		return f.reasoning
	}
	return ReasoningFormatNamed("qwen3")
}

func TestWhateverTheGrammarAllowsParsesAsWhatWasDemanded(t *testing.T) {
	random, answer := rand.New(rand.NewPCG(1, 2)), grammar.Regex(`yes|no`)
	loose := []Tool{{Name: "book", Parameters: strictTools[0].Parameters}}
	for _, f := range callFormats {
		calls := 0
		for i, c := range []struct {
			tools  []Tool
			demand Demand
		}{
			{strictTools, Demand{Call: true}}, {strictTools, Demand{Call: true}}, {strictTools, Demand{}}, {strictTools, Demand{}},
			{strictTools, Demand{Answer: &answer}}, {loose, Demand{Call: true}},
		} {
			s := &Syntax{Calls: f, Reasoning: reasoningOf(f), Tools: c.tools, ConstrainedAnswer: c.demand.Answer != nil}
			m := newToyModel(s, i%2 == 0)
			g, err := m.compile(t, s, c.demand)
			if err != nil {
				t.Fatalf("%s: %v", f.Name(), err)
			}
			for range 8 {
				reply, ended := m.babble(t, random, g.Start())
				if !ended {
					continue
				}
				got := parse(t, s, reply)
				ok := !slices.ContainsFunc(got.Calls, func(call string) bool {
					return c.tools[0].Strict && !validBooking(call) || !json.Valid([]byte(call[strings.Index(call, " "):]))
				})
				switch calls += len(got.Calls); {
				case c.demand.Call:
					ok = ok && got.Calls != nil && got.Content == ""
				case c.demand.Answer != nil:
					ok = ok && (got.Calls != nil && got.Content == "" || got.Calls == nil && (got.Content == "yes" || got.Content == "no"))
				}
				if !ok {
					t.Errorf("%s, case %d: %q gives\n%q", f.Name(), i, reply, got)
				}
			}
		}
		if calls < 10 {
			t.Errorf("%s made only %d calls", f.Name(), calls)
		}
	}
}

func TestTheGrammarAllowsWhatAModelWouldWrite(t *testing.T) {
	call := func(name, arguments string) ToolCall {
		return ToolCall{ID: "0", Name: name, Arguments: []byte(arguments)}
	}
	good, other := call("book", `{"note": "a \"b\"\n", "seats": 2, "code": "07", "stops": []}`), call("now", `{}`)
	for _, f := range callFormats {
		s := &Syntax{Calls: f, Tools: strictTools}
		m := newToyModel(s, true)
		if strings.Contains(f.markups[0].argument, string(isStringSlot)) { // A string that could be null is quoted there.
			good.Arguments = []byte(`{"seats": 2, "code": "07"}`)
		}
		for _, c := range []struct {
			reply        string
			demand       Demand
			single, want bool
		}{
			{f.Write(good), Demand{Call: true}, true, true},
			{f.Write(good, other), Demand{Call: true}, false, !f.markups[0].single},
			{f.Write(good, other), Demand{Call: true}, true, false},
			{f.Write(call("book", `{"seats": 0, "code": "07"}`)), Demand{}, false, false},
			{f.Write(call("book", `{"seats": 1}`)), Demand{}, false, false},
			{f.Write(call("other", `{}`)), Demand{}, false, false},
			{"Hello <b>", Demand{}, false, true},
			{"Hello <b>", Demand{Call: true}, false, false},
			{"Sure.\n" + f.Write(other), Demand{}, false, true},
		} {
			if s.SingleCall = c.single; m.allows(t, s, c.demand, c.reply) != c.want {
				t.Errorf("%s: %q is allowed: %v", f.Name(), c.reply, !c.want)
			}
		}
	}
}

func TestAStrictArgumentIsReadAsAValueThatItsSchemaAllows(t *testing.T) {
	const large = `{"anyOf": [{"type": "string"}, {"type": "integer", "minimum": 100}]}`
	property := func(schema string) string { return `"properties": {"a": ` + schema + `}` }
	for _, c := range []struct{ parameters, value string }{
		{property(large), `"12"`}, {property(large), `"100.5"`}, {property(large), `120`},
		{property(`{"enum": ["1", 2]}`), `"1"`}, {property(`{"enum": ["1", 2]}`), `2`},
		{property(`{"type": ["string", "array"], "items": {"type": "integer"}}`), `"['x']"`},
		{property(`{"type": ["string", "array"], "items": {"type": "integer"}}`), `[1, 2]`},
		{property(`{"type": ["string", "null"]}`), `null`},
		{property(`{"$ref": "#text"}`) + `, "$defs": {"Text": {"$anchor": "text", "type": "string"}}`, `"{}"`},
		{property(`{"$ref": "#/$defs/a~1b"}`) + `, "$defs": {"a/b": {"type": "string"}}`, `"true"`},
		{`"additionalProperties": {"type": "string"}`, `"12"`}, {`"additionalProperties": ` + large, `"12"`},
	} {
		for _, format := range []string{"qwen3_coder", "glm47", "minimax_m2"} {
			s := &Syntax{Calls: CallFormatNamed(format), Tools: []Tool{{Name: "f", Strict: true, Parameters: []byte(`{` + c.parameters + `}`)}}}
			arguments := `{"a": ` + c.value + `}`
			reply := s.Calls.Write(ToolCall{Name: "f", Arguments: []byte(arguments)})
			if !newToyModel(s, false).allows(t, s, Demand{Call: true}, reply) {
				t.Errorf("%s: %s doesn't allow %q", format, c.parameters, reply)
			}
			check(t, s, reply, message{Calls: []string{"f " + arguments}})
		}
	}
}

func TestAnAnswerIsConstrainedFromTheEndOfReasoning(t *testing.T) {
	d := Demand{Answer: new(grammar.Literal("yes"))}
	for _, c := range []struct {
		format, prompt, reply string
		want                  bool
	}{
		{"qwen3", "", "<think>no\n</think>\n\nyes", true}, {"qwen3", "", "yes", true}, {"qwen3", "", "<think>yes", false}, {"qwen3", "", "<think></think>no", false},
		{"qwen3", "<think>\n", "no</think>yes", true}, {"qwen3", "<think>\n", "yes", false},
		{"qwen3", "<think></think>", "<think></think>yes", false}, {"deepseek_r1", "", "no</think>yes", true},
		{"granite", "", "Here's my thought process: no. Here is my response:\nyes", true},
		{"openai_gptoss", "", "<|channel|>analysis<|message|>no<|end|><|start|>assistant<|channel|>final<|message|>yes", true},
	} {
		s := &Syntax{Reasoning: ReasoningFormatNamed(c.format), Prompt: c.prompt}
		for _, special := range []bool{false, true} {
			if newToyModel(s, special).allows(t, s, d, c.reply) != c.want {
				t.Errorf("%s: after %q, %q is allowed: %v", c.format, c.prompt, c.reply, !c.want)
			}
		}
	}
}

func TestAConstrainedAnswerKeepsItsOwnSpaces(t *testing.T) {
	d := Demand{Answer: new(grammar.Literal(" yes "))}
	for format, reply := range map[string]string{
		"qwen3":         "<think>no\n</think>\n\n yes ",
		"granite":       "Here is my thought process: no Here is my response: yes ",
		"openai_gptoss": "<|channel|>analysis<|message|>no<|end|><|start|>assistant\n<|channel|>final<|message|> yes ",
	} {
		s := &Syntax{Reasoning: ReasoningFormatNamed(format), ConstrainedAnswer: true}
		if m := newToyModel(s, true); !m.allows(t, s, d, reply) || m.allows(t, s, d, strings.Replace(reply, " yes", "  yes", 1)) {
			t.Errorf("%s: the grammar must allow %q, and no further space", format, reply)
		}
		check(t, s, reply, message{Reasoning: "no", Content: " yes "})
	}
}

func TestWhatAFormatCantEnforceIsRefusedByName(t *testing.T) {
	for _, c := range [][4]string{
		{"qwen3_coder", "f", `{"minProperties": 1}`, "minProperties"},
		{"qwen3_coder", "f", `{"required": ["a"]}`, `"a" in required`},
		{"gemma4", "f", `{"properties": {"a:b": {}}}`, `"a:b"`},
		{"glm47", "a b", `{}`, `"a b" has a name`},
		{"hermes", "f", `{"type": "string"}`, `the type "object"`},
		{"hermes", "f", `{"properties": {"a": {"type": "array", "uniqueItems": true}}}`, `the tool "f".*uniqueItems`},
	} {
		s := &Syntax{Calls: CallFormatNamed(c[0]), Tools: []Tool{{Name: c[1], Parameters: []byte(c[2]), Strict: true}}}
		if _, err := newToyModel(s, false).compile(t, s, Demand{}); err == nil || !regexp.MustCompile(c[3]).MatchString(err.Error()) {
			t.Errorf("%s with %s: got %v", c[0], c[2], err)
		}
	}
}

func TestABudgetForcesTheEndOfReasoning(t *testing.T) {
	for _, c := range []struct {
		format, prompt, wish, want string
		tokens                     int
	}{
		{"qwen3", "", "\n<think>abcdefg", "\n<think>abc</think>efg", 3},
		{"qwen3", "<think>", "abc", "</think>bc", 0},
		{"qwen3", "", "<think>a</think>bcdefg", "<think>a</think>bcdefg", 3},
		{"qwen3", "", "<think>a</think><think>bcd", "<think>a</think><think>b</think>d", 3},
		{"qwen3", "", "a<think>bcdefg", "a<think>bcdefg", 1},
		{"qwen3", "<think>", "a<tool_call>bcdefg", "a<tool_call>bcdefg", 3},
		{"granite", "Here is my thought process:", strings.Repeat("a", 23), "aaHere is my response:a", 2},
	} {
		s := &Syntax{Reasoning: ReasoningFormatNamed(c.format), Calls: hermes, Prompt: c.prompt}
		m := newToyModel(s, true)
		budget, err := s.NewBudget(c.tokens, m)
		if err != nil {
			t.Fatal(err)
		}
		var got string
		wished, _ := m.Encode(c.wish, false)
		for _, id := range wished { // The model takes the token that it wishes for, or else the next that is allowed.
			mask := slices.Repeat([]uint32{1<<32 - 1}, len(m.tokens)/32+1)
			for budget.Restrict(mask); mask[id/32]>>(id%32)&1 == 0; {
				id = (id + 1) % len(m.tokens)
			}
			if got += m.tokens[id]; budget.Advance(id) != nil {
				t.Fatal("the budget refuses what it allowed")
			}
		}
		if got != c.want {
			t.Errorf("%q with a budget of %d becomes %q, want %q", c.wish, c.tokens, got, c.want)
		}
	}
}

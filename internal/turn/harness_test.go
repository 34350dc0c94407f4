package turn

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var testTools = []Tool{
	{Name: "find", Parameters: json.RawMessage(`{"type": "object", "required": ["city"], "$defs": {"Unit": {"enum": ["1", "2"]}}, "properties": {
		"city": {"type": "string"}, "days": {"type": "integer"}, "exact": {"type": "boolean"}, "tags": {"type": "array"},
		"near": {"type": "object"}, "note": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "unit": {"$ref": "#/$defs/Unit"}}}`)},
	{Name: "now"},
}

// A message is what a reply's events add up to. A call is its name, a space and its arguments.
type message struct {
	Reasoning, Content string
	Calls              []string
}

func (m *message) add(t testing.TB, events []Event) {
	t.Helper()
	for _, e := range events {
		switch {
		case e.Text == "":
			t.Fatalf("an empty event: %+v", e)
		case e.Kind == Reasoning:
			m.Reasoning += e.Text
		case e.Kind == Content:
			m.Content += e.Text
		case e.Kind == Call && e.Index == len(m.Calls) && e.ID != "":
			m.Calls = append(m.Calls, e.Text+" ")
		case e.Kind == Arguments && e.Index == len(m.Calls)-1:
			m.Calls[e.Index] += e.Text
		default:
			t.Fatalf("after %d calls came %+v", len(m.Calls), e)
		}
	}
}

func parse(t testing.TB, s *Syntax, pieces ...string) (m message) {
	t.Helper()
	p := s.NewParser()
	defer p.Close()
	for _, piece := range pieces {
		m.add(t, p.Feed(piece))
	}
	m.add(t, p.Finish())
	return m
}

// parseEveryWay parses a reply whole, cut in two at every position, and byte by byte, and demands one result.
func parseEveryWay(t testing.TB, s *Syntax, reply string) message {
	t.Helper()
	whole := parse(t, s, reply)
	bytewise := make([]string, len(reply))
	for i := range len(reply) {
		bytewise[i] = reply[i : i+1]
		if cut := parse(t, s, reply[:i], reply[i:]); !reflect.DeepEqual(cut, whole) {
			t.Fatalf("%q, cut at %d, gives\n%q, but whole it gives\n%q", reply, i, cut, whole)
		}
	}
	if cut := parse(t, s, bytewise...); !reflect.DeepEqual(cut, whole) {
		t.Fatalf("%q, byte by byte, gives\n%q, but whole it gives\n%q", reply, cut, whole)
	}
	if utf8.ValidString(reply) {
		checkCharactersStayWhole(t, s, reply)
	}
	return whole
}

func checkCharactersStayWhole(t testing.TB, s *Syntax, reply string) {
	t.Helper()
	p := s.NewParser()
	defer p.Close()
	for _, char := range reply {
		for _, e := range p.Feed(string(char)) {
			if !utf8.ValidString(e.Text) {
				t.Fatalf("%q gives an event with part of a character: %q", reply, e.Text)
			}
		}
	}
}

func syntaxOf(calls, reasoning string) *Syntax {
	return &Syntax{Calls: CallFormatNamed(calls), Reasoning: ReasoningFormatNamed(reasoning), Tools: testTools}
}

// normal gives calls with their arguments in one spelling.
func normal(calls []string) (result []string) {
	for _, call := range calls {
		name, arguments, _ := strings.Cut(call, " ")
		var value any
		if err := json.Unmarshal([]byte(arguments), &value); err != nil {
			return append(result, fmt.Sprintf("%s: %v", call, err))
		}
		result = append(result, name+" "+string(encode(value)))
	}
	return result
}

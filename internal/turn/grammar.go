package turn

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/grammar"
)

// A Demand is what a request asks of its replies' form.
type Demand struct {
	Call   bool          // The reply must be calls. Otherwise it may be, if the syntax has them.
	Answer *grammar.Expr // If it is set, a reply that isn't calls must match it.

	JSON     grammar.JSONOptions
	Specials map[string]int // The ids of the special tokens that occur in the syntax's Markup, by their text.
}

// Grammar gives the replies that meet a demand. Any reasoning is free, and the demand applies
// from its end. Each call names one of the tools, and has valid arguments if that tool is strict.
func (s *Syntax) Grammar(d Demand) (grammar.Expr, error) {
	switch {
	case s.Calls != nil && !s.Calls.Writable():
		return grammar.Expr{}, errors.New("the model's response_template can read calls but not constrain them")
	case s.Reasoning != nil && !s.Reasoning.marked():
		return grammar.Expr{}, errors.New("the model's response_template doesn't say plainly where reasoning ends, so nothing can be constrained after it")
	}
	w := &grammarWriter{Syntax: s, Demand: d}
	calls, triggers := w.calls()
	return w.reasoning(w.body(calls, triggers), calls, triggers), w.err
}

// GrammarKey is the same for two syntaxes only if they give each demand the same grammar.
func (s *Syntax) GrammarKey() string {
	var key strings.Builder
	fmt.Fprintf(&key, "%q %v %v %v", s.Markup(), s.opening(), s.Prefill == "", s.SingleCall)
	for _, tool := range s.Tools {
		if fmt.Fprintf(&key, " %q %v", tool.Name, tool.Strict); tool.Strict {
			key.Write(tool.Parameters)
		}
	}
	return key.String()
}

// marked reports whether the format has literal markers, as all but a response template's do.
func (f *ReasoningFormat) marked() bool { return f.open != nil && f.close != nil }

// A grammarWriter keeps its first error, and carries on with whatever it has.
type grammarWriter struct {
	*Syntax
	Demand
	err error
}

func (w *grammarWriter) refuse(format string, args ...any) {
	if w.err == nil {
		w.err = fmt.Errorf(format, args...)
	}
}

// gap is the white space that may come between the parts of a turn. It is short, so that a weak model moves on.
var gap = grammar.Regex(`[ \n]{0,2}`)

// lineBreaks is the gap before a constrained answer. It has no spaces, since the answer itself may begin with one.
var lineBreaks = grammar.Regex(`\n{0,2}`)

// reasoning gives the body, after whatever reasoning the prompt leaves room for.
func (w *grammarWriter) reasoning(body, calls grammar.Expr, triggers []string) grammar.Expr {
	f, phase := w.Reasoning, w.opening()
	if f == nil || phase == afterReasoning {
		return body
	}
	pause := gap
	if w.Answer != nil {
		pause = lineBreaks
	}
	markers, end := f.close, grammar.Sequence(w.anyOf(f.close), w.text(f.resume), pause, body)
	if f.endsAtCall {
		markers, end = slices.Concat(markers, triggers), grammar.Choice(end, calls)
	}
	rest := grammar.Sequence(grammar.TextUntil(markers...), end)
	if phase == inReasoning {
		return grammar.Sequence(grammar.Optional(w.anyOf(f.open)), rest)
	}
	return grammar.Choice(body, grammar.Sequence(gap, w.anyOf(f.open), rest))
}

// body gives what follows the reasoning.
func (w *grammarWriter) body(calls grammar.Expr, triggers []string) grammar.Expr {
	var header string
	if w.Reasoning != nil && w.Prefill == "" {
		header = w.Reasoning.answer
	}
	calls = grammar.Sequence(gap, calls)
	text := grammar.TextUntil(triggers...)
	switch {
	case w.Call:
		return calls
	case w.Answer != nil:
		text = *w.Answer
	case w.Calls != nil && w.Calls.markups[0].bare(): // Text that began as a call does would be read as one.
		text = grammar.Sequence(gap, grammar.Regex(`[^\s{\[]`), text)
	case header == "":
		text = grammar.Sequence(text, grammar.Optional(calls))
	}
	return grammar.Choice(calls, grammar.Sequence(w.text(header), text))
}

// calls gives a run of calls, and the markers that make the parser look for one. With no tools, it matches nothing.
func (w *grammarWriter) calls() (calls grammar.Expr, triggers []string) {
	if w.Calls == nil {
		return grammar.Choice(), nil
	}
	var spellings []grammar.Expr
	for i, m := range w.Calls.markups {
		if !m.bare() {
			triggers = append(triggers, m.trigger)
		}
		if i > 0 && !w.Calls.markups[0].bare() { // A template that shows no marker doesn't rule out that the model writes one.
			continue
		}
		each := make([]grammar.Expr, len(w.Tools))
		for i := range w.Tools {
			each[i] = grammar.Named(fmt.Sprintf("the tool %.80q", w.Tools[i].Name), w.call(m, &w.Tools[i]))
		}
		call, most := grammar.Choice(each...), grammar.Unbounded
		if w.SingleCall || m.single {
			most = 0
		}
		spellings = append(spellings, grammar.Sequence(w.text(m.open), call, grammar.Repeat(grammar.Sequence(w.text(m.between), call), 0, most), w.text(m.close)))
	}
	return grammar.Choice(spellings...), triggers
}

func (w *grammarWriter) call(m *markup, tool *Tool) grammar.Expr {
	schema := w.schemaOf(tool)
	return w.fill(m.callPattern, func(s slot, end string) grammar.Expr {
		switch s {
		case nameSlot:
			if strings.ContainsAny(tool.Name, notInName) || end != "" && strings.Contains(tool.Name, end) {
				w.refuse("the tool %.80q has a name that this model's format can't hold: use letters, digits, _ and -", tool.Name)
			}
			return grammar.Literal(tool.Name)
		case idSlot:
			return grammar.Regex(m.id)
		case objectSlot:
			return grammar.Sequence(grammar.Literal(m.objectHead(tool.Name)), grammar.JSONSchema(schema, w.JSON), grammar.Literal("}"))
		case jsonSlot:
			return grammar.JSONSchema(schema, w.JSON)
		default:
			return w.arguments(m, &Tool{Name: tool.Name, Parameters: schema})
		}
	})
}

// schemaOf gives the schema that a tool's arguments are held to. They are an object, whether it says so or not.
func (w *grammarWriter) schemaOf(tool *Tool) []byte {
	switch declared := memberOf(tool.Parameters, "type"); {
	case !tool.Strict:
		return []byte(`{"type": "object", "additionalProperties": true}`)
	case tool.Parameters == nil:
		return []byte(`{"type": "object", "additionalProperties": false}`)
	case declared == nil:
		return objectOf(append(members(tool.Parameters), member{"type", []byte(`"object"`)}))
	case string(declared) != `"object"`:
		w.refuse(`the parameters of the strict tool %.80q must have the type "object"`, tool.Name)
	}
	return tool.Parameters
}

// fill gives a pattern's grammar. value gives that of each slot, and is told the marker that follows it.
func (w *grammarWriter) fill(p pattern, value func(s slot, end string) grammar.Expr) grammar.Expr {
	parts := make([]grammar.Expr, len(p))
	for i, step := range p {
		if parts[i] = w.text(step.text); step.slot != "" {
			parts[i] = value(step.slot, p[i+1:].marker())
		}
	}
	return grammar.Sequence(parts...)
}

// text gives the grammar of fixed markup, in which a special token must be that token.
func (w *grammarWriter) text(text string) grammar.Expr {
	at, first := len(text), ""
	for token := range w.Specials {
		if i := strings.Index(text, token); i >= 0 && (i < at || i == at && len(token) > len(first)) {
			at, first = i, token
		}
	}
	if first == "" {
		return grammar.Literal(text)
	}
	return grammar.Sequence(grammar.Literal(text[:at]), grammar.Token(w.Specials[first]), w.text(text[at+len(first):]))
}

func (w *grammarWriter) anyOf(markers []string) grammar.Expr {
	each := make([]grammar.Expr, len(markers))
	for i, marker := range markers {
		each[i] = w.text(marker)
	}
	return grammar.Choice(each...)
}

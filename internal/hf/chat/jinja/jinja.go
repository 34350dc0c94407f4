// Package jinja runs Jinja templates as transformers configures them for chat:
// sandboxed and immutable, with trim_blocks, lstrip_blocks and loop controls.
//
// A prompt that is wrong by one space is a silently worse model, so values
// behave as Python's do, and whatever isn't implemented is an error. They are
// nil, bool, int, float64, string, []any and *Dict.
//
// The parser builds closures, with no tree in between. Inside the package a
// failure is a panic, as in text/template; Compile and Render return it.
package jinja

import (
	"fmt"
	"maps"
	"strings"
	"time"
)

// Limits that keep a faulty template from taking the server with it. docs/text.md lists them.
const (
	maxSource = 1 << 20
	maxDepth  = 100      // of syntax, values and macro calls
	maxLength = 64 << 20 // bytes in a string
	maxItems  = 1 << 20  // in a list that a template builds
	maxSteps  = 100_000_000
)

// A Template is immutable, and so safe for concurrent use.
type Template struct {
	body           statement
	loopsOverParts bool
}

// LoopsOverParts reports whether the template has a loop over a message's content.
func (t *Template) LoopsOverParts() bool { return t.loopsOverParts }

// Raised is the error of a template that called raise_exception.
type Raised string

func (r Raised) Error() string { return string(r) }

// Compile parses a template. Errors give the line.
func Compile(source string) (_ *Template, err error) {
	if len(source) > maxSource {
		return nil, fmt.Errorf("it has %d bytes, more than the limit of %d", len(source), maxSource)
	}
	var p parser
	defer catch(&err, &p.line)
	p.tokens = lex(source, &p.line)
	body, _ := p.block()
	return &Template{body, p.uses.loopsOverParts()}, nil
}

// Render runs the template, which can't change variables. The time is for strftime_now.
func (t *Template) Render(variables map[string]any, now time.Time) (string, error) {
	return t.render(variables, now, maxSteps)
}

func (t *Template) render(variables map[string]any, now time.Time, steps int) (_ string, err error) {
	r := &rendering{budget: budget{limit: steps}}
	defer catch(&err, &r.line)
	top := &scope{rendering: r, variables: globals(now)}
	maps.Copy(top.variables, variables)
	return capture(t.body, top), nil
}

type failure string

func fail(format string, args ...any) { panic(failure(fmt.Sprintf(format, args...))) }

// catch turns the package's own panics into *err.
func catch(err *error, line *int) {
	switch r := recover().(type) {
	case nil:
	case Raised:
		*err = r
	case failure:
		*err = fmt.Errorf("line %d: %s", *line, r)
	default:
		panic(r)
	}
}

func checkDepth(depth int) {
	if depth > maxDepth {
		fail("nesting passes the limit of %d", maxDepth)
	}
}

func checkLength(n int) {
	if n > maxLength {
		fail("a text passes the limit of %d bytes", maxLength)
	}
}

func checkItems(n int) {
	if n > maxItems {
		fail("a list passes the limit of %d items", maxItems)
	}
}

// A rendering is the state of one call of Render.
type rendering struct {
	budget
	line  int
	calls int // macros now running
}

// A scope holds the variables of the template, one turn of a loop, or one macro call.
type scope struct {
	*rendering
	parent *scope

	// Most scopes have only a loop's two variables, and a map would cost more than the rest of the turn.
	few       [3]variable
	variables map[string]any // The rest. A name in few hides the same one here.
}

type variable struct {
	name  string
	value any
}

func (s *scope) set(name string, value any) {
	for i := range s.few {
		if v := &s.few[i]; v.name == name || v.name == "" {
			*v = variable{name, value}
			return
		}
	}
	if s.variables == nil {
		s.variables = map[string]any{}
	}
	s.variables[name] = value
}

func (s *scope) child() *scope {
	s.spend(stepsPerScope)
	return &scope{rendering: s.rendering, parent: s}
}

func (s *scope) lookup(name string) any {
	for ; s != nil; s = s.parent {
		for _, v := range s.few {
			if v.name == name {
				return v.value
			}
		}
		if v, ok := s.variables[name]; ok {
			return v
		}
	}
	return undefined{name}
}

// An output is a text that stays within maxLength.
type output struct{ strings.Builder }

func (o *output) write(text string) {
	checkLength(o.Len() + len(text))
	o.WriteString(text)
}

func capture(body statement, s *scope) string {
	var out output
	body(s, &out)
	return out.String()
}

package jinja

import (
	"slices"
	"strings"
)

// A statement writes its text, and says how the loop around it goes on.
type statement func(*scope, *output) flow

type flow int

const (
	proceed flow = iota
	continueLoop
	breakLoop
)

type parser struct {
	tokens []token // those still to read; the last, an endToken, stays
	line   int
	depth  int
	inLoop bool // break and continue have a loop to act on
	uses   uses
}

func (p *parser) peek() token { return p.tokens[0] }

func (p *parser) next() token {
	t := p.tokens[0]
	if p.line = t.line; t.kind != endToken {
		p.tokens = p.tokens[1:]
	}
	return t
}

// since gives the tokens that have been read since p.tokens was from.
func (p *parser) since(from []token) []token { return from[:len(from)-len(p.tokens)] }

// at reports whether these keywords or symbols come next.
func (p *parser) at(words ...string) bool {
	return slices.EqualFunc(p.tokens[:min(len(words), len(p.tokens))], words, func(t token, word string) bool {
		return t.text == word && (t.kind == nameToken || t.kind == symbolToken)
	})
}

func (p *parser) accept(words ...string) bool {
	if !p.at(words...) {
		return false
	}
	for range words {
		p.next()
	}
	return true
}

func (p *parser) expect(word string) {
	if !p.accept(word) {
		p.unexpected(word)
	}
}

func (p *parser) unexpected(want string) {
	t := p.next()
	if t.kind == endToken {
		fail("expected %s, but the template ends", want)
	}
	fail("expected %s, not %.20q", want, t.text)
}

func (p *parser) name() string {
	if p.peek().kind != nameToken {
		p.unexpected("a name")
	}
	return p.next().text
}

// nest counts a level of syntax until the result is called.
func (p *parser) nest() func() {
	p.depth++
	checkDepth(p.depth)
	return func() { p.depth-- }
}

// block parses up to and including the name of one of the tags in ends, or else to the end.
func (p *parser) block(ends ...string) (_ statement, end string) {
	defer p.nest()()
	var body []statement
	var lines []int
	run := func(s *scope, out *output) flow {
		for i, step := range body {
			s.line = lines[i]
			s.spend(1)
			if f := step(s, out); f != proceed {
				return f
			}
		}
		return proceed
	}
	for p.peek().kind != endToken {
		for _, end := range ends {
			if p.accept("{%", end) {
				return run, end
			}
		}
		lines = append(lines, p.peek().line)
		body = append(body, p.statement())
	}
	if len(ends) > 0 {
		p.unexpected(strings.Join(ends, " or "))
	}
	return run, ""
}

// body parses from the close of one tag through the whole of the tag called end.
func (p *parser) body(end string) statement {
	p.expect("%}")
	body, _ := p.block(end)
	p.expect("%}")
	return body
}

func printing(e expression) statement {
	return func(s *scope, out *output) flow {
		out.write(s.str(e(s)))
		return proceed
	}
}

// looping sets inLoop until the result is called.
func (p *parser) looping(inLoop bool) func() {
	outer := p.inLoop
	p.inLoop = inLoop
	return func() { p.inLoop = outer }
}

// captured is body for a block whose text is a value.
func (p *parser) captured(end string) expression {
	defer p.looping(false)()
	body := p.body(end)
	return func(s *scope) any { return capture(body, s.child()) }
}

func (p *parser) statement() statement {
	switch t := p.next(); {
	case t.kind == textToken:
		return printing(constant(t.text))
	case t.text == "{{":
		e := p.tuple(p.expression)
		p.expect("}}")
		return printing(e)
	}
	switch tag := p.name(); tag {
	case "if":
		return p.ifTag()
	case "for":
		return p.forTag()
	case "set":
		return p.setTag()
	case "macro":
		return p.macroTag()
	case "filter":
		apply := p.filter()
		text := p.captured("endfilter")
		return printing(func(s *scope) any { return apply(s, text(s)) })
	case "generation": // It marks the assistant's words for training.
		return printing(p.captured("endgeneration"))
	case "break", "continue":
		if !p.inLoop {
			fail("%s is not directly within a loop", tag)
		}
		p.expect("%}")
		f := map[string]flow{"break": breakLoop, "continue": continueLoop}[tag]
		return func(*scope, *output) flow { return f }
	default:
		fail("the tag %q is out of place or not supported", tag)
		return nil
	}
}

func (p *parser) ifTag() statement {
	var conditions []expression
	var bodies []statement
	end := "elif"
	for end == "elif" {
		conditions = append(conditions, p.tuple(p.or))
		p.expect("%}")
		var body statement
		body, end = p.block("elif", "else", "endif")
		bodies = append(bodies, body)
	}
	otherwise := p.elseTag(end, "endif")
	return func(s *scope, out *output) flow {
		for i, condition := range conditions {
			s.spend(1)
			if truthy(condition(s)) {
				return bodies[i](s, out)
			}
		}
		return otherwise(s, out)
	}
}

// elseTag finishes an if or a for, whose last block stopped at the tag called found.
func (p *parser) elseTag(found, end string) statement {
	if found == "else" {
		return p.body(end)
	}
	p.expect("%}")
	return func(*scope, *output) flow { return proceed }
}

func (p *parser) forTag() statement {
	from := p.tokens
	assign := p.target()
	target := p.since(from)
	p.expect("in")
	from = p.tokens
	source := p.tuple(p.or)
	p.uses.loop(target, p.since(from))
	var condition expression
	if p.accept("if") {
		condition = p.expression()
	}
	p.expect("%}")
	restore := p.looping(true)
	body, end := p.block("else", "endfor")
	restore()
	otherwise := p.elseTag(end, "endfor")

	return func(s *scope, out *output) flow {
		turn := func(item any) *scope { // What one turn sets, the next doesn't see.
			inner := s.child()
			assign(inner, item)
			return inner
		}
		items := s.iterate(source(s))
		if condition != nil {
			items = keep(items, func(item any) bool { return truthy(condition(turn(item))) })
		}
		if len(items) == 0 {
			return otherwise(s.child(), out)
		}
		for i, item := range items {
			inner := turn(item)
			inner.set("loop", &loop{items, i})
			if body(inner, out) == breakLoop {
				break
			}
		}
		return proceed
	}
}

// target parses what is assigned to: a name, a namespace's attribute, or several to unpack into.
func (p *parser) target() func(*scope, any) {
	defer p.nest()()
	var parts []func(*scope, any)
	for len(parts) == 0 || p.accept(",") {
		if p.accept("(") {
			parts = append(parts, p.target())
			p.expect(")")
		} else if name := p.name(); p.accept(".") {
			field := p.name()
			parts = append(parts, func(s *scope, v any) { as[namespace](s.lookup(name)).fields.Set(field, v) })
		} else {
			parts = append(parts, func(s *scope, v any) { s.set(name, v) })
		}
	}
	if len(parts) == 1 {
		return parts[0]
	}
	return func(s *scope, v any) {
		items := s.iterate(v)
		s.spend(len(parts))
		if len(items) != len(parts) {
			fail("can't unpack %d values into %d", len(items), len(parts))
		}
		for i, assign := range parts {
			assign(s, items[i])
		}
	}
}

func (p *parser) setTag() statement {
	from := p.tokens
	assign := p.target()
	target := p.since(from)
	var value expression
	if p.accept("=") {
		from = p.tokens
		value = p.tuple(p.expression)
		p.uses.set(target, p.since(from))
		p.expect("%}")
	} else {
		filters := p.suffixes(true)
		value = chain(p.captured("endset"), filters)
	}
	return func(s *scope, _ *output) flow {
		assign(s, value(s))
		return proceed
	}
}

func (p *parser) macroTag() statement {
	name := p.name()
	var parameters []string
	var defaults []expression
	p.expect("(")
	p.commas(")", func() {
		parameter := p.name()
		fallback := constant(undefined{parameter})
		if p.accept("=") {
			fallback = p.expression()
		}
		parameters, defaults = append(parameters, parameter), append(defaults, fallback)
	})
	leave := p.uses.macro(name, parameters)
	body := p.captured("endmacro")
	leave()

	return func(s *scope, _ *output) flow {
		s.set(name, function(func(a arguments) any {
			s.spend(len(parameters))
			s.calls++
			checkDepth(s.calls)
			inner, line := s.child(), s.line
			for i, v := range a.bind(parameters...) {
				if _, omitted := v.(absent); omitted {
					v = defaults[i](inner)
				}
				inner.set(parameters[i], v)
			}
			text := body(inner)
			s.calls, s.line = s.calls-1, line
			return text
		}))
		return proceed
	}
}

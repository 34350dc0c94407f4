package jinja

import (
	"slices"
	"strconv"
)

type expression func(*scope) any

// A suffix works on the value to its left: an index, a call, a filter, or an operator with its right side.
type suffix func(*scope, any) any

func constant(v any) expression { return func(*scope) any { return v } }

// chain applies suffixes in a loop, so that a long expression needs no deep stack.
func chain(first expression, suffixes []suffix) expression {
	if len(suffixes) == 0 {
		return first
	}
	return func(s *scope) any {
		v := first(s)
		for _, apply := range suffixes {
			s.spend(1)
			v = apply(s, v)
		}
		return v
	}
}

func listOf(items []expression) expression {
	return func(s *scope) any {
		s.spend(len(items))
		return mapped(items, func(item expression) any { return item(s) })
	}
}

// commas parses items up to and including closing.
func (p *parser) commas(closing string, item func()) {
	for !p.accept(closing) {
		if item(); !p.at(closing) {
			p.expect(",")
		}
	}
}

// tuple parses one item, or several with commas. Tuples are lists here.
func (p *parser) tuple(item func() expression) expression {
	items := []expression{item()}
	if !p.at(",") {
		return items[0]
	}
	for p.accept(",") && !p.at(")") {
		items = append(items, item())
	}
	return listOf(items)
}

// The methods from here to primary go from the loosest binding to the tightest.

func (p *parser) expression() expression {
	defer p.nest()()
	value := p.or()
	if !p.accept("if") {
		return value
	}
	condition, otherwise := p.or(), constant(undefined{"the missing else"})
	if p.accept("else") {
		otherwise = p.expression()
	}
	return func(s *scope) any {
		if truthy(condition(s)) {
			return value(s)
		}
		return otherwise(s)
	}
}

func (p *parser) or() expression  { return p.logical("or", true, p.and) }
func (p *parser) and() expression { return p.logical("and", false, p.not) }

// logical gives the first operand whose truth is decisive, or else the last.
func (p *parser) logical(word string, decisive bool, operand func() expression) expression {
	first := operand()
	var rest []suffix
	for p.accept(word) {
		right := operand()
		rest = append(rest, func(s *scope, left any) any {
			if truthy(left) == decisive {
				return left
			}
			return right(s)
		})
	}
	return chain(first, rest)
}

func (p *parser) not() expression {
	if !p.accept("not") {
		return p.comparison()
	}
	defer p.nest()()
	operand := p.not()
	return func(s *scope) any { return !truthy(operand(s)) }
}

func (p *parser) comparison() expression {
	first := p.binary(0)
	var operators []string
	var operands []expression
	for {
		operator := "not in"
		if !p.accept("not", "in") {
			if operator = p.operator("==", "!=", "<", "<=", ">", ">=", "in"); operator == "" {
				break
			}
		}
		operators, operands = append(operators, operator), append(operands, p.binary(0))
	}
	if len(operators) == 0 {
		return first
	}
	return func(s *scope) any { // a < b < c is a < b and b < c.
		left := first(s)
		for i, operator := range operators {
			right := operands[i](s)
			if !s.holds(left, operator, right) {
				return false
			}
			left = right
		}
		return true
	}
}

// operator takes and gives whichever of these comes next, or "".
func (p *parser) operator(operators ...string) string {
	for _, operator := range operators {
		if p.accept(operator) {
			return operator
		}
	}
	return ""
}

var precedence = [][]string{{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}

func (p *parser) binary(level int) expression {
	if level == len(precedence) {
		operand := p.signed()
		return chain(operand, p.suffixes(true))
	}
	first := p.binary(level + 1)
	var rest []suffix
	for {
		operator := p.operator(precedence[level]...)
		if operator == "" {
			return chain(first, rest)
		}
		right := p.binary(level + 1)
		rest = append(rest, func(s *scope, left any) any { return s.compute(left, operator, right(s)) })
	}
}

// signed binds tighter than filters: -x|abs is (-x)|abs.
func (p *parser) signed() expression {
	sign := p.operator("-", "+")
	if sign == "" {
		operand := p.primary()
		return chain(operand, p.suffixes(false))
	}
	defer p.nest()()
	operand := p.signed()
	return func(s *scope) any { return s.compute(0, sign, operand(s)) }
}

var literals = map[string]any{"true": true, "True": true, "false": false, "False": false, "none": nil, "None": nil}

func (p *parser) primary() expression {
	switch t := p.peek(); {
	case t.kind == nameToken:
		if v, ok := literals[p.next().text]; ok {
			return constant(v)
		}
		if p.at("(") {
			p.uses.call(t.text, p.tokens)
		}
		return func(s *scope) any {
			s.spend(1 + len(t.text)/copiedBytes)
			return s.lookup(t.text)
		}
	case t.kind == stringToken:
		var joined output
		for p.peek().kind == stringToken {
			joined.write(p.next().text)
		}
		return constant(joined.String())
	case t.kind == numberToken:
		return constant(parseNumber(p.next().text))
	case p.accept("(", ")"):
		return listOf(nil)
	case p.accept("("):
		e := p.tuple(p.expression)
		p.expect(")")
		return e
	case p.accept("["):
		var items []expression
		p.commas("]", func() { items = append(items, p.expression()) })
		return listOf(items)
	case p.accept("{"):
		var pairs []expression
		p.commas("}", func() {
			key := p.expression()
			p.expect(":")
			pairs = append(pairs, key, p.expression())
		})
		values := listOf(pairs)
		return func(s *scope) any { return dictOf(values(s).([]any)) }
	}
	p.unexpected("an expression")
	return nil
}

// parseNumber takes a number that is known to be well formed.
func parseNumber(text string) any {
	if n, err := strconv.Atoi(text); err == nil {
		return n
	}
	f, _ := strconv.ParseFloat(text, 64) // Out of range is infinite, as in Python.
	return f
}

// suffixes parses attributes, indexes and calls, and also filters and tests if piped.
func (p *parser) suffixes(piped bool) (suffixes []suffix) {
	for {
		var next suffix
		switch {
		case p.accept("."):
			next = p.attribute()
		case p.accept("["):
			next = p.subscript()
		case p.at("("):
			args := p.arguments()
			next = func(s *scope, v any) any {
				result := as[function](v)(args(s))
				s.scan(result)
				return result
			}
		case piped && p.accept("|"):
			next = p.filter()
		case piped && p.accept("is"):
			next = p.test()
		default:
			return suffixes
		}
		suffixes = append(suffixes, next)
	}
}

func (p *parser) attribute() suffix {
	if p.peek().kind == numberToken {
		index := parseNumber(p.next().text)
		return func(s *scope, v any) any { return s.item(v, index) }
	}
	name := p.name()
	return func(_ *scope, v any) any { return attribute(v, name) }
}

func (p *parser) subscript() suffix {
	parts := []expression{constant(nil), constant(nil), constant(nil)}
	colons := 0
	for ; ; colons++ {
		if !p.at(":") && (colons == 0 || !p.at("]")) {
			parts[colons] = p.expression()
		}
		if colons == 2 || !p.accept(":") {
			break
		}
	}
	p.expect("]")
	if colons == 0 {
		return func(s *scope, v any) any { return s.item(v, parts[0](s)) }
	}
	return func(s *scope, v any) any {
		part := slice(v, parts[0](s), parts[1](s), parts[2](s))
		if s.skim(part); is[string](v) {
			s.scan(v)
		}
		return part
	}
}

// arguments parses a call's parentheses, if there are any.
func (p *parser) arguments() func(*scope) arguments {
	var positional, named []expression
	var star, stars expression
	if p.accept("(") {
		p.commas(")", func() {
			switch name := p.peek(); {
			case star == nil && p.accept("*"):
				star = p.expression()
			case stars == nil && p.accept("**"):
				stars = p.expression()
			case name.kind == nameToken && p.accept(name.text, "="):
				named = append(named, constant(name.text), p.expression())
			case star != nil:
				p.unexpected("a named argument")
			default:
				positional = append(positional, p.expression())
			}
		})
	}
	values, pairs := listOf(positional), listOf(named)
	return func(s *scope) arguments {
		a := arguments{values(s).([]any), dictOf(pairs(s).([]any)), &s.budget}
		if star != nil {
			a.positional = append(a.positional, iterate(star(s))...)
			checkItems(len(a.positional))
			s.spend(len(a.positional))
		}
		if stars != nil {
			more := as[*Dict](stars(s))
			s.scan(more)
			for _, name := range more.keys {
				if _, repeated := a.named.Get(as[string](name)); repeated {
					fail("the argument %s is given twice", name)
				}
				a.named.Set(name, more.values[name])
			}
		}
		return a
	}
}

// filter leaves an unknown name to fail if it is ever reached, as Jinja does within a branch.
func (p *parser) filter() suffix {
	name := p.name()
	args := p.arguments()
	return func(s *scope, v any) any { return applyFilter(name, v, args(s)) }
}

func (p *parser) test() suffix {
	negated := p.accept("not")
	name := p.name()
	t := p.peek()
	bare := t.kind == stringToken || t.kind == numberToken || p.at("[") || p.at("{") ||
		t.kind == nameToken && !slices.Contains([]string{"and", "or", "if", "else"}, t.text)
	var args func(*scope) arguments
	if bare { // x is divisibleby 3
		defer p.nest()()
		operand := p.signed()
		args = func(s *scope) arguments { return arguments{[]any{operand(s)}, &Dict{}, &s.budget} }
	} else {
		args = p.arguments()
	}
	return func(s *scope, v any) any { return applyTest(name, v, args(s)) != negated }
}

package grammar

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/hotseat/hotseat/internal/grammar/dfa"
)

const (
	maxGrammarBytes = 1 << 20
	maxRules        = 10_000
	maxGroupDepth   = 100
)

// GBNF matches the rule named root of a grammar in the notation of llama.cpp and XGrammar.
func GBNF(text string) Expr {
	return newExpr(func(c *compiler) *term {
		if len(text) > maxGrammarBytes {
			return c.fail(fmt.Errorf("grammar: its %d bytes are more than the limit of %d", len(text), maxGrammarBytes))
		}
		if !utf8.ValidString(text) {
			return c.fail(errors.New("grammar: it is not valid UTF-8"))
		}
		p := &gbnfParser{compiler: c, text: text, rules: map[string]*gbnfRule{}}
		return p.grammar()
	})
}

type gbnfRule struct {
	term    *term
	seen    int // seen is where the rule is first named.
	defined bool
}

// A gbnfParser descends through a grammar. A rule ends where the next begins, so line breaks mean nothing.
type gbnfParser struct {
	*compiler
	text  string
	at    int
	rules map[string]*gbnfRule
	order []*gbnfRule
}

func (p *gbnfParser) errorf(format string, args ...any) *term {
	if p.err == nil {
		p.fail(fmt.Errorf("grammar, line %d: %w", 1+strings.Count(p.text[:p.at], "\n"), fmt.Errorf(format, args...)))
	}
	return p.nothing
}

func (p *gbnfParser) more() bool { return p.err == nil && p.at < len(p.text) }

// skip passes white space and comments.
func (p *gbnfParser) skip() {
	for comment := false; p.at < len(p.text); p.at++ {
		c := p.text[p.at]
		if comment = c == '#' || comment && c != '\n'; !comment && !strings.ContainsRune(" \t\r\n", rune(c)) {
			return
		}
	}
}

// take passes the prefix if it comes next.
func (p *gbnfParser) take(prefix string) bool {
	found := strings.HasPrefix(p.text[p.at:], prefix)
	if found {
		p.at += len(prefix)
	}
	return found
}

// symbol is take after any white space.
func (p *gbnfParser) symbol(prefix string) bool {
	p.skip()
	return p.take(prefix)
}

func (p *gbnfParser) name() string {
	p.skip()
	start := p.at
	for ; p.at < len(p.text); p.at++ {
		if c := p.text[p.at]; (c|0x20 < 'a' || c|0x20 > 'z') && (c < '0' || c > '9') && c != '-' && c != '_' {
			break
		}
	}
	return p.text[start:p.at]
}

func (p *gbnfParser) named(name string) *gbnfRule {
	if p.rules[name] == nil {
		if len(p.rules) == maxRules {
			p.errorf("there are more than the limit of %d rules", maxRules)
		}
		r := &gbnfRule{term: p.rule(), seen: p.at}
		p.rules[name], p.names[r.term], p.order = r, name, append(p.order, r)
	}
	return p.rules[name]
}

func (p *gbnfParser) grammar() *term {
	for p.skip(); p.more(); p.skip() {
		start := p.at
		name := p.name()
		if name == "" || !p.symbol("::=") {
			p.at = start
			return p.errorf("expected a rule, as in `name ::= ...`, at %.20q", p.text[start:])
		}
		r := p.named(name)
		if r.defined {
			return p.errorf("rule %q is defined twice", name)
		}
		// Direct left recursion becomes a loop: a ::= a x | y is y x*.
		var starts, loops []*term
		for _, parts := range p.alternatives(0) {
			if len(parts) > 0 && parts[0] == r.term {
				loops = append(loops, p.sequence(parts[1:]...))
			} else {
				starts = append(starts, p.sequence(parts...))
			}
		}
		if len(loops) > 0 {
			starts = []*term{p.sequence(p.choice(starts...), p.repeat(p.choice(loops...), 0, Unbounded))}
		}
		r.term.alternatives, r.defined = starts, true
	}
	for _, r := range p.order {
		if !r.defined {
			p.at = r.seen
			return p.errorf("rule %q is not defined", p.names[r.term])
		}
	}
	if p.rules["root"] == nil {
		return p.errorf("no rule is named root")
	}
	return p.rules["root"].term
}

// alternatives returns the parts of each alternative, up to the end of the group or the rule.
func (p *gbnfParser) alternatives(depth int) [][]*term {
	alternatives := [][]*term{nil}
	for p.skip(); p.more(); p.skip() {
		if p.take("|") {
			p.spend(termSteps)
			alternatives = append(alternatives, nil)
			continue
		}
		t := p.primary(depth)
		if t == nil {
			break
		}
		last := &alternatives[len(alternatives)-1]
		*last = append(*last, p.repeats(t))
	}
	return alternatives
}

// primary reads a string, a class, a group or a rule's name. It returns nil if none comes next.
func (p *gbnfParser) primary(depth int) *term {
	switch start := p.at; {
	case p.take(`"`):
		var text strings.Builder
		for p.err == nil && !p.take(`"`) {
			char := p.char("string")
			if utf16.IsSurrogate(char) {
				return p.errorf("a string holds half of a surrogate pair")
			}
			text.WriteRune(char)
		}
		return p.literal(text.String())
	case p.take("["):
		return p.class()
	case p.take("."):
		return p.chars(dfa.All)
	case p.take("(="):
		return p.errorf("lookahead, (=...), is not supported")
	case p.take("<"), p.take("!<"):
		return p.errorf("token references, <...>, are not supported")
	case p.take("("):
		if depth == maxGroupDepth {
			return p.errorf("groups are nested deeper than the limit of %d", maxGroupDepth)
		}
		var alternatives []*term
		for _, parts := range p.alternatives(depth + 1) {
			alternatives = append(alternatives, p.sequence(parts...))
		}
		if !p.symbol(")") {
			return p.errorf("expected ) at %.20q", p.text[p.at:])
		}
		return p.choice(alternatives...)
	default:
		name := p.name()
		if end := p.at; name != "" && !p.symbol("::=") {
			p.at = end
			return p.named(name).term
		}
		p.at = start
		return nil
	}
}

func (p *gbnfParser) class() *term {
	negated := p.take("^")
	var ranges []dfa.Range
	for p.err == nil && !p.take("]") {
		lo := p.char("class")
		hi := lo
		if !strings.HasPrefix(p.text[p.at:], "-]") && p.take("-") {
			hi = p.char("class")
		}
		if hi < lo {
			return p.errorf("the range %q-%q is out of order", lo, hi)
		}
		ranges = append(ranges, dfa.Range{Lo: lo, Hi: hi})
	}
	if negated {
		return p.chars(dfa.NewSet(ranges...).Complement())
	}
	return p.chars(dfa.NewSet(ranges...))
}

// char reads one character of a string or a class, which may be an escape.
func (p *gbnfParser) char(inside string) rune {
	escaped := p.take(`\`)
	char, size := utf8.DecodeRuneInString(p.text[p.at:])
	if p.at += size; size == 0 {
		p.errorf("a %s is not closed", inside)
	}
	if !escaped {
		return char
	}
	if i := strings.IndexRune("abefnrtv0", char); i >= 0 {
		return rune("\a\b\x1b\f\n\r\t\v\x00"[i])
	}
	if i := strings.IndexRune("xuU", char); i >= 0 {
		digits := p.text[p.at:min(len(p.text), p.at+2<<i)]
		code, err := strconv.ParseUint(digits, 16, 32)
		if err != nil || len(digits) < 2<<i || code > utf8.MaxRune {
			p.errorf(`\%c needs a character's %d hexadecimal digits`, char, 2<<i)
			return 0
		}
		p.at += len(digits)
		return rune(code)
	}
	if 'a' <= char|0x20 && char|0x20 <= 'z' || '1' <= char && char <= '9' {
		p.errorf(`the escape \%c is not supported`, char)
	}
	return char
}

// repeats applies the operators that follow a primary.
func (p *gbnfParser) repeats(t *term) *term {
	for p.err == nil {
		least, most := 0, Unbounded
		switch {
		case p.symbol("*"):
		case p.take("+"):
			least = 1
		case p.take("?"):
			most = 1
		case p.take("{"):
			least = p.count(0)
			if most = least; p.symbol(",") {
				most = p.count(Unbounded)
			}
			if !p.symbol("}") {
				return p.errorf("expected } at %.20q", p.text[p.at:])
			}
			if err := checkCounts(least, most); err != nil {
				return p.errorf("%w", err)
			}
		default:
			return t
		}
		t = p.repeat(t, least, most)
	}
	return t
}

func (p *gbnfParser) count(absent int) int {
	digits := p.name()
	if digits == "" {
		return absent
	}
	n, err := strconv.ParseUint(digits, 10, 31)
	if err != nil {
		p.errorf("the repeat count %.20q is not a number up to the limit of %d", digits, maxRepeat)
	}
	return int(n)
}

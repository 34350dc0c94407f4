package grammar

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hotseat/hotseat/internal/grammar/dfa"
)

// Unbounded is the maximum count that sets no limit.
const Unbounded = -1

// An Expr describes a set of texts. Making one does no work and never fails: Compile parses it and reports what is
// wrong. An Expr may be used any number of times, and the zero Expr matches the empty text.
type Expr struct{ build *func(*compiler) *term }

func newExpr(build func(*compiler) *term) Expr { return Expr{&build} }

// Literal matches the text, spelled by ordinary tokens.
func Literal(text string) Expr {
	return newExpr(func(c *compiler) *term {
		if !utf8.ValidString(text) {
			return c.fail(fmt.Errorf("the text %.40q is not valid UTF-8", text))
		}
		return c.literal(text)
	})
}

// Token matches one special token, which nothing else does. An end token is allowed only where it completes the text.
// For an ordinary token, Token is the Literal of its bytes.
func Token(id int) Expr {
	return newExpr(func(c *compiler) *term {
		if id < 0 || id >= len(c.vocabulary.text) {
			return c.fail(fmt.Errorf("token %d is not in the vocabulary of %d", id, len(c.vocabulary.text)))
		}
		if text := c.vocabulary.text[id]; text != "" {
			return c.expr(Literal(text))
		}
		return c.chars(dfa.Set{{Lo: firstToken + rune(id), Hi: firstToken + rune(id)}})
	})
}

// Sequence matches its parts one after another.
func Sequence(parts ...Expr) Expr {
	parts = slices.Clone(parts)
	return newExpr(func(c *compiler) *term { return c.sequence(c.exprs(parts)...) })
}

// Choice matches any one of its alternatives. With none, it matches nothing.
func Choice(alternatives ...Expr) Expr {
	alternatives = slices.Clone(alternatives)
	return newExpr(func(c *compiler) *term { return c.choice(c.exprs(alternatives)...) })
}

// Choices matches any one of the texts.
func Choices(texts ...string) Expr {
	texts = slices.Clone(texts)
	return newExpr(func(c *compiler) *term { return c.automaton(c.words(texts), Unbounded, false) })
}

// words returns a trie of the texts, which reads a long list faster than a choice of literals does.
func (c *compiler) words(texts []string) *dfa.DFA {
	trie, err := dfa.Words(c.budget, texts)
	if err != nil {
		c.fail(err)
		return &dfa.DFA{}
	}
	return trie
}

// Repeat matches e from least to most times. most may be Unbounded.
func Repeat(e Expr, least, most int) Expr {
	return newExpr(func(c *compiler) *term {
		if err := checkCounts(least, most); err != nil {
			return c.fail(err)
		}
		return c.repeat(c.expr(e), least, most)
	})
}

func checkCounts(least, most int) error {
	switch {
	case least < 0 || most != Unbounded && most < least:
		return fmt.Errorf("the repeat counts {%d,%d} are out of order", least, most)
	case max(least, most) > maxRepeat:
		return fmt.Errorf("the repeat count %d is above the limit of %d", max(least, most), maxRepeat)
	}
	return nil
}

// Optional matches e or the empty text.
func Optional(e Expr) Expr { return Repeat(e, 0, 1) }

// TextUntil matches any text, even none, that holds no marker and no special token. It does not match the marker.
func TextUntil(markers ...string) Expr {
	markers = slices.Clone(markers)
	return newExpr(func(c *compiler) *term { return c.automaton(c.without(dfa.Anything, markers), Unbounded, false) })
}

// unmarked is the key of one result of without.
type unmarked struct {
	language *dfa.DFA
	markers  string
}

// without returns the texts of a language that hold none of the markers.
func (c *compiler) without(language *dfa.DFA, markers []string) *dfa.DFA {
	if len(markers) == 0 {
		return language
	}
	quoted := make([]string, len(markers))
	for i, marker := range markers {
		quoted[i] = regexp.QuoteMeta(marker)
	}
	key := unmarked{language, strings.Join(quoted, "|")}
	if c.unmarked[key] != nil {
		return c.unmarked[key]
	}
	marked, err := dfa.Pattern(c.budget, key.markers)
	if err == nil {
		c.unmarked[key], err = dfa.Subtract(c.budget, language, marked)
	}
	if err != nil {
		c.fail(fmt.Errorf("the text before a marker: %w", err))
		return &dfa.DFA{}
	}
	return c.unmarked[key]
}

// Regex matches the texts that a pattern in the syntax of Go's regexp matches as a whole.
func Regex(pattern string) Expr {
	return newExpr(func(c *compiler) *term {
		language, err := dfa.Regexp(c.budget, pattern)
		if err != nil {
			return c.fail(fmt.Errorf("regex: %w", err))
		}
		return c.automaton(language, Unbounded, false)
	})
}

// Named matches what e does, and puts the name before the errors of parsing it.
func Named(name string, e Expr) Expr {
	return newExpr(func(c *compiler) *term {
		t := c.expr(e)
		if c.err != nil {
			c.err = fmt.Errorf("%s: %w", name, c.err)
		}
		return t
	})
}

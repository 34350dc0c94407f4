package grammar

import (
	"fmt"
	"slices"
)

// A Matcher follows one sequence through a grammar. One goroutine uses it at a time, and a copy of it goes on
// independently from the same place.
type Matcher struct {
	cursor     cursor
	vocabulary *Vocabulary
	rest       *term  // rest is the text that is still to come.
	partial    string // partial holds the bytes of a character that the last token ended inside.
}

// Start returns a matcher at the start of the text.
func (g *Grammar) Start() *Matcher {
	return &Matcher{cursor: cursor{automaton: g.automaton}, vocabulary: g.vocabulary, rest: g.root}
}

// Restrict clears the bit of every token that can't come next: bit i%32 of word i/32 for token i. End tokens stay only
// where the text is complete. If the mask takes more work than its limit, Restrict leaves only ordinary tokens, so
// that the reply can't finish, and Advance refuses each with an error that names the limit.
func (m *Matcher) Restrict(mask []uint32) {
	c, v := &m.cursor, m.vocabulary
	s := c.state(m.rest)
	if set := s.mask.Load(); set != nil && m.partial == "" {
		set.restrict(mask)
		return
	}
	scratch := v.scratch.Get().(*[]uint32)
	defer v.scratch.Put(scratch)
	allowed := *scratch
	if m.partial == "" {
		c.fill(allowed, v, m.rest)
	} else {
		// Few tokens begin inside a character, so each is simply tried.
		clear(allowed)
		for _, id := range v.continuations {
			if rest, _ := c.read(m.rest, m.partial+v.text[id]); rest != nil {
				setBit(allowed, id)
			}
		}
	}
	switch {
	case c.exhausted():
		intersect(mask, v.slices[sliceLength])
	case m.partial != "":
		intersect(mask, allowed)
	default:
		set := c.automaton.keep(allowed)
		s.mask.Store(set)
		set.restrict(mask)
	}
}

// Advance reads a token. If the token can't come next, it returns an error and stays where it was. After an end
// token, only end tokens can follow.
func (m *Matcher) Advance(token int) error {
	c, v := &m.cursor, m.vocabulary
	var rest *term
	var partial string
	switch {
	case token < 0 || token >= len(v.text):
	case v.text[token] != "":
		rest, partial = c.read(m.rest, m.partial+v.text[token])
	case m.partial == "":
		rest = c.state(m.rest).next(firstToken+rune(token), firstToken+rune(token))
		if slices.Contains(v.ends, token) {
			complete := m.rest.nullable || rest != nil && rest.nullable
			if rest = nil; complete {
				rest = c.automaton.empty
			}
		}
	}
	switch {
	case c.exhausted():
		return errWork
	case rest == nil:
		return fmt.Errorf("the grammar does not allow token %d here", token)
	}
	m.rest, m.partial, c.work = rest, partial, max(0, c.work-workPerToken)
	return nil
}

// read returns the derivative of t by the whole characters of a text, and the bytes after them. The term is nil if t
// can't begin with the text.
func (c *cursor) read(t *term, text string) (rest *term, partial string) {
	for text != "" {
		char, size := firstChar(text)
		if size == 0 {
			return nil, ""
		}
		next := c.state(t).next(char.Lo, char.Hi)
		if next == nil {
			return nil, ""
		}
		if char.Lo != char.Hi {
			return t, text
		}
		t, text = next, text[size:]
	}
	return t, ""
}

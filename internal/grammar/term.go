package grammar

import (
	"sync/atomic"
	"unicode"

	"github.com/hotseat/hotseat/internal/grammar/dfa"
)

// A term reads symbols. A symbol is a character, or firstToken plus the id of a special token.
const firstToken = unicode.MaxRune + 1

type op uint8

const (
	opEmpty     op = iota // The empty text.
	opChars               // One symbol of source.set.
	opLiteral             // source.text, from the byte at least on.
	opAutomaton           // What source.dfa accepts from the state least, in up to most characters.
	opConcat              // head, then tail.
	opRepeat              // head, from least to most times.
	opChoice              // Any of alternatives. A rule is a choice that is filled in after its first use.
)

// A source is the part of a leaf term that its derivatives share.
type source struct {
	set     dfa.Set
	text    string
	dfa     *dfa.DFA
	absorbs []bool // absorbs says which of the DFA's states read any plain text.
	escaped bool   // escaped says that the DFA's characters are written as in a JSON string.
}

// A form is what a term other than a choice is made of, and the key that it is interned by.
type form struct {
	head, tail  *term
	source      *source
	least, most int32
	op          op
}

// A term is a set of texts. Once its grammar is compiled, only its caches change.
type term struct {
	form
	alternatives []*term
	id           uint64 // id orders the alternatives of a choice.

	derived  bool // derived marks the terms made after compiling. Only those are taken apart and regrouped.
	viable   bool // viable says that the set is not empty. Every derivative is viable, so there are no dead ends.
	nullable bool // nullable says that the set holds the empty text.
	absorbs  bool // absorbs says that every plain text is known to begin a text of the set.

	// The automaton's lock guards these three.
	expanded bool   // expanded says that edges is set.
	edges    []edge // edges holds the derivatives by every symbol, sorted and disjoint.
	visit    uint64 // visit is the last expansion that reached this term.

	state atomic.Pointer[state]
}

// An edge leads to a term's derivative by any of the symbols from lo to hi.
type edge struct {
	lo, hi rune
	to     *term
}

// fewer lowers a count by one, unless it is zero or Unbounded.
func fewer(count int32) int32 {
	if count > 0 {
		return count - 1
	}
	return count
}

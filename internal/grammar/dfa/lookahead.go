package dfa

import (
	"regexp"
	"strings"
)

// A lookahead right after a pattern's opening ^ is a second condition on the whole text, so it
// is an intersection or a difference. zod writes its pattern for an email address in this way.

type lookahead struct {
	body     string
	negative bool
}

// structure matches the parentheses and bars of a pattern in ECMAScript's syntax, and the escapes and classes that may hide some.
var structure = regexp.MustCompile(`(?s)\\.|\[(?:\\.|[^\]\\])*\]|[()|]`)

// cutLookaheads takes out the lookaheads that follow an opening ^, unless they belong to only one of the pattern's alternatives.
func cutLookaheads(pattern string) (rest string, found []lookahead) {
	if !strings.HasPrefix(pattern, "^(?") {
		return pattern, nil
	}
	depth, next := 0, 1 // next is where another such lookahead would begin.
	for _, at := range structure.FindAllStringIndex(pattern, -1) {
		switch pattern[at[0]] {
		case '(':
			depth++
		case ')':
			depth--
			group := pattern[next:at[1]]
			repeated := at[1] < len(pattern) && strings.IndexByte("?*+{", pattern[at[1]]) >= 0
			if negative := strings.HasPrefix(group, "(?!"); depth == 0 && (negative || strings.HasPrefix(group, "(?=")) {
				if repeated {
					return pattern, nil
				}
				found, next = append(found, lookahead{group[len("(?!") : len(group)-1], negative}), at[1]
			}
		case '|':
			if depth == 0 {
				return pattern, nil
			}
		}
	}
	return "^" + pattern[next:], found
}

// restrict gives the texts of d that meet the condition.
func (l lookahead) restrict(b *Budget, d *DFA) (*DFA, error) {
	ahead, err := compile(b, "^(?:"+l.body+")", true)
	switch {
	case err != nil:
		return nil, err
	case l.negative:
		return Subtract(b, d, ahead)
	}
	return Intersect(b, d, ahead)
}

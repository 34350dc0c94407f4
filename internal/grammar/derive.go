package grammar

import (
	"cmp"
	"fmt"
	"slices"
	"unicode/utf8"
)

// expand returns a term's derivatives by every symbol. The caller holds the lock, and must discard the result if the
// automaton is exhausted.
func (a *automaton) expand(t *term) []edge {
	if t.expanded {
		return t.edges
	}
	if a.depth++; a.depth > maxDepth {
		a.work += maxExpansion
	}
	a.visits++
	visit := a.visits
	// Gather the edges of everything that t can begin with. They may overlap.
	var edges []edge
	for stack := []*term{t}; len(stack) > 0 && !a.exhausted(); {
		u := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		a.work += edgeBytes
		if !u.viable || u.visit == visit {
			continue
		}
		u.visit = visit
		before := len(edges)
		switch u.op {
		case opChoice:
			stack = append(stack, u.alternatives...)
		case opConcat:
			edges = a.appendFollowed(edges, u.head, u.tail)
			if u.head.nullable {
				stack = append(stack, u.tail)
			}
		case opRepeat:
			edges = a.appendFollowed(edges, u.head, a.remainder(u))
		case opChars:
			for _, r := range u.source.set {
				edges = append(edges, edge{r.Lo, r.Hi, a.empty})
			}
		case opLiteral:
			char, size := utf8.DecodeRuneInString(u.source.text[u.least:])
			edges = append(edges, edge{char, char, a.literal(u.source, u.least+int32(size))})
		case opAutomaton:
			edges = a.appendAutomaton(edges, u)
		}
		a.work += edgeBytes * (len(edges) - before)
	}
	if edges = a.disjoint(edges); !a.exhausted() {
		a.charge(edgeBytes * (cap(edges) + 1))
		t.expanded, t.edges, a.expanded = true, edges, append(a.expanded, t)
	}
	a.depth--
	return edges
}

// appendFollowed appends the edges of head, with tail after each derivative.
func (a *automaton) appendFollowed(edges []edge, head, tail *term) []edge {
	var derivative, followed *term
	heads := a.expand(head)
	edges = slices.Grow(edges, len(heads))
	for _, e := range heads {
		if e.to != derivative {
			derivative, followed = e.to, a.concat(e.to, tail)
		}
		edges = append(edges, edge{e.lo, e.hi, followed})
	}
	return edges
}

// remainder returns what is left of a repeat after one round.
func (a *automaton) remainder(t *term) *term {
	f := t.form
	if f.least, f.most = fewer(f.least), fewer(f.most); f.head.nullable {
		f.least = 0
	}
	switch {
	case f.most == 0:
		return a.empty
	case f == t.form:
		return t
	}
	return a.intern(f, f.least == 0, false)
}

func (a *automaton) literal(s *source, from int32) *term {
	if int(from) == len(s.text) {
		return a.empty
	}
	return a.intern(form{op: opLiteral, source: s, least: from}, false, false)
}

// appendAutomaton appends the edges of a DFA's state, except those from which the characters left can't reach the end.
func (a *automaton) appendAutomaton(edges []edge, t *term) []edge {
	if t.most == 0 {
		return edges
	}
	states, left := t.source.dfa.States, fewer(t.most)
	type escape struct {
		set escapeSet
		to  *term
	}
	var escapes []escape
	for _, e := range states[t.least].Edges {
		distance := states[e.To].Distance
		if left != Unbounded && distance > left {
			continue
		}
		f := form{op: opAutomaton, source: t.source, least: e.To, most: left}
		to := a.intern(f, distance == 0, left == Unbounded && t.source.absorbs[e.To])
		if !t.source.escaped {
			edges = append(edges, edge{e.Lo, e.Hi, to})
			continue
		}
		for _, r := range unescaped {
			if lo, hi := max(e.Lo, r.Lo), min(e.Hi, r.Hi); lo <= hi {
				edges = append(edges, edge{lo, hi, to})
			}
		}
		if set := escapesIn(e.Lo, e.Hi); set != 0 {
			if last := len(escapes) - 1; last >= 0 && escapes[last].to == to {
				escapes[last].set |= set
			} else {
				escapes = append(escapes, escape{set, to})
			}
		}
	}
	for _, e := range escapes {
		edges = append(edges, edge{'\\', '\\', a.concat(a.escape(e.set), e.to)})
	}
	return edges
}

// An escapeSet has bit i set for the character mustEscape[i].
type escapeSet uint64

type escapedChar struct {
	char     rune
	spelling source
}

// mustEscape lists the characters that a JSON string can't hold as they are, with what follows the backslash.
var mustEscape = func() (list [0x22]escapedChar) {
	for i := range rune(0x20) {
		list[i].char, list[i].spelling.text = i, fmt.Sprintf("u%04x", i)
	}
	list[0x20].char, list[0x21].char = '"', '\\'
	for i, short := range map[int]string{'\b': "b", '\f': "f", '\n': "n", '\r': "r", '\t': "t", 0x20: `"`, 0x21: `\`} {
		list[i].spelling.text = short
	}
	return list
}()

func escapesIn(lo, hi rune) (set escapeSet) {
	for i := 0; i < len(mustEscape) && lo <= '\\'; i++ {
		if char := mustEscape[i].char; lo <= char && char <= hi {
			set |= 1 << i
		}
	}
	return set
}

// escape matches what follows the backslash for any character of the set.
func (a *automaton) escape(set escapeSet) *term {
	if a.escapes[set] == nil {
		var spellings []*term
		for i := range mustEscape {
			if set&(1<<i) != 0 {
				spellings = append(spellings, a.literal(&mustEscape[i].spelling, 0))
			}
		}
		a.escapes[set] = a.choice(spellings)
	}
	return a.escapes[set]
}

// disjoint sorts edges, and cuts those that overlap into pieces that lead to a choice.
func (a *automaton) disjoint(edges []edge) []edge {
	slices.SortFunc(edges, func(x, y edge) int { return cmp.Compare(x.lo, y.lo) })
	overlap := false
	for i := 1; i < len(edges) && !overlap; i++ {
		overlap = edges[i].lo <= edges[i-1].hi
	}
	if !overlap {
		return edges
	}
	var pieces, open []edge
	var targets []*term
	for lo := rune(0); len(edges)+len(open) > 0 && !a.exhausted(); {
		if len(open) == 0 {
			lo = edges[0].lo
		}
		for len(edges) > 0 && edges[0].lo == lo {
			open, edges = append(open, edges[0]), edges[1:]
		}
		hi := open[0].hi
		if len(edges) > 0 {
			hi = min(hi, edges[0].lo-1)
		}
		targets = targets[:0]
		for _, e := range open {
			hi, targets = min(hi, e.hi), append(targets, e.to)
		}
		a.work += edgeBytes * len(open)
		pieces = append(pieces, edge{lo, hi, a.choice(targets)})
		open = slices.DeleteFunc(open, func(e edge) bool { return e.hi == hi })
		lo = hi + 1
	}
	return pieces
}

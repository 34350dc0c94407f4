package grammar

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"unicode/utf8"
)

const (
	// cacheBytes bounds the derivatives and masks that a grammar keeps.
	cacheBytes = 32 << 20

	// Work is measured in the bytes of the derivatives that it computes. A sequence starts with a credit of maxWork,
	// and each token earns back workPerToken. So a huge enum may have a few dear masks, but no grammar can slow every
	// step of its batch.
	maxWork, workPerToken = 128 << 20, 1 << 20
	// maxExpansion bounds the work of one state, which can't be forgotten halfway, and maxDepth its recursion.
	maxExpansion, maxDepth = 32 << 20, 10_000

	termBytes, edgeBytes, stateBytes = 224, 16, 224 // These count the entries in the automaton's tables too.
)

var errWork = fmt.Errorf("the grammar is too large or too ambiguous: its parser states pass the limit of %d MiB each, or of %d MiB and %d more a token",
	maxExpansion>>20, maxWork>>20, workPerToken>>20)

// An automaton makes and caches the derivatives of one grammar's terms.
//
// A state never changes once it is published in its term, so matchers read states and masks without a lock, and take
// mu only to add one. When the cache is full, it forgets everything. A term that a matcher holds stays valid, since a
// term is complete without its caches. It is merely no longer the only term of its form.
type automaton struct {
	empty *term

	mu       sync.Mutex
	limit    int // limit is cacheBytes, except in tests.
	size     int // size is about how many bytes the cache holds.
	work     int // work is what the current state has taken.
	depth    int
	lastID   uint64
	visits   uint64
	terms    map[form]*term
	choices  map[uint64]*term // choices is keyed by a hash of the alternatives.
	escapes  map[escapeSet]*term
	masks    map[uint64]*tokenSet // masks is keyed by a hash of the bits.
	expanded []*term              // expanded lists the terms that have caches to clear.
}

func newAutomaton(empty *term, lastID uint64) *automaton {
	a := &automaton{empty: empty, lastID: lastID, limit: cacheBytes}
	a.forget()
	return a
}

func (a *automaton) forget() {
	for _, t := range a.expanded {
		t.expanded, t.edges = false, nil
		t.state.Store(nil)
	}
	a.size, a.expanded = 0, nil
	a.terms, a.choices, a.escapes, a.masks = map[form]*term{}, map[uint64]*term{}, map[escapeSet]*term{}, map[uint64]*tokenSet{}
}

func (a *automaton) charge(bytes int) {
	a.size += bytes
	a.work += bytes
}

func (a *automaton) exhausted() bool { return a.work > maxExpansion }

func (a *automaton) newTerm(f form) *term {
	a.charge(termBytes)
	a.lastID++
	return &term{form: f, id: a.lastID, derived: true, viable: true}
}

func (a *automaton) intern(f form, nullable, absorbs bool) *term {
	a.work += edgeBytes
	t := a.terms[f]
	if t == nil {
		t = a.newTerm(f)
		t.nullable, t.absorbs = nullable, absorbs
		a.terms[f] = t
	}
	return t
}

// concat nests to the right, so that a term's head is what it is reading and its tail is the stack below that. Reading
// a character then costs the same at any depth.
func (a *automaton) concat(head, tail *term) *term {
	switch {
	case head == a.empty:
		return tail
	case tail == a.empty:
		return head
	case head.derived && head.op == opConcat && !a.exhausted():
		head, tail = head.head, a.concat(head.tail, tail)
	}
	return a.intern(form{op: opConcat, head: head, tail: tail}, head.nullable && tail.nullable, head.absorbs)
}

// choice flattens, sorts and deduplicates, which is what gives a regular expression finitely many derivatives.
func (a *automaton) choice(terms []*term) *term {
	if len(terms) == 1 {
		return terms[0]
	}
	flat := make([]*term, 0, len(terms))
	for _, t := range terms {
		if !t.derived || t.op != opChoice {
			flat = append(flat, t)
		} else if a.work += edgeBytes * len(t.alternatives); !a.exhausted() {
			flat = append(flat, t.alternatives...)
		} else {
			return t // The expansion is being abandoned.
		}
	}
	slices.SortFunc(flat, func(x, y *term) int { return cmp.Compare(x.id, y.id) })
	if flat = slices.Compact(flat); len(flat) == 1 {
		return flat[0]
	}
	hash := uint64(0)
	for _, t := range flat {
		hash = (hash + t.id + 1) * 0x9E3779B97F4A7C15
	}
	if t := a.choices[hash]; t != nil && slices.Equal(t.alternatives, flat) {
		return t
	}
	a.charge(8 * cap(flat))
	t := a.newTerm(form{op: opChoice})
	t.alternatives, a.choices[hash] = flat, t
	for _, alternative := range flat {
		t.nullable = t.nullable || alternative.nullable
		t.absorbs = t.absorbs || alternative.absorbs
	}
	return t
}

// A state is a term's derivatives, arranged for walking the vocabulary.
type state struct {
	edges []edge
	ascii [utf8.RuneSelf]uint8 // ascii holds the index of each character's edge plus one, or else zero.
	last  rune                 // last is the highest character that has an edge.
	plain int                  // plain counts the plain characters that have an edge.
	mask  atomic.Pointer[tokenSet]
}

// next returns the derivative by some symbol from lo to hi, or nil if there is none.
func (s *state) next(lo, hi rune) *term {
	i := sort.Search(len(s.edges), func(i int) bool { return s.edges[i].hi >= lo })
	if i == len(s.edges) || s.edges[i].lo > hi {
		return nil
	}
	return s.edges[i].to
}

// A cursor is one sequence's way through the automaton.
type cursor struct {
	automaton *automaton
	work      int // work is how much of its credit the sequence has spent.
}

// deadEnd is every new state of a cursor that has run out of work.
var deadEnd state

func (c *cursor) exhausted() bool { return c.work > maxWork }

func (c *cursor) state(t *term) *state {
	if s := t.state.Load(); s != nil {
		return s
	}
	return c.newState(t)
}

func (c *cursor) newState(t *term) *state {
	if c.exhausted() {
		return &deadEnd
	}
	a := c.automaton
	a.mu.Lock()
	defer a.mu.Unlock()
	if s := t.state.Load(); s != nil {
		return s
	}
	if a.size > a.limit {
		a.forget()
	}
	a.work = 0
	edges := a.expand(t)
	a.charge(stateBytes)
	if c.work += a.work; a.exhausted() {
		c.work += maxWork
		return &deadEnd
	}
	s := &state{edges: edges, last: -1}
	for i, e := range edges {
		for char := e.lo; char <= min(e.hi, utf8.RuneSelf-1); char++ {
			s.ascii[char] = uint8(i + 1)
		}
		if e.lo < firstToken {
			s.last = e.hi
			s.plain += plain.Count(e.lo, e.hi)
		}
	}
	t.state.Store(s)
	return s
}

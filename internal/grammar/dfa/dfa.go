// Package dfa builds deterministic finite automata over Unicode characters. A grammar uses them for the parts that
// need intersection or complement: a string with both a pattern and a format, a key that is none of the declared
// ones, or a number in a range. Every automaton is trimmed, so no path through it is a dead end.
package dfa

import (
	"context"
	"fmt"
	"slices"
	"sort"
	"unicode/utf8"
)

const (
	// MaxStates is the most states that building one automaton may visit.
	MaxStates = 50_000
	// MaxSteps is the most work that compiling one grammar may take. A step is about eight bytes of memory, or a
	// few tens of nanoseconds.
	MaxSteps = 20_000_000
)

// ErrStates says that an automaton is past MaxStates.
var ErrStates = fmt.Errorf("it needs more than the limit of %d states", MaxStates)

// A Budget counts the work of compiling one grammar, and ends it when its context does.
type Budget struct {
	ctx   context.Context
	steps int
}

// NewBudget returns a budget of MaxSteps.
func NewBudget(ctx context.Context) *Budget { return &Budget{ctx: ctx} }

// Spend records work. Once it has returned an error, it always does.
func (b *Budget) Spend(steps int) error {
	if b.steps += steps; b.steps > MaxSteps {
		return fmt.Errorf("compiling takes more than the limit of %d steps", MaxSteps)
	}
	return b.ctx.Err()
}

// An Edge leads to the state To on the characters of its range.
type Edge struct {
	Range
	To int32
}

// A State is one state of a DFA.
type State struct {
	Edges []Edge // Edges are sorted and disjoint.
	// Distance is the length of the shortest text that leads to acceptance. It is 0 if the state accepts.
	Distance int32
}

// A DFA starts in state 0, and has no state at all if it accepts nothing. It never changes once built.
type DFA struct{ States []State }

// Anything accepts every text.
var Anything = &DFA{States: []State{{Edges: []Edge{{All[0], 0}, {All[1], 0}}}}}

// Empty reports whether d accepts nothing.
func (d *DFA) Empty() bool { return len(d.States) == 0 }

// Matches reports whether d accepts the text.
func (d *DFA) Matches(text string) bool {
	if d.Empty() {
		return false
	}
	state := d.States[0]
	for _, c := range text {
		i := sort.Search(len(state.Edges), func(i int) bool { return state.Edges[i].Hi >= c })
		if i == len(state.Edges) || state.Edges[i].Lo > c {
			return false
		}
		state = d.States[state.Edges[i].To]
	}
	return state.Distance == 0
}

// Build explores the states that start leads to. For each, visit calls edge with ascending, disjoint ranges, and
// reports whether the state accepts.
func Build[S comparable](b *Budget, start S, visit func(state S, edge func(Range, S)) bool) (*DFA, error) {
	queue, index := []S{start}, map[S]int32{start: 0}
	var states []State
	var edges []Edge
	edge := func(r Range, to S) {
		i, ok := index[to]
		if !ok {
			i = int32(len(queue))
			index[to], queue = i, append(queue, to)
		}
		if last := len(edges) - 1; last >= 0 && edges[last].To == i && edges[last].Hi+1 == r.Lo {
			edges[last].Hi = r.Hi
		} else {
			edges = append(edges, Edge{r, i})
		}
	}
	for len(states) < len(queue) {
		edges = edges[:0]
		state := State{Distance: -1}
		if visit(queue[len(states)], edge) {
			state.Distance = 0
		}
		state.Edges = slices.Clone(edges)
		states = append(states, state)
		if len(queue) > MaxStates {
			return nil, ErrStates
		}
		if err := b.Spend(12 + 3*len(edges)); err != nil {
			return nil, err
		}
	}
	return trim(states), nil
}

// spread searches breadth first against the edges that follow allows, from the states whose distance is 0. It fills
// in the distances that it reaches, which must be -1 beforehand.
func spread(states []State, distance []int32, follow func(Edge) bool) {
	type link struct{ from, next int32 }
	links, first := make([]link, 1, 4*len(states)), make([]int32, len(states))
	var queue []int32
	for from, state := range states {
		for _, e := range state.Edges {
			if follow(e) {
				links = append(links, link{int32(from), first[e.To]})
				first[e.To] = int32(len(links) - 1)
			}
		}
		if distance[from] == 0 {
			queue = append(queue, int32(from))
		}
	}
	for i := 0; i < len(queue); i++ {
		for l := first[queue[i]]; l != 0; l = links[l].next {
			if from := links[l].from; distance[from] < 0 {
				distance[from] = distance[queue[i]] + 1
				queue = append(queue, from)
			}
		}
	}
}

// trim works out each state's distance, and drops the states that can't reach acceptance.
func trim(states []State) *DFA {
	distance, renamed := make([]int32, len(states)), make([]int32, len(states))
	for i, state := range states {
		distance[i] = state.Distance
	}
	spread(states, distance, func(Edge) bool { return true })
	kept := states[:0]
	for i, state := range states {
		if distance[i] >= 0 {
			renamed[i] = int32(len(kept))
			kept = append(kept, State{slices.DeleteFunc(state.Edges, func(e Edge) bool { return distance[e.To] < 0 }), distance[i]})
		}
	}
	for _, state := range kept {
		for i, e := range state.Edges {
			state.Edges[i].To = renamed[e.To]
		}
	}
	return &DFA{kept}
}

// Absorbs reports, for each state, whether every text over the set can be read from it.
func (d *DFA) Absorbs(set Set) []bool {
	size := set.Size()
	toGap := make([]int32, len(d.States))
	for i, state := range d.States {
		covered := 0
		for _, e := range state.Edges {
			covered += set.Count(e.Lo, e.Hi)
		}
		if covered == size {
			toGap[i] = -1
		}
	}
	spread(d.States, toGap, func(e Edge) bool { return set.Count(e.Lo, e.Hi) > 0 })
	absorbs := make([]bool, len(d.States))
	for i := range absorbs {
		absorbs[i] = toGap[i] < 0
	}
	return absorbs
}

// Intersect returns the texts that both x and y accept.
func Intersect(b *Budget, x, y *DFA) (*DFA, error) {
	if x == Anything {
		return y, nil
	}
	return product(b, x, y, func(inX, inY bool) bool { return inX && inY })
}

// Union returns the texts that either x or y accepts.
func Union(b *Budget, x, y *DFA) (*DFA, error) {
	return product(b, x, y, func(inX, inY bool) bool { return inX || inY })
}

// Subtract returns the texts that x accepts and y does not.
func Subtract(b *Budget, x, y *DFA) (*DFA, error) {
	return product(b, x, y, func(inX, inY bool) bool { return inX && !inY })
}

// product runs two automata side by side. The state -1 stands for one that has rejected the text.
func product(b *Budget, x, y *DFA, accept func(inX, inY bool) bool) (*DFA, error) {
	at := func(d *DFA, i int32) State {
		if i < 0 || d.Empty() {
			return State{Distance: -1}
		}
		return d.States[i]
	}
	return Build(b, [2]int32{}, func(pair [2]int32, edge func(Range, [2]int32)) bool {
		sx, sy := at(x, pair[0]), at(y, pair[1])
		rest := [2][]Edge{sx.Edges, sy.Edges}
		for lo := rune(0); len(rest[0])+len(rest[1]) > 0; b.steps++ {
			hi, to := All[1].Hi, [2]int32{-1, -1}
			for side, edges := range rest {
				if len(edges) > 0 && edges[0].Lo <= lo {
					hi, to[side] = min(hi, edges[0].Hi), edges[0].To
				} else if len(edges) > 0 {
					hi = min(hi, edges[0].Lo-1)
				}
			}
			if accept(to[0] >= 0, to[1] >= 0) || accept(to[0] >= 0, false) {
				edge(Range{lo, hi}, to)
			}
			for side, edges := range rest {
				if len(edges) > 0 && edges[0].Hi == hi {
					rest[side] = edges[1:]
				}
			}
			lo = hi + 1
		}
		return accept(sx.Distance == 0, sy.Distance == 0)
	})
}

// Words accepts exactly the given texts.
func Words(b *Budget, words []string) (*DFA, error) {
	states := []State{{Distance: -1}}
	for _, word := range slices.Sorted(slices.Values(words)) {
		if !utf8.ValidString(word) {
			return nil, fmt.Errorf("the text %.40q is not valid UTF-8", word)
		}
		if err := b.Spend(1 + 16*len(word)); err != nil {
			return nil, err
		}
		at := int32(0)
		for _, c := range word {
			// The words are sorted, so only a state's last edge can be on this word's path.
			edges := states[at].Edges
			if len(edges) == 0 || edges[len(edges)-1].Lo != c {
				edges = append(edges, Edge{Range{c, c}, int32(len(states))})
				states[at].Edges = edges
				states = append(states, State{Distance: -1})
			}
			at = edges[len(edges)-1].To
		}
		states[at].Distance = 0
	}
	return trim(states), nil
}

// AtLeast accepts the texts of n characters or more.
func AtLeast(b *Budget, n int) (*DFA, error) {
	return Build(b, 0, func(length int, edge func(Range, int)) bool {
		for _, r := range All {
			edge(r, min(length+1, n))
		}
		return length == n
	})
}

package dfa

import (
	"cmp"
	"slices"
	"unicode"
)

// A Range holds the characters from Lo to Hi, both included.
type Range struct{ Lo, Hi rune }

// A Set is a set of characters, as sorted ranges that do not touch.
type Set []Range

// All holds every character that UTF-8 can encode, which leaves out the surrogates.
var All = Set{{0, 0xD7FF}, {0xE000, unicode.MaxRune}}

// NewSet returns the characters of All that lie in any of the ranges.
func NewSet(ranges ...Range) Set {
	sorted := slices.SortedFunc(slices.Values(ranges), func(a, b Range) int { return cmp.Compare(a.Lo, b.Lo) })
	var set Set
	for _, valid := range All {
		for _, r := range sorted {
			r = Range{max(r.Lo, valid.Lo), min(r.Hi, valid.Hi)}
			switch last := len(set) - 1; {
			case r.Lo > r.Hi:
			case last >= 0 && r.Lo <= set[last].Hi+1:
				set[last].Hi = max(set[last].Hi, r.Hi)
			default:
				set = append(set, r)
			}
		}
	}
	return set
}

// SetOf returns the set of a string's characters.
func SetOf(chars string) Set {
	var ranges []Range
	for _, c := range chars {
		ranges = append(ranges, Range{c, c})
	}
	return NewSet(ranges...)
}

// Complement returns the characters that s lacks.
func (s Set) Complement() Set {
	var gaps []Range
	next := rune(0)
	for _, r := range s {
		gaps = append(gaps, Range{next, r.Lo - 1})
		next = r.Hi + 1
	}
	return NewSet(append(gaps, Range{next, unicode.MaxRune})...)
}

// Count returns how many of the characters from lo to hi are in s.
func (s Set) Count(lo, hi rune) int {
	n := 0
	for _, r := range s {
		n += int(max(0, min(hi, r.Hi)-max(lo, r.Lo)+1))
	}
	return n
}

// Size returns how many characters s holds.
func (s Set) Size() int { return s.Count(0, unicode.MaxRune) }

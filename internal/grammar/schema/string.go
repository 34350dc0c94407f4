package schema

import (
	"cmp"

	"github.com/hotseat/hotseat/internal/grammar/dfa"
)

// pattern compiles the pattern of a keyword.
func (d *Document) pattern(text string, keyword *Value) (*dfa.DFA, error) {
	if d.patterns[text] == nil {
		language, err := dfa.Pattern(d.budget, text)
		if err != nil {
			// A proof that meets the error goes on, and must not meet it for free.
			return nil, keyword.errorf("%w", cmp.Or(d.budget.Spend(100+len(text)), err))
		}
		d.patterns[text] = language
	}
	return d.patterns[text], nil
}

// match adds a pattern or a format to the facts.
func (d *Document) match(f *facts, v *Value, negated bool) {
	l, err := language{negated: negated, from: v}, error(nil)
	if v.Key == "pattern" {
		l.inner, err = d.pattern(v.Text, v)
		l.outer = l.inner
	} else if format, known := formats[v.Text]; !known {
		return
	} else if format == nil {
		err = v.errorf("%q is not supported", v.Text)
	} else if l.inner, err = format.inner(); err == nil {
		l.outer, err = format.outer()
	}
	if err != nil {
		f.refusals = with(f.refusals, refusal{String, func() error { return err }})
	} else {
		f.languages = with(f.languages, l)
	}
}

// approximate picks the side of a language that is safe. What is written must be certainly valid, and what a proof rules
// out must be certainly invalid.
func (d *Document) approximate(l language) *dfa.DFA {
	if l.negated != d.proving {
		return l.outer
	}
	return l.inner
}

func (d *Document) strings(f facts) (Strings, error) {
	s := Strings{dfa.Anything, f.length.least, f.length.maximum()}
	var err error
	for _, l := range f.languages {
		combine := dfa.Intersect
		if l.negated {
			combine = dfa.Subtract
		}
		if s.Language, err = combine(d.budget, s.Language, d.approximate(l)); err != nil {
			return s, l.from.errorf("%w", err)
		}
	}
	var excluded []string
	for _, v := range f.excluded {
		if v.Kind == String {
			excluded = append(excluded, v.Text)
		}
	}
	if len(excluded) > 0 {
		words, err := dfa.Words(d.budget, excluded)
		if err == nil {
			s.Language, err = dfa.Subtract(d.budget, s.Language, words)
		}
		if err != nil {
			return s, f.excluded[0].errorf("%w", err)
		}
	}
	if s.Language != dfa.Anything && s.MinLength > 0 {
		if s.Language, err = s.AtLeast(d.budget); err != nil {
			return s, f.length.from.errorf("%w", err)
		}
		s.MinLength = 0
	}
	return s, nil
}

// AtLeast returns the texts of Language that are no shorter than MinLength.
func (s Strings) AtLeast(budget *dfa.Budget) (*dfa.DFA, error) {
	if s.Language.Empty() || int(s.Language.States[0].Distance) >= s.MinLength {
		return s.Language, nil
	}
	long, err := dfa.AtLeast(budget, s.MinLength)
	if err != nil {
		return nil, err
	}
	return dfa.Intersect(budget, s.Language, long)
}

// languageOf returns all the strings of some shapes as one automaton.
func (d *Document) languageOf(shapes []Shape) (*dfa.DFA, error) {
	var words []string
	for _, shape := range shapes {
		if v, ok := shape.(*Value); ok {
			words = append(words, v.Text)
		}
	}
	union, err := dfa.Words(d.budget, words)
	if err != nil {
		return nil, err
	}
	for _, shape := range shapes {
		s, ok := shape.(Strings)
		if !ok {
			continue
		}
		language, err := s.AtLeast(d.budget)
		if err == nil && s.MaxLength != Unbounded {
			var tooLong *dfa.DFA
			if tooLong, err = dfa.AtLeast(d.budget, s.MaxLength+1); err == nil {
				language, err = dfa.Subtract(d.budget, language, tooLong)
			}
		}
		if err == nil {
			union, err = dfa.Union(d.budget, union, language)
		}
		if err != nil {
			return nil, err
		}
	}
	return union, nil
}

package schema

import (
	"math"
	"slices"
	"unicode/utf8"

	"github.com/hotseat/hotseat/internal/grammar/dfa"
)

// facts is what some keywords together say about a value. Each fact applies only to the values of its own kind. Copies
// share their slices, so those grow only through with.
type facts struct {
	kinds    Kind
	values   []*Value // values lists all that the value may be, unless it is nil.
	excluded []*Value // excluded lists numbers and strings that the value may not be.
	refusals []refusal

	minimum, maximum bound
	multiples        []*Value

	length    span
	languages []language

	items  span
	tuples []tuple
	unique *Value // unique is a uniqueItems keyword that is true.

	properties span
	rules      []objectRule
	members    []member // members holds what negations say about single properties.
	required   []string
	absent     []string
	names      Schema
}

// size is the steps that copying the facts takes.
func (f facts) size() int {
	return factsSteps + len(f.values) + len(f.excluded) + len(f.multiples) +
		2*(len(f.required)+len(f.absent)+len(f.names)+len(f.tuples)+len(f.refusals)) + 4*(len(f.languages)+len(f.rules)+len(f.members))
}

func with[T any](list []T, more ...T) []T { return append(slices.Clip(list), more...) }

// unlimited is above any count that a reply can reach.
const unlimited = math.MaxInt32

// A span is a range of counts.
type span struct {
	least, most int
	from        *Value // from is the keyword that set least.
}

func (s span) holds(n int) bool { return s.least <= n && n <= s.most }

func (s span) maximum() int {
	if s.most >= unlimited {
		return Unbounded
	}
	return s.most
}

// span returns the count that limits the values of a kind.
func (f *facts) span(kind Kind) *span {
	switch kind {
	case String:
		return &f.length
	case Array:
		return &f.items
	}
	return &f.properties
}

var anything = facts{kinds: anyKind, length: span{most: unlimited}, items: span{most: unlimited}, properties: span{most: unlimited}}

// A refusal is a keyword that can't be enforced on the values of some kinds.
type refusal struct {
	kinds Kind
	err   func() error
}

func (f facts) refusal(kinds Kind) error {
	for _, r := range f.refusals {
		if r.kinds&kinds != 0 {
			return r.err()
		}
	}
	if kinds&Array != 0 && f.values == nil && f.unique != nil && f.items.most > 1 {
		return f.unique.errorf("it is not supported")
	}
	return nil
}

// A language is a format, or a pattern, for which inner and outer are the same.
type language struct {
	inner, outer *dfa.DFA
	negated      bool
	from         *Value
}

// A tuple holds the subschemas that one schema has for an array's items. Either may be nil.
type tuple struct{ prefix, rest *Value }

// item returns the schema of an array's item.
func (d *Document) item(f facts, i int) (s Schema) {
	if d.budget.Spend(len(f.tuples)*len(f.tuples)) != nil {
		return nil // The budget's next user reports the error.
	}
	for _, t := range f.tuples {
		if prefix := t.prefix.list(); i < len(prefix) {
			s = s.and(clause{node: prefix[i]})
		} else {
			s = s.and(clause{node: t.rest})
		}
	}
	return s
}

func (d *Document) arrays(f facts) Arrays {
	arrays := Arrays{Rest: d.item(f, unlimited), MinItems: f.items.least, MaxItems: f.items.maximum()}
	for _, t := range f.tuples {
		for len(arrays.Prefix) < len(t.prefix.list()) {
			arrays.Prefix = append(arrays.Prefix, d.item(f, len(arrays.Prefix)))
		}
	}
	return arrays
}

// settle drops the kinds whose facts plainly contradict each other, and reports whether any is left.
func (f *facts) settle() bool {
	for _, kind := range []Kind{String, Array, Object} {
		if s := f.span(kind); s.least > s.most {
			f.kinds &^= kind
		}
	}
	if f.minimum.Value != nil && !f.maximum.allows(f.minimum.number, -1) || f.maximum.Value != nil && !f.minimum.allows(f.maximum.number, 1) {
		f.kinds &^= number
	}
	if f.values != nil {
		var kinds Kind
		for _, v := range f.values {
			kinds |= v.Kind
		}
		f.kinds &= kinds
	}
	return f.kinds != 0
}

// allows reports whether a value satisfies the facts.
func (d *Document) allows(f facts, v *Value) (bool, error) {
	if err := d.budget.Spend(4 + len(f.excluded)*v.size + len(f.required) + len(f.refusals) + (1+len(v.Text)/4)*(1+len(f.languages))); err != nil {
		return false, err
	}
	if f.kinds&v.Kind == 0 || slices.ContainsFunc(f.excluded, v.equal) {
		return false, nil
	}
	ok := true
	switch v.Kind {
	case Integer, Fraction:
		ok = d.allowsNumber(f, v.number)
	case String:
		ok = f.length.holds(utf8.RuneCountInString(v.Text)) &&
			!slices.ContainsFunc(f.languages, func(l language) bool { return d.approximate(l).Matches(v.Text) == l.negated })
	case Array:
		ok = f.items.holds(len(v.Items))
	case Object:
		ok = f.properties.holds(len(v.Items)) && !slices.ContainsFunc(f.required, func(name string) bool { return v.get(name) == nil })
	}
	for i := 0; ok && i < len(v.Items); i++ {
		var err error
		if ok, err = d.allowsItem(f, v, i); err != nil {
			return false, err
		}
	}
	if !ok {
		return false, nil
	}
	f.unique = nil
	return true, f.refusal(v.Kind)
}

func (d *Document) allowsItem(f facts, v *Value, i int) (bool, error) {
	item := v.Items[i]
	if v.Kind == Object {
		s, err := d.member(f, item.Key)
		if err != nil {
			return false, err
		}
		return d.validate(s, item)
	}
	if f.unique != nil {
		if err := d.budget.Spend(i * item.size); err != nil || slices.ContainsFunc(v.Items[:i], item.equal) {
			return false, err
		}
	}
	return d.validate(d.item(f, i), item)
}

// validate reports whether a value satisfies a schema.
func (d *Document) validate(s Schema, v *Value) (bool, error) {
	union, err := d.expand(s)
	if err != nil {
		return false, err
	}
	for _, f := range union {
		if err := d.budget.Spend(1 + len(f.values)*v.size); err != nil {
			return false, err
		}
		if f.values == nil || slices.ContainsFunc(f.values, v.equal) {
			if ok, err := d.allows(f, v); ok || err != nil {
				return ok, err
			}
		}
	}
	return false, nil
}

// proofDepth is how many levels of required properties a proof looks through.
const proofDepth = 3

// impossible reports whether it can prove that no value satisfies any facts of a union. An error only ends the proof.
func (d *Document) impossible(union []facts, depth int) bool {
	defer func(was bool) { d.proving = was }(d.proving)
	d.proving = true
	for _, f := range union {
		if d.budget.Spend(factsSteps) != nil {
			return false
		}
		if f.values != nil {
			if slices.ContainsFunc(f.values, func(v *Value) bool { ok, err := d.allows(f, v); return ok || err != nil }) {
				return false
			}
		} else if f.kinds&^(String|Array|Object) != 0 ||
			f.kinds&String != 0 && !d.noString(f) ||
			f.kinds&Array != 0 && (f.items.least == 0 || !d.unsatisfiable(d.item(f, 0), depth)) ||
			f.kinds&Object != 0 && !d.noObject(f, depth) {
			return false
		}
	}
	return true
}

// rejectsAll reports whether it can prove that none of the values satisfies a subschema. It is the quick proof for a
// oneOf of hundreds of constants.
func (d *Document) rejectsAll(node *Value, values []*Value) bool {
	defer func(was bool) { d.proving = was }(d.proving)
	d.proving = true
	return !slices.ContainsFunc(values, func(v *Value) bool { ok, err := d.validate(Schema{{node: node}}, v); return ok || err != nil })
}

func (d *Document) unsatisfiable(s Schema, depth int) bool {
	if depth == 0 || len(s) == 0 {
		return false
	}
	union, err := d.expand(s)
	return err == nil && d.impossible(union, depth-1)
}

func (d *Document) noString(f facts) bool {
	s, err := d.strings(f)
	return err == nil && s.Language.Empty()
}

func (d *Document) noObject(f facts, depth int) bool {
	return slices.ContainsFunc(f.required, func(name string) bool {
		s, err := d.member(f, name)
		return err == nil && d.unsatisfiable(s, depth)
	})
}

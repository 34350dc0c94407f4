// Package schema reduces a JSON Schema to shapes that a grammar can be written from directly.
//
// A [Schema] is a conjunction of subschemas, some of them negated. [Document.Shapes] multiplies it out, one level
// deep, into a union of shapes, in which $ref, allOf, anyOf, oneOf, not and if are gone. The items and properties of a
// shape are Schemas again, so recursion needs no special case.
//
// A shape may leave out valid values, such as an object whose properties are in another order, but it never holds an
// invalid one. A keyword that can't be enforced is an error only if a value that it applies to could be written.
package schema

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/hotseat/hotseat/internal/grammar/dfa"
)

// Unbounded is the maximum count that sets no limit.
const Unbounded = -1

// A Schema holds the values that satisfy all of its clauses. The nil Schema holds every value.
type Schema []clause

// A clause says that a value satisfies a subschema, or that it does not.
type clause struct {
	node      *Value
	negatedBy *Value // negatedBy is the keyword that negates the subschema, or nil.
}

// and adds a clause, if there is a node. It never writes to s.
func (s Schema) and(c clause) Schema {
	if c.node == nil || c.node.Kind == True && c.negatedBy == nil || slices.Contains(s, c) {
		return s
	}
	return append(slices.Clip(s), c)
}

// Key is equal for Schemas that have the same clauses.
func (s Schema) Key() string {
	var key []byte
	for _, c := range slices.SortedFunc(slices.Values(s), func(a, b clause) int { return cmp.Compare(a.node.id, b.node.id) }) {
		id := 2 * uint64(c.node.id)
		if c.negatedBy != nil {
			id++
		}
		key = binary.AppendUvarint(key, id)
	}
	return string(key)
}

// A Document is a parsed schema. One goroutine uses it at a time.
type Document struct {
	budget *dfa.Budget
	values []*Value
	draft  int // draft is 4 or 7 for the drafts up to those, and 0 for later ones or if $schema doesn't say.

	identified map[string]*Value // identified holds the subschemas that have a URI, once a $ref needs one.
	targets    map[*Value]*Value // targets holds what each $ref refers to.
	patterns   map[string]*dfa.DFA
	numbers    map[string]*dfa.DFA
	expansions map[string][]facts
	expanding  map[string]bool
	depth      int  // depth counts the subschemas that are being applied inside each other.
	proving    bool // proving says that facts are being read to prove that nothing satisfies them.
}

// Parse reads a schema. Its keywords are checked later, as Shapes reaches them.
func Parse(budget *dfa.Budget, text []byte) (*Document, error) {
	values, err := parse(text)
	if err != nil {
		return nil, err
	}
	return &Document{
		budget: budget, values: values, draft: draftOf(values[0]),
		targets: map[*Value]*Value{}, patterns: map[string]*dfa.DFA{}, numbers: map[string]*dfa.DFA{},
		expansions: map[string][]facts{}, expanding: map[string]bool{},
	}, budget.Spend(20 * len(values))
}

// At returns the subschema at a JSON Pointer, which is empty for the root.
func (d *Document) At(pointer string) (Schema, error) {
	node := follow(d.values[0], pointer)
	if node == nil {
		return nil, fmt.Errorf("there is nothing at #%s", pointer)
	}
	return Schema{}.and(clause{node: node}), nil
}

// Follow replaces the subschemas that only refer to another, so that all the uses of a definition have one Key.
func (d *Document) Follow(s Schema) Schema {
	var followed Schema
	for _, c := range s {
		for range MaxDepth {
			ref := c.node.get("$ref")
			if ref == nil || len(d.keywordsOf(c.node)) > 1 {
				break
			}
			target, err := d.resolve(ref)
			if err != nil {
				break // Shapes reports the error.
			}
			c.node = target
		}
		followed = followed.and(c)
	}
	return followed
}

// A Shape is one alternative of a schema: a *Value, which is a constant, or else a Strings, Numbers, Arrays or Objects.
type Shape any

// Strings holds the strings of a language that have from MinLength to MaxLength characters. MinLength is 0 unless the
// language is dfa.Anything.
type Strings struct {
	Language             *dfa.DFA
	MinLength, MaxLength int
}

// Numbers holds the numbers whose texts a language accepts in up to MaxLength characters.
type Numbers struct {
	Language  *dfa.DFA
	MaxLength int
}

// Arrays holds arrays whose first items satisfy Prefix, as far as they go, and whose others satisfy Rest.
type Arrays struct {
	Prefix             []Schema
	Rest               Schema
	MinItems, MaxItems int
}

// Objects holds objects that have some of Properties, in order, and then any number of Others.
type Objects struct {
	Properties []Property
	// Others may repeat a key, but never one of Properties. So all of them together count only once towards
	// MinProperties.
	Others                       []Others
	MinProperties, MaxProperties int
}

// A Property is a member that the schema names.
type Property struct {
	Name     string
	Schema   Schema
	Required bool
}

// Others is the members whose keys are in a language.
type Others struct {
	Keys   *dfa.DFA
	Schema Schema
}

var constants = []*Value{{Kind: Null, Text: "null"}, {Kind: True, Text: "true"}, {Kind: False, Text: "false"}}

// Shapes returns the alternatives of a schema. With closed, an object that lists properties has no additional ones
// unless it says so.
func (d *Document) Shapes(s Schema, closed bool) ([]Shape, error) {
	union, err := d.expand(s)
	if err != nil {
		return nil, err
	}
	var shapes []Shape
	for _, f := range union {
		if err := d.budget.Spend(f.size()); err != nil {
			return nil, err
		}
		if f.values != nil {
			for _, v := range f.values {
				if ok, err := d.allows(f, v); err != nil {
					return nil, err
				} else if ok {
					shapes = append(shapes, v)
				}
			}
			continue
		}
		if err := f.refusal(f.kinds); err != nil {
			return nil, err
		}
		for _, v := range constants {
			if f.kinds&v.Kind != 0 {
				shapes = append(shapes, v)
			}
		}
		for _, kind := range []Kind{number, String, Array, Object} {
			if f.kinds&kind == 0 {
				continue
			}
			shape, err := d.shape(f, kind, closed)
			if err != nil {
				return nil, err
			}
			shapes = append(shapes, shape)
		}
	}
	return shapes, d.budget.Spend(0)
}

func (d *Document) shape(f facts, kind Kind, closed bool) (Shape, error) {
	switch kind {
	case String:
		return d.strings(f)
	case Array:
		return d.arrays(f), nil
	case Object:
		return d.objects(f, closed)
	}
	return d.numbersOf(f)
}

package schema

import (
	"slices"
	"strings"
)

const subschema = Object | boolean

var kindNames = map[Kind]string{
	String: "a string", Integer: "an integer", number: "a number", number | boolean: "a number or a boolean",
	boolean: "a boolean", Array: "an array", Object: "an object", subschema: "a schema",
	String | Array: "a string or an array", subschema | Array: "a schema or an array",
}

// keywords lists the keywords that constrain a value. Any other is an annotation.
var keywords = map[string]struct {
	takes Kind // takes is what the keyword's own value may be.
	about Kind // about is the values that it can fail.
	// late keywords negate subschemas. They come after the others, whose facts often make that unnecessary.
	late bool
}{
	"type": {takes: String | Array, about: anyKind}, "enum": {takes: Array, about: anyKind}, "const": {takes: anyKind, about: anyKind},
	"$ref": {takes: String, about: anyKind}, "allOf": {takes: Array, about: anyKind}, "anyOf": {takes: Array, about: anyKind},
	"oneOf": {Array, anyKind, true}, "not": {subschema, anyKind, true}, "if": {subschema, anyKind, true},

	"minimum": {takes: number, about: number}, "exclusiveMinimum": {takes: number | boolean, about: number},
	"maximum": {takes: number, about: number}, "exclusiveMaximum": {takes: number | boolean, about: number},
	"multipleOf": {takes: number, about: number},

	"minLength": {takes: Integer, about: String}, "maxLength": {takes: Integer, about: String},
	"pattern": {takes: String, about: String}, "format": {takes: String, about: String},

	"minItems": {takes: Integer, about: Array}, "maxItems": {takes: Integer, about: Array},
	"items": {takes: subschema | Array, about: Array}, "prefixItems": {takes: Array, about: Array},
	"uniqueItems": {takes: boolean, about: Array},

	"minProperties": {takes: Integer, about: Object}, "maxProperties": {takes: Integer, about: Object},
	"properties": {takes: Object, about: Object}, "patternProperties": {takes: Object, about: Object},
	"additionalProperties": {takes: subschema, about: Object}, "propertyNames": {takes: subschema, about: Object},
	"required": {takes: Array, about: Object}, "dependencies": {Object, Object, true},
	"dependentRequired": {Object, Object, true}, "dependentSchemas": {Object, Object, true},

	// These are always refused. The last three are from draft 3.
	"contains": {takes: anyKind, about: Array}, "unevaluatedItems": {takes: anyKind, about: Array},
	"unevaluatedProperties": {takes: anyKind, about: Object},
	"$dynamicRef":           {takes: anyKind, about: anyKind}, "$recursiveRef": {takes: anyKind, about: anyKind},
	"extends": {takes: anyKind, about: anyKind}, "disallow": {takes: anyKind, about: anyKind}, "divisibleBy": {takes: anyKind, about: number},
}

var typeNames = map[string]Kind{
	"null": Null, "boolean": boolean, "integer": Integer, "number": number, "string": String, "array": Array, "object": Object,
}

// keywordsOf returns a subschema's keywords, in the order to apply them.
func (d *Document) keywordsOf(node *Value) []*Value {
	if ref := node.get("$ref"); ref != nil && d.draft != 0 {
		return []*Value{ref} // Up to draft 7, a $ref hides the keywords beside it.
	}
	_ = d.budget.Spend(len(node.Items)) // The budget's next user reports the error.
	var early, late []*Value
	for _, v := range node.Items {
		switch k, ok := keywords[v.Key]; {
		case !ok, v.Key == "if" && node.get("then") == nil && node.get("else") == nil:
		case v.Key == "type":
			early = slices.Insert(early, 0, v)
		case k.late:
			late = append(late, v)
		default:
			early = append(early, v)
		}
	}
	return append(early, late...)
}

// satisfy narrows facts to the values that satisfy a keyword.
func (d *Document) satisfy(f facts, v *Value) ([]facts, error) {
	if err := d.budget.Spend(len(v.Items)); err != nil {
		return nil, err
	}
	about := keywords[v.Key].about
	if f.kinds&about == 0 {
		return []facts{f}, nil
	}
	var err error
	switch v.Key {
	case "$ref":
		target, err := d.resolve(v)
		if err != nil {
			return nil, err
		}
		return d.all(f, clause{node: target})
	case "allOf":
		return d.all(f, clauses(v.Items, nil)...)
	case "anyOf":
		return gather(v.Items, func(branch *Value) ([]facts, error) { return d.all(f, clause{node: branch}) })
	case "oneOf":
		return d.oneOf(f, v)
	case "not":
		return d.exclude([]facts{f}, v, v)
	case "if":
		return d.conditional(f, v, nil)
	case "dependencies", "dependentRequired", "dependentSchemas":
		return d.dependencies(f, v)
	case "type":
		var kinds Kind
		kinds, err = typeOf(v)
		f.kinds &= kinds
	case "enum", "const":
		values := listed(v)
		if err = d.budget.Spend(v.size * len(f.values)); f.values != nil && err == nil {
			values = slices.DeleteFunc(slices.Clone(values), func(v *Value) bool { return !slices.ContainsFunc(f.values, v.equal) })
		}
		if f.values = values; len(values) == 0 {
			return nil, err
		}
	case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum":
		f.limit(v, false)
	case "multipleOf":
		if f.multiples = with(f.multiples, v); v.number.Sign() <= 0 {
			err = v.errorf("it must be above 0")
		}
	case "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties":
		err = f.span(about).limit(v, false)
	case "pattern", "format":
		d.match(&f, v, false)
	case "items", "prefixItems":
		f.tuples = with(f.tuples, d.tupleOf(v))
	case "uniqueItems":
		if v.Kind == True {
			f.unique = v
		}
	case "properties", "patternProperties", "additionalProperties":
		if rule := ruleOf(v.parent); !slices.Contains(f.rules, rule) {
			f.rules = with(f.rules, rule)
		}
	case "required":
		if f.required = with(f.required, texts(v.Items)...); slices.ContainsFunc(v.Items, func(name *Value) bool { return name.Kind != String }) {
			err = v.errorf("it must be an array of strings")
		}
	case "propertyNames":
		f.names = f.names.and(clause{node: v})
	default:
		if v.Kind != True || v.Key == "contains" {
			f.refusals = with(f.refusals, refusal{about, func() error { return v.errorf("it is not supported") }})
		}
	}
	return []facts{f}, err
}

// violate narrows facts to the values that fail a keyword, for the sake of the keyword by.
func (d *Document) violate(f facts, v, by *Value) ([]facts, error) {
	if err := d.budget.Spend(len(v.Items)); err != nil {
		return nil, err
	}
	about := keywords[v.Key].about
	if f.kinds &= about; f.kinds == 0 {
		return nil, nil
	}
	var err error
	switch v.Key {
	case "$ref":
		target, err := d.resolve(v)
		if err != nil {
			return nil, err
		}
		return d.all(f, clause{target, by})
	case "allOf":
		return gather(v.Items, func(part *Value) ([]facts, error) { return d.all(f, clause{part, by}) })
	case "anyOf":
		return d.all(f, clauses(v.Items, by)...)
	case "oneOf":
		return d.notOneOf(f, v, by)
	case "not":
		return d.all(f, clause{node: v})
	case "if":
		return d.conditional(f, v, by)
	case "type":
		var kinds Kind
		kinds, err = typeOf(v)
		f.kinds &^= kinds
	case "enum", "const":
		var containers Kind
		for _, value := range listed(v) {
			f.kinds &^= value.Kind & (Null | boolean)
			containers |= value.Kind & (Array | Object)
		}
		if f.excluded = with(f.excluded, listed(v)...); f.values == nil {
			f.refuseNegation(containers, v, by)
		}
		err = d.budget.Spend(f.size())
	case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum":
		if v.Kind&boolean != 0 {
			return nil, nil
		}
		f.limit(v, true)
	case "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties":
		err = f.span(about).limit(v, true)
	case "pattern", "format":
		if _, known := formats[v.Text]; !known && v.Key == "format" {
			return nil, nil
		}
		d.match(&f, v, true)
	case "required":
		return gather(v.Items, func(name *Value) ([]facts, error) {
			f := f
			f.absent = with(f.absent, name.Text)
			return []facts{f}, d.budget.Spend(f.size())
		})
	case "properties":
		return gather(v.Items, func(property *Value) ([]facts, error) { return d.violateMember(f, property.Key, property, by) })
	case "additionalProperties":
		return d.violateAdditional(f, v, by)
	case "uniqueItems", "items":
		if v.Kind == False && v.Key == "uniqueItems" || v.Kind == True && v.Key == "items" {
			return nil, nil
		}
		f.items.least = max(f.items.least, 1)
		fallthrough
	default:
		f.refuseNegation(about, v, by)
	}
	return []facts{f}, err
}

func (f *facts) refuseNegation(kinds Kind, v, by *Value) {
	f.refusals = with(f.refusals, refusal{kinds, func() error {
		return by.errorf("it needs a value that fails %q at %.300s, which is not supported", v.Key, v.path())
	}})
}

// notOneOf narrows facts to the values that satisfy no branch, or two.
func (d *Document) notOneOf(f facts, v, by *Value) ([]facts, error) {
	none, err := d.all(f, clauses(v.Items, by)...)
	if err != nil {
		return nil, err
	}
	two, err := gather(v.Items, func(first *Value) ([]facts, error) {
		return gather(v.Items[:slices.Index(v.Items, first)], func(second *Value) ([]facts, error) {
			return d.all(f, clause{node: first}, clause{node: second})
		})
	})
	return append(none, two...), err
}

func clauses(nodes []*Value, negatedBy *Value) []clause {
	list := make([]clause, len(nodes))
	for i, node := range nodes {
		list[i] = clause{node, negatedBy}
	}
	return list
}

// listed returns the values of an enum or a const.
func listed(v *Value) []*Value {
	if v.Key == "const" {
		return []*Value{v}
	}
	return v.Items
}

func typeOf(v *Value) (kinds Kind, err error) {
	names := v.Items
	if v.Kind == String {
		names = []*Value{v}
	}
	for _, name := range names {
		if name.Kind != String || typeNames[name.Text] == 0 {
			return 0, v.errorf("%.60q is not a type of JSON", name.Text)
		}
		kinds |= typeNames[name.Text]
	}
	return kinds, nil
}

// tupleOf reads both spellings of a tuple: prefixItems and items, or before 2020, items and additionalItems.
func (d *Document) tupleOf(v *Value) tuple {
	switch {
	case v.Key == "prefixItems":
		return tuple{prefix: v}
	case v.Kind == Array:
		return tuple{v, v.parent.get("additionalItems")}
	case d.draft != 0:
		return tuple{rest: v}
	}
	return tuple{v.parent.get("prefixItems"), v}
}

// limit narrows a span by a keyword such as minItems, or by its negation.
func (s *span) limit(v *Value, negated bool) error {
	if v.number.Sign() < 0 {
		return v.errorf("it must not be negative")
	}
	n := unlimited
	if count := v.number.Num(); count.BitLen() <= 30 {
		n = int(count.Int64())
	}
	switch lower := strings.HasPrefix(v.Key, "min"); {
	case lower && negated:
		s.most = min(s.most, n-1)
	case !lower && !negated:
		s.most = min(s.most, n)
	case n == unlimited:
		s.most = -1 // No reply is that long.
	case negated && n+1 > s.least:
		s.least, s.from = n+1, v
	case n > s.least:
		s.least, s.from = n, v
	}
	return nil
}

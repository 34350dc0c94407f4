package schema

import (
	"cmp"
	"slices"

	"github.com/hotseat/hotseat/internal/grammar/dfa"
)

// maxKeyClasses is the most classes that an object's patternProperties may cut its keys into.
const maxKeyClasses = 256

// An objectRule holds the three keywords by which one schema describes an object's members. Any may be nil.
type objectRule struct{ properties, patterns, additional *Value }

func ruleOf(node *Value) objectRule {
	return objectRule{node.get("properties"), node.get("patternProperties"), node.get("additionalProperties")}
}

// A member is a clause about one property.
type member struct {
	name string
	clause
}

// never is the schema false.
var never = Schema{{node: &Value{Kind: False, id: MaxBytes}}}

// describe adds to s what a rule says about one member. declared is its entry in properties, if it has one, and matches
// says which patterns its key matches.
func (r objectRule) describe(s Schema, declared *Value, matches func(pattern *Value) bool) Schema {
	s = s.and(clause{node: declared})
	covered := declared != nil
	for _, pattern := range r.patterns.list() {
		if matches(pattern) {
			s, covered = s.and(clause{node: pattern}), true
		}
	}
	if !covered {
		s = s.and(clause{node: r.additional})
	}
	return s
}

// matcher returns the function that describe takes for a name. It puts its first error in err.
func (d *Document) matcher(name string, err *error) func(*Value) bool {
	return func(pattern *Value) bool {
		language, bad := d.pattern(pattern.Key, pattern.parent)
		*err = cmp.Or(*err, bad, d.budget.Spend(4+len(name)/4+len(pattern.parent.Items)))
		return *err == nil && language.Matches(name)
	}
}

// member returns the schema of the property with a name.
func (d *Document) member(f facts, name string) (s Schema, err error) {
	clauses := len(f.rules) + len(f.members)
	if err := d.budget.Spend(4 + clauses*clauses + len(f.absent)); err != nil || slices.Contains(f.absent, name) {
		return never, err
	}
	if f.names != nil {
		if ok, err := d.validate(f.names, &Value{Kind: String, Text: name}); !ok || err != nil {
			return never, err
		}
	}
	for _, r := range f.rules {
		s = r.describe(s, r.properties.get(name), d.matcher(name, &err))
	}
	for _, m := range f.members {
		if m.name == name {
			s = s.and(m.clause)
		}
	}
	return s, err
}

// named lists the properties that the facts name, in the order that they are written in.
func (d *Document) named(f facts) []string {
	var names []string
	seen := map[string]bool{}
	add := func(name string) {
		if !seen[name] {
			seen[name], names = true, append(names, name)
		}
	}
	for _, r := range f.rules {
		if d.budget.Spend(4*len(r.properties.list())) != nil {
			break // The budget's next user reports the error.
		}
		for _, property := range r.properties.list() {
			add(property.Key)
		}
	}
	for _, name := range slices.Concat(f.required, f.absent) {
		add(name)
	}
	return names
}

// violateMember narrows facts to the objects that have a property which fails a subschema.
func (d *Document) violateMember(f facts, name string, node, by *Value) ([]facts, error) {
	f.required, f.members = with(f.required, name), with(f.members, member{name, clause{node, by}})
	return []facts{f}, d.budget.Spend(f.size())
}

// violateAdditional narrows facts to the objects that fail additionalProperties. That takes a property to fail it, so
// it can be done only if the facts name all the properties that there can be.
func (d *Document) violateAdditional(f facts, v, by *Value) (union []facts, err error) {
	if v.Kind == True {
		return nil, nil
	}
	if !slices.ContainsFunc(f.rules, func(r objectRule) bool {
		return r.additional != nil && r.additional.Kind == False && len(r.patterns.list()) == 0
	}) {
		f.refuseNegation(Object, v, by)
		return []facts{f}, nil
	}
	rule := ruleOf(v.parent)
	for _, name := range d.named(f) {
		if rule.properties.get(name) == nil && !slices.ContainsFunc(rule.patterns.list(), d.matcher(name, &err)) {
			some, spent := d.violateMember(f, name, v, by)
			union, err = append(union, some...), cmp.Or(err, spent)
		}
		if err = cmp.Or(err, d.budget.Spend(4)); err != nil {
			return nil, err
		}
	}
	return union, nil
}

func (d *Document) objects(f facts, closed bool) (Objects, error) {
	objects := Objects{MinProperties: f.properties.least, MaxProperties: f.properties.maximum()}
	required := map[string]bool{}
	for _, name := range f.required {
		required[name] = true
	}
	names, possible := d.named(f), 0
	for _, name := range names {
		s, err := d.member(f, name)
		if err != nil {
			return objects, err
		}
		objects.Properties = append(objects.Properties, Property{name, s, required[name]})
		if objects.MinProperties > 1 && !d.unsatisfiable(s, 1) {
			possible++
		}
	}
	closed = closed && !slices.ContainsFunc(f.rules, func(r objectRule) bool { return r.additional != nil })
	var err error
	if objects.Others, err = d.others(f, names, closed && len(f.rules) > 0); err != nil {
		return objects, err
	}
	if len(objects.Others) > 0 && objects.MinProperties > possible+1 {
		return objects, f.properties.from.errorf("it needs several keys that the schema does not name, and those can't be kept distinct")
	}
	return objects, nil
}

// others cuts the keys that are not named into classes, by the patterns that they match.
func (d *Document) others(f facts, named []string, closed bool) ([]Others, error) {
	type class struct {
		keys    *dfa.DFA
		matched []*Value
	}
	classes := []class{{keys: dfa.Anything}}
	var lastPatterns *Value
	patterns := 0
	for _, r := range f.rules {
		for _, pattern := range r.patterns.list() {
			language, err := d.pattern(pattern.Key, r.patterns)
			if err != nil {
				return nil, err
			}
			lastPatterns, patterns = r.patterns, patterns+1
			var pieces []class
			for _, c := range classes {
				inside, errInside := dfa.Intersect(d.budget, c.keys, language)
				outside, errOutside := dfa.Subtract(d.budget, c.keys, language)
				if err := cmp.Or(errInside, errOutside); err != nil {
					return nil, r.patterns.errorf("%w", err)
				}
				pieces = append(pieces, class{inside, with(c.matched, pattern)}, class{outside, c.matched})
			}
			if classes = slices.DeleteFunc(pieces, func(c class) bool { return c.keys.Empty() }); len(classes) > maxKeyClasses {
				return nil, r.patterns.errorf("the patterns overlap in more than the limit of %d ways", maxKeyClasses)
			}
		}
	}
	var others []Others
	var free *dfa.DFA
	for _, c := range classes {
		if err := d.budget.Spend((len(f.rules) + patterns) * (len(f.rules) + len(c.matched))); err != nil {
			return nil, err
		}
		var s Schema
		for _, r := range f.rules {
			s = r.describe(s, nil, func(pattern *Value) bool { return slices.Contains(c.matched, pattern) })
		}
		if closed && len(c.matched) == 0 || slices.ContainsFunc(s, func(c clause) bool { return c.node.Kind == False }) {
			continue
		}
		var err error
		if free == nil {
			if free, err = d.freeKeys(f, named); err != nil {
				return nil, err
			}
		}
		keys, err := dfa.Intersect(d.budget, c.keys, free)
		if err != nil {
			return nil, lastPatterns.errorf("%w", err)
		}
		others = append(others, Others{keys, s})
	}
	return others, nil
}

// freeKeys returns the keys that propertyNames allows and that are not named.
func (d *Document) freeKeys(f facts, named []string) (*dfa.DFA, error) {
	keys := dfa.Anything
	if f.names != nil {
		shapes, err := d.Shapes(f.names.and(clause{node: onlyStrings}), false)
		if err != nil {
			return nil, err
		}
		if keys, err = d.languageOf(shapes); err != nil {
			return nil, f.names[0].node.errorf("%w", err)
		}
	}
	if len(named) == 0 {
		return keys, nil
	}
	taken, err := dfa.Words(d.budget, named)
	if err != nil {
		return nil, err
	}
	return dfa.Subtract(d.budget, keys, taken)
}

// onlyStrings is the schema {"type": "string"}.
var onlyStrings = func() *Value {
	values, _ := parse([]byte(`{"type": "string"}`))
	values[0].id = MaxBytes + 1
	return values[0]
}()

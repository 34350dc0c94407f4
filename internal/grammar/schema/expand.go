package schema

import (
	"errors"
	"fmt"
	"slices"
)

const (
	// maxAlternatives is the most that the branches of one value may multiply out to.
	maxAlternatives = 1024
	factsSteps      = 16 // factsSteps is what a copy of some facts takes from the budget, without their lists.
)

var errCycle = errors.New("a subschema is defined by itself")

// expand multiplies a schema out into a union of facts.
func (d *Document) expand(s Schema) ([]facts, error) {
	if err := d.budget.Spend(4 + len(s)*len(s)); err != nil {
		return nil, err
	}
	s = d.Follow(s)
	key := s.Key()
	if union, ok := d.expansions[key]; ok {
		return union, nil
	}
	if d.expanding[key] {
		return nil, errCycle // Only a proof comes back to the schema that it serves, and it then gives up.
	}
	d.expanding[key] = true
	defer delete(d.expanding, key)
	union := []facts{anything}
	for _, c := range s {
		var err error
		if union, err = d.apply(union, c); err != nil {
			return nil, err
		}
	}
	d.expansions[key] = union
	return union, nil
}

// each replaces every facts of a union by the alternatives that split gives for it.
func (d *Document) each(union []facts, at *Value, split func(facts) ([]facts, error)) ([]facts, error) {
	var result []facts
	for _, f := range union {
		alternatives, err := split(f)
		if err != nil {
			return nil, err
		}
		if err := d.budget.Spend(factsSteps); err != nil {
			return nil, err
		}
		for _, f := range alternatives {
			if err := d.budget.Spend(f.size()); err != nil {
				return nil, err
			}
			if f.settle() {
				result = append(result, f)
			}
		}
		if len(result) > maxAlternatives {
			return nil, at.errorf("the branches multiply out to more than the limit of %d alternatives", maxAlternatives)
		}
	}
	return result, nil
}

// apply narrows a union by a clause.
func (d *Document) apply(union []facts, c clause) ([]facts, error) {
	switch {
	case len(union) == 0 || c.node == nil:
		return union, nil
	case c.node.Kind&boolean != 0:
		if (c.node.Kind == True) == (c.negatedBy == nil) {
			return union, nil
		}
		return nil, nil
	case c.node.Kind != Object:
		return nil, fmt.Errorf("the schema at %.300s must be an object or a boolean", c.node.path())
	case d.depth == MaxDepth:
		return nil, fmt.Errorf("the schema at %.300s is defined by itself, or by a chain of more than the limit of %d others", c.node.path(), MaxDepth)
	}
	d.depth++
	defer func() { d.depth-- }()
	if err := d.budget.Spend(4 + len(c.node.Items)); err != nil {
		return nil, err
	}
	list := d.keywordsOf(c.node)
	for _, v := range list {
		if want := keywords[v.Key].takes; v.Kind&want == 0 {
			return nil, v.errorf("it must be %s", kindNames[want])
		}
	}
	if c.negatedBy != nil {
		// A value fails a schema by failing any one of its keywords.
		return d.each(union, c.negatedBy, func(f facts) ([]facts, error) {
			return gather(list, func(v *Value) ([]facts, error) { return d.violate(f, v, c.negatedBy) })
		})
	}
	for _, v := range list {
		var err error
		if union, err = d.each(union, v, func(f facts) ([]facts, error) { return d.satisfy(f, v) }); err != nil {
			return nil, err
		}
	}
	return union, nil
}

// gather joins the unions that some values give.
func gather(values []*Value, union func(*Value) ([]facts, error)) ([]facts, error) {
	var all []facts
	for _, v := range values {
		some, err := union(v)
		if err != nil {
			return nil, err
		}
		if all = append(all, some...); len(all) > 16*maxAlternatives {
			return nil, v.errorf("the branches multiply out to more than the limit of %d alternatives", maxAlternatives)
		}
	}
	return all, nil
}

// all narrows facts by several clauses.
func (d *Document) all(f facts, clauses ...clause) (union []facts, err error) {
	if err := d.budget.Spend(factsSteps + len(clauses)); err != nil {
		return nil, err
	}
	union = []facts{f}
	for _, c := range clauses {
		if union, err = d.apply(union, c); err != nil {
			return nil, err
		}
	}
	return union, nil
}

// exclude removes from a union the values that satisfy a subschema. It negates the subschema only for the alternatives
// that it can't prove disjoint from it.
func (d *Document) exclude(union []facts, node, keyword *Value) ([]facts, error) {
	return d.each(union, keyword, func(f facts) ([]facts, error) {
		if f.values != nil && d.rejectsAll(node, f.values) {
			return []facts{f}, nil
		}
		both, err := d.all(f, clause{node: node})
		if err != nil {
			return nil, err
		}
		if d.impossible(both, proofDepth) {
			return []facts{f}, nil
		}
		// The kinds that can't satisfy the subschema need no negation.
		var overlap Kind
		for _, b := range both {
			overlap |= b.kinds
		}
		apart := f
		apart.kinds, f.kinds = f.kinds&^overlap, f.kinds&overlap
		failing, err := d.all(f, clause{node, keyword})
		return append(slices.DeleteFunc(failing, func(f facts) bool { return d.impossible([]facts{f}, proofDepth) }), apart), err
	})
}

// oneOf narrows facts to the values that satisfy exactly one branch.
func (d *Document) oneOf(f facts, keyword *Value) ([]facts, error) {
	return gather(keyword.Items, func(branch *Value) ([]facts, error) {
		union, err := d.all(f, clause{node: branch})
		for _, other := range keyword.Items {
			if err != nil || len(union) == 0 {
				break
			}
			if other != branch {
				union, err = d.exclude(union, other, keyword)
			}
		}
		return union, err
	})
}

// conditional narrows facts by an if. negatedBy, if it is not nil, asks for the values that fail it.
func (d *Document) conditional(f facts, condition, negatedBy *Value) ([]facts, error) {
	var union []facts
	for _, name := range []string{"then", "else"} {
		consequence := condition.parent.get(name)
		if consequence == nil && negatedBy != nil {
			continue
		}
		some, err := []facts{f}, error(nil)
		if name == "else" {
			some, err = d.exclude(some, condition, condition)
		} else {
			some, err = d.apply(some, clause{node: condition})
		}
		if err == nil {
			some, err = d.apply(some, clause{consequence, negatedBy})
		}
		if err != nil {
			return nil, err
		}
		union = append(union, some...)
	}
	return union, nil
}

// dependencies narrows facts by what the presence of each property demands.
func (d *Document) dependencies(f facts, keyword *Value) (union []facts, err error) {
	union = []facts{f}
	for _, dependency := range keyword.Items {
		union, err = d.each(union, keyword, func(f facts) ([]facts, error) {
			if err := d.budget.Spend(2 * len(dependency.Items)); err != nil {
				return nil, err
			}
			without := f
			without.absent = with(f.absent, dependency.Key)
			f.kinds, f.required = f.kinds&Object, with(f.required, dependency.Key)
			present, err := []facts{f}, error(nil)
			if dependency.Kind == Array {
				present[0].required = with(f.required, texts(dependency.Items)...)
			} else {
				present, err = d.apply(present, clause{node: dependency})
			}
			return slices.DeleteFunc(append(present, without), func(f facts) bool { return d.impossible([]facts{f}, 1) }), err
		})
		if err != nil {
			return nil, err
		}
	}
	return union, nil
}

func texts(values []*Value) []string {
	list := make([]string, len(values))
	for i, v := range values {
		list[i] = v.Text
	}
	return list
}

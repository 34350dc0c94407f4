package jinja

import (
	"iter"
	"slices"
	"strings"
	"unicode/utf8"
)

// A Dict keeps its keys in the order of their insertion. The zero value is empty.
type Dict struct {
	keys   []any
	values map[any]any
}

// Get gives the value for key, if there is one.
func (d *Dict) Get(key any) (any, bool) {
	if !hashable(key) {
		return nil, false
	}
	v, ok := d.values[key]
	return v, ok
}

// Set adds or replaces the value for key, which is a string, number, bool or nil.
func (d *Dict) Set(key, value any) {
	if !hashable(key) {
		fail("%s can't be a key", describe(key))
	}
	if d.values == nil {
		d.values = map[any]any{}
	}
	if _, ok := d.values[key]; !ok {
		d.keys = append(d.keys, key)
	}
	d.values[key] = value
}

// All yields the keys and their values, in order.
func (d *Dict) All() iter.Seq2[any, any] {
	return func(yield func(key, value any) bool) {
		for _, key := range d.keys {
			if !yield(key, d.values[key]) {
				return
			}
		}
	}
}

func hashable(v any) bool {
	switch v.(type) {
	case nil, bool, int, float64, string:
		return true
	}
	return false
}

// dictOf takes keys and values in turn.
func dictOf(pairs []any) *Dict {
	d := &Dict{}
	for pair := range slices.Chunk(pairs, 2) {
		d.Set(pair[0], pair[1])
	}
	return d
}

func (d *Dict) items() []any {
	return mapped(d.keys, func(key any) any { return []any{key, d.values[key]} })
}

type (
	// undefined is false, empty and prints as nothing. Any other use fails.
	undefined struct{ name string }
	// A namespace is the one thing that a template can change.
	namespace struct{ fields *Dict }
	function  func(arguments) any
	// loop is the variable of that name, at items[index].
	loop struct {
		items []any
		index int
	}
)

// describe names v's type, for a failure.
func describe(v any) string {
	switch v := v.(type) {
	case nil:
		return "none"
	case undefined:
		return "the undefined " + v.name
	case bool:
		return "a boolean"
	case int:
		return "an integer"
	case float64:
		return "a float"
	case string:
		return "a string"
	case []any:
		return "a list"
	case *Dict:
		return "a mapping"
	case namespace:
		return "a namespace"
	case function:
		return "a function"
	case *loop:
		return "the loop"
	}
	return "no argument"
}

// as gives v, which must be a T.
func as[T any](v any) T {
	t, ok := v.(T)
	if !ok {
		fail("expected %s, not %s", describe(t), describe(v))
	}
	return t
}

// optional is as for an argument that may be left out, or none.
func optional[T any](v any, otherwise T) T {
	if v == nil || v == (absent{}) {
		return otherwise
	}
	return as[T](v)
}

func is[T any](v any) bool {
	_, ok := v.(T)
	return ok
}

// arguments are what a function, filter or test is called with, and the budget that it works from.
type arguments struct {
	positional []any
	named      *Dict
	*budget
}

// absent stands for an argument that wasn't passed. Templates never see it.
type absent struct{}

// bind gives a value, or absent, for each of a function's parameters.
func (a arguments) bind(parameters ...string) []any {
	if len(a.positional) > len(parameters) {
		fail("expected at most %d arguments, not %d", len(parameters), len(a.positional))
	}
	values := slices.Repeat([]any{absent{}}, len(parameters))
	copy(values, a.positional)
	for _, name := range a.named.keys {
		i := slices.Index(parameters, name.(string))
		if i < len(a.positional) {
			fail("unexpected argument %s", name)
		}
		values[i] = a.named.values[name]
	}
	return values
}

func truthy(v any) bool {
	switch v := v.(type) {
	case nil, undefined, absent:
		return false
	case string:
		return v != ""
	case []any, *Dict:
		return length(v) > 0
	}
	n, isNumber := number(v)
	return !isNumber || n != 0
}

func length(v any) int {
	if s, ok := v.(string); ok {
		return utf8.RuneCountInString(s)
	}
	return len(iterate(v))
}

// iterate gives what a for loop would visit. The caller must not change it.
func iterate(v any) []any {
	switch v := v.(type) {
	case undefined:
		return nil
	case string:
		checkItems(length(v))
		return list(strings.Split(v, ""))
	case *Dict:
		return v.keys
	}
	return as[[]any](v)
}

func mapped[T any](items []T, f func(T) any) []any {
	result := make([]any, len(items))
	for i, item := range items {
		result[i] = f(item)
	}
	return result
}

func list(texts []string) []any { return mapped(texts, func(s string) any { return s }) }

func keep(items []any, wanted func(any) bool) []any {
	return slices.DeleteFunc(slices.Clone(items), func(v any) bool { return !wanted(v) })
}

// attribute is v.name. Unlike v[name], it prefers a mapping's method to its key.
func attribute(v any, name string) any {
	if m, ok := member(v, name); ok {
		return m
	}
	return item(v, name)
}

// item is v[key].
func item(v, key any) any {
	switch v := v.(type) {
	case undefined:
		fail("%s is undefined", v.name)
	case *Dict:
		if found, ok := v.Get(key); ok {
			return found
		}
	case string, []any:
		if i, ok := key.(int); ok {
			if n := length(v); -n <= i && i < n {
				if s, ok := v.(string); ok {
					return string([]rune(s)[(i+n)%n])
				}
				return v.([]any)[(i+n)%n]
			}
		}
	}
	if name, ok := key.(string); ok {
		if m, ok := member(v, name); ok {
			return m
		}
		return undefined{name}
	}
	return undefined{"item"}
}

// slice is v[start:stop:step].
func slice(v, start, stop, step any) any {
	if s, ok := v.(string); ok {
		return string(sliceOf([]rune(s), start, stop, step))
	}
	return sliceOf(as[[]any](v), start, stop, step)
}

func sliceOf[T any](items []T, start, stop, stride any) (result []T) {
	n := len(items)
	step := min(max(optional(stride, 1), -n-1), n+1)
	if step == 0 {
		fail("a slice's step can't be zero")
	}
	from, to := 0, n
	if step < 0 {
		from, to = n-1, -1
	}
	bound := func(v any, otherwise int) int {
		i := optional(v, otherwise)
		if i < 0 && v != nil {
			i += n
		}
		return min(max(i, min(from, to)), max(from, to))
	}
	for i, end := bound(start, from), bound(stop, to); (end-i)*step > 0; i += step {
		result = append(result, items[i])
	}
	return result
}

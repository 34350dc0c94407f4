package jinja

import (
	"math"
	"slices"
	"strconv"
	"strings"
)

// applyFilter is v|name(a). A filter costs a pass over what it takes and what it gives,
// but for those that only count or pick from a list, which templates call in every turn of a loop.
func applyFilter(name string, v any, a arguments) any {
	result := filterValue(name, v, a)
	if is[string](v) || !slices.Contains([]string{"length", "count", "first", "last", "list", "default", "d"}, name) {
		a.scan(v, result)
	}
	return result
}

// filterValue has the filters of single values, and leaves those of sequences to filterItems.
func filterValue(name string, v any, a arguments) any {
	switch name {
	case "tojson":
		return toJSON(v, a)
	case "default", "d":
		args := a.bind("default_value", "boolean")
		if !is[undefined](v) && (truthy(v) || !truthy(args[1])) {
			return v
		}
		if is[absent](args[0]) {
			return ""
		}
		return args[0]
	case "string", "safe":
		return str(v)
	case "trim":
		return stringMethod(str(v), "strip")(a)
	case "upper", "lower", "capitalize", "replace":
		return stringMethod(str(v), name)(a)
	case "title":
		return title(str(v), func(r rune) bool { return IsSpace(r) || strings.ContainsRune("-({[<", r) })
	case "escape", "e":
		return strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&#34;", "'", "&#39;").Replace(str(v))
	case "format":
		return percent(str(v), a.positional)
	case "indent":
		return indent(as[string](v), a)
	case "int", "float", "abs", "round":
		return filterNumber(name, v, a)
	case "length", "count":
		return length(v)
	case "items":
		if is[undefined](v) {
			return []any{}
		}
		return as[*Dict](v).items()
	case "dictsort":
		args := a.bind("case_sensitive", "by", "reverse")
		column := slices.Index([]string{"key", "value"}, optional(args[1], "key"))
		return a.sorted(as[*Dict](v).items(), a.sortKey(column, args[0]), truthy(args[2]))
	case "reverse":
		if is[string](v) {
			return reversed(v)
		}
		return reversed(iterate(v))
	case "map", "select", "reject", "selectattr", "rejectattr":
		if !truthy(v) { // Even none.
			return []any{}
		}
		if name == "map" {
			return mapItems(iterate(v), a)
		}
		return selectItems(name, iterate(v), a)
	}
	return filterItems(name, v, a)
}

func filterItems(name string, v any, a arguments) any {
	switch name {
	case "list":
		return iterate(v)
	case "first":
		return item(iterate(v), 0)
	case "last":
		return item(iterate(v), -1)
	case "join":
		args := a.bind("d", "attribute")
		return join(mapped(iterate(v), a.getter(args[1])), str(optional[any](args[0], "")), str)
	case "sort":
		args := a.bind("reverse", "case_sensitive", "attribute")
		return a.sorted(iterate(v), a.sortKey(args[2], args[1]), truthy(args[0]))
	case "min", "max":
		args := a.bind("case_sensitive", "attribute")
		return item(a.sorted(iterate(v), a.sortKey(args[1], args[0]), name == "max"), 0)
	case "unique":
		args := a.bind("case_sensitive", "attribute")
		key, seen := a.sortKey(args[1], args[0]), &Dict{}
		return keep(iterate(v), func(item any) bool {
			_, repeated := seen.Get(key(item))
			seen.Set(key(item), nil)
			return !repeated
		})
	case "sum":
		args := a.bind("attribute", "start")
		total := optional[any](args[1], 0)
		for _, term := range mapped(iterate(v), a.getter(args[0])) {
			total = a.compute(total, "+", term)
		}
		return total
	}
	fail("the filter %q is not supported", name)
	return nil
}

func filterNumber(name string, v any, a arguments) any {
	f, ok := number(v)
	if text, isText := v.(string); isText && (name == "int" || name == "float") {
		var err error
		f, err = strconv.ParseFloat(strings.TrimSpace(text), 64)
		ok = err == nil
	}
	switch {
	case name == "int" && ok:
		a.bind("default")
		return integer(f)
	case name == "float" && ok:
		return f
	case name == "int" && !is[undefined](v):
		return optional[any](a.bind("default")[0], 0)
	case name == "float" && !is[undefined](v):
		return optional[any](a.bind("default")[0], 0.0)
	case !ok:
		fail("expected a number, not %s", describe(v))
	case name == "abs":
		f = math.Abs(f)
	default: // Going through text rounds the exact value, halves to even, as Python does.
		digits := optional(a.bind("precision")[0], 0)
		if digits < 0 {
			fail("a negative precision is not supported")
		}
		f = parseNumber(strconv.FormatFloat(f, 'f', min(digits, 30), 64) + "e0").(float64)
	}
	if is[float64](v) {
		return f
	}
	return integer(f)
}

func indent(s string, a arguments) string {
	args := a.bind("width", "first", "blank")
	pad := padding(optional[any](args[0], 4))
	var out output
	for i, line := range splitLines(s + "\n") {
		if i > 0 {
			out.write("\n")
		}
		if i == 0 && truthy(args[1]) || i > 0 && (line != "" || truthy(args[2])) {
			out.write(pad)
		}
		out.write(line)
	}
	return out.String()
}

// getter follows a filter's attribute argument, such as "function.name". Without one it gives the item itself.
func (b *budget) getter(path any) func(any) any {
	b.scan(path)
	var keys []any
	if dotted, ok := path.(string); ok {
		keys = mapped(strings.Split(dotted, "."), func(key string) any {
			if index, err := strconv.Atoi(key); err == nil {
				return index
			}
			return key
		})
	} else if key := optional[any](path, nil); key != nil {
		keys = []any{key}
	}
	return func(v any) any {
		for _, key := range keys {
			v = b.item(v, key)
		}
		return v
	}
}

func (b *budget) sortKey(path, caseSensitive any) func(any) any {
	get := b.getter(path)
	return func(v any) any {
		v = get(v)
		b.scan(v)
		if s, ok := v.(string); ok && !truthy(caseSensitive) {
			return strings.ToLower(s)
		}
		return v
	}
}

func (b *budget) sorted(items []any, key func(any) any, descending bool) []any {
	return slices.SortedStableFunc(slices.Values(items), func(x, y any) int {
		if descending {
			x, y = y, x
		}
		return b.order(key(x), key(y), 0)
	})
}

// shift takes the first positional argument, which must be there.
func (a *arguments) shift() any {
	if len(a.positional) == 0 {
		fail("an argument is missing")
	}
	first := a.positional[0]
	a.positional = a.positional[1:]
	return first
}

func mapItems(items []any, a arguments) []any {
	if len(a.positional) > 0 {
		name := as[string](a.shift())
		return mapped(items, func(v any) any { return applyFilter(name, v, a) })
	}
	args := a.bind("attribute", "default")
	get := a.getter(args[0])
	return mapped(items, func(v any) any {
		if v = get(v); is[undefined](v) {
			return optional(args[1], v)
		}
		return v
	})
}

func selectItems(filter string, items []any, a arguments) []any {
	get, passes := a.getter(nil), truthy
	if strings.HasSuffix(filter, "attr") {
		get = a.getter(a.shift())
	}
	if len(a.positional) > 0 {
		name := as[string](a.shift())
		passes = func(v any) bool { return applyTest(name, v, a) }
	}
	return keep(items, func(v any) bool { return passes(get(v)) == strings.HasPrefix(filter, "select") })
}

// comparisons has the operators that tests go by name for.
var comparisons = map[string]string{
	"eq": "==", "equalto": "==", "ne": "!=", "lt": "<", "lessthan": "<", "le": "<=", "gt": ">", "greaterthan": ">", "ge": ">=",
}

// applyTest is v is name(a).
func applyTest(name string, v any, a arguments) bool {
	if operator, ok := comparisons[name]; ok {
		name = operator
	}
	switch name {
	case "==", "!=", "<", "<=", ">", ">=", "in":
		return a.holds(v, name, a.shift())
	case "sameas":
		other := a.shift()
		return describe(v) == describe(other) && a.equal(v, other, 0)
	case "divisibleby":
		return !truthy(a.compute(v, "%", a.shift()))
	case "even", "odd":
		return a.equal(a.compute(v, "%", 2), name == "odd", 0)
	case "defined", "undefined":
		return is[undefined](v) == (name == "undefined")
	case "none", "true", "false":
		return hashable(v) && v == literals[name]
	case "boolean":
		return is[bool](v)
	case "integer":
		return is[int](v)
	case "float":
		return is[float64](v)
	case "number":
		_, ok := number(v)
		return ok
	case "string":
		return is[string](v)
	case "mapping":
		return is[*Dict](v)
	case "iterable", "sequence":
		return is[[]any](v) || is[string](v) || is[*Dict](v) || is[undefined](v)
	case "callable":
		return is[function](v) || is[undefined](v)
	}
	fail("the test %q is not supported", name)
	return false
}

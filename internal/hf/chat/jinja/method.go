package jinja

import (
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

func globals(now time.Time) map[string]any {
	return map[string]any{
		"raise_exception": function(func(a arguments) any { panic(Raised(str(a.bind("message")[0]))) }),
		"strftime_now":    function(func(a arguments) any { return strftime(as[string](a.bind("format")[0]), now) }),
		"range":           function(rangeOf),
		"dict":            function(func(a arguments) any { return merged(a) }),
		"namespace":       function(func(a arguments) any { return namespace{merged(a)} }),
	}
}

// merged is Python's dict(mapping, **named).
func merged(a arguments) *Dict {
	d := &Dict{}
	for _, source := range append(slices.Clone(a.positional), a.named) {
		a.scan(source)
		for _, key := range as[*Dict](source).keys {
			d.Set(key, item(source, key))
		}
	}
	return d
}

func rangeOf(a arguments) any {
	args := a.bind("start", "stop", "step")
	if is[absent](args[1]) {
		args[0], args[1] = 0, args[0]
	}
	stop, step := as[int](args[1]), optional(args[2], 1)
	if step == 0 {
		fail("a range's step can't be zero")
	}
	var items []any
	for i := as[int](args[0]); step > 0 && i < stop || step < 0 && i > stop; i += step {
		items = append(items, i)
		checkItems(len(items))
	}
	return items
}

// member gives a method or field of v. Methods that would change a list or mapping don't exist in the sandbox.
func member(v any, name string) (any, bool) {
	var m function
	switch v := v.(type) {
	case namespace:
		return v.fields.Get(name)
	case *loop:
		return v.field(name)
	case string:
		if method := stringMethod(v, name); method != nil {
			m = func(a arguments) any {
				a.scan(v)
				a.scan(a.positional...)
				return method(a)
			}
		}
	case *Dict:
		m = v.method(name)
	case []any:
		m = listMethod(v, name)
	}
	return m, m != nil
}

func (l *loop) field(name string) (any, bool) {
	i, n := l.index, len(l.items)
	switch name {
	case "index":
		return i + 1, true
	case "index0":
		return i, true
	case "revindex":
		return n - i, true
	case "revindex0":
		return n - i - 1, true
	case "first":
		return i == 0, true
	case "last":
		return i == n-1, true
	case "length":
		return n, true
	case "previtem":
		return item(l.items, i-1), i > 0
	case "nextitem":
		return item(l.items, i+1), i < n-1
	case "cycle":
		return function(func(a arguments) any { return item(a.positional, compute(i, "%", len(a.positional))) }), true
	}
	return nil, false
}

// simple makes a method that takes no arguments.
func simple[T any](result func() T) function {
	return func(a arguments) any {
		a.bind()
		return result()
	}
}

func (d *Dict) method(name string) function {
	switch name {
	case "items":
		return simple(d.items)
	case "keys":
		return simple(func() any { return d.keys })
	case "values":
		return simple(func() any { return mapped(d.keys, func(key any) any { return d.values[key] }) })
	case "get":
		return func(a arguments) any {
			args := a.bind("key", "default")
			if v, ok := d.Get(args[0]); ok {
				return v
			}
			return optional[any](args[1], nil)
		}
	}
	return nil
}

func listMethod(items []any, name string) function {
	if name != "index" && name != "count" {
		return nil
	}
	return func(a arguments) any {
		wanted := a.bind("value")[0]
		matches := func(v any) bool { return a.equal(v, wanted, 0) }
		if name == "count" {
			return len(keep(items, matches))
		}
		i := slices.IndexFunc(items, matches)
		if i < 0 {
			fail("the value is not in the list")
		}
		return i
	}
}

func stringMethod(s, name string) function {
	switch name {
	case "strip", "lstrip", "rstrip":
		return func(a arguments) any {
			chars := a.bind("chars")[0]
			a.spend(len(s) * size(chars, copiedBytes))
			return strip(s, chars, name != "rstrip", name != "lstrip")
		}
	case "split", "rsplit":
		return func(a arguments) any {
			args := a.bind("sep", "maxsplit")
			return split(s, args[0], optional(args[1], -1), name == "rsplit")
		}
	case "splitlines":
		return simple(func() any { return list(splitLines(s)) })
	case "startswith", "endswith":
		return func(a arguments) any { return hasAffix(s, a.bind("affix")[0], name == "startswith") }
	case "replace":
		return func(a arguments) any {
			args := a.bind("old", "new", "count")
			return replace(s, as[string](args[0]), as[string](args[1]), optional(args[2], -1))
		}
	case "find", "rfind", "count", "removeprefix", "removesuffix":
		return func(a arguments) any { return search(s, name, as[string](a.bind("sub")[0])) }
	case "join":
		return func(a arguments) any { return join(iterate(a.bind("iterable")[0]), s, as[string]) }
	case "format":
		return func(a arguments) any { return braces(s, a) }
	case "upper":
		return simple(func() any { return strings.ToUpper(s) })
	case "lower":
		return simple(func() any { return strings.ToLower(s) })
	case "capitalize":
		return simple(func() any { return capitalize(s) })
	case "title":
		return simple(func() any {
			return title(s, func(r rune) bool { return !unicode.In(r, unicode.Upper, unicode.Lower, unicode.Title) })
		})
	case "isdigit", "isalpha", "isspace":
		class := map[string]func(rune) bool{"isdigit": unicode.IsDigit, "isalpha": unicode.IsLetter, "isspace": IsSpace}[name]
		return simple(func() any { return s != "" && strings.TrimFunc(s, class) == "" })
	}
	return nil
}

func strip(s string, chars any, left, right bool) string {
	unwanted := IsSpace
	if set := optional[any](chars, nil); set != nil {
		unwanted = func(r rune) bool { return strings.ContainsRune(as[string](set), r) }
	}
	if left {
		s = strings.TrimLeftFunc(s, unwanted)
	}
	if right {
		s = strings.TrimRightFunc(s, unwanted)
	}
	return s
}

// split cuts s up to limit times, or everywhere if that is negative. With no separator it cuts at runs of white space.
func split(s string, separator any, limit int, fromRight bool) []any {
	if fromRight {
		if text, ok := separator.(string); ok {
			separator = reversed(text)
		}
		return reversed(mapped(split(reversed(s).(string), separator, limit, false), reversed)).([]any)
	}
	if limit < 0 || limit > len(s) {
		limit = len(s)
	}
	if separator = optional[any](separator, nil); separator != nil {
		if separator == "" {
			fail("the separator is empty")
		}
		return list(strings.SplitN(s, as[string](separator), limit+1))
	}
	var parts []any
	for s = strings.TrimLeftFunc(s, IsSpace); s != ""; {
		end := strings.IndexFunc(s, IsSpace)
		if end < 0 || len(parts) == limit {
			end = len(s)
		}
		parts, s = append(parts, s[:end]), strings.TrimLeftFunc(s[end:], IsSpace)
	}
	return parts
}

func reversed(v any) any { return slice(v, nil, nil, -1) }

func splitLines(s string) (lines []string) {
	for s = strings.ReplaceAll(s, "\r\n", "\n"); s != ""; {
		end := strings.IndexAny(s, "\n\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029")
		if end < 0 {
			return append(lines, s)
		}
		_, size := utf8.DecodeRuneInString(s[end:])
		lines, s = append(lines, s[:end]), s[end+size:]
	}
	return lines
}

// hasAffix takes one string or several.
func hasAffix(s string, affixes any, atStart bool) bool {
	if is[string](affixes) {
		affixes = []any{affixes}
	}
	return slices.ContainsFunc(as[[]any](affixes), func(affix any) bool {
		if atStart {
			return strings.HasPrefix(s, as[string](affix))
		}
		return strings.HasSuffix(s, as[string](affix))
	})
}

func replace(s, old, with string, limit int) string {
	checkLength(len(s) + strings.Count(s, old)*(len(with)-len(old)))
	return strings.Replace(s, old, with, limit)
}

// search runs the methods that look for sub. Positions count characters.
func search(s, method, sub string) any {
	at := strings.Index(s, sub)
	switch method {
	case "count":
		return strings.Count(s, sub)
	case "removeprefix":
		return strings.TrimPrefix(s, sub)
	case "removesuffix":
		return strings.TrimSuffix(s, sub)
	case "rfind":
		at = strings.LastIndex(s, sub)
	}
	if at < 0 {
		return -1
	}
	return utf8.RuneCountInString(s[:at])
}

func join(items []any, separator string, spell func(any) string) string {
	var out output
	for i, item := range items {
		if i > 0 {
			out.write(separator)
		}
		out.write(spell(item))
	}
	return out.String()
}

func capitalize(s string) string { return title(s, func(rune) bool { return false }) }

// title puts s in lower case, but for its start and what follows each boundary.
func title(s string, boundary func(rune) bool) string {
	opens := true
	return strings.Map(func(r rune) rune {
		to := unicode.LowerCase
		if opens {
			to = unicode.TitleCase
		}
		opens = boundary(r)
		return unicode.To(to, r)
	}, s)
}

package jinja

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
)

// str is Python's str.
func str(v any) string {
	switch v := v.(type) {
	case string:
		return v
	case undefined:
		return ""
	}
	return (&printer{comma: ", ", colon: ": ", scalar: pythonScalar}).text(v)
}

// toJSON is transformers' tojson filter, which is Python's json.dumps.
func toJSON(v any, a arguments) string {
	args := a.bind("ensure_ascii", "indent", "separators", "sort_keys")
	p := printer{comma: ", ", colon: ": ", json: true}
	if truthy(args[3]) {
		p.order = func(x, y any) int { return a.order(x, y, 0) }
	}
	p.scalar = func(v any) string { return jsonScalar(v, truthy(args[0])) }
	if indent := optional[any](args[1], nil); indent != nil {
		p.comma, p.newline, p.indent = ",", "\n", padding(indent)
	}
	if truthy(args[2]) {
		p.comma, p.colon = as[string](item(args[2], 0)), as[string](item(args[2], 1))
	}
	return p.text(v)
}

// padding gives an indent that is a string, or a number of spaces.
func padding(indent any) string {
	if width, ok := indent.(int); ok {
		indent = repeat(" ", width)
	}
	return as[string](indent)
}

// A printer writes nested values, in Python's notation or in JSON's.
type printer struct {
	comma, colon    string
	newline, indent string
	json            bool
	order           func(x, y any) int // of a mapping's keys, or nil to leave them as they are
	scalar          func(any) string
	out             output
}

func (p *printer) text(v any) string {
	p.value(v, 0)
	return p.out.String()
}

func (p *printer) value(v any, depth int) {
	checkDepth(depth)
	switch v := v.(type) {
	case []any:
		p.brackets("[", "]", v, depth, func(item any) { p.value(item, depth+1) })
	case *Dict:
		keys := v.keys
		if p.order != nil {
			keys = slices.SortedFunc(slices.Values(keys), p.order)
		}
		p.brackets("{", "}", keys, depth, func(key any) {
			spelled := p.scalar(key)
			if p.json && !is[string](key) {
				spelled = p.scalar(spelled)
			}
			p.out.write(spelled + p.colon)
			p.value(v.values[key], depth+1)
		})
	default:
		p.out.write(p.scalar(v))
	}
}

func (p *printer) brackets(opening, closing string, items []any, depth int, write func(any)) {
	breakLine := func(depth int) {
		p.out.write(p.newline)
		for range depth {
			p.out.write(p.indent)
		}
	}
	p.out.write(opening)
	for i, item := range items {
		if i > 0 {
			p.out.write(p.comma)
		}
		breakLine(depth + 1)
		write(item)
	}
	if len(items) > 0 {
		breakLine(depth)
	}
	p.out.write(closing)
}

// pythonScalar is Python's repr.
func pythonScalar(v any) string {
	switch v := v.(type) {
	case nil:
		return "None"
	case undefined:
		return "Undefined"
	case bool:
		return capitalize(strconv.FormatBool(v))
	case string:
		return pythonString(v)
	}
	return spellNumber(v)
}

func pythonString(s string) string {
	quote := '\''
	if strings.Contains(s, "'") && !strings.Contains(s, `"`) {
		quote = '"'
	}
	out := []byte{byte(quote)}
	for _, r := range s {
		switch i := strings.IndexRune("\\\n\r\t"+string(quote), r); {
		case i >= 0:
			out = append(out, '\\', (`\nrt` + string(quote))[i])
		case unicode.IsPrint(r):
			out = append(out, string(r)...)
		case r <= 0xff:
			out = fmt.Appendf(out, `\x%02x`, r)
		case r <= 0xffff:
			out = fmt.Appendf(out, `\u%04x`, r)
		default:
			out = fmt.Appendf(out, `\U%08x`, r)
		}
	}
	return string(append(out, byte(quote)))
}

func jsonScalar(v any, ascii bool) string {
	switch v := v.(type) {
	case nil:
		return "null"
	case bool:
		return strconv.FormatBool(v)
	case string:
		out := []byte{'"'}
		for _, r := range v {
			if i := strings.IndexRune("\"\\\n\r\t\b\f", r); i >= 0 {
				out = append(out, '\\', `"\nrtbf`[i])
			} else if r < ' ' || ascii && r > '~' {
				for _, unit := range utf16.AppendRune(nil, r) {
					out = fmt.Appendf(out, `\u%04x`, unit)
				}
			} else {
				out = append(out, string(r)...)
			}
		}
		return string(append(out, '"'))
	}
	return spellNumber(v)
}

func spellNumber(v any) string {
	if n, ok := v.(int); ok {
		return strconv.Itoa(n)
	}
	f, ok := v.(float64)
	if !ok {
		fail("can't print %s", describe(v))
	}
	if size := math.Abs(f); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(f, 'e', -1, 64)
	}
	if f == math.Trunc(f) {
		return strconv.FormatFloat(f, 'f', 1, 64)
	}
	return strconv.FormatFloat(f, 'f', -1, 64)
}

// expand copies format, and lets field replace each stretch that starts with
// one of marks. field gets the text from the mark on, and gives what it left.
// A doubled mark stands for itself.
func expand(format, marks string, field func(rest string) (text, left string)) string {
	var out output
	for {
		at := strings.IndexAny(format, marks)
		if at < 0 {
			out.write(format)
			return out.String()
		}
		out.write(format[:at])
		text := format[at : at+1]
		rest, doubled := strings.CutPrefix(format[at+1:], text)
		if !doubled {
			text, rest = field(format[at:])
		}
		format = rest
		out.write(text)
	}
}

// percent is Python's % on a string, for %s and %d.
func percent(format string, values []any) string {
	used := 0
	text := expand(format, "%", func(rest string) (string, string) {
		if used == len(values) {
			fail("a format has more fields than values")
		}
		v := values[used]
		used++
		if !strings.HasPrefix(rest, "%s") && (!strings.HasPrefix(rest, "%d") || !is[int](v)) {
			fail("the format %.2s is not supported for %s", rest, describe(v))
		}
		return str(v), rest[2:]
	})
	if used < len(values) {
		fail("a format has more values than fields")
	}
	return text
}

// braces is Python's str.format, for {}, {0} and {name}.
func braces(format string, a arguments) string {
	next := 0
	return expand(format, "{}", func(rest string) (string, string) {
		name, left, closed := strings.Cut(rest[1:], "}")
		v, ok := a.named.Get(name)
		if name == "" {
			name = strconv.Itoa(next)
			next++
		}
		if i, err := strconv.Atoi(name); err == nil && 0 <= i && i < len(a.positional) {
			v, ok = a.positional[i], true
		}
		if !ok || !closed || rest[0] != '{' {
			fail("the format field %.20q has no value, or is not supported", name)
		}
		return str(v), left
	})
}

// timeLayouts has Go's spelling of strftime's codes.
var timeLayouts = map[string]string{
	"Y": "2006", "y": "06", "m": "01", "-m": "1", "B": "January", "b": "Jan", "h": "Jan",
	"d": "02", "-d": "2", "e": "_2", "j": "002", "A": "Monday", "a": "Mon",
	"H": "15", "I": "03", "-I": "3", "M": "04", "S": "05", "p": "PM",
	"F": time.DateOnly, "T": time.TimeOnly, "X": time.TimeOnly, "R": "15:04", "D": "01/02/06", "x": "01/02/06", "c": time.ANSIC,
	"Z": "", "z": "", // Python's datetime.now() has no zone.
}

func strftime(format string, now time.Time) string {
	return expand(format, "%", func(rest string) (string, string) {
		for code, layout := range timeLayouts {
			if left, ok := strings.CutPrefix(rest[1:], code); ok {
				return now.Format(layout), left
			}
		}
		fail("the time format %.3q is not supported", rest)
		return "", ""
	})
}

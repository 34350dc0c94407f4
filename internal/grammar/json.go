package grammar

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/grammar/dfa"
	"github.com/hotseat/hotseat/internal/grammar/schema"
)

// maxIndent is the most spaces and tabs after a line break.
const maxIndent = 32

// JSONOptions says how JSON is written. The first three are vLLM's options of the same names.
type JSONOptions struct {
	// DisableAnyWhitespace allows no white space between the parts of a value.
	DisableAnyWhitespace bool
	// DisableAdditionalProperties closes each object that lists properties and has no additionalProperties.
	DisableAdditionalProperties bool
	// WhitespacePattern, if set, is a regular expression for every gap between the parts of a value.
	WhitespacePattern string
	// Pointer, if set, is the JSON Pointer of the subschema to match, such as "/properties/city". Each $ref is
	// still resolved against the whole schema.
	Pointer string
}

// JSON matches any JSON value.
func JSON(options JSONOptions) Expr { return JSONSchema([]byte(`{}`), options) }

// JSONSchema matches JSON that satisfies a schema, with no white space before or after it.
func JSONSchema(schema []byte, options JSONOptions) Expr {
	return jsonExpr(string(schema), options, (*jsonWriter).value)
}

// RawValue is JSONSchema for a value between tags. If the value is a string, it has no quotes and no escapes, and
// holds none of the markers. Strings inside an array or an object are JSON as usual. But where the value could have been
// a string, its reader must stop at the first marker, so those hold none either.
func RawValue(text []byte, options JSONOptions, markers ...string) Expr {
	return jsonExpr(string(text), options, func(w *jsonWriter, s schema.Schema) *term {
		if shapes, _ := w.document.Shapes(s, w.closed); slices.ContainsFunc(shapes, isString) { // alternatives reports a failure.
			w.strings.markers, w.keys.markers = markers, markers
		}
		return w.choice(w.alternatives(s, stringStyle{quote: w.empty, raw: true, markers: markers})...)
	})
}

func isString(shape schema.Shape) bool {
	value, isValue := shape.(*schema.Value)
	_, isStrings := shape.(schema.Strings)
	return isStrings || isValue && value.Kind == schema.String
}

// QuotedValue is JSONSchema for a notation such as Gemma 4's. At every depth, a key is bare, and a string stands between
// two of quote, with no escapes and none of the markers.
func QuotedValue(text []byte, options JSONOptions, quote Expr, markers ...string) Expr {
	return jsonExpr(string(text), options, func(w *jsonWriter, s schema.Schema) *term {
		w.strings = stringStyle{quote: w.expr(quote), raw: true, markers: markers}
		w.keys = stringStyle{quote: w.empty, raw: true}
		var err error
		if w.otherKeys, err = dfa.Regexp(w.budget, `[\w$.-]+`); err != nil {
			return w.refuse(err)
		}
		return w.value(s)
	})
}

func jsonExpr(text string, options JSONOptions, write func(*jsonWriter, schema.Schema) *term) Expr {
	return newExpr(func(c *compiler) *term {
		w := &jsonWriter{compiler: c, closed: options.DisableAdditionalProperties, rules: map[string]*term{}, otherKeys: dfa.Anything}
		var err error
		if w.document = c.documents[text]; w.document == nil {
			if w.document, err = schema.Parse(c.budget, []byte(text)); err != nil {
				return w.refuse(err)
			}
			c.documents[text] = w.document
		}
		root, err := w.document.At(options.Pointer)
		if err != nil {
			return w.refuse(err)
		}
		w.punctuate(options)
		t := write(w, root)
		for i := 0; i < len(w.pending) && c.err == nil; i++ {
			next := w.pending[i]
			next.rule.alternatives = w.alternatives(next.schema, w.strings)
		}
		return t
	})
}

// A jsonWriter turns the shapes of one schema into terms.
type jsonWriter struct {
	*compiler
	document *schema.Document
	closed   bool
	rules    map[string]*term // rules holds the term of each schema, by its key.
	pending  []pendingRule

	strings, keys stringStyle
	otherKeys     *dfa.DFA // otherKeys holds the keys that may be written without being declared.
	indent        *term    // indent is the white space inside brackets and after a comma.
	comma, colon  *term
	anyChar       *term
}

// A pendingRule has yet to get its alternatives. Writing them from a queue keeps a long chain of schemas off the stack.
type pendingRule struct {
	rule   *term
	schema schema.Schema
}

// A stringStyle is a way to write strings.
type stringStyle struct {
	quote   *term
	raw     bool // raw strings have no escapes.
	markers []string
}

func (w *jsonWriter) refuse(err error) *term { return w.fail(fmt.Errorf("JSON schema: %w", err)) }

// punctuate makes the terms that all values share.
func (w *jsonWriter) punctuate(options JSONOptions) {
	w.indent = w.empty
	space := w.empty
	if options.WhitespacePattern != "" {
		w.indent = w.whitespace(options.WhitespacePattern)
		space = w.indent
	} else if !options.DisableAnyWhitespace {
		space = w.optional(w.literal(" "))
		w.indent = w.choice(space, w.sequence(w.literal("\n"), w.repeat(w.chars(dfa.SetOf(" \t")), 0, maxIndent)))
	}
	w.comma, w.colon = w.sequence(space, w.literal(","), w.indent), w.sequence(space, w.literal(":"), space)
	w.strings = stringStyle{quote: w.literal(`"`)}
	w.keys = w.strings

	// A surrogate is allowed only as half of a pair, which counts as one character.
	of := func(chars string) *term { return w.chars(dfa.SetOf(chars)) }
	hex, d := of("0123456789abcdefABCDEF"), of("dD")
	high, low := w.sequence(d, of("89abAB"), hex, hex), w.sequence(d, of("cdefCDEF"), hex, hex)
	code := w.choice(
		w.sequence(of("0123456789abcefABCEF"), hex, hex, hex),
		w.sequence(d, of("01234567"), hex, hex),
		w.sequence(high, w.literal(`\u`), low),
	)
	w.anyChar = w.choice(w.chars(unescaped), w.sequence(w.literal(`\`), w.choice(of(`"\/bfnrt`), w.sequence(w.literal("u"), code))))
}

// whitespace matches the texts of a pattern that JSON counts as white space.
func (w *jsonWriter) whitespace(pattern string) *term {
	language, err := dfa.Regexp(w.budget, pattern)
	if err == nil {
		var blank *dfa.DFA
		if blank, err = dfa.Regexp(w.budget, `[ \t\r\n]*`); err == nil {
			language, err = dfa.Intersect(w.budget, language, blank)
		}
	}
	if err == nil && language.Empty() {
		err = errors.New("it matches no white space of JSON")
	}
	if err != nil {
		return w.fail(fmt.Errorf("whitespace_pattern: %w", err))
	}
	return w.automaton(language, Unbounded, false)
}

// value returns the rule of a schema.
func (w *jsonWriter) value(s schema.Schema) *term {
	if w.spend(4 + len(s)*len(s)); w.err != nil {
		return w.nothing
	}
	s = w.document.Follow(s)
	key := s.Key()
	if w.rules[key] == nil {
		w.rules[key] = w.rule()
		w.pending = append(w.pending, pendingRule{w.rules[key], s})
	}
	return w.rules[key]
}

func (w *jsonWriter) alternatives(s schema.Schema, style stringStyle) []*term {
	shapes, err := w.document.Shapes(s, w.closed)
	if err != nil {
		w.refuse(err)
	}
	var terms []*term
	var texts []string
	for i := 0; i < len(shapes) && w.err == nil; i++ {
		switch shape := shapes[i].(type) {
		case *schema.Value:
			if shape.Kind == schema.String {
				texts = append(texts, shape.Text)
			} else {
				terms = append(terms, w.constant(shape))
			}
		case schema.Numbers:
			terms = append(terms, w.automaton(shape.Language, shape.MaxLength, false))
		case schema.Strings:
			terms = append(terms, w.string(shape, style))
		case schema.Arrays:
			terms = append(terms, w.array(shape))
		case schema.Objects:
			terms = append(terms, w.object(shape))
		}
	}
	if len(texts) > 0 {
		terms = append(terms, w.string(schema.Strings{Language: w.words(texts), MaxLength: Unbounded}, style))
	}
	return terms
}

func (w *jsonWriter) constant(v *schema.Value) *term {
	opening, closing := "[", "]"
	switch v.Kind {
	case schema.String:
		return w.text(v.Text, w.strings)
	case schema.Object:
		opening, closing = "{", "}"
	case schema.Array:
	default:
		return w.literal(v.Text)
	}
	parts := []*term{w.literal(opening), w.indent}
	for i := 0; i < len(v.Items) && w.err == nil; i++ {
		if i > 0 {
			parts = append(parts, w.comma)
		}
		if v.Kind == schema.Object {
			parts = append(parts, w.text(v.Items[i].Key, w.keys), w.colon)
		}
		parts = append(parts, w.constant(v.Items[i]))
	}
	if len(v.Items) > 0 {
		parts = append(parts, w.indent)
	}
	return w.sequence(append(parts, w.literal(closing))...)
}

// text matches one string, which has one spelling.
func (w *jsonWriter) text(text string, style stringStyle) *term {
	for _, marker := range style.markers {
		if strings.Contains(text, marker) {
			return w.nothing
		}
	}
	if !style.raw {
		return w.literal(`"` + escaper.Replace(text) + `"`)
	}
	return w.sequence(style.quote, w.literal(text), style.quote)
}

var escaper = func() *strings.Replacer {
	var pairs []string
	for _, e := range mustEscape {
		pairs = append(pairs, string(e.char), `\`+e.spelling.text)
	}
	return strings.NewReplacer(pairs...)
}()

func (w *jsonWriter) string(s schema.Strings, style stringStyle) *term {
	if s.Language == dfa.Anything && !style.raw && style.markers == nil {
		return w.sequence(style.quote, w.repeat(w.anyChar, s.MinLength, s.MaxLength), style.quote)
	}
	language, err := s.AtLeast(w.budget)
	if err != nil {
		return w.refuse(fmt.Errorf(`"minLength": %w`, err))
	}
	return w.sequence(style.quote, w.automaton(w.without(language, style.markers), s.MaxLength, !style.raw), style.quote)
}

// minus lowers a maximum, which stays Unbounded if it is.
func minus(most, n int) int {
	if most == Unbounded {
		return most
	}
	return most - n
}

func (w *jsonWriter) array(a schema.Arrays) *term {
	if a.MaxItems != Unbounded {
		a.Prefix = a.Prefix[:min(len(a.Prefix), a.MaxItems)]
	}
	if len(a.Prefix) == 0 && a.MaxItems != 0 {
		a.Prefix = []schema.Schema{a.Rest} // The first item has no comma before it.
	}
	n, closing := len(a.Prefix), w.literal("]")
	// rest is what follows item i, and is built from the last item back.
	rest := w.empty
	if a.MaxItems != n {
		rest = w.repeat(w.sequence(w.comma, w.value(a.Rest)), max(0, a.MinItems-n), minus(a.MaxItems, n))
	}
	for i := n - 1; i > 0 && w.err == nil; i-- {
		if rest = w.sequence(w.comma, w.value(a.Prefix[i]), rest); i >= a.MinItems {
			rest = w.optional(rest)
		}
	}
	items := w.empty
	if n > 0 {
		if items = w.sequence(w.value(a.Prefix[0]), rest, w.indent); a.MinItems == 0 {
			items = w.optional(items)
		}
	}
	return w.sequence(w.literal("["), w.indent, items, closing)
}

func (w *jsonWriter) object(o schema.Objects) *term {
	var others []*term
	for _, other := range o.Others {
		keys, err := dfa.Intersect(w.budget, w.otherKeys, other.Keys)
		if err != nil {
			return w.refuse(err)
		}
		key := w.string(schema.Strings{Language: keys, MaxLength: Unbounded}, w.keys)
		others = append(others, w.sequence(key, w.colon, w.value(other.Schema)))
	}
	other, n := w.choice(others...), len(o.Properties)
	if len(others) == 0 && o.MaxProperties >= n {
		o.MaxProperties = Unbounded
	}
	if o.MinProperties > n+1 {
		return w.nothing
	}

	// The terms are built from the last property back. For each count of members so far, members[count] is one or
	// more members from here on, with the closing brace. Counts that the limits can't tell apart share an entry.
	top := min(n, max(o.MinProperties, o.MaxProperties))
	members, closing := make([]*term, top+1), w.sequence(w.indent, w.literal("}"))
	full := func(count int) bool { return o.MaxProperties != Unbounded && count >= o.MaxProperties }
	for count := range members {
		if members[count] = w.nothing; !full(count) && count+1 >= o.MinProperties {
			members[count] = w.sequence(other, w.repeat(w.sequence(w.comma, other), 0, minus(o.MaxProperties, count+1)), closing)
		}
	}
	mayClose := true // No property from here on is required.
	for i := n - 1; i >= 0 && w.err == nil; i-- {
		property := o.Properties[i]
		member := w.sequence(w.text(property.Name, w.keys), w.colon, w.value(property.Schema))
		for count := range min(i, top) + 1 {
			here := w.nothing
			if !full(count) {
				after := w.sequence(w.comma, members[min(count+1, top)])
				if mayClose && count+1 >= o.MinProperties {
					after = w.choice(after, closing)
				}
				here = w.sequence(member, after)
			}
			if !property.Required {
				here = w.choice(here, members[count])
			}
			members[count] = here
		}
		mayClose = mayClose && !property.Required
	}
	body := members[0]
	if mayClose && o.MinProperties == 0 {
		body = w.choice(body, w.literal("}"))
	}
	return w.sequence(w.literal("{"), w.indent, body)
}

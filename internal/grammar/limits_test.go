package grammar

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// numbered joins n copies of a template, in which %[1]d is the copy's number and %[2]d the next.
func numbered(n int, template, separator string) string {
	parts := make([]string, n)
	for i := range parts {
		parts[i] = strings.NewReplacer("%[1]d", fmt.Sprint(i), "%[2]d", fmt.Sprint(i+1)).Replace(template)
	}
	return strings.Join(parts, separator)
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct {
		expr Expr
		want string
	}{
		{Choice(), "no text can satisfy"},
		{Literal("\xff"), "not valid UTF-8"},
		{Token(1 << 20), "not in the vocabulary"},
		{Repeat(Literal("a"), 2, 1), "out of order"},
		{Named("tool f", Regex(`a(?!b)`)), "tool f: regex: lookahead"},
		{Regex(`(?<=a)b`), "lookbehind"},
		{Regex(`(a)\1`), "backreference"},
		{Regex(`(a`), "missing closing )"},
		{Regex(`a{1001}`), "limit of 1000"},
		{Regex(strings.Repeat("a", 70_000)), "limit of 65536"},
		{Regex(`[ab]*a[ab]{20}`), "limit of 50000 states"},
		{Regex(`(?i)` + strings.Repeat(`[B-\x{1E942}]`, 4000)), "limit of 20000000 steps"},
		{Regex(strings.Repeat(`\pL`, 20_000)), "limit of 20000000 steps"},

		{GBNF(`a ::= "a"`), "no rule is named root"},
		{GBNF("root ::= a\na ::= b"), `line 2: rule "b" is not defined`},
		{GBNF(`root ::= "a" root ::= "b"`), "defined twice"},
		{GBNF(`root ::= "a`), "string is not closed"},
		{GBNF(`root ::= ("a"`), "expected )"},
		{GBNF(`root ::= "a")`), "expected a rule"},
		{GBNF(`root ::= [\d]`), `the escape \d`},
		{GBNF(`root ::= "a" (= "b")`), "lookahead"},
		{GBNF(`root ::= "a"{99999999999}`), "limit of 1073741824"},
		{GBNF(`root ::= "a" root`), "no text can satisfy"},
		{GBNF(`root ::= a "x" | "y"  a ::= "z"? root`), "left recursion"},
		{GBNF(`root ::= ` + strings.Repeat("(", 101)), "limit of 100"},
		{GBNF(numbered(10_001, `r%[1]d ::= "a"`, "\n")), "limit of 10000 rules"},
		{GBNF(strings.Repeat(" ", 1<<20+1)), "limit of 1048576"},
		{GBNF(`root ::= "a"` + strings.Repeat("+", 20_000)), "too large or too ambiguous"},

		{schemaOf(`{"type": `), "not valid JSON"},
		{schemaOf(`{} {}`), "not valid JSON"},
		{schemaOf(`{"type": "string", "type": "null"}`), `"type" at #/type: the key is repeated`},
		{schemaOf(`{"items": 1}`), `"items" at #/items: it must be a schema or an array`},
		{schemaOf(`{"properties": {"a": "string"}}`), "#/properties/a must be an object"},
		{schemaOf(`{"type": "float"}`), `"float" is not a type`},
		{schemaOf(`{"properties": {"a/b": {"uniqueItems": true}}}`), `"uniqueItems" at #/properties/a~1b/uniqueItems: it is not supported`},
		{schemaOf(`{"contains": {}}`), `"contains" at #/contains`},
		{schemaOf(`{"unevaluatedProperties": false}`), `"unevaluatedProperties" at`},
		{schemaOf(`{"$dynamicRef": "#a"}`), `"$dynamicRef" at`},
		{schemaOf(`{"format": "regex"}`), `"format" at #/format: "regex" is not supported`},
		{schemaOf(`{"pattern": "(?=a)"}`), `"pattern" at #/pattern: lookahead`},
		{schemaOf(`{"minProperties": 2}`), `"minProperties" at`},
		{schemaOf(`{"multipleOf": 12345}`), `"multipleOf" at #/multipleOf: its digits`},
		{schemaOf(`{"type": "integer", "minimum": 1e30}`), "limit of 20 characters"},
		{schemaOf(`{"minimum": 1e999999999}`), "exponent of 400"},
		{schemaOf(`{"oneOf": [{"items": {"type": "null"}}, {"items": {"const": 1}}]}`), `"oneOf" at #/oneOf: it needs a value that fails "items"`},
		{schemaOf(`{"$ref": "other.json#/a"}`), "nothing is fetched"},
		{schemaOf(`{"$ref": "#/$defs/a"}`), "there is nothing at"},
		{schemaOf(`{"$ref": "#"}`), "defined by itself"},
		{schemaOf(`{"type": "integer", "minimum": 0.2, "maximum": 0.8}`), "no text can satisfy"},
		{schemaOf(`{"type": "string", "pattern": "^(ab)+$", "minLength": 3, "maxLength": 3}`), "no text can satisfy"},
		{schemaOf(strings.Repeat(" ", 1<<20+1)), "limit of 1048576"},
		{schemaOf(`{"oneOf": [` + numbered(3000, `{"const": %[1]d}`, ",") + `]}`), "limit of 20000000 steps"},
		{schemaOf(`{"default": [` + strings.Repeat("null,", 200_000) + `0]}`), "limit of 200000 values"},
		{schemaOf(strings.Repeat(`{"items":`, 200) + "{}" + strings.Repeat("}", 200)), "limit of 128"},
		{schemaOf(`{"allOf": [` + numbered(20, `{"anyOf": [{"required": ["a%[1]d"]}, {"required": ["b%[1]d"]}]}`, ",") + `]}`), "limit of 1024 alternatives"},
		{
			schemaOf(`{"$ref": "#/$defs/0", "$defs": {"40": {}, ` + numbered(40, `"%[1]d": {"allOf": [{"$ref": "#/$defs/%[2]d"}, {"$ref": "#/$defs/%[2]d"}]}`, ",") + `}}`),
			"limit of 20000000 steps",
		},
		{schemaOf(`{"patternProperties": {` + numbered(10, `"%[1]d": {}`, ",") + `}}`), "limit of 256 ways"},
		{JSON(JSONOptions{WhitespacePattern: "x"}), "whitespace_pattern"},
		{JSON(JSONOptions{Pointer: "/a"}), "there is nothing at #/a"},
	} {
		if _, err := Compile(t.Context(), c.expr, testVocabulary); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %.300v, want %s", err, c.want)
		}
	}
}

func TestLargeInputsFit(t *testing.T) {
	for name, c := range map[string]textCase{
		"enum":               {schemaOf(`{"enum": [` + numbered(20_000, `"v%[1]d"`, ",") + `]}`), list(`"v19999"`), list(`"v20000"`)},
		"oneOf of constants": {schemaOf(`{"oneOf": [` + numbered(300, `{"const": "v%[1]d"}`, ",") + `]}`), list(`"v299"`), list(`"v300"`)},
		"tagged union": {
			schemaOf(`{"oneOf": [` + numbered(100, `{"type": "object", "properties": {"k": {"const": %[1]d}}, "required": ["k"]}`, ",") + `]}`),
			list(`{"k": 99}`), list(`{"k": 100}`),
		},
		"optional properties": {
			schemaOf(`{"properties": {` + numbered(2000, `"p%[1]d": {"type": "null"}`, ",") + `}}`), list(`{"p7": null, "p1999": null, "x": 1}`), list(`{"p1999": 1}`),
		},
		"deep nesting": {JSON(JSONOptions{}), list(strings.Repeat("[", 20_000) + strings.Repeat("]", 20_000)), nil},
	} {
		t.Run(name, c.check)
	}
}

func TestCompileHonoursItsContext(t *testing.T) {
	for _, e := range []Expr{Regex(`[ab]*a[ab]{20}`), GBNF(arithmetic), schemaOf(pets)} {
		// The context ends during the work, after the terms that every grammar starts with.
		ctx, cancel := context.WithCancel(t.Context())
		ending := newExpr(func(c *compiler) *term { cancel(); return c.empty })
		if _, err := Compile(ctx, Sequence(ending, e), testVocabulary); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	}
}

func TestWorkOfMasksIsLimited(t *testing.T) {
	// Every way to share the text among the counters is a state of its own.
	m := mustCompile(t, GBNF(`root ::= ((("a"{1,500}){1,500} "a"?){1,500} "a"?){1,500}`)).Start()
	for range 10_000 {
		tokens := allowed(m)
		if err := m.Advance('a'); err != nil {
			if !errors.Is(err, errWork) || slices.Contains(allowed(m), endToken) || len(tokens) == 0 {
				t.Errorf("got %v, with the mask %v", err, allowed(m))
			}
			return
		}
	}
	t.Error("the limit was never reached")
}

func TestMemoryIsBounded(t *testing.T) {
	g := mustCompile(t, schemaOf(`{"type": "string", "maxLength": 1000000}`))
	g.automaton.limit = 1 << 20
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	m, mask, before := g.Start(), fullMask(testVocabulary), heap()
	feed(m, `"`)
	// Each character leads to a state that has never been seen, and they add up to tens of megabytes.
	for range 20_000 {
		if m.Restrict(mask); feed(m, "a") != 1 {
			t.Fatal("a character was refused")
		}
	}
	if grown := heap() - before; grown > 2*g.automaton.limit {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	runtime.KeepAlive(m)
}

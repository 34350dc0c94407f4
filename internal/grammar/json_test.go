package grammar

import (
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"
)

func schemaOf(text string) Expr { return JSONSchema([]byte(text), JSONOptions{}) }

const pets = `{"$defs": {
	"Cat": {"type": "object", "properties": {"kind": {"const": "cat"}, "lives": {"type": "integer", "maximum": 9}}, "required": ["kind"]},
	"Dog": {"type": "object", "properties": {"kind": {"const": "dog"}, "pal": {"$ref": "#"}}, "required": ["kind"]}},
	"oneOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}], "discriminator": {"propertyName": "kind"}}`

var schemaCases = []struct {
	name, schema   string
	accept, reject []string
}{
	{"any", `true`, list(`null`, `-1.5e+10`, `[{"a": [true]}, ""]`, "{\n  \"a\" : 1 ,\n\t\"b\":2\n}"), list(``, ` 1`, `01`, `1.`, `[1,]`, `{"a"}`, `1e999`)},
	{
		"bounded runs", `{}`, list("[\n" + strings.Repeat(" ", maxIndent) + "]"),
		list("[  ]", "[\n\n]", "[\n"+strings.Repeat(" ", maxIndent+1)+"]", strings.Repeat("1", 21), "0."+strings.Repeat("1", 21)),
	},
	{
		"string length", `{"type": "string", "minLength": 1, "maxLength": 2}`, list(`"a"`, `"😀\n"`, `"\ud83d\ude00\u0041"`),
		list(`""`, `"abc"`, `"\ud83d"`, `"\ude00"`, `"\ud83d\u0041"`, "\"\n\"", "\"\xff\"", `"\x"`),
	},
	{"long string", `{"type": "string", "maxLength": 40}`, list(`"` + strings.Repeat("x", 40) + `"`), list(`"` + strings.Repeat("x", 41) + `"`)},
	{"pattern with lengths", `{"type": "string", "pattern": "^(abc)+$", "minLength": 4, "maxLength": 8}`, list(`"abcabc"`), list(`"abc"`, `"abcabcabc"`)},
	{"unanchored pattern", `{"type": "string", "pattern": "a\"|^b\\s.$"}`, list(`"xa\"\u0001"`, "\"b\u00a0x\""), list(`"xb x"`, `"b \r"`, `"a"`)},
	{"ECMAScript classes", `{"type": "string", "pattern": "^[^][[\\b]\\cJ\\uD83D\\uDE00[]?$"}`, list(`"\n\b\n😀"`, `"a[\n😀"`), list(`"ab\n😀"`)},
	{"leap years", `{"type": "string", "format": "date"}`, list(`"2024-02-29"`, `"2000-02-29"`), list(`"2023-02-29"`, `"1900-02-29"`, `"2024-04-31"`)},
	{"exclusive bounds as floats", `{"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}`, list(`0.5`, `0.0001`), list(`0`, `-0.0`, `1.0`, `0.99999999999999999999`)},
	{"draft 4 bounds", `{"$schema": "http://json-schema.org/draft-04/schema#", "type": "integer", "minimum": 1, "exclusiveMinimum": true}`, list(`2`), list(`1`)},
	{"enum narrowed", `{"type": ["string", "array"], "maxLength": 1, "enum": ["a", "ab", 1, [1, {"b": "\""}]]}`, list(`"a"`, `[1,{"b": "\""}]`), list(`"ab"`, `1`)},
	{
		"declared keys", `{"properties": {"a": {"type": "integer"}, "b": false, "\n": {"type": "null"}}, "required": ["c"]}`,
		list(`{"c": 1}`, `{"a": 1, "\n": null, "c": 1, "ab": ""}`),
		list(`{}`, `{"c": 1, "a": ""}`, `{"c": 1, "\u0061": ""}`, `{"c": 1, "\u000a": ""}`, `{"b": 1, "c": 1}`, `{"a": 1, "a": 1, "c": 1}`, `{"c": 1, "c": 1}`),
	},
	{
		"overlapping patterns", `{"properties": {"ab": {"minimum": 2}}, "patternProperties": {"a": {"type": "integer"}, "b": {"maximum": 3}}, "additionalProperties": false}`,
		list(`{"ab": 2, "a": 9, "b": "", "ba": 3}`), list(`{"ab": 4}`, `{"ab": 1}`, `{"ba": ""}`, `{"c": 1}`),
	},
	{
		"counted properties", `{"properties": {"a": {}, "b": {}}, "minProperties": 2, "maxProperties": 3}`,
		list(`{"a":1,"b":1}`, `{"b":1,"x":1,"y":1}`), list(`{"a":1}`, `{"x":1,"x":1}`, `{"a":1,"b":1,"x":1,"y":1}`),
	},
	{"tuple", `{"prefixItems": [{"type": "null"}, {"type": "boolean"}], "items": {"const": 1}, "minItems": 1, "maxItems": 3}`, list(`[null]`, `[null,true,1]`), list(`[]`, `[1]`, `[null,true,1,1]`)},
	{"draft 7 tuple", `{"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"const": 1}], "additionalItems": false}`, list(`[]`, `[1]`), list(`[1,1]`)},
	{"tagged union", pets, list(`{"kind": "dog", "pal": {"kind": "cat", "lives": 9}}`), list(`{"kind": "cat", "lives": 10}`, `{"kind": "cow"}`)},
	{"overlapping oneOf", `{"type": "object", "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}`, list(`{"a":1}`, `{"b":1}`), list(`{}`, `{"a":1,"b":1}`, `{"b":1,"a":1}`)},
	// The first text to reject is a valid date-time that the format would never write.
	{"oneOf with a format", `{"type": "string", "oneOf": [{"format": "date-time"}, {"pattern": "z$"}]}`, list(`"z"`, `"2020-01-01T00:00:00Z"`), list(`"2020-01-01t00:00:00z"`)},
	{"oneOf of formats", `{"type": "string", "oneOf": [{"format": "ipv4"}, {"format": "ipv6"}]}`, list(`"1.2.3.4"`, `"::1"`), list(`"1.2.3"`)},
	{"endless branch", `{"type": "object", "properties": {"a": {"type": "object", "properties": {"b": {"$ref": "#/properties/a"}}, "required": ["b"]}}}`, list(`{}`), list(`{"a":{}}`)},
	{
		"references", `{"$id": "https://example.com/root", "$defs": {"a/b c": {"const": 1}, "x": {"$anchor": "two", "const": 2}, "y": {"$id": "three", "$ref": "#/$defs/z", "$defs": {"z": {"const": 3}}}},
		"anyOf": [{"$ref": "#/$defs/a~1b%20c"}, {"$ref": "#two"}, {"$ref": "https://example.com/three"}]}`, list(`1`, `2`, `3`), list(`4`),
	},
	{"keywords that nothing reaches", `{"type": "integer", "uniqueItems": true, "pattern": "(?=a)", "$defs": {"a": {"contains": {}}}}`, list(`1`), list(`[]`)},
}

func TestSchemas(t *testing.T) {
	finished := 0
	for _, c := range schemaCases {
		t.Run(c.name, func(t *testing.T) {
			textCase{schemaOf(c.schema), c.accept, c.reject}.check(t)
			validator, err := newValidator([]byte(c.schema))
			if err != nil {
				t.Fatal(err)
			}
			finished += checkSamples(t, mustCompile(t, schemaOf(c.schema)), validator, rand.New(rand.NewPCG(1, 2)), 20, 300)
		})
	}
	// A random walk seldom stumbles on an unanchored pattern, but finishes the others.
	if finished < 15*len(schemaCases) {
		t.Errorf("only %d walks finished", finished)
	}
}

func TestFormats(t *testing.T) {
	for format, example := range map[string]string{
		"date": "1999-12-31", "time": "23:59:01.5+05:30", "date-time": "2024-02-29T00:00:00Z", "duration": "P1Y2M3DT4H5M",
		"email": "first.last+tag@mail.example.org", "hostname": "a-1.example.com", "ipv4": "10.0.0.255", "ipv6": "2001:db8::ff00:42",
		"uuid": "123e4567-e89b-12d3-a456-426614174000", "uri": "https://u@example.com:80/a%20b?c=d#e", "uri-reference": "../a?b",
		"iri": "urn:a:b", "iri-reference": "#a", "uri-template": "/a/{b}", "json-pointer": "/a~1b/0", "relative-json-pointer": "1/a",
	} {
		t.Run(format, func(t *testing.T) {
			for _, template := range list(`{"type": "string", "format": %q}`, `{"type": ["string", "null"], "not": {"type": "string", "format": %q}}`) {
				schema := fmt.Sprintf(template, format)
				g := mustCompile(t, schemaOf(schema))
				if accepts(g, `"`+example+`"`) == strings.Contains(schema, `"not"`) {
					t.Errorf("%s is wrong about %s", schema, example)
				}
				validator, err := newValidator([]byte(schema))
				if err != nil {
					t.Fatal(err)
				}
				if checkSamples(t, g, validator, rand.New(rand.NewPCG(1, 2)), 50, 400) == 0 {
					t.Error("no walk finished")
				}
			}
		})
	}
}

func TestNumbersAgainstArithmetic(t *testing.T) {
	m := schemaMaker{rand.New(rand.NewPCG(1, 2))}
	decimal := func() (string, *big.Rat) {
		text := m.pick("", "-") + m.pick("0", "1", "9", "10", "12", "99", "100", "120") + m.pick("", "", ".0", ".05", ".5", ".50", ".51")
		x, _ := new(big.Rat).SetString(text)
		return text, x
	}
	for range 300 {
		loText, lo := decimal()
		hiText, hi := decimal()
		kind, lower, upper := m.pick("integer", "number"), m.pick("minimum", "exclusiveMinimum", "x"), m.pick("maximum", "exclusiveMaximum", "y")
		step := m.pick("0.01", "0.01", "0.5", "3", "1.5")
		schema := fmt.Sprintf(`{"type": %q, %q: %s, %q: %s, "multipleOf": %s}`, kind, lower, loText, upper, hiText, step)
		g, _ := Compile(t.Context(), schemaOf(schema), testVocabulary)
		for range 100 {
			text, x := decimal()
			quotient, _ := new(big.Rat).SetString(step)
			want := quotient.Quo(x, quotient).IsInt() && (kind == "number" || !strings.Contains(text, ".")) &&
				x.Cmp(lo) >= map[string]int{"exclusiveMinimum": 1, "x": -1}[lower] && x.Cmp(hi) <= map[string]int{"exclusiveMaximum": -1, "y": 1}[upper]
			if got := g != nil && accepts(g, text); got != want && (got || x.Sign() != 0 || text[0] != '-') {
				t.Fatalf("%s on %s: %v", schema, text, got)
			}
		}
	}
}

func TestJSONOptions(t *testing.T) {
	tool := []byte(`{"$defs": {"n": {"type": "integer"}}, "properties": {
		"list": {"type": "array", "items": {"anyOf": [{"$ref": "#/$defs/n"}, {"type": "string"}]}},
		"text": {"type": ["string", "null"], "minLength": 2}, "unit": {"enum": ["a\"b", "x</p>"]}}}`)
	at := func(name string) JSONOptions { return JSONOptions{Pointer: "/properties/" + name} }
	for name, c := range map[string]textCase{
		"no whitespace": {JSON(JSONOptions{DisableAnyWhitespace: true}), list(`{"a":[1," "]}`), list(`{"a": 1}`, `[ ]`)},
		"pattern":       {JSON(JSONOptions{WhitespacePattern: `[ x]{0,3}`}), list(`{   "a"  :   1}`), list("[\n]", `[    ]`, `[x]`)},
		"closed": {
			JSONSchema([]byte(`{"properties": {"a": {"type": "object"}, "b": {"properties": {}, "additionalProperties": true}}}`), JSONOptions{DisableAdditionalProperties: true}),
			list(`{"a": {"x": 1}, "b": {"x": 1}}`), list(`{"x": 1}`),
		},
		"pointer":    {JSONSchema(tool, at("list")), list(`[1, "a"]`), list(`[null]`, `{}`)},
		"raw string": {RawValue(tool, at("text"), "</p>"), list("a\n\"\\", "null", "</p"), list("a", "a</p>")},
		"raw enum":   {RawValue(tool, at("unit"), "</p>"), list(`a"b`), list(`"a\"b"`, "x</p>")},
		"raw string or container": {
			RawValue([]byte(`{"type": ["string", "array", "object"], "maxLength": 2}`), JSONOptions{}, "</p>"),
			list("ab", `["</p"]`, `{"a": "b"}`), list(`["</p>"]`, `{"</p>": 1}`, `{"a": ["</p>"]}`),
		},
		"raw array": {RawValue(tool, at("list"), "</p>"), list(`["a\n"]`), list(`[a]`)},
		"quoted":    {QuotedValue(tool, JSONOptions{}, Literal("'"), "'"), list(`{list:[1,'"'],unit:'a"b',more:{k:''}}`), list(`{"list":[]}`, `{text:'a'b'}`, `{list:1}`)},
	} {
		t.Run(name, c.check)
	}
}

func FuzzJSONSchema(f *testing.F) {
	for _, c := range schemaCases {
		f.Add([]byte(c.schema))
	}
	for seed := range uint64(20) {
		f.Add([]byte(schemaMaker{rand.New(rand.NewPCG(seed, 1))}.schema(2)))
	}
	f.Fuzz(func(t *testing.T, schema []byte) {
		g, err := Compile(t.Context(), JSONSchema(schema, JSONOptions{}), testVocabulary)
		if err != nil {
			return
		}
		random := rand.New(rand.NewPCG(1, 2))
		if validator, err := newValidator(schema); err == nil {
			checkSamples(t, g, validator, random, 2, 60)
		} else if text, finished := sample(t, g, random, 60); finished && !json.Valid([]byte(text)) {
			t.Errorf("%q is not JSON", text)
		}
	})
}

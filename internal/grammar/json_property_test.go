package grammar

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

var randomSchemas = flag.Int("random-schemas", 1000, "how many random schemas to try")

// A schemaMaker combines keywords at random. Its names and numbers are few, so that the keywords collide.
type schemaMaker struct{ *rand.Rand }

func (m schemaMaker) pick(options ...string) string { return options[m.IntN(len(options))] }

func (m schemaMaker) value() string {
	return m.pick(`null`, `true`, `false`, `0`, `1`, `2.0`, `-3`, `10`, `1.5`, `-0.25`, `""`, `"a"`, `"ab"`, `"b1"`, `"é\n"`, `[]`, `[1]`, `[1,1]`,
		`["a",2]`, `{}`, `{"a":1}`, `{"a":"a"}`, `{"b":null}`)
}

func (m schemaMaker) list(item func() string) string {
	items := make([]string, 1+m.IntN(3))
	for i := range items {
		items[i] = item()
	}
	return "[" + strings.Join(items, ",") + "]"
}

func (m schemaMaker) schema(depth int) string {
	if depth == 0 || m.IntN(12) == 0 {
		return m.pick(`true`, `false`, `{}`, `{"type":"integer"}`, `{"type":"string"}`, `{"const":1}`, `{"required":["a"]}`, `{"type":"null"}`)
	}
	sub := func() string { return m.schema(depth - 1) }
	inner := func() string { return m.pick(sub(), sub(), sub(), `{"$ref":"#"}`) }
	count := func() string { return fmt.Sprint(m.IntN(4)) }
	number := func() string { return m.pick("0", "1", "-1", "2", "10", "-12", "0.5", "-0.25", "1.05", "99.9", "1e3") }
	pattern := func() string {
		return m.pick(`"a"`, `"^a"`, `"b$"`, `"^[ab]*$"`, `"^(ab)+$"`, `"\\d"`, `"^.{2}$"`, `"^\\S+$"`, `"[\"\\\\\\n]"`, `"^$"`)
	}
	makers := []struct {
		names []string
		value func() string
	}{
		{[]string{"type"}, func() string {
			return m.pick(`"object"`, `"object"`, `"array"`, `"string"`, `"number"`, `"integer"`, `["string","null"]`, `["boolean","integer"]`)
		}},
		{[]string{"const"}, m.value},
		{[]string{"enum"}, func() string { return m.list(m.value) }},
		{[]string{"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}, number},
		{[]string{"multipleOf"}, func() string { return m.pick("2", "3", "0.5", "0.01", "1.5") }},
		{[]string{"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"}, count},
		{[]string{"pattern"}, pattern},
		{[]string{"items", "additionalProperties"}, inner},
		{[]string{"not", "propertyNames", "if", "then", "else"}, sub},
		{[]string{"allOf", "anyOf", "oneOf", "oneOf", "prefixItems"}, func() string { return m.list(sub) }},
		{[]string{"properties"}, func() string { return `{"a":` + inner() + m.pick(``, `,"b":`+inner(), `,"\"":`+inner()) + `}` }},
		{[]string{"patternProperties"}, func() string { return `{` + pattern() + `:` + inner() + m.pick(``, `,"c":`+inner()) + `}` }},
		{[]string{"required"}, func() string { return m.pick(`["a"]`, `["b"]`, `["a","b"]`, `["c"]`) }},
		{[]string{"dependentRequired"}, func() string { return m.pick(`{"a":["b"]}`, `{"b":["c"]}`) }},
		{[]string{"dependentSchemas"}, func() string { return `{"a":` + sub() + `}` }},
	}
	keywords := map[string]json.RawMessage{}
	for i := range 1 + m.IntN(6) {
		maker := makers[m.IntN(len(makers))]
		if i == 0 && m.IntN(2) == 0 {
			maker = makers[0]
		}
		name := m.pick(maker.names...)
		if keywords[name] = json.RawMessage(maker.value()); name == "then" || name == "else" {
			keywords["if"] = json.RawMessage(sub())
		}
	}
	text, _ := json.Marshal(keywords)
	return string(text)
}

// Under any schema, the masks lead only to valid texts. Scalars have no order of properties to narrow them, so the
// grammar and the validator agree on those both ways.
func TestRandomSchemas(t *testing.T) {
	compiled, finished := 0, 0
	for seed := range uint64(*randomSchemas) {
		m := schemaMaker{rand.New(rand.NewPCG(seed, 0))}
		schema := []byte(m.schema(1 + m.IntN(3)))
		validator, err := newValidator(schema)
		if err != nil {
			t.Fatalf("%s: %v", schema, err)
		}
		g, err := Compile(t.Context(), JSONSchema(schema, JSONOptions{}), testVocabulary)
		if err != nil && !strings.Contains(err.Error(), "no text can satisfy") {
			continue
		}
		if g != nil {
			compiled++
			finished += checkSamples(t, g, validator, m.Rand, 6, 150)
		}
		for _, text := range []string{`null`, `true`, `0`, `1`, `2`, `-3`, `12`, `1000`, `1.5`, `-0.25`, `1.05`, `""`, `"a"`, `"ab"`, `"b1"`, `"é\n"`, `[]`, `{}`} {
			// A constant is written as the schema spells it, which is 2.0 here.
			if got := g != nil && (accepts(g, text) || accepts(g, text+".0")); got != (validate(validator, text) == nil) {
				t.Errorf("accepted %s: %v", text, got)
			}
		}
		if t.Failed() {
			t.Fatalf("seed %d: %s", seed, schema)
		}
	}
	t.Logf("%d texts finished under %d schemas", finished, compiled)
	if compiled < *randomSchemas/2 || finished < 4*compiled {
		t.Error("too few were checked")
	}
}

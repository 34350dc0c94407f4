package turn

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/grammar"
)

// This file is the grammar of arguments that are written one by one. The markup takes the
// place of the outermost JSON object, so that level of the schema is enforced here.

// outerKeywords are the keywords that are enforced at that level, or that assert nothing.
var outerKeywords = []string{
	"type", "properties", "required", "additionalProperties",
	"$schema", "$id", "$comment", "$defs", "definitions", "title", "description", "default", "examples", "deprecated", "strict",
}

const anyKey = `[\w.-]{1,64}`

var (
	writableKey   = regexp.MustCompile(`^[^\s<>{}()"=:]([^\n<>{}"=:]{0,200}[^\s<>{}"=:])?$`)
	pointerEscape = strings.NewReplacer("~", "~0", "/", "~1")
)

func propertyPointer(key string) string { return "/properties/" + pointerEscape.Replace(key) }

// arguments gives the arguments that a tool's schema declares, in its order. If it declares none, they may have any keys.
func (w *grammarWriter) arguments(m *markup, tool *Tool) grammar.Expr {
	for _, keyword := range members(tool.Parameters) {
		if !slices.Contains(outerKeywords, keyword.key) && !strings.HasPrefix(keyword.key, "x-") {
			w.refuse("the strict tool %.80q has %.40s at the top of its parameters, which can't be enforced in this model's format", tool.Name, keyword.key)
		}
	}
	var listed []string
	_ = json.Unmarshal(memberOf(tool.Parameters, "required"), &listed) // The grammar checks the schema's shape.
	required := map[string]bool{}
	for _, key := range listed {
		required[key] = true
	}
	comma, properties, types := w.text(m.comma), members(memberOf(tool.Parameters, "properties")), tool.types()

	// first matches the arguments from some property on if none has been written yet, and later if one has.
	var first, later grammar.Expr
	if others := memberOf(tool.Parameters, "additionalProperties"); properties == nil && others != nil && string(others) != "false" {
		other := w.argument(m, grammar.Regex(anyKey), tool.Parameters, "/additionalProperties", types(""))
		first = grammar.Optional(grammar.Sequence(other, grammar.Repeat(grammar.Sequence(comma, other), 0, grammar.Unbounded)))
	}
	for _, p := range slices.Backward(properties) {
		if !writableKey.MatchString(p.key) {
			w.refuse("the strict tool %.80q has the property %.80q, whose name this model's format can't hold", tool.Name, p.key)
		}
		one := w.argument(m, grammar.Literal(p.key), tool.Parameters, propertyPointer(p.key), types(p.key))
		if required[p.key] {
			first, later = grammar.Sequence(one, later), grammar.Sequence(comma, one, later)
		} else {
			first, later = grammar.Choice(grammar.Sequence(one, later), first), grammar.Sequence(grammar.Optional(grammar.Sequence(comma, one)), later)
		}
		delete(required, p.key)
	}
	if i := slices.IndexFunc(listed, func(key string) bool { return required[key] }); i >= 0 {
		w.refuse("the strict tool %.80q has %.80q in required but not in properties, which can't be enforced in this model's format", tool.Name, listed[i])
	}
	return first
}

// argument gives one argument, whose value has the subschema at pointer.
func (w *grammarWriter) argument(m *markup, key grammar.Expr, schema []byte, pointer string, types typeSet) grammar.Expr {
	options := w.JSON
	options.Pointer = pointer
	// Where the markup says whether a value is a string, one that could be something else is written as JSON.
	asJSON := strings.Contains(m.argument, string(isStringSlot)) && types != stringType
	return w.fill(m.argumentPattern, func(s slot, end string) grammar.Expr {
		switch {
		case s == keySlot:
			return key
		case s == isStringSlot && asJSON:
			return grammar.Literal("false")
		case s == isStringSlot:
			return grammar.Literal("true")
		case s == textSlot && !asJSON:
			return grammar.RawValue(schema, options, end)
		case m.quote != "":
			return grammar.QuotedValue(schema, options, w.text(m.quote), m.quote)
		}
		return grammar.JSONSchema(schema, options)
	})
}

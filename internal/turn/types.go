package turn

import (
	"bytes"
	"encoding/json"
	"strings"
)

// A typeSet is the JSON types that an argument may have.
type typeSet uint8

const (
	stringType typeSet = 1 << iota
	numberType
	booleanType
	nullType
	arrayType
	objectType
	quotedType // A string as JSON writes it, where plain text would keep its quotation marks.
	anyType    = quotedType - 1
)

var typesByName = map[string]typeSet{
	"string": stringType, "number": numberType, "integer": numberType,
	"boolean": booleanType, "null": nullType, "array": arrayType, "object": objectType,
}

// typeOf gives the type of a value, which must be valid JSON with no white space before it.
func typeOf(value []byte) typeSet {
	if i := strings.IndexByte(`"tfn[{`, value[0]); i >= 0 {
		return []typeSet{stringType, booleanType, booleanType, nullType, arrayType, objectType}[i]
	}
	return numberType
}

// convert gives the JSON for an argument that was written as plain text.
// Text that is a value of no other allowed type is a string.
func (allowed typeSet) convert(text string) []byte {
	if value, ok := parseLiteral(text, ""); ok && (typeOf(value)&allowed&^stringType != 0 || allowed&quotedType != 0) {
		return value
	}
	return appendString(nil, text)
}

// types gives a function that looks up the types of the tool's arguments. The tool may be nil.
func (t *Tool) types() func(key string) typeSet {
	var root any
	if t != nil {
		root = decode(t.Parameters)
	}
	return func(key string) typeSet {
		search, object := typeSearch{root: root}, resolve(root, root)
		if property := at(object, "properties", key); property != nil {
			return search.types(property)
		}
		return search.types(at(object, "additionalProperties"))
	}
}

// decode gives the value of some JSON, with its numbers as they were written, or nil if it has none.
func decode(data []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if decoder.Decode(&value) != nil {
		return nil
	}
	return value
}

// at follows a path of keys through objects. It gives nil if the path leads nowhere.
func at(value any, path ...string) any {
	for _, key := range path {
		object, _ := value.(map[string]any)
		value = object[key]
	}
	return value
}

// resolve gives the schema that schema refers to within root, or schema itself if it is no reference.
// It follows only a plain JSON Pointer, and gives nil, which allows every type, for any other reference.
func resolve(root, schema any) any {
	ref, ok := at(schema, "$ref").(string)
	if !ok {
		return schema
	}
	if path := strings.Split(ref, "/"); path[0] == "#" {
		return at(root, path[1:]...)
	}
	return nil
}

// A typeSearch finds the types that a schema allows. References may form cycles, so it counts its steps.
type typeSearch struct {
	root  any
	steps int
}

func (s *typeSearch) types(schema any) typeSet {
	if s.steps++; s.steps > maxDepth {
		return anyType
	}
	allowed := anyType
	// narrow keeps the types that one of a keyword's alternatives has.
	narrow := func(keyword string, types func(any) typeSet) {
		alternatives, isList := at(schema, keyword).([]any)
		if !isList || keyword == "const" {
			alternatives = []any{at(schema, keyword)}
		}
		var union typeSet
		for _, alternative := range alternatives {
			union |= types(alternative)
		}
		if union != 0 {
			allowed &= union
		}
	}
	keywords, _ := schema.(map[string]any)
	for _, keyword := range []string{"type", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"} {
		if _, given := keywords[keyword]; !given {
			continue
		}
		switch keyword {
		case "type":
			narrow(keyword, func(name any) typeSet { text, _ := name.(string); return typesByName[text] })
		case "enum", "const":
			narrow(keyword, func(value any) typeSet { return typeOf(encode(value)) })
		case "$ref":
			allowed &= s.types(resolve(s.root, schema))
		default:
			narrow(keyword, s.types)
		}
	}
	if keywords["nullable"] == true {
		allowed |= nullType
	}
	return allowed
}

// encode gives the JSON of a value that was made from JSON.
func encode(value any) []byte {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // What came from JSON always encodes.
	return bytes.TrimSpace(data.Bytes())
}

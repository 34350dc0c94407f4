package turn

import (
	"context"
	"slices"
	"sync"

	"github.com/hotseat/hotseat/internal/grammar"
)

// Between tags, the string "12" and the number 12 are the same text. A strict tool's grammar allows that text
// if either one is valid, so the parser must pick one that is. This file asks the schema's own grammar which.

// byteVocabulary has a token for each byte, and then an end token.
var byteVocabulary = sync.OnceValue(func() *grammar.Vocabulary {
	return grammar.NewVocabulary(endOfBytes+1, func(id int) ([]byte, bool) { return []byte{byte(id)}, id == endOfBytes }, []int{endOfBytes})
})

const endOfBytes = 256

// argumentValue gives the JSON for an argument that was written as plain text. The tool may be nil.
func (s *Syntax) argumentValue(tool *Tool, key string, allowed typeSet, text string) []byte {
	value := allowed.convert(text)
	if ambiguous := allowed&stringType != 0 && typeOf(value) != stringType; ambiguous && tool != nil && tool.Strict && !s.valid(tool, key, value) {
		return appendString(nil, text)
	}
	return value
}

// valid reports whether a value satisfies the schema of a tool's argument. Any value does if that schema has no grammar.
func (s *Syntax) valid(tool *Tool, key string, value []byte) bool {
	pointer := "/additionalProperties"
	if memberOf(memberOf(tool.Parameters, "properties"), key) != nil {
		pointer = propertyPointer(key)
	}
	compiled, _ := s.argumentGrammars.LoadOrStore([2]string{tool.Name, pointer}, sync.OnceValues(func() (*grammar.Grammar, error) {
		// The limits of a schema bound this work, so it needs no context to end it.
		return grammar.Compile(context.Background(), grammar.JSONSchema(tool.Parameters, grammar.JSONOptions{Pointer: pointer}), byteVocabulary())
	}))
	g, err := compiled.(func() (*grammar.Grammar, error))()
	if err != nil {
		return true
	}
	matcher := g.Start()
	return !slices.ContainsFunc(value, func(b byte) bool { return matcher.Advance(int(b)) != nil }) && matcher.Advance(endOfBytes) == nil
}

package turn

import (
	"crypto/rand"
	"slices"
	"strings"
)

// A CallFormat is how a family of models writes tool calls.
type CallFormat struct {
	names     []string // vLLM's names for its parser.
	markups   []*markup
	reasoning *ReasoningFormat                // Set if the calls can't be read without it.
	id        func(name string, n int) string // Set if the chat template needs ids of some shape.
}

// A ReasoningFormat is how a family of models sets its reasoning apart.
type ReasoningFormat struct {
	names       []string // vLLM's names for its parser.
	open, close []string // The first of each is the usual one.
	implied     bool     // A reply begins with reasoning even if nothing opens it.
	endsAtCall  bool     // A call ends the reasoning too.
	frames      []string // Markers around the content, which are dropped.
}

func spelled(spellings ...spelling) (markups []*markup) {
	for _, s := range spellings {
		markups = append(markups, s.compile())
	}
	return markups
}

var callFormats = []*CallFormat{
	{names: []string{"hermes"}, markups: spelled(spelling{call: "<tool_call>\n$object\n</tool_call>", between: "\n"})},
}

var reasoningFormats = []*ReasoningFormat{
	{names: []string{"qwen3"}, open: []string{"<think>"}, close: []string{"</think>"}, endsAtCall: true},
	{names: []string{"deepseek_r1"}, open: []string{"<think>"}, close: []string{"</think>"}, implied: true},
}

// CallFormatNamed gives the format that vLLM's tool-call parser of that name reads, or nil.
func CallFormatNamed(name string) *CallFormat {
	if i := slices.IndexFunc(callFormats, func(f *CallFormat) bool { return slices.Contains(f.names, name) }); i >= 0 {
		return callFormats[i]
	}
	return nil
}

// ReasoningFormatNamed gives the format that vLLM's reasoning parser of that name reads, or nil.
func ReasoningFormatNamed(name string) *ReasoningFormat {
	if i := slices.IndexFunc(reasoningFormats, func(f *ReasoningFormat) bool { return slices.Contains(f.names, name) }); i >= 0 {
		return reasoningFormats[i]
	}
	return nil
}

// newID makes an id for the call that n others precede in its conversation.
func (f *CallFormat) newID(name string, n int) string {
	if f.id != nil {
		return f.id(name, n)
	}
	return "chatcmpl-tool-" + strings.ToLower(rand.Text())
}

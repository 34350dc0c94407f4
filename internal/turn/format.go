package turn

import (
	"crypto/rand"
	"slices"
	"strings"
)

// A CallFormat is how a family of models writes tool calls.
type CallFormat struct {
	names     string                          // vLLM's names for its parser, with spaces between them.
	markups   []*markup                       // The parser reads any of them. The first is the one that is written.
	reasoning *ReasoningFormat                // It is set if the calls can't be read without it.
	id        func(name string, n int) string // It is set if the chat template needs ids of some shape.
	template  *responseTemplate               // If it is set, the parser follows it in place of the markups.
}

// A ReasoningFormat is how a family of models sets its reasoning apart.
type ReasoningFormat struct {
	names       string   // vLLM's names for its parser, with spaces between them.
	open, close []string // The parser reads any of them. The first of each is the one that is written.
	implied     bool     // A reply begins with reasoning even if nothing opens it.
	endsAtCall  bool     // A call ends the reasoning too.

	ends    []string // The special tokens that end a turn, even where a checkpoint's configs leave them out.
	efforts []string // The levels of effort that the models know, if their template takes any word for one.

	// These are for a turn that is a series of messages.
	resume string   // It follows the reasoning.
	answer string   // It precedes the content.
	frames []string // The parser drops all of these.

	template *responseTemplate // If it is set, the parser follows it in place of the markers.
}

func row(names string, spellings ...spelling) *CallFormat {
	f := &CallFormat{names: names}
	for _, s := range spellings {
		f.markups = append(f.markups, s.compile())
	}
	return f
}

func (f *CallFormat) withIDs(id func(name string, n int) string) *CallFormat {
	f.id = id
	return f
}

func (f *CallFormat) within(reasoning *ReasoningFormat) *CallFormat {
	f.reasoning = reasoning
	return f
}

// CallFormatNamed gives the format that vLLM's tool-call parser of that name reads, or nil.
func CallFormatNamed(name string) *CallFormat {
	for _, f := range callFormats {
		if slices.Contains(strings.Fields(f.names), name) {
			return f
		}
	}
	return nil
}

// ReasoningFormatNamed gives the format that vLLM's reasoning parser of that name reads, or nil.
func ReasoningFormatNamed(name string) *ReasoningFormat {
	for _, f := range reasoningFormats {
		if slices.Contains(strings.Fields(f.names), name) {
			return f
		}
	}
	return nil
}

// reasoningIn gives the first format whose opening marker a text holds, or nil.
func reasoningIn(text string) *ReasoningFormat {
	for _, f := range reasoningFormats {
		if strings.Contains(text, strings.TrimSpace(f.open[0])) {
			return f
		}
	}
	return nil
}

// EndTokens gives the special tokens that must end a turn under a chat template, and those that must not,
// whatever the checkpoint's configs say. Both are nil for most formats.
func EndTokens(template string) (must, mustNot []string) {
	if f := reasoningIn(template); f != nil && f.ends != nil {
		return f.ends, f.close
	}
	return nil, nil
}

// Names lists, in order, the names of all the formats of calls and of reasoning.
func Names() (calls, reasoning []string) {
	for _, f := range callFormats {
		calls = append(calls, strings.Fields(f.names)...)
	}
	for _, f := range reasoningFormats {
		reasoning = append(reasoning, strings.Fields(f.names)...)
	}
	slices.Sort(calls)
	slices.Sort(reasoning)
	return calls, reasoning
}

// Name gives the first of the format's names.
func (f *CallFormat) Name() string { return strings.Fields(f.names)[0] }

// Name gives the first of the format's names.
func (f *ReasoningFormat) Name() string { return strings.Fields(f.names)[0] }

// Reasoning gives the format that is part of the same markup, without which the calls can't be read. Most have none.
func (f *CallFormat) Reasoning() *ReasoningFormat { return f.reasoning }

// newID makes an id for the call that n others precede in its conversation.
func (f *CallFormat) newID(name string, n int) string {
	if f.id != nil {
		return f.id(name, n)
	}
	return "chatcmpl-tool-" + strings.ToLower(rand.Text())
}

// Markup gives a text that holds every marker of the syntax. The decoder
// must pass on each special token that occurs in it, or the parser would miss it.
func (s *Syntax) Markup() string {
	var parts []string
	if t := s.responseTemplate(); t != nil {
		parts = append(parts, t.markup)
	}
	if r := s.Reasoning; r != nil {
		parts = slices.Concat(parts, r.open, r.close, r.frames)
	}
	if s.Calls != nil {
		for _, m := range s.Calls.markups {
			parts = append(parts, m.open, m.call, m.close, m.argument, m.quote)
		}
	}
	return strings.Join(parts, "\n")
}

func (s *Syntax) responseTemplate() *responseTemplate {
	switch {
	case s.Calls != nil && s.Calls.template != nil:
		return s.Calls.template
	case s.Reasoning != nil:
		return s.Reasoning.template
	}
	return nil
}

// Package turn reads an assistant's turn: it splits the text that a model
// writes into reasoning, content and tool calls, as the text arrives.
//
// Each family of models has its own markup, and each markup is a row of a table
// (formats.go). The row drives both the parser and the grammar that makes a model
// write a call, so whatever the grammar allows, the parser reads.
//
// The parser never fails, and how the text is cut into pieces never changes what
// it finds. Markup that goes wrong before a call has been announced comes back as
// content. A stream can't take an announcement back, so a call that goes wrong later
// stays a call. Its arguments are left unfinished, so that no client runs half of a
// call, and the text from the fault onward comes back as content.
package turn

import (
	"encoding/json"
	"sync"
)

// Kind says what an Event adds to a turn.
type Kind uint8

// The kinds of event.
const (
	Content   Kind = iota // Text is more of the answer.
	Reasoning             // Text is more of the reasoning.
	Call                  // A call begins, and Text is the tool's name.
	Arguments             // Text is more of the latest call's arguments, which add up to a JSON object.
)

// An Event is a part of a turn. It is final: later events only add to it.
type Event struct {
	Kind  Kind
	Text  string
	Index int    // For Call and Arguments, how many calls came before this one.
	ID    string // For Call, an id of the shape that the model's chat template expects back.
}

// A Tool is a function that the model may call.
type Tool struct {
	Name       string
	Parameters json.RawMessage // A JSON Schema, or nil.
	Strict     bool            // A constrained call's arguments must fit Parameters.
}

// A Syntax says how the replies to one request are written. Its zero value reads everything
// as content. It must not change once it is in use, and any number of parsers may then share it.
type Syntax struct {
	Reasoning *ReasoningFormat // If it is nil, any reasoning stays in the content.
	Calls     *CallFormat      // If it is nil, any calls stay in the content.
	Tools     []Tool           // Their schemas give types to arguments that are written as plain text.

	// Prompt is the text before the reply, which may have opened or closed the reasoning already.
	// Prefill is the assistant's message that the reply continues, if there is one.
	Prompt, Prefill string

	SingleCall        bool // Calls after the first are dropped.
	HideReasoning     bool // The reasoning is dropped.
	ConstrainedAnswer bool // The content has a format, so once it has begun, nothing in it is markup.
	PriorCalls        int  // The number of calls in the conversation so far, by which some formats number their ids.

	argumentGrammars sync.Map // By tool and JSON Pointer. The method valid compiles each when it first needs it.
}

func (s *Syntax) tool(name string) *Tool {
	for i := range s.Tools {
		if s.Tools[i].Name == name {
			return &s.Tools[i]
		}
	}
	return nil
}

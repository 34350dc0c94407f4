// Package fault makes errors that code can act on without reading their text.
// An error's kind, the option or the prompt at fault, and the options that its
// advice mentions are all fields. They survive wrapping with %w and, by way of
// [Of], a trip through JSON to another process.
//
//	fault.NeverFits.Errorf("a GPU can't run this model: use %s", fault.Setting("devices", "cpu"))
//
// That error matches errors.Is(err, fault.NeverFits). Its message says
// --devices cpu, and [Error.Spell] lets Python say devices="cpu" in its place.
package fault

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Kind is what an error means to a caller. Test for one with errors.Is.
type Kind string

// The kinds. Their text travels between processes, so it must not change.
const (
	BadOption  Kind = "invalid option"  // An option is unknown, unsupported or out of range.
	BadApp     Kind = "invalid app"     // An app's name, replicas or limits are wrong.
	BadModel   Kind = "invalid model"   // The model doesn't exist, or its files can't be used.
	BadRequest Kind = "invalid request" // A request was refused, and the model is unharmed.
	NeverFits  Kind = "never fits"      // The model wouldn't fit even on empty devices.
	Busy       Kind = "busy"            // The model would fit if others left.
	LinkFailed Kind = "link failed"     // The GPUs couldn't sum in the way that was tried. A new process may try another.
	Closed     Kind = "closed"          // The model's owner has closed it.
)

func (k Kind) Error() string { return string(k) }

// Errorf is [Errorf] for an error of this kind.
func (k Kind) Errorf(format string, args ...any) error {
	e := newError(format, args...)
	e.Kind = k
	return e
}

// Mark gives err this kind, and leaves its message as it is. Nil stays nil.
func (k Kind) Mark(err error) error {
	if err == nil {
		return nil
	}
	e := Of(err)
	e.Kind = k
	return e
}

// Error is an error with its facts as fields.
type Error struct {
	Kind   Kind   `json:"kind,omitempty"`
	Option string `json:"option,omitempty"` // The key of the option at fault, as in max_model_len.
	Prompt *int   `json:"prompt,omitempty"` // The index of the prompt at fault, among several.

	// Message spells options as flags, and leaves out the prompt's index.
	Message  string    `json:"message"`
	Mentions []Mention `json:"mentions,omitempty"` // In the order of Message.

	cause error // Only in the process that made the error.
}

func (e *Error) Error() string { return e.Spell(Mention.String) }
func (e *Error) Unwrap() error { return e.cause }

// Is matches the error's kind.
func (e *Error) Is(target error) bool { return e.Kind != "" && target == e.Kind }

// Errorf is fmt.Errorf for a message whose arguments may include a [Mention].
func Errorf(format string, args ...any) error { return newError(format, args...) }

// OptionErrorf makes a BadOption error that blames the option with this key.
func OptionErrorf(key, format string, args ...any) error {
	e := newError(format, args...)
	e.Kind, e.Option = BadOption, key
	return e
}

// AtPrompt blames the prompt with this index, in place of any that err blames.
func AtPrompt(index int, err error) error {
	e := Of(err)
	e.Prompt = &index
	return e
}

func newError(format string, args ...any) *Error {
	e := Of(fmt.Errorf(format, args...))
	for i, arg := range args {
		switch arg := arg.(type) {
		case Mention:
			arg.At = position(format, args, i)
			e.addMention(arg)
		case error: // One that is quoted with %v keeps its mentions too.
			e.addMentionsOf(Of(arg))
		}
	}
	return e
}

// Of gathers the facts of err's whole chain into one Error, which wraps err.
// Where errors disagree, the outermost wins.
func Of(err error) *Error {
	var causes []error
	switch err := err.(type) { //nolint:errorlint // This function is the walk along the chain.
	case *Error:
		e := *err
		e.Mentions, e.cause = slices.Clone(e.Mentions), err
		return &e
	case Kind:
		return &Error{Kind: err, Message: string(err), cause: err}
	case interface{ Unwrap() error }:
		causes = []error{err.Unwrap()}
	case interface{ Unwrap() []error }:
		causes = err.Unwrap()
	}
	e := &Error{Message: err.Error(), cause: err}
	for _, cause := range causes {
		if cause == nil {
			continue
		}
		inner := Of(cause)
		e.Kind, e.Option = cmp.Or(e.Kind, inner.Kind), cmp.Or(e.Option, inner.Option)
		if e.Prompt == nil && inner.Prompt != nil { // The index goes in front of the whole message.
			e.Prompt, e.Message = inner.Prompt, strings.Replace(e.Message, inner.Error(), inner.Message, 1)
		}
		e.addMentionsOf(inner)
	}
	return e
}

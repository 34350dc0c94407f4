package hotseat

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/library"
)

var (
	// ErrClosed is the error of a call on a model that is closed, or that is closed during the call.
	ErrClosed = errors.New("the model is closed")

	// ErrNeverFits means that the model wouldn't fit even on empty devices. The
	// error that wraps it says what is needed, what there is and what would fit.
	ErrNeverFits = errors.New("the model can never fit")
)

// BusyError means that the model would fit if others left: other programs, or
// pinned models of this one. See [Options.Wait].
type BusyError struct {
	Holders []Holder
	message string
}

func (e *BusyError) Error() string { return e.message }

// Holder is a model, or some other use of memory, that is in the way.
type Holder struct {
	Name  string
	PID   int   // Of the process that holds the memory, or 0 if that isn't known.
	Bytes int64 // Over all of its devices.
}

// RequestError means that a call's prompts or parameters were refused. The model is unharmed.
type RequestError struct {
	Param   string // The one at fault, as the HTTP API spells it, if there is just one.
	Message string
}

func (e *RequestError) Error() string { return e.Message }

// rewordedError has a message in this package's terms, and still matches its cause.
type rewordedError struct {
	message string
	cause   error
}

func (e *rewordedError) Error() string { return e.message }
func (e *rewordedError) Unwrap() error { return e.cause }

// publicError puts this package's errors in place of the internal ones that callers can't name.
func publicError(err error) error {
	f := library.Classify(err, asField)
	switch f.Kind {
	case fault.Closed:
		return ErrClosed
	case fault.NeverFits:
		return &rewordedError{f.Message, ErrNeverFits}
	case fault.BadRequest:
		return &RequestError{Param: f.Param, Message: f.Message}
	case fault.Busy:
		busy := &BusyError{message: f.Message}
		for _, h := range f.Holders {
			busy.Holders = append(busy.Holders, Holder(h))
		}
		return busy
	}
	return &rewordedError{f.Message, err}
}

// asField spells an option as its field of Options.
func asField(option fault.Mention) string {
	if option.IsCommand {
		return "LLM." + strings.ToUpper(option.Key[:1]) + option.Key[1:]
	}
	field, ok := reflect.TypeFor[Options]().FieldByNameFunc(func(name string) bool {
		return strings.EqualFold(name, strings.ReplaceAll(option.Key, "_", ""))
	})
	switch {
	case !ok:
		return option.Key
	case option.Value == "" || field.Type.Kind() != reflect.String:
		return "Options." + field.Name
	}
	return fmt.Sprintf("Options.%s = %q", field.Name, option.Value)
}

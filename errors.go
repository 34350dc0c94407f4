package hotseat

import (
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/plan"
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

// rewordedError is its cause, in other words.
type rewordedError struct {
	message string
	cause   error
}

func (e *rewordedError) Error() string { return e.message }
func (e *rewordedError) Unwrap() error { return e.cause }

// publicError puts this package's errors in place of the internal ones that callers can't name.
func publicError(err error) error {
	message := fault.Of(err).Spell(asField)
	if errors.Is(err, fault.NeverFits) {
		return &rewordedError{message, ErrNeverFits}
	}
	if busy, ok := errors.AsType[*plan.BusyError](err); ok {
		e := &BusyError{message: message}
		for _, h := range busy.Holders {
			e.Holders = append(e.Holders, Holder{Name: h.App, PID: h.PID, Bytes: h.Bytes})
		}
		return e
	}
	if refusal, ok := errors.AsType[*openai.Error](err); ok && refusal.Status < http.StatusInternalServerError {
		e := &RequestError{Message: message}
		if refusal.Param != nil {
			e.Param = *refusal.Param
		}
		return e
	}
	return &rewordedError{message, err}
}

// asField spells an option as its field of Options.
func asField(option fault.Mention) string {
	key, value := option.Key, option.Value
	if option.IsCommand {
		return "LLM." + strings.ToUpper(key[:1]) + key[1:]
	}
	field, ok := reflect.TypeFor[Options]().FieldByNameFunc(func(name string) bool {
		return strings.EqualFold(name, strings.ReplaceAll(key, "_", ""))
	})
	switch {
	case !ok:
		return key
	case value == "" || field.Type.Kind() != reflect.String:
		return "Options." + field.Name
	}
	return fmt.Sprintf("Options.%s = %q", field.Name, value)
}

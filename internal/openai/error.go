package openai

import (
	"encoding/json"
	"errors"
	"net/http"

	"github.com/hotseat/hotseat/internal/fault"
)

// Error is a failed request, as vLLM reports one.
type Error struct {
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"` // The field at fault, if there is one.
	Status  int     `json:"code"`

	facts *fault.Error
}

// FactsHeader is set in a request to ask for the Facts of any ErrorBody.
const FactsHeader = "Hotseat-Error-Facts"

// ErrorBody is how an Error travels, as a reply or as an event of a stream.
type ErrorBody struct {
	Error *Error       `json:"error"`
	Facts *fault.Error `json:"facts,omitempty"` // What Error says, as fields for hotseat's own client.
}

// NewErrorBody gives AsError(err), in the form that the request with this header wants.
func NewErrorBody(request http.Header, err error) ErrorBody {
	body := ErrorBody{Error: AsError(err)}
	if request.Get(FactsHeader) != "" {
		body.Facts = body.Error.facts
	}
	return body
}

// Err gives the error that the body carries, with its facts. It is nil if there is none.
func (b ErrorBody) Err() *Error {
	if b.Error != nil {
		b.Error.facts = b.Facts
	}
	return b.Error
}

func (e *Error) Error() string { return e.Message }

// Unwrap gives the options and the prompt that the message names, for package fault to find.
func (e *Error) Unwrap() error {
	if e.facts == nil {
		return nil
	}
	return e.facts
}

// Errorf makes an error with an HTTP status. Its arguments may mention options, as those of fault.Errorf do.
func Errorf(status int, format string, args ...any) *Error {
	kind, ok := errorTypes[status]
	if !ok {
		kind = http.StatusText(status)
	}
	err := fault.Errorf(format, args...)
	return &Error{Message: err.Error(), Type: kind, Status: status, facts: factsOf(err)}
}

// factsOf gives an error's facts, or nil if it names no option and no prompt.
func factsOf(err error) *fault.Error {
	if facts := fault.Of(err); len(facts.Mentions) > 0 || facts.Prompt != nil {
		return facts
	}
	return nil
}

var errorTypes = map[int]string{
	http.StatusBadRequest:          "BadRequestError",
	http.StatusNotFound:            "NotFoundError",
	http.StatusUnprocessableEntity: "UnprocessableEntityError",
	http.StatusInternalServerError: "InternalServerError",
	http.StatusNotImplemented:      "NotImplementedError",
	http.StatusServiceUnavailable:  "ServiceUnavailableError",
}

// Invalid makes a 400 that blames a field.
func Invalid(param, format string, args ...any) *Error {
	return Errorf(http.StatusBadRequest, format, args...).About(param)
}

// About blames a field, and returns e.
func (e *Error) About(param string) *Error {
	if param != "" {
		e.Param = &param
	}
	return e
}

// AsError gives the Error in err's chain with err's whole message, or else a 500.
func AsError(err error) *Error {
	if inner, ok := errors.AsType[*Error](err); ok {
		outer := *inner
		outer.Message, outer.facts = err.Error(), factsOf(err)
		return &outer
	}
	return Errorf(http.StatusInternalServerError, "%v", err)
}

// WriteError replies with AsError(err).
func WriteError(w http.ResponseWriter, err error) {
	failure := AsError(err)
	WriteJSON(w, failure.Status, ErrorBody{Error: failure})
}

// ParseError reads the body of a reply that failed, whatever its shape.
func ParseError(status int, body []byte) *Error {
	var parsed ErrorBody
	if json.Unmarshal(body, &parsed) == nil && parsed.Error != nil && parsed.Error.Message != "" {
		parsed.Error.Status = status
		return parsed.Err()
	}
	return Errorf(status, "%d %s: %.500s", status, http.StatusText(status), body)
}

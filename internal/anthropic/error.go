package anthropic

import (
	"net/http"

	"github.com/hotseat/hotseat/internal/openai"
)

// IsRoute reports whether a route's clients expect an ErrorBody.
func IsRoute(route string) bool { return route == Route || route == CountRoute }

// ErrorBody is how an error travels, as a reply or as the event "error" of a stream.
type ErrorBody struct {
	Type  string `json:"type"`
	Error struct {
		Type    string `json:"type"`
		Message string `json:"message"`
	} `json:"error"`
}

var errorTypes = map[int]string{
	http.StatusUnauthorized:          "authentication_error",
	http.StatusForbidden:             "permission_error",
	http.StatusNotFound:              "not_found_error",
	http.StatusRequestTimeout:        "timeout_error",
	http.StatusRequestEntityTooLarge: "request_too_large",
	http.StatusTooManyRequests:       "rate_limit_error",
	http.StatusServiceUnavailable:    "overloaded_error",
}

// ErrorBodyFor gives an error in this API's shape on its routes, and in OpenAI's on any other.
func ErrorBodyFor(route string, failure *openai.Error) any {
	if IsRoute(route) {
		return NewErrorBody(failure)
	}
	return openai.ErrorBody{Error: failure}
}

// NewErrorBody gives an error in this API's shape. Its type follows from its status.
func NewErrorBody(failure *openai.Error) ErrorBody {
	body := ErrorBody{Type: "error"}
	body.Error.Message = failure.Message
	switch kind, known := errorTypes[failure.Status]; {
	case known:
		body.Error.Type = kind
	case failure.Status < http.StatusInternalServerError:
		body.Error.Type = "invalid_request_error"
	default:
		body.Error.Type = "api_error"
	}
	return body
}

// fields gives this API's name for each field of a chat request that it names otherwise.
var fields = map[string]string{"stop": "stop_sequences", "response_format": "output_config.format", "thinking_token_budget": "thinking.budget_tokens"}

// Blame gives an error of the chat request, made to name the field of this API that caused it.
func Blame(err error) error { return openai.RenameField(err, fields) }

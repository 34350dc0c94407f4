package openai

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"reflect"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// NewEncoder is the encoder of every reply. It leaves <, > and & as they are.
func NewEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder
}

// WriteJSON replies with v.
func WriteJSON(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = NewEncoder(w).Encode(v) // It fails only if the client has gone.
}

// ReadBody reads a request's body, up to MaxBodyBytes.
func ReadBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	if r.ContentLength > MaxBodyBytes {
		return nil, TooLarge()
	}
	// The stated length saves growing the buffer, but is only believed so far.
	body := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), 1<<20)+bytes.MinRead))
	_, err := body.ReadFrom(http.MaxBytesReader(w, r.Body, MaxBodyBytes))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, TooLarge()
	}
	if refusal, ok := errors.AsType[*Error](err); ok {
		return nil, refusal
	}
	if err != nil {
		return nil, Invalid("", "reading the request: %v", err)
	}
	return body.Bytes(), nil
}

// TooLarge is the error of a request over MaxBodyBytes.
func TooLarge() *Error {
	return Errorf(http.StatusRequestEntityTooLarge, "the request is larger than %d MiB: split it into several", MaxBodyBytes>>20)
}

// Unmarshal parses a JSON object that a user wrote. Its errors are 400s that
// speak of JSON, not of Go. Fields that v lacks are ignored, as in vLLM.
func Unmarshal(data []byte, v any) error {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	switch {
	case !utf8.Valid(data):
		return Invalid("", "the request is not UTF-8")
	case !bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")):
		return Invalid("", "the request must be a JSON object, but it starts with %.20q", data)
	}
	if err := checkShape(data); err != nil {
		return err
	}
	return Decode(data, v)
}

// Decode parses a value from a request that Unmarshal has accepted, with errors of the same kind.
func Decode(data []byte, v any) error {
	err := json.Unmarshal(data, v)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return Invalid("", "the request is not valid JSON: %v, at byte %d", syntax, syntax.Offset)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		field := wireName(mismatch.Field)
		if respelt := respell(data, field, mismatch.Type); respelt != nil {
			return Decode(respelt, v)
		}
		return Invalid(field, "%s: expected %s, got %s", cmp.Or(field, "the value"), describe(mismatch.Type), mismatch.Value)
	}
	return err
}

// respell rewrites a field that vLLM would convert: numbers that are in quotes or
// are whole but end in .0, as spreadsheets and pandas write them, and booleans and
// numbers in each other's place. It gives nil if there is nothing to rewrite.
func respell(object []byte, field string, wanted reflect.Type) []byte {
	var fields map[string]json.RawMessage
	if json.Unmarshal(object, &fields) != nil {
		return nil
	}
	given, value := fields[field], ""
	switch zero := reflect.Zero(wanted); {
	case wanted.Kind() == reflect.Bool:
		value = map[string]string{"0": "false", "1": "true", "false": "false", "true": "true"}[strings.ToLower(strings.Trim(string(given), `"`))]
	case zero.CanInt() || zero.CanFloat():
		loose := regexp.MustCompile(`"(-?[0-9.]+)"([\s,\]}]|$)|([0-9])\.0+([\s,\]}]|$)`)
		value = cmp.Or(map[string]string{"false": "0", "true": "1"}[string(given)], loose.ReplaceAllString(string(given), "$1$2$3$4"))
	}
	if value == "" || value == string(given) {
		return nil
	}
	fields[field] = json.RawMessage(value)
	respelt, _ := json.Marshal(fields) // Nil if what was in quotes is no number.
	return respelt
}

// wireName drops the embedded structs, which encoding/json names in a field's path.
func wireName(path string) string {
	for {
		first, rest, found := strings.Cut(path, ".")
		if !found || (first != "unsupported" && first != "guided" && !strings.ContainsFunc(first, unicode.IsUpper)) {
			return path
		}
		path = rest
	}
}

func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.Int, reflect.Int64:
		return "a 64-bit integer"
	case reflect.Float64:
		return "a number"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "a list"
	default:
		return "an object"
	}
}

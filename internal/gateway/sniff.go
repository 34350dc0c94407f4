package gateway

import (
	"bytes"
	"encoding/json"

	"github.com/hotseat/hotseat/internal/openai"
)

// maxName is the longest name or id, as JSON, that is read from a body.
const maxName = 16 << 10

// modelOf gives the model that a request's JSON names, or "" if it names none.
func modelOf(body []byte) (string, error) {
	model, ok := stringField(body, "model")
	if !ok {
		return "", openai.Invalid("model", "model must be a string, of at most %d KiB", maxName>>10)
	}
	return model, nil
}

// requestIDOf gives the id that a request's JSON has, or "".
func requestIDOf(body []byte) (id string) {
	if bytes.Contains(body, []byte(`"request_id"`)) { // Few have one, and this search is the quicker.
		id, _ = stringField(body, "request_id")
	}
	return id
}

// stringField gives a top-level field, which is "" if absent or null. It reports false for any other value but a string.
//
// A body may be megabytes of prompt, and the replica is about to parse and check
// it all. So this only skips from string to string, counting brackets, and stops
// at the first such key. Malformed JSON is the replica's to describe.
func stringField(body []byte, key string) (string, bool) {
	depth := 0
	for i := 0; i < len(body); i++ {
		switch body[i] {
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		case '"':
			end := i + openai.StringLen(body[i:])
			if depth == 1 && spells(body[i:end], key) {
				if value, isKey := bytes.CutPrefix(trimSpace(body[end:]), []byte(":")); isKey {
					return stringValue(trimSpace(value))
				}
			}
			i = end - 1
		}
	}
	return "", true
}

// spells reports whether a JSON string is this word, whose letters it may escape.
func spells(quoted []byte, word string) bool {
	if len(quoted) > len(`""`)+len(`\u0000`)*len(word) || !bytes.Contains(quoted, []byte(`\u`)) {
		return string(quoted) == `"`+word+`"`
	}
	var text string
	return json.Unmarshal(quoted, &text) == nil && text == word
}

func stringValue(b []byte) (text string, ok bool) {
	if bytes.HasPrefix(b, []byte("null")) {
		return "", true
	}
	b = b[:min(len(b), maxName)]
	ok = bytes.HasPrefix(b, []byte(`"`)) && json.Unmarshal(b[:openai.StringLen(b)], &text) == nil
	return text, ok
}

func trimSpace(b []byte) []byte { return bytes.TrimLeft(b, " \t\r\n") }

package gateway

import (
	"bytes"
	"encoding/json"

	"github.com/hotseat/hotseat/internal/openai"
)

// modelOf gives the model that a request's JSON names, or "" if it names none.
//
// A body may be megabytes of prompt, and the replica is about to parse and check
// it all. So this only skips from string to string, counting brackets, and stops
// at the first top-level "model". Malformed JSON is the replica's to describe.
func modelOf(body []byte) (string, error) {
	depth := 0
	for i := 0; i < len(body); i++ {
		switch body[i] {
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		case '"':
			end := i + stringLen(body[i:])
			if depth == 1 && isModelKey(body[i:end]) {
				if value, isKey := bytes.CutPrefix(trimSpace(body[end:]), []byte(":")); isKey {
					return modelValue(trimSpace(value))
				}
			}
			i = end - 1
		}
	}
	return "", nil
}

// stringLen is the length, with both quotes, of the JSON string that b starts
// with. It is len(b) if the string never ends.
func stringLen(b []byte) int {
	for i := 1; ; i++ {
		next := bytes.IndexByte(b[i:], '"')
		if next < 0 {
			return len(b)
		}
		i += next
		escaped := false
		for j := i - 1; b[j] == '\\'; j-- {
			escaped = !escaped
		}
		if !escaped {
			return i + 1
		}
	}
}

func isModelKey(quoted []byte) bool {
	const longest = len(`"\u006d\u006f\u0064\u0065\u006c"`)
	if len(quoted) > longest || !bytes.Contains(quoted, []byte(`\u`)) {
		return string(quoted) == `"model"`
	}
	var key string
	return json.Unmarshal(quoted, &key) == nil && key == "model"
}

func modelValue(b []byte) (string, error) {
	if bytes.HasPrefix(b, []byte("null")) {
		return "", nil
	}
	var model string
	if !bytes.HasPrefix(b, []byte(`"`)) || json.Unmarshal(b[:stringLen(b)], &model) != nil {
		return "", openai.Invalid("model", "model must be a string")
	}
	return model, nil
}

func trimSpace(b []byte) []byte { return bytes.TrimLeft(b, " \t\r\n") }

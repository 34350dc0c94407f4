package guest

import (
	"bytes"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/openai"
)

// rename makes a request call the model by the one name that the guest is sure to know, since a client may
// use the app's name, or none. It gives the new body. What is malformed goes through, for the guest to refuse.
func rename(r *http.Request, body []byte, model string) []byte {
	if query := r.URL.Query(); query.Has("model") {
		query.Set("model", model)
		r.URL.RawQuery = query.Encode()
	}
	if start, end, ok := openai.FormField(r.Header.Get("Content-Type"), body, "model"); ok {
		return slices.Concat(body[:start], []byte(model), body[end:])
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(body, &fields) != nil || fields == nil || fields["model"] == nil && !wantsModel(r) {
		return body
	}
	if name, _ := json.Marshal(model); !bytes.Equal(fields["model"], name) { // Marshalling a string can't fail.
		fields["model"] = name
		body, _ = json.Marshal(fields) // What has just been parsed can be marshalled.
	}
	return body
}

// wantsModel reports whether a route's JSON has a model field in the APIs that hotseat knows. Any other might refuse one.
func wantsModel(r *http.Request) bool {
	inference := append([]string{"/tokenize", "/detokenize", "/generate", "/pooling"}, openai.PoolingRoutes...)
	return r.Method == http.MethodPost && (strings.HasPrefix(r.URL.Path, "/v1/") || slices.Contains(inference, r.URL.Path))
}

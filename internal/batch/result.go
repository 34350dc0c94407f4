package batch

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/hotseat/hotseat/internal/anthropic"
	"github.com/hotseat/hotseat/internal/openai"
)

// A result's id holds the hash and the number of its request's line, so the
// output is its own record of what has been answered.
const (
	idFormat    = "batch_req_%016x_%d"
	resultStart = `{"id":"batch_req_`
)

type result struct {
	ID       string          `json:"id"`
	CustomID json.RawMessage `json:"custom_id"`
	Response struct {
		StatusCode int    `json:"status_code"`
		RequestID  string `json:"request_id"`
		Body       any    `json:"body"`
	} `json:"response"`
	Error *openai.Error `json:"error"`
}

func newResult(l line, asked *request, reply json.RawMessage, err error) *result {
	r := &result{ID: fmt.Sprintf(idFormat, l.hash, l.number), CustomID: asked.CustomID}
	r.Response.StatusCode, r.Response.RequestID, r.Response.Body = http.StatusOK, r.ID, reply
	if err != nil {
		r.Error = openai.AsError(fmt.Errorf("line %d: %w", l.number, err))
		r.Response.StatusCode, r.Response.Body = r.Error.Status, anthropic.ErrorBodyFor(asked.URL, r.Error)
	}
	return r
}

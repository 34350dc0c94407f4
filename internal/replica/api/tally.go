package api

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/hotseat/hotseat/internal/openai"
)

// tallyWriter tells a gateway a request's token counts: in a header of a plain
// reply or a refusal, and after each batch of a stream's chunks. Any goroutine of
// the request may count, but only its handler writes.
type tallyWriter struct {
	http.ResponseWriter
	prompt, completion atomic.Int64
	untallied          bool // Chunks have been written since the last flush.
}

type tallyKey struct{}

// tallied has the counts of a gateway's requests reported.
func tallied(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(openai.GatewayIDHeader) != "" {
			t := &tallyWriter{ResponseWriter: w}
			w, r = t, r.WithContext(context.WithValue(r.Context(), tallyKey{}, t))
		}
		next.ServeHTTP(w, r)
	})
}

// countTokens adds to the counts of the request that ctx belongs to.
func countTokens(ctx context.Context, prompt, completion int) {
	if t, ok := ctx.Value(tallyKey{}).(*tallyWriter); ok {
		t.prompt.Add(int64(prompt))
		t.completion.Add(int64(completion))
	}
}

func (t *tallyWriter) tally() string {
	return openai.Tally{Prompt: t.prompt.Load(), Completion: t.completion.Load()}.String()
}

func (t *tallyWriter) WriteHeader(status int) {
	if t.prompt.Load() > 0 {
		t.Header().Set(openai.TallyHeader, t.tally())
	}
	t.ResponseWriter.WriteHeader(status)
}

func (t *tallyWriter) Write(b []byte) (int, error) {
	t.untallied = true
	return t.ResponseWriter.Write(b)
}

// FlushError adds no line before the first chunk, since until a stream's first byte the request can be tried again.
func (t *tallyWriter) FlushError() error {
	if t.untallied {
		t.untallied = false
		_, _ = io.WriteString(t.ResponseWriter, openai.TallyPrefix+t.tally()+"\n") // If this fails, so does the flush.
	}
	return http.NewResponseController(t.ResponseWriter).Flush()
}

func (t *tallyWriter) Unwrap() http.ResponseWriter { return t.ResponseWriter }

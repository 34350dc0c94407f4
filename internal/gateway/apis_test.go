package gateway

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/openai"
)

// The tests here are of the Responses and Messages APIs, whose errors have shapes of their own.

func TestOtherAPIsAreRoutedByModelAndPrefix(t *testing.T) {
	f := newFixture(t, Config{})
	f.apply(f.app("a", "/first"), f.app("b", ""))
	for _, route := range []string{"/v1/responses", "/v1/messages", "/v1/messages/count_tokens"} {
		f.expect(f.call("POST "+route+"?beta=true", `{"model": "b"}`), 200, `"b `+route+`"`)
		f.expect(f.call("POST /first"+route, `{}`), 200, `"a `+route+`"`)
	}
	for _, request := range []string{"GET /v1/responses/resp_1", "DELETE /first/v1/responses/resp_1", "POST /v1/responses/resp_1/cancel"} {
		f.expect(f.call(request, ""), 404, "stores no responses")
	}
	f.expect(f.call("POST /responses", "{}"), 404, "must end in /v1")
	f.expect(f.call("POST /v1/v1/messages", "{}"), 404, `"not_found_error"`, "must not end in /v1")
}

func TestRefusalsHaveEachAPIsShape(t *testing.T) {
	f := newFixture(t, Config{APIKeys: []string{"secret"}})
	f.apply(f.app("a", ""))
	const anthropic = `{"type":"error","error":{"type":`
	f.expect(f.call("POST /v1/messages", "{}", "X-Api-Key", "secret"), 200, `"a /v1/messages"`)
	f.expect(f.call("POST /v1/messages", "{}", "X-Api-Key", "other", "Authorization", "Bearer secret"), 200)
	f.expect(f.call("POST /v1/messages", "{}", "X-Api-Key", "other"), 401, anthropic+`"authentication_error"`)
	f.expect(f.call("POST /v1/responses", "{}"), 401, `{"error":{"message":`)
	f.expect(f.call("POST /v1/messages/count_tokens", `{"model": "c"}`, "X-Api-Key", "secret"), 404, anthropic+`"not_found_error"`, "choose one of")
	f.expect(f.call("GET /v1/messages", "", "X-Api-Key", "secret"), 405, anthropic+`"invalid_request_error"`)

	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/v1/messages", io.MultiReader())
	r.ContentLength, r.Header["X-Api-Key"] = openai.MaxBodyBytes+1, []string{"secret"}
	f.ServeHTTP(w, r)
	f.expect(w, 413, anthropic+`"request_too_large"`)
}

func TestAFullQueueIsOverloaded(t *testing.T) {
	f := newFixture(t, Config{})
	finish := make(chan struct{})
	f.answer = streamThen("text/event-stream", func(http.ResponseWriter, *http.Request) { <-finish })
	app := f.app("a", "")
	app.MaxOngoing, app.MaxQueued = 1, 1
	open(t, f.apply(app).listen()+"/v1/messages")
	queued := make(chan *httptest.ResponseRecorder)
	go func() { queued <- f.call("POST /v1/responses", "{}") }()
	f.eventually("a queue", func() bool { return f.status("a").Queued == 1 })
	f.expect(f.call("POST /v1/messages", "{}"), 503, `"overloaded_error"`)
	close(finish)
	f.expect(<-queued, 200, "data: one")
}

func TestABrokenStreamEndsWithEachAPIsEvent(t *testing.T) {
	const begun = `data: {"response": {"id": "resp_1", "object": "response", "created_at": 7, "model": "a"}}` +
		"\n\nevent: b\ndata: two\n" // This event lacks the blank line that ends it.
	for route, want := range map[string]string{
		"/v1/messages": `{"type":"error","error":{"type":"overloaded_error","message":"unexpected EOF"}}`,
		"/v1/responses": `{"type":"error","sequence_number":2,"code":"server_error","message":"unexpected EOF","param":null,` +
			`"error":{"message":"unexpected EOF","type":"ServiceUnavailableError","param":null,"code":503}}` + "\n\nevent: response.failed\ndata: " +
			`{"type":"response.failed","sequence_number":3,"response":{"id":"resp_1","object":"response","created_at":7,"model":"a",` +
			`"status":"failed","error":{"code":"server_error","message":"unexpected EOF"},"incomplete_details":null,"output":[],"usage":null}}`,
	} {
		f := newFixture(t, Config{})
		f.answer = func(_ string, w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			fmt.Fprint(w, begun)
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		}
		if got := f.apply(f.app("a", "")).call("POST "+route, "{}").Body.String(); got != begun+"\nevent: error\ndata: "+want+"\n\n" {
			t.Errorf("%s: got %q", route, got)
		}
	}
}

func TestAReplicasErrorEventIsLogged(t *testing.T) {
	f := newFixture(t, Config{})
	f.answer = streamThen("text/event-stream", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, openai.TallyPrefix+"5 2\nevent: error\n"+`data: {"type":"error","error":{"type":"api_error","message":"broke"}}`+"\n\n")
	})
	f.apply(f.app("a", "")).call("POST /v1/messages", "{}")
	if log := f.log.String(); !strings.Contains(log, "route=/v1/messages status=500") || !strings.Contains(log, "prompt_tokens=5 completion_tokens=2 error=broke") {
		t.Errorf("the log is %s", log)
	}
}

package gateway

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/openai"
)

func TestLoggedSecondsHaveFourPlaces(t *testing.T) {
	if got := fmt.Sprint(logSeconds(1842123 * time.Microsecond)); got != "1.8421" {
		t.Errorf("got %s", got)
	}
}

func TestEveryReplyHasTheRequestsID(t *testing.T) {
	f := newFixture(t, Config{APIKeys: []string{"key"}})
	f.apply(f.app("a", ""))
	for _, request := range []string{"POST /v1/completions", "GET /health", "GET /absent", "GET /admin/status"} {
		for _, key := range []string{"Bearer key", ""} {
			if got := f.call(request, "{}", "Authorization", key, idHeader, "mine").Header().Get(idHeader); got != "mine" {
				t.Errorf("%s with the key %q has the id %q", request, key, got)
			}
		}
	}

	id := func(header, body string) string {
		return f.call("POST /v1/completions", body, "Authorization", "Bearer key", idHeader, header).Header().Get(idHeader)
	}
	for _, c := range []struct{ header, body, want string }{
		{"", `{"prompt": "\"request_id\"", "request_id": "body's"}`, "body's"},
		{"header's", `{"request_id": "body's"}`, "header's"},
		{"x" + strings.Repeat("é", maxID), "{}", "x" + strings.Repeat("é", maxID/2-1)},
		{"", `{"request_id": "a\r\nlevel=ERROR \u001b[2J"}`, "alevel=ERROR [2J"},
	} {
		if got := id(c.header, c.body); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
	if first, second := id("", "{}"), id("", "{}"); first == "" || first == second {
		t.Errorf("two requests with no id got %q and %q", first, second)
	}
	if log := f.log.String(); !strings.Contains(log, `request_id="alevel=ERROR [2J"`) {
		t.Errorf("the log is:\n%s", log)
	}
}

func TestTheLogSaysWhyARequestFailed(t *testing.T) {
	const chunk, tally = "data: one\n\n", openai.TallyPrefix + "7 3\n"
	for name, c := range map[string]struct {
		status            int
		kind, reply, want string
	}{
		"a refusal": {400, "application/json", `{"error": {"message": "role \"private\" is unknown", "param": "messages", "code": 400}}`,
			`status=400 ... prompt_tokens=7 completion_tokens=0 error="role '...' is unknown" param=messages`},
		"a refusal by /generate": {400, "application/json", `{"detail": "no prompt"}`, `status=400 ... error="no prompt"`},
		"a guest's plain text":   {400, "text/plain", "private words", `status=400 ... error="Bad Request"`},
		"a stream's error": {200, "text/event-stream", chunk + tally + `data: {"error":{"message":"a step failed","code":500}}` + "\n\n",
			`status=500 ... prompt_tokens=7 completion_tokens=3 error="a step failed"`},
		"a guest's, with a word for a code": {200, "text/event-stream", chunk + `data: {"error": {"code": "oops", "message": "it broke"}}` + "\n\n",
			`status=500 ... error="it broke"`},
		"an error among lines": {200, "application/x-ndjson", "{}\n" + tally + `{"detail":"a step failed"}` + "\n",
			`status=500 ... prompt_tokens=7 completion_tokens=3 error="a step failed"`},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, Config{NoAccessLog: true})
			f.answer = func(_ string, w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", c.kind)
				w.Header().Set(openai.TallyHeader, "7 0")
				w.WriteHeader(c.status)
				fmt.Fprint(w, c.reply)
			}
			w := f.apply(f.app("a", "")).call("POST /v1/completions", "{}", idHeader, "mine")
			if want := strings.ReplaceAll(c.reply, tally, ""); w.Code != c.status || w.Body.String() != want || w.Header().Get(openai.TallyHeader) != "" {
				t.Errorf("the client got %d, %v and %q, want %q", w.Code, w.Header(), w.Body, want)
			}
			for part := range strings.SplitSeq("request failed ... request_id=mine ... "+c.want, " ... ") {
				if log := f.log.String(); !strings.Contains(log, part) || strings.Contains(log, "private") {
					t.Errorf("want %s and nothing private in the log:\n%s", part, log)
				}
			}
		})
	}
}

package gateway

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/openai/responses"
)

const (
	idHeader = "X-Request-Id"
	// maxID is the most bytes of a client's id that are kept. A stream repeats it in every chunk.
	maxID = 256
	// maxReason is the most characters of a refusal's reason that are logged.
	maxReason = 500
)

// setID gives a request the client's id, or else a random one. The reply's header is where it is kept.
func setID(w http.ResponseWriter, chosen string) {
	id := strings.Map(func(r rune) rune {
		if r < ' ' || r == 0x7f {
			return -1
		}
		return r
	}, strings.ToValidUTF8(chosen[:min(len(chosen), maxID)], ""))
	if id == "" {
		id = strings.ToLower(rand.Text())
	}
	w.Header().Set(idHeader, id)
}

// exchange is one request to an app, and what the log will say of it.
type exchange struct {
	*peer
	request  *http.Request
	app      *target
	model    string // As the request names it.
	adapted  bool   // That name is a LoRA adapter's.
	route    string
	began    time.Time
	verbatim bool // The route is a guest's own, so the request and the reply pass as they are.

	status  int
	failure *openai.Error // Why it didn't end well, whether the replica or the gateway said so.
	tally   openai.Tally  // Zero until the replica has counted, which a guest never does.
}

// noteReply reads the counts of a reply that isn't a stream, and the reason if it is a refusal.
func (x *exchange) noteReply(response *http.Response, body []byte) {
	x.tally, _ = openai.ParseTally([]byte(response.Header.Get(openai.TallyHeader)))
	if response.StatusCode >= http.StatusBadRequest {
		x.failure = readFailure(body, response.StatusCode)
	}
}

// noteLines reads a stream's counts and its error, if these lines have them. It gives the lines that are for the client.
func (x *exchange) noteLines(lines []byte) []byte {
	kept := lines[:0]
	for line := range bytes.Lines(lines) {
		if counts, ok := bytes.CutPrefix(line, []byte(openai.TallyPrefix)); ok {
			x.tally, _ = openai.ParseTally(counts)
			continue
		}
		var event []byte
		if event, x.inEvent = bytes.CutPrefix(line, []byte("data: ")); x.inEvent && x.route == responses.Route {
			x.relayed.Note(event)
		}
		if bytes.HasPrefix(event, []byte(`{"error"`)) || bytes.HasPrefix(event, []byte(`{"type":"error"`)) || bytes.HasPrefix(event, []byte(`{"detail"`)) {
			x.failure = cmp.Or(x.failure, readFailure(event, 0))
		}
		kept = append(kept, line...)
	}
	return kept
}

// readFailure reads an error in OpenAI's shape, Anthropic's, or that of /generate. A stream's has a status of 0, and may state its own.
func readFailure(text []byte, status int) *openai.Error {
	var body struct {
		Error  openai.Error
		Detail string
	}
	_ = json.Unmarshal(text, &body) // A guest's fields may have other types, and then the rest are still read.
	status = cmp.Or(status, body.Error.Status, http.StatusInternalServerError)
	return &openai.Error{Status: status, Param: body.Error.Param, Message: cmp.Or(body.Error.Message, body.Detail, http.StatusText(status))}
}

// logSeconds rounds to four places. Duration.Seconds adds two floats, and would print 1.8421 as 1.8420999999999998.
func logSeconds(d time.Duration) float64 {
	return float64(d.Round(100*time.Microsecond).Microseconds()) / 1e6
}

func (g *Gateway) logExchange(x *exchange) {
	failed := x.failure != nil && x.failure.Status != statusHungUp
	if g.config.NoAccessLog && !failed {
		return
	}
	if x.failure != nil {
		x.status = x.failure.Status
	}
	level, message, attrs := slog.LevelInfo, "request", []slog.Attr{
		slog.String("app", x.app.Name), slog.String("route", fmt.Sprintf("%.200s", x.route)), slog.Int("status", x.status),
		slog.Float64("seconds", logSeconds(time.Since(x.began))),
		slog.String("client", x.request.RemoteAddr), slog.String("request_id", x.Header().Get(idHeader)),
	}
	if x.adapted {
		attrs = append(attrs, slog.String("adapter", x.model))
	}
	if failed || x.tally != (openai.Tally{}) {
		attrs = append(attrs, slog.Int64("prompt_tokens", x.tally.Prompt), slog.Int64("completion_tokens", x.tally.Completion))
	}
	if failed {
		level, message, attrs = slog.LevelWarn, "request failed", append(attrs, reason(x.failure)...)
	}
	g.config.Log.LogAttrs(x.request.Context(), level, message, attrs...)
}

// logRefusal logs a request that reached no app.
func (g *Gateway) logRefusal(w http.ResponseWriter, r *http.Request, f *openai.Error) {
	g.config.Log.LogAttrs(r.Context(), slog.LevelInfo, "request refused", append([]slog.Attr{
		slog.String("method", fmt.Sprintf("%.20s", r.Method)), slog.String("path", fmt.Sprintf("%.200s", r.URL.Path)), slog.Int("status", f.Status),
		slog.String("client", r.RemoteAddr), slog.String("request_id", w.Header().Get(idHeader)),
	}, reason(f)...)...)
}

// quotation matches text in double quotes or backticks, even if it was cut short.
var quotation = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`"(\\.|[^"\\])*"?|` + "`[^`]*`?") })

// reason gives a failure for the log. What a refusal quotes may be part of a prompt, so that is left out.
func reason(f *openai.Error) []slog.Attr {
	message := f.Message
	if f.Status < http.StatusInternalServerError {
		message = quotation().ReplaceAllString(fmt.Sprintf("%.*s", maxReason, message), "'...'")
	}
	attrs := []slog.Attr{slog.String("error", message)}
	if f.Param != nil {
		attrs = append(attrs, slog.String("param", fmt.Sprintf("%.100s", *f.Param)))
	}
	return attrs
}

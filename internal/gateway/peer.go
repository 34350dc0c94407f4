package gateway

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/anthropic"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/openai/responses"
)

const (
	// stallTimeout drops a client that neither sends its request nor takes its reply for this long.
	stallTimeout = time.Minute
	// sendSize is how much of a reply a client must take within stallTimeout.
	sendSize = 256 << 10
	// maxAdminBody leaves room for an app with a long chat template.
	maxAdminBody = 1 << 20
	// retryAfter is the Retry-After of a 503, in seconds.
	retryAfter = "1"
)

// peer is a client's end of one request. Its deadlines bound the time without
// progress, so a slow link can still move a large body. Setting one fails only
// where there is no connection, as in a test, and so nothing to bound.
type peer struct {
	http.ResponseWriter
	control *http.ResponseController
	begun   bool      // The status has been written.
	broken  bool      // The reply was cut short, and its format is unknown, so nothing may be added to it.
	renewed time.Time // When the write deadline was last moved.

	// An error must fit into a stream that has begun.
	relayed responses.Relayed // Only for that API's route.
	inEvent bool              // The last line was an event's data, and the blank line that ends the event hasn't come.
}

func newPeer(w http.ResponseWriter) *peer {
	return &peer{ResponseWriter: w, control: http.NewResponseController(w)}
}

// readBody reads the body of an admin request.
func (p *peer) readBody(r *http.Request) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(p.reader(r), maxAdminBody+1))
	switch {
	case err != nil:
		return nil, openai.Invalid("", "reading the request: %v", err)
	case len(body) > maxAdminBody:
		return nil, openai.Errorf(http.StatusRequestEntityTooLarge, "an admin request may have at most %d MiB", maxAdminBody>>20)
	}
	return body, nil
}

// reader gives a request's body, of which the client must keep sending.
func (p *peer) reader(r *http.Request) io.Reader { return stallReader{r.Body, p.control} }

type stallReader struct {
	io.Reader
	control *http.ResponseController
}

func (s stallReader) Read(b []byte) (int, error) {
	_ = s.control.SetReadDeadline(time.Now().Add(stallTimeout))
	n, err := s.Reader.Read(b)
	if errors.Is(err, io.EOF) {
		_ = s.control.SetReadDeadline(time.Time{}) // A client is silent while it waits.
	}
	return n, err
}

func (p *peer) begin(status int, contentType string) {
	p.Header().Set("Content-Type", contentType)
	p.WriteHeader(status)
	p.begun = true
}

// Write gives the client its time from now, however long the reply took to come.
func (p *peer) Write(b []byte) (int, error) {
	p.renew()
	return p.ResponseWriter.Write(b)
}

// send writes and flushes.
func (p *peer) send(b []byte) error {
	for piece := range slices.Chunk(b, sendSize) {
		if _, err := p.Write(piece); err != nil {
			return openai.Errorf(statusHungUp, "sending the reply: %v", err)
		}
	}
	p.renew()
	if err := p.control.Flush(); err != nil {
		return openai.Errorf(statusHungUp, "sending the reply: %v", err)
	}
	return nil
}

// renew moves the write deadline, at most once a second: for every chunk, that
// would be a tenth of its cost. In HTTP/1, which is all that Listen offers, a
// deadline that passes between writes does no harm.
func (p *peer) renew() {
	if time.Since(p.renewed) > time.Second {
		p.renewed = time.Now()
		_ = p.control.SetWriteDeadline(p.renewed.Add(stallTimeout))
	}
}

// fail reports an error in the shape that the route's clients know: as the whole
// reply or, if a stream has begun, as the end of it.
func (p *peer) fail(route string, f *openai.Error) {
	body := anthropic.ErrorBodyFor(route, f)
	if route == "/generate" {
		body = map[string]string{"detail": f.Message}
	}
	if !p.begun {
		if f.Status == http.StatusServiceUnavailable {
			p.Header().Set("Retry-After", retryAfter)
		}
		openai.WriteJSON(p, f.Status, body)
		return
	}

	if p.broken {
		panic(http.ErrAbortHandler)
	}
	var end bytes.Buffer
	write := func(before string, v any, after string) {
		end.WriteString(before)
		_ = openai.NewEncoder(&end).Encode(v) // Strings and integers always encode.
		end.WriteString(after)
	}
	if !strings.HasPrefix(p.Header().Get("Content-Type"), "text/event-stream") {
		// Other streams have no form for an error, so this one must not seem to end well.
		write("", body, "")
		_ = p.send(end.Bytes())
		panic(http.ErrAbortHandler)
	}
	if p.inEvent {
		end.WriteByte('\n')
	}
	switch emit := func(name string, event any) { write("event: "+name+"\ndata: ", event, "\n") }; {
	case route == responses.Route:
		p.relayed.Fail(f, emit)
	case anthropic.IsRoute(route):
		emit("error", body)
	default:
		write("data: ", body, "\ndata: [DONE]\n\n")
	}
	_ = p.send(end.Bytes())
}

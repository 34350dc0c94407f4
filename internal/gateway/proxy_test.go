package gateway

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/hotseat/hotseat/internal/gateway/config"
)

// streamThen answers with one event, and then does something else.
func streamThen(kind string, then func(http.ResponseWriter, *http.Request)) func(string, http.ResponseWriter, *http.Request) {
	return func(_ string, w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", kind)
		fmt.Fprint(w, "data: one\n\n")
		w.(http.Flusher).Flush()
		then(w, r)
	}
}

// open starts a stream, and returns once its first line has arrived.
func open(t *testing.T, url string) (rest io.Reader, hangUp func() error) {
	t.Helper()
	response, err := http.Post(url, "application/json", strings.NewReader("{}"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { response.Body.Close() })
	lines := bufio.NewReader(response.Body)
	if line, err := lines.ReadString('\n'); line != "data: one\n" {
		t.Fatalf("the first line is %q, %v", line, err)
	}
	return lines, response.Body.Close
}

func TestAHangUpReachesTheReplica(t *testing.T) {
	f := newFixture(t, Config{})
	cancelled := make(chan struct{})
	f.answer = streamThen("text/event-stream", func(_ http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
		close(cancelled)
	})
	_, hangUp := open(t, f.apply(f.app("a", "")).listen()+"/v1/completions")
	_ = hangUp()
	<-cancelled
	f.eventually("the log's line", func() bool { return strings.Contains(f.log.String(), "status=499") })
}

func TestABrokenStreamEndsWithItsCause(t *testing.T) {
	for _, c := range []struct {
		route, kind, want string
		err               error
	}{
		{"/v1/completions", "text/event-stream", "\ndata: " +
			`{"error":{"message":"unexpected EOF","type":"ServiceUnavailableError","param":null,"code":503}}` + "\n\ndata: [DONE]\n\n", nil},
		{"/generate", "application/x-ndjson", "\n" + `{"detail":"unexpected EOF"}` + "\n", io.ErrUnexpectedEOF},
	} {
		f := newFixture(t, Config{})
		f.answer = streamThen(c.kind, func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, `data: {"half`)
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		})
		rest, _ := open(t, f.apply(f.app("a", "")).listen()+c.route)
		if got, err := io.ReadAll(rest); string(got) != c.want || !errors.Is(err, c.err) {
			t.Errorf("%s: got %q, %v", c.route, got, err)
		}
	}
}

func TestAStalledReaderDoesNotHoldAReplica(t *testing.T) {
	f := newFixture(t, Config{})
	const events = 1 << 15 // 32 MiB: more than the sockets hold.
	event := "data: " + strings.Repeat("x", 1016) + "\n\n"
	f.answer = streamThen("text/event-stream", func(w http.ResponseWriter, _ *http.Request) {
		for range events {
			fmt.Fprint(w, event)
		}
	})
	rest, _ := open(t, f.apply(f.app("a", "")).listen()+"/v1/completions")
	f.expect(f.call("POST /admin/apps/a/unload", ""), 200, `"state":"unloaded"`)
	if n, err := io.Copy(io.Discard, rest); n != int64(1+events*len(event)) || err != nil {
		t.Errorf("the reader then got %d bytes, %v", n, err)
	}
}

func TestAFullQueueSaysWhenToRetry(t *testing.T) {
	f := newFixture(t, Config{})
	finish := make(chan struct{})
	f.answer = streamThen("text/event-stream", func(http.ResponseWriter, *http.Request) { <-finish })
	app := f.app("a", "")
	app.MaxOngoing, app.MaxQueued = 1, 1
	open(t, f.apply(app).listen()+"/v1/completions")
	queued := make(chan int)
	go func() { queued <- f.call("POST /v1/completions", "{}").Code }()
	f.eventually("a queue", func() bool { return f.status("a").Queued == 1 })

	w := f.call("POST /v1/completions", "{}")
	f.expect(w, 503, "max_queued_requests")
	if w.Header().Get("Retry-After") == "" {
		t.Error("there is no Retry-After")
	}
	close(finish)
	if status := <-queued; status != http.StatusOK {
		t.Errorf("the queued request got %d", status)
	}
}

func TestRequestTimeout(t *testing.T) {
	f := newFixture(t, Config{RequestTimeout: 10 * time.Millisecond})
	f.answer = func(_ string, _ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	f.apply(f.app("a", ""))
	f.expect(f.call("POST /v1/completions", "{}"), 408, "limit of 10ms")
}

func TestShutdownCutsOffAtItsDeadline(t *testing.T) {
	f := newFixture(t, Config{})
	f.answer = streamThen("text/event-stream", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	f.apply(f.app("a", ""))
	listener, url, err := Listen(config.HTTP{Host: "127.0.0.1", Port: "0"})
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- f.Serve(ctx, listener, Timeouts{Shutdown: time.Millisecond}) }()
	rest, _ := open(t, url+"/v1/completions")
	stop()
	if end, _ := io.ReadAll(rest); !strings.Contains(string(end), errShutdown.Error()) {
		t.Errorf("the stream ended with %q", end)
	}
	if err := <-served; err != nil {
		t.Error(err)
	}
}

func TestRelaySendsWholeLines(t *testing.T) {
	long := strings.Repeat("x", 10_000)
	broken := errors.New("broken")
	for name, cut := range map[string]func(io.Reader) io.Reader{"bytes": iotest.OneByteReader, "halves": iotest.HalfReader, "with the error": iotest.DataErrReader} {
		for end, want := range map[error]string{io.EOF: "a\n" + long + "\nb", broken: "a\n" + long + "\n"} {
			var got strings.Builder
			err := relay(cut(io.MultiReader(strings.NewReader("a\n"+long+"\nb"), iotest.ErrReader(end))), func(b []byte) error {
				got.Write(b)
				return nil
			})
			if got.String() != want || errors.Is(err, broken) != errors.Is(end, broken) {
				t.Errorf("in %s until %v: got %d bytes and %v, want %d", name, end, got.Len(), err, len(want))
			}
		}
	}
}

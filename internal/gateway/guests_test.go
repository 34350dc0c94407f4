package gateway

import (
	"bytes"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"testing"

	"github.com/hotseat/hotseat/internal/gateway/config"
	"github.com/hotseat/hotseat/internal/options"
)

func (f *fixture) guest(name, prefix string) config.App {
	app := f.app(name, prefix)
	app.Model, app.Options.Guest = "org/"+name, &options.Guest{Command: []string{"engine", options.PortPlaceholder}}
	return app
}

func TestGuestsGetTheRoutesThatTheGatewayLacks(t *testing.T) {
	f := newFixture(t, Config{AllowedOrigins: []string{"https://friend.example"}})
	f.answer = func(app string, w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "<%s %s %s>", app, r.Method, r.RequestURI)
	}
	f.apply(f.app("own", "/own"), f.guest("a", "/a"), f.guest("b", "/a/b"), f.guest("c", ""))
	var upload bytes.Buffer
	form := multipart.NewWriter(&upload)
	_ = form.WriteField("model", "b")
	form.Close()

	for _, test := range []struct {
		request, body string
		status        int
		want          string
		headers       []string
	}{
		{"GET /a/slots?id=1&id=2", "", 200, "<a GET /slots?id=1&id=2>", nil},
		{"DELETE /a/b/v1/responses/r%2F1%3F", "", 200, "<b DELETE /v1/responses/r%2F1%3F>", nil},
		{"PUT /a/tokenize", "", 200, "<a PUT /tokenize>", nil},
		{"POST /a/v3/tokenize", "", 200, "<a POST /v3/tokenize>", nil},
		{"PATCH /abc", "\x00{\"model\": \"a\"}", 200, "<c PATCH /abc>", nil},
		{"POST /infill", ` {"model": "org/a"}`, 200, "<a POST /infill>", nil},
		{"GET /props?model=b", "", 200, "<b GET /props?model=b>", nil},
		{"POST /v1/audio/transcriptions", upload.String(), 200, "<b POST", []string{"Content-Type", form.FormDataContentType()}},
		{"GET /slots", "", 200, "<c GET", []string{"Origin", "https://friend.example", "Sec-Fetch-Site", "cross-site"}},

		{"POST /infill", `{"model": "own"}`, 404, "there is no route", nil},
		{"POST /own/infill", "", 404, "there is no route", nil},
		{"GET /v1/completions?model=own", "", 405, "takes POST", nil},
		{"POST /infill", `{"model": "absent"}`, 404, "does not exist", nil},
		{"DELETE /a/v1/models", "", 405, "takes GET", nil},
		{"GET /a/metrics", "", 404, "there is no route", nil},
		{"POST /a/admin/load", "", 404, "there is no route", nil},
		{"GET /favicon.ico", "", 404, "there is no route", nil},
		{"GET /a", "", 404, "there is no route", nil},
		{"GET /slots", "", 403, "--allowed-origins", []string{"Sec-Fetch-Site", "cross-site"}},
		{"GET /v1/realtime", "", 501, "WebSocket", []string{"Upgrade", "websocket"}},
	} {
		f.expect(f.call(test.request, test.body, test.headers...), test.status, test.want)
	}
	if loads := f.status("own").Loads; loads != 0 {
		t.Errorf("the built-in engine was loaded %d times", loads)
	}
}

func TestAGuestsRouteNeedsTheKeyAndNeverSeesIt(t *testing.T) {
	f := newFixture(t, Config{APIKeys: []string{"secret"}, RootPath: "/root"})
	f.answer = func(_ string, w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", "/next?page=2")
		w.Header().Set("Access-Control-Allow-Origin", "*")
		w.WriteHeader(http.StatusSeeOther)
		for _, name := range []string{"Authorization", "X-Api-Key", "Cookie", "Hotseat-Error-Facts", "Content-Type", "X-Mine"} {
			fmt.Fprintf(w, "[%s]", r.Header.Get(name))
		}
	}
	f.apply(f.guest("a", "/a")).expect(f.call("GET /a/slots", ""), 401)
	w := f.call("PUT /root/a/file", "text", "Authorization", "Bearer secret", "X-Api-Key", "secret", "Cookie", "c=1",
		"Hotseat-Error-Facts", "1", "Content-Type", "text/csv", "X-Mine", "kept")
	f.expect(w, http.StatusSeeOther, "[][][][][text/csv][kept]")
	if w.Header().Get("Location") != "/root/a/next?page=2" || w.Header().Get("Access-Control-Allow-Origin") != "" {
		t.Errorf("the reply's headers are %v", w.Header())
	}
}

func TestAGuestsBytesStreamAndABreakShows(t *testing.T) {
	f, read := newFixture(t, Config{}), make(chan struct{})
	f.answer = func(_ string, w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "audio/pcm")
		fmt.Fprint(w, "\x00\x01")
		w.(http.Flusher).Flush()
		<-read
		panic(http.ErrAbortHandler)
	}
	response, err := http.Post(f.apply(f.guest("a", "")).listen()+"/v1/audio/speech", "", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	first := make([]byte, 2)
	_, err = io.ReadFull(response.Body, first)
	close(read)
	if err != nil || string(first) != "\x00\x01" || response.Header.Get("Content-Type") != "audio/pcm" {
		t.Fatalf("got %q with %v: %v", first, response.Header, err)
	}
	if rest, err := io.ReadAll(response.Body); err == nil || len(rest) > 0 {
		t.Errorf("a broken reply went on with %q, and ended with %v", rest, err)
	}
}

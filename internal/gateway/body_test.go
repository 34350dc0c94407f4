package gateway

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/hotseat/hotseat/internal/openai"
)

func prompted(size int) string { return `{"prompt": "` + strings.Repeat("x", size) + `"}` }

func TestRequestsShareABudget(t *testing.T) {
	f := newFixture(t, Config{})
	f.apply(f.app("a", ""))
	var headers []string
	for i := range 2000 {
		headers = append(headers, fmt.Sprint("H", i), "")
	}
	for _, c := range []struct {
		held    int64 // As if by others.
		size    int
		headers []string
		status  int
	}{
		{maxHeld - 2<<20, 1 << 20, nil, 200},
		{maxHeld - 2<<20, 2 << 20, nil, 503},
		{maxHeld, 64 << 10, nil, 200}, // Large requests can't shut out small ones.
		{maxHeld, 100, headers, 503},
		{maxHeld + smallReserve, 100, nil, 503},
	} {
		f.held.Store(c.held)
		w := f.call("POST /v1/completions", prompted(c.size), c.headers...)
		if w.Code != c.status || w.Code == 503 && !strings.Contains(w.Body.String(), "1024 MiB of requests") {
			t.Errorf("%d bytes and %d headers beside %d got %d, want %d: %s", c.size, len(c.headers)/2, c.held, w.Code, c.status, w.Body)
		}
		if kept := f.held.Load() - c.held; kept != 0 {
			t.Errorf("%d bytes weren't given back", kept)
		}
	}
}

func TestABodyArrivesWholeWithOrWithoutALength(t *testing.T) {
	f := newFixture(t, Config{})
	f.answer = func(_ string, w http.ResponseWriter, r *http.Request) {
		got, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%x", sha256.Sum256(got))
	}
	f.apply(f.app("a", ""))
	for _, size := range []int{0, 1, 4 << 10, maxHeapBody - 1, maxHeapBody, maxHeapBody + 1, 1 << 20} {
		var text strings.Builder
		for i := 0; text.Len() < size; i++ {
			fmt.Fprint(&text, i)
		}
		sent := text.String()[:size]
		for _, from := range []io.Reader{strings.NewReader(sent), iotest.HalfReader(strings.NewReader(sent))} {
			w := httptest.NewRecorder()
			f.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/generate", from))
			f.expect(w, 200, fmt.Sprintf("%x", sha256.Sum256([]byte(sent))))
		}
	}
}

// endless is a body of whatever the reader's buffer held.
type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestBodiesPastTheirLimitAreRefused(t *testing.T) {
	f := newFixture(t, Config{}).apply()
	w := httptest.NewRecorder()
	f.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/generate", endless{}))
	f.expect(w, 413, fmt.Sprint(openai.MaxBodyBytes>>20, " MiB"))
	f.expect(f.call("PUT /admin/apps/a", prompted(maxAdminBody)), 413, "at most 1 MiB")
	f.expect(f.call("POST /generate", `{"model": "`+strings.Repeat("x", maxName)+`"}`), 400, "at most 16 KiB")
}

func TestATransportMayOutliveABody(t *testing.T) {
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(prompted(1<<20)))
	body, err := new(Gateway).hold(r, r.Body)
	if err != nil {
		t.Fatal(err)
	}
	body.attach(r)
	body.release()
	if _, err := io.ReadAll(r.Body); !errors.Is(err, http.ErrBodyReadAfterClose) {
		t.Errorf("a read after the release gave %v", err)
	}
}

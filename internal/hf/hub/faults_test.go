package hub_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/hf/hub"
	"github.com/hotseat/hotseat/internal/progress"
)

// sendPart sends the headers of the right answer and at most n bytes of its body. It gives the rest.
func sendPart(rw http.ResponseWriter, r *http.Request, next http.Handler, n int) (rest []byte) {
	answer := httptest.NewRecorder()
	next.ServeHTTP(answer, r)
	maps.Copy(rw.Header(), answer.Header())
	rw.WriteHeader(answer.Code)
	_, _ = rw.Write(answer.Body.Next(n))
	rw.(http.Flusher).Flush()
	return answer.Body.Bytes()
}

// stalls expects a fetch to stall. On a busy machine an earlier step may stall first, so it tries again.
func (w *world) stalls(what string, parts ...string) {
	w.t.Helper()
	defer func(usual time.Duration) { w.config.StallTimeout = usual }(w.config.StallTimeout)
	var err error
	for w.config.StallTimeout = 200 * time.Millisecond; w.config.StallTimeout < time.Minute; w.config.StallTimeout *= 4 {
		if _, err = w.fetch(w.t.Context()); err == nil || strings.Contains(err.Error(), what) {
			break
		}
	}
	hftest.Refused(w.t, err, append(parts, what, "no progress", "--load-stall-timeout")...)
}

func TestDroppedConnectionsResume(t *testing.T) {
	w := newWorld(t)
	w.onWeights(func(rw http.ResponseWriter, r *http.Request, next http.Handler) { sendPart(rw, r, next, 10_000) })
	var last progress.Event
	w.config.Report = func(e progress.Event) { last = e }
	w.succeeds()
	if got := w.ranges(); len(got) != 10 || got[9] != "bytes=90000-" {
		t.Errorf("requested %q, want ten parts in order", got)
	}
	if last.Stage != progress.Downloading || last.Done != 100_002 || last.Total != last.Done {
		t.Errorf("the last event is %+v, want all 100002 bytes", last)
	}
}

func TestNextRunResumes(t *testing.T) {
	w := newWorld(t)
	w.onWeights(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		r.Header.Del("Range") // So no try gets further than the first.
		sendPart(rw, r, next, 30_000)
	})
	w.fails(weights, "connection dropped", "30000 of 100000 bytes", "resumes")
	w.Intercept(nil)
	w.Requests()
	w.succeeds()
	if got := w.ranges(); !slices.Equal(got, []string{"bytes=30000-"}) {
		t.Errorf("requested %q, want only the rest", got)
	}
}

func TestLeftovers(t *testing.T) {
	for name, test := range map[string]struct {
		partial      func(whole []byte) []byte
		ignoreRanges bool
		want         []string
	}{
		"whole":     {partial: func(whole []byte) []byte { return whole }},
		"too long":  {partial: func(whole []byte) []byte { return slices.Concat(whole, whole) }, want: []string{""}},
		"corrupt":   {partial: func([]byte) []byte { return []byte("wrong") }, want: []string{"bytes=5-", ""}},
		"no ranges": {partial: func(whole []byte) []byte { return whole[:7] }, ignoreRanges: true, want: []string{"bytes=7-"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			blob, _ := w.cached()
			write(t, blob+".incomplete", test.partial(w.files[weights]))
			if test.ignoreRanges {
				w.onWeights(func(rw http.ResponseWriter, _ *http.Request, _ http.Handler) { _, _ = rw.Write(w.files[weights]) })
			}
			w.succeeds()
			if got := w.ranges(); !slices.Equal(got, test.want) {
				t.Errorf("requested %q, want %q", got, test.want)
			}
		})
	}
}

func TestCorruptDownloadIsNotKept(t *testing.T) {
	w := newWorld(t)
	w.onWeights(func(rw http.ResponseWriter, _ *http.Request, _ http.Handler) { _, _ = rw.Write(make([]byte, 100_000)) })
	w.fails(weights, "corrupt")
	w.Intercept(nil)
	w.succeeds()
}

func TestBusyHubIsRetried(t *testing.T) {
	w := newWorld(t)
	var requests atomic.Int64
	w.Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		if n := requests.Add(1); n <= 3 {
			rw.WriteHeader([]int{503, 429, 500}[n-1])
		} else {
			next.ServeHTTP(rw, r)
		}
	})
	w.succeeds()
}

func answer(status int, header, value string) func(http.ResponseWriter, *http.Request, http.Handler) {
	return func(rw http.ResponseWriter, _ *http.Request, _ http.Handler) {
		rw.Header().Set(header, value)
		rw.WriteHeader(status)
	}
}

// The ordinary retries would all be spent long before the reset.
func TestARateLimitIsWaitedOut(t *testing.T) {
	for header, value := range map[string]string{"RateLimit": `"api";r=0;t=1`, "Retry-After": "1"} {
		t.Run(header, func(t *testing.T) {
			w := newWorld(t)
			var notes []string
			w.config.Report = func(e progress.Event) {
				if e.Stage == progress.Note {
					notes = append(notes, e.Text)
				}
			}
			reset := sync.OnceValue(func() time.Time { return time.Now().Add(time.Second) })
			var refused atomic.Int64
			w.onWeights(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
				if reset := reset(); refused.Load() > 0 && time.Now().After(reset) {
					next.ServeHTTP(rw, r)
					return
				}
				refused.Add(1)
				answer(http.StatusTooManyRequests, header, value)(rw, r, next)
			})
			w.succeeds()
			if refused.Load() != 1 || len(notes) == 0 || !strings.Contains(notes[0], "waiting 2s") || !strings.Contains(notes[0], "429") {
				t.Errorf("was refused %d times, and said %q", refused.Load(), notes)
			}
		})
	}
}

func TestTheHubsVariablesAndWarnings(t *testing.T) {
	w := newWorld(t)
	w.set("HF_ENDPOINT=http://hub.invalid", "all_proxy="+w.URL, "HF_HUB_DISABLE_SYMLINKS=1")
	var notes []string
	w.config.Report = func(e progress.Event) {
		if e.Stage == progress.Note {
			notes = append(notes, e.Text)
		}
	}
	w.Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		rw.Header().Set("X-HF-Warning", "unauthenticated; Set a token.")
		next.ServeHTTP(rw, r)
	})
	s := w.succeeds()
	if info, err := os.Lstat(filepath.Join(s.Dir(), weights)); err != nil || !info.Mode().IsRegular() {
		t.Errorf("the weights are a link (%v)", err)
	}
	if want := []string{`hub.invalid says "Set a token."`}; !slices.Equal(notes, want) {
		t.Errorf("said %q, want %q", notes, want)
	}
}

func TestRefusals(t *testing.T) {
	listing := func(path, id string, size int64) func(w *world) {
		return func(w *world) {
			w.ref.Revision = strings.Repeat("a", 40)
			w.Intercept(func(rw http.ResponseWriter, _ *http.Request, _ http.Handler) {
				fmt.Fprintf(rw, `[{"type": "file", "path": %q, "size": %d, "lfs": {"oid": %q}}]`, path, size, id)
			})
		}
	}
	for name, test := range map[string]struct {
		arrange func(w *world)
		want    []string
	}{
		"missing":  {func(w *world) { w.ref.ID = "test/typo" }, []string{"test/typo is neither a folder nor a model", "HF_TOKEN"}},
		"revision": {func(w *world) { w.ref.Revision = "refs/pr/1" }, []string{`no branch, tag or commit "refs/pr/1"`}},
		"gated":    {func(w *world) { w.onWeights(answer(401, "X-Error-Code", "GatedRepo")) }, []string{"is gated", "accept its terms", "set HF_TOKEN"}},
		"gated with a token": {func(w *world) {
			w.config.Token = "secret"
			w.onWeights(answer(403, "X-Error-Code", "GatedRepo"))
		}, []string{"is gated", "no access"}},
		"masked hash":   {listing(weights, strings.Repeat("*", 64), 1), []string{"is gated"}},
		"huge model":    {listing(weights, strings.Repeat("a", 64), 1<<60), []string{"disk is full", "GB is free"}},
		"escaping name": {listing("../x", strings.Repeat("a", 64), 1), []string{"outside the repository"}},
		"escaping ref":  {func(w *world) { w.ref.Revision = "../x" }, []string{"not a branch"}},
		"down":          {func(w *world) { w.Intercept(answer(502, "Server", "")) }, []string{"502", "try again"}},
		"rate limit":    {func(w *world) { w.Intercept(answer(429, "Retry-After", "3600")) }, []string{"429", "try again"}},
		"long reset":    {func(w *world) { w.Intercept(answer(429, "RateLimit", `"api";r=0;t=3599`)) }, []string{`"api" rate limit`, "try again in 1h"}},
		"redirects":     {func(w *world) { w.Intercept(answer(302, "Location", "/")) }, []string{"redirects more than 20 times"}},
		"not a Hub":     {func(w *world) { w.Intercept(answer(200, "Server", "")) }, []string{"check HF_ENDPOINT"}},
		"bad endpoint":  {func(w *world) { w.set("HF_ENDPOINT=mirror") }, []string{"HF_ENDPOINT is not a URL"}},
		"offline":       {func(w *world) { w.set("HF_HUB_OFFLINE=1") }, []string{"not in the cache", "HF_HUB_OFFLINE"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			test.arrange(w)
			w.fails(test.want...)
		})
	}
}

func TestDiskFillsDuringDownload(t *testing.T) {
	w := newWorld(t)
	if _, err := os.Stat("/dev/full"); err != nil {
		t.Skip("needs /dev/full")
	}
	blob, _ := w.cached()
	must(t, os.MkdirAll(filepath.Dir(blob), 0o755))
	must(t, os.Symlink("/dev/full", blob+".pieces.incomplete"))
	_, err := w.fetch(t.Context())
	if hftest.Refused(t, err, "disk is full", "--download-dir"); !errors.As(err, new(hub.FetchError)) {
		t.Errorf("%v blames the model", err)
	}
	must(t, os.Remove(blob+".pieces.incomplete"))
	w.succeeds()
}

func TestStallNamesTheFile(t *testing.T) {
	w := newWorld(t)
	w.onWeights(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		sendPart(rw, r, next, 0)
		<-r.Context().Done()
	})
	w.stalls(weights)
	w.Intercept(nil)
	w.succeeds()
}

func TestStoppedLockHolder(t *testing.T) {
	w := newWorld(t)
	_, path := w.cached()
	write(t, path, nil)
	lock, err := os.Open(path)
	must(t, err)
	must(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	w.stalls("another program", weights, path)
	must(t, lock.Close())
	w.succeeds()
}

func TestCancel(t *testing.T) {
	w := newWorld(t)
	ctx, cancel := context.WithCancel(t.Context())
	w.onWeights(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
		cancel()
		<-r.Context().Done()
	})
	if _, err := w.fetch(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
	w.Intercept(nil)
	w.succeeds()
}

func TestCacheServesWhenTheHubDoesNot(t *testing.T) {
	for name, misbehave := range map[string]func(http.ResponseWriter, *http.Request, http.Handler){
		"silent":   func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() },
		"hangs up": func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) },
		"private":  func(rw http.ResponseWriter, _ *http.Request, _ http.Handler) { rw.WriteHeader(http.StatusUnauthorized) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.succeeds()
			w.Requests()
			w.Intercept(misbehave)
			var note string
			w.patience, w.config.Report = 50*time.Millisecond, func(e progress.Event) { note = e.Text }
			w.succeeds()
			if got := w.Requests(); len(got) > 1 || !strings.Contains(note, "using the cached test/model") {
				t.Errorf("requested %q and said %q, want one request and a note", got, note)
			}
		})
	}
}

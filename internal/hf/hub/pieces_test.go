package hub_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/hf/hub"
)

// newLargeWorld has weights of four pieces, the last of them short.
func newLargeWorld(t *testing.T) *world {
	t.Parallel()
	return worldOf(t, map[string][]byte{weights: noise(0, 3<<20+500_000)})
}

var fourPieces = []string{"bytes=0-1048575", "bytes=1048576-2097151", "bytes=2097152-3145727", "bytes=3145728-"}

func (w *world) expectRanges(want ...string) {
	w.t.Helper()
	if got := w.ranges(); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		w.t.Errorf("requested %q, want %q", got, want)
	}
}

// expectAtOnce holds back every file's bytes until n requests wait for them, and checks that each has its own connection.
func (w *world) expectAtOnce(n int) {
	var mu sync.Mutex
	peers, together := map[string]bool{}, make(chan struct{})
	w.useHTTPS(0)
	w.Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		if !strings.Contains(r.URL.Path, "/resolve/") {
			next.ServeHTTP(rw, r)
			return
		}
		mu.Lock()
		if !peers[r.RemoteAddr] && len(peers) == n-1 {
			close(together)
		}
		peers[r.RemoteAddr] = true
		mu.Unlock()
		rest := sendPart(rw, r, next, 0)
		select {
		case <-together:
			_, _ = rw.Write(rest)
		case <-r.Context().Done():
		}
	})
	w.succeeds()
	if mu.Lock(); len(peers) < n {
		w.t.Errorf("used %d connections, want %d", len(peers), n)
	}
	mu.Unlock()
}

func TestALargeFileComesInRangesAtOnce(t *testing.T) {
	w := newLargeWorld(t)
	w.expectAtOnce(4)
	w.expectRanges(fourPieces...)
	blob, _ := w.cached()
	if left, _ := filepath.Glob(blob + "?*"); len(left) > 0 {
		t.Errorf("left %q behind", left)
	}
}

func TestManyFilesComeAtOnce(t *testing.T) {
	t.Parallel()
	files := map[string][]byte{}
	for i := range 40 {
		files[fmt.Sprint("shard", i)] = noise(byte(i), 100)
	}
	worldOf(t, files).expectAtOnce(32)
}

func TestAStartOfTheFileResumesInPieces(t *testing.T) {
	w := newLargeWorld(t)
	blob, _ := w.cached()
	write(t, blob+".incomplete", w.files[weights][:1_500_000])
	w.succeeds()
	w.expectRanges("bytes=1500000-2097151", fourPieces[2], fourPieces[3])
}

func TestAKilledDownloadResumesEachPiece(t *testing.T) {
	if os.Getenv("HUB_TEST_CHILD") != "" {
		w := &world{t: t, ref: hub.Ref{ID: hftest.HubModel}, config: hub.Config{Env: environ.Current(), StallTimeout: time.Hour}}
		w.succeeds()
	}
	for _, damaged := range []bool{false, true} {
		w := worldOf(t, map[string][]byte{weights: noise(0, 3<<20+500_000)})
		w.onWeights(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
			sendPart(rw, r, next, 1000)
			<-r.Context().Done()
		})
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = w.config.Env.With("HUB_TEST_CHILD=1", "HF_HUB_DOWNLOAD_TIMEOUT=3600", "TMPDIR="+t.TempDir()).Vars
		must(t, child.Start())
		blob, _ := w.cached()
		for counts := ""; counts != strings.Repeat("\xe8\x03\x00\x00\x00\x00\x00\x00", 4); time.Sleep(5 * time.Millisecond) {
			data, _ := os.ReadFile(blob + ".counts.incomplete")
			counts = string(data)
		}
		must(t, child.Process.Kill())
		_ = child.Wait() // It reports the kill.
		if _, err := os.Stat(blob + ".incomplete"); err == nil {
			t.Error("another program would take the file with holes for the start of the blob")
		}

		want := []string{"bytes=1000-1048575", "bytes=1049576-2097151", "bytes=2098152-3145727", "bytes=3146728-"}
		if damaged { // As by a power cut, before the bytes reached the disk.
			write(t, blob+".pieces.incomplete", make([]byte, 3<<20+1000))
			want = append(want, fourPieces...)
		}
		w.Intercept(nil)
		w.Requests()
		w.succeeds()
		w.expectRanges(want...)
	}
}

func TestOneCorruptPieceFailsTheFile(t *testing.T) {
	w := newLargeWorld(t)
	w.onWeights(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		rest := sendPart(rw, r, next, 1000)
		if r.Header.Get("Range") == fourPieces[2] {
			rest[0]++
		}
		_, _ = rw.Write(rest)
	})
	w.fails(weights, "corrupt")
	w.Intercept(nil)
	w.succeeds()
}

func TestServersThatMishandleRanges(t *testing.T) {
	w := newLargeWorld(t)
	withRange := func(change func(string) string) {
		w.config.CacheDir = t.TempDir()
		w.onWeights(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
			r.Header.Set("Range", change(r.Header.Get("Range")))
			next.ServeHTTP(rw, r)
		})
	}
	withRange(func(string) string { return "" })
	w.succeeds()
	w.expectRanges(fourPieces[0])

	withRange(func(span string) string { return strings.TrimPrefix(span, fourPieces[2]) })
	w.succeeds()
	w.expectRanges(fourPieces...)

	withRange(func(string) string { return fourPieces[0] })
	w.fails(weights, `sent "bytes 0-1048575/`, "proxy or mirror")
}

func TestPiecesAskTheHubOnlyWhenTheirAddressHasExpired(t *testing.T) {
	w := newLargeWorld(t)
	var signed, uses atomic.Int64
	storage := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if r.FormValue("signature") == "1" && uses.Add(1) > 3 {
			rw.WriteHeader(http.StatusForbidden)
			return
		}
		http.ServeContent(rw, r, "", time.Time{}, strings.NewReader(string(w.files[weights])))
	}))
	defer storage.Close()
	w.onWeights(func(rw http.ResponseWriter, r *http.Request, _ http.Handler) {
		http.Redirect(rw, r, fmt.Sprint(storage.URL, "?signature=", signed.Add(1)), http.StatusFound)
	})
	w.succeeds()
	if got := w.ranges(); len(got) != 2 {
		t.Errorf("asked the Hub for %q, want the first piece and one more", got)
	}
}

func TestAStalledRequestReconnectsAndResumes(t *testing.T) {
	for stalled, sent := range map[string]int{"/revision/": -1, fourPieces[0]: -1, fourPieces[1]: 1000} {
		t.Run(stalled, func(t *testing.T) {
			w := newLargeWorld(t)
			w.set("HF_HUB_DOWNLOAD_TIMEOUT=1", "HF_HUB_ETAG_TIMEOUT=1")
			var done atomic.Bool
			w.Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
				if !strings.Contains(r.URL.Path+r.Header.Get("Range"), stalled) || done.Swap(true) {
					next.ServeHTTP(rw, r)
					return
				}
				if sent >= 0 {
					sendPart(rw, r, next, sent)
				}
				<-r.Context().Done()
			})
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			_, err := w.fetch(ctx)
			must(t, err)
			if got := w.ranges(); sent > 0 && !slices.Contains(got, "bytes=1049576-2097151") {
				t.Errorf("requested %q, want the rest of the stalled piece", got)
			}
		})
	}
}

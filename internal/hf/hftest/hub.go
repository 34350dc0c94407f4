package hftest

import (
	"bytes"
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/environ"
)

// HubModel is the id of a Hub's one model.
const HubModel = "test/model"

// Hub is a Hugging Face Hub on the loopback interface. Any goroutine may call its methods.
type Hub struct {
	URL     string
	handler http.Handler

	mu        sync.Mutex
	commits   map[string]map[string]hubFile // Files by name, for each commit.
	main      string
	requests  []string
	intercept func(w http.ResponseWriter, r *http.Request, next http.Handler)
}

// NewHub serves a folder as HubModel until the test ends.
func NewHub(t testing.TB, dir string) *Hub {
	t.Helper()
	h := &Hub{commits: map[string]map[string]hubFile{}}
	h.Push(t, dir)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/models/"+HubModel, h.serveInfo)
	mux.HandleFunc("GET /api/models/"+HubModel+"/revision/{revision}", h.serveInfo)
	mux.HandleFunc("GET /api/models/"+HubModel+"/tree/{revision}", h.serveTree)
	mux.HandleFunc("GET /"+HubModel+"/resolve/{revision}/{name...}", h.serveFile)
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
	h.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		h.requests = append(h.requests, strings.TrimSpace(r.URL.Path+" "+r.Header.Get("Range")))
		intercept := h.intercept
		h.mu.Unlock()
		if intercept != nil {
			intercept(w, r, mux)
		} else {
			mux.ServeHTTP(w, r)
		}
	})
	server := httptest.NewServer(h.handler)
	t.Cleanup(server.Close)
	h.URL = server.URL
	return h
}

// ServeHTTP lets another server, such as one with TLS, be this Hub too.
func (h *Hub) ServeHTTP(w http.ResponseWriter, r *http.Request) { h.handler.ServeHTTP(w, r) }

// Env points at this Hub, with an empty cache and no token.
func (h *Hub) Env(t testing.TB) environ.Env {
	return environ.Env{Vars: []string{"HF_ENDPOINT=" + h.URL, "HF_HOME=" + t.TempDir()}, Dir: t.TempDir()}
}

// Push moves main to a new commit that holds a folder's files, and gives that commit.
func (h *Hub) Push(t testing.TB, dir string) string {
	t.Helper()
	files := map[string]hubFile{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, name))
		files[name] = newHubFile(data)
		return err
	}))
	h.mu.Lock()
	defer h.mu.Unlock()
	// As in Git, a commit's id follows from its files. So tests that share a cache, as those on Ray do, never see each other's.
	id := sha1.New()
	_, _ = fmt.Fprintln(id, len(h.commits))
	for _, name := range slices.Sorted(maps.Keys(files)) {
		_, _ = fmt.Fprintln(id, name, files[name].git)
	}
	h.main = fmt.Sprintf("%x", id.Sum(nil))
	h.commits[h.main] = files
	return h.main
}

// Intercept puts a function in front of the Hub, to make it misbehave. Nil removes it.
func (h *Hub) Intercept(f func(w http.ResponseWriter, r *http.Request, next http.Handler)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.intercept = f
}

// Requests gives the path, and any range, of each request since the last call.
func (h *Hub) Requests() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	requests := h.requests
	h.requests = nil
	return requests
}

// find gives the commit that a request names, or nil files after refusing it.
func (h *Hub) find(w http.ResponseWriter, r *http.Request) (commit string, files map[string]hubFile) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if commit = r.PathValue("revision"); commit == "" || commit == "main" {
		commit = h.main
	}
	if h.commits[commit] == nil {
		w.Header().Set("X-Error-Code", "RevisionNotFound")
		w.WriteHeader(http.StatusNotFound)
	}
	return commit, h.commits[commit]
}

func (h *Hub) serveInfo(w http.ResponseWriter, r *http.Request) {
	if commit, files := h.find(w, r); files != nil {
		_ = json.NewEncoder(w).Encode(map[string]any{"id": HubModel, "sha": commit})
	}
}

// A hubFile has its Git id and, if it is large enough for LFS to hold it, its SHA-256.
type hubFile struct {
	data     []byte
	git, lfs string
}

func newHubFile(data []byte) hubFile {
	f := hubFile{data: data, git: fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(data), data)))}
	if len(data) > 32<<10 {
		f.lfs = fmt.Sprintf("%x", sha256.Sum256(data))
	}
	return f
}

func (h *Hub) serveTree(w http.ResponseWriter, r *http.Request) {
	_, files := h.find(w, r)
	if files == nil {
		return
	}
	const pageSize = 4
	first, _ := strconv.Atoi(r.FormValue("cursor"))
	names := slices.Sorted(maps.Keys(files))[first:]
	if len(names) > pageSize {
		names = names[:pageSize]
		scheme := "http"
		if r.TLS != nil {
			scheme = "https"
		}
		w.Header().Set("Link", fmt.Sprintf(`<%s://%s%s?cursor=%d>; rel="next"`, scheme, r.Host, r.URL.Path, first+pageSize))
	}
	var page []map[string]any
	for _, name := range names {
		f := files[name]
		entry := map[string]any{"type": "file", "path": name, "size": len(f.data), "oid": f.git}
		if f.lfs != "" {
			entry["lfs"] = map[string]any{"oid": f.lfs, "size": len(f.data), "pointerSize": 131}
		}
		page = append(page, entry)
	}
	_ = json.NewEncoder(w).Encode(page)
}

func (h *Hub) serveFile(w http.ResponseWriter, r *http.Request) {
	commit, files := h.find(w, r)
	if files == nil {
		return
	}
	w.Header().Set("X-Repo-Commit", commit)
	f, ok := files[r.PathValue("name")]
	if !ok {
		w.Header().Set("X-Error-Code", "EntryNotFound")
		w.WriteHeader(http.StatusNotFound)
		return
	}
	w.Header().Set("ETag", strconv.Quote(cmp.Or(f.lfs, f.git)))
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(f.data))
}

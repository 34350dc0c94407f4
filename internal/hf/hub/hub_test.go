package hub_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/hf/hub"
)

const weights = "model.safetensors"

// world is a Hub with one small and one large file, and a cache.
type world struct {
	*hftest.Hub
	t        testing.TB
	config   hub.Config
	ref      hub.Ref
	patience time.Duration
	files    map[string][]byte
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	return worldOf(t, map[string][]byte{"config.json": []byte("{}"), "empty": {}, weights: noise(0, 100_000)})
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func worldOf(t testing.TB, files map[string][]byte) *world {
	w := &world{t: t, ref: hub.Ref{ID: hftest.HubModel}, patience: time.Minute, files: files}
	dir := t.TempDir()
	for name, data := range w.files {
		write(t, filepath.Join(dir, name), data)
	}
	w.Hub = hftest.NewHub(t, dir)
	w.config = hub.Config{Env: w.Env(t), StallTimeout: time.Minute}
	return w
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t testing.TB, path string, data []byte) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, data, 0o644))
}

// fetch gets every file with a new client, as a new program would, and checks its content.
func (w *world) fetch(ctx context.Context) (*hub.Snapshot, error) {
	client, err := hub.New(w.config)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	client.SetTiming(time.Millisecond, w.patience)
	s, err := client.Resolve(ctx, w.ref, func(files []string) bool { return slices.Contains(files, weights) })
	if err != nil {
		return nil, err
	}
	if err := s.Fetch(ctx, s.Files); err != nil {
		return nil, err
	}
	for name, want := range w.files {
		if got, err := os.ReadFile(filepath.Join(s.Dir(), name)); err != nil || !bytes.Equal(got, want) {
			w.t.Errorf("%s has the wrong content (%v)", name, err)
		}
	}
	return s, nil
}

func (w *world) succeeds() *hub.Snapshot {
	w.t.Helper()
	s, err := w.fetch(w.t.Context())
	must(w.t, err)
	return s
}

func (w *world) fails(parts ...string) {
	w.t.Helper()
	_, err := w.fetch(w.t.Context())
	hftest.Refused(w.t, err, parts...)
}

func (w *world) set(settings ...string) { w.config.Env = w.config.Env.With(settings...) }

// cached gives the path of the weights' blob, and of its lock.
func (w *world) cached() (blob, lock string) {
	cache, id := filepath.Join(w.config.Env.Get("HF_HOME"), "hub"), fmt.Sprintf("%x", sha256.Sum256(w.files[weights]))
	return filepath.Join(cache, "models--test--model/blobs", id), filepath.Join(cache, ".locks/models--test--model", id+".lock")
}

// onWeights intercepts only the requests for the large file.
func (w *world) onWeights(f func(rw http.ResponseWriter, r *http.Request, next http.Handler)) {
	w.Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, weights) {
			f(rw, r, next)
		} else {
			next.ServeHTTP(rw, r)
		}
	})
}

// ranges gives the range of each request for the large file since the last call, "" for all of it.
func (w *world) ranges() (ranges []string) {
	for _, request := range w.Requests() {
		if _, after, ok := strings.Cut(request, weights); ok {
			ranges = append(ranges, strings.TrimSpace(after))
		}
	}
	return ranges
}

func TestCacheLocation(t *testing.T) {
	w := newWorld(t)
	root := t.TempDir()
	w.config.Env.Dir = root
	w.set("HF_HOME=")
	for _, step := range [][2]string{ // Each outranks those before it.
		{"HOME=" + root, ".cache/huggingface/hub"},
		{"XDG_CACHE_HOME=~/xdg", "xdg/huggingface/hub"},
		{"HF_HOME=relative", "relative/hub"},
		{"HUGGINGFACE_HUB_CACHE=older", "older"},
		{"HF_HUB_CACHE=newer", "newer"},
		{"HF_HUB_CACHE=${HOME}/$HF_HOME/$UNSET", "relative/$UNSET"},
		{"", "flag"},
	} {
		if w.set(step[0]); step[0] == "" {
			w.config.CacheDir = "flag"
		}
		s := w.succeeds()
		if want := filepath.Join(root, step[1], "models--test--model/snapshots", s.Commit); s.Dir() != want {
			t.Errorf("with %s the files are in %s, want %s", step[0], s.Dir(), want)
		}
	}
}

func TestTokenSources(t *testing.T) {
	w := newWorld(t)
	expect := func(token string) {
		w.Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
			if got := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "); got != token {
				t.Errorf("sent the token %q, want %q", got, token)
			}
			next.ServeHTTP(rw, r)
		})
		w.succeeds()
	}
	expect("")
	write(t, filepath.Join(w.config.Env.Get("HF_HOME"), "token"), []byte("saved\r\n"))
	expect("saved")
	w.set("HUGGING_FACE_HUB_TOKEN=older")
	expect("older")
	w.set("HF_TOKEN=newer")
	expect("newer")
	w.config.Token = "option"
	expect("option")
	w.set("HF_HUB_DISABLE_IMPLICIT_TOKEN=1")
	expect("option")
	w.config.Token = ""
	expect("")
}

// The other server differs only in its port, which is the case that net/http would let through.
func TestTokenStaysWithTheHub(t *testing.T) {
	w := newWorld(t)
	w.config.Token = "secret"
	storage := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if got := r.Header.Get("Authorization"); got != "" {
			t.Errorf("another host was sent %q", got)
		}
		_, _ = rw.Write(w.files[weights])
	}))
	defer storage.Close()
	w.onWeights(func(rw http.ResponseWriter, r *http.Request, _ http.Handler) {
		switch {
		case r.Header.Get("Authorization") != "Bearer secret":
			rw.WriteHeader(http.StatusUnauthorized)
		case strings.HasPrefix(r.URL.Path, "/renamed"):
			http.Redirect(rw, r, storage.URL, http.StatusFound)
		default:
			http.Redirect(rw, r, "/renamed/"+weights, http.StatusTemporaryRedirect)
		}
	})
	w.succeeds()
}

func TestConcurrentProgramsDownloadOnce(t *testing.T) {
	w := newWorld(t)
	var programs sync.WaitGroup
	for range 6 {
		programs.Go(func() {
			if _, err := w.fetch(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	programs.Wait()
	if got := w.ranges(); len(got) != 1 {
		t.Errorf("the weights were requested %d times", len(got))
	}
}

func TestDanglingLinkIsRepaired(t *testing.T) {
	w := newWorld(t)
	w.succeeds()
	blob, _ := w.cached()
	must(t, os.Remove(blob))
	w.set("HF_HUB_OFFLINE=true")
	w.fails(weights, "dangling")
	w.set("HF_HUB_OFFLINE=0")
	w.succeeds()
}

// python starts a script that has huggingface_hub, this world's cache and its Hub.
func (w *world) python(script string, args ...string) *exec.Cmd {
	hftest.Full(w.t)
	python := os.Getenv("HOTSEAT_TEST_PYTHON")
	if python == "" {
		w.t.Skip("needs HOTSEAT_TEST_PYTHON, a Python with huggingface_hub")
	}
	cmd := exec.CommandContext(w.t.Context(), python, append([]string{"-c", "import sys, huggingface_hub as hub\n" + script}, args...)...)
	cmd.Env, cmd.Stderr = w.config.Env.With("HF_HUB_DISABLE_PROGRESS_BARS=1", "HF_HUB_DISABLE_TELEMETRY=1").Vars, os.Stderr
	return cmd
}

func TestPythonUsesOurDownload(t *testing.T) {
	w := newWorld(t)
	s := w.succeeds()
	w.Requests()
	out, err := w.python(`
assert not hub.scan_cache_dir().warnings
print(hub.snapshot_download("test/model", local_files_only=True))
print(hub.snapshot_download("test/model"))`).Output()
	must(t, err)
	if got := w.ranges(); string(out) != strings.Repeat(s.Dir()+"\n", 2) || len(got) != 0 {
		t.Errorf("huggingface_hub found %q after %d requests for the weights, want %s after none", out, len(got), s.Dir())
	}
}

func TestWeUsePythonsDownload(t *testing.T) {
	w := newWorld(t)
	must(t, w.python(`hub.snapshot_download("test/model")`).Run())
	w.Requests()
	w.succeeds()
	w.set("HF_HUB_OFFLINE=1")
	w.succeeds()
	if got := w.Requests(); len(got) != 1 {
		t.Errorf("made the requests %q, want only one for the commit", got)
	}
}

func TestWeWaitForPythonsDownload(t *testing.T) {
	w := newWorld(t)
	python := w.python(`hub.hf_hub_download("test/model", sys.argv[1])`, weights)
	started, release := make(chan struct{}), make(chan struct{})
	w.onWeights(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodGet {
			close(started)
			<-release
		}
		next.ServeHTTP(rw, r)
	})
	must(t, python.Start())
	exited := make(chan error, 1)
	go func() { exited <- python.Wait() }()
	select {
	case err := <-exited:
		t.Fatalf("Python ended before it asked for the weights: %v", err)
	case <-started:
	}
	w.Intercept(nil)
	w.Requests()
	w.stalls("another program", weights)
	close(release)
	w.succeeds()
	must(t, <-exited)
	if got := w.ranges(); len(got) != 0 {
		t.Errorf("requested the weights %d times while Python had their lock", len(got))
	}
}

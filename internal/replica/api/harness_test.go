package api

import (
	"context"
	"encoding/json"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/engine"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The scripted model has a token for each byte, and some ids past its tokenizer's end.
const (
	testVocab   = 300
	testContext = 64
)

// parrot is a runner that answers every prompt with the same tokens.
type parrot struct {
	says []int
	pace int           // Tokens in an update. The default is 1.
	gate chan struct{} // If set, each update waits for a value from it.
	fail error         // What follows the last of says. By default, silence.

	mu        sync.Mutex
	requests  []engine.Request
	cancelled sync.WaitGroup
}

func saying(text string, then ...int) *parrot { return &parrot{says: append(ids(text), then...)} }

func ids(text string) []int {
	all := []int{}
	for _, b := range []byte(text) {
		all = append(all, int(b))
	}
	return all
}

func (p *parrot) ResetPrefixCache() {}

func (p *parrot) Stats() engine.Stats {
	return engine.Stats{GeneratedTokens: 7, Steps: 3, StepTokens: 11, StepSizes: [33]int64{0: 2, 4: 1}}
}

func (p *parrot) Err() error { return p.fail }

func (p *parrot) Submit(requests ...engine.Request) (sequences []sequence, err error) {
	for _, request := range requests {
		if err := (engine.Limits{Vocab: testVocab, Context: math.MaxInt}).Check(&request); err != nil {
			return nil, err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests = append(p.requests, requests...)
	p.cancelled.Add(len(requests))
	for _, request := range requests {
		sequences = append(sequences, &recital{parrot: p, request: request})
	}
	return sequences, nil
}

type recital struct {
	*parrot
	request engine.Request
	said    int
}

func (r *recital) Cancel() { r.cancelled.Done() }

func (r *recital) Next(ctx context.Context) (u engine.Update, err error) {
	gate := r.gate
	if r.said == len(r.says) && r.request.MaxTokens > 0 {
		if gate = make(chan struct{}); r.fail != nil {
			return u, r.fail
		}
	}
	if gate != nil {
		select {
		case <-gate:
		case <-ctx.Done():
			return u, ctx.Err()
		}
	}
	if r.said == 0 {
		u.CachedTokens = len(r.request.Prompt) / 2
		for _, id := range r.request.Prompt[1:] {
			u.PromptLogprobs = append(u.PromptLogprobs, scored(id, r.request.PromptLogprobs))
		}
	}
	for len(u.Tokens) < max(1, r.pace) && r.said < min(len(r.says), r.request.MaxTokens) {
		id := r.says[r.said]
		r.said++
		if u.Tokens = append(u.Tokens, scored(id, r.request.Logprobs)); slices.Contains(r.request.Stop, id) {
			u.Finish = engine.Stopped
			return u, nil
		}
	}
	if r.said == r.request.MaxTokens {
		u.Finish = engine.Length
	}
	return u, nil
}

// scored ranks the letters in their order, from a at -1. Any other token is impossible.
func scored(id int, top *int) device.Result {
	r := device.Result{Token: id}
	if top == nil {
		return r
	}
	if r.Logprob, r.Rank = float32(math.Inf(-1)), 27; id >= 'a' && id <= 'z' {
		r.Logprob, r.Rank = float32('a'-1-id), id-'a'+1
	}
	for i := range *top {
		r.Top = append(r.Top, device.Candidate{Token: 'a' + i, Logprob: float32(-1 - i)})
	}
	return r
}

// site is a model's routes under test.
type site struct {
	t      testing.TB
	routes http.Handler
}

func configFor(t testing.TB, dir string, opts options.Options) Config {
	t.Helper()
	manifest, err := hf.Open(t.Context(), opts.Source(dir, environ.Env{}), nil)
	must(t, err)
	text, err := LoadText(manifest, opts, environ.Env{Dir: dir})
	must(t, err)
	return Config{Text: text, Manifest: manifest, Plan: plan.Plan{MaxModelLen: testContext}, Model: "org/model", Names: []string{"first", "second"}}
}

func tinyModel(t testing.TB) string {
	return hftest.Write(t, hftest.Model{Layers: 1, Heads: 1, Vocab: testVocab})
}

func scripted(t testing.TB, run runner, edits ...func(*Config)) site {
	t.Helper()
	cfg := configFor(t, tinyModel(t), options.Options{})
	for _, edit := range edits {
		edit(&cfg)
	}
	return site{t, newServer(cfg, run).routes()}
}

// send POSTs a body, or GETs if it is empty.
func (s site) send(path, body string) *httptest.ResponseRecorder {
	method, recorder := http.MethodPost, httptest.NewRecorder()
	if body == "" {
		method = http.MethodGet
	}
	s.routes.ServeHTTP(recorder, httptest.NewRequestWithContext(s.t.Context(), method, path, strings.NewReader(body)))
	return recorder
}

// expect checks that a request succeeds, with a reply that has all that want has.
func (s site) expect(path, body, want string) {
	s.t.Helper()
	reply := s.send(path, body)
	if reply.Code != http.StatusOK {
		s.t.Fatalf("%s: status %d: %s", body, reply.Code, reply.Body)
	}
	hasJSON(s.t, reply.Body.String(), want)
}

// refuse checks that a request gets a 400 that blames param and says each of words.
func (s site) refuse(path, body, param string, words ...string) {
	s.t.Helper()
	reply := s.send(path, body)
	failure := openai.ParseError(reply.Code, reply.Body.Bytes())
	if reply.Code != http.StatusBadRequest || orDefault(failure.Param, "") != param ||
		slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(failure.Message, word) }) {
		s.t.Errorf("%.200s: got %d %s, want a 400 about %q with %q", body, reply.Code, reply.Body, param, words)
	}
}

// events gives the data of each event of a stream.
func (s site) events(path, body string) []string {
	s.t.Helper()
	reply := s.send(path, body)
	if kind := reply.Header().Get("Content-Type"); !strings.HasPrefix(kind, "text/event-stream") {
		s.t.Fatalf("%s: got %s: %s", body, kind, reply.Body)
	}
	return strings.Split(strings.TrimSuffix(strings.TrimPrefix(reply.Body.String(), "data: "), "\n\n"), "\n\ndata: ")
}

// dial serves the routes on a real socket, for as long as the test lasts.
func (s site) dial() *client.Client {
	server := httptest.NewServer(s.routes)
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
	}}
	s.t.Cleanup(server.Close)
	s.t.Cleanup(transport.CloseIdleConnections)
	return client.New(transport)
}

// hasJSON checks that got equals want, except that its objects may have more keys.
func hasJSON(t testing.TB, got, want string) {
	t.Helper()
	var g, w any
	must(t, json.Unmarshal([]byte(got), &g))
	must(t, json.Unmarshal([]byte(want), &w))
	if !includes(g, w) {
		t.Errorf("got  %s\nwant %s", strings.TrimSpace(got), want)
	}
}

func includes(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		object, ok := got.(map[string]any)
		for key, value := range want {
			field, found := object[key]
			ok = ok && found && includes(field, value)
		}
		return ok
	case []any:
		list, ok := got.([]any)
		return ok && slices.EqualFunc(list, want, includes)
	}
	return got == want
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const (
	completions = "/v1/completions"
	chats       = "/v1/chat/completions"
	hello       = `"messages": [{"role": "user", "content": "hi"}]`
)

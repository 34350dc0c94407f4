// Package api is a replica's HTTP face. It turns each request into checked
// token sequences for the engine, and the engine's tokens back into text.
//
// Every generating route takes the same path: parse, tokenize (prompt.go),
// charge for its memory (budget.go), run (generation.go), and encode what
// each choice has gained, once for a plain reply or as it comes for a stream.
// The routes that embed, classify and score share a shorter one (pooling.go).
package api

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/hotseat/hotseat/internal/anthropic"
	"github.com/hotseat/hotseat/internal/engine"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/openai/responses"
	"github.com/hotseat/hotseat/internal/plan"
)

// Config is a loaded model.
type Config struct {
	Engine   *engine.Engine
	Text     *Text
	Manifest *hf.Manifest
	Plan     plan.Plan
	Model    string   // The folder or Hub id, as the user gave it. By default the first name.
	Names    []string // What it serves under. Replies carry the first.

	Slots         int       // How many LoRA adapters a step can hold.
	AdapterSource hf.Source // How this machine finds them.
	OwnerIsRemote bool
}

// New gives the handler of a model's routes. It answers whatever model a
// request names: choosing among models is the gateway's job, and naming an adapter the fleet's.
func New(cfg Config) http.Handler { return newServer(cfg, live{cfg.Engine}).routes() }

// server never changes after newServer, so requests share it freely.
type server struct {
	engine   runner
	text     *Text
	metrics  *metrics
	grammars *grammars
	adapters *adapters
	budget   *semaphore.Weighted // Of budgetBytes.
	models   openai.ModelList
	name     string
	limits   engine.Limits
	eos      []int
	defaults hf.Generation
	tasks    []string
	pooler   *hf.Pooler // Nil if it only generates.
	width    int        // Of a pooled vector.
}

func newServer(cfg Config, run runner) *server {
	s := &server{
		engine:   run,
		text:     cfg.Text,
		adapters: &adapters{source: cfg.AdapterSource, remote: cfg.OwnerIsRemote},
		budget:   semaphore.NewWeighted(budgetBytes),
		limits:   engine.LimitsOf(&cfg.Manifest.Config, cfg.Plan.MaxModelLen),
		eos:      cfg.Text.endTokens(cfg.Manifest.Generation.EOS),
		defaults: cfg.Manifest.Generation,
		tasks:    tasksOf(cfg.Manifest),
		pooler:   cfg.Manifest.Pooler,
		width:    cfg.Manifest.Config.PooledWidth(),
	}
	s.eos = slices.DeleteFunc(s.eos, func(id int) bool { return id < 0 || id >= s.limits.Vocab })
	s.grammars = newGrammars(s.vocabulary)

	names := cfg.Names
	if len(names) == 0 {
		names = []string{cmp.Or(cfg.Model, cfg.Manifest.Dir)}
	}
	s.name, s.models = names[0], openai.NewModelList()
	for _, name := range names {
		s.models.Data = append(s.models.Data, openai.NewModel(name, cmp.Or(cfg.Model, s.name), s.limits.Context, time.Now().Unix()))
	}
	s.metrics = newMetrics(s.name, cfg.Slots, run.Stats)
	return s
}

func (s *server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /v1/completions", post(s.complete, writeError))
	mux.Handle("POST /v1/chat/completions", post(s.chat, writeError))
	mux.Handle("POST "+responses.Route, post(s.responses, writeError))
	mux.Handle("POST "+anthropic.Route, post(s.messages, writeAnthropicError))
	mux.Handle("POST "+anthropic.CountRoute, post(s.countMessageTokens, writeAnthropicError))
	mux.Handle("POST /generate", post(s.generate, writeDetail))
	mux.Handle("POST "+openai.EmbeddingsRoute, post(s.embed, writeError))
	mux.Handle("POST "+openai.ClassifyRoute, post(s.classify, writeError))
	for _, route := range openai.PoolingRoutes {
		if strings.HasSuffix(route, openai.ScoreRoute) {
			mux.Handle("POST "+route, post(s.score, writeError))
		} else if strings.HasSuffix(route, openai.RerankRoute) {
			mux.Handle("POST "+route, post(s.rerank, writeError))
		}
	}
	mux.Handle("POST /tokenize", post(s.tokenize, writeError))
	mux.Handle("POST /detokenize", post(s.detokenize, writeError))
	mux.Handle("GET /tokenizer_info", get(s.tokenizerInfo))
	mux.Handle("GET /v1/models", get(func() openai.ModelList { return s.models }))
	mux.Handle("POST "+openai.ResetRoute, get(s.resetPrefixCache))
	mux.Handle("POST "+openai.PreloadRoute, post(s.preloadAdapter, writeError))
	mux.Handle("GET /stats", get(s.stats))
	mux.Handle("GET /metrics", s.metrics.handler())
	mux.HandleFunc("GET /health", s.health)
	return metered(tallied(mux))
}

// post parses a route's request. The route returns an error only if it has written nothing.
func post[Request any](
	route func(http.ResponseWriter, *http.Request, *Request) error,
	fail func(http.ResponseWriter, *http.Request, error),
) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		request := new(Request)
		body, err := openai.ReadBody(w, r)
		if err == nil {
			meterStrings(r.Context(), body)
			err = openai.Unmarshal(body, request)
		}
		if err == nil {
			err = route(w, r, request)
		}
		if err != nil {
			fail(w, r, err)
		}
	}
}

func writeError(w http.ResponseWriter, r *http.Request, err error) {
	body := openai.NewErrorBody(r.Header, err)
	openai.WriteJSON(w, body.Error.Status, body)
}

func get[Reply any](route func() Reply) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { openai.WriteJSON(w, http.StatusOK, route()) }
}

func (s *server) health(w http.ResponseWriter, _ *http.Request) {
	if err := s.engine.Err(); err != nil {
		openai.WriteError(w, openai.Errorf(http.StatusServiceUnavailable, "%v", err))
	}
}

func (s *server) resetPrefixCache() openai.Reset {
	s.engine.ResetPrefixCache()
	return openai.Reset{Success: true}
}

func (s *server) stats() openai.Stats {
	now := s.engine.Stats()
	return openai.Stats{
		Running:         now.Running,
		Waiting:         now.Waiting,
		UsedBlocks:      now.UsedBlocks,
		Blocks:          now.Blocks,
		PromptTokens:    now.PromptTokens,
		GeneratedTokens: now.GeneratedTokens,
		Preemptions:     now.Preemptions,
		PrefixQueries:   now.PrefixQueries,
		PrefixHits:      now.PrefixHits,
	}
}

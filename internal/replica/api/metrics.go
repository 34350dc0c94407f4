package api

import (
	"cmp"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/hotseat/hotseat/internal/engine"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/openai"
)

// metrics has vLLM's names and labels, so that its dashboards work. As there,
// each choice counts as a request, except in n and longest, which count prompts.
type metrics struct {
	registry *prometheus.Registry
	finished *prometheus.CounterVec
	adapters adapterUse

	firstToken, interToken, perToken, total  prometheus.Histogram
	queue, prefill, decode, inference        prometheus.Histogram
	promptTokens, outputTokens, n, maxTokens prometheus.Histogram
	longest                                  prometheus.Histogram
}

// The ways to end, besides the two of openai.FinishReason.
const (
	finishAbort = "abort"
	finishError = "error"
)

var (
	secondsBuckets = []float64{
		.001, .0025, .005, .0075, .01, .015, .02, .03, .05, .075, .1, .15, .25, .5, .75,
		1, 2.5, 5, 7.5, 10, 20, 40, 80, 160, 640, 2560,
	}
	countBuckets = []float64{1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 2e3, 5e3, 1e4, 2e4, 5e4, 1e5, 2e5}
)

func newMetrics(model string, slots int, stats func() engine.Stats) *metrics {
	m := &metrics{registry: prometheus.NewRegistry()}
	m.adapters.waiting, m.adapters.running = map[string]int{}, map[string]int{}
	labels := prometheus.Labels{"model_name": strings.ToValidUTF8(model, "\ufffd"), "engine": "0"}
	registry := prometheus.WrapRegistererWithPrefix("vllm:", prometheus.WrapRegistererWith(labels, m.registry))
	histogram := func(name, help string, buckets []float64) prometheus.Histogram {
		h := prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
		registry.MustRegister(h)
		return h
	}
	m.firstToken = histogram("time_to_first_token_seconds", "From a request's arrival to its first token.", secondsBuckets)
	m.interToken = histogram("inter_token_latency_seconds", "From each token to the next.", secondsBuckets)
	m.perToken = histogram("request_time_per_output_token_seconds", "A request's mean time between tokens.", secondsBuckets)
	m.queue = histogram("request_queue_time_seconds", "From a request's arrival to its first step.", secondsBuckets)
	m.prefill = histogram("request_prefill_time_seconds", "From a request's first step to its first token.", secondsBuckets)
	m.inference = histogram("request_inference_time_seconds", "From a request's first step to its last token.", secondsBuckets)
	m.decode = histogram("request_decode_time_seconds", "From a request's first token to its last.", secondsBuckets)
	m.total = histogram("e2e_request_latency_seconds", "From a request's arrival to its last token.", secondsBuckets)
	m.promptTokens = histogram("request_prompt_tokens", "Tokens in a request's prompt.", countBuckets)
	m.outputTokens = histogram("request_generation_tokens", "Tokens generated for a request.", countBuckets)
	m.longest = histogram("request_max_num_generation_tokens", "Tokens generated for the longest of a request's n choices.", countBuckets)
	m.n = histogram("request_params_n", "A request's n.", countBuckets[:5])
	m.maxTokens = histogram("request_params_max_tokens", "The most tokens that a request allowed.", countBuckets)

	m.finished = prometheus.NewCounterVec(
		prometheus.CounterOpts{Name: "request_success_total", Help: "Requests that have ended, by reason."},
		[]string{"finished_reason"})
	for _, reason := range []openai.FinishReason{openai.FinishStop, openai.FinishLength, finishAbort, finishError} {
		m.finished.WithLabelValues(string(reason)) // Present from the start, so that the first one shows in a rate.
	}
	registry.MustRegister(m.finished, engineCollector(stats))
	if slots > 0 {
		registry.MustRegister(m.adapters.collector(slots))
	}
	return m
}

func (m *metrics) handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{})
}

// engineCollector reads the engine's own counters, once for each scrape.
func engineCollector(stats func() engine.Stats) prometheus.CollectorFunc {
	return func(out chan<- prometheus.Metric) {
		report := func(kind prometheus.ValueType, name, help string, value float64) {
			out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, nil), kind, value)
		}
		const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
		s := stats()
		report(gauge, "num_requests_running", "Requests in the batch.", float64(s.Running))
		report(gauge, "num_requests_waiting", "Requests waiting for a place in the batch.", float64(s.Waiting))
		report(gauge, "kv_cache_usage_perc", "The share of the KV cache in use, from 0 to 1.", float64(s.UsedBlocks)/float64(max(1, s.Blocks)))
		report(gauge, "prefix_cache_snapshots", "States of a recurrent model that the prefix cache holds.", float64(s.Snapshots))
		report(counter, "prompt_tokens_total", "Prompt tokens taken in.", float64(s.PromptTokens))
		report(counter, "generation_tokens_total", "Tokens generated.", float64(s.GeneratedTokens))
		report(counter, "num_preemptions_total", "Times that a request lost its KV cache to others.", float64(s.Preemptions))
		report(counter, "prefix_cache_queries_total", "Tokens looked up in the prefix cache.", float64(s.PrefixQueries))
		report(counter, "prefix_cache_hits_total", "Tokens found in the prefix cache.", float64(s.PrefixHits))
		report(counter, "prompt_tokens_cached_total", "Prompt tokens that weren't computed again.", float64(s.PrefixHits))
		out <- stepSizes(&s)
		reportDrafts(out, &s.Drafting)
	}
}

func stepSizes(s *engine.Stats) prometheus.Metric {
	buckets, steps := map[float64]uint64{}, int64(0)
	for i, count := range s.StepSizes[:15] { // Up to 16,384, as in vLLM.
		steps += count
		buckets[float64(int(1)<<i)] = uint64(steps)
	}
	desc := prometheus.NewDesc("iteration_tokens_total", "Tokens computed in a step.", nil, nil)
	return prometheus.MustNewConstHistogram(desc, uint64(s.Steps), float64(s.StepTokens), buckets)
}

// watch times one choice, for the goroutine that follows it.
type watch struct {
	metrics          *metrics
	arrived, started time.Time
	first, last      time.Time // Of its tokens.
	tokens           int
	n                int
	siblings         *siblings // It may be nil if n is 1.
	adapter          *hf.Adapter
	countedIn        map[string]int // One of adapterUse's counts.
}

// siblings is what the choices of one prompt have in common. They finish on goroutines of their own.
type siblings struct {
	mu                sync.Mutex
	finished, longest int
}

// finish notes a choice's length, and gives the longest so far and how many have finished.
func (s *siblings) finish(tokens int) (longest, finished int) {
	if s == nil {
		return tokens, 1
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.longest, s.finished = max(s.longest, tokens), s.finished+1
	return s.longest, s.finished
}

func (m *metrics) watch(arrived time.Time, p prompt, n int, adapter *hf.Adapter) *watch {
	m.promptTokens.Observe(float64(len(p.ids)))
	m.maxTokens.Observe(float64(p.maxTokens))
	w := &watch{metrics: m, arrived: arrived, n: n, adapter: adapter}
	w.countIn(m.adapters.waiting)
	return w
}

func (w *watch) countIn(count map[string]int) {
	w.metrics.adapters.move(w.adapter, w.countedIn, count)
	w.countedIn = count
}

// advance records an update. Tokens that came together share the wait for them.
func (w *watch) advance(tokens int, finish openai.FinishReason) {
	m, now, gaps := w.metrics, time.Now(), tokens
	if w.first.IsZero() {
		w.started, w.first, w.last, gaps = cmp.Or(w.started, now), now, now, tokens-1
		w.countIn(m.adapters.running)
		m.firstToken.Observe(now.Sub(w.arrived).Seconds())
	}
	for range gaps {
		m.interToken.Observe(now.Sub(w.last).Seconds() / float64(gaps))
	}
	w.last, w.tokens = now, w.tokens+tokens
	if finish == "" {
		return
	}
	w.countIn(nil)
	m.finished.WithLabelValues(string(finish)).Inc()
	m.total.Observe(now.Sub(w.arrived).Seconds())
	m.queue.Observe(w.started.Sub(w.arrived).Seconds())
	m.prefill.Observe(w.first.Sub(w.started).Seconds())
	m.inference.Observe(now.Sub(w.started).Seconds())
	m.decode.Observe(now.Sub(w.first).Seconds())
	m.outputTokens.Observe(float64(w.tokens))
	if longest, finished := w.siblings.finish(w.tokens); finished == w.n {
		m.longest.Observe(float64(longest))
		m.n.Observe(float64(w.n))
	}
	if w.tokens > 1 {
		m.perToken.Observe(now.Sub(w.first).Seconds() / float64(w.tokens-1))
	}
}

// fail records a choice that won't finish, because it was cancelled or the engine failed.
func (w *watch) fail(cancelled bool) {
	reason := finishError
	if cancelled {
		reason = finishAbort
	}
	w.countIn(nil)
	w.metrics.finished.WithLabelValues(reason).Inc()
}

package api

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/engine"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
)

// The tests here run a real engine in float32, where a result doesn't depend on its batch.

// served gives a client of a tiny random model with this context, and this many blocks of cache.
func served(t *testing.T, contextLen, blocks int) *client.Client {
	t.Helper()
	dir := hftest.Write(t, hftest.Model{Layers: 1, Heads: 2, Vocab: testVocab, MaxPositions: contextLen})
	return site{t, New(loaded(t, dir, options.Options{MaxModelLen: contextLen}, blocks))}.dial()
}

// loaded starts the engine of a model.
func loaded(t *testing.T, dir string, opts options.Options, blocks int) Config {
	t.Helper()
	opts.DType = "float32"
	cfg := configFor(t, dir, opts)
	var err error
	cfg.Plan, err = plan.Make(&cfg.Manifest.Config, opts, []plan.Device{{Name: "cpu", Kind: plan.CPU, Usable: 8 << 30}})
	must(t, err)
	cfg.Plan.Caches[0].Blocks = blocks
	cfg.Engine, err = engine.Start(t.Context(), engine.Config{Manifest: cfg.Manifest, Plan: cfg.Plan, Options: opts})
	must(t, err)
	t.Cleanup(func() { must(t, cfg.Engine.Close()) })
	return cfg
}

func greedy(tokens int, prompts ...string) openai.CompletionRequest {
	request := openai.CompletionRequest{Params: openai.Params{MaxTokens: openai.AtMost(tokens), Temperature: new(0.0), IgnoreEOS: true}}
	for _, text := range prompts {
		request.Prompt = append(request.Prompt, openai.Prompt{Text: text})
	}
	return request
}

func awaitStats(t *testing.T, c *client.Client, reached func(*openai.Stats) bool) *openai.Stats {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		stats, err := c.Stats(t.Context())
		must(t, err)
		if reached(stats) {
			return stats
		}
		if time.Now().After(deadline) {
			t.Fatalf("still %+v", stats)
		}
	}
}

func idle(s *openai.Stats) bool { return s.Running+s.Waiting+s.UsedBlocks == 0 }

func TestStreamsSurviveHangUpsAndPreemption(t *testing.T) {
	const streams, tokens = 256, 300 // Over twice the room that the scheduler sets aside for a reply that may stop.
	request := func(prompts ...string) openai.CompletionRequest {
		r := greedy(tokens, prompts...)
		r.StopTokenIDs, r.LogitBias = []int{0}, map[string]float64{"0": -100}
		return r
	}
	prompts := make([]string, 16)
	for i := range prompts {
		prompts[i] = fmt.Sprint(i, strings.Repeat(" and", i%5))
	}
	roomy := served(t, 320, 512)
	want, err := roomy.Complete(t.Context(), request(prompts...))
	must(t, err)
	equal(t, "the reference's preemptions", awaitStats(t, roomy, idle).Preemptions, 0)

	c, random := served(t, 320, 320), rand.New(rand.NewPCG(1, 2))
	var clients sync.WaitGroup
	for i, luck := range random.Perm(streams) {
		patience := math.MaxInt
		if luck < streams/3 {
			patience = random.IntN(tokens)
		}
		clients.Go(func() {
			var got openai.CompletionChoice
			for chunk, err := range c.CompleteStream(t.Context(), request(prompts[i%len(prompts)])) {
				if err != nil {
					t.Error(err)
					return
				}
				for _, choice := range chunk.Choices {
					got.Text, got.TokenIDs = got.Text+choice.Text, append(got.TokenIDs, choice.TokenIDs...)
				}
				if len(got.TokenIDs) > patience {
					return
				}
			}
			equal(t, "tokens", got.TokenIDs, want.Choices[i%len(prompts)].TokenIDs)
			equal(t, "text", got.Text, want.Choices[i%len(prompts)].Text)
		})
	}
	clients.Wait()
	stats := awaitStats(t, c, idle)
	t.Logf("%+v", stats)
	if stats.Preemptions == 0 {
		t.Error("the cache was too large to force a preemption")
	}
}

func TestHangingUpCancelsRunningAndQueuedWork(t *testing.T) {
	const contextLen = 1 << 16 // Work for hours, if nothing cancels it.
	c := served(t, contextLen, contextLen/layout.BlockSize)
	request := greedy(contextLen-1, strings.Split(strings.Repeat("x", 100), "")...)
	for name, call := range map[string]func(context.Context) error{
		"plain": func(ctx context.Context) error {
			_, err := c.Complete(ctx, request)
			return err
		},
		"streamed": func(ctx context.Context) (err error) {
			for _, err = range c.CompleteStream(ctx, request) {
			}
			return err
		},
	} {
		ctx, hangUp := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- call(ctx) }()
		awaitStats(t, c, func(s *openai.Stats) bool { return s.Running > 0 && s.Waiting > 0 })
		hangUp()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got %v", name, err)
		}
		awaitStats(t, c, idle)
	}
}

func TestARefusalDisturbsNoOtherRequest(t *testing.T) {
	c := served(t, 64, 4)
	want, err := c.Complete(t.Context(), greedy(60, "abc"))
	must(t, err)
	badBias := greedy(1, "a")
	badBias.LogitBias = map[string]float64{"300": 1}

	var got []int
	for chunk, err := range c.CompleteStream(t.Context(), greedy(60, "abc")) {
		must(t, err)
		for _, choice := range chunk.Choices {
			got = append(got, choice.TokenIDs...)
		}
		for _, bad := range []openai.CompletionRequest{greedy(1, ""), greedy(1, "a", strings.Repeat("x", 999)), badBias} {
			_, err := c.Complete(t.Context(), bad)
			equal(t, "status", openai.AsError(err).Status, 400)
		}
	}
	equal(t, "tokens", got, want.Choices[0].TokenIDs)
}

func TestAnIDPastTheTokenizerIsEmptyText(t *testing.T) {
	request := greedy(2, "a")
	request.LogitBias, request.Logprobs = map[string]float64{"299": 100}, new(1)
	reply, err := served(t, 64, 4).Complete(t.Context(), request)
	must(t, err)
	equal(t, "tokens", reply.Choices[0].TokenIDs, []int{299, 299})
	equal(t, "text", reply.Choices[0].Text, "")
}

func TestAPromptScoresAsItsTokensDidWhenGenerated(t *testing.T) {
	c, request := served(t, 64, 8), greedy(40, "abc")
	request.OutputLogprobs = new(0)
	reply, err := c.Complete(t.Context(), request)
	must(t, err)
	generated := reply.Choices[0]

	request = greedy(0)
	request.Prompt, request.Echo, request.Logprobs = openai.Prompts{{IDs: append(ids("abc"), generated.TokenIDs...)}}, true, new(1)
	reply, err = c.Complete(t.Context(), request)
	must(t, err)
	scores := reply.Choices[0].Logprobs.TokenLogprobs
	equal(t, "scores", len(scores), 43)
	equal(t, "new tokens", reply.Usage.CompletionTokens, 0)
	for i, want := range generated.OutputLogprobs {
		if got := *scores[3+i]; math.Abs(got-want[0].Logprob) > 1e-5 || want[0].Rank != 1 {
			t.Errorf("token %d scores %v, but was generated with %+v", i, got, want)
		}
	}
}

func TestThousandsOfPromptsInOneRequest(t *testing.T) {
	prompts := make([]string, 5000)
	for i := range prompts {
		prompts[i] = fmt.Sprint(i % 100)
	}
	reply, err := served(t, 64, 256).Complete(t.Context(), greedy(2, prompts...))
	must(t, err)
	equal(t, "tokens", reply.Usage.CompletionTokens, 2*len(prompts))
	for i, choice := range reply.Choices {
		equal(t, "prompt", choice.PromptTokenIDs, ids(prompts[i]))
		equal(t, "reply", choice.TokenIDs, reply.Choices[i%100].TokenIDs)
	}
}

func TestAllowedTokens(t *testing.T) {
	request := greedy(8, "Yes or no?")
	request.N, request.Temperature, request.AllowedTokenIDs = new(40), new(2.0), ids("yn")
	reply, err := served(t, 64, 256).Complete(t.Context(), request)
	must(t, err)
	var all string
	for _, choice := range reply.Choices {
		all += choice.Text
	}
	if yes, no := strings.Count(all, "y"), strings.Count(all, "n"); yes == 0 || no == 0 || yes+no != 40*8 {
		t.Errorf("got %q", all)
	}
}

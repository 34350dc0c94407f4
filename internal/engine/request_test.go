package engine

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/options"
)

const testContext = 64

func startTiny(t *testing.T, opts options.Options) *Engine {
	opts.MaxModelLen = testContext
	return startEngine(t, configure(t, tiny(t), host, opts))
}

func prompt(n int) []int {
	tokens := make([]int, n)
	for i := range tokens {
		tokens[i] = i * 7 % 256
	}
	return tokens
}

func TestHowRequestsEnd(t *testing.T) {
	e := startTiny(t, options.Options{})
	nines := device.Sampling{Bias: []device.Bias{{Token: 9, Value: 200}, {Token: 8, Value: 100}}}
	for name, test := range map[string]struct {
		request Request
		tokens  []int
		scores  int
		finish  Finish
	}{
		"max tokens":          {Request{Prompt: prompt(3), MaxTokens: 2}, []int{9, 9}, 0, Length},
		"context":             {Request{Prompt: prompt(testContext - 2), MaxTokens: math.MaxInt}, []int{9, 9}, 0, Length},
		"any stop token":      {Request{Prompt: prompt(3), MaxTokens: 5, Stop: []int{200, 9, 4}}, []int{9}, 0, Stopped},
		"stop at the limit":   {Request{Prompt: prompt(3), MaxTokens: 1, Stop: []int{9}}, []int{9}, 0, Stopped},
		"min tokens":          {Request{Prompt: prompt(3), MaxTokens: 5, MinTokens: 2, Stop: []int{9, 9, 1 << 30}}, []int{8, 8, 9}, 0, Stopped},
		"allowed":             {Request{Prompt: prompt(3), MaxTokens: 2, Allowed: []int{7, 8, 7}}, []int{8, 8}, 0, Length},
		"allowed, min tokens": {Request{Prompt: prompt(3), MaxTokens: 5, MinTokens: 2, Stop: []int{8}, Allowed: []int{7, 8}}, []int{7, 7, 8}, 0, Stopped},
		"scores and a token":  {Request{Prompt: prompt(5), MaxTokens: 1, PromptLogprobs: new(0)}, []int{9}, 4, Length},
		"only scores":         {Request{Prompt: prompt(testContext), PromptLogprobs: new(2)}, nil, testContext - 1, Length},
		"nothing to score":    {Request{Prompt: prompt(1), PromptLogprobs: new(0)}, nil, 0, Length},
		"nothing asked for":   {Request{Prompt: prompt(5)}, nil, 0, Length},
		"stop ends the input": {Request{Prompt: []int{1, 9}, Stop: []int{9}, PromptLogprobs: new(0)}, nil, 1, Length},
	} {
		test.request.Sampling = nines
		got := generate(t, e, test.request)[0]
		if !slices.Equal(ids(got.Tokens), test.tokens) || len(got.PromptLogprobs) != test.scores || got.Finish != test.finish {
			t.Errorf("%s: got tokens %v, %d scores and finish %d", name, ids(got.Tokens), len(got.PromptLogprobs), got.Finish)
		}
	}
}

func TestBadRequestsAreRefusedWithTheirWholeBatch(t *testing.T) {
	e := startTiny(t, options.Options{})
	nan := float32(math.NaN())
	var onlyZero []device.Bias
	for token := 1; token < e.limits.Vocab; token++ {
		onlyZero = append(onlyZero, device.Bias{Token: token, Value: never})
	}
	for want, spoil := range map[string]func(*Request){
		"no tokens":                             func(r *Request) { r.Prompt = nil },
		"is 64 tokens, but the prompt has 65":   func(r *Request) { r.Prompt = prompt(testContext + 1) },
		"64 tokens, which leaves no room":       func(r *Request) { r.Prompt = prompt(testContext) },
		"prompt has the token id -1":            func(r *Request) { r.Prompt = []int{device.Pending} },
		"prompt has the token id 9999":          func(r *Request) { r.Prompt = []int{1, 9999} },
		"max_tokens is -1":                      func(r *Request) { r.MaxTokens = -1 },
		"not 21":                                func(r *Request) { r.PromptLogprobs = new(21) },
		"temperature is NaN":                    func(r *Request) { r.Sampling.Temperature = nan },
		"top_p is 1.5":                          func(r *Request) { r.Sampling.TopP = 1.5 },
		"top_k is -1":                           func(r *Request) { r.Sampling.TopK = -1 },
		"logit_bias has the token id 9999":      func(r *Request) { r.Sampling.Bias = []device.Bias{{Token: 9999}} },
		"token id 4 twice":                      func(r *Request) { r.Sampling.Bias = []device.Bias{{Token: 4}, {Token: 4}} },
		"is +Inf":                               func(r *Request) { r.Sampling.Bias = []device.Bias{{Value: -never}} },
		"allowed_token_ids has the token id -2": func(r *Request) { r.Allowed = []int{1, -2} },
		"left to sample":                        func(r *Request) { r.Allowed, r.Stop, r.MinTokens = []int{3}, []int{3}, 1 },
		"no token is left":                      func(r *Request) { r.Sampling.Bias, r.Stop, r.MinTokens = onlyZero, []int{0}, 1 },
	} {
		good := Request{Prompt: prompt(3), MaxTokens: 1}
		bad := good
		spoil(&bad)
		_, err := e.Submit(good, bad)
		if _, ok := errors.AsType[*RequestError](err); !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want …%s…", err, want)
		}
	}
	generate(t, e, Request{Prompt: prompt(3), MaxTokens: 2})
	if stats := e.Stats(); stats.PromptTokens != 3 || stats.GeneratedTokens != 2 || stats.Steps != 2 ||
		stats.StepTokens != 4 || stats.StepSizes != [33]int64{0: 1, 2: 1} {
		t.Errorf("only the last request should have run: %+v", stats)
	}
}

func TestTinyCacheRefusesWhatCouldNeverFinish(t *testing.T) {
	config := configure(t, tiny(t), host, options.Options{MaxModelLen: 32, MaxNumSeqs: 1})
	if blocks := config.Plan.Caches.Blocks(); blocks != 2 {
		t.Fatalf("the cache has %d blocks, want 2", blocks)
	}
	e := startEngine(t, config)
	if _, err := e.Submit(Request{Prompt: prompt(33), MaxTokens: 1}); err == nil {
		t.Error("a prompt larger than the cache was accepted")
	}
	if got := generate(t, e, Request{Prompt: prompt(3), MaxTokens: 100})[0]; len(got.Tokens) != 29 {
		t.Errorf("got %d tokens, want the 29 that fill the cache", len(got.Tokens))
	}
}

func TestCachedTokens(t *testing.T) {
	e := startTiny(t, options.Options{})
	for i, test := range []struct {
		salt string
		want int
	}{{"", 0}, {"", 32}, {"other", 0}, {"other", 32}} {
		if got := generate(t, e, Request{Prompt: prompt(40), MaxTokens: 1, CacheSalt: test.salt})[0]; got.CachedTokens != test.want {
			t.Errorf("request %d had %d cached tokens, want %d", i, got.CachedTokens, test.want)
		}
	}
}

func TestUnseededRequestsFollowTheEngineSeed(t *testing.T) {
	request := Request{Prompt: prompt(3), MaxTokens: 20, Sampling: device.Sampling{Temperature: 2}}
	run := func(seed int64) (first, second []int) {
		replies := generate(t, startTiny(t, options.Options{Seed: seed}), request, request)
		return ids(replies[0].Tokens), ids(replies[1].Tokens)
	}
	first, second := run(1)
	again, _ := run(1)
	other, _ := run(2)
	if !slices.Equal(first, again) || slices.Equal(first, second) || slices.Equal(first, other) {
		t.Errorf("seed 1 gave %v and %v, then %v; seed 2 gave %v", first, second, again, other)
	}
}

// Users count their seeds up from 0, so draws must be independent along both axes.
func TestDrawsOfNearSeedsAndPositionsAreIndependent(t *testing.T) {
	const side, bins = 128, 4
	draw := func(seed, position int) int {
		j := requestState{seed: uint64(seed)}
		return int(bins * j.sampleAt(position, 0, 0).Sampling.Draw)
	}
	var counts [bins * bins * bins]float64
	for seed := 0; seed < 2*side; seed += 2 {
		for position := 0; position < 2*side; position += 2 {
			counts[(draw(seed, position)*bins+draw(seed+1, position))*bins+draw(seed, position+1)]++
		}
	}
	chiSquare, expected := 0.0, float64(side*side/len(counts))
	for _, n := range counts {
		chiSquare += (n - expected) * (n - expected) / expected
	}
	if chiSquare > 103.4 { // Exceeded once in a thousand, with 63 degrees of freedom.
		t.Errorf("chi-square is %g", chiSquare)
	}
}

func TestStartedIsWhenARequestLeftTheQueue(t *testing.T) {
	e, request := startTiny(t, options.Options{MaxNumSeqs: 1}), Request{Prompt: prompt(3), MaxTokens: 5}
	submitted := time.Now()
	got := generate(t, e, request, request)
	if got[0].Started.Before(submitted) || !got[1].Started.After(got[0].Started) {
		t.Errorf("submitted at %v, they started at %v and %v", submitted, got[0].Started, got[1].Started)
	}
}

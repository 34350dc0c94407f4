package api

import (
	"math"
	"testing"

	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/options"
)

func withOptions(t *testing.T, run runner, opts options.Options) site {
	return site{t, newServer(configFor(t, tinyModel(t), opts), run).routes()}
}

func TestWithoutATokenizerOnlyIDsGoInAndOut(t *testing.T) {
	s := withOptions(t, saying("ab", hftest.EOS), options.Options{SkipTokenizerInit: true})
	s.expect(completions, `{"prompt": [99, 100], "return_token_ids": true, "logprobs": 0, "echo": true}`, `{"choices": [{
		"text": "", "token_ids": [97, 98, 257], "finish_reason": "stop",
		"logprobs": {"tokens": ["token_id:99", "token_id:100", "token_id:97", "token_id:98", "token_id:257"]}}]}`)
	s.expect("/tokenizer_info", "", `{"max_model_len": 64}`)

	const why = "--skip-tokenizer-init"
	s.refuse(completions, `{"prompt": "x"}`, "prompt", why)
	s.refuse(completions, `{"prompt": [1], "stop": "b"}`, "stop", why)
	s.refuse(completions, `{"prompt": [1], "bad_words": ["b"]}`, "bad_words", why)
	s.refuse(completions, `{"prompt": [1], "response_format": {"type": "json_object"}}`, "response_format", why)
	s.refuse("/v1/chat/completions", `{"messages": [{"role": "user", "content": "x"}], "tools": [{"type": "function", "function": {"name": "f"}}]}`, "messages", why)
	s.refuse("/tokenize", `{"messages": [{"role": "user", "content": "x"}]}`, "messages", why)
	s.refuse("/detokenize", `{"tokens": [1]}`, "tokens", why)
}

func TestARequestWinsOverReturnTokensAsTokenIDs(t *testing.T) {
	s := withOptions(t, saying("a"), options.Options{ReturnTokensAsTokenIDs: true})
	const request = `{"prompt": "x", "max_tokens": 1, "logprobs": 0`
	s.expect(completions, request+`}`, `{"choices": [{"text": "a", "logprobs": {"tokens": ["token_id:97"]}}]}`)
	s.expect(completions, request+`, "return_tokens_as_token_ids": false}`, `{"choices": [{"logprobs": {"tokens": ["a"]}}]}`)
}

func TestPriorityReachesTheEngineFromEveryRoute(t *testing.T) {
	const messages = `"messages": [{"role": "user", "content": "x"}], "max_tokens": 1`
	for path, fields := range map[string]string{completions: `"prompt": "x"`, "/v1/chat/completions": messages, "/v1/messages": messages, "/v1/responses": `"input": "x"`} {
		p := saying("a", hftest.EOS)
		scripted(t, p).expect(path, `{"priority": -7, `+fields+`}`, `{}`)
		equal(t, path, p.requests[0].Priority, -7)
	}
}

func TestOnlyALogitMayBeAboveZero(t *testing.T) {
	for mode, want := range map[string]float64{"processed_logprobs": 0, "raw_logits": 2.5} {
		g := generation{server: &server{text: &Text{options: options.Options{LogprobsMode: mode}}}}
		equal(t, mode, []float64{g.finite(2.5), g.finite(float32(math.Inf(-1)))}, []float64{want, leastLogprob})
	}
}

func TestTheUsersDefaultsAndTokenCap(t *testing.T) {
	p := saying("a", hftest.BOS, 'b', 'c')
	s := scripted(t, p, func(cfg *Config) {
		cfg.Manifest.Generation = hf.Generation{TokenCap: new(3), SamplingDefaults: hf.SamplingDefaults{PresencePenalty: new(1.5), SkipSpecialTokens: new(false)}}
	})
	s.expect(completions, `{"prompt": "x", "max_tokens": 9}`, `{"choices": [{"text": "a<s>b", "finish_reason": "length"}]}`)
	s.expect(completions, `{"prompt": "x", "max_tokens": 2, "presence_penalty": 0, "skip_special_tokens": true}`, `{"choices": [{"text": "a"}]}`)
	equal(t, "penalties", []float32{p.requests[0].Sampling.Presence, p.requests[1].Sampling.Presence}, []float32{1.5, 0})
}

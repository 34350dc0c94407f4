package api

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
)

func TestCompletionHasVLLMsShape(t *testing.T) {
	scripted(t, saying("a<b", hftest.EOS)).expect(completions, `{"model": "any", "prompt": "four", "request_id": "x", "unknown": 1}`, `{
		"id": "cmpl-x", "object": "text_completion", "model": "first",
		"choices": [{"index": 0, "text": "a<b", "logprobs": null, "finish_reason": "stop", "stop_reason": null}],
		"usage": {"prompt_tokens": 4, "completion_tokens": 4, "total_tokens": 8, "prompt_tokens_details": {"cached_tokens": 2}}}`)
}

func TestPromptsAreTextOrIDsOrListsOfEither(t *testing.T) {
	s := scripted(t, saying("z"))
	for prompt, want := range map[string]string{
		`"ab"`:         `{"prompt_token_ids": [97, 98], "text": "abz", "token_ids": [122]}`,
		`[97, 98]`:     `{"prompt_token_ids": [97, 98], "text": "abz"}`,
		`["a", "b"]`:   `{"text": "az"}, {"text": "bz"}`,
		`[ [97], [0]]`: `{"text": "az"}, {"prompt_token_ids": [0]}`,
		`["a", [98]]`:  `{"text": "az"}, {"text": "bz"}`,
	} {
		s.expect(completions, `{"max_tokens": 1, "echo": true, "return_token_ids": true, "prompt": `+prompt+`}`, `{"choices": [`+want+`]}`)
	}
}

func TestChoicesAreOrderedByPromptAndSeededApart(t *testing.T) {
	p := saying("z")
	scripted(t, p).expect(completions, `{"prompt": ["aa", "bbbb"], "n": 2, "seed": 0, "max_tokens": 1, "echo": true}`, `{
		"choices": [{"index": 0, "text": "aaz"}, {"index": 1, "text": "aaz"}, {"index": 2, "text": "bbbbz"}, {"index": 3, "text": "bbbbz"}],
		"usage": {"prompt_tokens": 6, "completion_tokens": 4, "prompt_tokens_details": {"cached_tokens": 3}}}`)
	for i, request := range p.requests {
		equal(t, "seed", *request.Seed, uint64(i%2))
	}
}

func TestEndings(t *testing.T) {
	s := scripted(t, saying("ab", hftest.EOS, 'c', 299, 'd'))
	for params, want := range map[string]string{
		`"max_tokens": 3`:                     `{"text": "ab", "token_ids": [97, 98, 257], "finish_reason": "stop", "stop_reason": null}`,
		`"max_tokens": 2`:                     `{"text": "ab", "finish_reason": "length"}`,
		`"max_tokens": 6, "ignore_eos": true`: `{"text": "abcd", "token_ids": [97, 98, 257, 99, 299, 100], "finish_reason": "length"}`,
		`"max_tokens": 4, "ignore_eos": true, "skip_special_tokens": false`: `{"text": "ab</s>c"}`,
		`"stop_token_ids": [98]`:                                     `{"text": "a", "token_ids": [97, 98], "finish_reason": "stop", "stop_reason": 98}`,
		`"stop_token_ids": [98], "include_stop_str_in_output": true`: `{"text": "ab", "stop_reason": 98}`,
		`"stop": "b"`: `{"text": "a", "token_ids": [97, 98], "finish_reason": "stop", "stop_reason": "b"}`,
		`"stop": ["b"], "include_stop_str_in_output": true`: `{"text": "ab", "stop_reason": "b"}`,
		`"stop": ["b"], "max_tokens": 2`:                    `{"text": "a", "finish_reason": "stop"}`,
		`"stop": ["bx"]`:                                    `{"text": "ab", "stop_reason": null}`,
		`"stop": ["a"], "min_tokens": 2`:                    `{"text": "ab", "stop_reason": null}`,
	} {
		s.expect(completions, `{"prompt": "x", "return_token_ids": true, `+params+`}`, `{"choices": [`+want+`]}`)
	}
}

func TestEveryEndTokenOfTheModelStops(t *testing.T) {
	s := scripted(t, saying("ab!c"), func(c *Config) { c.Manifest.Generation.EOS = []int{'?', '!'} })
	s.expect(completions, `{"prompt": "x"}`, `{"choices": [{"text": "ab", "finish_reason": "stop"}]}`)
	s.expect(completions, `{"prompt": "x", "ignore_eos": true, "max_tokens": 4}`, `{"choices": [{"text": "ab!c"}]}`)
}

func TestScoringAPromptGivesNoNewTokens(t *testing.T) {
	scripted(t, saying("z")).expect(completions, `{"prompt": "béca", "max_tokens": 0, "echo": true, "logprobs": 1}`, `{
		"choices": [{"text": "béca", "finish_reason": "length", "logprobs": {
			"tokens": ["b", "\ufffd", "\ufffd", "c", "a"],
			"token_logprobs": [null, -9999, -9999, -3, -1],
			"top_logprobs": [null, {"a": -1}, {"a": -1}, {"a": -1, "c": -3}, {"a": -1}],
			"text_offset": [0, 1, 2, 2, 3]}}],
		"usage": {"completion_tokens": 0}}`)
}

func TestLogprobsByIDHaveRanksInOrder(t *testing.T) {
	reply := scripted(t, saying("ca")).send(completions,
		`{"prompt": "xb", "max_tokens": 2, "logprobs": 3, "output_logprobs": 1, "prompt_logprobs": 0}`).Body.String()
	for _, want := range []string{
		`"output_logprobs":[{"99":{"logprob":-3,"rank":3,"decoded_token":"c"},"97":{"logprob":-1,"rank":1,"decoded_token":"a"}},` +
			`{"97":{"logprob":-1,"rank":1,"decoded_token":"a"}}]`,
		`"prompt_logprobs":[null,{"98":{"logprob":-2,"rank":2,"decoded_token":"b"}}]`,
		`"top_logprobs":[{"a":-1,"b":-2,"c":-3},{"a":-1,"b":-2,"c":-3}]`,
	} {
		if !strings.Contains(reply, want) {
			t.Errorf("%s\nlacks %s", reply, want)
		}
	}
}

func TestContextLimit(t *testing.T) {
	s := scripted(t, saying(strings.Repeat("a", testContext)))
	body := func(length int, params string) string {
		return fmt.Sprintf(`{"prompt": %q%s}`, strings.Repeat("x", length), params)
	}
	generates := func(n int) string { return fmt.Sprintf(`{"usage": {"completion_tokens": %d}}`, n) }

	s.expect(completions, body(63, ""), generates(1))
	s.refuse(completions, body(64, ""), "prompt", "maximum context length is 64", "has 64 tokens")
	s.refuse(completions, body(65, ""), "prompt", "maximum context length is 64", "has 65 tokens")
	s.expect(completions, body(64, `, "max_tokens": 0`), generates(0))
	s.refuse(completions, body(65, `, "max_tokens": 0`), "prompt", "has 65 tokens")

	s.expect(completions, body(4, ""), generates(16))
	s.expect(completions, body(4, `, "max_tokens": null`), generates(60))
	s.expect(completions, body(4, `, "max_tokens": 60`), generates(60))
	s.refuse(completions, body(4, `, "max_tokens": 61`), "max_tokens", "at most 60")
	s.expect(completions, body(4, `, "max_tokens": 999, "min_tokens": 100, "clip_max_tokens": true`), generates(60))
	s.refuse(completions, body(4, `, "min_tokens": 17`), "min_tokens", "17", "16")
	s.expect(completions, body(99, `, "max_tokens": 4, "truncate_prompt_tokens": -1`), `{"usage": {"prompt_tokens": 60}}`)
}

func TestTruncation(t *testing.T) {
	s := scripted(t, saying("z"))
	const body = `{"prompt": "abc", "max_tokens": 0, "echo": true, "truncate_prompt_tokens": 2`
	s.expect(completions, body+`}`, `{"choices": [{"text": "bc"}]}`)
	s.expect(completions, body+`, "truncation_side": "right"}`, `{"choices": [{"text": "ab"}]}`)
}

func TestSamplingTakesTheRequestThenTheModelThenNeutralValues(t *testing.T) {
	authors := hf.SamplingDefaults{Temperature: new(0.5), TopP: new(0.25), TopK: new(20), MinP: new(0.125), RepetitionPenalty: new(1.5)}
	for _, c := range []struct {
		model  hf.SamplingDefaults
		params string
		want   device.Sampling
	}{
		{hf.SamplingDefaults{}, `"seed": -1`, device.Sampling{Temperature: 1, TopP: 1, Repetition: 1}},
		{authors, `"temperature": null, "top_k": null`, device.Sampling{Temperature: 0.5, TopP: 0.25, TopK: 20, MinP: 0.125, Repetition: 1.5}},
		{authors, `"temperature": 0`, device.Sampling{TopP: 1, Repetition: 1.5}},
		{authors, `"temperature": 1e-9, "top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1`, device.Sampling{Temperature: 0.01, TopP: 1, Repetition: 1}},
		{
			hf.SamplingDefaults{}, `"frequency_penalty": -2, "presence_penalty": 1, "logit_bias": {"299": 1e99}`,
			device.Sampling{Temperature: 1, TopP: 1, Repetition: 1, Frequency: -2, Presence: 1, Bias: []device.Bias{{Token: 299, Value: 100}}},
		},
	} {
		p := saying("a", hftest.EOS)
		scripted(t, p, func(cfg *Config) { cfg.Manifest.Generation.SamplingDefaults = c.model }).expect(completions, `{"prompt": "x", `+c.params+`}`, `{}`)
		equal(t, c.params, p.requests[0].Sampling, c.want)
		equal(t, "seed", p.requests[0].Seed, nil)
	}
}

func TestWhatTheModelCannotTakeNeverRuns(t *testing.T) {
	p := saying("a")
	s := scripted(t, p, func(c *Config) { c.Plan.MaxModelLen = 10_000 })
	s.refuse(completions, `{"n": 16384, "prompt": "`+strings.Repeat("x", 9000)+`"}`, "n", "9000", "split")
	s.refuse(completions, `{"prompt": ""}`, "prompt", "no tokens")
	s.refuse(completions, `{"prompt": ["a", "b", [], ""]}`, "prompt", "prompt[2]", "no tokens")
	s.refuse(completions, `{"prompt": [1, 300]}`, "prompt", "300", "0 to 299")
	s.refuse(completions, `{"prompt": [-1]}`, "prompt", "-1")
	s.refuse(completions, `{"prompt": "a", "stream": true, "logit_bias": {"300": 1}}`, "logit_bias", "300", "0 to 299")
	s.refuse(completions, `{"prompt": "a", "stop_token_ids": [300]}`, "stop_token_ids", "300")
	s.refuse(completions, `{"prompt": "a", "top_p": 2}`, "top_p")
	s.refuse(completions, `{"prompt": `, "", "not valid JSON")
	equal(t, "requests", len(p.requests), 0)
}

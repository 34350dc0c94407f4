package api

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/hftest"
)

func TestModels(t *testing.T) {
	scripted(t, saying("")).expect("/v1/models", "", `{"object": "list", "data": [
		{"id": "first", "object": "model", "root": "org/model", "parent": null, "max_model_len": 64, "permission": []},
		{"id": "second"}]}`)
}

func TestTokenRoutes(t *testing.T) {
	s := scripted(t, saying(""), func(c *Config) { c.Manifest.Generation.TopK = new(20) })
	s.expect("/tokenize", `{"prompt": "a b", "return_token_strs": true}`,
		`{"count": 3, "max_model_len": 64, "tokens": [97, 32, 98], "token_strs": ["a", "Ġ", "b"]}`)
	s.expect("/tokenize", `{"prompt": ""}`, `{"count": 0, "tokens": [], "token_strs": null}`)
	s.expect("/tokenize", `{"messages": [{"role": "user", "content": "x"}], "return_prompt_text": true}`, `{"prompt_text": "<s>user: x\nassistant:"}`)
	s.refuse("/tokenize", `{}`, "prompt", "prompt or messages")
	s.expect("/detokenize", `{"tokens": [256, 97, 299]}`, `{"prompt": "<s>a"}`)
	s.expect("/detokenize", `{"tokens": [256, 97], "skip_special_tokens": true}`, `{"prompt": "a"}`)
	s.refuse("/detokenize", `{"tokens": [300]}`, "tokens", "300")
	s.expect("/tokenizer_info", "", `{"has_chat_template": true, "special_tokens": {"bos_token": "<s>"},
		"eos_token_ids": [257], "vocab_size": 258, "default_sampling_params": {"top_k": 20}}`)
}

func TestGenerate(t *testing.T) {
	p := saying("aé", hftest.EOS)
	p.pace = 3
	s := scripted(t, p, func(c *Config) { c.Plan.MaxModelLen = 200 })
	s.expect("/generate", `{"prompt": "xy", `+hello+`, "top_p": 7}`, `{"output": "aé", "prompt_tokens": 2, "output_tokens": 4, "finish_reason": "stop"}`)
	equal(t, "max_tokens", p.requests[0].MaxTokens, 128)
	equal(t, "temperature", p.requests[0].Sampling.Temperature, 0.7)

	equal(t, "stream", s.send("/generate", `{"prompt": "x", "stream": true, "max_tokens": null}`).Body.String(),
		`{"output":"a","prompt_tokens":1,"output_tokens":1,"finish_reason":null}
{"output":"","prompt_tokens":1,"output_tokens":1,"finish_reason":null}
{"output":"é","prompt_tokens":1,"output_tokens":1,"finish_reason":null}
{"output":"","prompt_tokens":1,"output_tokens":1,"finish_reason":"stop"}
`)
	equal(t, "null max_tokens", p.requests[1].MaxTokens, 199)

	for _, body := range []string{`{"prompt": ""}`, `{"prompt": 1}`, `{"prompt": "x", "max_tokens": 200}`, `{"prompt": "x", "temperature": -1}`} {
		if reply := s.send("/generate", body); reply.Code != http.StatusBadRequest || !strings.HasPrefix(reply.Body.String(), `{"detail":"`) {
			t.Errorf("%s: got %d %s", body, reply.Code, reply.Body)
		}
	}
}

func TestMetricsHaveVLLMsNames(t *testing.T) {
	s := scripted(t, saying("ab", hftest.EOS))
	s.expect(completions, `{"prompt": "four", "n": 2}`, `{}`)
	s.expect(completions, `{"prompt": "x", "max_tokens": 1}`, `{}`)
	page := s.send("/metrics", "").Body.String()
	const labels = `{engine="0",model_name="first"} `
	for _, want := range []string{
		`vllm:request_success_total{engine="0",finished_reason="stop",model_name="first"} 2`,
		`vllm:request_success_total{engine="0",finished_reason="length",model_name="first"} 1`,
		`vllm:request_success_total{engine="0",finished_reason="abort",model_name="first"} 0`,
		`vllm:time_to_first_token_seconds_count` + labels + `3`,
		`vllm:inter_token_latency_seconds_count` + labels + `4`,
		`vllm:e2e_request_latency_seconds_count` + labels + `3`,
		`vllm:request_queue_time_seconds_count` + labels + `3`,
		`vllm:request_prefill_time_seconds_count` + labels + `3`,
		`vllm:request_inference_time_seconds_count` + labels + `3`,
		`vllm:iteration_tokens_total_bucket{engine="0",model_name="first",le="8"} 2`,
		`vllm:iteration_tokens_total_bucket{engine="0",model_name="first",le="16"} 3`,
		`vllm:iteration_tokens_total_sum` + labels + `11`,
		`vllm:request_prompt_tokens_sum` + labels + `9`,
		`vllm:request_generation_tokens_sum` + labels + `7`,
		`vllm:request_max_num_generation_tokens_count` + labels + `2`,
		`vllm:request_max_num_generation_tokens_sum` + labels + `4`,
		`vllm:request_params_n_count` + labels + `2`,
		`vllm:request_params_n_sum` + labels + `3`,
		`vllm:generation_tokens_total` + labels + `7`,
		`vllm:num_requests_running` + labels + `0`,
		`vllm:kv_cache_usage_perc` + labels + `0`,
	} {
		if !strings.Contains(page, want+"\n") {
			t.Errorf("the page lacks %s", want)
		}
	}
}

func TestTheRequestIDHeaderNamesTheReply(t *testing.T) {
	r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, completions, strings.NewReader(`{"prompt": "x", "request_id": "body"}`))
	r.Header.Set("X-Request-Id", "header")
	w := httptest.NewRecorder()
	scripted(t, saying("", hftest.EOS)).routes.ServeHTTP(w, r)
	hasJSON(t, w.Body.String(), `{"id": "cmpl-header"}`)
}

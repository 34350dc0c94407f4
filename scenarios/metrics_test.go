//go:build linux

package scenarios

import (
	"fmt"
	"regexp"
	"strconv"
	"syscall"
	"testing"
)

// total sums a vllm: metric over a model's replicas, as a dashboard's query would. It is -1 if there is no such series.
func total(page, name, model string) (sum float64) {
	lines := regexp.MustCompile(`(?m)^vllm:`+name+`\{.*model_name="`+regexp.QuoteMeta(model)+`".*\} (\S+)$`).FindAllStringSubmatch(page, -1)
	if lines == nil {
		return -1
	}
	for _, line := range lines {
		value, _ := strconv.ParseFloat(line[1], 64)
		sum += value
	}
	return sum
}

// The names are those that vLLM's examples/observability/prometheus_grafana/grafana.json queries.
func TestVLLMsDashboardSeesAnAppThroughSwapsReloadsAndCrashes(t *testing.T) {
	t.Parallel()
	a, b := smallModel(t, 1), smallModel(t, 2)
	v := newSandbox(t).serve(a, b, "--devices", sliced(2), "--num-gpus", "2", "--max-model-len", "64", "--min-stay", "0").ready()
	const tokens, prompt = 3, `[5, 6, 7, 8]`
	requests := 0.0
	ask := func() {
		v.expect("POST /v1/completions", fmt.Sprintf(`{"model": %q, "prompt": %s, "max_tokens": %d, "ignore_eos": true}`, a, prompt, tokens), 200)
		requests++
	}
	check := func(when string) {
		t.Helper()
		page := v.expect("GET /metrics", "", 200)
		for name, want := range map[string]float64{
			"prompt_tokens_total": 4 * requests, "request_prompt_tokens_sum": 4 * requests,
			"generation_tokens_total": tokens * requests, "request_generation_tokens_sum": tokens * requests,
			"request_max_num_generation_tokens_sum": tokens * requests, "inter_token_latency_seconds_count": (tokens - 1) * requests,
			"request_success_total": requests, "e2e_request_latency_seconds_count": requests, "time_to_first_token_seconds_count": requests,
			"request_time_per_output_token_seconds_count": requests,
			"num_requests_running":                        0, "num_requests_waiting": 0, "kv_cache_usage_perc": 0,
		} {
			if got := total(page, name, a); got != want {
				t.Errorf("%s, %s is %v, want %v", when, name, got, want)
			}
		}
		for _, name := range []string{
			"e2e_request_latency_seconds_bucket", "inter_token_latency_seconds_bucket", "time_to_first_token_seconds_bucket",
			"request_time_per_output_token_seconds_bucket", "request_prompt_tokens_bucket", "request_generation_tokens_bucket",
			"e2e_request_latency_seconds_sum", "inter_token_latency_seconds_sum", "time_to_first_token_seconds_sum",
			"request_time_per_output_token_seconds_sum", "request_queue_time_seconds_sum", "request_prefill_time_seconds_sum",
			"request_decode_time_seconds_sum",
		} {
			if total(page, name, a) < 0 {
				t.Errorf("%s, %s is missing", when, name)
			}
		}
	}

	ask()
	v.answer(b, 1)
	if evicted := v.app(a); evicted.EvictedBy != b {
		t.Fatalf("there was no swap: %+v", evicted)
	}
	check("after a swap that no scrape preceded")
	ask()
	v.admin("reload", a).succeeded()
	ask()
	check("after a reload")
	killed := v.signalReplica(a, syscall.SIGKILL)
	v.sandbox.eventually("the replica's death", func() bool { return syscall.Kill(killed, 0) != nil })
	ask()
	check("after a crash")
	v.admin("resize", a, "-tp", "1", "--num-replicas", "2").succeeded()
	ask()
	ask()
	v.admin("unload", a).succeeded()
	check("after two replicas have stopped")
}

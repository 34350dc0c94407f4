package options

import (
	"cmp"
	"encoding/json"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/openai"
)

func TestAValueMeansTheSameFromAnywhere(t *testing.T) {
	for _, test := range []struct {
		key    string
		values []any
		want   Options
	}{
		{"tensor_parallel_size", []any{2, int64(2), uint64(2), 2.0, "2", json.Number("2"), json.Number("2.0")}, Options{TensorParallelSize: 2}},
		{"tensor-parallel-size", []any{"auto", -1, -1.0}, Options{TensorParallelSize: Auto}},
		{"max_model_len", []any{"8K", 8192}, Options{MaxModelLen: 8192}},
		{"max_model_len", []any{"8k", 8e3}, Options{MaxModelLen: 8000}},
		{"kv_cache_memory_bytes", []any{"4GiB", float64(4 << 30)}, Options{KVCacheMemoryBytes: 4 << 30}},
		{"kv-cache-dtype", []any{"fp8"}, Options{KVCacheDType: "fp8"}},
		{"gpu_memory_utilization", []any{1, "1.0"}, Options{GPUMemoryUtilization: 1}},
		{"seed", []any{int64(math.MaxInt64), json.Number("9223372036854775807")}, Options{Seed: math.MaxInt64}},
		{"wait", []any{90, "90", "1m30s", 90 * time.Second}, Options{Wait: 90 * time.Second}},
		{"enable_prefix_caching", []any{false, "False", "no"}, Options{DisablePrefixCaching: true}},
		{"devices", []any{"cuda:0,cuda:2", []any{"cuda:0", "cuda:2"}}, Options{Devices: "cuda:0,cuda:2"}},
		{"revision", []any{"1234567", 1234567}, Options{Revision: "1234567"}},
		{"worker_use_ray", []any{true}, Options{DistributedExecutorBackend: "ray"}},
		{"engine_use_ray", []any{false, nil}, Options{}},
		{"runner", []any{"auto"}, Options{}},
		{"task", []any{"embed", "embedding"}, Options{Convert: "embed"}},
		{"pooler_config", []any{`{"pooling_type": "mean", "normalize": false}`, map[string]any{"seq_pooling_type": "MEAN", "use_activation": false, "enable_chunked_processing": false}},
			Options{PoolerConfig: hf.PoolerConfig{Kind: "MEAN", SkipActivation: true}}},
		{"hf_token", []any{true}, Options{}},
		{"default_chat_template_kwargs", []any{`{"a": {"z": 1, "y": 2}}`}, Options{DefaultChatTemplateKwargs: `{"a":{"z":1,"y":2}}`}},
		{"default_chat_template_kwargs", []any{`{"a":false}`, map[string]any{"a": false}}, Options{DefaultChatTemplateKwargs: `{"a":false}`}},
		{"language-model-only", []any{true, "false"}, Options{}},
		{"enable-auto-tool-choice", []any{true, "false"}, Options{}},
		{"tool-call-parser", []any{"qwen3_xml"}, Options{ToolCallParser: "qwen3_xml"}},
		{"quantization", []any{nil, "None"}, Options{}},
		{"quantization", []any{"gptq_marlin"}, Options{Quantization: "gptq_marlin"}},
		{"data-parallel-backend", []any{"ray"}, Options{DistributedExecutorBackend: "ray"}},
		{"rope_theta", []any{"5e2", 500}, Options{HFOverrides: `{"rope_theta":500}`}},
		{"hf_overrides", []any{`{"b": {"d": 1, "c": 2}, "a": 1}`, map[string]any{"a": 1, "b": map[string]int{"c": 2, "d": 1}}}, Options{HFOverrides: `{"a":1,"b":{"c":2,"d":1}}`}},
		{"structured-outputs-config", []any{`{"disable_any_whitespace": true}`, map[string]any{"disable_any_whitespace": "yes"}}, Options{DisableAnyWhitespace: true}},
		{"hf_overrides", []any{map[string]any{}}, Options{}},
	} {
		for _, value := range test.values {
			var got Options
			if note, err := got.Set(test.key, value); !reflect.DeepEqual(got, test.want) || note != "" || err != nil {
				t.Errorf("%s: %#v gives %+v, %q, %v", test.key, value, got, note, err)
			}
		}
	}
}

func TestBadOptionsAreRefusedByName(t *testing.T) {
	type settings = map[string]any
	for _, test := range []struct {
		set  settings
		want string
	}{
		{settings{"tensor_parallel_sise": 2}, "did you mean tensor_parallel_size?"},
		{settings{"gpu_memory": 2}, "did you mean gpu_memory_utilization?"},
		{settings{"tensor_parallel_size": 0}, `tensor_parallel_size: "0" is not a whole number above 0, or auto`},
		{settings{"tensor_parallel_size": 1.5}, `"1.5" is not a whole number`},
		{settings{"max_num_seqs": true}, `max_num_seqs: "true" is not`},
		{settings{"gpu_memory_utilization": 90}, "at most 1"},
		{settings{"gpu_memory_utilization": 0}, "above 0"},
		{settings{"num_gpus": "NaN"}, "not a number"},
		{settings{"num_gpus": -1}, "num_gpus is -1"},
		{settings{"num_gpus": 1.5}, "a whole number of devices"},
		{settings{"num_gpus": 4, "tensor_parallel_size": 2}, "count the same devices"},
		{settings{"max_num_seqs": 64, "max_num_batched_tokens": 32}, "is 32, below max_num_seqs of 64"},
		{settings{"wait": "-1s"}, "not a duration"},
		{settings{"dtype": "int8"}, `dtype is "int8": use one of auto, bfloat16`},
		{settings{"kv_cache_dtype": "fp8_e5m2"}, `kv_cache_dtype is "fp8_e5m2": use one of auto, fp8, fp8_e4m3`},
		{settings{"tool_call_parser": "xlam"}, `tool_call_parser is "xlam": use one of auto, hf, deepseek_v3`},
		{settings{"reasoning_parser": "hermes"}, `reasoning_parser is "hermes"`},
		{settings{"reasoning_parser": "hf", "tool_call_parser": "hermes"}, "for both or for neither"},
		{settings{"default_chat_template_kwargs": "[1]"}, "not a JSON object"},
		{settings{"dtype": []any{}}, "a single value"},
		{settings{"quantization": "hqq"}, "quantization: hqq is not supported"},
		{settings{"structured_outputs_config": "xgrammar"}, "not a JSON object"},
		{settings{"structured_outputs_config": `{"backend": "auto", "enable_in_reasoning": true}`}, "enable_in_reasoning: true is not supported"},
		{settings{"override_generation_config": `{"temperature": 3}`}, "override_generation_config: temperature must be from 0 to 2"},
		{settings{"override_generation_config": `{"top_k": "5"}`}, "override_generation_config: top_k can't be a JSON string"},
		{settings{"hf_overrides": `{"a": "` + strings.Repeat("x", 1<<20) + `"}`}, "the limit is 1 MiB"},
		{settings{"data_parallel_size": 2000}, "1 to 1024"},
		{settings{"max_logprobs": -1}, "at most 20"},
		{settings{"allowed_methods": `["GET"]`}, "to narrow them"},
		{settings{"load_format": "tensorizer"}, `load_format is "tensorizer"`},
		{settings{"ssl_cert_reqs": 2}, "to check clients' certificates"},
		{settings{"tokens_only": true}, "tokens_only: true is not supported"},
	} {
		var o Options
		var err error
		for key, value := range test.set {
			_, failed := o.Set(key, value)
			err = cmp.Or(err, failed)
		}
		if err = cmp.Or(err, o.Validate()); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%v gives %v, want %q", test.set, err, test.want)
		}
	}
	if err := (Options{GPUMemoryUtilization: math.NaN()}).Validate(); err == nil {
		t.Error("NaN is accepted as a share")
	}
	if near := Nearest("colour", Keys()); near != "" {
		t.Errorf("colour is taken for %s", near)
	}
}

func TestWhatChangesNothingGetsANote(t *testing.T) {
	for name, value := range map[string]any{
		"speculative_config": `{"method": "eagle3", "num_speculative_tokens": 3}`, "enable_expert_parallel": true, "max_logprobs": 5,
		"pipeline_parallel_size": 1.0, "tokens_only": "no", "logits_processors": []any{}, "uds": "None",
	} {
		var got Options
		if note, err := got.Set(name, value); note != name+" has no effect in hotseat" || !reflect.DeepEqual(got, Options{}) || err != nil {
			t.Errorf("%s gives %+v, %q, %v", name, got, note, err)
		}
	}
	if names := Keys(); len(slices.Compact(slices.Sorted(slices.Values(names)))) != len(names) {
		t.Error("the table has a name twice")
	}
}

func TestEveryFieldHasAKey(t *testing.T) {
	var o Options
	for _, key := range Keys() {
		_, _ = o.Set(key, "1") // It is a count, a share, a size, a duration and true.
	}
	_, _ = o.Set("default_chat_template_kwargs", `{"a": 1}`)
	_, _ = o.Set("override_generation_config", `{"top_k": 1}`)
	_, _ = o.Set("pooler_config", `{"dimensions": 1}`)
	_, _ = o.Set("lora_modules", "a=b")
	_, _ = o.Set("enable_prefix_caching", false)
	note, _ := o.Set("structured_outputs_config", `{"backend": "guidance", "disable_any_whitespace": true, "disable_additional_properties": true}`)
	if want := "structured_outputs_config.backend has no effect in hotseat"; note != want {
		t.Errorf("the note is %q, want %q", note, want)
	}
	for field, value := range reflect.ValueOf(o).Fields() {
		if keyless := field.Name == "Guest" || field.Name == "LoRAFolder"; value.IsZero() != keyless {
			t.Errorf("%s is %v after every key was set", field.Name, value)
		}
	}
}

func TestFlags(t *testing.T) {
	var got Options
	var notes strings.Builder
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(&notes)
	got.Flags(flags)
	err := flags.Parse(strings.Fields("--enforce-eager model --no-enable-prefix-caching --max-model-len=1K --swap-space 4 --trust-remote-code"))
	if want := (Options{EnforceEager: true, DisablePrefixCaching: true, MaxModelLen: 1024}); err != nil || !reflect.DeepEqual(got, want) || flags.NArg() != 1 {
		t.Errorf("got %+v and %q, %v", got, flags.Args(), err)
	}
	if want := "note: swap_space has no effect in hotseat\nnote: trust_remote_code has no effect in hotseat\n"; notes.String() != want {
		t.Errorf("the notes are %q", &notes)
	}
}

func TestMaxLogprobsIsTheAPIsLimit(t *testing.T) {
	if maxLogprobs != openai.MaxTopLogprobs {
		t.Errorf("the option allows %d, and the API %d", maxLogprobs, openai.MaxTopLogprobs)
	}
}

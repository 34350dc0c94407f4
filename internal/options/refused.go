package options

import (
	"fmt"
	"slices"
	"strings"
)

// refusedKeys are vLLM's options that would change the output, or who can reach it, and that hotseat lacks.
func refusedKeys() []key {
	const (
		noCode     = "hotseat runs no Python code, so remove it, or let vLLM serve the model with hotseat serve --engine vllm"
		guest      = "remove it, or let vLLM serve the model with hotseat serve --engine vllm"
		oneServer  = "run one server, with distributed_executor_backend set to ray for the other machines"
		proxy      = "put a proxy such as nginx in front of the server"
		tokensOnly = "send token ids to /v1/completions, with return_token_ids"
	)
	return []key{
		refused("pipeline_parallel_size", scalar, "multiply tensor_parallel_size by it instead, which can be any number up to the attention heads", "1"),
		refused("cpu_offload_gb", scalar, "use more devices, quantization of fp8, or the CPU alone", "0"),
		refused("offload_group_size", scalar, "use more devices, quantization of fp8, or the CPU alone", "0"),
		refused("device_ids", scalar, "name them in devices, as in cuda:0,cuda:2, or in CUDA_VISIBLE_DEVICES"),
		refused("nnodes", scalar, oneServer, "1"),
		refused("node_rank", scalar, oneServer, "0"),
		refused("headless", toggle, oneServer),
		refused("data_parallel_rank", scalar, oneServer),
		refused("data_parallel_start_rank", scalar, oneServer, "0"),
		refused("data_parallel_size_local", scalar, oneServer),
		refused("data_parallel_hybrid_lb", toggle, oneServer),
		refused("data_parallel_external_lb", toggle, oneServer),
		refused("data_parallel_multi_port_external_lb", toggle, oneServer),

		refused("default_mm_loras", object, guest),
		refused("diffusion_config", object, guest),
		refused("mm_encoder_only", toggle, guest),
		refused("enable_mm_embeds", toggle, guest),
		refused("enable_prompt_embeds", toggle, guest),
		refused("weight_transfer_config", object, "save the new weights to the model's folder, and reload it"),

		refused("tokenizer_mode", scalar, "remove it to use the model's Hugging Face tokenizer and chat template", "auto", "slow", "hf"),
		refused("hf_config_path", scalar, "give the keys that differ in hf_overrides"),
		refused("quantization_config", object, "quantize the checkpoint beforehand, or set quantization to fp8"),
		refused("kv_cache_dtype_skip_layers", list, "every layer's cache has the one kv_cache_dtype, so remove it"),
		refused("calculate_kv_scales", toggle, "remove it to use the checkpoint's scales, or 1 where it has none"),
		refused("masked_token_ids", list, "give them a logit_bias of -100 in each request"),
		refused("watermark_config", object, guest),
		refused("enable_trace_replay", toggle, "score the tokens as a prompt, with prompt_logprobs"),
		refused("enable_return_routed_experts", toggle, guest),
		refused("return_sampling_mask", toggle, guest),
		refused("aux_output_config", object, guest),

		refused("logits_processors", list, noCode),
		refused("logits_processor_pattern", scalar, noCode),
		refused("io_processor_plugin", scalar, noCode),
		refused("model_class_overrides", object, noCode),
		refused("worker_cls", scalar, noCode, "auto"),
		refused("worker_extension_cls", scalar, noCode),
		refused("middleware", scalar, proxy),
		refused("tool_server", scalar, "have the client run the tools that the model calls"),

		refused("response_role", scalar, "a reply is always the assistant's, so remove it", "assistant"),
		refused("reasoning_effort_map", object, "have clients send an effort that the chat template knows"),
		refused("anthropic_disabled_thinking_effort", scalar, "a request that disables thinking gets none, so remove it", "auto"),
		refused("enable_force_include_usage", toggle, "set stream_options.include_usage in each request"),
		refused("enable_per_request_metrics", toggle, "read the timings from /metrics or the access log"),
		refused("enable_prompt_token_ids", toggle, tokensOnly),
		refused("tokens_only", toggle, tokensOnly),
		refused("enable_scale_out", toggle, tokensOnly),
		refused("mm_tensor_refs_config", object, guest),
		refused("grpc", toggle, "use the HTTP API"),
		refused("grpc_port", scalar, "use the HTTP API"),
		refused("uds", scalar, "listen on a port of 127.0.0.1, or "+proxy),
		refused("ssl_cert_reqs", scalar, "to check clients' certificates, "+proxy, "0"),
		refused("allowed_methods", scalar, "a page of allowed_origins may use any, so to narrow them, "+proxy, `["*"]`, "[*]", "*"),
		refused("allowed_headers", scalar, "a page of allowed_origins may send any, so to narrow them, "+proxy, `["*"]`, "[*]", "*"),
		refused("ssl_ciphers", scalar, "to choose the ciphers, "+proxy),
	}
}

// absent lists the ways in which scripts spell out that an option is off.
var absent = []string{"", "none", "{}", "map[]", "[]"}

// refused makes a key that fails with advice. Scripts often spell out a default, so that has merely no effect.
func refused(name string, kind kind, advice string, defaults ...string) key {
	return key{name: name, kind: kind, set: func(_ *Options, value any) error {
		text := fmt.Sprint(value)
		if on, err := readBool(value); kind == toggle && err == nil && !on {
			return noEffect("")
		}
		if lower := strings.ToLower(text); slices.Contains(absent, lower) || slices.Contains(defaults, lower) {
			return noEffect("")
		}
		return fmt.Errorf("%.100s is not supported: %s", text, advice)
	}}
}

package options

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// key is one option under vLLM's name for it.
type key struct {
	name string
	kind string // What its flag's help calls its value. A "bool" flag needs none.
	help string // Empty for the keys that are known only to be ignored or refused.

	// set stores a value, which is not nil. A key without it has no effect, and so has the part that a noEffect error names.
	set func(o *Options, value any) error
}

// field makes a key's set from a reader of values and the place that they go.
func field[T any](read func(any) (T, error), place func(*Options) *T) func(*Options, any) error {
	return func(o *Options, value any) error {
		v, err := read(value)
		if err == nil {
			*place(o) = v
		}
		return err
	}
}

// refused is a feature that would change the output, and that hotseat lacks.
// Scripts often spell out its default, so the values that turn it off are accepted.
func refused(name string, off ...string) key {
	k := key{name: name, kind: "string", set: func(_ *Options, value any) error {
		if slices.Contains(off, strings.ToLower(fmt.Sprint(value))) {
			return nil
		}
		return fmt.Errorf("%v is not supported: remove the option", value)
	}}
	if slices.Contains(off, "false") {
		k.kind = "bool"
	}
	return k
}

// alwaysOn is a switch for what hotseat does anyway.
func alwaysOn(name string) key {
	return key{name, "bool", "", field(readBool, func(*Options) *bool { return new(bool) })}
}

// readMethod reads a method of quantization. Scripts spell out its absence as None.
func readMethod(value any) (string, error) {
	method, err := readString(value)
	if strings.EqualFold(method, "none") {
		method = ""
	}
	return method, err
}

func useRay(o *Options, value any) error {
	on, err := readBool(value)
	if on {
		o.DistributedExecutorBackend = "ray"
	}
	return err
}

// useDevice reads vLLM's older option, which names only a kind of device.
func useDevice(o *Options, value any) error {
	kind, err := readString(value)
	switch {
	case err != nil || kind == "auto":
		return err
	case kind != "cpu" && kind != "cuda":
		return fmt.Errorf("%.30q is not supported: use auto, cuda or cpu, or name particular ones with devices", kind)
	}
	o.UseDevice(kind)
	return nil
}

// UseDevice runs the model on cpu or cuda. Devices of that kind that are already chosen stay.
func (o *Options) UseDevice(kind string) {
	if !strings.HasPrefix(o.Devices, kind) {
		o.Devices = kind
	}
}

// keys is the one table behind Set, Flags and Keys.
func keys() []key {
	text := func(name, kind, help string, place func(*Options) *string) key {
		return key{name, kind, help, field(readString, place)}
	}
	return slices.Concat([]key{
		text("revision", "REF", "Hub branch, tag or commit",
			func(o *Options) *string { return &o.Revision }),
		text("tokenizer", "MODEL", "folder or Hub id to take the tokenizer from",
			func(o *Options) *string { return &o.Tokenizer }),
		text("tokenizer_revision", "REF", "Hub branch, tag or commit of the tokenizer",
			func(o *Options) *string { return &o.TokenizerRevision }),
		text("chat_template", "FILE", "Jinja chat template, or its path, in place of the model's",
			func(o *Options) *string { return &o.ChatTemplate }),
		text("chat_template_content_format", "FORMAT", "how the template gets a message's content: auto, string, or openai for a list of parts",
			func(o *Options) *string { return &o.ChatTemplateContentFormat }),
		{"trust_request_chat_template", "bool", "let a request bring a chat template of its own",
			field(readBool, func(o *Options) *bool { return &o.TrustRequestChatTemplate })},
		{"default_chat_template_kwargs", "JSON", `variables for the chat template, such as {"enable_thinking": false}`, addTemplateKwargs},
		text("tool_call_parser", "NAME", "format of tool calls, such as hermes (default auto: the chat template's)",
			func(o *Options) *string { return &o.ToolCallParser }),
		text("reasoning_parser", "NAME", "split reasoning off a chat's content: auto for the chat template's format, or a name such as qwen3",
			func(o *Options) *string { return &o.ReasoningParser }),
		text("tool_strict_level", "LEVEL", "auto, function to constrain every call's markup and name, or parameter to make every tool strict",
			func(o *Options) *string { return &o.ToolStrictLevel }),
		{"exclude_tools_when_tool_choice_none", "bool", "keep tools that can't be called out of the prompt",
			field(readBool, func(o *Options) *bool { return &o.ExcludeToolsWhenToolChoiceNone })},
		{structuredConfig, "JSON", "disable_any_whitespace and disable_additional_properties, for every request's JSON", setStructuredConfig},
		text("download_dir", "DIR", "Hub cache to use in place of the standard one",
			func(o *Options) *string { return &o.DownloadDir }),
		{"hf_token", "TOKEN", "Hub token (default HF_TOKEN, or the saved login)",
			field(readToken, func(o *Options) *string { return &o.HFToken })},
		text("load_format", "FORMAT", "auto, safetensors, pt, or dummy for random weights",
			func(o *Options) *string { return &o.LoadFormat }),
		text("dtype", "TYPE", "auto, bfloat16, float16 or float32",
			func(o *Options) *string { return &o.DType }),
		{"quantization", "METHOD", "fp8 to quantize a 16-bit checkpoint as it loads; also -q (default the checkpoint's own)",
			field(readMethod, func(o *Options) *string { return &o.Quantization })},
		text("kv_cache_dtype", "TYPE", "auto for the same as dtype, or fp8 to halve the KV cache",
			func(o *Options) *string { return &o.KVCacheDType }),

		{"devices", "LIST", "auto, cpu, a list such as cuda:0,cuda:2, or slices such as cpu/8 (default HOTSEAT_DEVICES, or auto)",
			field(readList, func(o *Options) *string { return &o.Devices })},
		{"tensor_parallel_size", "N", "ranks to split the model over, or auto for the fewest that fit; also -tp (default 1)",
			field(orAuto(readCount), func(o *Options) *int { return &o.TensorParallelSize })},
		{"num_gpus", "N", "book that many whole devices or, below 1, that share of each rank's",
			field(readFloat, func(o *Options) *float64 { return &o.NumGPUs })},
		{"gpu_memory_utilization", "SHARE", "book this share of each device (default what the model can use, up to 0.9)",
			field(readShare, func(o *Options) *float64 { return &o.GPUMemoryUtilization })},
		{"kv_cache_memory_bytes", "SIZE", "size of each rank's KV cache, such as 4GiB",
			field(readSize, func(o *Options) *int64 { return &o.KVCacheMemoryBytes })},
		{"wait", "DURATION", "how long to wait for devices that others hold, such as 10m",
			field(ReadDuration, func(o *Options) *time.Duration { return &o.Wait })},
		{"pinned", "bool", "keep the model loaded while it is idle and another needs its devices",
			field(readBool, func(o *Options) *bool { return &o.Pinned })},

		{"max_model_len", "N", "longest context, such as 8192 or 8K (default auto: the longest that fits)",
			field(orAuto(readCount), func(o *Options) *int { return &o.MaxModelLen })},
		{"max_num_seqs", "N", "most sequences in one step",
			field(readCount, func(o *Options) *int { return &o.MaxNumSeqs })},
		{"max_num_batched_tokens", "N", "most tokens in one step",
			field(readCount, func(o *Options) *int { return &o.MaxNumBatchedTokens })},
		{"seed", "N", "seed for requests that bring none",
			field(readInt, func(o *Options) *int64 { return &o.Seed })},
		{"enable_prefix_caching", "bool", "reuse the KV cache of shared prefixes (default on; --no-enable-prefix-caching turns it off)",
			field(readNegated, func(o *Options) *bool { return &o.DisablePrefixCaching })},
		{"enforce_eager", "bool", "launch each CUDA kernel by itself, without graphs",
			field(readBool, func(o *Options) *bool { return &o.EnforceEager })},

		{"load_stall_timeout", "DURATION", "end a load that makes no progress for this long (default 1m)",
			field(ReadDuration, func(o *Options) *time.Duration { return &o.LoadStallTimeout })},
		{"step_timeout", "DURATION", "end a replica that makes no progress for this long (default 1m)",
			field(ReadDuration, func(o *Options) *time.Duration { return &o.StepTimeout })},

		text("distributed_executor_backend", "NAME", "ray to run on a Ray cluster",
			func(o *Options) *string { return &o.DistributedExecutorBackend }),
		text("ray_address", "URL", "that cluster's dashboard (default from Ray's own variables)",
			func(o *Options) *string { return &o.RayAddress }),
		text("executable", "FILE", "hotseat binary to run replicas with (default HOTSEAT_EXECUTABLE, or this program)",
			func(o *Options) *string { return &o.Executable }),
		{"device", "string", "", useDevice},
		{"worker_use_ray", "bool", "", useRay},
		{"engine_use_ray", "bool", "", useRay},
		alwaysOn("enable_auto_tool_choice"),
		alwaysOn("language_model_only"),

		refused("pipeline_parallel_size", "1"),
		refused("data_parallel_size", "1"),
		refused("cpu_offload_gb", "0"),
		refused("tokenizer_mode", "auto", "slow", "hf"),
		refused("skip_tokenizer_init", "false"),
		refused("generation_config", "auto"),
		refused("override_generation_config", "{}", "map[]"),
		refused("hf_overrides", "{}", "map[]"),
		refused("rope_scaling", "{}", "map[]"),
		refused("rope_theta"),
		refused("max_logprobs", "20"),
		refused("enable_lora", "false"),
		refused("lora_modules", "[]"),
		refused("speculative_config", "{}", "map[]"),
		refused("runner", "auto", "generate"),
		refused("task", "auto", "generate"),
		refused("convert", "auto", "none"),
	}, ignored("bool",
		"trust_remote_code", "enable_chunked_prefill", "disable_custom_all_reduce", "enable_sleep_mode",
		"disable_log_stats", "disable_log_requests", "enable_log_requests", "use_v2_block_manager",
		"async_scheduling", "use_tqdm_on_load",
	), ignored("string",
		"swap_space", "max_parallel_loading_workers", "max_paddings", "block_size", "max_log_len",
		"max_seq_len_to_capture", "max_context_len_to_capture", "num_scheduler_steps", "compilation_config",
		"guided_decoding_backend",
	))
}

// ignored makes keys that only tuned vLLM's own implementation.
func ignored(kind string, names ...string) (keys []key) {
	for _, name := range names {
		keys = append(keys, key{name: name, kind: kind})
	}
	return keys
}

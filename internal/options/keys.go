package options

import (
	"slices"
	"sync"
	"time"
)

// key is one option under vLLM's name for it.
type key struct {
	name string
	kind kind
	help string // Empty for the keys that are known only to be ignored or refused.

	// set stores a value, which is not nil. A noEffect error says that it ignored all or part of it.
	set func(o *Options, value any) error
}

// kind is what a flag's help calls its value. These kinds also say how a command line gives one.
type kind string

const (
	toggle kind = "bool"    // The flag needs no value, and has a --no- form.
	scalar kind = "string"  // It takes one word, as does any kind that isn't listed here.
	object kind = "JSON"    // It takes an object, whole or a key at a time.
	list   kind = "WORD..." // It takes all the words up to the next flag.
)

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

// alwaysOn is a switch for what hotseat does anyway.
func alwaysOn(name string) key {
	return key{name, toggle, "", field(readBool, func(*Options) *bool { return new(bool) })}
}

// keys is the one table behind Set, Flags and Keys.
var keys = sync.OnceValue(newKeys)

func newKeys() []key {
	text := func(name string, kind kind, help string, place func(*Options) *string) key {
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
		{"trust_request_chat_template", toggle, "let a request bring a chat template of its own",
			field(readBool, func(o *Options) *bool { return &o.TrustRequestChatTemplate })},
		{"default_chat_template_kwargs", object, `variables for the chat template, such as {"enable_thinking": false}`, addTemplateKwargs},
		text("tool_call_parser", "NAME", "format of tool calls, such as hermes (default auto: the chat template's)",
			func(o *Options) *string { return &o.ToolCallParser }),
		text("reasoning_parser", "NAME", "split reasoning off a chat's content: auto for the chat template's format, or a name such as qwen3",
			func(o *Options) *string { return &o.ReasoningParser }),
		text("tool_strict_level", "LEVEL", "auto, function to constrain every call's markup and name, or parameter to make every tool strict",
			func(o *Options) *string { return &o.ToolStrictLevel }),
		{"exclude_tools_when_tool_choice_none", toggle, "keep tools that can't be called out of the prompt",
			field(readBool, func(o *Options) *bool { return &o.ExcludeToolsWhenToolChoiceNone })},
		{structuredConfig, object, "disable_any_whitespace and disable_additional_properties, for every request's JSON", setStructuredConfig},
		text("download_dir", "DIR", "Hub cache to use in place of the standard one",
			func(o *Options) *string { return &o.DownloadDir }),
		{"hf_token", "TOKEN", "Hub token (default HF_TOKEN, or the saved login)",
			field(readToken, func(o *Options) *string { return &o.HFToken })},
		{"load_format", "FORMAT", "auto, safetensors, pt, or dummy for random weights", setLoadFormat},
		{"hf_overrides", object, "keys to change in the model's config.json", setHFOverrides},
		text("generation_config", "DIR", "where sampling's defaults come from: auto for the model's, vllm for neutral ones, or a folder",
			func(o *Options) *string { return &o.GenerationConfig }),
		{"override_generation_config", object, `defaults to put over those, such as {"temperature": 0.5}`, setGenerationOverrides},
		{"skip_tokenizer_init", toggle, "run without a tokenizer: prompts and replies are token ids",
			field(readBool, func(o *Options) *bool { return &o.SkipTokenizerInit })},
		{"return_tokens_as_token_ids", toggle, "write the tokens of logprobs as token_id:N",
			field(readBool, func(o *Options) *bool { return &o.ReturnTokensAsTokenIDs })},
		{"runner", "NAME", "generate, or pooling to embed or score (default auto: whatever the model can do)",
			field(readChoice, func(o *Options) *string { return &o.Runner })},
		{"convert", "TASK", "embed to run any model as an embedding model, or classify",
			field(readChoice, func(o *Options) *string { return &o.Convert })},
		{"pooler_config", object, `how to pool, over the model's own files, such as {"pooling_type": "MEAN"}`, setPoolerConfig},
		text("dtype", "TYPE", "auto, bfloat16, float16 or float32",
			func(o *Options) *string { return &o.DType }),
		{"quantization", "METHOD", "fp8 to quantize a 16-bit checkpoint as it loads; also -q (default the checkpoint's own)",
			field(readMethod, func(o *Options) *string { return &o.Quantization })},
		text("kv_cache_dtype", "TYPE", "auto for the same as dtype, or fp8 to halve the KV cache",
			func(o *Options) *string { return &o.KVCacheDType }),

		{"enable_lora", toggle, "let requests choose a LoRA adapter",
			field(readBool, func(o *Options) *bool { return &o.EnableLoRA })},
		{"lora_modules", list, "adapters to serve, each as NAME=PATH, where PATH is a folder or a Hub id", addLoRAModules},
		{"max_loras", "N", "most adapters in one step; others take turns (default 1, or up to 8 of those that are named)",
			field(readCount, func(o *Options) *int { return &o.MaxLoRAs })},
		{"max_lora_rank", "N", "largest rank of an adapter (default 16, or enough for those that are named)",
			field(readCount, func(o *Options) *int { return &o.MaxLoRARank })},

		{"devices", "LIST", "auto, cpu, a list such as cuda:0,cuda:2, or slices such as cpu/8 (default HOTSEAT_DEVICES, or auto)",
			field(readList, func(o *Options) *string { return &o.Devices })},
		{"tensor_parallel_size", "N", "ranks to split the model over, or auto for the fewest that fit; also -tp (default 1)",
			field(orAuto(readCount), func(o *Options) *int { return &o.TensorParallelSize })},
		{"data_parallel_size", "N", "copies of the model to run, each on devices of its own; also -dp (default 1)",
			field(readCount, func(o *Options) *int { return &o.DataParallelSize })},
		{"num_gpus", "N", "book that many whole devices or, below 1, that share of each rank's",
			field(readFloat, func(o *Options) *float64 { return &o.NumGPUs })},
		{"gpu_memory_utilization", "SHARE", "book this share of each device (default what the model can use, up to 0.9)",
			field(readShare, func(o *Options) *float64 { return &o.GPUMemoryUtilization })},
		{"kv_cache_memory_bytes", "SIZE", "size of each rank's KV cache, such as 4GiB",
			field(readSize, func(o *Options) *int64 { return &o.KVCacheMemoryBytes })},
		{"wait", "DURATION", "how long to wait for devices that others hold, such as 10m",
			field(ReadDuration, func(o *Options) *time.Duration { return &o.Wait })},
		{"pinned", toggle, "keep the model loaded while it is idle and another needs its devices",
			field(readBool, func(o *Options) *bool { return &o.Pinned })},

		{"max_model_len", "N", "longest context, such as 8192 or 8K (default auto: the longest that fits)",
			field(orAuto(readCount), func(o *Options) *int { return &o.MaxModelLen })},
		{"max_num_seqs", "N", "most sequences in one step",
			field(readCount, func(o *Options) *int { return &o.MaxNumSeqs })},
		{"max_num_batched_tokens", "N", "most tokens in one step",
			field(readCount, func(o *Options) *int { return &o.MaxNumBatchedTokens })},
		text("scheduling_policy", "POLICY", "fcfs for the order of arrival, or priority to go by each request's, lowest first",
			func(o *Options) *string { return &o.SchedulingPolicy }),
		text("logprobs_mode", "MODE", "raw_logprobs, processed_logprobs for those that a token is drawn from, raw_logits or processed_logits",
			func(o *Options) *string { return &o.LogprobsMode }),
		{"seed", "N", "seed for requests that bring none",
			field(readInt, func(o *Options) *int64 { return &o.Seed })},
		{"enable_prefix_caching", toggle, "reuse the KV cache of shared prefixes (default on; --no-enable-prefix-caching turns it off)",
			field(readNegated, func(o *Options) *bool { return &o.DisablePrefixCaching })},
		{"enforce_eager", toggle, "launch each CUDA kernel by itself, without graphs",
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
		{"task", scalar, "", setTask},
		{"override_pooler_config", object, "", setPoolerConfig},
		{"device", scalar, "", useDevice},
		{"worker_use_ray", toggle, "", useRay},
		{"engine_use_ray", toggle, "", useRay},
		alwaysOn("enable_auto_tool_choice"),
		alwaysOn("language_model_only"),
		{"device_memory_utilization", scalar, "", field(readShare, func(o *Options) *float64 { return &o.GPUMemoryUtilization })},
		{"data_parallel_backend", scalar, "", useReplicaBackend},
		{"rope_scaling", object, "", overrideKey("rope_scaling", readNested)},
		{"rope_theta", scalar, "", overrideKey("rope_theta", readFloat)},
		{"reasoning_config", object, "", setReasoningConfig},
		{"guided_decoding_disable_any_whitespace", toggle, "", field(readBool, func(o *Options) *bool { return &o.DisableAnyWhitespace })},
		{"guided_decoding_disable_additional_properties", toggle, "",
			field(readBool, func(o *Options) *bool { return &o.DisableAdditionalProperties })},
		{"max_logprobs", scalar, "", checkMaxLogprobs},
	}, speculationKeys(), refusedKeys(), ignoredKeys())
}

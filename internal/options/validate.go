package options

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/quant"
	"github.com/hotseat/hotseat/internal/turn"
)

// DefaultTimeout is LoadStallTimeout and StepTimeout where they are zero.
const DefaultTimeout = time.Minute

// Validate reports every option that is wrong whatever the model and the devices, one to a line.
func (o Options) Validate() error {
	return errors.Join(
		oneOf("dtype", o.DType, "auto", "bfloat16", "float16", "half", "float32", "float"),
		oneOf("kv_cache_dtype", o.KVCacheDType, "auto", "fp8", "fp8_e4m3", "bfloat16", "float16", "float32"),
		o.checkQuantization(),
		oneOf("load_format", o.LoadFormat, "auto", "safetensors", "pt", "dummy"),
		oneOf("chat_template_content_format", o.ChatTemplateContentFormat, "auto", "string", "openai"),
		oneOf("runner", o.Runner, "generate", "pooling"),
		oneOf("convert", o.Convert, "embed", "classify"),
		o.checkParsers(),
		oneOf("tool_strict_level", o.ToolStrictLevel, "auto", "function", "parameter"),
		oneOf("distributed_executor_backend", o.DistributedExecutorBackend, "ray", "mp", "uni"),
		oneOf("scheduling_policy", o.SchedulingPolicy, "fcfs", "priority"),
		oneOf("logprobs_mode", o.LogprobsMode, "raw_logprobs", "processed_logprobs", "raw_logits", "processed_logits"),
		within("tensor_parallel_size", o.TensorParallelSize, Auto, math.MaxInt32, "1 or more, or auto"),
		within("data_parallel_size", o.DataParallelSize, 0, 1024, "1 to 1024"),
		o.checkGenerationOverrides(),
		within("max_model_len", o.MaxModelLen, Auto, math.MaxInt32, "1 or more, or auto"),
		within("max_num_seqs", o.MaxNumSeqs, 0, 1<<16, "1 to 65536"),
		within("max_num_batched_tokens", o.MaxNumBatchedTokens, 0, 1<<24, "1 to 16777216"),
		within("num_gpus", o.NumGPUs, 0, math.MaxInt32, "a number of devices, or a share below 1"),
		within("gpu_memory_utilization", o.GPUMemoryUtilization, 0, 1, "a share above 0 and at most 1, such as 0.9"),
		within("kv_cache_memory_bytes", o.KVCacheMemoryBytes, 0, 1<<50, "a size such as 4GiB"),
		within("wait", o.Wait, 0, math.MaxInt64, "a duration such as 10m"),
		within("load_stall_timeout", o.LoadStallTimeout, 0, math.MaxInt64, "a duration such as 1m"),
		within("step_timeout", o.StepTimeout, 0, math.MaxInt64, "a duration such as 1m"),
		o.checkLoRA(),
		o.Speculation.check(),
		o.conflict(),
	)
}

func oneOf(name, value string, allowed ...string) error {
	if value == "" || slices.Contains(allowed, value) {
		return nil
	}
	return fault.OptionErrorf(name, "%s is %q: use one of %s", name, value, strings.Join(allowed, ", "))
}

func (o Options) checkQuantization() error {
	if o.Quantization == "" || quant.Method(o.Quantization) != "" {
		return nil
	}
	return fault.OptionErrorf("quantization", "quantization: %.40s is not supported: use one of %s", o.Quantization, quant.Methods)
}

func (o Options) checkParsers() error {
	named := func(parser string) bool { return parser != "" && parser != "auto" }
	if named(o.ToolCallParser) && named(o.ReasoningParser) && (o.ToolCallParser == "hf") != (o.ReasoningParser == "hf") {
		return fault.OptionErrorf("tool_call_parser", "tool_call_parser is %.40q and reasoning_parser is %.40q, but hf reads the whole reply: use it for both or for neither",
			o.ToolCallParser, o.ReasoningParser)
	}
	calls, reasoning := turn.Names()
	return errors.Join(
		oneOf("tool_call_parser", o.ToolCallParser, append([]string{"auto", "hf"}, calls...)...),
		oneOf("reasoning_parser", o.ReasoningParser, append([]string{"auto", "hf"}, reasoning...)...),
	)
}

func (o Options) checkGenerationOverrides() error {
	if err := hf.CheckGeneration(o.OverrideGenerationConfig); err != nil {
		return fault.OptionErrorf("override_generation_config", "override_generation_config: %w", err)
	}
	return nil
}

func within[T cmp.Ordered](name string, value, least, most T, want string) error {
	if value >= least && value <= most {
		return nil
	}
	return fault.OptionErrorf(name, "%s is %v: use %s", name, value, want)
}

func (o Options) conflict() error {
	switch {
	case o.NumGPUs > 1 && o.NumGPUs != math.Trunc(o.NumGPUs):
		return fault.OptionErrorf("num_gpus", "num_gpus is %g: use a whole number of devices, or a share below 1", o.NumGPUs)
	case o.NumGPUs >= 1 && o.TensorParallelSize > 0 && o.TensorParallelSize != int(o.NumGPUs):
		return fault.OptionErrorf("num_gpus", "num_gpus is %g but tensor_parallel_size is %d: they count the same devices, so make them equal or leave one out",
			o.NumGPUs, o.TensorParallelSize)
	case o.Runner == "generate" && o.Convert != "":
		return fault.OptionErrorf("convert", "convert is %s, but runner is generate: leave one out", o.Convert)
	case o.MaxNumBatchedTokens > 0 && o.MaxNumBatchedTokens < o.MaxNumSeqs:
		return fault.OptionErrorf("max_num_batched_tokens", "max_num_batched_tokens is %d, below max_num_seqs of %d: each sequence needs a token in every step",
			o.MaxNumBatchedTokens, o.MaxNumSeqs)
	}
	return nil
}

// FP8Cache reports whether the options ask for a KV cache of E4M3.
func (o Options) FP8Cache() bool { return o.KVCacheDType == "fp8" || o.KVCacheDType == "fp8_e4m3" }

// ProcessedLogprobs reports whether logprobs are to follow the penalties, the temperature and the filters.
func (o Options) ProcessedLogprobs() bool { return strings.HasPrefix(o.LogprobsMode, "processed_") }

// GivesLogits reports whether replies are to have logits in place of logprobs.
func (o Options) GivesLogits() bool { return strings.HasSuffix(o.LogprobsMode, "_logits") }

// OnRay reports whether the options ask for a Ray cluster, not this machine.
func (o Options) OnRay() bool { return o.DistributedExecutorBackend == "ray" }

// Ranks is the tensor-parallel size that the options ask for, or Auto.
func (o Options) Ranks() int {
	return cmp.Or(int(o.NumGPUs), o.TensorParallelSize, 1)
}

// Share is how much of each device the options book, or 0 if they leave that to the planner.
func (o Options) Share() float64 {
	switch {
	case o.NumGPUs >= 1:
		return 1
	case o.NumGPUs > 0 && o.GPUMemoryUtilization > 0:
		return min(o.NumGPUs, o.GPUMemoryUtilization)
	}
	return max(o.NumGPUs, o.GPUMemoryUtilization)
}

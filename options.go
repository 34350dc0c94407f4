package hotseat

import (
	"errors"
	"time"

	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/progress"
)

// Auto is the [Options.TensorParallelSize] that takes the fewest devices that the model fits on.
const Auto = -1

// Options says how to load and run a model. The zero value of each field is its default.
type Options struct {
	// Revision is a Hub branch, tag or commit.
	Revision string
	// Tokenizer is a folder or Hub id to take the tokenizer from, in place of the model's.
	Tokenizer string
	// TokenizerRevision is the Revision of Tokenizer.
	TokenizerRevision string
	// ChatTemplate is a Jinja template, or the path of one, in place of the model's.
	ChatTemplate string
	// ChatTemplateContentFormat is how the template gets a message's content: "string",
	// "openai" for a list of parts, or "auto" for whichever the template is written for.
	ChatTemplateContentFormat string
	// ChatTemplateKwargs are further variables for the template, such as enable_thinking.
	ChatTemplateKwargs map[string]any
	// ToolCallParser names the format of tool calls, such as "hermes". By default it is read from the chat template.
	ToolCallParser string
	// ReasoningParser moves a chat's reasoning from [Output.Text] to [Output.Reasoning].
	// It is "auto" for the format that the chat template shows, or a name such as "qwen3".
	// Only Llama, Mistral, Qwen2, dense Qwen3, Phi-3, OPT and GPT-2 need it: for other architectures, "auto" is the default.
	ReasoningParser string
	// ToolStrictLevel is "auto", "function" to constrain the markup and the name
	// of every call, or "parameter" to treat every tool as [Tool.Strict].
	ToolStrictLevel string
	// ExcludeToolsWhenToolChoiceNone keeps the tools out of the prompt when [SamplingParams.ToolChoice] is "none".
	ExcludeToolsWhenToolChoiceNone bool
	// DownloadDir is a Hub cache to use in place of the standard one.
	DownloadDir string
	// HFToken is a Hub token to use in place of HF_TOKEN.
	HFToken string
	// LoadFormat is "auto", "safetensors", "pt", or "dummy" for random weights.
	LoadFormat string
	// HFOverrides changes keys of the model's config.json, such as rope_parameters.
	HFOverrides map[string]any
	// GenerationConfig is where the defaults of [SamplingParams] come from: "auto" for the model's
	// generation_config.json, "vllm" for neutral values, or a folder with another such file.
	GenerationConfig string
	// OverrideGenerationConfig puts keys of that file, such as temperature, over those defaults.
	OverrideGenerationConfig map[string]any
	// SkipTokenizerInit runs the model without a tokenizer. Prompts are then token ids, and outputs have no text.
	SkipTokenizerInit bool
	// DType is "auto", "bfloat16", "float16" or "float32".
	DType string
	// Quantization is "fp8" to quantize a 16-bit checkpoint as it loads. A quantized
	// checkpoint needs none, and any that is given must name its method, such as "awq".
	Quantization string
	// KVCacheDType is "auto" for the same as DType, or "fp8" for a cache of half the size of a 16-bit one.
	KVCacheDType string

	// EnableLoRA makes room for the adapters of [LLM.WithLoRA].
	EnableLoRA bool
	// MaxLoRAs is the most adapters in one step, 1 by default. Others take turns with them.
	MaxLoRAs int
	// MaxLoRARank is the largest rank of an adapter, 16 by default.
	MaxLoRARank int

	// Devices is "auto", "cpu", a list such as "cuda:0,cuda:2", or slices such as
	// "cpu/8" or "cuda:0/2". The default is HOTSEAT_DEVICES, or else "auto": the
	// GPUs that CUDA_VISIBLE_DEVICES allows when Open is called, or else the CPU.
	Devices string
	// TensorParallelSize is the number of devices to split the model over: 1 by
	// default, any number up to its attention heads, or Auto.
	TensorParallelSize int
	// DataParallelSize is the number of copies of the model, 1 by default. Each call goes to the least busy.
	DataParallelSize int
	// NumGPUs books that many whole devices or, below 1, that share of each.
	NumGPUs float64
	// GPUMemoryUtilization books that share of each device. By default a model
	// books what it can use, up to 90% of a GPU, and shares its KV cache memory with the program's other models.
	GPUMemoryUtilization float64
	// KVCacheMemoryBytes sets the size of the KV cache on each device directly.
	KVCacheMemoryBytes int64
	// Wait is how long to wait for devices that other programs or pinned models
	// hold. By default that is a BusyError at once.
	Wait time.Duration
	// Pinned keeps the model on its devices when another in this program needs them.
	Pinned bool

	// MaxModelLen is the longest context, by default the longest that fits.
	MaxModelLen int
	// MaxNumSeqs is the most sequences in one step.
	MaxNumSeqs int
	// MaxNumBatchedTokens is the most tokens in one step.
	MaxNumBatchedTokens int
	// SchedulingPolicy is "fcfs" for the order of arrival, or "priority" to go by [SamplingParams.Priority].
	SchedulingPolicy string
	// LogprobsMode says what a [Logprob] holds: "raw_logprobs" from the model's own logits, "processed_logprobs"
	// after the penalties, the temperature and the filters, or "raw_logits" or "processed_logits".
	LogprobsMode string
	// Seed seeds the calls that bring no seed of their own.
	Seed int64
	// DisablePrefixCaching stops prompts from reusing the KV cache of a shared prefix.
	DisablePrefixCaching bool
	// EnforceEager launches each CUDA kernel by itself, without graphs.
	EnforceEager bool
	// SpeculativeConfig has steps check guesses at the next tokens, which changes only the speed.
	// It has the keys of vLLM's speculative_config, such as {"method": "ngram", "num_speculative_tokens": 7}.
	SpeculativeConfig map[string]any

	// LoadStallTimeout ends a load that makes no progress for this long. The default is a minute.
	LoadStallTimeout time.Duration
	// StepTimeout ends a running model that makes no progress for this long. The default is a minute.
	StepTimeout time.Duration

	// DistributedExecutorBackend is "ray" to run on a Ray cluster, not on this machine.
	DistributedExecutorBackend string
	// RayAddress is that cluster's dashboard. The default comes from Ray's own variables.
	RayAddress string
	// Executable is a hotseat binary to run the model with, in place of this
	// program. The default is HOTSEAT_EXECUTABLE.
	Executable string

	// EngineArgs sets any option of hotseat serve by its name in vLLM, such as "block_size", and wins over
	// the fields above. One that has no effect gives a note, and one that hotseat refuses fails [Open].
	EngineArgs map[string]any

	// Progress hears of every download, wait and load of the model. It is called
	// from other goroutines, and must not block. If it is nil, notes and warnings
	// go to the default slog logger.
	Progress func(Progress)
}

// internal gives the options as the fleet takes them, and reports those that have no effect.
func (o Options) internal(report progress.Func) (options.Options, error) {
	opts := o.plainFields()
	objects := map[string]any{"hf_overrides": o.HFOverrides, "override_generation_config": o.OverrideGenerationConfig, "speculative_config": o.SpeculativeConfig}
	err := errors.Join(opts.SetAll(objects, report), opts.SetAll(o.EngineArgs, report), opts.Validate())
	return opts, err
}

func (o Options) plainFields() options.Options {
	return options.Options{
		Revision: o.Revision, Tokenizer: o.Tokenizer, TokenizerRevision: o.TokenizerRevision, ChatTemplate: o.ChatTemplate,
		ChatTemplateContentFormat: o.ChatTemplateContentFormat, DownloadDir: o.DownloadDir, HFToken: o.HFToken, LoadFormat: o.LoadFormat, DType: o.DType,
		Quantization: o.Quantization, Devices: o.Devices, TensorParallelSize: o.TensorParallelSize, NumGPUs: o.NumGPUs,
		GPUMemoryUtilization: o.GPUMemoryUtilization, KVCacheMemoryBytes: o.KVCacheMemoryBytes, KVCacheDType: o.KVCacheDType,
		ToolCallParser: o.ToolCallParser, ReasoningParser: o.ReasoningParser,
		ToolStrictLevel: o.ToolStrictLevel, ExcludeToolsWhenToolChoiceNone: o.ExcludeToolsWhenToolChoiceNone,
		GenerationConfig: o.GenerationConfig, SkipTokenizerInit: o.SkipTokenizerInit, DataParallelSize: o.DataParallelSize,
		SchedulingPolicy: o.SchedulingPolicy, LogprobsMode: o.LogprobsMode,
		EnableLoRA: o.EnableLoRA, MaxLoRAs: o.MaxLoRAs, MaxLoRARank: o.MaxLoRARank,
		Wait: o.Wait, Pinned: o.Pinned,
		MaxModelLen: o.MaxModelLen, MaxNumSeqs: o.MaxNumSeqs, MaxNumBatchedTokens: o.MaxNumBatchedTokens, Seed: o.Seed,
		DisablePrefixCaching: o.DisablePrefixCaching, EnforceEager: o.EnforceEager,
		LoadStallTimeout: o.LoadStallTimeout, StepTimeout: o.StepTimeout,
		DistributedExecutorBackend: o.DistributedExecutorBackend, RayAddress: o.RayAddress, Executable: o.Executable,
	}
}

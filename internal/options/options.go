// Package options is the one description of how to load and run a model. Flags,
// YAML, Go and Python all fill the same struct, under vLLM's names.
package options

import (
	"time"

	"github.com/hotseat/hotseat/internal/hf"
)

// Auto leaves TensorParallelSize or MaxModelLen to the planner.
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
	// ChatTemplateContentFormat is how the template gets a message's content: string,
	// openai for a list of parts, or auto for whichever the template is written for.
	ChatTemplateContentFormat string
	// TrustRequestChatTemplate lets a request bring a chat template of its own.
	TrustRequestChatTemplate bool
	// DefaultChatTemplateKwargs is a JSON object of variables for the template. A request's own win.
	DefaultChatTemplateKwargs string
	// ToolCallParser names the format of tool calls. By default, or with auto, it is read from the chat template.
	ToolCallParser string
	// ReasoningParser names the format of reasoning, or is auto for the chat template's. With it, chat splits the reasoning off.
	ReasoningParser string
	// ToolStrictLevel is auto, function to constrain the markup and the name of every call, or parameter to make every tool strict.
	ToolStrictLevel string
	// ExcludeToolsWhenToolChoiceNone keeps tools that can't be called out of the prompt.
	ExcludeToolsWhenToolChoiceNone bool
	// DisableAnyWhitespace and DisableAdditionalProperties turn on those options of structured outputs for every request.
	DisableAnyWhitespace, DisableAdditionalProperties bool
	// DownloadDir is a Hub cache to use in place of the standard one.
	DownloadDir string
	// HFToken is a Hub token to use in place of the environment's.
	HFToken string
	// LoadFormat is auto, safetensors, pt, or dummy for random weights.
	LoadFormat string
	// HFOverrides is a JSON object of keys to change in the model's config.json.
	HFOverrides string
	// GenerationConfig is auto for the model's sampling defaults, vllm for neutral ones, or a folder with a generation_config.json.
	GenerationConfig string
	// OverrideGenerationConfig is a JSON object of defaults to put over those.
	OverrideGenerationConfig string
	// SkipTokenizerInit runs the model without a tokenizer, on token ids alone.
	SkipTokenizerInit bool
	// ReturnTokensAsTokenIDs writes the tokens of logprobs as token_id:N, unless a request says otherwise.
	ReturnTokensAsTokenIDs bool
	// Runner is generate, pooling, or empty for whatever the model can do.
	Runner string
	// Convert is embed, classify, or empty for whichever the model is for. Either implies pooling.
	Convert string
	// PoolerConfig says how to pool, over the model's own files.
	PoolerConfig hf.PoolerConfig
	// DType is auto, bfloat16, float16 or float32.
	DType string
	// Quantization is fp8 to quantize a 16-bit checkpoint as it loads. Any other value must name the checkpoint's own method.
	Quantization string
	// KVCacheDType is auto for the same as DType, or fp8.
	KVCacheDType string

	// EnableLoRA lets requests choose a LoRA adapter. LoRAModules and LoRAFolder imply it, so ask LoRALimits.
	EnableLoRA bool
	// LoRAModules are the adapters that have names from the start.
	LoRAModules []LoRAModule
	// LoRAFolder holds further adapters, a folder each. No key sets it: it is Ray Serve's dynamic_lora_loading_path.
	LoRAFolder string
	// MaxLoRAs is the most adapters in one step, 1 by default.
	MaxLoRAs int
	// MaxLoRARank is the largest rank of an adapter, 16 by default.
	MaxLoRARank int

	// Devices is auto, cpu, a list such as cuda:0,cuda:2, or slices such as
	// cpu/8 or cuda:0/2. The default is HOTSEAT_DEVICES, or else auto.
	Devices string
	// TensorParallelSize is the number of ranks, 1 by default, or Auto for the fewest that fit.
	TensorParallelSize int
	// DataParallelSize is the number of replicas that stand for each one that the app asks for, 1 by default.
	DataParallelSize int
	// NumGPUs books that many whole devices or, below 1, that share of each rank's.
	NumGPUs float64
	// GPUMemoryUtilization books that share of each device. By default a model
	// books what it can use, up to 90% of a GPU.
	GPUMemoryUtilization float64
	// KVCacheMemoryBytes sets the size of each rank's KV cache directly.
	KVCacheMemoryBytes int64
	// Wait is how long to wait for devices that others hold. By default that is an error at once.
	Wait time.Duration
	// Pinned keeps the model on its devices while it is idle and another needs them.
	Pinned bool

	// MaxModelLen is the longest context, by default the longest that fits.
	MaxModelLen int
	// MaxNumSeqs is the most sequences in one step.
	MaxNumSeqs int
	// MaxNumBatchedTokens is the most tokens in one step.
	MaxNumBatchedTokens int
	// SchedulingPolicy is fcfs for the order of arrival, or priority to go by each request's.
	SchedulingPolicy string
	// LogprobsMode is raw_logprobs, processed_logprobs, raw_logits or processed_logits.
	LogprobsMode string
	// Seed seeds the requests that bring no seed of their own.
	Seed int64
	// DisablePrefixCaching stops requests from reusing the KV cache of a shared prefix.
	DisablePrefixCaching bool
	// EnforceEager launches each CUDA kernel by itself, without graphs.
	EnforceEager bool
	// Speculation has steps check guesses at the next tokens.
	Speculation Speculation

	// LoadStallTimeout ends a load that makes no progress for this long. The default is a minute.
	LoadStallTimeout time.Duration
	// StepTimeout ends a replica that makes no progress for this long. The default is a minute.
	StepTimeout time.Duration

	// DistributedExecutorBackend is "ray" to run on a Ray cluster, not on this machine.
	DistributedExecutorBackend string
	// RayAddress is that cluster's dashboard. The default comes from Ray's own variables.
	RayAddress string
	// Executable is a hotseat binary to run replicas with, in place of this
	// program. The default is HOTSEAT_EXECUTABLE.
	Executable string

	// Guest, if set, is the engine.
	Guest *Guest
}

"""Which of vLLM's modules exist, and the names in each."""

import hotseat

from . import _helpers

# The release whose API hotseat follows. Libraries choose their imports and arguments by it.
VERSION = "0.35.0"

_CLEAN_UP = "cleanup_dist_env_and_memory destroy_distributed_environment destroy_model_parallel"
_OUTPUTS = """
    CompletionOutput RequestOutput PoolingOutput PoolingRequestOutput EmbeddingOutput
    EmbeddingRequestOutput ClassificationOutput ClassificationRequestOutput ScoringOutput
    ScoringRequestOutput
"""
_PROMPTS = "PromptType TextPrompt TokensPrompt"
_VERSIONS = "__version__ __version_tuple__"

# A name that vLLM has moved is in its older places too.
MODULES = {
    "vllm": f"""
        LLM AsyncLLMEngine EngineArgs AsyncEngineArgs SamplingParams PoolingParams
        {_OUTPUTS} {_PROMPTS} {_VERSIONS}
    """,
    "vllm.config": "ModelConfig PoolerConfig",
    "vllm.config.pooler": "PoolerConfig",
    "vllm.distributed": _CLEAN_UP,
    "vllm.distributed.parallel_state": _CLEAN_UP,
    "vllm.engine.arg_utils": "EngineArgs AsyncEngineArgs",
    "vllm.engine.async_llm_engine": "AsyncLLMEngine AsyncEngineArgs",
    "vllm.entrypoints.chat_utils": "resolve_hf_chat_template",
    "vllm.entrypoints.llm": "LLM",
    "vllm.inputs": _PROMPTS,
    "vllm.inputs.data": _PROMPTS,
    "vllm.logger": "init_logger",
    "vllm.logprobs": "Logprob",
    "vllm.lora.request": "LoRARequest",
    "vllm.model_executor.parallel_utils.parallel_state": "destroy_model_parallel",
    "vllm.outputs": _OUTPUTS,
    "vllm.pooling_params": "PoolingParams",
    "vllm.renderers.hf": "resolve_chat_template",
    "vllm.sampling_params": """
        SamplingParams RequestOutputKind StructuredOutputsParams GuidedDecodingParams
        BeamSearchParams
    """,
    "vllm.sequence": "Logprob",
    "vllm.tokenizers": "get_tokenizer",
    "vllm.transformers_utils.tokenizer": "get_tokenizer",
    "vllm.usage.usage_lib": "UsageContext",
    "vllm.utils": "FlexibleArgumentParser get_open_port random_uuid",
    "vllm.utils.argparse_utils": "FlexibleArgumentParser",
    "vllm.utils.network_utils": "get_open_port",
    "vllm.utils.print_utils": "print_embeddings",
    "vllm.v1.engine.async_llm": "AsyncLLM",
    "vllm.v1.engine.exceptions": "EngineDeadError",
    "vllm.v1.metrics.reader": "Metric Counter Gauge Histogram Vector",
    "vllm.version": _VERSIONS,
}


def contents(module: str) -> dict[str, object]:
    """Gives what a module holds, which is nothing for a package that only leads to others."""
    version = {"__version__": VERSION, "__version_tuple__": tuple(map(int, VERSION.split(".")))}
    available = vars(_helpers) | vars(hotseat) | version
    return {name: available[name] for name in MODULES.get(module, "").split()}

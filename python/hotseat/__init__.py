"""Run large language models across GPUs, through vLLM's Python API.

from hotseat import LLM, SamplingParams

llm = LLM("Qwen/Qwen3-8B", tensor_parallel_size=2)
outputs = llm.generate(["Hello, my name is"], SamplingParams(max_tokens=64))
"""

from ._args import AsyncEngineArgs, EngineArgs
from ._async_llm import AsyncLLM, AsyncLLMEngine
from ._flags import FlexibleArgumentParser
from ._inputs import TextPrompt, TokensPrompt
from ._llm import LLM
from ._lora import LoRARequest
from ._metrics import Counter, Gauge, Histogram, Metric, Vector
from ._outputs import CompletionOutput, Logprob, RequestOutput, ToolCall
from ._pooling import (
    ClassificationOutput,
    ClassificationRequestOutput,
    EmbeddingOutput,
    EmbeddingRequestOutput,
    PoolingOutput,
    PoolingParams,
    PoolingRequestOutput,
    ScoringOutput,
    ScoringRequestOutput,
)
from ._sampling import RequestOutputKind, SamplingParams
from ._structured import GuidedDecodingParams, StructuredOutputsParams
from ._tokenizer import Tokenizer
from .errors import (
    BusyError,
    ClosedError,
    EngineDeadError,
    Holder,
    HotseatError,
    LoadError,
    NeverFitsError,
    OptionError,
    RequestError,
)

__version__ = "0.2.0"

__all__ = [
    "LLM",
    "AsyncEngineArgs",
    "AsyncLLM",
    "AsyncLLMEngine",
    "BusyError",
    "ClassificationOutput",
    "ClassificationRequestOutput",
    "ClosedError",
    "CompletionOutput",
    "Counter",
    "EmbeddingOutput",
    "EmbeddingRequestOutput",
    "EngineArgs",
    "EngineDeadError",
    "FlexibleArgumentParser",
    "Gauge",
    "GuidedDecodingParams",
    "Histogram",
    "Holder",
    "HotseatError",
    "LoRARequest",
    "LoadError",
    "Logprob",
    "Metric",
    "NeverFitsError",
    "OptionError",
    "PoolingOutput",
    "PoolingParams",
    "PoolingRequestOutput",
    "RequestError",
    "RequestOutput",
    "RequestOutputKind",
    "SamplingParams",
    "ScoringOutput",
    "ScoringRequestOutput",
    "StructuredOutputsParams",
    "TextPrompt",
    "Tokenizer",
    "TokensPrompt",
    "ToolCall",
    "Vector",
]

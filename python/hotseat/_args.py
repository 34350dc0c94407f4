"""vLLM's engine arguments. The binary checks them, and refuses or notes what it lacks."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any


@dataclasses.dataclass
class EngineArgs:
    """How to load and run a model. None leaves the choice to hotseat."""

    model: str | os.PathLike[str]
    _: dataclasses.KW_ONLY
    served_model_name: str | list[str] | None = None
    revision: str | None = None
    tokenizer: str | os.PathLike[str] | None = None
    tokenizer_revision: str | None = None
    chat_template: str | os.PathLike[str] | None = None
    chat_template_content_format: str = "auto"
    default_chat_template_kwargs: dict[str, Any] | None = None
    tool_call_parser: str | None = None
    reasoning_parser: str | None = None
    tool_strict_level: str = "auto"
    exclude_tools_when_tool_choice_none: bool = False
    enable_auto_tool_choice: bool = False  # It is always on.
    language_model_only: bool = False  # So is this.
    download_dir: str | os.PathLike[str] | None = None
    hf_token: str | bool | None = dataclasses.field(default=None, repr=False)
    load_format: str = "auto"
    dtype: Any = "auto"
    quantization: str | None = None
    kv_cache_dtype: str = "auto"
    tensor_parallel_size: int | str = 1
    gpu_memory_utilization: float | None = None
    kv_cache_memory_bytes: int | str | None = None
    max_model_len: int | str | None = None
    max_num_seqs: int | None = None
    max_num_batched_tokens: int | None = None
    seed: int | None = 0
    structured_outputs_config: dict[str, Any] | None = None
    enable_prefix_caching: bool | None = None
    enforce_eager: bool | None = False
    use_tqdm_on_load: bool = True
    distributed_executor_backend: str | None = None
    device: str = "auto"
    worker_use_ray: bool = False
    engine_use_ray: bool = False

    # hotseat's own. A duration is seconds, or text such as "10m".
    devices: str | Sequence[str] | None = None
    num_gpus: float | None = None
    wait: float | str | None = None
    pinned: bool = False
    load_stall_timeout: float | str | None = None
    step_timeout: float | str | None = None
    ray_address: str | None = None

    # These tuned vLLM's own implementation, and have no effect.
    trust_remote_code: bool = False
    swap_space: float | None = None
    block_size: int | None = None
    max_parallel_loading_workers: int | None = None
    max_paddings: int | None = None
    max_seq_len_to_capture: int | None = None
    max_context_len_to_capture: int | None = None
    num_scheduler_steps: int = 1
    compilation_config: Any = None
    async_scheduling: bool | None = None
    use_v2_block_manager: bool | None = None
    enable_chunked_prefill: bool | None = None
    enable_sleep_mode: bool = False
    disable_custom_all_reduce: bool = False
    disable_log_stats: bool = False
    guided_decoding_backend: str | None = None

    # These would change the output, and are refused unless they are off.
    pipeline_parallel_size: int = 1
    data_parallel_size: int = 1
    cpu_offload_gb: float = 0
    tokenizer_mode: str = "auto"
    skip_tokenizer_init: bool = False
    generation_config: str = "auto"
    override_generation_config: dict[str, Any] | None = None
    hf_overrides: dict[str, Any] | None = None
    rope_scaling: dict[str, Any] | None = None
    rope_theta: float | None = None
    max_logprobs: int = 20
    enable_lora: bool = False
    speculative_config: dict[str, Any] | None = None
    runner: str = "auto"
    task: str = "auto"
    convert: str = "auto"


@dataclasses.dataclass(kw_only=True)
class AsyncEngineArgs(EngineArgs):
    """`EngineArgs`, and vLLM's switches for logging requests, which have no effect."""

    enable_log_requests: bool = False
    disable_log_requests: bool = False
    max_log_len: int | None = None


def without_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """Keeps what the caller chose, so that only that is noted as having no effect."""
    defaults = {field.name: field.default for field in dataclasses.fields(AsyncEngineArgs)}
    return {
        name: value
        for name, value in options.items()
        if value is not None and value != defaults.get(name)
    }

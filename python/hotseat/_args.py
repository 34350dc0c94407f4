"""vLLM's engine arguments. The binary checks them, and refuses or notes what it lacks."""

from __future__ import annotations

import argparse
import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from . import _flags

_Self = TypeVar("_Self", bound="EngineArgs")
_Parser = TypeVar("_Parser", bound=argparse.ArgumentParser)

# As in vLLM, a command line that names no model gets this one.
_DEFAULT_MODEL = "Qwen/Qwen3-0.6B"

# The binary's table lacks these, since this package reads them itself.
_OWN_OPTIONS = [
    _flags.Option("model", "MODEL", "folder or Hub id"),
    _flags.Option("served_model_name", "WORD..."),
]


def _with_every_option(cls: type[_Self]) -> type[_Self]:
    """Lets a constructor take any keyword in the binary's table, which has hundreds."""
    init, fields = cls.__init__, {field.name for field in dataclasses.fields(cls)}

    @functools.wraps(init)
    def widened(self: _Self, *args: Any, **kwargs: Any) -> None:
        names = [name for name in kwargs if name not in fields and name in _flags.options()]
        others = {name: kwargs.pop(name) for name in names}
        init(self, *args, **kwargs)
        self._others = self._others | others

    cls.__init__ = widened  # type: ignore[assignment, method-assign]
    return cls


@_with_every_option
@dataclasses.dataclass
class EngineArgs:
    """How to load and run a model. None leaves the choice to hotseat.

    It takes every other engine argument of vLLM's too. Each is noted or refused when it is used.
    """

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
    enable_lora: bool = False
    max_loras: int | None = None
    max_lora_rank: int | None = None
    hf_overrides: dict[str, Any] | None = None
    rope_scaling: dict[str, Any] | None = None
    rope_theta: float | None = None
    generation_config: str = "auto"
    override_generation_config: dict[str, Any] | None = None
    runner: str = "auto"
    convert: str = "auto"
    task: str = "auto"  # The older name for those two.
    pooler_config: dict[str, Any] | None = None
    skip_tokenizer_init: bool = False
    logprobs_mode: str = "raw_logprobs"
    scheduling_policy: str = "fcfs"
    tensor_parallel_size: int | str = 1
    data_parallel_size: int = 1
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
    speculative_config: dict[str, Any] | None = None

    # These would change the output, and are refused unless they are off.
    pipeline_parallel_size: int = 1
    cpu_offload_gb: float = 0
    tokenizer_mode: str = "auto"
    max_logprobs: int = 20

    # These are the arguments with no field. As one, they survive `asdict`, `replace` and pickling.
    _others: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["_others"][name]
        except KeyError:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}") from None

    @staticmethod
    def add_cli_args(parser: _Parser) -> _Parser:
        """Adds a flag for every engine argument, so that `LLM(**vars(args))` works."""
        table = [*_OWN_OPTIONS, *_flags.options().values()]
        _flags.add(parser, table, _defaults() | {"model": _DEFAULT_MODEL})
        return parser

    @classmethod
    def from_cli_args(cls: type[_Self], args: argparse.Namespace) -> _Self:
        """Takes the engine's arguments from a parsed command line, and leaves the script's own."""
        fields = {field.name for field in dataclasses.fields(cls)}
        given = {name: value for name, value in vars(args).items() if name in fields}
        given |= {k: v for k, v in without_defaults(vars(args)).items() if k in _flags.options()}
        for name in _flags.scripts_own() - {"model"}:
            given.pop(name, None)
        return cls(**given)


@_with_every_option
@dataclasses.dataclass(kw_only=True)
class AsyncEngineArgs(EngineArgs):
    """`EngineArgs`, and vLLM's switches for logging requests, which have no effect."""

    enable_log_requests: bool = False
    disable_log_requests: bool = False
    max_log_len: int | None = None


def _defaults() -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(AsyncEngineArgs)}


def flattened(options: Mapping[str, Any]) -> dict[str, Any]:
    """Gives arguments that may have come from `EngineArgs`, with those that have no field."""
    flat = dict(options)
    others: dict[str, Any] = flat.pop("_others", {})
    return others | flat


def without_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """Keeps what the caller chose, so that only that is noted as having no effect."""
    defaults = _defaults()
    return {
        name: value
        for name, value in options.items()
        if value is not None and value != defaults.get(name)
    }

"""What programs import from vLLM's submodules, and hotseat's own API has no use for."""

from __future__ import annotations

import enum
import gc
import logging
import os
import socket
import uuid
from collections.abc import Sequence
from typing import Any

from .._inputs import PromptType as PromptType
from .._tokenizer import ModelConfig as ModelConfig
from ..errors import RequestError


def destroy_model_parallel() -> None:
    """Does nothing: a model's ranks end with it."""


def destroy_distributed_environment() -> None:
    """Does nothing: hotseat sets up none in this process."""


def cleanup_dist_env_and_memory(shutdown_ray: bool = False) -> None:
    """Frees the models that only a cycle of references keeps. The others are free already."""
    gc.collect()


def get_tokenizer(
    tokenizer_name: str | os.PathLike[str],
    *,
    tokenizer_mode: str = "auto",
    trust_remote_code: bool = False,
    download_dir: str | None = None,
    **kwargs: Any,
) -> Any:
    """Gives transformers' tokenizer, as vLLM does. Code from the model's folder never runs."""
    if tokenizer_mode not in ("auto", "hf", "slow"):
        raise ValueError(f"tokenizer_mode {tokenizer_mode!r} is not supported: leave it out")
    from transformers import AutoTokenizer  # Only the programs that call this need it.

    defaults: dict[str, Any] = {"cache_dir": download_dir, "truncation_side": "left"}
    if tokenizer_mode == "slow":
        defaults["use_fast"] = False
    return AutoTokenizer.from_pretrained(
        tokenizer_name, trust_remote_code=False, **defaults | kwargs
    )


def resolve_chat_template(
    tokenizer: Any, chat_template: str | None, tools: Any, **_: object
) -> str | None:
    """Gives the template that a chat would use with transformers' tokenizer, if there is one."""
    try:
        return str(tokenizer.get_chat_template(chat_template, tools=tools))
    except ValueError:
        return None


resolve_hf_chat_template = resolve_chat_template


# Libraries import this whether or not they use it.
class BeamSearchParams:
    def __init__(self, *args: object, **kwargs: object) -> None:
        message = "BeamSearchParams is not supported: use SamplingParams with n and logprobs"
        raise RequestError(message, "use_beam_search")


class UsageContext(str, enum.Enum):
    """Says who opens an engine. hotseat reports no usage, so it has no effect."""

    UNKNOWN_CONTEXT = "UNKNOWN_CONTEXT"
    LLM_CLASS = "LLM_CLASS"
    API_SERVER = "API_SERVER"
    OPENAI_API_SERVER = "OPENAI_API_SERVER"
    OPENAI_BATCH_RUNNER = "OPENAI_BATCH_RUNNER"
    ENGINE_CONTEXT = "ENGINE_CONTEXT"


def init_logger(name: str) -> logging.Logger:
    return logging.getLogger(name)


def random_uuid() -> str:
    return uuid.uuid4().hex


def get_open_port() -> int:
    """Gives a TCP port that was free a moment ago."""
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


class PoolerConfig(dict[str, Any]):
    """Holds its keyword arguments, since `pooler_config` takes a dict."""


def print_embeddings(embeds: Sequence[float], prefix: str = "Embeddings") -> None:
    """Prints a vector's first four numbers and its size."""
    shown = [*map(repr, embeds[:4]), *(["..."] if len(embeds) > 4 else [])]
    print(f"{prefix}: [{', '.join(shown)}] (size={len(embeds)})")

"""vLLM's sampling parameters. The model checks them when they are used."""

from __future__ import annotations

import copy
import dataclasses
import enum
import numbers
from typing import Any

from ._child import Message
from ._structured import StructuredOutputsParams, to_field
from .errors import RequestError


class RequestOutputKind(enum.Enum):
    """What each output of an asynchronous `generate` holds."""

    CUMULATIVE = 0  # Everything so far.
    DELTA = 1  # Only what is new.
    FINAL_ONLY = 2  # There is one output, at the end.


@dataclasses.dataclass
class SamplingParams:
    """How to generate, with vLLM's names, defaults and meanings."""

    n: int = 1
    _: dataclasses.KW_ONLY
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: dict[int, float] | None = None
    allowed_token_ids: list[int] | None = None
    bad_words: list[str] | None = None
    structured_outputs: StructuredOutputsParams | None = None
    guided_decoding: StructuredOutputsParams | None = None  # Its older name.
    seed: int | None = None
    max_tokens: int | None = 16
    min_tokens: int = 0
    stop: str | list[str] | None = None
    stop_token_ids: list[int] | None = None
    ignore_eos: bool = False
    include_stop_str_in_output: bool = False
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    detokenize: bool = True
    skip_special_tokens: bool = True
    truncate_prompt_tokens: int | None = None
    thinking_token_budget: int | None = None  # Only for a chat.
    output_kind: RequestOutputKind = RequestOutputKind.CUMULATIVE

    # These have no effect. The last two only ever applied to beam search.
    spaces_between_special_tokens: bool = True
    flat_logprobs: bool = False
    extra_args: dict[str, Any] | None = None
    length_penalty: float = 1.0
    early_stopping: bool | str = False

    # These would change the output, and are refused unless they are off.
    best_of: int | None = None
    use_beam_search: bool = False
    logits_processors: list[Any] | None = None
    logprob_token_ids: list[int] | None = None
    repetition_detection: Any = None

    def __post_init__(self) -> None:
        # Scripts append to these, as they can in vLLM.
        self.stop = [self.stop] if isinstance(self.stop, str) else list(self.stop or [])
        self.stop_token_ids = [] if self.stop_token_ids is None else list(self.stop_token_ids)

    @classmethod
    def from_optional(cls, **fields: Any) -> SamplingParams:
        """Like the constructor, but None means the default, except for `max_tokens`."""
        return cls(**{k: v for k, v in fields.items() if v is not None or k == "max_tokens"})

    def clone(self) -> SamplingParams:
        return copy.deepcopy(self)


# The fields that the HTTP API takes as they are.
_PLAIN = """
    n temperature top_p top_k min_p presence_penalty frequency_penalty repetition_penalty seed
    max_tokens min_tokens stop stop_token_ids ignore_eos include_stop_str_in_output
    skip_special_tokens truncate_prompt_tokens allowed_token_ids bad_words
    best_of thinking_token_budget
""".split()

# It needs only to hear that one of these is on, and their values may not be JSON.
_REFUSED = """
    use_beam_search logits_processors logprob_token_ids repetition_detection
""".split()


def to_request(params: SamplingParams, *, final_only: bool) -> Message:
    """Gives the fields of a streamed completion or chat that behaves as vLLM's library does."""
    _check(params)
    request = {name: getattr(params, name) for name in _PLAIN}
    request.update({name: True for name in _REFUSED if getattr(params, name)})
    for name in ("structured_outputs", "guided_decoding"):
        if structured := getattr(params, name):
            if "structured_outputs" in request:
                raise RequestError("give structured_outputs or guided_decoding, not both", name)
            request["structured_outputs"] = to_field(structured, name)
    if params.logit_bias:
        request["logit_bias"] = {str(token): bias for token, bias in params.logit_bias.items()}
    return request | {
        "output_logprobs": _count(params.logprobs),
        "prompt_logprobs": _count(params.prompt_logprobs),
        "clip_max_tokens": True,
        "return_token_ids": True,
        "stream": True,
        "stream_options": {"final_only": final_only},
    }


def _check(params: SamplingParams) -> None:
    """Refuses what the model would never see, or would read differently from this package."""
    if not isinstance(params.n, numbers.Integral):
        raise RequestError(f"n must be an integer, not {params.n!r}", "n")
    if abs(params.n) >= 1 << 31:  # The broker counts choices before the model checks n.
        raise RequestError(f"n is out of range: {params.n}", "n")
    if not isinstance(params.output_kind, RequestOutputKind):
        message = f"output_kind must be hotseat's RequestOutputKind, not {params.output_kind!r}"
        raise RequestError(message, "output_kind")


def _count(logprobs: int | None) -> int | None:
    return int(logprobs) if isinstance(logprobs, bool) else logprobs

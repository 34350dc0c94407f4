"""vLLM's parameters and outputs for embeddings, classes and scores, and the calls that get them."""

from __future__ import annotations

import array
import binascii
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

from . import _inputs, _lora
from ._child import Message
from ._inputs import Prompt
from ._lora import LoRARequests
from .errors import RequestError

_Output = TypeVar("_Output")

_ROUTES = {"embed": "/v1/embeddings", "classify": "/classify", "score": "/score"}


@dataclasses.dataclass(kw_only=True)
class PoolingParams:
    """How a text becomes a vector. None follows the model's own files."""

    use_activation: bool | None = None  # False skips the normalizing, sigmoid or softmax.
    dimensions: int | None = None  # For a model with Matryoshka embeddings.
    truncate_prompt_tokens: int | None = None  # -1 keeps as many as fit.
    task: str | None = None  # For `encode`: "embed" or "classify".

    def clone(self) -> PoolingParams:
        return dataclasses.replace(self)


@dataclasses.dataclass
class PoolingOutput:
    """A vector of any task. Where vLLM has a tensor, this has an array of float32."""

    data: array.array[float]


@dataclasses.dataclass(repr=False)
class EmbeddingOutput:
    embedding: list[float]

    @property
    def hidden_size(self) -> int:
        return len(self.embedding)

    def __repr__(self) -> str:
        return f"EmbeddingOutput(hidden_size={self.hidden_size})"


@dataclasses.dataclass
class ClassificationOutput:
    probs: list[float]

    @property
    def num_classes(self) -> int:
        return len(self.probs)


@dataclasses.dataclass
class ScoringOutput:
    score: float


@dataclasses.dataclass
class PoolingRequestOutput(Generic[_Output]):
    """The result for one text, or for one pair."""

    request_id: str
    outputs: _Output
    prompt_token_ids: list[int]
    num_cached_tokens: int = 0
    finished: bool = True

    def _fields_with(self, outputs: object) -> dict[str, Any]:
        return vars(self) | {"outputs": outputs}


class EmbeddingRequestOutput(PoolingRequestOutput[EmbeddingOutput]):
    @classmethod
    def from_base(cls, base: PoolingRequestOutput[PoolingOutput]) -> EmbeddingRequestOutput:
        return cls(**base._fields_with(EmbeddingOutput(base.outputs.data.tolist())))


class ClassificationRequestOutput(PoolingRequestOutput[ClassificationOutput]):
    @classmethod
    def from_base(cls, base: PoolingRequestOutput[PoolingOutput]) -> ClassificationRequestOutput:
        return cls(**base._fields_with(ClassificationOutput(base.outputs.data.tolist())))


class ScoringRequestOutput(PoolingRequestOutput[ScoringOutput]):
    @classmethod
    def from_base(cls, base: PoolingRequestOutput[PoolingOutput]) -> ScoringRequestOutput:
        return cls(**base._fields_with(ScoringOutput(base.outputs.data[0])))


def output(request_id: str, result: Message) -> PoolingRequestOutput[PoolingOutput]:
    """Reads one result of any pooling route."""
    if "embedding" in result:
        data = array.array("f", binascii.a2b_base64(result["embedding"]))
    else:
        data = array.array("f", result.get("probs") or [result["score"]])
    ids, cached = result["prompt_token_ids"], result.get("num_cached_tokens", 0)
    return PoolingRequestOutput(request_id, PoolingOutput(data), ids, cached)


def calls(
    task: str | None,
    supported: Sequence[str],
    prompts: Sequence[Prompt],
    params: PoolingParams | Sequence[PoolingParams] | None,
    common: Message,
    lora_request: LoRARequests,
) -> Iterator[Message]:
    """Makes one call of the neighbours that share their parameters. The broker may split it."""
    each = list(params) if isinstance(params, Sequence) else [params] * len(prompts)
    if len(each) != len(prompts):
        message = f"pooling_params has {len(each)} entries for {len(prompts)} prompts"
        raise RequestError(message, "pooling_params")
    loras = _lora.fields(_lora.for_each(lora_request, len(prompts)))
    runs = itertools.groupby(
        range(len(prompts)), lambda i: (each[i], prompts[i].cache_salt, loras[i])
    )
    for (p, salt, lora), run in runs:
        indexes = list(run)
        salted = common | ({"cache_salt": salt} if salt else {})
        call = _call(_task(task, getattr(p, "task", None), supported), p, salted)
        lists = {"input": [prompts[i].content for i in indexes]}
        yield call | {"lists": lists, "start": indexes[0], "total": len(prompts), "lora": lora}


def score_calls(
    data_1: Any,
    data_2: Any,
    params: PoolingParams | None,
    common: Message,
    lora_request: LoRARequests,
) -> list[Message]:
    """Makes the calls that score each document against one query, or against its own."""
    queries, documents = _texts(data_1), _texts(data_2)
    call = _call("score", params, common)
    call["total"] = len(documents)
    lists = {"queries": queries, "documents": documents}
    if len(queries) == 1:
        call["body"]["queries"] = lists.pop("queries")
    elif len(queries) != len(documents):
        counts = f"there are {len(queries)} queries for {len(documents)} documents"
        raise RequestError(f"{counts}: give one query, or one for each document", "queries")
    made, start = [], 0
    for lora, run in itertools.groupby(_lora.fields(_lora.for_each(lora_request, len(documents)))):
        end = start + len(list(run))
        part = {name: texts[start:end] for name, texts in lists.items()}
        made.append(call | {"lists": part, "start": start, "lora": lora})
        start = end
    return made


def fields(tokenization_kwargs: Mapping[str, Any] | None, **given: object) -> Message:
    """Gives a request's fields for the keyword arguments that all the methods share."""
    return _inputs.tokenization(tokenization_kwargs) | _without_none(given)


def _task(of_call: str | None, of_params: str | None, supported: Sequence[str]) -> str:
    """Gives the task that is asked for. If the model lacks it, its refusal says so."""
    task = of_call or of_params or ("classify" if "classify" in supported else "embed")
    if task not in ("embed", "classify"):
        message = f'the pooling task must be "embed" or "classify", not {task!r}'
        raise RequestError(message, "pooling_task")
    if of_params not in (None, task):
        message = f"pooling_params has the task {of_params!r}, but the call's is {task!r}"
        raise RequestError(message, "pooling_params")
    return task


def _call(task: str, params: PoolingParams | None, common: Message) -> Message:
    if not isinstance(params, PoolingParams | None):
        raise TypeError("pooling_params must be hotseat's PoolingParams")
    body = _without_none(vars(params or PoolingParams())) | common
    body |= {"encoding_format": "base64", "return_token_ids": True}
    return {"op": "pool", "path": _ROUTES[task], "body": body, "start": 0}


def _texts(data: Any) -> list[str]:
    texts = [prompt.text for prompt in _inputs.parse_all(data)]
    if None in texts:
        raise RequestError("score takes texts, and not token ids", "documents")
    return [text or "" for text in texts]


def _without_none(values: Mapping[str, object]) -> Message:
    return {name: value for name, value in values.items() if value is not None}

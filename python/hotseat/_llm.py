"""vLLM's `LLM` class: blocking calls that each run a batch of prompts."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from . import _inputs, _lora, _metrics, _pooling
from ._args import EngineArgs
from ._child import Message
from ._display import PromptBar
from ._inputs import Conversation, Prompt, PromptType, TextPrompt
from ._lora import LoRARequest, LoRARequests
from ._metrics import Metric
from ._model import Model
from ._outputs import Assembly, RequestOutput
from ._pooling import (
    ClassificationRequestOutput,
    EmbeddingRequestOutput,
    PoolingOutput,
    PoolingParams,
    PoolingRequestOutput,
    ScoringRequestOutput,
)
from ._sampling import SamplingParams, to_request
from ._tokenizer import EngineView, ModelConfig, Tokenizer
from .errors import RequestError

_Self = TypeVar("_Self", bound="LLM")


class LLM:
    """A model, loaded from a folder or by its Hugging Face id. Threads may share it.

    The keyword arguments are the fields of `EngineArgs`. Its devices are free once `close`
    returns, a `with` ends, or its last reference is dropped. If another model of this program
    needs them sooner, it gives them up while it is idle, and loads again on its next call.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        tokenizer: str | os.PathLike[str] | None = None,
        *,
        tensor_parallel_size: int | str = 1,
        dtype: Any = "auto",
        revision: str | None = None,
        seed: int | None = 0,
        gpu_memory_utilization: float | None = None,
        max_model_len: int | str | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs.update(
            tokenizer=tokenizer,
            tensor_parallel_size=tensor_parallel_size,
            dtype=dtype,
            revision=revision,
            seed=seed,
            gpu_memory_utilization=gpu_memory_utilization,
            max_model_len=max_model_len,
        )
        self._model = Model(self, model, kwargs)
        self._default_tool_choice = "auto" if kwargs.get("tool_call_parser") else "none"
        self._request_ids = itertools.count()
        self.llm_engine = EngineView(self._model)

    @classmethod
    def from_engine_args(cls: type[_Self], engine_args: EngineArgs) -> _Self:
        """Loads the model that these arguments describe."""
        return cls(**vars(engine_args))

    @property
    def model_config(self) -> ModelConfig:
        return self.llm_engine.model_config

    def generate(
        self,
        prompts: PromptType | Sequence[PromptType] | None = None,
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        prompt_token_ids: Sequence[int] | Sequence[Sequence[int]] | None = None,
        use_tqdm: bool | Callable[..., Any] = True,
        *,
        lora_request: LoRARequests = None,
        priority: Sequence[int] | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """Continues each prompt as it is, all as one batch. The outputs are in the same order.

        Ctrl-C cancels the call and leaves the model usable. With `scheduling_policy="priority"`,
        the prompts with the lowest `priority` go first. `lora_request` is one adapter for all
        the prompts, or a list with one or None for each.
        """
        parsed = _inputs.parse_all(prompts if prompt_token_ids is None else prompt_token_ids)
        texts = [prompt.text for prompt in parsed]
        if prompts is not None and prompt_token_ids is not None:
            texts = [prompt.text for prompt in _inputs.parse_all(prompts)]
            _same_length("prompt_token_ids", parsed, len(texts))
        params = self._params_for_each(sampling_params, len(parsed))
        priority = [0] * len(parsed) if priority is None else priority
        _same_length("priority", priority, len(parsed))
        loras = _lora.for_each(lora_request, len(parsed))
        common = _inputs.tokenization(tokenization_kwargs)
        streams = _completions(parsed, params, priority, _lora.fields(loras), common)
        return self._run(list(streams), texts, params, loras, use_tqdm)

    def chat(
        self,
        messages: Conversation | Sequence[Conversation],
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        use_tqdm: bool | Callable[..., Any] = True,
        lora_request: LoRARequests = None,
        chat_template: str | None = None,
        chat_template_content_format: str = "auto",
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
        *,
        tool_choice: str | Mapping[str, Any] | None = None,
        parallel_tool_calls: bool = True,
    ) -> list[RequestOutput]:
        """Gives the assistant's next turn in one conversation, or in each of several.

        With a `tool_choice` such as "auto", calls of `tools` come back in `tool_calls`. That is the
        default if the model has a `tool_call_parser`. Otherwise, as in vLLM, they stay in the text.
        """
        conversations, _ = _inputs.conversations(messages)
        params = self._params_for_each(sampling_params, len(conversations))
        common = _inputs.tokenization(tokenization_kwargs) | _inputs.chat_fields(
            chat_template_kwargs,
            chat_template=chat_template,
            add_generation_prompt=add_generation_prompt,
            continue_final_message=continue_final_message,
            tools=tools,
        )
        common["tool_choice"] = tool_choice or self._default_tool_choice
        common["parallel_tool_calls"] = parallel_tool_calls
        if chat_template_content_format != "auto":  # Otherwise the model's own option holds.
            common["chat_template_content_format"] = chat_template_content_format
        loras = _lora.for_each(lora_request, len(conversations))
        streams = []
        each = zip(conversations, params, _lora.fields(loras), strict=True)
        for i, (conversation, p, lora) in enumerate(each):
            body = to_request(p, final_only=True) | common | {"messages": conversation}
            path = "/v1/chat/completions"
            streams.append({"path": path, "body": body, "choices": p.n, "start": i, "lora": lora})
        return self._run(streams, [None] * len(streams), params, loras, use_tqdm)

    def embed(
        self, prompts: PromptType | Sequence[PromptType], **kwargs: Any
    ) -> list[EmbeddingRequestOutput]:
        """Gives each prompt's embedding, in order. It takes the keyword arguments of `encode`."""
        outputs = self.encode(prompts, pooling_task="embed", **kwargs)
        return list(map(EmbeddingRequestOutput.from_base, outputs))

    def classify(
        self, prompts: PromptType | Sequence[PromptType], **kwargs: Any
    ) -> list[ClassificationRequestOutput]:
        """Gives each prompt's probability of each label. It takes the keywords of `encode`."""
        outputs = self.encode(prompts, pooling_task="classify", **kwargs)
        return list(map(ClassificationRequestOutput.from_base, outputs))

    def encode(
        self,
        prompts: PromptType | Sequence[PromptType],
        pooling_params: PoolingParams | Sequence[PoolingParams] | None = None,
        *,
        use_tqdm: bool | Callable[..., Any] = True,
        lora_request: LoRARequests = None,
        pooling_task: str | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
        truncate_prompt_tokens: int | None = None,
        cache_salt: str | None = None,
    ) -> list[PoolingRequestOutput[PoolingOutput]]:
        """Pools each prompt into one vector, all as one batch. The task is the model's by default.

        A prompt that is too long fails the call, unless `truncate_prompt_tokens` cuts it.
        """
        common = _pooling.fields(
            tokenization_kwargs,
            truncate_prompt_tokens=truncate_prompt_tokens,
            cache_salt=cache_salt,
        )
        parsed = _inputs.parse_all(prompts)
        tasks = self.supported_tasks
        calls = _pooling.calls(pooling_task, tasks, parsed, pooling_params, common, lora_request)
        return self._pool(list(calls), len(parsed), use_tqdm)

    def score(
        self,
        data_1: str | TextPrompt | Sequence[str | TextPrompt],
        data_2: str | TextPrompt | Sequence[str | TextPrompt],
        /,
        *,
        use_tqdm: bool | Callable[..., Any] = True,
        pooling_params: PoolingParams | None = None,
        lora_request: LoRARequests = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
        truncate_prompt_tokens: int | None = None,
        chat_template: str | None = None,
        cache_salt: str | None = None,
    ) -> list[ScoringRequestOutput]:
        """Scores each document of `data_2` against one query, or against its own in a list.

        A cross-encoder reads each pair together. An embedding model gives the cosine similarity.
        """
        common = _pooling.fields(
            tokenization_kwargs,
            truncate_prompt_tokens=truncate_prompt_tokens,
            chat_template=chat_template,
            cache_salt=cache_salt,
        )
        calls = _pooling.score_calls(data_1, data_2, pooling_params, common, lora_request)
        outputs = self._pool(calls, calls[0]["total"] if calls else 0, use_tqdm)
        return list(map(ScoringRequestOutput.from_base, outputs))

    @property
    def supported_tasks(self) -> tuple[str, ...]:
        """Some of "generate", "embed", "classify" and "score"."""
        return tuple(self._model.info["supported_tasks"])

    def get_tokenizer(self) -> Tokenizer:
        return self.llm_engine.tokenizer

    def get_default_sampling_params(self) -> SamplingParams:
        """Gives the defaults from the model's generation_config.json."""
        return SamplingParams(**self._model.info["default_sampling_params"])

    def get_metrics(self) -> list[Metric]:
        """Gives each replica's metrics since the model was opened. It doesn't wake the model."""
        return _metrics.parse_all(self._model.call("metrics")["series"])

    def reset_prefix_cache(
        self, reset_running_requests: bool = False, reset_connector: bool = False
    ) -> bool:
        """Keeps later calls from reusing what earlier ones computed, and gives True.

        Calls under way go on undisturbed, so the arguments have no effect.
        """
        self._model.call("reset")
        return True

    def resize(
        self, tensor_parallel_size: int | None = None, num_replicas: int | None = None
    ) -> None:
        """Changes the model's size without failing a call. On an error, the old size serves on."""
        self._model.resize(tensor_parallel_size, num_replicas)

    def reload(self) -> None:
        """Takes the model's files as they are now. If they are broken, the old model serves on.

        No call fails meanwhile. A model that is asleep stays so, and wakes with the new files.
        """
        with self._model.reloading() as result:
            result.update(self._model.call("reload"))

    def sleep(self, level: int = 1, mode: str = "abort") -> None:
        """Frees the devices once the calls under way are done, whatever the level and mode."""
        self._model.call("unload")

    def wake_up(self, tags: Sequence[str] | None = None) -> None:
        """Loads the model again now. Its next call would do so too."""
        self._model.call("load")

    def close(self) -> None:
        """Returns once all the model's memory is free. Calls under way raise `ClosedError`."""
        self._model.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("an LLM can't be copied or pickled: open the model where it is needed")

    def _params_for_each(
        self, given: SamplingParams | Sequence[SamplingParams] | None, count: int
    ) -> Sequence[SamplingParams]:
        if given is None:
            given = self.get_default_sampling_params()
        if isinstance(given, SamplingParams):
            return [given] * count
        if not isinstance(given, Sequence) or not all(isinstance(p, SamplingParams) for p in given):
            raise TypeError("sampling_params must be hotseat's SamplingParams, or a list of them")
        _same_length("sampling_params", given, count)
        return given

    def _run(
        self,
        streams: Sequence[Message],
        texts: Sequence[str | None],
        params: Sequence[SamplingParams],
        loras: Sequence[LoRARequest | None],
        use_tqdm: bool | Callable[..., Any],
    ) -> list[RequestOutput]:
        assemblies = [
            Assembly(str(next(self._request_ids)), text, p, lora)
            for text, p, lora in zip(texts, params, loras, strict=True)
        ]
        outputs: dict[int, RequestOutput] = {}

        def take(call: int, reply: Message) -> None:
            chunk, start = reply["data"], streams[call]["start"] + reply.get("offset", 0)
            for choice in chunk["choices"]:
                i = start + choice["index"] // params[start].n
                assemblies[i].add(chunk, choice)
                if assemblies[i].finished:
                    output = outputs[i] = assemblies[i].whole()
                    written = sum(len(c.token_ids) for c in output.outputs)
                    bar.advance(len(output.prompt_token_ids), written)

        calls = ({"op": "stream", "total": len(texts), **stream} for stream in streams)
        with contextlib.closing(PromptBar(use_tqdm, len(texts))) as bar:
            self._model.run(calls, take)
        return [outputs[i] for i in range(len(texts))]

    def _pool(
        self, calls: Sequence[Message], count: int, use_tqdm: bool | Callable[..., Any]
    ) -> list[PoolingRequestOutput[PoolingOutput]]:
        request_ids = [str(next(self._request_ids)) for _ in range(count)]
        outputs: dict[int, PoolingRequestOutput[PoolingOutput]] = {}

        def take(call: int, reply: Message) -> None:
            start = calls[call]["start"] + reply.get("offset", 0)
            for i, result in enumerate(reply["data"]["data"], start):
                outputs[i] = _pooling.output(request_ids[i], result)
                bar.advance(len(outputs[i].prompt_token_ids), 0)

        with contextlib.closing(PromptBar(use_tqdm, count)) as bar:
            self._model.run(calls, take)
        return [outputs[i] for i in range(count)]


def _completions(
    prompts: Sequence[Prompt],
    params: Sequence[SamplingParams],
    priorities: Sequence[int],
    loras: Sequence[Message | None],
    common: Message,
) -> Iterator[Message]:
    """Makes streams of the neighbours that share their parameters. The broker may split each."""
    runs = itertools.groupby(
        range(len(prompts)), lambda i: (params[i], prompts[i].cache_salt, priorities[i], loras[i])
    )
    for (p, salt, priority, lora), run in runs:
        body = to_request(p, final_only=True) | common | {"cache_salt": salt, "priority": priority}
        for indexes in _inputs.in_pieces(list(run), prompts):
            yield {
                "path": "/v1/completions",
                "body": body,
                "prompts": [prompts[i].content for i in indexes],
                "choices": len(indexes) * p.n,
                "start": indexes[0],
                "lora": lora,
            }


def _same_length(name: str, values: Sequence[object], prompts: int) -> None:
    if len(values) != prompts:
        raise RequestError(f"{name} has {len(values)} entries for {prompts} prompts", name)

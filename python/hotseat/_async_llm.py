"""vLLM's `AsyncLLMEngine`: a stream of outputs for each request, under asyncio."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from . import _child, _inputs, _lora, _pooling
from ._args import EngineArgs
from ._child import Message
from ._inputs import Conversation, PromptType
from ._lora import LoRARequest
from ._model import Model
from ._outputs import Assembly, RequestOutput
from ._pooling import PoolingOutput, PoolingParams, PoolingRequestOutput
from ._sampling import RequestOutputKind, SamplingParams, to_request
from ._tokenizer import EngineView, ModelConfig, Tokenizer
from .errors import ClosedError, EngineDeadError, RequestError

if TYPE_CHECKING:
    from ._switchboard import Call, Switchboard

_Self = TypeVar("_Self", bound="AsyncLLMEngine")


class AsyncLLMEngine:
    """A model for any number of tasks, on any event loops. It is freed as an `LLM` is."""

    def __init__(self, engine_args: EngineArgs) -> None:
        options = dict(vars(engine_args))
        self._model = Model(self, options.pop("model"), options)
        self._requests: dict[str, Call] = {}
        self._thread = threading.local()
        self.engine = EngineView(self._model)
        self.tokenizer = self.engine.tokenizer

    @property
    def model_config(self) -> ModelConfig:
        return self.engine.model_config

    @classmethod
    def from_engine_args(
        cls: type[_Self],
        engine_args: EngineArgs,
        start_engine_loop: bool = True,
        usage_context: object = None,
        stat_loggers: object = None,
    ) -> _Self:
        """Loads the model, and blocks until it is ready. The other arguments have no effect."""
        return cls(engine_args)

    async def generate(
        self,
        prompt: PromptType | None = None,
        sampling_params: SamplingParams | None = None,
        request_id: str | None = None,
        prompt_token_ids: Sequence[int] | None = None,
        *,
        inputs: PromptType | None = None,
        prompt_text: str | None = None,
        lora_request: LoRARequest | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
        trace_headers: Mapping[str, str] | None = None,
        priority: int = 0,
        data_parallel_rank: int | None = None,
    ) -> AsyncGenerator[RequestOutput, None]:
        """Yields outputs as tokens come, in the form that `sampling_params.output_kind` asks for.

        Cancelling the task or closing the generator cancels the request. `prompt_token_ids` and
        `inputs` are older spellings of `prompt`. `priority` counts with
        `scheduling_policy="priority"`. `trace_headers` and `data_parallel_rank` have no effect.
        """
        if not isinstance(sampling_params, SamplingParams) or request_id is None:
            raise TypeError("generate needs a prompt, hotseat's SamplingParams and a request_id")
        if prompt_token_ids is not None:
            prompt = {"prompt": prompt, "prompt_token_ids": prompt_token_ids}
        parsed = _inputs.parse(inputs if prompt is None else prompt)
        kind = sampling_params.output_kind
        body = to_request(sampling_params, final_only=kind is RequestOutputKind.FINAL_ONLY)
        body |= _inputs.tokenization(tokenization_kwargs)
        body |= {"prompt": [parsed.content], "cache_salt": parsed.cache_salt, "priority": priority}
        assembly = Assembly(request_id, prompt_text or parsed.text, sampling_params, lora_request)

        stream = self._stream("/v1/completions", body, request_id, assembly, kind, lora_request)
        async with contextlib.aclosing(stream):
            async for output in stream:
                yield output

    async def chat(
        self,
        messages: Conversation,
        sampling_params: SamplingParams,
        request_id: str,
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] = "auto",
        parallel_tool_calls: bool = True,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        lora_request: LoRARequest | None = None,
    ) -> AsyncGenerator[RequestOutput, None]:
        """As `generate`, for the assistant's next turn in one conversation."""
        if not isinstance(sampling_params, SamplingParams):
            raise TypeError("chat needs messages, hotseat's SamplingParams and a request_id")
        kind = sampling_params.output_kind
        body = to_request(sampling_params, final_only=kind is RequestOutputKind.FINAL_ONLY)
        body |= _inputs.chat_fields(chat_template_kwargs, tools=tools)
        body |= {"messages": messages, "tool_choice": tool_choice}
        body |= {"parallel_tool_calls": parallel_tool_calls}
        assembly = Assembly(request_id, None, sampling_params, lora_request)

        stream = self._stream(
            "/v1/chat/completions", body, request_id, assembly, kind, lora_request
        )
        async with contextlib.aclosing(stream):
            async for output in stream:
                yield output

    async def encode(
        self,
        prompt: PromptType,
        pooling_params: PoolingParams,
        request_id: str,
        lora_request: LoRARequest | None = None,
        trace_headers: Mapping[str, str] | None = None,
        priority: int = 0,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> AsyncGenerator[PoolingRequestOutput[PoolingOutput], None]:
        """Yields a prompt's vector, as `LLM.encode` gives it, or nothing if it is aborted."""
        common = _pooling.fields(tokenization_kwargs, priority=priority)
        supported = await self.get_supported_tasks()
        [message] = _pooling.calls(
            None, supported, [_inputs.parse(prompt)], pooling_params, common, lora_request
        )
        await self._check_unused(request_id)
        with self._request(request_id, message) as call:
            result = await _result(call)
        for one in result.get("data", []):
            yield _pooling.output(request_id, one)

    async def add_lora(self, lora_request: LoRARequest) -> bool:
        """Checks an adapter and loads it now, and gives True. Its first request would do so too."""
        call = self._start({"op": "preload", "lora": _lora.field(lora_request)})
        with contextlib.closing(call):
            await _result(call)
        return True

    async def get_supported_tasks(self) -> tuple[str, ...]:
        return tuple((await self._call("info"))["supported_tasks"])

    async def abort(self, request_id: str | Iterable[str]) -> None:
        """Cancels requests. Each yields a last output, whose `finish_reason` is "abort"."""
        several = isinstance(request_id, Iterable) and not isinstance(request_id, str)
        ids: Any = request_id if several else [request_id]  # Older scripts use numbers.
        for one in ids:
            if call := self._requests.pop(one, None):
                call.abort()

    async def get_tokenizer(self, lora_request: LoRARequest | None = None) -> Tokenizer:
        return self.tokenizer

    async def get_model_config(self) -> ModelConfig:
        return self.model_config

    async def check_health(self) -> None:
        """Raises if the engine can take no more requests. A replica that dies is replaced."""
        if self._model.closed:
            raise ClosedError("the model is closed")
        self._model.child.check_owned()
        if not self._model.child.alive:
            raise EngineDeadError("the hotseat process has ended: open the model again")

    @property
    def errored(self) -> bool:
        return self._model.closed or not self._model.child.alive

    @property
    def is_running(self) -> bool:
        return not self.errored

    async def reset_prefix_cache(
        self, reset_running_requests: bool = False, reset_connector: bool = False
    ) -> bool:
        """As `LLM.reset_prefix_cache`."""
        await self._call("reset")
        return True

    async def resize(
        self, tensor_parallel_size: int | None = None, num_replicas: int | None = None
    ) -> None:
        """As `LLM.resize`."""
        await self._call("resize", {"ranks": tensor_parallel_size, "replicas": num_replicas})

    async def reload(self) -> None:
        """As `LLM.reload`."""
        with self._model.reloading() as result:
            result.update(await self._call("reload"))

    async def sleep(self, level: int = 1, mode: str = "abort") -> None:
        """As `LLM.sleep`."""
        await self._call("unload")

    async def wake_up(self, tags: Sequence[str] | None = None) -> None:
        """As `LLM.wake_up`."""
        await self._call("load")

    def shutdown(self, timeout: float | None = None) -> None:
        """Returns once all the model's memory is free. Requests under way raise `ClosedError`."""
        self._model.close()

    async def _stream(
        self,
        path: str,
        body: Message,
        request_id: str,
        assembly: Assembly,
        kind: RequestOutputKind,
        lora: LoRARequest | None,
    ) -> AsyncGenerator[RequestOutput, None]:
        message = {"op": "stream", "path": path, "body": body, "choices": body["n"]}
        message["lora"] = _lora.field(lora)
        await self._check_unused(request_id)
        with self._request(request_id, message) as call:
            while not await _gather(call, assembly):
                if kind is not RequestOutputKind.FINAL_ONLY and assembly.begun:
                    yield _output(assembly, kind)
        # By now nothing is held, for callers who stop reading at the output that is finished.
        yield _output(assembly, kind)

    @contextlib.contextmanager
    def _request(self, request_id: str, message: Message) -> Iterator[Call]:
        """Starts a call that `abort` can find, and ends it with the block."""
        call = self._requests[request_id] = self._start(message)
        try:
            yield call
        finally:
            call.close()
            if self._requests.get(request_id) is call:
                self._requests.pop(request_id, None)

    async def _check_unused(self, request_id: str) -> None:
        import asyncio

        # It takes the event loop two turns to close a generator that `break` has dropped.
        for _ in range(3):
            if request_id not in self._requests:
                return
            await asyncio.sleep(0)
        raise RequestError(f"request_id {request_id!r} is already running", "request_id")

    async def _call(self, op: str, body: Message | None = None) -> Message:
        """As `Model.call`."""
        with contextlib.closing(self._start({"op": op, "body": body})) as call:
            return await _result(call)

    def _start(self, message: Message) -> Call:
        from ._switchboard import Switchboard  # It imports asyncio, which is slow.

        board: Switchboard | None = getattr(self._thread, "board", None)
        if board is None or not board.current:
            board = self._thread.board = Switchboard(self._model)
        return board.start(message)


AsyncLLM = AsyncLLMEngine


async def _result(call: Call) -> Message:
    """Waits for the end of a call that has at most one result."""
    replies: Message = {}
    while "done" not in replies and "aborted" not in replies:
        for reply in await call.take():
            replies |= reply
    if "error" in replies:
        raise _child.exception(replies["error"])
    return dict(replies.get("data", {}))


async def _gather(call: Call, assembly: Assembly) -> bool:
    """Waits for news of a request, and says whether it is finished."""
    for reply in await call.take():
        if "error" in reply:
            raise _child.exception(reply["error"])
        if "aborted" in reply:
            assembly.abort()
        for choice in reply.get("data", {}).get("choices", []):
            assembly.add(reply["data"], choice)
        if assembly.finished:
            return True
    return False


def _output(assembly: Assembly, kind: RequestOutputKind) -> RequestOutput:
    return assembly.delta() if kind is RequestOutputKind.DELTA else assembly.whole()

"""vLLM's output types, and their assembly from the chunks of a stream."""

from __future__ import annotations

import dataclasses
from typing import Any

from ._child import Message
from ._lora import LoRARequest
from ._sampling import SamplingParams


@dataclasses.dataclass
class Logprob:
    """The likelihood of one token at one position, before any penalty or temperature."""

    logprob: float
    rank: int | None = None
    decoded_token: str | None = None


@dataclasses.dataclass
class ToolCall:
    """The model's call of a tool. In a delta, only its first piece has the id and the name."""

    index: int
    id: str
    name: str
    arguments: str  # The text of a JSON object.


@dataclasses.dataclass
class CompletionOutput:
    """One continuation of a prompt."""

    index: int
    text: str
    token_ids: list[int]
    cumulative_logprob: float | None
    logprobs: list[dict[int, Logprob]] | None
    finish_reason: str | None = None
    stop_reason: int | str | None = None
    lora_request: LoRARequest | None = None
    reasoning: str = ""
    tool_calls: list[ToolCall] = dataclasses.field(default_factory=list)

    def finished(self) -> bool:
        return self.finish_reason is not None

    def to_message(self) -> dict[str, Any]:
        """Gives a whole output as the assistant's turn, to go on with the chat."""
        calls = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in self.tool_calls
        ]
        extras = {"reasoning": self.reasoning, "tool_calls": calls}
        return {"role": "assistant", "content": self.text} | {k: v for k, v in extras.items() if v}


@dataclasses.dataclass
class RequestOutput:
    """A prompt and its continuations."""

    request_id: str
    prompt: str | None
    prompt_token_ids: list[int]
    prompt_logprobs: list[dict[int, Logprob] | None] | None
    outputs: list[CompletionOutput]
    finished: bool
    metrics: Any = None
    lora_request: LoRARequest | None = None
    num_cached_tokens: int | None = None
    encoder_prompt: None = None
    encoder_prompt_token_ids: None = None
    kv_transfer_params: None = None


class Assembly:
    """The output of one prompt so far."""

    def __init__(
        self, request_id: str, prompt: str | None, params: SamplingParams, lora: LoRARequest | None
    ) -> None:
        self._output = RequestOutput(request_id, prompt, [], None, [], False, lora_request=lora)
        self._n, self._detokenize = int(params.n), params.detokenize
        self._scored = params.logprobs is not None
        self._choices: dict[int, CompletionOutput] = {}
        self._changed: set[int] = set()  # Since the last delta.
        self._ended = 0

    @property
    def begun(self) -> bool:
        """Whether any choice has a token. The chunks that open a chat may come by themselves."""
        return bool(self._choices)

    @property
    def finished(self) -> bool:
        return self._output.finished

    def add(self, chunk: Message, choice: Message) -> None:
        """Takes one choice of a chunk, whether of a completion or of a chat."""
        self._describe(chunk if "delta" in choice else choice)
        if "role" in choice.get("delta", {}) and choice.get("num_cached_tokens") is None:
            return  # The chunk that opens a choice has no tokens.
        if self._output.num_cached_tokens is None:
            self._output.num_cached_tokens = choice.get("num_cached_tokens")

        output = self._touch(choice["index"] % self._n)
        if self._detokenize and "delta" in choice:
            _add_turn(output, choice["delta"])
        elif self._detokenize:
            output.text += choice["text"]
        output.token_ids += choice["token_ids"]
        if output.logprobs is not None:
            positions = [_scores(scores) for scores in choice["output_logprobs"]]
            gain = sum(p[t].logprob for p, t in zip(positions, choice["token_ids"], strict=True))
            output.logprobs += positions
            output.cumulative_logprob = (output.cumulative_logprob or 0.0) + gain
        if choice["finish_reason"]:
            output.finish_reason = choice["finish_reason"]
            output.stop_reason = choice["stop_reason"]
            self._ended += 1
            self._output.finished = self._ended == self._n

    def abort(self) -> None:
        for index in range(self._n):
            if index not in self._choices or not self._choices[index].finished():
                self._touch(index).finish_reason = "abort"
        self._output.finished = True

    def whole(self) -> RequestOutput:
        """Gives everything so far. Later chunks don't change it."""
        choices = [self._choices[index] for index in sorted(self._choices)]
        if not self.finished:
            choices = [_copy(choice) for choice in choices]
        return dataclasses.replace(self._output, outputs=choices)

    def delta(self) -> RequestOutput:
        """Gives what is new since the last delta."""
        choices = [self._choices[index] for index in sorted(self._changed)]
        output = dataclasses.replace(self._output, outputs=[_copy(choice) for choice in choices])
        for choice in choices:
            choice.text, choice.token_ids, choice.logprobs = "", [], [] if self._scored else None
            choice.reasoning, choice.tool_calls = "", []
        self._changed.clear()
        self._output.prompt_logprobs = None
        return output

    def _describe(self, source: Message) -> None:
        output = self._output
        if "prompt_token_ids" in source and not output.prompt_token_ids:
            output.prompt_token_ids = source["prompt_token_ids"]
            output.prompt = source.get("prompt_text", output.prompt)
            if positions := source.get("prompt_logprobs"):
                output.prompt_logprobs = [scores and _scores(scores) for scores in positions]

    def _touch(self, index: int) -> CompletionOutput:
        if index not in self._choices:
            self._choices[index] = CompletionOutput(
                index, "", [], 0.0 if self._scored else None, [] if self._scored else None
            )
        self._changed.add(index)
        return self._choices[index]


def _add_turn(output: CompletionOutput, delta: Message) -> None:
    output.text += delta.get("content") or ""
    output.reasoning += delta.get("reasoning", "")
    for piece in delta.get("tool_calls", []):
        index, function = piece["index"], piece["function"]
        if not output.tool_calls or output.tool_calls[-1].index != index:
            name = function.get("name", "")
            output.tool_calls.append(ToolCall(index, piece.get("id", ""), name, ""))
        output.tool_calls[-1].arguments += function["arguments"]


def _scores(position: Message) -> dict[int, Logprob]:
    return {int(token): Logprob(**score) for token, score in position.items()}


def _copy(choice: CompletionOutput) -> CompletionOutput:
    logprobs = None if choice.logprobs is None else list(choice.logprobs)
    calls = [dataclasses.replace(call) for call in choice.tool_calls]
    return dataclasses.replace(
        choice, token_ids=list(choice.token_ids), logprobs=logprobs, tool_calls=calls
    )

"""The forms that vLLM takes a prompt in, and the arguments that go with one."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from ._child import Message
from .errors import RequestError


class TextPrompt(TypedDict):
    prompt: str


class TokensPrompt(TypedDict):
    prompt_token_ids: list[int]


PromptType = str | Sequence[int] | TextPrompt | TokensPrompt | Mapping[str, Any]
Conversation = Sequence[Mapping[str, Any]]


class Prompt(NamedTuple):
    """A prompt in any of its forms, made plain."""

    content: str | list[int]
    text: str | None  # What the output repeats.
    cache_salt: str | None = None


def parse(prompt: Any) -> Prompt:
    if isinstance(prompt, str):
        return Prompt(prompt, prompt)
    if not isinstance(prompt, Mapping):
        return Prompt(_token_ids(prompt), None)
    refuse(**{k: v for k, v in prompt.items() if k not in _PROMPT_KEYS})
    text, ids, salt = map(prompt.get, _PROMPT_KEYS)
    if ids is not None:
        return Prompt(_token_ids(ids), text, salt)
    if isinstance(text, str):
        return Prompt(text, text, salt)
    raise RequestError('a prompt that is a dict needs "prompt" or "prompt_token_ids"', "prompt")


_PROMPT_KEYS = ("prompt", "prompt_token_ids", "cache_salt")


def parse_all(prompts: Any) -> list[Prompt]:
    """Reads one prompt or several. A flat list of numbers is one."""
    if prompts is None or isinstance(prompts, str | bytes | Mapping):
        return [parse(prompts)]
    items = prompts.tolist() if hasattr(prompts, "tolist") else list(prompts)
    if items and isinstance(items[0], numbers.Integral):
        return [parse(items)]
    return [parse(item) for item in items]


def _token_ids(ids: Any) -> list[int]:
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    if not isinstance(ids, list | tuple | range):
        message = f"a prompt must be a string, a list of token ids or a dict, not {ids!r:.50}"
        raise RequestError(message, "prompt")
    return list(ids)


_FIRST_PIECE = 1 << 15  # Characters or token ids.
_MOST_AHEAD = 512  # Prompts. The broker bounds the work under way in each piece, but not their sum.


def in_pieces(indexes: list[int], prompts: Sequence[Prompt]) -> Iterator[list[int]]:
    """Cuts a list of prompts so that the device can work on one piece while the next is sent.

    Each piece is about twice the one before, and the last is no smaller, so they arrive in order.
    """
    left = sum(len(prompts[i].content) for i in indexes)
    start, size, least = 0, 0, _FIRST_PIECE
    for end, i in enumerate(indexes[:_MOST_AHEAD], 1):
        size += len(prompts[i].content)
        if least <= size <= left - size:
            yield indexes[start:end]
            start, size, least, left = end, 0, 2 * size, left - size
    yield indexes[start:]


def conversations(messages: Any) -> tuple[list[Any], bool]:
    """Reads one conversation or several, and says whether it was one."""
    if isinstance(messages, str | Mapping) or not isinstance(messages, Iterable):
        example = '[{"role": "user", "content": "Hello"}]'
        message = f"messages must be a list such as {example}, not {messages!r:.50}"
        raise RequestError(message, "messages")
    items = list(messages)
    if items and isinstance(items[0], Mapping):
        return [items], True
    return items, False


def chat_fields(chat_template_kwargs: Mapping[str, Any] | None, **arguments: object) -> Message:
    """Gives a chat request's fields. As in vLLM, a variable wins over the argument of its name."""
    variables = dict(chat_template_kwargs or {})
    fields: Message = {name: variables.pop(name, value) for name, value in arguments.items()}
    return fields | {"chat_template_kwargs": variables, "return_prompt_text": True}


def refuse(**arguments: object) -> None:
    """Raises for the first of these unsupported arguments that is set."""
    for name, value in arguments.items():
        if value is not None:
            raise RequestError(
                f"{name} is not supported, and ignoring it would change the output: leave it out",
                name,
            )


def tokenization(kwargs: Mapping[str, Any] | None) -> Message:
    """Gives the request's fields for vLLM's `tokenization_kwargs`."""
    rest = dict(kwargs or {})
    plain = {k: rest.pop(k, None) for k in ("add_special_tokens", "truncate_prompt_tokens")}
    fields: Message = {k: v for k, v in plain.items() if v is not None}
    length = rest.pop("max_length", None)
    if rest.pop("truncation", length is not None) not in (None, False, "do_not_truncate"):
        fields |= {"truncate_prompt_tokens": length or -1, "truncation_side": "right"}
    refuse(**{k: v for k, v in rest.items() if v is not False})
    return fields

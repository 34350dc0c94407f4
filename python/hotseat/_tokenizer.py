"""What scripts read from an engine besides its outputs: the tokenizer and the config."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from ._child import Message
from ._inputs import Conversation, conversations, refuse
from ._model import Model


class Encoding(dict[str, Any]):
    """The result of calling a `Tokenizer`. As in transformers, its key is also an attribute."""

    @property
    def input_ids(self) -> Any:
        return self["input_ids"]


class Tokenizer:
    """The model's own tokenizer, under transformers' names. It works while the model is open."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def __call__(self, text: str | Iterable[str], add_special_tokens: bool = True) -> Encoding:
        if isinstance(text, str):
            return Encoding(input_ids=self.encode(text, add_special_tokens))
        return Encoding(input_ids=[self.encode(item, add_special_tokens) for item in text])

    def __len__(self) -> int:
        return self.vocab_size

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return list(self._tokenize(prompt=text, add_special_tokens=add_special_tokens)["tokens"])

    def decode(self, token_ids: int | Sequence[int], skip_special_tokens: bool = False) -> str:
        tokens = [token_ids] if isinstance(token_ids, numbers.Integral) else token_ids
        body = {"tokens": tokens, "skip_special_tokens": skip_special_tokens}
        return str(self._model.call("post", body, "/detokenize")["prompt"])

    def batch_decode(
        self, sequences: Iterable[Sequence[int]], skip_special_tokens: bool = False
    ) -> list[str]:
        return [self.decode(ids, skip_special_tokens) for ids in sequences]

    def apply_chat_template(
        self,
        conversation: Conversation | Sequence[Conversation],
        tools: Sequence[Mapping[str, Any]] | None = None,
        *,
        chat_template: str | None = None,
        add_generation_prompt: bool = False,
        continue_final_message: bool = False,
        tokenize: bool = True,
        **kwargs: Any,
    ) -> Any:
        """Gives a conversation's token ids, or else its text; for several, a list of those."""
        # In transformers these shape the result. All the other kwargs are the template's.
        shaping = ("return_tensors", "return_dict", "padding", "truncation")
        refuse(**{name: kwargs.pop(name, None) or None for name in shaping})

        def render(messages: object) -> Any:
            reply = self._tokenize(
                messages=messages,
                tools=tools,
                chat_template=chat_template,
                add_generation_prompt=add_generation_prompt,
                continue_final_message=continue_final_message,
                chat_template_kwargs=kwargs,
                return_prompt_text=True,
            )
            return reply["tokens"] if tokenize else reply.get("prompt_text", "")

        several, single = conversations(conversation)
        rendered = [render(messages) for messages in several or [[]]]  # An empty one is refused.
        return rendered[0] if single else rendered

    @property
    def vocab_size(self) -> int:
        return int(self._model.info["vocab_size"])

    @property
    def bos_token(self) -> str | None:
        return self._special("bos_token")

    @property
    def eos_token(self) -> str | None:
        return self._special("eos_token")

    @property
    def pad_token(self) -> str | None:
        return self._special("pad_token")

    @property
    def bos_token_id(self) -> int | None:
        return self._special_id(self.bos_token)

    @property
    def eos_token_id(self) -> int | None:
        return self._special_id(self.eos_token)

    @property
    def pad_token_id(self) -> int | None:
        return self._special_id(self.pad_token)

    def _special(self, name: str) -> str | None:
        tokens: dict[str, str] = self._model.info["special_tokens"]
        return tokens.get(name)

    def _special_id(self, token: str | None) -> int | None:
        if not token:
            return None
        # Scripts read these in loops, and asking may wake the model.
        return self._model.remember(
            f"id of {token}", lambda: self.encode(token, add_special_tokens=False)[-1]
        )

    def _tokenize(self, **body: Any) -> Message:
        return self._model.call("post", body, "/tokenize")


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    model: str
    served_model_name: str | list[str]
    max_model_len: int


class EngineView:
    """Stands for `LLM.llm_engine` and the older `AsyncLLMEngine.engine`."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.tokenizer = Tokenizer(model)
        # Scripts free a model of vLLM's by deleting or shutting down these.
        self.model_executor = SimpleNamespace(driver_worker=None, shutdown=model.close)
        self.engine_core = SimpleNamespace(shutdown=model.close)

    @property
    def model_config(self) -> ModelConfig:
        return ModelConfig(self._model.name, self._model.served_name, self._model.max_model_len)

    def get_tokenizer(self) -> Tokenizer:
        return self.tokenizer

    def get_model_config(self) -> ModelConfig:
        return self.model_config

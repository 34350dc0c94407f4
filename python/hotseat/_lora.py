"""vLLM's `LoRARequest`, and the forms that a call takes it in."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence

from ._child import Message
from .errors import RequestError


@dataclasses.dataclass(eq=False)
class LoRARequest:
    """A LoRA adapter that peft has saved, in a folder or under a Hugging Face id.

    Each call takes the folder's files as they are then, so `lora_int_id` need not change when they
    do. With `load_inplace`, a call also asks the Hub for an id's latest commit.
    """

    lora_name: str
    lora_int_id: int
    lora_path: str | os.PathLike[str] = ""
    base_model_name: str | None = None
    load_inplace: bool = False
    is_3d_lora_weight: bool = False  # It has no effect.
    _: dataclasses.KW_ONLY
    lora_local_path: dataclasses.InitVar[str | None] = None  # The older name for lora_path.

    def __post_init__(self, lora_local_path: str | None) -> None:
        self.lora_path = self.lora_path or lora_local_path or ""
        if self.lora_int_id < 1:
            message = f"lora_int_id must be 1 or more, not {self.lora_int_id}"
            raise RequestError(message, "lora_request")
        if not self.lora_path:
            raise RequestError("lora_path must be a folder or a Hugging Face id", "lora_request")

    @property
    def name(self) -> str:
        return self.lora_name

    @property
    def adapter_id(self) -> int:
        return self.lora_int_id

    @property
    def path(self) -> str:
        return os.fspath(self.lora_path)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, LoRARequest):
            return NotImplemented
        return (self.name, self.adapter_id) == (other.name, other.adapter_id)

    def __hash__(self) -> int:
        return hash((self.name, self.adapter_id))


LoRARequests = LoRARequest | Sequence[LoRARequest | None] | None


def for_each(given: LoRARequests, count: int) -> list[LoRARequest | None]:
    """Gives each prompt's adapter, from one for all of them or a list."""
    if not isinstance(given, Sequence) or isinstance(given, str):
        return [given] * count
    if len(given) != count:
        message = f"lora_request has {len(given)} entries for {count} prompts"
        raise RequestError(message, "lora_request")
    return list(given)


def field(request: LoRARequest | None) -> Message | None:
    """Gives the `lora` of a call to the broker."""
    if request is None:
        return None
    if not isinstance(request, LoRARequest):
        message = f"lora_request must be hotseat's LoRARequest, not {request!r:.50}"
        raise RequestError(message, "lora_request")
    # The script may have changed its directory since it opened the model.
    path = os.path.abspath(request.path) if os.path.isdir(request.path) else request.path
    return {"name": str(request.name), "path": path, "fresh": bool(request.load_inplace)}


def fields(requests: Sequence[LoRARequest | None]) -> list[Message | None]:
    """Gives `field` of each, and looks at the disk only once for an adapter that is repeated."""
    made = {key: field(request) for key, request in {id(r): r for r in requests}.items()}
    return [made[id(request)] for request in requests]

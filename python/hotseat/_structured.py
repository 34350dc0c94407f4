"""vLLM's two ways to ask for structured output."""

from __future__ import annotations

import dataclasses
from typing import Any

from ._child import Message
from .errors import RequestError

_KINDS = ("json", "regex", "choice", "grammar", "json_object", "structural_tag")


@dataclasses.dataclass
class StructuredOutputsParams:
    """A format for outputs. Give one of the first five fields.

    `json` is a JSON Schema: a dict, its text, or a pydantic model.
    """

    json: Any = None
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    json_object: bool | None = None

    # These apply to JSON.
    disable_any_whitespace: bool = False
    disable_additional_properties: bool = False
    whitespace_pattern: str | None = None

    # This is refused.
    structural_tag: str | None = None

    def __post_init__(self) -> None:
        if len(given := _kinds(self)) != 1:
            wanted, got = ", ".join(_KINDS[:-1]), " and ".join(given) or "none"
            raise RequestError(f"give exactly one of {wanted}, not {got}", "structured_outputs")


@dataclasses.dataclass
class GuidedDecodingParams(StructuredOutputsParams):
    """The older name of `StructuredOutputsParams`. `backend` has no effect."""

    backend: str | None = None

    @classmethod
    def from_optional(cls, **fields: Any) -> GuidedDecodingParams | None:
        """Like the constructor, but gives None if no format is asked for."""
        return cls(**fields) if any(fields.get(kind) is not None for kind in _KINDS) else None


def _kinds(params: StructuredOutputsParams) -> list[str]:
    values = {kind: getattr(params, kind) for kind in _KINDS}
    return [kind for kind, value in values.items() if value is not None and value is not False]


def to_field(params: object, name: str) -> Message:
    """Gives a request's `structured_outputs`, from the field of `SamplingParams` with this name."""
    if not isinstance(params, StructuredOutputsParams):
        message = f"{name} must be hotseat's StructuredOutputsParams, not {params!r:.80}"
        raise RequestError(message, name)
    field = {f.name: getattr(params, f.name) for f in dataclasses.fields(StructuredOutputsParams)}
    if hasattr(params.json, "model_json_schema"):
        field["json"] = params.json.model_json_schema()
    return field

"""Structured output, under both of vLLM's names."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal

import pydantic
import pytest

from hotseat import LLM, GuidedDecodingParams, RequestError, SamplingParams, StructuredOutputsParams


class Verdict(pydantic.BaseModel, extra="forbid"):
    score: int = pydantic.Field(ge=1, le=5)
    label: Literal["good", "bad"]


@pytest.fixture(scope="module")
def llm(model: str) -> Iterator[LLM]:
    with LLM(model, structured_outputs_config={"disable_any_whitespace": True}) as llm:
        yield llm


def texts(llm: LLM, **fields: Any) -> list[str]:
    params = SamplingParams(n=4, max_tokens=100, **fields)
    outputs = llm.generate("Hello", params) + llm.chat([{"role": "user", "content": "Hi"}], params)
    return [choice.text for output in outputs for choice in output.outputs]


@pytest.mark.parametrize(
    "schema", [Verdict, Verdict.model_json_schema(), json.dumps(Verdict.model_json_schema())]
)
def test_a_schema_is_a_model_a_dict_or_text(llm: LLM, schema: Any) -> None:
    for text in texts(llm, structured_outputs=StructuredOutputsParams(json=schema)):
        # So the properties came in their declared order, and with no whitespace.
        assert Verdict.model_validate_json(text).model_dump_json() == text


def test_the_older_name_is_enforced(llm: LLM) -> None:
    guided = GuidedDecodingParams.from_optional(regex=r"\d{3}", json=None, backend="outlines")
    assert all(re.fullmatch(r"\d{3}", text) for text in texts(llm, guided_decoding=guided))
    assert GuidedDecodingParams.from_optional(json=None, backend="outlines") is None


def test_bad_words_narrow_a_choice(llm: LLM) -> None:
    choice = StructuredOutputsParams(choice=["cat", "cow"])
    assert set(texts(llm, structured_outputs=choice, bad_words=["co"])) == {"cat"}


def test_a_bad_format_is_refused(llm: LLM) -> None:
    with pytest.raises(ValueError, match="not regex and choice"):
        StructuredOutputsParams(regex="a", choice=["a"])
    unique = StructuredOutputsParams(json={"type": "array", "uniqueItems": True})
    with pytest.raises(RequestError, match="uniqueItems") as refusal:
        texts(llm, structured_outputs=unique)
    assert refusal.value.param == "structured_outputs.json"

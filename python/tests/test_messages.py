from collections.abc import Iterator

import pytest

from hotseat import LLM, RequestError

HELLO = [{"role": "user", "content": "Hello"}]
AS_GIVEN = "{{ messages[0].content }}"


@pytest.fixture(scope="module")
def llm(model: str) -> Iterator[LLM]:
    with LLM(model, chat_template_content_format="openai", max_model_len=256) as llm:
        yield llm


def test_chat_chooses_the_content_format(llm: LLM) -> None:
    for content_format, prompt in [
        ("string", "Hello"),
        ("auto", "[{'type': 'text', 'text': 'Hello'}]"),  # The model's own option holds.
    ]:
        (output,) = llm.chat(
            HELLO, chat_template=AS_GIVEN, chat_template_content_format=content_format
        )
        assert output.prompt == prompt
    with pytest.raises(RequestError, match="auto, string or openai"):
        llm.chat(HELLO, chat_template_content_format="list")


def test_a_developer_speaks_as_the_system(llm: LLM) -> None:
    (output,) = llm.chat(
        [{"role": "developer", "content": "Be brief."}, *HELLO],
        chat_template_content_format="string",
    )
    assert output.prompt == "<s>system: Be brief.\nuser: Hello\nassistant:"

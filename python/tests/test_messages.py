import pytest

from hotseat import LLM, RequestError

HELLO = [{"role": "user", "content": "Hello"}]
AS_GIVEN = "{{ messages[0].content }}"


def test_chat_chooses_the_content_format(llm: LLM) -> None:
    for content_format, prompt in [
        ("auto", "Hello"),
        ("openai", "[{'type': 'text', 'text': 'Hello'}]"),
    ]:
        (output,) = llm.chat(
            HELLO, chat_template=AS_GIVEN, chat_template_content_format=content_format
        )
        assert output.prompt == prompt
    with pytest.raises(RequestError, match="auto, string or openai"):
        llm.chat(HELLO, chat_template_content_format="list")


def test_a_developer_speaks_as_the_system(llm: LLM) -> None:
    (output,) = llm.chat([{"role": "developer", "content": "Be brief."}, *HELLO])
    assert output.prompt == "<s>system: Be brief.\nuser: Hello\nassistant:"

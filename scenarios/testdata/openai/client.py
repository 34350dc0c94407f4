"""Check a server of an instruct model with OpenAI's own Python client.

python client.py BASE_URL MODEL
"""

import sys
from typing import Any

import openai
from openai.types.chat import ChatCompletionMessageParam


def check_chat(client: openai.OpenAI, model: str) -> None:
    messages: list[ChatCompletionMessageParam] = [
        {"role": "system", "content": [{"type": "text", "text": "Be brief."}]},
        {"role": "user", "content": "What is the capital of France?"},
    ]
    plain = client.chat.completions.create(
        model=model, messages=messages, temperature=0, logprobs=True, top_logprobs=2
    )
    want = plain.choices[0]
    assert "Paris" in (want.message.content or ""), plain
    assert want.finish_reason == "stop", plain
    assert want.logprobs and want.logprobs.content and plain.usage, plain
    assert len(want.logprobs.content) == plain.usage.completion_tokens, plain
    assert all(t.top_logprobs[0].token == t.token for t in want.logprobs.content), plain

    with client.chat.completions.stream(
        model=model,
        messages=messages,
        temperature=0,
        stream_options={"include_usage": True},
    ) as stream:
        joined = stream.get_final_completion()
    assert joined.choices[0].message.role == "assistant", joined
    assert joined.choices[0].message.content == want.message.content, joined
    assert joined.usage and joined.usage.total_tokens == plain.usage.total_tokens


def check_stream_helper(client: openai.OpenAI, model: str) -> None:
    """The helper lists choices in the order that they open, and doubles a first chunk's scores."""
    messages: list[ChatCompletionMessageParam] = [{"role": "user", "content": "Name a fruit."}]
    for seed in range(4):
        fields: dict[str, Any] = {"n": 4, "logprobs": True, "max_tokens": 4, "seed": seed}
        plain = client.chat.completions.create(model=model, messages=messages, **fields)
        with client.chat.completions.stream(model=model, messages=messages, **fields) as stream:
            joined = stream.until_done().current_completion_snapshot
        for got, want in zip(joined.choices, plain.choices, strict=True):
            assert (got.index, got.message.role) == (want.index, "assistant"), joined
            assert got.message.content == want.message.content, (joined, plain)
            assert got.logprobs and got.logprobs.content, joined
            assert [t.token for t in got.logprobs.content] == [
                t.token for t in want.logprobs.content
            ], (joined, plain)


def check_offsets(client: openai.OpenAI, model: str) -> None:
    (choice,) = client.completions.create(
        model=model, prompt="One, two,", echo=True, logprobs=0, temperature=0, max_tokens=4
    ).choices
    assert choice.logprobs and choice.logprobs.tokens and choice.logprobs.text_offset, choice
    for token, offset in zip(choice.logprobs.tokens, choice.logprobs.text_offset, strict=True):
        assert choice.text.startswith(token, offset), choice


def check_completions(client: openai.OpenAI, model: str) -> None:
    prompts = ["Faces: 😀 😁 😂", "One, two, three,"]
    plain = client.completions.create(model=model, prompt=prompts, n=2, seed=7, stop=[" six,"])
    joined = [""] * 4
    for chunk in client.completions.create(
        model=model, prompt=prompts, n=2, seed=7, stop=[" six,"], stream=True
    ):
        joined[chunk.choices[0].index] += chunk.choices[0].text
    assert any(joined) and joined == [c.text for c in plain.choices], (joined, plain)


def check_refusals(client: openai.OpenAI, model: str) -> None:
    for name, status, param in [(model, 400, "top_p"), ("another", 404, "model")]:
        try:
            client.completions.create(model=name, prompt="a", top_p=7)
        except openai.APIStatusError as error:
            assert (error.status_code, error.param) == (status, param), error
        else:
            raise AssertionError(f"no {status} from {name}")


def main() -> None:
    url, model = sys.argv[1:]
    client = openai.OpenAI(base_url=url, api_key="none", max_retries=0)
    assert [card.id for card in client.models.list()] == [model]
    check_chat(client, model)
    check_stream_helper(client, model)
    check_offsets(client, model)
    check_completions(client, model)
    check_refusals(client, model)


if __name__ == "__main__":
    main()

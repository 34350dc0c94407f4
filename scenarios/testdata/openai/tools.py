"""Run tool loops against a server of an instruct model, with OpenAI's and Anthropic's own clients.

python tools.py BASE_URL MODEL KEY

The model is too weak to choose a tool, so each loop's first turn names one, under a strict schema.
The second turn must then give the word that only the tool's result holds. Both clients check every
reply and event against their own types.
"""

import sys
from collections.abc import Callable
from typing import Any, Literal

import anthropic
import openai
import pydantic

QUESTION = "What is the weather in Paris?"
RESULT = "It is snowing in Paris."


class Weather(pydantic.BaseModel):
    """Gives the weather in a city."""

    model_config = pydantic.ConfigDict(extra="forbid")
    city: Literal["Paris", "Tokyo"]


class Report(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")
    sky: Literal["sunny", "snowing", "raining"]


def chat_loop(ask: Callable[..., Any]) -> None:
    tools = [openai.pydantic_function_tool(Weather)]
    messages: list[Any] = [{"role": "user", "content": QUESTION}]
    (first,) = ask(
        messages=messages, tools=tools, tool_choice="required", parallel_tool_calls=False
    ).choices
    (call,) = first.message.tool_calls
    assert first.finish_reason == "tool_calls" and not first.message.content, first
    assert call.function.parsed_arguments == Weather(city="Paris"), first

    messages += [first.message, {"role": "tool", "tool_call_id": call.id, "content": RESULT}]
    (second,) = ask(
        messages=messages, tools=tools, tool_choice="none", response_format=Report
    ).choices
    assert second.finish_reason == "stop", second
    assert second.message.parsed == Report(sky="snowing"), second


def responses_loop(ask: Callable[..., Any]) -> None:
    tools = [openai.pydantic_function_tool(Weather)]
    items: list[Any] = [{"role": "user", "content": QUESTION}]
    first = ask(input=items, tools=tools, tool_choice={"type": "function", "name": "Weather"})
    (call,) = first.output
    assert (first.status, call.type, call.status) == ("completed", "function_call", "completed")
    assert call.parsed_arguments == Weather(city="Paris"), first

    items += [call, {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}]
    second = ask(input=items, tools=tools, tool_choice="none", text_format=Report)
    assert second.output_parsed == Report(sky="snowing"), second
    assert second.status == "completed", second


def messages_loop(ask: Callable[..., Any], count: Callable[..., Any]) -> None:
    tools = [{"name": "Weather", "input_schema": Weather.model_json_schema(), "strict": True}]
    messages: list[Any] = [{"role": "user", "content": QUESTION}]
    choice = {"type": "tool", "name": "Weather"}
    first = ask(messages=messages, tools=tools, tool_choice=choice)
    (call,) = first.content
    assert (first.stop_reason, call.name, call.input) == ("tool_use", "Weather", {"city": "Paris"})
    prompt = first.usage.input_tokens + first.usage.cache_read_input_tokens
    assert count(messages=messages, tools=tools, tool_choice=choice).input_tokens == prompt

    result = {"type": "tool_result", "tool_use_id": call.id, "content": RESULT}
    messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    second = ask(
        messages=messages,
        tools=tools,
        tool_choice={"type": "none"},
        output_config={"format": {"type": "json_schema", "schema": Report.model_json_schema()}},
    )
    assert second.stop_reason == "end_turn", second
    assert Report.model_validate_json(second.content[0].text) == Report(sky="snowing"), second


def check_openai(client: openai.OpenAI, model: str) -> None:
    chat: dict[str, Any] = {"model": model, "temperature": 0, "max_tokens": 64}
    responses: dict[str, Any] = {"model": model, "temperature": 0, "max_output_tokens": 64}

    def stream_chat(**fields: Any) -> Any:
        with client.chat.completions.stream(**chat, **fields) as stream:
            return stream.get_final_completion()

    def stream_response(**fields: Any) -> Any:
        with client.responses.stream(**responses, **fields) as stream:
            deltas = "".join(event.delta for event in stream if event.type.endswith(".delta"))
            response = stream.get_final_response()
        assert deltas == (response.output_text or response.output[0].arguments), response
        return response

    chat_loop(lambda **fields: client.chat.completions.parse(**chat, **fields))
    chat_loop(stream_chat)
    responses_loop(lambda **fields: client.responses.parse(**responses, **fields))
    responses_loop(stream_response)
    try:
        client.responses.retrieve("resp_1")
    except openai.NotFoundError as error:
        assert "stores no responses" in error.message, error
    else:
        raise AssertionError("a response was stored")


def check_anthropic(client: anthropic.Anthropic, model: str) -> None:
    common: dict[str, Any] = {"model": model, "max_tokens": 64, "extra_body": {"temperature": 0}}

    def stream_message(**fields: Any) -> Any:
        with client.messages.stream(**common, **fields) as stream:
            return stream.get_final_message()

    def count(**fields: Any) -> Any:
        return client.beta.messages.count_tokens(model=model, **fields)

    messages_loop(lambda **fields: client.messages.create(**common, **fields), count)
    messages_loop(stream_message, count)
    try:
        client.with_options(api_key="wrong").messages.create(**common, messages=[])
    except anthropic.AuthenticationError as error:
        assert error.body["error"]["type"] == "authentication_error", error
    else:
        raise AssertionError("a wrong key was let in")


def main() -> None:
    url, model, key = sys.argv[1:]
    options: dict[str, Any] = {
        "api_key": key,
        "max_retries": 0,
        "_strict_response_validation": True,
    }
    check_openai(openai.OpenAI(base_url=url + "/v1", **options), model)
    check_anthropic(anthropic.Anthropic(base_url=url, **options), model)


if __name__ == "__main__":
    main()

"""Tool calls and reasoning, which constraints draw from a random model."""

import asyncio
import dataclasses
import json

from hotseat import LLM, AsyncEngineArgs, AsyncLLM, RequestOutputKind, SamplingParams

TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}{{ mood }}<think>"
HELLO = [{"role": "user", "content": "Hi"}]
ADD = {"name": "add", "parameters": {"const": {"a": 1}}, "strict": True}
TOOLS = [{"type": "function", "function": ADD}]
PARAMS = SamplingParams(
    temperature=0, max_tokens=200, thinking_token_budget=3, logit_bias={ord("z"): 100}
)


def test_a_tool_loop(model: str) -> None:
    with LLM(model, chat_template=TEMPLATE, default_chat_template_kwargs={"mood": "calm"}) as llm:
        (first,) = llm.chat(
            HELLO, PARAMS, tools=TOOLS, tool_choice="required", parallel_tool_calls=False
        )
        turn = first.outputs[0]
        (call,) = turn.tool_calls
        assert (turn.reasoning, turn.text, turn.finish_reason) == ("zzz", "", "tool_calls")
        assert (call.name, json.loads(call.arguments)) == ("add", {"a": 1})

        result = {"role": "tool", "tool_call_id": call.id, "content": "2"}
        (second,) = llm.chat([*HELLO, turn.to_message(), result], SamplingParams(max_tokens=1))
        assert second.prompt == (
            'user: Hi;assistant: <tool_call>\n{"name": "add", "arguments": {"a": 1}}\n</tool_call>;'
            "user: <tool_response>\n2\n</tool_response>;calm<think>"
        )


def test_a_chat_streams_its_reasoning_and_its_call(model: str) -> None:
    engine = AsyncLLM.from_engine_args(AsyncEngineArgs(model, chat_template=TEMPLATE))
    choice = {"type": "function", "function": {"name": "add"}}

    async def check(kind: RequestOutputKind) -> None:
        params = dataclasses.replace(PARAMS, output_kind=kind)
        stream = engine.chat(HELLO, params, kind.name, tools=TOOLS, tool_choice=choice)
        outputs = [output async for output in stream]
        assert all(output.outputs for output in outputs)
        assert (outputs[0].prompt or "").endswith("user: Hi;<think>")
        assert outputs[0].prompt_token_ids
        turns = [output.outputs[0] for output in outputs]
        if kind is not RequestOutputKind.DELTA:
            turns = turns[-1:]
        pieces = [call for turn in turns for call in turn.tool_calls]
        assert "".join(turn.reasoning for turn in turns) == "zzz"
        assert "".join(piece.name for piece in pieces) == "add"
        assert json.loads("".join(piece.arguments for piece in pieces)) == {"a": 1}

    try:
        for kind in RequestOutputKind:
            asyncio.run(check(kind))
    finally:
        engine.shutdown()

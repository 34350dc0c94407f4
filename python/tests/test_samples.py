"""Samples without a seed: never the same twice in a program, and the same in every run of it."""

import asyncio
import os
import signal
from collections.abc import Callable

import pytest

from hotseat import LLM, AsyncEngineArgs, AsyncLLMEngine, SamplingParams
from support import eventually, holders, running

RANDOM = SamplingParams(n=2, max_tokens=24, ignore_eos=True)
HELLO = [{"role": "user", "content": "Hello"}]
SMALL = {"dtype": "float32", "num_gpus": 1}  # In float32, an output doesn't depend on its batch.


def samples(model: str, between: Callable[[LLM], object], **options: int) -> list[tuple[int, ...]]:
    drawn = []
    with LLM(model, **SMALL, **options) as llm:
        for _ in range(2):
            outputs = llm.generate(["Hello"] * 3, RANDOM) + llm.chat([HELLO] * 16, RANDOM)
            drawn += [tuple(choice.token_ids) for output in outputs for choice in output.outputs]
            between(llm)
    return drawn


def crash(llm: LLM) -> None:
    (replica,) = holders()
    os.kill(replica["pid"], signal.SIGKILL)
    eventually(lambda: not running(replica["pid"]))


@pytest.fixture(scope="module")
def undisturbed(model: str) -> list[tuple[int, ...]]:
    return samples(model, lambda llm: None)


def test_no_two_are_the_same(model: str, undisturbed: list[tuple[int, ...]]) -> None:
    both = undisturbed + samples(model, lambda llm: None, seed=1)
    assert len(set(both)) == len(both)


@pytest.mark.parametrize("event", ["nothing", "swap", "sleep", "crash", "reload", "two replicas"])
def test_they_are_the_same_whatever_happens_to_the_model(
    model: str, other_model: str, undisturbed: list[tuple[int, ...]], event: str
) -> None:
    between = {
        "nothing": lambda llm: None,
        "swap": lambda llm: LLM(other_model, num_gpus=2).generate("Judge", RANDOM),
        "sleep": LLM.sleep,
        "crash": crash,
        "reload": LLM.reload,
        "two replicas": lambda llm: llm.resize(num_replicas=2),
    }
    assert samples(model, between[event]) == undisturbed


def test_tasks_draw_in_the_order_that_they_call(model: str) -> None:
    async def main(sleep: bool) -> list[tuple[int, ...]]:
        engine = AsyncLLMEngine.from_engine_args(AsyncEngineArgs(model, **SMALL))

        async def draw(number: int) -> tuple[int, ...]:
            outputs = [output async for output in engine.generate("Hello", RANDOM, str(number))]
            return tuple(outputs[-1].outputs[1].token_ids)

        drawn = await asyncio.gather(*map(draw, range(16)))
        if sleep:
            await engine.sleep()
        drawn += await asyncio.gather(*map(draw, range(16)))
        engine.shutdown()
        return drawn

    drawn = asyncio.run(main(sleep=True))
    assert len(set(drawn)) == 32
    assert drawn == asyncio.run(main(sleep=False))

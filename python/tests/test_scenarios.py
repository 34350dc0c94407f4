"""The scripts that users of vLLM reported, with one import changed."""

import ast
import gc
import os
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import pytest

from hotseat import LLM, SamplingParams
from support import DEADLINE, held, holders, output_of, script

GREEDY = SamplingParams(temperature=0)
MOST = {"tensor_parallel_size": 2, "gpu_memory_utilization": 0.6}  # So only one fits.


@pytest.fixture(autouse=True)
def no_collector() -> Iterator[None]:
    """Leaves only reference counts to free a model, so that a cycle would show."""
    gc.disable()
    yield
    gc.enable()


def answer(llm: LLM) -> str:
    return llm.generate("Hello, my name is", GREEDY)[0].outputs[0].text


def test_a_function_with_no_clean_up_can_be_called_again_and_again(model: str) -> None:
    def job() -> str:
        llm = LLM(model, tensor_parallel_size=2, trust_remote_code=True, load_format="pt")
        return answer(llm)

    first = job()
    assert len(first) == 16
    descriptors = len(os.listdir("/dev/fd"))
    for _ in range(49):
        assert holders() == []
        assert job() == first
    assert len(os.listdir("/dev/fd")) == descriptors


def test_a_name_is_rebound_to_a_model_that_does_not_fit_beside_the_first(
    model: str, other_model: str
) -> None:
    llm = LLM(model, **MOST)
    first = answer(llm)
    llm = LLM(other_model, **MOST)
    assert held() == {other_model}
    assert answer(llm) != first


def test_two_models_that_are_kept_take_turns(model: str, other_model: str) -> None:
    a = LLM(model, **MOST)
    said_a = answer(a)
    b = LLM(other_model, **MOST)
    said_b = answer(b)
    assert said_a != said_b
    for _ in range(3):
        assert (answer(a), held()) == (said_a, {model})
        assert (answer(b), held()) == (said_b, {other_model})


# Two engines on half of each device, and 20 tasks on each.
ASYNC_JOB = """
    import asyncio, json, os, subprocess
    from hotseat import AsyncEngineArgs, AsyncLLMEngine, SamplingParams

    engines = [
        AsyncLLMEngine.from_engine_args(
            AsyncEngineArgs(model=model, tensor_parallel_size=2, gpu_memory_utilization=0.5)
        )
        for model in MODELS
    ]

    def replicas():
        ps = subprocess.check_output([os.environ["HOTSEAT_EXECUTABLE"], "ps", "--json"])
        return {holder["pid"] for holder in json.loads(ps)}

    async def ask(engine, i):
        params = SamplingParams(temperature=0, max_tokens=200 + i)
        texts = []
        async for output in engine.generate(f"Question {i}", params, str(i)):
            assert (output.request_id, bytes(output.prompt_token_ids)) == (
                str(i), f"Question {i}".encode()
            )
            texts.append(output.outputs[0].text)
        assert output.finished and all(texts[-1].startswith(text) for text in texts)
        return len(texts[-1]), len(texts)

    async def main():
        before = replicas()
        results = await asyncio.gather(*(ask(e, i) for e in engines for i in range(20)))
        assert len(before) == 2 and replicas() == before
        print(results)
"""


def check_async_job(printed: str) -> None:
    lengths, outputs = zip(*ast.literal_eval(printed), strict=True)
    assert list(lengths) == 2 * list(range(200, 220))
    assert sum(outputs) > len(outputs), "nothing was streamed"


def test_two_async_engines_stream_in_a_script(model: str, other_model: str) -> None:
    source = f"MODELS = {[model, other_model]}\n{textwrap.dedent(ASYNC_JOB)}\nasyncio.run(main())"
    check_async_job(output_of(script(source)))
    assert holders() == []


def test_two_async_engines_stream_in_a_jupyter_kernel(
    model: str, other_model: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    pytest.importorskip("ipykernel")
    from jupyter_client.manager import KernelManager

    for variable in ("JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    manager = KernelManager(transport="ipc", connection_file=str(tmp_path / "kernel.json"))
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel()
    client = manager.blocking_client()
    client.start_channels()

    def cell(source: str, interrupt_at: str | None = None) -> dict[str, str]:
        shown = {"stdout": "", "stderr": ""}

        def hear(message: dict) -> None:
            nonlocal interrupt_at
            if message["msg_type"] == "stream":
                shown[message["content"]["name"]] += message["content"]["text"]
            if interrupt_at and interrupt_at in shown["stderr"]:
                interrupt_at = None
                manager.interrupt_kernel()

        reply = client.execute_interactive(
            source, output_hook=hear, timeout=DEADLINE, stop_on_error=False
        )
        return shown | {"error": reply["content"].get("ename", "")}

    try:
        client.wait_for_ready(DEADLINE)
        opened = cell(f"MODELS = {[model, other_model]}\n{textwrap.dedent(ASYNC_JOB)}")
        assert opened["error"] == "" and "Loading weights" in opened["stderr"]
        check_async_job(cell("await main()")["stdout"])
        assert cell("del engines")["error"] == ""
        assert holders() == []

        cell("from hotseat import LLM; llm = LLM(MODELS[0])")
        endless = "llm.generate(['x'] * 20000, SamplingParams(temperature=0, max_tokens=4000))"
        assert cell(endless, interrupt_at="Processed prompts")["error"] == "KeyboardInterrupt"
        assert cell("print(len(llm.generate(['x', 'y'])))")["stdout"] == "2\n"
        cell("llm.close()")
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_20000_prompts_come_back_in_order(model: str) -> None:
    prompts = [f"{i} is" for i in range(20_000)]
    with LLM(model, tensor_parallel_size=2) as llm:
        outputs = llm.generate(prompts, SamplingParams(temperature=0, max_tokens=4))
    assert [output.prompt for output in outputs] == prompts
    assert [bytes(output.prompt_token_ids).decode() for output in outputs] == prompts
    assert {len(output.outputs[0].token_ids) for output in outputs} == {4}
    assert len({output.request_id for output in outputs}) == len(prompts)

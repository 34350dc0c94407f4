"""Every way for a model to end frees its devices, and nothing else does."""

import asyncio
import contextlib
import copy
import gc
import os
import signal
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import tiny
from hotseat import (
    LLM,
    AsyncEngineArgs,
    AsyncLLMEngine,
    ClosedError,
    EngineDeadError,
    NeverFitsError,
    RequestError,
    SamplingParams,
    _child,
)
from support import (
    DEADLINE,
    cpu_only,
    eventually,
    holders,
    output_of,
    parent_of,
    running,
    script,
)

pytestmark = cpu_only


def processes() -> tuple[int, int]:
    """Gives the ids of the one replica, and of the broker."""
    (holder,) = holders()
    return holder["pid"], parent_of(holder["pid"])


@contextlib.contextmanager
def endless_call(llm: LLM) -> Iterator[Future]:
    """Enters once the call has had its first result."""
    begun = threading.Event()
    bar = SimpleNamespace(update=lambda _: begun.set(), close=lambda: None)
    prompts = ["x" * (tiny.CONTEXT - 1)] + ["x"] * 20_000  # The first has room for one token.
    params = SamplingParams(temperature=0, max_tokens=None)
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(llm.generate, prompts, params, use_tqdm=lambda **_: bar)
        assert begun.wait(DEADLINE)
        yield call


def test_close_ends_the_calls_under_way_and_may_be_repeated(model: str) -> None:
    llm = LLM(model)
    replica, _ = processes()
    with endless_call(llm) as call:
        llm.close()
        assert not running(replica)
        assert isinstance(call.exception(), ClosedError)
    llm.close()
    with pytest.raises(ClosedError):
        llm.generate("x")


def test_neither_an_output_nor_a_past_error_nor_the_tokenizer_keeps_a_model(model: str) -> None:
    gc.disable()
    try:
        llm = LLM(model)
        replica, _ = processes()
        outputs, tokenizer = llm.generate("x"), llm.get_tokenizer()
        with contextlib.suppress(RequestError):
            llm.generate("")
        with pytest.raises(TypeError, match="can't be copied"):
            copy.copy(llm)
        del llm
        assert outputs and not running(replica)
    finally:
        gc.enable()
    with pytest.raises(ClosedError):
        tokenizer.encode("x")


def test_the_collector_may_close_one_model_in_the_middle_of_anothers_call(model: str) -> None:
    bar = SimpleNamespace(update=lambda _: gc.collect(), close=lambda: None)
    with LLM(model) as llm:
        cycle: list[object] = [LLM(model)]
        cycle.append(cycle)
        assert {holder["app"] for holder in holders()} == {model, f"{model}#2"}
        del cycle
        llm.generate(["x", "y"], use_tqdm=lambda **_: bar)
        assert [holder["app"] for holder in holders()] == [model]


def test_resize(model: str) -> None:
    greedy = SamplingParams(temperature=0)
    with LLM(model) as llm:
        before = llm.generate("x", greedy)[0].outputs[0].text
        llm.resize(tensor_parallel_size=2)
        with pytest.raises(NeverFitsError):
            llm.resize(tensor_parallel_size=3)
        assert [len(holder["devices"]) for holder in holders()] == [2]
        assert llm.generate("x", greedy)[0].outputs[0].text == before


def test_a_replica_that_dies_fails_its_call_and_is_replaced(model: str) -> None:
    with LLM(model) as llm:
        replica, _ = processes()
        with endless_call(llm) as call:
            os.kill(replica, signal.SIGKILL)
            assert isinstance(call.exception(), EngineDeadError)
        assert len(llm.generate("x")) == 1


def test_a_broker_that_dies_takes_its_models_and_is_replaced(model: str) -> None:
    llm = LLM(model)
    replica, broker = processes()
    with endless_call(llm) as call:
        os.kill(broker, signal.SIGKILL)
        assert "killed by signal 9" in str(call.exception())
    eventually(lambda: not running(replica))
    with LLM(model) as again:
        with pytest.raises(EngineDeadError):
            llm.generate("x")
        llm.close()
        assert len(again.generate("x")) == 1


def test_a_frozen_broker_is_an_error_and_not_a_hang(
    model: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    engine = AsyncLLMEngine.from_engine_args(AsyncEngineArgs(model))
    _, broker = processes()

    async def ask() -> None:
        await anext(engine.generate("x", SamplingParams(), "id"))

    os.kill(broker, signal.SIGSTOP)
    os.waitpid(broker, os.WUNTRACED)
    with monkeypatch.context() as patch:
        patch.setattr(_child, "WAIT_SECONDS", 0.01)
        try:
            with pytest.raises(EngineDeadError, match="silent"):
                engine.tokenizer.encode("x")
            with pytest.raises(EngineDeadError, match="silent"):
                asyncio.run(ask())
        finally:
            os.kill(broker, signal.SIGCONT)
    asyncio.run(ask())
    engine.shutdown()


@contextlib.contextmanager
def owner(model: str, then: str = "") -> Iterator[subprocess.Popen]:
    """Runs a script that opens a model and waits for the end of its input, as its forks do."""
    source = f"""
        import ctypes, hotseat, os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # Forking beside tqdm's thread.
        llm = hotseat.LLM(sys.argv[1])
        {then}
        print("ready", flush=True)
        sys.stdin.read()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(script(source, model), text=True, **pipes) as process:
        assert process.stdout.readline() == "ready\n"
        yield process


def test_all_is_free_when_the_interpreter_has_exited(model: str) -> None:
    with owner(model) as process:
        pids = processes()
    assert process.returncode == 0
    assert not any(map(running, pids))


@pytest.mark.parametrize("fork", ["1", "os.fork()", "ctypes.PyDLL(None).fork()"])
def test_all_is_freed_when_the_interpreter_is_killed_whatever_it_forked(
    model: str, fork: str
) -> None:
    with owner(model, f"if {fork} == 0: os.read(0, 1); os._exit(0)") as process:
        pids = processes()
        process.kill()
        eventually(lambda: not any(map(running, pids)))
        assert holders() == []


def test_a_fork_leaves_its_parents_model_alone_and_may_open_its_own(model: str) -> None:
    source = """
        import hotseat, os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # Forking beside tqdm's thread.
        llm = hotseat.LLM(sys.argv[1])
        if os.fork() == 0:
            try:
                llm.generate("x")
            except hotseat.ClosedError as error:
                print("forked" in str(error))
            llm.close()
            llm = hotseat.LLM(sys.argv[1])
        else:
            assert os.wait()[1] == 0
        print(len(llm.generate("x")))
    """
    assert output_of(script(source, model)) == "True\n1\n1\n"
    assert holders() == []


def test_thousands_of_calls_fit_in_1024_descriptors(model: str) -> None:
    source = """
        import asyncio, resource, sys
        from hotseat import LLM, AsyncEngineArgs, AsyncLLM, SamplingParams

        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        params = SamplingParams(max_tokens=4, ignore_eos=True)
        with LLM(sys.argv[1], max_num_seqs=16) as llm:
            chats = [[{"role": "user", "content": str(i)}] for i in range(3000)]
            print(sum(output.finished for output in llm.chat(chats, params, use_tqdm=False)))

        async def main():
            engine = AsyncLLM.from_engine_args(AsyncEngineArgs(sys.argv[1], max_num_seqs=16))

            async def ask(i):
                return [out async for out in engine.generate("x", params, str(i))][-1].finished

            print(sum(await asyncio.gather(*map(ask, range(3000)))))

        asyncio.run(main())
    """
    assert output_of(script(source, model)).split() == ["3000", "3000"]

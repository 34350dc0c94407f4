"""`LoRARequest` in every call that takes one."""

import asyncio
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

import tiny
from hotseat import (
    LLM,
    AsyncEngineArgs,
    AsyncLLMEngine,
    LoRARequest,
    PoolingParams,
    RequestError,
    SamplingParams,
)

GREEDY = SamplingParams(temperature=0, max_tokens=12)
CHAT = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def adapters(model: str, tmp_path_factory: pytest.TempPathFactory) -> list[LoRARequest]:
    root = tmp_path_factory.mktemp("adapters")
    return [LoRARequest(f"a{i}", i, tiny.write_adapter(root / str(i), model, i)) for i in (1, 2)]


@pytest.fixture(scope="module")
def llm(model: str) -> Iterator[LLM]:
    with LLM(model, dtype="float32", enable_lora=True, max_loras=2, max_model_len=256) as opened:
        yield opened


def text(llm: LLM, lora: Any) -> str:
    return llm.generate("Hi", GREEDY, lora_request=lora)[0].outputs[0].text


def test_each_prompt_has_its_own_adapter(llm: LLM, adapters: list[LoRARequest]) -> None:
    each = [adapters[0], None, adapters[1], adapters[1]]
    alone = [text(llm, lora) for lora in each]
    outputs = llm.generate(["Hi"] * 4, GREEDY, lora_request=each)
    assert [o.outputs[0].text for o in outputs] == alone and len(set(alone)) == 3
    assert [o.lora_request for o in outputs] == each

    chats = [o.outputs[0].text for o in llm.chat([CHAT] * 4, GREEDY, lora_request=each)]
    assert chats == [llm.chat(CHAT, GREEDY, False, lora)[0].outputs[0].text for lora in each]
    assert len(set(chats)) == 3


def test_an_adapter_is_a_model(llm: LLM, adapters: list[LoRARequest]) -> None:
    with LLM(adapters[0].path, dtype="float32", max_model_len=256) as tuned:
        assert text(tuned, None) == text(llm, adapters[0])


def test_lora_modules_warns_that_calls_choose(
    model: str, adapters: list[LoRARequest], caplog: pytest.LogCaptureFixture
) -> None:
    LLM(model, lora_modules=[f"a={adapters[0].path}"], max_model_len=256).close()
    assert "if it has a lora_request" in caplog.text


def test_a_call_takes_the_folder_as_it_is(
    llm: LLM,
    model: str,
    adapters: list[LoRARequest],
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    monkeypatch.chdir(tmp_path)
    for seed, same in enumerate(adapters, 1):
        tiny.write_adapter(tmp_path / "step", model, seed)
        assert text(llm, LoRARequest("step", 1, lora_local_path="step")) == text(llm, same)


def test_a_refusal_names_the_adapter(llm: LLM, model: str, tmp_path: Path) -> None:
    before = text(llm, None)
    wide = LoRARequest("wide", 1, tiny.write_adapter(tmp_path, model, 1, rank=17))
    with pytest.raises(
        RequestError, match=r"adapter wide: .* rank 17, .* up to 16: .* max_lora_rank"
    ):
        text(llm, wide)
    with pytest.raises(RequestError, match="lora_request has 2 entries for 1 prompts"):
        text(llm, [None, None])
    with pytest.raises(RequestError, match="lora_int_id"):
        LoRARequest("zero", 0, "folder")
    with pytest.raises(RequestError, match="lora_path"):
        LoRARequest("nowhere", 1)
    assert text(llm, None) == before


def test_pooling(model: str, adapters: list[LoRARequest]) -> None:
    each = [adapters[0], None, adapters[1]]
    with LLM(model, dtype="float32", convert="embed", enable_lora=True, max_model_len=256) as llm:
        alone = [llm.embed("Hi", lora_request=lora)[0].outputs.embedding for lora in each]
        mixed = llm.embed(["Hi"] * 3, lora_request=each)
        assert [o.outputs.embedding for o in mixed] == [pytest.approx(v, abs=1e-5) for v in alone]
        assert alone[0] != pytest.approx(alone[1], abs=1e-2)

        scores = [llm.score("Hi", "Ho", lora_request=lora)[0].outputs.score for lora in each]
        together = llm.score("Hi", ["Ho"] * 3, lora_request=each)
        assert [o.outputs.score for o in together] == pytest.approx(scores, abs=1e-5)
        assert len(set(scores)) == 3

    async def encode() -> list[float]:
        args = AsyncEngineArgs(model, dtype="float32", convert="embed", enable_lora=True)
        engine = AsyncLLMEngine(args)
        try:
            assert await engine.add_lora(adapters[0])
            [output] = [o async for o in engine.encode("Hi", PoolingParams(), "1", adapters[0])]
            return output.outputs.data.tolist()
        finally:
            engine.shutdown()

    assert asyncio.run(encode()) == pytest.approx(alone[0], abs=1e-5)


def test_async(llm: LLM, model: str, adapters: list[LoRARequest]) -> None:
    async def last(stream: Any) -> Any:
        return [output async for output in stream][-1].outputs[0].text

    async def run(engine: AsyncLLMEngine) -> list[str]:
        with pytest.raises(RequestError, match="not a LoRA adapter"):
            await engine.add_lora(LoRARequest("base", 3, model))
        streams = [engine.generate("Hi", GREEDY, a.name, lora_request=a) for a in adapters]
        streams.append(engine.chat(CHAT, GREEDY, "chat", lora_request=adapters[0]))
        return await asyncio.gather(*map(last, streams))

    engine = AsyncLLMEngine(AsyncEngineArgs(model, dtype="float32", enable_lora=True))
    try:
        got = asyncio.run(run(engine))
    finally:
        engine.shutdown()
    chat = llm.chat(CHAT, GREEDY, lora_request=adapters[0])[0].outputs[0].text
    assert got == [*(text(llm, a) for a in adapters), chat]

"""Embeddings, classes and scores. The Go scenarios check real models against their reference."""

import asyncio
import math
from collections.abc import Iterator
from pathlib import Path

import pytest

import tiny
from hotseat import LLM, AsyncEngineArgs, AsyncLLM, PoolingParams, RequestError

MATRYOSHKA = {"is_matryoshka": True}


@pytest.fixture(scope="module")
def embedder(model: str) -> Iterator[LLM]:
    with LLM(
        model, convert="embed", dtype="float32", max_model_len=64, hf_overrides=MATRYOSHKA
    ) as llm:
        yield llm


def vectors(llm: LLM, prompts: object, **kwargs: object) -> list[list[float]]:
    return [o.outputs.embedding for o in llm.embed(prompts, use_tqdm=False, **kwargs)]


def test_a_large_call_keeps_its_order(embedder: LLM) -> None:
    texts = [str(i) for i in range(1100)]
    outputs = embedder.embed(texts, use_tqdm=False)
    assert [bytes(o.prompt_token_ids).decode() for o in outputs] == texts
    assert outputs[0].outputs.hidden_size == tiny.HIDDEN
    assert math.hypot(*outputs[0].outputs.embedding) == pytest.approx(1, abs=1e-5)
    alone = vectors(embedder, {"prompt_token_ids": list(b"1099")})[0]
    assert outputs[-1].outputs.embedding == pytest.approx(alone, abs=1e-5)
    assert embedder.embed([], use_tqdm=False) == []


def test_each_prompt_may_have_its_own_parameters(embedder: LLM) -> None:
    params = [PoolingParams(use_activation=False), PoolingParams(dimensions=8)]
    raw, short = vectors(embedder, ["same"] * 2, pooling_params=params)
    assert short == pytest.approx([v / math.hypot(*raw[:8]) for v in raw[:8]], abs=1e-5)


def test_long_input_is_refused_or_cut(embedder: LLM) -> None:
    with pytest.raises(RequestError, match=r"prompt\[600\].*64 tokens.*65 tokens"):
        vectors(embedder, ["a"] * 600 + ["a" * 65])
    for kwargs in {"truncate_prompt_tokens": -1}, {"tokenization_kwargs": {"truncation": True}}:
        [output] = embedder.embed("a" * 64 + "b", use_tqdm=False, **kwargs)
        assert bytes(output.prompt_token_ids) == b"a" * 64


def test_an_embedder_scores_by_cosine(embedder: LLM) -> None:
    a, b = vectors(embedder, ["one", "two"])
    cosine = sum(x * y for x, y in zip(a, b, strict=True))
    for queries, want in ("one", [1, cosine]), (["two", "two"], [cosine, 1]):
        outputs = embedder.score(queries, ["one", "two"], use_tqdm=False)
        assert [o.outputs.score for o in outputs] == pytest.approx(want, abs=1e-5)
    with pytest.raises(RequestError, match="2 queries for 3 documents"):
        embedder.score(["a", "b"], ["a", "b", "c"])


def test_a_task_that_the_model_lacks_is_refused(embedder: LLM, other_model: str) -> None:
    assert embedder.supported_tasks == ("embed", "score")
    for call in embedder.generate, embedder.classify:
        with pytest.raises(RequestError, match="can only embed and score"):
            call("a", use_tqdm=False)
    with LLM(other_model) as llm, pytest.raises(RequestError, match='convert="embed"'):
        llm.embed("a", use_tqdm=False)


def test_the_task_in_the_parameters_counts(embedder: LLM) -> None:
    with pytest.raises(RequestError, match="can't classify"):
        embedder.encode("a", PoolingParams(task="classify"), use_tqdm=False)
    with pytest.raises(RequestError, match="task 'classify', but the call's is 'embed'"):
        embedder.embed("a", pooling_params=PoolingParams(task="classify"), use_tqdm=False)


def test_classify(tmp_path: Path) -> None:
    folder = tiny.write(tmp_path, seed=3, labels=3)
    with LLM(folder, runner="pooling", dtype="float32") as llm:
        params = [PoolingParams(), PoolingParams(use_activation=False)]
        probs, logits = (o.outputs for o in llm.classify(["a"] * 2, pooling_params=params))
    total = sum(map(math.exp, logits.probs))
    assert probs.num_classes == 3
    assert probs.probs == pytest.approx([math.exp(v) / total for v in logits.probs], abs=1e-5)


def test_encode_under_asyncio(embedder: LLM, model: str) -> None:
    engine = AsyncLLM.from_engine_args(AsyncEngineArgs(model, convert="embed", dtype="float32"))

    async def encode(text: str) -> list[float]:
        [output] = [o async for o in engine.encode(text, PoolingParams(), text)]
        assert output.request_id == text
        return output.outputs.data.tolist()

    async def both() -> list[list[float]]:
        return await asyncio.gather(encode("one"), encode("two"))

    try:
        for got, want in zip(asyncio.run(both()), vectors(embedder, ["one", "two"]), strict=True):
            assert got == pytest.approx(want, abs=1e-5)
    finally:
        engine.shutdown()

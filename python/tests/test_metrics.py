"""A model's metrics, and the resetting of its prefix cache."""

import asyncio

from hotseat import (
    LLM,
    AsyncEngineArgs,
    AsyncLLMEngine,
    Counter,
    Gauge,
    Histogram,
    SamplingParams,
)
from support import holders

PROMPT = list(b"These forty bytes fill two whole blocks.")
GREEDY = SamplingParams(temperature=0, max_tokens=3)


def test_metrics_count_what_the_calls_did(model: str) -> None:
    with LLM(model) as llm:
        for _ in range(2):
            llm.generate(PROMPT, GREEDY)
        metrics = {metric.name: metric for metric in llm.get_metrics()}
        labels = {"engine": "0", "model_name": model}
        for kind, name, value in [
            (Counter, "vllm:prompt_tokens", 80),
            (Counter, "vllm:generation_tokens", 6),
            (Counter, "vllm:prefix_cache_hits", 32),
            (Gauge, "vllm:num_requests_running", 0),
        ]:
            assert metrics[name] == kind(name, labels, value)
        lengths = metrics["vllm:request_generation_tokens"]
        assert isinstance(lengths, Histogram) and (lengths.count, lengths.sum) == (2, 6)
        assert [lengths.buckets[bound] for bound in ("2.0", "5.0", "+Inf")] == [0, 2, 2]

        llm.resize(num_replicas=2)
        tokens = [metric for metric in llm.get_metrics() if metric.name == "vllm:prompt_tokens"]
        assert [metric.labels["engine"] for metric in tokens] == ["0", "1"]

        llm.sleep()
        assert Counter("vllm:prompt_tokens", labels, 80) in llm.get_metrics()
        assert llm.reset_prefix_cache() is True
        assert holders() == []


def test_counts_outlive_a_sleep_but_not_the_model(model: str) -> None:
    def generated(llm: LLM) -> list[int]:
        counters = [metric for metric in llm.get_metrics() if isinstance(metric, Counter)]
        return [c.value for c in counters if c.name == "vllm:generation_tokens"]

    with LLM(model, gpu_memory_utilization=0.1) as llm:
        llm.generate(PROMPT, GREEDY)
        llm.sleep()
        with LLM(model, gpu_memory_utilization=0.1) as twin:
            llm.generate(PROMPT, GREEDY)
            assert (generated(llm), generated(twin)) == ([6], [0])
    with LLM(model) as llm:
        assert generated(llm) == [0]


def test_after_a_reset_a_prompt_is_computed_again(model: str) -> None:
    with LLM(model) as llm:
        cached = [llm.generate(PROMPT, GREEDY)[0].num_cached_tokens for _ in range(2)]
        assert llm.reset_prefix_cache() is True
        cached += [llm.generate(PROMPT, GREEDY)[0].num_cached_tokens for _ in range(2)]
    assert cached == [0, 32, 0, 32]


def test_a_reset_leaves_a_running_request_as_it_was(model: str) -> None:
    engine = AsyncLLMEngine(AsyncEngineArgs(model, dtype="float32"))

    async def run(resetting: bool) -> tuple[str, int | None]:
        params = SamplingParams(seed=1, min_tokens=200, max_tokens=200)
        async for output in engine.generate(PROMPT, params, "id"):
            result = output.outputs[0].text, output.num_cached_tokens
            assert not resetting or await engine.reset_prefix_cache(reset_running_requests=True)
        return result

    try:
        (text, _), again, last = [asyncio.run(run(resetting)) for resetting in (False, True, False)]
    finally:
        engine.shutdown()
    assert (again, last) == ((text, 32), (text, 0))

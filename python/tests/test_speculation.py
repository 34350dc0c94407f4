"""Speculative decoding, from the caller's side."""

from typing import Any

from hotseat import LLM, Counter, SamplingParams, Vector

PROMPT = "abc abc abc abd abc abc abc"
NGRAM = {"method": "ngram", "num_speculative_tokens": 12, "prompt_lookup_max": 1}
# The bias leaves a random model a few tokens to repeat.
FEW = {ord("a"): 50.0, ord("b"): 46.0, ord("c"): 45.0}
CALLS = [
    SamplingParams(temperature=0, max_tokens=40, logit_bias=FEW, logprobs=2),
    SamplingParams(n=2, seed=3, max_tokens=60, logit_bias=FEW, frequency_penalty=0.05),
    SamplingParams(temperature=0, max_tokens=40, logit_bias=FEW, stop="a" * 9),
]


def replies(llm: LLM) -> list[Any]:
    return [llm.generate(PROMPT, params)[0].outputs for params in CALLS]


def test_drafts_change_nothing_but_the_metrics(model: str) -> None:
    with LLM(model, dtype="float32") as llm:
        plain = replies(llm)
        assert not [metric for metric in llm.get_metrics() if "spec_decode" in metric.name]
    with LLM(model, dtype="float32", speculative_config=NGRAM) as llm:
        assert replies(llm) == plain
        metrics = {m.name.removeprefix("vllm:spec_decode_num_"): m for m in llm.get_metrics()}
    counts = {name: m.value for name, m in metrics.items() if isinstance(m, Counter)}
    assert 0 < counts["drafts"] < counts["accepted_tokens"] < counts["draft_tokens"]
    by_position = metrics["accepted_tokens_per_pos"]
    assert isinstance(by_position, Vector) and len(by_position.values) == 12
    assert by_position.values == sorted(by_position.values, reverse=True)
    assert sum(by_position.values) == counts["accepted_tokens"]

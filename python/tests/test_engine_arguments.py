"""The engine arguments that change what a model gives."""

import json
import shutil
from pathlib import Path

import pytest

from hotseat import LLM, EngineArgs, SamplingParams
from hotseat.errors import OptionError, RequestError
from support import eventually, holders

GREEDY = SamplingParams(temperature=0, max_tokens=8, ignore_eos=True, logprobs=1)


def test_overrides_without_a_tokenizer_match_an_edited_model(model: str, tmp_path: Path) -> None:
    edited = Path(shutil.copytree(model, tmp_path / "edited")) / "config.json"
    edited.write_text(json.dumps(json.loads(edited.read_text()) | {"rms_norm_eps": 0.5}))
    with LLM(edited.parent) as llm:
        [want] = llm.generate("Once", GREEDY)
    with LLM(model, hf_overrides={"rms_norm_eps": 0.5}, skip_tokenizer_init=True) as llm:
        [got] = llm.generate({"prompt_token_ids": want.prompt_token_ids}, GREEDY)
        with pytest.raises(RequestError, match="skip_tokenizer_init"):
            llm.generate("Once")
    assert (got.outputs[0].text, got.outputs[0].token_ids) == ("", want.outputs[0].token_ids)
    assert got.outputs[0].cumulative_logprob == want.outputs[0].cumulative_logprob


def test_defaults_modes_and_priorities(other_model: str) -> None:
    with LLM(
        other_model,
        generation_config="vllm",
        override_generation_config={"presence_penalty": 1.5},
        logprobs_mode="processed_logprobs",
        scheduling_policy="priority",
    ) as llm:
        assert llm.get_default_sampling_params() == SamplingParams(presence_penalty=1.5)
        outputs = llm.generate(["a", "b"], SamplingParams(top_k=1, logprobs=0), priority=[1, 0])
        assert [(o.prompt, o.outputs[0].cumulative_logprob) for o in outputs] == [
            ("a", 0),
            ("b", 0),
        ]
        with pytest.raises(RequestError, match="priority has 1 entries for 2 prompts"):
            llm.generate(["a", "b"], priority=[1])


def test_an_llm_opens_from_engine_args(model: str) -> None:
    args = EngineArgs(model, max_model_len=48, enable_expert_parallel=True)
    with LLM.from_engine_args(args) as llm:
        assert llm.model_config.max_model_len == 48


def test_all_faults_come_at_once(model: str) -> None:
    with pytest.raises(OptionError, match="(?s)headless.*did you mean seed.*logprobs_mode"):
        LLM(model, headless=True, sead=1, logprobs_mode="cooked")


def test_data_parallel_size_starts_that_many_replicas(model: str) -> None:
    with LLM(model, data_parallel_size=2) as llm:
        llm.generate("Once", GREEDY)
        eventually(lambda: len(holders()) == 2)

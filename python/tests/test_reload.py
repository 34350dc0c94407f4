"""Taking a model's files anew, and all that this package remembers of them."""

import asyncio
import json
from pathlib import Path
from typing import Any

import pytest

import tiny
from hotseat import LLM, AsyncEngineArgs, AsyncLLMEngine, LoadError, SamplingParams
from support import eventually, held

GREEDY = SamplingParams(temperature=0)


def answer(llm: LLM) -> list[int]:
    return llm.generate("Hello", GREEDY)[0].outputs[0].token_ids


def edit(path: Path, **fields: Any) -> None:
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def retrain(folder: Path) -> None:
    """Gives a model the weights of `other_model`, a shorter context and another end token."""
    tiny.write(folder, seed=2, temperature=0.25)
    edit(folder / "config.json", max_position_embeddings=512)
    edit(folder / "tokenizer_config.json", eos_token="<s>")


def test_everything_follows_a_reload(tmp_path: Path, other_model: str) -> None:
    with LLM(other_model) as llm:
        want = answer(llm)
    with LLM(tiny.write(tmp_path, seed=1)) as llm:
        tokenizer = llm.get_tokenizer()
        assert tokenizer.eos_token_id != tokenizer.bos_token_id
        assert llm.get_default_sampling_params().temperature == 1
        retrain(tmp_path)
        assert answer(llm) != want
        llm.reload()
        assert answer(llm) == want
        assert llm.model_config.max_model_len == llm.llm_engine.model_config.max_model_len == 512
        assert llm.get_default_sampling_params().temperature == 0.25
        assert tokenizer.eos_token_id == tokenizer.bos_token_id


def test_broken_files_leave_the_old_model_serving(tmp_path: Path) -> None:
    with LLM(tiny.write(tmp_path, seed=1)) as llm:
        before = answer(llm), llm.model_config
        (tmp_path / "model.safetensors").write_bytes(b"half a checkpoint")
        with pytest.raises(LoadError, match=r"model\.safetensors"):
            llm.reload()
        assert (answer(llm), llm.model_config) == before


def test_a_sleeping_model_changes_only_by_a_reload(tmp_path: Path) -> None:
    with LLM(tiny.write(tmp_path, seed=1)) as llm:
        before = answer(llm)
        llm.sleep()
        retrain(tmp_path)
        with pytest.raises(LoadError, match=r"LLM\.reload\(\)"):
            llm.wake_up()
        llm.reload()
        assert (llm.model_config.max_model_len, held()) == (512, set())
        assert answer(llm) != before


@pytest.mark.parametrize("cancel", [False, True])
def test_an_async_reload_ends_even_without_its_caller(tmp_path: Path, cancel: bool) -> None:
    async def main() -> None:
        engine = AsyncLLMEngine.from_engine_args(AsyncEngineArgs(tiny.write(tmp_path, seed=1)))
        assert engine.tokenizer.eos_token == "</s>"
        retrain(tmp_path)
        reload = asyncio.create_task(engine.reload())
        if cancel:
            await asyncio.sleep(0)  # It is sent, and this loop won't read the reply.
            eventually(lambda: engine.tokenizer._tokenize(prompt="")["max_model_len"] == 512)
            reload.cancel()
        await asyncio.wait([reload])
        assert reload.cancelled() == cancel
        assert (engine.model_config.max_model_len, engine.tokenizer.eos_token) == (512, "<s>")
        engine.shutdown()

    asyncio.run(main())

"""Programs that import vllm. Each runs in a process of its own, as the stand-in can't be undone."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from hotseat import LLM, SamplingParams
from support import DEADLINE, output_of, script

AS_VLLM = [sys.executable, "-W", "error", "-m", "hotseat.as_vllm"]


def write(folder: Path, files: dict[str, str]) -> None:
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(source))


@pytest.fixture
def real_vllm(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Installs a package named vllm, with a hook that finds a submodule as an editable one does."""
    files = {
        "vllm/__init__.py": "LLM = 'real'",
        "vllm/envs.py": "",
        "vllm-0.1.dist-info/METADATA": "Name: vllm\nVersion: 0.1\n",
        "sitecustomize.py": """
            import importlib.machinery, os, sys
            class Editable:
                def find_spec(name, path, target=None):
                    if name == "vllm.envs":
                        folder = os.path.join(os.path.dirname(__file__), "vllm")
                        return importlib.machinery.PathFinder.find_spec(name, [folder])
            sys.meta_path.append(Editable)
        """,
    }
    write(tmp_path / "site", files)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)


def test_every_module_gives_hotseats_own_names_and_starts_nothing() -> None:
    source = """
        import importlib, sys
        import hotseat, hotseat.as_vllm
        for module, names in hotseat.as_vllm._modules.MODULES.items():
            for name in names.split():
                value = getattr(importlib.import_module(module), name)
                assert name not in hotseat.__all__ or value is getattr(hotseat, name), name
        print(hotseat._child._child, {"torch", "transformers", "ray"} & set(sys.modules))
    """
    assert output_of(script(source)) == "None set()\n"


def test_it_wins_over_a_real_vllm_in_its_own_process_only(real_vllm: None) -> None:
    source = """
        import importlib.metadata, importlib.util, subprocess, sys
        import hotseat.as_vllm
        assert importlib.util.find_spec("vllm") and importlib.util.find_spec("vllm.lora.request")
        assert importlib.util.find_spec("vllm.absent") is None
        assert "vllm" in importlib.metadata.packages_distributions()["vllm"]
        assert importlib.metadata.version("pytest")
        import vllm
        assert vllm.LLM is hotseat.LLM
        assert vllm.sampling_params.SamplingParams is vllm.SamplingParams
        print(importlib.metadata.version("vllm"), vllm.__version__, flush=True)
        try:
            import vllm.envs
        except ModuleNotFoundError as error:
            print(error, flush=True)
        subprocess.run([sys.executable, "-c", "import vllm.envs; print(vllm.LLM)"])
    """
    assert output_of(script(source)).splitlines() == [
        "0.35.0 0.35.0",
        "hotseat stands in for vllm in this process, and has no vllm.envs",
        "real",
    ]


def test_it_refuses_to_come_after_a_real_vllm(real_vllm: None) -> None:
    result = subprocess.run(script("import vllm, hotseat.as_vllm"), capture_output=True, text=True)
    assert "import hotseat.as_vllm before it" in result.stderr


def test_what_hotseat_lacks_is_named() -> None:
    source = """
        import hotseat.as_vllm
        for line in [
            "from vllm import ModelRegistry",
            "from vllm.multimodal.utils import fetch_image",
            "import vllm.config; vllm.config.VllmConfig",
            "from vllm.sampling_params import BeamSearchParams; BeamSearchParams(2, 8)",
        ]:
            try:
                exec(line)
            except Exception as error:
                print(type(error).__name__, error)
    """
    lacks = "hotseat stands in for vllm in this process, and has no vllm."
    *lines, beams = output_of(script(source)).splitlines()
    assert lines == [
        f"ModuleNotFoundError {lacks}ModelRegistry",
        f"ModuleNotFoundError {lacks}multimodal",
        f"AttributeError {lacks}config.VllmConfig",
    ]
    assert beams.startswith("RequestError BeamSearchParams is not supported")


@pytest.mark.parametrize("target", [["tool/__main__.py"], ["tool"], ["-m", "tool"]])
def test_a_program_runs_as_python_would_run_it(tmp_path: Path, target: list[str]) -> None:
    source = """
        import importlib.util, os, sys
        print(__name__, sys.argv, os.path.abspath(sys.path[0]))
        print([bool(importlib.util.find_spec(name)) for name in ("tool", "neighbour")])
        sys.exit(7 if "vllm" in sys.modules or importlib.util.find_spec("vllm") else 3)
    """
    write(tmp_path, {"tool/__main__.py": source, "tool/neighbour.py": ""})
    plain, ours = (
        subprocess.run(
            [*python, *target, "-m", "--help"], cwd=tmp_path, capture_output=True, timeout=DEADLINE
        )
        for python in ([sys.executable], AS_VLLM)
    )
    assert (ours.returncode, ours.stdout, ours.stderr) == (7, plain.stdout, b"")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "usage: "),
        (["-m"], "usage: "),
        (["lm_eval"], "for a module, use -m lm_eval"),
        (["-m", "absent.tool"], "there is no module named 'absent.tool'"),
    ],
)
def test_a_bad_command_says_why(arguments: list[str], message: str) -> None:
    result = subprocess.run([*AS_VLLM, *arguments], capture_output=True, text=True)
    assert result.returncode != 0 and message in result.stderr and "Traceback" not in result.stderr


def test_the_calls_of_lm_eval_for_two_models_in_turn(
    model: str, other_model: str, tmp_path: Path
) -> None:
    """scripts/compare_lm_eval.py runs the real lm-eval, which needs torch."""
    files = {
        "transformers.py": """
            class AutoTokenizer:
                @classmethod
                def from_pretrained(cls, name, **options):
                    assert options["trust_remote_code"] is False and options["add_bos_token"]
                    return cls()
                def get_chat_template(self, chat_template=None, tools=None):
                    if chat_template is None:
                        raise ValueError("no template")
                    return chat_template
        """,
        "harness.py": """
            import sys
            from importlib.metadata import version
            from vllm import LLM, SamplingParams, TokensPrompt
            from vllm.distributed import cleanup_dist_env_and_memory
            from vllm.distributed.parallel_state import destroy_model_parallel
            from vllm.lora.request import LoRARequest
            from vllm.renderers.hf import resolve_chat_template
            from vllm.tokenizers import get_tokenizer

            assert [*map(int, version("vllm").split("."))] > [0, 9]
            for name in sys.argv[1:]:
                llm = LLM(
                    model=name, revision=None, dtype="auto", tokenizer=None, tokenizer_mode="auto",
                    tokenizer_revision=None, trust_remote_code=False, tensor_parallel_size=2,
                    max_model_len=None, max_num_seqs=None, quantization=None, seed=1234,
                    enable_lora=False, max_lora_rank=16,
                )
                tokenizer = get_tokenizer(
                    name, tokenizer_mode="auto", trust_remote_code=True, revision=None,
                    add_bos_token=True,
                )
                config = llm.llm_engine.model_config
                for template in (None, "mine"):
                    assert template == resolve_chat_template(
                        tokenizer=tokenizer, chat_template=template, tools=None, model_config=config
                    )

                def run(tokens, **params):
                    prompts = [TokensPrompt(prompt_token_ids=tokens)]
                    each = [SamplingParams(temperature=0, **params)]
                    return llm.generate(prompts, sampling_params=each, lora_request=None)[0]

                text = run(
                    list(b"Hello"), max_tokens=8, stop=["\\n", "</s>"], skip_special_tokens=False,
                    spaces_between_special_tokens=False,
                ).outputs[0].text
                tokens = list(f"Hello{text}".encode())
                scored = run(tokens, prompt_logprobs=1, max_tokens=1, detokenize=False)
                scores = scored.prompt_logprobs
                assert scores[0] is None and all(t in s for t, s in zip(tokens[1:], scores[1:]))
                best = [max(s, key=lambda token: s[token].logprob) for s in scores[5:]]
                print(config.max_model_len, text, bytes(best).decode())

                destroy_model_parallel()
                del llm.llm_engine.model_executor.driver_worker
                del llm.llm_engine.model_executor
                del llm
                cleanup_dist_env_and_memory()
        """,
    }
    write(tmp_path, files)
    expected = []
    for name in (model, other_model):
        with LLM(name, tensor_parallel_size=2) as llm:
            (output,) = llm.generate(list(b"Hello"), SamplingParams(temperature=0, max_tokens=8))
            expected.append(f"4096 {output.outputs[0].text} {output.outputs[0].text}")
    assert expected[0] != expected[1]
    command = [*AS_VLLM, "-m", "harness", model, other_model]
    assert output_of(command, cwd=tmp_path).splitlines() == expected

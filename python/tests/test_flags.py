"""The engine's arguments on a script's own command line."""

import argparse
import dataclasses
import pickle

import pytest

from hotseat import (
    LLM,
    AsyncEngineArgs,
    AsyncLLMEngine,
    EngineArgs,
    FlexibleArgumentParser,
    OptionError,
)


def parse(line: str) -> argparse.Namespace:
    return EngineArgs.add_cli_args(FlexibleArgumentParser()).parse_args(line.split())


def test_a_parsed_line_opens_a_model_with_no_note(
    model: str, caplog: pytest.LogCaptureFixture
) -> None:
    args = parse(f"--model {model} -tp 2 --max_model_len=1K --no-enable-prefix-caching")
    assert (args.tensor_parallel_size, args.enable_prefix_caching, args.seed) == (2, False, 0)
    engine_args = EngineArgs.from_cli_args(args)
    assert engine_args == EngineArgs(
        model, tensor_parallel_size=2, max_model_len="1K", enable_prefix_caching=False
    )
    for options in (vars(args), dataclasses.asdict(engine_args)):
        with LLM(**options) as llm:
            assert llm.model_config.max_model_len == 1024
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("--revision 2024", "revision", "2024"),
        ("--quantization None", "quantization", None),
        ("--gpu-memory-utilization 0.5", "gpu_memory_utilization", 0.5),
        ("--enforce_eager", "enforce_eager", True),
        ("--served-model-name a b", "served_model_name", ["a", "b"]),
        ("--tokenizer ./a_b.c", "tokenizer", "./a_b.c"),
        (
            '--hf-overrides {"a":1} --hf_overrides.b.c-d x',
            "hf_overrides",
            {"a": 1, "b": {"c_d": "x"}},
        ),
        ('--hf-overrides.a 1 --hf-overrides={"b":2}', "hf_overrides", {"b": 2}),
        (
            "-cc.mode=-1 -cc.ops+ a,b -cc.ops+ c",
            "compilation_config",
            {"mode": -1, "ops": [*"abc"]},
        ),
    ],
)
def test_each_form_of_value(line: str, name: str, value: object) -> None:
    assert getattr(EngineArgs.from_cli_args(parse(line)), name) == value


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--tensor-paralel-size 2", "unrecognized arguments: --tensor-paralel-size"),
        ("--hf-overrides.a", "expected one argument"),
        ("--hf-overrides..a 1", "one dot before each"),
        (f"--hf-overrides{'.a' * 33} 1", "from 1 to 32 keys"),
    ],
)
def test_a_bad_line_says_why(line: str, message: str, capsys: pytest.CaptureFixture[str]) -> None:
    with pytest.raises(SystemExit):
        parse(line)
    assert message in capsys.readouterr().err


def test_a_scripts_own_flags_stay_its_own() -> None:
    parser = FlexibleArgumentParser()
    parser.add_argument("--num_gpus", type=int)
    parser.set_defaults(model="mine", max_model_len=64)
    AsyncEngineArgs.add_cli_args(parser)
    parser.add_argument_group("later").add_argument("--task", default="sums")
    args = parser.parse_args(["--num_gpus", "8"])
    assert (args.num_gpus, args.task) == (8, "sums")
    assert AsyncEngineArgs.from_cli_args(args) == AsyncEngineArgs("mine", max_model_len=64)
    assert "--max-model-len N" in parser.format_help()
    assert "--swap-space" not in parser.format_help()


def test_an_argument_with_no_field_is_still_noted_or_refused(
    model: str, caplog: pytest.LogCaptureFixture
) -> None:
    noted = AsyncEngineArgs(model, max_cpu_loras=8)
    assert pickle.loads(pickle.dumps(dataclasses.replace(noted, seed=1))).max_cpu_loras == 8
    AsyncLLMEngine(noted).shutdown()
    assert caplog.messages == ["hotseat: max_cpu_loras has no effect in hotseat"]

    refused = EngineArgs.from_cli_args(parse(f"--model {model} --enable-prompt-embeds"))
    with pytest.raises(OptionError, match="enable_prompt_embeds"):
        LLM(**dataclasses.asdict(refused))
    with pytest.raises(TypeError, match="max_cpu_lors"):
        EngineArgs(model, max_cpu_lors=8)

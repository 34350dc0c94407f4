"""Importing the package, and what goes into opening a model."""

import dataclasses
import logging
import os
import pickle
import signal
import sys
from pathlib import Path
from typing import Any

import pytest

from hotseat import (
    LLM,
    AsyncEngineArgs,
    BusyError,
    LoadError,
    NeverFitsError,
    OptionError,
    _args,
    _child,
)
from support import cpu_only, held, holders, output_of, script

pytestmark = cpu_only


def test_the_import_is_light_and_starts_nothing() -> None:
    source = """
        import sys
        before = set(sys.modules)
        import hotseat, threading
        new = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(new - sys.stdlib_module_names, "asyncio" in new)
        print(threading.active_count(), hotseat._child._child)
    """
    assert output_of(script(source)) == "{'hotseat'} False\n1 None\n"


def test_each_open_brings_the_environment_and_directory_of_its_moment(
    model: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    with LLM(model):  # The child has started by now.
        (tmp_path / "nvidia").mkdir()
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("HOTSEAT_LIBRARY_PATH", "/mine")
        monkeypatch.setenv("HOTSEAT_DEVICES", "cpu/3")
        monkeypatch.setenv("HOTSEAT_RUNTIME_DIR", str(tmp_path / "runtime"))
        monkeypatch.chdir(Path(model).parent)
        with LLM(Path("first"), tensor_parallel_size=3) as llm:
            (holder,) = holders()
            assert (holder["app"], len(holder["devices"])) == ("first", 3)
            variables = Path(f"/proc/{holder['pid']}/environ").read_text()
            assert f"HOTSEAT_LIBRARY_PATH=/mine:{tmp_path}" in variables

            monkeypatch.chdir("/")
            llm.sleep()
            assert holders() == []
            assert len(llm.generate("It comes back from where it was.")) == 1


def test_the_binary_knows_every_argument_and_accepts_its_default(
    model: str, monkeypatch: pytest.MonkeyPatch, caplog: pytest.LogCaptureFixture
) -> None:
    arguments = dataclasses.asdict(AsyncEngineArgs(model))
    LLM(**arguments)
    assert caplog.messages == []
    monkeypatch.setattr(_args, "without_defaults", dict)
    LLM(**arguments)


def test_an_old_argument_gets_one_line(
    model: str, caplog: pytest.LogCaptureFixture, capsys: pytest.CaptureFixture[str]
) -> None:
    LLM(model, swap_space=4, worker_use_ray=False, use_tqdm_on_load=False)
    assert caplog.messages == ["hotseat: swap_space has no effect in hotseat"]
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"tensor_paralel_size": 2}, OptionError, "did you mean tensor_parallel_size"),
        ({"quantization": "awq"}, OptionError, "is not quantized with awq"),
        ({"quantization": "bitsandbytes"}, OptionError, "bitsandbytes is not supported"),
        ({"gpu_memory_utilization": 0}, OptionError, "gpu_memory_utilization"),
        ({"dtype": "int3"}, OptionError, "int3"),
        ({"max_model_len": 5000}, OptionError, "end at 4096"),
        ({"devices": "gpu"}, OptionError, "can't read"),
        ({"tensor_parallel_size": 3}, NeverFitsError, 'use devices="cpu/3"'),
        ({"hf_overrides": lambda config: config}, OptionError, "hf_overrides can't be a function"),
        ({"revision": object()}, OptionError, "can't be sent"),
        ({"model": None}, OptionError, "not None"),
        ({"model": "/no/such/folder"}, LoadError, "/no/such/folder"),
        ({"kv_cache_memory_bytes": "100TiB"}, NeverFitsError, "100 TiB"),
    ],
)
def test_a_bad_open_says_why(
    model: str, arguments: dict[str, Any], kind: type[Exception], message: str
) -> None:
    with pytest.raises(kind, match=message):
        LLM(**{"model": model} | arguments)
    assert holders() == []


def test_a_pinned_model_is_named_as_being_in_the_way(model: str, other_model: str) -> None:
    with LLM(model, num_gpus=2, pinned=True), pytest.raises(BusyError, match="wait=") as busy:
        LLM(other_model)
    assert [holder.name for holder in pickle.loads(pickle.dumps(busy.value)).holders] == [model]


def test_ctrl_c_ends_an_open_that_waits(model: str, other_model: str) -> None:
    def interrupt(record: logging.LogRecord) -> bool:
        assert model in record.getMessage()
        os.kill(os.getpid(), signal.SIGINT)
        return True

    logger = logging.getLogger("hotseat")
    with LLM(model, num_gpus=2, pinned=True):
        logger.addFilter(interrupt)
        try:
            with pytest.raises(KeyboardInterrupt):
                LLM(other_model, wait=3600)
        finally:
            logger.removeFilter(interrupt)
    with LLM(other_model):  # It would be numbered if the first were still there.
        assert held() == {other_model}


def test_a_binary_of_another_version_is_refused(
    model: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(_child, "PROTOCOL", 0)
    with pytest.raises(LoadError, match="reinstall"):
        LLM(model)


@pytest.mark.parametrize(
    ("binary", "message"),
    [("/no/such/file", "LoadError can't run /no/such/file"), (sys.executable, "exited with 2")],
)
def test_a_binary_that_is_missing_or_is_not_hotseat(binary: str, message: str) -> None:
    source = """
        import hotseat, os, sys
        os.environ["HOTSEAT_EXECUTABLE"] = sys.argv[1]
        try:
            hotseat.LLM("model")
        except hotseat.HotseatError as error:
            print(type(error).__name__, error)
    """
    assert message in output_of(script(source, binary))

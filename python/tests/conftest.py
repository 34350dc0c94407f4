"""Every test runs real models, on two slices of the CPU or of HOTSEAT_TEST_DEVICES."""

import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

import tiny
from support import DEVICE, SOURCE, holders

sys.path.insert(0, str(SOURCE))

# A shell starts a background job with SIGINT ignored, and the tests of Ctrl-C would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    if "HOTSEAT_EXECUTABLE" not in os.environ:
        pytest.exit("build ./cmd/hotseat, and name the binary in HOTSEAT_EXECUTABLE", 2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOTSEAT_EXECUTABLE", os.path.abspath(os.environ["HOTSEAT_EXECUTABLE"]))
        patch.setenv("HOTSEAT_RUNTIME_DIR", str(tmp_path_factory.mktemp("runtime")))
        patch.setenv("HOTSEAT_DEVICES", f"{DEVICE}/2")
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("PYTHONPATH", str(SOURCE), prepend=os.pathsep)
        yield


@pytest.fixture(scope="module", autouse=True)
def nothing_left(environment: None) -> Iterator[None]:
    yield
    assert holders() == []


@pytest.fixture(scope="session")
def model(tmp_path_factory: pytest.TempPathFactory) -> str:
    return tiny.write(Path(tmp_path_factory.mktemp("models"), "first"), seed=1)


@pytest.fixture(scope="session")
def other_model(tmp_path_factory: pytest.TempPathFactory) -> str:
    folder = Path(tmp_path_factory.mktemp("models"), "second")
    return tiny.write(folder, seed=2, temperature=0.5, top_k=1, max_new_tokens=5)

"""What the tests share, besides fixtures."""

import json
import os
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

SOURCE = Path(__file__).parent.parent
DEVICE = os.environ.get("HOTSEAT_TEST_DEVICES") or "cpu"
DEADLINE = 120  # Seconds. Only a test that fails waits this long.

cpu_only = pytest.mark.skipif(DEVICE != "cpu", reason="it doesn't depend on the device")
full_only = pytest.mark.skipif(
    os.environ.get("HOTSEAT_TEST_FULL") != "1",
    reason="it needs Go and a package index: set HOTSEAT_TEST_FULL=1",
)


def holders() -> list[dict[str, Any]]:
    """Gives what `hotseat ps` sees."""
    command = [os.environ["HOTSEAT_EXECUTABLE"], "ps", "--json"]
    return json.loads(subprocess.check_output(command, timeout=DEADLINE))


def held() -> set[str]:
    """Gives the names of the models that hold devices."""
    return {holder["app"] for holder in holders() if not holder["spare"]}


def running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def parent_of(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def script(source: str, *arguments: str) -> list[str]:
    """Gives the command that runs source, with warnings as errors."""
    return [sys.executable, "-W", "error", "-c", textwrap.dedent(source), *arguments]


def output_of(command: list[Any], **options: Any) -> str:
    options.setdefault("timeout", DEADLINE)
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result.stdout

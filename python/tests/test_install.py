"""Each way to install gives the package and the command, with nothing from the checkout."""

import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from support import SOURCE, full_only, output_of

pytestmark = full_only

BUILD_SECONDS = 900  # With an empty Go cache, on a slow machine.
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]

JOB = """
import sys
from hotseat import LLM, SamplingParams

def job():
    llm = LLM(sys.argv[1], tensor_parallel_size=2, trust_remote_code=True, load_format="pt")
    return llm.generate("Hello", SamplingParams(temperature=0))[0].outputs[0].text

assert sys.modules["hotseat"].__file__.startswith(sys.prefix)
assert job() == job()
print(job())
"""


@pytest.fixture(scope="module")
def clone(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A new repository of the working tree, so that changes are tested before their commit."""
    clone = tmp_path_factory.mktemp("clone")
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in output_of(listing, cwd=SOURCE.parent).split("\0"):
        if (SOURCE.parent / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(SOURCE.parent / name, clone / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "x"]):
        output_of([*git, *command], cwd=clone)
    return clone


def build_wheel(clone: Path, folder: Path) -> Path:
    output_of([*PIP, "wheel", "--no-deps", "-w", folder, clone], timeout=BUILD_SECONDS)
    (wheel,) = folder.glob("*.whl")
    assert not wheel.name.endswith("-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        (metadata,) = (archive.read(name) for name in names if name.endswith("/METADATA"))
    assert "hotseat/py.typed" in names
    assert not [name for name in names if "test" in name]
    assert b"Provides-Extra: cuda" in metadata
    return wheel


@pytest.mark.parametrize("way", ["clone", "wheel", "git"])
def test_install(way: str, clone: Path, model: str, tmp_path: Path) -> None:
    if way == "wheel":
        target = str(build_wheel(clone, tmp_path / "dist"))
    else:
        target = {"clone": ".", "git": f"git+{clone.as_uri()}"}[way]
    scripts = tmp_path / "venv" / "bin"
    env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "HOTSEAT_EXECUTABLE")}
    output_of([sys.executable, "-m", "venv", "--without-pip", scripts.parent])
    install = [*PIP, "--python", scripts / "python", "install", target]
    output_of(install, cwd=clone, env=env, timeout=BUILD_SECONDS)

    outside = {"cwd": tmp_path, "env": env | {"PATH": ""}}
    (tmp_path / "job.py").write_text(JOB)
    text = output_of([scripts / "python", "job.py", model], **outside)
    run = [scripts / "hotseat", "run", model, "Hello", "--raw", "-tp", "2", "--temperature", "0"]
    assert len(text.strip()) == 16
    assert output_of([*run, "--max-tokens", "16"], **outside) == text

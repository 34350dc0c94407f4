"""Answers for vllm in Python's import system and its package metadata, ahead of a real one."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.metadata
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from . import _modules


def install() -> None:
    if "vllm" in sys.modules:
        raise ImportError("the real vllm has been imported: import hotseat.as_vllm before it")
    sys.meta_path.insert(0, _Finder())


def _exists(name: str) -> bool:
    """Whether a module is in the table, or is a package on the way to one that is."""
    return any(f"{known}.".startswith(f"{name}.") for known in _modules.MODULES)


def _lacks(name: str) -> str:
    return f"hotseat stands in for vllm in this process, and has no {name}"


class _Finder(importlib.metadata.DistributionFinder, importlib.abc.Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] != "vllm":
            return None
        if _exists(name):
            return ModuleSpec(name, self, origin=_modules.__file__, is_package=True)
        # importlib.util.find_spec only asks, and its callers expect None. An import gets an error
        # instead, which says why and keeps later finders from loading part of the real vLLM.
        if sys._getframe(2).f_globals["__name__"] == "importlib.util":
            return None
        raise ModuleNotFoundError(_lacks(name))

    def exec_module(self, module: ModuleType) -> None:
        def missing(attribute: str) -> ModuleType:
            name = f"{module.__name__}.{attribute}"
            if _exists(name):  # The real package has imported its submodules.
                return importlib.import_module(name)
            raise AttributeError(_lacks(name))

        contents = _modules.contents(module.__name__)
        vars(module).update(contents, __file__=_modules.__file__, __getattr__=missing)

    def find_distributions(
        self, context: importlib.metadata.DistributionFinder.Context | None = None
    ) -> Iterator[importlib.metadata.Distribution]:
        # A caller that names its own folders wants only what is installed in them.
        if (
            context is None
            or (context.name or "vllm").lower() == "vllm"
            and context.path == sys.path
        ):
            yield _Distribution()


class _Distribution(importlib.metadata.Distribution):
    """What `importlib.metadata.version("vllm")` and its kin read."""

    def read_text(self, filename: str) -> str | None:
        metadata = f"Metadata-Version: 2.1\nName: vllm\nVersion: {_modules.VERSION}\n"
        return {"METADATA": metadata, "top_level.txt": "vllm\n"}.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Any:
        return Path(__file__).parent / path

"""A model in the child process, and the blocking calls on it."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from . import _args, _child, _ray
from ._child import Connection, Message
from ._display import LoadDisplay
from .errors import EngineDeadError, HotseatError, OptionError

_T = TypeVar("_T")

_handles = itertools.count(1)


class Model:
    """Loads a model, which stays open until `close` or until `owner` is garbage.

    Nothing here refers to the owner, so that its last reference is the script's own.
    """

    def __init__(
        self, owner: object, model: str | os.PathLike[str], options: Mapping[str, Any]
    ) -> None:
        if not isinstance(model, str | os.PathLike) or not model:
            raise OptionError(f"model must be a folder or a Hugging Face id, not {model!r}")
        given = _args.without_defaults(_args.flattened(options))
        if callable(given.get("hf_overrides")):
            raise OptionError("hf_overrides can't be a function: give the keys to change as a dict")
        self.name = os.fspath(model)
        self.served_name = given.pop("served_model_name", self.name)
        self.bars = bool(given.pop("use_tqdm_on_load", True))
        self.closed = False
        env = _environment()
        _ray.adapt(given, env)

        self.child = _child.current()
        self.handle = next(_handles)
        # At exit, all models end together with the child.
        weakref.finalize(owner, self.close).atexit = False
        opening = {
            "protocol": _child.PROTOCOL,
            "model": self.name,
            "options": given,
            "env": [f"{name}={value}" for name, value in env.items()],
            "dir": _directory(),
        }
        try:
            self._facts = self.call("open", opening)
        except BaseException:
            self.close()  # An interrupt may have come just after the load.
            raise

    def run(self, calls: Iterable[Message], take: Callable[[int, Message], None]) -> None:
        """Makes calls side by side, and passes `take` each reply with data, and its call's index.

        The first error, or an interrupt, cancels them all.
        """
        connection, display = Connection(self.child), LoadDisplay(self.bars)
        unfinished = 0
        try:
            for unfinished, call in enumerate(calls, 1):
                connection.send({**call, "id": unfinished, "handle": self.handle})
            while unfinished:
                for reply in connection.receive():
                    display.follow(reply)
                    if failure := reply.get("error"):
                        raise _child.exception(failure)
                    if "data" in reply:
                        take(reply["id"] - 1, reply)
                    unfinished -= "done" in reply
        finally:
            connection.close(wait=unfinished > 0)
            display.close()

    def call(self, op: str, body: Message | None = None, path: str = "") -> Message:
        """Makes one call, and gives its result, which is empty if it has none."""
        result: Message = {}
        call = {"op": op, "path": path, "body": body}
        self.run([call], lambda _, reply: result.update(reply["data"]))
        return result

    @property
    def info(self) -> Message:
        """The replica's /tokenizer_info."""
        return self.remember("info", lambda: self.call("info"))

    @property
    def max_model_len(self) -> int:
        return self.remember("max_model_len", lambda: int(self.info["max_model_len"]))

    def remember(self, key: str, fetch: Callable[[], _T]) -> _T:
        """Gives a fact about the model's files, which is fetched only once between reloads."""
        facts = self._facts  # What is fetched across a reload goes into the dict that it drops.
        if key not in facts:
            facts[key] = fetch()
        fact: _T = facts[key]
        return fact

    @contextlib.contextmanager
    def reloading(self) -> Iterator[Message]:
        """Surrounds a reload, whose result must be put into the dict that this gives."""
        facts: Message = {}
        try:
            yield facts
        except HotseatError:
            raise  # The old model serves on, and what is known of it still holds.
        except BaseException:
            self._facts = {}  # The reload goes on without its caller.
            raise
        self._facts = facts

    def resize(self, ranks: int | None, replicas: int | None) -> None:
        self.call("resize", {"ranks": ranks, "replicas": replicas})

    def close(self) -> None:
        """Returns once the devices are free, also if another thread began the closing."""
        if self.child.alive and not self.closed:
            with contextlib.suppress(EngineDeadError):  # Its models die with it.
                self.call("close")
        self.closed = True


def _environment() -> dict[str, str]:
    """The caller's variables now, and where pip has put NVIDIA's libraries, or PyTorch has."""
    env = dict(os.environ)
    packages = [os.path.abspath(p) for p in sys.path if os.path.isdir(os.path.join(p, "nvidia"))]
    if folders := [*filter(None, [env.get("HOTSEAT_LIBRARY_PATH")]), *packages]:
        env["HOTSEAT_LIBRARY_PATH"] = os.pathsep.join(folders)
    return env


def _directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:  # It has been removed. Only a relative path needs it.
        return ""

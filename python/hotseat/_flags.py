"""The binary's table of options, as the flags of a script's own argument parser."""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from . import _child

# It is far above the three levels of any real dotted flag.
MAX_KEY_DEPTH = 32

# How many words follow the flags of each kind that doesn't take exactly one.
_NARGS: dict[str, int | str] = {"bool": 0, "WORD...": "+"}


class Option(NamedTuple):
    name: str
    kind: str  # What help calls its value, such as N. Three are special: bool, JSON and WORD...
    help: str = ""  # Empty for those that only have no effect, or are refused.
    short: str = ""


@functools.cache
def options() -> dict[str, Option]:
    """Gives every option that the binary knows, by name. Asking starts the child process."""
    replies: _child.Message = {}
    connection = _child.Connection(_child.current())
    try:
        connection.send({"op": "options", "id": 1})
        while "done" not in replies:
            for reply in connection.receive():
                replies |= reply
    finally:
        connection.close(wait=False)
    if "error" in replies:
        raise _child.exception(replies["error"])
    return {option["name"]: Option(**option) for option in replies["data"]}


class _Flag(argparse.Action):
    """Stores an option. The binary checks its value when the model is opened."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        if self.nargs == 0:
            values = not str(option_string).startswith("--no-")
        setattr(namespace, self.dest, values)


def add(
    parser: argparse.ArgumentParser, table: Iterable[Option], defaults: Mapping[str, Any]
) -> None:
    """Adds a flag for each option.

    The table has names that vLLM's `EngineArgs` lacks, such as num_gpus, and a script may have
    made those its own. So the script's flags win, whether it adds them before these or after.
    """
    global _latest
    _latest, parser.conflict_handler = parser, "resolve"
    taken = {action.dest for action in parser._actions} | set(parser._option_string_actions)
    group = parser.add_argument_group("engine arguments")
    for name, kind, description, short in table:
        flag = "--" + name.replace("_", "-")
        if name in taken or flag in taken:
            continue
        spellings = [flag, short, f"--no-{flag[2:]}" if kind == "bool" else ""]
        group.add_argument(
            *(spelling for spelling in spellings if spelling and spelling not in taken),
            action=_Flag,
            nargs=_NARGS.get(kind),
            type=functools.partial(_typed, kind),
            default=parser._defaults.get(name, defaults.get(name)),
            metavar=kind.rstrip("."),
            help=description.replace("%", "%%") or argparse.SUPPRESS,
        )


_latest: argparse.ArgumentParser | None = None  # The last that `add` was given.


def scripts_own() -> set[str]:
    """Gives the arguments that are the script's, in the parser that last got the engine's."""
    actions = _latest._actions if _latest else []
    return {action.dest for action in actions if not isinstance(action, _Flag)}


def _typed(kind: str, text: str) -> Any:
    """Gives a flag's value the type that scripts compute with, where its text allows that."""
    if text == "None":
        return None
    return _json_or_text(text) if kind in ("N", "SHARE", "SIZE", "JSON", "string") else text


def _json_or_text(text: str) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


class FlexibleArgumentParser(argparse.ArgumentParser):
    """Takes `--max_tokens` for `--max-tokens`, and `--flag.key 1` for `--flag '{"key": 1}'`."""

    def __init__(self, *args: Any, add_json_tip: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        words = list(sys.argv[1:] if args is None else args)
        end = words.index("--") if "--" in words else len(words)
        plain = self._join_keys([self._respell(word) for word in words[:end]])
        return super().parse_known_args(plain + words[end:], namespace)

    def _respell(self, word: str) -> str:
        """Turns a flag's underscores into dashes, unless the script named it with underscores."""
        flag = _flag_of(word)
        if not flag.startswith("--") or flag in self._option_string_actions:
            return word
        return flag.replace("_", "-") + word[len(flag) :]

    def _join_keys(self, words: Sequence[str]) -> list[str]:
        """Puts each dotted flag's value into an object, and gives that flag the object."""
        joined: list[str] = []
        objects: dict[str, dict[str, Any]] = {}
        rest = iter(enumerate(words))
        for i, word in rest:
            flag = _flag_of(word)
            action = self._option_string_actions.get(flag)
            path, equals, text = word[len(flag) :].partition("=")
            if action is None or not path:
                joined.append(word)
                if action is not None:  # Later keys go into an object that is given whole.
                    whole = _json_or_text(text if equals else "".join(words[i + 1 : i + 2]))
                    objects[action.dest] = whole if isinstance(whole, dict) else {}
                continue
            if not equals and i + 1 == len(words):
                self.error(f"argument {word}: expected one argument")
            root = objects.setdefault(action.dest, {})
            self._set_key(root, flag, path[1:], text if equals else next(rest)[1])
            joined += [flag, json.dumps(root)]
        return joined

    def _set_key(self, root: dict[str, Any], flag: str, path: str, text: str) -> None:
        """With a + after the last key, the text is words with commas, which join its list."""
        *outer, last = keys = path.removesuffix("+").replace("-", "_").split(".")
        if "" in keys or len(keys) > MAX_KEY_DEPTH:
            self.error(f"{flag} needs from 1 to {MAX_KEY_DEPTH} keys, with one dot before each")
        for key in outer:
            if not isinstance(root.get(key), dict):
                root[key] = {}
            root = root[key]
        if path.endswith("+"):
            earlier = root.get(last)
            root[last] = (earlier if isinstance(earlier, list) else []) + text.split(",")
        else:
            root[last] = _json_or_text(text)


def _flag_of(word: str) -> str:
    return re.split("[.=]", word, maxsplit=1)[0]

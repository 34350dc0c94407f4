"""Progress bars and notes. tqdm is imported on first need, since it is slow to import."""

from __future__ import annotations

import logging
import select
import sys
import time
from collections.abc import Callable
from typing import Any

from ._child import Message

logger = logging.getLogger("hotseat")

_TITLES = {"downloading": "Downloading", "loading": "Loading weights"}


def _stderr_is_stuck() -> bool:
    """Whether standard error is a pipe that is full, or whose reader has gone."""
    poll = select.poll()
    try:
        poll.register(sys.stderr, select.POLLOUT)
    except (OSError, TypeError, ValueError):  # It isn't a file, as in a notebook.
        return False
    return [events for _, events in poll.poll(0)] != [select.POLLOUT]


class _LossyStderr:
    """Standard error, but it drops what it would have to wait to write."""

    def write(self, text: str) -> None:
        if not _stderr_is_stuck():
            sys.stderr.write(text)

    def flush(self) -> None:
        if not _stderr_is_stuck():
            sys.stderr.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


def _tqdm(**options: Any) -> Any:
    # In a notebook without ipywidgets, tqdm.auto warns before it settles for text.
    if "ipykernel" in sys.modules and _installed("ipywidgets"):
        from tqdm.auto import tqdm as widget

        return widget(**options)
    from tqdm import tqdm

    # With a file of its own, tqdm measures the terminal only if it is told to.
    return tqdm(file=_LossyStderr(), dynamic_ncols=True, **options)


def _installed(package: str) -> bool:
    from importlib.util import find_spec

    return find_spec(package) is not None


class LoadDisplay:
    """Shows the events of a model's loads: a bar for each stage with a size, or else a line."""

    def __init__(self, bars: bool) -> None:
        self._bars = bars
        self._bar: Any = None
        self._stage = ""
        self._line = ""

    def follow(self, reply: Message) -> None:
        """Takes every reply of a connection, since a result means that the load is over."""
        event = reply.get("event")
        if event is None:
            if "id" in reply:
                self.close()
        elif event["stage"] in ("note", "warning", "waiting"):
            self._say(event)
        elif self._bars and event["stage"] in _TITLES and "total" in event:
            self._advance(event)

    def _say(self, event: Message) -> None:
        prefix = "" if event["stage"] == "note" else f"{event['stage']}: "
        line = prefix + event.get("text", "")
        # A program without handlers of its own logs to standard error.
        if line != self._line and (logger.hasHandlers() or not _stderr_is_stuck()):
            self._line = line
            # Python shows nothing below a warning until a program sets up logging.
            logger.warning("hotseat: %s", line)

    def _advance(self, event: Message) -> None:
        if event["stage"] != self._stage:
            self.close()
            self._stage = event["stage"]
            self._bar = _tqdm(
                desc=_TITLES[self._stage], total=event["total"], unit="B", unit_scale=True
            )
        self._bar.total = event["total"]
        self._bar.update(event.get("done", 0) - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar, self._stage = None, ""


class PromptBar:
    """Counts the prompts that are done. `use_tqdm` is a switch, or a callable to make the bar."""

    def __init__(self, use_tqdm: bool | Callable[..., Any], total: int) -> None:
        make = use_tqdm if callable(use_tqdm) else _tqdm
        self._bar = make(total=total, desc="Processed prompts") if use_tqdm else None
        self._began = time.monotonic()
        self._read = self._written = 0

    def advance(self, prompt_tokens: int, output_tokens: int) -> None:
        if self._bar is None:
            return
        self._read += prompt_tokens
        self._written += output_tokens
        seconds = time.monotonic() - self._began
        self._bar.postfix = (
            f"input: {self._read / seconds:.0f} toks/s, "
            f"output: {self._written / seconds:.0f} toks/s"
        )
        self._bar.update(1)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

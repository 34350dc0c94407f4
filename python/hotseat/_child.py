"""The one `hotseat broker` process that holds all of this interpreter's models.

Its standard input is a socket, the door, and it exits when that closes. Each
connection to it is a new pair of sockets, one of which is sent through the door.
That takes a single system call and no lock, so a finalizer or a signal handler
may do it at any moment. internal/broker has the other end, and the protocol.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import shutil
import socket
import subprocess
import sysconfig
import threading
from pathlib import Path
from typing import Any

from . import errors

PROTOCOL = 3

# The child sends a heartbeat, so silence means that it is frozen. Silence is counted
# in short waits: one long one would also run out while both processes were suspended.
WAIT_SECONDS = 5.0
SILENT_WAITS = 12

Message = dict[str, Any]


class Child:
    """A running broker. Only the process that started it may use it."""

    def __init__(self) -> None:
        self._owner = os.getpid()
        command = [find_executable(), "broker"]
        self._door, far = socket.socketpair()
        try:
            # In a session of its own it is out of reach of Ctrl-C and a notebook's interrupt.
            self._process = subprocess.Popen(
                command,
                stdin=far.fileno(),
                stdout=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
        except OSError as error:
            self._door.close()
            raise errors.LoadError(f"can't run {command[0]}: {error.strerror}") from error
        finally:
            far.close()

    @property
    def owned(self) -> bool:
        """False in a fork."""
        return os.getpid() == self._owner

    @property
    def alive(self) -> bool:
        return self.owned and self._process.poll() is None

    def check_owned(self) -> None:
        if not self.owned:
            raise errors.ClosedError(
                f"the model belongs to process {self._owner}, which this one was forked from: "
                "use it there, or open another here"
            )

    def dial(self) -> socket.socket:
        self.check_owned()
        near, far = socket.socketpair()
        with far:
            try:
                socket.send_fds(self._door, [b"\0"], [far.fileno()])
            except OSError as error:
                near.close()
                raise self.lost(error.strerror or "failed") from error
        return near

    def lost(self, symptom: str) -> errors.EngineDeadError:
        """Describes a connection that failed, by the child's exit status if it has one."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            status = self._process.wait(timeout=1)
            ending = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
            symptom = f"it {ending}, so open the model again"
        return errors.EngineDeadError(f"lost the hotseat process {self._process.pid}: {symptom}")

    def stop(self) -> None:
        """Returns once every model's devices are free."""
        with self._door, contextlib.suppress(OSError):
            self._door.shutdown(socket.SHUT_RDWR)  # Unlike close, this reaches every copy.
        try:
            self._process.wait(timeout=WAIT_SECONDS * SILENT_WAITS)
        except subprocess.TimeoutExpired:
            self._process.kill()  # Its replicas follow.

    def disown(self) -> None:
        """Lets go of a fork's copy, which would keep the child alive."""
        self._door.close()
        self._process.returncode = 0  # Or Popen would warn that it still runs.


class Connection:
    """Calls and their replies, as lines of JSON, for one thread or one event loop."""

    def __init__(self, child: Child) -> None:
        self._child = child
        self._socket = child.dial()
        self._socket.settimeout(WAIT_SECONDS)
        self._unread = bytearray()
        self._silent_waits = 0

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, call: Message) -> None:
        try:
            line = json.dumps(call, allow_nan=False, separators=(",", ":"), default=_plain)
        except (TypeError, ValueError) as error:
            kind = errors.OptionError if call["op"] == "open" else errors.RequestError
            raise kind(f"an argument can't be sent to the model: {error}") from None
        unsent = memoryview(line.encode() + b"\n")
        while unsent:
            try:
                unsent = unsent[self._socket.send(unsent) :]
                self._silent_waits = 0
            except TimeoutError:
                self.count_silence()
            except OSError as error:
                raise self._child.lost(error.strerror or "failed") from error

    def receive(self) -> list[Message]:
        """Gives the replies that have arrived, after one wait at most. There may be none."""
        try:
            data = self._socket.recv(1 << 18)
        except TimeoutError:
            self.count_silence()
            return []
        except OSError as error:
            raise self._child.lost(error.strerror or "failed") from error
        if not data:
            raise self._child.lost("it closed the connection")
        self._silent_waits = 0
        self._unread += data
        if b"\n" not in data:
            return []
        *lines, self._unread = self._unread.split(b"\n")
        return [json.loads(line) for line in lines]

    def count_silence(self) -> None:
        self._silent_waits += 1
        if self._silent_waits >= SILENT_WAITS:
            raise self._child.lost(f"it has been silent for {WAIT_SECONDS * SILENT_WAITS:g} s")

    def close(self, *, wait: bool) -> None:
        """Cancels the calls under way. With `wait`, they are over when this returns."""
        with self._socket, contextlib.suppress(OSError):
            if self._child.owned:
                self._socket.shutdown(socket.SHUT_WR)  # Unlike close, this reaches every copy.
                while wait and self._socket.recv(1 << 18):
                    pass


def exception(failure: Message) -> errors.HotseatError:
    """Gives the exception for the error in a reply."""
    name, message = failure["class"], failure["message"]
    if name == "BusyError":
        return errors.BusyError(message, [errors.Holder(**h) for h in failure.get("holders", [])])
    if name == "RequestError":
        return errors.RequestError(message, failure.get("param"))
    kind: type[errors.HotseatError] = getattr(errors, name)
    return kind(message)


def _plain(value: Any) -> Any:
    """Converts what scripts pass in place of JSON's own types."""
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers and arrays.
        return value.tolist()
    if hasattr(value, "total_seconds"):
        return value.total_seconds()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, set | frozenset | range):
        return list(value)
    if type(value).__module__ == "torch":  # A dtype.
        return str(value).removeprefix("torch.")
    raise TypeError(f"{value!r} is not a string, a number, a list or a dict")


def find_executable() -> str:
    """Finds the binary: the one named, or else the one that was installed with this package."""
    if named := os.environ.get("HOTSEAT_EXECUTABLE"):
        return os.path.abspath(shutil.which(named) or named)
    packages = Path(__file__).absolute().parent.parent
    folders = [packages / "bin"]  # Where pip install --target puts it.
    if packages.name.endswith("-packages"):  # PREFIX/lib/pythonX.Y/site-packages
        folders.append(packages.parent.parent.parent / "bin")
    folders.append(Path(sysconfig.get_path("scripts")))
    path = os.pathsep.join([*map(str, folders), *os.get_exec_path()])
    if found := shutil.which("hotseat", path=path):
        return os.path.abspath(found)
    raise errors.LoadError(
        f"can't find the hotseat binary in {folders[-1]} or on PATH: "
        "install the package with pip, or name the binary in HOTSEAT_EXECUTABLE"
    )


_child: Child | None = None
_starting = threading.Lock()


def current() -> Child:
    """Gives this process's child, after starting it if there is none or it has died."""
    global _child
    with _starting:
        if _child is not None and not _child.alive:
            _stop()
        if _child is None:
            _child = Child()
        return _child


def _stop() -> None:
    global _child
    child, _child = _child, None
    if child is not None and child.owned:
        child.stop()


def _after_fork() -> None:
    global _child, _starting
    if _child is not None:
        _child.disown()
    _child, _starting = None, threading.Lock()


atexit.register(_stop)
os.register_at_fork(after_in_child=_after_fork)

"""A model works whatever has become of standard error."""

import contextlib
import os
import subprocess

import pytest

from support import DEADLINE, script


@pytest.mark.parametrize("reader", ["stuck", "gone"])
def test_bars_and_notes_do_not_wait_on_a_pipe(model: str, reader: str) -> None:
    source = """
        import sys, hotseat
        with hotseat.LLM(sys.argv[1], swap_space=4) as llm:  # The option gets a note.
            print(len(llm.generate(["a", "b", "c"])))
    """
    read, write = os.pipe()
    with open(read, "rb") as unread, open(write, "wb") as pipe:
        os.set_blocking(write, False)
        with contextlib.suppress(BlockingIOError):
            while True:
                os.write(write, bytes(4096))
        os.set_blocking(write, True)
        if reader == "gone":
            unread.close()
        output = subprocess.check_output(script(source, model), stderr=pipe, timeout=DEADLINE)
    assert output == b"3\n"

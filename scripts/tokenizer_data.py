"""The folder of the tokenizer fixtures, and the generated text that the Go tests mirror."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

DATA = Path(__file__).parent.parent / "internal/hf/tokenizer/testdata"
FRAGMENTS = json.loads((DATA / "fragments.json").read_text(encoding="utf-8"))


def draws(seed: int) -> Iterator[int]:
    """Knuth's linear congruential generator, which is as short to write in Go."""
    while True:
        seed = (seed * 6364136223846793005 + 1442695040888963407) % 2**64
        yield seed >> 33


def generate(seed: int) -> str:
    draw = draws(seed)
    groups = [FRAGMENTS[next(draw) % len(FRAGMENTS)] for _ in range(next(draw) % 24)]
    return "".join(group[next(draw) % len(group)] for group in groups)


def write(path: Path, value: Any) -> None:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    path.write_text(text + "\n", encoding="utf-8")

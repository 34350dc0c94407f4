"""Write the tokenizer fixtures: small tokenizers, and what AutoTokenizer makes of them.

    python scripts/tokenizer_fixtures.py [STYLE ... | real]

Needs transformers, sentencepiece and protobuf. The tokenizers are trained on
generated text, and stored as each model family stores its own. The Go tests generate
the same strings from fragments.json, so digests are enough to compare thousands.
"""

import hashlib
import shutil
import sys
from pathlib import Path
from typing import Any

from tokenizer_data import DATA, draws, generate, write
from tokenizer_styles import STYLES
from transformers import AutoTokenizer

REAL = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "EleutherAI/pythia-70m",
    "ibm-granite/granite-3.1-1b-a400m-instruct",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
]
BATCH = 100  # strings to a digest


def spaced(ids: list[int]) -> str:
    return f"[{' '.join(map(str, ids))}]"


def digest(lines: list[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:12]


def framed(tokenizer: Any, seed: int) -> str:
    """A truncated text, and a truncated pair with its token types."""
    tokenizer.truncation_side = "left" if seed % 4 == 0 else "right"
    cut = {"truncation": True, "max_length": 6 + seed % 90}
    pair = tokenizer(generate(seed), "a" + generate(seed + 1), return_token_type_ids=True, **cut)
    single = tokenizer.encode(generate(seed), **cut)
    return " ".join(map(spaced, (single, pair["input_ids"], pair["token_type_ids"])))


def transcript(tokenizer: Any, seed: int, any_ids: bool) -> str:
    """What one generated string comes to. With any_ids, random ids are decoded too."""
    text = generate(seed)
    ids = tokenizer.encode(text, add_special_tokens=seed % 2 == 0)
    draw = draws(seed)
    noise = [next(draw) % len(tokenizer) for _ in range(12 if any_ids else 0)]
    texts = [
        tokenizer.decode(some, skip_special_tokens=skip, clean_up_tokenization_spaces=False)
        for some, skip in ((ids, False), (ids, True), (noise, False))
    ]
    return spaced(ids) + " " + "|".join(texts)


def expect(source: str | Path, count: int) -> dict[str, Any]:
    tokenizer = AutoTokenizer.from_pretrained(source)
    # Byte fallback turns a whole run of bytes into U+FFFD for one bad byte, which a stream can't.
    any_ids = "ByteFallback" not in str(tokenizer.backend_tokenizer.decoder)
    lines = [transcript(tokenizer, seed, any_ids) for seed in range(count)]
    expected = {
        "size": len(tokenizer),
        "eos": -1 if tokenizer.eos_token_id is None else tokenizer.eos_token_id,
        "special": tokenizer.special_tokens_map,
        "anyIDs": any_ids,
        "first": lines[:20] if isinstance(source, Path) else [],
        "digests": [digest(lines[i : i + BATCH]) for i in range(0, count, BATCH)],
    }
    if tokenizer.sep_token:
        expected["framed"] = digest([framed(tokenizer, seed) for seed in range(3 * BATCH)])
    return expected


def main() -> None:
    wanted = sys.argv[1:]
    for style in STYLES:
        folder = DATA / style.__name__.removeprefix("style_")
        if wanted and folder.name not in wanted:
            continue
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        model_type, config = style(folder)
        write(folder / "config.json", {"model_type": model_type})
        write(folder / "tokenizer_config.json", config)
        write(folder / "expected.json", expect(folder, 2000))
    if not wanted or "real" in wanted:
        write(DATA / "real.json", {name: expect(name, 10000) for name in REAL})


if __name__ == "__main__":
    main()

"""Times hotseat's token masks beside llguidance's, on the same schemas, tokens and vocabulary.

    python bench/grammar.py --schemas schemas.jsonl.gz --tokenizer llama3/tokenizer.model

The schemas are MaskBench's cases as gzipped JSON lines, and the tokenizer is a file in tiktoken's
format. It needs Go and llguidance. Each engine compiles a schema afresh, and then computes a mask
before each token of its valid instances. Times are the CPU time of the whole process, so they count
Go's collector and not the machine's other work.
"""

import argparse
import base64
import ctypes
import gzip
import json
import subprocess
import tempfile
from pathlib import Path
from time import process_time_ns
from typing import Any

from llguidance import LLMatcher, LLTokenizer

Case = dict[str, Any]  # A schema's text, and the tokens of its valid instances.
Timing = dict[str, Any]  # The nanoseconds of compiling, and of each mask with its token's advance.

LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPECIAL_TOKENS = 256  # They follow the ordinary ones, and the first ends a reply.


def read_cases(path: Path, tokenizer: Any) -> list[Case]:
    cases = []
    with gzip.open(path) as lines:
        for case in map(json.loads, lines):
            texts = [
                json.dumps(test["data"], ensure_ascii=False)
                for test in case.get("tests") or []
                if test["valid"]
            ]
            cases.append(
                {
                    "schema": json.dumps(case["schema"]),
                    "replies": [tokenizer.tokenize_str(t) for t in texts],
                }
            )
    return cases


def time_llguidance(case: Case, tokenizer: Any) -> Timing | None:
    """Give None if the schema is refused, or an instance rejected."""
    words = (tokenizer.vocab_size + 31) // 32
    mask = (ctypes.c_uint32 * words)()
    address = ctypes.addressof(mask)
    start = process_time_ns()
    matcher = LLMatcher(
        tokenizer, '{"grammars": [{"json_schema": ' + case["schema"] + "}]}", log_level=0
    )
    timing: Timing = {"compile": process_time_ns() - start, "masks": []}
    for reply in case["replies"]:
        fork = matcher.deep_copy()  # Copies share their lexer's cache.
        for token in reply:
            start = process_time_ns()
            fork.unsafe_compute_mask_ptr(address, 4 * words)
            taken = fork.consume_token(token)
            timing["masks"].append(process_time_ns() - start)
            if not taken:
                return None
    return None if matcher.is_error() else timing


def time_hotseat(cases: list[Case], tokens: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        workload = Path(folder, "workload.json")
        workload.write_text(
            json.dumps({"tokens": tokens, "special": SPECIAL_TOKENS, "cases": cases})
        )
        command = [
            "go",
            "test",
            "./internal/grammar",
            "-count=1",
            "-run=^TestSpeed$",
            "-cpu=1",
            f"-workload={workload}",
        ]
        subprocess.run(command, cwd=Path(__file__).parent.parent, check=True)
        result: dict[str, Any] = json.loads(Path(f"{workload}.out").read_text())
        return result


def summary(nanoseconds: list[int]) -> str:
    times = sorted(t / 1000 for t in nanoseconds)
    figures = [
        sum(times) / len(times),
        times[len(times) // 2],
        times[len(times) * 99 // 100],
        times[-1],
    ]
    return " | ".join(f"{figure:,.0f}" for figure in figures)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--schemas", type=Path, required=True)
    parser.add_argument("--tokenizer", type=Path, required=True)
    args = parser.parse_args()

    tokens = [line.split()[0] for line in args.tokenizer.read_text().splitlines()]
    tokenizer = LLTokenizer.from_tiktoken(
        encoder={base64.b64decode(token): i for i, token in enumerate(tokens)},
        special_tokens={f"<|special_{i}|>": len(tokens) + i for i in range(SPECIAL_TOKENS)},
        pattern=LLAMA3_SPLIT,
        eos_token=len(tokens),
    )
    cases = read_cases(args.schemas, tokenizer)
    ours = time_hotseat(cases, tokens)
    engines = {
        "hotseat": ours["cases"],
        "llguidance": [time_llguidance(case, tokenizer) for case in cases],
    }

    shared = [i for i in range(len(cases)) if all(timings[i] for timings in engines.values())]
    print(f"hotseat arranges {tokenizer.vocab_size} tokens in {ours['vocabulary'] / 1e6:.0f} ms")
    print("| Engine | Schemas | Count | Of | Mean, µs | Median | 99th percentile | Most |")
    print("| --- " * 8 + "|")
    for name, timings in engines.items():
        for label, chosen in (
            ("shared", [timings[i] for i in shared]),
            ("all it takes", [t for t in timings if t]),
        ):
            masks = [t for timing in chosen for t in timing["masks"]]
            compiles = [timing["compile"] for timing in chosen]
            print(f"| {name} | {label} | {len(masks):,} | masks | {summary(masks)} |")
            print(f"| {name} | {label} | {len(chosen):,} | compiles | {summary(compiles)} |")


if __name__ == "__main__":
    main()

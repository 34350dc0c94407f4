"""Measures a checkpoint's perplexity in hotseat, and in transformers for comparison.

    python bench/perplexity.py MODEL "--dtype float32" "--dtype bfloat16 -tp 2" --transformers

Each quoted argument is one run's flags. The text is cut into windows that are scored apart.
With --transformers, a run passes if it is within 1% of transformers in float32 on the same files,
which for a quantized checkpoint needs the package that transformers reads it with.
"""

import argparse
import json
import math
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from tokenizers import Tokenizer

TEXT = Path(__file__).with_name("perplexity.txt")  # Frozen pages of this project's docs.
WINDOW = 1024


def hotseat_logprobs(command: list[str], windows: list[list[int]]) -> list[float]:
    body = {"prompt": windows, "max_tokens": 0, "echo": True, "logprobs": 0}
    request = {"custom_id": "text", "method": "POST", "url": "/v1/completions", "body": body}
    with tempfile.TemporaryDirectory() as folder:
        requests, replies = Path(folder, "in.jsonl"), Path(folder, "out.jsonl")
        requests.write_text(json.dumps(request) + "\n")
        subprocess.run([*command, "-i", str(requests), "-o", str(replies)], check=True)
        choices = json.loads(replies.read_text())["response"]["body"]["choices"]
    return [x for choice in choices for x in choice["logprobs"]["token_logprobs"][1:]]


def transformers_logprobs(folder: Path, windows: list[list[int]]) -> list[float]:
    # These take seconds to import, and only this comparison needs them.
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    scores: list[float] = []
    with torch.no_grad():
        for window in windows:
            logits = model(torch.tensor([window]), use_cache=False).logits[0, :-1]
            scores += logits.log_softmax(-1)[range(len(logits)), window[1:]].tolist()
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path, help="a folder")
    parser.add_argument("runs", nargs="*")
    parser.add_argument("--transformers", action="store_true")
    parser.add_argument("--text", type=Path, default=TEXT)
    parser.add_argument("--hotseat", default="hotseat")
    args = parser.parse_intermixed_args()

    tokenizer = Tokenizer.from_file(str(args.model / "tokenizer.json"))
    ids = tokenizer.encode(args.text.read_text(), add_special_tokens=False).ids
    windows = [ids[end - WINDOW : end] for end in range(WINDOW, len(ids) + 1, WINDOW)]
    if not windows:
        parser.error(f"{args.text} has {len(ids)} tokens, and a window needs {WINDOW}")

    def report(name: str, logprobs: list[float]) -> float:
        perplexity = math.exp(-fmean(logprobs))
        print(f"{name}: perplexity {perplexity:.4f} over {len(logprobs)} tokens", flush=True)
        return perplexity

    command = [args.hotseat, "run-batch", "--model", str(args.model)]
    ours = [
        report(f"hotseat {run}", hotseat_logprobs(command + shlex.split(run), windows))
        for run in args.runs
    ]
    if args.transformers:
        theirs = report("transformers", transformers_logprobs(args.model, windows))
        if not all(abs(perplexity / theirs - 1) <= 0.01 for perplexity in ours):
            sys.exit("a run is more than 1% from transformers")


if __name__ == "__main__":
    main()

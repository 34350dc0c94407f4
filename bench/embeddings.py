"""Times hotseat and sentence-transformers on the same passages, and compares the vectors.

python bench/embeddings.py [MODEL] [--device cpu|cuda] [--passages 10000] [--dtype float32]

Needs sentence-transformers and hotseat's Python package. The passages are runs of 20 to 120 words
from perplexity.txt. A time runs from a list of strings to all of the vectors, after a warm-up.
sentence-transformers gets the best of several batch sizes, tried on a sample.
"""

import argparse
import random
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy
import torch
from sentence_transformers import SentenceTransformer

from hotseat import LLM

BATCH_SIZES = {"cpu": [16, 32, 64], "cuda": [128, 256, 512, 1024]}
# The largest difference between two values of an embedding that still counts as agreement.
TOLERANCE = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}


def make_passages(count: int, seed: int) -> list[str]:
    """They are all different, so that no cache can help."""
    words = Path(__file__).with_name("perplexity.txt").read_text(encoding="utf-8").split()
    rng, passages = random.Random(seed), []
    for i in range(count):
        length = rng.randint(20, 120)
        start = rng.randrange(len(words) - length)
        passages.append(" ".join([f"{seed}.{i}", *words[start : start + length]]))
    return passages


def timed(embed: Callable[..., Any], passages: Sequence[str], **kwargs: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = embed(passages, **kwargs)
    return time.perf_counter() - start, result


def run_peer(args: argparse.Namespace, sample: list[str], passages: list[str]) -> tuple[float, Any]:
    dtype = getattr(torch, args.dtype)
    model = SentenceTransformer(args.model, device=args.device, model_kwargs={"dtype": dtype})
    model.encode(sample)
    best = min(BATCH_SIZES[args.device], key=lambda n: timed(model.encode, sample, batch_size=n)[0])
    print(
        f"sentence-transformers: batches of {best}, {torch.get_num_threads()} threads", flush=True
    )
    return timed(model.encode, passages, batch_size=best)


def run_hotseat(
    args: argparse.Namespace, sample: list[str], passages: list[str]
) -> tuple[float, Any]:
    options: dict[str, Any] = {"truncate_prompt_tokens": -1, "use_tqdm": False}
    device = "cpu" if args.device == "cpu" else "cuda:0"
    with LLM(args.model, devices=device, dtype=args.dtype, use_tqdm_on_load=False) as llm:
        llm.embed(sample, **options)
        seconds, outputs = timed(llm.embed, passages, **options)
    print(f"{len(passages)} passages, {sum(len(o.prompt_token_ids) for o in outputs)} tokens")
    return seconds, numpy.array([o.outputs.embedding for o in outputs])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--device", choices=BATCH_SIZES, default="cpu")
    parser.add_argument("--passages", type=int, default=10_000)
    parser.add_argument("--dtype", choices=TOLERANCE, default="float32")
    args = parser.parse_args()

    passages = make_passages(args.passages, seed=1)
    sample = make_passages(min(args.passages, 4 * max(BATCH_SIZES[args.device])), seed=2)
    ours, our_vectors = run_hotseat(args, sample, passages)
    theirs, their_vectors = run_peer(args, sample, passages)
    for name, seconds in ("hotseat", ours), ("sentence-transformers", theirs):
        print(f"{name}: {seconds:.2f} s, {args.passages / seconds:.0f} passages/s")
    difference = float(abs(our_vectors - their_vectors).max())
    print(
        f"hotseat is {theirs / ours:.2f} times as fast; the largest difference is {difference:.1e}"
    )
    if not difference <= TOLERANCE[args.dtype]:
        sys.exit(f"the vectors disagree by more than {TOLERANCE[args.dtype]}")


if __name__ == "__main__":
    main()

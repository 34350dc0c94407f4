"""Checks that a model gives the same logprobs in a batch of any size as it does alone.

    python bench/batches.py MODEL

Each size of step has its own kernels, and some of their faults show only at a real model's size.
Every copy of one prompt is made to decode the same tokens. The figure is the mean difference
from a lone copy's logprobs, for the copy that differs most. Rounding leaves under 0.2 or so.
FP8 activations are far coarser, and in a random Llama they alone can reach the limit.
"""

import argparse
import json
import statistics
import sys

from hotseat import LLM, SamplingParams

SIZES = [2, 4, 8, 16, 32, 48, 64, 96, 128, 256, 512]
PROMPT = list(range(1000, 1016))
FORCED, STEPS = 2000, 12
LIMIT = 0.5  # Unrelated logprobs of a random checkpoint differ by about three times this.


def logprobs(llm: LLM, copies: int) -> list[list[float]]:
    params = SamplingParams(temperature=0, max_tokens=STEPS, allowed_token_ids=[FORCED], logprobs=0)
    outputs = llm.generate([PROMPT] * copies, params, use_tqdm=False)
    return [[step[FORCED].logprob for step in each.outputs[0].logprobs or []] for each in outputs]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("--engine-args", type=json.loads, default={}, help="JSON")
    args = parser.parse_args()
    with LLM(args.model, enable_prefix_caching=False, **args.engine_args) as llm:
        (alone,) = logprobs(llm, 1)
        worst = {
            size: max(
                statistics.fmean(abs(a - b) for a, b in zip(alone, copy, strict=True))
                for copy in logprobs(llm, size)
            )
            for size in SIZES
        }
    print(*(f"{size}: {difference:.3f}" for size, difference in worst.items()), sep=", ")
    if max(worst.values()) > LIMIT:
        sys.exit(f"a difference over {LIMIT} is more than 16-bit rounding")


if __name__ == "__main__":
    main()

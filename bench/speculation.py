"""Times one stream with and without speculation, on text that repeats and text that doesn't.

    python bench/speculation.py HuggingFaceTB/SmolLM2-135M-Instruct --devices cpu

The model must have real weights and a chat template. The two engines take turns, and the gain is
the median over pairs of runs. A run is a whole call, with its prompt found in the prefix cache.
With `--speculative-config null` both engines are plain, which shows the machine's noise.
"""

import argparse
import json
import statistics
import time
from dataclasses import dataclass

from hotseat import LLM, Counter, Histogram, SamplingParams

CODE = '''\
class Shelf:
    """Books that can be lent and taken back."""

    def __init__(self):
        self.books = {}
        self.lent = {}

    def add(self, title, copies=1):
        if copies < 1:
            raise ValueError("a shelf needs at least one copy")
        self.books[title] = self.books.get(title, 0) + copies

    def lend(self, title, reader):
        if self.books.get(title, 0) == 0:
            raise KeyError(f"no copy of {title} is left")
        self.books[title] -= 1
        self.lent.setdefault(reader, []).append(title)

    def take_back(self, title, reader):
        self.lent[reader].remove(title)
        self.books[title] += 1

    def overdue(self, limit):
        return sorted(reader for reader, titles in self.lent.items() if len(titles) > limit)
'''

LETTER = """\
Dear Maria, thank you for your order of twelve oak chairs and two round tables. They will leave \
our workshop on Monday, and should reach your restaurant by noon on Tuesday. The driver will call \
an hour ahead, and will need someone to sign for them. Each chair has been oiled twice, so please \
keep them away from the stove for a week. If anything arrives scratched, send us a photograph and \
we will replace it at no charge. The invoice is due within thirty days. We hope that your guests \
enjoy them, Maria, and that the opening goes well.
"""


@dataclass
class Task:
    prompt: str
    opening: str  # Of the reply. Without the first edit, so small a model only copies.
    temperature: float = 0  # Its greedy prose soon repeats itself.


TASKS = {
    "edit code": Task(
        f"Rename self.books to self.stock in this code.\n\n```python\n{CODE}```",
        "```python\n" + CODE[: CODE.index("self.books")] + "self.stock",
    ),
    "copy prose": Task(f"Copy this letter, with Helen for Maria.\n\n{LETTER}", "Dear Helen, thank"),
    "story": Task("Write a long story about a lighthouse keeper who finds a map.", "Once", 0.8),
    "essay": Task("Explain in detail how volcanoes form, and change the climate.", "A", 0.8),
}


@dataclass
class Run:
    seconds: float
    tokens: list[int]
    text: str
    steps: int
    guesses: int
    accepted: int

    @property
    def rate(self) -> float:
        return len(self.tokens) / self.seconds


def counts(llm: LLM) -> tuple[int, int, int]:
    """Give the steps, the drafted tokens and the accepted ones so far."""
    metrics = llm.get_metrics()
    totals = {m.name: m.value for m in metrics if isinstance(m, Counter)}
    totals |= {m.name: m.count for m in metrics if isinstance(m, Histogram)}
    return (
        totals["vllm:iteration_tokens_total"],
        totals.get("vllm:spec_decode_num_draft_tokens", 0),
        totals.get("vllm:spec_decode_num_accepted_tokens", 0),
    )


def run(llm: LLM, task: Task) -> Run:
    params = SamplingParams(temperature=task.temperature, seed=0, max_tokens=256)
    messages = [
        {"role": "user", "content": task.prompt},
        {"role": "assistant", "content": task.opening},
    ]
    before, start = counts(llm), time.perf_counter()
    output = llm.chat(
        messages, params, add_generation_prompt=False, continue_final_message=True, use_tqdm=False
    )[0].outputs[0]
    seconds = time.perf_counter() - start
    steps, guesses, accepted = (now - then for now, then in zip(counts(llm), before, strict=True))
    return Run(seconds, list(output.token_ids), output.text, steps, guesses, accepted)


def compare(plain: LLM, drafting: LLM, task: str, args: argparse.Namespace) -> None:
    pairs = []
    for turn in range(1 + args.runs):
        order = 1 if turn % 2 else -1  # Neither engine always goes first.
        pairs.append([run(llm, TASKS[task]) for llm in (plain, drafting)[::order]][::order])
    del pairs[0]  # It filled the prefix cache and captured graphs.
    slow, fast = (statistics.median(r.rate for r in runs) for runs in zip(*pairs, strict=True))
    ratios = [after.rate / before.rate for before, after in pairs]
    base, last = pairs[-1]
    print(
        f"{task}: {slow:.0f} -> {fast:.0f} tokens/s, {statistics.median(ratios):.3f} times",
        f"({min(ratios):.2f} to {max(ratios):.2f});",
        f"{len(last.tokens)} tokens in {last.steps} steps;",
        f"{last.accepted} of {last.guesses} guesses accepted;",
        "the same tokens" if last.tokens == base.tokens else "other tokens",
        flush=True,
    )
    if args.show:
        print(last.text)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("--devices", default="cuda:0")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--show", action="store_true", help="print the replies")
    parser.add_argument(
        "--speculative-config",
        type=json.loads,
        default={
            "method": "ngram",
            "num_speculative_tokens": 7,
            "prompt_lookup_min": 2,
            "prompt_lookup_max": 5,
        },
    )
    args = parser.parse_args()

    def open_model(config: dict[str, object] | None) -> LLM:
        return LLM(
            args.model,
            devices=args.devices,
            dtype=args.dtype,
            max_model_len=2048,
            max_num_seqs=8,
            speculative_config=config,
            use_tqdm_on_load=False,
        )

    with open_model(None) as plain, open_model(args.speculative_config) as drafting:
        for task in args.tasks:
            compare(plain, drafting, task, args)


if __name__ == "__main__":
    main()

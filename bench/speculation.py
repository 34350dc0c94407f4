"""Times one stream with and without speculation, on text that repeats and text that doesn't.

    python bench/speculation.py HuggingFaceTB/SmolLM2-135M-Instruct --devices cpu

The model must have real weights and a chat template. The two engines take turns, and the gain is
the geometric mean over pairs of runs. A run is a whole call, with its prompt found in the prefix
cache, and each pair has a seed of its own. Where its memory lies can make one process faster
than another for good, so a small gain needs several `--loads` of the engines.
With `--speculative-config null` both engines are plain, which shows the machine's noise.
"""

import argparse
import contextlib
import json
import math
import os
import signal
import statistics
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path

from hotseat import LLM, Counter, Histogram, SamplingParams

SLICE_SECONDS = 0.04  # A few steps on the CPU.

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


Pair = tuple[Run, Run]  # Without speculation, and with it.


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


def run(llm: LLM, task: Task, seed: int) -> Run:
    params = SamplingParams(temperature=task.temperature, seed=seed, max_tokens=256)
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


def replicas(pid: int) -> set[int]:
    """Gives the processes that run models, at or under this one."""
    if Path(f"/proc/{pid}/cmdline").read_text().startswith("hotseat-replica"):
        return {pid}
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return {n for path in lists for child in path.read_text().split() for n in replicas(int(child))}


class Engine:
    """A model and, on the CPU, the process that runs it."""

    def __init__(self, args: argparse.Namespace, config: dict[str, object] | None) -> None:
        self.on_cpu = args.devices == "cpu"
        others = replicas(os.getpid()) if self.on_cpu else set()
        self.llm = LLM(
            args.model,
            devices=args.devices,
            dtype=args.dtype,
            max_model_len=2048,
            max_num_seqs=8,
            speculative_config=config,
            use_tqdm_on_load=False,
        )
        if self.on_cpu:
            (self.pid,) = replicas(os.getpid()) - others


def run_in_turn(engines: list[Engine], task: Task, seed: int) -> list[Run]:
    return [run(engine.llm, task, seed) for engine in engines]


def run_in_slices(engines: list[Engine], task: Task, seed: int) -> list[Run]:
    """Starts all the runs, but lets only one engine go at a time, and counts only that time.

    A shared host's speed changes by tens of percent from one second to the next, so whole
    runs can't be compared closely. This is no use for a GPU, which a signal doesn't stop.
    """
    seconds = [0.0] * len(engines)
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        for engine in engines:
            stack.callback(os.kill, engine.pid, signal.SIGCONT)
            os.kill(engine.pid, signal.SIGSTOP)
        jobs = [pool.submit(run, engine.llm, task, seed) for engine in engines]
        while unfinished := [i for i, job in enumerate(jobs) if not job.done()]:
            for i in unfinished:
                start = time.perf_counter()
                os.kill(engines[i].pid, signal.SIGCONT)
                wait([jobs[i]], timeout=SLICE_SECONDS)
                os.kill(engines[i].pid, signal.SIGSTOP)
                seconds[i] += time.perf_counter() - start
    return [replace(job.result(), seconds=own) for job, own in zip(jobs, seconds, strict=True)]


def compare(engines: list[Engine], task: Task, seeds: range) -> list[Pair]:
    run_both, pairs = run_in_slices if engines[0].on_cpu else run_in_turn, []
    for seed in (seeds[0], *seeds):
        order = 1 if seed % 2 else -1  # Neither engine always goes first.
        before, after = run_both(engines[::order], task, seed)[::order]
        pairs.append((before, after))
    return pairs[1:]  # The first filled the prefix cache and captured graphs.


def report(task: str, loads: list[list[Pair]]) -> None:
    """The pairs of one load share its luck, so the error is taken between loads if it can be."""
    logs = [[math.log(after.rate / before.rate) for before, after in load] for load in loads]
    samples = [statistics.mean(load) for load in logs] if len(logs) > 1 else logs[0]
    gain = math.exp(statistics.mean(samples))
    error = gain * statistics.stdev(samples) / len(samples) ** 0.5 if samples[1:] else math.nan
    pairs = [pair for load in loads for pair in load]
    slow, fast = zip(*pairs, strict=True)
    before, after = (statistics.geometric_mean(r.rate for r in runs) for runs in (slow, fast))
    print(
        f"{task}: {before:.0f} -> {after:.0f} tokens/s,",
        f"{gain:.3f} times with a standard error of {error:.3f};",
        f"{sum(len(r.tokens) for r in fast)} tokens in {sum(r.steps for r in fast)} steps;",
        f"{sum(r.accepted for r in fast)} of {sum(r.guesses for r in fast)} guesses accepted;",
        f"the same tokens in {sum(a.tokens == b.tokens for a, b in pairs)} of {len(pairs)} pairs",
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("--devices", default="cuda:0")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--runs", type=int, default=5, help="pairs of runs in each load")
    parser.add_argument("--loads", type=int, default=1, help="times to start the engines")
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
    if min(args.runs, args.loads) < 1:
        parser.error("--runs and --loads must be at least 1")

    results: dict[str, list[list[Pair]]] = {task: [] for task in args.tasks}
    for load in range(args.loads):
        seeds = range(load * args.runs, (load + 1) * args.runs)
        plain, drafting = Engine(args, None), Engine(args, args.speculative_config)
        with plain.llm, drafting.llm:
            for task, loads in results.items():
                loads.append(compare([plain, drafting], TASKS[task], seeds))
    for task, loads in results.items():
        report(task, loads)
        if args.show:
            print(loads[-1][-1][1].text)


if __name__ == "__main__":
    main()

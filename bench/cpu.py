"""Measures hotseat on the CPU beside a native llama.cpp, and prints Markdown tables.

pip install --no-binary llama-cpp-python llama-cpp-python gguf
python bench/cpu.py SMALL_MODEL_FOLDER [OTHER_MODEL_FOLDER...]
python bench/cpu.py --quantized MODEL_FOLDER QUANTIZED_FOLDER...

The models are bfloat16 Llamas. The first is also measured alone, and on each instruction set.
A quantized folder holds the model before it, in one of compressed-tensors' formats.
"""

import argparse
import contextlib
import json
import os
import random
import re
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import llamacpp
import numpy as np
import numpy.typing as npt

REPO = Path(__file__).resolve().parent.parent
THREADS = len(os.sched_getaffinity(0))

# With one token more than whole cache blocks, a repeated prompt leaves one to compute.
SHORT, LONG, PREFILL = 33, 4001, 512

Rounds: TypeAlias = npt.NDArray[np.float64]  # One result from each round.


def prompt(length: int) -> list[int]:
    return [random.randrange(100, 30000) for _ in range(length)]


@dataclass
class Hotseat:
    """A server. Its times count the whole HTTP request."""

    port: int
    pid: int

    def post(self, **request: Any) -> Any:
        body = json.dumps({"temperature": 0, "ignore_eos": True} | request).encode()
        url = f"http://127.0.0.1:{self.port}/v1/completions"
        call = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        with urllib.request.urlopen(call, timeout=900) as reply:
            return json.load(reply)

    def prefill(self, prompt: list[int]) -> float:
        return self.decode([prompt], 1)

    def decode(self, prompts: list[list[int]], steps: int) -> float:
        start = time.perf_counter()
        self.post(prompt=prompts, max_tokens=steps)
        return time.perf_counter() - start


@contextlib.contextmanager
def serve(binary: Path, folder: Path, *flags: str, isa: str = "") -> Iterator[Hotseat]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [str(binary), "serve", str(folder), "--devices", "cpu", "--port", str(port)]
    command += ["--max-model-len", "4608", "--log-level", "error", *flags]
    with subprocess.Popen(command, env=os.environ | {"HOTSEAT_CPU_ISA": isa}) as process:
        try:
            server = Hotseat(port, process.pid)
            while True:
                with contextlib.suppress(OSError):
                    server.prefill(prompt(1))
                    break
                if process.poll() is not None:
                    raise SystemExit(f"{' '.join(command)} failed")
                time.sleep(0.05)
            yield server
        finally:
            process.terminate()


def alternate(rounds: int, *contestants: Callable[[], float]) -> list[Rounds]:
    """Gives each one's results. They take turns, so that noise falls on all alike."""
    return list(np.array([[run() for run in contestants] for _ in range(rounds)]).T)


def figure(results: Rounds, style: str = ".1f") -> str:
    """Gives the median, and the quartiles, between which half of the rounds fell."""
    low, median, high = np.percentile(results, [25, 50, 75])
    return f"{median:{style}} ({low:{style}} to {high:{style}})"


def fastest(speeds: Iterable[Rounds]) -> Rounds:
    return max(speeds, key=statistics.median)


def table(*rows: tuple[str, ...]) -> None:
    for row in (rows[0], ("---",) * len(rows[0]), *rows[1:]):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def go_benchmarks(package: str, pattern: str, duration: str) -> dict[str, float]:
    """Gives the last figure of each benchmark."""
    command = ["go", "test", "-run=^$", f"-bench={pattern}", f"-benchtime={duration}", package]
    text = subprocess.check_output(command, cwd=REPO, text=True)
    found = re.findall(r"^Benchmark(\S+?)(?:-\d+)?\s.*\s([\d.]+) \S+$", text, re.MULTILINE)
    return {name: float(figure) for name, figure in found}


@dataclass
class Limits:
    """What the machine can do with all its threads."""

    bytes_per_second: float
    flops: dict[str, float]  # In bfloat16, for each instruction set, the fastest first.

    @classmethod
    def measure(cls) -> "Limits":
        package = "./internal/engine/device/cpu"
        peaks = go_benchmarks(package, "Peak", "200ms")
        return cls(
            max(go_benchmarks(package, "Bandwidth", "1x").values()) * 1e9,
            {name.split("/")[1]: peak * 1e9 * THREADS for name, peak in peaks.items()},
        )

    def tokens_per_second(self, folder: Path, seqs: int, cached: int, fresh: int) -> float:
        """Gives the speed of a step that only reads each byte once, or only multiplies."""
        config = json.loads((folder / "config.json").read_text())
        hidden, layers = config["hidden_size"], config["num_hidden_layers"]
        head = config["vocab_size"] * hidden
        body = sum(bits.size for name, bits in llamacpp.tensors(folder) if ".layers." in name)
        keys_and_values = 2 * layers * hidden * (cached + fresh / 2)  # For all the query heads.
        shared = config["num_key_value_heads"] / config["num_attention_heads"]
        read = 2 * (body + head + seqs * keys_and_values * shared)
        flops = 2 * seqs * (fresh * (body + keys_and_values) + head)
        seconds = max(read / self.bytes_per_second, flops / max(self.flops.values()))
        return float(seqs * fresh / seconds)


def check_same_model(ours: Hotseat, theirs: llamacpp.LlamaCpp) -> None:
    tokens = prompt(24)
    choice = ours.post(prompt=tokens, max_tokens=1, logprobs=0, return_token_ids=True)["choices"][0]
    logits = theirs.next_logits(tokens)
    want = logits[choice["token_ids"][0]] - np.logaddexp.reduce(logits)
    if abs((got := choice["logprobs"]["token_logprobs"][0]) - want) > 0.2:
        raise SystemExit(f"the contestants disagree: a logprob is {got}, and llama.cpp's {want}")


def versus(
    ours: Hotseat, folder: Path, gguf: Path, limits: Limits, rounds: int, steps: int
) -> None:
    """llama.cpp runs with and without flash attention, and the faster counts."""
    llamacpp.convert(folder, gguf)
    theirs = [llamacpp.LlamaCpp(gguf, THREADS, flash) for flash in (True, False)]
    check_same_model(ours, theirs[0])
    engines: list[Hotseat | llamacpp.LlamaCpp] = [ours, *theirs]
    rows: list[tuple[str, ...]] = [
        ("Tokens/s", "hotseat", "llama.cpp, flash", "Without", "Ratio", "Limit")
    ]

    def report(name: str, tokens: int, seconds: list[Rounds], limit: float) -> None:
        speeds = [tokens / taken for taken in seconds]
        ratio = figure(speeds[0] / fastest(speeds[1:]), ".2f")
        rows.append((name, *map(figure, speeds), ratio, f"{limit:.0f}"))

    def prefill(engine: Hotseat | llamacpp.LlamaCpp) -> float:
        return engine.prefill(prompt(PREFILL))

    for engine in engines:  # A first call pays for touching its weights and buffers.
        prefill(engine)
    seconds = alternate(rounds, *(partial(prefill, engine) for engine in engines))
    report("Prefill, 512 tokens", PREFILL, seconds, limits.tokens_per_second(folder, 1, 0, PREFILL))
    for name, seqs, length in (
        ("Decode, one sequence", 1, SHORT),
        ("Decode, 16 sequences", 16, SHORT),
        ("Decode at 4,000 tokens", 1, LONG),
    ):
        prompts = [prompt(length) for _ in range(seqs)]
        ours.decode(prompts, 1)
        seconds = alternate(rounds, *(partial(e.decode, prompts, steps) for e in engines))
        limit = limits.tokens_per_second(folder, seqs, length + steps // 2, 1)
        report(name, seqs * steps, seconds, limit)
    table(*rows)
    for engine in theirs:
        engine.close()
    gguf.unlink()


@dataclass
class Quantized:
    """A checkpoint in one of compressed-tensors' formats."""

    folder: Path
    name: str
    bits: int
    quantized_head: bool
    step_bytes: int  # Of the weights that a step reads.

    @classmethod
    def read(cls, folder: Path) -> "Quantized":
        config = json.loads((folder / "config.json").read_text())
        (group,) = config["quantization_config"]["config_groups"].values()
        weights, tied = group["weights"], config["tie_word_embeddings"]
        name = f"{'INT' if weights['type'] == 'int' else 'FP'}{weights['num_bits']}"
        name += f", groups of {size}" if (size := weights.get("group_size")) else " by row"
        unread = 0 if tied else 2 * config["vocab_size"] * config["hidden_size"]
        stored = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
        head = not tied and "lm_head" not in config["quantization_config"]["ignore"]
        return cls(folder, name, weights["num_bits"], head, stored - unread)


def check_like_model(ours: Hotseat, theirs: llamacpp.LlamaCpp) -> None:
    """Each rounds the weights in its own way, which moves a random model's logprobs a lot.

    So this asks only that our greedy token is usually among their likeliest twentieth.
    """
    ranks = []
    for tokens in (prompt(8) for _ in range(9)):
        choice = ours.post(prompt=tokens, max_tokens=1, return_token_ids=True)["choices"][0]
        logits = theirs.next_logits(tokens)
        ranks.append(float(np.mean(logits > logits[choice["token_ids"][0]])))
    if (rank := statistics.median(ranks)) > 0.05:
        raise SystemExit(f"the contestants disagree: llama.cpp prefers {rank:.0%} of all tokens")


def versus_quantized(binary: Path, gguf: Path, models: list[Quantized], rounds: int) -> None:
    """Compares checkpoints of one width with llama.cpp's own quantization of the same weights.

    It runs once with a head like theirs, and once with the head that it chooses, if that differs.
    """
    kind, steps = {4: "Q4_0", 8: "Q8_0"}[models[0].bits], 24
    rows: dict[tuple[str, str, str, int], list[Hotseat | llamacpp.LlamaCpp]] = {}
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(serve(binary, model.folder)) for model in models]
        for model, server in zip(models, servers, strict=True):
            own = model.name if model.quantized_head else "bfloat16"
            rows["hotseat", model.name, own, model.step_bytes] = [server]
        for head in (kind if models[0].quantized_head else "BF16", None):
            path = gguf.with_name(f"{kind}-{head}.gguf")
            llamacpp.quantize(gguf, path, kind, head)
            stack.callback(path.unlink)
            if (row := ("llama.cpp", *llamacpp.contents(path))) in rows:
                continue
            theirs = [llamacpp.LlamaCpp(path, THREADS, flash) for flash in (True, False)]
            rows[row] = [stack.enter_context(contextlib.closing(engine)) for engine in theirs]
            for server in servers:
                check_like_model(server, theirs[0])

        def speeds(tokens: int, run: Callable[[Any], float]) -> list[str]:
            runs = [partial(run, engine) for engines in rows.values() for engine in engines]
            seconds = iter(alternate(rounds, *runs))
            return [figure(fastest(tokens / next(seconds) for _ in e)) for e in rows.values()]

        def decode(seqs: int, steps: int) -> list[str]:
            prompts = [prompt(SHORT) for _ in range(seqs)]
            for server in servers:
                server.decode(prompts, 1)
            return speeds(seqs * steps, lambda engine: engine.decode(prompts, steps))

        columns = [decode(1, steps), decode(16, steps // 4)]
        columns.append(speeds(PREFILL, lambda engine: engine.prefill(prompt(PREFILL))))
    table(
        ("Engine", "Layers", "Head", "MB a step", "Decode", "16 sequences", "Prefill"),
        *(
            (*row[:3], f"{row[3] / 1e6:,.0f}", *figures)
            for row, *figures in zip(rows, *columns, strict=True)
        ),
    )


def decoder(server: Hotseat, steps: int) -> Callable[[], float]:
    """Gives a way to measure one sequence's tokens a second."""
    prompts = [prompt(SHORT)]
    server.decode(prompts, 1)
    return lambda: steps / server.decode(prompts, steps)


def first_token(binary: Path, folder: Path) -> float:
    command = [str(binary), "run", str(folder), "--devices", "cpu", "--max-tokens", "1"]
    command += ["--temperature", "0", "--raw", "The capital of France is"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        if not (process.stdout and process.stdout.read(1)):
            raise SystemExit(f"{' '.join(command)} printed nothing")
        seconds = time.perf_counter() - start
        process.communicate()
    return seconds


def cpu_seconds(pid: int) -> float:
    """Gives the time that a process and its descendants have run for."""
    seconds = 0.0
    for thread in Path(f"/proc/{pid}/task").iterdir():
        seconds += int((thread / "schedstat").read_text().split()[0]) / 1e9
        seconds += sum(cpu_seconds(int(n)) for n in (thread / "children").read_text().split())
    return seconds


def alone(ours: Hotseat, binary: Path, folder: Path, rounds: int, steps: int) -> None:
    """Measures what has no peer."""
    with serve(binary, folder, "-tp", "2") as split, serve(binary, folder) as other:
        mine, others = decoder(ours, steps), decoder(other, steps)

        def together() -> float:
            with ThreadPoolExecutor() as pool:
                return min(job.result() for job in [pool.submit(mine), pool.submit(others)])

        one, two, slower = alternate(rounds, mine, decoder(split, steps), together)
    (start,) = alternate(rounds, partial(first_token, binary, folder))
    before = cpu_seconds(ours.pid)
    time.sleep(1)
    table(
        ("Measure", "hotseat"),
        ("Seconds from process start to first token", figure(start, ".2f")),
        ("Decode on 2 ranks, against 1", figure(two / one, ".2f")),
        ("The slower of two models at once, against one alone", figure(slower / one, ".2f")),
        ("An idle server's share of one CPU", f"{cpu_seconds(ours.pid) - before:.2%}"),
    )


def instruction_sets(binary: Path, folder: Path, limits: Limits, rounds: int) -> None:
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(serve(binary, folder, isa=isa)) for isa in limits.flops]
        speeds = alternate(rounds, *(decoder(server, 16) for server in servers))
    rows = [("`HOTSEAT_CPU_ISA`", "Peak GFLOP/s", "Decode, tokens/s", "Times portable")]
    for (isa, flops), speed in zip(limits.flops.items(), speeds, strict=True):
        rows.append((f"`{isa}`", f"{flops / 1e9:.0f}", figure(speed), figure(speed / speeds[-1])))
    table(*rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--quantized", type=Path, nargs="+", action="append", default=[])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if not (args.folders or args.quantized) or any(len(group) < 2 for group in args.quantized):
        parser.error("give a folder, or --quantized with a model and its quantized copies")

    cpu = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    print(f"{''.join(cpu[:1])}; threads: {THREADS}; load at the start: {os.getloadavg()[0]:.1f}")
    print(llamacpp.describe())
    with tempfile.TemporaryDirectory() as scratch:
        binary = Path(scratch, "hotseat")
        subprocess.check_call(["go", "build", "-o", binary, "./cmd/hotseat"], cwd=REPO)
        limits = Limits.measure()
        print(f"Memory is read at {limits.bytes_per_second / 1e9:.0f} GB/s\n")
        gguf = Path(scratch, "model.gguf")
        if args.folders:
            instruction_sets(binary, args.folders[0], limits, args.rounds)
        for folder in args.folders:
            size = sum(bits.size for _, bits in llamacpp.tensors(folder))
            steps = max(round(3e9 / size), 8)  # Short turns meet the same noise.
            print(f"{folder}: {size / 1e6:.0f}M parameters, {steps} steps of decode\n")
            with serve(binary, folder) as ours:
                versus(ours, folder, gguf, limits, args.rounds, steps)
                if folder == args.folders[0]:
                    alone(ours, binary, folder, args.rounds, steps)
        for source, *folders in args.quantized:
            print(f"{source}, quantized, in tokens/s\n")
            llamacpp.convert(source, gguf)
            models = [Quantized.read(folder) for folder in folders]
            for bits in sorted({model.bits for model in models}):
                versus_quantized(binary, gguf, [m for m in models if m.bits == bits], args.rounds)


if __name__ == "__main__":
    main()

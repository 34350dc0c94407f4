"""Times hotseat beside vLLM, with the same code and the same prompts, and prints a table.

    python bench/peer.py MODEL
    python bench/peer.py MODEL --engines hotseat --loads 16x128/256 --rates
    python bench/peer.py MODEL --engine-args '{"max_model_len": 8192}'

Both engines must be installed, and so must aiohttp, which comes with vLLM. They take turns on the
device, each in fresh processes. docs/performance.md defines the loads and the figures.
"""

import argparse
import asyncio
import contextlib
import importlib
import itertools
import json
import os
import random
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

LOADS = """1x128/256 1x8000/128 1x32000/128 1x512/1 1x32000/1 4x128/256 16x128/256 64x128/256
2048x128/128 1024x128/128:top_p 256x2048/128 256x1000/1000 256x512/1:score
512x2000/64:shared""".split()
VARIANTS: dict[str, dict[str, float]] = {
    "": {},
    "shared": {},
    "top_p": {"temperature": 0.8, "top_p": 0.95},
    "score": {"prompt_logprobs": 1},
}
UNSHARED = 50  # The tokens at the end of a shared prompt that are its own.
SERVERS = {
    "hotseat": [os.environ.get("HOTSEAT_EXECUTABLE", "hotseat")],
    "vllm": [sys.executable, "-m", "vllm.entrypoints.cli.main"],
}

Figures = dict[tuple[str, str], float]  # By measure and unit.


def note(figures: Figures, measure: str, unit: str, value: float) -> None:
    """Keep a figure, and show it at once, since a whole run takes minutes."""
    figures[measure, unit] = value
    print(f"{measure}: {digits(value)} {unit}", file=sys.stderr, flush=True)


def random_tokens(rng: random.Random, count: int) -> list[int]:
    """Draw from a range that has only ordinary tokens in the usual vocabularies."""
    return [rng.randrange(1000, 30000) for _ in range(count)]


@dataclass(frozen=True)
class Load:
    """Some requests of one shape, in one call."""

    requests: int
    prompt: int
    reply: int
    variant: str

    @classmethod
    def parse(cls, text: str) -> "Load":
        match = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)/([1-9]\d*)(?::(top_p|score|shared))?", text)
        if not match:
            raise argparse.ArgumentTypeError(
                f"{text!r} isn't a load: give REQUESTSxIN/OUT, then maybe :top_p, :score or :shared"
            )
        return cls(int(match[1]), int(match[2]), int(match[3]), match[4] or "")

    def __str__(self) -> str:
        return f"{self.requests}x{self.prompt}/{self.reply}:{self.variant}".rstrip(":")


class Library:
    """An engine's LLM class. Both engines have the same interface."""

    def __init__(self, engine: str, model: str, engine_args: dict[str, Any]) -> None:
        self.module = importlib.import_module(engine)
        self.llm = self.module.LLM(model, **engine_args)
        self.rng = random.Random(0)

    def seconds(self, load: Load) -> float:
        """Time one call, with prompts that the engine hasn't seen."""
        shared = random_tokens(self.rng, load.prompt - UNSHARED if load.variant == "shared" else 0)
        prompts = [
            {"prompt_token_ids": shared + random_tokens(self.rng, load.prompt - len(shared))}
            for _ in range(load.requests)
        ]
        sampling = {"temperature": 0.0} | VARIANTS[load.variant]
        params = self.module.SamplingParams(max_tokens=load.reply, ignore_eos=True, **sampling)
        start = time.perf_counter()
        outputs = self.llm.generate(prompts, params, use_tqdm=False)
        took = time.perf_counter() - start
        if sum(len(each.outputs[0].token_ids) for each in outputs) != load.requests * load.reply:
            raise RuntimeError(f"the replies of {load} aren't all {load.reply} tokens long")
        return took

    def measure(self, load: Load) -> tuple[str, float]:
        """Warm up, and give a load's unit and figure."""
        self.seconds(replace(load, requests=min(load.requests, 64), reply=min(load.reply, 8)))
        if load.requests > 1 and load.reply > 1:
            return "tokens/s", load.requests * load.reply / self.seconds(load)
        if load.requests > 1:
            return "prompt tokens/s", load.requests * load.prompt / self.seconds(load)
        prefill = statistics.median(self.seconds(replace(load, reply=1)) for _ in range(3))
        if load.reply == 1:
            return "ms", 1000 * prefill
        whole = statistics.median(self.seconds(load) for _ in range(2))
        return "tokens/s", (load.reply - 1) / (whole - prefill)


def run_loads(engine: str, args: argparse.Namespace) -> None:
    """Write an engine's version and its offline figures for time_library."""
    figures: Figures = {}
    start = time.perf_counter()
    library = Library(engine, args.model, args.engine_args)
    library.seconds(Load(1, 16, 1, ""))
    note(figures, "From import to the first token", "s", time.perf_counter() - start)
    context = library.llm.llm_engine.model_config.max_model_len
    for load in args.loads:
        if load.prompt + load.reply > context:
            print(f"{load}: skipped, as the context is {context:,} tokens", file=sys.stderr)
        else:
            note(figures, str(load), *library.measure(load))
    args.results.write_text(json.dumps([library.module.__version__, list(figures.items())]))


def time_library(engine: str) -> tuple[str, Figures]:
    """Run the loads in a child, since only the end of its process makes vLLM free the device."""
    with tempfile.NamedTemporaryFile() as results:
        command = [sys.executable, *sys.argv, "--engines", engine, "--results", results.name]
        subprocess.run(command, stdout=sys.stderr, check=True)
        version, figures = json.load(results)
    return version, {(measure, unit): value for (measure, unit), value in figures}


@dataclass(frozen=True)
class Arrival:
    at: float
    prompt: list[int]
    reply: int


def draw_traffic(rng: random.Random, rate: float, seconds: float) -> list[Arrival]:
    """Draw Poisson arrivals with log-normal lengths."""
    arrivals = []
    at = rng.expovariate(rate)
    while at < seconds:
        prompt = random_tokens(rng, min(8 + int(rng.lognormvariate(5.8, 1)), 6000))
        arrivals.append(Arrival(at, prompt, min(8 + int(rng.lognormvariate(5, 0.7)), 600)))
        at += rng.expovariate(rate)
    return arrivals


async def send_traffic(url: str, arrivals: list[Arrival]) -> list[list[float]]:
    """Give the times of each request's events, in milliseconds since it was sent."""
    import aiohttp  # The offline loads don't need it.

    async def stream(session: aiohttp.ClientSession, arrival: Arrival) -> list[float]:
        request = {"model": "peer", "prompt": arrival.prompt, "max_tokens": arrival.reply}
        request |= {"temperature": 0, "ignore_eos": True, "stream": True}
        await asyncio.sleep(arrival.at)
        sent = time.perf_counter()
        async with session.post(f"{url}/v1/completions", json=request) as response:
            if not response.ok:
                raise RuntimeError(f"the server refused a request: {await response.text()}")
            times = []
            async for line in response.content:
                if line.startswith(b'data: {"error"'):
                    raise RuntimeError(f"a stream failed: {line.decode()}")
                if line.startswith(b"data: {"):
                    times.append(1000 * (time.perf_counter() - sent))
            return times

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        return await asyncio.gather(*(stream(session, arrival) for arrival in arrivals))


def percentile(values: list[float], percent: int) -> float:
    return sorted(values)[(len(values) - 1) * percent // 100]


def as_flag(key: str, value: Any) -> str:
    name = key.replace("_", "-")
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    return f"--{name}={value if isinstance(value, str) else json.dumps(value)}"


@contextlib.contextmanager
def serving(engine: str, args: argparse.Namespace) -> Iterator[str]:
    """Run an engine's server, and give its URL once it is healthy."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = args.engine_args | {"host": "127.0.0.1", "port": port, "served_model_name": "peer"}
    command = [*SERVERS[engine], "serve", args.model, *itertools.starmap(as_flag, settings.items())]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen(command, stdout=sys.stderr) as server:
        try:
            while not healthy(url):
                if server.poll() is not None:
                    raise RuntimeError(f"{engine}'s server exited with status {server.returncode}")
                time.sleep(0.05)
            yield url
        finally:
            server.terminate()


def healthy(url: str) -> bool:
    try:
        urllib.request.urlopen(f"{url}/health").close()
    except OSError:
        return False
    return True


def time_server(engine: str, args: argparse.Namespace) -> Figures:
    figures: Figures = {}
    rng = random.Random(0)
    with serving(engine, args) as url:
        asyncio.run(send_traffic(url, draw_traffic(rng, 20, 2)))  # This warms it up.
        for rate in args.rates:
            arrivals = draw_traffic(rng, rate, 15)
            streams = asyncio.run(send_traffic(url, arrivals))
            firsts = [times[0] for times in streams]
            means = [(t[-1] - t[0]) / (a.reply - 1) for a, t in zip(arrivals, streams, strict=True)]
            gaps = [b - a for times in streams for a, b in itertools.pairwise(times)]
            for measure, value in {
                "first token, median": percentile(firsts, 50),
                "first token, 99th percentile": percentile(firsts, 99),
                "per token, median": percentile(means, 50),
                "gap between tokens, 99th percentile": percentile(gaps, 99),
            }.items():
                note(figures, f"{rate:g} a second: {measure}", "ms", value)
    return figures


def digits(value: float) -> str:
    return f"{value:,.{0 if value >= 1000 else 1 if value >= 10 else 2}f}"


def print_table(columns: dict[str, Figures]) -> None:
    """Print Markdown. With two engines, a lead above 1 says that the first is the faster."""
    compared = len(columns) == 2
    rows = [["Measure", *columns, *["Lead"] * compared]]
    rows.append(["---"] * len(rows[0]))
    for measure, unit in next(iter(columns.values())):
        if any((measure, unit) not in figures for figures in columns.values()):
            continue  # An engine with a shorter context skipped this load.
        values = [figures[measure, unit] for figures in columns.values()]
        rows.append([f"{measure}, {unit}", *map(digits, values)])
        if compared:
            ratio = values[0] / values[1]
            rows[-1].append(f"{ratio if unit.endswith('/s') else 1 / ratio:.2f}")
    for row in rows:
        print("|", " | ".join(row), "|")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("--engines", nargs="+", choices=list(SERVERS), default=list(SERVERS))
    parser.add_argument("--loads", nargs="*", type=Load.parse, default=list(map(Load.parse, LOADS)))
    parser.add_argument("--rates", nargs="*", type=float, default=[10, 40], help="per second")
    parser.add_argument("--engine-args", type=json.loads, default={}, help="JSON, for both engines")
    parser.add_argument("--results", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.results:
        run_loads(args.engines[0], args)
        return
    if not all(1 <= rate <= 1000 for rate in args.rates):
        parser.error("give rates from 1 to 1000 a second")
    os.environ.update(VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1")

    columns = {}
    for engine in args.engines:
        print(f"Timing {engine}", file=sys.stderr, flush=True)
        name, figures = engine, Figures()
        if args.loads:
            version, figures = time_library(engine)
            name = f"{engine} {version}"
        columns[name] = figures | (time_server(engine, args) if args.rates else {})
    print_table(columns)


if __name__ == "__main__":
    main()

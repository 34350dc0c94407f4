"""Runs lm-eval's vllm back end on hotseat, model by model, and compares it with its hf back end.

It needs hotseat, lm-eval, torch, transformers and accelerate. From the repository's root:

    python scripts/compare_lm_eval.py [MODEL...] [--chat] [--tensor-parallel-size N]

Both run in float32 on the CPU. It fails unless every generated text and every verdict on whether
an answer is the greedy one are the same, and the log-likelihoods are within TOLERANCE.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
TASKS = ["capitals", "capitals_perplexity", "capitals_written"]

# A log-likelihood sums up to about 30 tokens, each of which float32 gets right to about 1e-4.
TOLERANCE = 1e-3


class Run(NamedTuple):
    metrics: dict[str, float]
    likelihoods: list[float]
    greedy: list[str]
    texts: list[str]


def evaluate(launcher: list[str], arguments: list[str]) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *launcher, "-m", "lm_eval", *arguments]
        command += ["--include_path", "scripts/lm-eval", "--tasks", ",".join(TASKS)]
        command += ["--log_samples", "--output_path", folder]
        print("$", *command, file=sys.stderr)
        subprocess.run(command, check=True, stdout=sys.stderr)
        return read(Path(folder))


def read(folder: Path) -> Run:
    def replies(task: str) -> list[Any]:
        (path,) = folder.glob(f"*/samples_{task}_[0-9]*.jsonl")
        samples = sorted(map(json.loads, path.read_text().splitlines()), key=lambda s: s["doc_id"])
        return [reply for sample in samples for (reply,) in sample["resps"]]

    (summary,) = folder.glob("*/results_*.json")
    metrics = {
        name.partition(",")[0]: value
        for results in json.loads(summary.read_text())["results"].values()
        for name, value in results.items()
        if "," in name and "stderr" not in name
    }
    choices, sentences, texts = map(replies, TASKS)
    likelihoods = [float(likelihood) for likelihood, _ in choices] + [*map(float, sentences)]
    return Run(metrics, likelihoods, [greedy for _, greedy in choices], texts)


def compare(model: str, ours: Run, theirs: Run) -> bool:
    """Prints how two runs differ, and says whether they agree."""
    print(model)
    for name, value in theirs.metrics.items():
        print(f"  {name}: {ours.metrics[name]:.4f} on hotseat, {value:.4f} on hf")
    gap = max(abs(a - b) for a, b in zip(ours.likelihoods, theirs.likelihoods, strict=True))
    print(f"  {len(ours.likelihoods)} log-likelihoods differ by at most {gap:.1e}")
    for what, a, b in ("verdicts", ours.greedy, theirs.greedy), ("texts", ours.texts, theirs.texts):
        different = [(x, y) for x, y in zip(a, b, strict=True) if x != y]
        print(
            f"  {len(a) - len(different)} of {len(a)} {what} are the same", *different, flush=True
        )
    return gap <= TOLERANCE and ours.greedy == theirs.greedy and ours.texts == theirs.texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--chat", action="store_true", help="put prompts in the chat template")
    parser.add_argument("--tensor-parallel-size", type=int, default=1)
    args = parser.parse_args()
    chat, ranks = ["--apply_chat_template"] if args.chat else [], args.tensor_parallel_size

    agreed = True
    for model in args.models:
        both = f"pretrained={model},dtype=float32"
        engine = f"{both},max_model_len=1024,tensor_parallel_size={ranks},devices=cpu/{ranks}"
        vllm = ["--model", "vllm", "--model_args", engine, "--batch_size", "auto"]
        hf = ["--model", "hf", "--model_args", both, "--batch_size", "20", "--device", "cpu"]
        ours = evaluate(["-m", "hotseat.as_vllm"], vllm + chat)
        agreed &= compare(model, ours, evaluate([], hf + chat))
    sys.exit(0 if agreed else "the back ends disagree")


if __name__ == "__main__":
    main()

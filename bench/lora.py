"""Times LoRA adapters: the first token of one that isn't loaded, and streams over several.

    python bench/checkpoint.py llama-3-8b /tmp/llama-3-8b
    python bench/lora.py /tmp/llama-3-8b

The checkpoint must have Llama's layers, in any format. The adapters are random, on all seven
projections, and go in a temporary folder: set TMPDIR to choose where. Prompts are random tokens,
so none hits the prefix cache. Each figure is the median of three runs.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from hotseat import LLM, LoRARequest, SamplingParams

RUNS = 3


def projections(config: dict[str, Any]) -> dict[str, tuple[int, int]]:
    """Give the outputs and inputs of each of a layer's projections."""
    hidden, ffn = config["hidden_size"], config["intermediate_size"]
    head = config.get("head_dim") or hidden // config["num_attention_heads"]
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    return {
        "self_attn.q_proj": (queries, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, queries),
        "mlp.gate_proj": (ffn, hidden),
        "mlp.up_proj": (ffn, hidden),
        "mlp.down_proj": (hidden, ffn),
    }


def write_adapter(base: Path, config: dict[str, Any], folder: Path, rank: int, seed: int) -> None:
    """Write a random adapter in bfloat16, as peft would save it."""
    generator, sizes = torch.Generator().manual_seed(seed), projections(config)
    tensors = {}
    for name, (outputs, inputs) in sizes.items():
        for side, shape, spread in [
            ("A", (rank, inputs), inputs**-0.5),
            ("B", (outputs, rank), 0.05),
        ]:
            values = (spread * torch.randn(shape, generator=generator)).bfloat16()
            for layer in range(config["num_hidden_layers"]):  # Shifting is quicker than drawing.
                key = f"base_model.model.model.layers.{layer}.{name}.lora_{side}.weight"
                tensors[key] = values.roll(layer)
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": str(base),
        "r": rank,
        "lora_alpha": rank,
        "target_modules": [name.rpartition(".")[2] for name in sizes],
    }
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors", metadata={"format": "pt"})
    (folder / "adapter_config.json").write_text(json.dumps(settings, indent=2) + "\n")


class Load:
    """Requests of random prompts to one model."""

    def __init__(self, llm: LLM, args: argparse.Namespace, vocab: int) -> None:
        self.llm, self.args, self.vocab = llm, args, vocab

    def seconds(self, adapters: Sequence[LoRARequest | None], tokens: int) -> float:
        """Time a call with a prompt for each of the adapters."""
        prompts = [random.choices(range(self.vocab), k=self.args.input_len) for _ in adapters]
        params = SamplingParams(temperature=0, max_tokens=tokens, ignore_eos=True)
        start = time.perf_counter()
        outputs = self.llm.generate(
            [{"prompt_token_ids": prompt} for prompt in prompts],
            params,
            lora_request=adapters,
            use_tqdm=False,
        )
        seconds = time.perf_counter() - start
        if any(len(output.outputs[0].token_ids) != tokens for output in outputs):
            raise SystemExit("a stream ended early")
        return seconds

    def rate(self, adapters: Sequence[LoRARequest | None]) -> float:
        """Give the output tokens a second of streams that take the adapters in turn."""
        streams = [adapters[i % len(adapters)] for i in range(self.args.streams)]
        self.seconds(streams, 8)  # This loads the adapters and captures graphs.
        seconds = statistics.median(
            self.seconds(streams, self.args.output_len) for _ in range(RUNS)
        )
        return float(len(streams) * self.args.output_len / seconds)

    def first_token(self, name: str, adapters: Sequence[LoRARequest | None]) -> None:
        times = [1000 * self.seconds([adapter], 1) for adapter in adapters]
        each = ", ".join(f"{ms:.0f}" for ms in times)
        print(f"first token, {name}: {statistics.median(times):.0f} ms ({each})", flush=True)


def measure(args: argparse.Namespace, vocab: int, adapters: list[LoRARequest]) -> None:
    options: dict[str, Any] = {"devices": args.devices, "use_tqdm_on_load": False}
    with LLM(args.model, **options) as llm:
        base = Load(llm, args, vocab).rate([None])
    print(f"{args.streams} streams, without slots: {base:.0f} tokens/s", flush=True)

    options |= {"enable_lora": True, "max_loras": args.adapters, "max_lora_rank": args.rank}
    with LLM(args.model, **options) as llm:
        load = Load(llm, args, vocab)
        mixes: dict[str, Sequence[LoRARequest | None]] = {
            "base": [None],
            f"{args.adapters} adapters": adapters[RUNS:],
        }
        for name, used in mixes.items():
            rate = load.rate(used)
            print(
                f"{args.streams} streams, {name}: {rate:.0f} tokens/s, {rate / base:.1%}",
                flush=True,
            )
        load.first_token("base", [None] * RUNS)
        load.first_token("an adapter that is loaded", [adapters[-1]] * RUNS)
        load.first_token("an adapter that is new, and evicts another", adapters[:RUNS])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("--devices", default="cuda:0")
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--adapters", type=int, default=8)
    parser.add_argument("--streams", type=int, default=64)
    parser.add_argument("--input-len", type=int, default=128)
    parser.add_argument("--output-len", type=int, default=128)
    args = parser.parse_args()
    config = json.loads((args.model / "config.json").read_text())
    random.seed(0)
    with tempfile.TemporaryDirectory() as temporary:
        adapters = []
        for number in range(1, 1 + RUNS + args.adapters):
            folder = Path(temporary, f"adapter-{number}")
            write_adapter(args.model.resolve(), config, folder, args.rank, seed=number)
            adapters.append(LoRARequest(folder.name, number, str(folder)))
        measure(args, config["vocab_size"], adapters)


if __name__ == "__main__":
    main()

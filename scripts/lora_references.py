"""Write tiny random LoRA adapters with peft, and peft's answers for them.

Their bases are the fixtures of references.py and pooling_references.py. Without arguments, this
rewrites internal/hf/hftest/testdata/adapters. To try an adapter on every family:

    python scripts/lora_references.py --out DIR --every-family
    HOTSEAT_TEST_ADAPTERS=DIR go test ./internal/engine -run Peft
"""

import argparse
import json
import re
import shutil
import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from references import HALF_TYPES, TESTDATA, draw, load, score
from transformers.pytorch_utils import Conv1D

PROMPT_TOKENS = 48
ATTENTION = r".*\.[qkvo]_proj"


@dataclass
class Recipe:
    """One adapter. `targets` is a regular expression, among the modules that LoRA can change."""

    base: str
    name: str = "all"
    targets: str = ".*"
    config: dict[str, Any] = field(default_factory=dict)
    stored: torch.dtype = torch.bfloat16
    safetensors: bool = True
    copies: bool = False  # The base's embedding and head are saved beside it.


LLAMA = [
    Recipe("llama", config={"r": 3, "lora_alpha": 5}),
    Recipe("llama", "queries-values", r".*\.[qv]_proj", {"r": 8}, torch.float32, safetensors=False),
    Recipe("llama", "rslora", ATTENTION, {"r": 17, "lora_alpha": 6, "use_rslora": True}),
    Recipe(
        "llama",
        "patterns",
        r".*_proj",
        {
            "rank_pattern": {"k_proj": 1, r"layers\.1\.mlp\.(up|down)_proj": 5, "proj": 9},
            "alpha_pattern": {"^model.layers.0.self_attn.v_proj": 7, "gate_proj": 0.5},
        },
        torch.float16,
    ),
    Recipe("llama", "ends", r".*(embed_tokens|lm_head)", copies=True),
]
TIED = [
    Recipe("qwen2", "embedding", r".*embed_tokens", copies=True),
    Recipe("qwen2", "head", "lm_head"),
    Recipe("qwen2", "both", r".*(embed_tokens|lm_head)", {"ensure_weight_tying": True}),
]
# Between them, these have every way to name, fuse and interleave modules, and every kind of block.
FAMILIES = [
    "gemma3", "gemma4-e", "glm4-moe", "gpt2", "granite-moe-shared", "opt-350m", "phi3", "pythia",
    "qwen3-next", "qwen3.5-moe",
]  # fmt: skip
POOLED = ["bert-classifier", "bert-mean"]
# A vector's values err together, so peft's error on one prompt can be four times that on another.
POOLED_PROMPTS = 16


def linear_modules(model: Any, targets: str) -> list[str]:
    """Name the linear layers and the tables of tokens that match."""
    tokens = model.config.get_text_config().vocab_size
    return [
        name
        for name, module in model.named_modules()
        if re.fullmatch(targets, name)
        and (
            type(module) in (torch.nn.Linear, Conv1D)
            or (isinstance(module, torch.nn.Embedding) and module.num_embeddings == tokens)
        )
    ]


def save(folder: Path, recipe: Recipe, base: Any) -> None:
    """Save an adapter whose every value matters, and is exact in both 16-bit types."""
    names = linear_modules(base, recipe.targets)
    # Of all the towers' layers, one shows that they are passed over.
    towers = [name for name in names if re.search(r"vis(ual|ion)|audio|projector", name)]
    targets = [name for name in names if name not in towers[1:]]
    config = peft.LoraConfig(target_modules=targets, **{"r": 2, "lora_alpha": 3, **recipe.config})
    model = peft.get_peft_model(base, config, autocast_adapter_dtype=False)
    for name, tensor in model.named_parameters():
        if ".lora_" in name:
            spread = (1 if "_A" in name else 0.35) / tensor.shape[-1] ** 0.5
            tensor.copy_((spread * torch.randn(tensor.shape)).half().bfloat16().half())
    # peft shortens the names, and on loading it would take a short one for the routed experts' too.
    config.base_model_name_or_path, config.target_modules = recipe.base, targets
    shutil.rmtree(folder, ignore_errors=True)
    model.save_pretrained(
        folder, safe_serialization=recipe.safetensors, save_embedding_layers=recipe.copies
    )
    (folder / "README.md").unlink()


def adapted(folder: Path, base: Any) -> Any:
    return peft.PeftModel.from_pretrained(base, folder, autocast_adapter_dtype=False).eval()


def answer_tokens(models: Callable[[torch.dtype], Any]) -> dict[str, Any]:
    exact = models(torch.float32)
    prompt, greedy = draw(exact, PROMPT_TOKENS)
    scores = score(exact, prompt)
    with exact.disable_adapter():
        assert (score(exact, prompt) - scores).abs().mean() > 0.02, "it changes too little"
    return {
        "prompt": prompt,
        "prompt_logprobs": [round(x, 6) for x in scores.tolist()],
        "greedy": greedy,
        "error16": {
            name: float((score(models(dtype), prompt) - scores).abs().mean())
            for name, dtype in HALF_TYPES.items()
        },
    }


def answer_vectors(models: Callable[[torch.dtype], Any]) -> dict[str, Any]:
    vocabulary = models(torch.float32).config.vocab_size
    prompts = torch.randint(3, vocabulary, (POOLED_PROMPTS, PROMPT_TOKENS // 2))

    def vectors(dtype: torch.dtype) -> torch.Tensor:
        output = models(dtype)(input_ids=prompts)
        pooled: torch.Tensor = (
            output.logits if "logits" in output else output.last_hidden_state.float().mean(1)
        )
        return pooled.float()

    exact = vectors(torch.float32)
    return {
        "cases": [
            {"tokens": prompt, "raw": [round(x, 6) for x in vector]}
            for prompt, vector in zip(prompts.tolist(), exact.tolist(), strict=True)
        ],
        "error16": {
            name: float((vectors(dtype) - exact).abs().mean()) for name, dtype in HALF_TYPES.items()
        },
    }


def load_decoder(folder: Path, dtype: torch.dtype) -> Any:
    return load(folder, dtype, allow_unused=True)


def load_pooled(folder: Path, dtype: torch.dtype) -> Any:
    name = json.loads((folder / "config.json").read_text())["architectures"][0]
    return getattr(transformers, name).from_pretrained(folder, dtype=dtype).eval()


def write(out: Path, recipe: Recipe) -> None:
    """Save an adapter, and then ask peft about the saved files."""
    folder, base = out / f"{Path(recipe.base).name}-{recipe.name}", TESTDATA / recipe.base
    torch.manual_seed(zlib.crc32(folder.name.encode()))
    pooled = recipe.base.startswith("pooled/")
    read, answer = (load_pooled, answer_vectors) if pooled else (load_decoder, answer_tokens)
    save(folder, recipe, read(base, recipe.stored))
    expected = answer(lambda dtype: adapted(folder, read(base, dtype)))
    (folder / "expected.json").write_text(json.dumps({"base": recipe.base, **expected}) + "\n")
    print(f"{folder.name}: 16-bit errors {expected['error16']}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=TESTDATA / "adapters")
    parser.add_argument("--every-family", action="store_true")
    parser.add_argument("--only", nargs="+", help="bases to write adapters for, such as llama")
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore")  # peft warns of each adapter on a tied layer.
    torch.set_grad_enabled(False)
    recipes = [*LLAMA, *TIED, *map(Recipe, FAMILIES), *(Recipe(f"pooled/{n}") for n in POOLED)]
    if args.every_family:
        # Some families also have a fixture in an old layout, which transformers no longer reads.
        bases = sorted(path.parent.name for path in TESTDATA.glob("*/expected.json"))
        recipes = [Recipe(base) for base in bases if not base.endswith("-2023")]
    for recipe in recipes:
        if not args.only or recipe.base in args.only:
            write(args.out, recipe)


if __name__ == "__main__":
    main()

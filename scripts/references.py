"""Write tiny random checkpoints of every architecture, with transformers' answers for them.

Without arguments, this rewrites the fixtures in internal/hf/hftest/testdata. For larger variants:

    python scripts/references.py --out DIR --head-dim 64 80 96 128 --stretch 16 --device cuda
    HOTSEAT_TEST_REFERENCES=DIR go test ./internal/engine/...
"""

import argparse
import copy
import json
import math
import shutil
import zlib
from pathlib import Path
from typing import Any

import torch
import transformers
from reference_layouts import TOWERS, trim_towers
from reference_parts import GREEDY_TOKENS, Config, Variant
from reference_variants import variants
from torch.overrides import TorchFunctionMode

TESTDATA = Path(__file__).resolve().parent.parent / "internal/hf/hftest/testdata"
# A prompt is drawn again until no greedy choice is this near a tie, which rounding could flip.
GREEDY_MARGIN = 0.02
# Likewise for a router's choice of experts, in standard deviations of its scores. This is the
# margin of a prompt of 100 tokens. A longer one's is less, as one flip moves its mean error less.
ROUTING_MARGIN = 0.03
HALF_TYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16}


def random_values(model: Any, name: str, initial: torch.Tensor) -> torch.Tensor:
    """Give values for one tensor, at a scale where it matters to the answers."""
    values, kind = torch.randn_like(initial), model.config.model_type
    if name.endswith("A_log"):  # The heads remember from about one token to a few hundred.
        return torch.linspace(-5, 0, len(values))[values.argsort()] + 0.1 * values
    if name.endswith("sinks"):
        return 2 + values
    if name.endswith("e_score_correction_bias"):
        return 0.1 * values
    if name.endswith("bias"):
        return 0.3 * values
    if initial.dim() > 1:
        transposed = ".c_" in name or (kind == "gpt_oss" and ".experts." in name)
        return values * (1.4 / initial.shape[-2 if transposed else -1] ** 0.5)

    # What is left multiplies. The norms that start at zero add 1 to their weights.
    gains, offset = 1 + 0.3 * values, 0 if initial.any() else 1
    if name.endswith("router.scale"):
        gains *= len(gains) ** 0.5
    if kind.startswith("gemma4") and name.endswith("q_norm.weight"):  # Nothing else scales scores.
        gains *= 1.5 / len(gains) ** 0.5
    # A large embedding that is also the head would make each token predict itself.
    if kind.startswith(("gemma", "granite")) and name.endswith("model.norm.weight"):
        gains[::2] *= -1
    return gains - offset


def randomize(model: Any) -> None:
    """Give every saved tensor values that matter, and that both 16-bit types hold exactly."""
    saved = model.state_dict()
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if name in saved:
            tensor.copy_(random_values(model, name, tensor).half().bfloat16().half())


def logprobs(model: Any, ids: list[int]) -> torch.Tensor:
    """Give, for each position, the distribution of the token after it."""
    batch = torch.tensor([ids], device=model.device)
    logits: torch.Tensor = model(batch, use_cache=False).logits[0]
    return logits.float().log_softmax(-1).cpu()


def score(model: Any, ids: list[int]) -> torch.Tensor:
    """Give the logprob of each token but the first."""
    return logprobs(model, ids)[range(len(ids) - 1), ids[1:]]


class Routing(TorchFunctionMode):  # type: ignore[misc]
    """Watches a forward pass for the choices of experts, which every family makes with topk."""

    def __init__(self, tokens: int) -> None:
        super().__init__()
        self.margins = torch.full((tokens,), math.inf)  # Each token's narrowest.

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func in (torch.topk, torch.Tensor.topk) and args[0].dim() == 2:
            scores, chosen = args[0].float().cpu(), result[0].shape[1]
            if torch.allclose(scores.sum(1), torch.ones(1)):
                scores = scores.log() - scores.log().mean(1, keepdim=True)
            if chosen < scores.shape[1]:
                ranked = scores.sort(descending=True).values
                gaps = (ranked[:, chosen - 1] - ranked[:, chosen]) / scores[scores.isfinite()].std()
                self.margins = self.margins.minimum(gaps)
        return result


def draw(model: Any, length: int) -> tuple[list[int], list[int]]:
    """Give a random prompt and its greedy continuation, which have no near tie and no end token."""
    config = model.config.get_text_config()
    margin = ROUTING_MARGIN * min(1, 100 / length)
    ids: list[int] = []
    while len(ids) < length + GREEDY_TOKENS:
        ids += torch.randint(3, config.vocab_size, (max(0, length - len(ids)),)).tolist()
        with Routing(len(ids)) as routing:
            distribution = logprobs(model, ids)[-1]
        values, best = distribution.topk(2)
        routing.margins[length:] *= 3  # Only the prompt's tokens can be drawn again one by one.
        ties = (routing.margins < margin).nonzero().flatten().tolist()
        if ties and ties[0] < length:
            del ids[max(0, ties[0] - int(torch.randint(2, ()))) :]
        elif ties or values[0] - values[1] < GREEDY_MARGIN or best[0] == config.eos_token_id:
            # A mixture keeps most of its prompt, which took many passes to find.
            del ids[length - 8 if routing.margins.isfinite().any() else 0 :]
        else:
            ids.append(int(best[0]))
    return ids[:length], ids[length:]


def auto_class(config: Config) -> Any:
    if "vision_config" in config:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def save(folder: Path, variant: Variant) -> None:
    """Save a random model in the variant's layout."""
    config = transformers.AutoConfig.for_model(**copy.deepcopy(variant.config))
    model = auto_class(variant.config).from_config(config)
    randomize(model)
    shutil.rmtree(folder, ignore_errors=True)
    model.to(variant.stored).save_pretrained(folder, save_original_format=not variant.stacked)
    if variant.verbatim:
        stored = str(variant.stored).removeprefix("torch.")
        keys = {"architectures": [type(model).__name__], "torch_dtype": stored, **variant.config}
        (folder / "config.json").write_text(json.dumps(keys, indent=2, sort_keys=True) + "\n")
    if "vision_config" in variant.config:
        trim_towers(folder)
    for rewrite in variant.layout:
        rewrite(folder)


def load(folder: Path, dtype: torch.dtype, allow_unused: bool = False) -> Any:
    """Load a saved model, and check that transformers found all of its text model."""
    config = json.loads((folder / "config.json").read_text())
    options: Config = {"attn_implementation": "eager", "experts_implementation": "eager"}
    if described := config.get("quantization_config"):
        options["quantization_config"] = transformers.Mxfp4Config(dequantize=True)
    model, report = auto_class(config).from_pretrained(
        folder, dtype=dtype, output_loading_info=True, **options
    )
    missing = [name for name in report["missing_keys"] if not TOWERS.search(name)]
    if missing or (report["unexpected_keys"] and not allow_unused):
        raise ValueError(f"{folder} lacks {missing}, and has {report['unexpected_keys']} unread")
    for name, parameter in model.named_parameters():
        if described and ".experts." in name:  # MXFP4 is decoded to bfloat16, which is exact.
            parameter.data = parameter.data.to(dtype)
    return model.eval()


def write(folder: Path, variant: Variant, device: str) -> None:
    """Save a model, and then ask transformers about the saved files."""
    torch.manual_seed(zlib.crc32(folder.name.encode()))
    save(folder, variant)
    exact = load(folder, torch.float32).to(device)
    halves = {name: load(folder, dtype).to(device) for name, dtype in HALF_TYPES.items()}
    cases = []
    for length in variant.prompts:
        prompt, greedy = draw(exact, length)
        scores = score(exact, prompt)
        errors = {
            name: float((score(half, prompt) - scores).abs().mean())
            for name, half in halves.items()
        }
        rounded = [round(x, 6) for x in scores.tolist()]
        cases.append(
            {
                "prompt": prompt,
                "prompt_logprobs": rounded,
                "greedy": greedy,
                "error16": errors,
            }
        )
        print(
            f"{folder.name}: {length} tokens, mean logprob {scores.mean():.2f}, "
            f"16-bit errors {errors}"
        )
    (folder / "expected.json").write_text(json.dumps(cases) + "\n")
    if variant.rewrite:
        variant.rewrite(folder)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=TESTDATA)
    parser.add_argument("--head-dim", type=int, nargs="+", default=[16], help="multiples of 16")
    parser.add_argument(
        "--stretch",
        type=int,
        default=1,
        help="multiplies the 75-token prompts, and all windows",
    )
    parser.add_argument("--only", nargs="+", help="variants to write, such as llama-yarn")
    parser.add_argument("--device", default="cpu", help="where transformers runs")
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()  # load() checks what it would warn of.
    torch.set_grad_enabled(False)
    for head in args.head_dim:
        for name, variant in variants(head, args.stretch).items():
            if not args.only or name in args.only:
                write(
                    args.out / (name if head == 16 else f"{name}-head{head}"),
                    variant,
                    args.device,
                )


if __name__ == "__main__":
    main()

"""Write a tiny checkpoint of every quantized format, with transformers' answers for it.

This rewrites the fixtures in internal/hf/hftest/quantized. It needs compressed-tensors,
nvidia-modelopt and gptqmodel.

A model with five groups of 128 on each axis is too large to commit. So a fixture keeps the
producer's configs, names, types and shapes, but only a pool of each tensor's elements. The tensor
is drawn again from its pool, here and in Go alike, and the answers are for that checkpoint.
"""

import argparse
import base64
import copy
import json
import math
import tempfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from dequantizers import Decoded, decode
from quantized_variants import Variant, as_in_benchmarks, variants
from reference_layouts import TOWERS, trim_towers
from references import HALF_TYPES, auto_class, draw, randomize, score
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.overrides import TorchFunctionMode
from transformers.masking_utils import eager_mask
from transformers.models.llama.modeling_llama import eager_attention_forward

import packers  # isort: skip (quantizers.py puts its folder on the path)

FIXTURES = Path(__file__).resolve().parent.parent / "internal/hf/hftest/quantized"
PROMPT_TOKENS = 96
NEVER_ONLINE = ("lm_head", "in_proj_a", "in_proj_b", "shared_expert_gate")


def matrices(model: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """Give the weight of each linear layer, and each stack of experts as one matrix, by layer."""
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear):
            yield name, layer.weight
        elif name.endswith(".experts"):
            yield name, layer.gate_up_proj.flatten(0, 1)
            yield name, layer.down_proj.flatten(0, 1)


def make_model(variant: Variant) -> Any:
    """Give a random model whose rows and blocks differ in size, so that their scales do."""
    config = transformers.AutoConfig.for_model(**copy.deepcopy(variant.config))
    model = auto_class(variant.config).from_config(config)
    randomize(model)
    lopsided = {"q_proj": 2**-8, "k_proj": 2**8, "v_proj": 2**-8, "o_proj": 2**8}
    for name, weight in matrices(model):
        rows, cols = weight.shape
        blocks = 0.5 + torch.rand(math.ceil(rows / 128), math.ceil(cols / 128))
        weight *= blocks.kron(torch.ones(128, 128))[:rows, :cols]
        weight *= 0.5 + torch.rand(rows, 1)
        if variant.lopsided:
            weight *= lopsided.get(name.rpartition(".")[2], 1)
    return model.to(variant.stored).eval()


def quantize(variant: Variant, folder: Path) -> None:
    """Save a quantized model, and see that the reader finds its weights again."""
    model = make_model(variant)
    variant.quantize(copy.deepcopy(model), folder)
    trim_towers(folder)
    for name, found in decode(folder).model.named_parameters():
        weight = model.get_parameter(name).float()
        if not (TOWERS.search(name) or (found - weight).norm() < 0.25 * weight.norm()):
            raise ValueError(f"{folder.name}: the writer and the reader disagree about {name}")


def picks(name: str, count: int, pool: int) -> torch.Tensor:
    """Choose from a pool by SplitMix64, seeded with the name's CRC, as hftest does."""
    z = np.arange(1, count + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15 + zlib.crc32(name.encode())
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return torch.from_numpy(((z ^ z >> 31) % pool).astype(np.int64))


def redraw(file: Path, pool_bytes: int) -> list[dict[str, Any]]:
    """Replace each large tensor with one drawn from a pool of its elements. Give the recipes."""
    tensors, recipes = load_file(file), []
    with safe_open(file, "pt") as opened:
        types = {name: opened.get_slice(name).get_dtype() for name in tensors}
    for name, tensor in sorted(tensors.items()):
        if tensor.numel() == 1 and "weight" in name:  # Producers may give q, k and v one scale.
            tensor = tensor * (0.7 + 0.6 * torch.rand(()).item())
        pool = elements = tensor.flatten().view(torch.uint8).view(tensor.numel(), -1).clone()
        if tensor.nbytes > pool_bytes and not name.endswith("g_idx"):
            pool = elements[torch.randperm(len(elements))[: pool_bytes // tensor.element_size()]]
            elements = pool[picks(name, len(elements), len(pool))]
        tensors[name] = elements.view(tensor.dtype).view(tensor.shape)
        encoded = base64.b64encode(zlib.compress(pool.numpy().tobytes())).decode()
        recipe = {"name": name, "dtype": types[name], "shape": list(tensor.shape)}
        recipes.append(recipe | {"size": tensor.element_size(), "pool": encoded})
    file.unlink()  # It may still be mapped.
    save_file(tensors, file)
    return recipes


def round_e4m3(values: torch.Tensor, scale: torch.Tensor | float) -> torch.Tensor:
    return (packers.to_e4m3(values.float() / scale).float() * scale).to(values.dtype)


def round_rows_e4m3(values: torch.Tensor) -> torch.Tensor:
    return round_e4m3(values, values.float().abs().amax(-1, keepdim=True) / packers.E4M3_MAX)


def quantize_online(decoded: Decoded) -> None:
    """Round weights as --quantization fp8 does: by row, or for GPT-2 in groups of 64."""
    spans = [pair for pair in matrices(decoded.model) if not pair[0].endswith(NEVER_ONLINE)]
    for name, layer in decoded.model.named_modules():
        if isinstance(layer, transformers.Conv1D):
            spans.append((name, layer.weight.T.unflatten(1, (-1, 64))))
    for _, weight in spans:
        weight.copy_(round_rows_e4m3(weight))
    decoded.fp8_inputs = list(dict(spans))


def with_fp8_cache(model: Any, folder: Path) -> Any:
    """Copy a model, and round the copy's keys and values by the checkpoint's scales."""
    tensors = load_file(folder / "model.safetensors")
    scales = {
        (int(name.split(".")[2]), name[-7]): tensor.item()
        for name, tensor in tensors.items()
        if name.endswith((".k_scale", ".v_scale"))
    }

    def attend(layer: Any, query: Any, key: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        key = round_e4m3(key, scales.get((layer.layer_idx, "k"), 1))
        value = round_e4m3(value, scales.get((layer.layer_idx, "v"), 1))
        return eager_attention_forward(layer, query, key, value, *args, **kwargs)

    transformers.AttentionInterface.register("fp8_cache", attend)
    transformers.AttentionMaskInterface.register("fp8_cache", eager_mask)
    model = copy.deepcopy(model)
    model.set_attn_implementation("fp8_cache")
    return model


class RoundedInputs(TorchFunctionMode):  # type: ignore[misc]
    """Rounds the input of every linear function, of which a stack of experts calls many."""

    def __init__(self, rounding: Callable[[Any], Any]) -> None:
        super().__init__()
        self.rounding = rounding

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.linear:
            args = (self.rounding(args[0]), *args[1:])
        return func(*args, **kwargs or {})

    def run(self, forward: Any, *args: Any, **kwargs: Any) -> Any:
        with self:
            return forward(*args, **kwargs)


def in_16_bits(
    model: Any, dtype: torch.dtype, layers: list[str], rounding: Callable[[Any], Any] | None
) -> Any:
    """Copy a model to a 16-bit type, and have it round the inputs of some layers further."""
    model = copy.deepcopy(model)
    for parameter in model.parameters():  # Not buffers: transformers keeps rotations in float32.
        parameter.data = parameter.data.to(dtype)
    if rounding:
        for name in layers:
            layer = model.get_submodule(name)
            if name.endswith(".experts"):
                layer.forward = partial(RoundedInputs(rounding).run, layer.forward)
            else:
                layer.register_forward_pre_hook(lambda _, x: rounding(x[0]))
    return model


def answers(variant: Variant, folder: Path) -> dict[str, Any]:
    decoded = decode(folder)
    if variant.online:
        quantize_online(decoded)
    model = decoded.model
    prompt, greedy = draw(model, PROMPT_TOKENS)
    exact = score(model, prompt)

    def listed(scores: torch.Tensor) -> list[float]:
        return [round(x, 6) for x in scores.tolist()]

    def errors(layers: list[str], rounding: Callable[[Any], Any] | None) -> dict[str, float]:
        models = {name: in_16_bits(model, t, layers, rounding) for name, t in HALF_TYPES.items()}
        return {name: float((score(m, prompt) - exact).abs().mean()) for name, m in models.items()}

    found: dict[str, Any] = {"prompt": prompt, "prompt_logprobs": listed(exact), "greedy": greedy}
    if variant.online:
        found["quantization"] = "fp8"
    if variant.fp8_cache:
        model = with_fp8_cache(model, folder)
        found["kv_cache_dtype"] = "fp8"
        found["fp8_cache_logprobs"] = listed(score(model, prompt))
    return found | {
        "error16": errors([], None),
        "error_fp8_inputs": errors(decoded.fp8_inputs, round_rows_e4m3),
    }


def write(name: str, variant: Variant, folder: Path) -> None:
    torch.manual_seed(zlib.crc32(name.encode()))
    quantize(variant, folder)
    # In a small pool, every row would have the same greatest weight, and so the same scale.
    tensors = redraw(folder / "model.safetensors", 2048 if variant.online else 256)
    files = {file.name: json.loads(file.read_text()) for file in sorted(folder.glob("*.json"))}
    found = answers(variant, folder)
    fixture = found | {"files": files, "tensors": tensors}
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in fixture.items()]
    (FIXTURES / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(name, {key: value for key, value in found.items() if key.startswith("error")})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", help="variants to write, such as ct-int4")
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as scratch:
        for name, variant in variants().items():
            if not args.only or name in args.only:
                write(name, variant, Path(scratch, name))
        if not args.only:  # The readers also vouch for what bench/checkpoint.py writes.
            for name, form in packers.FORMATS.items():
                variant = Variant(as_in_benchmarks(name), stored=form.dtype)
                quantize(variant, Path(scratch, "benchmarks", name))


if __name__ == "__main__":
    main()

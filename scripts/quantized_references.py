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
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from dequantizers import Decoded, decode
from quantizers import Quantizer, by_packers, compressed_tensors, modelopt, scheme, unquantized
from references import HALF_TYPES, draw, randomize, score
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from transformers.masking_utils import eager_mask
from transformers.models.llama.modeling_llama import eager_attention_forward

import packers  # isort: skip (quantizers puts its folder on the path)

FIXTURES = Path(__file__).resolve().parent.parent / "internal/hf/hftest/quantized"
PROMPT_TOKENS = 96

# Attention and the FFN are five groups of 128 wide, which neither 2 nor 3 ranks divide evenly.
SIZES = {
    "vocab_size": 264,
    "hidden_size": 384,
    "intermediate_size": 640,
    "num_attention_heads": 10,
    "num_key_value_heads": 5,
    "head_dim": 64,
    "num_hidden_layers": 1,
    "max_position_embeddings": 128,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}
# Unlike Llama, Mistral may have a hidden size that its heads don't divide, so no matrix is square.
MISTRAL = SIZES | {"model_type": "mistral", "sliding_window": None}
DEEP = MISTRAL | {"num_hidden_layers": 2}
NARROW = MISTRAL | {"num_attention_heads": 20, "num_key_value_heads": 10, "head_dim": 32}
# One group in three spans the queries of two KV heads.
STRADDLING = MISTRAL | {"num_attention_heads": 18, "num_key_value_heads": 6}
LLAMA = SIZES | {"model_type": "llama", "hidden_size": 640}
WIDE = LLAMA | {"num_attention_heads": 5, "num_key_value_heads": 1, "head_dim": 128}
QWEN2 = SIZES | {"model_type": "qwen2", "tie_word_embeddings": True}
PHI3 = LLAMA | {"model_type": "phi3"}  # In qkv_proj, the rows of v start in the middle of a block.
GPT2 = {"model_type": "gpt2", "n_embd": 320, "n_head": 5, "n_inner": 640, "n_layer": 1}
GPT2 |= {"n_positions": 128, "vocab_size": 264, "bos_token_id": 1, "eos_token_id": 2}


@dataclass(frozen=True)
class Variant:
    quantize: Quantizer
    config: dict[str, Any] = field(default_factory=lambda: MISTRAL)
    stored: torch.dtype = torch.bfloat16
    online: bool = False  # --quantization fp8
    fp8_cache: bool = False  # --kv-cache-dtype fp8
    lopsided: bool = False  # Keys are too large for FP8 without a scale, and values too small.


def preset(name: str, **weights: Any) -> Quantizer:
    return compressed_tensors(scheme(name, **weights))


def as_in_benchmarks(name: str) -> Quantizer:
    form = packers.FORMATS[name]
    return by_packers(form.config(False), {"_proj": form.pack})


def gptq(bits: int, group: int, symmetric: bool = True, v2: bool = False) -> Quantizer:
    config = packers.gptq_config(False) | {"bits": bits, "group_size": group, "sym": symmetric}
    pack = partial(packers.gptq, bits=bits, group=group, symmetric=symmetric, v2=v2)
    return by_packers(config | ({"checkpoint_format": "gptq_v2"} if v2 else {}), {"_proj": pack})


def variants() -> dict[str, Variant]:
    half = partial(Variant, stored=torch.float16)
    by_channel = {"strategy": "channel", "group_size": None}
    e4m3 = {"cfg": {"num_bits": (4, 3), "axis": None}, "enable": True}

    def without_input_scale(weight: torch.Tensor, peak: torch.Tensor) -> packers.Tensors:
        return {k: v for k, v in packers.fp8_tensor(weight, peak).items() if k != "input_scale"}

    fp8_dynamic = by_packers(
        packers.fp8_tensor_config(False) | {"activation_scheme": "dynamic"},
        {"_proj": without_input_scale},
    )
    two_groups = compressed_tensors(
        scheme("FP8_DYNAMIC", r"re:.*self_attn\.[qkvo]_proj$"),
        scheme("W4A16", r"re:.*mlp\.(gate|up|down)_proj$", "lm_head"),
        ignore=("model.layers.0.mlp.down_proj", r"re:.*\.1\.self_attn\.o_proj"),
    )
    overrides = {
        r"-:.*\.0\.self_attn\..*": {},
        r"+:.*\.1\.mlp\..*": {"bits": 8, "group_size": 64},
    }
    gptq_dynamic = by_packers(
        packers.gptq_config(True) | {"dynamic": overrides},
        {
            r"0\.self_attn": None,
            r"1\.mlp": partial(packers.gptq, bits=8, group=64),
            "_proj|lm_head": packers.gptq,
        },
    )
    awq_64 = by_packers(
        packers.awq_config(False) | {"group_size": 64, "modules_to_not_convert": ["o_proj"]},
        {"o_proj": None, "_proj": partial(packers.awq, group=64)},
    )
    mixed = modelopt(
        "W4A16_NVFP4_CFG",
        {"quantizer_name": "*self_attn*weight_quantizer"} | e4m3,
        {"quantizer_name": "*self_attn*input_quantizer"} | e4m3,
        {"quantizer_name": "*lm_head*weight_quantizer", "enable": True},
    )
    modelopt_cache = modelopt("FP8_DEFAULT_CFG", {"quantizer_name": "*[kv]_bmm_quantizer"} | e4m3)
    ct_cache = compressed_tensors(scheme("W8A16"), cache=True)
    return {
        "fp8-static": Variant(as_in_benchmarks("fp8-tensor")),
        "fp8-dynamic": half(fp8_dynamic, WIDE),
        "fp8-block": Variant(as_in_benchmarks("fp8-block")),
        "fp8-block-phi3": Variant(as_in_benchmarks("fp8-block"), PHI3),
        "ct-fp8-tensor": Variant(preset("FP8")),
        "ct-fp8-channel": Variant(preset("FP8_DYNAMIC")),
        "ct-fp8-channel-qwen2": Variant(preset("FP8_DYNAMIC"), QWEN2),
        "ct-fp8-block": Variant(preset("FP8_BLOCK"), NARROW),
        "ct-fp8-weights-only": Variant(preset("W8A16", type="float", zp_dtype=None, **by_channel)),
        "ct-w8a8": Variant(preset("W8A8")),
        "ct-int4": Variant(preset("W4A16")),
        "ct-int4-straddling": Variant(preset("W4A16"), STRADDLING),
        "ct-int4-group32": half(preset("W4A16", group_size=32), WIDE),
        "ct-int4-channel": Variant(preset("W4A16", **by_channel)),
        "ct-int4-asymmetric": Variant(preset("W4A16_ASYM"), NARROW),
        "ct-int4-asymmetric-phi3": Variant(preset("W4A16_ASYM"), PHI3),
        "ct-int4-asymmetric-channel": Variant(preset("W4A16_ASYM", **by_channel)),
        "ct-int8": Variant(preset("W8A16", strategy="group", group_size=128)),
        "ct-int8-channel": Variant(preset("W8A16", **by_channel)),
        "ct-int8-asymmetric": Variant(
            preset("W8A16", strategy="group", group_size=64, symmetric=False)
        ),
        "ct-mxfp4": Variant(preset("MXFP4A16")),
        "ct-nvfp4": Variant(preset("NVFP4")),
        "ct-nvfp4-weights-only": Variant(preset("NVFP4A16"), NARROW),
        "ct-two-groups": Variant(two_groups, DEEP),
        "awq": half(as_in_benchmarks("awq")),
        "awq-qwen2": half(awq_64, QWEN2),
        "awq-phi3": half(as_in_benchmarks("awq"), PHI3),
        "gptq": half(gptq(4, 128)),
        "gptq-8bit": half(gptq(8, 128)),
        "gptq-channel": half(gptq(4, -1)),
        "gptq-asymmetric": half(gptq(4, 32, symmetric=False)),
        "gptq-v2": half(gptq(4, 128, symmetric=False, v2=True)),
        "gptq-dynamic": half(gptq_dynamic, DEEP),
        "modelopt-fp8": Variant(modelopt("FP8_DEFAULT_CFG")),
        "modelopt-nvfp4": Variant(modelopt("NVFP4_DEFAULT_CFG", in_config=False)),
        "modelopt-mixed": Variant(mixed),
        "online-llama": Variant(unquantized, LLAMA, online=True),
        "online-gpt2": Variant(unquantized, GPT2, online=True),
        "cache": Variant(unquantized, fp8_cache=True),
        "cache-ct": Variant(ct_cache, DEEP, fp8_cache=True, lopsided=True),
        "cache-modelopt": Variant(modelopt_cache, WIDE, fp8_cache=True, lopsided=True),
    }


def make_model(variant: Variant) -> Any:
    """Give a random model whose rows and blocks differ in size, so that their scales do."""
    config = transformers.AutoConfig.for_model(**variant.config)
    model = transformers.AutoModelForCausalLM.from_config(config)
    randomize(model)
    lopsided = {"q_proj": 2**-8, "k_proj": 2**8, "v_proj": 2**-8, "o_proj": 2**8}
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear):
            rows, cols = layer.weight.shape
            blocks = 0.5 + torch.rand(math.ceil(rows / 128), math.ceil(cols / 128))
            layer.weight *= blocks.kron(torch.ones(128, 128))[:rows, :cols]
            layer.weight *= 0.5 + torch.rand(rows, 1)
            if variant.lopsided:
                layer.weight *= lopsided.get(name.rpartition(".")[2], 1)
    return model.to(variant.stored).eval()


def quantize(variant: Variant, folder: Path) -> None:
    """Save a quantized model, and see that the reader finds its weights again."""
    model = make_model(variant)
    variant.quantize(copy.deepcopy(model), folder)
    for name, found in decode(folder).model.named_parameters():
        weight = model.get_parameter(name).float()
        if not (found - weight).norm() < 0.25 * weight.norm():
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
    for name, layer in decoded.model.named_modules():
        if isinstance(layer, torch.nn.Linear) and name != "lm_head":
            spans = layer.weight
        elif isinstance(layer, transformers.Conv1D):
            spans = layer.weight.T.unflatten(1, (-1, 64))
        else:
            continue
        spans.copy_(round_rows_e4m3(spans))
        decoded.fp8_inputs.append(name)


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


def in_16_bits(
    model: Any, dtype: torch.dtype, layers: list[str], rounding: Callable[[Any], Any] | None
) -> Any:
    """Copy a model to a 16-bit type, and have it round the inputs of some layers further."""
    model = copy.deepcopy(model)
    for parameter in model.parameters():  # Not buffers: transformers keeps rotations in float32.
        parameter.data = parameter.data.to(dtype)
    if rounding:
        for name in layers:
            model.get_submodule(name).register_forward_pre_hook(lambda _, x: rounding(x[0]))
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

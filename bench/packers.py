"""Quantizes a linear layer by rounding to nearest, and stores it as each kind of checkpoint does.

Only torch is needed, and the work stays on the weight's device. A weight is [outputs, inputs].
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

Tensors = dict[str, Tensor]  # By what follows the layer's name.
Json = dict[str, Any]

E4M3_MAX, E2M1_MAX = 448.0, 6.0
E2M1_MIDPOINTS = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]  # The column in each nibble of a word, from the lowest.
INPUT_PEAK = 32.0  # Stands in for calibration, where a format stores a scale for its inputs.


@dataclass(frozen=True)
class Format:
    """A way to store linear layers."""

    # pack takes a weight, and the greatest magnitude among the layers that an engine fuses it with.
    pack: Callable[[Tensor, Tensor], Tensors]
    # config gives quantization_config, given whether lm_head is quantized too.
    config: Callable[[bool], Json]
    dtype: torch.dtype = torch.bfloat16  # Of everything that is not quantized.


def grouped(weight: Tensor, size: int) -> Tensor:
    """Give [outputs, groups, size] in float32. A size of -1 is the whole row."""
    if weight.shape[1] % size:
        raise ValueError(f"groups of {size} don't divide a layer's {weight.shape[1]} inputs")
    return weight.float().unflatten(1, (1, -1) if size < 0 else (-1, size))


def to_e4m3(values: Tensor) -> Tensor:
    return values.clamp(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn)


def to_e2m1(groups: Tensor) -> Tensor:
    """Round to FP4, and put two values in each byte."""
    values = groups.flatten(1)
    midpoints = values.new_tensor(E2M1_MIDPOINTS)
    codes = (
        torch.bucketize(values.abs(), midpoints, out_int32=True).byte() + 8 * (values < 0).byte()
    )
    return codes[:, 0::2] | codes[:, 1::2] << 4


def to_integers(
    weight: Tensor, bits: int, group: int, symmetric: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Give unsigned values, and each group's scale and zero point."""
    groups, top = grouped(weight, group), 2**bits - 1
    high = groups.abs().amax(-1) if symmetric else groups.amax(-1).clamp(min=0)
    low = -high if symmetric else groups.amin(-1).clamp(max=0)
    scales = ((high - low) / top).clamp(min=1e-6).to(weight.dtype)
    zeros = torch.full_like(high, 2 ** (bits - 1)) if symmetric else (-low / scales).round()
    zeros = zeros.clamp(1, top)  # GPTQ stores one less, so it can't hold a zero point of 0.
    values = (groups / scales[..., None]).round_().add_(zeros[..., None]).clamp(0, top)
    return values.flatten(1).byte(), scales, zeros.byte()


def to_words(values: Tensor, bits: int) -> Tensor:
    """Pack each row's unsigned values into int32, lowest bits first."""
    if bits == 4:
        values = values[:, 0::2] | values[:, 1::2] << 4
    return values.flatten().view(torch.int32).view(len(values), -1)


def fp8_tensor(weight: Tensor, _: Tensor) -> Tensors:
    scale = weight.abs().max().float() / E4M3_MAX
    return {
        "weight": to_e4m3(weight.float() / scale),
        "weight_scale": scale,
        "input_scale": scale.new_tensor(INPUT_PEAK / E4M3_MAX),
    }


def fp8_channel(weight: Tensor, _: Tensor) -> Tensors:
    scales = (weight.abs().amax(1, keepdim=True) / E4M3_MAX).clamp(min=1e-12)
    return {"weight": to_e4m3(weight.float() / scales), "weight_scale": scales}


def fp8_block(weight: Tensor, _: Tensor) -> Tensors:
    rows, cols = weight.shape
    padded = torch.nn.functional.pad(weight.float(), (0, -cols % 128, 0, -rows % 128))
    blocks = padded.unflatten(1, (-1, 128)).unflatten(0, (-1, 128))
    scales = blocks.abs().amax((1, 3), keepdim=True) / E4M3_MAX
    values = to_e4m3(blocks / scales).view(padded.shape)
    return {"weight": values[:rows, :cols], "weight_scale_inv": scales[:, 0, :, 0]}


def packed(weight: Tensor, _: Tensor, bits: int, symmetric: bool, group: int = 128) -> Tensors:
    values, scales, zeros = to_integers(weight, bits, group, symmetric)
    return {
        "weight_packed": to_words(values, bits),
        "weight_scale": scales,
        "weight_shape": torch.tensor(weight.shape),
    } | ({} if symmetric else {"weight_zero_point": to_words(zeros.T, bits).T})


def w8a8(weight: Tensor, _: Tensor) -> Tensors:
    values, scales, _ = to_integers(weight, 8, -1, symmetric=True)
    return {"weight": (values ^ 0x80).view(torch.int8), "weight_scale": scales}


def awq(weight: Tensor, _: Tensor, group: int = 128) -> Tensors:
    def interleave(values: Tensor) -> Tensor:
        return to_words(values.T.unflatten(1, (-1, 8))[..., AWQ_ORDER].flatten(1), 4)

    values, scales, zeros = to_integers(weight, 4, group, symmetric=False)
    return {"qweight": interleave(values), "qzeros": interleave(zeros), "scales": scales.T}


def gptq(
    weight: Tensor,
    _: Tensor,
    bits: int = 4,
    group: int = 128,
    symmetric: bool = True,
    v2: bool = False,
) -> Tensors:
    values, scales, zeros = to_integers(weight, bits, group, symmetric)
    inputs = weight.shape[1]
    return {
        "qweight": to_words(values, bits).T,
        "qzeros": to_words(zeros.T if v2 else zeros.T - 1, bits),
        "scales": scales.T,
        "g_idx": torch.arange(inputs, dtype=torch.int32) // (inputs // scales.shape[1]),
    }


def mxfp4(weight: Tensor, _: Tensor) -> Tensors:
    groups = grouped(weight, 32)
    exponents = (groups.abs().amax(-1).log2().floor() - 2).clamp(min=-126)  # 4 is 2 to the 2.
    return {
        "weight_packed": to_e2m1(groups / exponents.exp2()[..., None]),
        "weight_scale": (exponents + 127).byte(),
    }


def mxfp4_expert(weight: Tensor) -> Tensors:
    """Store one expert of a stack as gpt-oss does."""
    tensors = mxfp4(weight, weight)
    return {
        "blocks": tensors["weight_packed"].unflatten(1, (-1, 16)),
        "scales": tensors["weight_scale"],
    }


def nvfp4_modelopt(weight: Tensor, peak: Tensor) -> Tensors:
    groups, outer = grouped(weight, 16), peak.float() / (E4M3_MAX * E2M1_MAX)
    scales = to_e4m3((groups.abs().amax(-1) / (E2M1_MAX * outer)).clamp(min=2**-9))
    return {
        "weight": to_e2m1(groups / (scales.float() * outer)[..., None]),
        "weight_scale": scales,
        "weight_scale_2": outer,
        "input_scale": outer.new_tensor(INPUT_PEAK / (E4M3_MAX * E2M1_MAX)),
    }


def nvfp4(weight: Tensor, peak: Tensor) -> Tensors:
    tensors = nvfp4_modelopt(weight, peak)
    return {
        "weight_packed": tensors["weight"],
        "weight_scale": tensors["weight_scale"],
        "weight_global_scale": 1 / tensors["weight_scale_2"].reshape(1),
    }


def skipped(head: bool) -> list[str]:
    return [] if head else ["lm_head"]


def leaving(config: Json, layers: list[str]) -> Json:
    """Add to the layers that a quantization_config leaves in 16 bits."""
    if not layers:
        return config
    for key in ("ignore", "ignored_layers", "modules_to_not_convert"):
        if key in config:
            return config | {key: [*(config[key] or []), *layers]}
    return config | {"dynamic": {f"-:{re.escape(layer)}$": {} for layer in layers}}  # GPTQ's way.


def numbers(kind: str, bits: int, strategy: str, **changes: Any) -> Json:
    """Describe weights or activations in compressed-tensors' words."""
    described = {"type": kind, "num_bits": bits, "strategy": strategy}
    return described | {"symmetric": True, "dynamic": False, "group_size": None} | changes


def compressed_tensors(layout: str, weights: Json, inputs: Json | None, head: bool) -> Json:
    group = {
        # vLLM's head is not of the class Linear, so it must be named.
        "targets": ["Linear", "re:.*lm_head"] if head else ["Linear"],
        "format": layout,
        "weights": weights,
        "input_activations": inputs,
        "output_activations": None,
    }
    return {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": layout,
        "config_groups": {"group_0": group},
        "ignore": skipped(head),
        "kv_cache_scheme": None,
    }


def by_channel(layout: str, kind: str) -> Callable[[bool], Json]:
    inputs = numbers(kind, 8, "token", dynamic=True)
    return partial(compressed_tensors, layout, numbers(kind, 8, "channel"), inputs)


def by_group(layout: str, weights: Json) -> Callable[[bool], Json]:
    return partial(compressed_tensors, layout, weights, None)


def integers(bits: int, symmetric: bool, group: int = 128) -> Format:
    weights = numbers("int", bits, "group", group_size=group, symmetric=symmetric)
    pack = partial(packed, bits=bits, symmetric=symmetric, group=group)
    return Format(pack, by_group("pack-quantized", weights))


def fp8_tensor_config(head: bool) -> Json:
    return {"quant_method": "fp8", "activation_scheme": "static", "ignored_layers": skipped(head)}


def fp8_block_config(head: bool) -> Json:
    return {
        "quant_method": "fp8",
        "fmt": "e4m3",
        "activation_scheme": "dynamic",
        "weight_block_size": [128, 128],
        "modules_to_not_convert": skipped(head),
    }


def awq_config(head: bool) -> Json:
    return {
        "quant_method": "awq",
        "bits": 4,
        "group_size": 128,
        "zero_point": True,
        "version": "gemm",
        "modules_to_not_convert": None,
    } | ({"lm_head": True} if head else {})


def gptq_config(head: bool) -> Json:
    return {
        "quant_method": "gptq",
        "checkpoint_format": "gptq",
        "bits": 4,
        "group_size": 128,
        "sym": True,
        "desc_act": False,
        "lm_head": head,
    }


def modelopt_config(algorithm: str, head: bool) -> Json:
    return {
        "quant_method": "modelopt",
        "producer": {"name": "modelopt"},
        "quant_algo": algorithm,
        "ignore": skipped(head),
    } | ({"group_size": 16} if "NVFP4" in algorithm else {})


MXFP4_EXPERTS = {
    "quant_method": "mxfp4",
    "modules_to_not_convert": [
        "model.layers.*.self_attn",
        "model.layers.*.mlp.router",
        "model.embed_tokens",
        "lm_head",
    ],
}

FORMATS = {
    "fp8-channel": Format(fp8_channel, by_channel("float-quantized", "float")),
    "fp8-tensor": Format(fp8_tensor, fp8_tensor_config),
    "fp8-block": Format(fp8_block, fp8_block_config),
    "fp8-modelopt": Format(fp8_tensor, partial(modelopt_config, "FP8")),
    "int4": integers(4, symmetric=True),
    "int4-g32": integers(4, symmetric=True, group=32),
    "int4-asymmetric": integers(4, symmetric=False),
    "int8": integers(8, symmetric=True),
    "w8a8": Format(w8a8, by_channel("int-quantized", "int")),
    "awq": Format(awq, awq_config, torch.float16),
    "gptq": Format(gptq, gptq_config, torch.float16),
    "mxfp4": Format(
        mxfp4, by_group("mxfp4-pack-quantized", numbers("float", 4, "group", group_size=32))
    ),
    "nvfp4": Format(
        nvfp4, by_group("nvfp4-pack-quantized", numbers("float", 4, "tensor_group", group_size=16))
    ),
    "nvfp4-modelopt": Format(nvfp4_modelopt, partial(modelopt_config, "NVFP4")),
}

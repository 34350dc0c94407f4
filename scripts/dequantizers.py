"""Decodes a quantized checkpoint to float32 with other projects' readers, as a check on hotseat's.

GPTQModel reads GPTQ, and transformers reads stacks of experts. compressed-tensors reads the rest,
after converting it to its own format. Nothing here knows how a value is packed, or which layer has
which format.
"""

import json
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.format import infer_module_format
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.entrypoints.convert.converters import (
    AutoAWQConverter,
    FP8Converter,
    ModelOptConverter,
)
from compressed_tensors.quantization import (
    QuantizationConfig,
    QuantizationScheme,
    apply_quantization_config,
    dequantize,
)
from gptqmodel.quantization.config import dynamic_get
from gptqmodel.utils.model_dequant import convert_gptq_file
from references import load
from safetensors.torch import load_file, save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize

Tensors = dict[str, torch.Tensor]

CACHE_SCALES = (".k_scale", ".v_scale")


@dataclass
class Decoded:
    """A checkpoint as a plain model in float32."""

    model: Any
    fp8_inputs: list[str] = field(default_factory=list)  # The layers that have FP8 activations.


def take(tensors: Tensors, layer: str) -> Tensors:
    """Remove a layer's tensors but its bias, and give them without the layer's name."""
    names = [n for n in tensors if n.rpartition(".")[0] == layer and not n.endswith(".bias")]
    return {name.rpartition(".")[2]: tensors.pop(name) for name in names}


def decompress(parts: Tensors, scheme: QuantizationScheme) -> torch.Tensor:
    # The package computes in the type of the scales, which would round the products.
    if parts["weight_scale"].is_floating_point():
        parts["weight_scale"] = parts["weight_scale"].float()
    layout = infer_module_format(torch.nn.Linear, scheme).value
    if layout != "nvfp4-pack-quantized":
        compressor = BaseCompressor.get_value_from_registry(layout)
        return compressor.decompress(parts, scheme)["weight"].float()
    # NVFP4's decompress always gives bfloat16, so these are its two steps in float32.
    rows, pairs = parts["weight_packed"].shape
    values = unpack_fp4_from_uint8(parts["weight_packed"], rows, 2 * pairs, torch.float32)
    outer = parts["weight_global_scale"]
    return dequantize(values, parts["weight_scale"], args=scheme.weights, global_scale=outer)


def converter(folder: Path, described: dict[str, Any]) -> Any:
    """Give what turns another producer's checkpoint into one of compressed-tensors."""
    match described.get("quant_method"):
        case "awq":
            return AutoAWQConverter.from_autoawq_config(described)
        case "fp8":
            ignore = described.get("ignored_layers") or described["modules_to_not_convert"]
            return FP8Converter(ignore=ignore, weight_block_size=described.get("weight_block_size"))
    return ModelOptConverter.from_pretrained(folder)


def linear_layers(tensors: Tensors) -> torch.nn.Module:
    """Give an empty module with a checkpoint's linear layers, for a config's patterns to match."""
    root = torch.nn.Module()
    for name, tensor in tensors.items():
        *parents, layer, kind = name.split(".")
        if kind in ("weight", "weight_packed") and tensor.dim() == 2 and "embed" not in layer:
            module = root
            for parent in parents:
                if not hasattr(module, parent):
                    module.add_module(parent, torch.nn.Module())
                module = getattr(module, parent)
            module.add_module(layer, torch.nn.Linear(128, 128, device="meta"))
    return root


def read_compressed(folder: Path, described: dict[str, Any], tensors: Tensors) -> list[str]:
    """Decode tensors in place, and give the layers that have FP8 activations."""
    if described.get("quant_method") == "compressed-tensors":
        config = QuantizationConfig.model_validate(described)
    else:
        convert = converter(folder, described)
        convert.process(tensors)
        config = convert.update_config(None)
    config.kv_cache_scheme = None
    skeleton, fp8_inputs = linear_layers(tensors), []
    apply_quantization_config(skeleton, config)
    for name, layer in skeleton.named_modules():
        # A config needn't exempt a router, which is no Linear in the model.
        scheme = getattr(layer, "quantization_scheme", None)
        if scheme and f"{name}.weight_scale" in tensors:
            tensors[f"{name}.weight"] = decompress(take(tensors, name), scheme)
            inputs = scheme.input_activations
            if inputs and (inputs.type, inputs.num_bits) == ("float", 8):
                fp8_inputs.append(re.sub(r"(?<=\.experts)\..*", "", name))  # They load as a stack.
    return list(dict.fromkeys(fp8_inputs))


def read_gptq(described: dict[str, Any], tensors: Tensors) -> None:
    for name in [n.removesuffix(".qweight") for n in tensors if n.endswith(".qweight")]:
        bits = dynamic_get(described.get("dynamic"), name, "bits", described["bits"])
        with tempfile.TemporaryDirectory() as scratch:  # The reader takes a file of one width.
            file = Path(scratch, "layer.safetensors")
            save_file({f"{name}.{part}": t for part, t in take(tensors, name).items()}, file)
            tensors |= convert_gptq_file(file, torch.float32, described | {"bits": bits}, "cpu")


def read_stacked_fp8(tensors: Tensors) -> list[str]:
    """Decode tensors in place, and give their layers."""
    names = [name.removesuffix("_scale_inv") for name in tensors if name.endswith("_scale_inv")]
    for name in names:
        parts = {"weight": tensors[name], "weight_scale_inv": tensors.pop(f"{name}_scale_inv")}
        tensors[name] = Fp8Dequantize(None).convert(parts)["weight"]
    return sorted({name.rpartition(".")[0] for name in names})


def decode(folder: Path) -> Decoded:
    config = json.loads((folder / "config.json").read_text())
    described = config.pop("quantization_config", {})
    tensors, fp8_inputs = load_file(folder / "model.safetensors"), []
    if described.get("quant_method") == "mxfp4":
        return Decoded(load(folder, torch.float32))
    if any(name.endswith("_proj_scale_inv") for name in tensors):
        fp8_inputs = read_stacked_fp8(tensors)
    elif described.get("quant_method") == "gptq":
        read_gptq(described, tensors)
    elif described or (folder / "hf_quant_config.json").exists():
        fp8_inputs = read_compressed(folder, described, tensors)
    for name, tensor in tensors.items():
        if not tensor.is_floating_point() or tensor.element_size() == 1:
            raise ValueError(f"{folder}: no reader decoded {name}")
    plain = {n: t.contiguous() for n, t in tensors.items() if not n.endswith(CACHE_SCALES)}
    with tempfile.TemporaryDirectory() as scratch:  # transformers renames and stacks as it loads.
        Path(scratch, "config.json").write_text(json.dumps(config))
        save_file(plain, Path(scratch, "model.safetensors"))
        return Decoded(load(Path(scratch), torch.float32), fp8_inputs)

"""Decodes a quantized checkpoint to float32 with other projects' readers, as a check on hotseat's.

GPTQModel reads GPTQ. compressed-tensors reads the rest, after converting it to its own format.
Nothing here knows how a value is packed, or which layer has which format.
"""

import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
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
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]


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


def read_compressed(
    folder: Path, described: dict[str, Any], tensors: Tensors, decoded: Decoded
) -> None:
    if described.get("quant_method") == "compressed-tensors":
        config = QuantizationConfig.model_validate(described)
    else:
        convert = converter(folder, described)
        convert.process(tensors)
        config = convert.update_config(None)
    config.kv_cache_scheme = None
    with torch.device("meta"):
        skeleton = transformers.AutoModelForCausalLM.from_config(decoded.model.config)
    apply_quantization_config(skeleton, config)
    for name, layer in skeleton.named_modules():
        if scheme := getattr(layer, "quantization_scheme", None):
            tensors[f"{name}.weight"] = decompress(take(tensors, name), scheme)
            inputs = scheme.input_activations
            if inputs and (inputs.type, inputs.num_bits) == ("float", 8):
                decoded.fp8_inputs.append(name)


def read_gptq(described: dict[str, Any], tensors: Tensors) -> None:
    for name in [n.removesuffix(".qweight") for n in tensors if n.endswith(".qweight")]:
        bits = dynamic_get(described.get("dynamic"), name, "bits", described["bits"])
        with tempfile.TemporaryDirectory() as scratch:  # The reader takes a file of one width.
            file = Path(scratch, "layer.safetensors")
            save_file({f"{name}.{part}": t for part, t in take(tensors, name).items()}, file)
            tensors |= convert_gptq_file(file, torch.float32, described | {"bits": bits}, "cpu")


def decode(folder: Path) -> Decoded:
    config = json.loads((folder / "config.json").read_text())
    described = config.pop("quantization_config", {})
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**config),
        dtype=torch.float32,
        attn_implementation="eager",
    )
    decoded, tensors = Decoded(model.eval()), load_file(folder / "model.safetensors")
    if described.get("quant_method") == "gptq":
        read_gptq(described, tensors)
    elif described or (folder / "hf_quant_config.json").exists():
        read_compressed(folder, described, tensors, decoded)
    for name, parameter in model.named_parameters():
        if not tensors[name].is_floating_point() or tensors[name].element_size() == 1:
            raise ValueError(f"{folder}: no reader decoded {name}")
        parameter.data.copy_(tensors[name].view_as(parameter))
    return decoded

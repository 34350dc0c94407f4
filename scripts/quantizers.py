"""Saves a model quantized by compressed-tensors, ModelOpt, transformers or bench/packers.py.

As a command, this quantizes a model's linear layers with compressed-tensors, rounding to nearest:

    python scripts/quantizers.py HuggingFaceTB/SmolLM2-135M-Instruct /tmp/fp8 FP8_DYNAMIC
    python scripts/quantizers.py HuggingFaceTB/SmolLM2-135M-Instruct /tmp/int4 W4A16 --group-size 64
"""

import argparse
import copy
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization import (
    QuantizationArgs,
    QuantizationConfig,
    QuantizationScheme,
    apply_quantization_config,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from reference_layouts import editing
from transformers.integrations.finegrained_fp8 import Fp8Quantize

sys.path.append(str(Path(__file__).resolve().parent.parent / "bench"))
import packers

Quantizer = Callable[[Any, Path], None]  # Saves a model in a folder, and may spoil the model.
Pack = Callable[[torch.Tensor, torch.Tensor], packers.Tensors]


def scheme(preset: str, *targets: str, **weights: Any) -> QuantizationScheme:
    """Give one of compressed-tensors' presets, with changes to how it stores weights."""
    chosen = preset_name_to_scheme(preset, list(targets or ["Linear"]))
    chosen.weights = QuantizationArgs(**chosen.weights.model_dump() | weights)
    return chosen


def observe(layer: Any) -> None:
    """Set a layer's scales from the extremes of its weight, as llm-compressor's min-max does."""
    args, weight = layer.quantization_scheme.weights, layer.weight.data
    rows, cols = weight.shape
    height, width = args.block_structure or (1, args.group_size or cols)
    if args.strategy == "tensor":
        height = rows
    padded = torch.nn.functional.pad(weight, (0, -cols % width, 0, -rows % height))
    blocks = padded.unflatten(1, (-1, width)).unflatten(0, (-1, height))

    outer = None
    if args.strategy == "tensor_group":
        outer = generate_gparam(weight.min(), weight.max())
        layer.weight_global_scale.copy_(outer)
    scales, zeros = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), args, outer)
    layer.weight_scale.copy_(scales.view_as(layer.weight_scale))
    if hasattr(layer, "weight_zero_point"):
        layer.weight_zero_point.copy_(zeros.view_as(layer.weight_zero_point))

    # Static scales for inputs are guessed, since no reader here rounds its inputs by them.
    if hasattr(layer, "input_scale"):
        layer.input_scale.fill_(packers.INPUT_PEAK / packers.E4M3_MAX)
    if hasattr(layer, "input_global_scale"):
        layer.input_global_scale.fill_(packers.E4M3_MAX * packers.E2M1_MAX / packers.INPUT_PEAK)


def unstack(model: Any) -> None:
    """Make linear layers of each expert, as llm-compressor does before it quantizes a mixture."""

    def linear(weight: torch.Tensor) -> torch.nn.Linear:
        layer = torch.nn.Linear(*weight.T.shape, bias=False, device="meta")
        layer.weight = torch.nn.Parameter(weight.clone())
        return layer

    for mixture in [module for module in model.modules() if hasattr(module, "experts")]:
        gates, ups = mixture.experts.gate_up_proj.chunk(2, 1)
        mixture.experts = torch.nn.ModuleList(
            torch.nn.ModuleDict(
                {"gate_proj": linear(gate), "up_proj": linear(up), "down_proj": linear(down)}
            )
            for gate, up, down in zip(gates, ups, mixture.experts.down_proj, strict=True)
        )


def compressed_tensors(
    *schemes: QuantizationScheme, ignore: tuple[str, ...] = ("lm_head",), cache: bool = False
) -> Quantizer:
    """Quantize with compressed-tensors. `cache` adds scales for an FP8 cache."""

    def save(model: Any, folder: Path) -> None:
        config = QuantizationConfig(
            config_groups={f"group_{i}": copy.deepcopy(s) for i, s in enumerate(schemes)},
            ignore=list(ignore),
            kv_cache_scheme=QuantizationArgs(num_bits=8, type="float") if cache else None,
        )
        unstack(model)
        apply_quantization_config(model, config)
        for module in model.modules():
            if hasattr(module, "weight_scale"):
                observe(module)
            if hasattr(module, "k_scale"):  # About five deviations fit.
                module.k_scale.fill_(5 * module.k_proj.weight.norm(dim=1).mean() / packers.E4M3_MAX)
                module.v_scale.fill_(5 * module.v_proj.weight.norm(dim=1).mean() / packers.E4M3_MAX)
        compressor = ModelCompressor.from_pretrained_model(model)
        compressor.compress_model(model)
        model.save_pretrained(folder)
        compressor.update_config(folder)

    return save


def modelopt(preset: str, *rules: dict[str, Any], in_config: bool = True) -> Quantizer:
    """Quantize with ModelOpt. Its older versions describe that only in hf_quant_config.json."""

    def save(model: Any, folder: Path) -> None:
        # Imported here so that the command works without ModelOpt.
        from modelopt.torch import export, quantization

        recipe = copy.deepcopy(getattr(quantization, preset))
        recipe["quant_cfg"] += rules
        model.config.architectures = [type(model).__name__]
        quantization.quantize(model, recipe, lambda m: m(torch.arange(64)[None]))
        export.export_hf_checkpoint(model, export_dir=folder)
        if not in_config:
            describe(folder, None)

    return save


def by_packers(config: dict[str, Any], packs: dict[str, Pack | None]) -> Quantizer:
    """Quantize each linear layer by the first of the patterns that is found in its name."""

    def save(model: Any, folder: Path) -> None:
        model.save_pretrained(folder)
        with editing(folder) as tensors:
            for name in [n.removesuffix(".weight") for n, t in tensors.items() if t.dim() == 2]:
                if pack := next((p for key, p in packs.items() if re.search(key, name)), None):
                    weight = tensors.pop(f"{name}.weight")
                    parts = pack(weight, weight.abs().max())
                    tensors |= {f"{name}.{part}": t for part, t in parts.items()}
        describe(folder, config)

    return save


def stacked_fp8(model: Any, folder: Path) -> None:
    """Quantize to block FP8 with transformers, which keeps a layer's experts in one tensor."""
    config = transformers.FineGrainedFP8Config(modules_to_not_convert=["lm_head"])
    quantizer = Fp8Quantize(SimpleNamespace(quantization_config=config))
    model.save_pretrained(folder, save_original_format=False)
    with editing(folder) as tensors:
        tensors |= quantizer.convert({name: t for name, t in tensors.items() if "_proj" in name})
    describe(folder, config.to_dict())


def mxfp4_experts(model: Any, folder: Path) -> None:
    """Quantize gpt-oss's experts, and nothing else."""
    model.save_pretrained(folder)
    with editing(folder) as tensors:
        for name in [name for name in tensors if name.endswith("_proj")]:
            parts = torch.vmap(packers.mxfp4_expert)(tensors.pop(name).mT.contiguous())
            tensors |= {f"{name}_{part}": t for part, t in parts.items()}
    describe(folder, packers.MXFP4_EXPERTS)


def unquantized(model: Any, folder: Path) -> None:
    model.save_pretrained(folder)


def describe(folder: Path, quantization: dict[str, Any] | None) -> None:
    """Replace or remove a saved model's quantization_config."""
    config = json.loads((folder / "config.json").read_text())
    config.pop("quantization_config", None)
    if quantization:
        config["quantization_config"] = quantization
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("preset", help="of compressed-tensors")
    parser.add_argument("--group-size", type=int)
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    changes = {"group_size": args.group_size} if args.group_size else {}
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype="auto")
    compressed_tensors(scheme(args.preset, **changes))(model, args.folder)
    transformers.AutoTokenizer.from_pretrained(args.model).save_pretrained(args.folder)


if __name__ == "__main__":
    main()

"""Rearrange a checkpoint that transformers has saved into a form that is found on the Hub."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import FP4_VALUES

Rewrite = Callable[[Path], None]

TOWERS = re.compile(r"visual|vision_tower|embed_vision|vision_embedder|multi_modal_projector")


def take_apart(folder: Path) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """Remove a saved model, and give its config and tensors."""
    config = json.loads((folder / "config.json").read_text())
    tensors = {
        name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()
    }
    for name in ("config.json", "generation_config.json", "model.safetensors"):
        (folder / name).unlink()
    config["torch_dtype"] = config.pop("dtype")
    return config, tensors


def as_first_llama(folder: Path) -> None:
    """As in March 2023: the old class name, few keys, stored rotary tables, and zip shards."""
    config, tensors = take_apart(folder)
    kept = (
        "hidden_act hidden_size intermediate_size num_attention_heads "
        "num_hidden_layers rms_norm_eps vocab_size"
    )
    old = {key: config[key] for key in [*kept.split(), "model_type", "torch_dtype", "eos_token_id"]}
    old |= {
        "architectures": ["LLaMAForCausalLM"],
        "max_sequence_length": config["max_position_embeddings"],
    }
    (folder / "config.json").write_text(json.dumps(old | {"pad_token_id": -1}, indent=2) + "\n")
    for layer in range(config["num_hidden_layers"]):
        tensors[f"model.layers.{layer}.self_attn.rotary_emb.inv_freq"] = torch.ones(
            config["head_dim"] // 2
        )
    owners = {name: f"pytorch_model-0000{1 + i % 2}-of-00002.bin" for i, name in enumerate(tensors)}
    for shard in set(owners.values()):
        torch.save(
            {name: tensors[name] for name in tensors if owners[name] == shard},
            folder / shard,
        )
    (folder / "pytorch_model.bin.index.json").write_text(
        json.dumps({"weight_map": owners}, indent=2) + "\n"
    )


def as_first_opt(folder: Path) -> None:
    """As from a trainer: the legacy format, no `model.` prefix, and views of shared storages."""
    config, tensors = take_apart(folder)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    tensors = {name.removeprefix("model."): tensor for name, tensor in tensors.items()}
    tensors["lm_head.weight"] = tensors["decoder.embed_tokens.weight"]
    for layer in range(config["num_hidden_layers"]):
        prefix = f"decoder.layers.{layer}."
        for kind in (
            "weight",
            "bias",
        ):  # Side by side in one storage, so their rows or values interleave.
            names = [f"{prefix}self_attn.{part}_proj.{kind}" for part in "kvq"]
            tensors |= zip(
                names,
                torch.stack([tensors[name] for name in names], 1).unbind(1),
                strict=True,
            )
        tensors[prefix + "fc1.weight"] = tensors[prefix + "fc1.weight"].T.contiguous().T
    torch.save(tensors, folder / "pytorch_model.bin", _use_new_zipfile_serialization=False)


@contextmanager
def editing(folder: Path) -> Iterator[dict[str, torch.Tensor]]:
    """Give a saved model's tensors, and save them again."""
    file = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    yield tensors
    save_file({name: t.contiguous() for name, t in tensors.items()}, file, {"format": "pt"})


def trim_towers(folder: Path) -> None:
    """Keep only the two smallest tensors of each tower, which a text model never reads."""
    with editing(folder) as tensors:
        for tower in TOWERS.pattern.split("|"):
            names = [name for name in tensors if tower in name]
            for name in sorted(names, key=lambda name: tensors[name].numel())[2:]:
                del tensors[name]


def in_float32(*suffixes: str) -> Rewrite:
    """Store some tensors in float32 among the others' 16 bits."""

    def rewrite(folder: Path) -> None:
        with editing(folder) as tensors:
            tensors |= {name: t.float() for name, t in tensors.items() if name.endswith(suffixes)}

    return rewrite


def with_unused(*names: str) -> Rewrite:
    """Add tensors that the model doesn't compute with."""

    def rewrite(folder: Path) -> None:
        with editing(folder) as tensors:
            tensors |= {name: torch.ones(4, dtype=torch.bfloat16) for name in names}

    return rewrite


def with_transposed_stacks(folder: Path) -> None:
    """Store each expert as [inputs, outputs], as Qwen3-VL's files do."""
    with editing(folder) as tensors:
        tensors |= {name: t.mT for name, t in tensors.items() if ".experts." in name}


def as_mxfp4(folder: Path) -> None:
    """Replace gpt-oss's experts with random MXFP4 blocks of about the same size."""
    spread = torch.tensor(FP4_VALUES).std()
    with editing(folder) as tensors:
        for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
            weight = tensors.pop(name)
            experts, inputs, outputs = weight.shape
            blocks = (experts, outputs, inputs // 32)
            exponent = 127 + int((weight.float().std() / spread).log2().round())
            tensors[name + "_blocks"] = torch.randint(256, (*blocks, 16), dtype=torch.uint8)
            tensors[name + "_scales"] = torch.randint(exponent - 2, exponent + 2, blocks).byte()
    unconverted = "model.layers.*.self_attn model.layers.*.mlp.router model.embed_tokens lm_head"
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {
        "modules_to_not_convert": unconverted.split(),
        "quant_method": "mxfp4",
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")

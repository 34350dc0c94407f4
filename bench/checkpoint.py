"""Writes a checkpoint of a well-known shape with random weights, for benchmarks.

    python bench/checkpoint.py gpt-oss-20b /tmp/gpt-oss-20b
    python bench/checkpoint.py llama-3-8b /tmp/llama-3-8b-int4 --format int4
    python bench/checkpoint.py llama-3-8b /tmp/llama-3-8b-{format} --format bf16 fp8-channel awq

Every format holds the same model, rounded to nearest. Each layer is made, on a GPU if there is
one, and written to a file of its own, so only a few layers are ever in memory.
"""

import argparse
import copy
import dataclasses
import itertools
import json
import re
import string
import zlib
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import transformers
from packers import FORMATS, MXFP4_EXPERTS, Format, Json, Tensors, leaving, mxfp4_expert
from shapes import ROUTERS, SHAPES, Shape, plain_values, spreading_values
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

FUSED = re.compile(r"\b(([qkv]|gate|up)_proj|in_proj_(qkv|z))")  # What engines join in one matrix.
UNQUANTIZED = re.compile(r"visual|vision|in_proj_[ab]\b|conv1d|shared_expert_gate|mtp\.fc")
LAYER = re.compile(r".*\.layers\.\d+\.")
EXPERTS_AT_ONCE = 8  # Packing takes several copies of so many in float32.
STAGING_BYTES = 64 << 20
TYPE_NAMES = {
    torch.float32: "F32",
    torch.bfloat16: "BF16",
    torch.float16: "F16",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int8: "I8",
    torch.uint8: "U8",
}

WORDS = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


def make_tokenizer(size: int) -> PreTrainedTokenizerFast:
    """A byte-level tokenizer that is as slow to load as a real one: over two merges a token."""
    vocab = {byte: i for i, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    letters = "Ġ" + string.ascii_lowercase
    words = ("".join(w) for length in (2, 3, 4) for w in itertools.product(letters, repeat=length))
    merges = []
    for word in itertools.islice(words, size - len(vocab) - 1):
        vocab[word] = len(vocab)
        merges += [(word[:cut], word[cut:]) for cut in range(1, len(word))]
    tokenizer = Tokenizer(models.BPE(vocab, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(WORDS), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|end|>")


def save(tensors: Tensors, path: Path, device: str) -> None:
    """Write a safetensors file through a small buffer, without holding up other threads."""
    header: Json = {"__metadata__": {"format": "pt"}}
    parts, offset = [], 0
    for name in sorted(tensors, key=lambda name: -tensors[name].element_size()):  # For alignment.
        tensor = tensors[name]
        span = [offset, offset := offset + tensor.nbytes]
        header[name] = {
            "dtype": TYPE_NAMES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": span,
        }
        parts.append(tensor.to(device).contiguous().view(-1).view(torch.uint8))
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    staging = torch.empty(STAGING_BYTES, dtype=torch.uint8, pin_memory=device != "cpu")
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for chunk in torch.cat(parts).split(STAGING_BYTES):
            file.write(staging[: len(chunk)].copy_(chunk).numpy())


def one_by_one(name: str, stack: torch.Tensor, form: Format | None) -> Tensors:
    """Store each expert of a stack as linear layers of its own."""
    layer, _, kind = name.rpartition(".")
    stacks = (
        dict(zip(("gate", "up"), stack.chunk(2, 1), strict=True))
        if "gate" in kind
        else {"down": stack}
    )
    peaks = stack.abs().amax((1, 2))
    tensors: Tensors = {}
    for role, weights in stacks.items():
        parts = {"weight": weights}
        if form:
            parts = torch.vmap(form.pack, chunk_size=EXPERTS_AT_ONCE)(weights, peaks)
        for part, values in parts.items():
            tensors |= {f"{layer}.{i}.{role}_proj.{part}": t for i, t in enumerate(values)}
    return tensors


def mtp_head(model: transformers.PreTrainedModel) -> torch.nn.Module:
    """Give the modules of Qwen3.5's head for multi-token prediction, which transformers lacks."""
    decoder, hidden = model.get_decoder(), model.config.get_text_config().hidden_size
    attending = next(layer for layer in decoder.layers if hasattr(layer, "self_attn"))
    norms = ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")
    return torch.nn.ModuleDict(
        {name: copy.deepcopy(decoder.norm) for name in norms}
        | {"fc": torch.nn.Linear(2 * hidden, hidden, bias=False)}
        | {"layers": torch.nn.ModuleList([copy.deepcopy(attending)])}
    )


class Checkpoint:
    """A model of some shape. transformers lists its tensors, and never holds their values."""

    def __init__(self, shape: Shape, quantize_head: bool) -> None:
        self.like_hub, self.quantize_head = shape.like_hub, quantize_head
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.keys = copy.deepcopy(shape.config)
        text = self.keys.get("text_config", self.keys)
        text["eos_token_id"] = text["vocab_size"] - 1
        if quantize_head:
            self.keys["tie_word_embeddings"] = text["tie_word_embeddings"] = False

        config = transformers.AutoConfig.for_model(**copy.deepcopy(self.keys))
        auto = transformers.AutoModelForCausalLM
        if "vision_config" in self.keys:
            auto = transformers.AutoModelForImageTextToText
        with torch.device("meta"):
            model = auto.from_config(config)
            if text.get("mtp_num_hidden_layers"):
                model.mtp = mtp_head(model)
        if not shape.like_hub:
            self.keys = config.to_diff_dict()
        self.keys["architectures"] = [type(model).__name__]
        self.text = config.get_text_config()

        self.sizes = {name: tensor.shape for name, tensor in model.state_dict().items()}
        if config.tie_word_embeddings:
            del self.sizes["lm_head.weight"]
        layers = {
            name
            for name, layer in model.named_modules()
            if isinstance(layer, (torch.nn.Linear, torch.nn.Conv1d))
            or f"{name}.weight".endswith(ROUTERS)
        }
        self.kept = {
            name
            for name in layers
            if UNQUANTIZED.search(name) or f"{name}.weight".endswith(ROUTERS)
        }
        self.quantized = layers - self.kept - (set() if quantize_head else {"lm_head"})

    def files(self) -> list[list[str]]:
        """Give the names of the tensors of each file: a layer, a tower, or one of the rest."""
        files = defaultdict(list)
        for name in self.sizes:
            layer = LAYER.match(name)
            files[
                "tower" if re.search("visual|vision", name) else layer[0] if layer else name
            ].append(name)
        return list(files.values())

    def values(self, name: str) -> torch.Tensor:
        generator = torch.Generator(self.device).manual_seed(zlib.crc32(name.encode()))
        noise = torch.randn(
            self.sizes[name], generator=generator, device=self.device, dtype=torch.bfloat16
        )
        return (
            spreading_values(name, noise, self.text) if self.like_hub else plain_values(name, noise)
        )

    def store(self, weights: Tensors, format_name: str) -> Tensors:
        """Give what a file has for some of the model's tensors."""
        form, kind = FORMATS.get(format_name), self.text.model_type
        peaks: Tensors = {}
        for name, weight in weights.items():
            if form and name.removesuffix(".weight") in self.quantized:
                matrix, peak = FUSED.sub("", name), weight.abs().max()
                peaks[matrix] = peak.maximum(peaks.get(matrix, peak))

        tensors: Tensors = {}
        for name, weight in weights.items():
            layer, weight = name.removesuffix(".weight"), weight.to(stored_type(format_name))
            is_stack = name.endswith("_proj")
            if kind == "gpt_oss" and form and is_stack:
                parts = torch.vmap(mxfp4_expert, chunk_size=EXPERTS_AT_ONCE)(weight.mT.contiguous())
                tensors |= {f"{name}_{part}": t for part, t in parts.items()}
            elif is_stack and (form or kind == "qwen3_moe"):  # Qwen3 is older than stacks.
                tensors |= one_by_one(name, weight, form)
            elif form and layer in self.quantized and kind != "gpt_oss":
                parts = form.pack(weight, peaks[FUSED.sub("", name)])
                tensors |= {f"{layer}.{part}": t for part, t in parts.items()}
            else:
                tensors[name] = weight
        return tensors

    def config(self, format_name: str) -> Json:
        config = self.keys | {"dtype": str(stored_type(format_name)).removeprefix("torch.")}
        if form := FORMATS.get(format_name):
            described = leaving(form.config(self.quantize_head), sorted(self.kept))
            config["quantization_config"] = (
                MXFP4_EXPERTS if self.text.model_type == "gpt_oss" else described
            )
        return config

    def write(self, folders: dict[str, Path]) -> None:
        """Write the model in each format, to that format's folder."""
        files = self.files()
        owners: dict[str, dict[str, str]] = {format_name: {} for format_name in folders}
        sizes: dict[str, list[int]] = {format_name: [] for format_name in folders}

        def write_file(number: int, names: list[str]) -> None:
            file = f"model-{number:05}-of-{len(files):05}.safetensors"
            weights = {name: self.values(name) for name in names}
            for format_name, folder in folders.items():
                tensors = self.store(weights, format_name)
                save(tensors, folder / file, self.device)
                owners[format_name].update(dict.fromkeys(tensors, file))
                sizes[format_name].append(sum(tensor.nbytes for tensor in tensors.values()))

        for folder in folders.values():
            folder.mkdir(parents=True, exist_ok=True)
        # With a GPU the time goes on copying and writing, which overlap well.
        with ThreadPoolExecutor(1 if self.device == "cpu" else 8) as pool:
            writes = pool.map(write_file, itertools.count(1), files)
            tokenizer = make_tokenizer(self.text.vocab_size)
            list(writes)
        for format_name, folder in folders.items():
            tokenizer.save_pretrained(folder)
            index = {
                "metadata": {"total_size": sum(sizes[format_name])},
                "weight_map": owners[format_name],
            }
            for file, content in {
                "config.json": self.config(format_name),
                "generation_config.json": {"eos_token_id": self.text.eos_token_id},
                "model.safetensors.index.json": index,
            }.items():
                (folder / file).write_text(json.dumps(content, indent=2, sort_keys=True) + "\n")


def stored_type(format_name: str) -> torch.dtype:
    return FORMATS[format_name].dtype if format_name in FORMATS else torch.bfloat16


def fewer_layers(shape: Shape, count: int) -> Shape:
    config = copy.deepcopy(shape.config)
    text = config.get("text_config", config)
    text["num_hidden_layers"] = min(count, text["num_hidden_layers"])
    if "layer_types" in text:  # The last are kept, as Gemma 4 must end with full attention.
        text["layer_types"] = text["layer_types"][-count:]
    return dataclasses.replace(shape, config=config)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("folder", help="{format} stands for the format's name")
    parser.add_argument(
        "--format", nargs="+", choices=["bf16", *FORMATS], help="by default, the shape's usual one"
    )
    parser.add_argument("--quantize-head", action="store_true", help="untie and quantize lm_head")
    parser.add_argument("--layers", type=int, help="write only so many, for a quick trial")
    args = parser.parse_args()
    shape = SHAPES[args.shape]
    folders = {
        name: Path(args.folder.replace("{format}", name)) for name in args.format or [shape.format]
    }
    if len(set(folders.values())) < len(folders):
        parser.error("several formats need {format} in the folder's name")
    if args.quantize_head and {"fp8-tensor", "fp8-block"} & set(folders):
        parser.error("fp8-tensor and fp8-block use the method fp8, which never quantizes the head")
    if args.shape == "gpt-oss-20b" and (args.quantize_head or set(folders) - {"bf16", "mxfp4"}):
        parser.error("gpt-oss comes only in bf16, or with its experts in mxfp4")
    if args.layers is not None:
        if args.layers < 1:
            parser.error("--layers must be at least 1")
        shape = fewer_layers(shape, args.layers)
    Checkpoint(shape, args.quantize_head).write(folders)


if __name__ == "__main__":
    main()

"""Writes a checkpoint of a well-known shape with random weights, for benchmarks.

    python bench/checkpoint.py llama-3-8b /tmp/llama-3-8b
    python bench/checkpoint.py llama-3-8b /tmp/llama-3-8b-int4 --format int4
    python bench/checkpoint.py llama-3-8b /tmp/llama-3-8b-{format} --format bf16 fp8-channel awq

Every format holds the same model, rounded to nearest.
"""

import argparse
import itertools
import json
import re
import string
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import save_torch_state_dict
from packers import FORMATS, Format, Tensors
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast


def decoder(layers: int, hidden: int, ffn: int, heads: int, kv_heads: int) -> dict[str, Any]:
    return {
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": ffn,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "max_position_embeddings": 8192,
        "rope_theta": 500000.0,
    }


LLAMA_3 = {"model_type": "llama", "vocab_size": 128256, "rms_norm_eps": 1e-5}
SHAPES: dict[str, dict[str, Any]] = {
    "llama-3-8b": LLAMA_3 | decoder(32, 4096, 14336, 32, 8),
    "llama-3.2-1b": LLAMA_3 | decoder(16, 2048, 8192, 32, 8) | {"tie_word_embeddings": True},
    "qwen2.5-7b": {"model_type": "qwen2", "vocab_size": 152064} | decoder(28, 3584, 18944, 28, 4),
    "qwen2.5-14b": {"model_type": "qwen2", "vocab_size": 152064} | decoder(48, 5120, 13824, 40, 8),
    "opt-13b": {
        "model_type": "opt",
        "vocab_size": 50272,
        "num_hidden_layers": 40,
        "hidden_size": 5120,
        "word_embed_proj_dim": 5120,
        "ffn_dim": 20480,
        "num_attention_heads": 40,
    },
}

SHARD_SIZE = "5GB"
FUSED = re.compile(r"\b([qkv]|gate|up)_proj")  # What engines join in one matrix.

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


def quantize(model: Any, form: Format, head: bool) -> Tensors:
    """Give the tensors of a checkpoint, in host memory."""
    weights = {
        name: module.weight.data
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and (head or name != "lm_head")
    }
    peaks: Tensors = {}
    for name, weight in weights.items():
        matrix, peak = FUSED.sub("", name), weight.abs().max()
        peaks[matrix] = peak.maximum(peaks.get(matrix, peak))

    tensors: Tensors = {}
    for name, parameter in model.named_parameters():  # A tied head is not among them.
        layer, _, kind = name.rpartition(".")
        parts = {kind: parameter.data.to(form.dtype)}
        if layer in weights and kind == "weight":
            parts = form.pack(parts[kind], peaks[FUSED.sub("", layer)])
        tensors |= {f"{layer}.{part}": t.contiguous().cpu() for part, t in parts.items()}
    return tensors


def write(model: Any, folder: Path, name: str, head: bool) -> None:
    if name == "bf16":
        model.save_pretrained(folder, max_shard_size=SHARD_SIZE)
        return
    form = FORMATS[name]
    model.generation_config.save_pretrained(folder)
    config = model.config.to_diff_dict() | {
        "architectures": [type(model).__name__],
        "dtype": str(form.dtype).removeprefix("torch."),
        "quantization_config": form.config(head),
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    save_torch_state_dict(quantize(model, form, head), folder, max_shard_size=SHARD_SIZE)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("folder", help="{format} stands for the format's name")
    parser.add_argument("--format", nargs="+", choices=["bf16", *FORMATS], default=["bf16"])
    parser.add_argument("--quantize-head", action="store_true", help="untie and quantize lm_head")
    args = parser.parse_args()
    folders = {name: Path(args.folder.replace("{format}", name)) for name in args.format}
    if len(set(folders.values())) < len(folders):
        parser.error("several formats need {format} in the folder's name")
    if args.quantize_head and {"fp8-tensor", "fp8-block"} & set(folders):
        parser.error("fp8-tensor and fp8-block use the method fp8, which never quantizes the head")

    torch.manual_seed(0)
    shape = SHAPES[args.shape] | ({"tie_word_embeddings": False} if args.quantize_head else {})
    config = AutoConfig.for_model(**shape, eos_token_id=shape["vocab_size"] - 1)
    on_gpu = torch.cuda.is_available()
    with torch.device("cuda" if on_gpu else "cpu"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for parameter in model.parameters():
        if parameter.ndim == 1:  # Norms start as ones and biases as zeros, which hides mistakes.
            parameter.data += 0.1 * torch.randn_like(parameter)

    # With a GPU the time goes on copying and writing, which overlap well.
    with ThreadPoolExecutor(4 if on_gpu else 1) as pool:
        writes = [
            pool.submit(write, model, folder, name, args.quantize_head)
            for name, folder in folders.items()
        ]
        tokenizer = make_tokenizer(config.vocab_size)
        for written, folder in zip(writes, folders.values(), strict=True):
            tokenizer.save_pretrained(folder)
            written.result()


if __name__ == "__main__":
    main()

"""Writes tiny random Llama models, with nothing but the standard library."""

import json
import math
import random
import struct
import zipfile
from pathlib import Path

# Each byte is the token with that id. These follow.
BOS, EOS, VOCAB = 256, 257, 258
HIDDEN, HEADS, FFN = 64, 4, 128
CONTEXT = 4096

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)

Tensors = dict[str, tuple[list[int], bytes]]


def write(folder: Path, seed: int, labels: int = 0, **generation: object) -> str:
    """Writes the same weights as safetensors and in PyTorch's format. Labels make a classifier."""
    folder.mkdir(parents=True, exist_ok=True)
    config = {
        "model_type": "llama",
        "torch_dtype": "bfloat16",
        "vocab_size": VOCAB,
        "hidden_size": HIDDEN,
        "intermediate_size": FFN,
        "num_attention_heads": HEADS,
        "num_hidden_layers": 1,
        "max_position_embeddings": CONTEXT,
        "tie_word_embeddings": False,
    }
    tensors = _tensors(random.Random(seed))
    if labels:
        config["architectures"] = ["LlamaForSequenceClassification"]
        config["id2label"] = {i: f"label {i}" for i in range(labels)}
        live_rows = tensors.pop("lm_head.weight")[1][2 * HIDDEN * ord("a") :]
        tensors["score.weight"] = [labels, HIDDEN], live_rows[: 2 * HIDDEN * labels]
    files = {
        "config.json": config,
        "generation_config.json": {"eos_token_id": EOS, **generation},
        "tokenizer.json": _tokenizer(),
        "tokenizer_config.json": {
            "bos_token": "<s>",
            "eos_token": "</s>",
            "chat_template": TEMPLATE,
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    _write_safetensors(folder / "model.safetensors", tensors)
    _write_torch(folder / "pytorch_model.bin", tensors)
    return str(folder)


def write_adapter(folder: Path, base: str, seed: int, rank: int = 4) -> str:
    """Writes a LoRA adapter as peft does, which is strong enough to change the greedy text."""
    folder.mkdir(parents=True, exist_ok=True)
    config = {"peft_type": "LORA", "base_model_name_or_path": base, "r": rank, "lora_alpha": rank}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    rng, tensors = random.Random(seed), {}
    for module in ("v_proj", "o_proj"):
        for side, shape in {"A": [rank, HIDDEN], "B": [HIDDEN, rank]}.items():
            values = [rng.gauss(0, 2 / math.sqrt(shape[1])) for _ in range(rank * HIDDEN)]
            name = f"base_model.model.model.layers.0.self_attn.{module}.lora_{side}.weight"
            tensors[name] = shape, _bfloat16(values)
    _write_safetensors(folder / "adapter_model.safetensors", tensors)
    return str(folder)


def _bfloat16(values: list[float]) -> bytes:
    return b"".join(struct.pack("<f", value)[2:] for value in values)


def _tokenizer() -> dict[str, object]:
    # A byte-level vocabulary spells a printable byte as itself, and the others from U+0100 up.
    spare = iter(range(0x100, 0x200))
    hidden = {*range(0x21), *range(0x7F, 0xA1), 0xAD}
    vocab = {chr(next(spare) if byte in hidden else byte): byte for byte in range(256)}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
    return {
        "added_tokens": [
            {"id": BOS, "content": "<s>", "special": True, "normalized": False},
            {"id": EOS, "content": "</s>", "special": True, "normalized": False},
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    }


def _tensors(rng: random.Random) -> Tensors:
    def matrix(rows: int, columns: int, live: range | None = None) -> tuple[list[int], bytes]:
        scales = [2 / math.sqrt(columns) if row in (live or [row]) else 0 for row in range(rows)]
        return [rows, columns], _bfloat16([rng.gauss(0, s) for s in scales for _ in range(columns)])

    ones = [HIDDEN], _bfloat16([1.0] * HIDDEN)
    layer = "model.layers.0."
    return {
        "model.embed_tokens.weight": matrix(VOCAB, HIDDEN),
        "model.norm.weight": ones,
        # Only small letters have logits other than 0, so greedy text is made of them and goes on.
        "lm_head.weight": matrix(VOCAB, HIDDEN, live=range(ord("a"), ord("z") + 1)),
        layer + "input_layernorm.weight": ones,
        layer + "post_attention_layernorm.weight": ones,
        layer + "mlp.gate_proj.weight": matrix(FFN, HIDDEN),
        layer + "mlp.up_proj.weight": matrix(FFN, HIDDEN),
        layer + "mlp.down_proj.weight": matrix(HIDDEN, FFN),
        **{f"{layer}self_attn.{part}_proj.weight": matrix(HIDDEN, HIDDEN) for part in "qkvo"},
    }


def _write_safetensors(path: Path, tensors: Tensors) -> None:
    header, body = {}, b""
    for name, (shape, data) in tensors.items():
        offsets = [len(body), len(body) + len(data)]
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": offsets}
        body += data
    encoded = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(encoded)) + encoded + body)


def _write_torch(path: Path, tensors: Tensors) -> None:
    """Writes what torch.save does: a zip of storages, and a pickle that makes tensors of them."""

    def text(value: str) -> bytes:
        return b"X" + struct.pack("<I", len(value)) + value.encode()

    def number(value: int) -> bytes:
        return b"J" + struct.pack("<i", value)

    def group(*items: bytes) -> bytes:
        return b"(" + b"".join(items) + b"t"

    entries = b""
    with zipfile.ZipFile(path, "w") as archive:
        for key, (name, (shape, data)) in enumerate(tensors.items()):
            archive.writestr(f"archive/data/{key}", data)
            kind, count = b"ctorch\nBFloat16Storage\n", number(len(data) // 2)
            storage = group(text("storage"), kind, text(str(key)), text("cpu"), count) + b"Q"
            size, stride = group(*map(number, shape)), group(*map(number, [*shape[1:], 1]))
            no_grad, no_hooks = b"\x89", b"ccollections\nOrderedDict\n)R"
            arguments = group(storage, number(0), size, stride, no_grad, no_hooks)
            entries += text(name) + b"ctorch._utils\n_rebuild_tensor_v2\n" + arguments + b"R"
        archive.writestr("archive/data.pkl", b"\x80\x02}(" + entries + b"u.")
        archive.writestr("archive/version", "3\n")

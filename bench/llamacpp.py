"""llama.cpp as a contestant in cpu.py, through its C API, with the same weights."""

import ctypes
import json
import struct
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import llama_cpp as llama
import numpy as np

BATCH = 512

QUIET = llama.llama_log_callback(lambda _level, _text, _data: None)
llama.llama_log_set(QUIET, ctypes.c_void_p())


def describe() -> str:
    cache = gguf.GGMLQuantizationType(llama.llama_context_default_params().type_k).name
    features = llama.llama_print_system_info().decode()
    return f"llama-cpp-python {llama.__version__}, with its KV cache in {cache}: {features}"


def tensors(folder: Path) -> Iterator[tuple[str, Any]]:
    """Gives the bits of a bfloat16 checkpoint's tensors, which numpy has no type for."""
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            (size,) = struct.unpack("<Q", file.read(8))
            header = json.loads(file.read(size))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            if entry["dtype"] != "BF16":
                raise SystemExit(f"{path}: {name} is {entry['dtype']}, not BF16")
            start = 8 + size + entry["data_offsets"][0]
            yield name, np.memmap(path, np.uint16, "r", start, tuple(entry["shape"]))


def convert(folder: Path, to: Path) -> None:
    """Writes a Llama as GGUF, without a tokenizer."""
    config = json.loads((folder / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    out = gguf.GGUFWriter(to, "llama")
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(heads["q_proj"])
    out.add_head_count_kv(heads["k_proj"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    out.add_vocab_size(config["vocab_size"])
    out.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, bits in tensors(folder):
        renamed = names.get_name(name, try_suffixes=(".weight",))
        if bits.ndim == 1:
            out.add_tensor(renamed, (bits.astype(np.uint32) << 16).view(np.float32))
            continue
        if n := heads.get(name.split(".")[-2]):  # Its rotation pairs neighbours, not halves.
            bits = bits.reshape(n, 2, -1, bits.shape[1]).swapaxes(1, 2).reshape(bits.shape)
        out.add_tensor(renamed, bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def quantize(source: Path, to: Path, kind: str, head: str | None) -> None:
    """kind and head are names like Q4_0. With no head, llama.cpp chooses that tensor's type."""
    params = llama.llama_model_quantize_default_params()
    params.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if head:
        params.output_tensor_type = params.token_embedding_type = gguf.GGMLQuantizationType[head]
    if llama.llama_model_quantize(bytes(source), bytes(to), ctypes.byref(params)):
        raise SystemExit(f"llama.cpp can't quantize {source} to {kind}")


def contents(path: Path) -> tuple[str, str, int]:
    """Gives the types of a file's layers and of its head, and the bytes that a step reads."""
    found = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    embedding = found.pop("token_embd.weight")
    head = found.pop("output.weight", embedding)
    kinds = {tensor.tensor_type.name for tensor in found.values() if len(tensor.shape) == 2}
    size = sum(tensor.n_bytes for tensor in (head, *found.values()))
    return ", ".join(sorted(kinds)), head.tensor_type.name, size


class LlamaCpp:
    """A loaded model. Its times count llama_decode alone, with no sampling and no server."""

    def __init__(self, path: Path, threads: int, flash: bool) -> None:
        self.model = llama.llama_model_load_from_file(
            bytes(path), llama.llama_model_default_params()
        )
        if not self.model:
            raise SystemExit(f"llama.cpp can't load {path}")
        self.threads, self.flash = threads, flash
        self.batch = llama.llama_batch_init(BATCH, 0, 1)
        self.contexts: dict[tuple[int, int], Any] = {}

    def close(self) -> None:
        for context in self.contexts.values():
            llama.llama_free(context)
        llama.llama_model_free(self.model)

    def context(self, prompts: list[list[int]], steps: int) -> Any:
        """Gives a context that holds all but the last token of each prompt."""
        key = (len(prompts), len(prompts[0]))
        if key not in self.contexts:
            params = llama.llama_context_default_params()
            params.n_seq_max = len(prompts)
            params.n_ctx = max(len(prompts) * (len(prompts[0]) + steps), BATCH)
            params.n_batch = params.n_ubatch = BATCH
            params.n_threads = params.n_threads_batch = self.threads
            params.flash_attn_type = int(self.flash)
            self.contexts[key] = llama.llama_init_from_model(self.model, params)
        context = self.contexts[key]
        memory = llama.llama_get_memory(context)
        for seq, prompt in enumerate(prompts):
            llama.llama_memory_seq_rm(memory, seq, len(prompt) - 1, -1)
            held = llama.llama_memory_seq_pos_max(memory, seq) + 1
            rows = [(token, at, seq) for at, token in enumerate(prompt[:-1])]
            for start in range(held, len(rows), BATCH):
                self.step(context, rows[start : start + BATCH], outputs=1)
        return context

    def step(self, context: Any, rows: list[tuple[int, int, int]], outputs: int) -> float:
        """Feeds rows of (token, position, sequence), and gives the seconds that it took."""
        batch = self.batch
        batch.n_tokens = len(rows)
        for i, row in enumerate(rows):
            batch.token[i], batch.pos[i], batch.seq_id[i][0] = row
            batch.n_seq_id[i], batch.logits[i] = 1, i >= len(rows) - outputs
        start = time.perf_counter()
        if status := llama.llama_decode(context, batch):
            raise SystemExit(f"llama_decode gave {status}")
        llama.llama_synchronize(context)
        return time.perf_counter() - start

    def prefill(self, prompt: list[int]) -> float:
        rows = [(token, at, 0) for at, token in enumerate(prompt)]
        return self.step(self.context([prompt[:1]], len(prompt)), rows, outputs=1)

    def decode(self, prompts: list[list[int]], steps: int) -> float:
        context, seconds = self.context(prompts, steps), 0.0
        for step in range(steps):
            rows = [(p[-1], len(p) - 1 + step, seq) for seq, p in enumerate(prompts)]
            seconds += self.step(context, rows, outputs=len(rows))
        return seconds

    def next_logits(self, prompt: list[int]) -> Any:
        self.prefill(prompt)
        size = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self.model))
        return np.array(llama.llama_get_logits_ith(self.contexts[1, 1], -1)[:size])

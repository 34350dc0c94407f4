"""What the descriptions in reference_variants.py are made of."""

from dataclasses import dataclass
from typing import Any

import torch
from reference_layouts import Rewrite

GREEDY_TOKENS = 16

Config = dict[str, Any]


@dataclass(frozen=True)
class Variant:
    """A model, and the prompts to score with it."""

    config: Config
    prompts: tuple[int, ...]
    stored: torch.dtype = torch.bfloat16
    rewrite: Rewrite | None = None  # Into a form that transformers no longer writes, or reads.

    layout: tuple[Rewrite, ...] = ()  # These apply first, and transformers reads their result.
    verbatim: bool = False  # config.json has only the keys given here, as older files do.
    stacked: bool = False  # Tensors have their names in memory, where a layer's experts are one.


@dataclass(frozen=True)
class Sizes:
    """What the models have in common. `stretch` multiplies every length, windows included."""

    head: int
    stretch: int

    def prompt(self) -> tuple[int]:
        return (75 * self.stretch,)

    def window(self) -> int:
        return 21 * self.stretch

    def trained(self) -> int:
        """Give the length of context past which rotary scaling matters."""
        return 48 * self.stretch

    def shared(self) -> Config:
        return {
            "vocab_size": 96 + self.head,
            "hidden_size": 3 * self.head,
            "num_attention_heads": 3,
            "num_hidden_layers": 2,
            "max_position_embeddings": 128 * self.stretch,
            "bos_token_id": 1,
            "eos_token_id": 2,
            "pad_token_id": None,
        }

    def llama(self, kind: str = "llama", /, **changes: Any) -> Config:
        sizes = {"intermediate_size": 5 * self.head, "num_key_value_heads": 3, "rms_norm_eps": 1e-3}
        return {"model_type": kind, **self.shared(), **sizes, **changes}

    def grouped(self) -> Config:
        """Give six query heads on two key-value heads, wider together than the hidden size."""
        return {"num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": self.head}

    def slim(self, kind: str, layers: int, /, **changes: Any) -> Config:
        """Give a narrower model, which has room for more layers."""
        sizes = {
            "hidden_size": 2 * self.head,
            "intermediate_size": 3 * self.head,
            "num_hidden_layers": layers,
            **self.grouped(),
            "num_attention_heads": 4,
        }
        return self.llama(kind, **sizes | changes)

    def yarn(self, **settings: Any) -> Config:
        """Give YaRN's settings, without a base."""
        scaled = {"factor": 4.0, "original_max_position_embeddings": self.trained()}
        return {"rope_type": "yarn", **scaled, **settings}


def rope(kind: str, **settings: Any) -> Config:
    return {"rope_type": kind, "rope_theta": 500.0, **settings}


def layer_types(pattern: str) -> list[str]:
    kinds = {"s": "sliding_attention", "f": "full_attention", "l": "linear_attention"}
    return [kinds[letter] for letter in pattern]


def multimodal(kind: str, text: Config, vision: Config, **changes: Any) -> Config:
    """Give a text model a vision tower."""
    tower = {"hidden_size": 16, "intermediate_size": 16, "patch_size": 2, **vision}
    return {"model_type": kind, "text_config": text, "vision_config": tower, **changes}


TOWER = {"num_hidden_layers": 1, "num_attention_heads": 1}
QWEN_TOWER = {"depth": 1, "num_heads": 1, "out_hidden_size": 16, "deepstack_visual_indexes": []}


def sections(pairs: int) -> list[int]:
    """Share rotary pairs among time, height and width, as Qwen's multimodal models do."""
    return [(pairs + 2 - axis) // 3 for axis in range(3)]


def mrope(pairs: int, **settings: Any) -> Config:
    return rope("default", mrope_interleaved=True, mrope_section=sections(pairs), **settings)

"""The shapes of well-known models, and random weights for them."""

import math
import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Config = dict[str, Any]


@dataclass(frozen=True)
class Shape:
    config: Config
    format: str = "bf16"  # The one that it is usually served in.
    # The config has the keys of the Hub's own file, and the weights keep tokens apart.
    like_hub: bool = False


def decoder(layers: int, hidden: int, ffn: int, heads: int, kv_heads: int) -> Config:
    return {
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": ffn,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "max_position_embeddings": 8192,
        "rope_theta": 500000.0,
    }


def every(period: int, layers: int, other: str) -> list[str]:
    """Give layer_types in which the last layer of each period has full attention."""
    return [other if (layer + 1) % period else "full_attention" for layer in range(layers)]


def qwen35(kind: str, layers: int, hidden: int, **sizes: int) -> Config:
    rotary = {"rope_type": "default", "rope_theta": 10000000, "partial_rotary_factor": 0.25}
    text = {
        "model_type": f"{kind}_text",
        "vocab_size": 248320,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        "layer_types": every(4, layers, "linear_attention"),
        "full_attention_interval": 4,
        "head_dim": 256,
        "attention_bias": False,
        "attn_output_gate": True,
        "max_position_embeddings": 262144,
        "rope_parameters": rotary | {"mrope_interleaved": True, "mrope_section": [11, 11, 10]},
        "linear_num_key_heads": 16,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
        "mamba_ssm_dtype": "float32",
        "mlp_only_layers": [],
        "mtp_num_hidden_layers": 1,
    }
    vision = {
        "model_type": kind,
        "depth": 27,
        "hidden_size": 1152,
        "intermediate_size": 4304,
        "num_heads": 16,
        "patch_size": 16,
        "out_hidden_size": hidden,
        "deepstack_visual_indexes": [],
    }
    return {
        "model_type": kind,
        "text_config": text | sizes,
        "vision_config": vision,
        "tie_word_embeddings": False,
    }


QWEN3_30B = decoder(48, 2048, 6144, 32, 4) | {
    "model_type": "qwen3_moe",
    "vocab_size": 151936,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "head_dim": 128,
    "max_position_embeddings": 40960,
    "rope_theta": 1000000.0,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "norm_topk_prob": True,
    "decoder_sparse_step": 1,
    "mlp_only_layers": [],
    "tie_word_embeddings": False,
}

GPT_OSS_20B = decoder(24, 2880, 2880, 64, 8) | {
    "model_type": "gpt_oss",
    "vocab_size": 201088,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-5,
    "head_dim": 64,
    "attention_bias": True,
    "layer_types": every(2, 24, "sliding_attention"),
    "sliding_window": 128,
    "max_position_embeddings": 131072,
    "rope_theta": 150000,
    "rope_scaling": {
        "rope_type": "yarn",
        "factor": 32.0,
        "original_max_position_embeddings": 4096,
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "truncate": False,
    },
    "num_local_experts": 32,
    "num_experts_per_tok": 4,
    "experts_per_token": 4,
    "swiglu_limit": 7.0,
    "tie_word_embeddings": False,
}

GEMMA_4_26B = {
    "model_type": "gemma4",
    "tie_word_embeddings": True,
    "audio_config": None,
    "text_config": {
        "model_type": "gemma4_text",
        "vocab_size": 262144,
        "num_hidden_layers": 30,
        "hidden_size": 2816,
        "intermediate_size": 2112,
        "hidden_activation": "gelu_pytorch_tanh",
        "rms_norm_eps": 1e-6,
        "layer_types": every(6, 30, "sliding_attention"),
        "sliding_window": 1024,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "head_dim": 256,
        "num_global_key_value_heads": 2,
        "global_head_dim": 512,
        "attention_k_eq_v": True,
        "use_bidirectional_attention": "vision",
        "max_position_embeddings": 262144,
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": 10000.0},
            "full_attention": {
                "rope_type": "proportional",
                "rope_theta": 1000000.0,
                "partial_rotary_factor": 0.25,
            },
        },
        "enable_moe_block": True,
        "num_experts": 128,
        "top_k_experts": 8,
        "moe_intermediate_size": 704,
        "hidden_size_per_layer_input": 0,
        "num_kv_shared_layers": 0,
        "final_logit_softcapping": 30.0,
        "tie_word_embeddings": True,
    },
    "vision_config": {
        "model_type": "gemma4_vision",
        "num_hidden_layers": 27,
        "hidden_size": 1152,
        "intermediate_size": 4304,
        "num_attention_heads": 16,
        "num_key_value_heads": 16,
        "head_dim": 72,
        "default_output_length": 280,
        "standardize": True,
    },
}

LLAMA_3 = {"model_type": "llama", "vocab_size": 128256, "rms_norm_eps": 1e-5}
QWEN2 = {"model_type": "qwen2", "vocab_size": 152064}
OPT_13B = {
    "model_type": "opt",
    "vocab_size": 50272,
    "num_hidden_layers": 40,
    "hidden_size": 5120,
    "word_embed_proj_dim": 5120,
    "ffn_dim": 20480,
    "num_attention_heads": 40,
}
QWEN35_27B = qwen35(
    "qwen3_5",
    64,
    5120,
    intermediate_size=17408,
    num_attention_heads=24,
    num_key_value_heads=4,
    linear_num_value_heads=48,
)
QWEN35_35B = qwen35(
    "qwen3_5_moe",
    40,
    2048,
    num_attention_heads=16,
    num_key_value_heads=2,
    linear_num_value_heads=32,
    num_experts=256,
    num_experts_per_tok=8,
    moe_intermediate_size=512,
    shared_expert_intermediate_size=512,
)

SHAPES = {
    "llama-3-8b": Shape(LLAMA_3 | decoder(32, 4096, 14336, 32, 8)),
    "llama-3.2-1b": Shape(LLAMA_3 | decoder(16, 2048, 8192, 32, 8) | {"tie_word_embeddings": True}),
    "qwen2.5-7b": Shape(QWEN2 | decoder(28, 3584, 18944, 28, 4)),
    "qwen2.5-14b": Shape(QWEN2 | decoder(48, 5120, 13824, 40, 8)),
    "opt-13b": Shape(OPT_13B),
    "qwen3-30b-a3b": Shape(QWEN3_30B, like_hub=True),
    "qwen3.5-27b": Shape(QWEN35_27B, "fp8-block", like_hub=True),
    "qwen3.5-35b-a3b": Shape(QWEN35_35B, "fp8-block", like_hub=True),
    "gpt-oss-20b": Shape(GPT_OSS_20B, "mxfp4", like_hub=True),
    "gemma-4-26b-a4b": Shape(GEMMA_4_26B, like_hub=True),
}

ROUTERS = ("mlp.gate.weight", "router.weight", "router.proj.weight")
# The deviation of the logarithm of a router's row sizes. Experts with larger rows are chosen more.
ROUTER_SKEW = 0.15


def plain_values(name: str, noise: Tensor) -> Tensor:
    """Turn unit noise into a tensor like those that transformers starts training from."""
    if noise.dim() > 1:
        return noise.mul_(0.02)
    return 0.1 * noise + (0 if name.endswith("bias") else 1)  # Ones and zeros would hide mistakes.


def spreading_values(name: str, noise: Tensor, text: Any) -> Tensor:
    """Turn unit noise into a tensor of a model that keeps its tokens apart, given its text config.

    A deep random model makes the same hidden state of every token, so all would choose the same few
    experts, and every reply would repeat one token. Here a token's embedding stays the largest
    part of its state: all the blocks together add less than it.
    """
    gemma = text.model_type.startswith("gemma")
    branch = 0.5 / math.sqrt(2 * text.num_hidden_layers)
    if name.endswith("dt_bias"):  # A DeltaNet head remembers some tens of tokens.
        return noise - 3
    if name.endswith(("bias", "A_log")):
        return noise * branch / 4
    if name.endswith("embed_tokens.weight") and not gemma:  # Gemma scales its own up to this size.
        return noise
    if noise.dim() > 1:
        transposed = text.model_type == "gpt_oss" and noise.dim() == 3
        gain = branch if re.search(r"\b(o|out|down)_proj", name) and not gemma else 1
        if name.endswith(ROUTERS):  # The first column is as random as any other.
            noise *= (ROUTER_SKEW * noise[:, :1]).exp()
        return noise.mul_(gain / math.sqrt(noise.shape[-2 if transposed else -1]))

    gains = 1 + 0.1 * noise
    if gemma:
        return gemma_gains(name, gains, branch, text.num_hidden_layers - 1)
    adds_one = text.model_type.startswith("qwen3_5") and "linear_attn" not in name
    return gains - 1 if adds_one else gains


def gemma_gains(name: str, gains: Tensor, branch: float, last: int) -> Tensor:
    """Adjust a vector of about ones for Gemma 4, whose norms do the scaling."""
    # A tied head scores a after b as it does b after a, so replies would swing between two tokens.
    # The last FFN outweighs the embedding to prevent that.
    if name.endswith(f"layers.{last}.post_feedforward_layernorm.weight"):
        return gains * 3
    if name.endswith(("post_attention_layernorm.weight", "post_feedforward_layernorm.weight")):
        return gains * branch
    if name.endswith("q_norm.weight"):
        return gains / math.sqrt(len(gains))
    if name.endswith("router.scale"):
        return gains * math.sqrt(len(gains))
    if name.endswith("layer_scalar"):
        return torch.ones_like(gains)
    if name.endswith("model.norm.weight"):  # Or the tied head would predict each token from itself.
        gains[::2] *= -1
    return gains

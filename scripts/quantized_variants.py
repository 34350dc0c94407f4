"""The checkpoints that quantized_references.py writes: one or more for each format."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from quantizers import (
    Quantizer,
    by_packers,
    compressed_tensors,
    modelopt,
    mxfp4_experts,
    scheme,
    stacked_fp8,
    unquantized,
)
from reference_parts import QWEN_TOWER, layer_types, mrope, multimodal

import packers  # isort: skip (quantizers puts its folder on the path)

# Attention and the FFN are five groups of 128 wide, which neither 2 nor 3 ranks divide evenly.
SIZES = {
    "vocab_size": 264,
    "hidden_size": 384,
    "intermediate_size": 640,
    "num_attention_heads": 10,
    "num_key_value_heads": 5,
    "head_dim": 64,
    "num_hidden_layers": 1,
    "max_position_embeddings": 128,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}
# Unlike Llama, Mistral may have a hidden size that its heads don't divide, so no matrix is square.
MISTRAL = SIZES | {"model_type": "mistral", "sliding_window": None}
DEEP = MISTRAL | {"num_hidden_layers": 2}
NARROW = MISTRAL | {"num_attention_heads": 20, "num_key_value_heads": 10, "head_dim": 32}
# One group in three spans the queries of two KV heads.
STRADDLING = MISTRAL | {"num_attention_heads": 18, "num_key_value_heads": 6}
LLAMA = SIZES | {"model_type": "llama", "hidden_size": 640}
WIDE = LLAMA | {"num_attention_heads": 5, "num_key_value_heads": 1, "head_dim": 128}
QWEN2 = SIZES | {"model_type": "qwen2", "tie_word_embeddings": True}
PHI3 = LLAMA | {"model_type": "phi3"}  # In qkv_proj, the rows of v start in the middle of a block.
GPT2 = {"model_type": "gpt2", "n_embd": 320, "n_head": 5, "n_inner": 640, "n_layer": 1}
GPT2 |= {"n_positions": 128, "vocab_size": 264, "bos_token_id": 1, "eos_token_id": 2}

E4M3 = {"cfg": {"num_bits": (4, 3), "axis": None}, "enable": True}  # In a rule for ModelOpt.


@dataclass(frozen=True)
class Variant:
    quantize: Quantizer
    config: dict[str, Any] = field(default_factory=lambda: MISTRAL)
    stored: torch.dtype = torch.bfloat16
    online: bool = False  # --quantization fp8
    fp8_cache: bool = False  # --kv-cache-dtype fp8
    lopsided: bool = False  # Keys are too large for FP8 without a scale, and values too small.


def preset(name: str, **weights: Any) -> Quantizer:
    return compressed_tensors(scheme(name, **weights))


def as_in_benchmarks(name: str) -> Quantizer:
    form = packers.FORMATS[name]
    return by_packers(form.config(False), {"_proj": form.pack})


def gptq(bits: int, group: int, symmetric: bool = True, v2: bool = False) -> Quantizer:
    config = packers.gptq_config(False) | {"bits": bits, "group_size": group, "sym": symmetric}
    pack = partial(packers.gptq, bits=bits, group=group, symmetric=symmetric, v2=v2)
    return by_packers(config | ({"checkpoint_format": "gptq_v2"} if v2 else {}), {"_proj": pack})


def variants() -> dict[str, Variant]:
    return dense() | mixtures()


def dense() -> dict[str, Variant]:
    half = partial(Variant, stored=torch.float16)
    by_channel = {"strategy": "channel", "group_size": None}

    def without_input_scale(weight: torch.Tensor, peak: torch.Tensor) -> packers.Tensors:
        return {k: v for k, v in packers.fp8_tensor(weight, peak).items() if k != "input_scale"}

    fp8_dynamic = by_packers(
        packers.fp8_tensor_config(False) | {"activation_scheme": "dynamic"},
        {"_proj": without_input_scale},
    )
    two_groups = compressed_tensors(
        scheme("FP8_DYNAMIC", r"re:.*self_attn\.[qkvo]_proj$"),
        scheme("W4A16", r"re:.*mlp\.(gate|up|down)_proj$", "lm_head"),
        ignore=("model.layers.0.mlp.down_proj", r"re:.*\.1\.self_attn\.o_proj"),
    )
    overrides = {
        r"-:.*\.0\.self_attn\..*": {},
        r"+:.*\.1\.mlp\..*": {"bits": 8, "group_size": 64},
    }
    gptq_dynamic = by_packers(
        packers.gptq_config(True) | {"dynamic": overrides},
        {
            r"0\.self_attn": None,
            r"1\.mlp": partial(packers.gptq, bits=8, group=64),
            "_proj|lm_head": packers.gptq,
        },
    )
    awq_64 = by_packers(
        packers.awq_config(False) | {"group_size": 64, "modules_to_not_convert": ["o_proj"]},
        {"o_proj": None, "_proj": partial(packers.awq, group=64)},
    )
    mixed = modelopt(
        "W4A16_NVFP4_CFG",
        {"quantizer_name": "*self_attn*weight_quantizer"} | E4M3,
        {"quantizer_name": "*self_attn*input_quantizer"} | E4M3,
        {"quantizer_name": "*lm_head*weight_quantizer", "enable": True},
    )
    modelopt_cache = modelopt("FP8_DEFAULT_CFG", {"quantizer_name": "*[kv]_bmm_quantizer"} | E4M3)
    ct_cache = compressed_tensors(scheme("W8A16"), cache=True)
    return {
        "fp8-static": Variant(as_in_benchmarks("fp8-tensor")),
        "fp8-dynamic": half(fp8_dynamic, WIDE),
        "fp8-block": Variant(as_in_benchmarks("fp8-block")),
        "fp8-block-phi3": Variant(as_in_benchmarks("fp8-block"), PHI3),
        "ct-fp8-tensor": Variant(preset("FP8")),
        "ct-fp8-channel": Variant(preset("FP8_DYNAMIC")),
        "ct-fp8-channel-qwen2": Variant(preset("FP8_DYNAMIC"), QWEN2),
        "ct-fp8-block": Variant(preset("FP8_BLOCK"), NARROW),
        "ct-fp8-weights-only": Variant(preset("W8A16", type="float", zp_dtype=None, **by_channel)),
        "ct-w8a8": Variant(preset("W8A8")),
        "ct-int4": Variant(preset("W4A16")),
        "ct-int4-straddling": Variant(preset("W4A16"), STRADDLING),
        "ct-int4-group32": half(preset("W4A16", group_size=32), WIDE),
        "ct-int4-channel": Variant(preset("W4A16", **by_channel)),
        "ct-int4-asymmetric": Variant(preset("W4A16_ASYM"), NARROW),
        "ct-int4-asymmetric-phi3": Variant(preset("W4A16_ASYM"), PHI3),
        "ct-int4-asymmetric-channel": Variant(preset("W4A16_ASYM", **by_channel)),
        "ct-int8": Variant(preset("W8A16", strategy="group", group_size=128)),
        "ct-int8-channel": Variant(preset("W8A16", **by_channel)),
        "ct-int8-asymmetric": Variant(
            preset("W8A16", strategy="group", group_size=64, symmetric=False)
        ),
        "ct-mxfp4": Variant(preset("MXFP4A16")),
        "ct-nvfp4": Variant(preset("NVFP4")),
        "ct-nvfp4-weights-only": Variant(preset("NVFP4A16"), NARROW),
        "ct-two-groups": Variant(two_groups, DEEP),
        "awq": half(as_in_benchmarks("awq")),
        "awq-qwen2": half(awq_64, QWEN2),
        "awq-phi3": half(as_in_benchmarks("awq"), PHI3),
        "gptq": half(gptq(4, 128)),
        "gptq-8bit": half(gptq(8, 128)),
        "gptq-channel": half(gptq(4, -1)),
        "gptq-asymmetric": half(gptq(4, 32, symmetric=False)),
        "gptq-v2": half(gptq(4, 128, symmetric=False, v2=True)),
        "gptq-dynamic": half(gptq_dynamic, DEEP),
        "modelopt-fp8": Variant(modelopt("FP8_DEFAULT_CFG")),
        "modelopt-nvfp4": Variant(modelopt("NVFP4_DEFAULT_CFG", in_config=False)),
        "modelopt-mixed": Variant(mixed),
        "online-llama": Variant(unquantized, LLAMA, online=True),
        "online-gpt2": Variant(unquantized, GPT2, online=True),
        "cache": Variant(unquantized, fp8_cache=True),
        "cache-ct": Variant(ct_cache, DEEP, fp8_cache=True, lopsided=True),
        "cache-modelopt": Variant(modelopt_cache, WIDE, fp8_cache=True, lopsided=True),
    }


def mixtures() -> dict[str, Variant]:
    """Describe mixtures of experts, some with Gated DeltaNet, quantized as the Hub's are."""
    sizes = SIZES | {"hidden_size": 256, "num_attention_heads": 6, "num_key_value_heads": 3}
    sizes |= {"num_experts_per_tok": 2, "moe_intermediate_size": 128}
    hybrid = sizes | {
        "num_hidden_layers": 2,
        "layer_types": layer_types("lf"),
        "linear_num_key_heads": 3,
        "linear_num_value_heads": 6,
        "linear_key_head_dim": 64,
        "linear_value_head_dim": 64,
        "num_experts": 4,
        "shared_expert_intermediate_size": 384,
    }
    text = hybrid | {"model_type": "qwen3_5_moe_text"}
    text |= {"rope_parameters": mrope(8, partial_rotary_factor=0.25)}
    qwen35 = multimodal("qwen3_5_moe", text, QWEN_TOWER)
    # Two ranks divide each expert of 640 columns, and three ranks take whole experts.
    mixtral = sizes | {"model_type": "mixtral", "num_local_experts": 4}
    qwen3 = sizes | {"model_type": "qwen3_moe", "num_experts": 4, "moe_intermediate_size": 640}
    qwen3 |= {"head_dim": 128}  # transformers quantizes only matrices of whole blocks.
    glm = sizes | {"model_type": "glm4_moe", "n_routed_experts": 5, "first_k_dense_replace": 0}
    # Like the real one's, the widths of gpt-oss are no multiples of 128.
    gpt_oss = sizes | {"model_type": "gpt_oss", "num_local_experts": 4, "sliding_window": 21}
    gpt_oss |= {"hidden_size": 320, "intermediate_size": 576, "max_position_embeddings": 131072}

    unconverted = [
        f"model.language_model.layers.{layer}.{name}"
        for layer, name in [
            *((0, f"linear_attn.{part}") for part in ("conv1d", "in_proj_a", "in_proj_b")),
            *(
                (layer, f"mlp.{gate}")
                for layer in (0, 1)
                for gate in ("gate", "shared_expert_gate")
            ),
        ]
    ]
    fp8_block = by_packers(
        packers.fp8_block_config(False) | {"modules_to_not_convert": ["lm_head", *unconverted]},
        {"in_proj_[ab]": None, "_proj": packers.fp8_block},
    )
    routers = ("lm_head", "re:.*mlp.gate$", "re:.*shared_expert_gate$")
    int4 = compressed_tensors(scheme("W4A16"), ignore=(*routers, "re:.*in_proj_ba$"))
    awq = by_packers(
        packers.awq_config(False) | {"modules_to_not_convert": ["gate"]},
        {r"_proj|\.w[123]$": packers.awq},
    )
    mixed = modelopt(
        "W4A16_NVFP4_CFG",
        *(
            {"quantizer_name": f"*{layer}*{kind}_quantizer"} | E4M3
            for layer in ("self_attn", "in_proj_qkv", "in_proj_z", "out_proj")
            for kind in ("weight", "input")
        ),
        {"quantizer_name": "*lm_head*weight_quantizer", "enable": True},
        {"quantizer_name": "*visual*", "enable": False},
    )
    return {
        "mxfp4-gpt-oss": Variant(mxfp4_experts, gpt_oss),
        "fp8-block-qwen3.5-moe": Variant(fp8_block, qwen35),
        "fp8-block-stacked": Variant(stacked_fp8, qwen3),
        "ct-fp8-channel-glm4-moe": Variant(
            compressed_tensors(scheme("FP8_DYNAMIC"), ignore=routers), glm
        ),
        "ct-int4-qwen3-next": Variant(int4, hybrid | {"model_type": "qwen3_next"}),
        "awq-mixtral": Variant(awq, mixtral, torch.float16),
        "modelopt-mixed-qwen3.5-moe": Variant(mixed, qwen35),
        "online-qwen3.5-moe": Variant(unquantized, qwen35, online=True),
    }

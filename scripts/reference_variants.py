"""The tiny models that references.py writes: one or more for each family."""

from typing import Any

import torch
from reference_layouts import (
    as_first_llama,
    as_first_opt,
    as_mxfp4,
    in_float32,
    with_transposed_stacks,
    with_unused,
)
from reference_parts import (
    GREEDY_TOKENS,
    QWEN_TOWER,
    TOWER,
    Config,
    Sizes,
    Variant,
    layer_types,
    mrope,
    multimodal,
    rope,
    sections,
)


def granite_multipliers(head: int) -> Config:
    return {
        "embedding_multiplier": 3.0,
        "attention_multiplier": 0.75 / head**0.5,
        "residual_multiplier": 0.6,
        "logits_scaling": 1.25,
    }


def variants(head: int, stretch: int) -> dict[str, Variant]:
    """Describe each model."""
    groups = (plain, dense, mixtures, recurrent, gemmas, gpt_oss)
    return {name: v for group in groups for name, v in group(Sizes(head, stretch)).items()}


def plain(s: Sizes) -> dict[str, Variant]:
    """Describe Llama and its closest kin, OPT and GPT-2."""
    head, prompt, window, trained = s.head, s.prompt(), s.window(), s.trained()

    def opt(**changes: Any) -> Config:
        return {"model_type": "opt", **s.shared(), "ffn_dim": 5 * head, **changes}

    scaled = {"factor": 4.0, "original_max_position_embeddings": trained}
    pairs = range(head * 3 // 8)
    longrope = rope(
        "longrope",
        partial_rotary_factor=0.75,
        short_factor=[1 + i / 8 for i in pairs],
        long_factor=[1.5 + i for i in pairs],
    )
    mixed = {
        "use_sliding_window": True,
        "sliding_window": window,
        "max_window_layers": 1,
    }
    return {
        "llama": Variant(s.llama(), prompt, torch.float16),
        "llama-linear": Variant(
            s.llama(
                rope_parameters=rope("linear", factor=2.0),
                attention_bias=True,
                mlp_bias=True,
            ),
            prompt,
        ),
        "llama-llama3": Variant(
            s.llama(
                rope_parameters=rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **scaled),
                tie_word_embeddings=True,
                **s.grouped(),
            ),
            prompt,
        ),
        "llama-yarn": Variant(
            s.llama(
                rope_parameters=rope("yarn", **scaled),
                max_position_embeddings=4 * trained,
            ),
            prompt,
        ),
        "mistral": Variant(
            s.llama("mistral", sliding_window=window, num_key_value_heads=1), prompt
        ),
        "qwen2": Variant(
            s.llama("qwen2", tie_word_embeddings=True, num_key_value_heads=1, **mixed),
            prompt,
        ),
        "qwen3": Variant(s.llama("qwen3", rope_parameters=rope("default"), **s.grouped()), prompt),
        "phi3": Variant(s.llama("phi3", sliding_window=window, num_key_value_heads=1), prompt),
        # The first prompt and its continuation stay within the original context,
        # the second starts past it, and the third crosses it while generating.
        "phi3-longrope": Variant(
            s.llama(
                "phi3",
                rope_parameters=longrope,
                original_max_position_embeddings=trained,
            ),
            (trained - GREEDY_TOKENS, *prompt, trained - GREEDY_TOKENS // 2),
        ),
        "opt": Variant(opt(), prompt, torch.float16),
        "opt-350m": Variant(
            opt(do_layer_norm_before=False, word_embed_proj_dim=2 * head),
            prompt,
            torch.float16,
        ),
        "opt-gelu": Variant(
            opt(activation_function="gelu", enable_bias=False, tie_word_embeddings=False),
            prompt,
        ),
        "llama-2023": Variant(s.llama(), prompt, torch.float16, as_first_llama),
        "opt-2023": Variant(opt(), prompt, torch.float16, as_first_opt),
        "gpt2": Variant({"model_type": "gpt2", **s.shared(), "n_inner": 5 * head}, prompt),
    }


def dense(s: Sizes) -> dict[str, Variant]:
    """Describe the dense models that move a norm, scale something or sit inside another model."""
    prompt, extended = s.prompt(), {"max_position_embeddings": 4 * s.trained()}
    neox = {
        "model_type": "gpt_neox",
        **s.shared(),
        "intermediate_size": 5 * s.head,
        "layer_norm_eps": 1e-3,
    }
    buffers = ("bias", "masked_bias", "rotary_emb.inv_freq")
    tower = {"depth": 1, "num_heads": 1, "hidden_size": 16, "intermediate_size": 16}
    pixtral = {"model_type": "pixtral", "head_dim": 16, **TOWER}
    ministral = s.yarn(rope_theta=500.0, mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.5)
    return {
        "granite": Variant(
            s.llama(
                "granite",
                num_key_value_heads=1,
                tie_word_embeddings=True,
                **granite_multipliers(s.head),
            ),
            prompt,
        ),
        "olmo2": Variant(s.llama("olmo2", rope_theta=500.0), prompt, verbatim=True),
        # Only the layers without a window use YaRN.
        "olmo3": Variant(
            s.slim(
                "olmo3",
                3,
                layer_types=layer_types("sfs"),
                sliding_window=s.window(),
                rope_theta=500000,
                rope_scaling=s.yarn(attention_factor=1.2),
                **extended,
            ),
            prompt,
            verbatim=True,
        ),
        "smollm3": Variant(
            s.llama(
                "smollm3", num_hidden_layers=3, num_key_value_heads=1, no_rope_layers=[1, 0, 1]
            ),
            prompt,
        ),
        "ministral3": Variant(
            multimodal(
                "mistral3",
                s.llama(
                    "ministral3",
                    rope_parameters=ministral,
                    tie_word_embeddings=True,
                    **s.grouped(),
                    **extended,
                ),
                pixtral,
            ),
            prompt,
        ),
        "mistral-small": Variant(
            multimodal(
                "mistral3",
                s.llama("mistral", rope_theta=500.0, sliding_window=None, **s.grouped()),
                pixtral,
                tie_word_embeddings=False,
            ),
            prompt,
            verbatim=True,
        ),
        # Its config is flat: the text model's keys are beside vision_config.
        "qwen2.5-vl": Variant(
            s.llama(
                "qwen2_5_vl",
                num_key_value_heads=1,
                rope_theta=500.0,
                rope_scaling={"type": "mrope", "mrope_section": sections(s.head // 2)},
                vision_config=tower,
            ),
            prompt,
            verbatim=True,
        ),
        "qwen3-vl": Variant(
            multimodal(
                "qwen3_vl",
                s.llama("qwen3_vl_text", rope_parameters=mrope(s.head // 2), **s.grouped()),
                QWEN_TOWER,
            ),
            prompt,
        ),
        "pythia": Variant(
            neox | {"rotary_pct": 0.25, "rotary_emb_base": 500, "use_parallel_residual": True},
            prompt,
            torch.float16,
            with_unused(*(f"gpt_neox.layers.{i}.attention.{b}" for i in range(2) for b in buffers)),
            verbatim=True,
        ),
        "gpt-neox-sequential": Variant(
            neox
            | {
                "use_parallel_residual": False,
                "rope_parameters": rope("default", partial_rotary_factor=1.0),
            },
            prompt,
        ),
    }


def mixtures(s: Sizes) -> dict[str, Variant]:
    """Describe the mixtures of experts that have plain attention."""
    head, prompt = s.head, s.prompt()
    local = {
        "intermediate_size": head,
        "num_local_experts": 7,
        "num_experts_per_tok": 2,
        "num_key_value_heads": 1,
    }
    qwen = {"moe_intermediate_size": head, "num_experts": 7, "num_experts_per_tok": 3}
    granite = local | granite_multipliers(head) | {"tie_word_embeddings": True}
    # Three ranks outnumber these experts, so each takes some columns of both.
    pair = {"moe_intermediate_size": 3 * head, "num_experts": 2, "num_experts_per_tok": 1}
    vl_text = {
        "rope_parameters": mrope(head // 2),
        "num_key_value_heads": 1,
        "tie_word_embeddings": False,
    }
    glm = {
        "moe_intermediate_size": head,
        "n_routed_experts": 9,
        "num_experts_per_tok": 3,
        "n_group": 3,
        "topk_group": 2,
        "n_shared_experts": 2,
        "routed_scaling_factor": 2.5,
        "norm_topk_prob": True,
        "first_k_dense_replace": 1,
        "num_nextn_predict_layers": 1,
        "partial_rotary_factor": 0.5,
        "attention_bias": True,
        "use_qk_norm": True,
    }
    return {
        "mixtral": Variant(s.llama("mixtral", rope_theta=500.0, **local), prompt, verbatim=True),
        "mixtral-stacked": Variant(
            s.llama("mixtral", sliding_window=s.window(), **local), prompt, stacked=True
        ),
        "qwen2-moe": Variant(
            s.slim("qwen2_moe", 2, shared_expert_intermediate_size=4 * head, **qwen), prompt
        ),
        # Only layer 1 has experts: the step leaves out 0 and 2, and the list leaves out 3.
        "qwen3-moe": Variant(
            s.slim(
                "qwen3_moe",
                4,
                decoder_sparse_step=2,
                mlp_only_layers=[3],
                norm_topk_prob=True,
                **qwen,
            ),
            prompt,
            verbatim=True,
        ),
        "qwen3-moe-stacked": Variant(s.slim("qwen3_moe", 2, **pair), prompt, stacked=True),
        "qwen3-vl-moe": Variant(
            multimodal("qwen3_vl_moe", s.llama("qwen3_vl_moe_text", **vl_text, **qwen), QWEN_TOWER),
            prompt,
            layout=(with_transposed_stacks,),
            stacked=True,
        ),
        "granite-moe": Variant(s.llama("granitemoe", **granite), prompt),
        "granite-moe-shared": Variant(
            s.llama("granitemoeshared", shared_intermediate_size=3 * head, **granite),
            prompt,
            stacked=True,
        ),
        "olmoe": Variant(
            s.llama("olmoe", intermediate_size=head, num_experts=5, num_experts_per_tok=2), prompt
        ),
        # The layer after the last predicts more tokens, for speculation.
        "glm4-moe": Variant(
            s.slim("glm4_moe", 3, **glm),
            prompt,
            rewrite=with_unused(
                "model.layers.3.eh_proj.weight", "model.layers.3.input_layernorm.weight"
            ),
            layout=(in_float32("e_score_correction_bias"),),
            verbatim=True,
        ),
    }


def recurrent(s: Sizes) -> dict[str, Variant]:
    """Describe the models with Gated DeltaNet. Their prompts are over two chunks of 64 tokens."""
    head, prompt = s.head, (141 * s.stretch,)
    delta = {
        "max_position_embeddings": 256 * s.stretch,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": min(head, 128),
        "linear_value_head_dim": min(head, 128),
        "linear_conv_kernel_dim": 4,
    }
    qwen35 = delta | {
        "rope_parameters": mrope(head // 8, partial_rotary_factor=0.25),
        "mtp_num_hidden_layers": 1,
    }
    experts = {
        "moe_intermediate_size": head,
        "shared_expert_intermediate_size": 3 * head,
        "num_experts": 5,
        "num_experts_per_tok": 2,
    }
    moe = s.slim("qwen3_5_moe_text", 2, layer_types=layer_types("lf"), **qwen35, **experts)
    del moe["intermediate_size"]
    hub = (
        in_float32("A_log", "linear_attn.norm.weight"),
        with_unused("mtp.fc.weight", "mtp.layers.0.input_layernorm.weight"),
    )
    threes = {"layer_types": layer_types("lfl"), "linear_num_value_heads": 6}
    uneven = {
        "linear_num_key_heads": 3,
        "linear_num_value_heads": 3,
        "linear_value_head_dim": min(2 * head, 128),
    }
    return {
        "qwen3.5": Variant(
            multimodal(
                "qwen3_5",
                s.slim("qwen3_5_text", 3, **qwen35 | threes),
                QWEN_TOWER,
                tie_word_embeddings=False,
            ),
            prompt,
            layout=hub,
            verbatim=True,
        ),
        "qwen3.5-text": Variant(
            s.slim(
                "qwen3_5_text",
                2,
                layer_types=layer_types("lf"),
                tie_word_embeddings=True,
                **qwen35 | uneven,
            ),
            prompt,
            stacked=True,
        ),
        "qwen3.5-moe": Variant(
            multimodal("qwen3_5_moe", moe, QWEN_TOWER), prompt, layout=hub, stacked=True
        ),
        "qwen3.5-moe-text": Variant(moe, prompt),
        "qwen3-next": Variant(
            s.slim(
                "qwen3_next",
                2,
                full_attention_interval=2,
                partial_rotary_factor=0.5,
                rope_theta=500.0,
                **delta,
                **experts,
            ),
            prompt,
            layout=(with_unused("mtp.fc.weight"),),
            verbatim=True,
        ),
    }


def gemmas(s: Sizes) -> dict[str, Variant]:
    """Describe Gemma 2, 3 and 4. Their caps are low enough to bend ordinary scores."""
    head, prompt = s.head, s.prompt()
    early = {"sliding_window": s.window(), "query_pre_attn_scalar": head * 3 // 2}
    linear = {"rope_type": "linear", "factor": 2.0}
    gemma4 = {
        "sliding_window": s.window(),
        "final_logit_softcapping": 4.0,
        "global_head_dim": min(2 * head, 512),
        "hidden_size_per_layer_input": 0,
        "pad_token_id": 0,
        "rope_parameters": {
            "sliding_attention": rope("default", rope_theta=100.0),
            "full_attention": rope("proportional", partial_rotary_factor=0.25),
        },
    }
    large = gemma4 | {
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "use_bidirectional_attention": "vision",
    }
    experts = {
        "enable_moe_block": True,
        "num_experts": 7,
        "top_k_experts": 3,
        "moe_intermediate_size": head,
    }
    small = gemma4 | {
        "layer_types": layer_types("ssfsf"),
        "num_attention_heads": 3,
        "num_key_value_heads": 1,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "intermediate_size": head,
        "hidden_size_per_layer_input": head,
        "vocab_size_per_layer_input": s.shared()["vocab_size"],
    }
    # The Hub's files keep the projections of the layers that read another's keys and values.
    borrowed = [
        f"model.language_model.layers.{layer}.self_attn.{part}.weight"
        for layer in (3, 4)
        for part in ("k_proj", "v_proj", "k_norm")
    ]
    tower = {"num_key_value_heads": 1, "head_dim": 16, "position_embedding_size": 16, **TOWER}
    siglip = {
        "model_type": "siglip_vision_model",
        "image_size": 32,
        "vision_use_head": False,
        **TOWER,
    }
    return {
        "gemma2": Variant(
            s.slim("gemma2", 3, attn_logit_softcapping=2.0, final_logit_softcapping=4.0, **early),
            prompt,
            verbatim=True,
        ),
        "gemma3": Variant(
            multimodal(
                "gemma3",
                s.slim(
                    "gemma3_text",
                    3,
                    sliding_window_pattern=2,
                    rope_theta=500.0,
                    rope_local_base_freq=100.0,
                    rope_scaling=linear,
                    **early,
                ),
                siglip,
            ),
            prompt,
            verbatim=True,
        ),
        "gemma3-text": Variant(
            s.slim("gemma3_text", 2, layer_types=layer_types("sf"), **early), prompt
        ),
        # transformers saves the second size of head in per_layer_config.
        "gemma4-text": Variant(
            s.slim("gemma4_text", 4, layer_types=layer_types("sfsf"), **large), prompt
        ),
        "gemma4-moe": Variant(
            multimodal(
                "gemma4",
                s.slim("gemma4_text", 2, layer_types=layer_types("sf"), **large, **experts),
                tower,
            ),
            prompt,
            verbatim=True,
        ),
        "gemma4-unified": Variant(
            multimodal(
                "gemma4_unified",
                s.slim("gemma4_unified_text", 2, layer_types=layer_types("sf"), **large),
                {"mm_embed_dim": 16, "mm_posemb_size": 16, "output_proj_dims": 16},
            ),
            prompt,
        ),
        "gemma4-e": Variant(
            multimodal("gemma4", s.slim("gemma4_text", 5, **small), tower),
            prompt,
            rewrite=with_unused(*borrowed),
            verbatim=True,
        ),
    }


def gpt_oss(s: Sizes) -> dict[str, Variant]:
    """Describe gpt-oss, with a limit low enough to cut off ordinary activations."""
    config = s.slim(
        "gpt_oss",
        2,
        intermediate_size=2 * s.head,
        num_local_experts=5,
        num_experts_per_tok=2,
        layer_types=layer_types("sf"),
        sliding_window=s.window(),
        swiglu_limit=1.5,
        attention_bias=True,
        rope_theta=500.0,
        rope_scaling=s.yarn(beta_fast=32.0, beta_slow=1.0, truncate=False),
        max_position_embeddings=4 * s.trained(),
    )
    wider = {
        "hidden_size": 4 * s.head,
        "intermediate_size": 4 * s.head,
        "num_attention_heads": 3,
        "num_key_value_heads": 1,
    }
    return {
        "gpt-oss": Variant(config, s.prompt()),
        "gpt-oss-mxfp4": Variant(config | wider, s.prompt(), layout=(as_mxfp4,), verbatim=True),
    }

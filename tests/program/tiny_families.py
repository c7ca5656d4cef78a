"""Tiny checkpoints of the families of 2025 and later that keep no recurrent state."""

from tiny_models import LFM2, OMIT, rope

SLIDING, FULL = "sliding_attention", "full_attention"
GEMMA4 = {
    "num_hidden_layers": 4,
    "layer_types": [SLIDING, FULL, SLIDING, FULL],
    "sliding_window": 11,
    "global_head_dim": 44,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 5.0,
    "rope_parameters": {
        FULL: rope("proportional", 50000.0, partial_rotary_factor=0.25),
        SLIDING: rope(theta=900.0),
    },
}
GEMMA4_LARGE = GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA4_EXPERTS = {
    "enable_moe_block": True,
    "num_experts": 7,
    "top_k_experts": 3,
    "moe_intermediate_size": 46,
}
GEMMA4_SMALL = {
    "num_hidden_layers": 6,
    "layer_types": [SLIDING, FULL, SLIDING, SLIDING, SLIDING, FULL],
    "num_kv_shared_layers": 3,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 14,
    "vocab_size_per_layer_input": 421,
}
GPT_OSS = {
    "num_hidden_layers": 3,
    "sliding_window": 11,
    "num_local_experts": 5,
    "num_experts_per_tok": 2,
    "rope_parameters": rope(
        "yarn", factor=4.0, original_max_position_embeddings=256, truncate=False
    ),
}
MIXTURE = {
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 46,
    "routed_scaling_factor": 1.8,
}
LATENT = MIXTURE | {
    "head_dim": OMIT,
    "num_key_value_heads": 6,
    "q_lora_rank": 30,
    "kv_lora_rank": 38,
    "qk_nope_head_dim": 14,
    "qk_rope_head_dim": 10,
    "v_head_dim": 22,
}


def yarn(**settings):
    # The tests' sequences are several times the original context.
    return rope("yarn", factor=32.0, original_max_position_embeddings=32, **settings)


DEEPSEEK = {
    "n_group": 4,
    "topk_group": 2,
    "n_shared_experts": 2,
    "rope_parameters": yarn(mscale=0.7, mscale_all_dim=0.7),
}
GLM4_MOE = {
    "attention_bias": True,
    "use_qk_norm": True,
    "rope_parameters": rope(partial_rotary_factor=0.5),
}
MISTRAL3 = {"rope_parameters": yarn(mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.3)}
WHOLE_HEADS = {"head_dim": OMIT, "hidden_size": 96}
LFM2_MOE = {
    "num_dense_layers": 1,
    "num_experts": 7,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 46,
}
PHI3 = {
    "original_max_position_embeddings": 64,
    "rope_parameters": rope(
        "longrope",
        partial_rotary_factor=0.75,
        short_factor=[1.0, 1.1, 1.3, 1.2, 1.6, 2.0],
        long_factor=[1.2, 2.0, 3.5, 7.0, 11.0, 16.0],
    ),
}

# As tiny_models.MODELS.
FAMILIES = {
    "gemma4-unified": ("gemma4_unified_text", "spm-no-prefix", GEMMA4_LARGE),
    "gemma4-experts": ("gemma4_text", "spm-no-prefix", GEMMA4_LARGE | GEMMA4_EXPERTS),
    "gemma4-small": ("gemma4_text", "spm-no-prefix", GEMMA4 | GEMMA4_SMALL),
    "gpt-oss": ("gpt_oss", "llama-bpe", GPT_OSS),
    "glm4-flash": ("glm4_moe_lite", "llama-bpe", LATENT),
    "deepseek3": ("deepseek_v3", "llama-bpe", LATENT | DEEPSEEK),
    "glm4moe": ("glm4_moe", "llama-bpe", MIXTURE | GLM4_MOE),
    "mistral3": ("ministral3", "tekken", MISTRAL3),
    "lfm2moe": ("lfm2_moe", "llama-bpe", LFM2 | WHOLE_HEADS | LFM2_MOE),
    "phi3": ("phi3", "spm", WHOLE_HEADS | PHI3),
}


def adjust(model):
    """Brings each part into the range where it matters."""
    for name, value in model.named_parameters():
        if model.config.model_type.startswith("gemma4") and name.endswith("q_norm.weight"):
            value.data *= len(value) ** -0.5  # its attention has no scale
        if model.config.model_type == "gpt_oss" and name.endswith("gate_up_proj"):
            value.data *= 7  # up to the clamps
        if model.config.model_type == "gpt_oss" and name.endswith("down_proj"):
            value.data /= 7

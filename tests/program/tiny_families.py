"""Tiny checkpoints of the families of 2025 and later that keep no recurrent state.

    model = family("gpt-oss")
    published(model).write(path)

`published` lays a model out as llama.cpp's converter does, with the gguf package's names.
"""

import gguf
import numpy as np
import pytest

from model_files import TOKENS, ModelFile
from tiny_models import LFM2, OMIT, randomize, rope, tiny_config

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
    "layer_types": [SLIDING, SLIDING, FULL] * 2,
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
    "original_max_position_embeddings": 32,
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


def family(name, blocks=False, **changes):
    transformers = pytest.importorskip("transformers")
    config = tiny_config(FAMILIES[name], blocks, **changes)
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager")
    adjust(randomize(model))
    return model


# The published layouts.

RENAMED = {
    ".router.scale": "ffn_gate_inp.scale",
    ".router.per_expert_scale": "ffn_down_exps.scale",
    ".e_score_correction_bias": "exp_probs_b.bias",
    ".expert_bias": "exp_probs_b.bias",
    ".gate_up_proj": "ffn_gate_up_exps.weight",
    ".gate_up_proj_bias": "ffn_gate_up_exps.bias",
    ".down_proj": "ffn_down_exps.weight",
    ".down_proj_bias": "ffn_down_exps.bias",
}


def gguf_names(architecture, state, layers):
    numbers = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}
    names = gguf.get_tensor_name_map(numbers[architecture], layers)
    tensors = {}
    for name, tensor in state.items():
        own = [new for old, new in RENAMED.items() if name.endswith(old)]
        whole = name if name.endswith((".weight", ".bias")) else name + ".weight"
        new = names.get_name(whole, (".weight", ".bias"))
        tensors[f"blk.{name.split('.')[2]}.{own[0]}" if own else new] = tensor.numpy().copy()
    return tensors


class Published(ModelFile):
    def __init__(self, architecture, model):
        self.architecture, self.general, self.types = architecture, {}, {}
        self.config = config = model.config
        self.tokens = TOKENS + [f"▁w{i}" for i in range(config.vocab_size - len(TOKENS))]
        state = model.state_dict()
        if config.tie_word_embeddings:
            del state["lm_head.weight"]
        self.tensors = gguf_names(architecture, state, config.num_hidden_layers + 1)
        self.keys = {
            "block_count": config.num_hidden_layers,
            "context_length": config.max_position_embeddings,
            "embedding_length": config.hidden_size,
            "feed_forward_length": config.intermediate_size,
            "attention.head_count": config.num_attention_heads,
            "attention.layer_norm_rms_epsilon": getattr(config, "norm_eps", config.rms_norm_eps),
        }

    def each(self, ending):
        """Takes out each layer's tensor, and gives its layer's prefix with it."""
        for name in [name for name in self.tensors if name.endswith("." + ending)]:
            yield name.removesuffix(ending), self.tensors.pop(name)

    def set_heads(self, size):
        self.keys["attention.head_count_kv"] = self.config.num_key_value_heads
        self.keys |= {"attention.key_length": size, "attention.value_length": size}
        parameters = self.config.rope_parameters
        self.keys["rope.freq_base"] = parameters["rope_theta"]
        if parameters["rope_type"] == "yarn":
            self.keys |= {
                "rope.scaling.type": "yarn",
                "rope.scaling.factor": parameters["factor"],
                "rope.scaling.original_context_length": parameters[
                    "original_max_position_embeddings"
                ],
            }

    def set_experts(self, count, used, width):
        self.keys |= {"expert_count": count, "expert_used_count": used}
        self.keys["expert_feed_forward_length"] = width

    def split_gate_up(self):
        for prefix, data in self.each("ffn_gate_up_exps.weight"):
            for part, half in zip(("gate", "up"), np.split(data, 2, axis=1), strict=True):
                self.tensors[f"{prefix}ffn_{part}_exps.weight"] = half.copy()

    def merge(self, name, *parts):
        """Joins those of the parts that a layer has, with their biases."""
        for suffix in ".weight", ".bias":
            for prefix, first in self.each(parts[0] + suffix):
                rest = [self.tensors.pop(prefix + part + suffix, None) for part in parts[1:]]
                rows = [first, *(data for data in rest if data is not None)]
                self.tensors[prefix + name + suffix] = np.concatenate(rows, int("exps" in name))


def lay_out_gemma4(file):
    config = file.config
    windows = [kind == SLIDING for kind in config.layer_types]
    layers = [config.per_layer_config[i] for i in range(len(windows))]
    head = layers[-1].head_dim
    for name in "attention.key_length", "attention.value_length", "rope.dimension_count":
        file.keys |= {name: head, name + "_swa": layers[0].head_dim}
    widths = [len(file.tensors[f"blk.{i}.ffn_up.weight"]) for i in range(len(windows))]
    file.keys |= {
        "feed_forward_length": widths,
        "attention.head_count_kv": [layer.num_key_value_heads for layer in layers],
        "attention.sliding_window": config.sliding_window,
        "attention.sliding_window_pattern": windows,
        "attention.shared_kv_layers": config.num_kv_shared_layers,
        "embedding_length_per_layer_input": config.hidden_size_per_layer_input,
        "final_logit_softcapping": config.final_logit_softcapping,
        "rope.freq_base": config.rope_parameters[FULL]["rope_theta"],
        "rope.freq_base_swa": config.rope_parameters[SLIDING]["rope_theta"],
    }
    turning = np.arange(head // 2) < head // 8
    file.tensors["rope_freqs.weight"] = np.where(turning, 1, 1e30).astype(np.float32)
    if getattr(config, "enable_moe_block", False):
        file.set_experts(config.num_experts, config.top_k_experts, config.moe_intermediate_size)
    # The first checkpoints have keys and values for the layers that share, which nothing reads.
    for i in range(len(windows) - config.num_kv_shared_layers, len(windows)):
        owner = len(windows) - config.num_kv_shared_layers - (2 if windows[i] else 1)
        for part in ("k", "v", "k_norm") if owner >= 0 else ():
            spare = file.tensors[f"blk.{owner}.attn_{part}.weight"]
            file.tensors[f"blk.{i}.attn_{part}.weight"] = -spare


def lay_out_gpt_oss(file):
    config = file.config
    file.set_heads(config.head_dim)
    file.set_experts(config.num_local_experts, config.num_experts_per_tok, config.intermediate_size)
    file.keys["attention.sliding_window"] = config.sliding_window
    for prefix, data in file.each("ffn_down_exps.weight"):
        file.tensors[prefix + "ffn_down_exps.weight"] = data.swapaxes(1, 2).copy()
    for suffix in "weight", "bias":
        for prefix, data in file.each("ffn_gate_up_exps." + suffix):
            rows = data.swapaxes(1, -1)
            file.tensors[f"{prefix}ffn_gate_exps.{suffix}"] = rows[:, 0::2].copy()
            file.tensors[f"{prefix}ffn_up_exps.{suffix}"] = rows[:, 1::2].copy()


def set_deepseek_experts(file):
    config = file.config
    file.split_gate_up()
    file.set_experts(
        config.n_routed_experts, config.num_experts_per_tok, config.moe_intermediate_size
    )
    file.keys |= {
        "leading_dense_block_count": config.first_k_dense_replace,
        "expert_shared_count": config.n_shared_experts,
        "expert_group_count": config.n_group,
        "expert_group_used_count": config.topk_group,
        "expert_gating_func": 2,
        "expert_weights_norm": config.norm_topk_prob,
        "expert_weights_scale": config.routed_scaling_factor,
    }


def lay_out_deepseek2(file, joint=False):
    config = file.config
    plain, rotated, rank = config.qk_nope_head_dim, config.qk_rope_head_dim, config.kv_lora_rank
    file.set_heads(plain + rotated)
    set_deepseek_experts(file)
    weight = config.rope_parameters.get("mscale_all_dim")
    file.keys |= {
        "attention.value_length": config.v_head_dim,
        "attention.q_lora_rank": config.q_lora_rank,
        "attention.kv_lora_rank": rank,
        "rope.dimension_count": rotated,
        "rope.scaling.yarn_log_multiplier": weight and 0.1 * weight,
    }
    if joint:
        return
    file.keys |= {
        "attention.head_count_kv": 1,
        "attention.key_length": rank + rotated,
        "attention.value_length": rank,
        "attention.key_length_mla": plain + rotated,
        "attention.value_length_mla": config.v_head_dim,
    }
    for prefix, data in file.each("attn_kv_b.weight"):
        heads = data.reshape(config.num_attention_heads, -1, rank)
        file.tensors[prefix + "attn_k_b.weight"] = heads[:, :plain].swapaxes(1, 2).copy()
        file.tensors[prefix + "attn_v_b.weight"] = heads[:, plain:].copy()


def lay_out_glm4moe(file):
    file.set_heads(file.config.head_dim)
    set_deepseek_experts(file)
    file.keys["rope.dimension_count"] = file.config.head_dim // 2


def lay_out_mistral3(file):
    size, parameters = file.config.head_dim, file.config.rope_parameters
    file.set_heads(size)
    file.keys |= {
        "rope.dimension_count": size,
        "rope.scaling.yarn_log_multiplier": parameters["mscale_all_dim"],
        "attention.temperature_scale": parameters["llama_4_scaling_beta"],
    }
    for name in "attn_q.weight", "attn_k.weight":
        for prefix, data in file.each(name):
            pairs = data.reshape(-1, 2, size // 2, data.shape[1]).swapaxes(1, 2)
            file.tensors[prefix + name] = pairs.reshape(data.shape)


def lay_out_lfm2moe(file):
    config = file.config
    file.split_gate_up()
    file.set_experts(config.num_experts, config.num_experts_per_tok, config.moe_intermediate_size)
    file.keys |= {
        "attention.head_count_kv": [
            config.num_key_value_heads * (kind == FULL) for kind in config.layer_types
        ],
        "leading_dense_block_count": config.num_dense_layers,
        "expert_gating_func": 2,
        "shortconv.l_cache": config.conv_L_cache,
        "rope.freq_base": config.rope_parameters["rope_theta"],
    }
    for prefix, data in file.each("shortconv.conv.weight"):
        file.tensors[prefix + "shortconv.conv.weight"] = data.squeeze(1)


def lay_out_phi3(file):
    config, parameters = file.config, file.config.rope_parameters
    original = config.original_max_position_embeddings
    stretch = config.max_position_embeddings / original
    file.keys |= {
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.sliding_window": config.sliding_window or 0,
        "rope.dimension_count": 2 * len(parameters["long_factor"]),
        "rope.freq_base": parameters["rope_theta"],
        "rope.scaling.original_context_length": original,
        "rope.scaling.attn_factor": float(np.sqrt(1 + np.log(stretch) / np.log(original))),
    }
    for kind in "long", "short":
        file.tensors[f"rope_factors_{kind}.weight"] = np.float32(parameters[f"{kind}_factor"])


LAYOUTS = {
    "gemma4_text": ("gemma4", lay_out_gemma4),
    "gemma4_unified_text": ("gemma4", lay_out_gemma4),
    "gpt_oss": ("gpt-oss", lay_out_gpt_oss),
    "glm4_moe_lite": ("deepseek2", lay_out_deepseek2),
    "deepseek_v3": ("deepseek2", lay_out_deepseek2),
    "glm4_moe": ("glm4moe", lay_out_glm4moe),
    "ministral3": ("mistral3", lay_out_mistral3),
    "lfm2_moe": ("lfm2moe", lay_out_lfm2moe),
    "phi3": ("phi3", lay_out_phi3),
}


def published(model, **options):
    architecture, lay_out = LAYOUTS[model.config.model_type]
    file = Published(architecture, model)
    lay_out(file, **options)
    return file

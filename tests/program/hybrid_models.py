"""Tiny random models of the families with a recurrent state.

    model = save_hybrid("qwen35", folder)   # a transformers checkpoint
    file = published("qwen35", model)       # its weights as llama.cpp's converter lays them out

`published` shares nothing with keel's converter, so that neither can hide a fault of the loader's.
"""

import copy
import re

import numpy as np
import pytest

from model_files import TOKENS, ModelFile
from tiny_models import AWKWARD_SIZES, COMMON, rope, save_tokenizer

# More value heads than key heads, and more than one of those, so that their order matters.
QWEN = {
    "num_hidden_layers": 5,
    "head_dim": 24,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 20,
    "linear_value_head_dim": 20,
    "rope_parameters": rope(partial_rotary_factor=0.5, mrope_section=[2, 2, 2]),
}
QWEN_EXPERTS = {
    "num_experts": 7,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 46,
    "shared_expert_intermediate_size": 38,
}
QWEN4 = {
    "num_hidden_layers": 4,
    "output_gate_type": "sigmoid",
    "hc_count": 3,
    "hc_lowrank": 14,
    "indexer_n_heads": 7,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 18,
    "indexer_budget": 44,
    "indexer_compress_ratio": 4,
    "ple_layer_ids": [2],
    "heads_per_ngram": 3,
    "ngram_vocab_size_base": 90,
    "split_ngram_parts": 5,
}
NEMOTRON = {
    "hybrid_override_pattern": "M-M*-M",
    "layer_norm_epsilon": 1e-4,
    "mamba_num_heads": 6,
    "mamba_head_dim": 10,
    "n_groups": 2,
    "ssm_state_size": 20,
    "chunk_size": 16,
}
NEMOTRON_EXPERTS = {
    "hybrid_override_pattern": "ME*EME",
    "n_routed_experts": 7,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 46,
    "moe_shared_expert_intermediate_size": 38,
    "routed_scaling_factor": 2.5,
}
GRANITE = {
    "hidden_size": 84,
    "head_dim": None,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.6,
    "attention_multiplier": 0.2,
    "logits_scaling": 1.5,
    "rope_parameters": rope(),
}
GRANITE_HYBRID = GRANITE | {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "position_embedding_type": "nope",
    "mamba_n_heads": 12,
    "mamba_n_groups": 1,
    "mamba_d_state": 24,
    "mamba_chunk_size": 16,
    "shared_intermediate_size": 38,
    "num_local_experts": 7,
    "num_experts_per_tok": 3,
}
NO_EXPERTS = {"num_local_experts": 0, "num_experts_per_tok": 0, "shared_intermediate_size": 110}
# Granite 4's models without Mamba have the hybrid's class too.
ALL_ATTENTION = {"layer_types": ["full_attention"] * 3, "position_embedding_type": "rope"}

# name: (GGUF's architecture, transformers' model type, settings)
HYBRIDS = {
    "qwen35": ("qwen35", "qwen3_5_text", QWEN | {"tie_word_embeddings": True}),
    "qwen35moe": ("qwen35moe", "qwen3_5_moe_text", QWEN | QWEN_EXPERTS | {"num_hidden_layers": 4}),
    "qwen3next": (
        "qwen3next",
        "qwen3_next",
        QWEN | QWEN_EXPERTS | {"rope_parameters": rope(partial_rotary_factor=0.25)},
    ),
    "qwen4exp": ("qwen4exp", "qwen4_exp_text", QWEN | QWEN_EXPERTS | QWEN4),
    "nemotron": ("nemotron_h", "nemotron_h", NEMOTRON),
    "nemotron-moe": ("nemotron_h_moe", "nemotron_h", NEMOTRON | NEMOTRON_EXPERTS),
    "nemotron-latent": (
        "nemotron_h_moe",
        "nemotron_h",
        NEMOTRON | NEMOTRON_EXPERTS | {"moe_latent_size": 34},
    ),
    "granite": ("granite", "granite", GRANITE | {"tie_word_embeddings": True}),
    "granite-4": ("granite", "granitemoehybrid", GRANITE_HYBRID | NO_EXPERTS | ALL_ATTENTION),
    "granitehybrid": ("granitehybrid", "granitemoehybrid", GRANITE_HYBRID | NO_EXPERTS),
    "granitehybrid-moe": ("granitehybrid", "granitemoehybrid", GRANITE_HYBRID),
}


def is_centred_on_zero(model_type, name):
    return model_type.startswith("qwen") and "linear_attn.norm" not in name


def randomize(model):
    """Every parameter matters. Some heads forget in a token or two, and some in hundreds."""
    torch = pytest.importorskip("torch")
    generator = torch.Generator().manual_seed(0)
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point():
            continue
        noise = torch.randn(tensor.shape, generator=generator)
        if name.endswith("A_log"):
            tensor.copy_(torch.linspace(-5, 0.5, len(tensor)) + 0.3 * noise)
        elif "norm" in name.split(".")[-2]:
            tensor.copy_(0.2 * noise + (not is_centred_on_zero(model.config.model_type, name)))
        elif tensor.ndim == 1:
            tensor.copy_(0.3 * noise)
        else:
            gain = 2.0 if "embed" in name or "lm_head" in name else 1.0
            tensor.copy_(gain * noise / tensor.shape[-1] ** 0.5)
    return model.eval()


def hybrid(name, **changes):
    pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    _, model_type, own = HYBRIDS[name]
    settings = COMMON | AWKWARD_SIZES | own | changes
    if model_type == "nemotron_h":
        del settings["num_hidden_layers"]
    settings = {key: value for key, value in settings.items() if value or key != "head_dim"}
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(settings))
    # The default kernel for experts refuses awkward sizes.
    return randomize(
        transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager")
    )


def save_hybrid(name, folder, **changes):
    model = hybrid(name, **changes)
    pytest.importorskip("transformers").logging.disable_progress_bar()
    model.save_pretrained(folder)
    save_tokenizer("qwen2", folder)
    return model


# The published layouts

NAMES = {
    "embed_tokens|embeddings": "token_embd",
    "norm|norm_f": "output_norm",
    "lm_head": "output",
    "hyper_connection_mixer.hc_norm": "output_hc_norm",
    "hyper_connection_mixer.input_mix_weight_(down|up)": r"output_hc_\1",
}
LAYER_NAMES = {
    "input_layernorm|norm": "attn_norm",
    "post_attention_layernorm": "post_attention_norm",
    "(?:self_attn|mixer).([qkv])_proj": r"attn_\1",
    "(?:self_attn|mixer).o_proj": "attn_output",
    "self_attn.([qk])_norm": r"attn_\1_norm",
    "self_attn.indexer.([qk])_layernorm": r"indexer.\1_norm",
    "self_attn.indexer.index_qk_proj": "indexer",
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.in_proj_ba": "ssm_ba",
    "linear_attn.in_proj_qkvz|(?:mixer|mamba).in_proj": "ssm_in",
    "(?:linear_attn|mixer|mamba).(conv1d|norm)": r"ssm_\1",
    "(?:linear_attn|mixer|mamba).out_proj": "ssm_out",
    "(?:linear_attn|mixer|mamba).A_log": "ssm_a",
    "(?:linear_attn|mixer|mamba).dt_bias": "ssm_dt.bias",
    "(?:mixer|mamba).D": "ssm_d",
    "(?:mlp|mixer).(gate|up|down)_proj": r"ffn_\1",
    "(?:mlp|mixer).gate|block_sparse_moe.router": "ffn_gate_inp",
    "mixer.gate.e_score_correction_bias": "exp_probs_b.bias",
    r"\w+.experts.(gate_up|up|down)_proj": r"ffn_\1_exps.weight",
    r"\w+.shared_experts?.(gate|up|down)_proj": r"ffn_\1_shexp",
    "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
    "mixer.fc1_latent_proj": "ffn_latent_down",
    "mixer.fc2_latent_proj": "ffn_latent_up",
    "shared_mlp.input_linear": "ffn_gate_up_shexp",
    "shared_mlp.output_linear": "ffn_down_shexp",
    "attn_hyper_connection.(?:hc|input_mix_weight|block)_(norm|down|up|inject).*": r"hc_attn_\1",
    "mlp_hyper_connection.(?:hc|input_mix_weight|block)_(norm|down|up|inject).*": r"hc_ffn_\1",
    "ple.(key|value)_proj": r"ple_\1",
    r"ple.(norm_\w+|conv1d)": r"ple_\1",
    r"ple.ple_embedding.(\w+)": r"\1",
}


def gguf_name(name):
    layer, stem, suffix = re.fullmatch(
        r"(?:model\.)?(?:layers\.(\d+)\.)?(.*?)(\.weight|\.bias|)", name
    ).groups()
    for pattern, template in (LAYER_NAMES if layer else NAMES).items():
        if match := re.fullmatch(pattern, stem):
            return (f"blk.{layer}." if layer else "") + match.expand(template) + suffix
    raise KeyError(name)


class Published(ModelFile):
    def __init__(self, architecture, model):
        self.architecture, self.general, self.types = architecture, {}, {}
        self.config = config = model.config
        self.tokens = TOKENS + [f"▁w{i}" for i in range(config.vocab_size - len(TOKENS))]
        head = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
        self.keys = {
            "block_count": config.num_hidden_layers,
            "context_length": config.max_position_embeddings,
            "embedding_length": config.hidden_size,
            "feed_forward_length": getattr(config, "intermediate_size", None),
            "attention.head_count": config.num_attention_heads,
            "attention.head_count_kv": config.num_key_value_heads,
            "attention.key_length": head,
            "attention.value_length": head,
            "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        }
        self.tensors = {}
        for name, tensor in model.state_dict().items():
            data = tensor.numpy().copy()
            if name.endswith("A_log"):
                data = -np.exp(data)
            elif "norm" in name.split(".")[-2] and is_centred_on_zero(config.model_type, name):
                data += 1
            self.tensors[gguf_name(name)] = data.squeeze()
        if config.tie_word_embeddings:
            del self.tensors["output.weight"]
        self.split("ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps")

    def named(self, *stems):
        pattern = rf"blk\.\d+\.({'|'.join(stems)})(\.weight|\.bias|)"
        return [name for name in self.tensors if re.fullmatch(pattern, name)]

    def change(self, stems, function):
        for name in self.named(*stems.split()):
            self.tensors[name] = np.ascontiguousarray(function(self.tensors[name]))

    def rename(self, old, new):
        for name in self.named(old):
            self.tensors[name.replace(old, new)] = self.tensors.pop(name)

    def split(self, whole, first, second, rows=None):
        for name in self.named(whole):
            data = self.tensors.pop(name)
            parts = np.split(data, [rows or data.shape[-2] // 2], axis=-2)
            for stem, part in zip((first, second), parts, strict=True):
                self.tensors[name.replace(whole, stem)] = part.copy()

    def merge(self, whole, *stems):
        for name in self.named(stems[0]):
            parts = [self.tensors.pop(name.replace(stems[0], stem)) for stem in stems]
            self.tensors[name.replace(stems[0], whole)] = np.concatenate(parts, axis=-2)


def tile_value_heads(file):
    """In Qwen3.5's files, value head h belongs to key head h mod the count of key heads."""
    key_heads, heads = file.config.linear_num_key_heads, file.config.linear_num_value_heads
    size = file.config.linear_key_head_dim
    order = np.arange(heads).reshape(key_heads, -1).T.ravel()
    values = np.arange(heads * size).reshape(heads, size)[order].ravel()
    channels = np.concatenate([np.arange(2 * key_heads * size), 2 * key_heads * size + values])
    file.change("attn_qkv ssm_conv1d", lambda data: data[channels])
    file.change("attn_gate", lambda data: data[values])
    file.change("ssm_alpha ssm_beta ssm_a ssm_dt", lambda data: data[order])
    file.change("ssm_out", lambda data: data[:, values])


def split_qkvz(file):
    """Qwen3-Next's checkpoints, and its first GGUF files, hold q, k, v and z for each key head."""
    key_heads, size = file.config.linear_num_key_heads, file.config.linear_key_head_dim
    values = file.config.linear_num_value_heads // key_heads * size
    rows = np.arange(key_heads * 2 * (size + values)).reshape(key_heads, -1)
    parts = np.split(rows, np.cumsum([size, size, values]), axis=1)
    file.change("ssm_in", lambda data: data[np.concatenate([part.ravel() for part in parts])])
    file.split("ssm_in", "attn_qkv", "attn_gate", key_heads * (2 * size + values))


def lay_out_qwen4(file):
    config, layer = file.config, file.config.ple_layer_ids[0] - 1
    queries = config.indexer_n_heads * config.indexer_head_dim
    file.split("indexer", "indexer.q_proj", "indexer.k_proj", queries)
    table = file.tensors.pop(f"blk.{layer}.ngram_embedding.weight")
    file.tensors["per_layer_token_embd.weight"] = table
    attends = [kind != "linear_attention" for kind in config.layer_types]
    file.keys |= {
        "hyper_connection.count": config.hc_count,
        "hyper_connection.low_rank": config.hc_lowrank,
        "attention.indexer.head_count": config.indexer_n_heads,
        "attention.indexer.key_length": config.indexer_head_dim,
        "attention.indexer.top_k": config.indexer_budget,
        "attention.compress_ratios": [config.indexer_compress_ratio * each for each in attends],
        "embedding_length_per_layer_input": table.shape[1],
        "ple.layers": [layer],
        "ple.ngram_size": config.ngram_size,
        "ple.heads_per_ngram": config.heads_per_ngram,
        "ple.conv_kernel": config.ple_conv_kernel_size,
        "ple.eos_token_id": config.eos_token_id,
    }
    for key, source in {
        "layer_multipliers": "layer_multipliers",
        "head_offsets": "ngram_heads_offsets",
        "head_vocab_sizes": "ngram_heads_vocab_sizes",
    }.items():
        file.keys[f"ple.{key}"] = file.tensors.pop(f"blk.{layer}.{source}").astype(np.uint64)


def lay_out_qwen(file, as_first_published=False):
    config, rotation = file.config, file.config.rope_parameters
    file.keys |= {
        "rope.freq_base": rotation["rope_theta"],
        "rope.dimension_count": int(config.head_dim * rotation["partial_rotary_factor"]),
        "full_attention_interval": 4,
        "ssm.conv_kernel": config.linear_conv_kernel_dim,
        "ssm.state_size": config.linear_key_head_dim,
        "ssm.group_count": config.linear_num_key_heads,
        "ssm.time_step_rank": config.linear_num_value_heads,
        "ssm.inner_size": config.linear_num_value_heads * config.linear_value_head_dim,
    }
    if file.architecture != "qwen35":
        file.keys |= {
            "expert_count": config.num_experts,
            "expert_used_count": config.num_experts_per_tok,
            "expert_feed_forward_length": config.moe_intermediate_size,
            "expert_shared_feed_forward_length": config.shared_expert_intermediate_size,
        }
    if file.architecture == "qwen3next":
        if not as_first_published:
            split_qkvz(file)
        return
    if file.architecture != "qwen35":
        del file.keys["feed_forward_length"]
    file.keys["rope.dimension_sections"] = [*rotation["mrope_section"], 0]
    tile_value_heads(file)
    if file.architecture == "qwen4exp":
        lay_out_qwen4(file)


def lay_out_mamba(file, heads, head_size, groups, state_size):
    attends = [kind == "full_attention" for kind in file.config.layer_types]
    file.keys |= {
        "attention.head_count_kv": [file.config.num_key_value_heads * each for each in attends],
        "rope.scaling.finetuned": False,
        "ssm.conv_kernel": 4,
        "ssm.state_size": state_size,
        "ssm.group_count": groups,
        "ssm.time_step_rank": heads,
        "ssm.inner_size": heads * head_size,
    }
    file.change("ssm_a ssm_d", lambda data: data[:, None])
    file.change("ssm_norm", lambda data: data.reshape(groups, -1))


def lay_out_nemotron(file):
    config = file.config
    sizes = config.mamba_num_heads, config.mamba_head_dim, config.n_groups, config.ssm_state_size
    lay_out_mamba(file, *sizes)
    widths = {"mlp": config.intermediate_size, "moe": config.moe_intermediate_size}
    file.keys |= {
        "feed_forward_length": [widths.get(kind, 0) for kind in config.layer_types],
        "attention.layer_norm_rms_epsilon": config.layer_norm_epsilon,
        "attention.layer_norm_epsilon": config.layer_norm_epsilon,
        # Nothing rotates, and published files have a count that is not the head's.
        "rope.dimension_count": config.hidden_size // config.num_attention_heads,
    }
    if "moe" in config.layer_types:
        file.keys |= {
            "expert_count": config.n_routed_experts,
            "expert_used_count": config.num_experts_per_tok,
            "expert_feed_forward_length": config.moe_intermediate_size,
            "expert_shared_feed_forward_length": config.moe_shared_expert_intermediate_size,
            "expert_shared_count": 1,
            "expert_group_count": 1,
            "expert_group_used_count": 1,
            "expert_weights_norm": config.norm_topk_prob,
            "expert_weights_scale": config.routed_scaling_factor,
            "moe_latent_size": config.moe_latent_size,
        }


def lay_out_granite(file):
    config, head = file.config, file.keys.pop("attention.key_length")
    del file.keys["attention.value_length"]
    file.keys |= {
        "rope.freq_base": config.rope_parameters["rope_theta"],
        "rope.dimension_count": head,
        "embedding_scale": config.embedding_multiplier,
        "residual_scale": config.residual_multiplier,
        "attention.scale": config.attention_multiplier,
        "logit_scale": config.logits_scaling,
    }
    file.rename("post_attention_norm", "ffn_norm")
    file.change(
        "attn_q attn_k",
        lambda data: (
            data.reshape(-1, 2, head // 2, data.shape[1]).swapaxes(1, 2).reshape(data.shape)
        ),
    )
    if config.model_type == "granite":
        return
    file.keys |= {
        "expert_count": config.num_local_experts,
        "expert_used_count": config.num_experts_per_tok,
        "expert_shared_feed_forward_length": config.shared_intermediate_size,
    }
    file.split("ffn_gate_up_shexp", "ffn_gate_shexp", "ffn_up_shexp")
    for part in () if config.num_local_experts else ("gate", "up", "down"):
        file.rename(f"ffn_{part}_shexp", f"ffn_{part}")
    sizes = config.mamba_n_heads, config.mamba_d_head, config.mamba_n_groups, config.mamba_d_state
    lay_out_mamba(file, *sizes)
    file.keys["rope.scaling.finetuned"] = config.position_embedding_type == "rope"


def published(name, model, **options):
    file = Published(HYBRIDS[name][0], model)
    layouts = {"qwen": lay_out_qwen, "nemo": lay_out_nemotron, "gran": lay_out_granite}
    layouts[name[:4]](file, **options)
    return file

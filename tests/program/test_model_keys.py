"""A key that changes the results is applied, or the file is refused."""

import math

import numpy as np
import pytest

from converted import edit_json
from harness import keel, llama_perplexity
from model_files import ModelFile, logits, printed_perplexity, relative_error, run_logits
from tiny_models import YARN_ROPE, reference_logits, sample_text, save_checkpoint

IDS = [i * 37 % 261 for i in range(131)]
SMALL = {"embedding_length": 96, "feed_forward_length": 72, "context_length": 256}
YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}
USUAL_MAGNITUDE = 1 + 0.1 * math.log(4)
EXPERTS = {"expert_count": 3, "expert_used_count": 2}


def converted_logits(folder, warns=True):
    said = keel("convert", folder, folder / "model.gguf", "F32", "--force").stderr
    assert ("llama.cpp reads no such key" in said) == warns
    return logits(folder / "model.gguf", IDS, folder, keys="f32", values="f32", batch=33, singly=9)


QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 11}
SOME_LAYERS = {"num_hidden_layers": 3, "max_window_layers": 1}
SETTINGS = {
    "mistral-window": ("mistral", {"sliding_window": 11}),
    "mixtral-window": ("mixtral", {"sliding_window": 40}),
    "qwen2-window": ("qwen2", QWEN_WINDOW | SOME_LAYERS),
    "qwen3-window": (
        "qwen3",
        QWEN_WINDOW | {"layer_types": ["sliding_attention", "full_attention"]},
    ),
    "qwen3moe-window": ("qwen3moe", QWEN_WINDOW),
    "yarn-window": ("yarn", QWEN_WINDOW | SOME_LAYERS),
    "yarn-betas": ("yarn", {"rope_parameters": YARN_ROPE | {"beta_fast": 4.0, "beta_slow": 0.25}}),
}


@pytest.mark.parametrize("case", SETTINGS)
def test_a_setting_means_what_it_does_to_transformers(case, tmp_path):
    name, changes = SETTINGS[case]
    model = save_checkpoint(name, tmp_path, **changes)
    assert relative_error(converted_logits(tmp_path), reference_logits(model, IDS), axis=1) < 1e-4


def test_max_window_layers_and_a_window_that_is_turned_off(tmp_path):
    model = save_checkpoint("qwen2", tmp_path, **QWEN_WINDOW, **SOME_LAYERS)
    wanted = reference_logits(model, IDS)
    edit_json(tmp_path / "config.json", lambda config: config.pop("layer_types"))
    assert relative_error(converted_logits(tmp_path), wanted) < 1e-4
    edit_json(tmp_path / "config.json", lambda config: config.update(use_sliding_window=False))
    assert relative_error(converted_logits(tmp_path, warns=False), wanted) > 0.1


def test_a_window_longer_than_any_context_is_no_window(tmp_path):
    model = save_checkpoint("mistral", tmp_path, sliding_window=10**9)
    got = converted_logits(tmp_path, warns=False)
    assert relative_error(got, reference_logits(model, IDS)) < 1e-4


def logits_with(folder, keys, change=None):
    model = ModelFile("llama", SMALL | keys)
    if change:
        change(model.tensors)
    return logits(model.write(folder / "model.gguf"), IDS[:40], folder, keys="f32", values="f32")


# test_convert.py checks rope.scaling.attn_factor against transformers' attention_factor.
@pytest.mark.parametrize(("written", "magnitude"), [(1.4, 1.4), (1 / USUAL_MAGNITUDE, 1)])
def test_yarn_attn_factor_gives_the_magnitude(written, magnitude, tmp_path):
    got = logits_with(tmp_path, YARN | {"rope.scaling.yarn_attn_factor": written})
    wanted = logits_with(tmp_path, YARN | {"rope.scaling.attn_factor": magnitude / USUAL_MAGNITUDE})
    assert (
        relative_error(got, wanted) < 1e-5 < 1e-2 < relative_error(got, logits_with(tmp_path, YARN))
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [("beta_fast", 3.0), ("beta_slow", 9.0), ("ext_factor", 0.4), ("ext_factor", 0.0)],
)
def test_a_yarn_key_means_what_its_flag_does_to_llama_cpp(name, value, tmp_path):
    keys = SMALL | YARN | {f"rope.scaling.yarn_{name}": value}
    model = ModelFile("llama", keys)
    for layer in range(2):
        model.tensors[f"blk.{layer}.attn_q.weight"] *= 3
    text = tmp_path / "text"
    text.write_text(sample_text(200))
    arguments = ["-m", model.write(tmp_path / "model.gguf"), "-f", text, "-c", 128, "--chunks", 1]
    flags = ["-b", 128, "-fa", "off", "--no-warmup", "-fit", "off"]
    flags += [f"--yarn-{name.replace('_', '-')}", value]
    ours = printed_perplexity(keel("perplexity", *arguments).stdout)
    assert ours == pytest.approx(printed_perplexity(llama_perplexity(*arguments, *flags)), rel=5e-4)


def test_attention_scale_multiplies_the_scores(tmp_path):
    def double_queries(tensors):
        for layer in range(2):
            tensors[f"blk.{layer}.attn_q.weight"] *= 2

    got = logits_with(tmp_path, {"attention.scale": 2 / math.sqrt(24)})
    assert relative_error(got, logits_with(tmp_path, {}, double_queries)) < 1e-5


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("attention.clamp_kqv", 8.0),
        ("attention.max_alibi_bias", 8.0),
        ("attention.temperature_scale", 0.1),
        ("attention.key_length_swa", 12),
        ("attn_logit_softcapping", 50.0),
        ("final_logit_softcapping", 30.0),
        ("embedding_scale", 12.0),
        ("residual_scale", 0.22),
        ("logit_scale", 8.0),
        ("expert_weights_norm", False),
        ("expert_weights_scale", 2.5),
        ("expert_gating_func", 2),
        ("expert_group_count", 3),
        ("hidden_activation", "gelu"),
        ("swiglu_clamp_exp", [0.0, 7.0]),
        ("rope.global.freq_base", 1e6),
        ("rope.scaling.yarn_log_multiplier", 1.0),
    ],
)
def test_a_key_that_keel_cannot_apply_is_refused(key, value, tmp_path):
    path = ModelFile("llama", SMALL | YARN | EXPERTS | {key: value}).write(tmp_path / "model.gguf")
    assert f"key llama.{key} " in run_logits(path, [1], tmp_path, status=1).stderr


def test_keys_that_change_nothing_are_accepted(tmp_path):
    idle = {"vocab_size": 261, "use_parallel_residual": True, "tensor_data_layout": "Meta"}
    idle |= {"expert_shared_feed_forward_length": 0, "expert_weights_norm": True}
    idle |= {"expert_weights_scale": 1.0, "expert_gating_func": 1, "attention.clamp_kqv": 0.0}
    idle |= {"rope.scaling.finetuned": True, "rope.scaling.yarn_beta_fast": 2.0}
    idle |= {"hidden_activation": "silu", "attention.sliding_window": 0, "pooling_type": 0}
    idle |= {"attention.sliding_window_pattern": 2, "swiglu_clamp_exp": [0.0, 0.0]}
    assert (
        logits_with(tmp_path, EXPERTS | idle).tobytes() == logits_with(tmp_path, EXPERTS).tobytes()
    )


def test_each_layer_may_have_its_own_sizes(tmp_path):
    """A wider FFN whose new units count for nothing, and a KV head for each query head."""
    model = ModelFile("llama", SMALL)
    wanted = logits(model.write(tmp_path / "model.gguf"), IDS, tmp_path, batch=33)
    model.keys |= {"feed_forward_length": [80, 72], "attention.head_count_kv": [2, 4]}
    for part, padding in ("gate", (8, 0)), ("up", (8, 0)), ("down", (0, 8)):
        name = f"blk.0.ffn_{part}.weight"
        model.tensors[name] = np.pad(model.tensors[name], [(0, more) for more in padding])
    for name in "blk.1.attn_k.weight", "blk.1.attn_v.weight":
        model.tensors[name] = model.tensors[name].reshape(2, 24, 96).repeat(2, 0).reshape(96, 96)
    got = logits(model.write(tmp_path / "model.gguf"), IDS, tmp_path, batch=33)
    assert relative_error(got, wanted) < 1e-4


def test_a_norm_may_be_stored_in_any_type(tmp_path):
    def rounded(*types):
        def change(tensors):
            for kind in types:
                tensors["output_norm.weight"] = tensors["output_norm.weight"].astype(kind)

        return logits_with(tmp_path, {}, change).tobytes()

    assert rounded("f2") == rounded("f2", "f4") != rounded()

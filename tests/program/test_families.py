"""Tiny random models of the recent families, against transformers and llama.cpp."""

import functools
import json

import gguf
import numpy as np
import pytest

from converted import edit_json, llama_token_ids, read_keys, read_tensors
from family_checks import (
    EXACT_CACHE,
    check_logits,
    check_once,
    check_runs_wholly_on,
    converted,
    gpus_of,
    random_ids,
)
from harness import keel, refusal
from model_files import ModelFile, logits, perplexity_ratio, quantized, relative_error
from stand_ins import IS_FULL, tiers_for
from tiny_families import FAMILIES, adjust, family, published
from tiny_models import reference_logits, rope, sample_text, save_tokenizer, token_ids

family_named = functools.cache(family)


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "sample.txt"
    path.write_text(sample_text(400))
    return path


def check_perplexity(path, text):
    # An F16 cache would tip a few tokens to other experts.
    ratio = perplexity_ratio(path, text, 150, 2, "-ctk", "f32", "-ctv", "f32")
    assert ratio == pytest.approx(1, abs=0.001)


def convert(name, folder, **changes):
    return converted(FAMILIES[name], folder, adjust=adjust, **changes)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_published_file_matches_transformers(name, tmp_path):
    model = family_named(name)
    check_logits(model, published(model).write(tmp_path / "model.gguf"), tmp_path)


@pytest.mark.parametrize("name", FAMILIES)
def test_our_conversion_matches_transformers_and_llama_cpp(name, text, tmp_path):
    model, path = convert(name, tmp_path)
    check_once(model, path, tmp_path)
    if name == "gpt-oss":  # llama.cpp rounds the ends of YaRN's blend, and the authors do not
        _, path = convert(name, tmp_path / "plain", rope_parameters=rope())
    check_perplexity(path, text)


@pytest.mark.parametrize("name", ["gemma4-experts", "gpt-oss", "glm4moe"])
def test_projections_may_be_merged(name, tmp_path):
    file = published(family_named(name))
    file.merge("attn_qkv", "attn_q", "attn_k", "attn_v")
    for kind in "", "_exps", "_shexp":
        file.merge(f"ffn_gate_up{kind}", f"ffn_gate{kind}", f"ffn_up{kind}")
    assert not any(".attn_k." in name or ".ffn_up" in name for name in file.tensors)
    check_once(family_named(name), file.write(tmp_path / "model.gguf"), tmp_path)


def test_any_matrix_may_have_a_scale_as_in_nvfp4_files(tmp_path):
    file, chance = published(family_named("glm4moe")), np.random.default_rng(0)
    for name, data in list(file.tensors.items()):
        if data.ndim > 1 and name.endswith("weight") and name != "token_embd.weight":
            scales = chance.uniform(0.3, 3, data.shape[:-2] or 1).astype(np.float32)
            file.tensors[name] = data / scales.reshape(-1, *[1] * (data.ndim - 1))
            file.tensors[name.replace("weight", "scale")] = scales
            file.tensors[name.replace("weight", "input_scale")] = scales + 1
    check_once(family_named("glm4moe"), file.write(tmp_path / "model.gguf"), tmp_path)


def test_old_deepseek_files_have_one_matrix_for_keys_and_values(text, tmp_path):
    model = family_named("deepseek3")
    path = published(model, joint=True).write(tmp_path / "model.gguf")
    check_once(model, path, tmp_path)
    check_perplexity(path, text)


def test_early_glm_files_do_not_name_their_router(tmp_path):
    file = published(family_named("glm4-flash"))
    del file.keys["expert_gating_func"]
    check_once(family_named("glm4-flash"), file.write(tmp_path / "model.gguf"), tmp_path)


def test_a_softmax_router_need_not_normalize(text, tmp_path):
    """As in DeepSeek V2 Lite."""
    file = published(family_named("glm4-flash"))
    file.keys |= {"expert_gating_func": None, "expert_weights_norm": None}
    assert list(file.each("exp_probs_b.bias"))
    check_perplexity(file.write(tmp_path / "model.gguf"), text)


VARIANTS = {
    "direct queries": ("deepseek3", {"q_lora_rank": None, "norm_topk_prob": False}),
    "no head norms": ("glm4moe", {"use_qk_norm": False, "attention_bias": False}),
    "window": ("phi3", {"sliding_window": 21, "rope_parameters": rope()}),
}


@pytest.mark.parametrize("case", VARIANTS)
def test_variants_match_transformers(case, tmp_path):
    name, changes = VARIANTS[case]
    check_once(*convert(name, tmp_path, **changes), tmp_path)


def test_phi3_has_its_short_factors_within_its_original_context(tmp_path):
    model, ids = family_named("phi3"), random_ids(32)
    path = published(model).write(tmp_path / "model.gguf")
    wanted = reference_logits(model, ids)
    assert relative_error(logits(path, ids, tmp_path, **EXACT_CACHE), wanted, axis=1) < 1e-4
    assert relative_error(logits(path, ids, tmp_path, **EXACT_CACHE, context=33), wanted) > 0.01


def test_only_the_latent_is_cached(tmp_path):
    model = family_named("glm4-flash")
    path = published(model, joint=True).write(tmp_path / "model.gguf")
    reports = [keel("inspect", "-m", path, "-c", n, "--json").stdout for n in (512, 1024)]
    small, large = (json.loads(report)["memory"]["kv_cache"] for report in reports)
    columns = model.config.kv_lora_rank + model.config.qk_rope_head_dim
    assert large - small == 512 * model.config.num_hidden_layers * columns * 2


def test_gemma4_converts_from_a_config_as_google_writes_it(tmp_path):
    _, first = convert("gemma4-experts", tmp_path)

    def as_published(config):
        text = {key: value for key, value in config.items() if key != "per_layer_config"}
        text |= {"global_head_dim": 44, "num_global_key_value_heads": 1}
        config.clear()
        config["architectures"] = ["Gemma4ForConditionalGeneration"]
        config["model_type"] = "gemma4"
        config["text_config"] = text | {"use_bidirectional_attention": "vision"}

    edit_json(tmp_path / "checkpoint" / "config.json", as_published)
    keel("convert", tmp_path / "checkpoint", tmp_path / "second.gguf", "F32")
    assert (tmp_path / "second.gguf").read_bytes() == first.read_bytes()


def test_gemma4s_tokenizer_converts(tmp_path):
    convert("gemma4-small", tmp_path)
    folder = tmp_path / "checkpoint"
    save_tokenizer("spm-no-prefix", folder)
    keel("convert", folder, tmp_path / "own.gguf", "F32")
    assert read_keys(tmp_path / "own.gguf")["tokenizer.ggml.model"] == "gemma4"
    text = sample_text(200, seed=5) + " Ωμέγα 🦀   indented\n\n\tend"
    ids = keel("tokenize", "-m", tmp_path / "own.gguf", "--ids", stdin=text).stdout
    assert (
        json.loads(ids) == llama_token_ids(tmp_path / "own.gguf", text) == token_ids(folder, text)
    )


def test_gpt_oss_keeps_the_mxfp4_experts_of_its_checkpoint(tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    model = family("gpt-oss", hidden_size=96, intermediate_size=64, num_hidden_layers=2)
    stored, generator = dict(model.state_dict()), torch.Generator().manual_seed(0)
    for name in [name for name in stored if name.endswith("_proj")]:
        experts, columns, rows = stored[name].shape
        shape = (experts, rows, columns // 32)
        blocks = torch.randint(256, (*shape, 16), dtype=torch.uint8, generator=generator)
        scales = torch.randint(120, 124, shape, dtype=torch.uint8, generator=generator)
        stored.pop(name).copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))
        stored |= {name + "_blocks": blocks, name + "_scales": scales}
    config = model.config.to_dict() | {"quantization_config": {"quant_method": "mxfp4"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_file(stored, tmp_path / "model.safetensors")
    save_tokenizer("llama-bpe", tmp_path)
    keel("convert", tmp_path, tmp_path / "model.gguf", "Q8_0")
    wanted, got = published(model).tensors, read_tensors(tmp_path / "model.gguf")
    experts = [name for name in got if name.endswith("_exps.weight")]
    assert len(experts) == 6
    for name in experts:
        assert got[name].tensor_type.name == "MXFP4"
        assert np.array_equal(gguf.dequantize(got[name].data, got[name].tensor_type), wanted[name])


BLOCKS = {
    "gemma4-small": {"global_head_dim": 128, "hidden_size_per_layer_input": 128},
    "glm4-flash": {
        "num_key_value_heads": 4,
        "q_lora_rank": 256,
        "kv_lora_rank": 256,
        "qk_nope_head_dim": 96,
        "qk_rope_head_dim": 32,
        "v_head_dim": 64,
        "moe_intermediate_size": 256,
    },
    "phi3": {"hidden_size": 256, "num_hidden_layers": 4, "rope_parameters": rope()},
}


@pytest.mark.parametrize("name", BLOCKS)
def test_quantized_weights_and_caches(name, tmp_path):
    model, exact = convert(name, tmp_path, blocks=True, **BLOCKS[name])
    keel("convert", tmp_path / "checkpoint", tmp_path / "ours.gguf", "Q4_K_M")
    ours, theirs = read_tensors(tmp_path / "ours.gguf"), read_tensors(quantized(exact, "Q4_K_M"))
    unlike = {key for key in ours if ours[key].tensor_type != theirs[key].tensor_type}
    assert unlike <= {"per_layer_model_proj.weight"}  # F16, where they keep the F32

    def typical_error(got, wanted):
        """Rounding tips a few tokens to other experts."""
        return np.median(np.linalg.norm(got - wanted, axis=1) / np.linalg.norm(wanted, axis=1))

    ids = random_ids(70)
    plain = logits(tmp_path / "ours.gguf", ids, tmp_path, device="reference")
    got = logits(tmp_path / "ours.gguf", ids, tmp_path, batch=33, singly=3)
    assert typical_error(got, plain) < 0.05
    for kind, limit in ("q8_0", 0.02), ("q4_0", 0.35):
        got = logits(exact, ids, tmp_path, keys=kind, values=kind, batch=33, singly=3)
        assert typical_error(got, reference_logits(model, ids)) < limit, kind


GPU_SAMPLE = ["gemma4-small", "gpt-oss", "deepseek3", "mistral3"]


@pytest.mark.parametrize("name", FAMILIES if IS_FULL else GPU_SAMPLE)
def test_it_runs_wholly_on_gpus(name, tier_machines, tmp_path):
    """On lavapipe and one stand-in, or in a full run on all of them."""
    model, chips = family_named(name), tiers_for(list(FAMILIES).index(name))
    gpus = gpus_of({chip: tier_machines[chip] for chip in chips}, tmp_path)
    check_runs_wholly_on(gpus, model, published(model).write(tmp_path / "model.gguf"), tmp_path)


UNCONVERTIBLE = {
    "swiglu_limit": ("gpt-oss", {"swiglu_limit": 6}),
    "truncate": ("gpt-oss", {"rope_parameters": rope("yarn", factor=4.0)}),
    "per_layer_config": ("gemma4-small", {"per_layer_config": {"1": {"head_dim": 8}}}),
    "rope_interleave": ("deepseek3", {"rope_interleave": False}),
    "expert_group_count": ("deepseek3", {"n_group": 5}),
    "long_factor": ("phi3", {"rope_parameters": rope("longrope", long_factor=[1.0])}),
}


@pytest.mark.parametrize("named", UNCONVERTIBLE)
def test_the_converter_names_a_setting_that_it_cannot_keep(named, tmp_path):
    name, changes = UNCONVERTIBLE[named]
    family_named(name).save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", lambda config: config.update(changes))
    assert named in refusal("convert", tmp_path, tmp_path / "model.gguf", "F32")[0]


def test_a_file_with_rotated_weights_is_refused_by_name(tmp_path):
    file = ModelFile("qwen3", {"embedding_length": 32}, ("head_norms",))
    file.general["prism.hadamard.version"] = 1
    assert "Bonsai 2" in refusal("run", "-m", file.write(tmp_path / "model.gguf"), "-p", "a")[0]

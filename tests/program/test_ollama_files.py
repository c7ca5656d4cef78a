"""Files as Ollama's own converter wrote them give the same logits as llama.cpp's."""

import numpy as np
import pytest

from family_checks import random_ids
from harness import keel, refusal
from hybrid_models import hybrid
from hybrid_models import published as published_hybrid
from model_files import ModelFile, logits
from tiny_families import family, published

SMALL = {"embedding_length": 48, "feed_forward_length": 40}


def rename_keys(file, names):
    file.keys = {names.get(key, key): value for key, value in file.keys.items()}


def rename_tensors(file, old, new):
    assert any(old in name for name in file.tensors)
    file.tensors = {name.replace(old, new): data for name, data in file.tensors.items()}


def embed(file, *prefixes):
    file.tensors |= {f"{prefix}.blk.0.weight": np.ones((2, 2), np.float32) for prefix in prefixes}
    file.keys |= {"vision.block_count": 1, "vision.attention.head_count": 1}


def gemma3(**keys):
    keys |= {"block_count": 6, "attention.sliding_window": 9, "rope.freq_base": 1e6}
    keys["attention.layer_norm_rms_epsilon"] = 1e-6
    return ModelFile("gemma3", SMALL | keys, ("head_norms", "post_norms"))


def gemma3_1b():
    file = gemma3(**{"rope.freq_base_swa": 900.0})
    yield file
    names = {
        "rope.freq_base": "rope.global.freq_base",
        "rope.freq_base_swa": "rope.local.freq_base",
    }
    rename_keys(file, names)
    file.keys["final_logit_softcapping"] = 30.0


def gemma3_4b():
    file = gemma3(context_length=131072, **{"rope.scaling.factor": 8.0})
    yield file
    for key in "rope.scaling.factor", "rope.freq_base", "attention.layer_norm_rms_epsilon":
        del file.keys[key]
    file.tokens.append("<image_soft_token>")
    embed(file, "v", "mm")


def llama3():
    file = ModelFile("llama", SMALL | {"attention.key_length": 12})
    yield file
    file.keys["attention.head_dim"] = 12


def gemma4():
    file = published(family("gemma4-experts"))
    yield file
    file.split_gate_up()
    rename_tensors(file, "ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale")
    embed(file, "v", "a", "mm", "model.vision_tower")


def gpt_oss():
    file = published(family("gpt-oss"))
    yield file
    file.architecture = "gptoss"
    del file.keys["rope.scaling.type"], file.keys["expert_feed_forward_length"]
    rename_tensors(file, "attn_output", "attn_out")
    rename_tensors(file, "attn_sinks.weight", "attn_sinks")
    rename_tensors(file, "post_attention_norm", "ffn_norm")


def glm():
    file = published(family("glm4-flash"))
    yield file
    file.architecture = "glm4moelite"
    names = {
        f"attention.{part}_length": f"attention.{part}_length_mla" for part in ("key", "value")
    }
    rename_keys(file, names | {new: old for old, new in names.items()})
    file.keys["attention.head_count_kv"] = file.keys["attention.head_count"]
    del file.keys["expert_group_count"], file.keys["expert_group_used_count"]


def mistral3():
    file = published(family("mistral3"))
    file.keys |= {"rope.scaling.yarn_beta_fast": 2.0, "rope.scaling.yarn_beta_slow": 0.1}
    yield file
    names = {
        f"rope.scaling.yarn_beta_{end}": f"rope.scaling.beta_{end}" for end in ("fast", "slow")
    }
    names["rope.scaling.yarn_log_multiplier"] = "rope.scaling.mscale_all_dim"
    rename_keys(file, names | {"attention.temperature_scale": "rope.scaling_beta"})
    file.keys["rope.scaling.mscale"] = 1.0
    embed(file, "v", "mm")


def mistral_small():
    file = ModelFile("mistral3", SMALL)
    yield file
    file.keys |= {"rope.scaling.type": "default", "rope.scaling.factor": 0.0}


def lfm2():
    file = published(family("lfm2moe"))
    yield file
    rename_tensors(file, "token_embd_norm", "output_norm")
    file.keys["feed_forward_length"] *= 2


def qwen35():
    file = published_hybrid("qwen35moe", hybrid("qwen35moe"))
    yield file
    rename_tensors(file, "ssm_dt.bias", "ssm_dt")
    layers, heads = range(file.keys["block_count"]), file.keys["attention.head_count_kv"]
    attends = [f"blk.{i}.attn_q.weight" in file.tensors for i in layers]
    file.keys["attention.head_count_kv"] = [heads * flag for flag in attends]
    sections = file.keys.pop("rope.dimension_sections")[:3]
    file.keys |= {"rope.mrope_section": sections, "mrope_sections": sections}
    file.keys |= {"rope.mrope_interleaved": True, "norm_top_k_prob": True, "image_token_id": 7}
    file.keys["ssm.v_head_reordered"] = True
    embed(file, "v", "mtp")


def nemotron():
    file = published_hybrid("nemotron-latent", hybrid("nemotron-latent"))
    yield file
    file.architecture = "nemotron_h_omni"
    del file.keys["moe_latent_size"]
    rename_tensors(file, "ffn_latent_down", "ffn_latent_in")
    rename_tensors(file, "ffn_latent_up", "ffn_latent_out")
    embed(file, "v", "a", "mm", "mtp")


CASES = [gemma3_1b, gemma3_4b, llama3, gemma4, gpt_oss, glm, mistral3, mistral_small, lfm2]
CASES += [qwen35, nemotron]


@pytest.mark.parametrize("case", CASES)
def test_ollamas_form_of_a_file_gives_the_same_logits(case, tmp_path):
    """A case yields llama.cpp's form of its file, and then changes it to Ollama's."""
    for file in case():
        usual = file.write(tmp_path / "usual.gguf")
    ollamas, ids = file.write(tmp_path / "ollama.gguf"), random_ids(50)
    assert ollamas.read_bytes() != usual.read_bytes()
    assert np.array_equal(logits(ollamas, ids, tmp_path), logits(usual, ids, tmp_path))
    assert keel("tokenize", "-m", ollamas, "-p", "a").stdout


def test_the_first_gpt_oss_files_are_refused(tmp_path):
    file = published(family("gpt-oss"))
    file.architecture = "gptoss"
    file.merge("ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps")
    assert "ollama pull" in refusal("run", "-m", file.write(tmp_path / "model.gguf"), "-p", "a")[1]

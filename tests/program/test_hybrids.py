"""The families with a recurrent state, and Granite, against transformers and llama.cpp."""

import copy
import functools
import json
import re

import gguf
import numpy as np
import pytest

from family_checks import (
    EXACT_CACHE,
    check_logits,
    check_once,
    check_runs_wholly_on,
    gpus_of,
    random_ids,
)
from harness import keel, refusal
from hybrid_models import HYBRIDS, hybrid, published, save_hybrid
from model_files import logits, perplexity_ratio, relative_error, run_logits
from stand_ins import IS_FULL, Machine
from tiny_models import reference_logits, sample_text

hybrid_named = functools.cache(hybrid)


def convert(name, folder, kind="F32", **changes):
    model = save_hybrid(name, folder / "checkpoint", **changes)
    keel("convert", folder / "checkpoint", folder / "model.gguf", kind)
    return model, folder / "model.gguf"


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "sample.txt"
    path.write_text(sample_text(400))
    return path


@pytest.mark.parametrize("name", HYBRIDS)
def test_a_published_file_matches_transformers(name, tmp_path):
    model = hybrid_named(name)
    check_logits(model, published(name, model).write(tmp_path / "model.gguf"), tmp_path)


@pytest.mark.parametrize("name", HYBRIDS)
def test_the_converter_writes_the_published_tensors(name, text, tmp_path):
    model, path = convert(name, tmp_path)
    wanted, got = published(name, model), gguf.GGUFReader(path)
    assert got.fields["general.architecture"].contents() == wanted.architecture
    assert {tensor.name for tensor in got.tensors} == set(wanted.tensors)
    for tensor in got.tensors:
        data = wanted.tensors[tensor.name]
        if tensor.name == "per_layer_token_embd.weight":
            data = data[: len(tensor.data)]
        np.testing.assert_allclose(tensor.data.squeeze(), data.squeeze(), rtol=1e-6)
    check_once(model, path, tmp_path)
    if name != "qwen4exp":  # which is newer than this llama.cpp
        assert perplexity_ratio(path, text, 150, 2) == pytest.approx(1, abs=0.001)


@pytest.mark.parametrize("name", HYBRIDS if IS_FULL else ["qwen35", "qwen4exp", "nemotron-latent"])
def test_it_runs_wholly_on_each_kind_of_gpu(name, tier_machines, tmp_path):
    model, gpus = hybrid_named(name), gpus_of(tier_machines, tmp_path)
    check_runs_wholly_on(
        gpus, model, published(name, model).write(tmp_path / "model.gguf"), tmp_path
    )


def test_a_scan_that_fails_the_probe_runs_on_the_cpu(tmp_path):
    model, ids = hybrid_named("qwen35"), random_ids(40)
    path = published("qwen35", model).write(tmp_path / "model.gguf")
    env = Machine(tmp_path).have("sm_50 miscompute=keel_scan").env
    got = logits(path, ids, tmp_path, **EXACT_CACHE, device="cuda0", env=env, batch=33, singly=4)
    assert relative_error(got, reference_logits(model, ids), axis=1) < 1e-4


@pytest.mark.parametrize("name", ["qwen35", "qwen35moe", "qwen3next", "qwen4exp"])
def test_newer_files_merge_their_projections(name, tmp_path):
    model = hybrid_named(name)
    file = published(name, model)
    file.merge("attn_qkv_gate", "attn_qkv", "attn_gate")
    file.merge("ssm_beta_alpha", "ssm_beta", "ssm_alpha")
    file.merge("attn_qkv", "attn_q", "attn_k", "attn_v")
    file.merge("ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps")
    for block in "hc_attn", "hc_ffn":
        file.merge(f"{block}_down_inject", f"{block}_down", f"{block}_inject")
    assert "blk.0.attn_qkv_gate.weight" in file.tensors
    check_once(model, file.write(tmp_path / "model.gguf"), tmp_path)


def test_the_first_files_of_qwen3next_have_one_ssm_in(tmp_path):
    model = hybrid_named("qwen3next")
    file = published("qwen3next", model, as_first_published=True)
    assert "blk.0.ssm_in.weight" in file.tensors
    check_once(model, file.write(tmp_path / "model.gguf"), tmp_path)


def test_layers_may_be_listed_and_values_wider_than_keys(tmp_path):
    kinds = ["full_attention", *["linear_attention"] * 2, "full_attention", "linear_attention"]
    check_once(*convert("qwen35", tmp_path, layer_types=kinds, linear_value_head_dim=28), tmp_path)


def test_flash_next_resets_its_ngrams_at_end_tokens_and_attends_sparsely(tmp_path):
    model = hybrid_named("qwen4exp")
    file, ids = published("qwen4exp", model), random_ids(300)
    ids[0] = ids[31] = ids[40] = ids[41] = ids[43] = model.config.eos_token_id
    wanted = reference_logits(model, ids)
    got = logits(file.write(tmp_path / "model.gguf"), ids, tmp_path, **EXACT_CACHE, batch=32)
    assert relative_error(got, wanted, axis=1) < 1e-4
    file.keys["attention.indexer.top_k"] = 300
    dense = logits(file.write(tmp_path / "dense.gguf"), ids, tmp_path, **EXACT_CACHE)
    assert relative_error(dense[:47], wanted[:47]) < 1e-4 < 0.01 < relative_error(dense, wanted)


def test_flash_nexts_table_is_never_loaded(tmp_path):
    """The table is made 27 GB, as a hole in the file, and there is room for 1 GB."""
    model = hybrid_named("qwen4exp")
    file, name, rows = published("qwen4exp", model), "per_layer_token_embd.weight", 2**29
    table = file.tensors[name] = file.tensors.pop(name)
    path = file.write(tmp_path / "model.gguf")
    head, tail = path.read_bytes().split(name.encode())
    tail = tail.replace(np.uint64(len(table)).tobytes(), np.uint64(rows).tobytes(), 1)
    with path.open("wb") as out:
        out.write(head + name.encode() + tail)
        out.truncate(out.tell() + rows * table[0].nbytes)
    ids = random_ids(40)
    got = logits(path, ids, tmp_path, **EXACT_CACHE, free=2**30)
    assert relative_error(got, reference_logits(model, ids), axis=1) < 1e-4
    path.unlink()


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("qwen35", "ssm.group_count", 4),
        ("qwen35", "ssm.inner_size", 121),
        ("qwen35", "ssm.conv_kernel", None),
        ("qwen4exp", "attention.compress_ratios", [0, 0, 0, 0]),
        ("qwen4exp", "ple.layers", [0, 1]),
        ("qwen4exp", "ple.head_vocab_sizes", [0] * 6),
        ("qwen4exp", "ple.layer_multipliers", [3, 5]),
    ],
)
def test_a_key_that_cannot_be_right_is_named(name, key, value, tmp_path):
    file = published(name, hybrid_named(name))
    file.keys[key] = value
    assert key in refusal("run", "-m", file.write(tmp_path / "model.gguf"), "-p", "a")[0]


def test_no_ngram_is_looked_up_past_the_table(tmp_path):
    file = published("qwen4exp", hybrid_named("qwen4exp"))
    file.keys["ple.head_offsets"] += 1000
    cause, _ = refusal("run", "-m", file.write(tmp_path / "model.gguf"), "-p", "a")
    assert "per_layer_token_embd.weight has shape" in cause


def test_nemotrons_config_as_it_was_published(tmp_path):
    """Python wrote its unlimited time step as a bare word, and its layers are a pattern."""
    model = save_hybrid("nemotron", tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    del config["layers_block_type"]
    config |= {"hybrid_override_pattern": "M-M*-M", "time_step_limit": [0.0, float("inf")]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    keel("convert", tmp_path, tmp_path / "model.gguf", "F32")
    check_once(model, tmp_path / "model.gguf", tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(config | {"time_step_limit": [0.0, 0.1]}))
    assert "time_step_limit" in refusal("convert", tmp_path, tmp_path / "other.gguf")[0]


@pytest.mark.parametrize("name", ["qwen35moe", "granitehybrid"])
def test_a_quantized_conversion_keeps_the_small_tensors_exact(name, tmp_path):
    sizes = {"hidden_size": 96, "intermediate_size": 64, "moe_intermediate_size": 64}
    model, path = convert(name, tmp_path, "Q8_0", **sizes, num_experts=3)
    types = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}
    assert types["blk.0.ffn_up" + "_exps" * name.endswith("moe") + ".weight"] == "Q8_0"
    exact = [kind for key, kind in types.items() if re.search(r"conv1d|ssm_(a|d|dt|norm)\b", key)]
    assert set(exact) == {"F32"}
    ids = random_ids(70)
    assert relative_error(logits(path, ids, tmp_path), reference_logits(model, ids)) < 0.15


# MTP

DEPTH, IDS = 3, random_ids(63)


def save_with_mtp(name, folder):
    """Saves a model whose fifth layer is its MTP block, and gives the logits of its draft."""
    torch, files = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    kinds = ["linear_attention"] * 3 + ["full_attention"] * 2
    whole = save_hybrid(name, folder, num_hidden_layers=5, layer_types=kinds)
    width, generator = whole.config.hidden_size, torch.Generator().manual_seed(1)
    own = {"fc": torch.randn(width, 2 * width, generator=generator) / width**0.5}
    for norm in "pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm":
        own[norm] = 0.2 * torch.randn(width, generator=generator)
    stored = files.load_file(folder / "model.safetensors")
    stored = {re.sub(r".*layers\.4\.", "mtp.layers.0.", key): data for key, data in stored.items()}
    stored |= {f"mtp.{key}.weight": data for key, data in own.items()}
    files.save_file(
        {key: data.clone() for key, data in stored.items()}, folder / "model.safetensors"
    )
    config = json.loads((folder / "config.json").read_text())
    config |= {"num_hidden_layers": 4, "layer_types": kinds[:4]}
    (folder / "config.json").write_text(json.dumps(config))

    trunk, block = copy.deepcopy(whole.model), copy.deepcopy(whole.model)
    trunk.layers, block.layers = trunk.layers[:4], block.layers[4:]
    block.config.layer_types, block.norm.weight.data = kinds[4:], own["norm"]

    def normed(x, norm):
        return torch.rms_norm(x, (width,), 1 + own[norm], whole.config.rms_norm_eps)

    with torch.no_grad():
        hidden = trunk(torch.tensor([IDS[:-1]]), use_cache=False)[0][0]
        hidden, ids, rows = torch.cat([0 * hidden[:1], hidden]), list(IDS), []
        for _ in range(DEPTH):
            embedded = normed(block.embed_tokens.weight[ids], "pre_fc_norm_embedding")
            both = torch.cat([embedded, normed(hidden, "pre_fc_norm_hidden")], 1)
            last = block(inputs_embeds=both[None] @ own["fc"].T, use_cache=False)[0][0, -1]
            rows.append(whole.lm_head(last))
            hidden, ids = torch.cat([hidden, last[None]]), [*ids, int(rows[-1].argmax())]
    return torch.stack(rows).numpy()


@pytest.mark.parametrize("name", ["qwen35", "qwen35moe", "qwen3next"])
def test_the_mtp_block_converts_and_drafts(name, tmp_path):
    wanted = save_with_mtp(name, tmp_path)
    keel("convert", tmp_path, tmp_path / "model.gguf", "F32")
    settings = {"context": 128, "batch": 33, "draft": DEPTH}
    run_logits(tmp_path / "model.gguf", IDS, tmp_path, **EXACT_CACHE, **settings)
    got = np.fromfile(tmp_path / "logits", np.float32).reshape(DEPTH, -1)
    assert relative_error(got, wanted, axis=1) < 1e-4

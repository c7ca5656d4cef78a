"""What `keel convert` writes, as llama.cpp and the gguf package see it, against transformers.

tests/hub/test_convert.c has the bad inputs.
"""

import json
import shutil
from pathlib import Path

import pytest

from converted import convert, edit_json, llama_log_probs, read_keys, read_tensors
from harness import keel, llama_cpp
from tiny_models import (
    MODELS,
    YARN_ROPE,
    randomize,
    reference_logits,
    rope,
    sample_text,
    save_checkpoint,
    tiny_config,
    token_ids,
)

numpy = pytest.importorskip("numpy")


def check_llama_cpp_agrees(model, folder, path, text=None, context=96):
    text = text or sample_text(300)
    ids, got = llama_log_probs(path, text, context)
    assert ids == token_ids(folder, text)[:context]
    logits = reference_logits(model, ids)[context // 2 : -1]
    logits -= logits.max(axis=1, keepdims=True)
    wanted = numpy.maximum(logits, -16) - numpy.log(numpy.exp(logits).sum(axis=1, keepdims=True))
    # llama.cpp looks GELU up in a table of 16-bit floats.
    is_gemma = model.config.model_type.startswith("gemma")
    assert numpy.abs(got - wanted).max() < (2e-2 if is_gemma else 2e-3)


GEMMA_ROPES = {"full_attention": rope(), "sliding_attention": rope(theta=300.0)}
VARIANTS = [(name, {}) for name in MODELS] + [
    ("yarn", {"rope_parameters": YARN_ROPE | {"attention_factor": 1.4}}),
    ("yarn", {"rope_parameters": YARN_ROPE | {"mscale": 2.0, "mscale_all_dim": 0.5}}),
    ("gemma3", {"query_pre_attn_scalar": 50, "final_logit_softcapping": 5.0}),
    ("gemma3", {"sliding_window_pattern": 3, "rope_parameters": GEMMA_ROPES}),
    ("lfm2", {"layer_types": ["conv", "full_attention"] * 2, "conv_L_cache": 5}),
    ("gemma3", {"num_hidden_layers": 62, "tie_word_embeddings": False}),
]


@pytest.mark.parametrize(("name", "changes"), VARIANTS)
def test_llama_cpp_computes_what_transformers_does(name, changes, tmp_path):
    model = save_checkpoint(name, tmp_path, **changes)
    check_llama_cpp_agrees(model, tmp_path, convert(tmp_path, tmp_path / "model.gguf"))


def test_the_real_model_agrees_too(real_model, real_model_folder):
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained(real_model_folder, dtype="float32")
    check_llama_cpp_agrees(model, Path(real_model_folder), real_model("F32"), sample_text(60), 32)


def converted_bytes(folder, kind="F32", *flags):
    return convert(folder, folder / "model.gguf", kind, *flags).read_bytes()


def to_version_4(config):
    parameters = config.pop("rope_parameters")
    if "sliding_attention" in parameters:
        config["rope_local_base_freq"] = parameters["sliding_attention"]["rope_theta"]
        parameters = parameters["full_attention"]
        del config["layer_types"]
    if "num_local_experts" in config and config["model_type"] == "qwen3_moe":
        config["num_experts"] = config.pop("num_local_experts")
    config["rope_theta"] = parameters.pop("rope_theta")
    parameters["type"] = parameters.pop("rope_type")
    config["rope_scaling"] = None if parameters["type"] == "default" else parameters


@pytest.mark.parametrize("name", ["llama3", "linear", "yarn", "qwen3moe", "gemma3"])
def test_both_spellings_of_a_config_give_one_file(name, tmp_path):
    save_checkpoint(name, tmp_path)
    wanted = converted_bytes(tmp_path)
    edit_json(tmp_path / "config.json", to_version_4)
    for path in tmp_path.glob("*.json"):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert converted_bytes(tmp_path) == wanted


@pytest.mark.parametrize("name", ["llama", "mistral", "mixtral", "qwen2", "qwen3moe", "gemma3"])
def test_absent_keys_get_the_defaults_of_transformers(name, tmp_path):
    transformers = pytest.importorskip("transformers")
    save_checkpoint(name, tmp_path, tie_word_embeddings=name == "gemma3")
    absent = "rope_parameters rms_norm_eps max_position_embeddings sliding_window layer_types"
    absent += " tie_word_embeddings query_pre_attn_scalar hidden_act"
    edit_json(tmp_path / "config.json", lambda c: [c.pop(key, None) for key in absent.split()])
    from_sparse = converted_bytes(tmp_path)
    transformers.AutoConfig.from_pretrained(tmp_path).save_pretrained(tmp_path)
    assert "rms_norm_eps" in (tmp_path / "config.json").read_text()
    assert converted_bytes(tmp_path) == from_sparse


def test_the_first_spelling_of_lfm2s_config_gives_the_same_file(tmp_path):
    save_checkpoint("lfm2", tmp_path)
    wanted = converted_bytes(tmp_path)

    def as_published(config):
        del config["layer_types"]
        config["full_attn_idxs"] = [2]
        config["block_ff_dim"] = config.pop("intermediate_size")
        config["tie_embedding"] = config.pop("tie_word_embeddings")

    edit_json(tmp_path / "config.json", as_published)
    assert converted_bytes(tmp_path) == wanted


@pytest.mark.parametrize("name", ["mixtral", "qwen3moe"])
def test_shards_and_fused_experts_give_one_file(name, tmp_path):
    model = save_checkpoint(name, tmp_path)
    wanted = converted_bytes(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    model.save_pretrained(tmp_path, max_shard_size="300KB", save_original_format=False)
    assert "gate_up_proj" in (tmp_path / "model.safetensors.index.json").read_text()
    assert converted_bytes(tmp_path) == wanted


@pytest.mark.parametrize("original_names", [True, False])
def test_multimodal_gemma_gives_its_text_model(original_names, tmp_path):
    transformers = pytest.importorskip("transformers")
    text_model = save_checkpoint("gemma3", tmp_path)
    wanted = converted_bytes(tmp_path)
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    vision |= {"num_hidden_layers": 1, "image_size": 8, "patch_size": 4}
    config = transformers.Gemma3Config(
        text_config=tiny_config("gemma3"), vision_config=vision, mm_tokens_per_image=4
    )
    model = randomize(transformers.Gemma3ForConditionalGeneration(config))
    model.model.language_model.load_state_dict(text_model.model.state_dict())
    model.save_pretrained(tmp_path, save_original_format=original_names)
    assert "tensors for images" in keel("convert", tmp_path, tmp_path / "both.gguf", "F32").stderr
    assert (tmp_path / "both.gguf").read_bytes() == wanted


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_weights_are_read_exactly(dtype, tmp_path):
    model = save_checkpoint("llama-bias", tmp_path)
    model.to(getattr(pytest.importorskip("torch"), dtype)).save_pretrained(tmp_path)
    got = converted_bytes(tmp_path)
    model.float().save_pretrained(tmp_path)
    assert got == converted_bytes(tmp_path)


def test_a_tied_matrix_that_is_stored_twice_is_written_once(tmp_path):
    model = save_checkpoint("qwen3", tmp_path, tie_word_embeddings=False)

    def has_output():
        model.save_pretrained(tmp_path)
        edit_json(tmp_path / "config.json", lambda config: config.update(tie_word_embeddings=True))
        return "output.weight" in read_tensors(convert(tmp_path, tmp_path / "model.gguf"))

    assert has_output()
    model.lm_head.weight.data = model.model.embed_tokens.weight.data.clone()
    assert not has_output()


def test_the_authors_sampling_settings_become_the_keys_that_gguf_writes(tmp_path):
    gguf = pytest.importorskip("gguf")
    save_checkpoint("llama", tmp_path)

    def sampling_keys(path):
        fields = gguf.GGUFReader(path).fields.items()
        return {key: (f.types, f.contents()) for key, f in fields if ".sampling." in key}

    def converted_with(**settings):
        (tmp_path / "generation_config.json").write_text(json.dumps(settings))
        return sampling_keys(convert(tmp_path, tmp_path / "model.gguf"))

    settings = {"temperature": 0.6, "top_k": 20, "top_p": 0.95, "min_p": 0, "penalty_last_n": -1}
    settings |= {"penalty_repeat": 1.1, "xtc_probability": 0.5, "xtc_threshold": 0.1}
    settings |= {"mirostat": 2, "mirostat_tau": 5, "mirostat_eta": 0.1, "sequence": "top_k;top_p"}
    ours = converted_with(**settings)
    theirs = gguf.GGUFWriter(tmp_path / "theirs.gguf", "llama")
    gguf.Metadata.load(model_path=tmp_path).set_gguf_meta_model(theirs)
    theirs.write_header_to_file()
    theirs.write_kv_data_to_file()
    theirs.close()
    assert len(ours) == len(settings)
    assert ours == sampling_keys(tmp_path / "theirs.gguf")

    assert converted_with(top_p=None) == {}
    greedy = converted_with(do_sample=False, temperature=0.7, repetition_penalty=1.25, top_k=-1)
    got = {key.split(".")[-1]: value for key, (_, value) in greedy.items()}
    assert got == {"temp": 0, "penalty_repeat": 1.25, "top_k": 0}


def weights_of(tensor):
    return pytest.importorskip("gguf").dequantize(tensor.data, tensor.tensor_type)


NARROW = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 8}
LFM2_LAYERS = {"num_hidden_layers": 8, "layer_types": ["conv", "full_attention"] * 4}
MIXES = ["Q4_K_M", "Q5_K"]
RECIPES = [
    ("qwen2", {}, ["F16", "BF16", "Q8_0", "Q6_K", "Q4_0", *MIXES]),
    ("qwen3", {"hidden_size": 96, "num_hidden_layers": 9}, ["Q6_K", "Q4_0", *MIXES]),
    ("mixtral", {"num_local_experts": 8, "intermediate_size": 32}, ["Q4_0", *MIXES]),
    ("gemma3", {"intermediate_size": 80}, ["Q4_K"]),
    ("lfm2", {"block_auto_adjust_ff_dim": False, **LFM2_LAYERS}, ["F16", "Q8_0", *MIXES]),
    ("llama3", {"num_hidden_layers": 80, **NARROW}, ["Q4_K_M"]),
]


@pytest.mark.parametrize(("name", "changes", "kinds"), RECIPES)
def test_each_tensor_gets_the_type_that_llama_quantize_gives(name, changes, kinds, tmp_path):
    save_checkpoint(name, tmp_path, blocks=True, **changes)
    full = convert(tmp_path, tmp_path / "full.gguf")
    exact = read_tensors(full)
    for kind in kinds:
        ours, theirs = convert(tmp_path, tmp_path / f"{kind}.gguf", kind), tmp_path / f"{kind}.peer"
        llama_cpp("llama-quantize", full, theirs, kind, 1)
        assert convert(full, tmp_path / "again.gguf", kind).read_bytes() == ours.read_bytes()
        assert read_keys(ours) == read_keys(theirs)
        errors, types = [], []
        for tensors in read_tensors(ours), read_tensors(theirs):
            types.append({key: tensor.tensor_type.name for key, tensor in tensors.items()})
            gaps = (weights_of(tensors[key]) - exact[key].data for key in exact)
            errors.append(sum(numpy.square(gap).sum() for gap in gaps))
        assert types[0] == types[1], kind
        assert errors[0] <= 1.02 * errors[1], kind


def test_a_split_file_converts_from_any_shard_and_is_never_overwritten(tmp_path):
    save_checkpoint("qwen3", tmp_path, blocks=True)
    whole = convert(tmp_path, tmp_path / "whole.gguf", "Q8_0")
    llama_cpp("llama-gguf-split", "--split-max-tensors", 10, whole, tmp_path / "part")
    _, second, third = sorted(tmp_path.glob("part-*.gguf"))
    assert "already quantized" in keel("convert", second, tmp_path / "a.gguf", "Q4_0").stderr
    wanted = convert(whole, tmp_path / "b.gguf", "Q4_0").read_bytes()
    assert (tmp_path / "a.gguf").read_bytes() == wanted
    kept = shutil.copy(third, tmp_path / "kept")
    assert "would overwrite" in keel("convert", second, third, "--force", status=1).stderr
    assert third.read_bytes() == kept.read_bytes()


def test_wide_rows_and_many_rows_on_any_thread_count(tmp_path):
    model = save_checkpoint("qwen3", tmp_path, hidden_size=32, intermediate_size=4384)
    assert converted_bytes(tmp_path, "Q4_K", "-t", 1) == converted_bytes(tmp_path, "Q4_K", "-t", 3)
    tensors = read_tensors(convert(tmp_path, tmp_path / "model.gguf", "F16", "-t", 3))
    for name in "up", "down":
        wanted = getattr(model.model.layers[1].mlp, f"{name}_proj").weight.detach().half().numpy()
        assert numpy.array_equal(tensors[f"blk.1.ffn_{name}.weight"].data, wanted)

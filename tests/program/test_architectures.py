"""Tiny random models of each architecture, against transformers and llama.cpp."""

import gguf
import numpy as np
import pytest

from family_checks import (
    EXACT_CACHE,
    check_logits,
    check_runs_wholly_on,
    converted,
    gpus_of,
    random_ids,
)
from model_files import ModelFile, logits, perplexity_ratio, quantized, relative_error
from stand_ins import device_of, tiers_for
from tiny_models import MODELS, reference_logits, rope, sample_text

F32_TOLERANCE, QUANTIZED_TOLERANCE = 0.0005, 0.01


@pytest.fixture(scope="module", params=MODELS)
def tiny(request, tmp_path_factory):
    return converted(request.param, tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "sample.txt"
    path.write_text(sample_text(1200))
    return path


def test_logits_match_transformers_across_page_window_and_batch_edges(tiny, tmp_path):
    check_logits(*tiny, tmp_path)


def test_logits_match_transformers_on_cuda_and_hip(tiny, tier_machines, tmp_path, request):
    model, path = tiny
    ids = random_ids(70)
    wanted = reference_logits(model, ids)
    for chip in tiers_for(list(MODELS).index(request.node.callspec.params["tiny"])):
        machine = tier_machines[chip]
        settings = {"device": device_of(chip), "env": machine.env, "batch": 33, "singly": 4}
        got = logits(path, ids, tmp_path, **EXACT_CACHE, **settings)
        assert relative_error(got, wanted, axis=1) < 1e-4, chip
        assert machine.calls(f"launch {chip}")


def test_lfm2_runs_wholly_on_each_kind_of_gpu(tier_machines, tmp_path):
    check_runs_wholly_on(gpus_of(tier_machines, tmp_path), *converted("lfm2", tmp_path), tmp_path)


def test_perplexity_matches_llama_cpp(tiny, text):
    assert perplexity_ratio(tiny[1], text, 150, 2) == pytest.approx(1, abs=F32_TOLERANCE)


def test_bits_do_not_depend_on_the_thread_count(tiny, tmp_path):
    runs = [logits(tiny[1], random_ids(70), tmp_path, threads=n, singly=4) for n in (1, 2, 5)]
    assert runs[0].tobytes() == runs[1].tobytes() == runs[2].tobytes()


GEMMA_27B = {"num_hidden_layers": 62, "query_pre_attn_scalar": 13}
ALL_WINDOWED = {"num_hidden_layers": 2}


@pytest.mark.parametrize("changes", [GEMMA_27B, ALL_WINDOWED | {"final_logit_softcapping": 3.0}])
def test_gemma_variants_match_transformers(changes, tmp_path):
    model, path = converted("gemma3", tmp_path, **changes)
    ids = random_ids(40)
    got = logits(path, ids, tmp_path, **EXACT_CACHE)
    assert relative_error(got, reference_logits(model, ids)) < 1e-3


def test_each_cache_type_is_near_transformers(tmp_path):
    model, path = converted("qwen3", tmp_path, blocks=True)
    ids = random_ids(100)
    wanted = reference_logits(model, ids)
    limits = {"f32": 1e-5, "f16": 1e-3, "q8_0": 2e-2}
    for keys, values in [("f16", "f16"), ("q8_0", "q8_0"), ("q8_0", "f32"), ("f32", "q8_0")]:
        got = logits(path, ids, tmp_path, keys=keys, values=values, batch=33, singly=9)
        limit = max(limits[keys], limits[values])
        assert limit / 100 < relative_error(got, wanted) < limit, (keys, values)


def test_qwen2_matches_transformers_at_the_end_of_32000_tokens(tmp_path):
    sizes = {"hidden_size": 32, "num_attention_heads": 1, "num_key_value_heads": 1}
    long = {"max_position_embeddings": 32768, "rope_parameters": rope(theta=1e6)}
    model, path = converted("qwen2", tmp_path, **sizes, **long)
    ids = random_ids(32000)
    got = logits(path, ids, tmp_path, wanted=40, singly=8)
    assert relative_error(got, reference_logits(model, ids)[-40:]) < 1e-3


# Tensor types, and keys that only llama.cpp can check.

TYPES = "F16 BF16 Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4"


@pytest.mark.parametrize("kind", TYPES.split())
def test_each_type_matches_llama_cpp(kind, text, tmp_path):
    source = ModelFile(keys={"block_count": 1}).write(tmp_path / "model.gguf")
    flags = ["--tensor-type", f"attn|ffn={kind}"]
    flags += ["--token-embedding-type", kind, "--output-tensor-type", kind]
    path = quantized(source, "Q8_0", *flags)
    assert {tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors} == {"F32", kind}
    assert perplexity_ratio(path, text, 128, 2) == pytest.approx(1, abs=QUANTIZED_TOLERANCE)


def random_blocks(kind, shape, chance):
    """Any bytes are valid in these types. The scales keep the activations near unit size."""
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = chance.integers(0, 256, (np.prod(shape) // weights, size), np.uint8)

    def scale(d):
        half = np.array([d], np.float16).view(np.uint8)
        if kind.name == "NVFP4":
            blocks[:, :4] = blocks[:, :4] & 7 | round(7 + np.log2(d)) << 3
        elif kind.name == "IQ1_M":
            nibbles = np.stack([half << 4, half & 0xF0], axis=1).ravel()
            blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles
        else:
            blocks[:, :2] = half

    scale(1)
    scale(shape[-1] ** -0.5 / gguf.dequantize(blocks[:64], kind).std())
    return blocks.reshape(shape[0], -1)


# llama-quantize needs an importance matrix for some of these, and cannot write NVFP4.
RANDOM_TYPES = "IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S NVFP4"


@pytest.mark.parametrize("name", RANDOM_TYPES.split())
def test_each_type_of_random_blocks_matches_llama_cpp(name, text, tmp_path):
    model, chance = ModelFile(keys={"block_count": 1}), np.random.default_rng(3)
    for tensor, values in model.tensors.items():
        if values.ndim == 2:
            model.types[tensor] = gguf.GGMLQuantizationType[name]
            model.tensors[tensor] = random_blocks(model.types[tensor], values.shape, chance)
    ratio = perplexity_ratio(model.write(tmp_path / "model.gguf"), text, 128, 2)
    assert ratio == pytest.approx(1, abs=QUANTIZED_TOLERANCE)


SMALL = {"embedding_length": 96, "feed_forward_length": 72}
GEMMA_TENSORS = ("head_norms", "post_norms")
YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}
WINDOW = {"block_count": 3, "attention.sliding_window": 9}
OPTIONAL_KEYS = {
    "defaults": ("llama", {"attention.head_count_kv": None}, ()),
    "old-linear-key": ("llama", {"rope.scale_linear": 4.0}, ()),
    "scaling-none": ("llama", YARN | {"rope.scaling.type": "none"}, ()),
    "yarn-defaults": ("qwen2", YARN | {"rope.scaling.attn_factor": 1.2}, ("biases",)),
    "no-window": ("gemma3", {}, GEMMA_TENSORS),
    "window-defaults": ("gemma3", WINDOW | YARN | {"block_count": 6}, GEMMA_TENSORS),
    "window-period": (
        "gemma3",
        WINDOW | {"attention.sliding_window_pattern": 2, "rope.freq_base_swa": 50.0},
        GEMMA_TENSORS,
    ),
}


@pytest.mark.parametrize("case", OPTIONAL_KEYS)
def test_optional_keys_mean_what_they_do_to_llama_cpp(case, text, tmp_path):
    architecture, keys, extras = OPTIONAL_KEYS[case]
    path = ModelFile(architecture, SMALL | keys, ("output", *extras)).write(tmp_path / "model.gguf")
    assert perplexity_ratio(path, text, 128, 1) == pytest.approx(1, abs=F32_TOLERANCE)


def test_a_window_pattern_may_be_a_flag_for_each_layer(tmp_path):
    def with_pattern(pattern):
        keys = SMALL | WINDOW | {"attention.sliding_window_pattern": pattern}
        path = ModelFile("gemma3", keys, GEMMA_TENSORS).write(tmp_path / "model.gguf")
        return logits(path, random_ids(20), tmp_path).tobytes()

    assert with_pattern([True, False, True]) == with_pattern(2) != with_pattern(3)


# The models of the reported failures: their published keys and tensors, at tiny sizes.

MISTRAL = {"rope.freq_base": 1e6, "rope.dimension_count": 64, "attention.head_count_kv": 1}
MIXTRAL = MISTRAL | {"expert_count": 8, "expert_used_count": 2}


def check_published(model, kind, text, folder):
    path = quantized(model.write(folder / "model.gguf"), kind)
    # Rounding tips a few tokens to other experts, which takes more text to average out.
    chunks = 12 if "expert_count" in model.keys else 2
    assert perplexity_ratio(path, text, 128, chunks) == pytest.approx(1, abs=QUANTIZED_TOLERANCE)
    return path


def test_failure_a_qwen25_coder_q4_k_m_at_a_context_of_32000(text, tmp_path):
    keys = {"rope.freq_base": 1e6, "attention.layer_norm_rms_epsilon": 1e-6}
    keys |= {"attention.head_count": 2, "attention.head_count_kv": 1}
    model = ModelFile("qwen2", keys, ("output", "biases"))
    path = check_published(model, "Q4_K_M", text, tmp_path)
    ids = random_ids(100)
    got = logits(path, ids, tmp_path, context=32000, keys="q8_0")
    assert relative_error(got, logits(path, ids, tmp_path, device="reference")) < 0.05


def test_failure_b_mistral_7b_q4_k_m(text, tmp_path):
    check_published(ModelFile("llama", MISTRAL), "Q4_K_M", text, tmp_path)


def test_failure_b_mixtral_q5_k_m_in_both_layouts(text, tmp_path):
    model = ModelFile("llama", MIXTRAL)
    stacked = check_published(model, "Q5_K_M", text, tmp_path)
    model.take_tensors(stacked)
    model.split_experts()
    assert "blk.1.ffn_down.7.weight" in model.tensors
    old, ids = model.write(tmp_path / "old.gguf"), random_ids(50)
    assert logits(old, ids, tmp_path).tobytes() == logits(stacked, ids, tmp_path).tobytes()


def test_failure_c_gemma_3_27b_q4_0(text, tmp_path):
    keys = {"block_count": 62, "context_length": 131072, "attention.sliding_window": 40}
    keys |= {"embedding_length": 96, "feed_forward_length": 64, "attention.head_count": 2}
    keys |= {"attention.key_length": 32, "attention.value_length": 32}
    keys |= {"attention.head_count_kv": 1, "attention.layer_norm_rms_epsilon": 1e-6}
    keys |= {"rope.freq_base": 1e6, "rope.scaling.type": "linear", "rope.scaling.factor": 8.0}
    check_published(ModelFile("gemma3", keys, GEMMA_TENSORS), "Q4_0", text, tmp_path)


def test_qwen3moe_q4_k_m(text, tmp_path):
    keys = {"expert_count": 6, "expert_used_count": 3, "expert_feed_forward_length": 256}
    model = ModelFile("qwen3moe", keys | {"feed_forward_length": 1000}, ("output", "head_norms"))
    check_published(model, "Q4_K_M", text, tmp_path)

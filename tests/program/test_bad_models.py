"""Sound GGUF files that hold no model that keel can run, and models that do not fit in memory."""

import gguf
import numpy as np
import pytest

from model_files import KEYS, ModelFile, logits, relative_error, run_logits

SMALL = {"embedding_length": 32, "feed_forward_length": 32}
EXPERTS = {"expert_count": 3, "expert_used_count": 2}
WINDOW = {"attention.sliding_window": 8}


@pytest.fixture
def refusal(tmp_path):
    """The cause and the remedy."""

    def refused(model, **settings):
        path = model.write(tmp_path / "a model.gguf")
        done = run_logits(path, [1, 2, 3], tmp_path, status=1, **{"context": 8, **settings})
        cause, remedy = done.stderr.splitlines()
        assert remedy
        return cause, remedy

    return refused


def small(architecture="llama", keys=None, extras=("output",)):
    return ModelFile(architecture, SMALL | (keys or {}), extras)


@pytest.mark.parametrize(
    ("architecture", "kind", "words"),
    [
        ("clip", None, "vision projector"),
        ("clip", "mmproj", "vision projector"),
        ("acestep-lm", None, "part of a music model"),
        ("llama", "adapter", "LoRA adapter"),
        ("llama", "imatrix", "importance matrix"),
    ],
)
def test_another_kind_of_file(refusal, architecture, kind, words):
    model = small(architecture)
    model.general["general.type"] = kind
    cause, _ = refusal(model)
    assert words in cause
    assert "a model.gguf" in cause


def test_vocabulary_only(refusal):
    model = small()
    model.tensors = {}
    assert "only a vocabulary" in refusal(model)[0]


def test_unsupported_architecture(refusal):
    cause, remedy = refusal(small("mamba"))
    assert "unsupported architecture mamba" in cause
    assert {"gemma4", "llama", "qwen4exp"} <= set(remedy.replace(",", "").split())


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("token_embd.weight", None, "is missing"),
        ("output_norm.weight", None, "is missing"),
        ("blk.1.ffn_down.weight", None, "is missing"),
        ("blk.0.attn_k.weight", np.ones((32, 16), "f4"), "[16, 32], but"),
        ("blk.0.attn_k.weight", np.ones((2, 16, 32), "f4"), "call for [32, 16]"),
        ("blk.0.attn_q.bias", np.ones(31, "f4"), "[31], but"),
        ("output.weight", np.ones((260, 32), "f4"), "call for [32, 261]"),
        ("token_embd.weight", np.ones((260, 32), "f4"), "261 tokens"),
        ("blk.0.attn_q.weight", np.ones((32, 32), "i4"), "unsupported type I32"),
        ("blk.0.attn_q.weight", np.ones((32, 32), "f8"), "unsupported type F64"),
        ("blk.2.attn_norm.weight", np.ones(32, "f4"), "no part of the model"),
        ("blk.0.attn_q_norm.weight", np.ones(8, "f4"), "no part of the model"),
        ("rope_freqs.weight", np.ones(5, "f4"), "call for [4]"),
        ("rope_freqs.weight", np.zeros(4, "f4"), "positive"),
        ("blk.1.attn_v.weight", np.full((16, 32), np.nan, "f4"), "NaN"),
        ("output_norm.weight", np.full(32, np.inf, "f4"), "infinity"),
        ("token_embd.weight", np.full((261, 32), np.nan, "f4"), "NaN"),
    ],
)
def test_bad_tensor(refusal, name, data, words):
    model = small()
    model.tensors[name] = data
    if data is None:
        del model.tensors[name]
    cause, _ = refusal(model)
    assert name in cause
    assert words in cause


def test_unsupported_block_type(refusal):
    model, name = ModelFile(), "blk.0.attn_q.weight"
    model.types[name] = gguf.GGMLQuantizationType.TQ2_0
    model.tensors[name] = np.zeros((256, gguf.GGML_QUANT_SIZES[model.types[name]][1]), np.uint8)
    assert f"unsupported type TQ2_0 in tensor {name}" in refusal(model)[0]


def test_separate_experts_must_be_whole_and_of_one_type(refusal):
    model, name = small(keys=EXPERTS), "blk.1.ffn_up.2.weight"
    model.split_experts()
    model.tensors[name] = model.tensors[name].astype("f2")
    assert f"{name} is F16" in refusal(model)[0]
    del model.tensors[name]
    assert f"{name} is missing" in refusal(model)[0]


@pytest.mark.parametrize(
    ("architecture", "key", "value"),
    [
        ("llama", "block_count", None),
        ("llama", "block_count", 0),
        ("llama", "block_count", 2**32 - 1),
        ("llama", "block_count", "two"),
        ("llama", "context_length", 0),
        ("llama", "embedding_length", 0),
        ("llama", "feed_forward_length", None),
        ("llama", "attention.head_count", 0),
        ("llama", "attention.head_count", 64),
        ("llama", "attention.head_count_kv", 0),
        ("llama", "attention.head_count_kv", 3),
        ("llama", "attention.head_count_kv", [2]),
        ("llama", "attention.head_count_kv", [2, 3]),
        ("llama", "feed_forward_length", [32, -1]),
        ("llama", "attention.key_length", 7),
        ("llama", "attention.value_length", 4),
        ("llama", "attention.causal", False),
        ("llama", "attention.layer_norm_rms_epsilon", None),
        ("llama", "attention.layer_norm_rms_epsilon", -1.0),
        ("llama", "attention.layer_norm_rms_epsilon", float("nan")),
        ("llama", "rope.dimension_count", 100),
        ("llama", "rope.freq_base", 0.0),
        ("llama", "rope.freq_base", float("inf")),
        ("llama", "rope.scaling.type", "longrope"),
        ("llama", "rope.scaling.factor", -2.0),
        ("llama", "expert_used_count", 4),
        ("llama", "expert_used_count", 0),
        ("qwen3moe", "expert_count", None),
        ("gemma3", "attention.sliding_window_pattern", [True]),
        ("lfm2", "shortconv.l_cache", None),
        ("lfm2", "shortconv.l_cache", 33),
        ("gemma3", "final_logit_softcapping", -30.0),
    ],
)
def test_impossible_value(refusal, architecture, key, value):
    model = small(architecture, EXPERTS | WINDOW)
    model.keys[key] = value
    assert key in refusal(model)[0]


def test_overflow_is_an_error_and_gives_no_logits(refusal, tmp_path):
    model = small()
    model.tensors["output.weight"][7] = 3e38
    model.tensors["output_norm.weight"] *= 100
    assert "logits hold a NaN or an infinity" in refusal(model)[0]
    assert (tmp_path / "logits").stat().st_size == 0


def test_a_context_that_does_not_fit_is_refused_with_one_that_does(refusal, tmp_path):
    cause, remedy = refusal(small(), context=32768, free=3 << 20)
    assert "32768 tokens" in cause
    assert "KV cache 4.0 MiB" in cause
    fitting = remedy.split("-c ")[1].split(",")[0]
    run_logits(tmp_path / "a model.gguf", [1], tmp_path, context=fitting, free=3 << 20)
    chosen = run_logits(tmp_path / "a model.gguf", [1], tmp_path, free=3 << 20).stderr
    assert f"context: {fitting} tokens of the model's 32768" in chosen


def test_the_context_is_reported_unless_it_was_asked_for(tmp_path):
    path = small().write(tmp_path / "model.gguf")
    assert "32768 tokens, the model's own" in run_logits(path, [1], tmp_path).stderr
    assert run_logits(path, [1], tmp_path, context=32768).stderr == ""
    assert "trained for" in run_logits(path, [1], tmp_path, context=32769).stderr


def test_weights_that_do_not_fit_are_read_from_the_file_with_a_warning(refusal, tmp_path):
    model, ids = ModelFile(), [5, 6, 7]
    path = model.write(tmp_path / "model.gguf")
    size = path.stat().st_size
    assert "read from disk" in run_logits(path, ids, tmp_path, context=3, free=size).stderr
    got = logits(path, ids, tmp_path, free=size)
    assert relative_error(got, logits(path, ids, tmp_path)) < 1e-3
    assert "weights of up to" in refusal(model, free=size * 2 // 5)[1]


def test_a_chosen_context_leaves_the_memory_to_weights_that_do_not_fit(tmp_path):
    keys = {"feed_forward_length": 4096}
    path = ModelFile(keys=keys).write(tmp_path / "model.gguf")
    free = path.stat().st_size * 9 // 10
    said = run_logits(path, [1], tmp_path, batch=1, free=free).stderr
    assert "read from disk" in said
    context = int(said.split("context: ")[1].split()[0])
    token_bytes = KEYS["block_count"] * KEYS["attention.head_count_kv"] * 64 * 2 * 2
    assert 512 < context < 4096 and context * token_bytes <= free / 16

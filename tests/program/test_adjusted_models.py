"""LoRA adapters, and the flags that override a file's keys."""

import numpy as np
import pytest

from harness import keel, refusal
from model_files import ModelFile, perplexity_ratio, printed_perplexity
from tiny_families import family, published
from tiny_models import sample_text

SMALL = {"embedding_length": 96, "feed_forward_length": 72, "context_length": 64}
EXACT = ["-ctk", "f32", "-ctv", "f32"]
RANK, ALPHA = 5, 3.0


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "sample.txt"
    path.write_text(sample_text(200))
    return path


def perplexity(path, text, *flags):
    done = keel("perplexity", "-m", path, "-f", text, "-c", 100, "--chunks", 1, *EXACT, *flags)
    return printed_perplexity(done.stdout)


def adapter_for(file, seed):
    """An adapter for every matrix, and what it adds to each at a scale of 1."""
    made, chance = ModelFile(file.architecture, SMALL), np.random.default_rng(seed)
    made.keys, made.tokens, made.tensors, terms = {}, None, {}, {}
    made.general = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": ALPHA}
    for name, data in file.tensors.items():
        if data.ndim < 2 or not name.endswith(".weight"):
            continue
        *stack, rows, columns = data.shape
        a = chance.standard_normal((*stack, RANK, columns), np.float32) / columns**0.5
        b = chance.standard_normal((*stack, rows, RANK), np.float32) * 0.4
        terms[name] = ALPHA / RANK * (b @ a)
        if name == "token_embd.weight":
            a, b = b, a.T.copy()
        made.tensors |= {name + ".lora_a": a, name + ".lora_b": b}
    return made, terms


MODELS = {
    "llama": lambda: ModelFile("llama", SMALL, ("output", "biases")),
    "gemma4": lambda: published(family("gemma4-experts", tie_word_embeddings=False)),
    "gpt-oss": lambda: published(family("gpt-oss")),
    "phi3": lambda: published(family("phi3")),
}


@pytest.mark.parametrize("name", MODELS)
def test_adapters_give_the_model_that_has_them_merged_in(name, text, tmp_path):
    file = MODELS[name]()
    base, paths = file.write(tmp_path / "base.gguf"), []
    for seed, scale in enumerate([1, -0.6]):
        made, terms = adapter_for(file, seed)
        paths.append(made.write(tmp_path / f"adapter{seed}.gguf"))
        file.tensors |= {key: file.tensors[key] + scale * term for key, term in terms.items()}
    wanted = perplexity(file.write(tmp_path / "merged.gguf"), text)
    got = perplexity(base, text, "--lora", paths[0], "--lora-scaled", f"{paths[1]}:-0.6")
    assert got == pytest.approx(wanted, rel=1e-4)
    plain = perplexity(base, text)
    assert plain != pytest.approx(wanted, rel=0.003)
    assert perplexity(base, text, "--lora-scaled", f"{paths[0]}:0,{paths[1]}:0") == plain


def test_an_adapter_means_what_it_does_to_llama_cpp(text, tmp_path):
    file = MODELS["llama"]()
    flags = ["--lora-scaled", f"{adapter_for(file, 0)[0].write(tmp_path / 'adapter.gguf')}:0.7"]
    ratio = perplexity_ratio(file.write(tmp_path / "base.gguf"), text, 100, 1, *flags, *EXACT)
    assert ratio == pytest.approx(1, abs=1e-4)


def test_an_adapter_may_have_the_parts_of_a_merged_tensor(text, tmp_path):
    file = published(family("glm4moe"))
    flags = ["--lora", adapter_for(file, 0)[0].write(tmp_path / "adapter.gguf")]
    wanted = perplexity(file.write(tmp_path / "apart.gguf"), text, *flags)
    file.merge("attn_qkv", "attn_q", "attn_k", "attn_v")
    file.merge("ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps")
    assert perplexity(file.write(tmp_path / "merged.gguf"), text, *flags) == wanted


Q = "blk.0.attn_q.weight"
BAD_ADAPTERS = {
    "is not a LoRA adapter": lambda made: made.general.clear(),
    "an adapter for a qwen3 model": lambda made: setattr(made, "architecture", "qwen3"),
    "activated LoRA": lambda made: made.general.update({"adapter.alora.invocation_tokens": [1]}),
    Q + ".lora_b is missing": lambda made: made.tensors.pop(Q + ".lora_b"),
    Q + ".lora_b has shape": lambda made: made.tensors.update(
        {Q + ".lora_b": np.ones((7, RANK), np.float32)}
    ),
    "blk.9.attn_q.weight.lora_a is no part": lambda made: made.tensors.update(
        {"blk.9.attn_q.weight.lora_a": np.ones((7, RANK), np.float32)}
    ),
    "output_norm.weight is no part": lambda made: made.tensors.update(
        {"output_norm.weight": np.ones(96, np.float32)}
    ),
}


@pytest.mark.parametrize("named", BAD_ADAPTERS)
def test_an_adapter_that_cannot_apply_in_full_is_refused(named, tmp_path):
    file = MODELS["llama"]()
    made, _ = adapter_for(file, 0)
    BAD_ADAPTERS[named](made)
    base, path = file.write(tmp_path / "base.gguf"), made.write(tmp_path / "adapter.gguf")
    cause, _ = refusal("run", "-m", base, "--lora", path, "-p", "a")
    assert named in cause and "adapter.gguf" in cause


YARN = "--rope-scaling yarn --rope-scale 4 --yarn-orig-ctx 40"
OVERRIDES = [
    "--rope-freq-base 300",
    "--rope-scale 4",
    "--rope-scaling linear --rope-freq-scale 0.2",
    YARN,
    f"{YARN} --yarn-beta-fast 4 --yarn-beta-slow 0.2 --yarn-ext-factor 0.5",
    "--yarn-attn-factor 1.4",
    "--override-kv llama.rope.freq_base=float:300,llama.attention.layer_norm_rms_epsilon=float:0.1",
]


@pytest.mark.parametrize("flags", OVERRIDES)
def test_overrides_mean_what_they_do_to_llama_cpp(flags, text, tmp_path):
    file = ModelFile("llama", SMALL)
    file.tensors["output.weight"] *= 3
    path = file.write(tmp_path / "model.gguf")
    assert perplexity_ratio(path, text, 100, 1, *flags.split(), *EXACT) == pytest.approx(
        1, abs=2e-4
    )
    assert perplexity(path, text, *flags.split()) != pytest.approx(
        perplexity(path, text), rel=0.002
    )


def test_yarn_lengthens_the_default_context(tmp_path):
    path = ModelFile("llama", SMALL).write(tmp_path / "model.gguf")
    flags = ["--rope-scaling", "yarn", "--rope-scale", 4]
    assert "context: 256 tokens" in keel("run", "-m", path, "-p", "a", "-n", 1, *flags).stderr


@pytest.mark.parametrize(
    "flags",
    ["--override-kv a=int:1.5", "--override-kv a:1", "--lora-scaled a.gguf", "--rope-freq-base 1"],
)
def test_a_value_that_makes_no_sense_is_named(flags, tmp_path):
    path = ModelFile("llama", SMALL).write(tmp_path / "model.gguf")
    cause, _ = refusal("run", "-m", path, "-p", "a", *flags.split(), status=2)
    assert all(word in cause for word in flags.split())

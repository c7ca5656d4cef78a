"""The families with a recurrent state, and Granite, against transformers and llama.cpp."""

import functools
import json
import os

import gguf
import numpy as np
import pytest

from family_checks import EXACT_CACHE, check_logits, check_runs_wholly_on, gpus_of, random_ids
from harness import keel
from hybrid_models import HYBRIDS, hybrid, published, save_hybrid
from model_files import logits, perplexity_ratio, relative_error, run_logits
from tiny_models import reference_logits, sample_text

hybrid_named = functools.cache(hybrid)


def check_once(model, path, folder):
    ids = random_ids(70)
    got = logits(path, ids, folder, **EXACT_CACHE, batch=33, singly=3)
    assert relative_error(got, reference_logits(model, ids), axis=1) < 1e-4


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
def test_the_converter_writes_the_published_tensors(name, tmp_path):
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


# That version of llama.cpp is older than qwen4exp.
@pytest.mark.parametrize("name", [name for name in HYBRIDS if name != "qwen4exp"])
def test_llama_cpp_reads_our_conversion_with_the_same_perplexity(name, text, tmp_path):
    _, path = convert(name, tmp_path)
    assert perplexity_ratio(path, text, 150, 2) == pytest.approx(1, abs=0.001)

"""Tiny random models of the recent families, against transformers and llama.cpp."""

import pytest

from family_checks import check_logits, converted
from model_files import perplexity_ratio
from tiny_families import FAMILIES, adjust
from tiny_models import sample_text


@pytest.fixture(scope="module", params=FAMILIES)
def tiny(request, tmp_path_factory):
    return converted(FAMILIES[request.param], tmp_path_factory.mktemp("tiny"), adjust=adjust)


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "sample.txt"
    path.write_text(sample_text(1200))
    return path


def test_logits_match_transformers(tiny, tmp_path):
    check_logits(*tiny, tmp_path)


def test_perplexity_matches_llama_cpp(tiny, text):
    assert perplexity_ratio(tiny[1], text, 150, 2) == pytest.approx(1, abs=0.001)

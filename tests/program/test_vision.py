"""Tiny random models that see, against transformers and its image processors."""

import functools

import pytest

from model_files import relative_error
from tiny_models import sample_text
from vision_models import SEEING, Seeing, photo, user_says


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    return functools.cache(lambda name: Seeing(name, tmp_path_factory.mktemp(name)))


@functools.cache
def questions():
    """Pictures that are enlarged, shrunk and kept, at the start and past a page's end."""
    return [
        (photo(93, 41), "what is it?"),
        (sample_text(12), photo(9, 14, 1), photo(130, 170, 2), "and\n", photo(40, 56, 3), "so?"),
    ]


def check_answers(model, answers):
    for parts, answer in zip(questions(), answers, strict=True):
        ids, wanted = model.reference(*parts)
        assert answer["ids"] == ids
        assert relative_error(answer["logits"], wanted) < 1e-4


@pytest.mark.parametrize("name", SEEING)
def test_logits_match_transformers_alone_and_together_across_batch_edges(name, seeing):
    model, conversations = seeing(name), [user_says(*parts) for parts in questions()]
    for settings in {}, {"batch": 13, "together": 1}, {"batch": 40, "device": "reference"}:
        check_answers(model, model.see(conversations, **settings))

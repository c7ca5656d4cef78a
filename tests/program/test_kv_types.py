"""Quantized KV caches in whole models, whose heads are rotated on the way in and out."""

import numpy as np
import pytest

from family_checks import EXACT_CACHE, random_ids
from model_files import logits, relative_error
from tiny_families import MIXTURE, family, published

# Every expert is used, so that rounding cannot tip a router.
HEADS = {
    "mistral3": {"head_dim": 64},
    "glm4-flash": {
        "kv_lora_rank": 64,
        "qk_rope_head_dim": 32,
        "num_experts_per_tok": MIXTURE["n_routed_experts"],
    },
}


@pytest.mark.parametrize("name", HEADS)
def test_four_bits_stay_close_and_do_not_depend_on_the_batch(name, tmp_path):
    path = published(family(name, **HEADS[name])).write(tmp_path / "model.gguf")
    ids = random_ids(70)
    exact = logits(path, ids, tmp_path, **EXACT_CACHE)
    for keys, values in ("q4_0", "q4_1"), ("q4_1", "f16"), ("q8_0", "q4_0"):
        got = logits(path, ids, tmp_path, keys=keys, values=values)
        assert 1e-3 < relative_error(got, exact) < 0.25
        cut = logits(path, ids, tmp_path, keys=keys, values=values, batch=17, singly=9)
        assert np.array_equal(cut, got)

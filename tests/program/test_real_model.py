"""A real model, against transformers and llama.cpp."""

import json
from pathlib import Path

import pytest

from harness import keel
from model_files import logits, perplexity_ratio, relative_error
from stand_ins import IS_FULL
from tiny_models import reference_logits

PROMPT = (
    "A keel is the long beam that runs along the bottom of a ship, from bow to stern. It is the "
    "first part to be laid, and the frames are fixed to it like ribs to a spine. On a sailing boat "
    "it has 2 more jobs: its weight keeps the hull upright, and its flat sides stop the wind from"
)
TEXT = Path("/usr/share/common-licenses/Apache-2.0")


def test_f32_logits_match_transformers(real_model, real_model_folder, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    path = real_model("F32")
    ids = json.loads(keel("tokenize", "-m", path, "-p", PROMPT, "--ids").stdout)
    assert ids == transformers.AutoTokenizer.from_pretrained(real_model_folder).encode(PROMPT)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        real_model_folder, dtype=torch.float32
    )
    wanted = reference_logits(model, ids)
    for cache, limit in [("f32", 2e-5), ("f16", 1e-3)]:
        got = logits(path, ids, tmp_path, keys=cache, values=cache, batch=40, singly=3)
        error = relative_error(got, wanted)
        print(f"{cache} KV cache: relative error {error:.1e}")
        assert error < limit


# The reference build of llama.cpp has no vector code, so it is slow on quantized types.
@pytest.mark.parametrize(
    ("kind", "limit"), [("F32", 0.0005), ("Q4_K_M", 0.01), *[("Q8_0", 0.01)] * IS_FULL]
)
def test_perplexity_matches_llama_cpp(real_model, kind, limit):
    if not TEXT.exists():
        pytest.skip(f"{TEXT} is absent")
    # The noise of rounding activations to 8 bits takes hundreds of tokens to average out.
    ratio = perplexity_ratio(real_model(kind), TEXT, 128, 1 if kind == "F32" else 12)
    print(f"{kind}: {ratio - 1:+.3%}")
    assert ratio == pytest.approx(1, abs=limit)

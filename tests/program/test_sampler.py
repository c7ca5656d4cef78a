"""The sampler against transformers' logits processors."""

from typing import NamedTuple

import numpy as np
import pytest

from harness import tool


class Options(NamedTuple):
    temperature: float = 0.8
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.05
    repeat_last_n: int = 64
    repeat_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0


def expected_probabilities(logits, options, accepted):
    torch = pytest.importorskip("torch")
    steps = pytest.importorskip("transformers.generation.logits_process")
    seen = torch.tensor(
        [accepted if options.repeat_last_n < 0 else accepted[-options.repeat_last_n :]]
    )
    scores = torch.tensor(logits, dtype=torch.float64)[None]
    scores = steps.RepetitionPenaltyLogitsProcessor(options.repeat_penalty)(seen, scores)
    # transformers lacks these two penalties; this is OpenAI's formula.
    counts = torch.bincount(seen[0], minlength=len(logits))
    scores = scores - counts * options.frequency_penalty - (counts > 0) * options.presence_penalty
    for step in (
        steps.TopKLogitsWarper(options.top_k or len(logits)),
        steps.TopPLogitsWarper(options.top_p),
        steps.MinPLogitsWarper(options.min_p),
        steps.TemperatureLogitsWarper(options.temperature),
    ):
        scores = step(seen, scores)
    return scores.softmax(-1)[0].numpy()


def draw(logits, draws, fields, more):
    """How often each token is drawn."""
    settings = (f"{name}={value}" for name, value in fields.items())
    drawn = tool("draw_tokens", draws, *settings, *more, stdin=logits.tobytes()).stdout
    return np.bincount(np.array(drawn.split(), dtype=int), minlength=len(logits))


def drawn_and_expected(options, size, draws):
    random = np.random.default_rng(size)
    logits = random.normal(0, 2, size).astype(np.float32)
    accepted = random.choice([*np.argsort(logits)[-12:], *range(12)], 100).tolist()
    counts = draw(logits, draws, options._asdict(), accepted)
    return counts, draws * expected_probabilities(logits, options, accepted)


CASES = [
    Options(),
    Options(top_k=7, top_p=1.0, min_p=0.0),
    Options(top_k=200, top_p=0.6, min_p=0.0, temperature=1.5),
    Options(top_k=0),
    Options(top_k=0, top_p=0.9, min_p=0.0),
    Options(top_k=0, top_p=1.0, min_p=0.01),
    Options(top_k=0, top_p=1.0, min_p=0.0, temperature=1.0),
    Options(repeat_penalty=1.3, repeat_last_n=10),
    Options(
        top_k=0,
        top_p=0.7,
        min_p=0.0,
        repeat_penalty=1.1,
        frequency_penalty=-0.2,
        presence_penalty=0.5,
        repeat_last_n=-1,
    ),
]


@pytest.mark.parametrize("options", CASES)
def test_the_same_tokens_are_kept(options):
    """At a huge temperature, every token that is kept is soon drawn."""
    counts, expected = drawn_and_expected(options._replace(temperature=1e6), 333, 6000)
    assert np.flatnonzero(counts).tolist() == np.flatnonzero(expected).tolist()


@pytest.mark.parametrize("options", CASES)
def test_frequencies_pass_a_chi_square_check(options):
    assert check_frequencies(*drawn_and_expected(options, 1001, 20000)) > 3


def check_frequencies(counts, expected):
    """Returns the degrees of freedom."""
    assert not counts[expected == 0].any()
    rare = expected < 10
    counts = np.append(counts[~rare], counts[rare].sum())
    expected = np.append(expected[~rare], expected[rare].sum())
    counts, expected = counts[expected > 0], expected[expected > 0]
    freedom = len(counts) - 1
    if not freedom:
        return 0
    # Wilson and Hilferty's cube root makes the statistic close to normal.
    root = np.cbrt(((counts - expected) ** 2 / expected).sum() / freedom)
    variance = 2 / (9 * freedom)
    assert abs(root - (1 - variance)) < 4 * np.sqrt(variance)
    return freedom

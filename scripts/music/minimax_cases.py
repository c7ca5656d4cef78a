"""The inputs on which keel's MiniMax Music 3 is compared with diffusers'."""

import random
from typing import Any

from music.minimax_fixture import TINY
from music.parameters import Array, random_array

WIDTH = TINY["language_model"]["hidden_size"]
BOOKS = TINY["rvq_depth_decoder"]["num_codebooks"]

# Three windows, the last of them short. The caption has an accent that NFC joins to its letter.
SONG: dict[str, Any] = {
    "caption": "# Mood\n- **slow** cello, the rain\n\n<|key D minor|> cafe\u0301's 120 bpm",
    "lyrics": "[Verse] not sung\nthe rain and the cello [Chorus] 雨\n",
    "duration": 12.53,
    "steps": 3,
    "seed": 7,
    "lm_seed": 3,
}
# In these first frames no draw is so close that rounding could change it.
CLEAR_FRAMES = 12
KEPT_SAMPLES = slice(None, None, 101)
KEPT_LOGITS = slice(None, None, 37)

LANGUAGE_STEPS, CONDITION_FRAMES, FLOW_LATENTS, FLOW_TIME = 3, 113, 75, 0.3


def language_inputs() -> Array:
    """The embeddings that follow SONG's prompt."""
    return random_array("language", LANGUAGE_STEPS, WIDTH)


def depth_inputs() -> Array:
    """The hidden states of two sequences, then the embeddings that both are given."""
    return random_array("depth", 2 + BOOKS - 1, WIDTH)


def condition_inputs() -> Array:
    return random_array("condition", CONDITION_FRAMES, BOOKS * WIDTH)


def flow_inputs() -> tuple[Array, Array]:
    """The latents and their condition."""
    config = TINY["transformer"]
    return (
        random_array("latents", FLOW_LATENTS, config["in_channels"]),
        random_array("flow condition", FLOW_LATENTS, config["condition_dim"]),
    )


def texts(count: int) -> list[str]:
    """Jumbles of all that the cleaning of a prompt looks for."""
    pieces = [
        *["<|", "|>", "<|key C minor|>", "<| a |>", "|", "#", "## ", "####### ", "*", "**", "* "],
        *[
            "**b**",
            "*i*",
            "- ",
            "+ ",
            "---",
            "___",
            "• ",
            " ",
            " ",
            "    ",
            "\t",
            "\n",
            "\n",
            "\n\n",
        ],
        *["[", "]", "[Verse]", "[É Ж]", "] ", " [", " ^ ", "A", "é", "雨", "$1", "\\"],
        *["\u00a0", "\u2028", "\x0c", "\x1f", "\x85"],
    ]
    chance = random.Random(1)
    return ["".join(chance.choices(pieces, k=chance.randrange(14))) for _ in range(count)]

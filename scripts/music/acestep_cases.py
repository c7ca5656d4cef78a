"""The inputs that ACE-Step's references and its tests share."""

from typing import Any

from music.acestep_fixture import CHANNELS, CODES, GUIDED_XL, TEXT, TURBO
from music.parameters import random_array

MODELS = {"turbo": TURBO, "xl": GUIDED_XL}

# Every length is odd, and longer than two windows. The codes take two runs of the detokenizer.
TOKENS = [(7919 * place * place + 13) % TEXT["vocab_size"] for place in range(71)]
LYRIC_ROWS = random_array("lyric rows", 37, TEXT["hidden_size"])
TEXT_ROWS = random_array("text rows", 21, TEXT["hidden_size"])
SOME_CODES = [0, CODES - 1, *(104729 * place % CODES for place in range(1, 102))]
CONDITION = random_array("condition", 41, TURBO["hidden_size"])
SKETCH, LATENTS = (random_array(name, 75, CHANNELS) for name in ["sketch", "latents"])
TIME = 0.625

# To keep the saved outputs small, only every so many are compared.
LOGIT_STRIDE, FRAME_STRIDE, SAMPLE_STRIDE = 61, 7, 211

SONG: dict[str, Any] = {
    "caption": "slow cello, rain",
    "lyrics": "[verse]\nthe rain and the café\n\n[chorus]\n海 and more rain",
    "audio_codes": ",".join(map(str, SOME_CODES[:61])),
    "seed": 2**32 - 5,
}
# name: (model, request)
SONGS: dict[str, tuple[str, dict[str, Any]]] = {
    "turbo": (
        "turbo",
        SONG
        | {
            "bpm": 72,
            "duration": 12.2,
            "keyscale": "F♯ minor",
            "timesignature": "3",
            "vocal_language": "fr",
        },
    ),
    "uncoded": (
        "turbo",
        SONG
        | {"audio_codes": "", "lyrics": "", "duration": 12.2, "bpm": 90, "vocal_language": "en"},
    ),
    "guided": ("xl", SONG | {"inference_steps": 5, "guidance_scale": 7, "shift": 2}),
    "custom": (
        "xl",
        SONG
        | {
            "caption": "a long caption " * 20,
            "custom_timesteps": "0.97, 0.5,0.125,0",
            "latent_rescale": 0.75,
            "latent_shift": 0.25,
        },
    ),
}

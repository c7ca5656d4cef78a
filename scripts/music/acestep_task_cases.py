"""The inputs that the references of ACE-Step's tasks on recordings and their tests share."""

from typing import Any, NamedTuple

from music import acestep_cases as cases
from music import acestep_fixture as fixture
from music.parameters import Array, random_array

VAES = {"vae": fixture.VAE, "coarse vae": fixture.COARSE_VAE}

# More than a tile of one frame, with all that affects it; and two runs of the audio tokenizer.
SAMPLES = random_array("samples", 19 * 1920, 2, spread=0.3)
FRAMES = random_array("frames", 103 * 5, fixture.CHANNELS)
KEPT_SAMPLES = 700


class Task(NamedTuple):
    """The lengths are in seconds, and zero for a recording that is not given."""

    request: dict[str, Any]
    model: str = "turbo"
    vae: str = "coarse vae"
    source: float = 11.315
    reference: float = 0

    def recording(self, role: str) -> Array:
        count = round(getattr(self, role) * VAES[self.vae]["sampling_rate"])
        return random_array(role, count, 2, spread=0.3)

    def whole_request(self) -> dict[str, Any]:
        return cases.SONG | {"audio_codes": "", "inference_steps": 4, "shift": 3} | self.request


def span(task: str, start: float, end: float) -> dict[str, Any]:
    return {"task_type": task, "repainting_start": start, "repainting_end": end}


# The source is longer than a tile of the encoder, and ends within a frame and within a code.
TASKS = {
    "cover": Task({"task_type": "cover", "bpm": 90}),
    "cover-nofsq": Task({"task_type": "cover-nofsq"}, reference=41.005),
    "weak cover": Task({"task_type": "cover", "audio_cover_strength": 0.6}),
    "close cover": Task(
        {"task_type": "cover", "cover_noise_strength": 0.12, "audio_cover_strength": 0.7}
    ),
    "weak codes": Task(
        {"audio_codes": cases.SONG["audio_codes"], "audio_cover_strength": 0.5}, source=0
    ),
    "timbre": Task({"duration": 10}, "xl", source=0, reference=7.015),
    "repaint": Task(span("repaint", 0.3, 11.1), vae="vae", source=11.31),
    "intro": Task(span("repaint", -2, -1)),
    "ending": Task(span("repaint", 9.5, 14.01)),
    "both ends": Task(span("repaint", -1, 12) | {"guidance_scale": 4}, "xl"),
    "lego": Task({"task_type": "lego", "track": "guitar"}, "xl"),
    "lego in a span": Task(span("lego", 2, 7.5) | {"caption": ""}, "xl"),
    "extract": Task({"task_type": "extract", "track": "backing_vocals"}, "xl"),
    "complete": Task({"task_type": "complete", "track": "drums | bass"}, "xl"),
    **{
        f"dcw {mode}": Task(
            {"duration": 10.2, "dcw_mode": mode, "dcw_scaler": 0.1, "dcw_high_scaler": 0.3},
            source=0,
        )
        for mode in ["low", "high", "double", "pix"]
    },
}


def kept(samples: Any) -> Any:
    """Only so many are saved."""
    return samples[:: len(samples) // KEPT_SAMPLES | 1]

"""Times ACE-Step's diffusion transformer at its published size, with random Q8_0 weights.

    PYTHONPATH=scripts scripts/python.sh bench/acestep.py FOLDER [--peer PATH/ace-synth]

It writes 3 GB of model files to FOLDER unless they are there. With a peer, the runs alternate.
"""

import argparse
import json
import re
import statistics
import subprocess
from functools import cache
from pathlib import Path

from music import acestep_fixture as fixture
from music.parameters import Array, Parameters, random_array

KEEL = Path(__file__).resolve().parents[1] / "build" / "keel"
HEADS = {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128}
TEXT = (
    fixture.TEXT | HEADS | {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28}
)
TURBO = (fixture.TURBO | HEADS) | {
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_hidden_layers": 24,
    "layer_types": ["sliding_attention", "full_attention"] * 12,
    "sliding_window": 128,
    "text_hidden_dim": 1024,
    "fsq_dim": 2048,
    "num_lyric_encoder_hidden_layers": 8,
    "num_timbre_encoder_hidden_layers": 4,
}
KEEL_TIME = r"diffusion: \d+ steps? in (?:(\d+) min )?([\d.]+) s"
PEER_TIME = r"\[DiT-Generate\] Total: ([\d.]+) ms"


@cache
def shared_array(shape: tuple[int, ...], mean: float, spread: float) -> Array:
    return random_array(str(shape), *shape, mean=mean, spread=spread)


class RepeatedParameters(Parameters):
    """Tensors of one shape get the same values, which are quick to write and as slow to run."""

    def add(self, name: str, *shape: int, mean: float = 0, spread: float = 1) -> None:
        self[name] = shared_array(shape, mean, spread)


def write_models(folder: Path) -> None:
    """The VAE is tiny, since it is not timed, and the request's codes spare the language model."""
    text, dit = RepeatedParameters("text"), RepeatedParameters("dit")
    text.add("embed_tokens.weight", TEXT["vocab_size"], TEXT["hidden_size"])
    text.qwen3_layers("", TEXT["num_hidden_layers"], TEXT)
    fixture.add_encoders(dit, TURBO)
    fixture.add_decoder(dit, TURBO)
    fixture.write_part(folder / "text.gguf", "text-enc", TEXT, text, "Q8_0")
    fixture.write_part(folder / "dit.gguf", "dit", TURBO, dit, "Q8_0")
    fixture.write_vae(folder, fixture.COARSE_VAE)


def first_match(command: list[str | Path], pattern: str) -> re.Match[str]:
    """Stops the program as soon as it has printed the figure."""
    lines = []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as program:
        for line in program.stderr or []:
            if found := re.search(pattern, line):
                program.kill()
                return found
            lines.append(line)
    raise SystemExit(f"{command[0]} printed no time:\n{''.join(lines[-10:])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--duration", type=int, default=30)
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", help="keel's; match it to the peer's")
    parser.add_argument("--peer", type=Path, help="acestep.cpp's ace-synth")
    options = parser.parse_args()

    folder = options.folder
    if not (folder / "vae-BF16.gguf").exists():
        write_models(folder)
    request = {
        "caption": "slow cello, rain",
        "lyrics": "[Instrumental]",
        "duration": options.duration,
        "audio_codes": ",".join(str(code * 21) for code in range(options.duration * 5)),
        "inference_steps": options.steps,
        "seed": 1,
    }
    (folder / "request.json").write_text(json.dumps(request))
    files = ["--models", folder, "--request", folder / "request.json"]
    settings = ["--device", options.device, *(["-t", options.threads] if options.threads else [])]
    times: dict[str, list[float]] = {}
    for _ in range(options.runs):
        found = first_match(
            [KEEL, "music", *files, *settings, "-o", folder / "song.wav"], KEEL_TIME
        )
        times.setdefault("keel", []).append(60 * int(found[1] or 0) + float(found[2]))
        if options.peer:
            found = first_match([options.peer, *files], PEER_TIME)
            times.setdefault("peer", []).append(float(found[1]) / 1000)
    for name, seconds in times.items():
        each = [total / options.steps for total in seconds]
        print(
            f"{name}: {statistics.median(each):.2f} s a step ({min(each):.2f} to {max(each):.2f})"
        )


if __name__ == "__main__":
    main()

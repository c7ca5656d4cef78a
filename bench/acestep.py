"""Times ACE-Step's diffusion transformer at its published size, with random Q8_0 weights.

    PYTHONPATH=scripts scripts/python.sh bench/acestep.py FOLDER [--peer PATH/ace-synth]

It writes 3 GB of model files to FOLDER unless they are there. With a peer, the runs alternate.
"""

import argparse
import json
import os
import re
import select
import statistics
import subprocess
import time
from collections.abc import Iterable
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
STAGE_TIME = re.compile(
    r"diffusion: \d+ steps? in (?:(?P<minutes>\d+) min )?(?P<seconds>[\d.]+) s"
    r"|\[DiT-Generate\] Total: (?P<milliseconds>[\d.]+) ms"
)
UNITS = {"minutes": 60, "seconds": 1, "milliseconds": 0.001}


@cache
def shared_array(shape: tuple[int, ...], mean: float, spread: float) -> Array:
    return random_array(str(shape), *shape, mean=mean, spread=spread)


class RepeatedParameters(Parameters):
    """Tensors of one shape get the same values, which are quick to write and as slow to run."""

    def add(self, name: str, *shape: int, mean: float = 0, spread: float = 1) -> None:
        self[name] = shared_array(shape, mean, spread)


def write_models(folder: Path, vae: fixture.Config = fixture.COARSE_VAE) -> None:
    """The VAE is tiny unless it is timed, and no request here needs the language model."""
    text, dit = RepeatedParameters("text"), RepeatedParameters("dit")
    text.add("embed_tokens.weight", TEXT["vocab_size"], TEXT["hidden_size"])
    text.qwen3_layers("", TEXT["num_hidden_layers"], TEXT)
    fixture.add_encoders(dit, TURBO)
    fixture.add_decoder(dit, TURBO)
    fixture.write_part(folder / "text.gguf", "text-enc", TEXT, text, "Q8_0")
    fixture.write_part(folder / "dit.gguf", "dit", TURBO, dit, "Q8_0")
    fixture.write_vae(folder, vae)


def processor_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def time_stage(command: list[str | Path]) -> tuple[float, float]:
    """The seconds that the program reports, and the processor time that it used in them."""
    printed, readings = "", []
    with subprocess.Popen(command, stderr=subprocess.PIPE) as program:
        assert program.stderr
        while not (found := STAGE_TIME.search(printed)):
            if select.select([program.stderr], [], [], 0.02)[0]:
                if not (more := os.read(program.stderr.fileno(), 65536)):
                    raise SystemExit(f"{command[0]} printed no time:\n{printed[-1000:]}")
                printed += more.decode(errors="replace")
            readings.append((time.monotonic(), processor_seconds(program.pid)))
        program.kill()
    seconds = sum(float(found[name] or 0) * unit for name, unit in UNITS.items())
    end, used = readings[-1]
    return seconds, used - next(before for when, before in readings if when >= end - seconds)


def spread(totals: Iterable[float], steps: int) -> str:
    each = sorted(total / steps for total in totals)
    return f"{statistics.median(each):.2f} s ({each[0]:.2f} to {each[-1]:.2f})"


def options_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--duration", type=int, default=30)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", help="keel's; match it to the peer's")
    parser.add_argument("--peer", type=Path, help="acestep.cpp's ace-synth")
    return parser


def commands_for(
    options: argparse.Namespace, folder: Path, *flags: str | Path
) -> dict[str, list[str | Path]]:
    """keel's and any peer's, for the folder's models and request.json."""
    shared = ["--models", folder, "--request", folder / "request.json", *flags]
    settings = ["--device", options.device, *(["-t", options.threads] if options.threads else [])]
    commands = {"keel": [KEEL, "music", *shared, *settings, "--force", "-o", folder / "song.wav"]}
    return commands | ({"peer": [options.peer, *shared]} if options.peer else {})


def main() -> None:
    parser = options_parser(__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=8)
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
    commands = commands_for(options, folder)
    runs = [{name: time_stage(commands[name]) for name in commands} for _ in range(options.runs)]
    for name in commands:
        wall, used = (spread((run[name][i] for run in runs), options.steps) for i in range(2))
        print(f"{name}: {wall} a step, with {used} of processor time")


if __name__ == "__main__":
    main()

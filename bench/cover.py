"""Times a whole cover by ACE-Step at its published size, with random weights: from the program's
start, through loading, to the written song.

    PYTHONPATH=scripts scripts/python.sh bench/cover.py FOLDER [--peer PATH/ace-synth]

It writes 3 GB of model files to FOLDER unless they are there. With a peer, the runs alternate.
"""

import json
import os
import statistics
import subprocess
import time
from pathlib import Path

from acestep import commands_for, options_parser, write_models
from vocoder import OOBLECK, write_noise


def seconds_of(command: list[str | Path]) -> tuple[float, float]:
    """By the clock, and of the processor."""
    start, before = time.monotonic(), os.times()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr[-1000:]}")
    return time.monotonic() - start, sum(os.times()[2:4]) - sum(before[2:4])


def main() -> None:
    options = options_parser(__doc__.split(":")[0]).parse_args()

    folder = options.folder / "cover"
    if not (folder / "vae-BF16.gguf").exists():
        write_models(folder, OOBLECK)
    request = {"caption": "slow cello, rain", "lyrics": "[Instrumental]", "task_type": "cover"}
    (folder / "request.json").write_text(json.dumps(request | {"output_format": "wav16"}))
    write_noise(folder / "source.wav", options.duration * 25)
    commands = commands_for(options, folder, "--src-audio", folder / "source.wav")
    runs = [{name: seconds_of(commands[name]) for name in commands} for _ in range(options.runs)]
    for name in commands:
        for place, clock in enumerate(["by the clock", "of processor time"]):
            times = sorted(run[name][place] for run in runs)
            middle = statistics.median(times)
            print(f"{name}: {middle:.1f} s {clock} ({times[0]:.1f} to {times[-1]:.1f})")


if __name__ == "__main__":
    main()

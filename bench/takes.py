"""Times the codes of one song and of four, at the published sizes with random weights.

    PYTHONPATH=scripts scripts/python.sh bench/takes.py FOLDER [--system minimax]

It writes 4.5 GB (ACE-Step) or 7 GB (MiniMax) of model files to FOLDER unless they are there.
"""

import argparse
import json
import re
import statistics
import subprocess
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from acestep import KEEL, RepeatedParameters, shared_array

from music import acestep_fixture, files, minimax_fixture

QWEN3 = {"num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8}
QWEN3 |= {"head_dim": 128}
ACESTEP_4B = acestep_fixture.LANGUAGE | QWEN3 | {"hidden_size": 2560, "intermediate_size": 9728}
MINIMAX = {
    "language_model": QWEN3 | {"hidden_size": 4096, "intermediate_size": 12288},
    "rvq_depth_decoder": {"hidden_size": 4096, "intermediate_size": 6144, "num_layers": 4}
    | {"num_attention_heads": 16, "audio_vocab_size": 1024},
    "condition_encoder": {"condition_hidden_dim": 4096},
}
REQUESTS: dict[str, dict[str, Any]] = {
    "acestep": {"duration": 10, "bpm": 80, "keyscale": "C minor", "timesignature": "4"},
    "minimax": {"duration": 1},
}
STAGE_TIME = re.compile(r"(?:audio codes|language model): \d+ steps in ([\d.]+) s")
TABLE_ROWS = 20000


class QuickParameters(RepeatedParameters):
    """A table of embeddings only has its shape, until `encode_tables` repeats some rows."""

    def add(self, name: str, *shape: int, mean: float = 0, spread: float = 1) -> None:
        if shape[0] > TABLE_ROWS:
            self[name] = np.broadcast_to(np.float32(0), shape)
        else:
            super().add(name, *shape, mean=mean, spread=spread)


def encode_tables(values: Any, kind: Any, encode: Any = files.encode) -> Any:
    if len(values) <= TABLE_ROWS:
        return encode(values, kind)
    some = encode(shared_array((4099, values.shape[1]), 0, 0.02), kind)
    return np.resize(some, (len(values), some.shape[1]))


def write_acestep(folder: Path) -> None:
    p, width = QuickParameters("language"), ACESTEP_4B["hidden_size"]
    p.add("model.embed_tokens.weight", ACESTEP_4B["vocab_size"], width)
    p.qwen3_layers("model.", ACESTEP_4B["num_hidden_layers"], ACESTEP_4B)
    acestep_fixture.write_part(folder / "language.gguf", "lm", ACESTEP_4B, p, "Q8_0")


def write_minimax(folder: Path) -> None:
    """Only the codes are timed, so the later parts stay tiny."""
    minimax_fixture.write(folder)
    for part, sizes in MINIMAX.items():
        p, config = QuickParameters(part), minimax_fixture.TINY[part] | sizes
        minimax_fixture.BUILDERS[part](p, config)
        kind = minimax_fixture.DEFAULT_TYPES.get(part, "F32")
        minimax_fixture.write_audio_cpp_part(folder, part, kind, p)
        minimax_fixture.write_json(folder / "config" / f"{part}.json", config)


def time_codes(command: list[Any], request: dict[str, Any]) -> float:
    done = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True)
    if not (found := STAGE_TIME.search(done.stderr)):
        raise SystemExit(f"keel printed no time:\n{done.stderr[-1000:]}")
    return float(found[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--system", choices=REQUESTS, default="acestep")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    if not list(options.folder.glob("*.gguf")):
        with mock.patch.object(files, "encode", encode_tables):
            (write_acestep if options.system == "acestep" else write_minimax)(options.folder)
    request: dict[str, Any] = {"caption": "slow cello, rain", "lyrics": "[Instrumental]", "seed": 1}
    request |= REQUESTS[options.system]
    command = [KEEL, "music", "-m", options.folder, "--request", "-", "--codes-only"]
    command += ["--device", options.device, "--lm-batch-size"]
    runs = [[time_codes([*command, songs], request) for songs in "14"] for _ in range(options.runs)]
    one, four = map(statistics.median, zip(*runs, strict=True))
    print(f"{one:.1f} s for one song, {four:.1f} s for four: {four / one:.2f} times")


if __name__ == "__main__":
    main()

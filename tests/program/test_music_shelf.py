"""The weights that stay loaded from one music job to the next."""

import contextlib
import json
import re
import subprocess

import pytest

import acestep_files
from harness import BUILD, keel
from music import minimax_fixture
from music.files import write_gguf

AMPLE = 2**34
MINIMAX = {"caption": "cello", "duration": 0.2, "steps": 2, "seed": 1, "output_format": "wav32"}


@contextlib.contextmanager
def jobs(models, output):
    command = ["timeout", "600", BUILD / "tests" / "music_jobs", models, output]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as tool:

        def run(request, free=AMPLE, cancel="none"):
            """The song, the networks that were still loaded, and the bytes that are kept."""
            print(free, cancel, json.dumps(request), file=tool.stdin, flush=True)
            said = ""
            for line in tool.stdout:
                said += line
                if line.startswith("ended"):
                    break
            *outcome, held = said.splitlines()[-1].split()[1:]
            assert outcome == ["well" if cancel == "none" else "interrupted"]
            return output.read_bytes(), re.findall("the (.*) is still loaded", said), int(held)

        yield run
    assert tool.returncode == 0


@pytest.fixture
def minimax(tmp_path):
    minimax_fixture.write(tmp_path / "models")
    return tmp_path / "models"


def test_weights_outlast_other_sizes_and_a_cancel_but_not_their_file(minimax, tmp_path):
    tensors = minimax_fixture.parameters("transformer")
    write_gguf(minimax / "transformer_q4_0.gguf", "audiocpp", {}, tensors, "F32")
    with jobs(minimax, tmp_path / "a.wav") as run:
        song, kept, held = run(MINIMAX)
        assert kept == [] and held > 0
        other = MINIMAX | {"duration": 0.4, "lm_batch_size": 2, "lm_cfg": 1}
        assert len(run(other, cancel="flow")[1]) == 5
        again, kept, still_held = run(MINIMAX)
        assert again == song and len(kept) == 6 and still_held == held

        tensors["proj_in.weight"] *= -1
        write_gguf(tmp_path / "new.gguf", "audiocpp", {}, tensors, "F32")
        (tmp_path / "new.gguf").replace(minimax / "transformer_q4_0.gguf")
        changed, kept, still_held = run(MINIMAX)
        assert changed != song and len(kept) == 5 and "flow transformer" not in kept
        assert still_held == held


def test_only_what_fits_beside_each_stage_is_kept(tmp_path):
    models = acestep_files.models(tmp_path, *acestep_files.QUICK_SET, kind="BF16")
    request = {"caption": "x", "lyrics": "la", "duration": 10, "seed": 1, "inference_steps": 1}
    request |= {"use_cot_caption": False}
    said = keel(*acestep_files.arguments(models, request), "-t", 1, "-o", tmp_path / "b.wav").stderr
    largest = max(map(float, re.findall(r"memory for .*: ([\d.]+) MiB", said)))
    tight = int((largest + 0.2) * 2**20 * 16 / 15)  # a sixteenth is keel's margin
    with jobs(models, tmp_path / "a.wav") as run:
        runs = [run(request, free) for free in [AMPLE, AMPLE, tight, tight]]
    assert {song for song, _, _ in runs} == {(tmp_path / "b.wav").read_bytes()}
    counts = [len(kept) for _, kept, _ in runs]
    assert counts[:2] == [0, 8] and all(0 < count < 8 for count in counts[2:])
    assert all(held <= tight for _, _, held in runs[2:])

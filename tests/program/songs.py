"""Runs `keel music`, and reads its files with decoders that are not keel's."""

import json
import shutil
import subprocess

import numpy as np
import pytest

from harness import keel, run


def make_song(models, output, request, *flags, device="cpu", **options):
    """Returns what keel said."""
    arguments = "--models", models, "--request", "-", "-o", output, "--device", device, *flags
    return keel("music", *arguments, "--force", stdin=json.dumps(request), **options).stderr


def installed(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def samples_of(path):
    """A row for each frame."""
    command = (
        [installed("mpg123"), "-q", "-e", "f32", "-s", path]
        if path.suffix == ".mp3"
        else [installed("sox"), path, "-t", "f32", "-"]
    )
    done = subprocess.run(command, capture_output=True, check=True)
    assert done.stderr == b""
    return np.frombuffer(done.stdout, np.float32).reshape(-1, 2)


def wav_format(path):
    """The rate, the channels and the bits."""
    return [int(run(installed("sox"), "--info", f"-{fact}", path).stdout) for fact in "rcb"]

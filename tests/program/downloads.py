"""What the tests of downloads share."""

import os
import random
import sys
from pathlib import Path

import pytest

from fake_hub import REPO
from harness import run, tool

NAME = "model-Q4_K_M.gguf"
DATA = random.Random(1).randbytes(300_001)
FIRST_RANGE = f"bytes=0-{2**19 - 1}"
TOKEN = "hf_secretsecret"
WEB_PAGE = b"\n<!DOCTYPE html><title>Sign in</title>"
NO_ACCESS = ("cannot reach", "sent nothing", "keel is offline", "HTTP 403", "HTTP 429", "HTTP 5")


def attempt(model, status, env, options):
    arguments = [f"{name}={value}" for name, value in options.items()]
    done = tool("hub_get", model, *arguments, status=status, env=env, timeout=120)
    assert TOKEN not in done.stderr
    return done


def get(model=REPO, env=None, **options):
    return Path(attempt(model, 0, env, options).stdout.removesuffix("\n"))


def refusal(model=REPO, env=None, **options):
    return attempt(model, 1, env, options).stderr


def ranges(hub):
    return [request.headers.get("Range") for request in hub.asked("/resolve/")]


def leave_partial(hub, data):
    hub.partial.parent.mkdir(parents=True)
    hub.partial.write_bytes(data)


def python_hub(code):
    """huggingface_hub reads its variables on import, so it runs in a process of its own."""
    pytest.importorskip("huggingface_hub")
    quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1"}
    return run(sys.executable, "-c", f"import huggingface_hub as hf\n{code}", env=quiet).stdout


def flip_a_bit(path):
    """In place, near the end, and leaving the time of writing as it was."""
    data, before = bytearray(path.read_bytes()), path.stat()
    data[-100] ^= 1
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # the file system's clock is coarse
        path.write_bytes(data)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

"""Finds and runs keel, its test tools and the outside references."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("KEEL_BUILD", ROOT / "build"))
KEEL = BUILD / "keel"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# Every program that a test starts keeps out of the user's own caches.
os.environ["KEEL_CACHE"] = str(BUILD / "tests" / "cache" / "keel")
os.environ["MESA_SHADER_CACHE_DIR"] = str(BUILD / "tests" / "cache")
for name in [name for name in os.environ if name.startswith("LLAMA_ARG_")]:
    del os.environ[name]
# A busy machine must not pass for a driver that hangs.
os.environ["KEEL_PROBE_TIMEOUT"] = "300"


def run(program, *arguments, status=0, stdin=b"", env=None, timeout=600):
    """Run a program and check its exit status. Outputs come back as text, newlines unchanged."""
    done = subprocess.run(
        [program, *map(str, arguments)],
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        capture_output=True,
        env={**os.environ, **(env or {})},
        timeout=timeout,
    )
    done.stdout = done.stdout.decode(errors="surrogateescape")
    done.stderr = done.stderr.decode(errors="replace")
    assert done.returncode == status, done.stderr[-3000:]
    return done


def keel(*arguments, **options):
    return run(KEEL, *arguments, **options)


def refusal(*arguments, status=1, **options):
    """Run keel, which must print no result and end in one error. Returns its cause and remedy."""
    done = keel(*arguments, status=status, **options)
    assert done.stdout == ""
    _, message = done.stderr.split("keel: error: ")
    cause, remedy = message.splitlines()
    assert remedy.strip()
    return cause, remedy.strip()


def tool(name, *arguments, **options):
    """Run one of tests/tools."""
    return run(BUILD / "tests" / name, *arguments, **options)


def llama_cpp(name, *arguments, **options):
    """Run a llama.cpp program from $LLAMA_CPP_BIN or the PATH, or skip."""
    program = shutil.which(name, path=os.environ.get("LLAMA_CPP_BIN"))
    if not program:
        pytest.skip(f"{name} is not installed")
    return run(program, *arguments, **options)


def llama_perplexity(*arguments, until="Final estimate"):
    """All that it prints. Under load it may exit before its log is written, so this repeats."""
    for _ in range(30):
        done = llama_cpp("llama-perplexity", *arguments)
        if until in (printed := done.stdout + done.stderr):
            return printed
    raise AssertionError(done.stderr[-3000:])


def shared(name):
    """A path in the shared folder beside the project, or skip."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"../shared/{name} is absent")
    return path

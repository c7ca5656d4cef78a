"""Runs programs under the faults of tests/drivers/faulty_system.c."""

import os
import random
import re
import signal
import subprocess

import pytest

from harness import BUILD
from stand_ins import IS_FULL

LIBRARY = BUILD / "tests" / "libfaulty_system.so"
MET = "fault met\n"
DISK_FAULTS = {"full": "No space left on device", "read_only": "Read-only file system", "kill": ""}


def fault_variables(kind, nth):
    if not LIBRARY.exists():
        pytest.skip("this build has no faulty system")
    return {"LD_PRELOAD": str(LIBRARY), "KEEL_TEST_FAULT": f"{kind} {nth}"}


def run_faulty(command, kind, nth, env=None):
    env = os.environ | fault_variables(kind, nth) | (env or {})
    options = {"capture_output": True, "text": True, "errors": "replace", "timeout": 600}
    return subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, env=env, **options)


def places(command, kind, most, env=None):
    """Run it with no fault. Returns that run, and where one could strike: the first and the last
    few places, and others at random up to `most`; or all of them in a full run."""
    done = run_faulty(command, kind, 10**9, env)
    assert done.returncode == 0, done.stderr
    every = range(1, 1 + 10**9 - int(re.search(r"fault is (\d+) calls away", done.stderr)[1]))
    assert len(every) > 3
    if IS_FULL or len(every) <= most:
        return done, every
    return done, sorted([*every[:2], *random.Random(1).sample(every[2:-3], most - 5), *every[-3:]])


def check_ending(done, kind, nth):
    """A run that met a fault on the disk was killed, named the fault, or did without."""
    said = f"{kind} {nth}: status {done.returncode}: {done.stderr}"
    assert MET in done.stderr, said
    if kind == "kill":
        assert done.returncode == -signal.SIGKILL, said
    elif done.returncode:
        assert done.returncode == 1 and DISK_FAULTS[kind] in done.stderr, said


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}

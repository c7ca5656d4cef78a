#!/usr/bin/env python3
"""Compares `keel doctor` with the vendors' tools on real libraries: lists, speed and memory.

A library with CUDA code needs cuobjdump on the PATH. One with HIP code needs llvm-objdump-22, which
unpacks it into a temporary folder, and roc-obj-ls for the timing.
"""

import argparse
import json
import re
import resource
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

Targets = Counter[tuple[str, str]]


def printed(*command: str | Path) -> str:
    if not shutil.which(command[0]):
        raise SystemExit(f"{command[0]} is needed, and was not found")
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def by_keel(keel: Path, library: Path) -> Targets:
    listed = json.loads(printed(keel, "doctor", "--json", library))["files"][0]["targets"]
    targets: Targets = Counter()
    for target in listed:
        targets[target["kind"], target["name"]] += target["count"]
    return targets


def by_cuobjdump(library: Path) -> Targets:
    lines = re.findall(
        r"\.(sm_\w+)\.(cubin|ptx)\n", printed("cuobjdump", "-lelf", "-lptx", library)
    )
    return Counter((kind, name) for name, kind in lines)


def by_llvm_objdump(library: Path) -> Targets:
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder) / "library"
        link.symlink_to(library.resolve())
        names = re.findall(r"-amdhsa--(\S+)", printed("llvm-objdump-22", "--offloading", link))
    return Counter(("hip", name) for name in names)


def median_times(commands: list[list[str | Path]], runs: int) -> list[float]:
    """Runs them in turn, after one round that warms the page cache."""
    times: list[list[float]] = [[] for _ in commands]
    for _ in range(runs + 1):
        for command, taken in zip(commands, times, strict=True):
            start = time.perf_counter()
            output = printed(*command)
            taken.append(time.perf_counter() - start)
            if not output:
                raise SystemExit(f"{command[0]} printed nothing")
    return [statistics.median(taken[1:]) for taken in times]


def least_memory(command: list[str | Path]) -> int:
    """The lowest limit on allocated memory, in MiB up to 128, that leaves the output whole."""

    def within(mebibytes: int) -> str:
        def limit() -> None:
            resource.setrlimit(resource.RLIMIT_DATA, (mebibytes << 20, mebibytes << 20))

        done = subprocess.run(
            command, capture_output=True, text=True, check=False, preexec_fn=limit
        )
        return done.stdout

    whole = printed(*command)
    return next(size for size in range(1, 129) if within(size) == whole)


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="+", type=Path)
    parser.add_argument("--keel", type=Path, default=Path("build/keel"))
    parser.add_argument(
        "--runs", type=int, default=11, help="timed runs; 0 compares only the lists"
    )
    options = parser.parse_args()
    for library in options.libraries:
        ours = by_keel(options.keel, library)
        is_hip = any(kind == "hip" for kind, _ in ours)
        theirs = by_llvm_objdump(library) if is_hip else by_cuobjdump(library)
        if not ours or ours != theirs:
            return f"{library}: keel lists {dict(ours)}, but the vendor's tool {dict(theirs)}"
        print(f"{library.name}: both list {ours.total()} pieces of code for {len(ours)} targets")
        if not options.runs:
            continue
        doctor = [options.keel, "doctor", library]
        peer = ["roc-obj-ls", library] if is_hip else ["cuobjdump", "-lelf", library]
        own, other = median_times([doctor, peer], options.runs)
        print(f"  keel {own * 1e3:.1f} ms, {peer[0]} {other * 1e3:.1f} ms: {other / own:.1f} times")
        print(f"  keel runs within {least_memory(doctor)} MiB of allocated memory")
    return None


if __name__ == "__main__":
    raise SystemExit(main())

#!/usr/bin/env python3
"""Counts what a model asks of a GPU for each token, on the test stand-ins, so with no card.

    bench/gpu_counts.py MODEL.gguf --chip sm_90 --chip gfx1032

Each figure is the difference between one and two repetitions of `keel bench`, so loading does not
count.
docs/internals/gpus.md describes the figures.
"""

import argparse
import functools
import os
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

Counts = Counter[str]

CALLS = ("submit", "wait", "copy")


def count(build: Path, model: Path, machine: str, folder: Path, *flags: str) -> Counts:
    """One run's calls and launches, and the bytes of each, under "NAME" and "NAME bytes"."""
    log, drivers = folder / "counts", build / "tests" / "drivers"
    env = os.environ | {
        "KEEL_TEST_GPUS": f"count={log} {machine}",
        "KEEL_TEST_ROOT": str(folder),
        "KEEL_CACHE": str(folder / "cache"),
        "LD_LIBRARY_PATH": f"{drivers}/rocm7:{drivers}/cuda",
        "VK_LOADER_DRIVERS_DISABLE": "*",
        "ROCM_PATH": "",
    }
    device = "cuda0" if machine.startswith("sm_") else "hip0"
    command = [str(build / "keel"), "bench", "-m", str(model), "--device", device, "--no-warmup"]
    done = subprocess.run([*command, *flags], env=env, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    counts: Counts = Counter()
    for line in log.read_text().splitlines():
        name, size = line.split()
        counts.update({name: 1, f"{name} bytes": int(size)})
    log.unlink()
    return counts


def report(title: str, counts: Counts, tokens: int, by_kernel: bool) -> None:
    kernels = [name for name in counts if name.startswith("keel_") and " " not in name]
    launches = sum(counts[name] for name in kernels)
    read = sum(counts[f"{name} bytes"] for name in kernels)
    calls = ", ".join(f"{name} {counts[name]}" for name in CALLS)
    print(f"{title}: launches {launches}, {calls}; read {read / tokens / 1e6:.3f} MB a token")
    for name in sorted(kernels, key=lambda name: -counts[f"{name} bytes"]) if by_kernel else []:
        size = counts[f"{name} bytes"] / tokens / 1e6
        print(f"    {name.removeprefix('keel_'):16}{counts[name]:6}{size:12.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[1] / "build")
    parser.add_argument("--chip", action="append", help="such as sm_86 or gfx1100")
    parser.add_argument("--prompt", type=int, default=128, help="the tokens of the prompt")
    parser.add_argument("--processors", type=int, default=32)
    parser.add_argument("--idle", action="store_true", help="skip the kernels' work, and its bytes")
    parser.add_argument("--by-kernel", action="store_true")
    args = parser.parse_args()
    for chip in args.chip or ["sm_90"]:
        machine = f"{chip} memory=64G processors={args.processors}" + " idle_above=96M" * args.idle
        with tempfile.TemporaryDirectory() as folder:
            run = functools.partial(count, args.build, args.model, machine, Path(folder))
            token = ["-p", "0", "-n", "1", "-r"]
            prompt = ["-p", str(args.prompt), "-n", "0", "-r"]
            run(*token, "1")  # This also probes the device.
            counts = run(*token, "2") - run(*token, "1")
            report(f"{chip}, a generated token", counts, 1, args.by_kernel)
            counts = run(*prompt, "2") - run(*prompt, "1")
            report(f"{chip}, a prompt of {args.prompt}", counts, args.prompt, args.by_kernel)


if __name__ == "__main__":
    main()

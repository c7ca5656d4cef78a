#!/usr/bin/env python3
"""Counts what a model asks of a GPU for each token, on the test stand-ins, so with no card.

    bench/gpu_counts.py MODEL.gguf --chip sm_90 --chip gfx1032 --chip vulkan

Each figure is the difference between one and two repetitions of `keel bench`, so loading does not
count. docs/reference/performance.md describes the figures.
"""

import argparse
import functools
import json
import os
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

Counts = Counter[str]

CALLS = ("submit", "wait", "copy")

# With more memory in use than this, kernels do no work. The probe's proof takes less.
IDLE_BYTES = 64 * 2**20


def install_vulkan(build: Path, folder: Path) -> None:
    """lavapipe, posing as a card. Its shaders' loads cannot be counted, so it is always idle."""
    library = shutil.copy(build / "tests" / "libvulkan_gpu.so", folder)
    Path(f"{library}.settings").write_text(f"memory {2**36} usable {2**36} idle_above {IDLE_BYTES}")
    driver = {"library_path": str(library), "api_version": "1.3.230"}
    (folder / "vulkan.json").write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))


def count(build: Path, model: Path, machine: str, *flags: str, folder: Path) -> Counts:
    """One run's calls and launches, and the bytes of each, under "NAME" and "NAME bytes"."""
    log, drivers = folder / "counts", build / "tests" / "drivers"
    env = os.environ | {
        "KEEL_TEST_GPUS": f"count={log} {machine}",
        "KEEL_TEST_ROOT": str(folder),
        "KEEL_CACHE": str(folder / "cache"),
        "LD_LIBRARY_PATH": f"{drivers}/rocm7:{drivers}/cuda",
        "KEEL_TEST_COUNTS": str(log),
        "VK_DRIVER_FILES": str(folder / "vulkan.json"),
        "VK_ICD_FILENAMES": str(folder / "vulkan.json"),
        "ROCM_PATH": "",
    }
    device = {"sm_": "cuda0", "gfx": "hip0"}.get(machine[:3], "vulkan0")
    if device == "vulkan0":
        env["LD_LIBRARY_PATH"] = ""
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
    loads = f"; read {read / tokens / 1e6:.3f} MB a token" if read else ""
    print(f"{title}: launches {launches}, {calls}{loads}")
    for name in sorted(kernels, key=lambda name: -counts[f"{name} bytes"]) if by_kernel else []:
        size = counts[f"{name} bytes"] / tokens / 1e6
        print(f"    {name.removeprefix('keel_'):16}{counts[name]:6}{size:12.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[1] / "build")
    parser.add_argument("--chip", action="append", help="such as sm_86, gfx1100 or vulkan")
    parser.add_argument("--prompt", type=int, default=128, help="its tokens; 0 skips it")
    parser.add_argument("--persistent", action="store_true", help="on sm_90 and later")
    parser.add_argument("--processors", type=int, default=32)
    parser.add_argument("--idle", action="store_true", help="skip the kernels' work, and its bytes")
    parser.add_argument("--by-kernel", action="store_true")
    args = parser.parse_args()
    for chip in args.chip or ["sm_90"]:
        busy = f"{chip} memory=64G processors={args.processors}" + " cooperative" * args.persistent
        idle = f"{busy} idle_above={IDLE_BYTES}"
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            if chip == "vulkan":
                install_vulkan(args.build, folder)
            run = functools.partial(count, args.build, args.model, folder=folder)
            token = ["-p", "0", "-n", "1", "-r"]
            prompt = ["-p", str(args.prompt), "-n", "0", "-r"]
            # This probes the device. Slow launches let a persistent kernel win its race.
            run(idle + " idle_for=300" * args.persistent, *token, "1")
            machine = idle if args.idle else busy
            counts = run(machine, *token, "2") - run(machine, *token, "1")
            report(f"{chip}, a generated token", counts, 1, args.by_kernel)
            if args.prompt:
                counts = run(machine, *prompt, "2") - run(machine, *prompt, "1")
                report(f"{chip}, a prompt of {args.prompt}", counts, args.prompt, args.by_kernel)


if __name__ == "__main__":
    main()

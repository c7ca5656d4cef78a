#!/usr/bin/env python3
"""Measures generation beside ik_llama.cpp when only a part of a model fits in memory.

    bench/short_of_memory.py MODEL.gguf --ik IK_LLAMA_CPP/build/bin

This script holds all the rest of the machine's memory, so it needs an idle machine with no swap.
"""

import argparse
import mmap
import os
import re
from pathlib import Path
from statistics import median

from engines import Keel, Peer, json_rows

STEP = 1 << 26


def meminfo(name: str) -> int:
    return int(re.findall(rf"^{name}: +(\d+)", Path("/proc/meminfo").read_text(), re.M)[0]) << 10


def hold_all_but(left: int) -> list[mmap.mmap]:
    # If memory runs out, the system should end this process and no other.
    Path("/proc/self/oom_score_adj").write_text("1000")
    held = []
    while meminfo("MemAvailable") > left:
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE
        held.append(mmap.mmap(-1, STEP, flags))
    return held


def generate(engine: Keel | Peer, model: Path, tokens: int) -> float:
    with model.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    (row,) = json_rows(engine.bench(model, "-p", 0, "-n", tokens))
    return float(row["avg_ts"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("--ik", type=Path, help="the folder of ik_llama.cpp's programs")
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[1] / "build")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--share", type=float, default=0.5, help="of the file that fits")
    parser.add_argument("--tokens", type=int, default=96)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if meminfo("SwapTotal"):
        parser.error("with swap, held memory would not stay held; run swapoff -a")
    engines: list[Keel | Peer] = [Keel("keel", options.build, options.threads)]
    # A peer that repacks, as llama-bench does and ik's -rtr, runs the machine out of memory.
    engines += [Peer("ik", options.ik, options.threads)] if options.ik else []
    held = hold_all_but(int(options.share * options.model.stat().st_size))
    print(f"holding {len(held) * STEP >> 20} MiB, which leaves {meminfo('MemAvailable') >> 20}")
    speeds: dict[str, list[float]] = {engine.name: [] for engine in engines}
    for _ in range(options.rounds):
        for engine in engines:
            speeds[engine.name].append(generate(engine, options.model, options.tokens))
        engines.reverse()
    for name, theirs in speeds.items():
        ratio = median(a / b for a, b in zip(speeds["keel"], theirs, strict=True))
        print(f"{name}: {median(theirs):.1f} tokens a second; keel has {ratio:.2f}x")


if __name__ == "__main__":
    main()

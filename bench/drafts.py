#!/usr/bin/env python3
"""Measures `keel serve` with and without drafts, and a peer's n-gram settings, on real text.

    bench/drafts.py SmolLM2-360M-Instruct-Q8_0.gguf --peer LLAMA_CPP/build/bin/llama-server

All the servers stay up and take each request in turn, so a ratio is of runs that are seconds apart.
"""

import argparse
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from server import post, serving

CODE = '''def merge_intervals(intervals):
    """Joins the intervals that overlap, and returns them in order."""
    ordered = sorted(intervals, key=lambda pair: pair[0])
    merged = []
    for start, end in ordered:
        if merged and start <= merged[-1][1]:
            last_start, last_end = merged.pop()
            merged.append((last_start, max(last_end, end)))
        else:
            merged.append((start, end))
    return merged
'''
SUBJECTS = ["a well", "a fox", "a baker", "a storm", "two sisters", "a robot", "a map", "a ship"]
PEER_SETTINGS = {
    "peer, as it comes": "--spec-type ngram-simple",
    "peer, 4 to draft 7": (
        "--spec-type ngram-simple --spec-ngram-simple-size-n 4 --spec-ngram-simple-size-m 7"
    ),
}


@dataclass(frozen=True)
class Task:
    questions: list[str]  # asked at once
    temperature: float = 0


TASKS = {
    "copying": Task([f"Repeat this function exactly.\n\n```python\n{CODE}```"]),
    "editing": Task([f"Rename `merged` to `result` in this function.\n\n```python\n{CODE}```"]),
    "a story": Task([f"Write a long story about {SUBJECTS[0]}."], 0.8),
    "8 stories": Task([f"Write a long story about {each}." for each in SUBJECTS], 0.8),
}


def speed(port: int, task: Task, seed: int) -> float:
    """Tokens a second over the whole request. Its prompt is cached after the first round."""

    def tokens(question: str) -> int:
        body = {"messages": [{"role": "user", "content": question}], "max_tokens": 96}
        sampling = {"temperature": task.temperature, "seed": seed}
        with post(port, "/v1/chat/completions", body | sampling) as response:
            count: int = json.load(response)["usage"]["completion_tokens"]
        return count

    start = time.monotonic()
    with ThreadPoolExecutor(len(task.questions)) as pool:
        return sum(pool.map(tokens, task.questions)) / (time.monotonic() - start)


def compare(ports: dict[str, int], task: Task, rounds: int) -> str:
    names = [name for name in ports if not (task.temperature and name in PEER_SETTINGS)]
    speeds: dict[str, list[float]] = {name: [] for name in names}
    for seed in range(rounds + 1):
        for name in names:
            speeds[name].append(speed(ports[name], task, seed))
        names.reverse()
    ours = speeds.pop("keel")[1:]
    ratios = (
        f"{median(a / b for a, b in zip(ours, theirs[1:], strict=True)):.2f}x {name}"
        for name, theirs in speeds.items()
    )
    return f"{median(ours):.0f} tokens a second, " + "; ".join(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("--peer", type=Path, help="its llama-server")
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[1] / "build")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    keel = [str(options.build / "keel"), "serve", "--device", "cpu"]
    programs = {"keel": keel, "without drafts": [*keel, "--spec-type", "none"]}
    if options.peer:
        for name, flags in PEER_SETTINGS.items():
            programs[name] = [str(options.peer), "-fa", "on", *flags.split()]
    shared = ["-m", str(options.model), "-t", str(options.threads), "-c", "4096", "-np", "8"]
    with ExitStack() as servers:
        ports = {
            name: servers.enter_context(serving([*program, *shared]))
            for name, program in programs.items()
        }
        for name, task in TASKS.items():
            print(f"{name}: {compare(ports, task, options.rounds)}", flush=True)


if __name__ == "__main__":
    main()

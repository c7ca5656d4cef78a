#!/usr/bin/env python3
"""Measures keel beside its peers on the CPU, in alternating runs, and prints the tables.

    make bench && bench/compare.py --ik IK_LLAMA_CPP/build/bin MODEL.gguf...

Every run is appended to --log, and the tables come from the whole log, so that a long comparison
can be taken in parts. docs/reference/performance.md gives the method.
"""

import argparse
import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import report
from engines import GENERATED, PROMPT, Figures, Keel, Peer

TESTS = ("short", "launch", "long", "together", "threads", "avx2")
Runs = dict[str, Callable[[], Figures]]


def sizes(keel: Keel, model: Path, depth: int, cache: str) -> Figures:
    """The bytes of the file and of the KV cache, and the bytes of weights that one token reads."""
    facts = keel.inspect(model, depth, cache)
    metadata, tensors = facts["metadata"], {t["name"]: t["bytes"] for t in facts["tensors"]}
    key = metadata["general.architecture"] + ".expert_"
    share = metadata.get(key + "used_count", 1) / metadata.get(key + "count", 1)
    if "output.weight" in tensors:
        del tensors["token_embd.weight"]
    read = sum(size * (share if "_exps" in name else 1) for name, size in tensors.items())
    return {"file": facts["bytes"], "cache": facts["memory"]["kv_cache"], "weights_read": read}


def ik_settings(folder: Path | None, threads: int) -> list[Peer]:
    return [Peer("ik", folder, threads), Peer("ik -rtr 1", folder, threads, True)] if folder else []


def second_launch(engine: Keel | Peer, model: Path) -> Figures:
    """A virtual machine's host takes idle memory back, and whoever runs first would pay for it."""
    engine.launch(model)
    return engine.launch(model)


def plan(options: argparse.Namespace) -> Iterator[tuple[str, Path, Runs]]:
    """Each test's name and model, and the runs that make one round of it."""
    threads, first = options.threads, options.models[0]
    keel = Keel("keel", options.build, threads)
    peers = ik_settings(options.ik, threads)
    peers += [Peer("llama.cpp", options.llama, threads)] if options.llama else []
    engines: list[Keel | Peer] = [keel, *peers]

    def machine(model: Path, depth: int, cache: str = "f16") -> Runs:
        return {"machine": lambda: keel.bandwidth() | sizes(keel, model, depth, cache)}

    for model in options.models:
        runs: Runs = {e.name: partial(e.short, model) for e in engines}
        yield "short", model, machine(model, PROMPT + GENERATED) | runs
        launching = [e for e in engines if isinstance(e, Keel) or e.repack]
        yield "launch", model, {e.name: partial(second_launch, e, model) for e in launching}
    for cache in ("f16", "q8_0"):
        runs = {e.name: partial(e.long, first, options.depth, cache) for e in engines}
        yield f"long {options.depth} {cache}", first, machine(first, options.depth, cache) | runs
    yield "together", first, {f"x{n}": partial(keel.generate, first, n) for n in (1, 8)}
    crowded = Keel("twice the threads", options.build, 2 * threads)
    yield "threads", first, {e.name: partial(e.short, first) for e in (keel, crowded)}
    if options.ik_avx2:
        held: list[Keel | Peer] = [Keel("keel", options.build, threads, {"KEEL_CPU": "avx2"})]
        held += ik_settings(options.ik_avx2, threads)
        yield "avx2", first, {e.name: partial(e.short, first) for e in held}


def read_into_cache(model: Path) -> None:
    with model.open("rb") as file:
        while file.read(1 << 24):
            pass


def measure(options: argparse.Namespace) -> None:
    for test, model, runs in plan(options):
        if test.split()[0] not in options.tests:
            continue
        names = [name for name in runs if name not in options.skip]
        for _ in range(options.rounds):
            read_into_cache(model)
            row = {"test": test, "model": model.stem, "runs": {n: runs[n]() for n in names}}
            with options.log.open("a") as log:
                print(json.dumps(row), file=log)
            names.reverse()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    build = Path(__file__).resolve().parents[1] / "build"
    parser.add_argument("models", nargs="*", type=Path, help="the first serves the one-model tests")
    parser.add_argument("--ik", type=Path, help="the folder of ik_llama.cpp's programs")
    parser.add_argument("--ik-avx2", type=Path, help="the same, built for AVX2 only")
    parser.add_argument("--llama", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("--build", type=Path, default=build, help="keel's build folder")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--depth", type=int, default=8192, help="tokens in the long prompt")
    parser.add_argument("--tests", nargs="+", choices=TESTS, default=TESTS)
    parser.add_argument("--skip", nargs="+", default=[], metavar="SETTING", help="such as ik")
    parser.add_argument("--log", type=Path, default=build / "compare.jsonl")
    parser.add_argument("--chart", type=Path, help="write an SVG chart of the ratios here")
    options = parser.parse_args()
    for model in options.models:
        if not model.is_file():
            parser.error(f"{model} is not a file")
    if options.models:
        measure(options)
    if not options.log.exists():
        parser.error(f"there are no runs in {options.log}: name a model")
    rounds = report.group([json.loads(line) for line in options.log.read_text().splitlines()])
    print(report.tables(rounds))
    if options.chart:
        options.chart.write_text(report.chart(rounds))


if __name__ == "__main__":
    main()

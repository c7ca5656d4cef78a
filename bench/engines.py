"""Runs one measurement on keel or on a peer. Each gives the same figures, by name."""

import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Figures = dict[str, float]

PROMPT = 512
GENERATED = 32


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    peak_bytes: int


def execute(*command: object, env: dict[str, str] | None = None) -> Finished:
    """Unless JSON is asked for, the output includes standard error, where some peers print."""
    words = [str(word) for word in command]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as out,
        tempfile.TemporaryFile("w+", errors="replace") as log,
    ):
        start = time.monotonic()
        child = subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=out, stderr=log, env=os.environ | (env or {})
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.monotonic() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        log.seek(0)
        if child.returncode:
            raise SystemExit(f"{' '.join(words)} failed:\n{log.read()[-2000:]}")
        output = out.read()
        if not any("json" in word for word in words):
            output += log.read()
    return Finished(output, seconds, usage.ru_maxrss * 1024)


def json_rows(done: Finished) -> list[dict[str, Any]]:
    """Peers print notes before their JSON."""
    rows: list[dict[str, Any]] = json.loads(done.output[done.output.index("[\n") :])
    return rows


def short_figures(done: Finished) -> Figures:
    speeds = {
        "prompt" if row["n_prompt"] else "generation": row["avg_ts"] for row in json_rows(done)
    }
    return speeds | {"peak": done.peak_bytes}


@dataclass(frozen=True)
class Keel:
    name: str
    build: Path
    threads: int
    env: dict[str, str] = field(default_factory=dict)

    def run(self, command: str, model: Path, *flags: object) -> Finished:
        place = ("--device", "cpu", "-t", self.threads)
        return execute(self.build / "keel", command, "-m", model, *place, *flags, env=self.env)

    def bench(self, model: Path, *flags: object) -> Finished:
        return self.run("bench", model, "-r", 1, "-o", "json", "--no-warmup", *flags)

    def short(self, model: Path) -> Figures:
        return short_figures(self.bench(model, "-p", PROMPT, "-n", GENERATED))

    def long(self, model: Path, depth: int, cache: str) -> Figures:
        flags = ("-p", 0, "-n", GENERATED, "-d", depth, "-ctk", cache, "-ctv", cache)
        (row,) = json_rows(self.bench(model, *flags))
        return {"prompt": row["depth_ts"], "generation": row["avg_ts"]}

    def launch(self, model: Path) -> Figures:
        return {"seconds": self.run("run", model, "--raw", "-p", "a", "-n", 1).seconds}

    def generate(self, model: Path, sequences: int) -> Figures:
        (row,) = json_rows(self.bench(model, "-p", 0, "-n", GENERATED, "-npl", sequences))
        return {"generation": row["avg_ts"]}

    def bandwidth(self) -> Figures:
        return {"bandwidth": float(execute(self.build / "bandwidth", self.threads).output)}

    def inspect(self, model: Path, depth: int, cache: str) -> dict[str, Any]:
        flags = ("-m", model, "--json", "-c", depth, "-ctk", cache, "-ctv", cache)
        facts: dict[str, Any] = json.loads(execute(self.build / "keel", "inspect", *flags).output)
        return facts


@dataclass(frozen=True)
class Peer:
    """ik_llama.cpp or llama.cpp, by the folder that holds its programs."""

    name: str
    folder: Path
    threads: int
    repack: bool = False

    def bench(self, model: Path, *flags: object) -> Finished:
        common = ("-m", model, "-t", self.threads, "-ngl", 0, "-fa", 1, "-r", 1, "-o", "json")
        repack = ("-rtr", 1) if self.repack else ()
        return execute(self.folder / "llama-bench", *common, *repack, *flags)

    def short(self, model: Path) -> Figures:
        return short_figures(self.bench(model, "-p", PROMPT, "-n", GENERATED))

    def long(self, model: Path, depth: int, cache: str) -> Figures:
        """llama-batched-bench times the prompt and what follows it in one pass."""
        done = execute(
            *(self.folder / "llama-batched-bench", "-m", model, "-t", self.threads, "-ngl", 0),
            *("-fa", "on", "-c", depth + 256, "-ctk", cache, "-ctv", cache),
            *("-npp", depth, "-ntg", GENERATED, "-npl", 1),
            *(("-rtr",) if self.repack else ()),
        )
        for line in done.output.splitlines():
            cells = [cell.strip() for cell in line.split("|")]
            if cells[1:2] == [str(depth)]:
                return {"prompt": float(cells[6]), "generation": float(cells[8])}
        raise SystemExit(f"no result in:\n{done.output[-2000:]}")

    def launch(self, model: Path) -> Figures:
        return {"seconds": self.bench(model, "-p", 0, "-n", 1, "-w", 0).seconds}

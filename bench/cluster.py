#!/usr/bin/env python3
"""Measures `keel-mpi serve` on two machines against `keel serve` on one, and a peer's RPC likewise.

    sudo bench/cluster.py MODEL.gguf --peer PEER/build/bin

Each machine is a network namespace with one core. docs/guides/cluster.md gives the method.
"""

import argparse
import ctypes
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from namespaces import Machines
from server import PATIENCE, THROUGHPUT, Figures, crowd, generate, is_ready, prompt_of

PORT, RPC_PORT = 8080, 50052
SPEEDS = "long prompt, tokens a second", "one stream, tokens a second", "clients, tokens a second"
UNITS = {"B": 0, "KiB": 10, "MiB": 20, "GiB": 30}
SIZE = r"([\d.]+ \w+)"
SHARE = rf"rank (\d+) .*\(weights {SIZE}, KV cache {SIZE}, buffers {SIZE}\)"


@contextmanager
def as_client(machines: Machines) -> Iterator[None]:
    """Moves this thread, and those that it starts, into the first machine's network."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/self/ns/net") as own, open(f"/run/netns/{machines.prefix}-1") as first:
        if libc.setns(first.fileno(), 0):
            raise OSError(ctypes.get_errno(), "cannot enter a network namespace")
        try:
            yield
        finally:
            libc.setns(own.fileno(), 0)


def bytes_of(size: str) -> float:
    number, unit = size.split()
    return float(number) * float(2 ** UNITS[unit])


def memory_figures(machines: Machines, log: str) -> Figures:
    """A rank's peak, less its cache and buffers, over its share of the weights."""
    figures = {}
    for rank, *sizes in re.findall(SHARE, log):
        weights, cache, buffers = map(bytes_of, sizes)
        for process in machines.processes(int(rank) + 1):
            status = Path(f"/proc/{process}/status").read_text()
            if found := re.match(r"(?s)Name:\tkeel-mpi\n.*VmHWM:\s*(\d+)", status):
                peak = int(found[1]) << 10
                figures[f"rank {rank}, peak over share"] = (peak - cache - buffers) / weights
    return figures


def measure(machines: Machines, options: argparse.Namespace) -> Figures:
    generate(PORT, prompt_of(PORT, 8, 100), 2)
    long, short = prompt_of(PORT, options.long, 101), prompt_of(PORT, 2, 102)
    prompt = options.long / generate(PORT, long, 1)
    sent, start = sum(map(machines.bytes_sent, machines.numbers)), time.monotonic()
    wait = generate(PORT, short, options.generate)
    stream = (options.generate - 1) / (time.monotonic() - start - wait)
    sent = sum(map(machines.bytes_sent, machines.numbers)) - sent
    speeds = prompt, stream, crowd(PORT, options)[THROUGHPUT]
    return dict(zip(SPEEDS, speeds, strict=True)) | {"bytes a token": sent / (options.generate + 1)}


def serve(machines: Machines, commands: list[list[str]], options: argparse.Namespace) -> Figures:
    """The last command is the server's."""
    with tempfile.NamedTemporaryFile() as log, as_client(machines):
        processes = []
        try:
            for command in commands:
                time.sleep(0.5)  # for the process before to free its port, or to open it
                processes.append(
                    subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
                )
            deadline = time.monotonic() + PATIENCE
            while not is_ready(PORT):
                if processes[-1].poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"no server started:\n{Path(log.name).read_text()[-2000:]}")
                time.sleep(0.1)
            figures = measure(machines, options)
            printed = Path(log.name).read_text(errors="replace")
            print(*re.findall(r"keel: rank .*\n", printed), sep="", end="", flush=True)
            return figures | memory_figures(machines, printed)
        finally:
            for number in machines.numbers:
                machines.end_processes(number)
            for process in processes:
                process.wait()


def list_setups(machines: Machines, options: argparse.Namespace) -> dict[str, list[list[str]]]:
    words = f"-t 1 -fa on -kvu -ub {options.batch} -np {options.clients} --port {PORT}"
    context = options.long + options.clients * (options.prompt + options.generate + 32)
    flags = ["-m", str(options.model), "-c", str(context), *words.split()]
    own = ["serve", *flags, "--device", "cpu", "--spec-type", "none"]
    split = ["--rank-split", options.rank_split] if options.rank_split else []
    setups = {
        "keel, 1": [[*machines.inside(1), str(options.build / "keel"), *own]],
        "keel, 2": [[*machines.mpiexec(), str(options.build / "keel-mpi"), *own, *split]],
    }
    if options.peer:
        report = subprocess.check_output(
            [options.build / "keel", "inspect", options.model, "--json"]
        )
        keys = json.loads(report)["metadata"]
        half = keys[f"{keys['general.architecture']}.block_count"] // 2
        server = [*machines.inside(1), str(options.peer / "llama-server"), *flags]
        address = machines.address(2)
        remote = [str(options.peer / "ggml-rpc-server"), "-t", "1", "-H", address]
        setups["peer, 1"] = [[*server, "-ngl", "0"]]
        setups["peer, 2"] = [
            [*machines.inside(2), *remote, "-p", str(RPC_PORT)],
            [*server, "--rpc", f"{address}:{RPC_PORT}", "-ngl", str(half + 1)],
        ]
    return {name: each for name, each in setups.items() if name.split(",")[0] != options.skip}


def print_table(results: dict[str, list[Figures]]) -> None:
    """Medians. Beside a speed on two machines is the median of its ratios to that on one."""
    print("\n| |", " | ".join(results), "|\n|" + " --- |" * (len(results) + 1))
    for figure in dict.fromkeys(name for rounds in results.values() for name in rounds[0]):
        cells = []
        for name, rounds in results.items():
            values = [each[figure] for each in rounds if figure in each]
            cells.append(f"{statistics.median(values):.4g}" if values else "")
            if figure in SPEEDS and name.endswith("2"):
                alone = (each[figure] for each in results[name.replace("2", "1")])
                ratios = (two / one for two, one in zip(values, alone, strict=True))
                cells[-1] += f" ({statistics.median(ratios):.2f}x)"
        print(f"| {figure} |", " | ".join(cells), "|")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    build = Path(__file__).resolve().parents[1] / "build"
    parser.add_argument("model", type=Path)
    parser.add_argument("--peer", type=Path, help="the folder of llama-server and ggml-rpc-server")
    parser.add_argument("--build", type=Path, default=build, help="keel's build folder")
    parser.add_argument("--skip", choices=["keel"], help="measure only the peer")
    parser.add_argument("--rate", default="1gbit", help="of each link, as tc takes it (1gbit)")
    parser.add_argument("--rank-split", help="in place of keel's own plan")
    for name, default, meaning in [
        ("rounds", 3, "of each setup"),
        ("long", 2048, "tokens in the long prompt"),
        ("batch", 128, "tokens in a step"),
        ("clients", 8, "at once"),
        ("prompt", 4, "tokens from each of them"),
        ("generate", 48, "tokens for each stream"),
    ]:
        parser.add_argument(f"--{name}", type=int, default=default, help=f"{meaning} ({default})")
    options = parser.parse_args()
    if os.geteuid() or len(os.sched_getaffinity(0)) < 2:
        parser.error("it needs root, and two cores")
    with Machines(2, options.rate) as machines:
        setups = list_setups(machines, options)
        results: dict[str, list[Figures]] = {name: [] for name in setups}
        for _ in range(options.rounds):
            for name, commands in setups.items():
                results[name].append(serve(machines, commands, options))
    print_table(results)


if __name__ == "__main__":
    main()

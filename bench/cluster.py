#!/usr/bin/env python3
"""Measures `keel-mpi serve` on two machines against `keel serve` on one, and a peer's RPC likewise.

    sudo bench/cluster.py MODEL.gguf --peer PEER/build/bin

Each machine is a network namespace with one core. docs/reference/performance.md gives the method.
"""

import argparse
import ctypes
import itertools
import json
import os
import re
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from namespaces import Machines
from server import PATIENCE, THROUGHPUT, Figures, crowd, generate, is_ready, prompt_of

FIRST_PORT, RPC_PORT = 8080, 50052
SPEED = "tokens a second"
RANKS, COPIES = "keel, 2", "keel, 2 copies"
UNITS = {"B": 0, "KiB": 10, "MiB": 20, "GiB": 30}
SIZE = r"([\d.]+ \w+)"
SHARE = rf"rank (\d+) .*\(weights {SIZE}, KV cache {SIZE}, buffers {SIZE}\)"


@contextmanager
def as_client(machines: Machines) -> Iterator[None]:
    """Moves this thread, and those that it starts, into the first machine's network.

    They take the second core, which is free while one machine is timed.
    """
    os.sched_setaffinity(0, {machines.cores[1]})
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


def find_ranks(machines: Machines) -> list[Path]:
    """Their folders in /proc."""
    folders = (Path(f"/proc/{each}") for n in machines.numbers for each in machines.processes(n))
    return [folder for folder in folders if (folder / "comm").read_text() == "keel-mpi\n"]


def cpu_seconds(ranks: list[Path]) -> list[float]:
    fields = ((rank / "stat").read_text().split() for rank in ranks)
    return [(int(each[13]) + int(each[14])) / os.sysconf("SC_CLK_TCK") for each in fields]


def print_memory(ranks: list[Path], log: str) -> None:
    print("\nEach rank's peak memory, less its cache and buffers, over its share of the weights:")
    for rank, *sizes in sorted(re.findall(SHARE, log)):
        weights, cache, buffers = map(bytes_of, sizes)
        peak = int((ranks[int(rank)] / "status").read_text().split("VmHWM:")[1].split()[0]) << 10
        print(f"rank {rank}: {(peak - cache - buffers) / weights:.2f}")


@dataclass
class Setup:
    """A program on one machine or two; or two separate servers, which each take half the work."""

    machines: Machines
    ports: list[int]
    ranks: list[Path]
    options: argparse.Namespace

    def on_all(self, speed_of: Callable[[int], float]) -> float:
        with ThreadPoolExecutor(len(self.ports)) as pool:
            return sum(pool.map(speed_of, self.ports))

    def prompt(self, seed: int) -> Figures:
        tokens = prompt_of(self.ports[0], self.options.long, seed)
        before = cpu_seconds(self.ranks)
        speed = self.on_all(lambda port: len(tokens) / generate(port, tokens, 1))
        used = [now - then for now, then in zip(cpu_seconds(self.ranks), before, strict=True)]
        busy = (
            {"the busier rank's part of the time": max(used) * speed / len(tokens)} if used else {}
        )
        return {SPEED: speed} | busy

    def bytes_sent(self) -> int:
        return sum(map(self.machines.bytes_sent, self.machines.numbers))

    def stream(self, seed: int) -> Figures:
        if len(self.ports) > 1:
            return {}
        port, length = self.ports[0], self.options.generate
        tokens, sent, start = prompt_of(port, 2, seed), self.bytes_sent(), time.monotonic()
        wait = generate(port, tokens, length)
        speed = (length - 1) / (time.monotonic() - start - wait)
        return {SPEED: speed, "bytes a token": (self.bytes_sent() - sent) / (length + 1)}

    def clients(self, seed: int) -> Figures:
        count = self.options.clients // len(self.ports)
        each = argparse.Namespace(**vars(self.options) | {"clients": count})
        return {SPEED: self.on_all(lambda port: crowd(port, each, seed)[THROUGHPUT])}


TESTS = {"prompt": Setup.prompt, "stream": Setup.stream, "clients": Setup.clients}


def start_server(commands: list[list[str]], port: int, log: Path) -> None:
    """The last command is the server's. They all end with the machines."""
    with log.open("w") as file:
        for command in *commands[:-1], [*commands[-1], "--port", str(port)]:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
            time.sleep(0.5)  # for it to listen
    deadline = time.monotonic() + PATIENCE
    while not is_ready(port):
        if process.poll() is not None or time.monotonic() > deadline:
            raise SystemExit(f"no server started:\n{log.read_text(errors='replace')[-2000:]}")
        time.sleep(0.1)
    print(*re.findall(r"keel: rank .*\n", log.read_text(errors="replace")), sep="", end="")
    generate(port, prompt_of(port, 128, 99), 2)


def start_all(machines: Machines, folder: Path, options: argparse.Namespace) -> dict[str, Setup]:
    """All the servers stay up, so that a round is short, and its ratios see the same noise."""
    setups: dict[str, Setup] = {}
    for port, (name, commands) in enumerate(list_setups(machines, options).items(), FIRST_PORT):
        start_server(commands, port, folder / name)
        ports = [FIRST_PORT, port] if name == COPIES else [port]
        ranks = find_ranks(machines) if name == RANKS else []
        setups[name] = Setup(machines, ports, ranks, options)
    return setups


def measure(setups: dict[str, Setup], test: str, rounds: int) -> dict[str, list[Figures]]:
    results: dict[str, list[Figures]] = {name: [] for name in setups}
    seeds = itertools.count()  # a server's cache must have none of a prompt
    for number in range(rounds):
        for name in sorted(setups, reverse=number % 2 == 1):
            results[name].append(TESTS[test](setups[name], next(seeds)))
    return results


def list_setups(machines: Machines, options: argparse.Namespace) -> dict[str, list[list[str]]]:
    words = f"-t 1 -fa on -kvu -ub {options.batch} -np {options.clients}"
    context = options.long + options.clients * (options.prompt + options.generate + 32)
    flags = ["-m", str(options.model), "-c", str(context), *words.split()]
    own = ["serve", *flags, "--device", "cpu", "--spec-type", "none"]
    split = ["--rank-split", options.rank_split] if options.rank_split else []
    setups = {
        "keel, 1": [[*machines.inside(1), str(options.build / "keel"), *own]],
        RANKS: [[*machines.mpiexec(), str(options.build / "keel-mpi"), *own, *split]],
    }
    if options.copies:
        second_core = ["taskset", "-c", str(machines.cores[1])]
        setups[COPIES] = [[*machines.inside(1), *second_core, str(options.build / "keel"), *own]]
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
    return setups


def print_table(test: str, results: dict[str, list[Figures]]) -> None:
    """Medians. Beside a speed on two machines are the median and range of its ratios to one."""
    print(f"\n| {test} |", " | ".join(results), "|\n|" + " --- |" * (len(results) + 1))
    for figure in dict.fromkeys(name for rounds in results.values() for name in rounds[0]):
        cells = []
        for name, rounds in results.items():
            values = [each[figure] for each in rounds if figure in each]
            cells.append(f"{statistics.median(values):.4g}" if values else "")
            program, count = name.split(", ")
            if values and figure == SPEED and count != "1":
                alone = (each[figure] for each in results[f"{program}, 1"])
                ratios = sorted(two / one for two, one in zip(values, alone, strict=True))
                cells[-1] += (
                    f" ({statistics.median(ratios):.2f}x, {ratios[0]:.2f} to {ratios[-1]:.2f})"
                )
        print(f"| {figure} |", " | ".join(cells), "|")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    build = Path(__file__).resolve().parents[1] / "build"
    parser.add_argument("model", type=Path)
    parser.add_argument("--peer", type=Path, help="the folder of llama-server and ggml-rpc-server")
    parser.add_argument("--build", type=Path, default=build, help="keel's build folder")
    parser.add_argument("--tests", nargs="+", choices=TESTS, default=list(TESTS))
    parser.add_argument("--copies", action="store_true", help="also time two separate servers")
    parser.add_argument("--rate", default="1gbit", help="of each link, as tc takes it (1gbit)")
    parser.add_argument("--rank-split", help="in place of keel's own plan")
    for name, default, meaning in [
        ("rounds", 7, "of each test"),
        ("long", 4096, "tokens in the long prompt"),
        ("batch", 512, "the most tokens in a step"),
        ("clients", 8, "at once"),
        ("prompt", 4, "tokens from each of them"),
        ("generate", 64, "tokens for each stream"),
    ]:
        parser.add_argument(f"--{name}", type=int, default=default, help=f"{meaning} ({default})")
    options = parser.parse_args()
    if os.geteuid() or len(os.sched_getaffinity(0)) < 2:
        parser.error("it needs root, and two cores")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the machines are removed
    with (
        tempfile.TemporaryDirectory() as folder,
        Machines(2, options.rate) as machines,
        as_client(machines),
    ):
        setups = start_all(machines, Path(folder), options)
        for test in options.tests:
            print_table(test, measure(setups, test, options.rounds))
        print_memory(setups[RANKS].ranks, Path(folder, RANKS).read_text(errors="replace"))


if __name__ == "__main__":
    main()

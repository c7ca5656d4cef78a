#!/usr/bin/env python3
"""Measures `keel-mpi serve` on two machines against `keel serve` on one, and a peer's RPC likewise.

    sudo bench/cluster.py MODEL.gguf --peer PEER/build/bin

Each machine is a network namespace with one core. docs/reference/performance.md gives the method.
"""

import argparse
import ctypes
import json
import os
import re
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from namespaces import Machines
from server import PATIENCE, THROUGHPUT, Figures, crowd, generate, is_ready, prompt_of

FIRST_PORT, RPC_PORT = 8080, 50052
LONG, STREAM, CLIENTS = SPEEDS = [
    f"{test}, tokens a second" for test in ("long prompt", "one stream", "clients")
]
COPIES = "keel, 2 copies"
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


def memory_figures(ranks: list[Path], log: str) -> Figures:
    """A rank's peak, less its cache and buffers, over its share of the weights."""
    figures = {}
    for rank, *sizes in sorted(re.findall(SHARE, log)):
        weights, cache, buffers = map(bytes_of, sizes)
        peak = int((ranks[int(rank)] / "status").read_text().split("VmHWM:")[1].split()[0]) << 10
        figures[f"rank {rank}, peak over share"] = (peak - cache - buffers) / weights
    return figures


def measure(
    machines: Machines, port: int, ranks: list[Path], seed: int, options: argparse.Namespace
) -> Figures:
    long, short = prompt_of(port, options.long, seed), prompt_of(port, 2, seed + 100)
    before, seconds = cpu_seconds(ranks), generate(port, long, 1)
    used = [now - then for now, then in zip(cpu_seconds(ranks), before, strict=True)]
    figures = {"long prompt, the slower rank's busy time": max(used) / seconds} if ranks else {}
    sent, start = sum(map(machines.bytes_sent, machines.numbers)), time.monotonic()
    wait = generate(port, short, options.generate)
    stream = (options.generate - 1) / (time.monotonic() - start - wait)
    sent = sum(map(machines.bytes_sent, machines.numbers)) - sent
    speeds = options.long / seconds, stream, crowd(port, options, seed)[THROUGHPUT]
    figures["bytes a token"] = sent / (options.generate + 1)
    return dict(zip(SPEEDS, speeds, strict=True)) | figures


def measure_copies(ports: list[int], seed: int, options: argparse.Namespace) -> Figures:
    """Two separate servers at once, which is as much as this host's two cores can do.

    Each reads a long prompt, and then serves half of the clients.
    """
    long = prompt_of(ports[0], options.long, seed + 200)
    half = argparse.Namespace(**vars(options) | {"clients": options.clients // 2})
    with ThreadPoolExecutor(len(ports)) as pool:
        prompts = sum(pool.map(lambda port: options.long / generate(port, long, 1), ports))
        clients = sum(pool.map(lambda port: crowd(port, half, seed + 200)[THROUGHPUT], ports))
    return {LONG: prompts, CLIENTS: clients}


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


def measure_all(
    machines: Machines, folder: Path, options: argparse.Namespace
) -> dict[str, list[Figures]]:
    """All the servers stay up, so that a round is short, and its ratios see the same noise."""
    setups = list_setups(machines, options)
    ports = {name: FIRST_PORT + index for index, name in enumerate(setups)}
    for name, commands in setups.items():
        start_server(commands, ports[name], folder / name)
    results: dict[str, list[Figures]] = {name: [] for name in setups}
    for seed in range(10, 10 + options.rounds):
        for name in sorted(setups, reverse=seed % 2 == 1):
            if name == COPIES:
                results[name].append(measure_copies([ports["keel, 1"], ports[name]], seed, options))
                continue
            ranks = find_ranks(machines) if name == "keel, 2" else []
            figures = measure(machines, ports[name], ranks, seed, options)
            log = (folder / name).read_text(errors="replace")
            results[name].append(figures | memory_figures(ranks, log))
    return results


def list_setups(machines: Machines, options: argparse.Namespace) -> dict[str, list[list[str]]]:
    words = f"-t 1 -fa on -kvu -ub {options.batch} -np {options.clients}"
    context = options.long + options.clients * (options.prompt + options.generate + 32)
    flags = ["-m", str(options.model), "-c", str(context), *words.split()]
    own = ["serve", *flags, "--device", "cpu", "--spec-type", "none"]
    split = ["--rank-split", options.rank_split] if options.rank_split else []
    setups = {
        "keel, 1": [[*machines.inside(1), str(options.build / "keel"), *own]],
        "keel, 2": [[*machines.mpiexec(), str(options.build / "keel-mpi"), *own, *split]],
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


def print_table(results: dict[str, list[Figures]]) -> None:
    """Medians. Beside a speed on two machines are the median and range of its ratios to one."""
    print("\n| |", " | ".join(results), "|\n|" + " --- |" * (len(results) + 1))
    for figure in dict.fromkeys(name for rounds in results.values() for name in rounds[0]):
        cells = []
        for name, rounds in results.items():
            values = [each[figure] for each in rounds if figure in each]
            cells.append(f"{statistics.median(values):.4g}" if values else "")
            program, count = name.split(", ")
            if values and figure in SPEEDS and count != "1":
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
    parser.add_argument("--copies", action="store_true", help="also time two separate servers")
    parser.add_argument("--rate", default="1gbit", help="of each link, as tc takes it (1gbit)")
    parser.add_argument("--rank-split", help="in place of keel's own plan")
    for name, default, meaning in [
        ("rounds", 7, "of each setup"),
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
        print_table(measure_all(machines, Path(folder), options))


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Measures `keel serve` beside a peer's llama-server, on loopback, in alternating runs.

    bench/server.py MODEL.gguf --peer PEER/build/bin/llama-server

It prints the median and the range of each figure. docs/reference/performance.md gives the method.
"""

import argparse
import http.client
import json
import os
import random
import shlex
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

Figures = dict[str, float]

PATIENCE = 900
WORDS = "the of and to in is that it was for on are as with his they at be this from have or"
THROUGHPUT = "total tokens a second"


def connect(port: int) -> closing[http.client.HTTPConnection]:
    return closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE))


def is_ready(port: int) -> bool:
    with suppress(ConnectionError), connect(port) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


@contextmanager
def serving(command: list[str]) -> Iterator[int]:
    """Gives the port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port: int = listener.getsockname()[1]
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + PATIENCE
            while not is_ready(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise SystemExit(f"{shlex.join(command)} did not start:\n{log.read()[-2000:]}")
                time.sleep(0.1)
            yield port
        finally:
            process.kill()


@contextmanager
def post(port: int, path: str, body: dict[str, Any]) -> Iterator[http.client.HTTPResponse]:
    with connect(port) as connection:
        connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        with connection.getresponse() as response:
            if response.status != 200:
                raise SystemExit(f"{path} gave {response.status}: {response.read()!r}")
            yield response


def prompt_of(port: int, size: int, seed: int) -> list[int]:
    text = f"{seed} " + " ".join(random.Random(seed).choices(WORDS.split(), k=size))
    with post(port, "/tokenize", {"content": text}) as response:
        tokens: list[int] = json.load(response)["tokens"]
    return tokens[:size]


def request_for(prompt: list[int], length: int) -> dict[str, Any]:
    fixed = {"temperature": 0, "ignore_eos": True, "cache_prompt": True, "stream": True}
    return {"prompt": prompt, "n_predict": length, **fixed}


def events(response: http.client.HTTPResponse) -> Iterator[dict[str, Any]]:
    return (json.loads(line[6:]) for line in response if line.startswith(b"data: {"))


def generate(port: int, prompt: list[int], length: int) -> float:
    """Returns the seconds until the first token."""
    start = time.monotonic()
    with post(port, "/completion", request_for(prompt, length)) as response:
        arrivals = [(time.monotonic(), event) for event in events(response)]
    if arrivals[-1][1].get("tokens_predicted") != length:
        raise SystemExit(f"asked for {length} tokens, and got {arrivals[-1][1]}")
    return arrivals[0][0] - start


def crowd(port: int, options: argparse.Namespace, seed: int = 0) -> Figures:
    """Each seed has prompts of its own, so that a server's cache has none of them."""
    prompts = [prompt_of(port, options.prompt, 1000 * i + seed) for i in range(options.clients)]
    start = time.monotonic()
    with ThreadPoolExecutor(options.clients) as pool:
        waits = list(pool.map(lambda prompt: generate(port, prompt, options.generate), prompts))
    speed = options.clients * options.generate / (time.monotonic() - start)
    return {THROUGHPUT: speed, "seconds to the first token": statistics.median(waits)}


def turns(port: int, options: argparse.Namespace) -> Figures:
    opening = prompt_of(port, options.depth, 100)
    first = generate(port, opening, 8)
    second = generate(port, opening + prompt_of(port, options.follow_up, 101), 8)
    return {"first turn, seconds": first, "second turn, % of the first": 100 * second / first}


def pause(port: int, options: argparse.Namespace) -> Figures:
    """The gaps in one stream while another request's long prompt is read."""
    long = prompt_of(port, options.interruption, 102)
    body = request_for(prompt_of(port, 8, 103), options.depth)
    with ThreadPoolExecutor(1) as pool, post(port, "/completion", body) as response:
        stream = events(response)
        next(stream)
        times, reading = [time.monotonic()], pool.submit(generate, port, long, 1)
        for _ in stream:
            times.append(time.monotonic())
            if reading.done():
                break
    longest = max(after - before for before, after in pairwise(times))
    return {"longest pause, seconds": longest, "the prompt beside it, seconds": reading.result()}


TESTS = {"crowd": crowd, "turns": turns, "pause": pause}


def measure(program: list[str], test: str, options: argparse.Namespace) -> Figures:
    """A peer gives each request an equal part of the context, so every part fits the test."""
    slots, tokens = {
        "crowd": (options.clients, options.prompt + options.generate),
        "turns": (1, options.depth + options.follow_up),
        "pause": (2, max(options.depth, options.interruption)),
    }[test]
    flags = ["-m", options.model, "-t", options.threads, "-ngl", 0, "-fa", "on", "-np", slots]
    with serving([*program, *map(str, flags), "-c", str(slots * (tokens + 64))]) as port:
        generate(port, prompt_of(port, 8, 104), 2)
        return TESTS[test](port, options)


def print_table(results: dict[str, dict[str, list[float]]]) -> None:
    print("| |", " | ".join(results), "|\n|" + " --- |" * (len(results) + 1))
    for figure in results["keel"]:
        samples = [figures[figure] for figures in results.values()]
        cells = (f"{statistics.median(s):.4g} ({min(s):.4g} to {max(s):.4g})" for s in samples)
        print(f"| {figure} |", " | ".join(cells), "|")
    if "peer" in results and THROUGHPUT in results["keel"]:
        ours, theirs = (statistics.median(results[name][THROUGHPUT]) for name in ("keel", "peer"))
        print(f"\nkeel has {ours / theirs:.2f} times the peer's {THROUGHPUT}.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    build = Path(__file__).resolve().parents[1] / "build"
    parser.add_argument("model", type=Path)
    parser.add_argument("--peer", type=Path, help="its llama-server")
    parser.add_argument("--peer-flags", default="", help="as in --peer-flags=-rtr")
    parser.add_argument("--build", type=Path, default=build, help="keel's build folder")
    parser.add_argument("--tests", nargs="+", choices=TESTS, default=list(TESTS))
    for name, default, meaning in [
        ("threads", len(os.sched_getaffinity(0)), "for each server"),
        ("rounds", 3, "of each test"),
        ("clients", 8, "in the crowd"),
        ("prompt", 64, "tokens from each of them"),
        ("generate", 128, "tokens for each of them"),
        ("depth", 4000, "tokens in the first turn"),
        ("follow-up", 32, "tokens that the second turn adds"),
        ("interruption", 1024, "tokens in the prompt beside a stream"),
    ]:
        parser.add_argument(f"--{name}", type=int, default=default, help=f"{meaning} ({default})")
    options = parser.parse_args()
    programs = {"keel": [str(options.build / "keel"), "serve", "--device", "cpu"]}
    if options.peer:
        programs["peer"] = [str(options.peer), *shlex.split(options.peer_flags)]
    for file in [options.model, *(Path(program[0]) for program in programs.values())]:
        if not file.is_file():
            parser.error(f"{file} is not a file")
    results: dict[str, dict[str, list[float]]] = {name: {} for name in programs}
    for test in options.tests:
        for number in range(options.rounds):
            for name in sorted(programs, reverse=number % 2 == 1):
                for figure, value in measure(programs[name], test, options).items():
                    results[name].setdefault(figure, []).append(value)
    print_table(results)


if __name__ == "__main__":
    main()

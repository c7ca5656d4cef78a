"""Machines for keel-mpi on one computer: network namespaces, joined only to each other.

It needs root, iproute2 and MPICH's mpiexec.
"""

import contextlib
import os
import signal
import subprocess
import tempfile
from pathlib import Path

# In place of ssh. Each machine has a host name and a core of its own.
LAUNCHER = """#!/bin/sh
number=${{1##*.}}
shift
exec ip netns exec {prefix}-$number taskset -c $(echo {cores} | cut -d ' ' -f $number) \\
    unshare --uts sh -c "hostname machine$number && exec $*"
"""


def ip(words: str) -> str:
    return subprocess.run(["ip", *words.split()], check=True, capture_output=True, text=True).stdout


class Machines:
    """Numbered from 1. As a context manager, it ends their processes and removes them."""

    def __init__(self, count: int, rate: str | None = None) -> None:
        self.numbers = range(1, count + 1)
        self.prefix = f"keel{os.getpid()}"
        self.rate = rate
        self.cleanup = contextlib.ExitStack()
        cores = sorted(os.sched_getaffinity(0))
        self.cores = [cores[i % len(cores)] for i in range(count)]

    def __enter__(self) -> "Machines":
        with contextlib.ExitStack() as self.cleanup:
            switch = self.add_namespace(0)
            ip(f"-n {switch} link add switch up type bridge")
            for number in self.numbers:
                self.add_machine(number, switch)
            self.launcher = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()), "rsh")
            cores = " ".join(map(str, self.cores))
            self.launcher.write_text(LAUNCHER.format(prefix=self.prefix, cores=cores))
            self.launcher.chmod(0o700)
            self.cleanup = self.cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup.close()

    def add_namespace(self, number: int) -> str:
        name = f"{self.prefix}-{number}"
        ip(f"netns add {name}")
        self.cleanup.callback(ip, f"netns delete {name}")
        self.cleanup.callback(self.end_processes, number)
        return name

    def add_machine(self, number: int, switch: str) -> None:
        name = self.add_namespace(number)
        ip(f"-n {switch} link add port{number} type veth peer name eth0 netns {name}")
        ip(f"-n {switch} link set port{number} master switch up")
        ip(f"-n {name} address add {self.address(number)}/24 dev eth0")
        ip(f"-n {name} link set eth0 up")
        ip(f"-n {name} link set lo up")
        if self.rate:
            limit = f"tbf rate {self.rate} burst 128kb latency 50ms"
            ip(f"netns exec {name} tc qdisc add dev eth0 root {limit}")

    def address(self, number: int) -> str:
        return f"10.77.0.{number}"

    def inside(self, number: int) -> list[str]:
        """The words that run a command on a machine."""
        core = str(self.cores[number - 1])
        return ["ip", "netns", "exec", f"{self.prefix}-{number}", "taskset", "-c", core]

    def mpiexec(self) -> list[str]:
        """The words that start a rank on each machine. UCX would otherwise find shared memory."""
        hosts = ",".join(map(self.address, self.numbers))
        words = f"mpiexec.mpich -hosts {hosts} -localhost {self.address(1)} -genv UCX_TLS tcp,self"
        return [*self.inside(1), *words.split(), "-launcher=rsh", f"-launcher-exec={self.launcher}"]

    def cut(self, number: int) -> None:
        """Its packets vanish, and nothing tells either side."""
        ip(f"-n {self.prefix}-0 link set port{number} nomaster")

    def processes(self, number: int) -> list[int]:
        """But for this one, which may be there as a client, and for `ip` itself."""
        found = map(int, ip(f"netns pids {self.prefix}-{number}").split())
        return [each for each in found if each != os.getpid() and Path(f"/proc/{each}").exists()]

    def end_processes(self, number: int) -> None:
        while processes := self.processes(number):
            for process in processes:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)

    def bytes_sent(self, number: int) -> int:
        """Headers included."""
        path = "/sys/class/net/eth0/statistics/tx_bytes"
        return int(ip(f"netns exec {self.prefix}-{number} cat {path}"))

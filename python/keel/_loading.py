"""What every kind of model shares: finding its file, and calls that Ctrl-C can stop."""

import contextlib
import ctypes as c
import json
import logging
import os
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import TypeVar

from . import _native as native

T = TypeVar("T")
LEVELS = [logging.WARNING, logging.INFO, logging.DEBUG]
IO_ERROR = 2


def _log(_: int, level: int, line: bytes) -> None:
    logging.getLogger("keel").log(LEVELS[level], "%s", line.decode(errors="replace"))


LOG = native.Log(_log)
native.library().keel_set_log(LOG, None)


def pull(hf: str) -> dict[str, Path]:
    """The paths of a model and of its companions, downloaded if need be."""
    command = [str(native.PROGRAM), "pull", "--json", f"--hf-repo={hf}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as program:
        assert program.stdout and program.stderr
        said = []
        try:
            for line in program.stderr:
                said.append(line.decode(errors="replace").strip().removeprefix("keel: "))
                logging.getLogger("keel").info("%s", said[-1])
        except BaseException:
            program.terminate()
            raise
        printed = program.stdout.read()
    if program.returncode:
        cause, remedy = ["the download ended", "try again", *said][-2:]
        raise native.KeelError(IO_ERROR, cause.removeprefix("error: "), remedy)
    return {kind: Path(path) for kind, path in json.loads(printed).items() if kind != "version"}


def locate(path: str | os.PathLike[str] | None, hf: str | None) -> dict[str, Path]:
    if path is not None and hf is None:
        return {"model": Path(path)}
    if hf is not None and path is None:
        return pull(hf)
    raise TypeError('give either a path, or hf="OWNER/REPO"')


class Worker:
    """Runs keel's calls on one thread, since Python handles Ctrl-C only between its own steps."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(1, "keel")
        self.stopping = stopping = c.c_bool()
        self.progress = native.Progress(lambda *_: not stopping.value)

    def run(self, work: Callable[[], T], interrupt: Callable[[], object] = lambda: None) -> T:
        self.stopping.value = False
        future = self.pool.submit(work)
        try:
            # On Windows, Ctrl-C ends no wait that lacks a timeout.
            while not wait([future], 0.1).done:
                pass
        except BaseException:
            self.stopping.value = True
            interrupt()
            while not future.done():
                with contextlib.suppress(KeyboardInterrupt):
                    wait([future])
            raise
        return future.result()

"""A model's file changes while it is in use."""

import os
import subprocess

import gguf
import pytest

from harness import KEEL
from serving import ENDLESS, PATIENCE, Server, events_in
from toy_gguf import random_tensors, write_model

GREEDY = {"prompt": "a", "n_predict": 20, "temperature": 0, "cache_prompt": False}


def copy_over(path, other):
    subprocess.run(["cp", other, path], check=True)


def write_keeping_the_time(path, other):
    before = path.stat()
    with open(path, "r+b") as file:
        file.write(other.read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def edit_with_gguf(path, _):
    gguf.GGUFReader(path, "r+").tensors[0].data[:] = 1


def truncate(path, _):
    os.truncate(path, 0)


CHANGES = [copy_over, write_keeping_the_time, edit_with_gguf, truncate]


@pytest.fixture
def models(tmp_path):
    """Two of one size, with different weights. The first was written long ago."""
    first = write_model(tmp_path / "model.gguf")
    os.utime(first, (1000, 1000))
    return first, write_model(tmp_path / "other.gguf", random_tensors(1))


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("is_busy", [False, True])
def test_the_server_gives_errors_and_stays_up(models, change, is_busy):
    with Server("-m", models[0], "-c", 200000) as server:
        if is_busy:
            running = server.send("/completion", ENDLESS | {"stream": True})
            server.wait_for(requests_processing=1)
        change(*models)
        message = server.refusal("/health", status=503)
        assert "was changed" in message
        assert "model.gguf" not in message
        assert "model.gguf was changed" in server.refusal("/completion", GREEDY, status=503)
        if is_busy:
            assert "was changed" in events_in(running.getresponse().read())[-1]["error"]["message"]
        assert server.ask("/props") and server.ask("/tokenize", {"content": "a"})["tokens"]


def test_a_later_shard_counts_too(tmp_path):
    write_model(tmp_path / "split.gguf", split_max_tensors=8)
    shards = sorted(tmp_path.glob("*.gguf"))
    with Server("-m", shards[0]) as server:
        truncate(shards[-1], None)
        assert "was changed" in server.refusal("/completion", GREEDY, status=503)


def test_replacing_by_rename_changes_nothing(models):
    with Server("-m", models[0]) as server:
        before = server.complete(**GREEDY)["content"]
        os.replace(models[1], models[0])
        models[0].write_bytes(b"not the file that is served")
        assert server.complete(**GREEDY)["content"] == before
        assert server.ask("/health") == {"status": "ok"}


@pytest.mark.parametrize("change", [copy_over, edit_with_gguf])
def test_run_ends_in_an_error(models, change):
    command = [KEEL, "run", models[0], "--raw", "-p", "a", "--ignore-eos", "-c", "200000"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, "-t", "1", "--device", "cpu"], **pipes) as process:
        process.stdout.read(1)
        change(*models)
        errors = process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == 1
    assert errors.count(b"model.gguf was changed") == 1

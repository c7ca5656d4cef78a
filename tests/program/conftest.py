"""Fixtures for the whole-program tests. harness.py has the plain functions."""

import signal

import pytest

from browser import Browser
from downloads import DATA, NAME
from fake_hub import FakeHub, sha256
from grammars import run_jobs, write_vocabulary
from harness import REAL_MODEL, keel
from stand_ins import TIERS, Machine
from toy_gguf import write_model

HUB_VARIABLES = (
    "HF_HUB_CACHE HUGGINGFACE_HUB_CACHE HF_TOKEN HF_TOKEN_PATH HF_HUB_OFFLINE XDG_CACHE_HOME"
)

# A shell starts a background job with Ctrl-C ignored, and keel would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def real_model_folder():
    """The real model's safetensors folder, in the Hugging Face cache."""
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.snapshot_download(REAL_MODEL, allow_patterns=["*.json", "model.safetensors"])
    except OSError as error:
        pytest.skip(f"cannot download {REAL_MODEL}: {error}")


@pytest.fixture(scope="session")
def real_model(real_model_folder, tmp_path_factory):
    """real_model("Q8_0") is the path of the real model as `keel convert` writes it."""
    folder = tmp_path_factory.mktemp("real")

    def converted(kind):
        path = folder / f"{kind}.gguf"
        if not path.exists():
            keel("convert", real_model_folder, path, kind)
        return path

    return converted


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory):
    """The path of toy_gguf's random model."""
    return write_model(tmp_path_factory.mktemp("toy") / "toy.gguf")


@pytest.fixture(scope="session")
def match(tmp_path_factory):
    """match(jobs) is the list of results from the match_texts tool."""
    vocabulary = write_vocabulary(tmp_path_factory.mktemp("grammars") / "vocabulary.gguf")
    return lambda jobs: run_jobs(vocabulary, jobs)


@pytest.fixture(scope="session")
def tier_machines(tmp_path_factory):
    """The machines of stand_ins.TIERS, each of which is probed once."""
    return {
        chip: Machine(tmp_path_factory.mktemp(chip)).have(words)
        for chip, (words, _) in TIERS.items()
    }


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    opened = Browser(tmp_path_factory.mktemp("profile"))
    yield opened
    opened.close()


@pytest.fixture
def empty_hub(tmp_path, monkeypatch):
    """A local Hub, and an environment that leads to it and to an empty cache."""
    with FakeHub() as server:
        server.home = tmp_path / "hf home"
        server.cache = server.home / "hub"
        server.folder = server.cache / "models--owner--model"
        for name in HUB_VARIABLES.split():
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_ENDPOINT", server.url + "/")
        monkeypatch.setenv("HF_HOME", str(server.home))
        monkeypatch.delenv("LLAMA_CACHE", raising=False)
        monkeypatch.setenv("KEEL_CACHE", str(tmp_path / "own cache"))
        monkeypatch.setenv("no_proxy", "*")
        yield server


@pytest.fixture
def hub(empty_hub):
    """A server with one GGUF file."""
    empty_hub.files[NAME] = DATA
    empty_hub.blob = empty_hub.folder / "blobs" / sha256(DATA)
    empty_hub.partial = empty_hub.blob.with_suffix(".incomplete")
    return empty_hub

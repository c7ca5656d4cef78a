"""The keys by which a file steers sampling."""

import gguf
import pytest

from harness import keel, refusal
from serving import Server
from toy_gguf import EOS, ids_of, scripted_tensors, write_model


@pytest.fixture
def model_with(tmp_path):
    def write(**values):
        keys = {f"general.sampling.{name}": value for name, value in values.items()}
        return write_model(tmp_path / "m.gguf", keys=keys)

    return write


def answer(path, flags=""):
    return keel("run", "-m", path, "-p", "hi", "-n", 48, "-s", 7, "-t", 1, *flags.split()).stdout


@pytest.mark.parametrize(
    ("values", "same", "usual"),
    [
        ({"temp": 2.0}, "--temp 2", "--temperature 0.8"),
        ({"temp": 0.0}, "--temp 0", "--temp 0.8"),
        ({"top_k": 2}, "--top-k 2", "--top-k 40"),
        ({"top_p": 0.25}, "--top-p 0.25", "--top-p 0.95"),
        ({"min_p": 0.5}, "--min-p 0.5", "--min-p 0.05"),
        (
            {"penalty_repeat": 3.0, "penalty_last_n": 2},
            "--repeat-penalty 3 --repeat-last-n 2",
            "--repeat-penalty 1",
        ),
        (
            {"xtc_probability": 1.0, "xtc_threshold": 0.03125},
            "--xtc-probability 1 --xtc-threshold 0.03125",
            "--xtc-probability 0",
        ),
        (
            {"sequence": "temperature;top_k;top_p;min_p", "temp": 0.25},
            "--sampler-seq tkpm --temp 0.25",
            "--sampler-seq kpmt --temp 0.8",
        ),
        (
            {"sequence": "dry;top_k;xtc"},
            "--top-p 1 --min-p 0 --temp 1",
            "--top-p 0.95 --min-p 0.05 --temp 0.8",
        ),
    ],
)
def test_a_key_is_a_default_and_a_flag_wins(model_with, toy_model, values, same, usual):
    path = model_with(**values)
    assert answer(path) == answer(toy_model, same) != answer(toy_model)
    assert answer(path, usual) == answer(toy_model)


@pytest.mark.parametrize(
    ("values", "flags"),
    [
        ({"mirostat": 2}, "--mirostat 0"),
        ({"sequence": "top_q"}, "--samplers penalties;top_k;top_p;min_p;temperature"),
        ({"top_p": 1.5}, "--top-p 0.95"),
        ({"temp": "hot"}, "--temp 0.8"),
    ],
)
def test_what_cannot_be_honoured_is_refused_until_a_flag_wins(model_with, toy_model, values, flags):
    path = model_with(**values)
    assert f"general.sampling.{next(iter(values))}" in refusal("run", path, "-p", "hi")[0]
    assert answer(path, flags) == answer(toy_model)


def test_the_keys_are_read_as_the_gguf_package_writes_them(tmp_path, toy_model, monkeypatch):
    def add_keys_first(writer, write=gguf.GGUFWriter.write_header_to_file):
        writer.add_sampling_top_k(-1)
        writer.add_sampling_penalty_last_n(-1)
        writer.add_sampling_penalty_repeat(2)
        writer.add_sampling_temp(3)
        write(writer)

    monkeypatch.setattr(gguf.GGUFWriter, "write_header_to_file", add_keys_first)
    same = "--top-k 0 --repeat-last-n -1 --repeat-penalty 2 --temp 3"
    assert answer(write_model(tmp_path / "m.gguf")) == answer(toy_model, same)


def test_in_the_server_a_field_wins_over_a_flag_and_that_over_the_file(model_with, toy_model):
    def text(server, **fields):
        return server.complete(prompt="hi", n_predict=48, seed=7, **fields)["content"]

    path = model_with(temp=2.0, top_k=2)
    with Server("-m", path, "--top-k", 5) as own, Server("-m", toy_model) as plain:
        assert text(own) == text(plain, temperature=2, top_k=5) != text(plain, top_k=5)
        assert text(own, temperature=0.8, top_k=40) == text(plain)


def test_a_suppressed_token_is_never_picked(tmp_path):
    def model(*ids):
        keys = {"tokenizer.ggml.suppress_tokens": list(ids)}
        return write_model(tmp_path / "m.gguf", scripted_tensors("ab"), keys)

    assert answer(model(*ids_of("z")), "--temp 0") == "ab\n"
    assert "b" not in answer(model(*ids_of("b")), "--temp 0")
    assert answer(model(EOS), "--temp 0").startswith("abab")
    with Server("-m", model(*ids_of("b"))) as server:
        done = server.complete(prompt="h", n_predict=8, temperature=0)
        assert "b" not in done["content"] and not done["generation_settings"]["ignore_eos"]
    assert "suppress_tokens" in refusal("run", model(99999), "-p", "hi")[0]

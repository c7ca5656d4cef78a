"""Command lines and LLAMA_ARG_ variables that were written for llama-server."""

import subprocess
from pathlib import Path

import pytest

from harness import KEEL, keel, refusal

LINES = Path(__file__).with_name("llama_server_flags.tsv").read_text().splitlines()[1:]
ROWS = [line.split("\t") for line in LINES]


def complaint(*words, env=None):
    return subprocess.run([KEEL, "serve", *words], capture_output=True, text=True, env=env).stderr


def test_every_flag_is_known_and_takes_what_it_takes_there():
    wrong = []
    for spellings, takes_value, _ in ROWS:
        value = {"no": [], "maybe": ["on"], "yes": ["1"]}[takes_value]
        for name in spellings.split():
            said = complaint("model.gguf", name, *value, "--help")
            if any(words in said for words in ("no flag", "a flag of", "needs a value")):
                wrong.append(name)
    assert len(ROWS) > 240 and wrong == []


def test_every_variable_is_read():
    variables = [row[2] for row in ROWS if row[2] != "-"]
    unread = [
        name
        for name in variables
        if name not in complaint("absent.gguf", "--port", "0", "-v", env={name: "1"})
    ]
    assert len(variables) > 100 and unread == []


def answer(model, *words, **variables):
    env = {f"LLAMA_ARG_{name}": str(value) for name, value in variables.items()}
    return keel("run", *model, "-p", "hi", "-s", 1, "--ignore-eos", *words, env=env)


def test_variables_stand_for_flags_and_flags_win(toy_model):
    by_flags = answer([toy_model], "-n", 9, "--top-k", 2).stdout
    assert by_flags != answer([toy_model], "-n", 9).stdout
    assert answer([], MODEL=toy_model, N_PREDICT=9, TOP_K=2).stdout == by_flags
    assert answer([toy_model], "-n", 9, N_PREDICT=3, TOP_K=2, HF_REPO="a/b").stdout == by_flags
    assert "context: 64 tokens" in answer([toy_model], "-n", 1, CTX_SIZE=64, PORT=1).stderr


@pytest.mark.parametrize(
    ("variable", "value", "warns"),
    [("MMAP", "false", True), ("NO_MMAP", "1", True), ("MMAP", "on", False), ("MLOCK", "0", False)],
)
def test_switches_in_variables(toy_model, variable, value, warns):
    assert ("has no effect" in answer([toy_model], "-n", 1, **{variable: value}).stderr) == warns


def test_a_bad_variable_is_named():
    cause, remedy = refusal("run", "m", status=2, env={"LLAMA_ARG_CTX_SIZE": "4k"})
    assert "LLAMA_ARG_CTX_SIZE" in cause and "whole number" in remedy
    cause, remedy = refusal("run", "m", status=2, env={"LLAMA_ARG_OFFLINE": "maybe"})
    assert "LLAMA_ARG_OFFLINE" in cause and "true or false" in remedy


def test_a_flag_that_names_a_model(tmp_path):
    env = {"HF_HOME": str(tmp_path)}
    cause, _ = refusal("serve", "--fim-qwen-3b-default", "--offline", "--port", 0, env=env)
    assert "ggml-org/Qwen2.5-Coder-3B-Q8_0-GGUF" in cause


def test_flags_that_are_commands():
    assert keel("serve", "--version").stdout == keel("--version").stdout
    assert "cpu" in keel("serve", "--list-devices", env={"VK_LOADER_DRIVERS_DISABLE": "*"}).stdout

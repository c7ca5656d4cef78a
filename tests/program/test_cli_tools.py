"""keel tokenize, perplexity, bench, inspect and convert."""

import csv
import io
import json
import re
import signal
import statistics
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import gguf
import numpy as np
import pytest

from harness import KEEL, keel, llama_cpp, llama_perplexity, refusal
from toy_gguf import (
    BOS,
    CONTEXT,
    IM_START,
    LAYERS,
    VOCAB,
    ids_of,
    random_tensors,
    words,
    write_model,
)


@pytest.fixture
def vocabulary(tmp_path):
    return write_model(tmp_path / "vocab.gguf", tensors={})


@pytest.fixture
def text_file(tmp_path):
    path = tmp_path / "text.txt"
    path.write_text(words(400) + "\n")
    return path


def test_tokenize(vocabulary, tmp_path):
    def ids(*flags, **options):
        return keel("tokenize", "-m", vocabulary, "--ids", *flags, **options).stdout

    assert ids("-p", "a b") == f"{[BOS, *ids_of('a b')]}\n"
    assert ids("-p", "", "--no-bos") == "[]\n"
    assert ids("-p", "<|im_start|>", "--no-bos") == f"{[IM_START]}\n"
    assert ids("-p", "<s>", "--no-bos", "--no-parse-special") == f"{ids_of('<s>')}\n"
    assert ids("-p", "a", "--show-count").endswith("]\nTotal number of tokens: 2\n")
    data = b"a\r\n\0\xff\n"
    (tmp_path / "t.txt").write_bytes(b"\xef\xbb\xbf" + data)
    assert (
        ids("-f", tmp_path / "t.txt") == ids("--stdin", stdin=data) == f"{[BOS, *ids_of(data)]}\n"
    )


@pytest.mark.parametrize("flags", ["", "--ids --show-count", "--no-bos --no-escape"])
def test_tokenize_prints_what_llama_tokenize_does(vocabulary, tmp_path, flags):
    (tmp_path / "t.txt").write_bytes(b"a\\tb \\x41\\q\\x4<|im_end|>\r\n")
    line = ["-m", vocabulary, "-f", tmp_path / "t.txt", *flags.split()]
    assert keel("tokenize", "-e", *line).stdout == llama_cpp("llama-tokenize", *line).stdout


def final_estimate(text):
    found = re.search(r"Final estimate: PPL = (\S+) \+/- (\S+)\n", text)
    return float(found[1]), float(found[2])


def mean_divergence(text):
    return float(re.search(r"Mean +KLD: +(\S+)", text)[1])


def test_perplexity_of_a_model_that_knows_nothing_is_its_vocabulary(text_file, tmp_path):
    tensors = random_tensors()
    tensors["output.weight"] *= 0
    path = write_model(tmp_path / "m.gguf", tensors)
    printed = keel("perplexity", "-m", path, "-f", text_file, "-c", 64, "--chunks", 2).stdout
    assert printed.startswith(
        f"[1]{VOCAB}.0000,[2]{VOCAB}.0000\nFinal estimate: PPL = {VOCAB}.0000"
    )


@pytest.mark.parametrize("flags", ["-c 64", "-c 51 -b 16 --chunks 3"])
def test_perplexity_is_llama_perplexity_s(toy_model, text_file, flags):
    line = ["-m", toy_model, "-f", text_file, "-t", 1, *flags.split()]
    wanted = final_estimate(llama_perplexity(*line))
    assert final_estimate(keel("perplexity", *line).stdout) == pytest.approx(wanted, rel=2e-3)


def test_perplexity_needs_two_contexts_of_text(toy_model, text_file):
    cause, _ = refusal("perplexity", "-m", toy_model, "-f", text_file)
    assert re.findall(r"\d+", cause) == ["401", "512", "1024"]


def test_divergence(toy_model, text_file, tmp_path):
    base = ["--kl-divergence-base", tmp_path / "base.kld"]
    saving = keel("perplexity", "-m", toy_model, "-f", text_file, "-c", 64, *base).stdout
    same = keel("perplexity", "-m", toy_model, *base, "--kl-divergence").stdout
    assert final_estimate(same) == final_estimate(saving)
    assert abs(mean_divergence(same)) < 1e-4
    assert "Same top p: 100.000" in same

    base[1].write_bytes(base[1].read_bytes()[:-1])
    assert "should have" in refusal("perplexity", toy_model, *base, "--kl-divergence")[0]
    line = ["perplexity", toy_model, "-f", text_file, "-c", 64, "--kl-divergence-base", text_file]
    assert "not a file of log probabilities" in refusal(*line, "--kl-divergence")[0]
    assert "overwrite an input" in refusal(*line, "--force")[0]


def test_divergence_files_pass_to_and_from_llama_cpp(toy_model, text_file, tmp_path):
    other = write_model(tmp_path / "other.gguf", random_tensors(seed=1))
    line = ["-c", 64, "-b", 64, "-t", 1, "--kl-divergence-base"]
    ours, theirs = tmp_path / "ours.kld", tmp_path / "theirs.kld"
    llama_cpp("llama-perplexity", "-m", toy_model, "-f", text_file, *line, theirs)
    keel("perplexity", "-m", toy_model, "-f", text_file, *line, ours)
    wanted = llama_perplexity("-m", other, *line, ours, "--kl-divergence", until="Mean    KLD")
    got = keel("perplexity", "-m", other, *line, theirs, "--kl-divergence").stdout
    assert mean_divergence(got) == pytest.approx(mean_divergence(wanted), rel=2e-3)


def is_writing_in(folder, process):
    with suppress(OSError):  # its files come and go
        return any(
            folder in file.readlink().parents for file in Path(f"/proc/{process.pid}/fd").iterdir()
        )


@pytest.mark.parametrize("interrupt", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("command", ["convert", "perplexity"])
def test_an_interrupt_leaves_no_draft(toy_model, tmp_path, command, interrupt):
    (folder := tmp_path / "out").mkdir()
    if command == "convert":
        large = np.resize(random_tensors()["output.weight"].astype(np.float16), (4096, 4096))
        source = write_model(tmp_path / "m.gguf", random_tensors() | {"output.weight": large})
        line = [source, folder / "m.gguf", "Q6_K"]
    else:
        (tmp_path / "t.txt").write_text(words(200000))
        line = [toy_model, "-f", tmp_path / "t.txt", "--kl-divergence-base", folder / "base.kld"]
    with subprocess.Popen([KEEL, command, *line, "-t", "1"]) as process:
        while process.poll() is None and not is_writing_in(folder, process):
            time.sleep(0.002)
        process.send_signal(interrupt)
        assert process.wait(60) == -interrupt
    assert not any(folder.iterdir())


def test_convert_writes_q8_0_by_default(toy_model, tmp_path):
    assert keel("convert", toy_model, tmp_path / "q.gguf").stdout == ""
    types = {tensor.tensor_type.name for tensor in gguf.GGUFReader(tmp_path / "q.gguf").tensors}
    assert types == {"Q8_0", "F32"}


def bench(model, line):
    return keel("bench", "-m", model, *line.split())


def test_bench_runs_every_combination(toy_model):
    done = bench(toy_model, "-p 8-16*2 -n 4 -pg 5,3 -d 0,40 -npl 1,3 -t 1 -t 2 -r 3 -o json -fa 1")
    rows = json.loads(done.stdout)
    keys = ["n_threads", "n_depth", "n_parallel", "n_prompt", "n_gen"]
    assert [tuple(row[key] for key in keys) for row in rows] == [
        (threads, depth, sequences, *test)
        for threads in (1, 2)
        for depth in (0, 40)
        for sequences in (1, 3)
        for test in [(8, 0), (16, 0), (0, 4), (5, 3)]
    ]
    assert done.stderr.count("loaded") == 2
    for row in rows:
        tokens = (row["n_prompt"] + row["n_gen"]) * row["n_parallel"]
        speeds = [1e9 * tokens / took for took in row["samples_ns"]]
        assert len(speeds) == 3
        assert row["samples_ts"] == pytest.approx(speeds, rel=1e-3)
        assert row["avg_ts"] == pytest.approx(statistics.mean(row["samples_ts"]))
        assert row["stddev_ts"] == pytest.approx(statistics.stdev(row["samples_ts"]), rel=1e-3)
        assert row["avg_ns"] == pytest.approx(statistics.mean(row["samples_ns"]), abs=1)


def test_bench_times_the_depth_only_where_it_fills_it_whole(toy_model):
    rows = json.loads(bench(toy_model, "-p 8 -n 2 -d 0,70 -r 1 -o json").stdout)
    assert [row["depth_ts"] > 0 for row in rows] == [False, False, True, False]


def test_bench_has_llama_bench_s_keys(toy_model):
    line = "-p 8 -n 2 -d 3 -r 1 -t 1 -ctk q8_0 -fa 1 -o json"
    theirs = json.loads(llama_cpp("llama-bench", "-m", toy_model, *line.split()).stdout)
    same = "model_filename model_size model_n_params n_batch n_ubatch n_threads type_k type_v"
    for our, their in zip(json.loads(bench(toy_model, line).stdout), theirs, strict=True):
        assert our.keys() - their.keys() == {"n_parallel", "depth_ts"}
        for key in [*same.split(), "flash_attn", "n_prompt", "n_gen", "n_depth"]:
            assert our[key] == their[key]


def test_bench_formats(tmp_path):
    path = write_model(tmp_path / 'a "b", c.gguf')
    line = "-p 8 -n 2 -d 5 -r 1 -t 1 -ctk f16,q8_0"
    table = [
        [cell.strip() for cell in row.split("|")[1:-1]]
        for row in bench(path, line).stdout.splitlines()
    ]
    assert table[0] == ["model", "size", "params", "backend", "threads", "type_k", "test", "t/s"]
    tests = [[kind, test] for kind in ("f16", "q8_0") for test in ("pp8 @ d5", "tg2 @ d5")]
    assert [row[5:7] for row in table[2:]] == tests
    from_csv = csv.DictReader(io.StringIO(bench(path, line + " -o csv").stdout))
    from_lines = map(json.loads, bench(path, line + " -o jsonl").stdout.splitlines())
    for rows in from_csv, from_lines:
        seen = [(row["model_filename"], int(row["n_gen"])) for row in rows]
        assert seen == [(str(path), 0), (str(path), 2)] * 2


def inspect(*line):
    return json.loads(keel("inspect", "--json", *line).stdout)


def test_inspect_agrees_with_the_gguf_package(toy_model):
    found, reader = inspect(toy_model), gguf.GGUFReader(toy_model)
    assert found["tensors"] == [
        {"name": t.name, "type": t.tensor_type.name, "shape": list(t.shape), "bytes": t.n_bytes}
        for t in reader.tensors
    ]
    assert list(found["metadata"]) == [key for key in reader.fields if not key.startswith("GGUF.")]
    assert (found["version"], found["gguf_version"]) == (
        1,
        reader.fields["GGUF.version"].contents(),
    )
    assert found["metadata"]["tokenizer.ggml.tokens"] == {"array_of": "string", "count": VOCAB}
    assert found["metadata"]["llama.block_count"] == LAYERS
    assert found["verdict"] == {"can_run": True, "context": CONTEXT}
    text = keel("inspect", toy_model).stdout
    assert all(name in text for name in [*found["metadata"], *(t.name for t in reader.tensors)])
    assert text.endswith(f"It can run, with a context of {CONTEXT} tokens.\n")


def test_inspect_counts_the_cache(toy_model):
    def cache(*flags):
        return inspect(toy_model, *flags)["memory"]["kv_cache"]

    values = LAYERS * 4096 * 32
    assert cache("-c", 4096) == pytest.approx(values * (2 + 2), rel=0.02)
    assert cache("-c", 4096, "-ctk", "q8_0") == pytest.approx(values * (34 / 32 + 2), rel=0.02)


def test_inspect_says_why_a_model_cannot_run(vocabulary, tmp_path):
    assert "only a vocabulary" in keel("inspect", vocabulary).stdout
    tensors = random_tensors()
    tensors["output.weight"][0, 0] = np.inf
    odd = {"odd.number": float("nan"), "odd.text": b"a\xffb", "odd.list": [1.5, 2.0]}
    found = inspect(write_model(tmp_path / "m.gguf", tensors, odd), "--check-tensors")
    assert [found["metadata"][key] for key in odd] == [None, "a\ufffdb", [1.5, 2.0]]
    assert "output.weight" in found["verdict"]["cause"]

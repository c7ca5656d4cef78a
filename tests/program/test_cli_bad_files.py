"""Every bad model file gets exit status 1 and one message with its cause and its remedy."""

import struct

import gguf
import numpy as np
import pytest
import safetensors.numpy

from harness import keel, refusal
from toy_gguf import VOCAB, WIDTH, random_tensors, write_model

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
QUERY = "blk.1.attn_q.weight"


def assert_refused(path, cause, remedy):
    got_cause, got_remedy = refusal("run", "-m", path, "-p", "hi", "-n", 4)
    assert cause in got_cause
    assert remedy in got_remedy


@pytest.mark.parametrize(
    ("contents", "cause", "remedy"),
    [
        (b"", "empty", "download it again"),
        (LFS_POINTER, "Git LFS pointer", "git lfs pull"),
        (b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>", "HTML", "download"),
        (b"lmgg" + bytes(64), "legacy GGML", "GGUF"),
        (b"fmgg" + struct.pack("<I", 1) + bytes(64), "legacy GGMF", "GGUF"),
        (b"tjgg" + struct.pack("<I", 3) + bytes(64), "legacy GGJT", "GGUF"),
        (safetensors.numpy.save({"a": np.zeros(4, np.float32)}), "safetensors", "keel convert"),
    ],
    ids=["empty", "lfs", "html", "ggml", "ggmf", "ggjt", "safetensors"],
)
def test_not_a_gguf_file(tmp_path, contents, cause, remedy):
    path = tmp_path / "my model.gguf"
    path.write_bytes(contents)
    assert_refused(path, cause, remedy)


@pytest.mark.parametrize(
    "command", ["run -p hi", "tokenize -p hi", "perplexity -p hi", "bench", "inspect"]
)
def test_truncated(toy_model, tmp_path, command):
    whole, path = toy_model.read_bytes(), tmp_path / "cut.gguf"
    path.write_bytes(whole[:50000])
    cause, remedy = refusal(*command.split(), "-m", path)
    assert all(str(part) in cause for part in (path, "truncated", 50000, len(whole)))
    assert "download" in remedy


def test_missing_file_and_folder(tmp_path):
    assert_refused(tmp_path / "absent.gguf", "No such file", "check the path")
    assert_refused(tmp_path, "folder", "")


def test_big_endian(tmp_path):
    path = write_model(tmp_path / "m.gguf", endianess=gguf.GGUFEndian.BIG)
    assert_refused(path, "big-endian", "little-endian")


@pytest.fixture
def shards(tmp_path):
    write_model(tmp_path / "m.gguf", split_max_tensors=8)
    return sorted(tmp_path.glob("m-*-of-00003.gguf"))


def test_any_shard_names_the_model(toy_model, shards):
    answers = {
        keel("run", "-m", path, "-p", "hi", "-n", 16, "-s", 1).stdout
        for path in [toy_model, *shards]
    }
    assert len(shards) == 3
    assert len(answers) == 1


def test_shards_joined_with_cat(shards, tmp_path):
    joined = tmp_path / "joined.gguf"
    joined.write_bytes(b"".join(shard.read_bytes() for shard in shards))
    assert_refused(joined, "joined with cat", "keep the shards apart")


def test_missing_shard(shards):
    shards[1].unlink()
    assert_refused(shards[0], shards[1].name, "shard")


@pytest.mark.parametrize(
    ("architecture", "keys", "cause", "remedy"),
    [
        ("clip", {"general.type": "mmproj"}, "vision projector", "without mmproj"),
        ("llama", {"general.type": "adapter", "adapter.type": "lora"}, "LoRA", "--lora"),
        ("mamba", {}, "unsupported architecture mamba", "qwen3"),
        ("llama", {"llama.attention.head_count": 0}, "llama.attention.head_count", "download"),
        ("llama", {"llama.block_count": 2**31}, "llama.block_count", "download"),
        ("llama", {"llama.embedding_length": "wide"}, "llama.embedding_length", "download"),
        ("llama", {"tokenizer.ggml.bos_token_id": VOCAB}, "bos_token_id", "download"),
    ],
)
def test_wrong_metadata(tmp_path, architecture, keys, cause, remedy):
    path = write_model(tmp_path / "m.gguf", keys=keys, architecture=architecture)
    assert_refused(path, cause, remedy)


def with_one_nan():
    values = random_tensors()[QUERY]
    values[3, 5] = np.nan
    return values


@pytest.mark.parametrize(
    ("replacement", "cause"),
    [
        (None, "missing"),
        (np.zeros((WIDTH, 32), np.float32), "shape"),
        ((np.zeros((WIDTH, 66), np.uint8), gguf.GGMLQuantizationType.TQ2_0), "TQ2_0"),
        (with_one_nan(), "NaN"),
    ],
    ids=["missing", "misshapen", "type", "nan"],
)
def test_wrong_tensor(tmp_path, replacement, cause):
    tensors = random_tensors() | {QUERY: replacement}
    kept = {name: values for name, values in tensors.items() if values is not None}
    got_cause, _ = refusal("run", "-m", write_model(tmp_path / "m.gguf", kept), "-p", "hi")
    assert cause in got_cause
    assert QUERY in got_cause


def test_a_model_that_cannot_fit(tmp_path):
    wide = {"llama.block_count": 400}
    layer = {name: values for name, values in random_tensors().items() if "blk.0." in name}
    tensors = random_tensors() | {
        name.replace(".0.", f".{index}."): values.astype(np.float16) if values.ndim > 1 else values
        for index in range(400)
        for name, values in layer.items()
    }
    path = write_model(tmp_path / "m.gguf", tensors, wide)
    cause, remedy = refusal("run", path, "-p", "hi", "-c", 2**24, "-ctk", "f32", "-ctv", "f32")
    assert "not enough memory" in cause
    assert "would fit" in remedy


def test_convert_never_overwrites_its_input(tmp_path):
    path = write_model(tmp_path / "m.gguf")
    before, link = path.read_bytes(), tmp_path / "link.gguf"
    link.symlink_to(path)
    for output in path, link:
        assert "input" in refusal("convert", path, output, "--force")[0]
    assert path.read_bytes() == before

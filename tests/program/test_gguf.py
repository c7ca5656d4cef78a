"""The reader and the writer, against files from the gguf package and llama-gguf-split."""

import gguf
import numpy as np
import pytest

from harness import llama_cpp, tool

Kind = gguf.GGUFValueType
SAMPLES = {
    Kind.UINT8: 255,
    Kind.INT8: -128,
    Kind.UINT16: 65535,
    Kind.INT16: -2,
    Kind.UINT32: 2**32 - 1,
    Kind.INT32: -3,
    Kind.UINT64: 2**64 - 1,
    Kind.INT64: -(2**63),
    Kind.FLOAT32: 0.5,
    Kind.FLOAT64: 0.1,
    Kind.BOOL: True,
    Kind.STRING: "naïve text",
}
# The package's size for Q8_1, which no published file holds, is not ggml's.
TYPES = [kind for kind in gguf.GGMLQuantizationType if kind.name != "Q8_1"]


def write(path, alignment=None, **options):
    """A file with every kind of value, and a tensor of each type."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    for kind, sample in SAMPLES.items():
        writer.add_key_value(f"one.{kind.name}", sample, kind)
        writer.add_key_value(f"many.{kind.name}", [sample] * 3, Kind.ARRAY, kind)
    random = np.random.default_rng(0)
    for kind in TYPES:
        data = random.integers(0, 256, (3, 11, gguf.GGML_QUANT_SIZES[kind][1] * 2), np.uint8)
        writer.add_tensor(kind.name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def copied(path):
    tool("gguf_copy", path, path.parent / "copy")
    return (path.parent / "copy").read_bytes()


def refusal(path):
    return tool("gguf_copy", path, path.parent / "copy", status=1).stderr


@pytest.fixture
def whole(tmp_path):
    return write(tmp_path / "whole.gguf")


@pytest.mark.parametrize("alignment", [None, 8, 4096])
def test_a_copy_has_the_bytes_that_gguf_writes(whole, tmp_path, alignment):
    assert copied(write(tmp_path / "aligned.gguf", alignment)) == whole.read_bytes()


def test_version_2_is_read(whole, tmp_path):
    (tmp_path / "old.gguf").write_bytes(b"GGUF\2" + whole.read_bytes()[5:])
    assert copied(tmp_path / "old.gguf") == whole.read_bytes()


def test_big_endian_is_named(tmp_path):
    assert "big-endian" in refusal(write(tmp_path / "big.gguf", endianess=gguf.GGUFEndian.BIG))


def test_safetensors_are_named_with_the_way_to_run_them(tmp_path):
    safetensors = pytest.importorskip("safetensors.numpy")
    folder = tmp_path / "model"
    folder.mkdir()
    safetensors.save_file({"a": np.zeros(4, np.float32)}, folder / "model.safetensors")
    for path, words in (folder, "folder of safetensors"), (folder / "model.safetensors", "a safe"):
        message = refusal(path)
        assert words in message and "keel convert" in message and "-hf" in message


@pytest.fixture(params=["gguf", "gguf, small first", "llama.cpp", "llama.cpp, small first"])
def shards(request, whole, tmp_path):
    small = "small" in request.param
    if request.param.startswith("gguf"):
        write(tmp_path / "my set.gguf", split_max_tensors=12, small_first_shard=small)
    else:
        flags = ["--split-max-tensors", 12] + ["--no-tensor-first-split"] * small
        llama_cpp("llama-gguf-split", *flags, whole, tmp_path / "my set")
    found = sorted(tmp_path.glob("my set-*"))
    assert len(found) >= 3
    return found


def test_a_split_file_is_read_from_any_shard(whole, shards):
    for shard in shards:
        assert copied(shard) == whole.read_bytes()


def test_shards_joined_with_cat_are_named(shards, tmp_path):
    (tmp_path / "joined.gguf").write_bytes(b"".join(shard.read_bytes() for shard in shards))
    assert "joined with cat" in refusal(tmp_path / "joined.gguf")


def test_a_missing_shard_is_named(shards):
    shards[1].unlink()
    assert f"missing: there is no {shards[1]}" in refusal(shards[2])


def test_a_merged_file_is_read(whole, tmp_path):
    write(tmp_path / "set.gguf", split_max_tensors=12)
    llama_cpp("llama-gguf-split", "--merge", min(tmp_path.glob("set-*")), tmp_path / "merged.gguf")
    assert copied(tmp_path / "merged.gguf") == whole.read_bytes()

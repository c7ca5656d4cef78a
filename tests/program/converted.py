"""Converts checkpoints, and reads the results with the gguf package and with llama.cpp."""

import json
import struct

import pytest

from harness import keel, llama_cpp


def convert(source, output, kind="F32", *flags):
    keel("convert", source, output, kind, "--force", *flags)
    return output


def edit_json(path, change):
    """`change` alters the loaded object in place."""
    contents = json.loads(path.read_text())
    change(contents)
    path.write_text(json.dumps(contents))


def read_keys(path):
    fields = pytest.importorskip("gguf").GGUFReader(path).fields
    return {key: field.contents() for key, field in fields.items()}


def read_tensors(path):
    return {tensor.name: tensor for tensor in pytest.importorskip("gguf").GGUFReader(path).tensors}


def llama_token_ids(path, text):
    text_path = path.with_suffix(".txt")
    text_path.write_text(text)
    flags = ["--ids", "--no-escape", "--log-disable"]
    return json.loads(llama_cpp("llama-tokenize", "-m", path, "-f", text_path, *flags).stdout)


def llama_log_probs(path, text, context):
    """The first `context` ids, and the log-probabilities that follow each of their second half.

    llama-perplexity stores them in 16 bits, and raises any that is 16 or more below its row's best.
    """
    numpy = pytest.importorskip("numpy")
    text_path, saved = path.with_suffix(".txt"), path.with_suffix(".logits")
    text_path.write_text(text)
    flags = ["-c", context, "-b", context, "--chunks", 1, "-t", 1, "--no-warmup", "-fit", "off"]
    flags += ["-fa", "off", "-ctk", "f32", "-ctv", "f32", "--kl-divergence-base", saved]
    llama_cpp("llama-perplexity", "-m", path, "-f", text_path, *flags)
    data = saved.read_bytes()
    magic, _, vocabulary, _ = struct.unpack_from("<8s3i", data)
    assert magic == b"_logits_"
    ids = numpy.frombuffer(data, "<i4", context, 20)
    row = [("scale", "<f4"), ("least", "<f4"), ("codes", "<u2", vocabulary + vocabulary % 2)]
    rows = numpy.frombuffer(data, row, offset=20 + ids.nbytes)
    values = rows["codes"][:, :vocabulary] * rows["scale"][:, None] + rows["least"][:, None]
    return ids.tolist(), values

"""Every architecture and music network gives the numbers that are recorded in recorded.json.

They come from the CPU's portable tier, which every machine has. On the kind of system that recorded
them every bit must match; another C library or processor may round otherwise, so there a sample
must be close. After a change that is meant to alter them, record them again:

    KEEL_RECORD=1 scripts/python.sh -m pytest tests/program/test_recorded.py
"""

import hashlib
import json
import os
import platform
from pathlib import Path

import gguf
import numpy as np
import pytest

from acestep_files import part
from harness import KEEL, tool
from model_files import ModelFile, logits, relative_error
from music import acestep_cases, minimax_cases, minimax_fixture, vocoders
from music.acestep_fixture import vae_parameters
from music.files import write_gguf

RECORD = Path(__file__).with_name("recorded.json")
SYSTEM = " ".join([platform.machine(), *platform.libc_ver()])
SAMPLES = 8


@pytest.fixture(autouse=True)
def portable_tier(monkeypatch):
    monkeypatch.setenv("KEEL_CPU", "portable")


def check(name, values, limit=1e-4):
    values = values.ravel()
    digest = hashlib.sha256(values.tobytes()).hexdigest()[:16]
    sample = values[np.linspace(0, values.size - 1, SAMPLES, dtype=int)]
    record = json.loads(RECORD.read_text())
    if os.environ.get("KEEL_RECORD"):
        record[name] = [SYSTEM, digest, [float(f"{value:.6g}") for value in sample]]
        rows = (f"{json.dumps(key)}: {json.dumps(row)}" for key, row in sorted(record.items()))
        RECORD.write_text("{\n" + ",\n".join(rows) + "\n}\n")
    system, wanted_digest, wanted_sample = record[name]
    assert relative_error(sample, np.float32(wanted_sample)) < limit
    assert digest == wanted_digest or system != SYSTEM


SIZES = {"embedding_length": 64, "feed_forward_length": 96, "attention.key_length": 32}
EXPERTS = {"expert_count": 5, "expert_used_count": 2}
YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}
GEMMA = {"block_count": 3, "attention.sliding_window": 9, "attention.sliding_window_pattern": 2}
GEMMA |= {"rope.scaling.factor": 8.0, "final_logit_softcapping": 5.0}
TEXT_MODELS = {
    "llama": ("llama", {}, ()),
    "mixtral": ("llama", EXPERTS, ("output",)),
    "qwen2": ("qwen2", YARN, ("output", "biases")),
    "qwen3": ("qwen3", {}, ("head_norms",)),
    "qwen3moe": ("qwen3moe", EXPERTS | {"expert_feed_forward_length": 32}, ("head_norms",)),
    "gemma3": ("gemma3", GEMMA, ("head_norms", "post_norms")),
    "lfm2": ("lfm2", {"shortconv.l_cache": 3}, ("head_norms",)),
}


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_text_model(name, tmp_path):
    architecture, keys, extras = TEXT_MODELS[name]
    model = ModelFile(architecture, SIZES | keys, extras)
    if name == "llama":
        model.tensors["rope_freqs.weight"] = np.linspace(1, 8, 16, dtype=np.float32)
    if name == "lfm2":
        model.convolve_in_first_layer()
    ids = [i * 37 % 261 for i in range(70)]

    def run(cache):
        path = model.write(tmp_path / "model.gguf")
        return logits(path, ids, tmp_path, batch=33, singly=4, keys=cache, values=cache)

    check(f"{name} F32", run("f32"))
    for tensor, weights in model.tensors.items():
        if weights.ndim > 1 and "shortconv.conv" not in tensor:
            model.types[tensor] = gguf.GGMLQuantizationType.Q8_0
            model.tensors[tensor] = gguf.quantize(weights, model.types[tensor])
    check(f"{name} Q8_0", run("f16"), limit=0.1)


FLOW_INPUTS = [acestep_cases.CONDITION, acestep_cases.SKETCH, acestep_cases.LATENTS]
ACESTEP = {
    "states": (["text"], [np.int32(acestep_cases.TOKENS)]),
    "logits": (["wordy language"], [np.int32(acestep_cases.TOKENS)]),
    "condition": (["turbo", "xl"], [acestep_cases.LYRIC_ROWS, acestep_cases.TEXT_ROWS]),
    "sketch": (["turbo", "xl"], [np.int32(acestep_cases.SOME_CODES)]),
    "velocities": (["turbo", "xl"], [*FLOW_INPUTS, np.float32([acestep_cases.TIME])]),
}


@pytest.mark.parametrize("what", ACESTEP)
def test_acestep(what, tmp_path):
    files, inputs = ACESTEP[what]
    paths = [tmp_path / f"{place}.bin" for place in range(len(inputs) + 1)]
    for path, values in zip(paths[1:], inputs, strict=True):
        path.write_bytes(np.asarray(values).tobytes())
    for file in files:
        tool("run_acestep", what, part(file), *paths)
        check(f"acestep {file} {what}", np.fromfile(paths[0], np.float32))


def test_minimax(tmp_path):
    minimax_fixture.write_minimaxmusic_cpp(tmp_path, {})
    inputs = {
        "language": [minimax_cases.language_inputs()],
        "depth": [minimax_cases.depth_inputs()],
        "condition": [minimax_cases.condition_inputs()],
        "flow": minimax_cases.flow_inputs(),
    }
    for name, arrays in inputs.items():
        arguments = tmp_path, json.dumps(minimax_cases.SONG), "cpu", name, minimax_cases.FLOW_TIME
        done = tool("minimax_part", *arguments, stdin=b"".join(a.tobytes() for a in arrays))
        output = done.stdout.encode(errors="surrogateescape")
        check(f"minimax {name}", np.frombuffer(output, np.float32))


@pytest.mark.parametrize("kind", ["oobleck", "minimax"])
def test_vocoder(kind, tmp_path):
    model, latents, samples = (tmp_path / name for name in ("model.gguf", "latents", "samples"))
    if kind == "oobleck":
        write_gguf(model, kind, {}, vae_parameters(vocoders.OOBLECK), "F32")
    else:
        write_gguf(model, kind, {}, vocoders.vocoder_parameters(vocoders.MINIMAX), "F32")
    vocoders.latents(kind)[:4].tofile(latents)
    tool("vocode", kind, model, latents, samples, 0, "cpu", 2, KEEL)
    check(f"{kind} vocoder", np.fromfile(samples, np.float32))

"""keel itself on old x86-64 processors, under qemu-user. `make emulate` runs these."""

import gguf
import pytest

from harness import KEEL, keel, run
from toy_gguf import random_tensors, words, write_model


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    kinds = gguf.GGMLQuantizationType
    tensors = random_tensors()
    for name, values in tensors.items():
        if values.ndim == 2:
            kind = kinds.Q4_0 if "ffn" in name else kinds.Q8_0
            tensors[name] = gguf.quantize(values, kind), kind
    path = write_model(tmp_path_factory.mktemp("emulated") / "toy.gguf", tensors)
    return ["run", "-m", path, "--device", "cpu", "-p", words(40), "-n", 48, "-s", 7, "-t", 2]


@pytest.mark.parametrize(
    ("processor", "tier"), [("Nehalem", "portable"), ("IvyBridge", "portable"), ("Haswell", "avx2")]
)
def test_the_tier_fits_the_processor(arguments, processor, tier):
    emulated = run("qemu-x86_64", "-cpu", processor, KEEL, *arguments, env={"KEEL_CPU": ""})
    assert f", {tier}, 2 threads" in emulated.stderr
    assert len(emulated.stdout) > 40
    assert emulated.stdout == keel(*arguments, env={"KEEL_CPU": tier}).stdout

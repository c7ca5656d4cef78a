"""ACE-Step's LoRA adapters against PEFT, and the weights that stay loaded between requests."""

import json
import re

import numpy as np
import pytest

import vulkan_drivers
from acestep_files import arguments, models, sing
from harness import keel, refusal
from music import acestep_lora as lora
from music.parameters import relative_rms, saved_outputs
from stand_ins import IS_FULL
from studios import Studio

WANTED = saved_outputs("acestep_lora")
REQUEST = lora.REQUEST | {"adapter_scale": lora.SCALE}
QUERY = "base_model.model.layers.0.self_attn.q_proj"


@pytest.fixture
def folder(tmp_path):
    return models(tmp_path, "text", lora.MODEL, "coarse vae")


@pytest.fixture(scope="module")
def adapters(tmp_path_factory):
    made, tensors = tmp_path_factory.mktemp("adapters"), lora.peft_tensors()
    lora.write_peft(made / "a singer", tensors)
    lora.write_peft(made / "diffusers", lora.peft_tensors(diffusers=True))
    named = {name.replace(".weight", ".default.weight"): tensors[name] for name in tensors}
    lora.write_peft(made / "stabilized", named, use_rslora=True)
    lora.write_peft(made / "negated", {name: -abs(tensors[name]) for name in tensors})
    lora.write_safetensors(made / "comfy.safetensors", lora.comfyui_tensors(), bf16=True)
    return made


@pytest.mark.parametrize(
    ("name", "saved", "device"),
    [
        ("a singer", "plain", "cpu"),
        ("diffusers", "plain", "cpu"),
        ("stabilized", "rslora", "cpu"),
        ("comfy.safetensors", "plain", "cpu"),
        ("comfy", "plain", "vulkan0"),
    ],
)
def test_an_adapted_song_matches_pefts(folder, adapters, name, saved, device):
    env = vulkan_drivers.only(vulkan_drivers.lavapipe()) if device != "cpu" else None
    flags = "--adapters", adapters, "-t", 1
    samples, _ = sing(folder, REQUEST | {"adapter": name}, device, flags, env=env)
    assert relative_rms(samples[:: lora.SAMPLE_STRIDE], WANTED[saved]) < 1e-4


def test_a_scale_of_zero_is_no_adapter(folder, adapters):
    plain, _ = sing(folder, REQUEST, flags=["-t", 1])
    assert relative_rms(plain[:: lora.SAMPLE_STRIDE], WANTED["plain"]) > 0.05
    request = REQUEST | {"adapter": "comfy", "adapter_scale": 0}
    assert (
        relative_rms(sing(folder, request, flags=["--adapters", adapters, "-t", 1])[0], plain)
        < 1e-5
    )


def test_the_server_takes_an_adapter(folder, adapters, tmp_path):
    request = REQUEST | {"adapter": "a singer", "output_format": "wav32"}
    flags = "--adapters", adapters
    keel(*arguments(folder, request), *flags, "-o", tmp_path / "song.wav")
    with Studio(tmp_path / "takes", *flags, models=folder) as studio:
        assert studio.run("/synth", request)[0][1] == (tmp_path / "song.wav").read_bytes()


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("changes", "settings", "words"),
    [
        ({f"{QUERY}.lora_magnitude_vector": ones(64)}, {}, "lora_magnitude_vector, which is no"),
        ({"lycoris_layers_0_mlp_up_proj.lokr_w1": ones(2, 2)}, {}, "DoRA, LoKr"),
        ({f"{QUERY}.lora_B.weight": None}, {}, "of one rank for layers.0.self_attn.q_proj"),
        ({f"{QUERY}.lora_A.weight": ones(5, 7)}, {}, "by 7, but in"),
        ({f"{QUERY}.lora_down.weight": ones(5, 7)}, {}, "has both"),
        ({f"{QUERY}.alpha": ones(2)}, {}, "the alpha for"),
        ({f"layers.9.mlp.up_proj.lora_{x}.weight": ones(1, 1) for x in "AB"}, {}, "layers.9.mlp"),
        ({}, {"lora_alpha": "12"}, "the alpha for"),
        ({}, {"alpha_pattern": {"layers.[0-1].*": 1}}, "regular expression"),
        ({}, {"init_lora_weights": "pissa"}, "changed base weights"),
        ({}, None, "adapter_config.json is missing"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_an_adapter_is_applied_whole_or_refused(folder, tmp_path, changes, settings, words):
    tensors = {name: t for name, t in (lora.peft_tensors() | changes).items() if t is not None}
    lora.write_peft(tmp_path / "bad", tensors, **settings or {})
    if settings is None:
        (tmp_path / "bad/adapter_config.json").unlink()
    flags = "--adapters", tmp_path, "-o", tmp_path / "a.wav"
    assert words in refusal(*arguments(folder, REQUEST | {"adapter": "bad"}), *flags)[0]


def test_a_request_names_only_what_is_in_the_folder(folder, adapters, tmp_path):
    for name in "../comfy.safetensors", str(adapters / "comfy.safetensors"), "adapter":
        flags = "--adapters", adapters / "a singer", "-o", tmp_path / "a.wav"
        cause, _ = refusal(*arguments(folder, REQUEST | {"adapter": name}), *flags)
        assert "does not have the adapter" in cause


@pytest.mark.parametrize("device", ["cpu"] + ["vulkan0"] * IS_FULL)
def test_requests_in_turn_keep_their_weights_and_change_no_song(tmp_path, adapters, device):
    """Each has other sizes. The adapters are of one shape, and differ only in their numbers."""
    folder = models(tmp_path, "text", lora.MODEL, "coarse vae", kind="BF16")
    env = vulkan_drivers.only(vulkan_drivers.lavapipe()) if device != "cpu" else None
    short = {"caption": "cello", "seed": 1, "inference_steps": 1, "output_format": "wav32"}
    requests = {
        "a": short | {"audio_codes": "1,2", "adapter": "a singer"},
        "b": short | {"audio_codes": "3," * 30, "lyrics": "la " * 9, "adapter": "a singer"},
        "c": short | {"audio_codes": "4", "adapter": "negated"},
    }
    for name, request in requests.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(request))
    flags = (
        "music",
        "-m",
        folder,
        "--adapters",
        adapters,
        "-dev",
        device,
        "-t",
        1,
        "-v",
        "--request",
    )
    said = keel(*flags, *(tmp_path / f"{name}.json" for name in requests), env=env).stderr
    kept = [re.findall(r"the ([\w ]+) is still loaded", run) for run in said.split("wrote")[:3]]
    assert [len(each) for each in kept] == [0, 5, 4] and "diffusion transformer" not in kept[2]
    for name in "bc":
        keel(*flags, tmp_path / f"{name}.json", "-o", tmp_path / f"{name}.wav", env=env)
        assert (tmp_path / f"{name}.wav").read_bytes() == (tmp_path / f"{name}0.wav").read_bytes()

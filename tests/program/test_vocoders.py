"""Both vocoders against diffusers' saved outputs; scripts/music/vocoders.py has the cases."""

import numpy as np
import pytest

import vulkan_drivers
from harness import KEEL, tool
from music import vocoders
from music.acestep_fixture import vae_parameters
from music.files import write_gguf
from music.parameters import relative_rms, saved_outputs

KINDS = ["oobleck", "minimax"]


def parameters(kind, **changes):
    if kind == "oobleck":
        return vae_parameters(vocoders.OOBLECK | changes)
    return vocoders.vocoder_parameters(vocoders.MINIMAX | changes)


@pytest.fixture
def decode(tmp_path):
    """Returns the samples; or the message, for a status other than zero."""

    def run(kind, tensors=None, latents=None, tile=0, stored="F32", device="cpu", **options):
        model, given, out = (tmp_path / name for name in ("model.gguf", "latents", "samples"))
        write_gguf(model, kind, options.pop("keys", {}), tensors or parameters(kind), stored)
        (vocoders.latents(kind) if latents is None else latents).tofile(given)
        done = tool("vocode", kind, model, given, out, tile, device, 2, KEEL, **options)
        return done.stderr if done.returncode else np.fromfile(out, np.float32).reshape(-1, 2)

    return run


def check(kind, samples):
    error = relative_rms(samples[vocoders.KEPT], saved_outputs("vocoders")[kind])
    print(f"{kind}: {error:.1e}")
    assert error < 1e-5


@pytest.mark.parametrize("kind", KINDS)
def test_matches_diffusers_and_tiles_change_no_bit(decode, kind):
    whole = decode(kind)
    check(kind, whole)
    assert np.array_equal(decode(kind, tile=1, stored="BF16"), whole)


@pytest.mark.parametrize("kind", KINDS)
def test_matches_diffusers_on_vulkan(decode, kind, tmp_path):
    only = vulkan_drivers.only(vulkan_drivers.install(tmp_path))
    check(kind, decode(kind, tile=13, device="vulkan0", env=only))


def test_weight_norm_may_be_folded_or_parametrized_under_long_names(decode):
    tensors = parameters("minimax")
    check("minimax", decode("minimax", vocoders.folded(tensors)))

    names = [
        name.replace("weight_g", "parametrizations.weight.original0").replace(
            "weight_v", "parametrizations.weight.original1"
        )
        for name in tensors
    ]
    stored = {
        f"_audiocpp.{index}" if len(name) > 50 else name: values
        for index, (name, values) in enumerate(zip(names, tensors.values(), strict=True))
    }
    assert set(stored) != set(names)
    check("minimax", decode("minimax", stored, keys={"audiocpp.tensor_names": names}))


@pytest.mark.parametrize(("kind", "samples"), [("oobleck", 1920), ("minimax", 512)])
def test_no_frames_and_one_frame(decode, kind, samples):
    for frames in 0, 1:
        assert len(decode(kind, latents=vocoders.latents(kind)[:frames])) == frames * samples


UNIT = "decoder.block.1.res_unit2"


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        (f"{UNIT}.snake2.beta", None, "is missing"),
        (f"{UNIT}.conv1.weight_g", None, "is missing"),
        (f"{UNIT}.conv1.bias", None, "is missing"),
        (f"{UNIT}.conv1.weight_v", lambda w: w[:, 1:], "has shape [20, 19, 7]"),
        (f"{UNIT}.conv1.weight_v", lambda w: w[:, :, 1:], "has a kernel of 6"),
        ("decoder.block.1.conv_t1.weight_v", lambda w: w[:, :, 2:], "twice an even stride"),
        (f"{UNIT}.conv2.weight_v", lambda w: w * np.nan, "holds a NaN"),
    ],
)
def test_a_bad_tensor_is_named(decode, name, change, words):
    tensors = parameters("oobleck")
    values = tensors.pop(name)
    if change:
        tensors[name] = np.ascontiguousarray(change(values))
    message = decode("oobleck", tensors, status=1)
    assert f"tensor {name} " in message
    assert words in message


def test_other_models_are_refused(decode):
    assert "decoder.conv1.weight is missing" in decode("oobleck", parameters("minimax"), status=1)
    assert "1 audio channels" in decode(
        "oobleck", parameters("oobleck", audio_channels=1), status=1
    )
    deep = parameters("oobleck", downsampling_ratios=[2] * 8, channel_multiples=[1] * 8)
    assert "more than 7 blocks" in decode("oobleck", deep, status=1)
    gap = parameters("oobleck")
    assert "decoder.block.2." in decode(
        "oobleck", {name: gap[name] for name in gap if ".block.2." not in name}, status=1
    )


def test_a_nan_among_the_latents_is_an_error(decode):
    latents = vocoders.latents("minimax")
    latents[-1, -1] = np.nan
    assert "the vocoder gave a NaN" in decode("minimax", latents=latents, status=1)

"""`keel music` with ACE-Step: requests, files, repeatability and memory."""

import json
import os
import re
import subprocess
import wave

import numpy as np
import pytest

import vulkan_drivers
from acestep_files import QUICK_SET, arguments, completed, models, part, refused, sing
from fake_hub import REPO, FakeHub
from harness import KEEL, keel, refusal
from music import acestep_cases as cases
from music import acestep_fixture as fixture
from music.parameters import relative_rms

SHORT = {"caption": "slow cello, rain", "duration": 10, "seed": 1}
GIVEN = {"caption": "slow cello", "audio_codes": "5,63999,0,77", "seed": 3, "inference_steps": 2}


def test_the_fixtures_turn_a_caption_into_audio(tmp_path):
    path = tmp_path / "song.wav"
    folder = models(tmp_path, "language", "text", "turbo", "vae", kind="BF16")
    flags = "-p", "slow cello", "--duration", 10, "--seed", 1, "--device", "cpu"
    done = keel("music", "--models", folder, *flags, "-o", path)
    with wave.open(str(path)) as song:
        assert song.getparams()[:4] == (2, 2, 48000, 480000)
    plans = [found.start() for found in re.finditer("memory for the", done.stderr)]
    assert len(plans) == 6 and max(plans) < done.stderr.index("lyrics and fields")


def test_a_seed_repeats_a_song_and_so_does_its_completed_request(tmp_path):
    folder = models(tmp_path, *QUICK_SET, kind="BF16")
    first, _ = sing(folder, SHORT)
    assert np.array_equal(sing(folder, SHORT)[0], first)
    request = completed(folder, SHORT)
    without_language = models(tmp_path, *QUICK_SET[1:], kind="BF16")
    assert np.array_equal(sing(without_language, request)[0], first)
    assert relative_rms(sing(without_language, request | {"seed": 4})[0], first) > 0.1
    assert completed(folder, SHORT | {"lm_seed": 4})["audio_codes"] != request["audio_codes"]


def test_what_is_given_is_kept_and_the_rest_is_filled_in(tmp_path):
    given = SHORT | {"lyrics": "la\nla", "bpm": 61, "use_cot_caption": False, "duration": 10.5}
    got = completed(models(tmp_path, "language", kind="BF16"), given | {"keyscale": "bb MINOR"})
    assert got.items() >= given.items() and got["keyscale"] == "Bb minor"
    assert got["timesignature"] in "2346" and got["vocal_language"]
    assert len(got["audio_codes"].split(",")) == 52


def test_an_instrumental_is_known_however_it_is_typed(tmp_path):
    request = SHORT | {"lyrics": " [instrumental] \r\n\n", "use_cot_caption": False}
    got = completed(models(tmp_path, "language", kind="BF16"), request)
    assert (got["lyrics"], got["vocal_language"]) == ("[Instrumental]", "unknown")


def test_blank_codes_are_no_codes(tmp_path):
    got = completed(models(tmp_path, "language", kind="BF16"), SHORT | {"audio_codes": " \n"})
    assert len(got["audio_codes"].split(",")) == 50


def test_a_request_runs_without_the_language_model(tmp_path):
    """The fields are those of acestep.cpp's dit-only example, which names a model it never runs."""
    request = SHORT | {"lm_model": "acestep-5Hz-lm-4B-Q8_0.gguf", "lyrics": "", "bpm": 90}
    request |= {"keyscale": "C minor", "timesignature": "4", "vocal_language": "en"}
    request |= {"inference_steps": 8, "guidance_scale": 1.0, "shift": 3.0}
    asked, printed = sing(models(tmp_path, *QUICK_SET, kind="BF16"), request, flags=["--no-lm"])
    assert len(asked) == 10 * 200
    assert not re.search("language model|detokenizer|warning", printed.replace(str(tmp_path), ""))
    absent, printed = sing(models(tmp_path, *QUICK_SET[1:], kind="BF16"), request)
    assert np.array_equal(absent, asked) and "has no language model" in printed


def test_without_the_language_model_a_song_lasts_30_seconds(tmp_path):
    samples, _ = sing(models(tmp_path, *QUICK_SET[1:]), {"caption": "x", "inference_steps": 1})
    assert len(samples) == 30 * 200


def test_a_language_model_that_was_meant_to_run_is_not_skipped(tmp_path):
    whole = models(tmp_path, *QUICK_SET, kind="BF16")
    assert "'lm_model' names" in refused(whole, SHORT | {"lm_model": "misspelled"})
    folder = models(tmp_path, *QUICK_SET[1:])
    assert "the language model" in refusal(*arguments(folder, SHORT), "--codes-only")[0]
    with part("language", "BF16").open("rb") as language:
        (folder / "cut.gguf").write_bytes(language.read(1000))
    message = refused(folder, SHORT)
    assert "the language model" in message and "cut.gguf" in message


def test_a_rewritten_caption_is_shown_whole(tmp_path):
    folder, request = models(tmp_path, "wordy language"), SHORT | {"lyrics": "la"}

    def shown(request):
        done = keel(*arguments(folder, request), "--codes-only")
        lines = re.findall("^keel: caption: (.*)$", done.stderr, re.MULTILINE)
        return lines, json.loads(done.stdout)["caption"]

    lines, caption = shown(request | {"lm_temperature": 0})
    assert len(lines) > 1 and "".join(lines) == caption != SHORT["caption"]
    assert shown(request | {"use_cot_caption": False}) == ([], SHORT["caption"])


def test_codes_past_the_codebook_wrap_around_as_in_acestep_cpp(tmp_path):
    folder = models(tmp_path, *QUICK_SET[1:])
    high, low = (
        sing(folder, GIVEN | {"audio_codes": codes})[0] for codes in ["64000,7,65534", "0,7,1534"]
    )
    assert np.array_equal(high, low)


def peak_memory(folder, request):
    output = folder.parent / "song.wav"
    command = [KEEL, *arguments(folder, request), "-o", output]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        printed = process.stderr.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, printed
    with wave.open(str(output)) as song:
        assert song.getnframes() == request["duration"] * song.getframerate()
    return usage.ru_maxrss


def test_failure_d_a_caption_without_lyrics_for_360_seconds(tmp_path):
    folder = models(tmp_path, *QUICK_SET, kind="BF16")
    request = {"caption": "a long, slow song", "seed": 1, "inference_steps": 1}
    short, long = (peak_memory(folder, request | {"duration": length}) for length in [36, 360])
    assert long < 2 * short


def test_fewer_codes_than_the_transformer_takes_give_their_own_length(tmp_path):
    samples, printed = sing(
        models(tmp_path, *QUICK_SET[1:]), GIVEN | {"guidance_scale": 7, "duration": 10}
    )
    assert len(samples) == 4 * 200 // 5
    assert "guidance_scale is unused" in printed and "audio_codes: 0.8 s" in printed


def test_vulkan_gives_the_cpus_song(tmp_path):
    folder = models(tmp_path, "text", "xl", "coarse vae")
    request = GIVEN | {"guidance_scale": 3}
    env = vulkan_drivers.only(vulkan_drivers.lavapipe())
    samples, _ = sing(folder, request, "vulkan0", env=env)
    assert relative_rms(samples, sing(folder, request)[0]) < 1e-3


@pytest.mark.parametrize(
    "name, value, words",
    [
        ("caption", " ", "caption"),
        ("caption", "é!" * 300, "512 tokens"),
        ("lyrics", "la " * 100000, "2000 tokens"),
        ("lm_negative_prompt", "é!" * 300, "512 tokens"),
        ("bpm", 29, "30 to 300"),
        ("duration", 601, "10 to 600"),
        ("keyscale", "H major", "A to G"),
        ("timesignature", "5/4", '"6"'),
        ("vocal_language", "english", '"en"'),
        ("audio_codes", "1,65535", "65534"),
        ("audio_codes", "1," * 3000 + "1", "3000"),
        ("inference_steps", 101, "0 to 100"),
        ("guidance_scale", 0.5, "1 to 100"),
        ("lm_top_p", 1.5, "0 to 1"),
        ("custom_timesteps", "0.5,0.7,0", "falling"),
        ("custom_timesteps", "1,0,", "falling"),
        ("custom_timesteps", "1", "falling"),
        ("adapter", "jazz", "--adapters DIR"),
        ("solver", "heun", "stork4"),
        ("lm_mode", "understand", "generate, inspire or format"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_or_unbuilt_field_is_refused_by_name(tmp_path, name, value, words):
    message = refused(models(tmp_path, *QUICK_SET, kind="BF16"), SHORT | {name: value})
    assert f"'{name}'" in message and words in message


def test_acestep_cpps_defaults_are_all_taken(tmp_path):
    defaults = dict.fromkeys(["bpm", "duration", "lm_top_k", "guidance_scale", "shift"], 0)
    defaults |= dict.fromkeys(["dcw_scaler", "dcw_high_scaler", "cover_noise_strength"], 0.0)
    defaults |= dict.fromkeys(["lyrics", "keyscale", "timesignature", "vocal_language"], "")
    defaults |= dict.fromkeys(["custom_timesteps", "track", "adapter", "lm_model", "vae"], "")
    defaults |= dict.fromkeys(["adapter_scale", "audio_cover_strength", "latent_rescale"], 1.0)
    defaults |= {"task_type": "text2music", "solver": "euler", "lm_mode": "generate"}
    defaults |= {"dcw_mode": "low", "stork_substeps": 10, "repainting_end": -1.0}
    folder = models(tmp_path, *QUICK_SET[1:])
    samples, printed = sing(folder, GIVEN | defaults)
    assert "warning" not in printed
    assert np.array_equal(samples, sing(folder, GIVEN)[0])


def test_missing_parts_are_named(tmp_path):
    message = refused(models(tmp_path, "language", "turbo", kind="BF16"), SHORT)
    assert "text encoder" in message and "VAE" in message


def test_the_request_picks_among_several_transformers(tmp_path):
    both = models(tmp_path, "text", "turbo", "xl", "coarse vae")
    chosen, _ = sing(both, GIVEN | {"synth_model": part("xl").name})
    assert np.array_equal(chosen, sing(models(tmp_path, "text", "xl", "coarse vae"), GIVEN)[0])


def test_hf_fetches_the_files_that_the_request_names_and_no_others(tmp_path):
    small, xl = "acestep-5Hz-lm-0.6B-Q8_0.gguf", "acestep-v15-xl-sft-Q8_0.gguf"
    published = {"vae-BF16.gguf": "coarse vae", "Qwen3-Embedding-0.6B-Q8_0.gguf": "text", xl: "xl"}
    request = SHORT | {"synth_model": xl.removesuffix(".gguf"), "inference_steps": 1}
    request |= {"lm_model": small, "use_cot_caption": False, "lyrics": "la"}
    cache, output = tmp_path / "cache", tmp_path / "a.wav"
    with FakeHub() as hub:
        for name, which in (published | {small: "language"}).items():
            hub.files[name] = part(which, "BF16").read_bytes()
        hub.files["acestep-5Hz-lm-4B-Q8_0.gguf"] = b"large"
        hub.files["acestep-v15-turbo-Q8_0.gguf"] = b"turbo"
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(cache), "no_proxy": "*"}
        env["HF_HUB_OFFLINE"] = "0"
        flags = "music", "-hf", REPO, "--request", "-", "--device", "cpu", "--force", "-o", output

        def fetched(request, *more):
            keel(*flags, *more, env=env, stdin=json.dumps(request))
            return {path.name for path in cache.glob("*/snapshots/*/*")}

        assert fetched(request, "--no-lm") == set(published)
        assert fetched(request | {"audio_codes": "1,2"}) == set(published)
        assert fetched(request) == {*published, small}
        wrong = json.dumps(request | {"synth_model": "absent"})
        assert "it lacks absent.gguf" in refusal(*flags, env=env, stdin=wrong)[0]


NAN = np.full((64, 96), np.nan, np.float32)


@pytest.mark.parametrize(
    "config, tensors, words",
    [
        ({"num_hidden_layers": 4}, {}, "decoder.layers.3."),
        ({"num_hidden_layers": 2}, {}, "decoder.layers.2.scale_shift_table, which is past"),
        ({"num_lyric_encoder_hidden_layers": 2}, {}, "lyric_encoder.layers.2."),
        ({}, {"detokenizer.proj_out.bias": None}, "detokenizer.proj_out.bias is missing"),
        ({}, {"encoder.text_projector.bias": np.ones(64, np.float32)}, "projector.bias, which is"),
        (
            {},
            {f"decoder.layers.1.self_attn.{each}_norm.weight": None for each in "qk"},
            "q_norm.weight is missing",
        ),
        ({"patch_size": 0}, {}, "patch_size"),
        ({"patch_size": 3}, {}, "proj_in"),
        ({"fsq_input_levels": [8, 8, 8, 5, 5]}, {}, "fsq_input_levels"),
        ({}, {"silence_latent": np.ones((100, 64), np.float32)}, "silence_latent"),
        ({}, {"decoder.layers.1.mlp.down_proj.weight": NAN[:32]}, "do not fit together"),
        ({}, {"decoder.layers.1.mlp.down_proj.weight": NAN}, "NaN"),
    ],
)
def test_a_damaged_transformer_is_refused(tmp_path, config, tensors, words):
    folder = models(tmp_path, "text", "coarse vae")
    usual = cases.MODELS["turbo"]
    damaged = fixture.dit_parameters(usual) | tensors
    damaged = {name: values for name, values in damaged.items() if values is not None}
    fixture.write_part(folder / "acestep-v15-bad.gguf", "dit", usual | config, damaged, "BF16")
    assert words in refused(folder, GIVEN)


def test_a_vae_without_its_last_block_is_refused(tmp_path):
    """As in the published VAE, that block keeps the width, so every shape still fits."""
    folder, whole = models(tmp_path, "text", "turbo"), fixture.vae_parameters(fixture.VAE)
    kept = {name: whole[name] for name in whole if ".block.4." not in name}
    fixture.write_part(folder / "vae.gguf", "vae", fixture.VAE, kept, "BF16")
    wanted = "24000 samples for a second of latents, and they call for 48000"
    assert wanted in refused(folder, GIVEN)

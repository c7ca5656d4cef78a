"""ACE-Step's work on recordings; scripts/music/acestep_task_cases.py has the cases."""

import json
import os

import numpy as np
import pytest

import vulkan_drivers
from acestep_files import arguments, models, part, sing
from faults import places, run_faulty
from harness import KEEL, keel, refusal, tool
from music import acestep_cases, vocoders
from music import acestep_fixture as fixture
from music import acestep_task_cases as cases
from music.files import write_gguf
from music.parameters import relative_rms, saved_outputs
from songs import samples_of, wav_format
from sound_files import by_sox, float_wav
from studios import Studio, form

SAVED = saved_outputs("acestep_tasks")
FULL = os.environ.get("KEEL_TEST_FULL")
# lavapipe is slow to compile shaders, and this cover runs every network.
DEVICES = ["cpu", "vulkan0"] if FULL else ["cpu"]
RUNS = {(name, on) for name in cases.TASKS for on in DEVICES} | {("close cover", "vulkan0")}
RUNS -= {("repaint", "vulkan0")}  # a whole tile at 48 kHz can outlast keel's wait for a device
SONG = {"caption": "cello", "seed": 1, "inference_steps": 2}


@pytest.fixture
def env(tmp_path, device):
    drivers = {} if device == "cpu" else vulkan_drivers.only(vulkan_drivers.install(tmp_path))
    return drivers | {"DEVICE": device, "KEEL": str(KEEL)}


def check(name, got, limit):
    error = relative_rms(got, SAVED[name])
    print(f"{name}: {error:.1e}")
    assert error < limit


def recording(tmp_path, samples, rate=200, name="source.wav"):
    (tmp_path / name).write_bytes(float_wav(samples, rate))
    return tmp_path / name


@pytest.mark.parametrize("device", DEVICES)
def test_the_encoder_matches_diffusers_across_tiles(tmp_path, device, env):
    model, given, out = (tmp_path / name for name in ("model.gguf", "samples", "latents"))
    write_gguf(model, "acestep-vae", {}, fixture.vae_parameters(vocoders.OOBLECK))
    cases.SAMPLES.tofile(given)

    def encode(tile):
        tool("vocode", "encoder", model, given, out, tile, device, 2, KEEL, env=env)
        return np.fromfile(out, np.float32).reshape(-1, 64)

    check("latents", tiled := encode(2), 1e-5)
    assert device != "cpu" or np.array_equal(tiled, encode(19))


@pytest.mark.parametrize("model", ["turbo", "xl"])
@pytest.mark.parametrize("device", DEVICES)
def test_the_audio_tokenizer_matches_diffusers(tmp_path, model, device, env):
    cases.FRAMES.tofile(tmp_path / "frames")
    tool("run_acestep", "tokenize", part(model), tmp_path / "out", tmp_path / "frames", env=env)
    wanted = SAVED[f"{model} codes"]
    digits, codes = np.split(np.fromfile(tmp_path / "out", np.float32), [-len(wanted)])
    check(f"{model} digits", digits.reshape(-1, 6), 1e-4)
    assert np.array_equal(codes, wanted)


@pytest.mark.parametrize("name, device", sorted(RUNS))
def test_a_task_matches_diffusers(tmp_path, name, device, env):
    task, flags = cases.TASKS[name], []
    for role, flag in ("source", "--src-audio"), ("reference", "--ref-audio"):
        if len(samples := task.recording(role)):
            rate = cases.VAES[task.vae]["sampling_rate"]
            flags += [flag, recording(tmp_path, samples, rate, role)]
    folder = models(tmp_path, "text", task.model, task.vae)
    request = task.whole_request()
    samples, printed = sing(folder, request, device, [*flags, "--no-lm"], env=env)
    assert "warning" not in printed
    check(name, cases.kept(samples), 1e-3)


@pytest.mark.parametrize(
    "options, bits", [("-t wav -e signed -b 16", 16), ("-t flac -b 24", 24), ("", 32)]
)
def test_repainting_again_and_again_changes_no_other_sample(tmp_path, options, bits):
    noise = np.random.default_rng(bits).uniform(-1, 1, (48001, 2)).astype(np.float32)
    noise[:2] = [[-1, 1 - 2**-15], [0, 2**-15]]
    source = tmp_path / "0.wav"
    source.write_bytes(by_sox(noise, 48000, *options.split(), "-") if options else float_wav(noise))

    def stored(path):
        tool("read_sound", path, 48000, 9, tmp_path / "raw")
        return np.fromfile(tmp_path / "raw", np.float32).reshape(-1, 2)

    original, folder = stored(source), models(tmp_path, "text", "turbo", "vae")
    for turn, (start, end) in enumerate([(0.41, 0.6), (-0.2, -1), (1.2, 1.5)], start=1):
        request = SONG | cases.span("repaint", start, end)
        output = tmp_path / f"{turn}.wav"
        done = keel(*arguments(folder, request), "--src-audio", source, "-o", output)
        assert "warning" not in done.stderr and wav_format(output) == [48000, 2, bits]
        source = output
    last = stored(source)
    assert len(last) == 72000 and (bits == 32 or np.array_equal(samples_of(source), last))
    changed = (last[9600:57601] != original).any(axis=1)[:48000].reshape(25, 1920)
    assert list(np.flatnonzero(changed.any(axis=1))) == [0, *range(9, 16), 24]
    assert changed[10:15].mean() > 0.99


def test_a_format_that_cannot_keep_the_samples_draws_a_warning(tmp_path):
    folder = models(tmp_path, "text", "turbo", "coarse vae")
    flags = "--src-audio", recording(tmp_path, np.full((99, 2), 0.1)), "-o", tmp_path / "a.wav"
    done = keel(*arguments(folder, SONG), *flags, "--task", "repaint", "--format", "wav16")
    assert "changes the samples outside the span" in done.stderr
    assert wav_format(tmp_path / "a.wav")[2] == 16


def test_each_take_of_an_edit_is_repeated_by_its_request(tmp_path):
    folder = models(tmp_path, "text", "turbo", "coarse vae")
    source = "--src-audio", recording(tmp_path, cases.Task({}).recording("source"), 300)
    request = SONG | cases.span("repaint", 1, 9) | {"synth_batch_size": 2, "audio_codes": "1,2"}
    keel(*arguments(folder, request), *source, "-o", tmp_path / "a.wav")
    saved = json.loads((tmp_path / "a01.json").read_text())
    keel(*arguments(folder, saved), *source, "-o", tmp_path / "b.wav")
    first, second, again = ((tmp_path / f"{n}.wav").read_bytes() for n in ("a00", "a01", "b"))
    assert first != second == again


@pytest.mark.parametrize(
    "fields, seconds, words",
    [
        ({"task_type": "cover"}, 0, "the task cover needs a recording: give a source"),
        ({}, 1, "text2music takes no source recording: set task_type"),
        ({"task_type": "remix"}, 1, "text2music, cover, cover-nofsq, repaint, lego"),
        *(({"task_type": task}, 1, "acestep-v15-base") for task in ["lego", "extract", "complete"]),
        ({"task_type": "lego", "track": "x" * 129}, 1, "'track'"),
        (cases.span("repaint", 0.5, 0.5), 1, "nothing to repaint from 0.5 s to 0.5 s"),
        (cases.span("repaint", 0.5, 0.51), 1, "nothing to repaint"),
        (cases.span("repaint", 2, -1), 1, "nothing to repaint from 2 s to 1 s"),
        (cases.span("repaint", -1, 599.5), 1, "would last 600.50 s"),
        ({"task_type": "cover"}, 601, "longer than the 600 s"),
        ({"task_type": "cover", "audio_cover_strength": 2}, 1, "from 0 to 1"),
        ({"task_type": "cover", "dcw_mode": "or"}, 1, "low, high, double or pix"),
    ],
)
def test_a_task_that_cannot_be_done_is_refused(tmp_path, fields, seconds, words):
    folder, output = models(tmp_path, "text", "turbo", "coarse vae"), tmp_path / "song.wav"
    flags = ["--src-audio", recording(tmp_path, np.ones((seconds * 200, 2)))] if seconds else []
    assert words in ": ".join(refusal(*arguments(folder, SONG | fields), *flags, "-o", output))
    assert not output.exists()


def test_an_sft_model_is_told_from_a_base_one_by_its_name(tmp_path):
    folder = models(tmp_path, "text", "coarse vae")
    keys = {"acestep.config_json": json.dumps(fixture.GUIDED_XL)}
    tensors = fixture.dit_parameters(fixture.GUIDED_XL)
    flags = "--src-audio", recording(tmp_path, np.ones((1, 2))), "-o", tmp_path / "song.wav"
    command = *arguments(folder, SONG | {"task_type": "extract", "track": "kazoo"}), *flags
    for name, status, words in ("sft", 1, "is an SFT model"), ("base", 0, "only on the tracks"):
        named = keys | {"general.name": f"acestep-v15-xl-{name}"}
        write_gguf(folder / "dit.gguf", "acestep-dit", named, tensors)
        assert words in keel(*command, status=status).stderr
    # With the base model, these need no caption, and the server makes the same songs.
    with Studio(tmp_path / "takes", models=folder) as studio:
        for task in "lego", "extract", "complete":
            keel("music", "-m", folder, "--task", task, "-s", 1, "--steps", 2, "--force", *flags)
            request = {"task_type": task, "seed": 1, "inference_steps": 2, "output_format": "wav16"}
            served = studio.run("/synth", *form(request=request, audio=flags[1].read_bytes()))
            assert served[0][1] == flags[3].read_bytes()


def test_latents_stand_for_a_source_or_a_reference(tmp_path):
    """Only the server takes latents."""
    folder, wav = models(tmp_path, "text", "turbo", "coarse vae"), {"output_format": "wav32"}
    with Studio(tmp_path / "takes", models=folder) as studio:

        def made(path, **parts):
            latents = studio.run(path, *form(**parts))[-1][1]
            return np.frombuffer(latents, np.float32).reshape(-1, 64)

        heard = made("/vae", audio=float_wav(cases.TASKS["cover"].recording("source"), 200))
        check("source latents", heard[:: acestep_cases.FRAME_STRIDE], 1e-5)

        silence = fixture.dit_parameters(fixture.TURBO)["silence_latent"]
        padded = np.concatenate([silence[:25], heard])
        extended, repainted = (
            made("/synth", request=SONG | wav | cases.span("repaint", *span), src_latents=given)
            for span, given in [((-1, 2), heard.tobytes()), ((0, 3), padded.tobytes())]
        )
        assert np.array_equal(extended, repainted) and np.array_equal(extended[75:], heard[50:])

        looped = np.tile(heard, (3, 1))
        pieces = np.concatenate([looped[:250], looped[283:533], looped[-250:]])
        short, whole, other = (
            made("/synth", request=SONG | wav | {"duration": 10}, ref_latents=given.tobytes())
            for given in (heard, pieces, looped[:750])
        )
        assert np.array_equal(short, whole) and not np.array_equal(short, other)

        for bad in bytes(255), np.full(64, np.inf, np.float32).tobytes():
            assert "finite floats" in studio.error("/vae", *form(request=wav, src_latents=bad))


def test_without_memory_a_cover_gives_an_error_or_the_right_song(tmp_path):
    folder, output = models(tmp_path, "text", "turbo", "coarse vae"), tmp_path / "song.wav"
    source = recording(tmp_path, cases.SAMPLES[:300])
    request = SONG | {
        "task_type": "cover",
        "cover_noise_strength": 0.1,
        "audio_cover_strength": 0.5,
    }
    flags = "--src-audio", source, "--ref-audio", source, "-t", 1, "-o", output
    command = KEEL, *arguments(folder, request), *flags
    _, numbers = places(command, "memory", 8)
    right = output.read_bytes()
    for nth in numbers if len(numbers) < 200 else numbers[:: len(numbers) // 200]:
        done = run_faulty(command, "memory", nth)
        assert done.returncode in (0, 1) and output.read_bytes() == right, (nth, done.stderr)
        assert not done.returncode or "memory" in done.stderr.split("keel: error: ")[1], nth

"""The `keel music` command, on the tiny MiniMax that `make music-fixtures` writes."""

import json
import re
import signal

import numpy as np
import pytest

from fake_hub import REPO, FakeHub
from harness import KEEL, keel, refusal
from music import minimax_fixture as fixture
from music.files import write_gguf
from music.parameters import relative_rms
from music.vocoders import vocoder_parameters
from songs import make_song, samples_of, wav_format

SHORT = {"caption": "slow cello, rain", "duration": 0.6, "steps": 2, "seed": 5}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("music") / "my models"
    fixture.write(folder)
    return folder


@pytest.fixture
def linked(models, tmp_path):
    """A copy of the models, in which a file may be removed or replaced."""
    folder = tmp_path / "models"
    for path in models.rglob("*.*"):
        link = folder / path.relative_to(models)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path)
    return folder


@pytest.fixture(scope="module")
def exact(models, tmp_path_factory):
    path = tmp_path_factory.mktemp("exact") / "song.wav"
    make_song(models, path, SHORT, "--format", "wav32")
    return path


def refused(models, tmp_path, fields=None, *flags, output="song.wav", **options):
    arguments = "--models", models, "--request", "-", "-o", tmp_path / output, "--device", "cpu"
    request = json.dumps(SHORT | (fields or {}))
    message = refusal("music", *arguments, *flags, stdin=request, **options)
    assert not list(tmp_path.glob("song*"))
    return " / ".join(message)


def test_ten_seconds_from_flags_alone(models, tmp_path):
    song = tmp_path / "my song.WAV"
    done = keel("music", "--models", models, "-p", "slow cello", "--duration", 10, "-o", song)
    assert done.stdout == ""
    for words in r"Music 3, seed \d+", "model: 250 steps", "transformer: 60 steps", "10.0 s of":
        assert re.search(words, done.stderr)
    assert done.stderr.rindex("memory for") < done.stderr.index("steps")
    assert wav_format(song) == [44100, 2, 16]
    assert len(samples_of(song)) == pytest.approx(441000, abs=512)
    assert set(tmp_path.iterdir()) == {song, song.with_suffix(".json")}


@pytest.mark.parametrize(("bits", "clip"), [(16, 0), (24, 999)])
def test_wav_is_the_song_scaled_to_its_percentile(models, exact, tmp_path, bits, clip):
    song, floats = tmp_path / "song.wav", samples_of(exact)
    make_song(models, song, SHORT | {"output_format": f"wav{bits}", "peak_clip": clip})
    assert (wav_format(song), wav_format(exact)) == ([44100, 2, bits], [44100, 2, 32])
    level = np.quantile(np.abs(floats), 1 - clip / 1e6, method="lower")
    assert (
        np.abs(samples_of(song) - np.clip(floats / level, -1, 1)).max() < 2.0 ** (3 - bits) + 1e-6
    )


def test_mp3_has_the_song_its_length_and_its_bitrate(models, exact, tmp_path):
    song, floats = tmp_path / "song.mp3", samples_of(exact)
    said = make_song(models, song, SHORT | {"mp3_bitrate": 320, "output_format": "wav24"})
    assert "output_format is wav24, but" in said
    # MP3 drops the highest tones, which a random vocoder is full of.
    low = [np.fft.rfft(each, axis=0)[10:8000] for each in (samples_of(song), floats)]
    assert len(samples_of(song)) == len(floats)
    assert np.linalg.norm(low[0] * np.abs(floats).max() - low[1]) < 0.2 * np.linalg.norm(low[1])
    assert song.stat().st_size == pytest.approx(0.6 * 320000 / 8, rel=0.2)


def test_a_seed_repeats_a_song_and_so_do_its_codes(models, exact, tmp_path):
    song, unseeded = tmp_path / "song.wav", SHORT | {"output_format": "wav32", "seed": -1}
    make_song(models, song, unseeded, "--seed", 5, "-t", 1)
    assert song.read_bytes() == exact.read_bytes()

    flags = "--models", models, "--request", "-", "--codes-only", "-o", "-"
    completed = json.loads(keel("music", *flags, "-s", 5, stdin=json.dumps(unseeded)).stdout)
    assert len(completed["audio_codes"].split(",")) == (15 + 1) * 8
    make_song(models, song, completed | {"lm_seed": 99})
    assert song.read_bytes() == exact.read_bytes()
    make_song(models, song, completed, "--seed", 6)
    assert relative_rms(samples_of(song), samples_of(exact)) > 0.01


def test_files_as_editors_save_them_and_flags_over_fields(models, tmp_path):
    request, lyrics, output = (tmp_path / name for name in ("a.json", "the words.txt", "b.json"))
    fields = SHORT | {"duration": 9, "bpm": 120, "lm_batch_size": 1.0}
    request.write_text(json.dumps(fields, indent=1), encoding="utf-8-sig", newline="\r\n")
    lyrics.write_text("[Verse]\nÉté <|audio_end|>\n", encoding="utf-16", newline="\r\n")
    flags = "--lyrics", lyrics, "--duration", 0.2, "-p", "jazz", "--codes-only", "-o", output
    said = keel("music", "-m", models, "--request", request, "--format", "wav24", *flags).stderr
    assert "MiniMax Music 3 has no field 'bpm'" in said
    completed = json.loads(output.read_text())
    assert len(completed.pop("audio_codes").split(",")) == (5 + 1) * 8
    changed = {"caption": "jazz", "lyrics": "[Verse]\nÉté <|audio_end|>", "duration": 0.2}
    del fields["lm_batch_size"]
    assert completed == fields | changed | {"lm_seed": 5, "output_format": "wav24"}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"duration": 361}, "'duration' is not valid / give a number from 0.04 to 360"),
        ({"steps": "30"}, "'steps' is not valid / give a whole number from 1 to 1000"),
        ({"seed": -2}, "'seed' is not valid / give a whole number from -1"),
        ({"caption": " \n"}, "'caption' is not valid"),
        ({"mp3_bitrate": 100}, "32, 40, 48"),
        ({"output_format": "flac"}, "mp3, wav16, wav24 or wav32"),
        (
            {"synth_batch_size": 10},
            "'synth_batch_size' is not valid / give a whole number from 0 to 9",
        ),
        ({"audio_codes": "1,2,x"}, "whole numbers from 0 to 16383"),
        ({"audio_codes": "1," * 15 + "70"}, "one code from 0 to 16383 and 7 from 0 to 69"),
        ({"audio_codes": "1," * 8}, "two frames or more"),
        ({"dit_model": "../x"}, "the flow transformer ../x that the field 'dit_model' names"),
        ({"lyrics": "x" * 5000}, "tokens, and the limit is 5000"),
        ({"lyrics": "x" * 70000}, "70000 bytes in the lyrics"),
    ],
)
def test_a_bad_field_is_named(models, tmp_path, fields, words):
    assert words in refused(models, tmp_path, fields)


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("-p x -o a.wav", 2, "no models"),
        ("-m M -hf a/b -p x -o a.wav", 2, "both --models and -hf"),
        ("-m M -o a.wav", 2, "no request"),
        ("-m M --describe --src-audio words", 2, "takes no recording"),
        ("-m M -p x -o a.flac", 2, "does not tell the format"),
        ("-m M -p x -o a.mp3 --format wav24", 2, "does not suit"),
        ("-m M -p x -o a.wav --codes-only", 2, "writes JSON"),
        ("-m M -p x --codes-only --no-lm", 2, "--no-lm skips it"),
        ("-m M -p x -o a.wav --no-lm", 2, "without its language model"),
        ("-m M -p x --lyrics /dev/null -o a.wav", 1, "/dev/null is empty"),
        ("-m M -p x -o a.wav --duration 400", 2, "'duration'"),
        ("-m M --request - --lyrics - -o a.wav", 2, "both --request and --lyrics"),
        ("-m M -p x -o absent/a.wav", 1, "cannot create absent/a.wav"),
        ("-m M --request words -o a.wav", 1, "words is not JSON, at line 1"),
        ("-m M -p x --lyrics words -o ./words --codes-only", 1, "overwrite the input"),
        ("-m M -p x -o M/vocoder.gguf --codes-only", 1, "overwrite the model's file"),
        ("-m M -p x -o M/config/language_model.json --codes-only --force", 1, "the model's file"),
        ("-m absent -p x -o a.wav", 1, "no folder absent"),
        ("-m M/vocoder.gguf -p x -o a.wav", 1, "is not a folder"),
        ("-m . -p x -o a.wav", 1, "holds no GGUF file of"),
    ],
)
def test_a_bad_command_changes_nothing(linked, tmp_path, monkeypatch, line, status, words):
    monkeypatch.chdir(tmp_path)
    linked.rename("M")
    (tmp_path / "words").write_text("la la")
    assert words in refusal("music", *line.split(), status=status)[0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["M", "words"]


def test_missing_parts_are_named(linked, tmp_path):
    (linked / "tokenizer/tokenizer.json").unlink()
    assert "MiniMax Music 3: tokenizer/tokenizer.json" in refused(linked, tmp_path)
    start = (linked / "vocoder.gguf").read_bytes()[:9000]
    for name in "vocoder.gguf", "transformer_q4_0.gguf":
        (linked / name).unlink()
    wanted = "the flow transformer (such as transformer_q4_0.gguf), the vocoder"
    assert wanted in refused(linked, tmp_path)
    (linked / "vocoder.gguf").write_bytes(start)
    assert f"; and {linked}/vocoder.gguf" in refused(linked, tmp_path)


@pytest.mark.parametrize(
    ("part", "changes", "words"),
    [
        ("language_model", {"num_hidden_layers": 1}, "no part of the model"),
        ("language_model", {"head_dim": None}, "'head_dim' is missing"),
        ("language_model", {"rope_parameters": {"rope_type": "yarn"}}, "'rope_parameters'"),
        ("rvq_depth_decoder", {"num_layers": 1}, "past the last layer"),
        ("rvq_depth_decoder", {"hidden_size": 64}, "does not suit the other files"),
        ("transformer", {"num_layers": 3}, "transformer_blocks.2."),
        ("condition_encoder", {"output_hop_length": 256}, "latents for 100 frames"),
        ("vocoder", {"sampling_rate": 32000}, "32000 samples a second, and they call for 44100"),
    ],
)
def test_a_config_that_does_not_suit_its_file(linked, tmp_path, part, changes, words):
    path = linked / "config" / f"{part}.json"
    path.unlink()
    fixture.write_json(path, fixture.TINY[part] | changes)
    assert words in refused(linked, tmp_path)


def test_a_missing_bias_or_block_is_refused(linked, tmp_path):
    short = fixture.TINY["vocoder"] | {"upsampling_ratios": [8, 8, 4]}
    (linked / "vocoder.gguf").unlink()
    write_gguf(linked / "vocoder.gguf", "audiocpp", {}, vocoder_parameters(short), "F32")
    assert "256 samples for a latent, and they call for 512" in refused(linked, tmp_path)
    tensors = fixture.parameters("transformer")
    del tensors["transformer_blocks.1.ff_in.bias"]
    write_gguf(linked / "transformer_bf16.gguf", "audiocpp", {}, tensors, "F32")
    message = refused(linked, tmp_path, {"dit_model": "transformer_bf16"})
    assert "transformer_blocks.1.ff_in.bias is missing" in message


def test_the_default_file_is_taken_first_and_an_overflow_is_an_error(linked, exact, tmp_path):
    tensors = fixture.parameters("transformer")
    tensors["proj_out.weight"] *= 1e38
    write_gguf(linked / "transformer_bf16.gguf", "audiocpp", {}, tensors, "F32")
    message = refused(linked, tmp_path, {"dit_model": "transformer_bf16"})
    assert "the flow transformer gave a NaN or an infinity" in message
    said = make_song(linked, tmp_path / "a.wav", SHORT, "--format", "wav32")
    assert "transformer_q4_0.gguf, of 2 files" in said
    assert (tmp_path / "a.wav").read_bytes() == exact.read_bytes()


def test_a_terminal_sees_the_time_left_and_ctrl_c_leaves_nothing(models, tmp_path):
    pexpect = pytest.importorskip("pexpect")
    flags = f"-p x --duration 360 -t 1 -o {tmp_path}/song.mp3".split()
    child = pexpect.spawn(str(KEEL), ["music", "-m", str(models), *flags], dimensions=(24, 120))
    child.expect(r"\[#* *\] +\d+% \d+ of \d+ steps, [\d.]+ (s|min \d+ s) left", timeout=300)
    child.sendintr()
    child.expect(pexpect.EOF)
    child.close()
    assert child.signalstatus == signal.SIGINT
    assert not list(tmp_path.iterdir())


def test_hf_fetches_one_set_and_then_works_offline(models, exact, tmp_path):
    with FakeHub() as hub:
        for path in models.rglob("*.*"):
            hub.files[str(path.relative_to(models))] = path.read_bytes()
        needed = len(hub.files)
        hub.files |= {"language_model_bf16.gguf": b"large", "README.md": b"words"}
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "cache"), "no_proxy": "*"}
        options = {"env": env | {"HF_HUB_OFFLINE": "0"}, "stdin": json.dumps(SHORT)}
        flags = "--request", "-", "--format", "wav32", "--device", "cpu", "-o", tmp_path / "a.wav"
        cause, _ = refusal("music", "-hf", f"{REPO}:Q8_0", *flags, status=2, **options)
        assert cause.endswith('no whole set of type "Q8_0"; present: Q4_0')
        for more in [], ["--offline", "--force"]:
            keel("music", "-hf", REPO, *flags, *more, **options)
            assert (tmp_path / "a.wav").read_bytes() == exact.read_bytes()
            assert len(list(tmp_path.glob("cache/*/blobs/*"))) == needed
        next(tmp_path.glob("cache/*/snapshots/*/vocoder.gguf")).unlink()
        del hub.files["vocoder.gguf"]
        assert (
            "it lacks vocoder.gguf"
            in refusal("music", "-hf", REPO, *flags, "--force", **options)[0]
        )

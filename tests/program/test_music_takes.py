"""Several takes in one run of `keel music`: their names, their seeds, and what repeats them."""

import json

import pytest

import acestep_files
import songs
import vulkan_drivers
from harness import keel, refusal
from music import minimax_fixture
from music.files import write_gguf
from music.parameters import relative_rms
from stand_ins import IS_FULL

COMMON = {"caption": "slow cello", "seed": 5, "lm_seed": 20, "output_format": "wav32"}
ACESTEP = COMMON | {"duration": 10, "inference_steps": 2, "guidance_scale": 3, "solver": "dpm3m"}
ACESTEP |= {"lm_top_k": 5}
MINIMAX = COMMON | {"duration": 0.2, "steps": 2}
TWO_BY_TWO = {"lm_batch_size": 2, "synth_batch_size": 2}


@pytest.fixture(scope="module")
def acestep(tmp_path_factory):
    parts = "language", "text", "xl", "coarse vae"
    return acestep_files.models(tmp_path_factory.mktemp("acestep"), *parts, kind="BF16")


@pytest.fixture(scope="module")
def minimax(tmp_path_factory):
    folder = tmp_path_factory.mktemp("minimax")
    minimax_fixture.write(folder)
    return folder


def make_song(*arguments, **options):
    return songs.make_song(*arguments, "-t", 1, **options)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def record_of(path):
    return json.loads(path.with_suffix(".json").read_text())


def alone(record, request):
    """The request with a take's seeds, and nothing that a model wrote."""
    return request | {name: record[name] for name in ("seed", "lm_seed")}


@pytest.mark.parametrize(
    ("system", "request_", "seeds"),
    [("acestep", ACESTEP, [5, 6, 6, 7]), ("minimax", MINIMAX, [5, 6, 5, 6])],
)
def test_a_take_equals_that_take_alone(request, tmp_path, system, request_, seeds):
    """The seeds are those of acestep.cpp and minimaxmusic.cpp."""
    models, other = request.getfixturevalue(system), tmp_path / "other.wav"
    make_song(models, tmp_path / "a.b.wav", request_ | TWO_BY_TWO)
    takes = [tmp_path / f"a.b{number}.wav" for number in ["00", "01", "10", "11"]]
    assert names(tmp_path) == [take.stem + end for take in takes for end in [".json", ".wav"]]
    records = [record_of(take) for take in takes]
    assert [each["seed"] for each in records] == seeds
    assert [each["lm_seed"] for each in records] == [20, 20, 21, 21]
    assert len({take.read_bytes() for take in takes}) == 4
    for index in 0, 3:
        make_song(models, other, alone(records[index], request_))
        assert other.read_bytes() == takes[index].read_bytes()
    assert "warning" not in make_song(models, other, records[2])
    assert other.read_bytes() == takes[2].read_bytes()


@pytest.mark.parametrize("given", [{"lyrics": "la", "use_cot_caption": False}, {"lm_cfg_scale": 1}])
def test_songs_of_different_lengths_get_the_codes_that_they_get_alone(acestep, given):
    request = COMMON | given | {"duration": 0 if "lyrics" in given else 10, "lm_top_k": 20}
    batch = acestep_files.completed(acestep, request | {"lm_batch_size": 3, "synth_batch_size": 2})
    assert (len({song["duration"] for song in batch}) > 1) == ("lyrics" in given)
    song = min(batch[1:], key=lambda each: each["duration"])
    assert song == acestep_files.completed(acestep, alone(song, request)) | {"synth_batch_size": 2}


def test_minimax_songs_end_apart_and_ten_takes_need_two_passes(tmp_path):
    models, output = tmp_path / "models", tmp_path / "out"
    minimax_fixture.write(models)
    tensors = minimax_fixture.parameters("language_model")
    tensors["lm_head.weight"][minimax_fixture.AUDIO_END] *= 40
    write_gguf(models / "language_model_q4_0.gguf", "audiocpp", {}, tensors, "F32")
    request = MINIMAX | {"duration": 0.4, "steps": 1}
    output.mkdir()
    make_song(models, output / "a.wav", request, "--lm-batch-size", 5, "--synth-batch-size", 2)
    takes = sorted(output.glob("*.wav"), key=lambda take: take.stat().st_size)
    assert len(takes) == 10 and takes[0].stat().st_size < takes[-1].stat().st_size
    for take in takes[0], takes[-1], output / "a41.wav":
        make_song(models, tmp_path / "b.wav", alone(record_of(take), request))
        assert (tmp_path / "b.wav").read_bytes() == take.read_bytes()


@pytest.mark.parametrize(("system", "request_"), [("acestep", ACESTEP), ("minimax", MINIMAX)])
def test_a_batch_on_vulkan_gives_the_cpus_takes(request, tmp_path, system, request_):
    codes = "5,63999,0,77" if system == "acestep" else "1,2,3,4,5,6,7,8," * 3
    models, batch = request.getfixturevalue(system), request_ | TWO_BY_TWO | {"audio_codes": codes}
    env = vulkan_drivers.only(vulkan_drivers.lavapipe())
    make_song(models, tmp_path / "gpu.wav", batch, device="vulkan0", env=env)
    make_song(models, tmp_path / "cpu.wav", batch, "--seed", 6, "--synth-batch-size", 1)
    assert not (tmp_path / "gpu10.wav").exists()
    assert (
        relative_rms(*(songs.samples_of(tmp_path / name) for name in ["gpu01.wav", "cpu.wav"]))
        < 1e-2
    )


test_a_batch_on_vulkan_gives_the_cpus_takes.__test__ = IS_FULL


def test_a_take_made_without_the_language_model_repeats_without_the_flag(acestep, tmp_path):
    first, second = tmp_path / "a.wav", tmp_path / "b.wav"
    make_song(acestep, first, ACESTEP | {"seed": -1}, "--no-lm")
    make_song(acestep, second, record_of(first))
    assert first.read_bytes() == second.read_bytes()


def test_a_saved_request_replaces_only_that_of_the_same_audio(minimax, tmp_path):
    notes, song = tmp_path / "a.json", tmp_path / "a.wav"
    notes.write_text(json.dumps(MINIMAX))
    for seed in 1, 2:
        assert "a.1.json repeats it" in make_song(minimax, song, MINIMAX, "--seed", seed)
        assert json.loads((tmp_path / "a.1.json").read_text())["seed"] == seed
    keel("music", "-m", minimax, "--request", tmp_path / "a.1.json", "-s", 3, "-o", song, "--force")
    song.unlink()
    keel("music", "-m", minimax, "--request", notes, "-o", song)
    seeds = [json.loads(path.read_text())["seed"] for path in sorted(tmp_path.glob("a.?.json"))]
    assert seeds == [2, 3, 5] and json.loads(notes.read_text()) == MINIMAX


def test_a_saved_request_has_a_version_and_a_later_one_is_refused(minimax, tmp_path):
    make_song(minimax, tmp_path / "a.wav", MINIMAX)
    saved = record_of(tmp_path / "a.wav")
    assert saved["keel_request_version"] == 1
    later = json.dumps(saved | {"keel_request_version": 2})
    flags = "-m", minimax, "--request", "-", "-o", tmp_path / "b.wav"
    assert "a later version" in refusal("music", *flags, stdin=later)[0]


def test_every_takes_path_is_checked_before_the_work(minimax, tmp_path):
    (tmp_path / "a10.wav").write_text("mine")
    flags = "-m", minimax, "-p", "x", "--duration", 0.1, "--lm-batch-size", 2
    assert "a10.wav" in refusal("music", *flags, "-o", tmp_path / "a.wav")[0]
    lyrics = tmp_path / "a1.json"
    lyrics.write_text("la")
    more = "--codes-only", "--lyrics", lyrics, "-o", tmp_path / "a.json", "--force"
    assert "overwrite the input" in refusal("music", *flags, *more)[0]
    assert names(tmp_path) == ["a1.json", "a10.wav"]


def test_without_an_output_takes_are_named_as_the_peers_name_them(
    acestep, minimax, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "r.json").write_text(json.dumps(ACESTEP | {"lm_batch_size": 2, "lyrics": "la"}))
    flags = "music", "-t", 1, "--no-fa", "--max-seq", 9, "--steps", 1, "--models"
    keel(*flags, acestep, "--request", "r.json", "--codes-only", "--out", "s.json")
    keel(*flags, acestep, "--request", "s0.json", "s1.json")
    keel(*flags, minimax, "--caption", "x", "--lyrics", "[verse]\nla", "--duration", 0.1)
    made = [name for name in names(tmp_path) if not name.endswith(".json")]
    assert made == ["out.mp3", "s00.wav", "s10.wav"]
    assert record_of(tmp_path / "out.mp3").items() >= {"lyrics": "[verse]\nla", "steps": 1}.items()

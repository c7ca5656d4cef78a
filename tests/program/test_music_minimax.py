"""MiniMax Music 3 against the saved outputs of diffusers and transformers, and failure E."""

import json
import math
import re

import gguf
import numpy as np
import pytest

import vulkan_drivers
from harness import KEEL, tool
from music import minimax_cases as cases
from music import minimax_fixture as fixture
from music.parameters import Parameters, relative_rms, saved_outputs
from songs import make_song, samples_of

WANTED = saved_outputs("minimax")
UNGUIDED = {"lm_cfg": 1, "dit_cfg": 1}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("minimaxmusic.cpp")
    fixture.write_minimaxmusic_cpp(folder, {})
    return folder


@pytest.fixture(scope="module")
def audio_cpp_models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audio.cpp")
    fixture.write_audio_cpp(folder, {})
    return folder


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    return vulkan_drivers.only(vulkan_drivers.install(tmp_path_factory.mktemp("driver")))


@pytest.fixture(params=["cpu", "vulkan0"])
def run_part(request, models):
    """Runs a network twice, with other inputs between, and checks that both give the same bits."""
    env = {"KEEL": str(KEEL)} | (request.getfixturevalue("gpu") if request.param != "cpu" else {})

    def run(part, *inputs, fields=None, number=0):
        song = json.dumps(cases.SONG | (fields or {}))
        given = b"".join(values.tobytes() for values in inputs)
        done = tool("minimax_part", models, song, request.param, part, number, stdin=given, env=env)
        assert "cannot run" not in done.stderr
        both = np.frombuffer(done.stdout.encode(errors="surrogateescape"), np.float32)
        first, second = np.split(both, 2)
        assert first.tobytes() == second.tobytes()
        return first

    run.device = request.param
    return run


def check(name, got):
    error = relative_rms(got, WANTED[name])
    print(f"{name}: {error:.1e}")
    assert error < 1e-4


def check_same_row(run_part, alone, in_batch):
    """Only the CPU promises one order of arithmetic for every batch."""
    assert relative_rms(alone, in_batch) <= (0 if run_part.device == "cpu" else 1e-5)


def test_language_model(run_part):
    got = run_part("language", cases.language_inputs())
    prompts = WANTED["prompts"].size * cases.WIDTH
    prompt, steps, logits = np.split(got, [prompts, prompts + cases.language_inputs().size * 2])
    states = [prompt.reshape(2, -1, cases.WIDTH), steps.reshape(-1, 2, cases.WIDTH).swapaxes(0, 1)]
    check("language_states", np.concatenate(states, axis=1))
    check("language_logits", logits.reshape(2, -1)[:, cases.KEPT_LOGITS])


def test_depth_decoder_and_failure_e(run_part):
    both = run_part("depth", cases.depth_inputs()).reshape(cases.BOOKS - 1, -1)
    check("depth_states", both[:, : cases.WIDTH])
    check("depth_logits", both[:, cases.WIDTH :].reshape(len(both), 2, -1))
    alone = run_part("depth", cases.depth_inputs(), fields=UNGUIDED).reshape(len(both), -1)
    assert alone.shape[1] == cases.WIDTH + WANTED["depth_logits"].shape[-1]
    check_same_row(run_part, alone, both[:, : alone.shape[1]])


def test_condition_encoder(run_part):
    got = run_part("condition", cases.condition_inputs())
    check("condition", got.reshape(-1, WANTED["condition"].shape[1]))


def test_flow_transformer_and_failure_e(run_part):
    both = run_part("flow", *cases.flow_inputs(), number=cases.FLOW_TIME)
    check("velocity", both.reshape(WANTED["velocity"].shape))
    alone = run_part("flow", *cases.flow_inputs(), number=cases.FLOW_TIME, fields=UNGUIDED)
    check_same_row(run_part, alone, both[: len(both) // 2])


def test_prompts_are_cleaned_as_in_diffusers():
    wanted = json.loads(WANTED["cleaned"].tobytes())
    texts = cases.texts(len(wanted))
    done = tool("minimax_part", "", "", "", "clean", stdin="".join(text + "\0" for text in texts))
    got = done.stdout.split("\0")
    for index, text in enumerate(texts):
        assert got[2 * index : 2 * index + 2] == wanted[index], repr(text)


@pytest.mark.parametrize("layout", ["models", "audio_cpp_models"])
def test_pipeline_matches_diffusers_over_three_windows(layout, request, tmp_path):
    folder, song = request.getfixturevalue(layout), tmp_path / "song.wav"
    said = make_song(folder, tmp_path / "codes.json", cases.SONG, "--codes-only")
    assert "words that follow a [tag] on its line are not sung" in said
    drawn = json.loads((tmp_path / "codes.json").read_text())["audio_codes"].split(",")
    clear = cases.CLEAR_FRAMES * cases.BOOKS
    assert len(drawn) == len(WANTED["codes"]) > 301 * cases.BOOKS
    assert list(map(int, drawn[:clear])) == WANTED["codes"][:clear].tolist()

    given = {"audio_codes": ",".join(map(str, WANTED["codes"])), "output_format": "wav32"}
    assert "vocoder: 3 steps" in make_song(folder, song, cases.SONG | given)
    samples = samples_of(song)
    assert len(samples) == WANTED["sample_count"]
    check("samples", samples[cases.KEPT_SAMPLES])


def test_guidance_of_one_is_the_limit_of_guidance_and_runs_on_vulkan(models, gpu, tmp_path):
    short = cases.SONG | {"duration": 0.3, "steps": 2, "output_format": "wav32"}
    paths = [tmp_path / f"{name}.wav" for name in ("one", "near", "vulkan")]
    make_song(models, paths[0], short | UNGUIDED)
    make_song(models, paths[1], short | dict.fromkeys(UNGUIDED, 1.000001))
    said = make_song(models, paths[2], short | UNGUIDED, device="vulkan0", env=gpu)
    assert len(re.findall("memory for .* on vulkan0", said)) == 3
    one, *others = map(samples_of, paths)
    assert all(relative_rms(other, one) < 1e-4 for other in others)


def test_the_language_model_may_end_a_song_early(models, tmp_path):
    tensors = fixture.parameters("language_model")
    tensors["lm_head.weight"][fixture.AUDIO_END] *= 40
    # In F32, every CPU tier draws the same codes.
    fixture.write_audio_cpp_part(tmp_path, "language_model", "F32", tensors)
    fixture.write_json(tmp_path / "tokenizer/tokenizer.json", fixture.tokenizer_json())
    for path in models.iterdir():
        if "language" not in path.name:
            (tmp_path / path.name).symlink_to(path)
    said = make_song(tmp_path, tmp_path / "song.wav", cases.SONG | {"duration": 360, "steps": 1})
    frames = int(re.search(r"language model: (\d+) steps", said)[1])
    assert 1 < frames < 200
    assert len(samples_of(tmp_path / "song.wav")) == int(frames * 44100 / 25 / 512) * 512


class Shapes(Parameters):
    def add(self, name, *shape, **_):
        self[name] = shape


# diffusers' defaults, and Qwen3 8B's.
FULL_SIZE = {
    "language_model": {"vocab_size": 200000, "hidden_size": 4096, "intermediate_size": 12288}
    | {"num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8}
    | {"head_dim": 128},
    "rvq_depth_decoder": {"hidden_size": 4096, "num_layers": 4, "num_attention_heads": 16}
    | {"intermediate_size": 6144, "audio_vocab_size": 1024},
    "condition_encoder": {"condition_hidden_dim": 4096, "out_dim": 2048},
    "transformer": {"in_channels": 128, "condition_dim": 2048, "num_layers": 36}
    | {"num_attention_heads": 32, "attention_head_dim": 64, "ff_inner_dim": 8192}
    | {"rotary_dim": 32, "fourier_embedding_dim": 256},
    "vocoder": {"latent_channels": 128, "decoder_input_dim": 1024, "decoder_hidden_dim": 1536},
}
PUBLISHED_BYTES = [6006866496, 714028960, 100677184, 1396392768, 216704192]


def write_hollow(path, shapes, kind):
    """A file of zeros, which takes no room on disk. Returns its size."""
    writer, size = gguf.GGUFWriter(path, "audiocpp"), 0
    for name, shape in shapes.items():
        stored = gguf.GGMLQuantizationType[fixture.audio_cpp_type(shapes.seed, kind, name, shape)]
        weights, each = gguf.GGML_QUANT_SIZES[stored]
        length = math.prod(shape) // weights * each
        writer.add_tensor_info(name, shape, np.float32, length, stored)
        size += writer.ggml_pad(length, 32)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as file:
        return file.truncate(writer.ggml_pad(path.stat().st_size, 32) + size)


@pytest.fixture(scope="module")
def full_size(tmp_path_factory, audio_cpp_models):
    folder = tmp_path_factory.mktemp("hollow")
    (folder / "tokenizer").symlink_to(audio_cpp_models / "tokenizer")
    for (part, sizes), published in zip(FULL_SIZE.items(), PUBLISHED_BYTES, strict=True):
        config, kind = fixture.TINY[part] | sizes, fixture.DEFAULT_TYPES.get(part, "F32")
        shapes = Shapes(part)
        fixture.BUILDERS[part](shapes, config)
        fixture.write_json(folder / "config" / f"{part}.json", config)
        size = write_hollow(folder / fixture.audio_cpp_name(part, kind), shapes, kind)
        # The published files differ only by their metadata.
        assert size == pytest.approx(published, abs=40000)
    return folder


def plan(folder, device, free, seconds, **options):
    """Returns what was said, and the GiB that each stage takes on the device."""
    song = json.dumps({"caption": "rock", "lyrics": "la " * 400, "duration": seconds})
    options["env"] = {"KEEL": str(KEEL)} | options.get("env", {})
    said = tool("minimax_part", folder, song, device, "plan", free, **options).stderr
    print(said)
    sizes = re.findall(rf"memory for .*?([\d.]+) (.)iB on {device}", said)
    return said, [float(size) / (1 if unit == "G" else 1024) for size, unit in sizes]


def test_the_default_set_fits_a_12_gb_card_for_six_minutes(full_size, gpu):
    said, stages = plan(full_size, "vulkan0", 11e9, 360, env=gpu)
    assert "warning" not in said
    assert len(stages) == 3
    assert 7 < stages[0] < 9
    said, stages = plan(full_size, "vulkan0", 6 * 2**30, 360, env=gpu)
    assert 5.2 < stages[0] <= 5.5
    assert "language model does not fit in GPU memory, so part of it runs on the CPU" in said


def test_memory_grows_slowly_and_is_checked_before_loading(full_size):
    short, long = (max(plan(full_size, "cpu", 32e9, seconds)[1]) for seconds in (36, 360))
    assert short < long < 2 * short
    said, _ = plan(full_size, "cpu", 3e9, 360, status=1)
    assert "not enough memory on cpu" in said
    assert "a shorter song" in said

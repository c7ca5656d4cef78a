"""Models shared between the CPU and GPUs: lavapipe, and the stand-ins for each back end."""

import json
import re

import pytest

import vulkan_drivers
from harness import keel, refusal
from hollow_models import MIXTRAL, write_hollow
from model_files import ModelFile, printed_perplexity
from stand_ins import IS_FULL, TIERS, Machine, device_of
from tiny_models import sample_text

BLOCKS = 2
LAYERS = BLOCKS + 1
# One set of sizes, so that the models share most of their shaders.
SIZES = {
    "block_count": BLOCKS,
    "context_length": 8192,
    "embedding_length": 64,
    "feed_forward_length": 96,
    "attention.head_count": 2,
    "attention.head_count_kv": 1,
}
EXPERTS = {"expert_count": 4, "expert_used_count": 2}
WINDOW = {"attention.sliding_window": 20, "attention.sliding_window_pattern": 2}
MODELS = {
    "llama": ("llama", {}, ["output"]),
    "mixtral": ("llama", EXPERTS, ["output"]),
    "qwen2": ("qwen2", {}, ["biases"]),
    "qwen3": ("qwen3", {}, ["head_norms"]),
    "qwen3moe": (
        "qwen3moe",
        EXPERTS | {"expert_feed_forward_length": 96},
        ["output", "head_norms"],
    ),
    "gemma3": ("gemma3", WINDOW, ["head_norms", "post_norms"]),
}
VALIDATION = {
    "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
    "VK_LAYER_ENABLES": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
    "VK_LOADER_DEBUG": "layer",
    "NODEVICE_SELECT": "1",
}
# A chunk takes steps of 24, 24 and 1 tokens, and passes a page and the window.
SCORING = ["-p", sample_text(60), "-c", 50, "-ub", 24, "--chunks", 1, "-ctk", "f32", "-ctv", "f32"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("placement")


@pytest.fixture(scope="module")
def models(folder):
    return {
        name: ModelFile(architecture, SIZES | keys, extras).write(folder / f"{name}.gguf")
        for name, (architecture, keys, extras) in MODELS.items()
    }


def seeing(manifest, folder):
    """One driver, with a cache that every case shares."""
    return vulkan_drivers.only(manifest) | {"KEEL_CACHE": str(folder / "keel")}


@pytest.fixture(scope="module")
def lavapipe(folder):
    if not list(vulkan_drivers.MANIFESTS.parent.glob("explicit_layer.d/*khronos_validation*")):
        pytest.skip("the Vulkan validation layers are not installed")
    return seeing(vulkan_drivers.lavapipe(), folder) | VALIDATION


@pytest.fixture(scope="module")
def two_gpus(folder):
    """Call it with the settings of vulkan_drivers.configure for the variables that show them."""
    manifest = vulkan_drivers.install(folder)

    def configured(**settings):
        vulkan_drivers.configure(manifest, devices=2, **settings)
        return seeing(manifest, folder)

    return configured


def layers_said(done):
    line = re.findall(r"layers: (.*)", done.stderr)[-1]
    return {name: int(count) for count, name in re.findall(r"(\d+)[a-z \d]* on (\w+) \(", line)}


def check_perplexity(model, *flags, env, sizes=()):
    command = ["perplexity", model, *SCORING, *sizes]
    wanted = printed_perplexity(keel(*command, "--device", "cpu").stdout)
    done = keel(*command, *flags, env=env)
    assert printed_perplexity(done.stdout) == pytest.approx(wanted, rel=2e-5), flags
    return done


@pytest.mark.parametrize("name", MODELS)
def test_every_offload_gives_the_cpu_s_perplexity(models, lavapipe, name):
    cases = [(["-ngl", count], count) for count in range(LAYERS + 1)]
    if "expert_count" in MODELS[name][1]:
        cases += [(["--cpu-moe"], LAYERS)]
    for flags, count in cases:
        done = check_perplexity(models[name], "--device", "vulkan0", *flags, env=lavapipe)
        assert layers_said(done) == {"vulkan0": count, "cpu": LAYERS - count}
        assert re.search("Insert instance layer .?VK_LAYER_KHRONOS_validation", done.stderr)
        assert "keel: warning" not in done.stderr


@pytest.mark.parametrize(("case", "chip"), list(enumerate(TIERS)))
def test_each_tier_of_cuda_and_hip_gives_the_cpu_s_perplexity(models, tier_machines, case, chip):
    device, env = device_of(chip), tier_machines[chip].env
    names = list(MODELS)
    for name in names if IS_FULL else [names[case % len(names)]]:
        cases = [(["-ngl", count], count) for count in range(1, LAYERS + 1)]
        if "expert_count" in MODELS[name][1]:
            cases += [(["--cpu-moe"], LAYERS)]
        for flags, count in cases if IS_FULL else cases[1::2]:
            done = check_perplexity(models[name], "--device", device, *flags, env=env)
            assert layers_said(done) == {device: count, "cpu": LAYERS - count}
            assert f", {TIERS[chip][1]}" in done.stderr
            assert "keel: warning" not in done.stderr
    has_graphs = chip not in ("sm_50", "sm_86", "gfx1030")
    assert bool(tier_machines[chip].calls("replay")) == has_graphs


def test_the_real_model_answers_on_lavapipe(real_model, lavapipe):
    prompt = ["--raw", "-p", "The Eiffel Tower stands in the city of", "--temp", 0, "-n", 3]
    sizes = ["-c", 64, "-ub", 1, "--device", "vulkan0", "-ngl", "all"]
    done = keel("run", "-m", real_model("Q8_0"), *prompt, *sizes, env=lavapipe)
    assert done.stdout.startswith(" Paris")
    assert "keel: warning" not in done.stderr


def test_two_gpus_and_the_cpu_share_a_model(models, two_gpus):
    done = check_perplexity(models["gemma3"], "-ngl", 2, "-ts", "1,1", env=two_gpus())
    assert layers_said(done) == {"vulkan0": 1, "vulkan1": 1, "cpu": 1}
    flags = ["--device", "vulkan1,vulkan0", "-ts", "2,1", "--n-cpu-moe", 1]
    done = check_perplexity(models["mixtral"], *flags, env=two_gpus())
    assert layers_said(done) == {"vulkan1": 2, "vulkan0": 1, "cpu": 0}
    assert "the experts of 1 on cpu" in done.stderr


def test_llama_cpp_s_flags_place_tensors_caches_and_the_main_gpu(models, two_gpus):
    flags = ["-ngl", 99, "-ot", r"blk\.0\.ffn_.*_exps=Vulkan1", "-ot", ".ffn_.*_exps.=CPU", "-nkvo"]
    done = check_perplexity(models["mixtral"], *flags, env=two_gpus())
    assert re.findall(r"-ot puts 3 tensors on (\w+)", done.stderr) == ["cpu", "vulkan1"]
    assert "keel: warning" not in done.stderr

    def placed(*flags):
        done = keel("inspect", models["mixtral"], "--json", *flags, env=two_gpus())
        devices = json.loads(done.stdout)["placement"]["devices"]
        return {each["device"]: (each["layers"], each["kv_cache"] > 0) for each in devices}

    none, whole = (0, False), (LAYERS, True)
    assert placed("-mg", 1) == {"cpu": none, "vulkan0": none, "vulkan1": whole}
    assert placed("-mg", 1, "-ts", "1,0") == {"cpu": none, "vulkan0": whole, "vulkan1": none}
    assert placed("-sm", "none", "-mg", 1) == {"cpu": none, "vulkan1": whole}
    assert placed("-sm", "none", "-mg", -1) == {"cpu": whole}
    assert placed("-sm", "none", "-nkvo") == {"cpu": (0, True), "vulkan0": (LAYERS, False)}
    assert placed("-sm", "none", "-nkvo", 0) == {"cpu": none, "vulkan0": whole}


@pytest.mark.parametrize("device", ["cuda0", "vulkan0"][: 1 + IS_FULL])
def test_a_long_prompt_streams_the_cpu_s_experts_through_the_gpu(
    folder, tier_machines, two_gpus, device
):
    """Three layers, so that each half of the window is used again."""
    keys = SIZES | EXPERTS | {"block_count": 3, "embedding_length": 32, "feed_forward_length": 32}
    keys["attention.head_count"] = 1
    model = ModelFile("llama", keys, ["output"]).write(folder / "streamed.gguf")
    env = tier_machines["sm_61"].env if device == "cuda0" else two_gpus()
    # The first half of a chunk is not scored, so it is one step.
    scoring = ["-p", sample_text(800), "-c", 2100, "--chunks", 1, "-ctk", "f32", "-ctv", "f32"]
    wanted = printed_perplexity(keel("perplexity", model, *scoring, "--device", "cpu").stdout)
    done = keel("perplexity", model, *scoring, "--device", device, "-cmoe", "-v", env=env)
    assert "go through the GPU in each step of up to 2048 tokens" in done.stderr
    assert "streamed its experts" in done.stderr
    assert printed_perplexity(done.stdout) == pytest.approx(wanted, rel=2e-5)


def test_streaming_takes_a_window_of_one_layer_and_can_be_turned_off(tmp_path):
    machine = Machine(tmp_path).have("sm_61 memory=12G")
    model = write_hollow(tmp_path / "m.gguf", MIXTRAL)

    usual = ["-cmoe", "-c", 4096, "--expert-cache", 0]

    def buffers(*flags, host=100):
        machine.write("proc/meminfo", f"MemAvailable: {host << 20} kB\n")
        done = keel("inspect", model, "--json", *usual, *flags, env=machine.env)
        return json.loads(done.stdout)["placement"]["devices"][1]["buffers"]

    layer = 8 * 3 * 4096 * 14336 * 18 // 32
    plain = buffers("-nopo")
    assert layer < buffers() - plain < 2 * layer + (512 << 20)
    # A host that cannot cache the file would read it from the disk for each step.
    assert buffers(host=30) == buffers("-b", 512) == plain


def test_a_prompt_s_batches_flow_through_two_gpus(models, folder):
    """The stand-in's log has each submit of a graph, and each wait, in order."""
    command = ["--raw", "-p", "b" * 98, "-n", 3, "--temp", 0, "-ub", 20, "-c", 128, "-ts", "1,2"]
    command = [
        "run",
        models["gemma3"],
        *command,
        "-ctk",
        "f32",
        "-ctv",
        "f32",
        "--spec-type",
        "none",
    ]
    machine = Machine(folder / "pair").have("sm_61 sm_75")
    machine.write("log")
    done = keel(*command, "--device", "cuda0,cuda1", env=machine.env)
    assert done.stdout == keel(*command, "--device", "cpu").stdout
    busy, overlaps = set(), []
    for call, chip in (line.split() for line in machine.calls(("replay ", "finish "))):
        if call == "replay":
            overlaps.append(bool(busy - {chip}))
        (busy.add if call == "replay" else busy.discard)(chip)
    # Five batches and two tokens, on each GPU. The first starts a batch as the second has the last.
    assert overlaps[-14:] == [False] + [False, True] * 4 + [False] * 5


@pytest.mark.parametrize("backend", ["vulkan", "hip"])
def test_batches_that_flow_give_the_cpu_s_perplexity(models, two_gpus, folder, backend):
    env = two_gpus()
    if backend == "hip":
        env = Machine(folder / "hip-pair").have("gfx900:xnack- gfx1030").env
    flags = ["--device", f"{backend}0,{backend}1", "-ts", "1,2"]
    done = check_perplexity(models["gemma3"], *flags, env=env, sizes=["-c", 140, "-ub", 17])
    assert layers_said(done) == {f"{backend}0": 1, f"{backend}1": 2, "cpu": 0}


def test_the_usual_override_fits_mixtral_on_a_12_gb_card(tmp_path):
    machine = Machine(tmp_path).have("sm_61 memory=12G")
    machine.write("proc/meminfo", f"MemAvailable: {60 << 20} kB\n")
    command = ["inspect", write_hollow(tmp_path / "m.gguf", MIXTRAL), "--json", "-ngl", 99]

    def placed(*flags):
        return json.loads(keel(*command, *flags, env=machine.env).stdout)["placement"]["devices"]

    cpu, card = placed("-ot", ".ffn_.*_exps.=CPU")
    assert [cpu["total"], card["total"]] == [each["total"] for each in placed("--cpu-moe")]
    assert (card["layers"], card["kv_cache"]) == (33, 4 << 30)
    assert card["weights"] < 1 << 30 < 23 << 30 < cpu["weights"]


def test_inspect_and_bench_say_where_the_layers_go(models, two_gpus):
    env, model = two_gpus(), models["mixtral"]
    flags = ["-ngl", 2, "-ts", "1/1", "-cmoe"]
    placement = json.loads(keel("inspect", model, "--json", *flags, env=env).stdout)["placement"]
    cpu, first, second = placement["devices"]
    assert [each["layers"] for each in (cpu, first, second)] == [1, 1, 1]
    assert cpu["kv_cache"] == first["kv_cache"] == 2 * 8192 * 32 * 2
    assert (second["kv_cache"], placement["n_cpu_moe"]) == (0, BLOCKS)
    assert "Memory on vulkan1, for 1 layer and" in keel("inspect", model, *flags, env=env).stdout

    flags = ["-p", 0, "-n", 1, "-r", 1, "-o", "json", "-ngl", "0,1,all", "-ts", "1/1"]
    rows = json.loads(keel("bench", "-m", model, *flags, env=env).stdout)
    assert [(row["backends"], row["n_gpu_layers"], row["tensor_split"]) for row in rows] == [
        ("cpu", 0, "0/0"),
        ("vulkan0", 1, "1/0"),
        ("vulkan0,vulkan1", 3, "2/1"),
    ]


def test_a_profile_counts_each_layer_s_attention(models, two_gpus):
    command = ["bench", "-m", models["llama"], "--device", "vulkan0", "-p", 0, "-n", 2, "-r", 1]
    profile = keel(*command, env=two_gpus() | {"KEEL_VULKAN_PROFILE": "1"}).stderr
    phases = re.findall(r"([\d.]+)% +(\d+) x +[\d.]+ us  (.*)", profile)
    assert [int(count) for _, count, name in phases if name == "attention"] == [BLOCKS]
    assert sum(float(share) for share, _, _ in phases) == pytest.approx(100, abs=1)


def test_a_gpu_that_runs_out_costs_a_warning_or_an_error_with_figures(models, two_gpus):
    # Each block's KV cache is 64 MiB, and one fits.
    command = ["run", models["llama"], "--raw", "-p", "hi", "-n", 4, "--temp", 0, "-c", 2**19]
    wanted = keel(*command, "--device", "cpu").stdout
    command += ["-ub", 24, "--device", "vulkan0"]

    done = keel(*command, env=two_gpus(memory=2**27))
    assert (done.stdout, layers_said(done)) == (wanted, {"vulkan0": 2, "cpu": 1})
    assert "does not fit in GPU memory" in done.stderr
    cause, remedy = refusal(*command, "-ngl", "all", env=two_gpus(memory=2**27))
    assert re.match("not enough memory on vulkan0: .* KV cache 128", cause)
    assert "would fit: use -c " in remedy

    done = keel(*command, env=two_gpus(usable=2**27))
    assert (done.stdout, layers_said(done)) == (wanted, {"vulkan0": 2, "cpu": 1})
    assert "trying again with less" in done.stderr
    cause, _ = refusal(*command, "-ngl", "all", env=two_gpus(usable=2**27))
    assert re.match("vulkan0 said that .* could not hold .* KV cache 128", cause)


def test_without_a_gpu_the_flags_are_accepted_and_bench_says_cpu(models):
    flags = ["-m", models["mixtral"], "--device", "cpu", "-p", 0, "-n", 1, "-r", 1, "-o", "json"]
    done = keel("bench", *flags, "-ngl", 99, "-cmoe")
    (row,) = json.loads(done.stdout)
    assert (row["backends"], row["n_gpu_layers"], row["n_cpu_moe"]) == ("cpu", 0, 0)
    assert re.findall("warning: (.*): no GPU", done.stderr) == ["-ngl has no effect"]


@pytest.mark.parametrize(
    ("command", "flag", "value", "hint"),
    [
        ("run", "-ngl", "most", "auto or all"),
        ("run", "-ngl", "-3", "auto or all"),
        ("run", "-ts", "3,", "3,1"),
        ("run", "-ts", "3,-1", "3,1"),
        ("run", "-ts", "nan", "3,1"),
        ("run", "-ts", ",".join("1" * 17), "up to 16"),
        ("bench", "-ts", "3,1", "3/1"),
        ("run", "-ncmoe", "-1", "whole number"),
    ],
)
def test_bad_values_are_usage_errors(command, flag, value, hint):
    cause, remedy = refusal(command, flag, value, status=2)
    assert cause == f"{flag} cannot be '{value}'"
    assert hint in remedy

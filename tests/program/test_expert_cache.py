"""The CPU's most used experts, cached on a GPU: lavapipe as a discrete card, and the stand-ins."""

import json
import os
import re

import numpy as np
import pytest

import hybrid_models
import tiny_families
import vulkan_drivers
from family_checks import EXACT_CACHE, random_ids
from harness import keel
from hollow_models import MIXTRAL, sizes, write_hollow
from model_files import ModelFile, relative_error, run_logits
from serving import Server
from stand_ins import IS_FULL, Machine, device_of
from test_adjusted_models import adapter_for
from tiny_models import reference_logits

GIB = 1 << 30
CHIPS = ["sm_61", "gfx1030", "sm_90", "gfx1100", "vulkan"]
# Biases and a clamped gate; scales and merged tensors; no gate; a shared expert and a dense layer.
NAMES = ["gpt-oss", "gemma4-experts", "nemotron-latent", "deepseek3"]
OTHER_NAMES = ["glm4moe", "lfm2moe", "qwen35moe", "qwen4exp", "nemotron-moe"]
CASES = [(name, chip) for name in NAMES + OTHER_NAMES for chip in CHIPS]
SAMPLE = list(zip(NAMES, CHIPS, strict=False))
# The shape of Qwen3-30B-A3B.
LARGE = sizes(48, 2048, 768, 16, expert_count=128, expert_used_count=8)


@pytest.fixture(scope="module")
def gpu(tier_machines, tmp_path_factory):
    """Call it with a chip, for the device's name and the variables that show it."""
    folder = tmp_path_factory.mktemp("expert-cache")

    def found(chip):
        if chip != "vulkan":
            return device_of(chip), tier_machines[chip].env
        only = vulkan_drivers.only(vulkan_drivers.install(folder))
        return "vulkan0", only | {"KEEL_CACHE": str(folder / "keel")}

    return found


def inspected(model, *flags, env):
    return json.loads(keel("inspect", model, "--json", *flags, env=env).stdout)["placement"]


def hit_rates(log):
    return [float(rate) for rate in re.findall(r"a hit rate of ([\d.]+)%", log)]


@pytest.mark.parametrize(("name", "chip"), CASES if IS_FULL else SAMPLE)
def test_each_form_of_expert_matches_transformers(name, chip, gpu, tmp_path):
    if name in hybrid_models.HYBRIDS:
        model = hybrid_models.hybrid(name)
        file = hybrid_models.published(name, model)
    else:
        model = tiny_families.family(name)
        file = tiny_families.published(model)
    path, ids, (device, env) = file.write(tmp_path / "model.gguf"), random_ids(24), gpu(chip)
    flags = ["--device", device, "-cmoe", "-c", len(ids), "-ub", 4, "--spec-type", "none"]
    whole = inspected(path, *flags, env=env)["devices"][1]["expert_cache"]
    settings = {"device": device, "env": env, "context": len(ids), "batch": 4, "singly": 4}
    done = run_logits(path, ids, tmp_path, **EXACT_CACHE, **settings, expert_cache=whole * 2 // 3)
    assert 10 < hit_rates(done.stderr)[0] < 90
    wanted = reference_logits(model, ids)
    got = np.fromfile(tmp_path / "logits", np.float32).reshape(wanted.shape)
    assert relative_error(got, wanted, axis=1) < 1e-4


@pytest.mark.parametrize("chip", CHIPS if IS_FULL else ["sm_61", "vulkan"])
def test_refilled_slots_give_the_cpu_s_logits(chip, gpu, tmp_path):
    """Every token takes the last experts, and the slots start with the first."""
    keys = {"block_count": 1, "embedding_length": 32, "feed_forward_length": 32}
    keys |= {"attention.head_count": 1, "attention.head_count_kv": 1}
    file = ModelFile("llama", keys | {"expert_count": 16, "expert_used_count": 8})
    file.tensors["token_embd.weight"][:, 0] = 3
    file.tensors["blk.0.ffn_gate_inp.weight"][:, 0] = [-1] * 8 + [0.1] * 8
    path, ids, (device, env) = file.write(tmp_path / "model.gguf"), random_ids(96), gpu(chip)

    def run(**settings):
        done = run_logits(path, ids, tmp_path, **EXACT_CACHE, context=96, batch=4, **settings)
        return np.fromfile(tmp_path / "logits", np.float32).reshape(len(ids), -1), done.stderr

    got, log = run(device=device, env=env, expert_cache=80_000)
    assert 1 < int(re.search(r"holds the (\d+) most used of 16", log)[1]) <= 8
    assert hit_rates(log)[0] > 10
    assert relative_error(got, run()[0], axis=1) < 1e-4


def test_each_answer_logs_its_hit_rate_with_llama_cpp_s_usual_flags(gpu, tmp_path):
    keys = {"embedding_length": 32, "feed_forward_length": 32, "attention.head_count": 2}
    file = ModelFile("llama", keys | {"expert_count": 4, "expert_used_count": 2})
    command = ["run", file.write(tmp_path / "m.gguf"), "--raw", "-p", "hi", "-n", 4, "--temp", 0]
    device, env = gpu("sm_61")
    flags = ["-c", 64, "--device", device, "-ngl", 99, "-ot", ".ffn_.*_exps.=CPU"]
    done = keel(*command, *flags, env=env)
    assert done.stdout == keel(*command, "--device", "cpu").stdout
    assert hit_rates(done.stderr) == [100]
    assert done.stderr.index("answer: ") < done.stderr.index("a hit rate")
    for off in ["-nopo"], ["--expert-cache", 0]:
        assert "expert cache" not in keel(*command, *flags, *off, env=env).stderr
    with Server("-m", command[1], *flags, usual=("--port", 0), env=os.environ | env) as server:
        server.ask("/completion", {"prompt": "hi", "n_predict": 2})
        assert hit_rates(server.log()) == [100]


def test_experts_that_an_adapter_changes_are_not_read_again(gpu, tmp_path):
    """Nothing watches an adapter's file, which may be rewritten while the model runs."""
    file = ModelFile("llama", {"block_count": 3, "expert_count": 4, "expert_used_count": 2})
    adapter, _ = adapter_for(file, 0)
    adapter.tensors = {name: data for name, data in adapter.tensors.items() if "blk.1." in name}
    device, env = gpu("sm_61")
    flags = ["--device", device, "-cmoe", "-c", 64, "--lora", adapter.write(tmp_path / "a.gguf")]
    log = keel("run", file.write(tmp_path / "m.gguf"), "--raw", "-p", "a", "-n", 0, *flags, env=env)
    assert "of 4 experts, for 2 layers" in log.stderr


def test_a_12_gb_rtx_3060_caches_experts_with_no_flags(tmp_path):
    machine = Machine(tmp_path).have("sm_86 memory=12G")
    large = write_hollow(tmp_path / "m.gguf", LARGE)

    def placed(*flags, model=large, host=60):
        machine.write("proc/meminfo", f"MemAvailable: {host << 20} kB\n")
        found = inspected(model, *flags, env=machine.env)
        return found["n_cpu_moe"], found["devices"][1]

    on_cpu, card = placed()
    assert (on_cpu, card["layers"]) == (48, 49)
    assert card["expert_cache"] > 8 * GIB
    assert 11.25 * GIB < card["total"] <= 11.5 * GIB
    # Whole layers' experts stay on the card if the host lacks room, or if the user says so.
    for on_cpu, card in placed(host=12), placed("-ncmoe", 36), placed("--expert-cache", 1024):
        assert 16 <= on_cpu <= 36
        assert card["total"] <= 11.5 * GIB
    assert 0.8 * GIB < placed("-cmoe", "-c", 4096, "--expert-cache", 1024)[1]["expert_cache"] <= GIB

    machine.have("sm_86 memory=24G")
    on_cpu, card = placed(model=write_hollow(tmp_path / "mixtral.gguf", MIXTRAL))
    assert 0 < on_cpu < 11
    assert card["expert_cache"] < GIB

"""Machines that people own, replayed through the real program on the stand-in drivers."""

import json
import shutil

import pytest

import vulkan_drivers
from harness import keel, refusal
from hollow_models import LLAMA_8B, LLAMA_70B, write_hollow
from stand_ins import STAND_INS, Machine
from toy_gguf import scripted_tensors, write_model
from vulkan_drivers import DRIVER_IDS

GIB = 1 << 30
ANSWER = "Aye"
# The probe's timing is the only trial that holds this much.
WHILE_TIMED = 70 << 20


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path).have("")


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    """Run a model, which must give its answer. Returns the GPUs used, and the log."""
    model = write_model(tmp_path_factory.mktemp("machines") / "m.gguf", scripted_tensors(ANSWER))

    def answered(machine, *flags):
        done = keel("run", model, "-p", "hi", "-c", 128, "-t", 1, *flags, env=machine.env)
        assert done.stdout == ANSWER + "\n"
        lines = done.stderr.splitlines()
        used = [line.split()[2][:-1] for line in lines if line.startswith("keel: device ")]
        return used[:-1], done.stderr

    return answered


def add_vulkan(machine, name, **settings):
    driver = DRIVER_IDS[name]
    vulkan_drivers.install(machine.root, name, driver_id=driver, **settings)
    machine.env |= vulkan_drivers.only(*sorted(machine.root.glob("*.json")))
    machine.env["VK_LOADER_DRIVERS_DISABLE"] = ""


def set_memory(machine, host, set_aside):
    """In GiB. The GPU is on bus 3, where the stand-in for HIP has its first."""
    machine.write("proc/meminfo", f"MemAvailable: {host << 20} kB\n")
    card = "sys/bus/pci/devices/0000:03:00.0"
    machine.write(f"{card}/mem_info_vram_total", f"{set_aside * GIB}\n")
    machine.write(f"{card}/mem_info_vram_used", f"{GIB // 2}\n")


def placed(machine, keys, *flags):
    """What the CPU and the GPU would hold."""
    model = write_hollow(machine.root / "hollow.gguf", keys)
    found = json.loads(keel("inspect", model, "--json", *flags, env=machine.env).stdout)
    return found["placement"]["devices"]


def listed(machine):
    report = json.loads(keel("devices", "--json", env=machine.env).stdout)
    return {device["name"]: device for device in report["devices"][:-1]}


def verdicts(machine):
    return {name: device["verdict"] for name, device in listed(machine).items()}


@pytest.mark.parametrize("device", ["hip0", "vulkan0"])
def test_a_ryzen_ai_max_holds_a_model_that_is_larger_than_the_host_s_memory(machine, device):
    set_memory(machine, host=28, set_aside=96)
    if device == "hip0":
        machine.have("gfx1151 integrated memory=95G")
    else:
        add_vulkan(machine, "radv", kind="integrated", memory=74 * GIB, bus=3)
    cpu, gpu = placed(machine, LLAMA_70B, "--device", device, "-c", 32768)
    assert (cpu["layers"], gpu["layers"]) == (0, 81)
    assert gpu["weights"] > 35 * GIB


@pytest.mark.parametrize(
    ("device", "words"),
    [
        ("hip0", "gfx1103 integrated memory=1G"),
        # Newer kernels give HIP the host's memory as the GPU's own.
        ("hip0", "gfx90c:xnack- integrated memory=15G"),
        ("vulkan0", ""),
    ],
)
def test_a_780m_s_context_leaves_the_desktop_its_memory(machine, device, words):
    set_memory(machine, host=14, set_aside=1)
    machine.have(words)
    if device == "vulkan0":
        add_vulkan(machine, "radv", kind="integrated", memory=16 * GIB, bus=3)
    cpu, gpu = placed(machine, LLAMA_8B, "--device", device)
    assert gpu["layers"] == 33
    assert gpu["context"] >= 32768
    assert 14 * GIB - cpu["total"] - gpu["total"] > 4 * GIB
    assert placed(machine, LLAMA_8B, "--device", device, "-c", 65536)[1]["layers"] == 33


def test_vulkan_s_submits_follow_the_length_in_use_and_the_compute_units(machine):
    """The attention of an 8B model, in two narrow layers. The driver computes none of it."""
    narrow = {"block_count": 2, "embedding_length": 256, "feed_forward_length": 4096}
    heads = {"attention.head_count_kv": 1, "attention.key_length": 128}
    heads["attention.value_length"] = 128
    model = write_hollow(machine.root / "m.gguf", LLAMA_8B | narrow | heads)

    def submits(tokens, context, units=2):
        add_vulkan(machine, "radv", kind="integrated", units=units, idle_above=8 << 20)
        flags = ["--raw", "-p", "b" * (tokens - 2), "-n", 1, "-c", context, "--device", "vulkan0"]
        log = keel("run", model, *flags, env=machine.env | {"KEEL_TEST_SUBMITS": "1"}).stderr
        return log.split("keel: loaded")[1].count("test driver: submit")

    assert submits(20, 131072) == submits(20, 4096) < submits(500, 4096)
    # The first two batches of a long prompt see few positions, and the later ones more.
    short, long = submits(1024, 131072), submits(4096, 131072)
    assert long > 6 * short
    assert submits(4096, 131072, units=8) < long / 2


def test_zluda_is_used_only_when_hip_fails_and_then_without_matrices(machine, ask):
    machine.have("sm_86 name=AMD_Radeon_RX_6800_[ZLUDA] bus=3 gfx1030")
    assert ask(machine)[0] == ["hip0"]
    assert not machine.calls("launch sm_86")
    machine.have("sm_86 name=AMD_Radeon_RX_6800_[ZLUDA] bus=3 gfx1030 fail=create_stream")
    machine.env["HIP_ANYTHING"] = "brings a new probe"
    used, log = ask(machine)
    assert used == ["cuda0"]
    assert "[ZLUDA], sm_86, dp4a" in log
    assert "is slowed" not in log


def test_rocm_7_2_launches_kernels_one_by_one_unless_told_otherwise(tmp_path, ask):
    machine = Machine(tmp_path, rocm=7).have("driver=70226015 gfx1030")
    assert "warning" not in ask(machine)[1]
    assert not machine.calls("replay")
    machine.env["KEEL_GPU_GRAPHS"] = "1"
    ask(machine)
    assert machine.calls("replay")


def test_graphs_can_be_turned_off(machine, ask):
    machine.have("sm_50").env["KEEL_GPU_GRAPHS"] = "0"
    assert ask(machine)[0] == ["cuda0"]
    assert not machine.calls("replay")


def test_a_driver_whose_long_graphs_go_stale_keeps_its_kernels(machine, ask):
    machine.have("gfx1030 stale_above=200")
    for is_first in (True, False):
        used, log = ask(machine)
        assert used == ["hip0"]
        assert "gfx1030, dot" in log
        assert "fails to replay a long graph" in log
        assert bool(machine.calls("replay")) == is_first
    assert "only without graphs" in listed(machine)["hip0"]["reason"]


def test_under_wsl_dozen_is_used_only_when_nothing_else_passes(machine, ask):
    machine.write("dev/dxg")
    add_vulkan(machine, "dozen")
    assert ask(machine.have("sm_50"))[0] == ["cuda0"]
    assert verdicts(machine) == {"cuda0": "chosen", "vulkan0": "spare"}
    assert ask(machine.have("sm_50 fail=create_stream"))[0] == ["vulkan0"]


def test_under_wsl_rocm_finds_a_7900_xtx(tmp_path, ask):
    machine = Machine(tmp_path, rocm=7).have("wsl gfx1100", topology=False)
    assert not listed(machine)
    machine.write("dev/dxg")
    assert ask(machine)[0] == ["hip0"]
    machine.env["LD_LIBRARY_PATH"] = ""
    if not listed(machine):
        assert "an AMD GPU also needs ROCm" in ask(machine)[1]


@pytest.mark.parametrize(
    ("slow", "wanted"), [("amdvlk", ["chosen", "duplicate"]), ("radv", ["duplicate", "chosen"])]
)
def test_radv_comes_before_amdvlk_and_the_faster_is_used(machine, slow, wanted):
    for name in ("amdvlk", "radv"):
        add_vulkan(machine, name, bus=3, idle_above=WHILE_TIMED, idle_for=50000 * (name == slow))
    devices = listed(machine)
    assert devices["vulkan0"]["library"].endswith("radv.so")
    assert [devices[name]["verdict"] for name in ("vulkan0", "vulkan1")] == wanted


def test_each_rocm_is_tried_from_the_newest_down(machine, ask):
    machine.env["LD_LIBRARY_PATH"] = ""
    if machine.have("gfx1201").gpus():
        pytest.skip("a ROCm is on the loader's path")
    machine.install("opt/rocm/lib", 5)
    machine.install("opt/rocm/core-7.14/lib", 7)
    machine.write("opt/rocm-6.0.0/lib/libamdhip64.so.6", "no library")
    used, log = ask(machine)
    assert used == ["hip0"]
    assert "warning" not in log
    assert "core-7.14" in listed(machine)["hip0"]["library"]

    # A later one that keel cannot use is named, and one that it can is taken.
    later = machine.root / "opt/rocm/core-10.1/lib"
    machine.write(later / "libamdhip64.so.8", "no library")
    used, log = ask(machine)
    assert used == ["hip0"]
    assert f"{later}/libamdhip64.so.8 failed at the load stage" in log
    shutil.rmtree(later)
    machine.install(later, 8)
    assert ask(machine)[0] == ["hip0"]
    assert listed(machine)["hip0"]["library"] == f"{later}/libamdhip64.so.8"


def test_two_rocms_do_not_share_a_process(machine, toy_model):
    """The first does not know the second card."""
    machine.install("old", 5)
    machine.env["LD_LIBRARY_PATH"] = f"{machine.root}/old:{STAND_INS}/rocm7"
    command = ["run", toy_model, "-p", "a", "-n", 1, "--device", "hip0,hip1"]
    cause, remedy = refusal(*command, env=machine.have("gfx900 gfx950").env)
    assert "another ROCm is already loaded" in cause
    assert "one ROCm that knows all" in remedy

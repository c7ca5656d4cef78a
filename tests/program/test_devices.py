"""The probe and the choice of device, through the real program and faulty Vulkan drivers."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import KEEL, keel, refusal
from toy_gguf import scripted_tensors, write_model
from vulkan_drivers import MANIFESTS, configure, install, lavapipe, library_of, only

ANSWER = "Aye, sir"
SPIRV_DOT_PRODUCT = 6019

has_no_gpu = pytest.mark.skipif(
    any(Path("/dev").glob("dri/renderD*"))
    or any(map(os.path.exists, ["/dev/nvidia0", "/dev/dxg"])),
    reason="this machine has a GPU",
)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """keel's cache starts empty. Mesa's is shared, since lavapipe compiles slowly."""
    monkeypatch.setenv("KEEL_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    model = write_model(tmp_path_factory.mktemp("devices") / "m.gguf", scripted_tensors(ANSWER))
    return ["run", "-m", model, "-p", "hi", "-c", 128, "-t", 1]


@pytest.fixture
def ask(command):
    """Run the model, which must give its answer. Returns the log."""

    def answered(env, *flags):
        done = keel(*command, *flags, env=env)
        assert done.stdout == ANSWER + "\n"
        return done.stderr

    return answered


def warnings(log):
    return [line for line in log.splitlines() if line.startswith("keel: warning: ")]


def uses(log, name):
    return f"keel: device {name}: " in log


def listed(env):
    report = json.loads(keel("devices", "--json", env=env).stdout)
    return {device["name"]: device for device in report["devices"]}


def check_dropped(log, driver, words):
    [warning] = warnings(log)
    assert f"the vulkan driver {library_of(driver)} {words}" in warning
    assert "update" in warning or "close other programs" in warning
    assert all(line.startswith("keel: ") for line in log.splitlines())
    assert not uses(log, "vulkan0")
    return warning


def test_failure_c_a_missing_library(ask, command, tmp_path):
    driver = install(tmp_path)
    library_of(driver).unlink()
    warning = check_dropped(ask(only(driver)), driver, "failed at the load stage")
    assert "No such file" in warning
    for flags in (["--device", "vulkan0"], ["--require-gpu"]):
        assert str(library_of(driver)) in refusal(*command, *flags, env=only(driver))[0]


@pytest.mark.parametrize(
    ("fault", "at", "words"),
    [
        ("segfault", "load", "crashed (Segmentation fault) at the load stage"),
        ("segfault", "vkCreateInstance", "crashed (Segmentation fault) at the enumerate stage"),
        ("exit", "vkEnumeratePhysicalDevices", "exited with status 0 at the enumerate stage"),
        ("segfault", "vkCreateDevice", "crashed (Segmentation fault) at the allocate stage"),
        ("exit", "vkCreateComputePipelines", "exited with status 0 at the compile stage"),
    ],
)
def test_failure_c_a_driver_that_dies(ask, tmp_path, fault, at, words):
    driver = install(tmp_path, fault=fault, at=at)
    assert f"about to {fault} in {at}" in check_dropped(ask(only(driver)), driver, words)


def test_failure_c_a_driver_that_spins(ask, tmp_path):
    driver = install(tmp_path, fault="spin", at="load")
    log = ask(only(driver) | {"KEEL_PROBE_TIMEOUT": "0.5"})
    check_dropped(log, driver, "hung for 0.5 s at the load stage")


@pytest.mark.parametrize(
    "fault", [dict(fault="miscompute"), dict(fault="segfault", at="vkCreateComputePipelines")]
)
def test_failure_c_a_driver_that_fails_only_the_faster_kernels(ask, tmp_path, fault):
    env = only(install(tmp_path, fast_dot=1, capability=SPIRV_DOT_PRODUCT, **fault))
    log = ask(env)
    [warning] = warnings(log)
    assert "runs its float kernels, since its integer-dot ones fail" in warning
    assert uses(log, "vulkan0")
    assert listed(env)["vulkan0"]["kernels"] == "float"


def test_failure_d_a_software_device_is_named_as_such(ask, command):
    env = only(lavapipe())
    assert not uses(ask(env), "vulkan0")
    cause, _ = refusal(*command, "--require-gpu", env=env)
    assert "only the software device vulkan0 (llvmpipe" in cause
    log = ask(env, "--device", "Vulkan0")
    assert uses(log, "vulkan0")
    assert "vulkan0 is no GPU, but software" in log
    device = listed(env)["vulkan0"]
    assert (device["kind"], device["verdict"], device["usable"]) == ("software", "software", True)


def test_failure_d_a_crash_on_the_first_prompt(ask, tmp_path):
    driver = install(tmp_path, fault="segfault", at="vkCmdDispatch")
    check_dropped(ask(only(driver)), driver, "crashed (Segmentation fault) at the")


def test_failure_d_a_driver_with_no_memory(ask, tmp_path):
    driver = install(tmp_path, fault="out_of_memory", at="vkAllocateMemory")
    check_dropped(ask(only(driver)), driver, "ran out of memory at the allocate stage")


def test_a_driver_that_miscomputes_gives_way_to_the_next(ask, command, tmp_path):
    bad, good = install(tmp_path, "bad", fault="miscompute"), install(tmp_path, "good")
    log = ask(only(bad, good), "--require-gpu")
    check_dropped(log, bad, "computed wrong values at the compare stage")
    assert uses(log, "vulkan1")
    cause, _ = refusal(*command, "--device", "vulkan0", env=only(bad, good))
    assert "computed wrong values" in cause


def test_a_named_device_is_not_replaced_by_the_next_in_line(command, tmp_path):
    env = only(lavapipe(), install(tmp_path, fault="segfault", at="load"))
    assert "crashed" in refusal(*command, "--device", "vulkan0", env=env)[0]
    assert "no device named cuda0" in refusal(*command, "--device", "cuda0", env=env)[0]
    refusal(*command, "--device", "abacus", env=env, status=2)


@has_no_gpu
def test_mesas_drivers_say_nothing_without_a_gpu(ask, tmp_path):
    lavapipe()
    trace = tmp_path / "trace"
    env = only(MANIFESTS) | {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(trace)}
    for is_first in (True, False):
        log = ask(env)
        assert not warnings(log)
        assert "vulkan" not in log
        processes = list(tmp_path.glob("trace.*"))
        assert any("libvulkan" in each.read_text() for each in processes) == is_first
        assert (len(processes) > 1) == is_first
        for each in processes:
            each.unlink()


def test_the_list_of_devices(tmp_path):
    broken = install(tmp_path, "broken", fault="exit", at="load")
    shared = install(tmp_path, "shared", kind="integrated", memory=2**33)
    first, second = install(tmp_path, "first", card=7), install(tmp_path, "second", card=7)
    env = only(broken, shared, first, second)
    devices = listed(env)
    assert [(name, each["kind"], each["verdict"]) for name, each in devices.items()] == [
        ("vulkan0", "discrete", "chosen"),
        ("vulkan1", "unknown", "failed"),
        ("vulkan2", "integrated", "spare"),
        ("vulkan3", "discrete", "duplicate"),
        ("cpu", "cpu", "spare"),
    ]
    assert devices["vulkan0"]["total_bytes"] == 2**30
    assert devices["vulkan0"]["library"] == str(library_of(first))
    assert devices["vulkan1"]["failed_stage"] == "load"
    assert str(broken) in devices["vulkan1"]["remedy"]
    table = keel("devices", env=env).stdout
    assert table.splitlines()[1].split()[:4] == ["vulkan0", "discrete", "1.00", "GiB"]
    assert "the same card as vulkan0" in table


def test_an_integrated_gpu_is_used_only_if_it_beats_the_cpu(ask, tmp_path):
    slow = only(install(tmp_path, "slow", kind="integrated"))
    log = ask(slow)
    assert "measured slower than the CPU" in log
    assert not uses(log, "vulkan0")
    assert not warnings(log)
    assert uses(ask(slow, "--device", "vulkan0"), "vulkan0")
    fast = only(install(tmp_path, "fast", kind="integrated", idle_above=70 * 2**20))
    assert listed(fast)["vulkan0"]["verdict"] == "chosen"


def test_a_device_lost_in_the_middle_of_an_answer_is_an_error(ask, command, tmp_path):
    driver = install(tmp_path)
    ask(only(driver))
    configure(driver, fault="lose_device", at="vkQueueSubmit", after=120)
    flags = "-c", 256, "-n", 200, "--ignore-eos", "--spec-type", "none"
    done = keel(*command, *flags, env=only(driver), status=1)
    assert done.stdout.startswith(ANSWER)
    assert "vulkan" in done.stderr.split("keel: error: ")[1].lower()


@contextlib.contextmanager
def started(arguments, env):
    with subprocess.Popen(
        [KEEL, *map(str, arguments)],
        env=os.environ | env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_next_start_knows_of_a_death_in_a_driver_but_not_of_ctrl_c(ask, command, tmp_path):
    driver = install(tmp_path)
    env = only(driver)
    assert "passed the probe\n" in ask(env, "-v")

    configure(driver, fault="spin", at="vkCreateDevice")
    with started(command, env) as stuck:
        assert b"about to spin" in stuck.stderr.readline()
        configure(driver)
        assert not warnings(ask(env))
        stuck.send_signal(signal.SIGINT)
        assert stuck.wait() == -signal.SIGINT
    log = ask(env, "-v")
    assert not warnings(log)
    assert "passed the probe earlier" in log

    configure(driver, fault="segfault", at="vkCmdDispatch")
    keel(*command, env=env, status=-signal.SIGSEGV)
    died, dropped = warnings(ask(env))
    assert f"last time, keel died inside the vulkan driver {library_of(driver)}" in died
    assert "crashed (Segmentation fault)" in dropped


def wait_until(condition):
    limit = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < limit
        time.sleep(0.01)


def memory_map(process):
    """Empty once the process has ended."""
    try:
        return Path(f"/proc/{process}/maps").read_text()
    except OSError:
        return ""


def test_a_spinning_child_dies_with_keel(tmp_path):
    env = only(install(tmp_path, fault="spin", at="load"))
    with started(["devices"], env) as parent:
        children = Path(f"/proc/{parent.pid}/task/{parent.pid}/children")
        if not children.exists():
            pytest.skip("this system does not list a process's children")
        wait_until(children.read_text)
        child = int(children.read_text())
        wait_until(lambda: "gpu.so" in memory_map(child))
    wait_until(lambda: not memory_map(child))


def test_the_cache_is_in_the_usual_place(tmp_path):
    env = only(install(tmp_path, devices=0)) | {"KEEL_CACHE": "", "HOME": str(tmp_path)}
    for variable, folder in (("", ".cache/keel"), (str(tmp_path / "x y"), "x y/keel")):
        assert list(listed(env | {"XDG_CACHE_HOME": variable})) == ["cpu"]
        assert len(list((tmp_path / folder / "probes").iterdir())) == 1

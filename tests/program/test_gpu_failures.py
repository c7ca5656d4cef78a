"""Reported failures of CUDA and HIP, replayed through the real program on the stand-ins."""

import json
import os

import gguf
import pytest

from harness import keel, refusal
from serving import HELLO, Server, free_port
from stand_ins import IS_FULL, OVERRIDE, Machine
from toy_gguf import random_tensors, write_model

PROMPT = ["--raw", "-p", "the keel of a ship", "-n", 6, "--temp", 0, "-c", 64, "-ub", 32, "-t", 1]


class Model:
    """A random model, whose answer depends on every kernel that it uses."""

    def __init__(self, path, kind=None):
        tensors = random_tensors()
        for name, values in tensors.items():
            if kind and name.startswith("blk") and values.ndim == 2:
                tensors[name] = gguf.quants.quantize(values, kind), kind
        self.path = write_model(path, tensors)
        self.command = ["run", "-m", self.path, *PROMPT]
        self.answer = keel(*self.command, "--device", "reference").stdout

    def ask(self, machine, *flags):
        """It must give the right answer. Returns the log."""
        done = keel(*self.command, *flags, env=machine.env)
        assert done.stdout == self.answer, done.stderr
        assert all(line.startswith("keel: ") for line in done.stderr.splitlines())
        return done.stderr

    def refusal(self, machine, *flags):
        return refusal(*self.command, *flags, env=machine.env)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Model(tmp_path_factory.mktemp("failures") / "q8.gguf", gguf.GGMLQuantizationType.Q8_0)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def warnings(log):
    return [line for line in log.splitlines() if line.startswith("keel: warning: ")]


def device_line(log, name):
    """Empty if the device is not used."""
    return "".join(line for line in log.splitlines() if line.startswith(f"keel: device {name}: "))


def check_dropped(model, machine, name, words):
    """The CPU answers after a warning, unless the device is asked for."""
    log = model.ask(machine)
    [warning] = warnings(log)
    assert words in warning
    assert not device_line(log, name)
    assert words in model.refusal(machine, "--device", name)[0]
    return warning


def test_failure_a_an_overridden_target(model, tmp_path):
    machine = Machine(tmp_path, rocm=5).have("gfx1032 name=AMD_Radeon_RX_6600_XT")
    machine.env[OVERRIDE] = "10.3.0"
    log = model.ask(machine)
    assert "AMD Radeon RX 6600 XT, gfx1030, dot" in device_line(log, "hip0")
    assert f"{OVERRIDE}='10.3.0' is harmless, but needless" in log
    assert not warnings(log)
    assert {line.split()[1] for line in machine.calls("compiled")} == {"gfx1030"}

    # The kernels in the cache are for the other target.
    del machine.env[OVERRIDE]
    assert "gfx1032, dot" in device_line(model.ask(machine), "hip0")
    assert {line.split()[1] for line in machine.calls("compiled")} == {"gfx1032"}


def test_failure_a_command_line(model, machine):
    def reply(server):
        body = {"messages": HELLO, "max_tokens": 6, "temperature": 0}
        return server.ask("/v1/chat/completions", body)["choices"][0]["message"]["content"]

    with Server("-m", model.path) as server:
        wanted = reply(server)
    env = os.environ | machine.have("gfx1032").env | {OVERRIDE: "10.3.0"}
    line = f"--model {model.path} --host 127.0.0.1 --port {free_port()} --ctx-size 32000"
    line += " --n-gpu-layers 1 -fa -ctkd q8_0"
    with Server(*line.split(), usual=(), env=env) as server:
        machine.calls("")
        assert reply(server) == wanted
        assert machine.calls("replay gfx1032")
        assert "1 on hip0" in server.log()
        assert server.ask("/props")["default_generation_settings"]["n_ctx"] == 32000


def test_failure_b_a_discrete_gpu_beside_an_integrated_one(model, machine):
    machine.have("gfx1035 integrated memory=512M gfx1032 name=AMD_Radeon_RX_6700S")
    machine.env[OVERRIDE] = "10.3.0"
    log = model.ask(machine)
    assert "6700S, gfx1030, dot" in device_line(log, "hip0")
    assert not warnings(log)
    assert not machine.calls("launch gfx1035")


def test_failure_b_a_malformed_override_on_an_integrated_gpu(model, machine):
    machine.have("gfx1103 integrated memory=64K idle_above=70M")
    machine.env[OVERRIDE] = "gfx1100"
    log = model.ask(machine, "--device", "hip0")
    [warning] = warnings(log)
    assert f"{OVERRIDE}='gfx1100' is malformed" in warning
    assert "gfx1103, wmma" in device_line(log, "hip0")
    assert machine.calls("map_host")


def test_failure_b_a_slow_chip_with_no_dot_product(model, machine):
    machine.have("gfx90c:xnack- integrated memory=512M idle_above=70M idle_for=20000")
    log = model.ask(machine)
    assert "measured slower than the CPU" in log
    assert not device_line(log, "hip0")
    assert not warnings(log)

    machine.env[OVERRIDE] = "10.3.0"
    log = model.ask(machine, "--device", "hip0")
    assert "gfx90c:xnack-, plain" in device_line(log, "hip0")
    assert "is unsafe, presenting a gfx90c as gfx1030" in warnings(log)[0]


def test_failure_b_two_unlike_gpus_share_a_model(model, machine):
    log = model.ask(machine.have("gfx1010:xnack- gfx1201"), "-ts", "1,1")
    assert "gfx1010:xnack-, plain" in device_line(log, "hip0")
    assert "gfx1201, wmma" in device_line(log, "hip1")
    assert "2 on hip0" in log
    assert "1 on hip1" in log


def test_gpus_of_both_makers_share_a_model(model, machine):
    log = model.ask(machine.have("sm_61 gfx1030"), "--device", "hip0,cuda0", "-ts", "1,2")
    assert "1 on hip0" in log
    assert "2 on cuda0" in log


def test_failure_c_an_old_driver(model, machine):
    log = model.ask(machine.have("driver=10000 sm_86"))
    assert "sm_86, dp4a" in device_line(log, "cuda0")
    assert not warnings(log)


@pytest.mark.parametrize(
    ("words", "name", "said"),
    [
        ("driver=8000 sm_61", "cuda0", "keel needs sm_50 and CUDA 9.0"),
        ("fail=init sm_86", "cuda0", "CUDA cannot start (CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)"),
        ("missing=cuModuleLoadData sm_86", "cuda0", "it has no cuModuleLoadData"),
        ("driver=50400000 gfx1030", "hip0", "HIP 5.4 is too old"),
    ],
)
def test_failure_c_a_driver_that_cannot_serve(model, machine, words, name, said):
    check_dropped(model, machine.have(words), name, said)


def test_failure_c_a_driver_that_drops_mma_kernels(model, machine):
    log = model.ask(machine.have("drop=m16n8k32.row.col.s32.s8.s8.s32 sm_88"))
    [warning] = warnings(log)
    assert "runs its dp4a kernels, since its mma ones fail" in warning
    assert "cannot load the kernel tiles_bytes on cuda0 (CUDA_ERROR_NOT_FOUND)" in warning
    assert "sm_88, dp4a" in device_line(log, "cuda0")


def test_failure_c_a_driver_that_drops_only_the_kernels_of_16_bit_weights(machine, tmp_path):
    model = Model(tmp_path / "bf16.gguf", gguf.GGMLQuantizationType.BF16)
    log = model.ask(machine.have("drop=f32.bf16.bf16.f32 sm_88"))
    assert "runs its dp4a kernels, since its mma ones fail" in warnings(log)[0]
    assert device_line(log, "cuda0")


@pytest.mark.parametrize(
    ("chip", "name", "wrong", "right"),
    [("sm_80", "cuda0", "mma", "dp4a"), ("gfx1100", "hip0", "wmma", "dot")],
)
def test_failure_c_a_tier_that_miscomputes(model, machine, chip, name, wrong, right):
    log = model.ask(machine.have(f"{chip} miscompute=matrix"))
    [warning] = warnings(log)
    assert f"runs its {right} kernels, since its {wrong} ones fail" in warning
    assert "computed wrong values" in warning
    assert f"{chip}, {right}" in device_line(log, name)


def test_a_gpu_that_always_miscomputes_is_not_used(model, machine):
    check_dropped(model, machine.have("sm_50 miscompute=plain"), "cuda0", "computed wrong values")


@pytest.mark.parametrize(("chip", "name"), [("sm_88", "cuda0"), ("gfx1030", "hip0")])
def test_failure_c_a_crash_at_start_up(model, machine, chip, name):
    machine.have(f"crash=init {chip}")
    check_dropped(model, machine, name, "crashed (Segmentation fault) at the enumerate stage")


def test_failure_c_a_spin_at_start_up(model, machine):
    machine.have("spin=init sm_88")
    machine.env["KEEL_PROBE_TIMEOUT"] = "0.5"
    [warning] = warnings(model.ask(machine))
    assert "hung for 0.5 s" in warning


def test_a_gpu_with_no_memory(model, machine):
    warning = check_dropped(model, machine.have("sm_50 fail=allocate"), "cuda0", "out of memory")
    assert "close other programs" in warning


@pytest.mark.parametrize(("chip", "name"), [("sm_61", "cuda0"), ("gfx1030", "hip0")])
def test_an_allocation_that_fails_after_the_probe(model, machine, chip, name):
    """The KV cache of each block is 16 MiB."""
    machine.have(f"{chip} largest=20M")
    log = model.ask(machine, "-c", 2**17)
    assert "trying again with less" in log
    assert f"2 on {name}" in log
    cause, _ = model.refusal(machine, "-c", 2**17, "-ngl", "all")
    assert cause.startswith(f"{name} said that")


@pytest.mark.parametrize(("chip", "name"), [("sm_50", "cuda0"), ("gfx900", "hip0")])
def test_a_device_lost_in_the_middle_of_an_answer_is_an_error(model, machine, chip, name):
    model.ask(machine.have(chip))
    machine.have(f"{chip} lose=replay:5")
    done = keel(*model.command, "-n", 40, env=machine.env, status=1)
    assert 0 < len(done.stdout.rstrip("\n")) < len(model.answer)
    assert model.answer.startswith(done.stdout.rstrip("\n"))
    assert f"cannot launch its kernels on {name}" in done.stderr.split("keel: error: ")[1]
    assert "passed the probe\n" in model.ask(machine.have(chip), "-v")


def test_a_server_that_has_lost_its_device_says_so(model, machine):
    model.ask(machine.have("sm_50"))
    env = os.environ | machine.have("sm_50 lose=replay:6").env
    with Server("-m", model.path, "-c", 64, usual=("--port", 0), env=env) as server:
        answer = server.fetch("/completion", {"prompt": "a", "n_predict": 20, "ignore_eos": True})
        assert answer.status >= 500
        assert "cuda0" in json.loads(answer.data)["error"]["message"]
        assert server.fetch("/health").status == 503


def test_a_named_gpu_is_not_replaced_by_another(model, machine):
    machine.have("sm_50 fail=load_module sm_50")
    assert device_line(model.ask(machine), "cuda1")
    assert "cannot load the kernel" in model.refusal(machine, "--device", "cuda0")[0]
    assert "no device named cuda2" in model.refusal(machine, "--device", "cuda2")[0]


def test_a_driver_with_no_gpu_says_nothing(model, machine):
    log = model.ask(machine.have(""))
    assert not warnings(log)
    assert "no device named cuda0" in model.refusal(machine, "--device", "cuda0")[0]


@pytest.mark.parametrize("kernel", ["scan", "route", *["causal_conv", "top_blocks"] * IS_FULL])
def test_a_wrong_family_of_kernels_costs_only_its_operation(model, machine, kernel):
    # Indices are never spoilt, so these two kernels go missing instead.
    fault = "drop" if kernel in ("top_blocks", "route") else "miscompute"
    machine.have(f"sm_50 {fault}=keel_{kernel}")
    for _ in "probed", "cached":
        log = model.ask(machine)
        [warning] = warnings(log)
        assert "they run on the CPU" in warning
        assert kernel.replace("route", "expert") in warning.replace(" ", "_")
        assert device_line(log, "cuda0")


def test_wrong_attention_over_latents_gives_way_to_plainer_kernels(model, machine):
    [warning] = warnings(model.ask(machine.have("sm_80 miscompute=keel_attend_blocks")))
    assert "it runs its plain kernels" in warning


# The probe's race is too long for a stand-in, so its kernels idle there, and each launch sleeps.
RACE = "processors=3 idle_above=64M idle_for=300"


def test_a_persistent_kernel_takes_the_short_steps(model, machine):
    log = model.ask(machine.have(f"sm_90 cooperative {RACE}"))
    assert "wgmma-persistent" in device_line(log, "cuda0")
    assert not warnings(log)
    machine.calls("")
    model.ask(machine)
    loaded = {line.split()[-1] for line in machine.calls("kernel")}
    assert "keel_persistent" in loaded
    assert "keel_matvec_few" not in loaded


def test_a_slower_persistent_kernel_is_dropped_quietly(model, machine):
    log = model.ask(machine.have(f"sm_120 cooperative=400000 {RACE}"))
    assert device_line(log, "cuda0").endswith("mma-overlap")
    assert not warnings(log)


@pytest.mark.parametrize("fault", ["miscompute=keel_persistent", *["fail=occupancy"] * IS_FULL])
def test_a_persistent_kernel_that_fails_is_dropped(model, machine, fault):
    [warning] = warnings(model.ask(machine.have(f"sm_90 cooperative {fault}")))
    assert "it runs its wgmma kernels, since its wgmma-persistent ones fail" in warning


@pytest.mark.parametrize("fault", ["spills=8", *["crowded"] * IS_FULL])
def test_a_persistent_kernel_that_does_not_fit_is_not_launched(model, machine, fault):
    # A launch of it would miscompute.
    machine.have(f"sm_90 cooperative {fault} miscompute=keel_persistent {RACE}")
    assert not warnings(model.ask(machine))

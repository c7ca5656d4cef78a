"""Finding ROCm, its overrides, and the compiler's children and cache, through the stand-ins."""

import pytest

from harness import keel, refusal
from stand_ins import OVERRIDE, STAND_INS, Machine

# The probe ends at once, and the listing is still there to be read.
UNPROVEN = "fail=create_stream"


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_the_search_for_the_runtime(machine):
    machine.env["LD_LIBRARY_PATH"] = ""
    machine.have(f"{UNPROVEN} gfx1032")
    if machine.gpus():
        pytest.skip("a ROCm is on the loader's path")
    places = [
        ("opt/rocm-5.7.1/lib", 5, {}),
        ("opt/rocm-6.9.0/lib", 6, {}),
        ("opt/rocm-6.10.0/lib64", 6, {}),
        ("opt/rocm/lib", 6, {}),
        ("opt/rocm/core-7.14/lib", 7, {}),
        ("opt/rocm/core-10.0/lib", 7, {}),
        ("my rocm/lib", 6, {"ROCM_PATH": str(machine.root / "my rocm")}),
        ("own", 5, {"LD_LIBRARY_PATH": f"/absent:{machine.root}/own:{STAND_INS}/rocm7"}),
    ]
    for folder, major, env in places:
        machine.install(folder, major)
        machine.env |= env
        gpu = machine.gpus()[0]
        assert gpu["library"] == f"{machine.root}/{folder}/libamdhip64.so.{major}"
        assert gpu["driver"].startswith(f"HIP {major}.")


def test_a_broken_runtime_matters_only_with_an_amd_gpu(machine):
    machine.write("rocm/libamdhip64.so.6", "no library")
    machine.env["LD_LIBRARY_PATH"] = str(machine.root / "rocm")
    assert machine.gpus() == []
    machine.write("dev/kfd")
    (driver,) = machine.gpus()
    assert "cannot load" in driver["reason"]
    assert "ROCM_PATH" in driver["remedy"]


def test_what_is_said_of_each_device(machine):
    machine.env["LD_LIBRARY_PATH"] = str(STAND_INS / "rocm5")
    machine.have(f"{UNPROVEN} gfx1103 memory=1M gfx90a:sramecc+:xnack- memory=3G")
    card, integrated = machine.gpus()
    assert card["description"] == "AMD stand-in, gfx90a:sramecc+:xnack-"
    assert (card["kind"], card["total_bytes"]) == ("discrete", 3 << 30)
    assert (card["pci_address"], card["uuid"]) == ("0000:04:00.0", None)
    assert integrated["kind"] == "integrated"
    assert integrated["free_bytes"] > 1 << 20


@pytest.mark.parametrize(
    ("chips", "suffix", "value", "targets", "words"),
    [
        ("gfx1032", "", "10.3.2", "gfx1032", "needless: the chip is a gfx1032 already"),
        ("gfx1032", "", "10.3.0", "gfx1030", "harmless, but needless: keel can compile"),
        ("gfx1151", "", "11.5.0", "gfx1150", "needless if this ROCm knows the chip"),
        ("gfx1103", "", "gfx1100", "gfx1103", "malformed, and would hide every GPU"),
        ("gfx1103", "", "", "gfx1103", "='' is malformed"),
        ("gfx1103", "", "11.0.0", "gfx1103", "more registers than the chip has), so keel ignores"),
        ("gfx1153", "", "11.0.0", "gfx1100", "fails without it; update ROCm, or try 11.5.0"),
        ("gfx1032 gfx90c", "", "10.3.0", "gfx1032 gfx90c", "unsafe, presenting a gfx90c as"),
        ("gfx1032", "_0", "10.3.0", "gfx1032", "_0='10.3.0' has no effect"),
        ("gfx1032", "_1", "10.3.0", "gfx1030", "_1='10.3.0' is harmless"),
        ("gfx1032", "_1", "11.0.0", "gfx1032", "_1='11.0.0' is unsafe"),
        ("gfx1032", "_1", "10.3", "gfx1032", "_1='10.3' is malformed"),
    ],
)
def test_an_override_is_judged_against_the_real_chip(machine, chips, suffix, value, targets, words):
    machine.have(f"{UNPROVEN} {chips}")
    machine.env[OVERRIDE + suffix] = value
    gpus = machine.gpus()
    assert " ".join(gpu["description"].split()[-1] for gpu in gpus) == targets
    assert all(words in gpu["note"] for gpu in gpus), gpus


def test_an_unsafe_override_is_not_used_even_if_rocm_lacks_the_chip(machine):
    machine.have("gfx950")
    machine.env[OVERRIDE] = "9.4.2"
    (driver,) = machine.gpus()
    assert f"ROCm offers no device; {OVERRIDE}='9.4.2' is unsafe" in driver["reason"]


def test_an_override_that_fails_the_probe_is_dropped_and_kernels_are_cached(machine, toy_model):
    """The kernel shows no chip, as under WSL, so only the probe can tell."""
    machine.have("gfx900:xnack-", topology=False)
    machine.env[OVERRIDE] = "9.0.6"
    words = ["run", "-m", toy_model, "--raw", "-p", "a", "-n", 2, "--temp", 0, "-c", 32]
    wanted = keel(*words, "--device", "cpu").stdout

    def compiled():
        done = keel(*words, "--device", "ROCm0", env=machine.env)
        assert done.stdout == wanted
        assert f"warning: hip0: {OVERRIDE}='9.0.6' makes HIP fail the probe" in done.stderr
        assert "gfx900:xnack-, plain" in done.stderr
        made = machine.calls("compiled gfx900")
        assert done.stderr.count("compiling kernels for gfx900") == bool(made)
        return made

    assert compiled()
    assert compiled() == []
    entries = list((machine.root / "cache" / "kernels").iterdir())
    for entry in entries:
        entry.write_bytes(entry.read_bytes().replace(b"gfx900", b"gfx906"))
    assert 0 < len(compiled()) < len(entries)
    assert compiled() == []
    machine.env["AMD_COMGR_SAVE_TEMPS"] = "0"
    assert compiled()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("fail=compile", "hiprtc failed on the dot kernel norm for gfx1032: error: it is told to"),
        ("crash=compile", "hiprtc crashed ("),
        ("spin=compile", "hiprtc hung for 0.5 s"),
        ("missing=hiprtcGetCode", "has no hiprtcGetCode"),
    ],
)
def test_a_compiler_that_fails_is_an_error(machine, fault, words):
    machine.have(fault)
    if "spin" in fault:
        machine.env["KEEL_PROBE_TIMEOUT"] = "0.05"
    flags = ["--target", "gfx1032", "--only", "norm", "-o", machine.root / "out"]
    assert words in refusal("kernels", *flags, env=machine.env)[0]


def test_a_missing_compiler_is_named(machine):
    machine.install("rocm", 5)
    (machine.root / "rocm" / "libhiprtc.so.5").unlink()
    machine.env["LD_LIBRARY_PATH"] = str(machine.root / "rocm")
    cause, _ = refusal("kernels", "--target", "gfx1032", "-o", machine.root, env=machine.env)
    assert cause.startswith("libhiprtc.so.5 is not beside")

"""The doctor's rules for ROCm. Each fault has a healthy twin."""

import random
import re
import shutil

import pytest

from doctor_rig import (
    OVERRIDE,
    Diagnosis,
    after,
    amd_host,
    bundle,
    link,
    nvidia_host,
    rocblas,
    targets_in,
    write,
    wsl_host,
)

# From LLVM's feature sets, written apart from keel's table: the targets whose code each chip runs.
RDNA2 = {"gfx1030", "gfx1031", "gfx1032", "gfx1035", "gfx1036"}
SAFE = {chip: RDNA2 for chip in RDNA2} | {
    "gfx900": {"gfx900", "gfx90c"},
    "gfx90c": {"gfx900", "gfx90c"},
    "gfx906": {"gfx906"},
    "gfx1010": {"gfx1010"},
    "gfx1012": {"gfx1010", "gfx1012"},
    "gfx1100": {"gfx1100", "gfx1102"},
    "gfx1102": {"gfx1102"},
    "gfx1103": {"gfx1102", "gfx1103"},
    "gfx1150": {"gfx1150"},
    "gfx1151": {"gfx1150", "gfx1151"},
}


@pytest.fixture
def examine(tmp_path):
    def examined(code, chips, **env):
        shutil.rmtree(tmp_path / "host", ignore_errors=True)
        program = [write(tmp_path / "code.hipfb", code)] if code else []
        return Diagnosis(*program, "--root", amd_host(tmp_path / "host", *chips.split()), env=env)

    return examined


@pytest.mark.parametrize(
    ("target", "chip", "env", "runs"),
    [
        ("gfx1030", "gfx1030", {}, True),
        ("gfx1030", "gfx1031", {}, False),
        ("gfx1030", "gfx1031", {OVERRIDE: "10.3.0"}, True),
        ("gfx11-generic", "gfx1151", {}, True),
        ("gfx11-generic", "gfx1201", {}, False),
        ("gfx9-generic", "gfx90a", {}, False),
        ("amdgcnspirv", "gfx1201", {}, True),
        ("gfx1201", "gfx1201", {"HIP_FORCE_SPIRV_CODEOBJECT": "1"}, False),
        ("gfx90a:xnack-", "gfx90a", {}, True),
        ("gfx90a:xnack+", "gfx90a", {}, False),
        ("gfx90a:xnack+", "gfx90a", {"HSA_XNACK": "1"}, True),
        ("gfx90a:sramecc+:xnack-", "gfx90a", {}, False),
        ("gfx90a:sramecc-", "gfx90a", {}, True),
        ("gfx900:xnack-", "gfx90c", {OVERRIDE: "9.0.0"}, True),
    ],
)
def test_which_code_runs(examine, target, chip, env, runs):
    found = examine(bundle(target), chip, **env)
    assert (found.errors, found.warnings) == (set() if runs else {"no-code-for-device"}, set())


@pytest.mark.parametrize("value", ["gfx1030", "1030", "10.3", "9.0.a", "", '"10.3.0"', "10.3.0\r"])
@pytest.mark.parametrize("variable", [OVERRIDE, f"{OVERRIDE}_1"])
def test_a_malformed_override(examine, variable, value):
    found = examine(None, "gfx1032", **{variable: value})
    assert found.errors == {"override-malformed"}
    for fix in found.fixes("override-malformed"):
        assert examine(None, "gfx1032", **after(fix, {variable: value})).findings == []


@pytest.mark.parametrize(
    ("chip", "value", "level"),
    [
        ("gfx1010", "10.3.0", "error"),
        ("gfx90c", "10.3.0", "error"),
        ("gfx1032", "10.3.9", "error"),
        ("gfx1103", "11.0.0", "warning"),
        ("gfx1103", "11.0.2", None),
    ],
)
def test_an_unsafe_override(examine, chip, value, level):
    found = examine(None, chip, **{OVERRIDE: value})
    wanted = [("override-unsafe", level)] if level else []
    assert [(each["id"], each["severity"]) for each in found.findings] == wanted


def test_an_override_for_one_node_counts_the_cpu(examine):
    code, chips = bundle("gfx1100", "gfx1030"), "gfx1100 gfx1032"
    found = examine(code, chips, **{f"{OVERRIDE}_0": "10.3.0"})
    assert (found.errors, found.warnings) == ({"no-code-for-device"}, {"override-unused"})
    assert [f"export {OVERRIDE}_2=10.3.0"] in found.fixes("no-code-for-device")
    assert examine(code, chips, **{f"{OVERRIDE}_2": "10.3.0"}).findings == []
    env = {OVERRIDE: "10.3.0"}
    found = examine(code, chips, **env)
    assert found.errors == {"override-unsafe"}
    assert examine(code, chips, **after(found.fixes("override-unsafe")[0], env)).findings == []


@pytest.mark.parametrize(
    ("env", "errors"),
    [
        ({}, {"no-code-for-device"}),
        ({"HIP_VISIBLE_DEVICES": "1"}, set()),
        ({"HIP_VISIBLE_DEVICES": "1,x,0"}, set()),
        ({"HIP_VISIBLE_DEVICES": "", "CUDA_VISIBLE_DEVICES": "1"}, set()),
        ({"HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "1"}, {"no-code-for-device"}),
        ({"ROCR_VISIBLE_DEVICES": "1,0", "HIP_VISIBLE_DEVICES": "0"}, set()),
        ({"ROCR_VISIBLE_DEVICES": "GPU-000000000000ABC1"}, set()),
        ({"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "1"}, {"no-visible-device"}),
        ({"ROCR_VISIBLE_DEVICES": ""}, {"no-visible-device"}),
        ({"HIP_VISIBLE_DEVICES": "-1"}, {"no-visible-device"}),
    ],
)
def test_visibility(examine, env, errors):
    assert examine(bundle("gfx1100"), "gfx1036 gfx1100", **env).errors == errors


def test_an_integrated_gpu_is_hidden_first(examine):
    found = examine(bundle("gfx1100"), "gfx1036 gfx1100")
    assert found.fixes("no-code-for-device")[0] == ["export HIP_VISIBLE_DEVICES=1"]


def test_advice_is_safe_and_works_on_random_machines(tmp_path):
    """Following the first way out of each error in turn must end in no error."""
    draw, chips, room = random.Random(7), sorted(SAFE), b"@" * 1024
    flags = ["-Wl,-rpath,$ORIGIN"]
    backend = link(tmp_path / "libggml-hip.so", hip=room, needs=["librocblas.so.4"], flags=flags)
    blank, data = backend.read_bytes(), tmp_path / "rocblas/library"
    rocblas(tmp_path)
    mended = 0
    for case in range(60):
        real = draw.choices(chips, k=draw.randint(1, 2))
        root = amd_host(tmp_path / f"host{case}", *real)
        built = draw.sample(chips, 5)
        shutil.rmtree(data, ignore_errors=True)
        for chip in real:
            write(data / f"TensileLibrary_lazy_{draw.choice(sorted(SAFE[chip]))}.dat")
        value = draw.choice(["10.3.0", "11.0.0", "9.0.0", "gfx1030"])
        env = draw.choice([{}, {OVERRIDE: value}, {f"{OVERRIDE}_1": value}])
        for _ in range(5):
            backend.write_bytes(blank.replace(room, bundle(*built).ljust(len(room), b"\0")))
            found = Diagnosis(backend, "--root", root, env=env)
            offered = re.findall(rf"export {OVERRIDE}(?:_(\d))?=(\d+)\.(\d+)\.(\d+)", repr(found))
            for node, *parts in offered:
                target = "gfx{}{:x}{:x}".format(*map(int, parts))
                assert all(target in SAFE[c] for c in ([real[int(node) - 1]] if node else real))
            if not found.errors:
                break
            fix = found.fixes(found.findings[0]["id"])[0]
            env, built, mended = after(fix, env), targets_in(fix) or built, mended + 1
        assert not found.errors, (case, real, env, built, found)
    assert mended > 50


def test_rocblas_data(tmp_path):
    root = amd_host(tmp_path / "host", "gfx1031")
    code = bundle("gfx1030", "gfx1031")
    backend = link(tmp_path / "libggml-hip.so", hip=code, needs=["librocblas.so.4"])
    env = {"LD_LIBRARY_PATH": tmp_path / "rocm"}

    def examine(**more):
        return Diagnosis(backend, "--root", root, env=env | more)

    rocblas(tmp_path / "rocm")
    assert examine().is_clean and examine().notes == {"not-checked"}
    rocblas(tmp_path / "rocm", "gfx1030")
    assert examine().errors == {"rocblas-data-missing"}
    assert examine().fixes("rocblas-data-missing")[0] == [f"export {OVERRIDE}=10.3.0"]
    assert examine(**{OVERRIDE: "10.3.0"}).findings == []
    write(tmp_path / "other/TensileLibrary_gfx1031.dat")
    assert examine(ROCBLAS_TENSILE_LIBPATH=tmp_path / "other").findings == []
    write(tmp_path / "rocm/rocblas/library/TensileLibrary.dat")
    assert examine().is_clean


def test_a_vendors_library_that_may_never_be_called(tmp_path):
    root, env = amd_host(tmp_path / "host", "gfx1032"), {"LD_LIBRARY_PATH": tmp_path}
    solver = link(tmp_path / "librocsolver.so.0", hip=bundle("gfx1030"))
    backend = link(tmp_path / "libggml-hip.so", hip=bundle("gfx1032"), needs=[solver.name])
    found = Diagnosis(backend, "--root", root, env=env)
    assert (found.errors, found.warnings) == (set(), {"no-code-for-device"})
    assert Diagnosis(solver, "--root", root).errors == {"no-code-for-device"}


@pytest.mark.parametrize(("folder", "fails"), [("rocm", True), ("x86_64-linux-gnu", False)])
def test_debians_hip_may_take_a_siblings_code(tmp_path, folder, fails):
    runtime = link(tmp_path / folder / "libamdhip64.so.5")
    library = link(tmp_path / "libk.so", hip=bundle("gfx1030"), needs=[runtime.name])
    root, env = amd_host(tmp_path / "host", "gfx1032"), {"LD_LIBRARY_PATH": runtime.parent}
    found = Diagnosis(library, "--root", root, env=env)
    assert (found.errors if fails else found.warnings) == {"no-code-for-device"}


def test_external_code_is_not_taken_for_none(tmp_path):
    library = link(tmp_path / "libk.so", hip=bytes(64), sections={".hipFatBinSegment": b"HIPK"})
    found = Diagnosis(library, "--root", amd_host(tmp_path / "host", "gfx1100"))
    assert found.is_clean and "kpack" in found["not-checked"]["summary"]


@pytest.mark.parametrize("node", ["dev/kfd", "dev/dri/renderD129"])
def test_a_device_that_is_denied(tmp_path, node):
    root = amd_host(tmp_path / "host", "gfx1100", "gfx1036")
    (root / node).chmod(0)
    found = Diagnosis("--root", root, env={"HIP_VISIBLE_DEVICES": 0})
    assert found.errors == {"device-permission"}
    assert node in found["device-permission"]["summary"]
    (root / node).chmod(0o660)
    assert Diagnosis("--root", root).findings == []


def test_a_missing_node_is_an_error_only_in_a_container(tmp_path):
    root, code = amd_host(tmp_path / "host", "gfx1100"), write(tmp_path / "k", bundle("gfx1100"))
    shutil.rmtree(root / "dev")
    assert Diagnosis(code, "--root", root).findings == []
    assert Diagnosis(code, "--root", root, env={f"{OVERRIDE}_1": "9.0.0"}).errors
    write(root / ".dockerenv")
    write(root / "dev/null")
    assert "--device /dev/kfd" in Diagnosis(code, "--root", root)["device-permission"]["fix"]
    assert Diagnosis(code, "--root", amd_host(root, "gfx1100")).findings == []


def test_a_container_renumbers_the_gpus_that_it_has(tmp_path):
    root = amd_host(tmp_path / "host", "gfx1100", "gfx1032")
    (root / "dev/dri/renderD128").unlink()
    code = write(tmp_path / "k", bundle("gfx1030"))
    assert Diagnosis(code, "--root", root, env={f"{OVERRIDE}_1": "10.3.0"}).findings == []


def test_wsl(tmp_path):
    root, code = wsl_host(tmp_path / "host"), write(tmp_path / "k", bundle("gfx1100"))
    found = Diagnosis(code, "--root", root)
    assert (found.errors, found.warnings) == (set(), {"wsl-setup"})
    assert Diagnosis(code, "--root", root, env=after(found.fixes("wsl-setup")[0], {})).is_clean


def test_another_vendors_gpu_and_an_unseen_one(tmp_path):
    code = write(tmp_path / "empty/k", bundle("gfx1100"))
    root = nvidia_host(tmp_path / "host", "580.65.06", "NVIDIA GeForce RTX 4090")
    assert Diagnosis(code, "--root", root).errors == {"no-code-for-device"}
    found = Diagnosis(code, "--root", tmp_path / "empty")
    assert found.is_clean and found.notes == {"not-checked"}

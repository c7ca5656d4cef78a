"""The doctor's rules for CUDA and ZLUDA. Each fault has a healthy twin."""

import json

import pytest

from doctor_rig import Diagnosis, after, amd_host, fatbin, link, nvidia_host, write, wsl_host

GEFORCE = "NVIDIA GeForce RTX 3090"
F16_MMA = "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16"


def driver(folder, version):
    link(folder / f"libcuda.so.{version}")
    (folder / "libcuda.so.1").symlink_to(f"libcuda.so.{version}")
    return folder


@pytest.mark.parametrize(
    ("targets", "model", "version", "error"),
    [
        ("sm_86", GEFORCE, "535.54", None),
        ("sm_80", "NVIDIA RTX 5000 Ada Generation", "535.54", None),
        ("sm_89", GEFORCE, "535.54", "no-code-for-device"),
        ("sm_86", "NVIDIA H100 80GB HBM3", "535.54", "no-code-for-device"),
        ("sm_86 compute_80", "Quadro RTX 5000", "580.65", "no-code-for-device"),
        ("sm_86 compute_80", "NVIDIA A100-SXM4-40GB", "570.86", "ptx-too-new"),
        ("sm_86 compute_80", "NVIDIA A100-SXM4-40GB", "575.51", None),
        ("sm_86 compute_80", "NVIDIA A10G", "570.86", None),
        ("sm_120a", "NVIDIA GeForce RTX 5090", "580.65", None),
        ("sm_120a", "NVIDIA GB10", "580.65", "no-code-for-device"),
        ("compute_120f", "NVIDIA GB10", "580.65", None),
        ("compute_100f", "NVIDIA GB10", "580.65", "no-code-for-device"),
        ("sm_86", "NVIDIA Z9000", "580.65", None),
        ("compute_80", "NVIDIA Z9000", "570.86", "ptx-too-new"),
    ],
)
def test_which_code_runs(tmp_path, targets, model, version, error):
    code = write(tmp_path / "k.fatbin", fatbin(*targets.split(), ptx=(8, 8)))
    found = Diagnosis(code, "--root", nvidia_host(tmp_path / "host", version, model))
    assert (found.errors, found.warnings) == ({error} - {None}, set())


@pytest.mark.parametrize(
    ("second", "fails"),
    [(fatbin("sm_90"), True), (fatbin("sm_90a"), False), (fatbin("compute_90", body=""), False)],
    ids=["stale", "specialised", "empty"],
)
def test_every_fat_binary_with_kernels_counts(tmp_path, second, fails):
    code = write(tmp_path / "k.fatbin", fatbin("sm_86") + second)
    found = Diagnosis(code, "--root", nvidia_host(tmp_path / "host", "580.65", GEFORCE))
    assert bool(found.errors) == fails


@pytest.mark.parametrize(
    ("release", "version", "fails"),
    [(13, "575.51", True), (13, "580.65", False), (12, "470.82", True), (12, "525.60", False)],
)
def test_the_runtime_needs_a_driver_of_its_age(tmp_path, release, version, fails):
    runtime = link(tmp_path / f"libcudart.so.{release}")
    library = link(tmp_path / "libk.so", cuda=fatbin("sm_86"), needs=[runtime.name])
    root = nvidia_host(tmp_path / "host", version, GEFORCE)
    found = Diagnosis(library, "--root", root, env={"LD_LIBRARY_PATH": tmp_path})
    assert found.errors == ({"driver-too-old"} if fails else set())


@pytest.mark.parametrize(
    ("folder", "version", "model", "error"),
    [
        ("stubs", "1.1", GEFORCE, "stub-driver"),
        ("compat", "535.104.05", "NVIDIA A100", "compat-driver-shadows"),
        ("compat", "580.65.06", GEFORCE, "compat-driver-shadows"),
        ("compat", "580.65.06", "NVIDIA A100", None),
        ("compat", "550.54.14", GEFORCE, None),
        ("old", "550.54.9", GEFORCE, "driver-mismatch"),
    ],
)
def test_which_libcuda_loads(tmp_path, folder, version, model, error):
    root = nvidia_host(tmp_path / "host", "550.54.14", model)
    real = driver(tmp_path / "a driver", "550.54.14")
    env = {"LD_LIBRARY_PATH": f"{driver(tmp_path / folder, version)}:{real}"}
    code = write(tmp_path / "k.fatbin", fatbin("sm_80"))
    for program in ([code], []):
        found = Diagnosis(*program, "--root", root, env=env)
        assert (found.errors, found.warnings) == ({error} - {None}, set())
    if error:
        mended = after(found.fixes(error)[0], env)
        assert mended == {"LD_LIBRARY_PATH": str(real)}
        assert Diagnosis(code, "--root", root, env=mended).findings == []


def test_forward_compatibility_lifts_the_drivers_age(tmp_path):
    root = nvidia_host(tmp_path / "host", "535.54.03", "NVIDIA A100")
    code = write(tmp_path / "k.fatbin", fatbin("compute_80", ptx=(9, 0)))
    assert Diagnosis(code, "--root", root).errors == {"ptx-too-new"}
    env = {"LD_LIBRARY_PATH": driver(tmp_path / "compat", "580.65.06")}
    assert Diagnosis(code, "--root", root, env=env).findings == []


def test_a_stub_in_the_run_path(tmp_path):
    root = nvidia_host(tmp_path / "host", "550.54.14", GEFORCE)
    driver(root / "usr/lib/x86_64-linux-gnu", "550.54.14")
    stubs = link(tmp_path / "stubs/libcuda.so.1").parent
    library = link(tmp_path / "libk.so", needs=["libcuda.so.1"], flags=[f"-Wl,-rpath,{stubs}"])
    assert Diagnosis("--root", root).findings == []
    fix = Diagnosis(library, "--root", root).fixes("stub-driver")[0]
    link(root / "usr/lib/x86_64-linux-gnu/libcuda.so.1")  # with the real one's soname
    assert Diagnosis(library, "--root", root, env=after(fix, {})).findings == []


@pytest.mark.parametrize(
    ("env", "errors", "warnings"),
    [
        ({}, {"no-code-for-device"}, set()),
        ({"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, set(), set()),
        ({"CUDA_VISIBLE_DEVICES": "GPU-1f00", "USER": "gpu"}, set(), set()),
        ({"CUDA_VISIBLE_DEVICES": "1"}, set(), {"no-code-for-device"}),
        ({"CUDA_VISIBLE_DEVICES": ""}, {"no-visible-device"}, set()),
    ],
)
def test_visibility(tmp_path, env, errors, warnings):
    root = nvidia_host(tmp_path / "host", "580.65", "NVIDIA GeForce GTX 1080 Ti", GEFORCE)
    code, saved = write(tmp_path / "k.fatbin", fatbin("sm_86")), tmp_path / "host.json"
    first = Diagnosis(code, "--root", root, "--save", saved, env=env)
    for found in (first, Diagnosis(code, "--root", saved)):
        assert (found.errors, found.warnings) == (errors, warnings)
    assert ("GPU-0f00" in saved.read_text()) == ("GPU-" in str(env))
    for name in errors | warnings:
        mended = Diagnosis(code, "--root", root, env=after(first.fixes(name)[0], env))
        assert name not in mended.errors | mended.warnings


def test_a_card_with_no_driver(tmp_path):
    host = {"format": "keel doctor host", "version": 1, "complete": True, "pci_vendors": "nvidia"}
    code = write(tmp_path / "k.fatbin", fatbin("sm_86"))
    for change, errors, warnings in [
        ({}, {"driver-missing"}, set()),
        ({"pci_vendors": "intel"}, set(), {"no-gpu"}),
        ({"nvidia_driver": "580.65", "libcuda": {"kind": "driver"}}, set(), set()),
        ({"nvidia_driver": "580.65"}, {"library-missing"}, set()),
    ]:
        found = Diagnosis(code, "--root", write(tmp_path / "host.json", json.dumps(host | change)))
        assert (found.errors, found.warnings) == (errors, warnings)


def test_a_linux_driver_under_wsl(tmp_path):
    root = wsl_host(tmp_path / "host")
    link(root / "usr/lib/wsl/lib/libcuda.so.1")
    assert Diagnosis("--root", root).findings == []
    env = {"LD_LIBRARY_PATH": driver(tmp_path / "linux", "550.54.14")}
    fix = Diagnosis("--root", root, env=env).fixes("wsl-setup")[0]
    assert Diagnosis("--root", root, env=after(fix, env)).findings == []


@pytest.fixture
def on_zluda(tmp_path):
    link(tmp_path / "zluda/libamdhip64.so.7")
    link(tmp_path / "zluda/libcuda.so.1", needs=["libamdhip64.so.7"], flags=["-Wl,-rpath,$ORIGIN"])

    def examined(program, chip="gfx1100", env=None):
        env = env or {"LD_LIBRARY_PATH": tmp_path / "zluda"}
        return Diagnosis(program, "--root", amd_host(tmp_path / chip, chip), env=env)

    return examined


@pytest.mark.parametrize(
    ("body", "lacks"),
    [
        (f"{F16_MMA} {{%r1}};", True),
        ("@%p1 movmatrix.sync.aligned.m8n8.trans.b16 %r1, %r2;", True),
        ("ldmatrix.sync.aligned.m8n8.x1.b16 {%r1}, [%rd1];", True),
        ("ldmatrix.sync.aligned.m8n8.x4.trans.b16 {%r1}, [%rd1];", False),
        ("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%f1};", False),
        (f'// {F16_MMA}\n/* wmma.load */ .file 1 "a lop3.b32" redux.sync.add.s32;', False),
    ],
)
def test_instructions_that_zluda_lacks(tmp_path, on_zluda, body, lacks):
    code = write(tmp_path / "k.fatbin", fatbin("compute_80", body=f".entry k() {{ {body} }}"))
    assert on_zluda(code).errors == ({"zluda-instruction-missing"} if lacks else set())
    assert Diagnosis(code, "--root", nvidia_host(tmp_path / "host", "580.65", GEFORCE)).is_clean


def test_zluda_takes_the_ptx_that_it_can_translate(tmp_path, on_zluda):
    plain, fancy = fatbin("compute_61"), fatbin("compute_80", body=f".entry {F16_MMA}")
    both = plain[:8] + (len(plain + fancy) - 32).to_bytes(8, "little") + plain[16:] + fancy[16:]
    assert on_zluda(write(tmp_path / "both", both)).findings == []
    assert on_zluda(write(tmp_path / "apart", plain + fancy)).errors
    sections = {".rodata": "FORCE_CUBLAS\0"}
    found = on_zluda(link(tmp_path / "libggml-cuda.so", cuda=fancy, sections=sections))
    assert (found.errors, found.warnings) == (set(), {"zluda-instruction-missing"})


def test_zluda_needs_ptx_and_a_recent_chip(tmp_path, on_zluda):
    assert on_zluda(write(tmp_path / "real", fatbin("sm_86"))).errors == {"no-code-for-device"}
    code = write(tmp_path / "virtual", fatbin("sm_86", "compute_86"))
    assert on_zluda(code).findings == []
    assert on_zluda(code, "gfx900").errors == {"no-code-for-device"}
    assert on_zluda(code, env={"LD_LIBRARY_PATH": tmp_path}).errors == {"no-code-for-device"}


def test_nvidias_cublas_under_zluda(tmp_path, on_zluda):
    link(tmp_path / "zluda/libcublas.so.12")
    link(tmp_path / "libcublas.so.12", cuda=fatbin("sm_86"))
    flags = ["-Wl,--disable-new-dtags,-rpath,$ORIGIN"]
    code = fatbin("compute_86")
    library = link(tmp_path / "libk.so", cuda=code, needs=["libcublas.so.12"], flags=flags)
    fix = on_zluda(library).fixes("zluda-setup")[0]
    assert on_zluda(library, env=after(fix, {})).findings == []

"""`keel doctor --log`, on logs written for these tests in the forms that public reports have."""

import pytest

from doctor_rig import OVERRIDE, Diagnosis, amd_host, bundle, doctor_text, targets_in, write
from harness import refusal

LOADING = "llama_model_loader: loaded meta data with 29 key-value pairs and 339 tensors\n"
INVALID = "ROCm error: invalid device function\n  current device: {}, in function f\nAborted\n"
ZLUDA = "  Device 0: AMD Radeon RX 7900 XTX [ZLUDA], compute capability 8.8, VMM: no\n"
OLLAMA = (
    'time=2025-03-01T10:00:00Z level=INFO source=routes.go:1 msg="server config" env="map[{}]"\n'
)


def rocm(*gpus):
    rows = (f"  Device {i}: AMD Radeon {gpu} (0x0), VMM: no\n" for i, gpu in enumerate(gpus))
    return f"ggml_cuda_init: found {len(gpus)} ROCm devices:\n{''.join(rows)}{LOADING}"


def cuda(name, capability):
    return f"  Device 0: NVIDIA {name}, compute capability {capability}, VMM: yes\n{LOADING}"


def read(log, *arguments, **options):
    log = log.encode() if isinstance(log, str) else log
    return Diagnosis("--log", "-", *arguments, stdin=log, **options)


FAILURE_A = rocm("RX 6600 XT, gfx1030") + INVALID.format(0)


def test_failure_a_the_name_gives_the_override_away():
    found = read(FAILURE_A)
    assert (found.errors, found.warnings) == ({"override-hides-code"}, set())
    assert "that GPU is a gfx1032" in found["override-hides-code"]["evidence"]
    assert found.fixes("override-hides-code")[0] == [f"unset {OVERRIDE}"]
    assert read(rocm("RX 6800 XT, gfx1030") + INVALID.format(0)).errors == {"no-code-for-device"}


def test_failure_b_a_mistyped_target():
    found = read(
        f"$ make LLAMA_HIPBLAS=1 AMDGPU_TARGETS=gxf1032\n$ export {OVERRIDE}=10.3.0\n"
        "ggml_init_cublas: found 1 ROCm devices:\n"
        "  Device 0: AMD Radeon RX 6700S, compute capability 10.3\n"
        "CUDA error: invalid device function\n"
    )
    assert found.errors == {"no-code-for-device"}
    assert '"gxf1032" is misspelled' in found["no-code-for-device"]["evidence"]
    first = found.fixes("no-code-for-device")[0]
    assert (targets_in(first), first[1]) == (["gfx1032"], f"unset {OVERRIDE}")


def test_failure_c_in_one_paste():
    found = read(
        "\tlibcudart.so.13 => not found\n\tlibcublas.so.13 => not found\n"
        "ggml_cuda_init: failed to initialize CUDA: CUDA driver version is insufficient\n"
        f"{ZLUDA}CUDA error: named symbol not found\n"
        'Unrecognized statement "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%r1};"\n'
        "Segmentation fault (core dumped)\n"
    )
    assert found.errors == {"library-missing", "driver-too-old", "zluda-instruction-missing"}
    assert found.warnings == {"cause-unknown"}
    assert "libcudart.so.13 libcublas.so.13" in found["library-missing"]["evidence"]
    assert "Update ZLUDA" in found["zluda-instruction-missing"]["fix"]


def test_failure_d_has_no_known_cause():
    found = read(
        "ggml_vulkan: 0 = llvmpipe (LLVM 15.0.7, 256 bits) (llvmpipe) | uma: 0\n"
        + rocm("RX 7900 XTX, gfx1100")
        + "ggml_backend_sched_alloc_splits: failed to allocate graph, reserving\n"
        + "Segmentation fault\n"
    )
    assert (found.errors, found.warnings) == (set(), {"software-vulkan-only", "cause-unknown"})
    assert "not known" in found.all["verdict"]
    assert "ordinary debug message" in found["cause-unknown"]["evidence"]


def test_no_override_is_suggested_for_windows():
    found = read('source=amd_windows.go:1 msg="amdgpu is not supported" gpu_type=gfx1035')
    assert found.errors == {"rocblas-data-missing"} and OVERRIDE not in repr(found)


def test_the_gpu_that_failed_is_the_one_to_hide():
    found = read(rocm("RX 9070, gfx1201", "740M Graphics, gfx1103") + INVALID.format(1))
    assert "gfx1103" in found["no-code-for-device"]["evidence"]
    assert found.fixes("no-code-for-device")[0] == ["export HIP_VISIBLE_DEVICES=0"]


@pytest.mark.parametrize(
    ("log", "name", "advice"),
    [
        (f"{OVERRIDE} gfx1100 is invalid", "override-malformed", "unset"),
        (OLLAMA.format(f"{OVERRIDE}:11.0 HTTP_PROXY:"), "override-malformed", "unset"),
        (rocm("RX 5700 XT, gfx1030"), "override-unsafe", "unset"),
        (
            "rocBLAS error: Cannot read /r/TensileLibrary.dat: not there for GPU arch : gfx1103\n"
            '"/r/TensileLibrary_lazy_gfx1100.dat"\n"/r/TensileLibrary_lazy_gfx1102.dat"',
            "rocblas-data-missing",
            "=11.0.2",
        ),
        (
            'msg="amdgpu is not supported (supported types:[gfx1030 gfx900])" gpu_type=gfx1035',
            "rocblas-data-missing",
            "=10.3.0",
        ),
        (
            cuda("GeForce GTX 1080", "6.1") + "CUDA error: no kernel image is available",
            "no-code-for-device",
            "ARCHITECTURES=61",
        ),
        ("the provided PTX was compiled with an unsupported toolchain.", "ptx-too-new", "driver"),
        ("CUDA error: device kernel image is invalid", "driver-too-old", "550"),
        ("failed to initialize CUDA: CUDA driver is a stub library", "stub-driver", "stubs"),
        (
            "forward compatibility was attempted on non supported HW",
            "compat-driver-shadows",
            "compat",
        ),
        ("Failed to initialize NVML: Driver/library version mismatch", "driver-mismatch", "reboot"),
        ("Unable to open /dev/kfd read-write: Permission denied", "device-permission", "usermod"),
        ("cudaMalloc failed: out of memory", "out-of-memory", "-ngl"),
        ("Illegal instruction (core dumped)", "cpu-feature-missing", "GGML_NATIVE"),
        (
            "error while loading shared libraries: libvulkan.so.1: cannot open shared object file",
            "library-missing",
            "libvulkan1",
        ),
    ],
)
def test_known_errors(log, name, advice):
    found = read(LOADING + log)
    assert (found.errors, found.warnings) == ({name}, set())
    assert advice in found[name]["fix"]


@pytest.mark.parametrize(
    "log",
    [
        rocm("RX 6600 XT, gfx1030"),
        f"$ export {OVERRIDE}=10.3.0\n" + rocm("RX 7900 XTX, gfx1100"),
        f"$ export {OVERRIDE}=gfx1030\n$ unset {OVERRIDE}\n",
        f"$ echo {OVERRIDE}=${OVERRIDE}\n",
        OLLAMA.format(f"HIP_VISIBLE_DEVICES: {OVERRIDE}: HTTPS_PROXY:"),
        OLLAMA.format(f"{OVERRIDE}:10.3.0")
        + 'msg="inference compute" id=0 library=rocm compute=gfx1031 driver=6.8 name=1002:73df',
        "deviceName = AMD Radeon RX 6600 (RADV NAVI23)\ndeviceName = llvmpipe (LLVM 15)",
        "failed to initialize CUDA: CUDA driver version is insufficient\n" + cuda("L4", "8.9"),
        'error="libcuda.so.1: cannot open shared object file"\n' + rocm("RX 6800, gfx1030"),
        ZLUDA + "failed to allocate graph, reserving\n",
    ],
)
def test_healthy_logs(log):
    assert read(log).is_clean


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_logs_as_people_save_them(tmp_path, encoding):
    text = FAILURE_A.replace("\n", "\r\n").replace("invalid", "\x1b[1;31minvalid\x1b[0m")
    log = write(tmp_path / "my log.txt", ("\ufeff" * ("be" in encoding) + text).encode(encoding))
    assert Diagnosis("--log", log).findings == read(FAILURE_A).findings


def test_a_log_adds_to_what_the_host_shows(tmp_path):
    root, code = amd_host(tmp_path / "host", "gfx1032"), write(tmp_path / "k", bundle("gfx1032"))
    [finding] = read(FAILURE_A, code, "--root", root, env={OVERRIDE: "10.3.0"}).findings
    assert "has code for gfx1032" in finding["evidence"] and "log line 4" in finding["evidence"]
    assert read(LOADING, env={OVERRIDE: "junk"}).all["host"] is None


def test_a_log_cannot_drive_the_terminal_or_the_shell():
    trick = "$(touch x)`id`;\x1b]0;title\x07\u009b2J\u202e"
    log = (
        f"AMDGPU_TARGETS=gfx1032{trick} {OVERRIDE}=1{trick}\n{rocm(f'RX 6600{trick}, gfx1030')}"
        f"Error: lib{trick}a.so: cannot open shared object file\ninvalid device function {trick}\n"
    )
    found = read(log)
    assert len(found.errors) > 1
    assert not any(word in each["fix"] for each in found.findings for word in ("touch", "`id`"))
    text = doctor_text("--log", "-", stdin=log.encode())[1].decode()
    assert "touch" in text and text.replace("\n", "").isprintable()


def test_what_is_no_log(tmp_path):
    assert "empty" in refusal("doctor", "--log", "-")[0]
    assert "not text" in refusal("doctor", "--log", "/bin/sh")[0]
    assert "No such file" in refusal("doctor", "--log", tmp_path / "absent")[0]
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(65 * 2**20)
    assert "limit of 64.0 MiB" in refusal("doctor", "--log", tmp_path / "huge")[0]

"""`keel doctor --log`, on logs written for these tests in the forms that public reports have."""

import html
import json

import pytest

from doctor_rig import OVERRIDE, Diagnosis, amd_host, bundle, doctor_text, targets_in, write
from harness import refusal, shared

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


# What happened next


def ollama(*messages):
    return "".join(f"time=2026-01-01T10:00:00Z level=INFO msg={each}\n" for each in messages)


DISCOVERING = ollama('"discovering available GPUs..."')
ON_CPU = ollama('"inference compute" id=cpu library=cpu compute="" name=cpu')
ON_L4 = ollama('"inference compute" id=0 library=CUDA compute=8.9 description="NVIDIA L4"')
SKIPPED = ollama('"skipping CUDA device — compute capability not in compiled architectures" {}')
CUDA_FAILED = "ggml_cuda_init: failed to initialize CUDA: {}\n"
VULKAN = "ggml_vulkan: 0 = Intel(R) Graphics (Mesa) | uma: 1\n"
BUFFER = "load_tensors:   {} model buffer size =  4403.49 MiB\n"
NO_MEMORY = "allocating 900.00 MiB on device 0: cudaMalloc failed: out of memory\n"
LOADED = "main: model loaded\n"
XID = "[  12.345678] NVRM: Xid (PCI:0000:01:00): {}, pid=1, name=llama-server, Ch 00000008\n"
AMDGPU = "Jan 01 10:00:00 host kernel: amdgpu 0000:03:00.0: amdgpu: {}\n"


def outcome(found):
    """The ids, with ! before an error's and ? before a warning's."""
    assert ("no error" in found.all["verdict"]) == found.is_clean, found
    marked = [f"!{name}" for name in found.errors] + [f"?{name}" for name in found.warnings]
    return " ".join(sorted(marked))


@pytest.mark.parametrize(
    ("name", "wanted", "words"),
    [
        ("kobold-610", "!no-code-for-device", "ARCHITECTURES=61"),
        ("llama-7218", "!driver-fails", "modprobe nvidia_uvm"),
        ("ollama-16551", "?no-gpu", "export HSA_ENABLE_DXG_DETECTION=1"),
        ("ollama-6685", "!device-permission", "the container has no /dev/kfd"),
        ("ollama-17870", "!gpu-reset", "watchdog reset the GPU"),
        ("rocm-4557", "?cause-unknown ?override-unsafe", "gfx1100 is risky on AMD GPU 0 (gfx1103)"),
        ("sd-673", "!buffer-too-large", "free memory is not the cause"),
        ("hotstep-27", "", "pinning memory failed"),
        (
            "wsl-12584",
            "?software-vulkan-only",
            "dozen driver is installed, but cannot reach DXCore",
        ),
    ],
)
def test_reported_logs(name, wanted, words):
    found = Diagnosis("--log", shared(f"cases/logs/{name}.log"))
    assert outcome(found) == wanted
    assert words in repr(found) and "apt-get" not in repr(found)


FAILED_OR_UNUSED = [
    (CUDA_FAILED.format("system not yet initialized"), "!driver-fails"),
    (CUDA_FAILED.format("no CUDA-capable device is detected"), "?no-gpu"),
    (CUDA_FAILED.format("unknown error") + "offloaded 33/33 layers to GPU\n", "!driver-fails"),
    (CUDA_FAILED.format("unknown error") + VULKAN, "?driver-fails"),
    (ON_L4 + CUDA_FAILED.format("no CUDA-capable device is detected"), "?no-gpu"),
    ("ggml_vulkan: No devices found.\ndeviceName = AMD Radeon RX 6600\n", "?no-gpu"),
    ("no ROCm-capable device is detected\nName: gfx1100\nMarketing Name: RX 7900\n", "?no-gpu"),
    ("ggml_vulkan: Error: Vulkan 1.2 required.\n", "!gpu-unsupported"),
    (VULKAN + "ggml_vulkan: device Vulkan0 does not support 16-bit storage.", "!gpu-unsupported"),
    (VULKAN + "ggml_vulkan: Compute pipeline creation failed for mul_mat\n", "!driver-fails"),
    ("ggml_vulkan: Invalid device index 2 in GGML_VK_VISIBLE_DEVICES.\n", "!no-visible-device"),
    ("what():  vk::createInstance: ErrorIncompatibleDriver\n", "!driver-missing"),
    ("load_backend: failed to load /a/libggml-cuda.so: undefined symbol\n", "!backend-not-loaded"),
    ("load_backend: failed to load a: libb.so: cannot open shared object file", "?library-missing"),
    (cuda("L4", "8.9") + "load_tensors: offloaded 0/33 layers to GPU\n", "?gpu-unused"),
    (ON_L4 + LOADING + BUFFER.format("CPU_Mapped") + LOADED, "?gpu-unused"),
    (BUFFER.format("CUDA0") + LOADING + BUFFER.format("CPU"), "?gpu-unused"),
    (ollama("offload library=cuda layers.model=33 layers.offload=0"), "?gpu-unused"),
    ("llama3:8b    365c0bd3c000    6.7 GB    100% CPU     4 minutes from now\n", "?gpu-unused"),
    ("  what():  No device of requested type available.\n", "?no-gpu"),
    ("Available devices:\n  (none)\n", "?no-gpu"),
    ("Available devices:\n  BLAS: OpenBLAS (0 MiB, 0 MiB free)\n", "?no-gpu"),
    ("Available devices:\n  CUDA0: NVIDIA L4 (22563 MiB, 22369 MiB free)\n", ""),
    (ollama('"unable to locate gpu dependency libraries"'), "?no-gpu"),
    (ollama('"unable to locate gpu dependency libraries"') + ON_L4, ""),
    ("ggml_opencl: platform IDs not available.\n", "?no-gpu"),
    ("xe 0000:03:00.0: [drm] GT0: Engine reset: engine_class=ccs, guc_id=4\n", "!gpu-reset"),
    ("xe 0000:03:00.0: [drm] GT0: Timedout job: seqno=24496, guc_id=4\n", "!gpu-reset"),
    (DISCOVERING + ON_CPU, "?no-gpu"),
    (
        ollama('"dropping integrated GPU; to enable, set OLLAMA_IGPU_ENABLE=1"') + ON_CPU,
        "?gpu-unused",
    ),
    (SKIPPED.format('device="Tesla K80"') + ON_CPU, "!no-code-for-device"),
    (SKIPPED.format('device="Tesla K80"') + ON_L4, "?no-code-for-device"),
    (ollama('"NVIDIA driver too old" driver=535') + ON_CPU, "!driver-too-old"),
    (ollama('"llama-server GPU discovery watchdog timed out"') + ON_CPU, "!driver-hangs"),
    (ollama('"failure during GPU discovery" error="runner crashed"') + ON_CPU, "!driver-fails"),
    (DISCOVERING + INVALID.format(0) + ON_L4, "?no-code-for-device"),
    ("cuda driver library init failure: 999\n", "!driver-fails"),
    ('error="cuInit failed: 100"\n', "?no-gpu"),
    (NO_MEMORY + "failed to load model\n", "!out-of-memory"),
    (NO_MEMORY + "failed to load model\n" + LOADED, "?out-of-memory"),
    (NO_MEMORY + LOADED + NO_MEMORY, "!out-of-memory"),
    ("alloc_tensor_range: failed to allocate Vulkan0 buffer of size 9\n", "!out-of-memory"),
    (ON_L4 + ollama('"llama-server process has terminated: exit status 2"'), "?cause-unknown"),
    (VULKAN + "ggml_vulkan: a new kind of failure\n", "?unknown-error"),
    (XID.format(79), "!gpu-lost"),
    (XID.format(31), "!gpu-fault"),
    (XID.format(109), "!gpu-reset"),
    (XID.format(999), "?unknown-error"),
    ("NVRM: API mismatch: the client has the version 550.1\n", "!driver-mismatch"),
    ("NVRM: GPU 0000:01:00.0: RmInitAdapter failed! (0x22:0x56:762)\n", "!driver-fails"),
    ("kfd kfd: amdgpu: skipped device 1002:67df, PCI rejects atomics 730<0\n", "!gpu-unsupported"),
    (AMDGPU.format("MES failed to respond to msg=REMOVE_QUEUE"), "!gpu-reset"),
    (AMDGPU.format("ring gfx_0.0.0 timeout, but soft recovered"), "?gpu-reset"),
    (AMDGPU.format("[gfxhub] page fault (src_id:0 ring:24 vmid:8 pasid:32773)"), "!gpu-fault"),
    ("i915 0000:00:02.0: [drm] GPU HANG: ecode 12:1:85dffffb, in llama-cli [9]\n", "!gpu-reset"),
    ("Out of memory: Killed process 4000 (llama-server) total-vm:9kB\n", "!out-of-memory"),
]
SURVIVED = [
    "load_tensors: offloaded 0/33 layers to GPU\n"
    + BUFFER.format("CPU").replace("4403.49", "0.00")
    + LOADING
    + BUFFER.format("CUDA0"),
    "ggml_cuda_host_malloc: failed to allocate 512.00 MiB of pinned memory: out of memory\n",
    NO_MEMORY + "compute buffer allocation failed, retrying without pipeline parallelism\n",
    NO_MEMORY + LOADED,
    cuda("L4", "8.9") + "ggml_vulkan: No devices found.\n",
    cuda("L4", "8.9") + "load_backend: failed to find ggml_backend_init in /a/libggml-cuda.so\n",
    CUDA_FAILED.format("CUDA driver version is insufficient") + VULKAN,
    CUDA_FAILED.format("unknown error") + cuda("L4", "8.9"),
    LOADING + BUFFER.format("CPU_Mapped") + BUFFER.format("ROCm0"),
    SKIPPED.format('device="NVIDIA L4"') + ON_L4,
    DISCOVERING + "CUDA error: no kernel image is available\n" + ON_L4,
    ollama('"dropping integrated GPU; to enable, set OLLAMA_IGPU_ENABLE=1"') + ON_L4,
    "ggml_vulkan: a new kind of failure\n" + BUFFER.format("Vulkan0"),
    "MESA: error: Failed to create DXCore adapter factory\ndeviceName = AMD Radeon RX 6600\n",
    XID.format(45) + "nvidia: module verification failed: signature and/or required key missing\n",
    AMDGPU.format("ring comp_1.0.0 uses VM inv eng 1 on hub 0"),
]


@pytest.mark.parametrize(("log", "wanted"), FAILED_OR_UNUSED + [(log, "") for log in SURVIVED])
def test_a_message_counts_by_what_happened_next(log, wanted):
    assert outcome(read(log)) == wanted


def test_a_survived_failure_is_not_blamed_for_a_later_crash():
    start = CUDA_FAILED.format("CUDA driver version is insufficient") + VULKAN
    log = start + BUFFER.format("Vulkan0") + "Segmentation fault\n"
    assert outcome(read(log)) == "?cause-unknown"


def test_ollamas_list_of_rocblas_targets():
    dropped = '"dropping ROCm device — no rocblas support for gfx target" gfx_target=gfx1035'
    found = read(ollama(f'{dropped} supported="map[gfx1030:true gfx1100:true]"') + ON_CPU)
    assert "it has data for: gfx1030 gfx1100" in found["rocblas-data-missing"]["evidence"]
    assert "=10.3.0" in found["rocblas-data-missing"]["fix"]


@pytest.mark.parametrize(
    "paste",
    [
        lambda log: log.replace(" ", "\u00a0").replace("_", "\u200b_").replace("\n", "\u2028"),
        lambda log: html.escape(log).replace(" ", "&nbsp;").replace("\n", "<br>"),
        lambda log: log.replace("device", '<span class="a">device</span>'),
        lambda log: "> " + log.replace("_", "\\_").replace("\n", "\n> "),
        lambda log: log.replace(" of ", " [0mof \u241b[1;31m").replace("func", "^[[0mfunc"),
        lambda log: log.replace('"', "“", 1).replace('"', "”", 1),
        lambda log: "words " * 3000 + log.replace("\n", " "),
        lambda log: json.dumps({"log": log}),
    ],
    ids=["spaces", "html", "spans", "markdown", "colours", "quotes", "one line", "json"],
)
def test_logs_as_people_paste_them(paste):
    pinning = "ggml_cuda_host_malloc: failed to allocate 1 MiB of pinned memory: out of memory\n"
    found = read(paste(f'$ export {OVERRIDE}="10.3.0"\n' + pinning + FAILURE_A))
    assert outcome(found) == "!override-hides-code" and found.notes == {"survived"}
    assert f'{OVERRIDE}="10.3.0"' in found["override-hides-code"]["evidence"]


def test_a_message_is_found_anywhere_in_a_long_line():
    for size in range(8150, 8200, 7):
        assert read("x " * (size // 2) + "invalid device function").errors == {"no-code-for-device"}


def test_cards_that_share_a_name_with_another_chip():
    assert read(rocm("RX 6750 GRE 10GB, gfx1032") + INVALID.format(0)).errors == {
        "no-code-for-device"
    }
    assert "a gfx1102" in repr(read(rocm("Pro W7600, gfx1100") + INVALID.format(0)))

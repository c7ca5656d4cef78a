"""Hosts and programs for the doctor to examine, and a way to apply its fixes."""

import json
import os
import re
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import KEEL, run

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
STEERING = ("HSA_", "HIP_", "ROCR_", "CUDA_", "ROCBLAS_", "LD_", "VK_", "GGML_")
NODES = "sys/devices/virtual/kfd/kfd/topology/nodes"
HIP_SOURCE = """
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
__attribute__((global)) void NAME(int *out) { *out = 1; }
"""


def write(path, contents=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return path


def amd_host(root, *chips, properties=""):
    """A folder that stands for a machine with one CPU node and those chips."""
    write(root / NODES / "0/properties", "cpu_cores_count 16\nsimd_count 0\n")
    write(root / "dev/kfd")
    for i, chip in enumerate(chips):
        version = int(chip[3:-2]) * 10000 + int(chip[-2], 16) * 100 + int(chip[-1], 16)
        write(
            root / NODES / f"{i + 1}/properties",
            f"simd_count 64\nsimd_per_cu 2\ngfx_target_version {version}\n"
            f"drm_render_minor {128 + i}\nunique_id {0xABC0 + i}\n{properties}",
        )
        write(root / f"dev/dri/renderD{128 + i}")
    return root


def nvidia_host(root, driver, *models):
    write(
        root / "proc/driver/nvidia/version",
        f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {driver}  Thu Feb 22 01:44:30 UTC 2024\n",
    )
    write(root / "dev/nvidiactl")
    for i, model in enumerate(models):
        write(
            root / f"proc/driver/nvidia/gpus/0000:{0x18 + 0x23 * i:02x}:00.0/information",
            f"Model: \t\t {model}\nGPU UUID: \t GPU-{i}f00cafe-1234\nDevice Minor: \t {i}\n",
        )
        write(root / f"dev/nvidia{i}")
    return root


def wsl_host(root):
    write(root / "proc/version", "Linux version 5.15.167.4-microsoft-standard-WSL2\n")
    write(root / "dev/dxg")
    return root


def bundle(*targets):
    """An offload bundle whose code objects are one byte each."""
    ids = [b"host-x86_64-unknown-linux-gnu-"]
    for target in targets:
        kind = "hip-spirv64" if target == "amdgcnspirv" else "hipv4-amdgcn"
        ids.append(f"{kind}-amd-amdhsa--{target}".encode())
    end = 32 + sum(24 + len(each) for each in ids)
    table = b"".join(struct.pack("<QQQ", end, 1, len(each)) + each for each in ids)
    return b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(ids)) + table + b"\1"


def fatbin(*targets, ptx=(8, 0), body=".entry k() { ret; }"):
    """A fat binary with cubins, such as "sm_86", and PTX, such as "compute_80"."""
    entries = b""
    for target in targets:
        kind, number, suffix = re.fullmatch(r"(sm|compute)_(\d+)([af]?)", target).groups()
        code = (b".text.k" if kind == "sm" else body.encode()).ljust(256, b"\0")
        major, minor = (1, 7) if kind == "sm" else ptx
        flags = 0x11 | {"": 0, "a": 0x100000, "f": 0x200000}[suffix]
        fields = (1 + (kind == "sm"), 0x101, 64, len(code), minor, major, int(number), flags)
        entries += struct.pack("<HHIQ8xHHI8xQ16x", *fields) + code
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def link(path, *, needs=(), flags=(), program=False, sections=None, hip=b"", cuda=b""):
    """Link a library or a program that needs libraries by those names, and has those sections."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sections = {".hip_fatbin": hip, ".nv_fatbin": cuda} | (sections or {})
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source = '.section .note.GNU-stack,"",%progbits\n'
        stubs = [folder / f"{i}.so" for i in range(len(needs))]
        for stub, soname in zip(stubs, needs, strict=True):
            empty = write(folder / "empty.s", source)
            run("cc", "-shared", "-nostdlib", empty, f"-Wl,-soname,{soname}", "-o", stub)
        for section, contents in sections.items():
            if contents:
                source += f'.section {section},"a"\n.incbin "{write(folder / section, contents)}"\n'
        source += ".text\n.globl _start\n_start:\n" if program else ""
        kind = ["-pie"] if program else ["-shared", f"-Wl,-soname,{path.name}"]
        inputs = [write(folder / "main.s", source), "-Wl,--no-as-needed", *stubs]
        run("cc", *kind, "-nostdlib", *inputs, *flags, "-o", path)
    return path


def compile_hip(path, *targets, flags=(), newest=False):
    """Compile a kernel with the real compiler, into an object file beside `path`."""
    clang = shutil.which("clang-19") if shutil.which("ld.lld-19") else None
    if not clang and not newest and shutil.which("ld.lld"):
        clang = shutil.which("clang")
    if not clang:
        pytest.skip("clang-19 and lld-19 are not installed")
    source = write(path.with_suffix(".hip"), HIP_SOURCE.replace("NAME", f"k{len(targets)}"))
    arches = [f"--offload-arch={target}" for target in targets]
    unit = path.with_suffix(".o")
    bare = ["-nogpuinc", "-nogpulib", "-fPIC", "-w"]
    run(clang, "-x", "hip", *bare, *arches, "-c", source, "-o", unit, *flags)
    return unit


def nvcc(*arguments):
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not installed")
    return run("nvcc", *arguments)


def rocblas(folder, *targets):
    link(folder / "librocblas.so.4")
    for target in targets:
        write(folder / f"rocblas/library/TensileLibrary_lazy_{target}.dat")


def environment(env):
    """Only the test's own variables may steer a GPU."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(STEERING)}
    return kept | {name: str(value) for name, value in (env or {}).items()}


def doctor_text(*arguments, env=None, stdin=b"", cwd=None):
    command = [KEEL, "doctor", *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, env=environment(env), cwd=cwd)
    assert done.returncode in (0, 1) and b"keel: error" not in done.stderr, done.stderr
    return done.returncode, done.stdout


class Diagnosis:
    """One run of `keel doctor --json`, whose exit status must match its findings."""

    def __init__(self, *arguments, **options):
        status, output = doctor_text("--json", *arguments, **options)
        self.all = json.loads(output)
        self.findings = self.all["findings"]
        self.errors, self.warnings, self.notes = (
            {each["id"] for each in self.findings if each["severity"] == level}
            for level in ("error", "warning", "info")
        )
        assert self.all["version"] == 1
        assert status == bool(self.errors)
        for each in self.findings:
            assert each["summary"]
            assert each["severity"] == "info" or (each["evidence"] and each["fix"]), each

    def __repr__(self):
        return json.dumps(self.findings, indent=1)

    @property
    def is_clean(self):
        return not self.errors and not self.warnings

    def __getitem__(self, name):
        return next(each for each in self.findings if each["id"] == name)

    def fixes(self, name):
        """Each way out, as its list of commands."""
        ways = re.split(r"(?m)^# .*\n?", self[name]["fix"])[1:]
        return [way.splitlines() for way in ways]

    def targets(self, path):
        [file] = [each for each in self.all["files"] if Path(each["path"]).samefile(path)]
        return {(each["kind"], each["name"]): each["count"] for each in file["targets"]}


def after(commands, env):
    """The steering variables once a shell has run those of `commands` that set variables."""
    script = "\n".join(line for line in commands if line.startswith(("export ", "unset ")))
    shell = ["sh", "-ec", f"{script}\nenv -0"]
    listed = subprocess.run(shell, env=environment(env), capture_output=True, check=True).stdout
    pairs = (item.split("=", 1) for item in listed.decode().split("\0") if item)
    return {name: value for name, value in pairs if name.startswith(STEERING)}


def targets_in(commands):
    """The targets that a suggested build is for."""
    found = re.search(r"(?:GPU_TARGETS|HIP_ARCHITECTURES)='?([\w;]+)", "\n".join(commands))
    return found[1].split(";") if found else None

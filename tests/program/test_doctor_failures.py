"""Four public reports, rebuilt with real compilers: each gets its cause, and its fix works."""

import pytest

from doctor_rig import (
    OVERRIDE,
    Diagnosis,
    after,
    amd_host,
    compile_hip,
    doctor_text,
    link,
    nvcc,
    nvidia_host,
    rocblas,
    targets_in,
    write,
    wsl_host,
)
from vulkan_drivers import install, lavapipe, only

BESIDE = ["-Wl,-rpath,$ORIGIN"]
INT8_MMA = "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
MMA_SOURCE = f"""
__global__ void product(int *d) {{
#ifndef PLAIN
    asm("{INT8_MMA} {{%0,%1,%2,%3}}, {{%4,%4,%4,%4}}, {{%4,%4}}, {{%0,%1,%2,%3}};"
        : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3]) : "r"(d[4]));
#endif
}}
"""


def build_for_rocm(folder, *targets):
    backend = folder / "libggml-hip.so"
    link(backend, needs=["librocblas.so.4"], flags=[compile_hip(backend, *targets), *BESIDE])
    return link(folder / "llama-server", needs=[backend.name], flags=BESIDE, program=True)


def test_failure_a_an_override_left_over(tmp_path):
    root, env = amd_host(tmp_path / "host", "gfx1032"), {OVERRIDE: "10.3.0"}
    server = build_for_rocm(tmp_path, "gfx1032")
    rocblas(tmp_path, "gfx1030", "gfx1032")
    found = Diagnosis(server, "--root", root, env=env)
    assert found.errors == {"override-hides-code"}
    assert all(word in found["override-hides-code"]["summary"] for word in (OVERRIDE, "gfx1030"))
    unset, rebuild = found.fixes("override-hides-code")
    assert unset == [f"unset {OVERRIDE}"]
    assert Diagnosis(server, "--root", root, env=after(unset, env)).findings == []

    status, text = doctor_text(server, "--root", root, env=env)
    assert status == 1
    assert text.startswith(b"Verdict: the program will fail here (1 error, 0 warnings)\n")

    build_for_rocm(tmp_path, *targets_in(rebuild))
    assert Diagnosis(server, "--root", root, env=env).findings == []


def test_failure_a_where_rocblas_needs_the_override(tmp_path):
    root, env = amd_host(tmp_path / "host", "gfx1032"), {OVERRIDE: "10.3.0"}
    server = build_for_rocm(tmp_path, "gfx1032")
    rocblas(tmp_path, "gfx1030", "gfx1100")
    assert Diagnosis(server, "--root", root).errors == {"rocblas-data-missing"}
    found = Diagnosis(server, "--root", root, env=env)
    assert "not enough" in found["override-hides-code"]["evidence"]
    first = found.fixes("override-hides-code")[0]
    assert targets_in(first) == ["gfx1030"]
    build_for_rocm(tmp_path, *targets_in(first))
    assert Diagnosis(server, "--root", root, env=after(first, env)).findings == []


@pytest.mark.parametrize("visible", [{"HIP_VISIBLE_DEVICES": "0"}, {}])
def test_failure_b_a_mistyped_target(tmp_path, visible):
    """The mistake left the compiler with no target."""
    root = amd_host(tmp_path / "host", "gfx1032", "gfx1035")
    env = {OVERRIDE: "10.3.0"} | visible
    server = build_for_rocm(tmp_path)
    rocblas(tmp_path, "gfx1030")
    found = Diagnosis(server, "--root", root, env=env)
    assert [each["id"] for each in found.findings] == ["no-code-for-device"] * (2 - len(visible))
    first = found.fixes("no-code-for-device")[0]
    build_for_rocm(tmp_path, *targets_in(first))
    assert Diagnosis(server, "--root", root, env=after(first, env)).findings == []


def test_failure_b_an_override_typed_as_a_name(tmp_path):
    root, env = amd_host(tmp_path / "host", "gfx1103"), {OVERRIDE: "gfx1100"}
    unit = compile_hip(tmp_path / "k", "gfx1100", "gfx1102", newest=True)
    backend = link(tmp_path / "libggml-hip.so", flags=[unit])
    found = Diagnosis(backend, "--root", root, env=env)
    assert found.errors == {"override-malformed"}
    assert "11.0.0" not in found["override-malformed"]["fix"]
    _, override, _ = found.fixes("override-malformed")
    assert override == [f"export {OVERRIDE}=11.0.2"]
    assert Diagnosis(backend, "--root", root, env=after(override, env)).findings == []


def zluda(folder, newest_cublas, *forms):
    """Like the real one, it needs HIP, and has the names of its helper functions."""
    names = "".join(f"__zluda_ptx_impl_{name.replace('.', '_')}" for name in ("activemask", *forms))
    sections = {".rodata": names}
    link(folder / "libcuda.so.1", needs=["libamdhip64.so.6"], flags=BESIDE, sections=sections)
    link(folder / "libamdhip64.so.6")
    for release in range(12, newest_cublas + 1):
        link(folder / f"libcublas.so.{release}")


def test_failure_c_each_fault_in_turn(tmp_path):
    root = amd_host(tmp_path / "host", "gfx1100")
    link(root / "usr/lib/libc.so.6")  # so that this machine's CUDA is out of reach
    source, code = write(tmp_path / "k.cu", MMA_SOURCE), tmp_path / "k.fatbin"
    backend = tmp_path / "bin/libggml-cuda.so"

    def build(*flags):
        nvcc("-fatbin", "-arch=sm_86", "--compress-mode=size", source, "-o", code, *flags)
        needs = ["libcudart.so.13", "libcublas.so.13", "libcuda.so.1"]
        link(backend, needs=needs, cuda=code.read_bytes())

    build()
    bench = link(tmp_path / "bin/llama-bench", needs=[backend.name], flags=BESIDE, program=True)
    zluda(tmp_path / "old", 12)
    env = {"LD_LIBRARY_PATH": tmp_path / "old"}
    link(root / "usr/local/cuda-13.0/lib64/libcudart.so.13")

    found = Diagnosis(bench, "--root", root, env=env)
    assert found.errors == {"library-missing", "driver-too-old", "zluda-instruction-missing"}
    missing = [each["summary"] for each in found.findings if each["id"] == "library-missing"]
    assert [each.split()[-1] for each in missing] == ["libcudart.so.13", "libcublas.so.13"]
    assert f"{INT8_MMA} (a newer ZLUDA" in found["zluda-instruction-missing"]["evidence"]
    env = after(found.fixes("library-missing")[0], env)

    zluda(tmp_path / "newer", 13)
    [update] = found.fixes("driver-too-old")[0]
    env = after([update.replace("NEW_ZLUDA_FOLDER", str(tmp_path / "newer"))], env)
    assert Diagnosis(bench, "--root", root, env=env).errors == {"zluda-instruction-missing"}

    zluda(tmp_path / "newest", 13, INT8_MMA)
    newest = after([update.replace("NEW_ZLUDA_FOLDER", str(tmp_path / "newest"))], env)
    assert Diagnosis(bench, "--root", root, env=newest).findings == []
    build("-DPLAIN")
    assert Diagnosis(bench, "--root", root, env=env).findings == []


@pytest.mark.parametrize(("fault", "name"), [("segfault", "crashes"), ("spin", "hangs")])
def test_failure_c_a_driver_that_crashes_or_spins(tmp_path, fault, name):
    driver = install(tmp_path, fault=fault, at="vkCreateInstance")
    env = only(driver) | {"KEEL_PROBE_TIMEOUT": 0.5 if fault == "spin" else 300}
    saved = tmp_path / "host.json"
    found = Diagnosis("--save", saved, env=env)
    assert f"driver-{name}" in found.errors
    assert f"driver-{name}" in Diagnosis("--root", saved).errors
    assert Diagnosis("--root", tmp_path, env=env).findings == []
    hidden = after(found.fixes(f"driver-{name}")[1], env)
    assert "the vulkan driver" not in repr(Diagnosis(env=hidden))


def test_failure_d_software_vulkan(tmp_path):
    program = link(tmp_path / "ace-qwen3", needs=["libvulkan.so.1"], program=True)
    homes = {name: tmp_path / "home" for name in ("HOME", "KEEL_CACHE", "MESA_SHADER_CACHE_DIR")}
    found = Diagnosis(program, env=only(lavapipe()) | homes)
    assert (found.errors, found.warnings) == (set(), {"software-vulkan-only"})
    assert "llvmpipe" in found["software-vulkan-only"]["evidence"]
    full = install(tmp_path, fault="out_of_memory", at="vkCreateDevice")
    found = Diagnosis(program, env=only(lavapipe(), full) | homes)
    assert (found.errors, found.warnings) == (set(), {"driver-fails"})
    assert not (tmp_path / "home").exists()

    root = wsl_host(tmp_path / "host")
    for name in ("lvp_icd.x86_64.json", "radeon_icd.x86_64.json"):
        write(root / "usr/share/vulkan/icd.d" / name)
    assert Diagnosis(program, "--root", root).warnings == {"software-vulkan-only"}
    write(root / "usr/share/vulkan/icd.d/dzn_icd.x86_64.json")
    assert Diagnosis(program, "--root", root).findings == []


def test_clangs_compressed_and_generic_bundles(tmp_path):
    flags = ["--offload-compress", "-mcode-object-version=6"]
    first = compile_hip(
        tmp_path / "a", "gfx10-3-generic", "gfx906:xnack-", flags=flags, newest=True
    )
    second = compile_hip(tmp_path / "b", "gfx10-3-generic", flags=flags[1:], newest=True)
    library = link(tmp_path / "libk.so", flags=[first, second])
    found = Diagnosis(library, "--root", amd_host(tmp_path / "rdna2", "gfx1034"))
    assert found.findings == []
    assert found.targets(library) == {("hip", "gfx10-3-generic"): 2, ("hip", "gfx906:xnack-"): 1}
    found = Diagnosis(library, "--root", amd_host(tmp_path / "vega", "gfx906"))
    assert "1 of its 2 bundles" in found["no-code-for-device"]["evidence"]


@pytest.mark.parametrize("mode", ["none", "speed", "size"])
def test_nvccs_fat_binaries(tmp_path, mode):
    source, code = write(tmp_path / "k.cu", MMA_SOURCE), tmp_path / "k.fatbin"
    targets = ["-gencode=arch=compute_90a,code=[sm_90a,compute_90a]", "-Xfatbin=-compress-all"]
    nvcc("-fatbin", f"--compress-mode={mode}", *targets, source, "-o", code)
    found = Diagnosis(code, "--root", nvidia_host(tmp_path / "new", "999.1", "NVIDIA H100 PCIe"))
    assert found.is_clean
    assert found.targets(code) == {("cubin", "sm_90a"): 1, ("ptx", "sm_90a"): 1}
    other = nvidia_host(tmp_path / "other", "999.1", "NVIDIA B200")
    assert Diagnosis(code, "--root", other).errors == {"no-code-for-device"}
    old = Diagnosis(code, "--root", nvidia_host(tmp_path / "old", "535.1", "NVIDIA H100 PCIe"))
    assert ("use zstd" in repr(old)) == (mode == "size")
    zluda(tmp_path / "zluda", 13)
    env = {"LD_LIBRARY_PATH": tmp_path / "zluda"}
    found = Diagnosis(code, "--root", amd_host(tmp_path / "amd", "gfx1100"), env=env)
    assert INT8_MMA in found["zluda-instruction-missing"]["evidence"]

"""keel's own declarations of CUDA and HIP, against the vendors' headers. GCC compares them."""

import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from harness import ROOT, run
from stand_ins import IS_FULL

MINGW = "x86_64-w64-mingw32-gcc"
PRELUDE = """
#include <stddef.h>
#define SAME(ours, theirs) _Static_assert((ours) == (theirs), #ours " is not " #theirs);
#define SAME_FIELD(ours, our_field, theirs, their_field) \\
    SAME(offsetof(ours, our_field), offsetof(theirs, their_field)) \\
    SAME(sizeof(((ours *)0)->our_field), sizeof(((theirs *)0)->their_field))
"""

CUDA = """
#define __CUDA_API_VERSION_INTERNAL /* declares the older versions of calls too */
#include <cuda.h>
#include "backend/cuda/api.h"
#define SHARED(field, cuda, hip, parameters) int ours_##cuda parameters;
#define OWN(field, name, parameters) int ours_##name parameters;
GPU_REQUIRED_CALLS(SHARED) GPU_GRAPH_CALLS(SHARED) CUDA_REQUIRED_CALLS(OWN) CUDA_OPTIONAL_CALLS(OWN)

SAME(GPU_ERROR_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY)
SAME(GPU_ERROR_NO_DEVICE, CUDA_ERROR_NO_DEVICE)
SAME(GPU_STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING)
SAME(GPU_CAPTURE_THREAD_LOCAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
SAME(CUDA_ATTRIBUTE_PROCESSORS, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
SAME(CUDA_ATTRIBUTE_INTEGRATED, CU_DEVICE_ATTRIBUTE_INTEGRATED)
SAME(CUDA_ATTRIBUTE_PCI_BUS, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)
SAME(CUDA_ATTRIBUTE_PCI_DEVICE, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)
SAME(CUDA_ATTRIBUTE_PCI_DOMAIN, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)
SAME(CUDA_ATTRIBUTE_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
SAME(CUDA_ATTRIBUTE_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
SAME(CUDA_ATTRIBUTE_COOPERATIVE, CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)
SAME(CUDA_STUB_LIBRARY, CUDA_ERROR_STUB_LIBRARY)
SAME(CUDA_DRIVER_MISMATCH, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)
SAME(CUDA_COMPAT_NOT_SUPPORTED, CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE)
SAME(CUDA_FUNCTION_LOCAL_BYTES, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)
SAME(CUDA_FUNCTION_SHARED_BYTES, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
SAME(CUDA_LAUNCH_OVERLAP, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)

SAME(sizeof(cuda_launch_attribute), sizeof(CUlaunchAttribute))
SAME_FIELD(cuda_launch_attribute, id, CUlaunchAttribute, id)
SAME_FIELD(cuda_launch_attribute, value.is_allowed,
           CUlaunchAttribute, value.programmaticStreamSerializationAllowed)
SAME_FIELD(cuda_launch_config, blocks[0], CUlaunchConfig, gridDimX)
SAME_FIELD(cuda_launch_config, blocks[2], CUlaunchConfig, gridDimZ)
SAME_FIELD(cuda_launch_config, threads[0], CUlaunchConfig, blockDimX)
SAME_FIELD(cuda_launch_config, shared_bytes, CUlaunchConfig, sharedMemBytes)
SAME_FIELD(cuda_launch_config, stream, CUlaunchConfig, hStream)
SAME_FIELD(cuda_launch_config, attributes, CUlaunchConfig, attrs)
SAME_FIELD(cuda_launch_config, attribute_count, CUlaunchConfig, numAttrs)
"""

HIP = """
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>
#include "backend/hip/api.h"
#define SHARED(field, cuda, hip, parameters) int ours_##hip parameters;
#define OWN(result, field, name, parameters) result ours_##name parameters;
GPU_REQUIRED_CALLS(SHARED) GPU_GRAPH_CALLS(SHARED) HIP_CALLS(OWN) HIPRTC_CALLS(OWN)

#if HIP_VERSION_MAJOR > 5
#include <hip/hip_deprecated.h>
#define PROPERTIES hipDeviceProp_tR0000
int ours_hipGetDevicePropertiesR0000(hip_properties *, int);
#else
#define PROPERTIES hipDeviceProp_t
int ours_hipGetDeviceProperties(hip_properties *, int);
#endif

SAME(GPU_ERROR_OUT_OF_MEMORY, hipErrorOutOfMemory)
SAME(GPU_ERROR_NO_DEVICE, hipErrorNoDevice)
SAME(GPU_STREAM_NON_BLOCKING, hipStreamNonBlocking)
SAME(GPU_CAPTURE_THREAD_LOCAL, hipStreamCaptureModeThreadLocal)
SAME(HIP_ATTRIBUTE_INTEGRATED, hipDeviceAttributeIntegrated)
SAME(HIP_HOST_MAPPED, hipHostMallocMapped)
SAME(HIP_HOST_NON_COHERENT, hipHostMallocNonCoherent)
SAME(HIP_VERSION / HIP_MAJOR_UNIT, HIP_VERSION_MAJOR)
SAME(HIP_VERSION % HIP_MAJOR_UNIT / HIP_MINOR_UNIT, HIP_VERSION_MINOR)
SAME_FIELD(hip_properties, name, PROPERTIES, name)
SAME_FIELD(hip_properties, total_bytes, PROPERTIES, totalGlobalMem)
SAME_FIELD(hip_properties, processors, PROPERTIES, multiProcessorCount)
SAME_FIELD(hip_properties, target, PROPERTIES, gcnArchName)
"""


def folder_with(header, variable, *usual):
    roots = [os.environ[variable]] if os.environ.get(variable) else usual
    for root in roots:
        if (Path(root) / "include" / header).exists():
            return Path(root) / "include"
    pytest.skip(f"{header} is absent; {variable} can name the folder above its include folder")


def compile_c(gcc, source, headers, *flags):
    if not shutil.which(gcc):
        pytest.skip(f"{gcc} is not installed")
    folders = ["-I", ROOT / "include", "-I", ROOT / "src", "-I", headers]
    run(gcc, "-fsyntax-only", "-w", *folders, *flags, "-x", "c", "-", stdin=PRELUDE + source)


def prototypes(gcc, source, headers, scratch):
    """For each function, the type of its result and then of each parameter."""
    compile_c(gcc, source, headers, "-aux-info", scratch)
    found = re.findall(r"extern ([^(;]*?) ?(\w+) \((.*)\);", scratch.read_text())
    return {name: [result, *parameters.split(", ")] for result, name, parameters in found}


def comparisons(name, ours, theirs):
    """Two types agree in size, and so does what they point to, where both sides say what it is."""
    assert len(ours) == len(theirs), name
    for own, other in zip(ours, theirs, strict=True):
        yield f'_Static_assert(sizeof({own}) == sizeof({other}), "{name}: {own}");'
        if own.endswith("*") and other.endswith("*"):
            yield f'_Static_assert(sizeof(*({own})0) == sizeof(*({other})0), "{name}: {own}");'


def check_declarations(gcc, source, headers, folder):
    """Returns the names of the functions that it compared."""
    declared = prototypes(gcc, source, headers, folder / "prototypes")
    names = [name.removeprefix("ours_") for name in declared if name.startswith("ours_")]
    lines = [
        line
        for name in names
        for line in comparisons(name, declared[f"ours_{name}"], declared[name])
    ]
    compile_c(gcc, source + "\n".join(lines), headers)
    return names


def stand_in_errors(column):
    """The stand-ins' error codes, by the names in that column of their table."""
    table = (ROOT / "tests" / "drivers" / "runtime" / "runtime.h").read_text()
    rows = re.findall(r'X\(\w+, (\d+), "(\w+)",[\s\\]+"(\w+)"\)', table)
    assert len(rows) >= 20
    return "".join(f"SAME({row[0]}, {row[column]})\n" for row in rows)


def test_cuda(tmp_path):
    headers = folder_with("cuda.h", "CUDA_PATH", "/usr/local/cuda", "/usr")
    assert len(check_declarations("gcc", CUDA + stand_in_errors(1), headers, tmp_path)) >= 30


@pytest.mark.parametrize("gcc", ["gcc", MINGW])
def test_hip(gcc, tmp_path):
    """AMD has one set of headers for both systems."""
    installed = run(ROOT / "scripts" / "gpu_compilers.sh", "folder").stdout.strip()
    usual = ["/opt/rocm", "/usr", f"{installed}/headers/usr"]
    headers = folder_with("hip/hip_runtime_api.h", "ROCM_PATH", *usual)
    assert len(check_declarations(gcc, HIP + stand_in_errors(2), headers, tmp_path)) >= 35


if IS_FULL:

    @pytest.mark.parametrize("package", ["nvidia-cuda-runtime-cu12", "nvidia-cuda-runtime"])
    def test_cuda_for_windows(package, tmp_path):
        download = ["download", "--no-deps", "--only-binary=:all:", "--platform=win_amd64"]
        run(sys.executable, "-m", "pip", *download, "-d", tmp_path, package)
        zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path)
        headers = next(tmp_path.rglob("cuda.h")).parent
        names = check_declarations(MINGW, CUDA + stand_in_errors(1), headers, tmp_path)
        imports = next(tmp_path.rglob("cuda.lib")).read_bytes()
        assert len(names) >= 30 and b"nvcuda.dll" in imports
        assert [name for name in names if f"\0{name}\0".encode() not in imports] == []

"""`keel kernels`, and what the vendors' real compilers make of the kernels, with no GPU.

Each target gets a sample of the kernels. With KEEL_ALL_KERNELS=1 it gets them all, at every tier.
"""

import functools
import json
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import KEEL, ROOT, keel, refusal, run
from hollow_models import sizes, write_hollow
from stand_ins import Machine

EVERYTHING = bool(os.environ.get("KEEL_ALL_KERNELS"))
SOURCES = {path.stem for path in (ROOT / "src/backend/gpu/kernels").glob("*.cu")}
MATRIX_ONLY = {"tiles_halves", "attend_tiles"}
MMA_ONLY = {"attend_mma"}
WGMMA_ONLY = {"stage_wgmma", "tiles_wgmma"}
TASKS, MATVECS = {"tasks_one", "tasks_few"}, {"matvec_one", "matvec_few"}

# The starts of files' names. These are the kernels that come nearest to spilling.
ONE_TOKEN = "matvec_one-1a000004-0-0-0-0-e802084"
PROMPT = "tiles_bytes-e802084-0-0-0-0-0-0-0-0-0-0-{fragments}"
ATTENTION = "attend_tiles-1-1-4"
RECENT = ("attend_blocks-1-1-8-40-0-4", "scan-8-1")
AMD_SAMPLES = {
    ("gfx90c:xnack-", "plain"): f"{ONE_TOKEN},matvec_one-8008",
    ("gfx1030", "dot"): "stage,route,heads,norm,combine,gather-1a",
    ("gfx1032", "dot"): f"{ONE_TOKEN},{PROMPT.format(fragments=2)},{','.join(RECENT)}",
    ("gfx1100", "wmma"): f"{PROMPT.format(fragments=4)},{ATTENTION}",
    ("gfx1103", "wmma"): "tiles_halves-20000010-0-0-0-0-0-0-0-0-0-3-4",
    ("gfx1151", "wmma"): "matvec_few-e802084",
    ("gfx1201", "wmma"): f"{PROMPT.format(fragments=4)},{ATTENTION}",
    ("gfx942:sramecc+:xnack-", "dot"): "attend_rows-1-1-4-4",
}
AMD_FALLBACKS = [("gfx1032", "plain"), ("gfx1100", "dot"), ("gfx1201", "dot")]
NVIDIA = {
    "sm_50": "plain",
    "sm_61": "dp4a",
    "sm_80": "mma",
    "sm_90": "wgmma-persistent",
    "sm_120": "mma-persistent",
}


def sources_for(target, tier):
    lacking = MATVECS if target.startswith("sm_") and "mma" not in tier else TASKS
    if target.startswith("sm_") and tier == "plain":
        lacking = lacking | {"attend_blocks"}
    if "persistent" not in tier:
        lacking = lacking | {"persistent"}
    if "wgmma" not in tier:
        lacking = lacking | WGMMA_ONLY
    if not tier.startswith(("wgmma", "mma")):
        lacking = lacking | MMA_ONLY
    return SOURCES - lacking - (set() if "mma" in tier else MATRIX_ONLY)


@functools.cache
def installed_compilers():
    return run(ROOT / "scripts/gpu_compilers.sh", "folder").stdout.strip()


@pytest.fixture(scope="module")
def rocm(tmp_path_factory):
    """The environment in which keel finds a real ROCm."""
    folder = os.environ.get("ROCM_PATH") or installed_compilers()
    env = {"ROCM_PATH": folder}
    words = ["kernels", "--target", "gfx1030", "--only", "-", "-o", tmp_path_factory.mktemp("no")]
    done = subprocess.run([KEEL, *words], env=os.environ | env, capture_output=True, text=True)
    if "none was found" in done.stderr:
        pytest.skip("hiprtc is not installed: `make gpu-compilers` installs it")
    return env


@pytest.fixture(scope="module")
def ptxas():
    folders = f"{installed_compilers()}/bin{os.pathsep}{os.environ['PATH']}"
    return shutil.which("ptxas", path=folders) or pytest.skip(
        "ptxas is not installed: `make gpu-compilers` installs it"
    )


def write_kernels(folder, target, *flags, env=None):
    done = keel("kernels", "--target", target, "-o", folder, *flags, env=env, timeout=7200)
    paths = [Path(line) for line in done.stdout.splitlines()]
    assert sorted(paths) == sorted(folder.iterdir())
    return paths


def source_of(path):
    return path.stem.split("-")[0]


def metadata_number(code, key):
    """A number in a code object's note, which is MessagePack."""
    at = code.index(bytes([0xA0 + len(key)]) + key.encode()) + 1 + len(key)
    if code[at] < 0x80:
        return code[at]
    return int.from_bytes(code[at + 1 : at + 1 + 2 ** (code[at] - 0xCC)], "big")


@pytest.mark.parametrize(("target", "tier"), [*AMD_SAMPLES, *(AMD_FALLBACKS * EVERYTHING)])
def test_hiprtc_compiles_with_no_spills(tmp_path, rocm, target, tier):
    flags = [] if (target, tier) in AMD_SAMPLES else ["--tier", tier]
    starts = [] if EVERYTHING else AMD_SAMPLES[target, tier].split(",")
    if starts:
        flags += ["--only", ",".join(starts)]
    paths = write_kernels(tmp_path, target, *flags, env=rocm)
    assert all(any(path.name.startswith(start) for path in paths) for start in starts)
    if EVERYTHING:
        assert set(map(source_of, paths)) == sources_for(target, tier)
    scratch = {}
    for path in paths:
        code = path.read_bytes()
        assert path.suffix == ".hsaco"
        assert code.startswith(b"\x7fELF")
        assert f"amdgcn-amd-amdhsa--{target}".encode() in code
        assert f"keel_{source_of(path)}.kd".encode() in code
        assert metadata_number(code, ".wavefront_size") == (64 if "gfx9" in target else 32)
        if size := metadata_number(code, ".private_segment_fixed_size"):
            scratch[path.name] = size
    assert scratch == {}


def test_rdna2_multiplies_while_its_next_stage_loads(tmp_path, rocm):
    """Every run of dot products follows loads that nothing has waited for yet."""
    starts = f"{PROMPT.format(fragments=2)},{RECENT[0]}"
    for path in write_kernels(tmp_path, "gfx1032", "--only", starts, env=rocm):
        listing = run("llvm-objdump", "-d", "--mcpu=gfx1032", path).stdout
        is_loading, overlapped = False, []
        for word in re.findall(r"(?:global|flat)_load|vmcnt\(0\)|v_dot", listing):
            if word == "v_dot":
                overlapped.append(is_loading)
            else:
                is_loading = word.endswith("load")
        assert set(overlapped) == {True}, path.name


@pytest.mark.parametrize("head", [128, 256, 512])
def test_amd_chips_tile_a_prompt_s_attention(tmp_path, head):
    keys = sizes(2, 1024, 256, 8, **{f"attention.{part}_length": head for part in ("key", "value")})
    model, env = write_hollow(tmp_path / "m.gguf", keys), Machine(tmp_path).have("").env
    on_matrices = "attend_tiles" if head == 128 else "attend_blocks"
    for target, wanted in ("gfx1032", "attend_blocks"), ("gfx1100", on_matrices):
        paths = write_kernels(tmp_path / target, target, "-m", model, "--only", "attend", env=env)
        assert wanted in map(source_of, paths)


@pytest.mark.parametrize(("target", "tier"), NVIDIA.items())
def test_ptxas_assembles_with_no_spills(tmp_path, ptxas, target, tier):
    paths = write_kernels(tmp_path, target)
    assert all(path.read_text().split()[2:4] == [source_of(path), tier] for path in paths)
    assert set(map(source_of, paths)) == sources_for(target, tier)
    # No model has the phases of these, and keel launches no persistent kernel that spills.
    paths = [path for path in paths if source_of(path) != "persistent"]
    if not EVERYTHING:
        starts = (ONE_TOKEN, PROMPT.format(fragments=4 if "mma" in tier else 2), ATTENTION)
        starts += ("tiles_wgmma-8008", "tiles_wgmma-e8", "attend_mma-1-1-8", "matvec_few-e802084")
        starts += (ONE_TOKEN.replace("matvec", "tasks"), *(RECENT if target == "sm_80" else ()))
        paths = [path for path in paths if path.name.startswith(starts)]
        assert len(paths) >= 2
    check_no_spills(ptxas, target, tier, paths)


def test_a_models_persistent_kernel_assembles_with_no_spills(tmp_path, ptxas, toy_model):
    [path] = write_kernels(tmp_path, "sm_90", "-m", toy_model, "--only", "persistent-1-")
    phases = set(re.findall(r"// keel (\w+)", path.read_text()))
    assert phases >= {"gather", "matvec_one", "heads", "attend_mma"}
    check_no_spills(ptxas, "sm_90", NVIDIA["sm_90"], [path])


def check_no_spills(ptxas, target, tier, paths):
    # From CUDA 13 on, ptxas knows nothing below sm_75.
    chip = target if f"'{target}'" in run(ptxas, "--help").stdout else "sm_75"
    chip += "a" * ("wgmma" in tier)

    def local_bytes(path):
        report = run(ptxas, "-v", "-arch", chip, "-o", os.devnull, path).stderr
        sizes = re.findall(r"(\d+) bytes (?:stack frame|spill stores)", report)
        assert sizes
        assert "Performance Loss" not in report  # as when wgmma's instructions cannot overlap
        return max(map(int, sizes))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sizes = zip(paths, pool.map(local_bytes, paths), strict=True)
        assert {path.name: size for path, size in sizes if size} == {}


def test_the_real_runtime_is_silent_with_no_gpu(tmp_path, rocm):
    if Path("/dev/kfd").exists():
        pytest.skip("this machine has an AMD GPU")
    env = rocm | {"KEEL_CACHE": str(tmp_path), "VK_LOADER_DRIVERS_DISABLE": "*"}
    done = keel("devices", "--json", env=env | {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"})
    assert "hip" not in {device["backend"] for device in json.loads(done.stdout)["devices"]}
    assert done.stderr == ""
    assert list(tmp_path.glob("probes/hip-*")), "the runtime was not asked"


def test_a_chip_that_the_real_hiprtc_lacks_is_an_error(tmp_path, rocm):
    if rocm["ROCM_PATH"] != installed_compilers() or not installed_compilers():
        pytest.skip("only the pinned ROCm is known to lack gfx950")
    cause, remedy = refusal("kernels", "--target", "gfx950", "-o", tmp_path, env=rocm)
    assert re.match("hiprtc crashed .* for gfx950", cause)
    assert "a ROCm that knows gfx950" in remedy
    assert list(tmp_path.iterdir()) == []


def test_a_model_gets_only_its_own_kernels(tmp_path, toy_model):
    def names(*flags):
        folder = tmp_path / f"with spaces {len(flags)}" / "new"
        return {path.stem for path in write_kernels(folder, "sm_86", "-m", toy_model, *flags)}

    usual = names()
    assert {name for name in usual if name.startswith("matvec_one")} == {
        "matvec_one-20-0-0-0-0-0-0-0-0-0-2"
    }
    assert "attend_tiles-1-1-1" in usual
    assert "attend_tiles-2-1-1" in names("-ctk", "q8_0") - usual


@pytest.mark.parametrize(
    ("line", "cause", "remedy"),
    [
        ("--target gxf1032", "no target 'gxf1032'", "did you mean gfx1032?"),
        ("--target gfx1140", "no target 'gfx1140'", "did you mean gfx1100?"),
        ("--target GFX90C", "no target", "did you mean gfx90c?"),
        ("--target sm90", "no target", "did you mean sm_90?"),
        ("--target navi23", "no target", "such as gfx1032"),
        ("--target gfx1032:xnack-", "no form of gfx1032", "name alone"),
        ("--target gfx90a:xnack-:sramecc+", "no form of gfx90a", ":sramecc-, then :xnack+"),
        ("--target sm_90:a", "no form of sm_90", "name alone"),
        ("--target gfx1032 --tier wmma", "no tier 'wmma'", "give dot or plain"),
        ("--target sm_75 --tier mma", "no tier 'mma'", "give dp4a or plain"),
        ("--target sm_120 --tier wgmma", "no tier 'wgmma'", "give mma-persistent, mma-overlap"),
        ("--target sm_75 --only matmul", "starts with 'matmul'", "leave out --only"),
        ("", "no target is given", "--target gfx1032"),
    ],
)
def test_mistakes(tmp_path, line, cause, remedy):
    said = refusal("kernels", "-o", tmp_path, *line.split(), status=2)
    assert cause in said[0]
    assert remedy in said[1]


def test_the_folder_must_be_given_and_writable(tmp_path):
    assert "-o DIR" in refusal("kernels", "--target", "sm_90", status=2)[1]
    (tmp_path / "file").write_text("kept")
    assert "file" in refusal("kernels", "--target", "sm_90", "-o", tmp_path / "file")[0]
    assert (tmp_path / "file").read_text() == "kept"

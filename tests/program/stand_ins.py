"""Machines made of the stand-ins for CUDA and HIP, in tests/drivers."""

import json
import os
import shutil

import pytest

from harness import BUILD, keel

STAND_INS = BUILD / "tests" / "drivers"
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
IS_FULL = bool(os.environ.get("KEEL_TEST_FULL"))

# A machine for each tier of each back end, and the name of its kernels. Some have no graphs.
TIERS = {
    "sm_50": ("driver=9000 sm_50", "plain"),
    "gfx1100": ("gfx1100", "wmma"),
    "sm_90": ("sm_90", "wgmma"),
    "gfx900": ("gfx900:xnack-", "plain"),
    "sm_61": ("sm_61", "dp4a"),
    "gfx1201": ("gfx1201", "wmma"),
    "sm_120": ("sm_120", "mma-overlap"),
    "sm_86": ("missing=cuGraphLaunch sm_86", "mma"),
    "gfx1030": ("fail=instantiate gfx1030", "dot"),
}


def tiers_for(case):
    """One for each numbered case in turn, or all of them in a full run."""
    return list(TIERS) if IS_FULL else [list(TIERS)[case % len(TIERS)]]


def device_of(chip):
    return "cuda0" if chip.startswith("sm_") else "hip0"


class Machine:
    """A folder that stands for "/", with a cache of its own, and the stand-ins' GPUs."""

    def __init__(self, root, rocm=6):
        if not (STAND_INS / "cuda" / "libcuda.so.1").exists():
            pytest.skip("this build has no stand-ins for CUDA and HIP")
        self.root = root
        self.log = root / "log"
        self.env = {
            "KEEL_TEST_ROOT": str(root),
            "KEEL_CACHE": str(root / "cache"),
            "VK_LOADER_DRIVERS_DISABLE": "*",
            "LD_LIBRARY_PATH": f"{STAND_INS}/rocm{rocm}:{STAND_INS}/cuda",
            "ROCM_PATH": "",
        }

    def write(self, name, text=""):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def have(self, words, *, topology=True):
        """`words` are as in tests/drivers/runtime/pretence.h. keel's cache does not notice them."""
        self.env["KEEL_TEST_GPUS"] = f"log={self.log} {words}"
        chips = [word.split(":")[0][3:] for word in words.split() if word.startswith("gfx")]
        nodes = "sys/devices/virtual/kfd/kfd/topology/nodes"
        for number, chip in enumerate(chips if topology else []):
            version = int(chip[:-2]) * 10000 + int(chip[-2], 16) * 100 + int(chip[-1], 16)
            self.write(f"dev/dri/renderD{128 + number}")
            self.write(
                f"{nodes}/{number + 1}/properties",
                f"simd_count 8\ngfx_target_version {version}\n"
                f"location_id {(number + 3) << 8}\ndrm_render_minor {128 + number}\n",
            )
        return self

    def install(self, folder, major):
        (self.root / folder).mkdir(parents=True)
        for name in ("libamdhip64.so", "libhiprtc.so"):
            shutil.copy(STAND_INS / "rocm7" / f"{name}.7", self.root / folder / f"{name}.{major}")

    def gpus(self):
        listed = json.loads(keel("devices", "--json", env=self.env).stdout)["devices"]
        return [device for device in listed if device["backend"] in ("cuda", "hip")]

    def calls(self, start):
        """The log's lines that start so, since the last look."""
        lines = self.log.read_text().splitlines()
        self.log.unlink()
        return [line for line in lines if line.startswith(start)]

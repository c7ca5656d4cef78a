"""Installs copies of tests/drivers/vulkan_gpu.c, which is lavapipe posing as GPUs."""

import json
import shutil
import zlib
from pathlib import Path

import pytest

from harness import BUILD

LIBRARY = BUILD / "tests" / "libvulkan_gpu.so"
MANIFESTS = Path("/usr/share/vulkan/icd.d")
DRIVER_IDS = {"amdvlk": 2, "radv": 3, "dozen": 23}


def lavapipe():
    """The manifest of the system's lavapipe, or skip."""
    for manifest in MANIFESTS.glob("lvp_icd*.json"):
        if "i686" not in manifest.name:
            return manifest
    pytest.skip("lavapipe is not installed")


def library_of(manifest):
    return manifest.with_suffix(".so")


def configure(manifest, kind="discrete", devices=1, memory=2**30, **settings):
    """Set how a driver behaves. Its library stays as it is, so keel's cache does not notice.

    kind        "discrete" or "integrated"
    devices     how many cards it has
    card        the first one's number, which is in its name and its UUID
    memory      the bytes that each card claims to have
    usable      the bytes that can really be allocated on each
    fast_dot    1 if it claims fast integer dot products
    fault       "miscompute"; or, with `at`: "segfault", "exit", "spin", "out_of_memory" or
                "lose_device"
    at          "load", or a function such as "vkCreateDevice" or "vkQueueSubmit"
    after       how many calls of that function succeed first, in each process
    capability  the fault needs a shader that declares this SPIR-V capability
    idle_above  while more bytes than this are allocated it computes nothing, and so seems fast
    idle_for    and each wait then takes this many microseconds
    driver_id   one of DRIVER_IDS
    bus         the first card's place on PCI; without it, cards have no address
    units       the compute units that each card claims, through AMD's extension

    With $KEEL_TEST_SUBMITS, it prints a line for each submit. With $KEEL_TEST_COUNTS, that file
    gets a line for each submit, dispatch, copy and wait.
    """
    card = zlib.crc32(manifest.stem.encode()) % 10**6
    given = dict(kind=kind, devices=devices, memory=memory, usable=memory, card=card) | settings
    lines = "".join(f"{key} {value}\n" for key, value in given.items())
    Path(f"{library_of(manifest)}.settings").write_text(lines)


def install(folder, name="gpu", **settings):
    """Make a driver in `folder`, with the settings of configure(). Returns its manifest."""
    lavapipe()
    if not LIBRARY.exists():
        pytest.skip("the Vulkan headers were absent when the tests were built")
    manifest = folder / f"{name}.json"
    shutil.copy(LIBRARY, library_of(manifest))
    driver = {"library_path": str(library_of(manifest)), "api_version": "1.3.230"}
    manifest.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
    configure(manifest, **settings)
    return manifest


def only(*manifests):
    """The variables that hide all other Vulkan drivers."""
    paths = ":".join(map(str, manifests))
    return {"VK_DRIVER_FILES": paths, "VK_ICD_FILENAMES": paths}

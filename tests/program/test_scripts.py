"""The include check, and the script that installs packages."""

import shutil
import sys

import pytest

from harness import ROOT, run


def check_includes(folder, source, line, status):
    file = folder / source
    file.parent.mkdir(parents=True)
    file.write_text(f'#include <stdio.h>\n#include "keel.h"\n{line}\n')
    return run(sys.executable, ROOT / "scripts/check_includes.py", folder, status=status).stderr


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("cli/main.c", "server/server.h"),
        ("model/llama.c", "graph/builder.h"),
        ("backend/cpu/cpu.c", "backend/backend.h"),
        ("backend/cpu/x86/dot.c", "backend/cpu/kernels.h"),
        ("backend/hip/hip.c", "backend/gpu/launch.h"),
        ("backend/gpu/kernels/map.cu", "common.h"),
        ("backend/gpu/kernels/common.h", "backend/scalar_functions.h"),
        ("device/devices.c", "backend/cpu/cpu.h"),
        ("plan/verify.c", "backend/seal.h"),
        ("backend/schedule.c", "backend/seal.h"),
    ],
)
def test_allowed_include(tmp_path, source, header):
    assert check_includes(tmp_path, source, f'#include "{header}"', 0) == ""


@pytest.mark.parametrize(
    ("source", "line", "words"),
    [
        ("base/log.c", '#include "os/file.h"', "log.c:3: includes os/file.h, but os/ is not above"),
        ("base/log.h", " # include <os/file.h>", "os/ is not above base/"),
        ("hub/hub.c", '#include "doctor/doctor.h"', "doctor/ is not above hub/"),
        ("base/log.c", '#include "base/../os/file.h"', "written from src/"),
        ("base/log.c", '#include "log.h"', "written from src/"),
        ("model/llama.c", '#include "backend/backend.h"', "knows nothing of devices"),
        ("model/llama.c", '#include "plan/plan.h"', "knows nothing of devices"),
        ("model/llama.c", '#include "device/devices.h"', "knows nothing of devices"),
        ("backend/cpu/cpu.c", '#include "backend/reference/ops.h"', "do not include each other"),
        ("backend/host.c", '#include "backend/cpu/cpu.h"', "only device/devices.c"),
        ("runtime/batch.c", '#include "backend/cpu/cpu.h"', "only device/devices.c"),
        ("plan/memory.c", '#include "backend/seal.h"', "only the verifier"),
        ("backend/gpu/kernels/map.cu", '#include "base/common.h"', "only each other"),
        ("hub/hub.c", "#include <unistd.h>", "only os/ has system headers"),
        ("extras/odd.c", "", "no place in the order"),
    ],
)
def test_forbidden_include(tmp_path, source, line, words):
    assert words in check_includes(tmp_path, source, line, 1)


def packages(folder, action, *, user, absent, status=0):
    """Run packages.sh where every program is a stand-in. Returns its messages and apt's calls."""
    log = folder / "calls"
    log.touch()
    programs = {
        "cc": "",
        "clang": "",
        "cmake": "",
        "glslc": "",
        "id": f"echo {user}",
        "pkg-config": f'test "$1" != {absent}',
        "apt-get": f'echo "apt-get $*" >>"{log}"',
        "sudo": f'printf "sudo " >>"{log}"; "$@"',
    }
    for name, body in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    for name in ("sh", "cat", "env", "ls"):
        (folder / name).symlink_to(shutil.which(name))
    env = {"PATH": str(folder), "CC": "cc"}
    done = run(ROOT / "scripts/packages.sh", action, "build", env=env, status=status)
    return done.stderr, log.read_text().splitlines()


def test_check_names_the_package_and_installs_nothing(tmp_path):
    message, calls = packages(tmp_path, "check", user=0, absent="jansson", status=1)
    assert "packages: libjansson-dev. `make deps`" in message
    assert calls == []


@pytest.mark.parametrize(("user", "prefix"), [(0, "apt-get"), (1000, "sudo apt-get")])
def test_install_updates_first_and_takes_only_what_is_missing(tmp_path, user, prefix):
    message, (update, install) = packages(tmp_path, "install", user=user, absent="libedit")
    assert message == "Installing missing packages: libedit-dev\n"
    assert update.startswith(f"{prefix} update")
    assert install.startswith(f"{prefix} install")
    assert install.endswith(" libedit-dev")


def test_install_leaves_apt_alone_when_its_group_is_complete(tmp_path):
    assert packages(tmp_path, "install", user=1000, absent="cmocka") == ("", [])

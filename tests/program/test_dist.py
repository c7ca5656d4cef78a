"""The tarball, in a root with nothing else; and with KEEL_TEST_FULL, the AArch64 build."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, ROOT, keel, run
from stand_ins import IS_FULL

pytestmark = pytest.mark.skipif(BUILD != ROOT / "build", reason="make dist takes what is in build")

GLIBC = re.compile(r"/\S*/(?:ld-linux|lib(?:c|m|resolv)\.so)\S*")
ASK = ["-p", "hi", "-n", 16, "--temp", 0]


def make_root(folder):
    """Debian's smallest system takes a minute to make, so the sample has only glibc."""
    if IS_FULL:
        run("debootstrap", "--variant=minbase", "bookworm", folder, timeout=1800)
        return
    for path in GLIBC.findall(run("ldd", BUILD / "keel").stdout):
        (folder / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / path[1:])
    (folder / "proc").mkdir()


def test_the_tarball_runs_in_an_empty_root(toy_model, tmp_path):
    inside = ["unshare", "--mount", "--map-root-user", "sh", "-c"]
    inside += ['mount --rbind /proc "$0/proc" && exec chroot "$0" "$@"', tmp_path]
    make_root(tmp_path)
    if subprocess.run([*inside[:3], "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a mount namespace, to hide the clone")
    run("make", "-C", ROOT, "dist", "COMPRESS=gzip -1")
    (tarball,) = BUILD.glob(f"keel-{keel('--version').stdout.split()[1]}-linux-*.tar.gz")
    run("tar", "-C", tmp_path, "-xf", tarball)
    shutil.copy(toy_model, tmp_path / "m.gguf")
    folder = Path("/", tarball.name.removesuffix(".tar.gz"))
    got = run(*inside, folder / "bin/keel", "run", "/m.gguf", *ASK).stdout
    assert got == keel("run", toy_model, *ASK).stdout

    licences = tmp_path / folder.name / "share/doc/keel/licences"
    assert "LGPL" in (licences / "libmicrohttpd12.txt").read_text()


if IS_FULL:

    def test_the_whole_program_answers_on_aarch64(real_model):
        run("make", "-C", ROOT, "aarch64", timeout=3600)
        emulated = ["qemu-aarch64", "-L", BUILD / "aarch64-root", BUILD / "aarch64-whole/keel"]
        question = ["-p", "What is the capital of France?", "-n", 7, "--temp", 0]
        done = run(*emulated, "run", real_model("Q8_0"), *question, timeout=3600)
        assert "neon" in done.stderr and "Paris" in done.stdout

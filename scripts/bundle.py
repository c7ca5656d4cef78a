"""Adds to an installed keel the shared libraries that it needs on a bare system."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

# glibc must be the system's, and GPU drivers bring their own C++ runtime.
SYSTEM = re.compile(r"ld-linux|lib(c|m|dl|pthread|rt|resolv|gcc_s|stdc\+\+)\.so")
CERTIFICATES = Path("/usr/share/ca-certificates/mozilla")


def output(*command: object) -> str:
    return subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def needed_by(program: Path) -> dict[str, Path]:
    found = re.findall(r"^\s*(\S+) => (/\S+)", output("ldd", program), re.MULTILINE)
    return {name: Path(path) for name, path in found if not SYSTEM.match(name)}


def renamed(name: str) -> str:
    """Or a GPU driver that needs a newer version of the library would be given this one."""
    return name.replace(".so", "-keel.so", 1)


def copy_licence(file: Path, folder: Path) -> None:
    owner = output("dpkg-query", "-S", f"*/{file.parent.name}/{file.name}").split(":")[0]
    source = output("dpkg-query", "-W", "-f", "${source:Package} ${source:Version}\n", owner)
    terms = Path("/usr/share/doc", owner, "copyright").read_bytes()
    (folder / f"{owner}.txt").write_bytes(f"Debian's source: {source}\n".encode() + terms)


def relink(file: Path, libraries: dict[str, Path], search_path: str) -> None:
    changes = [word for name in libraries for word in ("--replace-needed", name, renamed(name))]
    output("patchelf", *changes, file)
    output("patchelf", "--set-rpath", search_path, file)


def bundle(prefix: Path) -> None:
    program, library = prefix / "bin/keel", (prefix / "lib/libkeel.so").resolve()
    private, licences = prefix / "lib/keel", prefix / "share/doc/keel/licences"
    private.mkdir()
    libraries = needed_by(program) | needed_by(library)
    for name, path in libraries.items():
        copy = Path(shutil.copy(path, private / renamed(name)))
        output("patchelf", "--set-soname", copy.name, copy)
        relink(copy, libraries, "$ORIGIN")
        copy_licence(path, licences)
    relink(program, libraries, "$ORIGIN/../lib/keel")
    relink(library, libraries, "$ORIGIN/keel")
    # Mozilla's own, and none that this machine's owner has added.
    certificates = sorted(CERTIFICATES.glob("*.crt"))
    (private / "ca-certificates.crt").write_bytes(b"".join(map(Path.read_bytes, certificates)))
    copy_licence(certificates[0], licences)
    shutil.copytree("/usr/share/common-licenses", licences / "common-licenses")


if __name__ == "__main__":
    bundle(Path(sys.argv[1]))

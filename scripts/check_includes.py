"""Checks the includes between the folders of src/ against docs/internals/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# A folder includes itself and the rows above its own.
ROWS = [
    "base",
    "os",
    "quant",
    "gguf",
    "graph",
    "backend",
    "plan",
    "device",
    "text",
    "media",
    "nn",
    "model",
    "runtime",
    "vision embed",
    "generate",
    "api hub doctor",
    "music",
    "server",
    "cli",
    "cluster",
]
RANK = {folder: rank for rank, row in enumerate(ROWS) for folder in row.split()}
REGISTRY = "device/devices.c"
# backend/gpu is no back end of its own, but what these two have in common.
SHARED_CODE = {("cuda", "gpu"), ("hip", "gpu")}
# hiprtc gets only these files, as a flat list, and the scalar functions.
KERNELS = PurePosixPath("backend/gpu/kernels")
SCALAR_FUNCTIONS = "backend/scalar_functions.h"
SEAL = "backend/seal.h"
SEAL_USERS = ("plan/verify.c", "backend/schedule.c")
# C's own headers, the two that os/windows supplies, the compiler's, and the libraries'.
PORTABLE = re.compile(
    r"(assert|ctype|errno|float|inttypes|limits|locale|math|setjmp|string|time|wchar|std[a-z]+"
    r"|strings|iconv|immintrin|arm_neon|jansson|pcre2|utf8proc|microhttpd|histedit|gelf|zlib|zstd|lz4"
    r"|jpeglib|jerror|png|sndfile|mpg123|soxr|mpi|(curl|nettle|lame|vulkan|webp|libexif)/[\w-]+)\.h"
)
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')


def back_end_of(path: PurePosixPath) -> str | None:
    return path.parts[1] if path.parts[0] == "backend" and len(path.parts) > 2 else None


def objection(source: PurePosixPath, header: PurePosixPath) -> str | None:
    """Why `source` may not include `header`. Both are paths from src/."""
    if source.parent == KERNELS and str(header) != SCALAR_FUNCTIONS:
        return None if len(header.parts) == 1 else "GPU kernels include only each other"
    own, other = source.parts[0], header.parts[0]
    if other not in RANK or ".." in header.parts:
        return "includes are written from src/"
    if other != own and RANK[other] >= RANK[own]:
        return f"{other}/ is not above {own}/"
    if own in ("nn", "model") and other in ("backend", "plan", "device"):
        return "a model knows nothing of devices or plans"
    if str(header) == SEAL and str(source) not in SEAL_USERS:
        return "only the verifier makes a schedule"
    inside, named = back_end_of(source), back_end_of(header)
    if named is None or named == inside or (inside, named) in SHARED_CODE:
        return None
    if inside:
        return "back ends do not include each other"
    return None if str(source) == REGISTRY else f"only {REGISTRY} names a back end"


def faults_in(root: Path, file: Path) -> Iterator[str]:
    source = PurePosixPath(file.relative_to(root))
    if source.parts[0] not in RANK:
        yield f"{file}: its folder has no place in the order"
        return
    for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
        found = INCLUDE.match(line)
        if not found or found[2] == "keel.h":
            continue
        header = PurePosixPath(found[2])
        if found[1] == "<" and header.parts[0] not in RANK:
            if source.parts[0] != "os" and not PORTABLE.fullmatch(found[2]):
                yield f"{file}:{number}: includes {header}, but only os/ has system headers"
            continue
        if reason := objection(source, header):
            yield f"{file}:{number}: includes {header}, but {reason}"


def main() -> str | None:
    if len(sys.argv) != 2:
        return "usage: check_includes.py SRC"
    root = Path(sys.argv[1])
    files = sorted(file for file in root.rglob("*") if file.suffix in (".c", ".cu", ".h", ".inc"))
    if not files:
        return f"{root} has no C files"
    return "\n".join(fault for file in files for fault in faults_in(root, file)) or None


if __name__ == "__main__":
    sys.exit(main())

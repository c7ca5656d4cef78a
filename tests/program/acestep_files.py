"""ACE-Step's tiny files, each written once for all the tests, and a way to run keel on them."""

import functools
import json
import tempfile
from pathlib import Path

import numpy as np

from harness import keel, refusal
from music import acestep_cases as cases
from music import acestep_fixture as fixture

STORE = tempfile.TemporaryDirectory(prefix="keel-acestep-")
WRITERS = {
    "language": fixture.write_language,
    "wordy language": lambda folder, kind: fixture.write_part(
        folder / "lm.gguf", "lm", fixture.LANGUAGE, fixture.language_parameters(0.375), kind
    ),
    "terse language": lambda folder, kind: fixture.write_part(
        folder / "lm.gguf", "lm", fixture.LANGUAGE, fixture.language_parameters(0.5, 0.5), kind
    ),
    "text": fixture.write_text,
    "turbo": lambda folder, kind: fixture.write_dit(folder, cases.MODELS["turbo"], kind),
    "xl": lambda folder, kind: fixture.write_dit(folder, cases.MODELS["xl"], kind),
    "vae": lambda folder, kind: fixture.write_vae(folder, fixture.VAE, kind),
    "coarse vae": lambda folder, kind: fixture.write_vae(folder, fixture.COARSE_VAE, kind),
}
QUICK_SET = "language", "text", "turbo", "coarse vae"


@functools.cache
def part(name, kind="F32"):
    folder = Path(STORE.name) / f"{name} {kind}"
    WRITERS[name](folder, kind)
    (path,) = folder.iterdir()
    return path


def models(tmp_path, *names, kind="F32"):
    folder = Path(tempfile.mkdtemp(prefix="models ", dir=tmp_path))
    for name in names:
        path = part(name, "BF16" if "vae" in name and kind != "F32" else kind)
        (folder / path.name).symlink_to(path)
    return folder


def arguments(folder, request, device="cpu"):
    path = folder.parent / "request.json"
    path.write_text(json.dumps(request))
    return "music", "--models", folder, "--request", path, "--device", device, "--force"


def completed(folder, request):
    return json.loads(keel(*arguments(folder, request), "--codes-only").stdout)


def refused(folder, request):
    output = folder.parent / "refused.wav"
    message = refusal(*arguments(folder, request), "-o", output)
    assert not output.exists()
    return ": ".join(message)


def sing(folder, request, device="cpu", flags=(), **options):
    """The song's samples, [frames][2], and what keel printed."""
    path = folder.parent / "song.wav"
    request = request | {"output_format": "wav32"}
    done = keel(*arguments(folder, request, device), *flags, "-o", path, **options)
    data = path.read_bytes()
    return np.frombuffer(data[data.index(b"data") + 8 :], "<f4").reshape(-1, 2), done.stderr

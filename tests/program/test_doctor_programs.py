"""How the doctor finds a program's files, what it saves, and what it does with bad input."""

import getpass
import json
import random
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from doctor_rig import (
    OVERRIDE,
    Diagnosis,
    after,
    amd_host,
    bundle,
    doctor_text,
    environment,
    fatbin,
    link,
    nvidia_host,
    write,
)
from harness import KEEL, ROOT, refusal, run


def by_the_loader(program, env):
    """The files that the system's loader picks, and the names that it cannot find."""
    listed = subprocess.run(["ldd", program], env=environment(env), capture_output=True, text=True)
    paths = {Path(path).resolve() for path in re.findall(r"(/\S+) \(0x", listed.stdout)}
    return paths, set(re.findall(r"(\S+) => not found", listed.stdout))


def by_the_doctor(program, env, root):
    found = Diagnosis(program, "--root", root, env=env)
    missing = [each["summary"] for each in found.findings if each["id"] == "library-missing"]
    paths = {Path(file["path"]).resolve() for file in found.all["files"][1:]}
    return paths, {summary.split()[-1] for summary in missing}


def test_it_picks_the_libraries_that_the_loader_does(tmp_path):
    draw, places = random.Random(3), ["a", "b", "c"]

    def path_flags():
        tag = draw.choice(["--enable-new-dtags", "--disable-new-dtags"])
        folders = [
            f"{draw.choice(['$ORIGIN', '${ORIGIN}'])}/../{p}" for p in draw.sample(places, 2)
        ]
        return [f"-Wl,{tag},-rpath,{':'.join(folders[: draw.randint(0, 2)]) or '/nowhere'}"]

    outcomes = set()
    for case in range(10):
        top = tmp_path / str(case)
        for place in draw.sample(places, 2):
            flags = path_flags() if draw.random() < 0.6 else []
            link(top / place / "libone.so", needs=["libtwo.so"], flags=flags)
        two = link(top / "libtwo.so").read_bytes()
        foreign = two[:18] + b"\xf3\0" + two[20:]
        for place in places:
            write(
                top / place / draw.choice(["libtwo.so", "other"]), draw.choice([two, two, foreign])
            )
        program = link(
            top / "bin/p", needs=["libone.so", "libc.so.6"], flags=path_flags(), program=True
        )
        for env in ({}, {"LD_LIBRARY_PATH": f"{top}/c;{top}/b"}):
            wanted = by_the_loader(program, env)
            assert by_the_doctor(program, env, top / "bin") == wanted, (case, env)
            outcomes.add(frozenset(wanted[1]))
    assert len(outcomes) == 3
    assert by_the_doctor(KEEL, {}, tmp_path / "0") == by_the_loader(KEEL, {})


def test_a_missing_library_that_is_nearby(tmp_path):
    link(tmp_path / "my tools/lib/libone.so")
    program = link(tmp_path / "my tools/bin/p", needs=["libone.so"], program=True)
    fix = Diagnosis(program, "--root", tmp_path).fixes("library-missing")[0]
    assert Diagnosis(program, "--root", tmp_path, env=after(fix, {})).is_clean
    assert Diagnosis("p", "--root", tmp_path, env={"PATH": program.parent}).errors
    assert Diagnosis(program.parent, "--root", tmp_path).errors == {"library-missing"}


def test_a_whole_system_as_the_root_has_its_own_cache(tmp_path):
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin") or pytest.skip("no ldconfig")
    root = tmp_path / "host"
    for name in ("libc.so.6", "libone.so.1"):
        link(root / "opt/odd" / name)
    write(root / "etc/ld.so.conf", "/opt/odd\n")
    library = link(tmp_path / "libk.so", needs=["libone.so.1", "libm.so.6"])
    assert by_the_doctor(library, {}, root)[1] == {"libone.so.1"}
    run(ldconfig, "-r", root)
    assert by_the_doctor(library, {}, root)[1] == {"libm.so.6"}


def test_back_ends_beside_a_program(tmp_path):
    program = link(tmp_path / "bin/llama-cli", program=True)
    link(tmp_path / "bin/libggml-cuda.so", cuda=fatbin("sm_86"), needs=["libcudart.so.12"])
    root = amd_host(tmp_path / "host", "gfx1100")
    assert "no-code-for-device" in Diagnosis(program, "--root", root).errors
    link(tmp_path / "bin/libggml-hip.so", hip=bundle("gfx1100"))
    for subject in (program, program.parent):
        found = Diagnosis(subject, "--root", root)
        assert found.is_clean and found.notes == {"backend-unused"}
        other = amd_host(tmp_path / "other", "gfx1201")
        assert Diagnosis(subject, "--root", other).errors == {"no-code-for-device"}


def test_one_of_ollamas_cuda_releases_is_enough(tmp_path):
    program, folder = link(tmp_path / "bin/ollama", program=True), tmp_path / "lib/ollama"
    link(folder / "libggml-base.so")
    for release, target in ((12, "sm_61"), (13, "sm_86")):
        runtime = link(folder / f"cuda_v{release}/libcudart.so.{release}")
        needs = [runtime.name, "libggml-base.so"]
        link(runtime.with_name("libggml-cuda.so"), cuda=fatbin(target), needs=needs)
    pascal = nvidia_host(tmp_path / "pascal", "550.54", "NVIDIA GeForce GTX 1080")
    hopper = nvidia_host(tmp_path / "hopper", "580.65", "NVIDIA H100")
    for subject in (program, folder):
        assert Diagnosis(subject, "--root", pascal).is_clean
        assert Diagnosis(subject, "--root", hopper).errors == {"no-code-for-device"}


def test_cpu_back_ends(tmp_path):
    program = link(tmp_path / "llama-cli", program=True)
    write(tmp_path / "libggml-cpu-haswell.so")
    write(tmp_path / "host/proc/cpuinfo", "model name\t: Ivy\nflags\t\t: fpu sse4_2 avx f16c\n")
    assert Diagnosis(program, "--root", tmp_path / "host").errors == {"cpu-feature-missing"}
    write(tmp_path / "libggml-cpu-ivybridge.so")
    found = Diagnosis(program, "--root", tmp_path / "host")
    assert found.is_clean and found.notes == {"no-gpu-code"}


def test_a_saved_host_gives_the_same_findings_and_no_names(tmp_path):
    root, saved = amd_host(tmp_path / "host", "gfx1032"), tmp_path / "a report.json"
    link(root / "usr/lib/libamdhip64.so.6")
    library = link(tmp_path / "libk.so", hip=bundle("gfx1032"), needs=["libamdhip64.so.6"])
    names = ["marguerite", "ed", "wanda", getpass.getuser(), socket.gethostname()]
    folders = ["/home/marguerite/a", "/mnt/c/Users/ed/b", *(f"/srv/{n}-x" for n in names[2:])]
    env = {OVERRIDE: "10.3.0", "LD_LIBRARY_PATH": ":".join(folders), "USER": "wanda", "KEY": "hush"}
    found = Diagnosis(library, "--root", root, "--save", saved, env=env)
    assert found.errors == {"override-hides-code"}
    assert Diagnosis(library, "--root", saved, env={OVERRIDE: "1"}).findings == found.findings
    host = json.loads(saved.read_text())
    assert not any(re.search(rf"\b{name}\b", str(host["variables"])) for name in names)
    assert "hush" not in saved.read_text()

    write(
        saved, "\ufeff" + json.dumps(host | {"gpu_libraries": ""}, indent=1).replace("\n", "\r\n")
    )
    assert "library-missing" in Diagnosis(library, "--root", saved).errors
    other = link(tmp_path / "libother.so", needs=["libone.so"])
    assert "not-checked" in Diagnosis(other, "--root", saved).notes


def test_a_host_that_the_first_release_saved_opens_whole():
    """The file sets every field of that release. Most keys are the names of C members."""
    path = ROOT / "tests/doctor/host_version_1.json"
    saved, read = json.loads(path.read_text()), Diagnosis("--root", path).all["host"]
    for key in saved.keys() - {"format", "version"}:
        [wanted], [found] = (h[key] if type(h[key]) is list else [h[key]] for h in (saved, read))
        assert wanted.items() <= found.items() if type(wanted) is dict else wanted == found, key


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "not JSON"),
        ("[]", "not a saved host"),
        ('{"format": "keel doctor host", "version": 2}', "version 2"),
        ('{"format": "keel doctor host", "version": 1, "amd_gpus": [{"chip": "x; id"}]}', "chip"),
    ],
)
def test_a_bad_saved_host(tmp_path, text, words):
    assert words in refusal("doctor", "--root", write(tmp_path / "host.json", text))[0]


def test_bad_paths_and_usage(tmp_path):
    log = write(tmp_path / "log", "Aborted\n")
    for arguments, words, status in [
        ([tmp_path / "absent"], "No such file", 1),
        ([write(tmp_path / "start", "#!/bin/sh\n")], "is a script", 1),
        ([write(tmp_path / "a.exe", "MZ")], "Windows program", 1),
        ([write(tmp_path / "empty")], "is empty", 1),
        ([log], "no program or library", 1),
        ([tmp_path], "holds no program", 1),
        (["--root", tmp_path / "absent"], "No such file", 1),
        (["--root", tmp_path, "--save", tmp_path / "absent/a"], "cannot create", 1),
        (["--log", log, "--save", log, "--force"], "would overwrite", 2),
        (["--root", tmp_path, "--save", log], "exists", 1),
        (["a", "b"], "belongs to no flag", 2),
        (["--log"], "needs a value", 2),
    ]:
        assert words in refusal("doctor", *arguments, status=status)[0]
    assert log.read_text() == "Aborted\n"


def test_damaged_files(tmp_path):
    root = amd_host(tmp_path / "host", "gfx1100")
    library = link(tmp_path / "libk.so", hip=bundle("gfx1100"))
    program = link(tmp_path / "p", needs=[library.name], flags=["-Wl,-rpath,$ORIGIN"], program=True)
    whole = library.read_bytes()
    assert Diagnosis(program, "--root", root).findings == []
    for damaged in (whole[:20], whole[:-1], whole.replace(b"BUNDLE__\2\0", b"BUNDLE__\2\1")):
        library.write_bytes(damaged)
        for subject in (library, program):
            assert Diagnosis(subject, "--root", root).errors == {"file-unreadable"}


def test_names_in_files_cannot_drive_the_terminal_or_the_shell(tmp_path):
    trick = "$(touch x)';`id`\n\x1b[2J"
    folder = tmp_path / f"bin{trick}"
    link(folder / "libnear.so")
    program = link(folder / "p", needs=["libnear.so", f"lib{trick}.so"], program=True)
    root = nvidia_host(tmp_path / "host", "580.65", f"NVIDIA {trick}")
    env = {"LD_LIBRARY_PATH": f"{link(tmp_path / 'stubs/libcuda.so.1').parent}:/{trick}"}
    found = Diagnosis(program, "--root", root, env=env)
    assert found.errors == {"library-missing", "stub-driver"}
    assert not any("touch" in each["fix"] for each in found.findings)
    text = doctor_text(program, "--root", root, env=env)[1].decode()
    assert "touch" in text and text.replace("\n", "").isprintable()


def test_the_manual_has_every_id():
    sources = " ".join(path.read_text() for path in (ROOT / "src/doctor/checks").glob("*.c"))
    ids = set(re.findall(r'"([a-z]+(?:-[a-z]+)+)"', sources)) - {"nvidia-smi"}
    manual = (ROOT / "docs/guides/doctor.md").read_text()
    assert set(re.findall(r"(?m)^\| `([a-z]+(?:-[a-z]+)+)` \|", manual)) == ids

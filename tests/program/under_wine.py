"""The Windows zip under Wine. `make test-windows` builds it, and runs these."""

import json
import os
import re
import shutil
import signal
import subprocess
import zipfile

import pytest

from fake_hub import REPO, sha256
from harness import BUILD, keel, run
from music import minimax_fixture
from serving import HELLO, Endpoint, wait_until
from songs import samples_of
from stand_ins import IS_FULL

BUILT = BUILD / "windows"
GREEDY = ["--temp", 0, "-n", 12, "-t", 1]
QUESTION = ["-p", "What is the capital of France?"]

os.environ |= {"WINEPREFIX": str(BUILD / "wine"), "WINEDEBUG": "-all", "LC_ALL": "C.UTF-8"}
os.environ["WINEDLLOVERRIDES"] = "mscoree,mshtml,winemenubuilder.exe="


def on_z(path):
    return "Z:" + str(path).replace("/", "\\")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The unpacked zip. Wine's server stays up meanwhile, and holds no test's pipes."""
    place = tmp_path_factory.mktemp("wine") / "Мои программы 船"
    (archive,) = BUILD.glob("keel-*-windows-x64.zip")
    zipfile.ZipFile(archive).extractall(place)
    (BUILD / "wine").mkdir(exist_ok=True)
    subprocess.run(["wineserver", "-k"])
    subprocess.run(["wineserver", "-w"])
    for command in (["wineserver", "-p"], ["wine", "wineboot"]):
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    yield place / archive.stem
    subprocess.run(["wineserver", "-k"])


@pytest.fixture
def exe(folder, tmp_path):
    def call(*arguments, env=None, **options):
        env = {"KEEL_CACHE": on_z(tmp_path / "кэш")} | (env or {})
        return run("wine", folder / "keel.exe", *arguments, env=env, **options)

    return call


@pytest.fixture
def model(toy_model, tmp_path):
    deep = tmp_path / ("d" * 150) / ("é" * 120)
    deep.mkdir(parents=True)
    return on_z(shutil.copy(toy_model, deep / "模型 1.gguf"))


def test_the_unit_tests(folder):
    sample = [] if IS_FULL else ["-R", "^(base|os|gguf|graph|quant|text|hub|server|kernel)_"]
    libgcc = run("x86_64-w64-mingw32-gcc", "-print-file-name=").stdout.strip()
    places = [f"{os.environ['KEEL_WINDOWS_LIBRARIES']}/bin", libgcc]
    env = {"WINEPATH": ";".join(map(on_z, places))}
    command = ["ctest", "--test-dir", BUILT, "--output-on-failure", "--no-tests=error", *sample]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]


def test_unicode_in_long_paths_arguments_and_pipes(exe, model, toy_model):
    for flags, piped in [(["-p", 'Зоя "🚢" \\'], b""), ([], "a\r\n\x1a船".encode("utf-16"))]:
        got = exe("run", model, *flags, *GREEDY, "-dev", "cpu", stdin=piped).stdout
        assert got == keel("run", toy_model, *flags, *GREEDY, stdin=piped).stdout
    data = b"a\r\n\x1a\xff\n"
    assert (
        exe("tokenize", model, stdin=data).stdout == keel("tokenize", toy_model, stdin=data).stdout
    )


def test_the_real_model_gives_linux_s_answer(exe, real_model):
    """Rounding to 8 bits would magnify the last bit in which two systems' sines differ."""
    path = real_model("F32")
    got = exe("run", on_z(path), *QUESTION, *GREEDY, "-dev", "cpu").stdout
    assert "Paris" in got and got == keel("run", path, *QUESTION, *GREEDY, "-dev", "cpu").stdout


def test_vulkan(exe, model, request):
    path, words = (
        (on_z(request.getfixturevalue("real_model")("Q8_0")), "Paris") if IS_FULL else (model, "")
    )
    done = exe("run", path, *QUESTION, *GREEDY, "-c", 256, "-dev", "vulkan0", timeout=3600)
    assert "llvmpipe" in done.stderr and words in done.stdout and done.stdout.strip()


def test_convert_writes_linux_s_bytes(exe, model, toy_model, tmp_path):
    keel("convert", toy_model, tmp_path / "linux.gguf", "Q8_0")
    exe("convert", model, on_z(tmp_path / "窓.gguf"), "Q8_0")
    assert (tmp_path / "窓.gguf").read_bytes() == (tmp_path / "linux.gguf").read_bytes()
    assert "already exists" in exe("convert", model, on_z(tmp_path / "窓.gguf"), status=1).stderr
    assert list(tmp_path.glob(".keel-*")) == []


def test_music(exe, tmp_path):
    minimax_fixture.write(tmp_path / "models")
    song = ["music", "--models", tmp_path / "models", "--request", "-", "-dev", "cpu", "-o"]
    request = json.dumps({"caption": "cello", "duration": 0.6, "steps": 2, "seed": 5})
    keel(*song, tmp_path / "linux.wav", stdin=request)
    exe(*song, tmp_path / "windows.wav", stdin=request)
    exe(*song, tmp_path / "windows.mp3", stdin=request)
    assert samples_of(tmp_path / "windows.wav") == pytest.approx(
        samples_of(tmp_path / "linux.wav"), abs=1e-3
    )
    assert (tmp_path / "windows.mp3").stat().st_size > 1000


def test_the_server_and_ctrl_c(folder, model, toy_model, tmp_path):
    log = tmp_path / "log"
    command = ["wine", folder / "keel.exe", "serve", model, "--port", "0", "-dev", "cpu", "-t", "1"]
    with log.open("wb") as file, subprocess.Popen(command, stderr=file) as process:
        try:
            wait_until(lambda: "ready on" in log.read_text() or process.poll() is not None)
            server = Endpoint(int(re.search(r"127\.0\.0\.1:(\d+)", log.read_text())[1]))
            ask = {"model": "m", "messages": HELLO, "max_tokens": 12, "temperature": 0}
            create = server.client().chat.completions.create
            whole = create(**ask).choices[0].message.content
            assert whole + "\n" == keel("run", toy_model, "-p", "hello", *GREEDY).stdout
            chunks = create(**ask, stream=True)
            assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole
            assert b"katex" in server.fetch("/").data
            server.send("/completion", {"prompt": "a", "ignore_eos": True}).close()
            server.wait_until_idle()
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_a_download_resumes_into_a_cache_without_links(exe, empty_hub, toy_model):
    data = empty_hub.files["m-Q8_0.gguf"] = toy_model.read_bytes()
    partial = empty_hub.folder / "blobs" / f"{sha256(data)}.incomplete"
    partial.parent.mkdir(parents=True)
    partial.write_bytes(data[:1000])
    env = {"HF_HOME": on_z(empty_hub.home)}
    exe("pull", REPO, env=env)
    assert empty_hub.asked("/resolve/")[-1].headers["Range"] == "bytes=1000-"
    stored = empty_hub.folder / "snapshots" / empty_hub.commit / "m-Q8_0.gguf"
    assert not stored.is_symlink() and stored.read_bytes() == data
    got = exe("run", REPO, "hi", *GREEDY, "-dev", "cpu", env=env).stdout
    assert got == keel("run", toy_model, "hi", *GREEDY).stdout
    exe("rm", REPO, env=env)
    assert not stored.exists()


@pytest.fixture
def gpus(folder):
    """The variables for a machine with these stand-ins, which are installed as the vendors' are."""
    drivers = BUILT / "tests/drivers"
    copy = shutil.copy(drivers / "cuda/nvcuda.dll", BUILD / "wine/drive_c/windows/system32")
    yield lambda words: {
        "HIP_PATH": on_z(drivers / "rocm7") + "\\",
        "KEEL_TEST_GPUS": words,
        "VK_ICD_FILENAMES": "none",
    }
    os.remove(copy)


@pytest.mark.parametrize(("chip", "device"), [("sm_61", "cuda0"), ("gfx1030", "hip0")])
def test_the_stand_ins_as_dlls(exe, gpus, model, toy_model, chip, device):
    done = exe("run", model, "hi", *GREEDY, "-dev", device, env=gpus(chip))
    assert done.stdout == keel("run", toy_model, "hi", *GREEDY).stdout


def test_a_driver_that_crashes_is_survived_and_reported(exe, gpus, model):
    done = exe("run", model, "hi", *GREEDY, env=gpus("crash=init sm_61"))
    assert done.stdout.strip() and re.search(r"warning: .*nvcuda.* (crashed|exited)", done.stderr)


def test_the_doctor(exe, gpus, folder):
    assert "sm_61" in exe("doctor", env=gpus("sm_61")).stdout
    assert "Windows program" in exe("doctor", on_z(folder / "keel.exe"), status=1).stderr
    log = "ROCm error: invalid device function\r\n".encode("utf-16")
    assert "invalid device function" in exe("doctor", "--log", "-", stdin=log, status=1).stdout


def test_the_library(folder, toy_model):
    program = folder / "chat.exe"
    source = ["-I", folder / "include", folder / "examples/chat.c", folder / "lib/libkeel.dll.a"]
    run("x86_64-w64-mingw32-gcc", *source, "-o", program)
    assert run("wine", program, on_z(toy_model), "hi", "cpu").stdout.strip()

"""The Windows zip under Wine. `make test-windows` builds it, and runs these in with_wine.sh."""

import json
import os
import re
import shutil
import signal
import struct
import subprocess
import sys
import zipfile
from contextlib import contextmanager

import numpy as np
import pexpect
import pytest

from fake_hub import REPO, FakeHub, Reply, self_signed, sha256
from harness import BUILD, ROOT, keel, run
from music import minimax_fixture
from music.parameters import relative_rms
from serving import HELLO, Endpoint, wait_until
from songs import samples_of
from sound_files import MP3, OPUS, by_sndfile, by_sox
from stand_ins import IS_FULL
from test_sound import tones
from toy_gguf import write_model

BUILT = BUILD / "windows"
GREEDY = ["--temp", 0, "-n", 12, "-t", 1]
QUESTION = ["-p", "What is the capital of France?"]

# The zip must run with no DLL from elsewhere.
UNIT_TESTS_DLLS = {"WINEPATH": os.environ.pop("WINEPATH")}
CONNECTIONS = r"HKCU\Software\Microsoft\Windows\CurrentVersion\Internet Settings\Connections"
DISPLAY_CLASS = "{4d36e968-e325-11ce-bfc1-08002be10318}"


def on_z(path):
    return "Z:" + str(path).replace("/", "\\")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The unpacked zip."""
    place = tmp_path_factory.mktemp("wine") / "Мои программы 船"
    (archive,) = BUILD.glob("keel-*-windows-x64.zip")
    zipfile.ZipFile(archive).extractall(place)
    return place / archive.stem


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


@pytest.fixture
def registry():
    """registry(key, name=value) sets bytes, text or a list of one text, for this test."""
    made = set()

    def put(key, **values):
        made.add(key)
        for name, value in values.items():
            kind = {bytes: "REG_BINARY", list: "REG_MULTI_SZ", str: "REG_SZ"}[type(value)]
            data = value.hex() if kind == "REG_BINARY" else "".join(value)
            run("wine", "reg", "add", key, "/f", "/v", name, "/t", kind, "/d", data)

    yield put
    for key in made:
        run("wine", "reg", "delete", key, "/f")


def test_the_unit_tests():
    sample = [] if IS_FULL else ["-R", "^(base|os|gguf|graph|quant|text|hub|server|kernel)_"]
    command = ["ctest", "--test-dir", BUILT, "--output-on-failure", "--no-tests=error", *sample]
    done = subprocess.run(command, env=os.environ | UNIT_TESTS_DLLS, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]


def test_unicode_in_long_paths_arguments_and_pipes(exe, model, toy_model):
    for flags, piped in [(["-p", 'Зоя "🚢" \\'], b""), ([], "a\r\n\x1a船".encode("utf-16"))]:
        got = exe("run", model, *flags, *GREEDY, "-dev", "cpu", stdin=piped).stdout
        assert got == keel("run", toy_model, *flags, *GREEDY, stdin=piped).stdout
    data = b"a\r\n\x1a\xff\n"
    assert (
        exe("tokenize", model, stdin=data).stdout == keel("tokenize", toy_model, stdin=data).stdout
    )


@pytest.mark.parametrize("kind", ["F32", "Q8_0"])
def test_the_real_model_gives_linux_s_answer(exe, real_model, kind):
    """Rounding to 8 bits magnifies any difference in a last bit, so the answer is long."""
    ask = ["-p", "Tell me about Paris.", *GREEDY, "-n", 100, "-dev", "cpu"]
    got = exe("run", on_z(real_model(kind)), *ask).stdout
    assert "Paris" in got and got == keel("run", real_model(kind), *ask).stdout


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


def test_https(exe, empty_hub, toy_model, tmp_path):
    """Wine leaves out the check that Windows makes with its own roots, so these are a file's."""
    (tmp_path / "other").mkdir()
    (tls, _), (_, wrong) = self_signed(tmp_path), self_signed(tmp_path / "other")
    with FakeHub(tls) as hub:
        hub.files["m-Q8_0.gguf"] = toy_model.read_bytes()
        env = {"HF_HOME": on_z(empty_hub.home), "HF_ENDPOINT": hub.url}
        bundles = ("CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")
        refused = exe("pull", REPO, env=env | dict.fromkeys(bundles, on_z(wrong)), status=1)
        assert "cannot verify the certificate" in refused.stderr and not hub.requests
        exe("pull", REPO, env=env | dict.fromkeys(bundles, ""))
        assert hub.downloaded() == ["m-Q8_0.gguf"]


def test_the_system_s_proxy_and_its_script(exe, empty_hub, registry, toy_model, monkeypatch):
    """The Hub is the proxy too, which shows in a request for a whole address."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    empty_hub.files["m-Q8_0.gguf"] = toy_model.read_bytes()
    proxy, named = f"127.0.0.1:{empty_hub.server_port}", f"hub.localhost:{empty_hub.server_port}"

    def settings(proxies="", bypass="", script=""):
        flags = 1 + 2 * bool(proxies) + 4 * bool(script)
        texts = [struct.pack("<I", len(each)) + each.encode() for each in (proxies, bypass, script)]
        value = struct.pack("<III", 0x46, 0, flags) + b"".join(texts) + bytes(32)
        registry(CONNECTIONS, DefaultConnectionSettings=value)

    def is_proxied(host=named, **env):
        empty_hub.requests.clear()
        shutil.rmtree(empty_hub.home, ignore_errors=True)
        exe(
            "pull",
            REPO,
            env={"HF_HOME": on_z(empty_hub.home), "HF_ENDPOINT": f"http://{host}"} | env,
        )
        return empty_hub.asked("/api/")[0].path.startswith("http://")

    settings(f"ftp=unused;http={proxy}")
    assert is_proxied() and not is_proxied(proxy) and not is_proxied(no_proxy="hub.localhost")
    settings(proxy, bypass="<local>;*.localhost")
    assert not is_proxied()
    for number, (answer, proxies) in enumerate([(f"PROXY {proxy}", ""), ("DIRECT", proxy)]):
        script = f'function FindProxyForURL(url, host) {{ return "{answer}"; }}'
        empty_hub.fault(f"/{number}.pac", Reply(200, script.encode()), times=20)
        settings(proxies, script=f"{empty_hub.url}/{number}.pac")
        assert is_proxied() == (answer != "DIRECT")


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


@pytest.mark.parametrize(("fault", "words"), [("crash", "crashed|exited"), ("spin", "hung")])
def test_a_faulty_driver_is_survived_and_reported(exe, gpus, model, fault, words):
    deadline = {"KEEL_PROBE_TIMEOUT": "3"} if fault == "spin" else {}
    done = exe("run", model, "hi", *GREEDY, env=gpus(f"{fault}=init sm_61") | deadline)
    assert done.stdout.strip() and re.search(f"warning: .*nvcuda.* ({words})", done.stderr)


def test_the_doctor_lists_the_adapters(exe, registry, tmp_path):
    system = r"HKLM\SYSTEM\CurrentControlSet"
    for number, (vendor, name, service, version) in enumerate(
        [
            ("10DE", "NVIDIA GeForce GTX 1080", "nvlddmkm", "32.0.15.6094"),
            ("1002", "AMD Radeon RX 6600", "amdwddmg", "32.0.12033.1030"),
            ("8086", "Microsoft Basic Display Adapter", "BasicDisplay", "10.0.22621.1"),
        ]
    ):
        device, driver = rf"PCI\VEN_{vendor}&DEV_0001", rf"{DISPLAY_CLASS}\009{number}"
        facts = {"DeviceDesc": name, "HardwareID": [device], "Service": service, "Driver": driver}
        registry(rf"{system}\Enum\{device}\0", ClassGUID=DISPLAY_CLASS, **facts)
        registry(rf"{system}\Control\Class\{driver}", DriverVersion=version)
    env = {"VK_ICD_FILENAMES": "none", "CUDA_VISIBLE_DEVICES": "7"}
    text = exe("doctor", "--save", on_z(tmp_path / "host.json"), env=env).stdout
    for words in [
        "RX 6600, gfx1032, driver 32.0.12033.1030",
        "NVIDIA 560.94",
        "(intel) lacks its maker's driver",
        "$env:CUDA_VISIBLE_DEVICES = $null",
    ]:
        assert words in text
    saved = keel("doctor", "--root", tmp_path / "host.json").stdout
    assert saved.replace(", from a saved file", "") == text


def test_the_doctor_probes(exe, gpus):
    assert "sm_61" in exe("doctor", env=gpus("sm_61")).stdout


def test_the_doctor_reads_logs_but_no_program(exe, folder):
    for program in (on_z(folder / "keel.exe"), on_z(folder), "llama-server"):
        assert "cannot read programs" in exe("doctor", program, status=1).stderr
    log = "CUDA driver version is insufficient\r\n"
    for more, is_linux in [("", False), ("/usr/bin/ollama", True)]:
        text = exe("doctor", "--log", "-", stdin=(log + more).encode("utf-16"), status=1).stdout
        assert "driver-too-old" in text and ("sudo" in text) == is_linux


@contextmanager
def console(*command):
    """Wine's console, on a terminal."""
    words = list(map(str, command))
    child = pexpect.spawn("wine", words, encoding="utf-8", timeout=120, dimensions=(50, 200))
    try:
        yield child
    finally:
        child.close(force=True)


def see(child, text):
    """Waits for text, between whose letters Wine may move the cursor."""
    child.expect(r"(?:\x1b\[[?\d;]*[a-zA-Z]|\s)*".join(map(re.escape, "".join(text.split()))))


def test_the_console_edits_lines_and_ctrl_c_stops_only_the_answer(folder, tmp_path):
    path = write_model(tmp_path / "long.gguf", keys={"llama.context_length": 1 << 16})
    options = ["--temp", 0, "-t", 1, "-dev", "cpu"]
    wanted = keel("run", path, "-p", "Зоя\n船", *options, "-n", 24)
    with console(folder / "keel.exe", "run", on_z(path), *options, "--ignore-eos") as chat:
        see(chat, ">")
        chat.send("Зяx\x7f\x1b[Dо\x1b[C\\\r")
        see(chat, "...")
        chat.send("船\r")
        see(chat, wanted.stdout)
        chat.send("\x03")
        see(chat, re.search(r"prompt: \d+ tokens", wanted.stderr)[0])
        see(chat, ">")
        chat.send("/exit\r")
        chat.expect(pexpect.EOF)
        assert chat.wait() == 0


def test_recordings_are_read_through_the_zip_s_libraries(folder, tmp_path):
    program = shutil.copy(BUILT / "tests/read_sound.exe", folder)
    made = [by_sox(tones(44100), 44100, "-t", kind, "-") for kind in ("wav", "flac", "ogg")]
    made += [by_sndfile(tmp_path / "a", tones(), 48000, kind) for kind in (MP3, OPUS)]
    for data in made:
        (tmp_path / "in").write_bytes(data)
        run("wine", program, on_z(tmp_path / "in"), 48000, 5, on_z(tmp_path / "out"))
        assert relative_rms(np.fromfile(tmp_path / "out", np.float32).reshape(-1, 2), tones()) < 0.1


def test_every_dll_has_its_licence_and_needs_only_windows(folder):
    system = BUILD / "wine/drive_c/windows/system32"
    licences = [path.name for path in (folder / "licences").iterdir()]
    for path in [folder / "keel.exe", *folder.glob("*.dll")]:
        for name in re.findall(r"DLL Name: (\S+)", run("objdump", "-p", path).stdout):
            is_windows = name.startswith("api-ms-") or (system / name.lower()).exists()
            assert (folder / name).exists() or (is_windows and name != "zlib1.dll"), name
        package = re.sub(r"^lib(mp3)?|-\d+$", "", path.stem)
        assert package == "keel" or any(package in name for name in licences), package


def test_the_wheel(toy_model, tmp_path):
    if not shutil.which("micromamba"):
        pytest.skip("Python for Windows comes through micromamba")
    python, site = tmp_path / "python", tmp_path / "пакеты 船"
    channel = ["--platform", "win-64", "--override-channels", "-c", "conda-forge"]
    run("micromamba", "create", "-y", "-p", python, *channel, "python=3.11")
    pip = [sys.executable, "-m", "pip"]
    build = ["wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, ROOT]
    run(*pip, *build, env={"KEEL_WHEEL_FOR_WINDOWS": "1"}, timeout=3600)
    wheel = next(tmp_path.glob("keel-*-py3-none-win_amd64.whl"))
    run(*pip, "install", "--no-deps", "--platform=win_amd64", "--target", site, wheel)
    long = write_model(tmp_path / "長.gguf", keys={"llama.context_length": 1 << 20})
    script = tmp_path / "script.py"
    script.write_text(f"""
import sys, threading
sys.path.insert(0, {on_z(site)!r})
import keel, keel.__main__
model = keel.Model({on_z(toy_model)!r}, threads=1)
print(model.chat("é", max_tokens=12, temperature=0).text.encode().hex())
model = keel.Model({on_z(long)!r}, devices="cpu", threads=1)
try:
    threading.Timer(1, print, ["busy"]).start()
    model.complete("ab" * 500_000)
except KeyboardInterrupt:
    print("then", len(model.complete("hi", max_tokens=5, temperature=0)))
sys.argv[1:] = ["--version"]
sys.exit(keel.__main__.main())
""")
    wanted = keel("run", toy_model, "-p", "é", *GREEDY).stdout.removesuffix("\n")
    with console(python / "python.exe", on_z(script)) as child:
        see(child, wanted.encode().hex())
        see(child, "busy")
        child.send("\x03")
        see(child, "then 5")
        see(child, keel("--version").stdout)
        child.expect(pexpect.EOF)
        assert child.wait() == 0


def test_the_library(folder, toy_model):
    program = folder / "chat.exe"
    source = ["-I", folder / "include", folder / "examples/chat.c", folder / "lib/libkeel.dll.a"]
    run("x86_64-w64-mingw32-gcc", *source, "-o", program)
    assert run("wine", program, on_z(toy_model), "hi", "cpu").stdout.strip()

"""The wheel, installed in a folder of its own."""

import ctypes
import importlib
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import harness
from fake_hub import REPO
from harness import BUILD, ROOT, run
from scripted_chat import write_scripted_model
from stand_ins import IS_FULL
from toy_gguf import write_model

pytestmark = pytest.mark.skipif(BUILD != ROOT / "build", reason="the wheel takes what is in build")

PIP = [sys.executable, "-m", "pip", "-q"]
SAMPLED = {"max_tokens": 20, "seed": 3}
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
    },
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site packages")
    run(*PIP, "wheel", "--no-deps", "--no-build-isolation", "-w", folder, ROOT)
    (wheel,) = folder.glob("keel-*-py3-none-manylinux_*.whl")
    run(*PIP, "install", "--no-index", "--target", folder, wheel)
    return folder


@pytest.fixture(scope="module")
def keel(site):
    sys.path.insert(0, str(site))
    yield importlib.import_module("keel")
    sys.path.remove(str(site))


@pytest.fixture(scope="module")
def model(keel, toy_model):
    with keel.Model(toy_model, devices="cpu", threads=1) as opened:
        yield opened


def test_its_structs_are_those_of_the_header(keel, tmp_path):
    native = keel._native
    structs = {
        "keel_error": native.Error,
        "keel_chat": native.Chat,
        "keel_context_options": native.ContextOptions,
        "keel_context_info": native.ContextInfo,
        "keel_embedder_options": native.EmbedderOptions,
        "keel_embedder_info": native.EmbedderInfo,
        "keel_request": native.Request,
        "keel_event": native.Event,
    }
    checks = [
        f"_Static_assert(offsetof({name}, {field}) == {getattr(struct, field).offset} && "
        f'sizeof(({name} *)0)->{field} == {ctypes.sizeof(kind)}, "{field}");'
        for name, struct in structs.items()
        for field, kind in struct._fields_
    ]
    source = "\n".join(['#include "keel.h"', *checks])
    run("cc", "-fsyntax-only", "-I", ROOT / "include", "-xc", "-", stdin=source)


def test_it_answers_as_the_program_does(keel, model, toy_model, site):
    program = [sys.executable, "-m", "keel", "run", toy_model, "-p", "hi", "-n", 20, "-s", 3]
    expected = run(*program, env={"PYTHONPATH": str(site)}).stdout.removesuffix("\n")
    reply = model.chat("hi", **SAMPLED)
    assert (reply.text, reply.finish_reason) == (expected, "length")
    chunks = list(model.stream([{"role": "user", "content": "hi"}], **SAMPLED))
    assert "".join(chunk.text for chunk in chunks) == expected
    assert [chunk.reply for chunk in chunks] == [None] * 19 + [reply]
    assert (
        model.chat("hi", stop=expected[8:12], **SAMPLED).text == expected.split(expected[8:12])[0]
    )
    raw = harness.keel(*program[3:], "--raw").stdout.removesuffix("\n")
    assert model.complete("hi", **SAMPLED) == raw
    assert f"keel {keel.__version__}\n" == harness.keel("--version").stdout


def test_streams_and_threads_share_a_model(model):
    alone = [model.chat(text, **SAMPLED).text for text in "abcd"]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda text: model.chat(text, **SAMPLED).text, "abcd")) == alone
    first, dropped = model.stream("a", **SAMPLED), model.stream("b")
    start = next(first).text
    next(dropped)
    dropped.close()
    assert model.chat("c", **SAMPLED).text == alone[2]
    assert start + "".join(chunk.text for chunk in first) == alone[0]


def test_a_schema_and_a_tool_loop(keel, model, tmp_path):
    assert json.loads(model.chat("hi", schema={"enum": ["é", 2]}).text) in ("é", 2)
    with keel.Model(write_scripted_model(tmp_path / "m.gguf"), devices="cpu") as scripted:
        messages = [{"role": "user", "content": "Oslo?"}]
        reply = scripted.chat(messages, tools=[WEATHER], temperature=0)
        (call,) = reply.tool_calls
        assert (call.name, call.arguments) == ("weather", {"city": "Oslo"})
        messages += [reply.message, {"role": "tool", "tool_call_id": call.id, "content": "3 C"}]
        assert scripted.chat(messages, tools=[WEATHER], temperature=0).text == "It is cold."
    with pytest.raises(ValueError, match="closed"):
        scripted.chat("hi")


def test_mistakes(keel, model):
    with pytest.raises(keel.KeelError, match=r"absent\.gguf.*check the path"):
        keel.Model("absent.gguf")
    with pytest.raises(keel.KeelError, match="context"):
        model.chat("long " * 1000)
    with pytest.raises(TypeError, match="temprature"):
        model.chat("hi", temprature=0)
    with pytest.raises(ValueError, match="max_tokens"):
        model.chat("hi", max_tokens=-1)


def test_hf_names_a_model(keel, model, empty_hub, toy_model):
    empty_hub.files["m-Q8_0.gguf"] = toy_model.read_bytes()
    with keel.Model(hf=REPO, devices="cpu") as fetched:
        assert fetched.chat("hi", **SAMPLED) == model.chat("hi", **SAMPLED)
    with pytest.raises(keel.KeelError, match="Q2_K"):
        keel.Model(hf=f"{REPO}:Q2_K")


def test_embedding_and_reranking_with_real_models(keel):
    texts = ["The keel keeps a ship upright.", "Bake for an hour."] * 40
    names = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
    if subprocess.run([harness.KEEL, "pull", *names], capture_output=True).returncode:
        pytest.skip("cannot download the encoders")
    embedder, reranker = (keel.Embedder(hf=name, devices="cpu") for name in names)
    question, ship, oven, *rest = embedder.embed(["Why do boats not tip over?", *texts])
    assert len(ship) == 384 and rest[-2] == pytest.approx(ship, abs=1e-5)
    assert np.dot(question, ship) > np.dot(question, oven) + 0.2
    scores = reranker.rerank("What keeps a ship upright?", texts[:2])
    assert scores[0] > scores[1]


def test_ctrl_c_stops_a_long_prompt_and_the_model_goes_on(site, tmp_path):
    path = write_model(tmp_path / "long.gguf", keys={"llama.context_length": 1 << 20})
    script = f"""
import keel, threading
model = keel.Model({str(path)!r}, devices="cpu", threads=1)
try:
    threading.Timer(1, print, ["busy"]).start()
    model.complete("ab" * 500_000)
except KeyboardInterrupt:
    print(len(model.complete("hi", max_tokens=5, temperature=0)))
"""
    env = os.environ | {"PYTHONPATH": str(site)}
    with subprocess.Popen(
        [sys.executable, "-uc", script], stdout=subprocess.PIPE, env=env
    ) as child:
        try:
            assert child.stdout.readline() == b"busy\n"
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=120)[0] == b"5\n"
        finally:
            child.kill()


if IS_FULL:

    def test_it_installs_from_a_git_address(tmp_path, toy_model):
        run(sys.executable, "-m", "venv", tmp_path)
        run(tmp_path / "bin/pip", "install", f"git+file://{ROOT}", timeout=3600)
        assert run(tmp_path / "bin/keel", "run", toy_model, "hi", "-n", 5).stdout.strip()

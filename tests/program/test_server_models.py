"""A server of several models: the registry, presets, and sleep."""

import json
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import keel, refusal
from scripted_chat import write_scripted_model
from serving import ENDLESS, Server, events_in, wait_until
from toy_gguf import write_model

CHAT = "/v1/chat/completions"
NAMES = ["ant", "bee", "cat"]
ASK = [{"role": "user", "content": "1"}]
FULL = os.environ.get("KEEL_TEST_FULL")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each model answers with its own name."""
    path = tmp_path_factory.mktemp("models")
    for name in NAMES:
        write_scripted_model(path / f"{name}.gguf", {"1": ["I am ", name]})
    return path


def who(server, name, **more):
    answer = server.ask(CHAT, {"model": name, "messages": ASK} | more)
    return answer["choices"][0]["message"]["content"].removeprefix("I am ")


def statuses(server):
    return {entry["id"]: entry["status"]["value"] for entry in server.ask("/v1/models")["data"]}


def loaded(server):
    return [name for name, status in statuses(server).items() if status == "loaded"]


def occupy(server, name):
    """Returns a connection that is being answered until it closes."""
    connection = server.send("/completion", ENDLESS | {"model": name})
    wait_until(lambda: server.metrics(name)["requests_processing"])
    return connection


def test_the_least_recently_used_goes(folder):
    with Server("--models-dir", folder, "--models-max", 2) as server:
        assert statuses(server) == dict.fromkeys(NAMES, "unloaded")
        assert server.ask("/props")["role"] == "router"
        assert [who(server, name) for name in ("ant", "BEE", "ant")] == ["ant", "bee", "ant"]
        # Looking at a model is no use of it.
        assert server.ask("/props?model=bee")["default_generation_settings"]["n_ctx"] == 512
        assert server.client().models.retrieve("bee").meta["n_ctx"] == 512
        assert who(server, "cat") == "cat"
        assert loaded(server) == ["ant", "cat"]
        assert server.log().count("loading ant") == 1


def test_names(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    with Server("--models-dir", tmp_path) as server:
        for name in ("gpt-4", "../ant", "ant\0", str(folder / "ant.gguf")):
            message = server.refusal(CHAT, {"model": name, "messages": ASK}, status=404)
            assert message.endswith("ant, bee, cat")
        assert "gpt-4" not in server.log()
        assert server.refusal(CHAT, {"messages": ASK}).endswith("ant, bee, cat")
        assert "ant, bee" in server.refusal("/v1/models/a/b", status=404)
        (tmp_path / "cat.gguf").rename(tmp_path / "dog.gguf")
        assert list(statuses(server)) == ["ant", "bee", "dog"]
        assert who(server, "dog") == "cat"
    with Server("-m", folder / "ant.gguf") as server:
        assert who(server, "bee") == "ant"
        assert server.ask("/v1/models/bee")["id"] == "ant.gguf"
    assert "both" in refusal("serve", "-m", "a.gguf", "--models-dir", folder, status=2)[0]
    assert "no folder" in refusal("serve", "--models-dir", tmp_path / "none")[0]


def test_an_answering_model_is_not_evicted_and_cannot_starve_another(folder):
    with Server("--models-dir", folder, "--models-max", 1, "-c", 200000) as server:
        running = occupy(server, "ant")
        waiting = server.send(CHAT, {"model": "bee", "messages": ASK})
        wait_until(lambda: "waits for ant" in server.log())
        assert statuses(server) == {"ant": "loaded", "bee": "loading", "cat": "unloaded"}
        later = server.send("/completion", ENDLESS | {"model": "ant"})
        picked = server.metrics("ant")["tokens_predicted_total"]
        wait_until(lambda: server.metrics("ant")["tokens_predicted_total"] > picked + 50)
        assert server.metrics("ant")["requests_processing"] == 1
        running.close()
        assert "I am bee" in waiting.getresponse().read().decode()
        wait_until(lambda: server.metrics("ant")["requests_processing"])
        later.close()


def test_a_client_that_leaves_gives_up_its_place(folder):
    flags = "--models-max", 1, "-c", 200000, "-np", 2, "--max-queue", 0
    with Server("--models-dir", folder, *flags) as server:
        running = occupy(server, "ant")
        waiting = [server.send(CHAT, {"model": name, "messages": ASK}) for name in ("bee", "cat")]
        wait_until(lambda: list(statuses(server).values()).count("loading") == 2)
        assert "--max-queue" in server.refusal(CHAT, {"model": "bee", "messages": ASK}, status=429)
        for connection in waiting:
            connection.close()
        wait_until(lambda: "loading" not in statuses(server).values())
        assert who(server, "ant") == "ant"

        last = server.send(CHAT, {"model": "bee", "messages": ASK})
        wait_until(lambda: statuses(server)["bee"] == "loading")
        server.process.terminate()
        assert last.getresponse().status == 503
        running.close()
        assert server.process.wait(600) == 0


def with_room_for(count, folder, tmp_path):
    """The environment of a machine whose memory holds so many models at a context of 100,000."""
    report = keel("inspect", folder / "ant.gguf", "--json", "-dev", "cpu", "-c", 100000).stdout
    needed = json.loads(report)["placement"]["devices"][0]["total"]
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/meminfo").write_text(f"MemAvailable: {int(needed * count) >> 10} kB\n")
    return os.environ | {"KEEL_TEST_ROOT": str(tmp_path)}


def test_memory_limits_how_many_are_loaded(folder, tmp_path):
    """The caches are still empty, so the system's own figure does not fall."""
    env = with_room_for(2.7, folder, tmp_path)
    (tmp_path / "p.ini").write_text(f"[*]\nc = 100000\n[big]\nm = {folder}/ant.gguf\nc = 400000")
    with Server("--models-dir", folder, "--models-preset", tmp_path / "p.ini", env=env) as server:
        assert [who(server, name) for name in NAMES] == NAMES
        assert loaded(server) == ["bee", "cat"]
        assert "not enough memory" in server.refusal("/models/load", {"model": "big"}, status=500)
        assert loaded(server) == ["bee", "cat"]


def test_a_draft_model_counts_in_what_fits(tmp_path):
    for name in "ant", "bee":
        write_model(tmp_path / f"{name}.gguf", keys={"llama.context_length": 100000})
    (tmp_path / "p.ini").write_text(f"[*]\nc = 100000\n[bee]\nmd = {tmp_path}/ant.gguf")
    flags = "--models-dir", tmp_path, "--models-preset", tmp_path / "p.ini"
    with Server(*flags, env=with_room_for(2.7, tmp_path, tmp_path)) as server:
        for name in "ant", "bee":
            server.ask("/completion", {"model": name, "prompt": "a", "n_predict": 1})
        assert loaded(server) == ["bee"]


def test_a_model_that_fails_takes_no_other_down(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    whole = (folder / "bee.gguf").read_bytes()
    (tmp_path / "bee.gguf").write_bytes(whole[: len(whole) // 2])
    with Server("--models-dir", tmp_path, "--models-max", 1) as server:
        assert who(server, "ant") == "ant"
        message = server.refusal(CHAT, {"model": "bee", "messages": ASK}, status=500)
        assert "cannot load bee" in message
        assert server.ask("/v1/models/bee")["status"] == {"value": "unloaded", "failed": True}
        assert loaded(server) == ["ant"]
        assert server.ask("/health") == {"status": "ok"}
        assert len(server.ask("/api/tags")["models"]) == 3

        (tmp_path / "bee.gguf").write_bytes(whole)
        assert who(server, "bee") == "bee"
        assert server.ask("/v1/models/bee")["status"] == {"value": "loaded"}
        # A file that is written over is loaded afresh.
        (tmp_path / "bee.gguf").write_bytes((folder / "cat.gguf").read_bytes() + bytes(32))
        assert who(server, "bee") == "cat"


def test_loading_and_unloading_by_hand(folder):
    with Server("--models-dir", folder, "--no-models-autoload", "-c", 200000) as server:
        assert "/models/load" in server.refusal(CHAT, {"model": "ant", "messages": ASK})
        assert "<|im_start|>" in server.ask("/props?model=ant")["chat_template"]
        assert loaded(server) == []
        assert server.ask("/models/load", {"model": "ant"}) == {"success": True}
        assert server.ask(CHAT + "?autoload=true", {"model": "bee", "messages": ASK})
        running = occupy(server, "ant")
        for name in ("ant", "bee", "cat"):
            assert server.ask("/models/unload", {"model": name}) == {"success": True}
        wait_until(lambda: "unloaded bee" in server.log())
        assert loaded(server) == ["ant"]
        running.close()
        wait_until(lambda: "unloaded ant" in server.log())


def test_an_idle_model_sleeps(folder):
    with Server("-m", folder / "ant.gguf", "--sleep-idle-seconds", 0) as server:
        wait_until(lambda: statuses(server) == {"ant.gguf": "sleeping"})
        props = server.ask("/props")
        assert (props["is_sleeping"], props["default_generation_settings"]["n_ctx"]) == (True, 512)
        assert server.ask("/health") == {"status": "ok"}
        assert server.metrics()["n_decode_total"] == 0
        assert server.log().count("loaded llama") == 1
        assert who(server, "any") == "ant"


PRESETS = """\
version = 1

; for all
[*]
c = 256
temp = 0.5   ; a comment
top-k = 7

[ant]
LLAMA_ARG_CTX_SIZE = 128
top-k = 9
alias = claude-haiku, small
system-prompt = one;two#three
cache-prompt = false

[ other ]  # the same file
model = {folder}/bee.gguf
load-on-startup = true
stop-timeout = 5

[cat]
no-such-flag = 1

[absent]
c = 1
"""


def test_presets(folder, tmp_path):
    path = tmp_path / "models.ini"
    path.write_text(PRESETS.format(folder=folder), "utf-16", newline="\r\n")
    with Server("--models-dir", folder, "--models-preset", path, "--top-k", 3) as server:
        assert loaded(server) == ["other"]
        assert [who(server, name) for name in ("other", "small")] == ["bee", "ant"]

        def settings(name):
            given = server.ask(f"/props?model={name}")["default_generation_settings"]
            return given["n_ctx"], *map(
                given["params"].get, ("temperature", "top_k", "cache_prompt")
            )

        assert settings("claude-haiku") == (128, 0.5, 3, False)
        assert settings("bee") == (256, 0.5, 3, True)
        for messages in (ASK, [{"role": "system", "content": "own"}, *ASK]):
            prompt = server.ask("/apply-template", {"model": "ant", "messages": messages})["prompt"]
            assert ("system\none;two#three" in prompt) == (messages is ASK)
        assert "no-such-flag" in server.refusal("/models/load", {"model": "cat"}, status=500)
        assert "[absent] is for no model" in server.log()


@pytest.mark.parametrize(
    ("text", "words", "status"),
    [
        ("[a]\nc 4096", "line 2", 1),
        ("[a]\n\n[a]", "on line 1 already", 1),
        ("[a\nc = 1", "line 1", 1),
        ("[*]\nc = many", "in [*]", 2),
        ("[ant]\napi-key = secret", "API key", 1),
        ("".join(f"[{i}]\n" for i in range(1025)), "more than 1024 sections", 1),
        ("[a]\n" + "c = 1\n" * 257, "more than 256 settings", 1),
    ],
    ids=range(7),
)
def test_bad_presets(folder, tmp_path, text, words, status):
    (tmp_path / "p.ini").write_text(text)
    flags = "--models-dir", folder, "--models-preset", tmp_path / "p.ini", "--port", 0
    assert words in refusal("serve", *flags, status=status)[0]


def mixed_request(server, seed):
    """Checks that the model which was named answers, or hangs up at some point."""
    chance = random.Random(seed)
    name, stream = chance.choice(NAMES), chance.random() < 0.5
    path, body = chance.choice(
        [
            (CHAT, {"messages": ASK}),
            ("/v1/completions", {"prompt": "1"}),
            ("/completion", {"prompt": "1"}),
            ("/v1/responses", {"input": "1", "store": False}),
            ("/v1/messages", {"messages": ASK}),
            ("/api/chat", {"messages": ASK}),
            ("/api/generate", {"prompt": "1", "keep_alive": chance.choice([0, "1h"])}),
        ]
    )
    body |= {"model": name, "stream": stream}
    if chance.random() < 0.1:
        aside = chance.choice(["/api/show", "/models/unload", "/models/load"])
        server.ask(aside, {"model": chance.choice(NAMES)})
        assert len(server.ask("/api/ps")["models"]) <= 3
    if chance.random() < 0.2:
        connection = server.send(path, body | {"ignore_eos": True})
        if stream and chance.random() < 0.7:
            assert connection.getresponse().status == 200
        connection.close()
        return
    response = server.fetch(path, body)
    assert response.status == 200, response.data
    text = response.data.decode()
    assert {other for other in NAMES if f'"{other}"' in text or f'am {other}"' in text} == {name}
    said = text.replace(f'"model":"{name}"', "")
    assert f'"{name}"' in said or f'am {name}"' in said, text


def resources(server):
    folder = Path(f"/proc/{server.process.pid}")
    maps = (folder / "maps").read_text().count(".gguf")
    return len(list((folder / "fd").iterdir())), len(list((folder / "task").iterdir())), maps


def test_mixed_requests_over_three_models_with_room_for_two(folder):
    """In a sanitizer's build, the server's clean exit also shows that it leaked no memory."""
    with Server("--models-dir", folder, "--models-max", 2) as server:
        before = resources(server)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda seed: mixed_request(server, seed), range(2000 if FULL else 200)))
        for name in NAMES:
            assert who(server, name) == name
            server.ask("/models/unload", {"model": name})
        wait_until(lambda: resources(server) == before)
        log = server.log()
        assert log.count("to make room") > 10
        count = 0
        for line in log.splitlines():
            count += line.startswith("keel: loaded") - line.startswith("keel: unloaded")
            assert count <= 2


def test_progress_of_a_long_prompt(toy_model):
    with Server("-m", toy_model, "-ub", 64) as server:
        for path, body in [
            ("/completion", {"prompt": "a" * 300}),
            ("/v1/completions", {"prompt": "a" * 100 + "b" * 200}),
            (CHAT, {"messages": [{"role": "user", "content": "c" * 300}]}),
        ]:
            events = server.events(path, **body, max_tokens=1, return_progress=True)
            reports = [event["prompt_progress"] for event in events if "prompt_progress" in event]
            done = [report["processed"] for report in reports]
            assert done and done == sorted(set(done))
            assert all(r["cache"] < r["processed"] < r["total"] for r in reports)
            assert reports[0]["cache"] == (96 if path == "/v1/completions" else 0)
            unasked = server.fetch(
                path, body | {"stream": True, "cache_prompt": False, "n_predict": 1}
            )
            assert not any("prompt_progress" in event for event in events_in(unasked.data))

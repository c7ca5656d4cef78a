"""The server keeps its users apart, and no client can take it from the others."""

import contextlib
import json
import os
import re
import resource
import socket
import time
from pathlib import Path

import pytest

from serving import ENDLESS, HELLO, PATIENCE, Server, wait_until
from toy_gguf import words

CHAT = "/v1/chat/completions"
SHORT = {"prompt": "a", "n_predict": 1}
ONE, TWO = {"Authorization": "Bearer one"}, {"Authorization": "Bearer two"}
SECRET = "s3cret"


@pytest.fixture(scope="module")
def server(toy_model):
    with Server("-m", toy_model, "-c", 200000, "--api-key", "one,two", "-v") as started:
        yield started


@contextlib.contextmanager
def stalled(server, count, sent=b""):
    """Connections that send a few bytes, and then nothing."""
    with contextlib.ExitStack() as stack:
        peers = []
        for _ in range(count):
            peer = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
            peers.append(stack.enter_context(peer))
            peer.sendall(sent)
        yield peers


def upload(path, key=""):
    return f"POST {path} HTTP/1.1\r\nX-Api-Key: {key}\r\nContent-Length: 99\r\n\r\n{{".encode()


def process_figure(server, name):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{name}:\s+(\d+)", status)[1])


def test_each_key_has_its_own_prefix_cache(server):
    def cached(headers, prompt=words(200, seed=5)):  # noqa: B008
        return server.ask("/completion", SHORT | {"prompt": prompt}, headers)["timings"]["cache_n"]

    assert [cached(ONE), cached(ONE), cached(TWO), cached(TWO)] == [0, 192, 0, 192]
    assert cached({"X-Api-Key": "one"}) == 192
    shown = b"".join(
        server.fetch(path, None, TWO).data for path in ["/props", "/metrics", "/slots"]
    )
    assert words(20, seed=5).encode() not in shown


@pytest.mark.parametrize(
    "sent",
    [b"", b"GET /health HTTP/1.1\r\n\r\n", upload("/completion", "wrong")],
    ids=["silent", "kept alive", "refused upload"],
)
def test_connections_without_a_key_lock_nobody_out(server, sent):
    kept = server.send("/props", None, ONE)
    kept.getresponse().read()
    with stalled(server, 600, sent):
        assert server.ask("/completion", SHORT, ONE)["content"]
        kept.request("GET", "/props", headers=ONE)
        assert kept.getresponse().status == 200
    kept.close()


def test_few_descriptors_lock_nobody_out_and_spare_answers(toy_model):
    with Server("-m", toy_model, "-c", 200000) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (40, 40))
        running = server.send("/completion", ENDLESS)
        server.wait_for(requests_processing=1)
        with stalled(server, 15, upload("/completion")), stalled(server, 5):
            assert server.complete(**SHORT)["content"]
            assert server.metrics()["requests_processing"] == 1
        running.close()
        assert server.log().count("ulimit -n") == 1


def test_no_descriptors_at_all_is_a_wait_not_a_spin(toy_model):
    def ticks():
        fields = Path(f"/proc/{server.process.pid}/stat").read_text().split()
        return int(fields[13]) + int(fields[14])

    with Server("-m", toy_model) as server:
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (4, limits[1]))
        waiting = server.send("/completion", SHORT)
        wait_until(lambda: "ulimit -n" in server.log())
        before = ticks()
        time.sleep(0.5)
        assert ticks() - before < 0.05 * os.sysconf("SC_CLK_TCK")
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, limits)
        assert waiting.getresponse().status == 200


def test_a_stalled_upload_does_not_hold_up_sigterm(toy_model):
    with Server("-m", toy_model, "--api-key", "one") as server, contextlib.ExitStack() as stack:
        for key in ["one", "wrong"]:
            stack.enter_context(stalled(server, 1, upload("/completion", key)))
        wait_until(lambda: "401" in server.log())
        server.process.terminate()
        assert server.process.wait(30) == 0  # half the time that answers are given


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, {"messages": HELLO, "logprobs": True, "top_logprobs": 100}),
        ("/v1/completions", {"prompt": "a", "logprobs": 100}),
        ("/completion", {"prompt": "a", "n_probs": 100, "n": 4, "max_tokens": 250}),
    ],
)
def test_logprobs_take_at_most_three_times_their_response(toy_model, path, body):
    body = {"max_tokens": 1000, "ignore_eos": True} | body
    with Server("-m", toy_model, "-c", 1200) as server:
        server.complete(prompt="a", n_predict=1100, ignore_eos=True)
        before = process_figure(server, "VmRSS")
        response = server.fetch(path, body).data
        taken = (process_figure(server, "VmHWM") - before) * 1024
    assert json.dumps(json.loads(response)).count('"id"') >= 101000
    assert taken < 3 * len(response)


def user(**more):
    return {"messages": [{"role": "user", "content": SECRET} | more]}


def tool(**more):
    return user() | {"tools": [{"type": "function", "function": {"name": SECRET} | more}]}


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "cause"),
    [
        (CHAT, user(), {"Authorization": f"Bearer {SECRET}"}, 401, "API key"),
        (CHAT, user(), {"Host": SECRET}, 403, "--allow-host"),
        (CHAT, user(), {"Origin": f"https://{SECRET}"}, 403, "--allow-origin"),
        (f"/v2?{SECRET}", None, {}, 404, "no such route"),
        (CHAT, None, {}, 405, "takes POST"),
        ("/slots", user(), {}, 501, "does not have"),
        (CHAT, b"", {"Content-Length": 2**40}, 413, "16 MiB"),
        (CHAT, f'{{"a": "{SECRET}'.encode(), {}, 400, "not a JSON object"),
        (CHAT, user() | {"temperature": SECRET}, {}, 400, "'temperature'"),
        (CHAT, user() | {"mirostat": SECRET}, {}, 400, "'mirostat'"),
        (CHAT, user() | {"logit_bias": {"999": 1}}, {}, 400, "'logit_bias'"),
        (CHAT, user(content=[{"type": SECRET}]), {}, 400, "messages"),
        ("/apply-template", user(content=[{"type": SECRET}]), {}, 400, "messages"),
        (CHAT, tool(parameters=SECRET), {}, 400, "cannot be"),
        (CHAT, user() | {"json_schema": {"$ref": SECRET}}, {}, 400, "cannot be"),
        ("/completion", SHORT | {"grammar": f"root ::= {SECRET}"}, {}, 400, "grammar"),
        ("/completion", {"prompt": SECRET * 40000, SECRET: 1}, {}, 400, "context size"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_logs_one_line_without_its_text(server, path, body, headers, status, cause):
    before = len(server.log())
    server.refusal(path, body, ONE | headers, status=status)
    (line,) = server.log()[before:].splitlines()
    assert f" {path.split('?')[0]} with {status}: " in line
    assert cause in line
    assert SECRET not in line


def test_failed_streams_and_malformed_http_are_logged(server):
    before = len(server.log())
    body = SHORT | {"grammar": f'root ::= "{SECRET}"', "logit_bias": [["s", False]], "stream": True}
    assert b'"error"' in server.fetch("/completion", body, ONE).data
    with stalled(server, 1, f"GET / HTTP/{SECRET}\r\n\r\n".encode()) as (peer,):
        assert peer.recv(12) == b"HTTP/1.1 400"
    lines = [line for line in server.log()[before:].splitlines() if "refused" in line]
    assert [re.search("grammar|not HTTP", line)[0] for line in lines] == ["grammar", "not HTTP"]
    assert SECRET not in server.log()[before:]

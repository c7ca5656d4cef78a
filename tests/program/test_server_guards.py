"""What the server refuses, and its limits."""

import json
import os
import socket

import openai
import pytest

from harness import keel, refusal
from serving import ENDLESS, HELLO, PATIENCE, Server, events_in, wait_until
from toy_gguf import VOCAB

CHAT = "/v1/chat/completions"
SHORT = {"prompt": "a", "n_predict": 1}
MAX_BODY = 16 << 20


@pytest.fixture(scope="module")
def server(toy_model):
    with Server("-m", toy_model) as started:
        yield started
        started.wait_until_idle()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "no body"),
        (b'{"prompt": "a",\n}', "not JSON, at line 2"),
        (b'{"prompt": "\xff"}', "in UTF-8"),
        (b"[]", "not a JSON object"),
        (b"[" * 100000, "more than 128 levels"),
        ({}, "'prompt' is missing"),
        ({"prompt": []}, "prompt is empty"),
        ({"prompt": 5}, "'prompt' is not valid"),
        ({"prompt": [VOCAB]}, f"token id {VOCAB}, but ids run from 0 to {VOCAB - 1}"),
        ({"prompt": [-1]}, "token id -1"),
        ({"prompt": [2**32 + 5]}, "token id 4294967301"),
        ({"prompt": [1.5]}, "no token id"),
        ({"prompt": ["a"] * 129}, "more than 128 prompts"),
        ({"prompt": ["a", "b"], "n": 100}, "200 answers"),
    ],
)
def test_bad_bodies(server, body, words):
    assert words in server.refusal("/completion", body)


@pytest.mark.parametrize(
    "field",
    [
        {"messages": []},
        {"messages": "hello"},
        {"messages": [{"role": "user", "text": "a"}]},
        {"messages": [5]},
        {"temperature": "hot"},
        {"top_p": 1.5},
        {"top_k": 0.5},
        {"max_tokens": -3},
        {"n": 0},
        {"n_probs": 101},
        {"top_logprobs": 3},
        {"stream": "yes"},
        {"seed": 1e300},
        {"stop": [1]},
        {"stop": ["a"] * 65},
        {"stop": "a" * 1025},
        {"logit_bias": {str(VOCAB): 1}},
        {"logit_bias": [[1]]},
        {"logit_bias": {"1": "much"}},
        {"tools": {}},
        {"chat_template_kwargs": []},
        {"response_format": {"type": "xml"}},
        {"response_format": {"type": "json_schema"}},
        {"grammar": 'root ::= "a"', "json_schema": {}},
        {"reasoning_format": "other"},
        {"samplers": ["top_k", "top_q"]},
        {"dry_sequence_breakers": [1], "dry_multiplier": 0.8},
        # These are not built.
        {"mirostat": 2},
        {"post_sampling_probs": True},
        {"lora": [{"id": 0}]},
        {"functions": [{"name": "f"}]},
        {"echo": True},
    ],
    ids=lambda field: str(field)[:40],
)
def test_a_bad_field_is_named(server, field):
    assert f"'{next(iter(field))}'" in server.refusal(CHAT, {"messages": HELLO} | field)


def test_other_bad_requests(server):
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
    assert "no projector" in server.refusal(CHAT, {"messages": image})
    assert "no role" in server.refusal(CHAT, {"messages": [{"content": "a"}]})
    assert "word" in server.refusal("/completion", SHORT | {"grammar": "root ::= word"})
    assert "'tools'" in server.refusal("/v1/completions", SHORT | {"tools": [{}]})
    assert "token id" in server.refusal("/detokenize", {"tokens": [VOCAB]})
    assert "'content' is missing" in server.refusal("/tokenize", {"text": "a"})
    assert "/v2" in server.refusal("/v2", status=404)
    assert "POST" in server.refusal(CHAT, status=405)
    assert "slots" in server.refusal("/slots", {}, status=501)


def test_a_grammar_with_no_way_on_fails_only_its_request(server):
    body = SHORT | {"grammar": 'root ::= "x"', "logit_bias": [["x", False]]}
    assert "grammar" in server.refusal("/completion", body)
    assert "grammar" in server.events("/completion", **body)[-1]["error"]["message"]
    assert server.complete(**SHORT)["tokens_predicted"] == 1


def test_fields_that_ask_for_nothing_pass(server):
    neutral = {
        "mirostat": 0,
        "typical_p": 1.0,
        "lora": [],
        "echo": False,
        "stop": None,
        "user": "me",
        "temperature": 1,
        "samplers": ["temperature", "top_k", "tfs_z", "top_p", "dry", "penalties"],
    }
    data = json.dumps(SHORT | neutral | {"top_k": 5.0, "prompt": "[" * 200}, indent=1)
    before = server.log().count("unknown field")
    assert server.ask("/completion", data.replace("\n", "\r\n").encode("utf-8-sig"))["content"]
    assert server.log().count("unknown field") == before
    server.complete(temprature=0, **SHORT)
    assert "unknown field 'temprature'" in server.log()


def test_a_prompt_past_the_context(server):
    assert server.complete(prompt=[7] * 512)["tokens_predicted"] == 1
    error = server.ask("/completion", {"prompt": [7] * 513, "stream": True}, status=400)["error"]
    assert error["type"] == "exceed_context_size_error"
    assert (error["n_prompt_tokens"], error["n_ctx"]) == (513, 512)


def test_the_size_of_a_body(server):
    largest = json.dumps(SHORT).encode().ljust(MAX_BODY)
    assert server.ask("/completion", largest)["content"]
    assert "16 MiB" in server.refusal("/completion", largest + b" ", status=413)
    assert "16 MiB" in server.refusal("/completion", iter([largest, b" "]), status=413)
    assert "16 MiB" in server.refusal("/completion", b"", {"Content-Length": 2**40}, status=413)


def test_a_foreign_host_is_refused(server):
    for host in ["localhost", f"LOCALHOST:{server.port}", "127.0.0.2:1", "[::1]:80"]:
        assert server.fetch("/props", headers={"Host": host}).status == 200
    for host in ["rebound.test", "localhost.rebound.test:80", "127.0.0.1.rebound.test"]:
        assert "--allow-host" in server.refusal("/props", headers={"Host": host}, status=403)


def test_other_origins_are_refused(server):
    own = f"http://127.0.0.1:{server.port}"
    assert server.ask("/completion", SHORT, {"Origin": own})["content"]
    before = server.metrics()["tokens_predicted_total"]
    for origin in ["https://other.test", "null", "http://127.0.0.1", own + "1"]:
        for method in ("POST", "OPTIONS"):
            response = server.fetch("/completion", SHORT, {"Origin": origin}, method)
            assert (response.status, response.getheader("Access-Control-Allow-Origin")) == (
                403,
                None,
            )
    assert server.metrics()["tokens_predicted_total"] == before


def test_origins_and_hosts_can_be_allowed(toy_model):
    flags = [
        "--allow-origin",
        "https://a.test/, https://b.test, app://*",
        "--allow-host",
        "proxy.test",
    ]
    with Server("-m", toy_model, *flags, "--api-key", "k") as server:
        asking = {"Origin": "https://a.test", "Access-Control-Request-Headers": "authorization"}
        response = server.fetch("/completion", None, asking, "OPTIONS")
        assert response.status == 204
        assert response.getheader("Access-Control-Allow-Headers") == "authorization"
        headers = {"Origin": "https://b.test", "Host": "proxy.test:443", "X-Api-Key": "k"}
        response = server.fetch("/completion", SHORT | {"stream": True}, headers)
        assert response.status == 200
        assert response.getheader("Access-Control-Allow-Origin") == "https://b.test"
        server.refusal("/completion", SHORT, headers | {"Origin": "https://c.test"}, status=403)
        assert "'app://*' matches no page" in server.log()
    assert "not an origin" in refusal("serve", toy_model, "--allow-origin", "a.test", status=2)[0]


def test_api_keys(toy_model, tmp_path):
    file = tmp_path / "keys.txt"
    file.write_bytes(b"\xef\xbb\xbfthird\r\n\r\nfourth \r\n")
    with Server("-m", toy_model, "--api-key", "first,second", "--api-key-file", file) as server:
        for key in ["first", "second", "third", "fourth"]:
            assert server.client(key).models.list().data
        for key in ["firs", "firstfirst", "first,second", "FIRST"]:
            with pytest.raises(openai.AuthenticationError):
                server.client(key).chat.completions.create(model="", messages=HELLO)
        for path in ["/props", "/metrics", "/v1/models", "/nothing"]:
            server.refusal(path, headers={"Authorization": "Bearer "}, status=401)
        assert server.ask("/health") == {"status": "ok"}
        assert server.fetch("/").status == 200
        assert "first" not in server.log()
    with Server("-m", toy_model, env=os.environ | {"LLAMA_API_KEY": "fifth"}) as server:
        server.refusal("/props", status=401)
        assert server.client("fifth").models.list().data
    assert "empty" in refusal("serve", toy_model, "--api-key", "", status=2)[0]


def test_listening_elsewhere_without_a_key_warns(server, toy_model):
    """The port is taken, so nothing comes to listen outside loopback."""

    def said(*flags):
        return keel("serve", toy_model, "--port", server.port, *flags, status=1).stderr

    assert "no --api-key" in said("--host", "0.0.0.0")
    assert "warning" not in said("--host", "0.0.0.0", "--api-key", "k")
    assert "warning" not in said("--host", "localhost")
    assert f"cannot listen on 127.0.0.1, port {server.port}" in said()


def test_a_full_queue_and_idle_time(toy_model):
    flags = ["-c", 200000, "-np", 1, "--max-queue", 2, "--timeout", 1]
    with Server("-m", toy_model, *flags) as server:
        running = server.send("/completion", ENDLESS)
        server.wait_for(requests_processing=1)
        waiting = [server.send("/completion", SHORT | {"stream": way}) for way in (False, True)]
        server.wait_for(requests_deferred=2)
        assert "--max-queue" in server.refusal("/completion", SHORT, status=429)

        for start in [b"", b"POST /completion HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"]:
            with socket.create_connection(("127.0.0.1", server.port), PATIENCE) as idle:
                idle.sendall(start)
                assert idle.recv(1) == b""
        # Those in the queue have now waited for longer than the timeout.
        running.close()
        assert json.load(waiting[0].getresponse())["stop"]
        assert events_in(waiting[1].getresponse().read())[-1]["stop"]


def test_sigterm_drains(toy_model):
    with Server("-m", toy_model, "-c", 200000, "-np", 1) as server:
        running = server.send("/completion", ENDLESS)
        server.wait_for(requests_processing=1)
        waiting = server.send("/completion", ENDLESS | {"n_predict": 50})
        server.wait_for(requests_deferred=1)
        server.process.terminate()
        wait_until(lambda: server.fetch("/health").status == 503)
        assert "shutting down" in server.refusal("/completion", SHORT, status=503)
        running.close()
        assert json.load(waiting.getresponse())["tokens_predicted"] == 50
        assert server.process.wait(PATIENCE) == 0


def test_a_second_signal_stops_at_once(toy_model):
    with Server("-m", toy_model, "-c", 200000) as server:
        running = server.send("/completion", ENDLESS)
        server.wait_for(requests_processing=1)
        server.process.terminate()
        wait_until(lambda: "a second signal" in server.log())
        server.process.terminate()
        assert running.getresponse().status == 503
        assert server.process.wait(PATIENCE) == 0

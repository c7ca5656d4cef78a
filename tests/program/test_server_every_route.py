"""What must hold on every route of the table in routes.c, and through every dialect. The
routes for music are in test_server_music.py."""

import json
import os
import random
import re

import pytest

from dialects import SCHEMA, WEATHER, user
from harness import ROOT
from serving import ENDLESS, Server, wait_until
from toy_gguf import write_infill_model

TABLE = (ROOT / "src/server/routes.c").read_text()
ROUTES = [
    (method, path.replace("*", "x"))
    for method, path in re.findall(r'\{"([A-Z]+)",\s*"(/[^"]*)",\s*route_(?!music)', TABLE)
]
KEY = {"X-Api-Key": "a"}
SECRET = "swordfish"


def chat(text):
    return {"messages": user(text), "max_tokens": 1, "stream": False}


def prompt(text):
    return {"prompt": text, "max_tokens": 1, "stream": False}


def response(text):
    return {"input": text, "max_output_tokens": 1}


GENERATING = {
    "/chat/completions": chat,
    "/v1/chat/completions": chat,
    "/v1/completions": prompt,
    "/responses": response,
    "/v1/responses": response,
    "/v1/messages": chat,
    "/api/chat": chat,
    "/api/generate": prompt,
    "/completion": prompt,
    "/completions": prompt,
    "/infill": lambda text: prompt("") | {"input_prefix": text, "input_suffix": ""},
}
OTHER_POSTS = {
    *("/tokenize", "/detokenize", "/apply-template", "/models/load", "/models/unload"),
    *("/v1/responses/input_tokens", "/v1/messages/count_tokens", "/api/show"),
    *("/v1/embeddings", "/embedding", "/embeddings", "/api/embed", "/api/embeddings"),
    *("/rerank", "/reranking", "/v1/rerank", "/v1/reranking"),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_infill_model(tmp_path_factory.mktemp("routes") / "model.gguf")


@pytest.fixture(scope="module")
def server(model):
    with Server("--models-dir", model.parent, "--api-key", "a,b") as running:
        yield running


def refusal(server, method, path, body, headers, status):
    """The message, which must come in the form of the route's dialect."""
    if method == "POST" and body is None:
        body = {}
    answer = server.ask(path, body, headers, method=method, status=status)
    if path.startswith("/api/"):
        assert isinstance(answer["error"], str)
        return answer["error"]
    assert answer.get("type") == ("error" if path.startswith("/v1/messages") else None)
    return answer["error"]["message"]


def test_this_file_knows_every_route():
    assert len(ROUTES) == len(re.findall(r",\s*route_(?!music)\w+,", TABLE))
    assert {path for method, path in ROUTES if method == "POST"} == {*GENERATING, *OTHER_POSTS}


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_the_guards(server, method, path):
    assert "host" in refusal(server, method, path, None, KEY | {"Host": "other.test"}, 403)
    assert "pages" in refusal(server, method, path, None, KEY | {"Origin": "http://a.test"}, 403)
    assert "takes" in refusal(server, "PUT", path, None, KEY, 405)
    for headers in ({}, {"Authorization": "Bearer c"}):
        if path.endswith("/health"):
            assert server.ask(path, None, headers) == {"status": "ok"}
        else:
            assert "API key" in refusal(server, method, path, None, headers, 401)
    large = KEY | {"Content-Length": str((16 << 20) + 1), "Expect": "100-continue"}
    assert "16 MiB" in refusal(server, method, path, b"", large, 413)
    if method != "POST":
        return
    assert "deep" in refusal(server, method, path, b'{"a":' + b"[" * 200, KEY, 400)
    assert "1024" in refusal(server, method, path, dict.fromkeys(map(str, range(1025))), KEY, 400)
    assert "model" in refusal(server, method, path, {"model": SECRET}, KEY, 404)
    assert SECRET not in server.log()


@pytest.mark.parametrize("path", GENERATING)
def test_the_limits_of_generation(server, path):
    def body(text, **more):
        return GENERATING[path](text) | {"model": "model"} | more

    for size in (60, 20000):
        assert "context" in refusal(server, "POST", path, body(SECRET * size), KEY, 400)
    assert "'stop'" in refusal(server, "POST", path, body("a", stop=[SECRET] * 65), KEY, 400)
    assert SECRET in refusal(
        server, "POST", path, body("a", grammar=f"root ::= {SECRET}"), KEY, 400
    )
    assert SECRET not in server.log()

    # Each key has a cache of its own.
    cached = []
    for key in "aab":
        server.ask(path, body(path * 9), {"X-Api-Key": key})
        cached.append(int(re.findall(r"\((\d+) cached\)", server.log())[-1]))
    assert cached[0] == cached[2] < cached[1]


def test_the_queue_disconnects_and_shutdown(model):
    with Server("-m", model, "-c", 200000, "-np", 1, "--max-queue", 0) as server:
        for path, make in GENERATING.items():
            for stream in (False, True):
                endless = {"max_tokens": None, "max_output_tokens": None, "ignore_eos": True}
                running = server.send(path, make("a") | endless | {"stream": stream})
                server.wait_for(requests_processing=1)
                assert "queue" in refusal(server, "POST", path, make("a"), {}, 429)
                running.close()
                server.wait_until_idle()
        running = server.send("/completion", ENDLESS)
        server.wait_for(requests_processing=1)
        server.process.terminate()
        wait_until(lambda: "finishing" in server.log())
        for method, path in ROUTES:
            assert "shutting down" in refusal(server, method, path, None, {}, 503)
        running.close()
        assert server.process.wait(600) == 0


# It shows all that it is given, so any difference between the dialects is a difference in tokens.
TEMPLATE = """\
{{ enable_thinking }} {{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.keys() | sort }} {{ m.reasoning_content }} {{ m.tool_call_id }} {{ m.content | tojson }}
{% for call in m.tool_calls %}{{ call.id }}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>{% endfor %}<|im_start|>assistant
"""


def conversations():
    """The same one in each dialect."""
    # The prompt's last page is never reused, so it holds nothing but this.
    last = user("." * 40)
    system, id, arguments = "Be brief.", "call00000", {"city": "Oslo"}
    call = {"name": "weather", "arguments": json.dumps(arguments)}
    start = [{"role": "system", "content": system}, *user("Weather?")]
    said = {"role": "assistant", "content": "Looking."}
    end = [{"role": "assistant", "content": "It is cold."}, *last]
    tools = [{"type": "function", "function": WEATHER}]
    return {
        "/v1/chat/completions": {
            "messages": [
                *start,
                said | {"reasoning_content": "Hm.", "tool_calls": [{"id": id, "function": call}]},
                {"role": "tool", "tool_call_id": id, "content": "3 C"},
                *end,
            ],
            "tools": tools,
            "reasoning_effort": "none",
        },
        "/v1/responses": {
            "instructions": system,
            "input": [
                *user([{"type": "input_text", "text": "Weather?"}]),
                {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
                said,
                {"type": "function_call", "call_id": id, **call},
                {"type": "function_call_output", "call_id": id, "output": "3 C"},
                *end,
            ],
            "tools": [{"type": "function", "strict": False, **WEATHER}],
            "reasoning": {"effort": "none"},
        },
        "/v1/messages": {
            "system": [{"type": "text", "text": system}],
            "messages": [
                *user("Weather?"),
                {
                    "role": "assistant",
                    "content": [
                        {"type": "thinking", "thinking": "Hm.", "signature": ""},
                        {"type": "text", "text": "Looking."},
                        {"type": "tool_use", "id": id, "name": "weather", "input": arguments},
                    ],
                },
                *user([{"type": "tool_result", "tool_use_id": id, "content": "3 C"}]),
                *end,
            ],
            "tools": [{"name": "weather", "description": "Looks outside.", "input_schema": SCHEMA}],
            "thinking": {"type": "disabled"},
        },
        "/api/chat": {
            "messages": [
                *start,
                said
                | {
                    "thinking": "Hm.",
                    "tool_calls": [{"function": call | {"arguments": arguments}}],
                },
                {"role": "tool", "tool_name": "weather", "content": "3 C"},
                *end,
            ],
            "tools": tools,
            "think": False,
        },
    }


def test_one_conversation_is_one_prompt_in_every_dialect(toy_model):
    with Server("-m", toy_model, "-c", 2048, "--chat-template", TEMPLATE) as server:
        for path, body in conversations().items():
            server.ask(path, body | {"max_tokens": 1, "stream": False})
        counts = re.findall(r"prompt: (\d+) tokens \((\d+) cached", server.log())
    total = int(counts[0][0])
    assert total > 600
    assert counts[1:] == [(str(total), str((total - 1) // 32 * 32))] * 3


def places_in(value):
    keys = value if isinstance(value, dict) else range(len(value) if isinstance(value, list) else 0)
    return [place for key in keys for place in [(value, key), *places_in(value[key])]]


@pytest.mark.parametrize("path", conversations())
def test_a_damaged_request_is_answered_or_refused(toy_model, path):
    """One or two of its values go, or are replaced by junk or by another of its values."""
    junk = [None, True, -1, 1e99, "", "a\0b", "_", [], [None], [[]], {}, {"type": 1}, {"id": "_x_"}]
    chance, statuses = random.Random(1), set()
    with Server("-m", toy_model, "-c", 2048, "--chat-template", TEMPLATE) as server:
        for _ in range(2000 if os.environ.get("KEEL_TEST_FULL") else 150):
            body = json.loads(json.dumps(conversations()[path]))
            for _ in range(chance.randint(1, 2)):
                (holder, key), (other, other_key) = chance.choices(places_in(body), k=2)
                holder[key] = json.loads(json.dumps(chance.choice([other[other_key]] * 6 + junk)))
                if chance.random() < 0.2:
                    del holder[key]
            answer = server.fetch(path, body | {"max_tokens": 1, "stream": False})
            assert answer.status in (200, 400, 404), (answer.data, body)
            statuses.add(answer.status)
    assert statuses >= {200, 400}

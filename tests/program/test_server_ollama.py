"""Ollama's routes, through the official ollama package."""

import json

import ollama
import pytest

from dialects import ANSWER, PAYMENT, PAYMENT_SCHEMA, WEATHER, scripted_server, user
from serving import wait_until

TOOLS = [{"type": "function", "function": WEATHER}]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with scripted_server(tmp_path_factory.mktemp("ollama")) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return ollama.Client(f"http://127.0.0.1:{server.port}", trust_env=False)


@pytest.fixture(params=["whole", "streamed"])
def chat(request, client):
    def streamed(messages, **fields):
        *parts, last = client.chat("any", messages, stream=True, **fields)
        assert last.done and not any(part.done for part in parts)
        last.message.content = "".join(part.message.content for part in parts)
        last.message.thinking = "".join(part.message.thinking or "" for part in parts) or None
        last.message.tool_calls = [c for part in parts for c in part.message.tool_calls or []]
        last.logprobs = [item for part in [*parts, last] for item in part.logprobs or []]
        return last

    if request.param == "streamed":
        return streamed
    return lambda messages, **fields: client.chat("any", messages, **fields)


def test_a_tool_loop(chat):
    first = chat(user("4"), tools=TOOLS, think=True)
    assert (first.message.thinking, first.message.content) == ("Both.", "Looking.")
    calls = [(call.function.name, call.function.arguments) for call in first.message.tool_calls]
    assert calls == [("weather", {"city": "Rome"}), ("weather", {"city": "Bern"})]
    results = [{"role": "tool", "tool_name": "weather", "content": "3 C"}] * 2
    second = chat([*user("4"), first.message, *results], tools=TOOLS)
    assert (second.message.content, second.done_reason, second.eval_count) == (
        "It is cold.",
        "stop",
        3,
    )
    assert second.total_duration >= second.eval_duration + second.prompt_eval_duration > 0


@pytest.mark.parametrize("stream", [False, True])
def test_a_calls_numbers_keep_their_digits(server, stream):
    tools = [{"type": "function", "function": {"name": "pay", "parameters": PAYMENT_SCHEMA}}]
    body = {"messages": user("6"), "tools": tools, "stream": stream}
    first = json.loads(server.fetch("/api/chat", body).data.splitlines()[0])
    assert first["message"]["tool_calls"][0]["function"]["arguments"] == PAYMENT


def test_options_and_forms(chat):
    cut = chat(user("1"), options={"num_predict": 2, "num_ctx": 8}, logprobs=True, top_logprobs=2)
    assert (cut.message.content, cut.done_reason) == ("one, tw", "length")
    assert [(p.token, len(p.top_logprobs)) for p in cut.logprobs] == [("one, ", 2), ("tw", 2)]
    assert chat(user("1"), options={"stop": ["three"]}).message.content == "one, two, "
    assert json.loads(chat(user("1"), format=ANSWER).message.content) == {"sure": True}
    assert not chat(user("?"), tools=TOOLS, options={"num_predict": 4}).message.tool_calls


def test_generate(client, server):
    done = client.generate("any", "3", system="Be brief.")
    assert (done.thinking, done.response) == ("let me see", "It is so.")
    raw = client.generate("any", "1", raw=True)
    assert (raw.response, raw.prompt_eval_count) == ("one, two, three, four", 2)
    response = server.fetch("/api/generate", {"prompt": "2"})
    assert response.getheader("Content-Type") == "application/x-ndjson"
    assert (
        "".join(json.loads(line)["response"] for line in response.data.splitlines()) == "café🌊!!"
    )


def test_generate_goes_on_from_its_context(client, server):
    first = client.generate("any", "1")
    *_, second = client.generate("any", "C", context=first.context, stream=True)
    assert second.context[: len(first.context)] == first.context
    assert len(second.context) == second.prompt_eval_count + second.eval_count
    assert second.context.count(first.context[0]) == 1  # BOS
    text = server.ask("/detokenize", {"tokens": second.context})["content"]
    assert text.index("one, two, three, four") < text.index("It is cold.")


def test_pictures_in_the_wrong_place_are_not_dropped(server):
    assert (
        "'images'"
        in server.ask("/api/chat", {"messages": user("1"), "images": ["AAAA"]}, status=400)["error"]
    )
    body = {"messages": [user("1")[0] | {"images": ["AAAA"]}]}
    assert "image_url" in server.refusal("/v1/chat/completions", body)


def test_models_are_described_without_being_loaded(client, server):
    assert client.generate("any", keep_alive=0).done_reason == "unload"
    (listed,) = client.list().models
    assert (listed.model, listed.details.family) == ("scripted.gguf", "llama")
    assert (len(listed.digest), listed.details.quantization_level) == (64, "F32")
    shown = client.show("any")
    assert shown.capabilities == ["completion", "tools", "thinking"]
    assert (shown.modelinfo["llama.context_length"], shown.parameters) == (512, "num_ctx 4096")
    assert client.ps().models == []
    assert server.ask("/api/version")["version"].count(".") == 2

    assert client.chat("any", keep_alive="1h30m").done_reason == "load"
    (running,) = client.ps().models
    assert (running.context_length, running.size_vram) == (4096, 0)
    assert 5399 <= (running.expires_at - listed.modified_at).total_seconds() < 5400 + 3000
    assert client.chat("any", user("C"), keep_alive="10ms").message.content == "It is cold."
    wait_until(lambda: client.ps().models == [])


def test_requests_in_the_shapes_of_continues_and_open_webuis(server):
    assert server.ask("/api/show", {"name": "any"})["template"]
    options = {"temperature": 0.5, "num_predict": 4096, "num_ctx": 8192, "use_mmap": True}
    call = {"index": 0, "id": None, "function": {"name": "weather", "arguments": {"city": "A"}}}
    messages = [
        {"role": "system", "content": "Be brief.", "images": None},
        *user("Weather?"),
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "3 C", "tool_call_id": "abc"},
    ]
    body = {"messages": messages, "tools": TOOLS, "options": options | {"mirostat": 0}}
    more = {"keep_alive": 1800, "stream": False, "metadata": {"chat_id": "1"}, "format": None}
    assert server.ask("/api/chat", body | more)["message"]["content"] == "It is cold."
    assert "unknown field" not in server.log()


@pytest.mark.parametrize(
    ("field", "name"),
    [
        ({"options": []}, "options"),
        ({"options": {"temperature": "hot"}}, "temperature"),
        ({"options": {"mirostat": 2}}, "mirostat"),
        ({"keep_alive": "soon"}, "keep_alive"),
        ({"keep_alive": "5 m"}, "keep_alive"),
        ({"format": "xml"}, "format"),
        ({"think": 1}, "think"),
        ({"context": [1], "raw": True}, "context"),
        ({"context": [-5]}, "context"),
        ({"context": ["a", 10**6]}, "context"),
        ({"template": "{{ .Prompt }}"}, "template"),
        ({"images": [1]}, "images"),
        ({"images": ["AAAA"], "raw": True}, "images"),
    ],
)
def test_a_bad_field_is_named(server, field, name):
    assert f"'{name}'" in server.ask("/api/generate", {"prompt": "1"} | field, status=400)["error"]


def test_errors(client):
    impossible = {"grammar": 'root ::= "x"', "logit_bias": [["x", False]]}
    with pytest.raises(ollama.ResponseError, match="grammar"):
        list(client.chat("any", user("1"), options=impossible, stream=True))
    with pytest.raises(ollama.ResponseError, match="does not have the route /api/pull"):
        client.pull("any")

"""Through `keel serve`, with a model that tries to write a given text: ../shared/cases/replies."""

import contextlib
import json
import runpy

import jsonschema
import pytest

from grammars import load_once
from harness import shared
from serving import Server

CHAT = "/v1/chat/completions"
USER = {"role": "user", "content": "Go."}


def read_case(name):
    return json.loads(shared(f"cases/replies/{name}.json").read_text("utf-8"))


@pytest.fixture
def serve(tmp_path):
    """serve(case) is a server with the case's template, whose model writes the case's pieces."""
    with contextlib.ExitStack() as servers:

        def start(case, control=()):
            model, template = tmp_path / "model.gguf", shared(f"templates/{case['template']}")
            write = runpy.run_path(shared("cases/scripted_model.py"))["write"]
            write(case["pieces"], str(model), control)
            flags = ["-m", model, "-c", 4096, "--chat-template-file", template]
            return servers.enter_context(Server(*flags))

        yield start


def outcome(server, request):
    """The reasoning, the content, the calls and why it ended. A stream must give the same."""
    (choice,) = server.ask(CHAT, request)["choices"]
    message = choice["message"]
    texts = [message.get(key) or "" for key in ("reasoning_content", "content")]
    calls = [each["function"] for each in message.get("tool_calls", [])]
    deltas = [event["choices"][0]["delta"] for event in server.events(CHAT, **request)]
    assert [
        "".join(d.get(key) or "" for d in deltas) for key in ("reasoning_content", "content")
    ] == texts
    streamed = [each["function"]["arguments"] for d in deltas for each in d.get("tool_calls", [])]
    assert "".join(streamed) == "".join(each["arguments"] for each in calls)
    return *texts, [(each["name"], each["arguments"]) for each in calls], choice["finish_reason"]


def prompt_of(server, request):
    return server.ask("/apply-template", request)["prompt"]


READ = ("read_file", '{"path": "a.txt", "limit": 5, "offset": 10}')
RIGHT = {
    "bare-function": ("", "I will search now.", [("grep", '{"pattern": "TODO"}')], "tool_calls"),
    "call-in-think": ("I should search.", "", [("grep", '{"pattern": "x"}')], "tool_calls"),
    "order-optional": ("", "", [READ], "tool_calls"),
    "cut-call-replayed": ("", "Sorry.", [], "stop"),
    "prefill-closed-think": ("", " is 4.", [], "stop"),
    "sillytavern-samplers": ("", "ok", [], "stop"),
}


@pytest.mark.parametrize("name", RIGHT)
def test_the_right_reply(serve, name):
    case = read_case(name)
    assert outcome(serve(case), case["request"]) == RIGHT[name]


def test_a_call_in_reasoning_that_is_cut_short_is_not_made(serve):
    case = read_case("call-in-think")
    request = case["request"] | {"max_tokens": len(case["pieces"])}
    assert outcome(serve(case), request) == ("".join(case["pieces"]), "", [], "length")


def test_the_model_sees_its_cut_call(serve):
    case = read_case("cut-call-replayed")
    assert '{\\"pattern\\": \\"ab' in prompt_of(serve(case), case["request"])


def test_format_beside_pattern_keeps_the_schema(serve):
    case = read_case("format-and-pattern")
    server = serve(case)
    _, _, calls, reason = outcome(server, case["request"])
    assert reason == "length" and "cc" not in calls[0][1]
    assert "not enforced" not in server.log()


def test_a_call_that_fits_format_and_pattern_arrives(serve):
    case = read_case("format-and-pattern")
    case["pieces"][1:2] = ['"cc": 5', '"to": "a..b@c.de"', '"to": "a.b@c.de"']
    (call,) = outcome(serve(case), case["request"])[2]
    assert load_once(call[1]) == {"to": "a.b@c.de"}
    jsonschema.validate(load_once(call[1]), case["request"]["tools"][0]["function"]["parameters"])


def test_the_prefill_cases_end_their_prompts_rightly(serve):
    plain, closed = read_case("prefill-plain"), read_case("prefill-closed-think")
    server = serve(plain)
    start = "assistant\n<think>\n"
    assert prompt_of(server, plain["request"]).endswith(start + "\n</think>\n\nThe answer")
    assert prompt_of(server, closed["request"]).endswith(start + "Easy.\n</think>\n\nThe answer")
    assert outcome(server, plain["request"])[:2] == ("", "".join(plain["pieces"]))


@pytest.mark.parametrize("template", ["recent/Qwen3.5-4B.jinja", "Qwen-Qwen3-0.6B.jinja"])
def test_a_prefill_continues_where_it_stands(serve, template):
    pieces = [" more.\n", "</think>", "\n\nYes."]
    server = serve({"template": template, "pieces": pieces}, ["<think>", "</think>"])
    inside, after = "<think>\nHm,", "<think>\nHm.\n</think>\n\nSo"
    for thinking in (True, False):
        for message, end in [
            ({"content": inside}, inside),
            ({"content": "", "reasoning_content": "Hm,"}, inside),
            ({"content": None, "reasoning": "Hm,"}, inside),
            ({"content": after}, after),
            ({"content": "So", "reasoning_content": "Hm.\n"}, after),
        ]:
            request = {"messages": [USER, {"role": "assistant", **message}], "temperature": 0}
            request["chat_template_kwargs"] = {"enable_thinking": thinking}
            prompt = prompt_of(server, request)
            assert prompt.endswith("<|im_start|>assistant\n" + end)
            wanted = (" more.", "Yes.") if end == inside else ("", "".join(pieces))
            assert outcome(server, request)[:2] == wanted
            tokens = server.ask("/tokenize", {"content": prompt, "parse_special": True})["tokens"]
            assert server.ask(CHAT, request)["usage"]["prompt_tokens"] == len(tokens)


def test_json_keys_arrive_in_the_models_order(serve):
    pieces = ['{"limit": 5', ', "limit": 6', ', "offset": 10', " }"]
    server = serve({"template": "Qwen-Qwen2.5-7B-Instruct.jinja", "pieces": pieces})
    schema = {"properties": {"offset": {"type": "integer"}, "limit": {"type": "integer"}}}
    for structure in ({"json_schema": schema}, {"response_format": {"type": "json_object"}}):
        content = outcome(server, {"messages": [USER], "temperature": 0} | structure)[1]
        assert content == '{"limit": 5, "offset": 10 }'


def tool_with(name, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


@pytest.mark.parametrize(
    ("template", "start", "end"),
    [
        ("Qwen-Qwen2.5-7B-Instruct", '<tool_call>\n{"arguments": ', "\n</tool_call>"),
        ("mistralai-Mistral-Nemo-Instruct-2407", '[TOOL_CALLS][{"arguments": ', " ]"),
        ("meta-llama-Llama-3.2-3B-Instruct", '{"parameters": ', "\n\n"),
    ],
)
def test_the_arguments_may_come_before_the_name(serve, template, start, end):
    names = [', "name": "other7"}', ', "name": "add"}']
    server = serve({"template": f"{template}.jinja", "pieces": [start, '{"n": 2}', *names, end]})
    tools = [tool_with(f"other{i}", n={"type": "string"}) for i in range(8)]
    tools.append(tool_with("add", n={"type": "integer"}))
    request = {"messages": [USER], "temperature": 0, "max_tokens": 9, "tools": tools}
    for choice in ("auto", "required"):
        got = outcome(server, request | {"tool_choice": choice})
        assert got == ("", "", [("add", '{"n": 2}')], "tool_calls")


@pytest.mark.parametrize(
    ("bounds", "exponents", "wanted"),
    [
        ({"exclusiveMinimum": 0}, ["e-05"], 1e-5),
        ({"minimum": 0}, ["E+6"], 1e6),
        ({"minimum": 0.001, "maximum": 1}, ["e-4", "e1", "e-3"], 0.001),
    ],
)
def test_a_bounded_number_keeps_its_exponent(serve, bounds, exponents, wanted):
    pieces = ["[1", *exponents, " ]"]
    server = serve({"template": "Qwen-Qwen2.5-7B-Instruct.jinja", "pieces": pieces})
    schema = {"items": {"type": "number", **bounds}}
    request = {"messages": [USER], "temperature": 0, "json_schema": schema}
    assert json.loads(outcome(server, request)[1]) == [wanted]


def test_a_refusal_and_an_old_form_of_call_reach_the_prompt(serve):
    server = serve({"template": "Qwen-Qwen2.5-7B-Instruct.jinja", "pieces": ["ok"]})
    refused = {"role": "assistant", "content": None, "refusal": "I will not."}
    assert "I will not." in prompt_of(server, {"messages": [USER, refused, USER]})
    call = {"name": "grep", "arguments": "{}"}
    called = {"role": "assistant", "content": "Wait.", "function_call": call}
    assert '"grep"' in prompt_of(server, {"messages": [USER, called]})

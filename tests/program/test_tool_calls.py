"""What a published template writes for some calls parses back to them, and fits the grammar."""

import functools
import itertools
import json
import re
from typing import Annotated

import jsonschema
import pydantic
import pytest

from grammars import ZOD, load_once
from harness import shared, tool
from jinja_reference import ARGUMENT, FORMAT, LIMIT, UNSUPPORTED, jinja2_answers
from serving import Server
from toy_gguf import usual_keys, write_model

QWEN3, QWQ, CODER = "Qwen-Qwen3-0.6B", "Qwen-QwQ-32B", "Qwen3-Coder"
LLAMA, NEMO = "meta-llama-Llama-3.1-8B-Instruct", "mistralai-Mistral-Nemo-Instruct-2407"
SMALL, R1 = "Mistral-Small-3.2-24B-Instruct-2506", "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B"
QWEN2, GEMMA = "Qwen-Qwen2.5-7B-Instruct", "google-gemma-2-2b-it"
QWEN35, GEMMA4, GLM = "recent/Qwen3.5-4B", "recent/google-gemma-4-31B-it", "recent/GLM-4.7-Flash"
OSS, LFM = "openai-gpt-oss-120b", "recent/LFM2.5-Instruct"
DEEPSEEK = "recent/deepseek-ai-DeepSeek-V3.1"
MINISTRAL = "recent/mistralai-Ministral-3-14B-Reasoning-2512"
RECENT_FORMATS = {
    QWEN35: "Qwen3-Coder",
    "recent/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": "Qwen3-Coder",
    "recent/ibm-granite-granite-4.1": "Hermes",
    MINISTRAL: "Mistral Small",
    "recent/unsloth-mistral-Devstral-Small-2507": "Mistral Small",
    "recent/GLM-4.6": "GLM",
    GLM: "GLM",
    GEMMA4: "Gemma 4",
    OSS: "Harmony",
    LFM: "LFM",
    DEEPSEEK: "DeepSeek V3.1",
    R1: "DeepSeek R1",
}
FORMATS = {
    QWEN2: "Hermes",
    QWEN3: "Hermes",
    QWQ: "Hermes",
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": "Hermes",
    CODER: "Qwen3-Coder",
    LLAMA: "Llama 3",
    "meta-llama-Llama-3.2-3B-Instruct": "Llama 3",
    NEMO: "Mistral Nemo",
    SMALL: "Mistral Small",
}
ONE_OF_EACH = [QWEN3, CODER, LLAMA, NEMO, SMALL]
CONTROL, USER_DEFINED = 3, 4
MARKS = {
    **dict.fromkeys(["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "<|python_tag|>"], CONTROL),
    **dict.fromkeys(["<tool_call>", "</tool_call>", "<think>", "</think>"], USER_DEFINED),
}
RECENT_CONTROLS = """<|channel> <channel|> <|tool_call> <tool_call|> <|"|> <|tool_response> <|turn>
<turn|> <|channel|> <|message|> <|constrain|> <|start|> <|end|> <|return|> <|call|> [THINK] [/THINK]
<|tool_call_start|> <|tool_call_end|> <｜tool▁calls▁begin｜> <｜tool▁calls▁end｜> <｜tool▁sep｜>
<｜tool▁call▁begin｜> <｜tool▁call▁end｜> <arg_key> </arg_key> <arg_value> </arg_value>"""
MARKS |= dict.fromkeys(RECENT_CONTROLS.split(), CONTROL)
USER = {"role": "user", "content": "Go."}
THINKING = {"enable_thinking": True}


def function(name, properties, required=(), **more):
    schema = {"type": "object", "properties": properties, "required": list(required), **more}
    described = {"name": name, "description": "Does.", "parameters": schema}
    return {"type": "function", "function": described}


def typed(kind, **more):
    return {"type": kind, "description": "It.", **more}


PROPERTIES = {
    "path": typed("string"),
    "text": typed("string"),
    "mode": typed("string", enum=["add", "12"]),
    "line": typed("integer"),
    "scale": typed("number"),
    "force": typed("boolean"),
    "tags": typed("array", items=typed("string")),
    "where": typed("object"),
    "note": {"description": "It.", "anyOf": [{"type": "string"}, {"type": "null"}]},
}
TOOLS = [function("write", PROPERTIES, ["path"]), function("write_all", {})]
TRICKY = '  "é" \\ 東京 👩‍🚀 }]\t\x01 </param <tool_call> </tool_call> <\n\n'
FULL = (
    "write",
    {
        "path": "007",
        "text": TRICKY,
        "mode": "12",
        "line": -3,
        "scale": 0.5,
        "force": True,
        "tags": ["<", "]"],
        "where": {"name": "x", "arguments": [None]},
        "note": None,
    },
)
SHORT, BARE = ("write", {"path": "true", "text": "", "note": "7"}), ("write_all", {})


def source_of(template):
    return shared(f"templates/{template}.jinja").read_text("utf-8")


def write_vocabulary(tmp_path_factory):
    keys = usual_keys()
    keys["tokenizer.ggml.tokens"] += list(MARKS)
    keys["tokenizer.ggml.token_type"] += list(MARKS.values())
    keys["tokenizer.ggml.scores"] += [0.0] * len(MARKS)
    return write_model(tmp_path_factory.mktemp("marks") / "vocab.gguf", {}, keys)


def parser_for(vocabulary):
    """parse(template, reply, ...) is parse_reply's answer, or a list for a list of replies."""

    def answer(template, reply, status=None, **more):
        case = {"source": source_of(template), "messages": [USER]}
        case |= {"tools": TOOLS, "prompt_tools": TOOLS} | more
        replies = reply if isinstance(reply, list) else [reply]
        lines = "\n".join(json.dumps(case | {"reply": each}) for each in replies)
        got = list(
            map(json.loads, tool("parse_reply", vocabulary, stdin=lines).stdout.splitlines())
        )
        assert [each.get("status") for each in got] == [status] * len(replies), got
        return got if isinstance(reply, list) else got[0]

    return answer


@pytest.fixture(scope="module")
def parse(tmp_path_factory):
    return parser_for(write_vocabulary(tmp_path_factory))


def render(template, messages, prompt=False):
    variables = {"messages": messages, "tools": TOOLS, "bos_token": "<s>", "eos_token": "</s>"}
    variables |= {"add_generation_prompt": prompt, **THINKING}
    (text,) = jinja2_answers([{"source": source_of(template), "variables": variables}])
    assert isinstance(text, str), text
    return text


def turn(calls, ids=None, content="", **more):
    entries = [
        {"id": each, "type": "function", "function": {"name": name, "arguments": arguments}}
        for each, (name, arguments) in zip(ids or ["abc123XYZ"] * len(calls), calls, strict=True)
    ]
    return {"role": "assistant", "content": content, "tool_calls": entries, **more}


def written(template, *calls, **more):
    """The reply that the template would have a model write."""
    prompt, whole = render(template, [USER], True), render(template, [USER, turn(calls, **more)])
    if template == QWQ:
        prompt = prompt.removesuffix("<think>\n")
    assert whole.startswith(prompt)
    return re.sub(r"(<\|im_end\|>\n?|<\|eot_id\|>|</s>)$", "", whole[len(prompt) :])


def calls_in(answer):
    return [(each["name"], json.loads(each["arguments"])) for each in answer["calls"]]


def test_formats_are_detected(parse):
    folder = shared("templates")
    names = [str(path.relative_to(folder).with_suffix("")) for path in folder.rglob("*.jinja")]
    found = {name: parse(name, "", tools=[])["format"] for name in names}
    assert found == dict.fromkeys(names) | FORMATS | RECENT_FORMATS


@pytest.mark.parametrize("template", FORMATS)
def test_round_trip(parse, template):
    several = [] if "Llama 3" in FORMATS[template] else [[SHORT, BARE, FULL]]
    for calls in [[FULL], [BARE], *several]:
        reply = written(template, *calls)
        for choice in ["auto", "required"]:
            got = parse(template, reply, tool_choice=choice)
            assert json.dumps(calls_in(got)) == json.dumps(calls)
            assert (got["content"], got["reasoning"], got["warnings"]) == ("", "", [])
            assert got["accepted"]
            assert got["called"]
        ids = [each["id"] for each in got["calls"]]
        assert len(set(ids)) == len(calls)
        result = {"role": "tool", "content": "1", "tool_call_id": ids[0]}
        render(template, [USER, turn(calls, ids), result])


@pytest.mark.parametrize("template", ONE_OF_EACH)
def test_tool_choice(parse, template):
    def accepted(reply, **more):
        return parse(template, reply, **more)["accepted"]

    call, named = written(template, SHORT), {"type": "function", "function": {"name": "write"}}
    prose = 'A <b> [list] {"name": "Bob"} <tool_ [TOOL '
    assert parse(template, prose)["content"] == prose
    assert accepted(prose)
    assert accepted(prose, tool_choice="none")
    assert not accepted(prose, tool_choice="required")
    assert not accepted("", tool_choice="required")
    assert not accepted(call, tool_choice="none")
    assert parse(template, call, tool_choice="none")["calls"] == []
    assert accepted(call, tool_choice=named)
    assert accepted(call, spelled=True)
    assert not accepted(written(template, BARE), tool_choice=named)
    assert not accepted(call[:-1])
    for wrong in [{}, {"path": "a", "line": "x"}, {"path": "a", "mode": "cut"}]:
        assert not accepted(written(template, ("write", wrong)))
    assert not accepted(written(template, ("read", {})))
    assert accepted(call, single_call=True)
    if template != LLAMA:
        assert not accepted(written(template, SHORT, SHORT), single_call=True)


@pytest.mark.parametrize("template", ONE_OF_EACH)
def test_json_output_beside_tools(parse, template):
    answer = '{"a": "<tool_call>{} [TOOL_CALLS]f[ARGS]{}"}'
    got = parse(template, answer, json=True, spelled=True)
    assert (got["content"], got["calls"], got["accepted"]) == (answer, [], True)
    got = parse(template, written(template, SHORT), json=True)
    assert (calls_in(got), got["accepted"]) == ([SHORT], True)
    assert not parse(template, "Hi", json=True)["accepted"]


@pytest.mark.parametrize("template", [QWEN2, CODER, LLAMA, NEMO, SMALL])
def test_whatever_the_grammar_lets_a_model_write_is_a_call(toy_model, template):
    values = {"mode": ["add", "12"], "force": [True, False], "line": [1, 2]}
    properties = {key: {"enum": each} for key, each in values.items()}
    tools = [function("f", properties, values), function("g", {}, additionalProperties=False)]
    body = {"messages": [{"role": "system", "content": "S"}, USER], "tools": tools, "seed": 1}
    body |= {"tool_choice": "required", "parallel_tool_calls": False, "n": 8, "temperature": 99}
    path, names = shared(f"templates/{template}.jinja"), set()
    with Server("-m", toy_model, "-c", 4096, "--chat-template-file", path) as server:
        for choice in server.ask("/v1/chat/completions", body | {"min_p": 0})["choices"]:
            assert (choice["finish_reason"], choice["message"]["content"]) == ("tool_calls", None)
            (call,) = [each["function"] for each in choice["message"]["tool_calls"]]
            arguments = load_once(call["arguments"])
            assert sorted(arguments) == (sorted(values) if call["name"] == "f" else [])
            assert all(value in values[key] for key, value in arguments.items())
            names.add(call["name"])
    assert "f" in names


@pytest.mark.parametrize("template", [QWEN3, CODER])
def test_content_before_calls(parse, template):
    got = parse(template, written(template, SHORT, BARE, content="I will.\n\nNow:"))
    assert (got["content"], calls_in(got)) == ("I will.\n\nNow:", [SHORT, BARE])
    assert got["accepted"]


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_call_in_the_reasoning_is_only_a_thought(parse, choice):
    thought = 'Use <tool_call> tags: <tool_call>{"name": "write", "arguments": {}}</tool_call> </th'
    opened_by_model = written(QWEN3, SHORT, reasoning_content=thought)
    opened_by_prompt = opened_by_model.removeprefix("<think>\n")
    for template, reply in [(QWEN3, opened_by_model), (QWQ, opened_by_prompt)]:
        more = {"tool_choice": choice, "variables": THINKING}
        got = parse(template, reply, **more)
        assert (got["reasoning"], got["content"], calls_in(got)) == (thought, "", [SHORT])
        assert got["accepted"]
        assert not parse(template, reply.replace("path", "pith"), **more)["accepted"]


@pytest.mark.parametrize(("template", "start"), [(QWEN3, "<think>\n"), (QWQ, ""), (R1, "")])
def test_structured_output_comes_after_reasoning(parse, template, start):
    def answer(text, thinking=True, **more):
        variables = {"enable_thinking": thinking}
        return parse(template, text, tools=None, variables=variables, **more)

    number, thought = {"json": True, "schema": {"type": "integer"}}, start + "Hm, {x}.\n"
    got = answer(thought + "</think>\n\n12", **number)
    assert (got["reasoning"], got["content"], got["accepted"]) == ("Hm, {x}.", "12", True)
    assert not answer(thought + "</think>\n\nTwelve", **number)["accepted"]
    cut = answer(thought, **number)
    assert (cut["reasoning"], cut["content"], cut["accepted"]) == ("Hm, {x}.", "", False)
    whole = thought + "</think>\n\nYes "
    assert answer(whole, inline_reasoning=True)["content"] == whole
    assert answer("\n\n12", thinking=False, **number)["content"] == "12"
    assert not answer("<think></think>12", thinking=False, **number)["accepted"]


def test_a_users_grammar_waits_for_an_open_think_block(parse):
    more = {"tools": None, "variables": THINKING, "gbnf": 'root ::= "yes"'}
    assert parse(QWQ, "Hm</think>yes", **more)["accepted"]
    assert not parse(QWQ, "yes", **more)["accepted"]
    assert parse(QWEN2, "yes", **more)["accepted"]


def by_hand(template, name, *members):
    """A call whose keys may repeat, as no template would write it."""
    if template == CODER:
        texts = [(k, v if isinstance(v, str) else json.dumps(v)) for k, v in members]
        inside = "".join(f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in texts)
        return f"<tool_call>\n<function={name}>\n{inside}</function>\n</tool_call>"
    inside = ", ".join(json.dumps({k: v}, ensure_ascii=False)[1:-1] for k, v in members)
    return shape_of(template).replace("NAME", name).replace('"KEY": 0', inside)


@functools.cache
def shape_of(template):
    return written(template, ("NAME", {"KEY": 0}))


@pytest.mark.parametrize("template", ONE_OF_EACH)
@pytest.mark.parametrize("others", [False, True])
def test_arguments_come_in_any_order_and_once(parse, template, others):
    listed = dict.fromkeys("ab", typed("integer"))
    tools = [function("f", listed, ["b"], additionalProperties=others)]
    orders = [keys for size in range(4) for keys in itertools.product("abx", repeat=size)]
    replies = [by_hand(template, "f", *((key, 1) for key in keys)) for keys in orders]
    for keys, got in zip(orders, parse(template, replies, tools=tools), strict=True):
        fits = len(set(keys)) == len(keys) and "b" in keys and (others or "x" not in keys)
        assert got["accepted"] == fits, keys
        assert not fits or list(calls_in(got)[0][1]) == list(keys)
    if template != LLAMA:
        call = ("f", {"b": 1, "x" if others else "a": 1})
        assert parse(template, written(template, call, call), tools=tools)["accepted"]


@pytest.mark.parametrize("template", [QWEN3, CODER])
@pytest.mark.parametrize(
    ("odd", "value", "named"),
    [
        (typed("integer", multipleOf=2), 3, "multipleOf"),
        (typed("integer", secret=1), 3, "an unknown keyword"),
        (typed("integer", required=True), 3, None),
        (typed("integer", minimum=0, exclusiveMinimum=True), 3, "exclusiveMinimum"),
        (typed("string", pattern="^\\p{L}+$", maxLength=3), "é", "pattern"),
        ({"oneOf": [typed("integer"), typed("number")]}, 3, "oneOf"),
        ({"$ref": "https://example.org/secret", "type": "integer"}, 3, "$ref"),
        (
            typed("object", patternProperties={"a": {}, "b": {}}, additionalProperties=False),
            {"a": 1},
            "patternProperties",
        ),
    ],
)
def test_a_keyword_that_cannot_be_enforced_costs_only_itself(parse, template, odd, value, named):
    tools = [*TOOLS, function("odd", {"p": odd, "to": typed("integer")}, ["to"])]
    calls = [[("p", value), ("to", 1)], [("p", value)], [("p", ["long"]), ("to", 1)]]
    got = parse(template, [by_hand(template, "odd", *each) for each in calls], tools=tools)
    assert [each["accepted"] for each in got] == [True, False, False]
    assert calls_in(got[0]) == [("odd", {"p": value, "to": 1})]
    (warning,) = got[0]["warnings"]
    assert f"tools[2]: {named or 'required'} is not" in warning and "secret" not in warning
    tools[2]["function"]["strict"] = True
    status = FORMAT if named in (None, "exclusiveMinimum") else UNSUPPORTED
    assert "'odd'" in parse(template, "", status, tools=tools)["cause"]


def strict(parameters):
    return [
        {"type": "function", "function": {"name": "f", "strict": True, "parameters": parameters}}
    ]


@pytest.mark.parametrize("template", [QWEN3, CODER])
def test_zod_in_strict_tools(parse, template):
    for row in ZOD:
        tools = strict({"properties": {"p": row["schema"]}})
        values = [v for v in row["good"] + row["bad"] if template != CODER or v is not None]
        replies = [by_hand(template, "f", ("p", value)) for value in values]
        for value, got in zip(values, parse(template, replies, tools=tools), strict=True):
            assert got["accepted"] == (value in row["good"]), (row["zod"], value)
            assert not got["accepted"] or calls_in(got) == [("f", {"p": value})]


class Step(pydantic.BaseModel):
    code: Annotated[str, pydantic.Field(min_length=2, max_length=20)]
    words: Annotated[str, pydantic.Field(pattern=r"^(\S+\s*){1,500}$")] | None = None
    tags: set[int] = set()
    then: "Step | None" = None


def test_pydantic_in_a_strict_xml_tool(parse):
    schema = Step.model_json_schema()
    assert "properties" not in schema
    good = [
        {"code": "12"},
        {"then": {"code": "a<"}, "code": 'é\n"'},
        {"tags": [2, 1], "code": "ab"},
    ]
    good += [{"code": "ab", "then": {"code": '\\"</parameter>'}}]
    good += [{"code": "x" * 20, "words": "a </p> b"}]
    bad = [{"code": "1"}, {"code": "x" * 21}, {"code": "ab", "tags": [1, 1]}, {"tags": []}]
    bad += [{"code": "ab", "words": " a"}, {"code": "a</parameter>b"}]
    bad += [{"code": "ab", "words": "a</parameter>b"}]
    replies = [by_hand(CODER, "f", *each.items()) for each in good + bad]
    got = parse(CODER, replies, tools=strict(schema))
    assert [each["accepted"] for each in got] == [each in good for each in good + bad]
    for arguments, each in zip(good, got, strict=False):
        assert calls_in(each) == [("f", arguments)]
        jsonschema.validate(arguments, schema)


def without_opener(reply):
    return re.sub(r"<tool_call>\n|\[TOOL_CALLS\]", "", reply)


@pytest.mark.parametrize("template", [QWEN3, CODER, NEMO, SMALL])
def test_a_call_without_its_opening_tag(parse, template):
    def bare(*calls):
        return without_opener(written(template, *calls)).removeprefix("<think>\n\n</think>\n\n")

    call, fenced = bare(SHORT), f"Thus:\n```\n{bare(SHORT)}\n```"
    for reply, content, calls in [
        (call, "", [SHORT]),
        (call.removesuffix("\n</tool_call>"), "", [SHORT]),
        (f"I will.\n\n{bare(SHORT, BARE)}", "I will.", [SHORT, BARE]),
        (f"{fenced}\n{call}", fenced, [SHORT]),
        (f"Write {call}", f"Write {call}", []),
        (bare(("read", {})), bare(("read", {})), []),
    ]:
        got = parse(template, reply)
        assert (got["content"], calls_in(got), got["accepted"]) == (content, calls, True)
    assert not parse(template, "I will.\n" + bare(("write", {"line": 1})))["accepted"]
    assert parse(template, call, tool_choice="required")["accepted"]
    assert parse(template, call, tool_choice="none")["content"] == call


@pytest.mark.parametrize("template", [QWQ, QWEN35])
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_call_that_ends_unclosed_reasoning(parse, template, choice):
    writer = QWEN2 if template == QWQ else CODER
    call, both = written(writer, SHORT), written(writer, SHORT, BARE)
    wrong = written(writer, ("write", {"line": 1}))
    tried = f"Try:\n{wrong}\nNo, I need a path."
    cases = [
        (f"I should.\n{both}", "I should.", [SHORT, BARE]),
        (f"I should.{call}", "I should.", [SHORT]),
        (call + "\n", "", [SHORT]),
        (f"{tried}\n\n{call}", tried, [SHORT]),
        (f"Like this:\n{wrong}\n</think>\n\n{call}", f"Like this:\n{wrong}", [SHORT]),
    ]
    if template == QWEN35:
        cases += [(f"I should.\n{without_opener(call)}", "I should.", [SHORT])]
    more = {"tool_choice": choice, "variables": THINKING}
    for (_, reasoning, calls), got in zip(
        cases, parse(template, [c[0] for c in cases], **more), strict=True
    ):
        assert (got["reasoning"], got["content"], calls_in(got)) == (reasoning, "", calls)
        assert got["accepted"] and got["called"]
    # The reply cannot end with a call that is not valid, so the model must go on.
    unfit = [f"Hm.\n{wrong}", f"Hm.\n{wrong}\n{call}", tried]
    assert not any(got["accepted"] for got in parse(template, unfit, **more))
    prose = "Calls have a <tool_call> tag:\n<tool_call>"
    got = parse(template, prose, **more)
    assert (got["reasoning"], got["calls"], got["accepted"]) == (prose, [], choice == "auto")


def prefilled(content, **more):
    return [USER, {"role": "assistant", "content": content, **more}]


@pytest.mark.parametrize("template", ONE_OF_EACH)
def test_a_prefill_may_end_anywhere_in_a_call(parse, template):
    before = "" if template == LLAMA else "I will."
    call = written(template, SHORT).removeprefix("<think>\n\n</think>\n\n")
    whole = f"{before}\n{call}".lstrip()
    for cut in range(1, len(whole), 7):
        got = parse(template, whole[cut:], messages=prefilled(whole[:cut]), spelled=True)
        assert (got["content"], calls_in(got), got["accepted"]) == (before[cut:], [SHORT], True), (
            cut
        )


def test_a_prefill_continues_inside_a_schema_or_grammar(parse):
    schema = {"properties": {"a": typed("integer"), "b": typed("string")}, "required": ["a", "b"]}

    def answer(start, rest, status=None, **more):
        more = more or {"json": True, "schema": schema}
        return parse(QWEN35, rest, status, tools=None, messages=prefilled(start), **more)

    got = answer('{"b": "x ', ' y", "a": 1}')
    assert (got["content"], got["reasoning"], got["accepted"]) == (' y", "a": 1}', "", True)
    assert not answer('{"b": "x', '"}')["accepted"]
    assert not answer('{"b": "x', '", "a": 1, "b": ""}')["accepted"]
    assert answer("<think>Hm", '.</think>{"a": 1, "b": ""}')["accepted"]
    assert answer("Here it is:", '\n{"a": 1, "b": ""}')["accepted"]
    assert answer('Here:\n```json\n{"a"', ': 1, "b": ""}')["accepted"]
    assert "does not allow" in answer('{"a": "', "", ARGUMENT)["cause"]
    assert answer("ye", "s", gbnf='root ::= "yes"')["accepted"]
    assert answer("Answer: ", "yes", gbnf='root ::= "yes"')["accepted"]


def test_xml_values_follow_references(parse):
    properties = {
        "level": {"anyOf": [{"$ref": "#/$defs/level"}, {"type": "null"}]},
        "count": {"$ref": "#/$defs/count"},
        "either": {"type": ["integer", "string"]},
        "word": {"type": "string", "minLength": 1},
    }
    definitions = {"level": {"enum": ["1", "2"]}, "count": {"type": "integer", "minimum": 0}}
    tools = [function("f", properties, **{"$defs": definitions})]
    for arguments, fits in [
        ({"word": ""}, False),
        ({"level": "1", "count": 1, "either": 1, "word": "1"}, True),
        ({"level": None, "either": "[1]"}, True),
        ({"level": "3"}, False),
        ({"count": -1}, False),
    ]:
        got = parse(CODER, written(CODER, ("f", arguments)), tools=tools)
        assert (calls_in(got), got["accepted"]) == ([("f", arguments)], fits)
        assert got["warnings"] == []


@pytest.mark.parametrize("template", [QWEN3, CODER])
def test_a_schema_with_no_end_does_not_fail_the_request(parse, template):
    loop = {"$ref": "#/$defs/a"}
    tools = [function("f", {"a": loop}, ["a"], **{"$defs": {"a": {"anyOf": [loop, loop]}}})]
    got = parse(template, written(template, ("f", {"a": 1})), tools=tools)
    assert (calls_in(got), got["accepted"]) == ([("f", {"a": 1})], True)
    assert got["warnings"]


@pytest.mark.parametrize("template", [QWEN3, CODER])
def test_a_tool_that_nothing_satisfies_can_still_be_called(parse, template):
    tools = [function("f", {"a": typed("integer", minimum=2, maximum=1)}, ["a"]), *TOOLS]
    got = parse(template, written(template, ("f", {"a": 1})), tools=tools)
    assert (got["accepted"], len(got["warnings"])) == (True, 1)
    tools[0]["function"]["strict"] = True
    assert "'f': no value" in parse(template, "", FORMAT, tools=tools)["cause"]


@pytest.mark.parametrize(
    ("more", "status", "words"),
    [
        ({"tools": {}}, ARGUMENT, "not an array"),
        ({"tools": [*TOOLS, {"type": "custom"}]}, ARGUMENT, "tools[2]: it is not a function"),
        ({"tools": [function("", {})]}, ARGUMENT, "no name"),
        ({"tools": [function('a"b', {})]}, ARGUMENT, "a quote"),
        ({"tools": [function("a" * 257, {})]}, LIMIT, "257 bytes"),
        ({"tools": [function(f"f{i}", {}) for i in range(1025)]}, LIMIT, "1025 tools"),
        ({"tools": TOOLS * 2}, ARGUMENT, "also named 'write'"),
        ({"tools": [function("f", {}, type="array")]}, ARGUMENT, "schema of an object"),
        ({"tool_choice": "any"}, ARGUMENT, "no known form"),
        ({"tool_choice": {"function": {"name": "read"}}}, ARGUMENT, "names 'read'"),
        ({"tool_choice": "required", "tools": []}, ARGUMENT, "no tools"),
        ({"gbnf": 'root ::= "a"'}, ARGUMENT, "combined with tools"),
    ],
)
def test_bad_requests(parse, more, status, words):
    assert words in parse(QWEN3, "", status, **more)["cause"]


def test_tools_need_a_known_format(parse):
    assert "no format that keel knows" in parse(GEMMA, "", UNSUPPORTED)["cause"]
    assert parse(GEMMA, "Hi", tool_choice="none")["content"] == "Hi"
    assert parse(GEMMA, "{}", tools=None, json=True)["accepted"]

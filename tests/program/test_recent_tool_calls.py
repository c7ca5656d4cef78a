"""Tool calls and reasoning of the recent families, against what their templates write."""

import itertools
import json
import re

import jsonschema
import pytest

from grammars import ZOD, load_once
from harness import shared
from jinja_reference import UNSUPPORTED, jinja2_answers, keel_answers
from serving import Server
from test_tool_calls import (
    BARE,
    DEEPSEEK,
    FULL,
    GEMMA4,
    GLM,
    LFM,
    MINISTRAL,
    OSS,
    QWEN35,
    R1,
    RECENT_FORMATS,
    SHORT,
    THINKING,
    TOOLS,
    USER,
    calls_in,
    function,
    parser_for,
    prefilled,
    render,
    source_of,
    strict,
    turn,
    typed,
    write_vocabulary,
)

NEW_SYNTAXES = [GEMMA4, GLM, OSS, LFM, DEEPSEEK, R1]
OPENERS = (
    r"<\|?tool_call(_start\|)?>|<｜tool▁calls▁begin｜>|\[TOOL_CALLS\]|(?<=assistant) to=functions"
)
ENDS = r"(<\|(im_end|end_of_text|call)\|>|<\|tool_response>|<｜end▁of▁sentence｜>|</s>)\n?$"
NEXT = "<|end|><|start|>assistant"
ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"
# What a model writes before and after its reasoning.
THINK_MARKS = {
    GEMMA4: ("<|channel>thought\n", "<channel|>"),
    GLM: ("", "</think>"),
    OSS: (ANALYSIS, NEXT),
    LFM: ("<think>", "</think>"),
    DEEPSEEK: ("", "</think>"),
    R1: ("", "</think>"),
    MINISTRAL: ("[THINK]", "[/THINK]"),
}


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    return write_vocabulary(tmp_path_factory)


@pytest.fixture(scope="module")
def parse(vocabulary):
    answer = parser_for(vocabulary)
    return lambda *what, **more: answer(*what, **{"variables": {"enable_thinking": False}} | more)


def keyword(argument):
    name, value = argument
    return f"{name}={json.dumps(value) if isinstance(value, dict) else repr(value)}"


def written(template, *calls):
    """The calls as the published template writes them. LFM's writes none: they are Python."""
    if template == LFM:
        spelled = (f"{f}({', '.join(map(keyword, a.items()))})" for f, a in calls)
        return f"<|tool_call_start|>[{', '.join(spelled)}]<|tool_call_end|>"
    whole = render(template, [USER, turn(calls)])
    last_turn = whole[whole.rindex(USER["content"]) :]
    last_turn = last_turn.removesuffix("<｜Assistant｜><｜end▁of▁sentence｜>")  # R1's, for no text
    return re.sub(ENDS, "", last_turn[re.search(OPENERS, last_turn).start() :])


def said(template, text):
    return FINAL + text if template == OSS else text


def prompt(vocabulary, source, messages, **more):
    case = {"source": source, "messages": messages, "tools": TOOLS, "add_generation_prompt": True}
    (answer,) = keel_answers([case | more], vocabulary)
    assert "text" in answer, answer
    return answer["text"]


@pytest.mark.parametrize("template", RECENT_FORMATS)
def test_round_trip(parse, vocabulary, template):
    for calls in [[FULL], [BARE], *([] if template == OSS else [[SHORT, BARE, FULL]])]:
        for choice in ["auto", "required"]:
            got = parse(template, written(template, *calls), tool_choice=choice)
            assert calls_in(got) == calls
            assert (got["content"], got["reasoning"], got["warnings"]) == ("", "", [])
            assert got["accepted"] and got["called"]
    # The next turn's prompt lists the tools, and has the calls as the model would write them.
    ids = [each["id"] for each in got["calls"]]
    results = [{"role": "tool", "content": "1", "tool_call_id": each} for each in ids]
    text = prompt(vocabulary, source_of(template), [USER, turn(calls, ids), *results])
    assert "Does." in text
    if template == LFM:
        again = re.search(r"<\|tool_call_start\|>.*<\|tool_call_end\|>", text)[0]
        assert calls_in(parse(LFM, again)) == calls
    else:
        assert written(template, *calls).strip() in text


@pytest.mark.parametrize("template", NEW_SYNTAXES)
def test_tool_choice(parse, template):
    def accepted(reply, **more):
        return parse(template, reply, **more)["accepted"]

    call, named = written(template, SHORT), {"type": "function", "function": {"name": "write"}}
    prose = 'A <b> [list] {"name": "Bob"} <tool_ <|tool <｜tool <chan to=x '
    for choice in ["auto", "none"]:
        got = parse(template, said(template, prose), tool_choice=choice)
        assert (got["content"], got["accepted"]) == (prose, True)
    assert not accepted(said(template, prose), tool_choice="required")
    assert not accepted(call, tool_choice="none")
    if template not in (DEEPSEEK, R1):  # whose marks SentencePiece cannot spell
        assert not accepted(call, tool_choice="none", spelled=True)
    assert accepted(call, tool_choice=named)
    assert accepted(call, spelled=True)
    assert not accepted(written(template, BARE), tool_choice=named)
    assert not accepted(call[:-1])
    for wrong in [{}, {"path": "a", "line": "x"}, {"path": "a", "mode": "cut"}]:
        assert not accepted(written(template, ("write", wrong)))
    assert not accepted(written(template, ("read", {})))
    if template != OSS:
        assert not accepted(written(template, SHORT, SHORT), single_call=True)
    answer = json.dumps({"a": call.replace("▁", "") + "<|end|><channel|>"}, ensure_ascii=False)
    got = parse(template, said(template, answer), json=True, spelled=True)
    assert (got["content"], got["calls"], got["accepted"]) == (answer, [], True)
    assert calls_in(parse(template, call, json=True)) == [SHORT]
    assert not accepted(said(template, "Hi"), json=True)


@pytest.mark.parametrize("template", THINK_MARKS)
def test_reasoning_then_text_or_calls(parse, template):
    start, end = THINK_MARKS[template]
    thought, call = f"{start}Hm, so.\n{end}", written(template, SHORT)
    words = f"<|channel|>commentary<|message|>I will.{NEXT}" if template == OSS else "I will.\n"
    replies = [thought + said(template, "Yes."), thought + call, thought + words + call]
    got = parse(template, replies, variables=THINKING)
    assert [(each["content"], calls_in(each)) for each in got] == [
        ("Yes.", []),
        ("", [SHORT]),
        ("I will.", [SHORT]),
    ]
    assert all(each["reasoning"] == "Hm, so." and each["accepted"] for each in got)
    if template != LFM:  # whose template says nothing of reasoning
        number = {"json": True, "schema": {"type": "integer"}, "tools": None, "variables": THINKING}
        texts = [thought + said(template, "12"), thought + said(template, "No"), start + "Hm"]
        assert [each["accepted"] for each in parse(template, texts, **number)] == [
            True,
            False,
            False,
        ]
    if template != OSS:
        got = parse(template, f"{start}I should.\n{call}", variables=THINKING)
        assert (got["reasoning"], calls_in(got), got["accepted"]) == ("I should.", [SHORT], True)


@pytest.mark.parametrize("template", THINK_MARKS)
def test_a_prefill_goes_on_in_the_familys_own_marks(parse, template):
    end = THINK_MARKS[template][1]
    got = parse(template, " is 4.", messages=prefilled("It"), variables=THINKING)
    assert (got["reasoning"], got["content"], got["accepted"]) == ("", " is 4.", True)
    reply = f" so.{end}{said(template, 'Yes')}"
    got = parse(template, reply, messages=prefilled("", reasoning_content="Hm,"))
    assert (got["reasoning"], got["content"], got["accepted"]) == (" so.", "Yes", True)


@pytest.mark.parametrize("template", [GEMMA4, GLM, LFM])
def test_zod_in_strict_tools(parse, template):
    for row in ZOD[::2] if template == GLM else ZOD:
        tools = strict({"properties": {"p": row["schema"]}})
        # Gemma's keys have no quotes, so a pattern cannot be held to them.
        if template == GEMMA4 and re.search(
            r'"propertyNames": {[^}]*"pattern|patternProp', json.dumps(tools)
        ):
            parse(template, "", UNSUPPORTED, tools=tools)
            continue
        values = [v for v in row["good"] + row["bad"] if template != GLM or v is not None]
        replies = [written(template, ("f", {"p": value})) for value in values]
        for value, got in zip(values, parse(template, replies, tools=tools), strict=True):
            assert got["accepted"] == (value in row["good"]), (row["zod"], value)
            assert not got["accepted"] or calls_in(got) == [("f", {"p": value})]


@pytest.mark.parametrize(
    ("template", "shape", "member", "separator"),
    [
        (GEMMA4, "<|tool_call>call:f{%s}<tool_call|>", "%s:1", ","),
        (LFM, "<|tool_call_start|>[f(%s)]<|tool_call_end|>", "%s=1", ", "),
        (GLM, "<tool_call>f%s</tool_call>", "<arg_key>%s</arg_key><arg_value>1</arg_value>", ""),
    ],
)
@pytest.mark.parametrize("others", [False, True])
def test_arguments_come_in_any_order_and_once(parse, template, shape, member, separator, others):
    tools = [function("f", dict.fromkeys("ab", typed("integer")), "b", additionalProperties=others)]
    orders = [keys for size in range(4) for keys in itertools.product("abx", repeat=size)]
    replies = [shape % separator.join(member % key for key in keys) for keys in orders]
    for keys, got in zip(orders, parse(template, replies, tools=tools), strict=True):
        watched = [key for key in keys if key != "x" or template == GLM]
        fits = len(set(watched)) == len(watched) and "b" in keys and (others or "x" not in keys)
        assert got["accepted"] == fits, keys
        assert not fits or list(calls_in(got)[0][1]) == list(dict.fromkeys(keys))


def test_pythons_strings(parse):
    literals = [r"'a\'b\x41\u00e9\n\\'", r'"a\"b\u00e9"', '"it\'s"', r"'C:\dir'"]
    raw = {"'it's\nhere'": "it's\nhere"}  # as a template that escapes nothing writes it
    for text, value in (
        {each: eval(each.replace("\\d", "\\\\d")) for each in literals} | raw
    ).items():
        got = parse(LFM, f"<|tool_call_start|>[write(path={text})]<|tool_call_end|>")
        assert (calls_in(got), got["accepted"]) == ([("write", {"path": value})], True)


def test_pythons_dictionaries(parse):
    item = {"properties": {"a": typed("boolean"), "it's": typed("null")}, "required": ["a"]}
    tools = strict({"properties": {"p": typed("array", items=item), "q": {}}})
    good = [{"p": [{"a": True}]}, {"q": [{"x": {"y": [None, "z"]}}]}]
    bad = [{"p": [{}]}, {"p": [{"a": 1}]}, {"p": [{"a": True, "b": 1}]}]
    got = parse(LFM, [written(LFM, ("f", each)) for each in good + bad], tools=tools)
    assert [each["accepted"] for each in got] == [True, True, False, False, False]
    assert [calls_in(each)[0][1] for each in got] == good + bad


def test_gemma_may_think_again_in_its_answer(parse):
    got = parse(GEMMA4, "<|channel>thought\nOh.<channel|>A < b.<channel|>")
    assert (got["reasoning"], got["content"], got["accepted"]) == ("Oh.", "A < b.", True)


def test_harmonys_headers(parse):
    headers = [
        "<|channel|>commentary to=functions.write_all <|constrain|>json",
        "<|channel|>analysis to=functions.write_all",
        " to=functions.write_all<|channel|>commentary json",
    ]
    for got in parse(OSS, [f"{ANALYSIS}Hm{NEXT}{header}<|message|>{{}}" for header in headers]):
        assert (got["reasoning"], calls_in(got), got["accepted"]) == ("Hm", [BARE], True)
    reply = f"{ANALYSIS}One.{NEXT}{ANALYSIS}Two.{NEXT}{FINAL}Yes"
    assert parse(OSS, reply, tools=None)["reasoning"] == "One.\n\nTwo."
    inline = parse(OSS, f"{ANALYSIS}Hm{NEXT}{FINAL}Yes", inline_reasoning=True)
    assert inline["content"] == "<think>Hm</think>Yes"
    assert parse(OSS, "No header", tools=None)["content"] == "No header"
    assert parse(OSS, f"{ANALYSIS}Hm{NEXT}<|channel|>fin", tools=None)["content"] == ""
    browse = "<|channel|>commentary to=browser.open<|message|>{}"
    assert not parse(OSS, browse)["accepted"]
    assert not parse(OSS, f"{FINAL}Yes{NEXT} to=functions.write<|message|>{{}}")["accepted"]
    yes = {"tools": None, "gbnf": 'root ::= "yes"'}
    replies = [f"{ANALYSIS}Hm{NEXT}{FINAL}{word}" for word in ("yes", "no")]
    assert [each["accepted"] for each in parse(OSS, replies, **yes)] == [True, False]


@pytest.mark.parametrize("template", NEW_SYNTAXES)
def test_whatever_the_grammar_lets_a_model_write_is_a_call(toy_model, template):
    inner = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
    properties = {
        "mode": {"enum": ["it's", "12"]},
        "word": {"type": "string", "maxLength": 3},
        "list": {"type": "array", "items": inner, "maxItems": 2},
    }
    tools = [function("f", properties, properties)]
    body = {"messages": [USER], "tools": tools, "seed": 1, "tool_choice": "required", "n": 8}
    body |= {"parallel_tool_calls": False, "temperature": 99, "min_p": 0, "max_tokens": 400}
    body |= {"chat_template_kwargs": {"enable_thinking": False}}
    path = shared(f"templates/{template}.jinja")
    with Server("-m", toy_model, "-c", 4096, "--chat-template-file", path) as server:
        choices = server.ask("/v1/chat/completions", body)["choices"]
    # The others are still in their reasoning, which is free.
    ended = [each for each in choices if each["finish_reason"] != "length"]
    assert ended
    for choice in ended:
        (call,) = choice["message"]["tool_calls"]
        jsonschema.validate(
            load_once(call["function"]["arguments"]), tools[0]["function"]["parameters"]
        )


RESULT = {"role": "tool", "content": "21", "tool_call_id": "abc123XYZ"}
REPLY = {"role": "assistant", "content": "Done."}


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("gemma4", GEMMA4),
        ("glm4", GLM),
        ("gpt-oss", OSS),
        ("lfm2", LFM),
        ("mistral3", MINISTRAL),
        ("qwen3.5", QWEN35),
    ],
)
def test_built_in_templates_write_what_the_published_ones_do(vocabulary, name, template):
    listed = {key: TOOLS[0]["function"]["parameters"]["properties"][key] for key in FULL[1]}
    del listed["note"], listed["where"], listed["tags"]
    calls = turn(
        [("write", {k: v for k, v in FULL[1].items() if k != "note"})], reasoning_content="Hm."
    )
    system = {"role": "system", "content": "Be brief."}
    conversations = [[USER], [USER, calls, RESULT], [USER, calls, RESULT, REPLY, USER]]
    for messages, tools, thinks in itertools.product(
        conversations, [None, [function("write", listed, ["path"])]], [True, False]
    ):
        more = {"tools": tools, "variables": {"enable_thinking": thinks}}
        ours, theirs = (
            prompt(vocabulary, source, [system, *messages], **more)
            for source in (name, source_of(template))
        )
        # The published one writes null as Python does.
        assert ours == (theirs.replace("None", "null") if name == "gemma4" else theirs)


def test_deepseek_r1_is_given_every_round_of_calls(vocabulary):
    def after_user(text):
        return text[text.index("<｜User｜>") :]

    calls, source = turn([SHORT, BARE]) | {"content": None}, source_of(R1)
    one = [USER, calls, RESULT, RESULT]
    for messages in [[USER], one, [*one, REPLY, USER]]:
        ours = prompt(vocabulary, source, messages, variables=THINKING)
        assert after_user(ours) == after_user(render(R1, messages, prompt=True))
    # The published template opens only the first round's lists.
    twice = prompt(vocabulary, source, [*one, calls, RESULT])
    assert twice.count(written(R1, SHORT, BARE)) == twice.count("<｜tool▁outputs▁begin｜>") == 2


def test_reasoning_goes_back_to_the_model(vocabulary):
    calls = turn([SHORT], content="I will.", reasoning_content="Hm.")
    for template, wanted in [
        (OSS, f"{ANALYSIS}Hm.\n\nI will.<|end|>"),
        (MINISTRAL, "[THINK]Hm.[/THINK]I will.[TOOL_CALLS]"),
        (GEMMA4, "<|channel>thought\nHm.\n<channel|><|tool_call>"),
    ]:
        assert wanted in prompt(vocabulary, source_of(template), [USER, calls, RESULT])


def test_gemma_gets_a_turn_after_a_call_with_words(toy_model):
    messages = [USER, turn([SHORT], content="I will."), RESULT]
    path = shared(f"templates/{GEMMA4}.jinja")
    with Server("-m", toy_model, "--chat-template-file", path) as server:
        text = server.ask("/apply-template", {"messages": messages})["prompt"]
    assert text.endswith("I will.<turn|>\n<|turn>model\n")


def test_what_clients_send_and_templates_refuse(vocabulary):
    late = [USER, REPLY, {"role": "system", "content": "Now in French."}, USER]
    (refusal,) = jinja2_answers([{"source": source_of(QWEN35), "variables": {"messages": late}}])
    assert isinstance(refusal, Exception)
    assert "user\nNow in French.\n\nGo." in prompt(vocabulary, source_of(QWEN35), late)
    undescribed = [{"type": "function", "function": {"name": "now"}}]
    assert "type now = ()" in prompt(vocabulary, source_of(OSS), [USER], tools=undescribed)

    picky = (
        "{% if reasoning_effort | default('low') not in ['low', 'medium', 'xhigh'] %}"
        "{{ raise_exception('no') }}{% endif %}"
        "{{ messages[0].content }}Effort {{ reasoning_effort }}"
    )
    for source, nearest in [
        (picky, {"minimal": "low", "medium": "medium", "high": "xhigh", "max": "xhigh"}),
        (source_of(OSS), {"minimal": "low", "xhigh": "high"}),
    ]:
        for asked, given in nearest.items():
            text = prompt(vocabulary, source, [USER], variables={"reasoning_effort": asked})
            assert re.search(r"(Effort|Reasoning:) (\w+)", text)[2] == given

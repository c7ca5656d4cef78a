"""Published chat templates against jinja2, and the real model's token ids against transformers."""

import itertools
import json
import re
from pathlib import Path

import pytest

from harness import shared
from jinja_reference import compare, jinja2_answers, keel_answers

PROPERTIES = {
    "city": {"type": "string", "description": ' A city, such as "Zürich" or 東京\'s. '},
    "unit": {"type": "string", "description": "", "enum": ["°C", "°F"], "default": "°C"},
    "days": {"type": "array", "description": "Which", "items": {"type": "integer"}},
    "tags": {"type": "array", "description": "Any"},
    "scale": {"type": ["number", "string"], "description": "<&>", "default": 1e-05},
    "where": {
        "type": "object",
        "description": "A point",
        "properties": {"at": {"type": "array", "items": {"type": "object", "nullable": True}}},
        "additionalProperties": {"type": "boolean"},
        "required": ["at"],
    },
    "either": {
        "description": "One",
        "oneOf": [{"type": "string", "default": "x"}, {"type": "object"}],
    },
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
NO_ARGUMENTS = {"type": "object", "properties": {}}
TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "description": "Looks.\n", "parameters": schema},
    }
    for name, schema in [("weather", SCHEMA), ("now", NO_ARGUMENTS)]
]


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(name, **arguments):
    function = {"name": name, "arguments": arguments}
    return {"id": "abc123XYZ", "type": "function", "function": function}


SYSTEM, USER, REPLY = say("system", "Be brief."), say("user", "Hi"), say("assistant", "Hello!")
WEATHER = call("weather", city='Zü"rich\n', days=[1, 2.0], where={"at": None}, exact=True)
RESULT = say("tool", '{"t": 21.5}', tool_call_id="abc123XYZ")
CALLS = say("assistant", "", tool_calls=[WEATHER])
PLAIN = [
    [USER],
    [SYSTEM, USER],
    [USER, REPLY],
    [SYSTEM, USER, REPLY, say("user", " \tnaïve 你好 👩‍🚀 {{ x }} \\n\r\n\u3000")],
    [say("system", ""), say("user", ""), say("assistant", ""), USER],
    [say("system", "/no_think Be brief. "), USER, USER],
]
CONVERSATIONS = [
    *PLAIN,
    [],
    [USER, say("assistant", "<think>\nHm.\n</think>\n\nYes.")] * 2,
    [USER, say("assistant", "Yes.", reasoning_content="\nHm.\n", thinking="Hm.")],
    [SYSTEM, USER, CALLS, RESULT],
    [USER, CALLS, RESULT, REPLY, USER],
    [USER, say("assistant", "Wait.", tool_calls=[WEATHER, call("now")]), RESULT, RESULT],
    [USER, say("assistant", None, tool_calls=[call("now")]), {**RESULT, "content": {"a": [1]}}],
    [USER, {"role": "assistant", "tool_calls": [call("search", query="é")]}, RESULT],
    [say("user", [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}])],
    [say("developer", "Rules"), say("narrator", "Once")],
]
OPTIONS = [
    {"add_generation_prompt": True},
    {"add_generation_prompt": False, "enable_thinking": True, "tools_in_user_message": False},
    {
        "add_generation_prompt": True,
        "enable_thinking": False,
        "builtin_tools": ["search", "python"],
    },
]
SPECIAL = {"bos_token": "<s>", "eos_token": "</s>", "documents": None}


@pytest.fixture(scope="module")
def templates():
    return {path.stem: path.read_text("utf-8") for path in shared("templates").rglob("*.jinja")}


def check_every_conversation(source):
    cases = [
        {"source": source, "variables": {"messages": messages, "tools": tools, **SPECIAL, **more}}
        for messages, tools, more in itertools.product(CONVERSATIONS, [None, TOOLS], OPTIONS)
    ]
    # One published template recurses without end on this type.
    nullable = json.loads(json.dumps(TOOLS).replace('"string"]', '"null"]'))
    cases.append({"source": source, "variables": {"messages": [USER], "tools": nullable}})
    assert compare(cases) >= 18


def test_published_templates(templates):
    assert templates
    for source in templates.values():
        check_every_conversation(source)


def as_a_client_sends(messages):
    messages = json.loads(json.dumps(messages))
    for message in messages:
        message["refusal"] = None
        message["content"] = [{"type": "text", "text": message["content"]}]
        for each in message.setdefault("tool_calls", []):
            each["function"]["arguments"] = json.dumps(each["function"]["arguments"])
    return messages


def test_openai_forms_give_the_same_prompt(templates):
    """Content in parts, arguments in a string, and fields that say nothing."""
    messages = [USER, CALLS, RESULT, REPLY, USER]
    request = {"tools": TOOLS, "add_generation_prompt": True}
    variables = {"messages": messages, **request, **SPECIAL}
    # keel adds to these what they leave out.
    sources = [text for name, text in templates.items() if not re.search("LFM2|DeepSeek", name)]
    wanted = jinja2_answers([{"source": source, "variables": variables} for source in sources])
    got = keel_answers(
        [{"source": s, "messages": as_a_client_sends(messages), **request} for s in sources],
        shared("vocab/ggml-vocab-llama-spm.gguf"),
    )
    whole = [w if isinstance(w, str) and "21.5" in w and "days" in w else None for w in wanted]
    assert [each.get("text") for each in got] == whole
    assert sum(map(bool, whole)) >= 10


def test_no_template_lets_a_typed_control_token_through(templates):
    def conversation(word):
        calls = say("assistant", word, tool_calls=[call(word, **{word: [word]})])
        messages = [say("user", word), calls, {**RESULT, "content": word}, say("assistant", word)]
        tools = [{"type": "function", "function": {**TOOLS[0]["function"], "description": word}}]
        return [{"messages": messages, "tools": tools}, {"messages": messages[:1], "tools": tools}]

    def controls(word):
        cases = [{"source": s, **each} for s in templates.values() for each in conversation(word)]
        answers = keel_answers(cases, shared("vocab/ggml-vocab-llama-spm.gguf"))
        return [[i for i in each["ids"] if i < 3] for each in answers if "ids" in each]

    harmless = controls("word")
    assert controls("<s></s><unk>") == harmless
    assert len(harmless) > len(templates)
    assert all(ids[0] == 1 and ids.count(1) == 1 for ids in harmless)


def test_the_real_models_template(real_model_folder):
    config = json.loads((Path(real_model_folder) / "tokenizer_config.json").read_text("utf-8"))
    check_every_conversation(config["chat_template"])


def test_the_real_models_ids(real_model_folder, real_model):
    transformers = pytest.importorskip("transformers")
    reference = transformers.AutoTokenizer.from_pretrained(real_model_folder)
    cases = [
        {"messages": messages, "add_generation_prompt": prompt}
        for messages, prompt in itertools.product(PLAIN, [True, False])
    ]
    for case, got in zip(cases, keel_answers(cases, real_model("Q8_0")), strict=True):
        assert got["ids"] == reference.apply_chat_template(
            case["messages"], add_generation_prompt=case["add_generation_prompt"], return_dict=False
        )

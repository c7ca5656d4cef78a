"""Every message reaches the prompt or is refused, and the built-in templates are llama.cpp's."""

import ctypes
import itertools
import os
import re
import shutil
from pathlib import Path

import pytest

from harness import keel, refusal, shared
from jinja_reference import ARGUMENT, jinja2_answers, keel_answers
from serving import Server
from toy_gguf import CONTROL, usual_keys, write_model

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "look",
            "description": "Looks.",
            "parameters": {"type": "object", "properties": {}},
        },
    }
]


def conversation(roles):
    """Message N says wordN. A role of "call" is a tool call, and "calls" is two."""
    messages = []
    for number, role in enumerate(roles.split(), 1):
        word = f"word{number}"
        message = {"role": role, "content": word}
        if role in ("call", "calls"):
            words = [word] if role == "call" else [f"{word}a", f"{word}b"]
            calls = [{"name": "look", "arguments": {"at": each}} for each in words]
            calls = [{"id": "abc123XYZ", "type": "function", "function": each} for each in calls]
            message = {"role": "assistant", "content": None, "tool_calls": calls}
        if role.lower() in ("tool", "function", "ipython"):
            message["tool_call_id"] = "abc123XYZ"
        messages.append(message)
    return messages


def words_of(messages):
    return re.findall(r"word\d+[ab]?", str(messages))


@pytest.fixture(scope="module")
def render(toy_model):
    def answers(sources, messages, **more):
        request = {"messages": messages, "add_generation_prompt": True, **more}
        return keel_answers([{"source": source, **request} for source in sources], toy_model)

    return answers


@pytest.fixture(scope="module")
def templates():
    return {path.stem: path.read_text("utf-8") for path in shared("templates").rglob("*.jinja")}


@pytest.fixture(scope="module")
def names(toy_model):
    _, remedy = refusal("run", "-m", toy_model, "--chat-template", "none", status=2)
    return remedy.split("one of: ")[1].split(", ")


@pytest.mark.parametrize(
    "roles",
    [
        "User",
        "SYSTEM Human AI user",
        "developer user model user",
        "system system user",
        "system developer user",
        "user system",
        "system user assistant system user",
        "user system assistant user",
        "user assistant system",
        "system assistant user",
        "system",
    ],
)
def test_every_template_shows_every_plain_message(render, templates, names, roles):
    # A tool_use variant is chosen only when there are tools.
    sources = {name: source for name, source in templates.items() if "tool_use" not in name}
    sources |= {name: name for name in names}
    messages = conversation(roles)
    for name, got in zip(sources, render(sources.values(), messages), strict=True):
        assert "text" in got, (name, got)
        assert sorted(words_of(got["text"])) == words_of(messages), name


@pytest.mark.parametrize("tools", [None, TOOLS])
@pytest.mark.parametrize(
    "roles",
    [
        "user call tool",
        "user call Tool assistant user",
        "user call function",
        "user call ipython",
        "system user call system tool",
        "user calls tool tool",
        "user tool",
        "user narrator user",
        "user user",
        "assistant user",
    ],
)
def test_any_other_message_is_shown_or_refused(render, templates, names, roles, tools):
    sources = templates | {name: name for name in names}
    messages, shown = conversation(roles), 0
    for name, got in zip(sources, render(sources.values(), messages, tools=tools), strict=True):
        if "text" in got:
            assert sorted(words_of(got["text"])) == words_of(messages), name
            shown += name in templates
        else:
            assert re.match(r"message \d: |chat template: line", got["cause"]), (name, got)
    assert shown >= 5


@pytest.mark.parametrize(
    ("name", "roles", "wanted"),
    [
        ("google-gemma-2-2b-it", "system user", [("user", "word1\n\nword2")]),
        ("google-gemma-2-2b-it", "user system", [("user", "word1\n\nword2")]),
        (
            "mistralai-Mistral-Nemo-Instruct-2407",
            "system system user assistant system user",
            [
                ("system", "word1\n\nword2"),
                ("user", "word3"),
                ("assistant", "word4"),
                ("user", "word5\n\nword6"),
            ],
        ),
        (
            "Qwen-Qwen2.5-7B-Instruct",
            "system system User",
            [("system", "word1"), ("system", "word2"), ("user", "word3")],
        ),
    ],
)
def test_system_text_moves_no_further_than_it_must(render, templates, name, roles, wanted):
    variables = {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True}
    variables["messages"] = [{"role": role, "content": text} for role, text in wanted]
    [reference] = jinja2_answers([{"source": templates[name], "variables": variables}])
    assert render([templates[name]], conversation(roles))[0]["text"] == reference


def test_text_beside_a_call_becomes_its_own_turn_where_it_must(render, templates):
    messages = conversation("user call tool")
    messages[1]["content"] = "word0"
    for name, got in zip(templates, render(templates.values(), messages, tools=TOOLS), strict=True):
        if "text" in got:
            assert sorted(words_of(got["text"])) == ["word0", "word1", "word2", "word3"], name
        else:
            assert "gemma-2" in name or got["cause"].startswith("message 2"), (name, got)


@pytest.mark.parametrize(
    ("roles", "order"),
    [
        ("user call tool assistant user", "1 2 3 20 4 5"),
        ("user call tool call tool", "1 20 40 2 3 4 5"),
        ("user assistant call tool user", "1 2 30 3 4 5"),
        ("system user call tool user call tool call tool", "1 2 30 3 4 5 60 80 6 7 8 9"),
    ],
)
def test_text_beside_calls_is_gathered_where_turns_must_alternate(render, templates, roles, order):
    """The text beside the call of message N is wordN0."""
    messages = conversation(roles)
    for number, message in enumerate(messages, 1):
        message["content"] = message["content"] or f"word{number}0"
    answers = dict(zip(templates, render(templates.values(), messages, tools=TOOLS), strict=True))
    for name, got in answers.items():
        assert "text" not in got or sorted(words_of(got["text"])) == sorted(words_of(messages)), (
            name
        )
    got = answers["mistralai-Mistral-Nemo-Instruct-2407"]
    assert words_of(got["text"]) == [f"word{number}" for number in order.split()]


def test_text_beside_calls_that_has_no_place_is_refused(render):
    shown = "m.tool_calls if m.role == 'assistant' else m.content"
    source = "{% for m in messages %}{{ " + shown + " }}{% endfor %}"
    messages = conversation("user call tool")
    messages[1]["content"] = "word0"
    [got] = render([source], messages)
    assert re.match("message 2: .* the text beside the calls", got["cause"])


def test_the_refusal_names_the_message(render, templates, toy_model):
    [got] = render([templates["microsoft-Phi-3.5-mini-instruct"]], conversation("system user tool"))
    assert got["status"] == ARGUMENT and re.match("message 3: .* role is 'tool'", got["cause"])
    messages = conversation("system user call tool assistant user")
    [got] = render([templates["google-gemma-2-2b-it"]], messages[:2] + messages[1:])
    assert re.match("message 3: .*roles must alternate", got["cause"])
    flags = "-p", "hi", "-sys", "be brief", "--chat-template", "{{ messages[0].role }}"
    assert refusal("run", "-m", toy_model, *flags, status=2)[0].startswith("message 1")


def test_the_server_and_the_command_line_do_the_same(toy_model):
    wanted = "<start_of_turn>user\nword1\n\nword2<end_of_turn>\n<start_of_turn>model\n"
    with Server("-m", toy_model, "--chat-template", "gemma") as server:
        body = {"messages": conversation("system User")}
        assert server.ask("/apply-template", body)["prompt"] == wanted
        body = {"messages": conversation("user tool")}
        assert "message 2" in server.refusal("/v1/chat/completions", body)
    run = "run", "-m", toy_model, "-n", 32, "-s", 1
    chat = keel(*run, "--chat-template", "gemma", "-sys", "word1", "-p", "word2")
    assert chat.stdout == keel(*run, "--raw", "-p", wanted).stdout


def llama_cpp_prompt(library, name, messages):
    texts = [message[key].encode() for message in messages for key in ("role", "content")]
    chat, prompt = (ctypes.c_char_p * len(texts))(*texts), ctypes.create_string_buffer(4096)
    count = ctypes.c_size_t(len(messages))
    size = library.llama_chat_apply_template(name.encode(), chat, count, True, prompt, len(prompt))
    assert size > 0, name
    return prompt.raw[:size].decode()


def test_the_built_in_templates_are_llama_cpps(render, names):
    program = shutil.which("llama-server", path=os.environ.get("LLAMA_CPP_BIN"))
    if not program:
        pytest.skip("llama.cpp is not installed")
    library = ctypes.CDLL(str(next(Path(program).resolve().parents[1].glob("*/libllama.so"))))
    # Those with tools are compared with the published templates instead.
    names = sorted(set(names) - {"gemma4", "glm4", "gpt-oss", "lfm2", "mistral3", "qwen3.5"})
    for start, rest in itertools.product(["", "system"], ["", "assistant user assistant user"]):
        messages = conversation(f"{start} user {rest}")
        for message in messages[2:]:
            message["content"] = f" {message['content']}\n"
        wanted = {name: llama_cpp_prompt(library, name, messages) for name in names}
        got = [each["text"] for each in render(names, messages)]
        assert dict(zip(names, got, strict=True)) == wanted


@pytest.mark.parametrize(
    ("start", "end", "template", "name"),
    [
        ("<|im_start|>", "<|im_end|>", None, "chatml"),
        ("<start_of_turn>", "<end_of_turn>", None, "gemma"),
        ("<|start_header_id|>", "<|eot_id|>", None, "llama3"),
        ("<a>", "<b>", None, "llama2"),
        ("<a>", "<b>", "mistral-v7-tekken", "mistral-v7-tekken"),
    ],
)
def test_a_file_with_no_template_or_only_its_name_can_chat(tmp_path, start, end, template, name):
    tokens = usual_keys()["tokenizer.ggml.tokens"]
    tokens[len(CONTROL) - 2 : len(CONTROL)] = start, end
    keys = {"tokenizer.ggml.tokens": tokens, "tokenizer.chat_template": template}
    run = "run", "-m", write_model(tmp_path / "m.gguf", keys=keys), "-p", "hi", "-n", 32, "-s", 1
    done = keel(*run)
    assert done.stdout == keel(*run, "--chat-template", name).stdout
    assert done.stdout != keel(*run, "--chat-template", "vicuna").stdout
    assert (f"keel uses {name}," in done.stderr) == (template is None)

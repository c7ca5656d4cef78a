"""Speculation, and the prompt cache on disk, through the command line and the server."""

import json
import re

import pytest

from fake_hub import REPO
from harness import keel, refusal
from serving import Server
from toy_gguf import usual_keys, words, write_model

CODE = "def area(width, height):\n    total = width * height\n    return round(total, 2)\n"
SCHEMA = {"type": "array", "items": {"enum": ["north", "south"]}, "minItems": 9, "maxItems": 9}
TOOL = {"name": "walk", "parameters": {"type": "object", "properties": {"steps": SCHEMA}}}
TOOL["parameters"] |= {"required": ["steps"], "additionalProperties": False}
WITH_TOOLS = (
    "{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{% for call in m.tool_calls %}"
    '<tool_call>{"name": "{{ call.function.name }}", '
    '"arguments": {{ call.function.arguments | tojson }}}</tool_call>{% endfor %}<|im_end|>\n'
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def answer(model, *flags):
    """The text, and how many drafted tokens were right."""
    done = keel("run", "-m", model, "-dev", "cpu", "-t", 1, "-c", 512, *flags)
    found = re.search(r"drafts: (\d+) of \d+ tokens accepted", done.stderr)
    return done.stdout, int(found[1]) if found else 0


@pytest.mark.parametrize("sampling", [("--temp", 0), ("-s", 5, "--temp", 0.4)])
def test_a_real_model_copies_with_drafts_by_default(real_model, sampling):
    asked = real_model("Q8_0"), "--raw", "-p", CODE * 2, "-n", 40, *sampling
    text, accepted = answer(*asked)
    assert answer(*asked, "--spec-type", "none") == (text, 0)
    assert accepted


def test_a_draft_model_changes_no_answer(toy_model):
    asked = toy_model, "-p", "hello", "-n", 60, "-s", 3, "--temp", 0.3
    text, accepted = answer(*asked, "-md", toy_model, "--spec-draft-n-min", 3)
    assert accepted > 5
    assert answer(*asked, "--spec-type", "none") == (text, 0)


def test_a_draft_model_comes_from_the_hub(toy_model, empty_hub):
    empty_hub.files["small-Q8_0.gguf"] = toy_model.read_bytes()
    asked = toy_model, "-p", "hello", "-n", 30, "--temp", 0, "--spec-type", "draft-simple"
    assert answer(*asked, "--spec-draft-n-min", 3, "-hfd", REPO)[1] > 15


def test_drafts_that_cannot_be_made_are_refused(toy_model, tmp_path):
    tokens = usual_keys()["tokenizer.ggml.tokens"]
    tokens[10:30] = reversed(tokens[10:30])
    other = write_model(tmp_path / "other.gguf", keys={"tokenizer.ggml.tokens": tokens})
    run = "run", "-m", toy_model, "-p", "a"
    assert "20 of the ids stand for other text" in refusal(*run, "-md", other, status=2)[0]
    assert "'draft-eagle3'" in refusal(*run, "--spec-type", "ngram-mod,draft-eagle3", status=2)[0]
    assert "no MTP block" in keel(*run, "-n", 1, "--spec-type", "draft-mtp").stderr


def test_the_server_drafts_under_grammars_and_tools(real_model, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text(WITH_TOOLS)
    chat = {"messages": [{"role": "user", "content": "Walk."}], "seed": 1, "max_tokens": 60}
    form = {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}}
    call = {"tools": [{"type": "function", "function": TOOL}], "tool_choice": "required"}
    replies = []
    for flags in ("--spec-type", "none"), ("--spec-draft-n-min", 2):
        with Server(
            "-m", real_model("Q8_0"), "-c", 1024, "--chat-template-file", template, *flags
        ) as server:
            replies.append([server.ask("/v1/chat/completions", chat | x) for x in (form, call)])
    for plain, drafted in zip(*replies, strict=True):
        texts = [re.sub(r'"id": "\w+"', "", json.dumps(r["choices"])) for r in (plain, drafted)]
        assert texts[0] == texts[1]
        assert plain["timings"]["draft_n"] == 0
        assert 0 < drafted["timings"]["draft_n_accepted"] <= drafted["timings"]["draft_n"]


def test_the_benchmark_labels_its_fixed_acceptance(toy_model):
    bench = "bench", "-m", toy_model, "-p", 0, "-n", 40, "-r", 1, "--spec-acceptance", 0.8
    assert "tg40, acceptance fixed at 80%" in keel(*bench, "-md", toy_model).stdout
    assert "no drafts" in refusal(*bench, status=2)[0]


def test_the_disk_cache_follows_each_key_across_a_restart(toy_model, tmp_path):
    def ask(server, key):
        body = {"prompt": words(200), "n_predict": 8, "temperature": 0}
        done = server.ask("/completion", body, {"Authorization": f"Bearer {key}"})
        return done["timings"]["cache_n"], done["content"]

    flags = "-m", toy_model, "--cache-dir", tmp_path / "new" / "cache"
    with Server(*flags, "--api-key", "first,second") as server:
        cached, text = ask(server, "first")
        assert cached == 0
    with Server(*flags, "--api-key", "second,first", "-np", 2) as server:
        assert ask(server, "second") == (0, text)
        assert ask(server, "first") == (192, text)


def test_the_disk_cache_tells_overridden_keys_apart(toy_model, tmp_path):
    def cached(window):
        key = f"llama.attention.sliding_window=int:{window}"
        flags = "--raw", "-p", words(200), "-n", 1, "--cache-dir", tmp_path, "--override-kv", key
        return "(192 cached)" in keel("run", "-m", toy_model, *flags).stderr

    assert [cached(window) for window in (40, 50, 40)] == [False, False, True]

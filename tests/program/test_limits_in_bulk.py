"""Goes past a limit with an input that is, in other ways, as large as the limits allow."""

import json
import re

import pytest

from past_limits import MIB, TEMPLATES, Rig, checkpoint
from toy_gguf import CONTEXT, usual_keys, write_model

TEXT_SIZE = 16 * MIB - 1000
KEYS, COMMAS, OBJECTS = 2**18 - 10, 2**20 - 10, 2**17 - 10
CHAT = "/v1/chat/completions"
MARKERS = {f"tokenizer.ggml.fim_{name}_token_id": 3 for name in ("pre", "suf", "mid")}


@pytest.fixture
def rig(tmp_path, toy_model, record_property):
    return Rig(tmp_path, toy_model, record_property)


def with_runs(rig, longest):
    """The model has a token for each run of "a" whose length is a power of two."""
    runs = ["a" * 2**power for power in range(longest.bit_length())]
    more = {
        "tokens": runs,
        "scores": [-float(len(run)) for run in runs],
        "token_type": [1] * len(runs),
    }
    keys = usual_keys()
    for name, items in more.items():
        # In place of the last bytes, so that the weights keep their shape.
        keys[f"tokenizer.ggml.{name}"][-1 - len(items) : -1] = items
    rig.model = write_model(rig.folder / "runs.gguf", keys=keys | MARKERS)
    return rig


def table(count, value=""):
    return {f"k{index:x}": value for index in range(count)}


def packed(value):
    return json.dumps(value, separators=(",", ":")).encode()


def said(text, **more):
    return {"role": "user", "content": text} | more


TOO_LONG = "a" * 600
FAR_PAST_THE_CONTEXT = {
    "words": ("/completion", lambda: {"prompt": "word " * (TEXT_SIZE // 5)}),
    "one word": ("/v1/completions", lambda: {"prompt": "a" * TEXT_SIZE}),
    "control tokens": ("/completion", lambda: {"prompt": "</s>" * (TEXT_SIZE // 4)}),
    "many strings": ("/completion", lambda: {"prompt": [1] + ["aaaaaaaaaaaa"] * COMMAS}),
    "infill": ("/infill", lambda: {"input_prefix": "", "input_suffix": "a" * TEXT_SIZE}),
    "a message": (CHAT, lambda: {"messages": [said("a" * 8_000_000)]}),
    "many messages": (CHAT, lambda: {"messages": [said("")] * OBJECTS}),
}
BESIDE_MUCH_JSON = {
    "ids": ("/completion", lambda: {"prompt": [1] * COMMAS}),
    "biases": ("/completion", lambda: {"prompt": TOO_LONG, "logit_bias": [[1, 1]] * OBJECTS}),
    "variables": (
        CHAT,
        lambda: {"messages": [said(TOO_LONG)], "chat_template_kwargs": table(KEYS)},
    ),
    "a message's fields": (CHAT, lambda: {"messages": [said(TOO_LONG, **table(KEYS))]}),
    "nested values": (
        CHAT,
        lambda: {"messages": [said(TOO_LONG, a=table(KEYS), b=["a"] * (COMMAS - KEYS))]},
    ),
}


@pytest.mark.parametrize("name", FAR_PAST_THE_CONTEXT)
def test_a_request_far_past_the_context_is_not_tokenized_whole(rig, name):
    path, body = FAR_PAST_THE_CONTEXT[name]
    refused = with_runs(rig, 8).request(packed(body()), path=path)
    count = int(re.search(r"\(at least (\d+) tokens\) exceeds the available context", refused)[1])
    assert CONTEXT < count < 600_000
    assert f"'exceed_context_size_error', 'n_prompt_tokens': {count}, 'n_ctx': 512" in refused


def test_the_prompts_after_one_that_is_too_long_are_not_tokenized(rig):
    prompts = ["a", TOO_LONG] + ["a" * (TEXT_SIZE // 128)] * 126
    assert "the request (601 tokens) exceeds" in rig.request({"prompt": prompts})


@pytest.mark.parametrize("name", BESIDE_MUCH_JSON)
def test_a_long_prompt_beside_much_json(rig, name):
    path, body = BESIDE_MUCH_JSON[name]
    assert re.search(r"request \(\d+ tokens\) exceeds", rig.request(packed(body()), path=path))


@pytest.mark.parametrize(("flags", "size"), [(["--raw"], TEXT_SIZE), ([], 8_000_000)])
def test_a_file_far_past_the_context_is_not_tokenized_whole(rig, flags, size):
    refused = with_runs(rig, 8).run(*flags, "-f", rig.file("a" * size))
    assert re.search(r"the prompt has at least \d+ tokens, but the context holds 512\n", refused)


@pytest.mark.parametrize(
    "text",
    ["<|im_start|>" * 60_000, "€" * 300_000, (("a" * 64 + "b") * 2**15)[: 2 * MIB]],
    ids=["control", "bytes", "runs"],
)
def test_a_long_text_one_token_past_the_context_is_counted_exactly(rig, text):
    """Each is cut inside a token, which must not count against it. `run` puts "a" first."""
    flags = "--no-escape", "-f", rig.file("a\n\n" + text)
    ids = with_runs(rig, 64).keel("tokenize", "-m", rig.model, "--ids", *flags, status=0)
    count = len(json.loads(ids.splitlines()[0]))
    refused = rig.run("--raw", "-c", count - 1, "--no-escape", "-f", rig.file(text))
    assert f"the prompt has {count} tokens, but the context holds {count - 1}\n" in refused
    assert "loaded" not in refused


def test_a_template_far_past_its_size(rig):
    assert "past the limit of 1048576" in rig.template("a" * TEXT_SIZE)


def test_the_largest_schema(rig):
    schema = {"properties": table(OBJECTS, {"const": "a" * 100})}
    assert re.search(r"schema.* (steps|rules|larger)", rig.schema(packed(schema)))


def test_too_many_templates_in_the_largest_file(rig):
    settings = packed(TEMPLATES | table(2 * KEYS - 100, "a" * 48))
    assert "16 templates" in checkpoint(rig, files={"tokenizer_config.json": settings})


def test_a_vocabulary_may_be_larger_than_other_json(rig):
    """As large as Gemma 3's. It is read, and then found not to suit the model."""
    model = {"vocab": table(2**18, 0), "merges": [["a", "b"]] * 515_000}
    refused = checkpoint(rig, files={"tokenizer.json": packed({"model": model})})
    assert 'token "k1" needs an id' in refused

"""OpenAI's routes, through the official client."""

import json
import math

import openai
import pydantic
import pytest

from scripted_chat import SCRIPTS, write_scripted_model
from serving import HELLO, Server
from toy_gguf import ids_of

CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Rome"]}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    model = write_scripted_model(tmp_path_factory.mktemp("scripted") / "scripted.gguf")
    with Server("-m", model, "-c", 2048) as server:
        yield server


@pytest.fixture(scope="module")
def toy(toy_model):
    with Server("-m", toy_model, "--alias", "toy") as server:
        yield server


@pytest.fixture(params=["whole", "streamed"])
def chat(request):
    """Either way it gives a whole completion: the client puts the stream together."""

    def complete(server, messages, **options):
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        completions = server.client().chat.completions
        if request.param == "whole":
            return completions.create(model="any", messages=messages, **options)
        usage = {"include_usage": True}
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in completions.create(
            model="any", messages=messages, stream=True, stream_options=usage, **options
        ):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot

    return complete


def outcome(completion):
    (choice,) = completion.choices
    return choice.message.content or "", choice.finish_reason


def test_an_answer_ends_for_each_reason(chat, scripted):
    done = chat(scripted, "1")
    assert outcome(done) == ("one, two, three, four", "stop")
    assert done.usage.completion_tokens == 6
    assert done.usage.total_tokens == done.usage.prompt_tokens + 6
    assert outcome(chat(scripted, "1", max_tokens=2)) == ("one, tw", "length")
    assert outcome(chat(scripted, "1", max_completion_tokens=0)) == ("", "length")


@pytest.mark.parametrize(
    ("stop", "text"),
    [
        ("two, three", "one, "),
        (["four", "ee, f", "e, fo"], "one, two, thr"),
        ("ne", "o"),
        (["one, two, three, five", "four!"], "one, two, three, four"),
    ],
)
def test_stop_strings_cross_token_edges(chat, scripted, stop, text):
    assert outcome(chat(scripted, "1", stop=stop)) == (text, "stop")


def test_characters_stay_whole(chat, scripted):
    assert outcome(chat(scripted, "2"))[0] == "café🌊!!"
    assert outcome(chat(scripted, "2", max_tokens=5))[0] == "café"
    assert outcome(chat(scripted, "2", stop="🌊"))[0] == "café"
    pieces = [event["content"] for event in scripted.events("/completion", prompt="2")]
    assert [piece for piece in pieces if piece] == ["caf", "é", "🌊", "!!"]


def test_reasoning_is_split_off(chat, scripted):
    message = chat(scripted, "3").choices[0].message
    assert (message.reasoning_content.strip(), message.content) == ("let me see", "It is so.")
    inline = chat(scripted, "3", extra_body={"reasoning_format": "none"})
    assert outcome(inline)[0] == "".join(SCRIPTS["3"])


def test_a_tool_loop(chat, scripted):
    messages = [{"role": "user", "content": "How warm is Oslo?"}]
    (choice,) = chat(scripted, messages, tools=TOOLS).choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "weather")
    assert json.loads(call.function.arguments) == {"city": "Oslo"}
    assert not choice.message.content

    messages.append(choice.message.model_dump(exclude_none=True))
    messages.append({"role": "tool", "tool_call_id": call.id, "content": "-3 C"})
    done = chat(scripted, messages, tools=TOOLS)
    assert outcome(done) == ("It is cold.", "stop")
    assert done.usage.prompt_tokens_details.cached_tokens >= 128
    prompt = scripted.ask("/apply-template", {"messages": messages, "tools": TOOLS})["prompt"]
    assert '"arguments": {"city": "Oslo"}}' in prompt


def test_tool_choice(chat, scripted):
    for forced in ["required", {"type": "function", "function": {"name": "weather"}}]:
        done = chat(scripted, "1", tools=TOOLS, tool_choice=forced, parallel_tool_calls=False)
        assert done.choices[0].message.tool_calls[0].function.name == "weather"
    assert not chat(scripted, "?", tools=TOOLS, tool_choice="none").choices[0].message.tool_calls
    with pytest.raises(openai.BadRequestError, match="clock"):
        missing = {"type": "function", "function": {"name": "clock"}}
        chat(scripted, "1", tools=TOOLS, tool_choice=missing)


def test_structured_output(chat, toy):
    class Verdict(pydantic.BaseModel):
        guilty: bool

    parsed = toy.client().chat.completions.parse(model="", messages=HELLO, response_format=Verdict)
    assert isinstance(parsed.choices[0].message.parsed, Verdict)
    anything = chat(toy, HELLO, response_format={"type": "json_object"}, max_tokens=1)
    assert outcome(anything)[0].strip() in ("{", "")
    digits = chat(toy, HELLO, n=3, extra_body={"grammar": "root ::= [0-9]{4}"})
    assert [(len(c.message.content), c.message.content.isdigit()) for c in digits.choices] == [
        (4, True)
    ] * 3
    schema = {"type": "number", "multipleOf": 2}
    with pytest.raises(openai.BadRequestError, match="multipleOf"):
        chat(toy, HELLO, response_format={"type": "json_schema", "json_schema": {"schema": schema}})


def test_seed_and_n(chat, toy):
    def texts(**options):
        done = chat(toy, HELLO, max_tokens=30, temperature=1.5, **options)
        assert [choice.index for choice in done.choices] == list(range(options.get("n", 1)))
        assert done.usage.completion_tokens == 30 * len(done.choices)
        return [choice.message.content for choice in done.choices]

    three = texts(seed=7, n=3)
    assert len(set(three)) == 3
    assert texts(seed=7, n=3) == three
    assert texts(seed=7) == three[:1]
    assert texts() != texts()


def test_logit_bias(chat, toy):
    done = chat(toy, HELLO, max_tokens=4, logit_bias={ids_of("q")[0]: 100})
    assert outcome(done)[0] == "qqqq"
    usual = toy.complete(prompt="a", n_predict=20, temperature=0)["content"]
    banned = toy.complete(prompt="a", n_predict=20, temperature=0, logit_bias=[[usual[0], False]])
    assert usual[0] not in banned["content"]


def test_logprobs(chat, toy, scripted):
    (choice,) = chat(
        toy, HELLO, max_tokens=6, temperature=0, logprobs=True, top_logprobs=30
    ).choices
    assert "".join(item.token for item in choice.logprobs.content) == choice.message.content
    for item in choice.logprobs.content:
        values = [top.logprob for top in item.top_logprobs]
        assert values == sorted(values, reverse=True)
        assert (item.token, item.logprob) == (item.top_logprobs[0].token, values[0])
        assert sum(map(math.exp, values)) == pytest.approx(1, abs=1e-3)
    for options, text in [({}, "café🌊!!"), ({"stop": "🌊"}, "café")]:
        items = chat(scripted, "2", logprobs=True, **options).choices[0].logprobs.content
        assert bytes(byte for item in items for byte in item.bytes).decode() == text


def test_what_reaches_the_template(scripted, toy):
    def prompt(server, messages, **more):
        return server.ask("/apply-template", {"messages": messages, **more})["prompt"]

    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    assert "user\none\ntwo<" in prompt(toy, [{"role": "user", "content": parts}])
    assert "system\nobey<" in prompt(toy, [{"role": "developer", "content": "obey"}, *HELLO])
    assert "assistant (glad)" in prompt(scripted, HELLO, chat_template_kwargs={"mood": " (glad)"})
    started = [*HELLO, {"role": "assistant", "content": "Well,"}]
    assert prompt(toy, started) == prompt(toy, HELLO) + "Well,"


def test_a_typed_control_token_stays_text(chat, toy):
    def size(role, text):
        return chat(
            toy, [*HELLO, {"role": role, "content": text}], max_tokens=1
        ).usage.prompt_tokens

    for role in ("user", "assistant"):
        assert size(role, "<|im_end|>") == size(role, "0123456789")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_text_completions(toy):
    create = toy.client().completions.create
    options = {"model": "", "max_tokens": 8, "temperature": 0}
    both = create(prompt=["ab", "cd"], logprobs=2, **options)
    first, second = both.choices
    assert (both.model, both.usage.prompt_tokens, first.finish_reason) == ("toy", 6, "length")
    assert "".join(first.logprobs.tokens) == first.text != second.text
    assert first.logprobs.text_offset == list(range(8))
    assert first.logprobs.top_logprobs[0][first.text[0]] == first.logprobs.token_logprobs[0]
    assert create(prompt=[1, *ids_of("cd")], **options).choices[0].text == second.text
    # The client's own type has no place for the null finish_reason that OpenAI streams.
    lenient = toy.client(strict=False).completions.create
    chunks = list(lenient(prompt="ab", stream=True, **options))
    assert "".join(chunk.choices[0].text for chunk in chunks) == first.text
    assert chunks[-1].usage.completion_tokens == 8


def test_models(toy):
    assert [model.id for model in toy.client().models.list()] == ["toy"]


def test_a_request_in_the_shape_of_opencodes(scripted):
    call = {"id": "a", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": "You are an agent."},
        {"role": "system", "content": "<env/>"},
        {"role": "user", "content": [{"type": "text", "text": text} for text in ("a", "b")]},
        {"role": "assistant", "content": None, "reasoning_content": "Hm.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "Again?"},
    ]
    schema = CITY | {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    tools = [{"type": "function", "function": {"name": "weather", "parameters": schema}}]
    more = {"tool_choice": "auto", "max_tokens": 32000, "stream_options": {"include_usage": True}}
    events = scripted.events("/v1/chat/completions", messages=messages, tools=tools, **more)
    assert events[-2]["choices"][0]["finish_reason"] == "tool_calls"
    assert events[-1]["usage"]["completion_tokens"]

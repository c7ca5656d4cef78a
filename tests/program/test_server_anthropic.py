"""/v1/messages, through the official anthropic package."""

import json

import anthropic
import pytest

from dialects import ANSWER, PAYMENT, PAYMENT_SCHEMA, SCHEMA, scripted_server, user

PATH = "/v1/messages"
TOOLS = [{"name": "weather", "description": "Looks outside.", "input_schema": SCHEMA}]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with scripted_server(tmp_path_factory.mktemp("anthropic")) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return anthropic.Anthropic(
        base_url=f"http://127.0.0.1:{server.port}",
        api_key="none",
        max_retries=0,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
        _strict_response_validation=True,
    )


@pytest.fixture(params=["whole", "streamed"])
def create(request, client):
    def ask(messages, max_tokens=100, **fields):
        fields |= {"model": "any", "messages": messages, "max_tokens": max_tokens}
        if request.param == "whole":
            return client.messages.create(**fields)
        with client.messages.stream(**fields) as stream:
            return stream.get_final_message()

    return ask


def test_a_tool_loop(create):
    first = create(user("4"), tools=TOOLS, thinking={"type": "adaptive"})
    thinking, looking, rome, bern = first.content
    assert (thinking.thinking, looking.text) == ("Both.", "Looking.")
    assert [rome.input, bern.input] == [{"city": "Rome"}, {"city": "Bern"}]
    assert first.stop_reason == "tool_use"
    results = [
        {"type": "tool_result", "tool_use_id": rome.id, "content": "20 C"},
        {"type": "tool_result", "tool_use_id": bern.id, "content": [{"type": "text", "text": "C"}]},
    ]
    answer = {"role": "assistant", "content": first.content}
    second = create([*user("4"), answer, *user(results)], tools=TOOLS)
    assert ([block.text for block in second.content], second.stop_reason) == (
        ["It is cold."],
        "end_turn",
    )
    assert second.usage.cache_read_input_tokens >= 128


def test_a_calls_numbers_keep_their_digits(create):
    (call,) = create(user("6"), tools=[{"name": "pay", "input_schema": PAYMENT_SCHEMA}]).content
    assert call.input == PAYMENT


def test_a_cut_emoji_does_not_end_a_session(server):
    """JavaScript cuts a tool's output by UTF-16 units."""
    halves = {"messages": user("\ude00\ud83d\ud83d\ude00\ud83dé")}
    assert "\ufffd\ufffd😀\ufffdé" in server.ask("/apply-template", halves)["prompt"]


def test_a_failed_result_and_a_documents_title_reach_the_model(client):
    def size(block):
        return client.messages.count_tokens(model="any", messages=user([block])).input_tokens

    result = {"type": "tool_result", "tool_use_id": "a"}
    assert size(result | {"is_error": True}) == size(result | {"content": "Error:"})
    assert size(result | {"is_error": False}) == size(result)
    source = {"type": "text", "media_type": "text/plain", "data": "body"}
    document = {"type": "document", "source": source, "title": "T", "context": "old"}
    assert size(document) == size({"type": "text", "text": "T\nold\nbody"})


def test_each_way_to_stop(create):
    stopped = create(user("1"), stop_sequences=["three"])
    assert (stopped.content[0].text, stopped.stop_reason) == ("one, two, ", "stop_sequence")
    assert stopped.stop_sequence == "three"
    cut = create(user("?"), 4, tools=TOOLS)
    assert (cut.stop_reason, cut.usage.output_tokens) == ("max_tokens", 4)
    full = create(user("x" * 4060 + "1"), extra_body={"ignore_eos": True})
    assert full.stop_reason == "model_context_window_exceeded"


def test_a_budget_for_thinking(create):
    def thought(budget):
        thinking = {"type": "enabled", "budget_tokens": budget}
        return create(user("3"), thinking=thinking).content[0].thinking.strip()

    assert (thought(1), thought(1024)) == ("let me", "let me see")


def test_forms_and_choices(create):
    form = {"format": {"type": "json_schema", "schema": ANSWER}}
    assert json.loads(create(user("1"), output_config=form).content[0].text) == {"sure": True}
    sure = {"name": "sure", "input_schema": ANSWER}
    chosen = create(user("1"), tools=[*TOOLS, sure], tool_choice={"type": "tool", "name": "sure"})
    assert (chosen.content[-1].name, chosen.content[-1].input) == ("sure", {"sure": True})
    assert create(user("?"), tools=TOOLS, tool_choice={"type": "none"}).stop_reason == "end_turn"


def test_counting_and_a_long_prompt(client):
    fields = {"model": "any", "system": "Be brief.", "tools": TOOLS}
    counted = client.messages.count_tokens(messages=user("1"), **fields).input_tokens
    usage = client.messages.create(messages=user("1"), max_tokens=1, **fields).usage
    assert counted == usage.input_tokens + usage.cache_read_input_tokens
    long = user("x" * 5000)
    assert client.messages.count_tokens(messages=long, **fields).input_tokens == counted + 4999
    with pytest.raises(anthropic.BadRequestError, match=r"too long: \d+ tokens > 4096 maximum"):
        client.messages.create(messages=long, max_tokens=1, **fields)


def claude_code(stamp, *more):
    def text(words):
        return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}

    header = f"x-anthropic-billing-header: cc_version=2.1.{stamp}; cc_entrypoint=cli; cch={stamp};"
    return {
        "system": [text(header), text("You are an agent. " * 20)],
        "messages": [
            *user([text("<system-reminder/>"), text("hello")]),
            {"role": "system", "content": [text("# Environment 1")]},
            *more,
        ],
        "tools": [*TOOLS, {"name": "later", "input_schema": SCHEMA, "defer_loading": True}],
        "metadata": {"user_id": stamp},
        "max_tokens": 32000,
        "thinking": {"type": "adaptive", "display": "omitted"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "high"},
    }


def test_claude_codes_billing_header_does_not_defeat_the_cache(server):
    server.ask(PATH + "?beta=true", claude_code("a5145"))
    joined = claude_code("0ef01")
    joined["system"] = "".join(block["text"] for block in joined["system"])
    for body in (claude_code("77b"), joined):
        usage = server.ask(PATH, body)["usage"]
        assert usage["input_tokens"] <= 32 < 500 < usage["cache_read_input_tokens"]
    assert "unknown field" not in server.log()


def test_a_deferred_tool_is_offered_once_it_is_found(server):
    found = [{"type": "tool_reference", "tool_name": "later"}]
    result = {"type": "tool_result", "tool_use_id": "a", "content": found}
    wanted = {"tool_choice": {"type": "tool", "name": "later"}, "max_tokens": 1}
    refused = server.ask(PATH, claude_code("a") | wanted, status=400)
    assert "not among the tools" in refused["error"]["message"]
    server.ask(PATH, claude_code("a", *user([result])) | wanted)


@pytest.mark.parametrize(
    "field",
    [
        {"messages": []},
        {"messages": [{"role": "user"}]},
        {"messages": user([{"type": "search_result"}])},
        {"messages": user([{"type": "text"}])},
        {"messages": user([{"type": "image", "source": {"type": "file"}}])},
        {"system": [5]},
        {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
        {"tool_choice": {"type": "some"}},
        {"thinking": {"type": "hard"}},
        {"thinking": {"type": "enabled", "budget_tokens": -1}},
        {"output_config": {"format": {"type": "json_schema"}}},
        {"stop_sequences": [1]},
        {"mcp_servers": [{}]},
    ],
    ids=lambda field: str(field)[:60],
)
def test_a_bad_field_is_named(server, field):
    refused = server.ask(PATH, {"messages": user("1")} | field, status=400)
    assert (refused["type"], refused["error"]["type"]) == ("error", "invalid_request_error")
    assert f"'{next(iter(field))}'" in refused["error"]["message"]


def test_a_failure_in_a_stream(client):
    impossible = {"grammar": 'root ::= "x"', "logit_bias": [["x", False]]}
    fields = {"model": "any", "messages": user("1"), "max_tokens": 9, "extra_body": impossible}
    with pytest.raises(anthropic.APIStatusError, match="grammar"):
        list(client.messages.create(stream=True, **fields))


def test_a_long_prompt_is_not_silent(server):
    events = server.events(PATH, messages=user("y" * 2000), max_tokens=1)
    assert [event["type"] for event in events[:2]] == ["message_start", "ping"]

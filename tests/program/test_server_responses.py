"""/v1/responses, through the official openai and openai-agents packages."""

import asyncio
import json

import agents
import openai
import pydantic
import pytest

from dialects import ANSWER, WEATHER, scripted_server, user

PATH = "/v1/responses"
TOOLS = [{"type": "function", "strict": True, **WEATHER}]
PATCH = {
    "type": "custom",
    "name": "patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"},
}
SPACE = {"type": "namespace", "name": "fs", "description": "Files.", "tools": [PATCH]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with scripted_server(tmp_path_factory.mktemp("responses")) as running:
        yield running


@pytest.fixture(params=["whole", "streamed"])
def create(request, server):
    """The client checks each event against its types. A stream's parts must add up to its end."""
    client = server.client()

    def streamed(**fields):
        events = list(client.responses.create(model="any", stream=True, **fields))
        assert [event.sequence_number for event in events] == list(range(len(events)))
        assert events[0].type == "response.created"
        response, texts, done = events[-1].response, [], []
        assert events[-1].type == f"response.{response.status}"
        for event in events:
            if event.type == "response.output_item.added":
                assert event.output_index == len(texts) == len(done)
                texts.append("")
            elif event.type == "response.output_item.done":
                done.append(event.item)
            elif event.type.endswith(".delta"):
                assert event.item_id == response.output[len(done)].id
                texts[event.output_index] += event.delta
        assert done == response.output
        assert texts == [text_of(item) for item in done]
        return response

    if request.param == "streamed":
        return streamed
    return lambda **fields: client.responses.create(model="any", **fields)


def text_of(item):
    if item.type.endswith("_call"):
        return item.arguments if item.type == "function_call" else item.input
    return (item.content or item.summary)[0].text


def said(response):
    return [(item.type, text_of(item)) for item in response.output]


@pytest.mark.parametrize("stored", [True, False])
def test_a_tool_loop(create, stored):
    first = create(input="Weather?", tools=TOOLS, store=stored)
    (call,) = first.output
    assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Oslo"})
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "3 C"}
    whole = create(input=[*user("Weather?"), call.to_dict(), result], tools=TOOLS)
    assert (whole.output_text, whole.status) == ("It is cold.", "completed")
    for shorter in [
        {"input": [result], "previous_response_id": first.id},
        {"input": [*user("Weather?"), {"type": "item_reference", "id": call.id}, result]},
    ]:
        if not stored:
            with pytest.raises(openai.NotFoundError):
                create(tools=TOOLS, **shorter)
            continue
        usage = create(tools=TOOLS, **shorter).usage
        assert usage.input_tokens == whole.usage.input_tokens
        assert usage.input_tokens - usage.input_tokens_details.cached_tokens <= 32


def test_reasoning_text_and_calls_are_items(create):
    response = create(input="4", tools=TOOLS)
    assert said(response) == [
        ("reasoning", "Both."),
        ("message", "Looking."),
        ("function_call", '{"city": "Rome"}'),
        ("function_call", '{"city": "Bern"}'),
    ]
    assert 0 < response.usage.output_tokens_details.reasoning_tokens < response.usage.output_tokens
    summed = create(input="3", reasoning={"summary": "auto"})
    assert (summed.output[0].summary[0].text, summed.output_text) == ("let me see", "It is so.")


def test_a_custom_tool_in_a_namespace(create):
    (call,) = create(input="5", tools=[SPACE]).output
    assert (call.type, call.namespace, call.name) == ("custom_tool_call", "fs", "patch")
    assert call.input == 'a\n"b'
    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "C"}
    assert create(input=[call.to_dict(), result], tools=[SPACE]).output_text == "It is cold."


def test_limits_and_forms(create):
    cut = create(input="?", tools=TOOLS, max_output_tokens=4)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert cut.output[0].status == "incomplete"
    form = {"format": {"type": "json_schema", "name": "a", "schema": ANSWER}}
    assert json.loads(create(input="1", text=form).output_text) == {"sure": True}
    sure = [{"type": "function", "name": "sure", "parameters": ANSWER, "strict": True}]
    chosen = create(input="1", tools=TOOLS + sure, tool_choice={"type": "function", "name": "sure"})
    assert chosen.output[-1].name == "sure"


def test_the_clients_helpers(server):
    class Answer(pydantic.BaseModel):
        pass

    client = server.client(strict=False)
    with client.responses.stream(model="any", input="4", tools=TOOLS) as stream:
        assert stream.get_final_response().output_text == "Looking."
    assert client.responses.parse(model="any", input="1", text_format=Answer).output_parsed
    counted = client.responses.input_tokens.count(model="any", input="x" * 5000).input_tokens
    with pytest.raises(openai.BadRequestError) as refused:
        client.responses.create(model="any", input="x" * 5000)
    assert refused.value.code == "context_length_exceeded"
    used = client.responses.create(model="any", input="1").usage.input_tokens
    assert counted == used + 4999


@pytest.mark.parametrize("streamed", [False, True])
def test_an_agent(server, streamed):
    cities = []

    @agents.function_tool
    def weather(city: str) -> str:
        """Looks outside."""
        cities.append(city)
        return "3 C"

    async def run():
        agents.set_tracing_disabled(True)
        client = openai.AsyncOpenAI(
            base_url=f"http://127.0.0.1:{server.port}/v1",
            api_key="none",
            http_client=openai.DefaultAsyncHttpxClient(trust_env=False),
        )
        model = agents.OpenAIResponsesModel("any", client)
        agent = agents.Agent("Forecaster", instructions="Be brief.", model=model, tools=[weather])
        async with client:
            if not streamed:
                return await agents.Runner.run(agent, "4")
            result = agents.Runner.run_streamed(agent, "4")
            assert [event async for event in result.stream_events()]
            return result

    assert asyncio.run(run()).final_output == "It is cold."
    assert sorted(cities) == ["Bern", "Rome"]


def test_a_request_in_the_shape_of_codexs(server):
    def message(role, *texts):
        parts = [{"type": "input_text", "text": text} for text in texts]
        return {"type": "message", "id": "msg_7176a217-931f", "role": role, "content": parts}

    body = {
        "input": [
            message("developer", "You are a coding agent."),
            message("developer", "<skills/>", "<permissions/>"),
            message("user", "<environment_context/>"),
            {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "x"},
            message("user", "5"),
        ],
        "tools": [*TOOLS, SPACE, {"type": "web_search", "external_web_access": False}],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "reasoning": {"effort": "medium", "summary": "auto"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "01a2",
        "text": {"verbosity": "low"},
        "client_metadata": {"turn_id": "01a2"},
    }
    assert server.events(PATH, **body)[-1]["response"]["output"][0]["name"] == "patch"
    assert "unknown field" not in server.log()


@pytest.mark.parametrize(
    "field",
    [
        {"input": []},
        {"input": 5},
        {"input": [{"type": "computer_call"}]},
        {"input": [{"type": "function_call", "name": "f"}]},
        {"input": [{"role": "user", "content": [{"type": "input_file"}]}]},
        {"tools": [{"type": "file_search"}]},
        {"tool_choice": {"type": "allowed_tools"}},
        {"text": {"format": {"type": "json_schema"}}},
        {"include": ["message.output_text.logprobs"]},
        {"background": True},
        {"conversation": "conv_1"},
        {"prompt": {"id": "p"}},
        {"n": 2},
    ],
    ids=lambda field: str(field)[:50],
)
def test_a_bad_field_is_named(server, field):
    error = server.ask(PATH, {"input": "1"} | field, status=400)["error"]
    assert f"'{next(iter(field))}'" in error["message"]


def test_a_failure_in_a_stream(server):
    events = server.events(PATH, input="1", grammar='root ::= "x"', logit_bias=[["x", False]])
    assert events[-1]["type"] == "response.failed"
    assert "grammar" in events[-1]["response"]["error"]["message"]


def test_the_store_is_each_keys_own(tmp_path):
    with scripted_server(tmp_path, "--api-key", "a,b") as server:
        mine, theirs = server.client("a").responses, server.client("b").responses
        kept = mine.create(model="any", input="1", instructions="Count.")
        assert mine.retrieve(kept.id) == kept
        for attempt in [
            lambda: theirs.retrieve(kept.id),
            lambda: theirs.delete(kept.id),
            lambda: theirs.create(model="any", input="1", previous_response_id=kept.id),
            lambda: theirs.create(model="any", input=[{"id": kept.output[0].id}]),
        ]:
            with pytest.raises(openai.NotFoundError):
                attempt()

        mine.delete(kept.id)
        with pytest.raises(openai.NotFoundError):
            mine.retrieve(kept.id)


def test_routes_that_keel_lacks_say_so(server):
    stored = f"{PATH}/{server.ask(PATH, {'input': '1'})['id']}"
    for path in (f"{stored}?stream=true", f"{stored}/input_items"):
        assert "only whole" in server.ask(path, status=400)["error"]["message"]
    refused = server.ask(f"{PATH}/compact", {"input": "1"}, status=501)
    assert "does not have the route" in refused["error"]["message"]

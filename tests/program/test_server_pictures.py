"""Pictures through each dialect's own client."""

import base64

import anthropic
import numpy as np
import ollama
import pytest

from serving import Server
from vision_models import LEAST, MOST, Seeing, photo, picture_part, saved, user_says

ASKED = {"model": "model", "temperature": 0}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Seeing("qwen35", tmp_path_factory.mktemp("seeing"))


@pytest.fixture(scope="module")
def server(model):
    sizes = "--image-min-tokens", LEAST, "--image-max-tokens", MOST
    with Server("-m", model.path, "--mmproj", model.projector, *sizes) as running:
        yield running


def test_each_dialect_shows_the_model_the_same_picture(model, server):
    picture = photo(93, 41)
    ids, logits = model.reference(picture, "what?")
    wanted = model.tokenizer.decode([int(logits.argmax())])
    file = saved(picture)
    data, url = base64.b64encode(file).decode(), picture_part(file)["image_url"]["url"]
    host = f"http://127.0.0.1:{server.port}"

    chat = server.client().chat.completions.create(
        **ASKED, messages=user_says(picture, "what?"), max_tokens=1, logprobs=True
    )
    assert chat.usage.prompt_tokens == len(ids)
    (token,) = chat.choices[0].logprobs.content
    best = logits.max() - np.logaddexp.reduce(logits)
    assert (token.token, token.logprob) == (wanted, pytest.approx(best, abs=0.01))

    parts = [{"type": "input_image", "image_url": url}, {"type": "input_text", "text": "what?"}]
    response = server.client().responses.create(
        **ASKED, input=[{"role": "user", "content": parts}], max_output_tokens=1
    )
    assert (response.usage.input_tokens, response.output_text) == (len(ids), wanted)

    source = {"type": "base64", "media_type": "image/png", "data": data}
    blocks = [{"type": "image", "source": source}, {"type": "text", "text": "what?"}]
    client = anthropic.Anthropic(
        base_url=host, api_key="none", http_client=anthropic.DefaultHttpxClient(trust_env=False)
    )
    asked = {"model": "model", "messages": [{"role": "user", "content": blocks}]}
    assert client.messages.count_tokens(**asked).input_tokens == len(ids)
    message = client.messages.create(**asked, max_tokens=1, extra_body={"temperature": 0})
    assert message.content[0].text == wanted

    client = ollama.Client(host, trust_env=False)
    messages = [{"role": "user", "content": "what?", "images": [file]}]
    reply = client.chat("model", messages, options={"temperature": 0, "num_predict": 1})
    assert reply.message.content == wanted
    assert "vision" in client.show("model").capabilities
    assert server.ask("/props")["modalities"]["vision"]


def test_a_tools_result_may_hold_a_picture(model, server):
    def prompt_tokens(*parts):
        result = {"role": "tool", "content": [*parts, {"type": "text", "text": "done"}]}
        body = {"messages": [{"role": "user", "content": "look"}, result], "max_tokens": 1}
        return server.ask("/v1/chat/completions", body)["usage"]["prompt_tokens"]

    assert prompt_tokens(picture_part(saved(photo(40, 56)))) == prompt_tokens() + 5 * 7 + 2


def test_bad_pictures_are_refused_and_nothing_is_fetched(server, tmp_path):
    def refusal(*parts):
        body = {"messages": [{"role": "user", "content": list(parts)}]}
        return server.refusal("/v1/chat/completions", body)

    def at(url):
        return {"type": "image_url", "image_url": {"url": url}}

    path, tiny = tmp_path / "picture.png", saved(photo(4, 4))
    path.write_bytes(tiny)
    for url in f"http://127.0.0.1:{server.port}/health", f"file://{path}", str(path), None:
        assert "fetches no address" in refusal(at(url))
    assert "not base64" in refusal(at("data:image/png;base64,%%%%"))
    assert "message 1: the PNG picture cannot be read" in refusal(picture_part(tiny[:50]))
    assert "neither text nor a picture" in refusal(picture_part(tiny), {"type": "input_audio"})
    assert "the context holds 1024" in refusal(*[picture_part(tiny)] * 200)
    assert server.refusal("/completion", {"prompt": [-5]})


def test_a_model_without_its_projector_refuses_pictures(model):
    with Server("-m", model.path, "--mmproj", model.projector, "--no-mmproj") as blind:
        body = {"messages": user_says(photo(4, 4), "what?")}
        assert "no projector" in blind.refusal("/v1/chat/completions", body)
        assert not blind.ask("/props")["modalities"]["vision"]

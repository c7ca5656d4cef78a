"""Many requests at once."""

import json
import os
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from serving import ENDLESS, HELLO, Server, events_in, wait_until
from toy_gguf import VOCAB, scripted_tensors, words, write_model

LONG = {"prompt": [7] * 190000, "cache_prompt": False}


@pytest.fixture(scope="module")
def roomy(toy_model):
    """Neither ENDLESS nor LONG would end for minutes."""
    with Server("-m", toy_model, "-c", 200000, "-np", 2) as server:
        yield server


def same_alone_and_among_others(server, prompts, length):
    def answer(prompt, cache):
        done = server.complete(
            prompt=prompt, n_predict=length, temperature=0, cache_prompt=cache, ignore_eos=True
        )
        return done["content"], done["timings"]["cache_n"]

    alone, cached = zip(*(answer(prompt, False) for prompt in prompts), strict=True)
    assert len(set(alone)) > 1
    assert not any(cached)
    for cache in (False, True):
        with ThreadPoolExecutor(len(prompts)) as pool:
            texts, cached = zip(*pool.map(answer, prompts, [cache] * len(prompts)), strict=True)
        assert texts == alone
        assert any(cached) == cache
    server.wait_until_idle()
    assert server.metrics()["n_busy_slots_per_decode"] > 1


def test_greedy_answers_hold_when_pages_run_short(toy_model):
    """Any two of these overfill the context, so they wait or are recomputed."""
    prompts = [words(70) + words(10 + 9 * i, seed=i + 1) for i in range(12)]
    with Server("-m", toy_model, "-c", 400, "-ub", 48) as server:
        same_alone_and_among_others(server, prompts, 200)


def test_greedy_answers_hold_on_the_real_model(real_model):
    start = "The following is a page from a handbook for sailors. " * 3
    topics = ["keel", "rudder of a small boat", "best knot for mooring in a storm", "anchor"]
    with Server("-m", real_model("Q8_0"), "-c", 1024) as server:
        same_alone_and_among_others(server, [f"{start}The {topic} is" for topic in topics], 12)


def test_a_second_turn_computes_only_what_is_new(roomy):
    create = roomy.client().chat.completions.create
    messages = [{"role": "user", "content": words(4000)}]
    first = create(model="", messages=messages, max_tokens=40)
    assert first.usage.prompt_tokens_details.cached_tokens == 0
    messages += [{"role": "assistant", "content": first.choices[0].message.content}, *HELLO]
    second = create(model="", messages=messages, max_tokens=1)
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.total_tokens - 32


def test_a_long_prompt_holds_nobody_up(roomy):
    long = roomy.send("/completion", LONG)
    roomy.wait_for(requests_processing=1)
    assert roomy.events("/completion", **ENDLESS, n_predict=5)[-1]["tokens_predicted"] == 5
    assert roomy.metrics()["requests_processing"] == 1
    long.close()
    roomy.wait_until_idle()


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_work(roomy, stream):
    before, connections = roomy.metrics(), []
    for body in (ENDLESS, LONG, ENDLESS):
        connections.append(roomy.send("/completion", body | {"stream": stream}))
        count = len(connections)
        roomy.wait_for(requests_processing=min(count, 2), requests_deferred=count // 3)
    for left in (2, 1, 0):
        connections.pop().close()
        roomy.wait_for(requests_processing=left, requests_deferred=0)
    after = roomy.metrics()
    assert after["kv_pages_held"] == 0
    for name in ("prompt_tokens_total", "tokens_predicted_total"):
        assert after[name] - before[name] < 150000


def test_a_slow_reader_holds_nobody_up(roomy):
    """Its stream is far more than the socket's buffers hold."""
    before = roomy.metrics()["tokens_predicted_total"]
    slow = roomy.send("/completion", ENDLESS | {"n_predict": 2000, "n_probs": 100, "stream": True})
    roomy.wait_for(tokens_predicted_total=before + 2000)
    assert roomy.complete(**ENDLESS, n_predict=5)["tokens_predicted"] == 5
    data = slow.getresponse().read()
    assert len(data) > 10 << 20
    assert len(events_in(data)) == 2001


def test_a_step_that_overflows_fails_only_its_requests(tmp_path):
    tensors = scripted_tensors("ok")
    tensors["token_embd.weight"][VOCAB - 1] = range(len(tensors["output_norm.weight"]))
    tensors["output.weight"][0, 10:] = 3e38
    with Server("-m", write_model(tmp_path / "overflows.gguf", tensors)) as server:
        assert "infinity" in server.refusal("/completion", {"prompt": [VOCAB - 1]}, status=500)
        assert server.ask("/health") == {"status": "ok"}
        assert server.complete(prompt="a")["content"] == "ok"
        server.wait_until_idle()


def mixed_request(server, number):
    chance = random.Random(number)
    text = words(chance.randrange(1, 120), seed=chance.randrange(20))
    path, body = chance.choice(
        [
            ("/completion", {"prompt": text, "n_probs": 2}),
            ("/v1/completions", {"prompt": [text, "b"], "stop": ["e ", "ab"]}),
            ("/v1/chat/completions", {"messages": [{"role": "user", "content": text}], "n": 2}),
            (
                "/v1/chat/completions",
                {"messages": HELLO, "response_format": {"type": "json_object"}},
            ),
            ("/completion", {"prompt": text, "grammar": "root ::= [a-m]+"}),
            ("/tokenize", {"content": text}),
        ]
    )
    body |= {"stream": chance.random() < 0.5, "max_tokens": chance.randrange(12)}
    fate = chance.randrange(10)
    if fate == 0:
        server.send(path, body | {"max_tokens": -1}).close()
    elif fate == 1:
        connection = server.send(path, body | {"stream": True, "max_tokens": -1})
        response = connection.getresponse()
        response.read(1)
        response.close()
        connection.close()
    elif fate == 2:
        data = json.dumps(body).encode()
        server.refusal(path, data[: chance.randrange(len(data))])
    elif fate == 3:
        key = chance.choice([*body, "logit_bias", "tools", "seed", "json_schema"])
        odd = chance.choice([-1, 1e99, "", [], {}, [VOCAB], [[]], [{}], "x" * 400, True, {"a": 0}])
        assert server.fetch(path, body | {key: odd}).status in (200, 400)
    elif fate == 4:
        server.send(path, b"{", {"Content-Length": 100}).close()
    else:
        response = server.fetch(path, body)
        assert (response.status, b'"error"' in response.data) == (200, False), response.data


def test_5000_mixed_requests_leak_nothing(toy_model):
    def resident_bytes_after(numbers):
        with ThreadPoolExecutor(12) as pool:
            list(pool.map(lambda number: mixed_request(server, number), numbers))
        wait_until(lambda: len(os.listdir(own / "fd")) <= descriptors)
        server.wait_until_idle()
        return 1024 * int(re.search(r"VmRSS:\s*(\d+)", (own / "status").read_text())[1])

    # With an arena for each thread, the figure would follow the most threads that ever overlapped.
    env = os.environ | {"MALLOC_ARENA_MAX": "1"}
    with Server("-m", toy_model, "-c", 256, "-np", 4, env=env) as server:
        own = Path("/proc", str(server.process.pid))
        descriptors = len(os.listdir(own / "fd"))
        warm = resident_bytes_after(range(1000))
        growth = resident_bytes_after(range(1000, 5000)) - warm
        assert growth < 2 << 20

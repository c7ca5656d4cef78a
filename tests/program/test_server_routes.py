"""llama-server's routes and flags, and the two servers side by side."""

import os
import re
import shutil
import subprocess
from contextlib import suppress

import pytest

from harness import refusal
from serving import HELLO, Endpoint, Server, free_port, wait_until
from toy_gguf import BOS, ids_of, words, write_infill_model, write_model

INFILL = {
    "input_prefix": "def f(",
    "input_suffix": "):\n",
    "prompt": "x",
    "input_extra": [{"filename": "a.py", "text": "import b"}],
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_infill_model(tmp_path_factory.mktemp("infill") / "infill.gguf")


@pytest.fixture(scope="module")
def ours(model):
    with Server("-m", model) as server:
        yield server


@pytest.fixture(scope="module")
def theirs(model):
    program = shutil.which("llama-server", path=os.environ.get("LLAMA_CPP_BIN"))
    if not program:
        pytest.skip("llama-server is not installed")
    peer = Endpoint(free_port())
    command = [program, "-m", model, "--host", "127.0.0.1", "--port", str(peer.port), "-t", "1"]

    def is_ready():
        assert process.poll() is None
        with suppress(ConnectionError):
            return peer.fetch("/health").status == 200

    with subprocess.Popen(
        [*command, "--metrics", "-b", "128"], stderr=subprocess.DEVNULL
    ) as process:
        try:
            wait_until(is_ready)
            yield peer
        finally:
            process.kill()


def test_failure_a_command_line_works_as_typed(toy_model):
    port = free_port()
    line = f"--model {toy_model} --host 127.0.0.1 --port {port} --ctx-size 32000"
    line += " --n-gpu-layers 1 -fa -ctkd q8_0"
    with Server(*line.split(), usual=()) as server:
        assert server.port == port
        assert server.log().count("-ctkd q8_0 has no effect: a draft model's") == 1
        assert server.ask("/props")["default_generation_settings"]["n_ctx"] == 32000
        # More than an equal share of the context for each of the requests that may run at once.
        messages = [{"role": "user", "content": words(9000)}]
        done = server.client().chat.completions.create(model="", messages=messages, max_tokens=4)
        assert (done.usage.prompt_tokens, done.usage.completion_tokens) == (9020, 4)


def test_top_probabilities_match_llama_server(ours, theirs):
    body = {"prompt": [BOS, *ids_of(words(100))], "n_predict": 12, "n_probs": 5, "temperature": 0}
    got, wanted = (server.complete(**body)["completion_probabilities"] for server in (ours, theirs))
    assert len(got) == 12
    for mine, other in zip(got, wanted, strict=True):
        assert mine | {"logprob": 0, "top_logprobs": 0} == other | {"logprob": 0, "top_logprobs": 0}
        assert [top["logprob"] for top in mine["top_logprobs"]] == pytest.approx(
            [top["logprob"] for top in other["top_logprobs"]], abs=0.03
        )


def shape(value):
    """The paths to all the fields in a value."""
    if isinstance(value, list):
        return {path for item in value for path in shape(item)}
    if isinstance(value, dict):
        return {(key, *path) for key, item in value.items() for path in shape(item) | {()}}
    return set()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/completion", {"prompt": "ab", "n_probs": 2}),
        ("/completion", {"prompt": ["ab", "cd"]}),
        ("/infill", INFILL),
        ("/v1/completions", {"prompt": "ab", "logprobs": 2}),
        ("/v1/chat/completions", {"messages": HELLO, "logprobs": True, "top_logprobs": 2}),
    ],
)
def test_responses_have_llama_servers_fields(ours, theirs, path, body, stream):
    body = body | {"max_tokens": 3}
    got, wanted = (s.events(path, **body) if stream else s.ask(path, body) for s in (ours, theirs))
    assert {path[0] for path in shape(wanted) - shape(got)} <= {"generation_settings"}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/health", None),
        ("/tokenize", {"content": "aé <|im_end|>", "with_pieces": True}),
        ("/tokenize", {"content": "<|im_end|>", "add_special": True, "parse_special": False}),
        ("/detokenize", {"tokens": [BOS, *ids_of("a é"), 3]}),
        ("/apply-template", {"messages": HELLO}),
        ("/apply-template", {"messages": [*HELLO, {"role": "assistant", "content": "Well"}]}),
        (
            "/completion",
            {
                "prompt": ["a", 3, "b"],
                "n_predict": 9,
                "temperature": 0,
                "return_tokens": True,
                "response_fields": ["prompt", "content", "tokens", "stop_type", "tokens_cached"],
            },
        ),
    ],
)
def test_same_response_as_llama_server(ours, theirs, path, body):
    assert ours.ask(path, body) == theirs.ask(path, body)


def test_same_infill_prompt_and_metrics_as_llama_server(ours, theirs):
    got, wanted = (s.ask("/infill", INFILL | {"n_predict": 1})["prompt"] for s in (ours, theirs))
    # llama-server puts BOS after the other files.
    assert got == "<s>" + wanted.replace("<s>", "")
    assert theirs.metrics().keys() <= ours.metrics().keys()


def test_infill(ours, model, toy_model):
    files = "<s><|repo_name|>myproject\n<|file_sep|>a.py\nimport b<|file_sep|>filename\n"
    before, after = "<|fim_prefix|>def f(x", "<|fim_suffix|>):\n"
    body = INFILL | {"n_predict": 3}
    done = ours.ask("/infill", body)
    assert (done["prompt"], len(done["content"])) == (f"{files}{before}{after}<|fim_middle|>", 3)
    assert "'input_suffix' is missing" in ours.refusal("/infill", {"input_prefix": ""})
    assert "'input_extra'" in ours.refusal("/infill", INFILL | {"input_extra": ["a"]})
    with Server("-m", model, "--spm-infill") as server:
        assert server.ask("/infill", body)["prompt"] == f"{files}{after}{before}<|fim_middle|>"
    with Server("-m", toy_model) as server:
        assert "no tokens for filling in" in server.refusal("/infill", body)


def test_a_suffix_fills_in_the_middle(ours):
    marked = "<|fim_prefix|>def f(<|fim_suffix|>):<|fim_middle|>"
    wanted = ours.complete(prompt=marked, temperature=0, n_predict=9)["content"]
    body = {"prompt": "def f(", "suffix": "):", "temperature": 0, "max_tokens": 9, "stream": False}
    assert ours.ask("/v1/completions", body)["choices"][0]["text"] == wanted
    assert ours.ask("/api/generate", body)["response"] == wanted
    assert ours.ask("/api/generate", body | {"suffix": "", "raw": True})["response"] != wanted
    shown = ours.ask("/api/show", {})
    assert "insert" in shown["capabilities"] and ".Suffix" in shown["template"]


def test_echo(ours):
    body = {"prompt": ["a <s>b", ids_of("cd")], "n": 2, "temperature": 0, "max_tokens": 3}
    plain = [choice["text"] for choice in ours.ask("/v1/completions", body)["choices"]]
    wanted = [p + text for p, text in zip(["a <s>b"] * 2 + ["cd"] * 2, plain, strict=True)]
    assert [
        c["text"] for c in ours.ask("/v1/completions", body | {"echo": True})["choices"]
    ] == wanted
    streamed = [""] * 4
    for event in ours.events("/v1/completions", echo=True, **body):
        streamed[event["choices"][0]["index"]] += event["choices"][0]["text"]
    assert streamed == wanted
    assert "'echo'" in ours.refusal("/v1/completions", body | {"echo": True, "logprobs": 1})


def test_llama_vims_requests(ours):
    common = INFILL | {"id_slot": 0, "stream": False, "cache_prompt": True, "t_max_prompt_ms": 500}
    common["input_extra"] = [{"text": words(100, 7), "time": [1, 2], "filename": "a.py"}]
    warming = {"n_predict": 0, "samplers": [], "t_max_predict_ms": 1, "response_fields": [""]}
    assert ours.ask("/infill", common | warming) == {}
    wanted = ["content", "timings/cache_n", "truncated", "tokens_cached"]
    body = {"n_predict": 128, "stop": [], "n_cmpl": 1, "n_indent": 4, "t_max_predict_ms": 250}
    body |= {"top_k": 40, "top_p": 0.9, "samplers": ["top_k", "top_p", "infill"]}
    done = ours.ask("/infill", common | body | {"response_fields": wanted})
    assert list(done) == wanted
    assert done["timings/cache_n"] >= 128


def test_an_editors_limits_on_lines(ours):
    body = {"prompt": "a", "grammar": r'root ::= "x\n\t  y\n  z\n w"'}
    for limit, text in [
        ({"n_indent": 1, "t_max_predict_ms": 1e9}, "x\n\t  y\n  z\n w"),
        ({"n_indent": 2}, "x\n\t  y\n  z\n "),
        ({"n_indent": 3}, "x\n\t  y\n  "),
        ({"t_max_predict_ms": 1e-6}, "x\n"),
    ]:
        done = ours.complete(**body, **limit)
        assert (done["content"], done["stop_type"]) == (text, "eos" if "w" in text else "limit")


def test_each_way_to_stop_is_reported(ours):
    body = {"prompt": "ab", "temperature": 0}
    text = ours.complete(n_predict=30, **body)["content"]
    done = ours.complete(stop=[text[10:]], **body)
    assert (done["content"], done["stop_type"], done["stopping_word"]) == (
        text[:10],
        "word",
        text[10:],
    )
    done = ours.complete(prompt=words(500))
    assert (done["stop_type"], done["truncated"], done["tokens_predicted"]) == ("limit", True, 12)
    assert ours.complete(prompt="a", logit_bias=[[2, 1000]])["stop_type"] == "eos"


def test_a_list_of_samplers_leaves_steps_out(ours):
    body = {"prompt": "a", "n_predict": 30, "seed": 1, "temperature": 2}
    listed = ours.complete(top_k=1, samplers=["top_p", "min_p", "temperature"], **body)["content"]
    assert listed == ours.complete(top_k=0, **body)["content"]
    assert listed != ours.complete(top_k=1, **body)["content"]


def test_flags_are_the_defaults_of_requests(ours, model, tmp_path):
    template = tmp_path / "my template.jinja"
    template.write_text("{{ word }} {{ enable_thinking }} {{ messages|join(' ', 'content') }}")
    flags = ["-n", 7, "--temp", 0, "--no-cache-prompt", "--no-prefill-assistant", "-np", 3]
    flags += ["--chat-template-file", template, "--chat-template-kwargs", '{"word": "a"}']
    with Server("-m", model, *flags, "--reasoning", "off") as server:
        props = server.ask("/props")
        assert (props["total_slots"], props["chat_template"]) == (3, template.read_text())
        assert props["device"].startswith("cpu: ")
        prompt = words(100)
        for _ in range(2):
            done = server.complete(prompt=prompt)
        assert done["content"] == ours.complete(prompt=prompt, n_predict=7, top_k=1)["content"]
        assert done["timings"]["cache_n"] == 0
        assert len(server.complete(prompt=prompt, max_tokens=9)["content"]) == 9
        body = {"messages": [*HELLO, {"role": "assistant", "content": "z"}]}
        assert server.ask("/apply-template", body)["prompt"] == "a False hello z"
        body["chat_template_kwargs"] = {"enable_thinking": True}
        assert server.ask("/apply-template", body)["prompt"] == "a True hello z"


def test_a_grammar_flag_holds_unless_the_request_has_its_own(model):
    with Server("-m", model, "--grammar", 'root ::= "yes"') as server:
        assert server.complete(prompt="a", grammar=None)["content"] == "yes"
        assert server.complete(prompt="a", json_schema={"const": 1})["content"].strip() == "1"
    with Server("-m", model, "--json-schema", '{"const": 2}') as server:
        assert server.complete(prompt="a")["content"].strip() == "2"


def test_flags_without_effect_get_one_line_each(model):
    quiet = "--jinja -cb --metrics -fa on --no-context-shift -kvu --no-mmproj"
    noisy = ["--cache-reuse 256", "--threads-http 4", "--slots", "-ngld 9", "--mlock"]
    with Server("-m", model, *quiet.split(), *" ".join(noisy).split()) as server:
        assert re.findall(r"warning: (.*) has no effect: ", server.log()) == noisy
    assert "--no-jinja" in refusal("serve", "-m", model, "--no-jinja", status=2)[0]


def test_the_page_can_be_turned_off(ours, model):
    page = ours.fetch("/")
    assert page.getheader("Content-Type").startswith("text/html")
    assert "default-src 'none'" in page.getheader("Content-Security-Policy")
    with Server("-m", model, "--no-webui") as server:
        server.refusal("/", status=404)


def test_a_model_with_no_template_still_continues_text(tmp_path):
    model = write_model(tmp_path / "base.gguf", keys={"tokenizer.chat_template": None})
    with Server("-m", model) as server:
        assert "<|im_start|>user" in server.ask("/apply-template", {"messages": HELLO})["prompt"]
        assert server.complete(prompt="a", n_predict=2)["tokens_predicted"] == 2
        assert "<|im_start|>" in server.ask("/props")["chat_template"]

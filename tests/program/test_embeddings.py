"""Embedding models and rerankers: their arithmetic, `keel embed`, the routes and the library."""

import base64
import ctypes
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

from converted import convert, edit_json
from embedding_models import EMBEDDERS, FAMILIES, LONGEST, RERANKERS, Checkpoint, passages
from family_checks import gpus_of
from harness import BUILD, keel, refusal
from model_files import relative_error
from serving import HELLO, Server

# They end before, at and after the edges of pages and of Gemma's window.
TEXTS = passages(0, 150, 28, 29, 30, 31, 70, 5, 33, 34, 36, 9)
QUERY = "yes, or no"
TOO_LONG = "a " * LONGEST


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """made(NAME) is a checkpoint, whose `path` is its GGUF file."""
    parent = tmp_path_factory.mktemp("embedders")
    (parent / "files").mkdir()

    @cache
    def make(name):
        checkpoint = Checkpoint(name, parent)
        checkpoint.path = convert(checkpoint.folder, parent / "files" / f"{name}.gguf")
        return checkpoint

    return make


def embed(path, texts, *flags, device="cpu", env=None):
    lines = "\n".join(texts)
    done = keel("embed", path, "--device", device, "-t", 2, *flags, stdin=lines, env=env)
    assert "cannot run" not in done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def check_family(checkpoint, texts, *flags, **where):
    if checkpoint.pooling:
        got = embed(checkpoint.path, texts, "--embd-normalize", -1, *flags, **where)
        wanted = np.array([checkpoint.embed(text) for text in texts])
        assert relative_error(np.array(got), wanted, axis=1) < 2e-3, where
    else:
        got = embed(checkpoint.path, texts, "--query", QUERY, *flags, **where)
        wanted = [checkpoint.score(QUERY, text) for text in texts]
        assert np.ptp(wanted) > 0.01
        assert got == pytest.approx(wanted, abs=1e-3), where


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_matches_transformers(made, name):
    check_family(made(name), TEXTS)
    check_family(made(name), TEXTS, "-b", 100, device="reference")


@pytest.mark.parametrize("name", ["nomic-bert", "gemma-embedding", "qwen3", "bert-reranker"])
def test_every_back_end(made, name, tier_machines, tmp_path):
    for device, env in gpus_of(tier_machines, tmp_path).items():
        check_family(made(name), TEXTS[2:8], "-b", 100, "-c", 100, device=device, env=env)


def test_each_pooling_can_be_asked_for(made):
    bert, text = made("bert"), TEXTS[2]
    states = bert.hidden_states(text).numpy()
    for pooling, wanted in {"none": states, "mean": unit(states.mean(0))}.items():
        got = embed(bert.path, [TEXTS[0], text], "--pooling", pooling)[1]
        assert relative_error(np.array(got), wanted) < 2e-3
    short = embed(bert.path, [text], "--pooling", "last", "--dimensions", 10)[0]
    assert relative_error(np.array(short), unit(states[-1, :10])) < 2e-3


def test_lines(made):
    path = made("bert").path
    plain = embed(path, ["ab", "", "c", ""])
    assert len(plain) == 3
    assert embed(path, ["\ufeffab\r", "\r", "c"], "-b", 1) == pytest.approx(
        np.array(plain), abs=1e-3
    )
    done = keel("embed", path, stdin=f"ab\n{TOO_LONG}\nc", status=1)
    assert len(done.stdout.splitlines()) == 1
    assert (
        f"line 2: it has {LONGEST + 2} tokens, but the model takes at most {LONGEST}" in done.stderr
    )
    cut, fitting = embed(path, [TOO_LONG + "b", "a " * (LONGEST - 2)], "--truncate", "-b", 16)
    assert cut == fitting


def test_lines_as_editors_save_them(made):
    command = "embed", made("bert").path, "-dev", "cpu", "-t", 1
    text = "ab é\r\n\r\n\u0a05\u4e00\u0a05 c"  # in UTF-16, a newline's bytes out of step
    plain = keel(*command, stdin=text).stdout
    assert len(plain.splitlines()) == 3
    for encoding in ("utf-16-le", "utf-16-be"):
        assert keel(*command, stdin=f"\ufeff{text}".encode(encoding)).stdout == plain
    assert "line 1: it is not UTF-8" in refusal(*command, stdin="café\n".encode("cp1252"))[0]
    assert "end in CR" in refusal(*command, stdin="a\rb\r")[0]


def test_a_model_does_only_its_own_work(made, toy_model):
    assert "writes no text" in refusal("run", made("qwen3").path, "-p", "a")[0]
    assert "no pooling" in refusal("embed", toy_model, "-p", "a", status=2)[0]
    assert len(embed(toy_model, ["a"], "--pooling", "last")) == 1
    assert "--query" in refusal("embed", made("bert-reranker").path, "-p", "a", status=2)[1]
    assert "It can run" in keel("inspect", made("bert").path, "--device", "cpu").stdout


@pytest.mark.parametrize(
    ("name", "tensor"), [("Qwen3-Reranker", b"cls.output.weight"), ("bert-reranker", b"cls.weight")]
)
def test_a_reranker_without_its_head_is_refused(made, name, tensor, tmp_path):
    path = tmp_path / "headless.gguf"
    path.write_bytes(made(name).path.read_bytes().replace(tensor, tensor.replace(b"w", b"_")))
    assert f"lacks the tensor {tensor.decode()}" in refusal("embed", path, "--query", "a")[0]


@pytest.mark.parametrize(
    ("file", "change", "named"),
    [
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "pooling"),
        ("2_Dense/config.json", {"activation_function": "torch.nn.Tanh"}, "activation"),
    ],
)
def test_a_module_that_gguf_cannot_hold_is_refused(made, file, change, named, tmp_path):
    folder = shutil.copytree(made("gemma-embedding").folder, tmp_path / "model")
    edit_json(folder / file, lambda settings: settings.update(change))
    assert named in refusal("convert", folder, tmp_path / "out.gguf")[0]


def test_ollamas_embeddinggemma(made, tmp_path):
    gguf = pytest.importorskip("gguf")
    ours, path = made("gemma-embedding").path, tmp_path / "ollama.gguf"
    source, out = gguf.GGUFReader(ours), gguf.GGUFWriter(path, "gemma3")
    for key, field in source.fields.items():
        if not key.startswith(("GGUF.", "general.")) and not key.endswith("causal"):
            out.add_key_value(
                key.replace("gemma-embedding", "gemma3"), field.contents(), *field.types
            )
    names = {"dense_2": "dense.0", "dense_3": "dense.1", "output_norm": "norm"}
    for tensor in source.tensors:
        stem = tensor.name.removesuffix(".weight")
        out.add_tensor(f"{names.get(stem, stem)}.weight", tensor.data)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    assert embed(path, TEXTS) == embed(ours, TEXTS)


# The server


@pytest.fixture(scope="module")
def server(made, toy_model):
    folder = made(EMBEDDERS[0]).path.parent
    made(RERANKERS[0])
    shutil.copy(toy_model, folder / "chat.gguf")
    with Server("--models-dir", folder, "-ub", 16, "-c", LONGEST) as running:
        yield running


@pytest.fixture(scope="module")
def vectors(made):
    return np.array([made("bert").embed(text) for text in TEXTS])


def near(wanted):
    return pytest.approx(np.array(wanted), abs=2e-3)


def test_openais_route(server, made, vectors):
    create, ids = (
        server.client(strict=False).embeddings.create,
        made("bert").tokenizer.encode(TEXTS[1]).ids,
    )
    answer = create(model="bert", input=TEXTS)
    assert [item.index for item in answer.data] == list(range(len(TEXTS)))
    assert [item.embedding for item in answer.data] == near(unit(vectors))
    for given in TEXTS[1], ids, [ids]:
        answer = create(model="bert", input=given, dimensions=20, encoding_format="float")
        assert answer.data[0].embedding == near(unit(vectors[1, :20]))
        assert answer.usage.prompt_tokens == len(ids)
    body = {"model": "bert", "input": TEXTS[1]}
    packed = server.ask("/v1/embeddings", body | {"encoding_format": "base64"})["data"][0]
    printed = server.ask("/v1/embeddings", body)["data"][0]["embedding"]
    assert base64.b64decode(packed["embedding"]) == np.float32(printed).tobytes()


def test_llama_servers_route(server, vectors):
    answer = server.ask("/embedding", {"model": "bert", "content": TEXTS, "embd_normalize": 1})
    assert [item["embedding"][0] for item in answer] == near(vectors / abs(vectors).sum(1)[:, None])
    with_picture = {"model": "bert", "content": "a", "image_data": [{"data": "AAAA"}]}
    assert "'image_data'" in server.refusal("/embedding", with_picture)


def test_ollamas_routes(server, vectors):
    client = pytest.importorskip("ollama").Client(f"127.0.0.1:{server.port}", trust_env=False)
    assert client.embed("bert", TEXTS).embeddings == near(unit(vectors))
    assert client.embed("bert", TOO_LONG).prompt_eval_count == LONGEST
    assert client.embed("bert", "").embeddings == []
    assert client.embeddings("bert", TEXTS[1]).embedding == near(vectors[1])
    assert client.show("bert").capabilities == ["embedding"]
    body = {"model": "bert", "input": TOO_LONG, "truncate": False}
    assert "input 0" in server.ask("/api/embed", body, status=400)["error"]


def test_reranking(server, made):
    scores = np.array([made("bert-reranker").score(QUERY, text) for text in TEXTS])
    best = np.argsort(-scores)[:3].tolist()
    body = {"model": "bert-reranker", "query": QUERY, "top_n": 3}
    results = server.ask("/v1/rerank", body | {"documents": TEXTS, "return_documents": True})[
        "results"
    ]
    assert [(r["index"], r["document"]["text"]) for r in results] == [(i, TEXTS[i]) for i in best]
    assert [r["relevance_score"] for r in results] == near(scores[best])
    assert [r["score"] for r in server.ask("/rerank", body | {"texts": TEXTS})] == near(
        scores[best]
    )
    body["documents"] = ["a", {"text": TOO_LONG}]
    assert "document 1" in server.refusal("/v1/rerank", body)
    assert len(server.ask("/v1/rerank", body | {"truncate": True})["results"]) == 2
    assert "shorten" in server.refusal("/v1/rerank", body | {"truncate": True, "query": TOO_LONG})


def test_a_long_input_is_named_with_both_lengths(server):
    error = server.ask("/v1/embeddings", {"model": "bert", "input": ["a", TOO_LONG]}, status=400)[
        "error"
    ]
    assert error["message"].startswith(f"input 1: it has {LONGEST + 2} tokens")
    assert (error["n_prompt_tokens"], error["n_ctx"]) == (LONGEST + 2, LONGEST)


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        ("/v1/embeddings", {"input": []}, "'input'"),
        ("/v1/embeddings", {"input": [[]]}, "input 0"),
        ("/v1/embeddings", {"input": ["a", {}]}, "input 1"),
        ("/v1/embeddings", {"input": [300]}, "token"),
        ("/v1/embeddings", {"input": "a", "dimensions": 65}, "'dimensions'"),
        ("/v1/embeddings", {"input": "a", "encoding_format": "hex"}, "'encoding_format'"),
        ("/v1/embeddings", {"input": ["a"] * 16385}, "16384"),
        ("/v1/embeddings", {"input": "a", "model": "chat"}, "no embeddings"),
        ("/v1/embeddings", {"input": "a", "model": "bert-reranker"}, "no embeddings"),
        ("/v1/rerank", {"query": "a", "documents": ["a"]}, "no reranker"),
        ("/v1/rerank", {"query": "a", "documents": [1], "model": "bert-reranker"}, "'documents'"),
        (
            "/v1/rerank",
            {"query": " " * 70000, "documents": [""] * 1000, "model": "bert-reranker"},
            "64 MiB",
        ),
        ("/v1/chat/completions", {"messages": HELLO}, "writes no text"),
    ],
)
def test_bad_requests(server, path, body, named):
    assert named in server.refusal(path, {"model": "bert"} | body)


def test_clients_share_batches_and_get_their_own_results(made, vectors):
    long, count = passages(180)[0], 3000
    with Server(made("bert").path) as alone, ThreadPoolExecutor(len(TEXTS)) as pool:
        corpus = alone.send("/v1/embeddings", {"input": [long] * count * 5})
        alone.wait_for(requests_processing=1)
        answers = pool.map(lambda text: alone.ask("/v1/embeddings", {"input": text}), TEXTS)
        assert [answer["data"][0]["embedding"] for answer in answers] == near(unit(vectors))
        assert alone.metrics()["requests_processing"] == 1
        corpus.close()
        alone.wait_until_idle()
        assert alone.metrics()["prompt_tokens_total"] < count * 5 * 100
        assert not alone.ask("/props")["is_sleeping"]


# The library


def test_the_library(made, vectors):
    library, error = ctypes.CDLL(BUILD / "libkeel.so"), ctypes.create_string_buffer(4096)

    def compute(name, function, shape, texts, *before, flags=0):
        model, embedder = ctypes.c_void_p(), ctypes.c_void_p()
        assert library.keel_model_open(bytes(made(name).path), ctypes.byref(model), error) == 0
        assert library.keel_embedder_create(model, None, ctypes.byref(embedder), error) == 0
        library.keel_model_free(model)
        results = np.zeros(shape, np.float32)
        strings = (ctypes.c_char_p * len(texts))(*map(str.encode, texts))
        count, room = ctypes.c_size_t(len(texts)), ctypes.c_void_p(results.ctypes.data)
        status = function(embedder, *before, strings, count, flags, room, error)
        library.keel_embedder_free(embedder)
        return None if status else results

    assert compute("bert", library.keel_embed, vectors.shape, TEXTS) == near(unit(vectors))
    assert compute("bert", library.keel_embed, 128, ["a", TOO_LONG]) is None
    assert b"text 1: it has" in error.raw
    assert compute("bert", library.keel_embed, 128, ["a", TOO_LONG], flags=1) is not None
    assert compute("bert", library.keel_rerank, 1, ["a"], b"a") is None
    scores = compute("bert-reranker", library.keel_rerank, len(TEXTS), TEXTS, QUERY.encode())
    assert scores == near([made("bert-reranker").score(QUERY, text) for text in TEXTS])

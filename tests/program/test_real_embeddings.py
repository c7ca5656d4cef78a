"""MiniLM's embedding model and reranker with their real weights, and the tokenizers of encoders."""

import json
import random

import numpy as np
import pytest

from converted import convert
from harness import keel

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
QUERY = "How many people live in Berlin?"
TEXTS = [
    "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 km².",
    "Berlin is well known for its museums.",
    "",
    "Ça coûte 5 €, naïve İstanbul; 東京は日本の首都です。 서울 🙂 ﬁn\u00a0de\u200bsiècle",
    "The keel runs along the bottom of a ship's hull, from the bow to the stern. " * 25,
]


def download(repository, *patterns):
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.snapshot_download(repository, allow_patterns=["*.json", *patterns])
    except OSError as error:
        pytest.skip(f"cannot download the encoder {repository}: {error}")


def both_results(repository, kind, tmp_path, *query):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    folder = download(repository, "model.safetensors")
    path = convert(folder, tmp_path / "model.gguf")
    flags = ["--query", *query] if query else []
    printed = keel("embed", path, "--device", "cpu", "-t", 2, *flags, stdin="\n".join(TEXTS)).stdout
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = getattr(transformers, kind).from_pretrained(folder)
    with torch.no_grad():
        inputs = [
            tokenizer(*([each] for each in (*query, text)), return_tensors="pt") for text in TEXTS
        ]
        wanted = [model(**given)[0][0].mean(0).numpy() for given in inputs]
    return np.array([json.loads(line) for line in printed.splitlines()]), np.array(wanted)


def test_the_embeddings_are_those_of_transformers(tmp_path):
    got, wanted = both_results(EMBEDDER, "BertModel", tmp_path)
    assert min((got * wanted).sum(1) / np.linalg.norm(wanted, axis=1)) > 0.9999


def test_the_scores_are_those_of_transformers(tmp_path):
    got, wanted = both_results(RERANKER, "BertForSequenceClassification", tmp_path, QUERY)
    assert got == pytest.approx(wanted, abs=0.01)


@pytest.mark.parametrize("repository", [EMBEDDER, MULTILINGUAL])
def test_the_tokens_are_those_of_tokenizers(repository, tmp_path):
    transformers, tokenizers = (
        pytest.importorskip("transformers"),
        pytest.importorskip("tokenizers"),
    )
    tokenizer = tokenizers.Tokenizer.from_file(f"{download(repository)}/tokenizer.json")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    sizes = {"hidden_size": 2, "intermediate_size": 2, "num_hidden_layers": 1}
    config = transformers.BertConfig(
        vocab_size=tokenizer.get_vocab_size(), num_attention_heads=1, **sizes
    )
    transformers.BertModel(config).save_pretrained(tmp_path)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    chance = random.Random(0)
    letters = [
        *"".join(TEXTS[:4]),
        *"\t\n\r\x01ßЖжλΩ«»—…①Ａ\u3000𐀀𐀁$+^|",
        "a" * 101,
        "[SEP]",
        "</s>",
    ]
    text = " ".join(TEXTS) + "".join(chance.choices(letters, k=20000))
    path = convert(tmp_path, tmp_path / "model.gguf")
    assert (
        json.loads(keel("tokenize", path, "--ids", "--stdin", stdin=text).stdout)
        == tokenizer.encode(text).ids
    )

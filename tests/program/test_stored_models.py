"""keel list, pull and rm, and running what other programs have stored."""

import json
import sys

import pytest

from fake_hub import REPO, sha256
from harness import keel, refusal, run
from serving import HELLO, Server
from tiny_models import save_checkpoint
from toy_gguf import random_tensors, write_model
from vision_models import Seeing

ASK = ["-n", 12, "-s", 1, "--ignore-eos"]


@pytest.fixture
def home(empty_hub, tmp_path, monkeypatch):
    folder = tmp_path / "Zoë's home"
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("KEEL_TEST_ROOT", str(tmp_path / "root"))
    monkeypatch.delenv("OLLAMA_MODELS", raising=False)
    return folder


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def put_in_ollama(home, name, **layers):
    store = home / ".ollama/models"
    listed = []
    for kind, data in layers.items():
        put(store / "blobs" / f"sha256-{sha256(data)}", data)
        listed.append(
            {
                "mediaType": f"application/vnd.ollama.image.{kind}",
                "digest": f"sha256:{sha256(data)}",
            }
        )
    manifest = json.dumps({"schemaVersion": 2, "layers": listed})
    put(store / "manifests/registry.ollama.ai" / name, manifest.encode())


def listed(*flags):
    found = json.loads(keel("list", "--json", "-dev", "cpu", *flags).stdout)["models"]
    return {model["name"]: model for model in found}


def files_under(folder):
    return {path for path in folder.rglob("*") if not path.is_dir() and ".locks" not in path.parts}


def test_lists_every_store_and_runs_each_by_name(home, toy_model):
    assert "found no models" in keel("list").stderr
    data = toy_model.read_bytes()
    put_in_ollama(home, "library/toy/4b", model=data)
    put_in_ollama(home, "someone/other/latest", model=data)
    put_in_ollama(home, "library/broken/latest", model=b"GGUF and no more")
    put(home / ".ollama/models/manifests/registry.ollama.ai/library/torn/latest", b'{"lay')
    put(home / ".lmstudio/models/maker/Toy-GGUF/Toy-Q8_0.gguf", data)
    put(home / ".lmstudio/models/maker/Toy-GGUF/toy-imatrix.gguf", data)
    put(home / ".cache/llama.cpp/maker_toy_toy-F16.gguf", data)

    models = listed()
    assert {name: (model["store"], model["fit"]) for name, model in models.items()} == {
        "toy:4b": ("ollama", "cpu"),
        "someone/other:latest": ("ollama", "cpu"),
        "broken:latest": ("ollama", "unusable"),
        "maker/Toy-GGUF:Q8_0": ("lmstudio", "cpu"),
        "maker_toy_toy-F16": ("llama.cpp", "cpu"),
    }
    assert models["toy:4b"]["bytes"] == len(data)
    assert len(keel("list", "-dev", "cpu").stdout.splitlines()) == 1 + len(models)
    expected = keel("run", "-m", toy_model, "-p", "hello", *ASK).stdout
    for name in ("toy:4b", "toy", "someone/other", "maker/toy-gguf:q8_0", "maker_toy_toy-F16"):
        assert keel("run", name, "hello", *ASK).stdout == expected
    assert "keel list" in refusal("run", "toy:8b", "hello")[1]
    put_in_ollama(home, "library/toy/9b", model=data)
    cause, remedy = refusal("run", "toy", "hello", status=2)
    assert cause == "several models are named toy" and remedy.endswith("toy:4b")


def test_a_modelfile_s_settings_are_defaults(home, toy_model):
    settings = json.dumps({"temperature": 3, "top_k": 5, "num_ctx": 8}).encode()
    put_in_ollama(
        home, "library/a/latest", model=toy_model.read_bytes(), params=settings, system=b"Be"
    )

    def answer(model, *flags):
        return keel("run", model, "hello", *ASK, *flags).stdout

    assert answer("a") == answer(toy_model, "--temp", 3, "--top-k", 5, "-sys", "Be")
    assert answer("a") != answer(toy_model)
    given = ["--temp", 0, "-sys", "Other"]
    assert answer("a", *given) == answer(toy_model, *given)
    assert answer("a", "--raw") == answer(toy_model, "--temp", 3, "--top-k", 5, "--raw")


def test_a_modelfile_s_messages_start_every_conversation(home, toy_model, tmp_path):
    saved = [{"role": "user", "content": "first"}, {"role": "assistant", "content": "second"}]
    layers = {"system": b"Be", "messages": json.dumps(saved).encode()}
    put_in_ollama(home, "library/a/latest", model=toy_model.read_bytes(), **layers)
    stored, own = ([{"role": "system", "content": text}] for text in ("Be", "Other"))

    def prompt(server, messages):
        return server.ask("/apply-template", {"messages": messages})["prompt"]

    def generate(server, **more):
        body = {"model": "a", "prompt": "hello", "stream": False, "options": {"num_predict": 1}}
        return server.ask("/api/generate", body | more)["context"]

    with Server("-m", toy_model) as plain, Server("a") as server:
        whole = prompt(plain, stored + saved + HELLO)
        assert prompt(server, HELLO) == whole
        assert prompt(server, own + HELLO) == prompt(plain, own + saved + HELLO)
        tokens = generate(server, context=generate(server))
        assert server.ask("/detokenize", {"tokens": tokens})["content"].count("second") == 1
    asked = HELLO[0]["content"]
    assert keel("run", "a", asked, *ASK).stdout == keel("run", "a", "--raw", whole, *ASK).stdout
    for text in "[", "{}", '[{"role": "user"}]', json.dumps([saved[0] | {"images": ["AAAA"]}]):
        (tmp_path / "messages").write_text(text)
        cause, _ = refusal("run", "a", "hello", "--messages-file", tmp_path / "messages")
        assert "is not a JSON array of messages" in cause


def test_a_server_offers_every_store(home, empty_hub, toy_model):
    settings = json.dumps({"top_k": 5}).encode()
    with Server() as server:
        assert "keel pull" in server.refusal("/models/load", {"model": "a"}, status=404)
        put_in_ollama(
            home, "library/a/latest", model=toy_model.read_bytes(), params=settings, system=b"Be"
        )
        empty_hub.files["toy-Q8_0.gguf"] = toy_model.read_bytes()
        keel("pull", f"{REPO}:Q8_0")
        names = [model["name"] for model in server.ask("/api/tags")["models"]]
        assert sorted(names) == ["a:latest", f"{REPO}:Q8_0"]
        for name, top_k in [("a", 5), (REPO, 40)]:
            assert server.ask("/api/show", {"model": name})["details"]["family"] == "llama"
            prompt = server.ask("/apply-template", {"model": name, "messages": HELLO})["prompt"]
            assert ("system\nBe" in prompt) == (name == "a")
            done = server.complete(model=name, prompt="a", n_predict=1)
            assert done["generation_settings"]["top_k"] == top_k


def test_a_projector_or_a_draft_that_keel_cannot_use_leaves_the_model_its_text(home, toy_model):
    layers = {"model": toy_model.read_bytes(), "projector": b"GGUF?", "draft": b"GGUF!"}
    put_in_ollama(home, "library/a/latest", **layers)
    done = keel("run", "a", "hello", *ASK)
    assert done.stdout == keel("run", toy_model, "hello", *ASK).stdout
    assert "MTP file is not used" in done.stderr
    with Server("a") as server:
        assert "will take no pictures" in server.log()


def test_a_server_of_one_model_keeps_its_name(home, toy_model):
    put_in_ollama(home, "library/toy/4b", model=toy_model.read_bytes())
    with Server("toy") as server:
        assert [model["name"] for model in server.ask("/api/tags")["models"]] == ["toy:4b"]


@pytest.mark.parametrize("is_converted", [False, True])
def test_a_pulled_model_is_known_to_see_before_it_is_loaded(
    home, empty_hub, tmp_path, is_converted
):
    model = Seeing("gemma3", tmp_path)
    published = {"m-Q8_0.gguf": model.path, "mmproj-F16.gguf": model.projector}
    files = (
        {path.name: path for path in (tmp_path / "checkpoint").iterdir()}
        if is_converted
        else published
    )
    empty_hub.files |= {name: path.read_bytes() for name, path in files.items()}
    keel("pull", f"{REPO}:Q8_0")
    with Server() as server:
        assert "vision" in server.ask("/api/show", {"model": REPO})["capabilities"]


def test_a_folder_of_models(home, toy_model):
    put(home / "m/one.gguf", toy_model.read_bytes())
    put(home / "m/two/any-Q4_0.gguf", toy_model.read_bytes())
    assert list(listed("--models-dir", home / "m")) == ["one", "two"]
    assert "no folder" in refusal("list", "--models-dir", home / "absent")[0]


def test_pull_run_and_remove(home, empty_hub, toy_model, tmp_path):
    other = write_model(tmp_path / "other.gguf", random_tensors(1))
    empty_hub.files |= {"m-Q8_0.gguf": toy_model.read_bytes(), "m-F16.gguf": other.read_bytes()}
    paths = keel("pull", f"{REPO}:Q8_0", f"{REPO}:F16").stdout.splitlines()
    assert {model["path"] for model in listed().values()} == set(paths)
    asked = len(empty_hub.requests)
    assert keel("run", f"{REPO}:F16", "hi", *ASK).stdout == keel("run", other, "hi", *ASK).stdout
    assert len(empty_hub.requests) == asked

    assert "no single model" in refusal("rm", REPO)[0]
    refusal("rm", f"{REPO}:F16", "mistyped")
    assert len(listed()) == 2
    keel("rm", f"{REPO}:F16")
    assert list(listed()) == [f"{REPO}:Q8_0"]
    keel("rm", REPO)
    assert files_under(empty_hub.cache) == set()


def test_a_conversion_is_listed_and_removed_with_its_sources(home, empty_hub, tmp_path):
    save_checkpoint("llama", tmp_path / "source")
    empty_hub.files |= {path.name: path.read_bytes() for path in (tmp_path / "source").iterdir()}
    keel("pull", f"{REPO}:F16", f"{REPO}:F32")
    keel("rm", f"{REPO}:F16")
    assert list(listed()) == [f"{REPO}:F32"]
    assert (empty_hub.folder / "snapshots" / empty_hub.commit / "config.json").exists()
    keel("rm", REPO)
    assert files_under(empty_hub.cache) == set()


def test_rm_leaves_what_other_programs_stored(home, empty_hub, toy_model, tmp_path):
    pytest.importorskip("huggingface_hub")
    other = write_model(tmp_path / "other.gguf", random_tensors(1))
    empty_hub.files |= {"m-Q8_0.gguf": toy_model.read_bytes(), "m-F16.gguf": other.read_bytes()}
    fetch = f"import huggingface_hub as hf; hf.hf_hub_download('{REPO}', 'm-F16.gguf')"
    run(
        sys.executable,
        "-c",
        fetch,
        env={"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"},
    )
    keel("pull", f"{REPO}:F16", f"{REPO}:Q8_0")
    put_in_ollama(home, "library/toy/4b", model=toy_model.read_bytes())
    before = files_under(home)

    assert "`ollama rm toy:4b`" in refusal("rm", "toy:4b")[1]
    assert "hf cache rm" in refusal("rm", f"{REPO}:F16")[1]
    keel("rm", f"{REPO}:Q8_0")
    assert list(listed()) == [f"{REPO}:F16", "toy:4b"] and files_under(home) == before
    scan = "import huggingface_hub as hf; c = hf.scan_cache_dir(); print(len(c.repos), c.warnings)"
    assert run(sys.executable, "-c", scan).stdout == "1 []\n"

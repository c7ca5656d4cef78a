"""Downloads into the cache, against a local server, huggingface_hub, and once the real Hub."""

import fcntl
import hashlib
import json
import os
import shutil
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from downloads import (
    DATA,
    NAME,
    NO_ACCESS,
    TOKEN,
    flip_a_bit,
    get,
    python_hub,
    ranges,
    refusal,
)
from fake_hub import REPO, Reply, sha256
from faults import check_ending, fault_variables, places, run_faulty
from harness import BUILD, REAL_MODEL, keel, tool
from tiny_models import save_checkpoint
from toy_gguf import write_model
from vision_models import Seeing


def test_downloads_once_into_the_cache_layout(hub):
    done = tool("hub_get", REPO)
    path = hub.folder / "snapshots" / hub.commit / NAME
    assert done.stdout == f"{path}\n"
    assert f"progress: downloading {NAME} {len(DATA)}" in done.stderr
    assert os.readlink(path) == f"../../blobs/{sha256(DATA)}"
    assert path.read_bytes() == DATA
    assert get() == path
    assert hub.downloaded() == [NAME]


def test_all_shards_from_a_subfolder_of_a_paginated_listing(hub):
    shards = [f"Q8_0/deep/my módel #1?-Q8_0-0000{n}-of-00003.gguf" for n in (1, 2, 3)]
    hub.files |= {name: name.encode() for name in shards}
    hub.page_size = 2
    path = get(f"hf.co/{REPO}:q8_0")
    assert path == hub.folder / "snapshots" / hub.commit / shards[0]
    assert [file.read_text() for file in sorted(path.parent.iterdir())] == shards
    assert hub.downloaded() == shards
    assert get(file=shards[2], offline=1) == path
    (path.parent / Path(shards[1]).name).resolve().unlink()
    assert "00002-of-00003.gguf is missing" in refusal(f"{REPO}:Q8_0", offline=1)
    assert get(f"{REPO}:Q8_0") == path
    assert hub.downloaded()[3:] == [shards[1]]


def test_a_file_outside_git_lfs_is_checked_by_its_git_hash(hub):
    hub.files = {"tiny.GGUF": b"hello\n"}
    hub.fault("/resolve/", {"body": b"jello\n"})
    assert "has the hash" in refusal()
    assert get().resolve().name == "ce013625030ba8dba906f756967f9e9ca394464a"  # git hash-object


def test_a_new_commit_fetches_only_what_changed(hub):
    first = get()
    hub.files["README.md"] = b"new"
    assert get() != first
    assert hub.downloaded() == [NAME]
    hub.files[NAME] = b"repaired"
    assert get().read_bytes() == get(offline=1).read_bytes() == b"repaired"


def test_a_blob_of_the_wrong_size_is_fetched_again(hub):
    get().write_bytes(b"cut short")
    assert get().read_bytes() == DATA


def is_hashed(env=None):
    """A run that hashes a file is cancelled there."""
    command = [BUILD / "tests/hub_get", REPO, "cancel_on=checking", "offline=1"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}))
    assert done.returncode == 0 or "was interrupted" in done.stderr, done.stderr
    return done.returncode != 0


@pytest.mark.parametrize("converts", [False, True])
def test_weights_are_hashed_again_only_if_they_changed(hub, tmp_path, request, converts):
    hub.files = {NAME: write_model(tmp_path / NAME).read_bytes()}
    if converts:
        hub.files = request.getfixturevalue("checkpoint")
    path = get()
    right = path.read_bytes()
    assert not is_hashed()
    path.touch()
    assert is_hashed() and get() == path and not is_hashed()
    flip_a_bit(path)
    assert "is set aside" in tool("hub_get", REPO).stderr
    assert path.read_bytes() == right and not is_hashed()


def test_a_cache_with_no_records_is_taken_as_it_is_and_then_watched(hub, checkpoint):
    hub.files = checkpoint
    path = get()
    shutil.rmtree(hub.folder / "keel/verified-v1")
    (hub.folder / "blobs" / sha256(checkpoint["model.safetensors"])).unlink()
    assert get(offline=1) == path
    flip_a_bit(path)
    assert "does not have this model" in refusal(offline=1)


def test_records_go_to_keels_own_cache_if_the_repository_cannot_take_them(hub, tmp_path):
    hub.folder.mkdir(parents=True)
    (hub.folder / "keel").touch()
    get()
    assert not is_hashed()
    shutil.rmtree(tmp_path / "own cache")
    assert is_hashed()


def test_a_snapshot_that_holds_the_bytes_is_verified_too(hub):
    path = get()
    hub.blob.rename(path)
    assert get() == path
    flip_a_bit(path)
    assert "is set aside" in refusal(offline=1)


def test_a_damaged_blob_is_set_aside(hub):
    get().write_bytes(bytes(len(DATA)))
    assert "is damaged: cannot create" in refusal(env=fault_variables("read_only", 1))
    assert "is set aside" in tool("hub_get", REPO).stderr
    assert get().read_bytes() == DATA
    assert hub.blob.with_suffix(".damaged").read_bytes() == bytes(len(DATA))


def test_a_read_only_cache_serves_what_it_has(hub):
    path, env = get(), fault_variables("read_only", 1)
    assert get(env=env) == path
    hub.files[NAME] = b"newer"
    assert get(env=env) == path


def test_huggingface_hub_uses_what_keel_cached(hub):
    hub.files = {f"sub/{NAME}": DATA}
    path = get()
    printed = python_hub(
        f"print(hf.hf_hub_download({REPO!r}, 'sub/{NAME}', local_files_only=True))\n"
        "scan = hf.scan_cache_dir()\n"
        "print(scan.warnings, scan.size_on_disk, [list(repo.refs) for repo in scan.repos])"
    )
    assert printed == f"{path}\n[] {len(DATA)} [['main']]\n"


def test_keel_uses_what_huggingface_hub_cached(hub):
    path = Path(python_hub(f"print(hf.hf_hub_download({REPO!r}, {NAME!r}))").strip())
    hub.requests.clear()
    assert get(offline=1) == get() == path
    assert hub.downloaded() == []


@pytest.mark.parametrize(
    ("variables", "cache"),
    [
        ({}, ".cache/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "~/h", "HF_HUB_CACHE": "~/c"}, "c"),
        ({"HF_HUB_CACHE": "~/c", "LLAMA_CACHE": "~/l"}, "l"),
    ],
)
def test_cache_variables(hub, tmp_path, variables, cache):
    path = get(env={"HOME": str(tmp_path), "HF_HOME": "", **variables})
    assert path.parents[3] == tmp_path / cache


def test_a_model_in_the_usual_cache_is_not_fetched_again_into_llama_cache(hub, tmp_path):
    path, env = get(), {"LLAMA_CACHE": str(tmp_path / "llama")}
    hub.files["model-Q8_0.gguf"] = b"other"
    assert get(f"{REPO}:Q8_0", env=env).parents[3] == tmp_path / "llama"
    assert get(f"{REPO}:Q4_K_M", env=env, offline=1) == path
    assert get(f"{REPO}:Q4_K_M", env=env).resolve() == hub.blob
    assert hub.downloaded() == [NAME, "model-Q8_0.gguf"]


PAGE, PASTED = f"https://huggingface.co/{REPO}", "Q8 é/m #1.gguf"
ENCODED = "Q8%20%C3%A9/m%20%231.gguf"


def test_a_pasted_address_names_its_file(hub):
    hub.files[PASTED] = b"pasted"
    for address in [
        f"{PAGE}/blob/main/{ENCODED}",
        f"{PAGE}/resolve/main/{ENCODED}?download=true",
        f"{hub.url}/{REPO}/resolve/{hub.commit}/{ENCODED}",
        f"hf.co/{REPO}/tree/main/Q8%20%C3%A9#files",
        f"{PAGE}?show_file_info={ENCODED.replace('/', '%2F')}&library=x",
        f"hf://{REPO}/{ENCODED}",
    ]:
        assert get(address).read_bytes() == get(address, offline=1).read_bytes() == b"pasted"
    assert get(f"{PAGE}/").name == get(f"{PAGE}/tree/main").name == NAME
    assert f"present: {PASTED}, {NAME}" in refusal(f"{PAGE}/blob/main/absent.gguf")
    assert "set HF_ENDPOINT" in refusal(f"https://hub.invalid/{REPO}/resolve/main/{NAME}")


@pytest.mark.parametrize(("branch", "pasted"), [("refs/pr/3", "refs/pr/3"), ("v1/b", "v1%2Fb")])
def test_another_revision_is_not_mistaken_for_main(hub, branch, pasted):
    address, hub.branch = f"{PAGE}/blob/{pasted}/{NAME}", branch
    path = get(address)
    assert "does not have this model" in refusal(offline=1)
    hub.branch, hub.files = "main", {NAME: b"of main"}
    assert get().read_bytes() == b"of main"
    assert get(address, offline=1) == path
    assert "does not have" in refusal(f"{PAGE}/blob/v2/{NAME}", offline=1)
    theirs = f"hf.hf_hub_download({REPO!r}, {NAME!r}, revision={branch!r}, local_files_only=True)"
    assert python_hub(f"print({theirs})") == f"{path}\n"


@pytest.mark.parametrize(
    "model",
    [
        *["gpt2", "../x", "a/..", "a/b/c", "a--b/c", "a/b:", "a/b?x", "a/" + "b" * 97],
        *[f"{PAGE}/{rest}" for rest in ("blob/%2E%2E/a.gguf", "blob/main/a%00", "discussions/1")],
    ],
)
def test_a_bad_name_is_refused_before_any_request(hub, model):
    assert "is not the name of a Hugging Face repository" in refusal(model)
    assert hub.requests == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("HF_ENDPOINT", "hub.invalid"),
        ("HF_ENDPOINT", "http://[broken"),
        ("HF_HUB_DOWNLOAD_TIMEOUT", "soon"),
        ("HF_TOKEN", f"{TOKEN}\r\nX-Extra: 1"),
    ],
)
def test_a_bad_variable_is_named(hub, name, value):
    assert name in refusal(env={name: value})
    assert hub.requests == []


# Offline, and sharing


def test_offline_asks_nothing(hub):
    assert "does not have this model" in refusal(offline=1)
    path = get()
    hub.requests.clear()
    assert get(env={"HF_HUB_OFFLINE": "True"}) == path
    assert "present: Q4_K_M\n" in refusal(f"{REPO}:Q8_0", offline=1)
    assert hub.requests == []


def test_offline_finds_a_file_in_an_older_snapshot(hub):
    path = get()
    hub.files["model-Q8_0.gguf"] = b"other"
    get(f"{REPO}:Q8_0")
    assert get(f"{REPO}:Q4_K_M", offline=1) == path


@pytest.mark.parametrize("listening", [False, True], ids=["refused", "silent"])
def test_the_cache_serves_when_the_server_cannot_be_reached(hub, listening):
    path = get()
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if listening:
            dead.listen()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{dead.getsockname()[1]}"}
        done = tool("hub_get", REPO, env=env)
    assert done.stdout == f"{path}\n"
    why = "127.0.0.1 did not answer within 3 seconds" if listening else "cannot reach 127.0.0.1"
    assert done.stderr.startswith(f"log: using the cached {NAME}: {why}")


def test_waits_for_the_holder_of_the_lock_and_uses_its_file(hub):
    lock = hub.cache / ".locks" / hub.folder.name / f"{sha256(DATA)}.lock"
    lock.parent.mkdir(parents=True)
    with lock.open("w") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        assert "was interrupted" in refusal(cancel_on="waiting")
        waiter = subprocess.Popen([BUILD / "tests/hub_get", REPO], stderr=subprocess.PIPE)
        assert b"waiting for another program" in waiter.stderr.readline()
        hub.blob.write_bytes(DATA)
    waiter.communicate(timeout=60)
    assert waiter.returncode == 0
    assert hub.downloaded() == []


def test_processes_that_start_together_download_once(hub):
    hub.fault("/resolve/", {"cut": 1000})
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(lambda _: get().read_bytes(), range(4))) == {DATA}
    assert ranges(hub) == ["bytes=0-", "bytes=1000-"]


def test_a_blob_that_the_holder_of_the_lock_got_wrong_is_fetched(hub):
    lock = hub.cache / ".locks" / hub.folder.name / f"{sha256(DATA)}.lock"
    lock.parent.mkdir(parents=True)
    with lock.open("w") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        waiter = subprocess.Popen([BUILD / "tests/hub_get", REPO], stderr=subprocess.PIPE)
        assert b"waiting for another program" in waiter.stderr.readline()
        hub.blob.write_bytes(bytes(len(DATA)))
    waiter.communicate(timeout=60)
    assert hub.blob.read_bytes() == DATA


@pytest.mark.parametrize("cached", [False, True])
def test_each_allocation_can_fail(hub, tmp_path, cached):
    hub.files[NAME] = write_model(tmp_path / NAME, keys={"a": "a" * 2**19}).read_bytes()
    address = f"/{REPO}/resolve/main/{NAME}"
    for nth in range(1, 200):
        if cached:
            get()
        else:
            shutil.rmtree(hub.cache, ignore_errors=True)
        hub.faults = [("/resolve/", Reply(302, headers={"Location": address}))] * (not cached)
        command = [BUILD / "tests/hub_get", REPO, f"fail_allocation={nth}"]
        done = subprocess.run(command, capture_output=True, text=True)
        if "no allocation failed" in done.stderr:
            break
        assert done.returncode == 1
        assert "error 6: " in done.stderr
        assert "Sanitizer" not in done.stderr
    assert nth > 10
    assert done.returncode == 0


# Conversion


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    save_checkpoint("qwen3", folder, blocks=True)
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_safetensors_are_converted_once(hub, checkpoint):
    hub.files = checkpoint | {"pytorch_model.bin": b"", "onnx/model.safetensors": b""}
    path = get()
    made = path.stat().st_mtime_ns
    assert path.name == "model-Q8_0.gguf"
    assert hub.downloaded()[0] == "config.json"
    assert hub.downloaded()[-1] == "model.safetensors"
    assert set(hub.downloaded()) <= set(checkpoint)
    assert python_hub("print(hf.scan_cache_dir().warnings)") == "[]\n"

    hub.requests.clear()
    assert get(f"{REPO}:f16", offline=1).name == "model-F16.gguf"
    hub.files["README.md"] = b"a new commit"
    (hub.folder / "blobs" / sha256(checkpoint["model.safetensors"])).unlink()
    assert get() == get(offline=1) == path
    assert path.stat().st_mtime_ns == made
    assert hub.downloaded() == []

    hub.files["config.json"] += b"\n"
    assert get() != path
    assert hub.downloaded() == ["config.json", "model.safetensors"]


def test_a_conversion_of_version_1_is_updated_without_its_weights(hub, checkpoint):
    sampling = b'{"do_sample": true, "temperature": 0.25}'
    hub.files = checkpoint | {"generation_config.json": sampling}
    path = get()
    right = path.read_bytes()
    shutil.rmtree(hub.folder / "keel/verified-v1")
    old = path.parents[1].rename(hub.folder / "keel/v1") / path.parent.name / path.name
    old.write_bytes(right.replace(struct.pack("<If", 6, 0.25), struct.pack("<If", 6, 1), 1))
    assert old.read_bytes() != right
    (hub.folder / "blobs" / sha256(checkpoint["model.safetensors"])).unlink()
    assert get(offline=1, env=fault_variables("read_only", 1)) == old
    assert get(offline=1) == path and path.read_bytes() == right

    path.unlink()
    next(hub.folder.glob("snapshots/*/generation_config.json")).resolve().unlink()
    assert "using an older conversion" in tool("hub_get", REPO, "offline=1").stderr
    hub.files["README.md"] = b"a new commit"
    hub.requests.clear()
    assert get().read_bytes() == right and old.exists()
    assert hub.downloaded() == ["generation_config.json"]


@pytest.fixture(scope="module")
def seeing_checkpoint(tmp_path_factory):
    folder = Seeing("gemma3", tmp_path_factory.mktemp("seeing")).folder / "checkpoint"
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def pull():
    return json.loads(keel("pull", REPO, "--json").stdout)


@pytest.mark.parametrize("has_weights", [False, True])
def test_version_1_is_found_though_it_read_no_picture_settings(hub, seeing_checkpoint, has_weights):
    hub.files = dict(seeing_checkpoint)
    del hub.files["preprocessor_config.json"]
    right = get().read_bytes()
    shutil.rmtree(hub.folder / "keel/verified-v1")
    (hub.folder / "keel/v2").rename(hub.folder / "keel/v1")
    if not has_weights:
        (hub.folder / "blobs" / sha256(seeing_checkpoint["model.safetensors"])).unlink()
    hub.files = seeing_checkpoint
    hub.requests.clear()
    pulled = pull()
    assert "keel/v2" in pulled["model"] and Path(pulled["model"]).read_bytes() == right
    assert hub.downloaded() == ["preprocessor_config.json"]
    assert ("projector" in pulled) == has_weights


def test_a_deleted_projector_is_made_again_after_a_new_commit(hub, seeing_checkpoint):
    hub.files = dict(seeing_checkpoint)
    pulled = pull()
    os.remove(pulled["projector"])
    hub.files["README.md"] = b"a new commit"
    hub.requests.clear()
    assert pull() == pulled
    assert hub.downloaded() == []


def test_a_cancelled_conversion_leaves_nothing_and_loses_no_download(hub, checkpoint):
    hub.files = checkpoint
    assert "error 10: " in refusal(cancel_on="convert")
    assert [file for file in hub.folder.glob("keel/v[0-9]*/**/*") if file.is_file()] == []
    assert get(offline=1).read_bytes().startswith(b"GGUF")


def test_damage_is_not_converted_and_a_damaged_conversion_is_made_again(hub, checkpoint):
    hub.files = checkpoint
    path = get()
    right = path.read_bytes()
    path.write_bytes(right[:-100])
    weights = hub.folder / "blobs" / sha256(checkpoint["model.safetensors"])
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    assert "does not have this model" in refusal(offline=1)
    hub.requests.clear()
    assert get().read_bytes() == right
    assert hub.downloaded() == ["model.safetensors"]


def test_processes_that_start_together_convert_once(hub, checkpoint):
    hub.files = checkpoint
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: tool("hub_get", REPO), range(3)))
    assert len({done.stdout for done in runs}) == 1
    assert sum("progress: convert" in done.stderr for done in runs) == 1


@pytest.mark.parametrize(("converts", "kind"), [(False, "full"), (False, "kill"), (True, "kill")])
def test_the_next_run_goes_on_from_a_fault_on_the_disk(hub, checkpoint, converts, kind):
    hub.files = checkpoint if converts else hub.files
    command = [BUILD / "tests/hub_get", REPO]
    sound, numbers = places(command, kind, 5 if converts else 30)
    path = Path(sound.stdout.strip())
    right = path.read_bytes()
    for nth in numbers:
        shutil.rmtree(hub.cache, ignore_errors=True)
        done = run_faulty(command, kind, nth)
        if done.returncode:  # the number of writes varies with how the bytes arrive
            check_ending(done, kind, nth)
        offline = subprocess.run([*command, "offline=1"], capture_output=True, text=True)
        assert offline.returncode == 1 or Path(offline.stdout.strip()).read_bytes() == right
        blobs = {blob.read_bytes() for blob in hub.folder.glob("blobs/*") if not blob.suffix}
        held = hub.partial.stat().st_size if hub.partial.exists() else 0
        hub.requests.clear()
        assert get().read_bytes() == right
        assert not blobs & {hub.files[name] for name in hub.downloaded()}
        assert not held or ranges(hub) in ([], [f"bytes={held}-"])


def test_an_unsupported_architecture_is_refused_before_its_weights(hub):
    config = b'{"architectures": ["OddForCausalLM"], "model_type": "odd"}'
    hub.files = {"config.json": config, "tokenizer.json": b"{}", "model.safetensors": DATA}
    assert "Q9_9" in refusal(f"{REPO}:Q9_9")
    assert hub.downloaded() == []
    assert "error 4: " in refusal()
    assert hub.downloaded() == ["config.json"]


def test_the_real_hub(tmp_path):
    env = {"HF_HUB_CACHE": str(tmp_path)}
    command = [BUILD / "tests/hub_get", REAL_MODEL]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | env)
    if done.returncode and any(words in done.stderr for words in NO_ACCESS):
        pytest.skip(done.stderr)
    assert done.returncode == 0, done.stderr
    (weights,) = tmp_path.rglob("model.safetensors")
    with weights.open("rb") as file:
        assert hashlib.file_digest(file, "sha256").hexdigest() == weights.resolve().name
    ids = keel("tokenize", "-hf", REAL_MODEL, "--offline", "--ids", "-p", "Hello world", env=env)
    tokenizer = pytest.importorskip("tokenizers").Tokenizer
    wanted = tokenizer.from_file(str(weights.with_name("tokenizer.json"))).encode("Hello world")
    assert ids.stdout == f"{wanted.ids}\n"

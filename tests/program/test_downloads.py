"""Downloads, against a local server with faults, huggingface_hub, and once the real Hub."""

import fcntl
import hashlib
import os
import random
import shutil
import socket
import ssl
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np
import pytest

from fake_hub import REPO, FakeHub, Reply, as_json, entry, sha256
from faults import check_ending, fault_variables, places, run_faulty
from harness import BUILD, REAL_MODEL, keel, run, tool
from tiny_models import save_checkpoint
from toy_gguf import random_tensors, write_model

NAME = "model-Q4_K_M.gguf"
DATA = random.Random(1).randbytes(300_001)
FIRST_RANGE = f"bytes=0-{2**19 - 1}"
TOKEN = "hf_secretsecret"
WEB_PAGE = b"\n<!DOCTYPE html><title>Sign in</title>"
NO_ACCESS = ("cannot reach", "sent nothing", "keel is offline", "HTTP 403", "HTTP 429", "HTTP 5")


@pytest.fixture
def hub(empty_hub):
    """A server with one GGUF file."""
    empty_hub.files[NAME] = DATA
    empty_hub.blob = empty_hub.folder / "blobs" / sha256(DATA)
    empty_hub.partial = empty_hub.blob.with_suffix(".incomplete")
    return empty_hub


@pytest.fixture
def elsewhere(hub):
    """The same files at another origin."""
    with FakeHub() as server:
        server.files = hub.files
        yield server


def attempt(model, status, env, options):
    arguments = [f"{name}={value}" for name, value in options.items()]
    done = tool("hub_get", model, *arguments, status=status, env=env, timeout=120)
    assert TOKEN not in done.stderr
    return done


def get(model=REPO, env=None, **options):
    return Path(attempt(model, 0, env, options).stdout.removesuffix("\n"))


def refusal(model=REPO, env=None, **options):
    return attempt(model, 1, env, options).stderr


def ranges(hub):
    return [request.headers.get("Range") for request in hub.asked("/resolve/")]


def leave_partial(hub, data):
    hub.partial.parent.mkdir(parents=True)
    hub.partial.write_bytes(data)


def python_hub(code):
    """huggingface_hub reads its variables on import, so it runs in a process of its own."""
    pytest.importorskip("huggingface_hub")
    quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1"}
    return run(sys.executable, "-c", f"import huggingface_hub as hf\n{code}", env=quiet).stdout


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


def flip_a_bit(path):
    """In place, near the end, and leaving the time of writing as it was."""
    data, before = bytearray(path.read_bytes()), path.stat()
    data[-100] ^= 1
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # the file system's clock is coarse
        path.write_bytes(data)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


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


# Resuming and checking


def test_resumes_after_each_cut(hub):
    hub.fault("/resolve/", {"cut": 40_000}, times=6)
    assert get().read_bytes() == DATA
    assert ranges(hub) == ["bytes=0-"] + [f"bytes={40_000 * n}-" for n in range(1, 7)]


def test_resumes_a_reply_that_has_no_length_and_ends_early(hub):
    hub.fault("/resolve/", Reply(200, DATA, {"Content-Length": None}, cut=1000))
    assert get().read_bytes() == DATA
    assert ranges(hub) == ["bytes=0-", "bytes=1000-"]


def test_resumes_after_a_stall(hub):
    hub.fault("/resolve/", {"cut": 1000, "stall": True})
    done = tool("hub_get", REPO, env={"HF_HUB_DOWNLOAD_TIMEOUT": "1"})
    assert "sent nothing for 1 seconds" in done.stderr
    assert hub.blob.read_bytes() == DATA


def test_cancelling_during_a_stall_keeps_what_arrived(hub):
    hub.fault("/resolve/", {"cut": 1000, "stall": True})
    assert "error 10: the download of owner/model was interrupted" in refusal(cancel_after=1000)
    assert hub.partial.read_bytes() == DATA[:1000]
    assert get().read_bytes() == DATA
    assert ranges(hub) == ["bytes=0-", "bytes=1000-"]
    assert not hub.partial.exists()


def test_a_server_that_ignores_range(hub):
    leave_partial(hub, DATA[:70_001])
    hub.fault("/resolve/", Reply(200, DATA))
    assert get().read_bytes() == DATA
    assert ranges(hub) == ["bytes=70001-"]


@pytest.mark.parametrize(
    ("held", "wanted"),
    [(b"junk", ["bytes=4-", "bytes=0-"]), (DATA, []), (DATA + b"!", ["bytes=0-"])],
    ids=["damaged", "whole", "too long"],
)
def test_what_an_earlier_run_left(hub, held, wanted):
    leave_partial(hub, held)
    assert get().read_bytes() == DATA
    assert ranges(hub) == wanted


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply(200, DATA[:-1] + b"?"), f"but the repository lists {sha256(DATA)}"),
        (Reply(200, DATA[:134]), "sent 134 bytes, but the repository lists 300001"),
        (Reply(200, DATA * 2, {"Content-Length": None}), "sent over 300001 bytes"),
        (Reply(206, DATA[9:], {"Content-Range": "bytes 9-300000/300001"}), "the wrong part"),
    ],
)
def test_wrong_bytes_never_become_a_blob(hub, reply, words):
    hub.fault("/resolve/", reply)
    assert words in refusal()
    assert not hub.blob.exists()
    assert "does not have this model" in refusal(offline=1)
    assert get().read_bytes() == DATA


def test_a_sign_in_page_costs_no_downloaded_bytes(hub):
    leave_partial(hub, DATA[:1000])
    hub.fault("/resolve/", Reply(200, WEB_PAGE, {"Content-Type": "text/html; charset=utf-8"}))
    assert "sent a web page" in refusal()
    assert hub.partial.read_bytes() == DATA[:1000]


def pretend_size(hub, folder, size):
    """List a sound model as that large, and serve its header."""
    start = write_model(folder / NAME).read_bytes().ljust(2**19, b"\0")[: 2**19]
    listed = entry(NAME, DATA)
    listed["lfs"]["size"] = size
    hub.fault("/tree/", as_json([listed]))
    hub.fault("/resolve/", Reply(206, start, {"Content-Range": f"bytes 0-{2**19 - 1}/{size}"}))


def test_too_little_room_is_found_before_downloading(hub, tmp_path):
    pretend_size(hub, tmp_path, 2**60)
    assert "the download needs 1073741824.00 GiB, but" in refusal()
    assert ranges(hub) == [FIRST_RANGE]


def test_a_large_file_is_asked_for_in_ranges(hub, tmp_path):
    pretend_size(hub, tmp_path, 2**31 + 2000)
    part = Reply(206, DATA[:1000], {"Content-Range": f"bytes 0-999/{2**31 + 2000}"})
    hub.fault("/resolve/", part)
    hub.fault("/resolve/", Reply(404))
    assert "trying again" not in refusal()
    assert ranges(hub) == [FIRST_RANGE, f"bytes=0-{2**31 - 1}", f"bytes=1000-{2**31 + 999}"]


def test_a_write_that_fails_midway_can_be_resumed(hub):
    limited = 'ulimit -f 100; exec "$@"'
    done = run("sh", "-c", limited, "sh", BUILD / "tests/hub_get", REPO, status=1)
    assert f"cannot write {hub.partial}" in done.stderr
    held = hub.partial.stat().st_size
    assert get().read_bytes() == DATA
    assert ranges(hub) == ["bytes=0-", f"bytes={held}-"]


# Headers


def large_model(path, unusual=None, **options):
    """A model whose header takes two requests, and whose last tensor is most of it."""
    tensors = random_tensors() | {"ballast": np.zeros(2**20, np.float32)} | (unusual or {})
    keys = {"general.description": "words " * 100_000} | options.pop("keys", {})
    write_model(path, tensors, keys, **options)
    return {file.name: file.read_bytes() for file in sorted(path.parent.glob("*.gguf"))}


TQ1_0 = {"odd": (np.zeros((1, 54), np.uint8), gguf.GGMLQuantizationType.TQ1_0)}
HEADER_RANGES = [FIRST_RANGE, f"bytes={2**19}-{2**21 - 1}"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"architecture": "odd"}, "unsupported architecture odd"),
        ({"unusual": TQ1_0}, "unsupported type TQ1_0 in tensor odd"),
        ({"keys": {"tokenizer.ggml.model": "odd"}}, "tokenizer"),
        ({"keys": {"general.type": "imatrix"}}, "is an importance matrix"),
    ],
)
def test_an_unsupported_gguf_is_refused_from_its_header(hub, tmp_path, options, words):
    hub.files = large_model(tmp_path / NAME, **options)
    said = refusal()
    assert "error 4: " in said and words in said
    assert ranges(hub) == HEADER_RANGES
    assert not hub.cache.exists()


def test_a_sound_gguf_is_examined_once(hub, tmp_path):
    hub.files = large_model(tmp_path / NAME)
    hub.fault("/resolve/", {"cut": 1000})
    assert get().read_bytes() == get().read_bytes() == hub.files[NAME]
    assert ranges(hub)[1:] == [f"bytes=1000-{2**19 - 1}", HEADER_RANGES[1], "bytes=0-"]


def test_the_header_of_every_shard_is_examined(hub, tmp_path):
    split = {"split_max_tensors": 12, "small_first_shard": True}
    hub.files = large_model(tmp_path / NAME, TQ1_0, **split)
    assert len(hub.files) == 3
    assert "unsupported type TQ1_0" in refusal()
    assert not hub.cache.exists()
    assert get(tokenizer_only=1).name.endswith("00001-of-00003.gguf")
    hub.files = large_model(tmp_path / NAME, **split)
    assert get().with_name(max(hub.files)).read_bytes() == hub.files[max(hub.files)]


def test_a_server_that_ignores_range_is_left_after_the_header(hub, tmp_path):
    hub.files = large_model(tmp_path / NAME, architecture="odd")
    hub.fault("/resolve/", Reply(200, hub.files[NAME], cut=3 * 2**20, stall=True), times=2)
    # It never ends the reply, so a client that went on reading would hang.
    assert "unsupported architecture" in refusal(env={"HF_HUB_DOWNLOAD_TIMEOUT": "3600"})


def test_an_upload_that_was_cut_short_is_refused_from_its_header(hub, tmp_path):
    hub.files[NAME] = large_model(tmp_path / NAME)[NAME][:-100]
    assert "the file is truncated" in refusal()
    assert ranges(hub) == HEADER_RANGES


# Refusals


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply(401), "no such repository, or it is private"),
        (Reply(401, headers={"X-Error-Code": "GatedRepo"}), "owner/model is gated"),
        (Reply(403, headers={"X-Error-Message": "Disabled."}), "403 from 127.0.0.1: Disabled."),
        (Reply(404, WEB_PAGE, {"Content-Type": "text/html"}), "it was not found (HTTP 404"),
        (Reply(429, headers={"Retry-After": 300}), "try again in 300 seconds"),
        (Reply(429, headers={"RateLimit": '"api";r=0;t=900'}), "try again in 900 seconds"),
        (Reply(200, WEB_PAGE), "sent a web page"),
        (Reply(511), "sent a web page"),
        (Reply(200, b'{"sha": '), "no valid JSON"),
        (as_json({"sha": "../" * 13 + "x"}), "no valid commit"),
        (Reply(302, headers={"Location": "ftp://127.0.0.1:1/"}), "not http or https"),
    ],
)
def test_a_refusal_is_explained_and_not_retried(hub, reply, words):
    hub.fault("/revision/", reply)
    assert words in refusal()
    assert len(hub.requests) == 1
    assert not hub.cache.exists()


def test_passing_faults_are_retried(hub):
    hub.fault("/revision/", Reply(429))
    hub.fault("/tree/", {"cut": 5})
    hub.fault("/resolve/", Reply(502))
    assert get().read_bytes() == DATA


def test_a_spent_rate_limit_is_waited_out(hub):
    hub.fault("/revision/", Reply(429, headers={"ratelimit": '"api";r=7;t=900'}))
    hub.fault("/tree/", Reply(429, headers={"ratelimit": '"a";r=7;t=900, "api"; r=0; t=0'}))
    assert tool("hub_get", REPO).stderr.count("waiting 1 s, as the server asks") == 1
    hub.fault("/revision/", Reply(429, headers={"RateLimit": '"api";r=0;t=299'}))
    assert "using the cached" in tool("hub_get", REPO).stderr


def test_retries_end(hub):
    hub.fault("/resolve/", Reply(503), times=99)
    assert f"{NAME}: the server has a fault (HTTP 503" in refusal()
    assert len(hub.downloaded()) == 5


def test_redirects_end(hub):
    hub.fault("/", Reply(307, headers={"Location": "/again"}), times=99)
    assert "redirected more than 10 times" in refusal()


def test_pages_end(hub):
    hub.fault("/tree/", as_json([], Link='</x>; rel="prev", </tree/>; rel="next"'), times=999)
    assert "past 200 pages" in refusal()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"path": "../../../../../out.gguf"}, "there is no GGUF model"),
        ({"lfs": {"oid": "../../../../out", "size": 1}}, "no valid hash"),
        ({"lfs": {"oid": "0" * 64, "size": -1}}, "no valid size"),
        ({"lfs": {"oid": "*" * 64, "size": 1}}, "is gated"),
    ],
)
def test_a_bad_listing_writes_nothing(hub, tmp_path, change, words):
    hub.fault("/tree/", as_json([entry(NAME, DATA) | change]))
    assert words in refusal()
    assert list(tmp_path.iterdir()) == []


# Tokens and certificates


def tokens(requests):
    return {request.headers.get("Authorization") for request in requests}


def test_where_the_token_comes_from(hub):
    def sent(**options):
        hub.requests.clear()
        get(**options)
        return tokens(hub.requests)

    assert sent() == {None}
    (hub.home / "token").write_bytes(b"\xef\xbb\xbfstored\r\n")
    assert sent() == {"Bearer stored"}
    (hub.home / "token").write_text("stored\r\n", "utf-16")
    assert sent() == {"Bearer stored"}
    assert sent(env={"HF_TOKEN": "variable"}) == {"Bearer variable"}
    assert sent(env={"HF_TOKEN": "variable"}, token="given") == {"Bearer given"}


def test_the_token_stays_with_the_endpoint(hub, elsewhere):
    hub.files["README.md"] = b""
    hub.page_size, hub.next_page_url = 1, elsewhere.url
    address = f"/{REPO}/resolve/main/{NAME}"
    hub.fault("/resolve/", Reply(307, headers={"Location": address}))
    hub.fault("/resolve/", Reply(302, b"Found", {"Location": elsewhere.url + address}))
    leave_partial(hub, DATA[:1000])
    assert get(token=TOKEN).read_bytes() == DATA
    assert tokens(hub.requests) == {f"Bearer {TOKEN}"}
    assert tokens(elsewhere.asked("/tree/")) == tokens(elsewhere.asked("/resolve/")) == {None}
    assert ranges(elsewhere) == ["bytes=1000-"]


def test_a_token_that_the_server_repeats_is_not_shown(hub):
    hub.fault("/revision/", Reply(401, headers={"X-Error-Message": f"{TOKEN} has expired"}))
    assert "the token was refused" in refusal(token=TOKEN)


def test_https(hub, tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=keel"
    options += " -addext subjectAltName=IP:127.0.0.1"
    run("openssl", *options.split(), "-keyout", key, "-out", certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    bundles = ("CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")
    with FakeHub(tls) as secure:
        secure.files = hub.files
        env = dict.fromkeys(bundles, "") | {"HF_ENDPOINT": secure.url}
        assert "cannot verify the certificate of 127.0.0.1" in refusal(env=env)
        for name in bundles:
            secure.fault("/", Reply(302, headers={"Location": hub.url}))
            assert "not https" in refusal(env=env | {name: str(certificate)})
        assert hub.requests == []
        assert get(env=env | {bundles[0]: str(certificate)}).read_bytes() == DATA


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

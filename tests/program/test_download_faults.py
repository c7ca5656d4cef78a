"""Downloads that are cut, refused or sent elsewhere, from a local server."""

import gguf
import numpy as np
import pytest

from downloads import DATA, FIRST_RANGE, NAME, TOKEN, WEB_PAGE, get, leave_partial, ranges, refusal
from fake_hub import REPO, FakeHub, Reply, as_json, entry, self_signed, sha256
from harness import BUILD, run, tool
from toy_gguf import random_tensors, write_model


@pytest.fixture
def elsewhere(hub):
    """The same files at another origin."""
    with FakeHub() as server:
        server.files = hub.files
        yield server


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
    tls, certificate = self_signed(tmp_path)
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

"""`keel serve --music`: acestep.cpp's routes, the queue, the takes, and the guards."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from acestep_files import part
from fake_hub import REPO, FakeHub
from faults import contents
from harness import KEEL, ROOT, keel, refusal
from serving import Server, wait_until
from songs import make_song, samples_of
from sound_files import MP3, OPUS, by_sndfile, by_sox, float_wav
from studios import (
    RATE,
    SONG,
    Studio,
    acestep_folder,
    form,
    minimax_folder,
    parts_of,
    samples_in,
    tone,
)
from toy_gguf import write_model

ROUTES = re.findall(
    r'\{"([A-Z]+)",\s*"(/[^"]*)",\s*route_music', (ROOT / "src/server/routes.c").read_text()
)
A, B = {"X-Api-Key": "a"}, {"Authorization": "Bearer b"}
QUICK = SONG | {"audio_codes": "5,63999,0,77,9", "seed": 3, "output_format": "wav16"}
LONG = SONG | {"duration": 600, "inference_steps": 100, "lm_batch_size": 9}
LATENTS = "application/octet-stream"
SECRET = "swordfish"


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    takes = tmp_path_factory.mktemp("takes")
    with Studio(takes) as running:
        running.folder = takes
        yield running
    assert list((takes / "work").iterdir()) == []


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Studio(tmp_path_factory.mktemp("takes"), "--api-key", "a,b", "--max-queue", 1) as running:
        yield running


def test_lm_and_then_synth_make_the_commands_song(studio, tmp_path):
    request = SONG | {"seed": 1, "lm_batch_size": 2, "output_format": "wav16"}
    ((kind, text),) = studio.run("/lm", request)
    requests = json.loads(text)
    assert kind == "application/json" and len({each["audio_codes"] for each in requests}) == 2
    parts = studio.run("/synth", requests)
    assert [kind for kind, _ in parts] == ["audio/wav", LATENTS] * 2
    make_song(acestep_folder(), tmp_path / "song.wav", requests[1], "-t", 1)
    assert parts[2][1] == (tmp_path / "song.wav").read_bytes() != parts[0][1]
    assert studio.takes() == []
    assert parts_of(studio.fetch("/synth", studio.ask("/lm", request))) == parts[::2]


def test_props_names_the_files_and_its_defaults_are_a_request(studio):
    props = studio.ask("/props")
    assert props["models"].keys() == {"lm", "embedding", "dit", "vae"}
    assert all((acestep_folder() / name).exists() for (name,) in props["models"].values())
    assert studio.run("/synth", props["default"] | QUICK) == studio.run("/synth", QUICK)


def test_latents_go_through_vae_and_stand_for_audio(studio):
    (_, song), (_, latents) = studio.run("/synth", QUICK)
    wav = {"output_format": "wav16"}
    assert studio.run("/vae", *form(request=wav, src_latents=latents)) == [("audio/wav", song)]
    ((kind, encoded),) = studio.run("/vae", *form(audio=song))
    assert (kind, len(encoded)) == (LATENTS, len(latents))
    cover = SONG | wav | {"task_type": "cover-nofsq", "seed": 1}
    plain = studio.run("/synth", *form(request=cover, audio=song))
    assert studio.run("/synth", *form(request=cover, src_latents=encoded)) == plain
    for reference in {"ref_audio": song}, {"ref_latents": encoded}:
        assert studio.run("/synth", *form(request=cover, audio=song, **reference)) != plain


def test_a_description_can_be_sent_back_whole(studio):
    job = studio.start("/understand", *form(audio=tone(2), request={"lm_seed": 1}))
    assert studio.finish(job)["status"] == "done"
    whole = studio.fetch(f"/job?id={job}&result=1").data
    assert len(json.loads(whole.split(b"\r\n")[3])[0]["audio_codes"].split(",")) == 10
    whole = whole.replace(b'"seed"', b'"output_format": "wav16", "seed"')
    assert studio.run("/synth", *form(request=whole, audio=tone(2)))[0][0] == "audio/wav"


def test_minimax_has_its_own_form_of_result(tmp_path):
    request = {"caption": "pop", "lyrics": "la", "duration": 0.4, "steps": 2, "seed": 1}
    with Studio(tmp_path, models=minimax_folder()) as studio:
        parts = studio.run("/synth", request | {"synth_batch_size": 2, "output_format": "wav16"})
        assert [kind for kind, _ in parts] == ["application/json", "audio/wav"] * 2
        assert studio.run("/synth", json.loads(parts[2][1]))[1] == parts[3] != parts[1]
        defaults = studio.ask("/props")["default"]
        studio.run("/takes", defaults | request | {"output_format": "wav16"})
        assert studio.audio(studio.takes()[0]["id"]) == parts[1][1]
        assert "ACE-Step" in studio.error("/understand", *form(audio=tone(1)))


BAD = [
    ("/synth", (b"{",), "not JSON"),
    ("/synth", (b"[1]",), "not a JSON object"),
    ("/synth", (b"[]",), "0 requests"),
    ("/synth", (json.dumps([QUICK] * 10).encode(),), "the limit is 9"),
    ("/synth", (b'{"a":' + b"[" * 200,), "deep"),
    ("/synth", (dict.fromkeys(map(str, range(1025))),), "1024"),
    ("/synth", (QUICK | {"synth_model": SECRET},), SECRET),
    ("/lm", ({},), "caption"),
    ("/takes", (SONG | {"bpm": 5},), "bpm"),
    ("/takes?source=../../x", (SONG,), "not a take"),
    ("/vae", form(request={}), "neither"),
    ("/vae", form(audio=b"a", src_latents=b"b"), "both"),
    ("/uploads", ({},), "no audio"),
    ("/uploads", form(audio=b""), "empty"),
    ("/uploads", form(audio=b"text" * 99), "audio: it is not"),
    ("/uploads", form(("audio", b"ab"), ("audio", b"ab")), "twice"),
    ("/uploads", form(**{SECRET: b"a"}), "unknown part"),
    ("/uploads", (form(audio=tone(1))[0][:999], form()[1]), "whole multipart"),
    ("/uploads", (b"a", {"Content-Type": "multipart/form-data"}), "boundary"),
    ("/uploads", form(audio=tone(601, 100)), "600"),
    ("/synth", form(request=b" " * ((16 << 20) + 1)), "16 MiB"),
]


@pytest.mark.parametrize(("path", "sent", "words"), BAD, ids=[case[2] for case in BAD])
def test_a_bad_request_is_refused_at_once(studio, path, sent, words):
    message = studio.error(path, *sent)
    assert words in message and str(studio.folder) not in message
    assert SECRET not in studio.log()
    jobs = {job["id"] for job in studio.ask("/jobs")["jobs"]}
    wait_until(lambda: {path.name for path in studio.folder.glob("work/*/*")} == jobs)


def test_the_guards(guarded, toy_model):
    assert len(ROUTES) > 10
    with Server("-m", toy_model) as plain:
        for method, pattern in ROUTES:
            path = pattern.replace("*", "x")
            assert "--music" in plain.ask(path, method=method, status=501)["error"]
            large = A | {"Content-Length": str((16 << 20) + 1), "Expect": "100-continue"}
            for headers, status in [
                ({}, 401),
                (A | {"Host": "other.test"}, 403),
                (A | {"Origin": "http://a.test"}, 403),
                (large, 413),
            ]:
                assert guarded.error(path, b"", headers, method=method, status=status)
            assert guarded.error(path, None, A, method="PUT", status=405)
        assert plain.fetch("/studio").status == 404
    huge = A | form()[1] | {"Content-Length": str((256 << 20) + 1), "Expect": "100-continue"}
    assert "256 MiB" in guarded.error("/uploads", b"", huge, status=413)


def test_a_key_sees_only_its_own(guarded):
    job = guarded.start("/takes", QUICK | {"caption": SECRET}, A)
    (take,) = guarded.finish(job, A)["takes"]
    assert guarded.takes(B) == [] and guarded.ask("/jobs", None, B) == {"jobs": []}
    for method, path in [
        ("GET", f"/job?id={job}"),
        ("GET", f"/job?id={job}&result=1"),
        ("POST", f"/job?id={job}&cancel=1"),
        ("DELETE", f"/job?id={job}"),
        ("GET", f"/takes/{take}"),
        ("GET", f"/takes/{take}/audio"),
        ("GET", f"/takes/{take}/mp3"),
        ("POST", f"/takes/{take}"),
        ("DELETE", f"/takes/{take}"),
    ]:
        guarded.error(path, b"{}", B, method=method, status=404)
    assert "no such job" in guarded.error("/synth", {"id": job}, B)
    for name in "source", "reference":
        assert "not a take" in guarded.error(f"/takes?{name}={take}", SONG, B)
    assert [each["title"] for each in guarded.takes(A)] == [SECRET]
    assert guarded.state(job, A)["status"] == "done"
    assert SECRET not in guarded.log()


def test_jobs_wait_in_line_show_progress_and_can_be_cancelled(guarded):
    first, second = guarded.start("/takes", LONG, A), guarded.start("/synth", QUICK, B)
    assert "queue is full" in guarded.error("/synth", QUICK, A, status=429)
    assert guarded.state(second, B).items() >= {"status": "running", "ahead": 1}.items()
    guarded.error(f"/job?id={second}&result=1", None, B, status=404)
    assert guarded.ask(f"/job?id={second}&cancel=1", b"", B)["status"] == "cancelled"
    third = guarded.start("/synth", QUICK, B)
    wait_until(lambda: (state := guarded.state(first, A))["stage"] != "loading" and state["done"])
    before = guarded.takes(A)
    assert guarded.ask(f"/job?id={first}&cancel=1", b"", A)["status"] == "cancelled"
    assert guarded.finish(third, B)["status"] == "done"
    assert guarded.state(first, A)["status"] == guarded.state(second, B)["status"] == "cancelled"
    assert guarded.takes(A) == before


def test_a_take_stays_while_a_job_needs_it(guarded):
    body, headers = form(audio=tone(1))
    take = guarded.ask("/uploads", body, headers | A)["id"]
    first = guarded.start("/takes", LONG, B)
    cover = guarded.start(f"/takes?source={take}", SONG | {"task_type": "cover"}, A)
    assert "cancel" in guarded.error(f"/takes/{take}", None, A, method="DELETE", status=409)
    guarded.ask(f"/job?id={first}&cancel=1", b"", B)
    assert guarded.finish(cover, A)["status"] == "done"
    guarded.ask(f"/takes/{take}", None, A, method="DELETE")


def test_a_job_that_is_cut_short_leaves_no_files(studio):
    job = studio.start("/synth", [QUICK, LONG])
    (folder,) = studio.folder.glob(f"work/*/{job}")
    wait_until(lambda: any(path.stat().st_size for path in folder.glob("result")))
    studio.ask(f"/job?id={job}&cancel=1", b"")
    studio.run("/synth", QUICK)
    assert list(folder.iterdir()) == []


class OnSmallDisk(Studio):
    """Its takes are on a disk of 2 MiB, which `disk` leads to."""

    def __init__(self, folder):
        namespace = "unshare", "--mount", "--map-root-user"
        if subprocess.run([*namespace, "true"], capture_output=True).returncode:
            pytest.skip("this user may not make a mount namespace, for a small disk")
        mount = 'mount -t tmpfs -o size=2m none "$0" && exec "$@"'
        self.program = *namespace, "sh", "-c", mount, folder, KEEL
        super().__init__(folder)
        self.disk = Path(f"/proc/{self.process.pid}/root{folder}")

    def leave_room(self, *sizes):
        """For just files of these sizes."""
        filler = self.disk / "filler"
        filler.unlink(missing_ok=True)
        room = os.statvfs(self.disk)
        blocks = room.f_bavail - sum(-(-size // room.f_frsize) for size in sizes)
        filler.write_bytes(bytes(blocks * room.f_frsize))


def test_a_full_disk_is_named_and_loses_nothing(tmp_path):
    with OnSmallDisk(tmp_path) as studio:
        take = studio.ask("/uploads", *form(audio=tone(1)))["id"]
        before = contents(studio.disk / "takes")
        for room, *request in [
            (0, "/uploads", *form(audio=tone(1))),
            (len(tone(1)), "/uploads", *form(audio=tone(1))),
            (0, f"/takes/{take}", {"title": "new"}),
            (0, f"/takes/{take}/mp3"),
        ]:
            studio.leave_room(room)
            message = studio.error(*request, status=503)
            assert "free some disk space" in message and str(tmp_path) not in message
            assert contents(studio.disk / "takes") == before
        assert "free some disk space" in studio.finish(studio.start("/takes", SONG))["error"]
        studio.ask(f"/takes/{take}", None, method="DELETE")

        # A song whose samples and file just fit is not lost for want of room for its record.
        studio.leave_room(10 * RATE * 8, len(tone(10)))
        studio.run("/takes", SONG | {"no_lm": True})
        assert len(studio.audio(studio.takes()[0]["id"])) == len(tone(10))


def test_a_key_keeps_its_last_32_results(guarded):
    latents = form(src_latents=np.ones(64, "<f4").tobytes(), request={"output_format": "wav16"})
    other = guarded.start("/vae", latents[0], latents[1] | B)
    guarded.finish(other, B)
    jobs = []
    for _ in range(33):
        jobs.append(guarded.start("/vae", latents[0], latents[1] | A))
        guarded.finish(jobs[-1], A)
    assert [job["id"] for job in guarded.ask("/jobs", None, A)["jobs"]] == jobs[1:]
    assert guarded.state(other, B)["status"] == "done"


def test_takes_outlast_a_killed_server_and_follow_their_key(tmp_path):
    large = tone(90, 48000)
    assert len(large) > 16 << 20
    body, headers = form(audio=large)
    killed = Studio(tmp_path, "--api-key", "a,b")
    with killed.process:
        try:
            upload = killed.ask("/uploads", body, headers | A)["id"]
            killed.run("/takes", QUICK, A)
            killed.ask(f"/takes/{upload}", {"title": "<b>雨</b>", "starred": True}, A)
            before = killed.takes(A)
            killed.start("/takes", LONG, A)
        finally:
            killed.process.kill()
    (next(tmp_path.glob("work/*/*")) / ".keel-1.part").write_text("a song's draft")
    (folder,) = tmp_path.glob("takes-*")
    strangers = {"0" * 24: b'{"version": 2, "format": "wav"}', "1" * 24: b'{"version": 1, "form'}
    for name, text in strangers.items():
        (folder / f"{name}.json").write_bytes(text)

    with Studio(tmp_path, "--api-key", "b,a") as studio:
        assert len(list(tmp_path.glob("work/*"))) == 2
        assert studio.takes(A) == before and studio.takes(B) == []
        assert before[0].items() >= {"title": "<b>雨</b>", "starred": True, "seconds": 90}.items()
        assert studio.audio(upload, A) == large
        assert studio.ask("/takes", None, A)["unreadable"] == 2
        for name, text in strangers.items():
            assert "version" in studio.error(f"/takes/{name}", None, A, method="DELETE")
            assert (folder / f"{name}.json").read_bytes() == text
        assert "1000" in studio.error(f"/takes/{upload}", {"title": "a" * 1001}, A)
        moved = (folder / f"{upload}.wav").rename(tmp_path / "moved")
        assert "put it back" in studio.error(f"/takes/{upload}/audio", None, A, status=404)
        moved.rename(folder / f"{upload}.wav")
        studio.ask(f"/takes/{upload}", None, A, method="DELETE")
        assert not list(folder.glob(f"{upload}*"))

        # A second server leaves the first one's work alone.
        song = before[1]["id"]
        with Studio(tmp_path):
            again = studio.run("/synth", studio.ask(f"/takes/{song}", None, A)["request"], A)
        assert again[0][1] == studio.audio(song, A)


@pytest.mark.parametrize(("peak", "wanted_peak"), [(0.05, 0.05), (2, 1), (0, 0)])
def test_a_takes_mp3_has_its_level_unless_that_would_clip(guarded, tmp_path, peak, wanted_peak):
    shape = samples_in(tone(2, 48000)) / 20000
    body, headers = form(audio=float_wav(peak * shape))
    take = guarded.ask("/uploads", body, headers | A)["id"]
    (tmp_path / "a.mp3").write_bytes(guarded.fetch(f"/takes/{take}/mp3", None, A).data)
    assert np.abs(samples_of(tmp_path / "a.mp3") - wanted_peak * shape).max() <= wanted_peak / 10


def test_an_uploads_contents_tell_its_format(guarded, tmp_path):
    """Each is sent as "my song.wav"."""
    samples = samples_in(tone(1)) / 32768
    for name, media_type, data in [
        ("aiff", "audio/aiff", by_sox(samples, RATE, "-t", "aiff", "-b", "16", "-")),
        ("flac", "audio/flac", by_sox(samples, RATE, "-t", "flac", "-")),
        ("ogg", "audio/ogg", by_sox(samples, RATE, "-t", "ogg", "-")),
        ("opus", "audio/ogg", by_sndfile(tmp_path / "a", samples, RATE, OPUS)),
        ("mp3", "audio/mpeg", by_sndfile(tmp_path / "a", samples, RATE, MP3)),
    ]:
        body, headers = form(audio=data)
        take = guarded.ask("/uploads", body, headers | A)["id"]
        assert guarded.ask(f"/takes/{take}", None, A)["format"] == name
        assert parts_of(guarded.fetch(f"/takes/{take}/audio", None, A)) == [(media_type, data)]


def test_a_signal_lets_the_running_take_finish(tmp_path):
    with Studio(tmp_path) as studio:
        job = studio.start("/takes", SONG | {"duration": 30})
        studio.start("/takes", LONG)
        wait_until(lambda: "ahead" not in studio.state(job))
    (song,) = tmp_path.glob("takes/*.wav")
    assert len(samples_in(song.read_bytes())) == 30 * RATE


def test_music_and_a_text_model_share_the_memory(tmp_path):
    model = write_model(tmp_path / "ant.gguf", keys={"llama.context_length": 100000})
    report = keel("inspect", model, "--json", "-dev", "cpu", "-c", 100000).stdout
    needed = json.loads(report)["placement"]["devices"][0]["total"]
    (tmp_path / "proc").mkdir()
    env = os.environ | {"KEEL_TEST_ROOT": str(tmp_path)}
    for spare, unloads in [(4 << 30, []), (16 << 10, ["ant.gguf", "the music model"])]:
        (tmp_path / "proc/meminfo").write_text(
            f"MemAvailable: {(needed * 16 // 15 + spare) >> 10} kB\n"
        )
        with Studio(
            tmp_path / "takes", "-m", model, "-c", 100000, "-np", 1, "-v", env=env
        ) as studio:
            assert b"chat.js" in studio.fetch("/").data
            assert b"studio.js" in studio.fetch("/studio").data
            song = studio.run("/synth", QUICK)
            assert "still loaded" not in studio.log()
            assert studio.run("/synth", QUICK) == song and "still loaded" in studio.log()
            studio.complete(prompt="a", n_predict=1)
            assert re.findall("unloaded (.*)", studio.log())[-2:] == unloads
            assert studio.run("/synth", QUICK) == song


def test_idle_music_sleeps(tmp_path):
    with Studio(tmp_path, "--sleep-idle-seconds", 0) as studio:
        song = studio.run("/synth", QUICK)
        wait_until(lambda: "unloaded the music" in studio.log())
        assert studio.run("/synth", QUICK) == song


def test_a_set_is_downloaded_and_takes_go_to_the_home_folder(tmp_path):
    published = {
        "vae-BF16.gguf": "coarse vae",
        "Qwen3-Embedding-0.6B-Q8_0.gguf": "text",
        "acestep-5Hz-lm-4B-Q8_0.gguf": "language",
        "acestep-v15-turbo-Q8_0.gguf": "turbo",
    }
    with FakeHub() as hub:
        hub.files |= {name: part(which, "BF16").read_bytes() for name, which in published.items()}
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "cache"), "no_proxy": "*"}
        env |= {"HF_HUB_OFFLINE": "0", "HOME": str(tmp_path)}
        with Server("--music-hf", REPO, env=os.environ | env) as server:
            server.ask("/takes", QUICK)
            wait_until(lambda: server.ask("/takes")["takes"])
    assert len(list(tmp_path.glob("Music/keel/takes/*.wav"))) == 1
    assert (tmp_path / "Music/keel").stat().st_mode & 0o077 == 0


def test_a_bad_folder_stops_the_start(tmp_path):
    (tmp_path / "file").touch()
    flags = "serve", "--port", 0, "--music"
    assert "no GGUF" in refusal(*flags, tmp_path, "--takes", tmp_path / "takes")[0]
    assert "file" in refusal(*flags, acestep_folder(), "--takes", tmp_path / "file")[0]

"""The music studio's page in Chromium. $KEEL_SCREENSHOTS names a folder for pictures."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from serving import free_port, wait_until
from studios import RATE, SONG, Studio, form, minimax_folder, samples_in, tone

CAPTION = 'Slow cello <img src="x" onerror="document.title=1"> and rain'
DRAWN = "document.querySelector('#player:not([hidden]) #wave[aria-busy=false]') !== null"


@pytest.fixture
def page(chromium, tmp_path):
    """Afterwards no script has failed, and no request has left the server."""
    chromium.resize(1400, 950)
    chromium.call("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path))
    chromium.events.clear()
    yield chromium
    chromium.open("about:blank")
    assert chromium.reported("Runtime.exceptionThrown") == []
    logged = [each["entry"] for each in chromium.reported("Log.entryAdded")]
    assert [entry for entry in logged if entry["source"] == "security"] == []
    sent = [each["request"]["url"] for each in chromium.reported("Network.requestWillBeSent")]
    assert all(url.startswith(("http://127.0.0.1:", "blob:", "data:")) for url in sent)


def visit(page, port):
    page.open("about:blank")
    page.open(f"http://127.0.0.1:{port}/")
    page.wait("document.querySelector('#song textarea, dialog[open]') !== null")


def enter(page, where, **values):
    for name, value in values.items():
        page.each(f"#{where} [name={name}]", "focus()")
        page.each(f"#{where} [name={name}]", "select?.()")
        if page.each(f"#{where} select[name={name}]"):
            page.call("Input.dispatchKeyEvent", type="char", text=str(value))
        else:
            page.type(str(value))


def wait_for_takes(page, count):
    page.wait(f"document.querySelectorAll('#takes li').length === {count} && {DRAWN}")


def span(page):
    return page.each("#edit [name^=repainting]", "valueAsNumber")


def drag(page, start, end, touch=False):
    """Between these fractions of the waveform."""
    page.each("#wave", "scrollIntoView({block: 'center'})")
    (box,) = page.each("#wave", "getBoundingClientRect().toJSON()")
    steps = [("mousePressed", "touchStart", start), ("mouseMoved", "touchMove", (start + end) / 2)]
    steps += [("mouseMoved", "touchMove", end), ("mouseReleased", "touchEnd", end)]
    for mouse, finger, at in steps:
        point = {"x": box["x"] + at * box["width"], "y": box["y"] + 40}
        if touch:
            points = [] if finger == "touchEnd" else [point]
            page.call("Input.dispatchTouchEvent", type=finger, touchPoints=points)
        else:
            page.call("Input.dispatchMouseEvent", type=mouse, button="left", clickCount=1, **point)


def downloaded(page, button, folder, pattern):
    page.activate(button)
    (path,) = wait_until(lambda: list(folder.glob(pattern)))
    return path.read_bytes()


def upload(page, *paths):
    found = page.call("Runtime.evaluate", expression="document.getElementById('upload-file')")
    files = list(map(str, paths))
    page.call("DOM.setFileInputFiles", files=files, objectId=found["result"]["objectId"])


def check_looks(page, name):
    for view, *screen in [("phone", 360, 740, "dark"), ("desktop", 1400, 950, "light")]:
        page.resize(*screen)
        assert page.each("html", "scrollWidth")[0] <= screen[0]
        nodes = page.call("Accessibility.getFullAXTree")["nodes"]
        roles = ("button", "textbox", "spinbutton", "combobox", "slider", "radio")
        names = [n["name"]["value"] for n in nodes if n.get("role", {}).get("value") in roles]
        assert len(names) > 5 and all(names)
        if folder := os.environ.get("KEEL_SCREENSHOTS"):
            page.resize(screen[0], page.each("html", "scrollHeight")[0], screen[2])
            page.screenshot(Path(folder) / f"studio-{name}-{view}.png")


def test_a_sitting(page, tmp_path):
    takes, port = tmp_path / "takes", free_port()
    usual = "--port", port, "-t", 1, "--device", "cpu"
    with Studio(takes, usual=usual) as studio:
        visit(page, port)
        page.activate("#song summary")
        enter(page, "song", caption=CAPTION, lyrics="[verse]\n<b>la</b>", duration=10, takes=2)
        enter(page, "song", seed=1, inference_steps=2, use_cot_caption="K")
        page.activate("#song summary")
        page.activate("#song .primary")
        wait_for_takes(page, 2)
        assert page.each("#takes .name") == [CAPTION] * 2 and page.each("main img, main b") == []
        assert page.each("#caption") == page.each("#edit [name=caption]", "value") == [CAPTION]
        first, second = (studio.audio(take["id"]) for take in studio.takes())
        assert first != second

        page.activate("#takes li:first-child .open")
        page.wait(DRAWN)
        drag(page, 0.6, 0.3)
        assert span(page) == pytest.approx([3, 6], abs=0.05)
        drag(page, 0.6, 0.7)
        assert span(page) == pytest.approx([3, 7], abs=0.05)
        check_looks(page, "span")
        page.activate("#edit .primary")
        page.wait("document.getElementById('facts').textContent.startsWith('#3')")
        page.each("#title", "select()")
        page.each("#title", "focus()")
        page.type("Rain, mended")
        page.press("Enter")
        page.wait("document.querySelector('#takes .name').textContent === 'Rain, mended'")

    with Studio(takes, usual=usual):
        visit(page, port)
        wait_for_takes(page, 3)
        assert page.each("#takes .name") == ["Rain, mended", CAPTION, CAPTION]
        assert page.each("#song [name=caption]", "value") == [CAPTION]
        page.activate("#play")
        page.wait("document.getElementById('wave').ariaValueText !== '0:00'")
        mended = samples_in(downloaded(page, "#download", tmp_path, "Rain, mended 3.wav"))
        request = json.loads(downloaded(page, "#save-request", tmp_path, "*.json"))
    assert request["task_type"] == "repaint"
    changed = np.flatnonzero((mended != samples_in(second)).any(axis=1)) / RATE
    assert (changed[0], changed[-1]) == pytest.approx((3, 7), abs=0.3)
    assert len(changed) > 3.5 * RATE


def test_a_key_an_upload_and_edits_by_keyboard_and_touch(page, tmp_path):
    (tmp_path / "Demo tape.wav").write_bytes(tone(10))
    (tmp_path / "notes.wav").write_text("no sound")
    key = {"X-Api-Key": "sesame"}
    with Studio(tmp_path / "takes", "--api-key", "sesame") as studio:
        visit(page, studio.port)
        page.type("sesame")
        page.press("Enter")
        page.wait("document.getElementById('takes-note').textContent")
        check_looks(page, "empty")
        upload(page, tmp_path / "notes.wav", tmp_path / "Demo tape.wav")
        error = page.wait("document.getElementById('error').textContent")
        assert error.startswith("notes.wav: ") and "is not WAV" in error
        wait_for_takes(page, 1)
        assert page.each("#title", "value") == ["Demo tape"]

        page.each("#wave", "focus()")
        for pressed in ["ArrowRight", "[", "ArrowRight", "ArrowRight", "]"]:
            page.press(pressed)
        assert span(page) == [1, 3]
        page.resize(360, 740)
        drag(page, 0.5, 0.9, touch=True)
        page.wait("document.querySelector('[name=repainting_end]').value > 8")
        assert span(page) == pytest.approx([5, 9], abs=0.1)

        page.activate("#extend")
        enter(page, "edit", caption="a coda", repainting_end=12)
        check_looks(page, "upload")
        page.activate("#edit .primary")
        page.wait("document.getElementById('clock').textContent.endsWith('0:12.0')")
        page.each("#tasks :checked", "focus()")
        page.press("ArrowRight")
        page.activate("#edit .primary")
        page.wait("document.getElementById('facts').textContent.startsWith('#3')")
        tape, longer, cover = studio.takes(key)
        assert (longer["source"], cover["source"]) == (tape["id"], longer["id"])
        assert cover["request"]["task_type"] == "cover"

        page.activate("#delete")
        page.press("Enter")
        assert len(studio.takes(key)) == 3
        page.activate("#delete")
        page.activate("#confirm .primary")
        wait_for_takes(page, 2)
        assert studio.takes(key) == [tape, longer]


def test_an_upload_that_ends_turns_no_deletion_or_typing_to_another_take(page, tmp_path):
    (tmp_path / "new.wav").write_bytes(tone(1))
    with Studio(tmp_path / "takes") as studio:
        old = studio.ask("/uploads", *form(audio=tone(1)))["id"]
        visit(page, studio.port)
        wait_for_takes(page, 1)
        page.activate("#delete")
        upload(page, tmp_path / "new.wav")
        page.wait("document.getElementById('title').value === 'new'")
        page.activate("#confirm .primary")
        wait_for_takes(page, 1)
        assert old not in [take["id"] for take in studio.takes()]

        page.evaluate("""document.getElementById('upload-file').addEventListener('change', () => {
            document.getElementById('title').select();
            document.execCommand('insertText', false, 'half a ti');
        })""")
        page.each("#title", "focus()")
        upload(page, tmp_path / "new.wav")
        page.wait("document.querySelectorAll('#takes li').length === 2")
        assert page.each("#title", "value") == ["half a ti"]


def test_a_saved_request_keeps_a_seed_of_63_bits(page, tmp_path):
    seed = 2**62 + 1
    with Studio(tmp_path / "takes") as studio:
        studio.run("/takes", SONG | {"seed": seed, "audio_codes": "1,2"})
        visit(page, studio.port)
        wait_for_takes(page, 1)
        assert f"seed {seed}" in page.each("#facts")[0]
        assert json.loads(downloaded(page, "#save-request", tmp_path, "*.json"))["seed"] == seed


def have_the_language_model_fill_in_the_forms(page):
    enter(page, "edit", lyrics="as I heard them")
    page.activate("#describe")
    page.wait("document.querySelector('#edit [name=bpm]').value")
    page.activate("#edit #notice button")
    assert page.each("#edit :is([name=lyrics], [name=bpm])", "value") == ["as I heard them", ""]
    enter(page, "song", caption="A waltz", lyrics="my own words", duration=10)
    page.activate("#write")
    page.wait("document.getElementById('notice').textContent")
    assert page.each("#song [name=lyrics]", "value") != ["my own words"]
    enter(page, "song", caption="A polka")
    page.activate("#song #notice button")
    assert page.each("#song textarea", "value") == ["A polka", "my own words"]


def test_a_star_an_mp3_and_a_cancelled_job(page, tmp_path):
    with Studio(tmp_path / "takes") as studio:
        studio.ask("/uploads", *form(audio=tone(1)))
        visit(page, studio.port)
        wait_for_takes(page, 1)
        if os.environ.get("KEEL_TEST_FULL"):
            have_the_language_model_fill_in_the_forms(page)
        page.activate("#takes .star")
        wait_until(lambda: studio.takes()[0].get("starred"))
        assert downloaded(page, "#download-mp3", tmp_path, "my song 1.mp3")[0] == 0xFF

        enter(page, "song", caption="An opera", duration=600, takes=4)
        page.activate("#song .primary")
        page.wait("document.querySelector('#jobs progress') !== null")
        check_looks(page, "job")
        page.activate("#jobs button")
        page.wait("document.querySelector('#jobs li') === null")
        assert studio.ask("/jobs")["jobs"][-1]["status"] != "running"


def test_minimax_has_its_own_form_and_no_edits(page, tmp_path):
    with Studio(tmp_path / "takes", models=minimax_folder()) as studio:
        visit(page, studio.port)
        page.activate("#song summary")
        enter(page, "song", caption="Bright pop", duration=1, steps=2, seed=1)
        page.activate("#song .primary")
        wait_for_takes(page, 1)
        assert studio.takes()[0]["request"]["steps"] == 2
        enter(page, "song", caption="Dark pop")
        page.activate("#reuse")
        assert page.each("#song :is([name=caption], [name=seed])", "value") == ["Bright pop", "1"]
        assert page.each("#edit", "hidden") == [True]
        check_looks(page, "minimax")

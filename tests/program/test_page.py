"""The chat page in Chromium, against the server. $KEEL_SCREENSHOTS names a folder for pictures."""

import json
import os
from pathlib import Path

import pytest

from browser import Browser
from serving import Server
from toy_gguf import ids_of, scripted_tensors, usual_keys, write_model

CODE = 'print("<b>" * 3)  # ' + "a long line " * 12
ANSWER = [
    "# Keels\n\nA keel is **heavy**, *low* and `deep`: see ",
    "[this](https://example.org/a) 東京.\n\n1. Fin\n   - short\n   - deep\n2. Bilge\n\n",
    f"```python\n{CODE}\n```\n\n",
    "| Kind | Draft |\n| --- | ---: |\n| Fin | 2.1 m |\n| Bilge | 0.9 m |\n\n",
    '> <img src="x" onerror="document.title=1"> ![boat](http://example.org/b.png)',
]
SCRIPT = ["<think>", "The user asks about *keels*.", "</think>\n\n", *ANSWER]
IDLE = "document.getElementById('send').textContent === 'Send'"


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    opened = Browser(tmp_path_factory.mktemp("profile"))
    yield opened
    opened.close()


@pytest.fixture(scope="module")
def scripted_model(tmp_path_factory):
    """Its tokens for the bytes 0x0E and up stand for the pieces of SCRIPT."""
    stand_ins, keys = bytes(range(14, 14 + len(SCRIPT))), usual_keys()
    for token, piece in zip(ids_of(stand_ins), SCRIPT, strict=True):
        keys["tokenizer.ggml.tokens"][token], keys["tokenizer.ggml.token_type"][token] = piece, 4
    path = tmp_path_factory.mktemp("page") / "scripted.gguf"
    return write_model(path, scripted_tensors(stand_ins), keys)


@pytest.fixture(scope="module")
def server(scripted_model):
    with Server("-m", scripted_model, "-c", 2048) as started:
        yield started


def visit(browser, server):
    browser.open(f"http://127.0.0.1:{server.port}/")
    browser.wait("document.querySelector('#model:not(:empty), #error:not(:empty)') !== null")


def resize(browser, width, height, scheme="light"):
    phone = width < 500
    size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": phone}
    browser.call("Emulation.setDeviceMetricsOverride", **size)
    browser.call("Emulation.setTouchEmulationEnabled", enabled=phone)
    colors = {"name": "prefers-color-scheme", "value": scheme}
    browser.call("Emulation.setEmulatedMedia", features=[colors])


@pytest.fixture
def page(chromium, server):
    """A first visit. Afterwards no script has failed, and no request has left the server."""
    resize(chromium, 1100, 900)
    visit(chromium, server)
    chromium.evaluate("localStorage.clear(); sessionStorage.clear()")
    chromium.events.clear()
    visit(chromium, server)
    yield chromium
    assert chromium.reported("Runtime.exceptionThrown") == []
    logged = [each["entry"] for each in chromium.reported("Log.entryAdded")]
    assert [entry for entry in logged if entry["source"] == "security"] == []
    assert all(each["url"].startswith("http://127.0.0.1:") for each in requests(chromium))


def requests(page):
    return [each["request"] for each in page.reported("Network.requestWillBeSent")]


def last_body(page):
    return json.loads([each for each in requests(page) if "postData" in each][-1]["postData"])


def say(page, text):
    page.each("#prompt", "focus()")
    page.type(text)
    page.press("Enter")
    page.wait(IDLE)


def change_settings(page, **values):
    page.activate("#open-settings")
    for name, value in values.items():
        page.each(f"[name={name}]", "focus()")
        page.type(value)
    page.activate("dialog .primary")


def turns(page):
    return [(each["role"], each["content"]) for each in last_body(page)["messages"]]


def test_a_conversation_by_keyboard(page):
    assert "scripted" in page.each("#model")[0]
    assert "cpu" in page.each("#device")[0].lower()
    page.type("<i>One</i>")
    page.press("Enter", shift=True)
    say(page, "two")
    assert page.each(".user div") == ["<i>One</i>\ntwo"]
    assert page.each(".answer :is(h3, strong, em, p code)") == ["Keels", "heavy", "low", "deep"]
    assert page.each(".answer ol ul li") == ["short", "deep"]
    assert page.each(".answer td") == ["Fin", "2.1 m", "Bilge", "0.9 m"]
    assert page.each("article :is(img, i, b)") == []
    assert "<img src=" in page.each("blockquote")[0]
    assert "tokens/s" in page.each(".figures")[0]
    assert "A keel is heavy" in page.each("#announcer")[0]

    assert page.each("details", "open") == [False]
    page.activate("summary")
    assert page.wait("document.querySelector('.reasoning').innerText") == SCRIPT[1].replace("*", "")

    page.call(
        "Browser.grantPermissions", permissions=["clipboardReadWrite", "clipboardSanitizedWrite"]
    )
    page.activate(".code .copy")
    page.wait("document.querySelector('.code .copy').textContent !== 'Copy'")
    assert page.evaluate("navigator.clipboard.readText()") == CODE

    say(page, "More")
    asked = [("user", "<i>One</i>\ntwo"), ("assistant", "".join(ANSWER)), ("user", "More")]
    assert turns(page) == asked
    page.activate("#retry")
    page.wait(IDLE)
    assert turns(page) == asked
    assert page.each("article", "className") == ["user", "assistant"] * 2
    page.activate("#new-chat")
    say(page, "Anew")
    assert turns(page) == [("user", "Anew")]


def test_settings_and_the_chat_outlast_a_reload(page, server):
    change_settings(page, system="Be brief.", temperature="0", max_tokens="4")
    visit(page, server)
    say(page, "Hi")
    body = last_body(page)
    assert (body["temperature"], body["max_tokens"], "top_k" in body) == (0, 4, False)
    assert turns(page) == [("system", "Be brief."), ("user", "Hi")]
    assert "token limit" in page.each(".figures")[0]
    shown = page.each("article")
    visit(page, server)
    assert page.each("article") == shown


def test_stored_data_of_another_version_is_left_alone(page, server):
    later = json.dumps({"version": 2, "value": [{"role": "user", "content": "Later"}]})
    page.evaluate(f"localStorage['keel.chat'] = `{later}`; localStorage['keel.settings'] = '{{'")
    visit(page, server)
    say(page, "Hi")
    assert turns(page) == [("user", "Hi")]
    assert page.evaluate("localStorage['keel.chat']") == later
    assert "could not store" in page.each("#error")[0]


def test_stop_a_key_and_errors(page, tmp_path):
    endless = write_model(tmp_path / "endless.gguf", keys={"llama.context_length": 65536})
    with Server("-m", endless, "-c", 65536, "--api-key", "s3cret") as guarded:
        visit(page, guarded)
        say(page, "Hi")
        assert "API key" in page.each("#error")[0]
        change_settings(page, key="s3cret")
        page.wait("document.title.includes('endless')")
        assert "s3cret" not in page.evaluate("JSON.stringify(localStorage)")

        page.activate("#retry")
        page.wait("document.querySelector('.answer').textContent.length > 20")
        page.press("Escape")
        page.wait(IDLE)
        assert "stopped" in page.each(".figures")[0]
        assert page.each("#error") == [""]
        assert len(page.each(".answer")[0]) < 60000

        say(page, "long " * 14000)
        assert "Error 400" in page.each("#error")[0]
        assert "context" in page.each("#error")[0]
    say(page, "Anyone?")
    assert "cannot be reached" in page.each("#error")[0]
    assert [role for role, _ in turns(page)] == ["user", "assistant", "user"]


def test_it_fits_each_screen_and_names_each_control(page):
    say(page, "What is a keel?")
    backgrounds = set()
    for name, *screen in [("desktop", 1100, 900, "light"), ("phone", 360, 740, "dark")]:
        resize(page, *screen)
        for view in ["chat", "settings"]:
            if view == "settings":
                page.activate("#open-settings")
            assert max(page.each("html, main, dialog", "scrollWidth")) <= screen[0]
            assert page.each("#send", "getBoundingClientRect().bottom")[0] <= screen[1]
            nodes = page.call("Accessibility.getFullAXTree")["nodes"]
            roles = ("button", "textbox", "spinbutton", "link")
            names = [n["name"]["value"] for n in nodes if n.get("role", {}).get("value") in roles]
            assert len(names) > 5
            assert all(names)
            if folder := os.environ.get("KEEL_SCREENSHOTS"):
                page.screenshot(Path(folder) / f"{name}-{view}.png")
        page.press("Escape")
        assert page.evaluate("document.activeElement.id") == "open-settings"
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


MARKDOWN = {
    "a_b_c 2*3*4 * x \\*y\\* **": "<p>a_b_c 2*3*4 * x *y* **</p>",
    "**a *b*** ***c*** _d_ ~~e~~": (
        "<p><strong>a <em>b</em></strong> <strong><em>c</em></strong> <em>d</em> <del>e</del></p>"
    ),
    "*a **b** c* ``x`*y*``": "<p><em>a <strong>b</strong> c</em> <code>x`*y*</code></p>",
    "<script>&amp;</script>": "<p>&lt;script&gt;&amp;amp;&lt;/script&gt;</p>",
    "[a](javascript:f()) [b](/props) ![c](data:,)": (
        "<p>[a](javascript:f()) [b](/props) ![c](data:,)</p>"
    ),
    "![c](http://a/b) (https://a/b_(c)).": (
        '<p><a href="http://a/b">c</a> (<a href="https://a/b_(c)">https://a/b_(c)</a>).</p>'
    ),
    "a\n3. b\n\n4. c\n- d\n---": (
        '<p>a</p><ol start="3"><li><p>b</p></li><li><p>c</p></li></ol>'
        "<ul><li><p>d</p></li></ul><hr>"
    ),
    "- a\n  ````\n  ```\n   *b*": "<ul><li><p>a</p><pre><code>```\n *b*</code></pre></li></ul>",
    "a | b\n-|-\n`c\\|d` | e": (
        "<div><table><thead><tr><th>a</th><th>b</th></tr></thead>"
        "<tbody><tr><td><code>c|d</code></td><td>e</td></tr></tbody></table></div>"
    ),
}
AS_HTML = """import("./markdown.js").then(({ renderMarkdown }) => %s.map((text) => {
  const box = document.createElement("div");
  box.append(...renderMarkdown(text));
  for (const code of box.querySelectorAll(".code")) code.replaceWith(code.lastChild);
  for (const node of box.querySelectorAll("*"))
    for (const name of node.getAttributeNames())
      if (name !== "href" && name !== "start") node.removeAttribute(name);
  return box.innerHTML.replaceAll(' style=""', "");
}))"""


def test_markdown(page):
    assert page.evaluate(AS_HTML % json.dumps(list(MARKDOWN))) == list(MARKDOWN.values())
    whole = "".join(ANSWER)
    unclosed = [mark * 3000 for mark in [">", "- ", "*a ", "[", "` ``", "_a ", "http://", "|\n"]]
    cut = [whole[:size] for size in range(1, len(whole))]
    assert all(page.evaluate(AS_HTML % json.dumps(unclosed + cut)))

"""The chat page in Chromium, against the server. $KEEL_SCREENSHOTS names a folder for pictures."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from serving import Server
from toy_gguf import ids_of, scripted_tensors, usual_keys, write_model

CODE = 'print("<b>" * 3)  # ' + "a long line " * 12
ANSWER = [
    "# Keels\n\nA keel is **heavy**, *low* and `deep`: see ",
    "[this](https://example.org/a) 東京.\n\n1. Fin\n   - short\n   - deep\n2. Bilge\n\n",
    f"```python\n{CODE}\n```\n\n",
    "| Kind | Draft |\n| --- | ---: |\n| Fin | 2.1 m |\n| Bilge | 0.9 m |\n\n",
    "It costs $5 or $6, and $a_1^2 \\le b$:\n\n\\[\n\\frac{m}{V}\n=\n\\sqrt{\\rho}\n\\]\n\n",
    '> <img src="x" onerror="document.title=1"> ![boat](http://example.org/b.png)',
]
SCRIPT = ["<think>", "The user asks about *keels*.", "</think>\n\n", *ANSWER]
IDLE = "document.getElementById('send').textContent === 'Send'"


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
    browser.wait("document.querySelector('#device:not(:empty), #error:not(:empty)') !== null")


@pytest.fixture
def page(chromium, server):
    """A first visit. Afterwards no script has failed, and no request has left the server."""
    chromium.resize(1100, 900)
    visit(chromium, server)
    chromium.evaluate("sessionStorage.clear()")
    chromium.open("about:blank")
    origin = f"http://127.0.0.1:{server.port}"
    chromium.call("Storage.clearDataForOrigin", origin=origin, storageTypes="all")
    chromium.events.clear()
    visit(chromium, server)
    yield chromium
    assert chromium.reported("Runtime.exceptionThrown") == []
    logged = [each["entry"] for each in chromium.reported("Log.entryAdded")]
    assert [entry for entry in logged if entry["source"] == "security"] == []
    assert all(
        each["url"].startswith(("http://127.0.0.1:", "data:")) for each in requests(chromium)
    )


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


def start_new_chat(page):
    page.activate("#new-chat")
    page.wait("document.getElementById('announcer').textContent === 'New chat'")


def count_is(page, selector, count):
    page.wait(f"document.querySelectorAll({json.dumps(selector)}).length === {count}")


def choose_files(page, selector, *paths):
    node = page.call("Runtime.evaluate", expression=f"document.querySelector('{selector}')")
    files = [str(path) for path in paths]
    page.call("DOM.setFileInputFiles", files=files, objectId=node["result"]["objectId"])


def turns(page):
    return [(each["role"], each["content"]) for each in last_body(page)["messages"]]


def test_a_conversation_by_keyboard(page):
    assert "scripted" in page.each("#model")[0]
    assert "cpu" in page.each("#device")[0].lower()
    page.type("<i>One</i>")
    page.press("Enter", shift=True)
    say(page, "two")
    assert page.each(".said") == ["<i>One</i>\ntwo"]
    assert page.each(".answer :is(h3, strong, em, p code)") == ["Keels", "heavy", "low", "deep"]
    assert page.each(".answer ol ul li") == ["short", "deep"]
    assert page.each(".answer td") == ["Fin", "2.1 m", "Bilge", "0.9 m"]
    assert page.each(".hljs-string") == ['"<b>"']
    assert page.each(".katex annotation") == ["a_1^2 \\le b", "\n\\frac{m}{V}\n=\n\\sqrt{\\rho}\n"]
    assert page.wait("[...document.fonts].some((font) => font.status === 'loaded')")
    assert page.each("article :is(img, i, b)") == []
    assert "<img src=" in page.each("blockquote")[0]
    assert "tokens/s" in page.each(".assistant .figures")[0]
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
    start_new_chat(page)
    say(page, "Anew")
    assert turns(page) == [("user", "Anew")]


def test_settings_and_the_chat_outlast_a_reload(page, server):
    change_settings(page, system="Be brief.", temperature="0", max_tokens="4")
    visit(page, server)
    say(page, "Hi")
    body = last_body(page)
    assert (body["temperature"], body["max_tokens"], "top_k" in body) == (0, 4, False)
    assert turns(page) == [("system", "Be brief."), ("user", "Hi")]
    assert "token limit" in page.each(".assistant .figures")[0]
    shown = page.each("article")
    visit(page, server)
    assert page.each("article") == shown


def test_the_first_release_s_chat_migrates(page, server):
    old = [
        {"role": "user", "content": "Old"},
        {
            "role": "assistant",
            "content": "Yes",
            "reasoning": "Hm",
            "speed": "2 tokens",
            "ending": "stopped",
        },
    ]
    stored = {"keel.chat": old, "keel.settings": {"system": "Be old.", "top_k": ""}}
    for name, value in stored.items():
        page.evaluate(f"localStorage['{name}'] = `{json.dumps({'version': 1, 'value': value})}`")
    for _ in range(2):
        visit(page, server)
        assert page.each("#chats .title") == ["Old"]
        assert page.each(".assistant .figures span") == ["2 tokens · stopped"]
    say(page, "Hi")
    assert turns(page) == [
        ("system", "Be old."),
        ("user", "Old"),
        ("assistant", "Yes"),
        ("user", "Hi"),
    ]
    assert last_body(page)["messages"][2]["reasoning_content"] == "Hm"


def test_settings_of_a_later_version_are_left_alone(page, server):
    later = json.dumps({"version": 2, "value": {"system": "Later"}})
    page.evaluate(f"localStorage['keel.settings'] = `{later}`; localStorage['keel.chat'] = '{{'")
    visit(page, server)
    change_settings(page, top_k="3")
    assert page.evaluate("localStorage['keel.settings']") == later
    assert "could not store" in page.each("#error")[0]


def test_a_chat_of_a_later_version_is_counted_and_left_alone(page, server):
    page.evaluate("import('/chats.js').then((c) => c.saveChat(c.newChat({version: 3})))")
    visit(page, server)
    say(page, "Hi")
    visit(page, server)
    assert page.each("#chats .title") == ["Hi"]
    count_is(page, "#unreadable", 1)
    assert page.each("#unreadable")[0].endswith("from a later version: 1.")


def test_several_chats_and_their_export(page, server, tmp_path):
    say(page, "First")
    start_new_chat(page)
    say(page, "Second")
    visit(page, server)
    assert page.each("#chats .title") == ["Second", "First"]
    page.activate("#chats li:last-child .title")
    page.wait("document.querySelector('.said').textContent === 'First'")
    count_is(page, "#chats li:last-child .rename", 1)
    page.activate("#chats .rename")
    page.type("<b>Named")
    page.press("Enter")
    page.wait("document.querySelector('#chats .title').textContent === '<b>Named'")

    page.call("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path))
    page.activate("#export-all")
    page.activate("#export-markdown")
    while len(list(tmp_path.glob("*.json")) + list(tmp_path.glob("*.md"))) < 2:
        page.evaluate("new Promise((resolve) => setTimeout(resolve, 50))")
    assert "".join(ANSWER) in next(tmp_path.glob("*.md")).read_text()

    page.activate("#chats .delete")
    count_is(page, "#chats li", 1)
    page.activate("#notice .undo")
    count_is(page, "#chats .delete", 1)
    page.activate("#chats .delete")
    count_is(page, "#chats li", 1)
    choose_files(page, "#import-file", tmp_path / "keel-chats.json")
    count_is(page, "#chats li", 2)
    assert page.each("#chats .title") == ["<b>Named", "Second"]


def test_two_tabs_that_change_one_chat_both_keep_it(page):
    say(page, "Shared")
    page.evaluate("""import("./chats.js").then(async ({ listChats, saveChat }) => {
      const [chat] = await listChats();
      await saveChat({ ...chat, title: "Other tab" });
    })""")
    say(page, "More")
    assert page.each("#chats .title") == ["Shared", "Other tab"]


def test_editing_and_deleting(page, server):
    change_settings(page, max_tokens="4")

    def edit(selector, text, button):
        page.activate(f"{selector} .edit")
        page.each(".editor textarea", "select()")
        page.type(text)
        page.activate(f".editor .{button}")
        count_is(page, ".editor", 0)
        page.wait(IDLE)

    say(page, "One")
    edit(".assistant", "Mine", "save")
    say(page, "Two")
    assert turns(page) == [("user", "One"), ("assistant", "Mine"), ("user", "Two")]
    page.activate("article:nth-child(2) .delete")
    count_is(page, "article", 3)
    page.activate("#notice .undo")
    count_is(page, "article", 4)
    edit("article:first-child", "Uno", "send")
    assert turns(page) == [("user", "Uno")]
    assert page.each("#chats .title") == ["One (edited)", "One"]
    page.activate("article:last-child .delete")
    count_is(page, "article", 1)
    stored = "import('/chats.js').then((c) => c.listChats())"  # a reload would abort the write
    page.wait(stored + ".then(([newest]) => newest.messages.length === 1)")
    visit(page, server)
    assert page.each("article .said, article .answer") == ["Uno"]


def test_attached_files(page, tmp_path):
    (tmp_path / "a.txt").write_text("café\r\n", encoding="utf-16", newline="")
    (tmp_path / "b.pdf").write_bytes(b"%PDF\0\xff")
    choose_files(page, "#attach-file", tmp_path / "a.txt", tmp_path / "b.pdf")
    count_is(page, "#attached li", 1)
    assert "b.pdf is neither" in page.each("#error")[0]
    say(page, "Read it")
    assert turns(page) == [("user", "--- File: a.txt ---\ncafé\n\nRead it")]
    assert page.each(".user .files li") == ["a.txt"] and page.each("#attached li") == []


def test_the_picker_and_the_progress_of_a_long_prompt(page, scripted_model, tmp_path):
    shutil.copy(scripted_model, tmp_path / "a.gguf")
    write_model(tmp_path / "b.gguf", keys={"llama.context_length": 8192})
    write_model(tmp_path / "0-embedder.gguf", keys={"llama.pooling_type": 1})
    with Server("--models-dir", tmp_path, "-n", 12, "-ub", 32) as several:
        visit(page, several)
        assert page.each("#picker option") == ["a", "b"]
        say(page, "Hi")
        start_new_chat(page)
        page.evaluate("""picker.value = "b"; picker.dispatchEvent(new Event("change"));
          window.seen = new Set();
          const status = () => messages.querySelector(".assistant .figures span")?.textContent;
          new MutationObserver(() => seen.add(status()))
            .observe(messages, { subtree: true, childList: true }); 0""")
        say(page, "long " * 1500)
        assert last_body(page)["model"] == "b"
        assert any(
            str(text).startswith("Reading the prompt: ") for text in page.evaluate("[...seen]")
        )
        page.activate("#chats li:last-child .title")
        page.wait("picker.value === 'a'")
        assert page.each(".assistant .figures span")[0].startswith("a · ")


def test_a_pasted_picture_is_sent_and_comes_back_if_the_model_cannot_see(page):
    page.evaluate("""const { canvas } = new OffscreenCanvas(300, 9).getContext("2d");
    canvas.convertToBlob().then((blob) => {
      const clipboardData = new DataTransfer();
      clipboardData.items.add(new File([blob], "shot.png", { type: blob.type }));
      const paste = new ClipboardEvent("paste", { clipboardData });
      document.getElementById("prompt").dispatchEvent(paste);
    })""")
    count_is(page, "#attached img", 1)
    say(page, "What is it?")
    picture, text = last_body(page)["messages"][0]["content"]
    assert picture["image_url"]["url"].startswith("data:image/png;base64,iVBOR")
    assert text == {"type": "text", "text": "What is it?"}
    assert "picture" in page.each("#error")[0]
    assert page.each("article") == [] and page.each("#attached img", "naturalWidth") == [300]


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
        assert "stopped" in page.each(".assistant .figures")[0]
        assert page.each("#error") == [""]
        assert len(page.each(".answer")[0]) < 60000

        say(page, "long " * 14000)
        assert "Error 400" in page.each("#error")[0]
        assert "context" in page.each("#error")[0]
        assert page.each("#prompt", "value") == ["long " * 14000]
        page.each("#prompt", "select()")
    say(page, "Anyone?")
    assert "cannot be reached" in page.each("#error")[0]
    assert [role for role, _ in turns(page)] == ["user", "assistant", "user"]
    assert turns(page)[-1] == ("user", "Anyone?")


def test_it_fits_each_screen_and_names_each_control(page):
    say(page, "What is a keel?")
    backgrounds = set()
    for name, *screen in [("desktop", 1100, 900, "light"), ("phone", 360, 740, "dark")]:
        page.resize(*screen)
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
    "**a *b*** ~~c~~ main.py": "<p><strong>a <em>b</em></strong> <s>c</s> main.py</p>",
    "<script>x</script>": "<p>&lt;script&gt;x&lt;/script&gt;</p>",
    "[a](javascript:f()) [b](/props) ![c](data:,)": (
        "<p>[a](javascript:f()) [b](/props) ![c](data:,)</p>"
    ),
    "![c](http://a/b) (https://a.org/b_(c)).": (
        '<p><a href="http://a/b">c</a> (<a href="https://a.org/b_(c)">https://a.org/b_(c)</a>).</p>'
    ),
    "3. b\n4. c": '<ol start="3"><li>b</li><li>c</li></ol>',
    "```js\n'\\*&amp;<i>'\n```": "<pre><code><span>'\\*&amp;amp;&lt;i&gt;'</span></code></pre>",
    "$5 and $6, `$x$`, $\\bad{$": "<p>$5 and $6, <code>$x$</code>, $\\bad{$</p>",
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
    linked = "$\\href{http://a/b}{c} \\includegraphics{http://a/d}$"
    assert not re.search("<(a|img)\\b", page.evaluate(AS_HTML % json.dumps([linked]))[0])
    whole = "".join(ANSWER)
    unclosed = [
        mark * 3000 for mark in [">", "- ", "*a ", "[", "` ``", "_a ", "[a](", "$a ", "$$\n"]
    ]
    cut = [whole[:size] for size in range(1, len(whole))]
    assert all(page.evaluate(AS_HTML % json.dumps(unclosed + cut)))

"""keel on a terminal."""

import os
import re

import pexpect
import pytest

from harness import KEEL, keel
from toy_gguf import scripted_tensors, write_model
from vision_models import Seeing, photo, saved

UP, LEFT = "\x1b[A", "\x1b[D"
READY = r"\x1b\[\?2004h> "
ANSWER = r"\x1b\[\?2004l([a-z ]+)\r\nkeel: prompt: (\d+) tokens(?: \((\d+) cached\))?"
GREEDY = ["--temp", 0, "-n", 24, "-t", 1]


@pytest.fixture
def terminal():
    children = []

    def start(*arguments):
        # A locale that is not UTF-8, as in most containers.
        env = {**os.environ, "TERM": "xterm", "LC_ALL": "C", "EDITRC": os.devnull}
        words = [str(word) for word in arguments]
        child = pexpect.spawn(str(KEEL), words, env=env, encoding="utf-8", timeout=60)
        child.delaybeforesend = None
        children.append(child)
        return child

    yield start
    for child in children:
        child.close(force=True)


def type_keys(child, keys):
    child.expect(READY)
    child.send(keys)


def ask(child, keys):
    """The answer, the size of its prompt, and how much of that was cached."""
    type_keys(child, keys)
    child.expect(ANSWER)
    return child.match[1], int(child.match[2]), int(child.match[3] or 0)


def exit_status(child):
    child.expect(pexpect.EOF)
    return child.wait()


def one_answer(model, *flags):
    return keel("run", "-m", model, *GREEDY, *flags).stdout.rstrip("\n")


@pytest.mark.parametrize("shown", [[], ["-sp"]])
def test_a_chat_remembers_an_answer_up_to_its_stop_string(terminal, toy_model, shown):
    uncut = one_answer(toy_model, "-p", "hi")
    flags = "-r", uncut[9:12], *shown
    child = terminal("run", "-m", toy_model, *GREEDY, *flags)
    first = ask(child, "hi\r")[0]
    assert first == uncut[: uncut.index(uncut[9:12])]
    turns = [("user", "hi"), ("assistant", first), ("user", "more")]
    whole = "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in turns)
    wanted = one_answer(toy_model, *flags, "--raw", "-p", whole + "<|im_start|>assistant\n")
    assert ask(child, "more\r")[0] == wanted


def test_a_chat_remembers_and_does_not_recompute(terminal, toy_model):
    child = terminal("run", "-m", toy_model, *GREEDY, "-sys", "be brief")
    message = "tell me about keels " * 4
    first, first_size, _ = ask(child, message + "\r")
    second, _, cached = ask(child, "more\r")
    turns = [("system", "be brief"), ("user", message), ("assistant", first), ("user", "more")]
    whole = "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in turns)
    assert second == one_answer(toy_model, "--raw", "-p", whole + "<|im_start|>assistant\n")
    assert cached > first_size + len(first) - 33

    type_keys(child, "/clear\r")
    assert ask(child, message + "\r")[:2] == (first, first_size)
    type_keys(child, "/exit\r")
    assert exit_status(child) == 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (f"helo{LEFT}l\r", "hello"),
        ("naïve 海x\x7f\r", "naïve 海"),
        ("one\x1b\rtwo\r", "one\ntwo"),
        ("\x1b[200~one\r\ttwo\x1b[201~!\r", "one\n\ttwo!"),
        ("/etc/hosts is what\r", "/etc/hosts is what"),
    ],
)
def test_editing(terminal, toy_model, keys, message):
    child = terminal("run", "-m", toy_model, *GREEDY, "-st")
    assert ask(child, keys)[0] == one_answer(toy_model, "-p", message)
    assert exit_status(child) == 0


def test_a_backslash_continues_and_history_recalls(terminal, toy_model):
    child = terminal("run", "-m", toy_model, *GREEDY)
    wanted = one_answer(toy_model, "-p", "one\ntwo")
    type_keys(child, "one\\\r")
    child.expect_exact("... ")
    child.send("two\r")
    child.expect(ANSWER)
    assert child.match[1] == wanted
    type_keys(child, "/claer\r")
    child.expect("no command /claer")
    type_keys(child, "/save my-chat\r")
    child.expect("no command /save")
    type_keys(child, "/clear\r")
    assert ask(child, UP * 4 + "\r")[0] == wanted
    type_keys(child, "\x04")
    assert exit_status(child) == 0


def test_ctrl_c_stops_the_answer_and_keeps_the_chat(terminal, toy_model):
    child = terminal("run", "-m", toy_model, "-c", 200000, "-t", 1)
    sizes = []
    for _ in range(2):
        type_keys(child, "hi\r")
        child.expect(r"\x1b\[\?2004l[a-z ]{8}")
        child.sendintr()
        child.expect(r"prompt: (\d+) tokens.*answer: (\d+) tokens")
        sizes.append((int(child.match[1]), int(child.match[2])))
    assert sizes[1][0] > sum(sizes[0])
    type_keys(child, "half a thought")
    child.expect("thought")
    child.sendintr()
    type_keys(child, "\x04")
    assert exit_status(child) == 0


def test_a_turn_that_does_not_fit_loses_nothing(terminal, toy_model):
    def second_answer(detour):
        child = terminal("run", "-m", toy_model, *GREEDY, "-c", 128)
        ask(child, "hi\r")
        if detour:
            type_keys(child, "a" * 100 + "\r")
            child.expect(r"error: .* \d{3} tokens.* context of 128")
        return ask(child, "more\r")[:2]

    assert second_answer(detour=True) == second_answer(detour=False)


def test_a_prompt_is_answered_once_unless_asked_to_go_on(terminal, toy_model):
    assert exit_status(terminal("run", "-m", toy_model, *GREEDY, "-p", "hi")) == 0
    child = terminal("run", "-m", toy_model, *GREEDY, "-p", "hi", "-cnv")
    assert ask(child, "more\r")[2] > 0


def test_a_model_cannot_drive_the_terminal(terminal, tmp_path):
    keys = {"general.name": "\x1b]0;title\x07", "odd\x1b[2J": 1}
    path = write_model(tmp_path / "m.gguf", scripted_tensors("<\x1b[2J\x07\u009b>"), keys)
    shown = {}
    for command in ["run", "-p", "hi"], ["inspect"], ["tokenize", "-p", "\x1b"]:
        child = terminal(*command, "-m", path, "--log-disable")
        assert exit_status(child) == 0
        assert not re.search("[\x1b\x07\x9b]", child.before)
        shown[command[0]] = child.before
    assert shown["run"] == "<?[2J??>\r\n"
    assert keel("run", path, "-p", "hi").stdout == "<\x1b[2J\x07\u009b>\n"


def test_read_adds_a_file_to_the_next_message(terminal, toy_model, tmp_path):
    notes = tmp_path / "my notes.txt"
    notes.write_text("one\r\ntwo\r\n", encoding="utf-16", newline="")
    child = terminal("run", toy_model, *GREEDY)
    type_keys(child, "/read absent.txt\r")
    child.expect("keel: error: .*absent.txt")
    type_keys(child, f"/read '{notes}' \r")
    whole = "--- File: my notes.txt ---\none\ntwo\n\nhi"
    answer, size, _ = ask(child, "hi\r")
    assert answer == one_answer(toy_model, "-p", whole)
    type_keys(child, "/clear\r")
    assert ask(child, "hi\r")[1] == size - len(whole) + len("hi")


def test_image_adds_a_picture_to_the_next_message(terminal, tmp_path):
    model, picture = Seeing("gemma3", tmp_path), photo(50, 30)
    (tmp_path / "my picture.png").write_bytes(saved(picture))
    child = terminal("run", model.path, "-mm", model.projector, *GREEDY)
    type_keys(child, f"/image {model.path}\r")
    child.expect("keel: error: .*not a JPEG")
    type_keys(child, f"/image '{tmp_path}/my picture.png'\r")
    type_keys(child, "what?\r")
    child.expect(f"prompt: {len(model.reference(picture, 'what?')[0])} tokens")


def test_regen_replaces_the_last_answer(terminal, toy_model):
    child = terminal("run", toy_model, "-n", 24, "-s", 1, "--temp", 2)
    type_keys(child, "/regen\r")
    child.expect("no answer yet")
    first, size, _ = ask(child, "hi\r")
    second, again, _ = ask(child, "/regen\r")
    assert again == size and second != first
    assert ask(child, "/regen\r")[1] == size

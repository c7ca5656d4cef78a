"""What `keel serve` reads before it serves."""

import pytest

from harness import keel, refusal
from scripted_chat import write_scripted_model
from serving import Server
from toy_gguf import IM_START, VOCAB, ids_of


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_line_of_the_key_file_is_one_key(toy_model, tmp_path, encoding):
    path = tmp_path / "keys"
    lines = "#\n# staff, guests\n\n  one \t# the first\ntwo,three\nfour#five\n  #six\n"
    path.write_text(lines, encoding, newline="\r\n")
    good = ["one", "two,three", "four#five", "a", "b"]
    bad = ["#", "# staff", "guests", "one \t# the first", "two", "three", "four", "#six", "a,b", ""]
    with Server("-m", toy_model, "--api-key-file", path, "--api-key", "a,b") as server:
        statuses = [
            server.fetch("/props", headers={"Authorization": f"Bearer {key}"}).status
            for key in good + bad
        ]
    assert statuses == [200] * len(good) + [401] * len(bad)


def test_a_key_file_of_only_comments_does_not_open_the_server(toy_model, tmp_path):
    (tmp_path / "keys").write_text("# none yet\n")
    flags = "-m", toy_model, "--port", 0, "--api-key-file", tmp_path / "keys"
    assert "key is empty" in refusal("serve", *flags, status=2)[0]


def test_stop_strings_on_the_command_line_are_the_default(tmp_path):
    with Server("-m", write_scripted_model(tmp_path / "m.gguf"), "-r", "three") as server:
        assert server.complete(prompt="1")["content"] == "one, two, "
        assert server.complete(prompt="1", stop="four")["content"] == "one, two, three, "


def test_logit_biases_on_the_command_line(toy_model):
    q, z = ids_of("qz")
    flags = "-m", toy_model, "-n", 3, "-l", f"{q}+inf", "-l", f"{z}+90.5", "-l", f"{q}-inf"
    assert keel("run", *flags[:-2], "-p", "hi").stdout == "qqq\n"
    assert keel("run", *flags, "-p", "hi").stdout == "zzz\n"
    with Server(*flags) as server:
        assert server.complete(prompt="a")["content"] == "zzz"
        assert server.complete(prompt="a", logit_bias=[[q, 50]])["content"] == "qqq"
    for bad in ("5", "5+", "+1", "5 1", "5+1x", "5+nan", "-5+1", f"{VOCAB}+1"):
        assert "--logit-bias" in refusal("run", toy_model, "-p", "hi", "-l", bad, status=2)[0]


def test_a_stop_string_may_name_a_control_token(toy_model):
    with Server("-m", toy_model, "-n", 5, "-l", f"{IM_START}+100") as server:
        assert server.complete(prompt="a", stop=["<|im_"])["tokens_predicted"] == 5
        done = server.complete(prompt="a", stop=["x", "<|im_start|>"])
        assert (done["tokens_predicted"], done["stopping_word"]) == (1, "<|im_start|>")

"""keel run, away from a terminal."""

import os
import re
import signal
import subprocess

import pytest

from harness import KEEL, keel, refusal
from toy_gguf import TEMPLATE, scripted_tensors, words, write_model


@pytest.fixture
def answer(toy_model):
    """What the random model says, which shows any change in its prompt."""

    def ask(*flags, **options):
        return keel("run", "-m", toy_model, "-n", 48, "-s", 7, "-t", 1, *flags, **options).stdout

    return ask


def prompt_size(done):
    return int(re.search(r"prompt: (\d+) tokens", done.stderr)[1])


def test_the_real_model_answers(real_model):
    question = "What is the capital of France?"
    done = keel("run", "-m", real_model("Q8_0"), "-p", question, "--temp", 0, "-n", 24, "-c", 256)
    assert "Paris" in done.stdout
    assert "<|" not in done.stdout


def test_only_the_answer_goes_to_standard_output(tmp_path):
    path = write_model(tmp_path / "m.gguf", scripted_tensors("Aye, sir"))
    done = keel("run", "-m", path, "-p", "hi")
    assert done.stdout == "Aye, sir\n"
    topics = [line.split()[1] for line in done.stderr.splitlines()]
    assert topics == ["device", "context:", "loaded", "prompt:"]
    assert keel("run", "-m", path, "-p", "hi", "--log-disable").stderr == ""
    assert keel("run", "-m", path, "-p", "hi", "-sp").stdout == "Aye, sir</s>\n"
    assert keel("run", "-m", path, "-p", "hi", "-n", 0).stdout == ""
    assert "answer: 30 tokens" in keel("run", path, "-p", "hi", "--ignore-eos", "-n", 30).stderr


def test_a_character_is_never_split(tmp_path):
    path = write_model(tmp_path / "m.gguf", scripted_tensors("a海b"))
    said = [keel("run", "-m", path, "-p", "hi", "-n", count).stdout for count in range(1, 6)]
    assert said == ["a\n", "a\n", "a\n", "a海\n", "a海b\n"]


def test_the_template_is_applied_and_raw_is_not(answer):
    rendered = "<|im_start|>system\nbe brief<|im_end|>\n<|im_start|>user\nhi<|im_end|>\n"
    templated = answer("-sys", "be brief", "-p", "hi")
    assert templated == answer("--raw", "-p", rendered + "<|im_start|>assistant\n")
    assert templated != answer("-p", "hi")


def test_a_typed_control_token_is_text_unless_raw(toy_model):
    def growth(*flags):
        plain, typed = (
            keel("run", "-m", toy_model, "-n", 1, "-p", text, *flags)
            for text in ("a", "a<|im_end|>")
        )
        return prompt_size(typed) - prompt_size(plain)

    assert growth() == len("<|im_end|>")
    assert growth("--raw") == 1


def test_the_same_output_on_any_thread_count(answer):
    assert len({answer("-p", words(150), "-t", count, "-ub", 64) for count in (1, 2, 3, 7)}) == 1


@pytest.mark.parametrize(
    "flags",
    [
        "-s 8",
        "--temp 2",
        "--top-k 2",
        "--top-p 0.3",
        "--min-p 0.6",
        "--repeat-penalty 3",
        "--presence-penalty 3",
        "--frequency-penalty 3",
    ],
)
def test_each_sampling_flag_reaches_the_sampler(answer, flags):
    assert answer("-p", "hi", *flags.split()) != answer("-p", "hi")


def test_sampling_flags_that_should_agree(answer):
    greedy = answer("-p", "hi", "--temp", 0)
    for flags in "--top-k 1", "--top-p 0", "--min-p 1":
        assert answer("-p", "hi", *flags.split()) == greedy
    assert answer("-p", "hi", "--repeat-penalty", 3, "--repeat-last-n", 0) == answer("-p", "hi")
    assert answer("-p", "hi", "-s", -1, "--temp", 5) != answer("-p", "hi", "-s", -1, "--temp", 5)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
def test_a_prompt_file_as_editors_save_it(answer, tmp_path, encoding, newline):
    text = "naïve 海 😀\nsecond line"
    mark = "\ufeff" if "16" in encoding else ""
    path = tmp_path / "my prompt.txt"
    path.write_bytes((mark + text + "\n").replace("\n", newline).encode(encoding))
    assert answer("-f", path) == answer("-p", text)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ("fine\ncafé au lait".encode("cp1252"), "line 2 has the byte 0xe9"),
        ("hi".encode("utf-16-le"), "line 1 has the byte 0x00"),
        (b"\xff\xfeh\0i", "not valid UTF-16 at byte 4"),
        (b"\xff\xfe\0\xd8i\0", "not valid UTF-16 at byte 2"),
        ("hi".encode("utf-32"), "it has a NUL"),
        (b"\r\n", "is empty"),
    ],
)
def test_a_prompt_file_that_is_not_text(toy_model, tmp_path, contents, cause):
    (tmp_path / "p.txt").write_bytes(contents)
    assert cause in refusal("run", "-m", toy_model, "-f", tmp_path / "p.txt")[0]


def test_standard_input(answer, tmp_path):
    assert answer(stdin="hi\n") == answer("-f", "-", stdin="hi") == answer("-p", "hi")
    both = answer("-p", "sum up\n\nhi")
    assert answer("-p", "sum up", stdin="hi\n") == both
    assert answer("-p", "sum up", "-f", "-", stdin="hi\n") == both
    assert answer("-p", "sum up", "-f", "/dev/stdin", stdin="hi\n") == both
    (tmp_path / "p.txt").write_text("b")
    assert answer("-p", "a", "-f", tmp_path / "p.txt", stdin="c") == answer("-p", "a\n\nb\n\nc")
    assert answer("-p", "a", "-sysf", "-", stdin="b") == answer("-p", "a", "-sys", "b")


@pytest.mark.parametrize("blocking", [True, False])
def test_a_slow_pipe_is_waited_for(answer, toy_model, blocking):
    source, sink = os.pipe()
    os.set_blocking(source, blocking)
    os.write(sink, b"h")
    command = [KEEL, "run", "-m", toy_model, "-n", "48", "-s", "7", "-t", "1", "-p", "sum up"]
    pipes = {"stdin": source, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        os.close(source)
        with open(sink, "wb") as rest:
            assert "waiting for standard input" in process.stderr.readline()
            rest.write(b"i\n")
        assert process.communicate()[0] == answer("-p", "sum up\n\nhi")


def test_text_is_literal_unless_escapes_are_asked_for(answer, tmp_path):
    typed, expanded = r"C:\new \times\x41\q\\", "C:\new \timesA\\q\\"
    path = tmp_path / "p.txt"
    path.write_text(typed)
    literal = answer("-e", "-p", typed.replace("\\", "\\\\"))
    assert answer("-p", typed) == answer("-f", path) == answer(stdin=typed) == literal
    assert answer("-e", "-p", typed) == answer("-e", "-f", path) == answer("-p", expanded)
    assert literal != answer("-p", expanded)
    assert answer("-sys", typed, "-p", "a") == answer("--no-escape", "-sysf", path, "-p", "a")

    literal = answer("--raw", "--no-escape", "-p", typed)
    assert answer("--raw", "-f", path) == answer("--raw", stdin=typed) == literal
    assert answer("--raw", "-p", typed) == answer("--raw", "--no-escape", "-p", expanded) != literal


def test_tokenize_expands_escapes_only_in_its_argument(toy_model):
    def ids(*flags, **options):
        return keel("tokenize", "-m", toy_model, "--ids", *flags, **options).stdout

    assert ids("-p", r"a\n") == ids("-e", stdin=r"a\n") == ids(stdin="a\n")
    assert ids(stdin=r"a\n") == ids("--no-escape", "-p", r"a\n") != ids(stdin="a\n")


def test_a_template_file_and_its_variables(answer, toy_model, tmp_path):
    path = tmp_path / "t.jinja"
    path.write_text(TEMPLATE, encoding="utf-8-sig")
    assert answer("-p", "hi", "--chat-template-file", path) == answer("-p", "hi")
    path.write_text("{{ mood }}\n{{ enable_thinking }} {{ messages[0].content }}", newline="\r\n")
    flags = ["--chat-template-file", path, "--chat-template-kwargs", '{"mood": "calm"}']
    assert answer("-p", "hi", *flags, "-rea", "off") == answer("--raw", "-p", "calm\nFalse hi")
    path.write_text("{% if %}")
    assert str(path) in refusal("run", "-m", toy_model, "-p", "hi", *flags)[0]


def test_a_quoted_false_is_not_taken_for_true(toy_model):
    quoted = "--chat-template-kwargs", '{"enable_thinking": "false"}'
    assert "without quotes" in refusal("run", toy_model, "-p", "hi", *quoted, status=2)[1]


def test_a_prompt_past_the_context_is_refused_with_both_numbers(toy_model):
    cause, remedy = refusal("run", "-m", toy_model, "--raw", "-p", "a" * 99, "-c", 64)
    assert re.findall(r"\d+", cause) == ["100", "64"]
    assert "-c" in remedy


def test_a_full_context_is_reported(toy_model):
    done = keel("run", "-m", toy_model, "--raw", "-p", "a" * 39, "-c", 64, "-s", 1)
    assert "context of 64 tokens is full" in done.stderr
    assert len(done.stdout.rstrip("\n")) == 64 + 1 - 40


def start_endless_answer(path, stdout=subprocess.PIPE):
    command = [KEEL, "run", "-m", path, "-p", "hi", "-c", "200000", "-t", "1", "--log-disable"]
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=subprocess.PIPE
    )


@pytest.fixture
def long_model(tmp_path):
    return write_model(tmp_path / "m.gguf", keys={"llama.context_length": 200000})


def test_a_closed_pipe_ends_it_quietly(long_model):
    with start_endless_answer(long_model) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert process.wait(60) == -signal.SIGPIPE
        assert process.stderr.read() == b""


def test_a_full_disk_is_an_error(long_model):
    with open("/dev/full", "wb") as full, start_endless_answer(long_model, full) as process:
        assert process.wait(60) == 1
        assert b"standard output: No space left" in process.stderr.read()


def test_a_file_that_shrinks_ends_in_a_message(long_model):
    with start_endless_answer(long_model) as process:
        process.stdout.read(1)
        os.truncate(long_model, 0)
        _, errors = process.communicate(timeout=60)
        assert process.returncode == 1
        assert errors.count(b"a model file shrank") == 1


def test_a_stop_string_ends_the_answer_and_is_left_out(tmp_path):
    run = "run", "-m", write_model(tmp_path / "m.gguf", scripted_tensors("Aye,\tsir")), "-p", "hi"
    assert keel(*run, "-r", "sir", "-r", r",\ts").stdout == "Aye\n"
    assert keel(*run, "-r", r",\ts", "--no-escape", "-r", "sir!").stdout == "Aye,\tsir\n"
    assert "past the limit of 1024" in refusal(*run, "-r", "x" * 1025)[0]

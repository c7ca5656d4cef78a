"""Each command without memory, and each that writes on a disk that fails or with a closed pipe."""

import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from faults import DISK_FAULTS, check_ending, contents, fault_variables, places, run_faulty
from harness import KEEL, keel, run
from music import minimax_fixture
from stand_ins import Machine
from toy_gguf import words

GUARDED = ["convert", "perplexity", "doctor", "music"]
WRITERS = [*GUARDED, "kernels"]
SCHEMA = '{"properties": {"a key of more than sixteen bytes": {"enum": [1]}}}'
# In the form of a take's saved request, since --force replaces no other file beside a song.
OLD = b'{"caption": "what was there before", "audio_file": "song.wav"}'


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    minimax_fixture.write(folder / "music")
    (folder / "text").write_text(words(70))
    (folder / "song.json").write_text('{"caption": "rain", "duration": 0.1, "steps": 1}')
    (folder / "root").mkdir()
    return folder


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def command(request, toy_model, inputs, out):
    model, cpu = ["-m", toy_model], ["--device", "cpu", "-t", 1]
    text = ["-f", inputs / "text", "-c", 32]
    song = ["--models", inputs / "music", "--request", inputs / "song.json"]
    flags = {
        "run": [*model, *cpu, "-p", "hi", "-n", 4, "-c", 64, "--seed", 1, "-j", SCHEMA],
        "tokenize": [*model, "-p", "a keel"],
        "inspect": [toy_model, *cpu, "--json", "-c", 64],
        "convert": [toy_model, out / "m.gguf", "-t", 1],
        "perplexity": [*model, *cpu, *text, "--kl-divergence-base", out / "base"],
        "doctor": ["--root", inputs / "root", "--save", out / "host.json"],
        "kernels": [*model, "--target", "sm_61", "--only", "heads,gather", "-o", out],
        "music": [*song, *cpu, "--seed", 1, "-o", out / "song.wav"],
    }
    force = ["--force"] if request.param in GUARDED else []
    return [KEEL, request.param, *flags[request.param], *force]


def replace_with_old(out, right):
    shutil.rmtree(out)
    out.mkdir()
    for name in right:
        (out / name).write_bytes(OLD)


def check_files(out, right, is_done, drafts=0):
    """Each file is the old one or the right one, and nothing else could be taken for either."""
    found = contents(out)
    for name, data in right.items():
        assert found.pop(name) in ([data] if is_done else [OLD, data])
    assert len(found) <= drafts
    assert all(name.startswith(".keel-") and name.endswith(".part") for name in found)


@pytest.mark.parametrize("command", GUARDED, indirect=True)
def test_an_existing_file_is_refused_before_the_work(command, out):
    unforced = command[:-1]
    run(*unforced)
    right = contents(out)
    replace_with_old(out, right)
    done = run(*unforced, status=1)
    cause, remedy = done.stderr.splitlines()
    assert cause.endswith("already exists") and "--force" in remedy and done.stdout == ""
    assert set(contents(out).values()) == {OLD}


@pytest.mark.parametrize("command", WRITERS, indirect=True)
def test_a_replaced_file_keeps_its_mode_and_its_links(command, out, tmp_path):
    run(*command)
    right, elsewhere = contents(out), tmp_path / "elsewhere"
    elsewhere.mkdir()
    for name in right:
        (elsewhere / name).write_bytes(OLD)
        (elsewhere / name).chmod(0o640)
        (out / name).unlink()
        (out / name).symlink_to(f"../elsewhere/{name}")
    run(*command)
    assert contents(elsewhere) == right
    assert all(path.is_symlink() and path.stat().st_mode == 0o100640 for path in out.iterdir())


def steady(printed):
    return [line for line in printed.splitlines() if '"free":' not in line]


@pytest.mark.parametrize("kind", ["memory", "no_memory"])
@pytest.mark.parametrize("command", ["run", "tokenize", "inspect", *WRITERS], indirect=True)
def test_without_memory_it_gives_an_error_or_the_right_result(command, out, kind):
    sound, numbers = places(command, kind, 12)
    right = contents(out)
    for nth in numbers:
        replace_with_old(out, right)
        done = run_faulty(command, kind, nth)
        said = f"{kind} {nth}: status {done.returncode}: {done.stderr}"
        if done.returncode:
            assert done.returncode == 1 and "memory" in done.stderr.split("keel: error: ")[1], said
        else:
            assert steady(done.stdout) == steady(sound.stdout), said
        check_files(out, right, is_done=done.returncode == 0)


@pytest.mark.parametrize("kind", DISK_FAULTS)
@pytest.mark.parametrize("command", WRITERS, indirect=True)
def test_a_fault_in_writing_keeps_the_old_file(command, out, kind):
    _, numbers = places(command, kind, 7)
    right = contents(out)
    for nth in numbers:
        replace_with_old(out, right)
        done = run_faulty(command, kind, nth)
        check_ending(done, kind, nth)
        # A draft has a name only for the moment before it takes the file's.
        check_files(out, right, is_done=done.returncode == 0, drafts=kind != "full")
        assert all(data in right.values() for data in set(contents(out).values()) - {OLD})


@pytest.mark.parametrize("kind", ["full", "kill"])
@pytest.mark.parametrize("command", ["convert"], indirect=True)
def test_the_same_on_a_file_system_without_nameless_files(command, out, kind):
    env = {"KEEL_TEST_NO_TMPFILE": "1"}
    _, numbers = places(command, kind, 7, env)
    right = contents(out)
    for nth in numbers:
        replace_with_old(out, right)
        check_ending(run_faulty(command, kind, nth, env), kind, nth)
        check_files(out, right, is_done=False, drafts=kind == "kill")


@pytest.mark.parametrize("command", WRITERS, indirect=True)
def test_closed_pipes_and_streams_spoil_no_file(command, out):
    run(*command)
    right = contents(out)
    reader, pipe = os.pipe()
    os.close(reader)
    for redirection in "", ">&-", "2>&-", "<&- >&- 2>&-":
        replace_with_old(out, right)
        line = ["sh", "-c", f'exec "$@" {redirection}', "sh", *map(str, command), "-v"]
        status = subprocess.run(line, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe).returncode
        assert status in (0, 1, -signal.SIGPIPE)
        check_files(out, right, is_done=status == 0)
    os.close(pipe)


def test_keels_own_cache_on_a_faulty_disk_and_shared(toy_model, tmp_path):
    """HIP keeps verdicts, markers and kernels."""
    machine = Machine(tmp_path).have("gfx1030 processors=1")
    line = ["run", "-m", toy_model, "--raw", "-p", "a", "-n", 2, "--temp", 0, "-c", 32, "-ub", 1]
    right = keel(*line, "--device", "cpu").stdout

    def check_answer(*start, env=None):
        done = run(*start, KEEL, *line, "--device", "hip0", env=machine.env | (env or {}))
        assert done.stdout == right
        assert "warning" not in done.stderr

    check_answer(env=fault_variables("read_only", 1))
    assert not (tmp_path / "cache").exists()
    unlogged = {"KEEL_TEST_GPUS": "gfx1030 processors=1"}
    check_answer("sh", "-c", 'ulimit -f 0; exec "$@"', "sh", env=unlogged)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: check_answer(), range(2)))
    assert machine.calls("compiled")
    check_answer(env=fault_variables("read_only", 1))
    assert not machine.calls("compiled")
    assert not list((tmp_path / "cache" / "running").iterdir())

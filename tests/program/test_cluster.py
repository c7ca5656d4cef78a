"""keel-mpi against keel, on this machine and in network namespaces of the tests' own."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from namespaces import Machines

import hybrid_models
import tiny_families
from harness import BUILD, KEEL, keel, run
from hollow_models import sizes, write_hollow
from model_files import ModelFile
from serving import ENDLESS, PATIENCE, Server, wait_until
from stand_ins import IS_FULL
from test_mtp_blocks import gemma_with_assistant, with_mtp_layer
from toy_gguf import words
from vision_models import LEAST, MOST, SEEING, Seeing, photo, user_says

KEEL_MPI = BUILD / "keel-mpi"
CPU = "-t", 1, "--device", "cpu"
SHORT = "--raw", "-p", "a", "-n", 4
SIGNALS = {"dies": signal.SIGKILL, "freezes": signal.SIGSTOP}
USES_MPICH = "KEEL_MPI:STRING=openmpi" not in (BUILD / "CMakeCache.txt").read_text()
MPIEXEC = (
    "mpiexec.mpich -hosts 127.0.0.1 -localhost 127.0.0.1 -genv UCX_TLS self,sm"
    if USES_MPICH
    else "mpiexec.openmpi --allow-run-as-root --oversubscribe --bind-to none --mca btl self,vader"
).split()

pytestmark = pytest.mark.skipif(not KEEL_MPI.exists(), reason="`make cluster` was not run")


def on_ranks(count):
    return *MPIEXEC, "-n", str(count), KEEL_MPI


def on_ranks_piped(count):
    """Open MPI gives a rank a terminal, where keel would print a stray byte as "?"."""
    *launcher, program = on_ranks(count)
    pipe = () if USES_MPICH else ("bash", "-c", 'set -o pipefail; "$@" | cat', "-")
    return *launcher, *pipe, program


class Cluster(Server):
    def __init__(self, count, *flags):
        self.program = on_ranks(count)
        super().__init__(*flags)

    def terminate(self):
        """MPICH's mpiexec passes the signal on, but Open MPI's ends the job as a failure."""
        for process in [self.process.pid] if USES_MPICH else ranks_of(self.process.pid):
            os.kill(process, signal.SIGTERM)


def each_own(*commands, **options):
    """Runs a rank for each command line."""
    parts = [word for command in commands for word in (":", "-n", 1, *command)]
    return run(*MPIEXEC, *parts[1:], **options)


def even(count):
    return "--rank-split", ",".join("1" * count)


def layers_in(log):
    """The count of each rank's, by rank."""
    found = sorted(re.findall(r"rank (\d+) \(.*\): layers (\d+) to (\d+)", log))
    return [int(last) - int(first) + 1 for _, first, last in found]


def error_in(done):
    assert done.stderr.count("keel: error: ") == 1, done.stderr
    return done.stderr.split("keel: error: ")[1]


def model_file(name):
    if name in hybrid_models.HYBRIDS:
        return hybrid_models.published(name, hybrid_models.hybrid(name))
    if name in tiny_families.FAMILIES:
        return tiny_families.published(tiny_families.family(name))
    experts = {"expert_count": 5, "expert_used_count": 2} if name == "experts" else {}
    return ModelFile(keys={"block_count": 5, "context_length": 512} | experts)


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    return model_file("dense").write(tmp_path_factory.mktemp("dense") / "model.gguf")


def answer(server, prompt):
    """Each logit that is reported has all its digits."""
    got = server.complete(prompt=prompt, n_predict=12, temperature=0, ignore_eos=True, n_probs=20)
    return got["completion_probabilities"], got["timings"]["cache_n"]


def two_turns(server):
    return [answer(server, words(150) + ending) for ending in ("", words(50, 1))]


SAMPLE = [("dense", (2, 3)), ("experts", (2, 3)), ("qwen35", (2, 3)), ("qwen4exp", (3,))]
SAMPLE += [("gemma4-small", (2,))]
EVERY = [(name, (2,)) for name in (*hybrid_models.HYBRIDS, *tiny_families.FAMILIES)]


@pytest.mark.parametrize(("name", "counts"), SAMPLE + EVERY if IS_FULL else SAMPLE)
def test_ranks_give_one_processes_bits_and_reuse_a_prompt(name, counts, tmp_path):
    flags = "-m", model_file(name).write(tmp_path / "m.gguf"), "-ub", 40, "--spec-type", "none"
    with Server(*flags) as server:
        wanted = two_turns(server)
    assert wanted[1][1] >= 128
    for count in counts:
        with Cluster(count, *flags, *even(count)) as server:
            assert len(layers_in(server.log())) == count
            is_same = two_turns(server) == wanted
            assert is_same


def test_many_clients_get_their_own_answers_and_then_the_ranks_rest(dense):
    def ask(server, seed):
        body = {"n_predict": 20 + seed, "temperature": 0, "ignore_eos": True}
        return server.complete(prompt=words(10 + 9 * seed, seed), **body)["content"]

    flags = "-m", dense, "-ub", 32, "-ctk", "f32", "-ctv", "f32"
    with Server(*flags) as server:
        wanted = [ask(server, seed) for seed in range(10)]
    with Cluster(3, *flags) as server:
        with ThreadPoolExecutor(10) as pool:
            assert list(pool.map(lambda seed: ask(server, seed), range(10))) == wanted
        ranks = ranks_of(server.process.pid)
        before = [cpu_seconds(rank) for rank in ranks]
        time.sleep(3)
        assert len(ranks) == 3
        assert all(cpu_seconds(rank) - used < 0.5 for rank, used in zip(ranks, before, strict=True))
        assert ask(server, 0) == wanted[0]


def ranks_of(parent):
    """The keel-mpi processes below it."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            process, name, its_parent = re.match(
                r"(\d+) \((.*)\) . (\d+)", stat.read_text()
            ).groups()
            if int(its_parent) == parent:
                found += [int(process)] if name == "keel-mpi" else ranks_of(int(process))
    return found


def is_rank_one(process):
    return re.search(rb"(PMI|WORLD)_RANK=1\0", Path(f"/proc/{process}/environ").read_bytes())


def cpu_seconds(process):
    fields = Path(f"/proc/{process}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def has_ended(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().split()[2] == "Z"
    except OSError:
        return True


@pytest.mark.parametrize("kind", ["mtp", "model", "assistant"] if IS_FULL else ["mtp"])
def test_drafts_change_no_answer(kind, dense, tmp_path):
    if kind == "mtp":
        model = with_mtp_layer("glm4-flash")
        flags = "-m", model.file(model.own).write(tmp_path / "m.gguf"), "--spec-type", "draft-mtp"
    elif kind == "model":
        flags = "-m", dense, "-md", dense, "--spec-type", "draft-simple"
    else:
        model, _, assistant = gemma_with_assistant()
        flags = "-m", tiny_families.published(model).write(tmp_path / "m.gguf")
        flags += "-md", assistant.write(tmp_path / "mtp.gguf"), "--spec-type", "draft-mtp"
    flags += "--raw", "-p", words(70), "-ub", 32, "-n", 40, "--temp", 0, "--ignore-eos"
    flags += "--spec-draft-n-min", 2, "--spec-draft-n-max", 2, *CPU
    alone, split = keel("run", *flags), run(*on_ranks_piped(2), "run", *flags, *even(2))
    assert split.stdout == alone.stdout
    assert re.search(r"drafts: \d+ of [1-9]\d+", alone.stderr)[0] in split.stderr


@pytest.mark.parametrize("name", SEEING if IS_FULL else ["qwen3vl"])
def test_a_picture_passes_through_the_ranks(name, tmp_path):
    model = Seeing(name, tmp_path)
    flags = "-m", model.path, "--mmproj", model.projector, "--spec-type", "none"
    flags += "--image-min-tokens", LEAST, "--image-max-tokens", MOST
    body = {"messages": user_says(photo(93, 41), "what?"), "max_tokens": 4, "temperature": 0}
    body |= {"logprobs": True, "top_logprobs": 5}
    with Server(*flags) as server:
        wanted = server.ask("/v1/chat/completions", body)["choices"]
    with Cluster(2, *flags, *even(2)) as server:
        assert server.ask("/v1/chat/completions", body)["choices"] == wanted


def test_perplexity_and_bench_run(dense, tmp_path):
    (tmp_path / "text").write_text(words(700))
    flags = "perplexity", "-m", dense, "-f", tmp_path / "text", "-c", 300, "-ub", 64, *CPU
    split = run(*on_ranks(2), *flags, "--rank-split", "1,4")
    assert layers_in(split.stderr) == [1, 4]
    assert split.stdout == keel(*flags).stdout
    flags = "bench", "-m", dense, "-p", 40, "-n", 3, "-npl", 3, "-ub", "8,16", "-r", 1, "-o", "json"
    assert len(json.loads(run(*on_ranks(2), *flags, *CPU, *even(2)).stdout)) == 4


def test_layers_follow_memory_and_speed(tmp_path):
    """A layer takes about 4 MiB. The ranks share a host, so each counts half of its memory."""
    model = write_hollow(tmp_path / "m.gguf", sizes(24, 512, 4096, 8))
    command = KEEL_MPI, "run", "-m", model, *SHORT, *CPU, "-c", 64

    def with_memory(mib):
        (tmp_path / f"{mib}/proc").mkdir(parents=True)
        (tmp_path / f"{mib}/proc/meminfo").write_text(f"MemAvailable: {2 * mib << 10} kB\n")
        return "env", f"KEEL_TEST_ROOT={tmp_path}/{mib}", *command

    log = each_own(with_memory(20), with_memory(200)).stderr
    assert layers_in(log)[0] <= 4
    assert "read from disk" not in log
    message = error_in(each_own(with_memory(3), with_memory(4), status=1))
    assert re.match(r"rank 0 \(.*\): not enough memory on cpu", message)
    if IS_FULL:
        assert (
            layers_in(
                each_own(command, [{"cpu": "reference"}.get(word, word) for word in command]).stderr
            )[1]
            <= 4
        )


def test_a_server_takes_a_model_that_no_rank_holds_and_loads_it_again(tmp_path, monkeypatch):
    """It has about 80 MiB of weights, and the two ranks have 56 MiB each."""
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/meminfo").write_text(f"MemAvailable: {120 << 10} kB\n")
    monkeypatch.setenv("KEEL_TEST_ROOT", str(tmp_path))
    model = write_hollow(tmp_path / "m.gguf", sizes(22, 512, 4096, 8))
    with Cluster(2, "-m", model, *even(2), "-ub", 16, "--sleep-idle-seconds", 1) as server:
        assert re.search(r"context: \d{3,4} tokens", server.log())
        wait_until(lambda: "unloaded" in server.log())
        assert server.complete(**ENDLESS, n_predict=2)["tokens_predicted"] == 2
        assert len(layers_in(server.log())) == 4


def test_each_rank_may_have_a_gpu(dense, tier_machines):
    machine = next(iter(tier_machines.values()))
    flags = "run", "-m", dense, "--raw", "-p", words(40), "-n", 4, "--temp", 0, "--require-gpu"
    split = run(*on_ranks_piped(2), *flags, *even(2), env=machine.env)
    assert split.stderr.count("free on cuda0, cpu") == 2
    assert split.stdout == keel(*flags, env=machine.env).stdout


def test_ranks_that_disagree_or_are_too_many_are_refused(dense, tmp_path):
    def refusal(*others, flags=(), status=1):
        first = KEEL_MPI, "run", "-m", dense, *SHORT, *CPU, *flags
        commands = ((program, "run", "-m", path, *flags) for program, path in others)
        return error_in(each_own(first, *commands, status=status))

    tuned = model_file("dense")
    tuned.tensors["blk.4.ffn_up.weight"] *= 1.001
    message = refusal((KEEL_MPI, tuned.write(tmp_path / "tuned.gguf")), flags=even(2))
    assert re.match(r"rank 1 \(.*\) has another model than rank 0", message)
    assert re.match(r"rank 1 .*absent", refusal((KEEL_MPI, tmp_path / "absent"), flags=even(2)))
    assert "has 3 parts" in refusal((KEEL_MPI, dense), flags=even(3), status=2)

    digest = re.search(rb"[0-9a-f]{64}", (BUILD / "build_digest.c").read_bytes())[0]
    other = tmp_path / "keel-mpi"
    other.write_bytes(KEEL_MPI.read_bytes().replace(digest, digest[::-1]))
    other.chmod(0o700)
    assert "runs another build" in refusal((other, dense))

    shared = model_file("gemma4-small").write(tmp_path / "gemma.gguf")
    done = run(*on_ranks(3), "run", "-m", shared, *SHORT, *CPU, *even(3), status=1)
    assert "6 layers can be shared among at most 2" in error_in(done)


def test_what_it_cannot_do_is_refused(dense, tmp_path):
    assert "not tokenize" in error_in(run(KEEL_MPI, "tokenize", "-m", dense, "-p", "a", status=2))
    assert "no model" in error_in(run(*on_ranks(2), "serve", status=2))
    done = run(*on_ranks(2), "run", "-m", dense, *SHORT, "--cache-dir", tmp_path, status=2)
    assert "prompt cache on disk" in error_in(done)


def test_keel_itself_links_no_mpi():
    assert "libmpi" in run("ldd", KEEL_MPI).stdout
    assert "libmpi" not in run("ldd", KEEL).stdout


@pytest.mark.parametrize("fate", ["dies", "freezes", "fails"])
def test_a_rank_that_is_lost_ends_the_job(fate, dense, tmp_path):
    copy = shutil.copy(dense, tmp_path / "copy.gguf")
    flags = *even(2), "--rank-timeout", 4
    server = Cluster(1, "-m", dense, *flags, ":", "-n", 1, KEEL_MPI, "serve", "-m", copy, *CPU)
    try:
        ranks = ranks_of(server.process.pid)
        if fate == "fails":
            os.utime(copy, (0, 0))
        else:
            os.kill(next(filter(is_rank_one, ranks)), SIGNALS[fate])
        if fate != "dies":
            message = server.refusal("/completion", ENDLESS, status=503)
            assert re.search("rank 1.*" + ("changed" if fate == "fails" else "for 4 s"), message)
        assert server.process.wait(PATIENCE) != 0
        wait_until(lambda: all(map(has_ended, ranks)))
    finally:
        server.process.kill()


@pytest.fixture
def machines():
    if not USES_MPICH:
        pytest.skip("the namespaces are set up for MPICH")
    with contextlib.ExitStack() as stack:
        try:
            made = stack.enter_context(Machines(2))
        except subprocess.CalledProcessError:
            pytest.skip("this user may not make a network namespace")
        yield made


def test_ranks_with_machines_of_their_own_stop_spinning(toy_model, machines):
    command = *machines.mpiexec(), KEEL_MPI, "serve", "-m", toy_model, *CPU, *even(2)
    job = subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    assert any(b"listening" in line for line in job.stderr)
    ranks = ranks_of(job.pid)
    before = sum(map(cpu_seconds, ranks))
    time.sleep(3)
    assert len(ranks) == 2 and sum(map(cpu_seconds, ranks)) - before < 1.5


def test_a_cut_link_ends_the_job_on_every_machine(toy_model, machines):
    flags = "-m", toy_model, "--raw", "-p", "a", "--temp", 0, "--ignore-eos", "-c", 100000, *CPU
    command = *machines.mpiexec(), KEEL_MPI, "run", *flags, *even(2), "--rank-timeout", 4
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    job = subprocess.Popen(list(map(str, command)), **pipes)
    start = os.read(job.stdout.fileno(), 1)
    machines.cut(2)
    rest, log = job.communicate(timeout=PATIENCE)
    assert job.returncode == 1
    assert b"has not heard from rank 1 (machine2) for 4 s" in log
    wait_until(lambda: not any(map(machines.processes, machines.numbers)))
    text = (start + rest).decode().rstrip("\n")
    assert keel("run", *flags, "-n", len(text) + 1).stdout.startswith(text)

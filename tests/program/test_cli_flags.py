"""Parsing, help and suggestions."""

import re

import pytest

from harness import ROOT, keel, llama_cpp, refusal

COMMANDS = [
    "run",
    "serve",
    "list",
    "pull",
    "rm",
    "music",
    "embed",
    "tokenize",
    "perplexity",
    "bench",
    "inspect",
    "convert",
    "doctor",
    "kernels",
]
RANKS = {"--rank-split", "--rank-timeout"}
DISK_CACHE = {"--cache-dir", "--cache-size"}
GUIDES = {
    "embed": "embeddings.md",
    "serve": "server.md",
    "music": "music.md",
    "list": "stored-models.md",
}


def documented_flags(command):
    rows = re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)", keel(command, "--help").stdout, re.MULTILINE)
    return [row.split(", ") for row in rows]


def test_version_and_overview():
    assert re.fullmatch(r"keel \d+\.\d+\.\d+\n", keel("--version").stdout)
    overview = keel("--help")
    assert all(f"\n  {command} " in overview.stdout for command in COMMANDS)
    assert overview.stderr == ""


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_and_the_manual_has_every_flag(command):
    text = keel(command, "-h").stdout
    assert text == keel("help", command).stdout
    assert max(map(len, text.splitlines())) <= 100
    manual = (ROOT / "docs/reference/commands.md").read_text()
    if page := GUIDES.get(command):
        manual += (ROOT / "docs/guides" / page).read_text()
    for spellings in documented_flags(command):
        assert re.search(f"`{spellings[0]}[` ]", manual), spellings


@pytest.mark.parametrize(
    ("command", "program", "own"),
    [
        (
            "run",
            "llama-cli",
            {"--require-gpu", "--expert-cache", "--raw", "-i", "--interactive"}
            | {"--messages-file"}
            | DISK_CACHE,
        ),
        (
            "serve",
            "llama-server",
            {"--require-gpu", "--expert-cache", "--max-queue", "--allow-origin", "--allow-host"}
            | {"--music", "--music-hf", "--takes", "--adapters", "--messages-file"}
            | DISK_CACHE,
        ),
        ("perplexity", "llama-perplexity", {"--require-gpu", "--expert-cache", "--force"}),
    ],
)
def test_flags_are_spelled_as_in_llama_cpp(command, program, own):
    theirs = set(re.findall(r"-[\w-]+", llama_cpp(program, "--help").stdout))
    theirs |= set((ROOT / "tests/program/llama_server_flags.tsv").read_text().split())
    theirs |= {"-nopo", "-sysf", "--system-prompt", "--system-prompt-file"}  # of its other programs
    assert {name for row in documented_flags(command) for name in row} - theirs == own | RANKS


@pytest.mark.parametrize(
    ("line", "cause", "remedy"),
    [
        ("rnu", "no command 'rnu'", "`keel run`?"),
        ("perplex", "no command", "`keel perplexity`?"),
        ("quantize a b", "no command", "`keel convert`?"),
        ("frobnicate", "no command", "keel --help"),
        ("-m x", "no command", "keel run -m"),
        ("run --tmep 1", "no flag --tmep", "--temp?"),
        ("run --topk=1", "no flag --topk", "--top-k?"),
        ("run --ctx 1", "no flag --ctx", "--ctx-size?"),
        ("run -temp 1", "no flag -temp", "--temp?"),
        ("run --hf a/b", "no flag --hf", "-hf?"),
        ("run --zzzzzz", "no flag", "keel run --help"),
        ("run --ids", "flag of `keel tokenize`", "keel run --help"),
        ("run -m", "-m needs a value", "-m FILE"),
        ("run -m -p hi", "-m needs a value", "-m FILE"),
        ("run -m a -m b", "given twice", "once"),
        ("run -m a -hf b/c", "both -m and -hf", "only one"),
        ("run -p hi", "no model", "-hf OWNER/REPO"),
        ("run -m a -p two words", "'words' belongs to no flag", "quotes"),
        ("run a b c", "'c' belongs to no flag", "quotes"),
        ("run a -p two words", "'words' belongs to no flag", "quotes"),
        ("pull qwen3.5:4b", "no repository", "`ollama pull qwen3.5:4b`"),
        ("rm", "no model", "keel list"),
        ("run --raw=1", "takes no value", "alone"),
        ("run -c 4k", "-c cannot be '4k'", "whole number from 0 to 16777216"),
        ("run -c 99999999999999999999", "-c cannot be", "whole number"),
        ("run -t=", "-t cannot be ''", "whole number"),
        ("run --top-p 1.5", "--top-p cannot be '1.5'", "from 0 to 1"),
        ("run --temp nan", "--temp cannot be", "a number"),
        ("run --temp 0,7", "--temp cannot be", "such as 0.8"),
        ("run -ctk q2_k", "-ctk cannot be 'q2_k'", "f16, q8_0, q4_0, q4_1 or f32"),
        ("run -fa=maybe", "-fa cannot be", "on off auto"),
        ("run --mirostat 2", "does not have llama.cpp's --mirostat", "--top-k"),
        ("run --control-vector a.gguf", "--control-vector", "merged"),
        ("run -m a --raw -sys b -p c", "--raw applies no chat template", "leave out --raw"),
        ("run -m a -p b --chat-template-kwargs [1]", "not a JSON object", "enable_thinking"),
        ("run -m a", "prompt is empty", "-p TEXT"),
        ("tokenize -m a -p b --stdin", "more than one text", "only one"),
        ("perplexity -m a --kl-divergence", "nothing to compare", "--kl-divergence-base"),
        ("bench -m a -p 1,,2", "-p cannot be ''", "whole number"),
        ("bench -m a -p 1-8*1", "-p cannot be", "whole number"),
        ("bench -m a -p 1-1000", "more than 128 values", "fewer"),
        ("bench -m a -pg 1", "-pg cannot be", "two whole numbers"),
        ("bench -m a -p 0 -n 0", "nothing to measure", "above 0"),
        ("music --duration 1m", "--duration cannot be '1m'", "from 0.04 to 600"),
        ("music --model a", "flag of `keel run`", "--models?"),
        ("convert a", "no output file", "INPUT OUTPUT"),
        ("convert a q4_k_m", "is a type", "INPUT OUTPUT TYPE"),
        ("convert a b Q9", "Q9", "Q4_K_M"),
    ],
)
def test_usage_errors(line, cause, remedy):
    got_cause, got_remedy = refusal(*line.split(), status=2)
    assert cause in got_cause
    assert remedy in got_remedy and "(null)" not in got_remedy


def test_other_spellings_mean_the_same(toy_model):
    usual = keel("run", "-m", toy_model, "-p", "-x=1", "-n", 20, "-s", 1, "--top-k", 3)
    other = keel("run", toy_model, "--prompt=-x=1", "--n_predict", 20, "--seed=1", "--top_k=3")
    assert usual.stdout == other.stdout
    assert len(usual.stdout) == 21


def test_flags_without_effect_say_so_only_where_they_could_mislead(toy_model):
    base = ["run", "-m", toy_model, "-p", "hi", "-n", 8, "-s", 1]
    quiet = "-fa --jinja -ngl 0 -fa on --mirostat 0 --typical 1.0 --no-warmup --device none"
    done = keel(*base, *quiet.split())
    assert "warning" not in done.stderr
    noisy = keel(*base, *["--n-gpu-layers", "1", "-fa", "off", "-ctkd", "q8_0", "--no-mmap"])
    said = re.findall(r"warning: (.*) has no effect: ", noisy.stderr)
    assert said == ["-fa off", "-ctkd q8_0", "--no-mmap", "-ngl"]
    assert done.stdout == noisy.stdout == keel(*base).stdout


def test_a_repository_given_to_m_points_to_hf():
    assert "-hf owner/repo" in refusal("run", "-m", "owner/repo", "-p", "hi")[1]
    assert "-hf hf.co/owner/repo:Q8_0" in refusal("run", "hf.co/owner/repo:Q8_0", "hi")[1]

"""The samplers, in any order, against llama.cpp's own; their flags; and the reasoning budget."""

import ctypes
import os
import random
import shutil
from ctypes import c_bool, c_char_p, c_float, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pexpect
import pytest

from harness import KEEL, keel, refusal, shared
from scripted_chat import write_scripted_model
from serving import Server
from test_cli_chat import type_keys
from test_sampler import check_frequencies, draw

USUAL = {
    "temperature": 0.8,
    "dynatemp_range": 0.0,
    "dynatemp_exponent": 1.0,
    "top_k": 40,
    "top_p": 0.95,
    "min_p": 0.05,
    "typical_p": 1.0,
    "top_n_sigma": -1.0,
    "xtc_probability": 0.0,
    "xtc_threshold": 0.1,
    "repeat_penalty": 1.0,
    "dry_multiplier": 0.0,
    "dry_base": 1.75,
    "dry_allowed_length": 2,
    "dry_penalty_last_n": 64,
    "samplers": "penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature",
}
CANDIDATE = np.dtype([("id", "i4"), ("logit", "f4"), ("p", "f4")])


class Candidates(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t), ("selected", c_int64), ("sorted", c_bool))


class ModelOptions(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_uint8 * 72),)


class LlamaCpp:
    """Its library's samplers, with a vocabulary."""

    def __init__(self, path):
        program = shutil.which("llama-server", path=os.environ.get("LLAMA_CPP_BIN"))
        if not program:
            pytest.skip("llama.cpp is not installed")
        self.path = path
        self.library = ctypes.CDLL(
            str(next(Path(program).resolve().parents[1].glob("*/libllama.so")))
        )
        options = self.call("model_default_params", result=ModelOptions)
        options.bytes[64] = True  # vocab_only
        model = self.call("model_load_from_file", bytes(path), options)
        self.vocab = self.call("model_get_vocab", model)
        self.size = self.call("vocab_n_tokens", self.vocab, result=c_int32)

    def call(self, name, *arguments, result=None):
        function = getattr(self.library, f"llama_{name}")
        function.restype = result or c_void_p
        value = function(*(c_float(a) if isinstance(a, float) else a for a in arguments))
        return value if result else c_void_p(value)

    def ids(self, text):
        ids, data = (c_int32 * 1000)(), text.encode()
        count = self.call(
            "tokenize", self.vocab, data, len(data), ids, 1000, False, False, result=c_int32
        )
        return ids[:count]

    def sampler(self, step, o, breakers):
        keep = c_size_t(0)
        texts = (c_char_p * len(breakers))(*(each.encode() for each in breakers))
        dry = [
            o[f"dry_{each}"] for each in ("multiplier", "base", "allowed_length", "penalty_last_n")
        ]
        name, *arguments = {
            "penalties": ("penalties", 64, o["repeat_penalty"], 0.0, 0.0),
            "dry": ("dry", self.vocab, 4096, *dry, texts, c_size_t(len(breakers))),
            "top_n_sigma": ("top_n_sigma", o["top_n_sigma"]),
            "top_k": ("top_k", o["top_k"]),
            "typ_p": ("typical", o["typical_p"], keep),
            "top_p": ("top_p", o["top_p"], keep),
            "min_p": ("min_p", o["min_p"], keep),
            "xtc": ("xtc", o["xtc_probability"], o["xtc_threshold"], keep, 1),
            "temperature": (
                "temp_ext",
                o["temperature"],
                o["dynatemp_range"],
                o["dynatemp_exponent"],
            ),
            "infill": ("infill", self.vocab),
        }[step]
        return self.call(f"sampler_init_{name}", *arguments)

    def probabilities(self, logits, options, accepted, breakers):
        data = np.zeros(len(logits), CANDIDATE)
        data["id"], data["logit"] = range(len(logits)), logits
        for step in options["samplers"].split(";"):
            sampler = self.sampler(step, options, breakers)
            for token in accepted:
                self.call("sampler_accept", sampler, token)
            candidates = Candidates(data.ctypes.data, len(data), -1, False)
            self.call("sampler_apply", sampler, ctypes.byref(candidates))
            self.call("sampler_free", sampler)
            first = (candidates.data - data.ctypes.data) // CANDIDATE.itemsize
            data = data[first : first + candidates.size]
            # It keeps what top-n-sigma drops as minus infinity, and its entropy is then NaN.
            data = data[np.isfinite(data["logit"])].copy()
        weights = np.zeros(len(logits))
        weights[data["id"]] = np.exp(data["logit"].astype(float) - data["logit"].max())
        return weights / weights.sum()


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    scripts = {"1": ["one", "one two", "on", "tw", "two", "t:", "three"]}
    return LlamaCpp(write_scripted_model(tmp_path_factory.mktemp("vocab") / "m.gguf", scripts))


def check(reference, logits, accepted, breakers=(), draws=4000, **changes):
    options = USUAL | changes
    more = [f"model={reference.path}", *(f"breaker={each}" for each in breakers)]
    counts = draw(logits, draws, options, [*more, *accepted])

    def expected(chance):
        settings = options | {"xtc_probability": chance}
        return reference.probabilities(logits, settings, accepted, ["\n", ":", '"', "*", *breakers])

    chance = options["xtc_probability"]
    wanted = chance * expected(1.0) + (1 - chance) * expected(0.0)
    check_frequencies(counts, draws * wanted)
    return wanted


def test_random_orders_match_llama_cpp(reference):
    choices = {
        "temperature": [0.0, 0.5, 1.0, 2.0, 2.0],
        "dynatemp_range": [0.0, 0.0, 0.7],
        "dynatemp_exponent": [1.0, 2.0],
        "top_k": [0, 12, 60],
        "top_p": [1.0, 0.9],
        "min_p": [0.0, 0.03],
        "typical_p": [1.0, 0.7],
        "top_n_sigma": [-1.0, 1.5],
        "xtc_probability": [0.0, 0.5, 1.0],
        "xtc_threshold": [0.04, 0.1],
        "repeat_penalty": [1.0, 1.4],
        "dry_multiplier": [0.0, 0.8],
    }
    for seed in range(60):
        chooser = random.Random(seed)
        logits = np.random.default_rng(seed).normal(0, 1.5, reference.size).astype(np.float32)
        steps = USUAL["samplers"].split(";")
        if seed % 4:
            steps = chooser.sample(steps, chooser.randint(4, 9)) + chooser.sample(steps, seed % 2)
        accepted = chooser.choices(np.argsort(logits)[-3:].tolist(), k=40)
        settings = {name: chooser.choice(values) for name, values in choices.items()}
        check(reference, logits, accepted, draws=2000, samplers=";".join(steps), **settings)


@pytest.mark.parametrize("window", [-1, 9, 64])
def test_dry_matches_llama_cpp(reference, window):
    penalized = 0
    for seed in range(15):
        chooser = random.Random(seed)
        accepted = reference.ids(
            "".join(chooser.choices(["ab", "ab", "ab", "ac", "c", ":", "xy"], k=60))
        )
        logits = np.full(reference.size, -20, np.float32)
        logits[accepted] = 0
        settings = {"dry_multiplier": 0.6, "dry_base": 1.3, "dry_allowed_length": 1 + seed % 3}
        odds = check(
            reference,
            logits,
            accepted,
            ["xy"],
            samplers="dry",
            dry_penalty_last_n=window,
            **settings,
        )
        penalized += np.ptp(odds[accepted]) > 0.01
    assert penalized >= 2


def test_infill_matches_llama_cpp(reference):
    ends, end = 0, reference.call("vocab_eot", reference.vocab, result=c_int32)
    for seed in range(40):
        logits = np.full(reference.size, -9, np.float32)
        logits[-12:] = np.random.default_rng(seed).normal(0, 0.3 + seed % 3, 12)
        logits[end] = -6 + seed % 5
        odds = check(reference, logits, [], draws=500, samplers="top_k;infill", top_k=13)
        ends += odds[end] == 1
    assert 0 < ends < 40


def test_flags_and_fields_agree(toy_model):
    settings = {
        "--typical": ("typical_p", 0.6),
        "--top-nsigma": ("top_n_sigma", 0.5),
        "--xtc-probability": ("xtc_probability", 1),
        "--dry-multiplier": ("dry_multiplier", 5),
        "--dynatemp-range": ("dynatemp_range", 0.7),
        "--sampler-seq": ("samplers", "tkp"),
    }
    usual = ["-n", 48, "-s", 7, "--xtc-threshold", 0.02, "--dry-allowed-length", 0]
    with Server("-m", toy_model, *usual) as server:
        plain = server.complete(prompt="hi")["content"]
        for flag, (field, value) in settings.items():
            text = server.complete(prompt="hi", **{field: value})["content"]
            ran = keel("run", "-m", toy_model, "--raw", "-p", "hi", *usual, flag, value)
            assert text != plain, flag
            assert (
                ran.stdout.encode(errors="surrogateescape").decode(errors="replace").strip()[:8]
                == text.strip()[:8]
            ), flag
        off = {"dry_multiplier": 0, "dry_base": "x", "dry_sequence_breakers": "[]"}
        off |= {"xtc_probability": 0, "xtc_threshold": 7}
        off |= {"samplers": ["tfs_z", "top-k", "top_a", "Top_P", "min_p", "dry", "temp"]}
        assert server.complete(prompt="hi", **off)["content"] == plain
    assert (
        "--samplers cannot be 'topq'"
        in refusal("run", toy_model, "-p", "a", "--samplers", "topq", status=2)[0]
    )


def test_the_reasoning_budget(tmp_path):
    path = write_scripted_model(tmp_path / "m.gguf")

    def answer(server, **fields):
        body = {"messages": [{"role": "user", "content": "3"}], "temperature": 0} | fields
        message = server.ask("/v1/chat/completions", body)["choices"][0]["message"]
        return message.get("reasoning_content"), message["content"]

    flags = ["--reasoning-budget", 1, "--reasoning-budget-message", "stop"]
    with Server("-m", path, *flags) as server:
        # The closing mark is forced as bytes here, after which the script has nothing to say.
        assert answer(server)[0] == "let me stop"
        assert answer(server, thinking_budget_tokens=0, reasoning_budget_message="")[0] is None
        assert answer(server, reasoning_budget_tokens=3) == ("let me see", "It is so.")
        thinking = {"type": "enabled", "budget_tokens": 2}
        body = {"messages": [{"role": "user", "content": "3"}], "max_tokens": 40, "temperature": 0}
        blocks = server.ask("/v1/messages", body | {"thinking": thinking})["content"]
        assert blocks[0]["thinking"] == "let me see\nstop"
    assert "let me stop</think>" in keel("run", "-m", path, "-p", "3", "--temp", 0, *flags).stdout


def test_gpt_oss_in_the_terminal_and_under_a_budget(tmp_path):
    script = ["<|channel|>", "analysis", "<|message|>Hm", " so", "<|end|>", "<|start|>assistant"]
    script += ["<|channel|>final<|message|>", "Yes"]
    path = write_scripted_model(tmp_path / "m.gguf", {"t": script, "x": ["<|return|>", "<|call|>"]})
    flags = [
        "-m",
        path,
        "--temp",
        0,
        "--chat-template-file",
        shared("templates/openai-gpt-oss-120b.jinja"),
        "-c",
        2048,
    ]
    # The template refuses a history that has its own marks in the content.
    with pexpect.spawn(
        str(KEEL),
        ["run", *map(str, flags)],
        env=os.environ | {"TERM": "xterm"},
        encoding="utf-8",
        timeout=60,
    ) as chat:
        for message in ["a\r", "b\r"]:
            type_keys(chat, message)
            chat.expect_exact("<think>\r\nHm so\r\n</think>\r\n\r\nYes")
    assert (
        keel("run", *flags, "-p", "a", "--reasoning-budget", 0).stdout
        == "<think>\nHm\n</think>\n\nYes\n"
    )

"""Goes past each limit that docs/reference/limits.md says is refused."""

import functools
import itertools
import json
import re
import struct

import numpy as np
import pytest

from doctor_rig import bundle, fatbin, write
from fake_hub import Reply
from harness import KEEL, ROOT
from music import minimax_fixture
from past_limits import MIB, TEMPLATES, Rig, checkpoint, counted, gguf_header, packed_bundle
from toy_gguf import write_model

MANUAL = (ROOT / "docs/reference/limits.md").read_text()
PAGE = MANUAL.split("## Refused")[1].split("## Also refused")[0]
FIGURES = dict(re.findall(r"^\| (.+?) \| (\d.*?) \|", PAGE, re.MULTILINE))


def number_key(name, value):
    return gguf_header(1) + counted(name) + struct.pack("<II", 4, value)


def one_token_of(size):
    model = counted(b"tokenizer.ggml.model") + struct.pack("<I", 8) + counted(b"llama")
    tokens = counted(b"tokenizer.ggml.tokens") + struct.pack("<IIQQ", 9, 8, 1, size)
    start = gguf_header(2) + model + tokens
    return start, len(start) + size


def special_tokens(rig, count, size):
    tokens = [f"{index:0{size}}" for index in range(count)]
    keys = {"tokens": tokens, "token_type": [3] * count, "scores": None}
    keys = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    return rig.tokenize(write_model(rig.folder / "model.gguf", {}, keys))


def loops(body, start=""):
    return (
        f"{start}{{% for a in range(9999) %}}{{% for b in range(9999) %}}{body}"
        + 2 * "{% endfor %}"
    )


LONG = "{% set s = 'é' * 999999 %}"
PASSES = "{% set l = range(9999)|list %}{% for a in l %}{% for b in l %}" + 2 * "{% endfor %}"
DOUBLING = {"allOf": [{"anyOf": [{"minLength": i}, {"maxLength": 99 + i}]} for i in range(22)]}
COSTLY = {"properties": {"p": {"oneOf": [{"const": i} for i in range(300)]}}}


def reused(part):
    """A schema that applies one part to 1000 values, each in a way of its own."""
    uses = {f"p{i}": {"$ref": "#/$defs/a", "minItems": 0} for i in range(1000)}
    return {"$defs": {"a": part}, "properties": uses}


def wide_grammar():
    callers = "".join(f'root{i} ::= r{i} "y" | root{i + 1}\nr{i} ::= many\n' for i in range(2000))
    return f"root ::= root0\n{callers}root2000 ::= many\nmany ::= " + '"x" | ' * 3000


def long_header(rig):
    rig.file(struct.pack("<Q", 33 * MIB) + b"{", 34 * MIB, "model.safetensors")
    return rig.convert({})


def vocabulary(rig, text):
    return checkpoint(rig, files={"tokenizer.json": text})


def tool_calls(rig, count, arguments):
    calls = [{"function": {"name": "f", "arguments": json.dumps(arguments)}}] * count
    messages = [{"role": "assistant", "tool_calls": calls}]
    return rig.request({"messages": messages}, path="/v1/chat/completions")


def requantize(rig, name):
    model = write_model(rig.folder / "model.gguf", {name: np.ones(1, np.float32)})
    return rig.keel("convert", model, rig.folder / "out.gguf")


def needing(rig, path, names):
    """A library for this machine that needs those others."""
    strings = b"\0" + b"".join(name.encode() + b"\0" for name in names)
    places = itertools.accumulate((len(name) + 1 for name in names[:-1]), initial=1)
    size = 16 * (len(names) + 2)
    dynamic = b"".join(struct.pack("<QQ", 1, place) for place in places)
    dynamic += struct.pack("<QQ16x", 5, 176 + size)
    start = np.fromfile(KEEL, np.uint8, 24).tobytes()
    header = start + struct.pack("<QQQIHHHHHH", 0, 64, 0, 0, 64, 56, 2, 64, 0, 0)
    segments = [(1, 0, 176 + size + len(strings)), (2, 176, size)]
    segments = b"".join(struct.pack("<I4xQ16xQ16x", *segment) for segment in segments)
    return write(rig.folder / path, header + segments + dynamic + strings)


def many_libraries(rig):
    groups = [[f"/no/{group}-{index}" for index in range(250)] for group in range(9)]
    paths = [needing(rig, f"host/{index}.so", names) for index, names in enumerate(groups)]
    return rig.doctor(needing(rig, "top.so", [f"/{path.name}" for path in paths]))


def full_folder(rig, count, contents):
    """Links to a few files are quicker to make than as many files."""
    for index in range(count):
        path = rig.folder / f"many/{index}"
        if index % 10_000 == 0:
            original = write(path, contents)
        else:
            path.hardlink_to(original)
    return rig.doctor(rig.folder / "many")


def combinations(count):
    targets = [f"sm_{number}" for number in range(50, 62)]
    return b"".join(fatbin(*some) for some in list(itertools.combinations(targets, 5))[:count])


ARRAY = gguf_header(1) + counted(b"a") + struct.pack("<IIQ", 9, 0, 2**26 + 1)
TEXT = "a text file, or standard input"
STEPS = "steps to read a schema"
UNPACKED = "what is unpacked of a file's HIP or CUDA code"
RENDERING = "steps of a rendering"
TOOL_STEPS = "steps to read all tools' schemas"

# A row of the page, words of the message, and a way past the limit.
CASES = [
    ("keys in a file", "keys", lambda r: r.gguf(gguf_header(keys=65537))),
    ("tensors in a model", "tensors", lambda r: r.gguf(gguf_header(tensors=2**20 + 1))),
    ("shards", "split.count", lambda r: r.gguf(number_key(b"split.count", 4097))),
    ("items in an array", "items", lambda r: r.gguf(ARRAY)),
    ("bytes in a key's or tensor's name", "name", lambda r: r.gguf(number_key(b"a" * 2**16, 1))),
    ("a tensor's dimensions", "5 dim", lambda r: r.gguf(gguf_header(0, 1) + counted(b"a") + b"\5")),
    ("`general.alignment`", "alignment", lambda r: r.gguf(number_key(b"general.alignment", 2**25))),
    ("a vocabulary", "tokens is past", lambda r: r.gguf(*one_token_of(1024 * MIB))),
    ("bytes in a special token", "token 0 is past", lambda r: special_tokens(r, 3, 1025)),
    ("all special tokens", "token 16384 is past", lambda r: special_tokens(r, 16385, 1024)),
    ("layers", "block_count", lambda r: r.keys({"llama.block_count": 513})),
    (
        "width of the model, or of its feed-forward block",
        "embedding_length",
        lambda r: r.keys({"llama.embedding_length": 2**20 + 1}),
    ),
    ("heads", "head_count", lambda r: r.keys({"llama.attention.head_count": 1025})),
    ("size of a head", "key_length", lambda r: r.keys({"llama.attention.key_length": 514})),
    ("experts", "expert_count", lambda r: r.keys({"llama.expert_count": 1025})),
    (
        "experts for one token",
        "expert_used_count",
        lambda r: r.keys({"llama.expert_count": 200, "llama.expert_used_count": 129}),
    ),
    (TEXT, "larger", lambda r: r.run("-sysf", r.file(size=16 * MIB + 1))),
    (TEXT, "larger", lambda r: r.keel("run", "-m", r.model, stdin=bytes(16 * MIB + 1))),
    (
        "a text to tokenize or score",
        "larger",
        lambda r: r.keel("tokenize", "-m", r.model, "-f", r.file(size=2**32)),
    ),
    ("tokens in the context", "-c", lambda r: r.run("-c", 2**24 + 1, status=2)),
    ("tokens in one step", "batch", lambda r: r.run("-ub", 65537, "-b", 65537)),
    ("sequences at once", "-np", lambda r: r.keel("serve", "-np", 257, status=2)),
    ("requests that wait", "queue", lambda r: r.keel("serve", "--max-queue", 401, status=2)),
    ("threads", "-t", lambda r: r.keel("run", "-t", 1025, status=2)),
    ("GPUs", "-ts", lambda r: r.run("-ts", "1," * 16 + "1", status=2)),
    (
        "values in one of `keel bench`'s lists",
        "values",
        lambda r: r.keel("bench", "-p", "1-129", status=2),
    ),
    ("depth of any JSON", "not JSON", lambda r: r.schema("[" * 100_000)),
    ("bytes of JSON", "of JSON", long_header),
    ("arrays and objects", "arrays", lambda r: r.request(b"[" + b"{}," * 5 * MIB)),
    ("arrays and objects", "all tool calls", lambda r: tool_calls(r, 132, {"a": [[]] * 1000})),
    ("keys", "keys", lambda r: r.schema("{" + '"":0,' * 3 * MIB)),
    ("commas between values", "commas", lambda r: r.schema('["\\"[",' + "0," * 7 * MIB)),
    (
        "keys in a model's file",
        "keys",
        lambda r: checkpoint(r, files={"added_tokens.json": ":" * MIB}),
    ),
    ("bytes of a `tokenizer.json`", "larger than", lambda r: vocabulary(r, " " * 101 * MIB)),
    ("its arrays and objects", "arrays", lambda r: vocabulary(r, "[" * 100 * MIB)),
    ("its keys", "keys", lambda r: vocabulary(r, ":" * 3 * MIB)),
    ("its commas", "commas", lambda r: vocabulary(r, "," * 5 * MIB)),
    ("a body", "the body", lambda r: r.request(bytes(16 * MIB + 1), 413)),
    ("depth of a request's JSON", "levels", lambda r: r.request(b"[" * 129)),
    ("fields in it", "1025 fields", lambda r: r.request(dict.fromkeys(range(1025)))),
    (
        "bytes of text in `logit_bias`",
        "logit_bias",
        lambda r: r.request({"logit_bias": [["a" * 1024, 1]] * 257}),
    ),
    ("prompts in a request", "prompts", lambda r: r.request({"prompt": ["a"] * 129})),
    ("answers in a request", "130 answers", lambda r: r.request({"prompt": ["a"] * 65, "n": 2})),
    ("stop strings", "'stop'", lambda r: r.request({"prompt": "a", "stop": ["a"] * 65})),
    ("bytes in a stop string", "'stop'", lambda r: r.request({"prompt": "a", "stop": "a" * 1025})),
    ("`n_probs` and `top_logprobs`", "probs", lambda r: r.request({"prompt": "a", "n_probs": 101})),
    ("tools", "1025 tools", lambda r: r.tools([{}] * 1025)),
    ("bytes in a tool's name", "257 bytes", lambda r: r.tools([{}], name="f" * 256)),
    (
        "schemas that make up an XML parameter",
        "a parameter",
        lambda r: r.tools([{"properties": {"p": {"anyOf": [{}] * 256}}}], "xml"),
    ),
    (TOOL_STEPS, "steps", lambda r: r.tools([COSTLY] * 20)),
    (TOOL_STEPS, "tools[19]", lambda r: r.tools([COSTLY] * 20, strict=False, status=200)),
    (
        TOOL_STEPS,
        "steps",
        lambda r: r.tools([reused({"const": "a" * MIB, "maxLength": 1})], "xml", False, status=200),
    ),
    (
        TOOL_STEPS,
        "steps",
        lambda r: r.tools([reused({"type": ["string"] * 9000})], "xml", False, status=200),
    ),
    ("bytes in a template", "template has", lambda r: r.template("a" * (MIB + 1))),
    ("nesting", "nesting", lambda r: r.template("{{ " + "(" * 100_000)),
    ("numbers in a `range`", "range", lambda r: r.template("{{ range(100001) }}")),
    ("passes through all loops", "passes", lambda r: r.template(PASSES)),
    (RENDERING, "steps", lambda r: r.template(loops("{% set c = a + b < a * b - a %}"))),
    (RENDERING, "steps", lambda r: r.template(loops("{% set c = 'x' in s %}", LONG))),
    (RENDERING, "steps", lambda r: r.template(loops("{% set c = s.islower() %}", LONG))),
    (RENDERING, "steps", lambda r: r.template(loops("{% set c = (a / 7) ~ 1 %}"))),
    (
        "characters in the output, or any string",
        "text",
        lambda r: r.template(loops("{{ s }}", LONG)),
    ),
    ("memory for values", "memory", lambda r: r.template(loops("{% set c = s ~ b %}", LONG))),
    ("precision of a formatted number", "precision", lambda r: r.template("{{ '%.101f' % 1 }}")),
    ("a grammar, or a schema's grammar", "larger", lambda r: r.grammar("#" * (4 * MIB + 1))),
    (
        "a grammar, or a schema's grammar",
        "schema",
        lambda r: r.schema(reused({"const": "a" * MIB})),
    ),
    ("nodes of a grammar", "nodes", lambda r: r.grammar("root ::= " + "." * 100_000)),
    ("groups inside groups", "nested", lambda r: r.grammar("root ::= " + "(" * 257)),
    ("the same in a pattern", "nested", lambda r: r.schema({"pattern": "(" * 65})),
    ("a repeat's count", "count", lambda r: r.grammar('root ::= "a"{1000000001}')),
    ("rules of a schema", "rules", lambda r: r.schema(DOUBLING)),
    ("schemas on one value", "one value", lambda r: r.schema({"allOf": [{}] * 48})),
    (STEPS, "steps", lambda r: r.schema({"oneOf": [{"const": i} for i in range(2000)]})),
    (STEPS, "steps", lambda r: r.schema(reused({"const": "a" * MIB, "maxLength": 1}))),
    (STEPS, "steps", lambda r: r.schema(reused({"const": [0] * 9000, "enum": [[1] * 9000]}))),
    (STEPS, "steps", lambda r: r.schema(reused({"pattern": "^[" + "\\s" * 100_000 + "]$"}))),
    (
        STEPS,
        "steps",
        lambda r: r.schema(
            {
                "oneOf": [
                    {"type": "object", "required": ["k"], "properties": {"k": {"const": i}}}
                    for i in range(2000)
                ],
                "required": ["a" * MIB],
            }
        ),
    ),
    (
        "live states in matching",
        "live states",
        lambda r: r.grammar(
            "".join(f'r{i} ::= r{i + 1} "y"\n' for i in range(66_000))
            + 'r66000 ::= "a" root ::= r0'
        ),
    ),
    ("steps to match one token", "one token", lambda r: r.grammar(wide_grammar())),
    (
        "steps to match each token of a long answer",
        "token after token",
        lambda r: r.run("--grammar", 'root ::= ("x" | "xxx"){9999}', "-n", 999, "-c", 1024),
    ),
    ("layers to convert", "layers", lambda r: r.convert({"num_hidden_layers": 4097})),
    ("tokens to convert", "vocab_size", lambda r: r.convert({"vocab_size": 2**22 + 1})),
    ("any other size in `config.json`", "head_dim", lambda r: r.convert({"head_dim": 2**30 + 2})),
    ("a stored tensor's dimensions", "dimensions", lambda r: checkpoint(r, deep=[1] * 9)),
    (
        "named chat templates",
        "templates",
        lambda r: checkpoint(r, files={"tokenizer_config.json": TEMPLATES}),
    ),
    ("bytes in a tensor's name, to requantize", "name", lambda r: requantize(r, "a" * 64)),
    ("bytes in the cache's path", "path", lambda r: r.download(home="a/" * 512)),
    ("a page of a listing", "listing", lambda r: r.download(Reply(200, bytes(32 * MIB + 1)))),
    ("pages of a listing", "pages", lambda r: r.download()),
    ("redirects", "redirected", lambda r: r.download(Reply(307, headers={"Location": "/again"}))),
    ("a log", "larger", lambda r: r.keel("doctor", "--log", r.file(size=2**32))),
    ("a saved host", "larger", lambda r: r.keel("doctor", "--root", r.file(size=2**32))),
    ("one piece of GPU code, unpacked", "piece", lambda r: r.doctor(packed_bundle(1, 2**28 + 1))),
    (
        UNPACKED,
        "unpacks",
        # The first is corrupt, which unpacking it would show.
        lambda r: r.doctor(packed_bundle(2, 99) + packed_bundle(2, 256 << 10) * 16_384),
    ),
    (UNPACKED, "unpacks", lambda r: r.doctor(packed_bundle(1, 256 * MIB) * 17)),
    ("entries in a HIP bundle", "entries", lambda r: r.doctor(bundle(*["gfx1030"] * 256))),
    ("targets in a file", "targets", lambda r: r.doctor(bundle(*(f"gfx{i}" for i in range(65))))),
    ("combinations of targets in a file", "sets of", lambda r: r.doctor(combinations(513))),
    ("libraries that a file needs", "needs", lambda r: r.doctor(needing(r, "a.so", ["a"] * 257))),
    ("libraries that a program loads", "loads", many_libraries),
    ("entries in a folder", "entries", lambda r: full_folder(r, 50_001, b"")),
    ("binaries in a folder", "binaries", lambda r: full_folder(r, 4097, b"\x7fELF")),
    ("music: songs in a run", "'lm_batch_size'", lambda r: r.acestep(lm_batch_size=10)),
    ("music: takes of each song", "'synth_batch_size'", lambda r: r.minimax(synth_batch_size=10)),
    ("ACE-Step: seconds", "'duration'", lambda r: r.acestep(duration=601)),
    ("ACE-Step: tokens in the caption", "'caption'", lambda r: r.acestep(caption="q" * 513)),
    ("ACE-Step: tokens in the lyrics", "'lyrics'", lambda r: r.acestep(lyrics="q" * 2001)),
    ("ACE-Step: audio codes", "'audio_codes'", lambda r: r.acestep(audio_codes="1," * 3001)),
    ("ACE-Step: steps", "'inference_steps'", lambda r: r.acestep(inference_steps=101)),
    ("ACE-Step: bytes in a track's name", "'track'", lambda r: r.acestep(track="q" * 129)),
    ("a recording: seconds", "longer", lambda r: r.recording(np.zeros((60001, 1)), 100)),
    ("a recording: channels", "33 channels", lambda r: r.recording(np.zeros((1, 33)), 100)),
    ("a recording: samples a second", "Hz", lambda r: r.recording(np.zeros((1, 1)), 768001)),
    ("MiniMax: seconds", "'duration'", lambda r: r.minimax(duration=361)),
    (
        "MiniMax: bytes in the caption, or in the lyrics",
        "the lyrics",
        lambda r: r.minimax(lyrics="q" * 65537),
    ),
    ("MiniMax: tokens in both", "tokens", lambda r: r.minimax(lyrics="q" * 65536)),
    ("MiniMax: steps", "'steps'", lambda r: r.minimax(steps=1001)),
]


@pytest.fixture(scope="module")
def minimax_folder(tmp_path_factory):
    @functools.cache
    def written():
        folder = tmp_path_factory.mktemp("minimax") / "models"
        minimax_fixture.write(folder)
        return folder

    return written


@pytest.fixture
def rig(tmp_path, toy_model, record_property, minimax_folder):
    return Rig(tmp_path, toy_model, record_property, minimax_folder)


def test_each_row_of_the_page_has_a_case():
    assert {row for row, _, _ in CASES} == set(FIGURES)


@pytest.mark.parametrize(("row", "words", "go_past"), CASES, ids=[case[0] for case in CASES])
def test_past_a_limit(rig, row, words, go_past):
    message = re.sub(r"\.0+ ", " ", go_past(rig).replace(str(rig.folder), ""))
    assert words in message
    assert re.search(rf"\b{FIGURES[row].replace(',', '')}\b", message), message


def test_keys_that_differ_after_a_nul_do_not_each_copy_one_template(rig):
    keys = {f"tokenizer.chat_template.a\0{index}": "" for index in range(2000)}
    model = write_model(rig.folder / "a.gguf", {}, keys | {"tokenizer.chat_template.a": "a" * MIB})
    assert "'a'" in rig.keel("tokenize", "-m", model, "-p", "a", status=0)


def test_special_tokens_are_not_each_sought_through_the_vocabulary(rig):
    size = 300_000
    settings = {"additional_special_tokens": ["x"] * size}
    files = {"tokenizer_config.json": settings | {"chat_template": 1}}
    assert "chat_template must" in checkpoint(
        rig, {"vocab_size": size}, files, embed_tokens=[size, 2]
    )

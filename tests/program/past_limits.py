"""Gives keel an input under a cap on memory and on processor time, and returns what it says."""

import itertools
import json
import resource
import struct
import time
import zlib

import numpy as np

import acestep_files
from doctor_rig import amd_host, bundle, write
from fake_hub import REPO, FakeHub
from harness import KEEL, run
from serving import HELLO, Server
from sound_files import float_wav
from toy_gguf import TEMPLATE, write_model

MIB = 1 << 20
MEMORY = 1024 * MIB
# Far more than any refusal takes, so that only work with no bound reaches it.
SECONDS = 20

TEMPLATES = {"chat_template": [{"name": f"t{i}", "template": ""} for i in range(17)]}
CALL_FORMS = {
    "json": '<tool_call>{"name": "pr0be", "arguments": ',
    "xml": "<tool_call><function=pr0be>",
}


def counted(text):
    return struct.pack("<Q", len(text)) + text


def gguf_header(keys=0, tensors=0):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys)


def checkpoint(rig, settings=None, files=None, **shapes):
    names = [f"self_attn.{name}_proj" for name in "qkvo"]
    names += [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
    shapes = {"embed_tokens": [2, 2], "norm": [2]} | shapes
    shapes |= {f"layers.0.{name}": [2, 2] for name in names}
    shapes |= {f"layers.0.{name}_layernorm": [2] for name in ("input", "post_attention")}
    ends = list(itertools.accumulate(4 * int(np.prod(shape)) for shape in shapes.values()))
    header = {
        f"{name}.weight": {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
        for (name, shape), start, end in zip(shapes.items(), [0, *ends], ends, strict=False)
    }
    weights = counted(str(header).replace("'", '"').encode()) + bytes(ends[-1])
    model = {"vocab": {"a": 0}, "merges": []}
    tokenizer = {"model": model, "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False}}
    sizes = {"vocab_size": 2, "hidden_size": 2, "intermediate_size": 2, "num_hidden_layers": 1}
    return rig.convert(
        sizes | {"num_attention_heads": 1, "tie_word_embeddings": True} | (settings or {}),
        {"model.safetensors": weights, "tokenizer.json": tokenizer} | (files or {}),
    )


def packed_bundle(version, size):
    """It holds 256 KiB, whatever size it claims."""
    body = zlib.compress(bundle("gfx1030").ljust(256 << 10, b"\0"))
    sizes = struct.pack("<II", 24 + len(body), size) if version == 2 else struct.pack("<I", size)
    return b"CCOB" + struct.pack("<HH", version, 0) + sizes + bytes(8) + body


def seconds_of_children():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def seconds_of(pid):
    """The number is that of Linux's clock for a process's processor time."""
    return time.clock_gettime(~pid << 3 | 2)


class Rig:
    """`record` is told each run's processor time, which only bench/refusals.py looks at."""

    def __init__(self, folder, model, record, minimax_folder=None):
        self.folder, self.model, self.minimax_folder = folder, model, minimax_folder
        self.record = record

    def keel(self, *arguments, status=1, **options):
        capped = f'ulimit -d {MEMORY >> 10} && ulimit -t {SECONDS} && exec "$@"'
        before = seconds_of_children()
        done = run("sh", "-c", capped, "sh", KEEL, *arguments, status=status, **options)
        self.record("seconds", seconds_of_children() - before)
        return done.stdout + done.stderr

    def file(self, contents=b"", size=None, name="input"):
        """Zeros that take no room follow the contents, up to `size`."""
        path = write(
            self.folder / name, json.dumps(contents) if type(contents) is dict else contents
        )
        if size:
            with path.open("r+b") as file:
                file.truncate(size)
        return path

    def tokenize(self, model):
        return self.keel("tokenize", "-m", model, "-p", "a")

    def gguf(self, contents, size=4096):
        return self.tokenize(self.file(contents, size))

    def run(self, *flags, status=1):
        usual = "-m", self.model, "--device", "cpu", "-t", 1, "-n", 1
        return self.keel("run", *usual, "-p", "a", *flags, status=status)

    def keys(self, keys):
        self.model = write_model(self.folder / "model.gguf", keys=keys)
        return self.run()

    def template(self, source):
        return self.run("--chat-template-file", self.file(source))

    def grammar(self, source):
        return self.run("--grammar-file", self.file(source))

    def schema(self, schema):
        return self.run("-jf", self.file(schema))

    def request(self, body, status=400, path="/completion", flags=()):
        """The answer, and then the server's log."""
        with Server("-m", self.model, *flags) as server:
            pid = server.process.pid
            resource.prlimit(pid, resource.RLIMIT_DATA, (MEMORY, MEMORY))
            resource.prlimit(pid, resource.RLIMIT_CPU, (SECONDS, SECONDS))
            before = seconds_of(pid)
            answer = server.ask(path, body, status=status)
            self.record("seconds", seconds_of(pid) - before)
            return str(answer) + server.log()

    def tools(self, schemas, form="json", strict=True, name="f", status=400):
        functions = (
            {"name": f"{name}{index}", "strict": strict, "parameters": schema}
            for index, schema in enumerate(schemas)
        )
        tools = [{"type": "function", "function": function} for function in functions]
        flags = "--chat-template-file", self.file(CALL_FORMS[form] + TEMPLATE)
        body = {"messages": HELLO, "tools": tools, "max_tokens": 1}
        return self.request(body, status, "/v1/chat/completions", flags)

    def convert(self, settings, files=None):
        self.file({"model_type": "llama"} | settings, name="config.json")
        for name, contents in (files or {}).items():
            self.file(contents, name=name)
        return self.keel("convert", self.folder, self.folder / "out.gguf")

    def download(self, reply=None, home="home"):
        with FakeHub() as hub:
            hub.files = {f"{index}.txt": b"" for index in range(201)}
            hub.page_size = 1
            hub.fault("/", reply, times=99 if reply else 0)
            env = {"HF_ENDPOINT": hub.url, "no_proxy": "*", "HF_HUB_OFFLINE": "", "HF_TOKEN": ""}
            env |= {"HF_HOME": str(self.folder), "HF_HUB_CACHE": f"{self.folder}/{home}"}
            return self.keel("tokenize", "-hf", REPO, "-p", "a", env=env)

    def doctor(self, subject):
        path = self.file(subject) if isinstance(subject, bytes) else subject
        return self.keel("doctor", path, "--root", amd_host(self.folder / "host", "gfx1030"))

    def music(self, models, fields, *flags):
        arguments = acestep_files.arguments(models, {"caption": "a"} | fields)
        return self.keel(*arguments, *flags, "-o", self.folder / "song.wav")

    def acestep(self, *flags, **fields):
        models = acestep_files.models(self.folder, *acestep_files.QUICK_SET, kind="BF16")
        return self.music(models, fields, *flags)

    def recording(self, samples, rate):
        return self.acestep("--ref-audio", self.file(float_wav(samples, rate)))

    def minimax(self, **fields):
        return self.music(self.minimax_folder(), fields)

"""Writes tiny GGUF models with the gguf package, and runs models through tests/tools/logits."""

import re

import gguf
import numpy as np

from harness import KEEL, keel, llama_cpp, llama_perplexity, tool

TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "▁a"]
KEYS = {
    "block_count": 2,
    "context_length": 32768,
    "embedding_length": 256,
    "feed_forward_length": 256,
    "attention.head_count": 4,
    "attention.head_count_kv": 2,
    "attention.layer_norm_rms_epsilon": 1e-5,
}


class ModelFile:
    """Keys and random F32 tensors that a test may change before it writes them.

    `keys` are named without the architecture, and one that is None is left out. `extras` names the
    optional tensors: "output", "biases", "head_norms" and "post_norms".
    """

    def __init__(self, architecture="llama", keys=None, extras=("output",)):
        self.architecture = architecture
        self.keys = KEYS | (keys or {})
        self.general = {}
        self.tokens = list(TOKENS)
        self.types = {}
        chance = np.random.default_rng(0)
        self.tensors = {}
        for name, shape in self.shapes(extras).items():
            noise = chance.standard_normal(shape, np.float32)
            is_norm = name.endswith("norm.weight")
            self.tensors[name] = 1 + 0.2 * noise if is_norm else noise / shape[-1] ** 0.5

    def shapes(self, extras):
        width, heads = self.keys["embedding_length"], self.keys["attention.head_count"]
        head = self.keys.get("attention.key_length", width // heads)
        q, kv = heads * head, (self.keys["attention.head_count_kv"] or heads) * head
        inner = self.keys.get("expert_feed_forward_length", self.keys["feed_forward_length"])
        experts = self.keys.get("expert_count")
        stack, suffix = ((experts,), "_exps") if experts else ((), "")
        layer = {
            "attn_norm.weight": (width,),
            "attn_q.weight": (q, width),
            "attn_k.weight": (kv, width),
            "attn_v.weight": (kv, width),
            "attn_output.weight": (width, q),
            "ffn_norm.weight": (width,),
            f"ffn_gate{suffix}.weight": (*stack, inner, width),
            f"ffn_up{suffix}.weight": (*stack, inner, width),
            f"ffn_down{suffix}.weight": (*stack, width, inner),
        }
        if experts:
            layer["ffn_gate_inp.weight"] = (experts, width)
        if "biases" in extras:
            layer |= {"attn_q.bias": (q,), "attn_k.bias": (kv,), "attn_v.bias": (kv,)}
        if "head_norms" in extras:
            layer |= {f"attn_{part}_norm.weight": (head,) for part in "qk"}
        if "post_norms" in extras:
            layer |= {f"post_{part}_norm.weight": (width,) for part in ("attention", "ffw")}
        shapes = {"token_embd.weight": (len(TOKENS), width), "output_norm.weight": (width,)}
        if "output" in extras:
            shapes["output.weight"] = (len(TOKENS), width)
        layers = range(self.keys["block_count"])
        return shapes | {f"blk.{i}.{name}": shape for i in layers for name, shape in layer.items()}

    def take_tensors(self, path):
        """Replace the tensors with those of a file, as they are stored."""
        stored = gguf.GGUFReader(path).tensors
        self.tensors = {tensor.name: np.array(tensor.data) for tensor in stored}
        self.types = {tensor.name: tensor.tensor_type for tensor in stored}

    def split_experts(self):
        """Give each expert its own tensors, as the first Mixtral files did."""
        for name in [name for name in self.tensors if "_exps" in name]:
            for index, matrix in enumerate(self.tensors.pop(name)):
                part = name.replace("_exps", f".{index}")
                self.tensors[part], self.types[part] = matrix, self.types.get(name)

    def convolve_in_first_layer(self):
        """Make it an LFM2, with a convolution in place of its first attention."""
        width, kv_heads = self.keys["embedding_length"], self.keys["attention.head_count_kv"]
        self.keys["attention.head_count_kv"] = [0] + [kv_heads] * (self.keys["block_count"] - 1)
        self.tensors["token_embd_norm.weight"] = self.tensors.pop("output_norm.weight")
        for part in "q", "k", "v", "output", "q_norm", "k_norm":
            del self.tensors[f"blk.0.attn_{part}.weight"]
        chance = np.random.default_rng(1)
        shapes = {"in_proj": (3 * width, width), "out_proj": (width, width)}
        for name, shape in (shapes | {"conv": (width, self.keys["shortconv.l_cache"])}).items():
            noise = chance.standard_normal(shape, np.float32)
            self.tensors[f"blk.0.shortconv.{name}.weight"] = noise / shape[-1] ** 0.5

    def write(self, path):
        out = gguf.GGUFWriter(path, self.architecture)
        own = {f"{self.architecture}.{key}": value for key, value in self.keys.items()}
        adders = {int: out.add_uint32, float: out.add_float32, str: out.add_string}
        adders |= {bool: out.add_bool, list: out.add_array}
        for key, value in (self.general | own).items():
            if isinstance(value, np.ndarray):
                kinds = gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT64
                out.add_key_value(key, value.tolist(), *kinds)
            elif value is not None:
                adders[type(value)](key, value)
        if self.tokens:
            kinds = [2, 3, 3] + [6] * 256 + [1] * (len(self.tokens) - 259)
            out.add_tokenizer_model("llama")
            out.add_token_list(self.tokens)
            out.add_token_scores([0.0] * len(self.tokens))
            out.add_token_types(kinds)
        for name, data in self.tensors.items():
            out.add_tensor(name, data, raw_dtype=self.types.get(name))
        out.write_header_to_file()
        out.write_kv_data_to_file()
        out.write_tensors_to_file()
        out.close()
        return path


def run_logits(model, ids, folder, status=0, env=None, **settings):
    """Run tests/tools/logits, which describes the settings."""
    np.array(ids, np.int32).tofile(folder / "ids")
    named = [f"{name}={value}" for name, value in settings.items()]
    files = model, folder / "ids", folder / "logits"
    return tool("logits", *files, *named, f"helper={KEEL}", status=status, env=env)


def logits(model, ids, folder, **settings):
    run_logits(model, ids, folder, **{"context": len(ids), **settings})
    return np.fromfile(folder / "logits", np.float32).reshape(settings.get("wanted", len(ids)), -1)


def relative_error(got, wanted, axis=None):
    """In the L2 norm. With axis=1, that of the worst row."""
    assert got.shape == wanted.shape
    return np.max(np.linalg.norm(got - wanted, axis=axis) / np.linalg.norm(wanted, axis=axis))


def quantized(source, kind, *flags):
    path = source.with_name(f"{source.stem}-{kind}.gguf")
    llama_cpp("llama-quantize", *flags, source, path, kind, 1)
    return path


def printed_perplexity(printed):
    return float(re.search(r"Final estimate: PPL = ([\d.]+)", printed)[1])


def perplexity_ratio(model, text, context, chunks, *flags):
    """keel's perplexity over llama.cpp's, whose flash attention is off because it sums in F16."""
    arguments = ["-m", model, "-f", text, "-c", context, "--chunks", chunks, *flags]
    theirs = llama_perplexity(*arguments, "-b", context, "-fa", "off", "--no-warmup", "-fit", "off")
    return printed_perplexity(keel("perplexity", *arguments).stdout) / printed_perplexity(theirs)

"""The first inputs of each target. Each target's source describes its input."""

import ast
import math
import re
import struct
import zlib
from json import dumps
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
PART = "\n==\n"


def literals(test, kind):
    """The strings or dicts that are written out in one of the program tests."""
    for node in ast.walk(ast.parse((TESTS / "program" / test).read_text())):
        if isinstance(node, ast.Constant | ast.Dict):
            try:
                value = ast.literal_eval(node)
            except ValueError:
                continue
            if isinstance(value, kind):
                yield value


def counted(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def gguf_file(keys, tensors=()):
    """A tensor is its name, its dimensions, its type and its bytes."""
    kinds = {int: (4, "<I"), float: (6, "<f"), bool: (7, "?"), str: (8, None)}
    kinds[bytes] = (0, "c")
    out, data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys)), b""
    for key, value in keys.items():
        items = value if isinstance(value, list) else [value]
        kind, form = kinds[type(items[0])]
        out += counted(key)
        out += (
            struct.pack("<IIQ", 9, kind, len(items)) if items is value else struct.pack("<I", kind)
        )
        out += b"".join(struct.pack(form, item) if form else counted(item) for item in items)
    for name, dims, kind, size in tensors:
        out += counted(name) + struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, kind, len(data))
        data += b"\x3c" * size + bytes(-size % 32)
    return out + bytes(-len(out) % 32) + data


def gguf_model(architecture, more_keys, more_tensors):
    keys = {"block_count": 1, "context_length": 8, "embedding_length": 2, "feed_forward_length": 2}
    keys |= {"attention.head_count": 1, "attention.layer_norm_rms_epsilon": 1e-5} | more_keys
    shapes = {f"blk.0.attn_{name}": [2, 2] for name in ("q", "k", "v", "output")}
    shapes |= {"token_embd": [2, 2], "output_norm": [2], "blk.0.attn_norm": [2]}
    shapes |= {f"blk.0.{name}": dims for name, dims in ({"ffn_norm": [2]} | more_tensors).items()}
    return gguf_file(
        {"general.architecture": architecture}
        | {f"{architecture}.{key}": value for key, value in keys.items()},
        [(f"{name}.weight", dims, 0, 4 * math.prod(dims)) for name, dims in shapes.items()],
    )


def gguf():
    dense = {f"ffn_{name}": [2, 2] for name in ("gate", "up", "down")}
    experts = {f"{name}_exps": [2, 2, 2] for name in dense} | {"ffn_gate_inp": [2, 2]}
    norms = {"attn_q_norm": [2], "attn_k_norm": [2]}
    yield gguf_model("llama", {"rope.scaling.type": "yarn", "rope.scaling.factor": 2.0}, dense)
    yield gguf_model("qwen3moe", {"expert_count": 2, "expert_used_count": 1}, experts | norms)
    norms |= {"post_attention_norm": [2], "post_ffw_norm": [2]}
    yield gguf_model("gemma3", {"attention.sliding_window": 4}, dense | norms)
    # As Ollama wrote them.
    yield gguf_model("gemma3", {"rope.global.freq_base": 1e6}, dense | norms)
    yield gguf_model("gptoss", {"expert_count": 2, "expert_used_count": 1}, experts)
    tokens = {"tokens": ["a", "<s>", "b", "ab", "<0x0A>"], "token_type": [1, 3, 1, 1, 6]}
    for more in ({"model": "llama", "scores": [0.5] * 5}, {"model": "gpt2", "merges": ["a b"]}):
        more |= {"bos_token_id": 1, "add_bos_token": True, "pre": "smollm"}
        keys = {f"tokenizer.ggml.{key}": value for key, value in (tokens | more).items()}
        yield gguf_file(keys | {"tokenizer.chat_template": "{{ messages }}"})
    # The normalizer's one rule turns "a" into "b".
    units = {0: 0, 97: 97 | 256 | 96 << 10, 1: 1 << 31}
    rules = struct.pack("<99I", 4 * 98, *(units.get(i, 0) for i in range(98))) + b"b\0"
    marks = {"unknown_token_id": 2, "bos_token_id": 1, "eos_token_id": 1}
    unigram = {"model": "t5", "scores": [-1.0] * 5, "remove_extra_whitespaces": True}
    for more in {"model": "bert"}, unigram | {"precompiled_charsmap": [bytes([b]) for b in rules]}:
        yield gguf_file({f"tokenizer.ggml.{k}": v for k, v in (tokens | marks | more).items()})
    yield gguf_model(
        "qwen3", {"pooling_type": 3}, dense | {n: [2] for n in norms if "post" not in n}
    )
    keys = {"general.architecture": "llama", "general.alignment": 32, "llama.block_count": 1}
    for kind, size in ((1, 1024), (8, 544), (12, 288), (14, 420)):
        yield gguf_file(keys, [("blk.0.ffn_down.weight", [256, 2], kind, size)])
    split = [{"split.count": 2, "split.no": i, "split.tensors.count": 2} for i in range(2)]
    yield b"=shard=".join(gguf_file(keys, [(f"t{keys['split.no']}", [1], 0, 4)]) for keys in split)


def folder(files):
    def encoded(contents):
        if isinstance(contents, dict):
            return dumps(contents, separators=(",", ":"), ensure_ascii=False).encode()
        return contents

    return b"\n==".join(name.encode() + b"\n" + encoded(text) for name, text in files.items())


def safetensors_header(shapes):
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "F16", "shape": shape, "data_offsets": [start, end]}
    return header


def protobuf(*fields):
    """Each field is a number below 64 and a small integer or a short string of bytes."""
    out = b""
    for number, value in fields:
        tag = number << 3 | 2 * isinstance(value, bytes)
        out += bytes([tag] if tag < 128 else [tag & 127 | 128, tag >> 7])
        out += bytes([len(value)]) + value if isinstance(value, bytes) else bytes([value])
    return out


def tokenizer_folders():
    model = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False}
    yield {"tokenizer.json": {"model": model, "pre_tokenizer": byte_level}}
    added = {"id": 4, "content": "<s>", "special": True}
    frame = [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {}}]
    steps = [{"type": "Digits", "individual_digits": True}, byte_level]
    yield {
        "tokenizer.json": {
            "model": model,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
            "added_tokens": [added],
            "post_processor": {"type": "TemplateProcessing", "single": frame},
        },
        "tokenizer_config.json": {
            "added_tokens_decoder": {"5": {"content": "<|end|>", "lstrip": True}},
            "eos_token": {"content": "<|end|>"},
            "chat_template": [{"name": "default", "template": "x"}, {"name": "t", "template": ""}],
        },
        "generation_config.json": {"eos_token_id": [5, 1]},
    }
    yield {
        "tokenizer.json": {
            "model": model | {"merges": [["a", "b"]], "byte_fallback": True, "unk_token": "b"},
            "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
            "pre_tokenizer": {"type": "Metaspace", "replacement": "▁"},
        },
        "chat_template.jinja": b"{{ 1 }}",
    }
    words = {"vocab": {"[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "a": 3, "##b": 4}}
    words |= {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    bert = {"normalizer": {"type": "BertNormalizer"}, "pre_tokenizer": {"type": "BertPreTokenizer"}}
    yield {"tokenizer.json": bert | {"model": words}}
    yield {
        "tokenizer.json": {
            "model": {"unk_id": 0, "vocab": [["<unk>", 0], ["▁", -1], ["ab", -2], ["a", -3]]},
            "normalizer": {"type": "Precompiled", "precompiled_charsmap": "BAAAAAAAAABiAA=="},
            "pre_tokenizer": {"type": "Metaspace", "replacement": "▁"},
        }
    }
    pieces = [(1, protobuf((1, text), (3, kind))) for text, kind in ((b"<s>", 3), (b"a", 1))]
    yield {
        "tokenizer.model": protobuf(*pieces, (2, protobuf((3, 2), (35, 1))), (3, protobuf((4, 0)))),
        "added_tokens.json": {"x▁y": 3},
        "special_tokens_map.json": {"bos_token": "<s>", "additional_special_tokens": ["x▁y"]},
    }


def safetensors():
    tokenizers = list(tokenizer_folders())
    yield from map(folder, tokenizers)
    one = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}
    config = {"model_type": "llama"}
    yield folder({"config.json": config, "model.safetensors": {"a": one}})
    index = {"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}
    shards = {"1.safetensors": {"a": one}, "2.safetensors": {"b": one, "__metadata__": {}}}
    yield folder({"config.json": config, "model.safetensors.index.json": index} | shards)
    square, row = [2, 2], [2]
    common = {f"self_attn.{name}_proj.weight": square for name in "qkvo"}
    common |= {"input_layernorm.weight": row, "post_attention_layernorm.weight": row}
    dense = {f"mlp.{name}_proj.weight": square for name in ("gate", "up", "down")}
    norms = {f"self_attn.{name}_norm.weight": row for name in "qk"}
    experts = {"mlp.experts.gate_up_proj": [2, 4, 2], "mlp.experts.down_proj": [2, 2, 2]}
    sizes = {"vocab_size": 3, "hidden_size": 2, "intermediate_size": 2, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 2}
    for settings, layer in (
        ({"model_type": "llama", "rope_scaling": {"type": "llama3", "factor": 2}}, dense),
        (
            {"model_type": "qwen3_moe", "rope_parameters": {"type": "yarn"}, "norm_topk_prob": True}
            | {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 2},
            experts | norms | {"mlp.gate.weight": square},
        ),
        (
            {"model_type": "gemma3_text", "layer_types": ["sliding_attention"]},
            dense | norms | {f"{at}_feedforward_layernorm.weight": row for at in ("pre", "post")},
        ),
    ):
        shapes = {"embed_tokens.weight": [3, 2], "norm.weight": row, "lm_head.weight": [3, 2]}
        shapes |= {f"layers.0.{name}": shape for name, shape in (common | layer).items()}
        files = {"config.json": sizes | settings, "model.safetensors": safetensors_header(shapes)}
        yield folder(files | tokenizers[0])
    yield folder(files | tokenizers[0] | {"modules.json": b'[{"type":"Normalize","path":""}]'})
    tower = {"hidden_size": 2, "intermediate_size": 2, "num_hidden_layers": 1, "patch_size": 1}
    for kind in "idefics3", "gemma3", "gemma4", "qwen3_5":
        config = {"model_type": kind, "text_config": sizes, "vision_config": tower}
        shapes = safetensors_header({"model.visual.patch_embed.proj.weight": [2, 3, 2, 1, 1]})
        yield folder({"config.json": config, "model.safetensors": shapes})


def tokenizer():
    text = "\n\n<s>I'll  abab\r\n\t12345 é日本 <x>!? </s>"
    specials = "3<s>\n3</s>\n4<x>\nk\2bos_token_id\nk\1add_bos_token\n"
    for rule in ("default", "qwen2", "llama-bpe", "smollm", "tekken", "deepseek-coder"):
        yield f"{rule}\n{specials}1ab\n1abab\n1Ġab\nma b\nmab ab\nmĠ ab{text}"
    yield f"llama\n{specials}1▁\n1a\n1b\n1ab\n1▁ab\n1é\n5u{text}"
    yield f"!llama\n2<unk>\n{specials}6<0x0A>\n1a\n1aa\nk\0add_space_prefix{text}"
    yield f"!gpt-2\n1a\n1b\n1ab\nma b{text}"


def jinja():
    for text in literals("test_jinja.py", str):
        if " ;; " in text and len(text) > 100:
            yield from (f"{{{{ {e} }}}}" for e in text.replace("\n", " ;; ").split(" ;; "))
        elif "{{" in text or "{%" in text:
            yield text
    yield "{{ w|replace(',', n, 1)|string }}{{ s is escaped, t is boolean, s is lower }}"
    call = {"function": {"name": "f", "arguments": '{"a": 1}'}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "<|im_end|>"}]},
        {"role": "assistant", "content": None, "tool_calls": [call], "thinking": "t"},
        {"role": "tool", "content": [1]},
    ]
    yield "{% for m in messages %}<|im_start|>{{ m }}{% endfor %}" + PART + dumps(messages)


def schemas():
    number = {"type": "integer", "minimum": -12, "exclusiveMaximum": 345}
    text = {"type": "string", "minLength": 1, "maxLength": 5}
    record = {"properties": {"a": number, "b": text}, "required": ["a"]}
    yield record | {"additionalProperties": {"minimum": 0.25, "maximum": 1.5e3}}
    yield {"properties": {"a": {"enum": ["x", 1, None]}, "b": {"anyOf": [text, number]}}}
    yield {"$defs": {"n": record}, "properties": {"a": {"items": {"$ref": "#/$defs/n"}}}}
    yield {"allOf": [record, {"properties": {"a": {"maximum": 5}}}]}
    yield {"properties": {"a": {"prefixItems": [text], "items": number, "minItems": 2}}}


def grammar():
    guide = PART + '{"a": 12, "b": ["x\\n", -1.5e3]}'
    tagged = [{"properties": {"k": {"const": k}}, "required": ["k"]} for k in (1, "a")]
    patterns = [
        r"^[a-c\d]{2,4}(?:x|\.y*)?$",
        r"\w+@[^\s]|\u00e9.\x41",
        r"(?!a|^b)(?=.+$)(\S+ *){1,5}",
    ]
    more = [
        {"type": "object", "oneOf": tagged},
        {"propertyNames": {"maxLength": 2}},
        {"items": {"$ref": "#"}},
        {"additionalProperties": {"uniqueItems": True}},
        {"patternProperties": {"^[ab]": {}}},
    ]
    more += [{"oneOf": [{"enum": [1, "a"]}, {"anyOf": [{"const": 2}, {"type": "null"}]}]}]
    more += [{"pattern": pattern, "maxLength": 9} for pattern in patterns]
    more += [{"format": name} for name in ("date-time", "uuid", "email", "duration")]
    for schema in [*schemas(), *more, *literals("test_json_schema.py", dict)]:
        if all(isinstance(key, str) for key in schema):
            yield dumps(schema) + guide
    yield from (text + PART + "ab" for text in literals("test_grammars.py", str) if "::=" in text)
    yield 'root ::= ("(" root ")" | x){1,3} # c\nx ::= [^a-c\\u00e9]+ "\\x41"? .' + PART + "((zA."
    yield 'root ::= <think> !</think>* </think> <[97]>{2,} "日"' + PART + "<think>a</think>aa"


def tool_calls():
    call = '{"name": "f", "arguments": {"a": 1, "b": "x"}}'
    replies = [
        f"<think>é</think>A<tool_call>\n{call}\n</tool_call>",
        "<tool_call>\n<function=f>\n<parameter=a>\n1\n</parameter>\n<parameter=s>\nTrue\n"
        "</parameter>\n</function>\n</tool_call>",
        "<|python_tag|>" + call.replace("arguments", "parameters"),
        f'[TOOL_CALLS][{call}, {{"arguments": "{{}}", "name": "f", "id": "abc123XYZ"}}]',
        '[THINK]é[/THINK][TOOL_CALLS]f[CALL_ID]abc123XYZ[ARGS]{"a": 1}[TOOL_CALLS]f[ARGS]{}',
        "<tool_call>f\n<arg_key>a</arg_key><arg_value>1</arg_value><arg_key>s</arg_key>\n"
        "<arg_value>x</arg_value></tool_call>",
        '<|channel>thought\né<channel|>A<|tool_call>call:f{a:1,b:<|"|>x<|"|>,c:[{d:null}]}<tool_call|>',
        r"""<|tool_call_start|>[f(a=1, b='x\x41\'', c=[{'d': None}, {"e": "\n"}]), f()]"""
        "<|tool_call_end|>",
        '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{"a": 1}<｜tool▁call▁end｜>'
        "<｜tool▁calls▁end｜>",
        "<|channel|>analysis<|message|>é<|end|><|start|>assistant<|channel|>commentary"
        ' to=functions.f <|constrain|>json<|message|>{"a": 1}',
    ]
    for index, reply in enumerate(replies):
        yield f"{index:c}\0{reply}"
        for schema in schemas():
            function = {"name": "f", "strict": index != 1, "parameters": schema}
            tools = dumps([{"type": "function", "function": function}])
            yield f"{index:c}\1{reply}{PART}{tools}"
        # With no opening mark; inside open reasoning; after a prefill.
        bare = re.sub(r"<think>.*</think>A|<tool_call>|\[TOOL_CALLS\]", "", reply)
        tools = dumps([{"type": "function", "function": {"name": "f", "parameters": {}}}])
        for options, text in [
            (0, f"a\n```\n```\n{bare}"),
            (8, "a\n" + reply.replace("think", "")),
            (96, reply),
        ]:
            yield f"{index:c}{options:c}{text}{PART}{tools}"


def json():
    yield "\7" + r'{"a": [1, -2.5e-3, true, null, {}], "é": "\n\u00e9\ud83e\udd99\u0000"}'
    yield from (f"\0{dumps(schema)}" for schema in schemas())


def zstd_frame(data):
    """One block that is not compressed."""
    return b"\x28\xb5\x2f\xfd\x20" + struct.pack("<BHB", len(data), len(data) << 3 | 1, 0) + data


def elf(section, contents):
    names = f"\0liba.so\0$ORIGIN\0{section}\0.rodata\0".encode()
    names += b"__zluda_ptx_impl_activemask__zluda_ptx_impl_mma_a_b\0"
    header = struct.pack("<4sBBB9xHHI", b"\x7fELF", 2, 1, 1, 3, 62, 1)
    header += struct.pack("<QQQIHHHHHH", 0, 64, 240, 0, 64, 56, 2, 64, 4, 1)
    segments = [(1, 0, 496 + len(names)), (2, 176, 64)]
    out = header + b"".join(struct.pack("<I4xQ16xQ16x", *segment) for segment in segments)
    out += struct.pack("<8Q", 1, 1, 29, 9, 5, 496, 0, 0)
    sections = [(0, 0, 0, 0), (0, 3, 496, len(names)), (17, 1, 496 + len(names), len(contents))]
    sections.append((18 + len(section), 1, 496, len(names)))
    return out + b"".join(struct.pack("<II16xQQ24x", *row) for row in sections) + names + contents


def fat_binary():
    name = "hipv4-amdgcn-amd-amdhsa--gfx906:xnack-"
    plain = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<3Q", 1, 0, 4) + counted(name)
    yield elf(".hip_fatbin", plain + bytes(3) + plain)
    for method, body in enumerate((zlib.compress(plain), zstd_frame(plain))):
        yield b"CCOB" + struct.pack("<HHI8x", 1, method, len(plain)) + body
        yield b"CCOB" + struct.pack("<HHII8x", 2, method, 24 + len(body), len(plain)) + body
        yield b"CCOB" + struct.pack("<HHQQ8x", 3, method, 32 + len(body), len(plain)) + body
    code = b'.entry k() { /* a */ mma.a.b %r1; // b\n ldmatrix.x2.m8n8.b16 "c" lop3.b32 }'
    code += b"Cuda compilation tools, release 12"
    lz4 = bytes([0xF0, len(code) - 15]) + code
    for flags, body in ((0, code), (0x2000, lz4), (0x108000, zstd_frame(code))):
        fields = (64, len(body), len(body), 7, 8, 80, flags, len(code))
        entries = b"".join(struct.pack("<IIQQHHH10xQ8xQ", kind, *fields) + body for kind in (1, 2))
        fatbin = struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries
        yield from (fatbin, elf(".nv_fatbin", fatbin + bytes(5) + fatbin))
    cache = b"glibc-ld.so.cache1.1" + struct.pack("<I28xII12x", 1, 75, 72) + b"/x/liba.so\0"
    yield from (cache, b"ld.so-1.7.0\0" + struct.pack("<I16x", 1) + cache)


def picture():
    yield from (path.read_bytes() for path in sorted((TESTS / "fuzz/pictures").iterdir()))


def sound():
    yield from (path.read_bytes() for path in sorted((TESTS / "fuzz/sounds").iterdir()))


def address():
    yield from ("a/b:Q4_K_M", "hf://a/b@refs/pr/1/c/d.gguf", "http://mirror/a/b/tree/v%2F1/c/")
    yield from ("hf.co/a/b?show_file_info=c%2Fd.gguf", "https://hf.co/a/b/blob/main/c%20.gguf?x#y")


def lora():
    peft = {
        "base_model.model.a.to_q.lora_A.weight": [2, 4],
        "a.q_proj.lora_B.default.weight": [4, 2],
    }
    config = {"lora_alpha": 8, "use_rslora": True, "alpha_pattern": {"to_q": 2}}
    yield f"{dumps(safetensors_header(peft))}\n=={dumps(config | {'init_lora_weights': 'eva'})}"
    shapes = {"lora_down.weight": [1, 4], "lora_up.weight": [4, 1], "alpha": []}
    yield dumps(safetensors_header({f"diffusion_model.a.q_proj.{n}": shapes[n] for n in shapes}))


def preset():
    yield "version = 1\n\n; all\n[*]\nc = 8 # c\n[ a/b:Q8_0 ];x\n\tot = a=CPU;b=CPU\njinja=\n"
    yield "model = /m#1.gguf\n[default]\n[x\n= 1"


def log():
    yield from (text for text in literals("test_doctor_logs.py", str) if "\n" in text)
    amd = "Device 0: AMD Radeon RX 6600 XT, gfx1030 (0x0)\ninvalid device function\n"
    yield f"export HSA_OVERRIDE_GFX_VERSION=10.3.0 GPU_TARGETS='gfx1032;gxf906'\n{amd}"
    yield amd.replace(" ", "&nbsp;<b>").replace("\n", "\u200b<br>[0m")
    yield "Device 0: NVIDIA A, compute capability 8.6\n\033[1mno kernel image is available\n"
    host = {"format": "keel doctor host", "version": 1, "sees_devices": True, "complete": True}
    yield dumps(
        host
        | {"amd_gpus": [{"chip": "gfx1010", "node": 1, "render": "denied", "unique_id": "f"}]}
        | {"device_nodes": [{"path": "/dev/kfd", "state": "withheld", "group": 5}]}
        | {"variables": {"HSA_OVERRIDE_GFX_VERSION": "10.3.0", "HIP_VISIBLE_DEVICES": "0,GPU-f"}}
    )
    yield dumps(
        host
        | {"nvidia_gpus": [{"capability": 86}], "nvidia_driver": "550.1", "wsl": True}
        | {"libcuda": {"kind": "stub", "source": "RPATH", "path": "/a b/libcuda.so"}}
        | {"probed": [{"failed": True, "failure": "hung", "backend": "cuda", "remedy": "r"}]}
        | {"variables": {"CUDA_VISIBLE_DEVICES": "1"}}
    )


def step_message():
    tokens = [2, 1, 1, 1, 7, 8, 32, 33, 0, 0, 34, 1, 32, 33, 64, 65]
    tables, lookups = [0, 1, 1, 2], [7, 6, 8, 7]
    runs, marks = [0, 2, 1, 0, 1, 0, 0, 0, 0, 0], [-1, 4, 2, -1]
    pictures = [1 << 30, 0, 32, 32, 32, 33, 33, 33, 32, 32, 33, 33, 5, 6]
    words = tokens + tables + lookups + runs + marks + pictures
    yield struct.pack(f"<{len(words)}i", *words)

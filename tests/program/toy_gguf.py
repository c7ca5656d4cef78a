"""Tiny llama GGUF files for testing the command line. They need no torch.

Each byte of a text is one token. A random model writes lower-case words, and its answer depends on
every token of the prompt. A scripted model always gives the same answer.
"""

import random
import string

import gguf
import numpy as np

CONTROL = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
BOS, EOS, IM_START = 1, 2, 3
FIRST_BYTE = len(CONTROL)
SPACE = FIRST_BYTE + 256
VOCAB, WIDTH, FFN, HEADS, KV_HEADS, LAYERS, CONTEXT = SPACE + 1, 64, 96, 2, 1, 2, 512
TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def ids_of(text):
    data = text.encode() if isinstance(text, str) else text
    return [SPACE if byte == ord(" ") else FIRST_BYTE + byte for byte in data]


def words(size, seed=0):
    return "".join(random.Random(seed).choices(string.ascii_lowercase + "    ", k=size))


def usual_keys():
    kinds = gguf.TokenType
    return {
        "llama.context_length": CONTEXT,
        "llama.embedding_length": WIDTH,
        "llama.block_count": LAYERS,
        "llama.feed_forward_length": FFN,
        "llama.attention.head_count": HEADS,
        "llama.attention.head_count_kv": KV_HEADS,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": [*CONTROL, *(f"<0x{byte:02X}>" for byte in range(256)), "▁"],
        "tokenizer.ggml.scores": [0.0] * VOCAB,
        "tokenizer.ggml.token_type": [
            int(kind) for kind in [kinds.UNKNOWN, *[kinds.CONTROL] * 4, *[kinds.BYTE] * 256, 1]
        ],
        "tokenizer.ggml.bos_token_id": BOS,
        "tokenizer.ggml.eos_token_id": EOS,
        "tokenizer.ggml.add_space_prefix": False,
        "tokenizer.chat_template": TEMPLATE,
    }


def random_tensors(seed=0):
    chance = np.random.default_rng(seed)

    def matrix(rows, cols, gain=1.0):
        return (gain * chance.standard_normal((rows, cols)) / cols**0.5).astype(np.float32)

    ones, kv_width = np.ones(WIDTH, np.float32), WIDTH // HEADS * KV_HEADS
    tensors = {
        "token_embd": matrix(VOCAB, WIDTH, 4),
        "output_norm": ones,
        "output": matrix(VOCAB, WIDTH, 3),
    }
    for layer in range(LAYERS):
        block = {
            "attn_norm": ones,
            "attn_q": matrix(WIDTH, WIDTH, 2),
            "attn_k": matrix(kv_width, WIDTH, 2),
            "attn_v": matrix(kv_width, WIDTH),
            "attn_output": matrix(WIDTH, WIDTH, 2),
            "ffn_norm": ones,
            "ffn_gate": matrix(FFN, WIDTH),
            "ffn_up": matrix(FFN, WIDTH),
            "ffn_down": matrix(WIDTH, FFN),
        }
        block["attn_output"][0] = block["ffn_down"][0] = 0
        tensors |= {f"blk.{layer}.{name}": values for name, values in block.items()}
    # Dimension 0 carries a constant, which rules out all but letters and the space.
    tensors["token_embd"][:, 0] = 2
    tensors["output"][:, 0] = -40
    tensors["output"][ids_of(string.ascii_lowercase + " "), 0] = 0
    return {f"{name}.weight": values for name, values in tensors.items()}


def scripted_tensors(answer):
    """The tokens of `answer` all differ, and none of them ends the prompt."""
    script = [*ids_of(answer), EOS]
    assert len(set(script)) == len(script) < WIDTH
    tensors = {
        name: values if "norm" in name else 0 * values for name, values in random_tensors().items()
    }
    place = {token: index + 1 for index, token in enumerate(script)}
    for token in range(VOCAB):
        tensors["token_embd.weight"][token, place.get(token, 0)] = 1
    for index, token in enumerate(script):
        tensors["output.weight"][token, index] = 10
    return tensors


def write_model(path, tensors=None, keys=None, architecture="llama", **writer_options):
    """`keys` are added to the usual ones; a value of None removes one."""
    writer = gguf.GGUFWriter(path, architecture, **writer_options)
    for key, value in (usual_keys() | (keys or {})).items():
        if value is not None:
            kind = gguf.GGUFValueType
            writer.add_key_value(
                key, value, kind.UINT32 if type(value) is int else kind.get_type(value)
            )
    for name, values in (random_tensors() if tensors is None else tensors).items():
        data, raw_type = values if isinstance(values, tuple) else (values, None)
        writer.add_tensor(name, data, raw_dtype=raw_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_infill_model(path):
    """The random model, with tokens for filling in the middle in place of five bytes."""
    markers = ["fim_prefix", "fim_suffix", "fim_middle", "repo_name", "file_sep"]
    keys = usual_keys()
    for token, marker in zip(ids_of(bytes(range(0xF8, 0xFD))), markers, strict=True):
        keys["tokenizer.ggml.tokens"][token] = f"<|{marker}|>"
        keys["tokenizer.ggml.token_type"][token] = int(gguf.TokenType.CONTROL)
    return write_model(path, keys=keys)

"""A byte-level BPE vocabulary as long as Qwen's, so that special tokens keep their real ids."""

import itertools
import string
from collections.abc import Mapping
from functools import cache
from typing import Any

PLAIN_TOKENS = 151643
QWEN_SPECIAL = {
    "<|endoftext|>": 151643,
    "<|im_start|>": 151644,
    "<|im_end|>": 151645,
    "<think>": 151667,
    "</think>": 151668,
}
QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# Pieces that merges build. Some span a place where a prompt's parts meet.
PIECES = (
    "\n\n|:\n|:\n\n|.\n|]\n| the| and| major| minor|caption|duration|language|keys|cale|times"
    "|ignature|bpm|system|user|assistant| Instruction| audio| cello| rain|verse|en|zh|unknown"
    "| A| B| C| D| E| F| G| en| zh| unknown|é"
)


@cache
def byte_symbols() -> dict[int, str]:
    """GPT-2's symbol for each byte, in the order of their ids."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in visible]
    return {byte: chr(byte) for byte in visible} | {
        byte: chr(256 + place) for place, byte in enumerate(hidden)
    }


def spell(text: str) -> str:
    return "".join(byte_symbols()[byte] for byte in text.encode())


@cache
def tokens_and_merges() -> tuple[list[str], list[str]]:
    """The bytes, the merged pieces, then made-up words that a model can write but no text gives."""
    tokens, merges = dict.fromkeys(byte_symbols().values()), []
    for piece in map(spell, PIECES.split("|")):
        for end in range(2, len(piece) + 1):
            if piece[:end] not in tokens:
                tokens[piece[:end]] = None
                merges.append(f"{piece[: end - 1]} {piece[end - 1]}")
    space = spell(" ")
    for letters in itertools.product(string.ascii_lowercase, repeat=4):
        if len(tokens) == PLAIN_TOKENS:
            break
        tokens.setdefault(space + "".join(letters))
    return list(tokens), merges


def gguf_keys() -> dict[str, Any]:
    """As in the published files: no pre-tokenizer, token types or special tokens."""
    tokens, merges = tokens_and_merges()
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.merges": merges,
    }


def tokenizer_json(special: Mapping[str, int]) -> dict[str, Any]:
    """The contents of a tokenizer.json. Unnamed ids between the special ones get a placeholder."""
    tokens, merges = tokens_and_merges()
    names = {number: name for name, number in special.items()}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    as_bytes = {"type": "ByteLevel"} | dict.fromkeys(
        ["add_prefix_space", "trim_offsets", "use_regex"], False
    )
    split = {"type": "Split", "pattern": {"Regex": QWEN_PATTERN}, "behavior": "Isolated"}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": names.get(number, f"<|unused_{number}|>"), "special": True}
            | flags
            for number in range(PLAIN_TOKENS, max(names) + 1)
        ],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [split | {"invert": False}, as_bytes],
        },
        "decoder": as_bytes,
        "model": {
            "type": "BPE",
            "vocab": {token: number for number, token in enumerate(tokens)},
            "merges": merges,
        },
    }
